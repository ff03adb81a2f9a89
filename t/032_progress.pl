# What refresh_progress shows of a running refresh, and to whom.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => [$PRELOAD]);

# Waits at one row while the test holds the lock.
$_->sql(
    q{CREATE FUNCTION gate(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
      BEGIN
          IF id = 19000 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF;
          RETURN id;
      END $$}
) for $hq, $branch;
$hq->sql(q{CREATE TABLE t (id int PRIMARY KEY, n int, pad text); SELECT repl.create_log('t')});
my $view   = mview($branch, $hq, 'v', 'SELECT * FROM t@hq');
my $runner = $branch->another;
my $pid    = $runner->sql('SELECT pg_backend_pid()');
my $gate   = $branch->another;
my $lock   = 'SELECT pg_advisory_xact_lock(1)';

# Holds a refresh up, and checks the phase and whether rows have been counted.
sub held ($holder, $hold, $arguments, $expected, $meanwhile = undef) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $holder->sql("BEGIN; $hold");
    $runner->start("SELECT count(*) FROM repl.refresh($arguments)");
    $holder->eventually('SELECT count(*) FROM pg_locks WHERE NOT granted', 1, 'the refresh waits');
    $branch->eventually(
        'SELECT pid, mview, phase, rows BETWEEN 1 AND 20000, started < now() FROM repl.refresh_progress',
        "$pid|$expected|t", $expected
    );
    $meanwhile->() if $meanwhile;
    $holder->sql('COMMIT');
    my $outcome = join '', $runner->finish;
    $branch->gives('TABLE repl.refresh_progress', '', '... and is gone afterwards');
    return $outcome;
}

$hq->sql(q{INSERT INTO t SELECT generate_series(1, 20000), 0, repeat('x', 100)});
$branch->sql('ALTER TABLE v ADD CONSTRAINT gate CHECK (gate(id) > 0)');
held(
    $gate, $lock,
    q{'v', 'fast'},
    'v|applying|t',
    sub {
        my $count = 'SELECT count(*) FROM repl.refresh_progress';
        add_user($branch, 'ann')->gives($count, 0, 'other users do not see it');
        add_user($branch, 'watcher', 'IN ROLE pg_monitor')->gives($count, 1, 'monitors do');
        install(database($branch, 'elsewhere'))->gives($count, 0, 'other databases do not');
    }
);
$branch->sql('ALTER TABLE v DROP CONSTRAINT gate');

held($hq, 'LOCK t', q{'v', 'complete'}, 'v|asking the master|f');

mview($branch, $branch, 'w', 'SELECT id, gate(id) FROM v', q{'complete'});
held($gate, $lock, q{'w'}, 'w|comparing|t');

$branch->sql('CREATE INDEX gated ON v (gate(id))');
held($gate, $lock, q{'v', 'complete', atomic => false}, 'v|indexing|t');
$branch->sql('DROP INDEX gated');

$branch->sql(
    'CREATE TABLE kind (n int PRIMARY KEY); INSERT INTO kind VALUES (0), (1);
     ALTER TABLE v ADD FOREIGN KEY (n) REFERENCES kind'
);
$hq->sql('UPDATE t SET n = 1');
like(
    held(
        $gate, 'SELECT FROM kind FOR UPDATE',
        q{'v', 'fast'}, 'v|checking|t', sub { $branch->sql("SELECT pg_cancel_backend($pid)") }
    ),
    qr/57014/,
    'that refresh was cancelled'
);
$view->fast_ok('... and loses nothing');

done_testing();
