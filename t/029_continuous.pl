# Continuous refresh.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my $hq     = server('hq', conf => [ $PRELOAD, 'synchronous_commit = local' ]);
my $plain  = server('plain');
my $branch = scheduler('branch', 'repl.job_queue_processes = 2');
link_to($branch, 'hq',    $hq);
link_to($branch, 'plain', $plain);
$_->sql(q{CREATE TABLE t (id serial PRIMARY KEY); SELECT repl.create_log('t')})
  for $hq, $plain, $branch;

sub continuous ($site, $master, $name, $query) {
    return mview($site, $master, $name, $query, q{schedule => 'continuous'});
}

sub caught_up ($view, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $digest = 'SELECT count(*), sum(id) FROM';
    return $view->{site}->eventually(
        "$digest $view->{name}",
        $view->{master}->sql("$digest ($view->{query}) q"),
        "$view->{name}: $name"
    );
}

sub follows ($view, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $view->{master}->sql('INSERT INTO t DEFAULT VALUES');
    return caught_up($view, $name);
}

my $remote = continuous($branch, $hq,     'remote', 'SELECT * FROM t@hq');
my $polled = continuous($branch, $plain,  'polled', 'SELECT * FROM t@plain');
my $local  = continuous($branch, $branch, 'local',  'SELECT * FROM t');
$branch->sql(q{SELECT repl.create_log('remote')});
my $upper = continuous($branch, $hq, 'upper', 'SELECT * FROM remote')->with(query => 'TABLE t');
for my $round (1 .. 3) { follows($_, "commit $round") for $remote, $polled, $local, $upper; }
$branch->gives('SELECT DISTINCT last_method FROM repl.mviews', 'fast', 'the refreshes are fast');
$branch->eventually("SELECT count(*) FROM pg_stat_activity WHERE $WORKER",
    1, 'one worker serves them all');

my $refreshes = 'SELECT sum(refreshes) FROM repl.mview_data';
my $before    = $branch->sql($refreshes);
cmp_ok(statements_during($hq, sub { $branch->sql('SELECT pg_sleep(1)') }),
    '<=', 10, 'a quiet master is not polled hard');
$branch->gives($refreshes, $before, '... and nothing is refreshed');

my $writer = $hq->another;
$writer->sql('BEGIN; INSERT INTO t DEFAULT VALUES');
follows($remote, 'beside an open transaction');
$writer->sql('COMMIT');
caught_up($remote, '... and at its commit');
$writer->sql(q{BEGIN; INSERT INTO t DEFAULT VALUES; PREPARE TRANSACTION 'p'});
follows($remote, 'beside a prepared transaction');
$hq->sql(q{COMMIT PREPARED 'p'});
caught_up($remote, '... and at its commit');
$hq->sql('TRUNCATE t');
caught_up($remote, 'TRUNCATE');

# A commit that waits for a standby keeps its locks, as NOTIFY's would be kept.
configure($hq, 'synchronous_standby_names', 'absent');
$hq->sql('CHECKPOINT');
$writer->start('SET synchronous_commit = on; INSERT INTO t DEFAULT VALUES');
$hq->backends(q{wait_event = 'SyncRep' AND query LIKE 'INSERT%'}, 1, 'a commit is held up');
$hq->gives(q{SET lock_timeout = '10s'; INSERT INTO t DEFAULT VALUES; RESET lock_timeout},
    '', '... and holds no other up');
configure($hq, 'synchronous_standby_names', '');
$writer->finish;
caught_up($remote, 'both arrive');

$before = $branch->sql("$refreshes WHERE mview = 'remote'::regclass");
$hq->sql(
    'DO $$ BEGIN FOR i IN 1 .. 5000 LOOP INSERT INTO t DEFAULT VALUES; COMMIT; END LOOP; END $$');
caught_up($_, 'under load') for $remote, $upper;
cmp_ok($branch->sql("$refreshes WHERE mview = 'remote'::regclass") - $before,
    '<', 2500, '... commits are batched');

# A failing view or link holds no other up, and is retried.
$branch->sql('ALTER TABLE local ADD CONSTRAINT positive CHECK (id > 0); INSERT INTO t VALUES (-1)');
$branch->eventually(q{SELECT count(*) FROM repl.health WHERE problem LIKE '%"positive"%'},
    1, 'health shows a failure');
follows($remote, 'beside a failing view');
$branch->sql('ALTER TABLE local DROP CONSTRAINT positive');
caught_up($local, 'retried');

$hq->node->stop;
$branch->eventually(q{SELECT object FROM repl.health WHERE severity = 'error'},
    'link hq', 'health shows an outage');
follows($_, 'while another master is down') for $local, $polled;
$hq->node->start;
$hq->reconnect;
follows($remote, 'after the outage');
$branch->eventually('TABLE repl.health', '', 'all is well again');

$branch->sql(q{SELECT repl.alter_mview('remote', schedule => '')});
$hq->sql('INSERT INTO t DEFAULT VALUES');
follows($local, 'another view goes on');
isnt($remote->difference, 'equal', 'a view without a schedule stays as it is');
$branch->sql(q{SELECT repl.create_refresh_group('g', 'remote', 'continuous')});
caught_up($remote, 'in a continuous group');
my $total = continuous($branch, $hq, 'total', 'SELECT max(id) AS id FROM t@hq');
follows($total, 'a view that refreshes completely');

# More databases with continuous views than workers.
my @far;
for my $name (qw(east west)) {
    my $site = install(database($branch, $name));
    link_to($site, 'hq', $hq);
    push @far, continuous($site, $hq, $name, 'SELECT * FROM t@hq');
}
follows($_, 'in one of several databases') for @far, $remote;
barrier($branch, 'other jobs still get a worker');

$_->{site}->sql("DROP TABLE $_->{name}") for @far;
$branch->sql(
    'DROP TABLE upper; DROP TABLE remote, polled, local, total; SELECT repl.drop_refresh_group($$g$$)'
);
$branch->backends($WORKER, 0, 'the workers leave with the views');
$hq->backends(q{usename = 'peer' AND state <> 'idle'}, 0, '... and stop waiting at the master');

done_testing();
