# Jobs across restarts, promotion, dump and restore, and pg_upgrade.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use ReplJobs;
use ReplTest;
use Test::More;

my $admin = server('main', bare => 1, conf => [$PRELOAD]);
my $db    = add_marks(install(database($admin, 'shop')));
my $ann   = add_user($db, 'ann');
$ann->sql(
    q{CREATE TABLE t (id serial PRIMARY KEY);
      SELECT repl.create_mview('timed', 'TABLE t', schedule => '100 ms'),
             repl.create_mview('live', 'TABLE t', schedule => 'continuous'),
             repl.create_mview('member', 'TABLE t');
      SELECT repl.create_refresh_group('g', 'member', '100 ms')}
);
my $tick = submit($ann, mark('tick'), 'now()', q{'100 ms'});
$_->disconnect for $ann, $admin;

sub all_run ($session, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $id = $session->sql(
        q{DELETE FROM marks WHERE note = 'tick'; INSERT INTO t DEFAULT VALUES RETURNING id});
    return $session->eventually(
        q{SELECT (SELECT max(id) FROM timed), (SELECT max(id) FROM live), (SELECT max(id) FROM member),
                 (SELECT min(who::text) FROM marks WHERE note = 'tick')},
        "$id|$id|$id|ann", "$name: every kind of job runs"
    );
}
all_run($db, 'at first');

for my $mode (qw(fast immediate)) {
    nap($db, $mode);
    $db->restart($mode);
    marked($db, $mode, 1, "$mode stop: the interrupted job runs again");
    all_run($db, "$mode stop");
}
$db->gives(
    "SELECT bool_and(scheduled > previous)
     FROM (SELECT scheduled, lag(started) OVER (ORDER BY started) AS previous FROM repl.job_runs WHERE job = $tick) r",
    't', 'the times missed meanwhile are not made up'
);

$db->sql('BEGIN');
submit($db, mark('prepared'));
$db->fails(q{PREPARE TRANSACTION 'p'}, qr/0A000/, 'a submission cannot be prepared');

$db->disconnect;
$db->node->stop('smart');
$db->node->start;
all_run($db->reconnect, 'smart stop');

my $standby = standby($db, 'standby');
$standby = $standby->another(db => 'shop');
nap($db, 'promoted');
$db->node->wait_for_catchup($standby->node);
$standby->backends($WORKER, 0, 'a standby runs no jobs');
$standby->gives('TABLE repl.health', '', '... and is healthy');
$db->node->stop('immediate');
$standby->node->promote;
marked($standby, 'promoted', 1, 'promotion runs the interrupted job');
all_run($standby, 'promotion');
$db = $standby;

my $dump = $db->node->basedir . '/shop.dump';
my $jobs = 'SELECT job, name, owner, what, schedule, time_zone, broken FROM repl.jobs ORDER BY job';
command_ok([ 'pg_dump', '--no-sync', '-Fc', '-f', $dump, $db->node->connstr('shop') ], 'dump');
my $spare = server('spare', bare => 1, conf => [$PRELOAD]);
$spare->sql('CREATE ROLE filler; CREATE ROLE ann LOGIN; CREATE DATABASE shop');
command_checks_all([ 'pg_restore', '-d', $spare->node->connstr('shop'), $dump ],
    0, [qr/^$/], [qr/^$/], 'restore');
$spare = $spare->another(db => 'shop');
$spare->gives($jobs, $db->sql($jobs), 'the jobs are restored');
all_run($spare, 'restore');
barrier($spare, 'new jobs get unused numbers');
$spare->node->stop;

my $before = $db->sql($jobs);
$db->node->stop;
my $new = PostgreSQL::Test::Cluster->new('upgraded');
$new->init(extra => [ '--encoding=UTF8', '--locale=C' ]);
$new->append_conf('postgresql.conf', "$PRELOAD\nclient_min_messages = warning");
my $bin = $new->config_data('--bindir');
chdir $new->basedir or die "chdir: $!";
command_ok(
    [
        'pg_upgrade',   '--no-sync', '-b',       $bin, '-B', $bin, '-d', $db->node->data_dir, '-D',
        $new->data_dir, '-s',        $new->host, '-p', $db->node->port, '-P', $new->port
    ],
    'pg_upgrade'
);
chdir $FindBin::RealBin or die "chdir: $!";
$new->start;
$db = ReplSession->new($new, db => 'shop');
$db->gives($jobs, $before, 'the jobs are upgraded');
all_run($db, 'pg_upgrade');

done_testing();
