# Remote views inside transactions, beside each other, and over a link to their own database.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id serial PRIMARY KEY, a int, b int); SELECT repl.create_log('t');
      INSERT INTO t (a, b) SELECT g, g FROM generate_series(1, 100) g; GRANT ALL ON t_id_seq TO peer}
);
my $change  = 'INSERT INTO t (a, b) VALUES (1, 1); UPDATE t SET a = a + 1 WHERE id % 9 = 0';
my $write   = q{SELECT repl.exec('hq', 'UPDATE t SET b = b + 1 WHERE id < 10')};
my $readers = 'SELECT count(*) FROM repl.log_readers';
$branch->sql(q{SET statement_timeout = '60s'});

$branch->sql(q{BEGIN; SELECT repl.create_mview('v', 'SELECT id FROM t@hq'); ROLLBACK});
$hq->eventually($readers, 0, 'a view that is rolled back holds no log');

# The new reader must not wait for its own transaction, nor miss what that writes.
my @views;
for my $case ([ 'first', 'id, a' ], [ 'wider', 'a, b' ]) {
    my ($name, $columns) = @$case;
    $branch->sql("BEGIN; $write");
    push @views, mview($branch, $hq, $name, "SELECT $columns FROM t\@hq");
    $branch->sql("$write; COMMIT");
    $views[-1]->fast_ok('created between remote writes');
}
my ($first, $wider) = @views;

$branch->sql("BEGIN; SAVEPOINT s; $write;"
      . $wider->refresh_sql('fast')
      . "; ROLLBACK TO s; $write; COMMIT");
$wider->fast_ok('a remote write is rolled back with the refresh that saw it');

for my $level ('REPEATABLE READ', 'SERIALIZABLE') {
    $hq->sql($change);
    $branch->sql("BEGIN ISOLATION LEVEL $level; SELECT repl.exec('hq', 'SELECT FROM t')");
    $hq->sql($change);
    $branch->gives(
        $wider->refresh_sql('fast', 'inserted > 0') . ';'
          . $wider->refresh_sql('fast', 'inserted')
          . '; COMMIT',
        "t\n0",
        "$level keeps to its snapshot"
    );
    $wider->fast_ok("after $level");
}

my $other = $branch->another;
$other->sql(q{SET statement_timeout = '60s'});
for my $round (1 .. 3) {
    $hq->sql($change);
    $_->sql('BEGIN') for $branch, $other;
    $_->fast_ok("beside another refresh, round $round")
      for ($first, $wider->with(site => $other)) x 2;
    $_->sql('COMMIT') for $branch, $other;
}

$hq->sql($change);
$branch->sql('BEGIN;' . $wider->refresh_sql('fast'));
$other->start($wider->refresh_sql('fast', 'inserted'));
$branch->another->backends(q{wait_event_type = 'Lock'}, 1, 'two refreshes of one view take turns');
$branch->sql('COMMIT');
is(join('', $other->finish), 0, '... and the second finds nothing left');
$wider->equal_ok('refreshed twice at once');

$branch->sql('ALTER SERVER hq RENAME TO renamed; ALTER TABLE first RENAME TO moved');
$hq->sql($change);
$first->with(name => 'moved')->fast_ok('the link and the view are renamed');

link_to($hq, 'self', $hq);
my $loop = mview($hq, $hq, 'loop', 'SELECT a, b FROM t@self');
$hq->sql($change);
$loop->fast_ok('a link to the same database');

$branch->sql(q{SET TimeZone = 'Asia/Tokyo'});
mview($branch, $hq, 'zoned',
    q{SELECT extract(hour FROM to_timestamp(id - 1)) AS hour FROM t@renamed WHERE id = 1});
$branch->gives(
    q{RESET TimeZone; SELECT method FROM repl.refresh('zoned', 'complete'); TABLE zoned},
    "complete\n9",
    'the master runs a query in the time zone of its definition'
);

done_testing();
