# Workers across databases, and the settings that limit them.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my $db = scheduler('main', 'max_worker_processes = 6', 'max_logical_replication_workers = 0');
sub new_database ($name) { return add_marks(install(database($db, $name))); }
sub health               { return 'SELECT object FROM repl.health'; }

# More databases than workers, one without the extension, and one that takes no connections.
$db->sql('CREATE DATABASE bare; CREATE DATABASE closed ALLOW_CONNECTIONS false');
my @sites = map { new_database($_) } 'a "b"=c', map { "site$_" } 1 .. 5;
submit($_, mark('tick'), 'now()', q{'50 ms'})                                  for @sites;
$_->eventually('SELECT count(*) > 2 FROM marks', 't', 'jobs run in ' . $_->db) for @sites;
clear_jobs($_)                                                                 for @sites;

submit($_, 'SELECT', q{now() + '1 day'}) for @sites;
my $job = submit($sites[0], mark('later'), q{now() + '1 day'});
$db->backends($WORKER, 0, 'idle databases hold no worker');
$sites[0]->sql("SELECT repl.alter_job($job, next_date => now() + '100 ms')");
marked($sites[0], 'later', 1, '... until a job is due');

$sites[1]->sql('DROP EXTENSION repl CASCADE; CREATE EXTENSION repl');
barrier($sites[1], 'the extension is created again');
$job = submit($sites[1], 'SELECT', 'now()', q{'5 ms'});
$sites[1]
  ->eventually("SELECT count(*) > 2 FROM repl.job_runs WHERE job = $job", 't', 'a job is busy');
$sites[1]->gives('DROP EXTENSION repl CASCADE', '', '... and the extension can be dropped');

# Copying and dropping a database in which a job is running.
my $source = $sites[2];
nap($source, 'copied');
$source->disconnect;
my $copy = database($db, 'copy', 'TEMPLATE ' . $source->db);
marked($source->reconnect, 'copied', 1, 'the interrupted job runs again');
marked($copy,              'copied', 1, '... and in the copy too');

$copy->sql(
    q{CREATE TABLE t (id int PRIMARY KEY); SELECT repl.create_mview('v', 'TABLE t', schedule => 'continuous')}
);
submit($copy, 'SELECT', 'now()', q{'5 ms'});
nap($copy, 'dropped');
$copy->disconnect;
$db->gives('DROP DATABASE copy', '', 'DROP DATABASE stops the workers');

nap($source, 'renamed');
$source->disconnect;
$db->sql(sprintf 'ALTER DATABASE %s RENAME TO renamed', $source->db);
$source = $db->another(db => 'renamed');
marked($source, 'renamed', 1, 'so does renaming, after which the job runs again');

nap($source, 'spared');
add_user($db, 'ann')->fails('DROP DATABASE ' . $source->db, qr/42501/, 'a refused DROP DATABASE');
$db->backends($NAP, 1, '... stops none');
$source->sql('SELECT repl.cancel_job(job), repl.remove_job(job) FROM repl.jobs');
$_->disconnect for @sites;

# repl.job_queue_processes
$db->gives('SHOW repl.job_queue_processes', 4, 'the default');
configure($db, 'repl.job_queue_processes', 0);
$db->backends($WORKER, 0, 'the workers leave');
submit($db, mark('paused'));
submit($db, mark('paused'), q{now() - interval '1 hour'}, 'NULL', q{'overdue'});
$db->eventually(
    q{SELECT problem FROM repl.health WHERE object = 'repl.job_queue_processes'},
    'jobs are paused',
    'health shows the pause'
);
like(
    $db->sql('TABLE repl.health'),
    qr/\(overdue\)\|the job is late by 01:00/,
    '... and the late job'
);
marked($db, 'paused', 0, 'nothing runs');
configure($db, 'repl.job_queue_processes', 2);
marked($db, 'paused', 2, 'a reload resumes the jobs');

my $gate    = $db->another;
my $waiting = q{wait_event = 'advisory'};
$gate->sql('SELECT pg_advisory_lock(1)');
submit($db, 'SELECT pg_advisory_xact_lock_shared(1); ' . mark('gated')) for 1 .. 8;
$db->eventually(health(), 'repl.job_queue_processes', 'health shows that all workers are busy');
$db->backends($waiting, 2, '... at the limit');

configure($db, 'repl.job_queue_processes', 20);
$db->eventually(health(), 'max_worker_processes', 'health shows that worker slots have run out');
$db->backends($waiting, 5, '... with all of them in use');
$gate->sql('SELECT pg_advisory_unlock(1)');
marked($db, 'gated', 8, 'the jobs were only delayed');
submit($db, 'SELECT', q{now() + '1 day'});
$db->eventually(health(), '', '... and all is well');

# Long refreshes leave a worker to other jobs.
configure($db, 'repl.job_queue_processes', 3);
$db->sql('CREATE TABLE t (id int PRIMARY KEY)');
my @views = map { mview($db, $db, "v$_", 'TABLE t', q{'complete'}) } 1 .. 4;
$gate->sql('BEGIN; LOCK t; INSERT INTO t VALUES (1)');
$db->sql("SELECT repl.alter_mview('$_->{name}', schedule => '50 ms')") for @views;
$db->backends(q{wait_event = 'relation'}, 2, 'refreshes take all workers but one');
barrier($db, '... which runs other jobs');
$gate->sql('COMMIT');
$db->eventually("TABLE $_->{name}", 1, "$_->{name} gets its turn") for @views;

configure($db, 'repl.job_queue_processes', 1);
$db->sql('INSERT INTO t VALUES (2)');
$db->eventually('SELECT count(*) FROM v4', 2, 'a single worker serves refreshes');
barrier($db, '... and other jobs');

$db->sql(
    q{SET client_min_messages = error; -- a worker may have gone by itself
      SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type LIKE 'repl %'}
);
barrier($db, 'the scheduler comes back after it is terminated');

done_testing();
