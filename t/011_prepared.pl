# Writers that use two-phase commit.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(q{CREATE TABLE t (id int PRIMARY KEY, n int); SELECT repl.create_log('t')});

# Written while the log has no reader, and committed after the first has come.
$hq->sql(q{BEGIN; INSERT INTO t VALUES (1, 1); PREPARE TRANSACTION 'early'});
$branch->start(q{SELECT repl.create_mview('early', 'SELECT * FROM t@hq')});
$hq->backends(q{wait_event_type = 'Lock'}, 1, 'a new reader waits for a prepared writer');
$hq->sql(q{COMMIT PREPARED 'early'});
is(join('', $branch->finish), 'early', '... and is then built');
my @views = (
    ReplView->new(site => $branch, master => $hq, name => 'early', query => 'TABLE t'),
    both_mviews($hq, $branch, 'v', 'SELECT n FROM t@hq')
);
$_->fast_ok('has that row') for @views;

$hq->sql(
    q{BEGIN; INSERT INTO t VALUES (2, 2); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; PREPARE TRANSACTION 'kept';
      BEGIN; UPDATE t SET n = 0; PREPARE TRANSACTION 'dropped';
      BEGIN; INSERT INTO t SELECT g, g FROM generate_series(10, 50000) g; PREPARE TRANSACTION 'large';
      INSERT INTO t VALUES (3, 3)}
);
$_->fast_ok('prepared writers are not waited for') for @views;
confirmed($hq);
$hq->sql('SELECT repl.purge_log()');
$hq->restart('immediate');
$hq->sql(q{COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'dropped'});
$_->fast_ok('committed after a purge and a crash') for @views;
$hq->sql(q{COMMIT PREPARED 'large'});
$_->fast_ok('a large one') for @views;

for my $end (qw(ROLLBACK COMMIT)) {
    $hq->sql(
        "BEGIN; UPDATE t SET n = n + 1 WHERE id < 20; SELECT repl.refresh('local_v', 'fast');
         UPDATE t SET n = n + 1 WHERE id < 15; PREPARE TRANSACTION 'refresh';
         INSERT INTO t SELECT max(id) + 1 FROM t; SELECT repl.purge_log(); $end PREPARED 'refresh'"
    );
    $_->fast_ok("$end PREPARED of a local refresh") for @views;
}

done_testing();
