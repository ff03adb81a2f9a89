# A refresh that is rolled back, fails or crashes loses nothing.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => [ 'wal_writer_delay = 10s', 'autovacuum = off' ]);
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 1000), 0;
      SELECT repl.create_log('t')}
);
my @views = both_mviews($hq, $branch, 'v', 'SELECT * FROM t@hq');

# A keyless view shows changes that are applied twice.
push @views, both_mviews($hq, $branch, 'bag', 'SELECT n FROM t@hq');

sub change {
    return $hq->sql(
        'UPDATE t SET n = n + 1 WHERE id % 3 = 0; INSERT INTO t SELECT max(id) + 1, 0 FROM t');
}
sub purge { return $hq->sql('SELECT repl.purge_log()'); }

$_->sql(
    q{CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$}
) for $hq, $branch;

for my $view (@views) {
    my ($site, $name)     = @$view{qw(site name)};
    my ($fast, $complete) = map { $view->refresh_sql($_) . ';' } qw(fast complete);
    for my $case (
        [ 'rollback',                       "BEGIN; $fast ROLLBACK" ],
        [ 'rollback of a complete refresh', "BEGIN; $complete ROLLBACK" ],
        [ 'rollback to a savepoint',        "BEGIN; SAVEPOINT s; $fast ROLLBACK TO s; COMMIT" ],
        [
            'second attempt in a transaction',
            "BEGIN; SAVEPOINT s; $fast ROLLBACK TO s; $fast $fast COMMIT"
        ]
      )
    {
        change();
        $site->sql($case->[1]);
        purge();
        change();
        $view->fast_ok($case->[0]);
    }

    change();
    $site->sql("ALTER TABLE $name ADD CONSTRAINT small CHECK (n < 1) NOT VALID");
    $site->fails($fast, qr/23514/, "$name: a constraint stops the refresh");
    $site->sql("ALTER TABLE $name DROP CONSTRAINT small");
    purge();
    $view->fast_ok('after the failure');
}

for my $case ([ $views[0], $hq ], [ $views[3], $branch ], [ $views[1], $hq ]) {
    my ($view, $victim) = @$case;
    my ($site, $name)   = @$view{qw(site name)};
    $site->sql(
        "CREATE TRIGGER pause AFTER INSERT ON $name FOR EACH ROW EXECUTE FUNCTION pause();
         ALTER TABLE $name ENABLE REPLICA TRIGGER pause; SELECT pg_advisory_lock(1)"
    );
    change();
    my $refresher = $site->another;
    $refresher->start($view->refresh_sql('fast'));
    $site->backends(q{wait_event = 'advisory'}, 1, "$name: the refresh is under way");
    $victim->restart('immediate');
    $site->sql('SELECT pg_advisory_unlock_all()');
    $refresher->disconnect;
    purge();
    change();
    $view->fast_ok('crash of ' . $victim->node->name);
}

# The master must not hear of a position that the site can still lose.
$_->fast_ok('caught up') for @views;
change();
$branch->sql(
    q{SET synchronous_commit = off; SELECT repl.refresh('remote_v, remote_bag', 'fast'); SELECT repl.close_link('hq')}
);
$hq->backends(q{usename = 'peer'}, 0, 'the site has said all it will');
$_->fast_ok('caught up') for @views[ 0, 2 ];
purge();
$branch->restart('immediate');
$_->fast_ok('asynchronous commit at the site, then a crash') for @views;

# Nor may the site keep changes that the master can still lose.
$hq->sql('SET synchronous_commit = off');
change();
$_->fast_ok('asynchronous commit at the master') for @views[ 1, 3 ];
$hq->restart('immediate');
$_->equal_ok('... survives its crash') for @views[ 1, 3 ];
change();
$_->fast_ok('... and refreshes go on') for @views;

done_testing();
