# Repeating jobs, retries, broken jobs and history.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my $db = scheduler('main', 'log_statement = none');

sub has_run ($job, $count) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $db->eventually("SELECT count(*) >= $count FROM repl.job_runs WHERE job = $job",
        't', "job $job has run $count times");
}
sub state_of ($job, $columns) { return "SELECT $columns FROM repl.jobs WHERE job = $job"; }

my $start  = $db->sql('SELECT quote_literal(now())') . '::timestamptz';
my $steady = submit($db, 'SELECT pg_sleep(0.013)', $start, q{'50 ms'});
my $slow =
  submit($db, join('; ', mark('in'), 'SELECT pg_sleep(0.05)', mark('out')), $start, q{'10 ms'});
my $oracle = submit($db, 'SELECT', $start, q{'SYSDATE + 1/86400'});
has_run(@$_) for [ $steady, 10 ], [ $slow, 10 ], [ $oracle, 2 ];
$db->gives(
    "SELECT DISTINCT extract(epoch FROM scheduled - $start) % 0.05 = 0 FROM repl.job_runs WHERE job = $steady",
    't',
    'an interval does not drift'
);
$db->gives(
    'SELECT bool_and(note <> previous) FROM (SELECT note, lag(note) OVER (ORDER BY at) FROM marks) m (note, previous)',
    't',
    'a job that outlasts its interval does not overlap itself'
);
$db->gives('SELECT bool_and(succeeded AND started >= scheduled) FROM repl.job_runs',
    't', 'none is early');
clear_jobs($db);

for my $case ([ '1 hour', "$start + '30 min'" ],
    [ '0 0 1 1 *', "date_trunc('year', now()) + '1 year'" ])
{
    my ($schedule, $next) = @$case;
    my $job = submit($db, mark($schedule), "$start - interval '30000 hours 30 min'", "'$schedule'");
    $db->eventually(state_of($job, "next_date = $next"), 't',
        "$schedule: missed times are skipped");
    marked($db, $schedule, 1, '... for one run');
}
clear_jobs($db);

# Failures
my $job = submit($db, 'TABLE missing');
for my $failures (1 .. 4) {
    $db->eventually(state_of($job, 'failures'), $failures, "failure $failures");
    $db->gives(
        state_of($job, 'round(extract(epoch FROM next_date - now()) / 60)'),
        2**($failures - 1),
        '... doubles the wait'
    );
    $db->sql("SELECT repl.alter_job($job, next_date => now())") if $failures < 4;
}
like(
    $db->sql('TABLE repl.health'),
    qr/\Awarning\|job $job\|.*4 in a row.*"missing".*\|.+\z/,
    'health tells'
);
$db->sql("CREATE TABLE missing (); SELECT repl.alter_job($job, next_date => now())");
$db->eventually('SELECT count(*) FROM repl.jobs', 0, 'a retry succeeds');
$db->gives('TABLE repl.health', '', '... and all is well');

$job = submit($db, 'SELECT 1 / 0', $start, q{'40 seconds'});
$db->eventually(state_of($job, "failures, next_date = $start + '40 s'"),
    '1|t', 'a retry comes no later than the normal time');
clear_jobs($db);

$db->sql('CREATE TABLE target (); CREATE SEQUENCE tries');
my $flaky  = submit($db, q{SELECT 1 / (nextval('tries') % 10 = 0)::int}, 'now()', q{'10 ms'});
my $doomed = submit($db, 'TABLE target', 'now()', q{'10 ms'}, q{'doomed'});
has_run($doomed, 1);
$db->sql('DROP TABLE target');
$db->eventually(state_of($doomed, 'broken, failures, last_sqlstate'),
    't|16|42P01', '16 failures break a job');
has_run($flaky, 40);
$db->gives(state_of($flaky, 'broken'), 'f', '... but only in a row');
$db->sql("SELECT repl.remove_job($flaky)");
$db->gives("SELECT count(*) FROM repl.job_runs WHERE job = $doomed AND NOT succeeded",
    16, 'it then rests');
my ($remedy) =
  $db->sql('TABLE repl.health') =~ /\Aerror\|job $doomed \(doomed\)\|.*"target".*run: (.*)\z/;
$db->sql("CREATE TABLE target (); $remedy");
$db->eventually(
    state_of($doomed, 'broken, failures, last_date > ' . $db->sql('SELECT quote_literal(now())')),
    'f|0|t', 'the remedy in health revives it');

$job = submit($db, 'SELECT pg_terminate_backend(pg_backend_pid())', 'now()', q{'1 hour'});
$db->eventually(state_of($job, 'failures > 0'), 't', 'a job that ends its own worker has failed');
$db->sql("SELECT repl.remove_job($job)");

$job = submit(add_user($db, 'gone'), mark('gone'), q{now() + '1 day'}, q{'10 ms'});
$db->sql(
    "BEGIN; SELECT repl.alter_job($job, next_date => now()); DROP OWNED BY gone; DROP ROLE gone; COMMIT"
);
$db->eventually(state_of($job, 'broken'), 't', 'a job breaks when its owner is dropped');
SKIP: {
    skip 'owners need no login', 1 if $db->sql('SHOW server_version_num') >= 170_000;
    $job = submit(add_user($db, 'barred'), mark('gone'), q{now() + '1 day'});
    $db->sql("ALTER ROLE barred NOLOGIN; SELECT repl.alter_job($job, next_date => now())");
    $db->eventually(state_of($job, 'broken'), 't', '... or may no longer log in');
}
marked($db, 'gone', 0, '... without running as anyone else');
barrier($db, '... and the others run');
clear_jobs($db);

# History
$db->sql('CREATE SEQUENCE runs');
$job = submit($db, q{SELECT nextval('runs')}, 'now()', q{'1 ms'});
$db->eventually('SELECT last_value > 150 FROM runs', 't', 'a job runs often');
$db->gives("SELECT count(*) FROM repl.job_runs WHERE job = $job",
    100, '... and its history levels off');
clear_jobs($db);

$db->sql(
    q{SELECT count(repl.submit_job(format('INSERT INTO marks VALUES (%s)', g), name => 'batch'))
      FROM generate_series(1, 10200) g}
);
$db->eventually('SELECT count(*) FROM repl.job_data', 0, 'a large batch is worked off');
$db->gives(q{SELECT count(*), count(DISTINCT note) FROM marks WHERE note ~ '^\d+$'},
    '10200|10200', '... each job once');
$db->gives(q{SELECT count(*) FROM repl.job_runs WHERE name = 'batch'},
    10_000, '... with a bounded history');

done_testing();
