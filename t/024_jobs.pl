# What a job may hold, whom it runs as, and when changes to it count.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my $db    = scheduler('main');
my $other = $db->another;

sub outcome ($job, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $db->eventually("SELECT coalesce(sqlstate, 'ok') FROM repl.job_runs WHERE job = $job",
        $expected, $name);
}

sub notes ($like) {
    return "SELECT string_agg(note, ' ' ORDER BY at) FROM marks WHERE note LIKE '$like'";
}

# Commit
$db->sql('BEGIN');
my $job = submit($db, mark('commit'));
$db->sql('SAVEPOINT s');
submit($db, mark('commit undone'));
$db->sql('ROLLBACK TO s');
barrier($other);
$other->gives(notes('commit%'), '', 'an uncommitted job waits');
$db->sql('COMMIT');
outcome($job, 'ok', '... for the commit');
barrier($db);
$db->gives(notes('commit%'),                 'commit', '... and runs once');
$db->gives('SELECT count(*) FROM repl.jobs', 0,        '... and is then removed');

$job = submit($db, mark('altered'), q{now() + '1 day'});
$db->sql("BEGIN; SELECT repl.alter_job($job, next_date => now())");
barrier($other, 'an uncommitted change holds no other job up');
$db->sql('ROLLBACK');
barrier($db);
$db->gives(notes('altered'), '', 'a change that is rolled back does nothing');
$db->sql("SELECT repl.alter_job($job, next_date => now() + '200 ms')");
outcome($job, 'ok', 'a committed one counts');
$db->gives("SELECT started >= scheduled FROM repl.job_runs WHERE job = $job",
    't', '... and not early');

# Any SQL
$db->sql(
    q{CREATE PROCEDURE steps(divisor int) LANGUAGE plpgsql AS $$
      BEGIN
          INSERT INTO marks VALUES ('call' || divisor); COMMIT;
          INSERT INTO marks VALUES ('call undone'); ROLLBACK;
          PERFORM 1 / divisor;
      END $$}
);
for my $case (
    [ 'ok',    'CREATE TABLE made (n int); INSERT INTO made VALUES (1); -- done' ],
    [ '22012', mark('step lost') . '; SELECT 1 / 0' ],
    [ '22012', join '; ', mark('step kept'), 'COMMIT',          mark('step lost'), 'SELECT 1 / 0' ],
    [ 'ok',    join '; ', 'BEGIN',           mark('step lost'), 'ROLLBACK', mark('step after') ],
    [ 'ok',    'CALL steps(1)' ],
    [ '22012', 'CALL steps(0)' ],
    [ 'ok',    'DO $$ BEGIN COMMIT; END $$' ],
    [ 'ok',    'VACUUM made' ],
    [ 'ok',    'INSERT INTO made VALUES (2); VACUUM (ANALYZE) made; CALL steps(2)' ],
    [ 'ok',    'CREATE INDEX CONCURRENTLY ON made (n)' ],
    [ 'ok',    'SELECT * FROM generate_series(1, 100000); SHOW ALL; EXPLAIN SELECT' ],
    [ '57014', q{SET statement_timeout = '20ms'; SELECT pg_sleep(600)} ],
    [
        '23505',
        'CREATE TABLE late (n int UNIQUE INITIALLY DEFERRED); INSERT INTO late VALUES (1), (1)'
    ]
  )
{
    outcome(submit($db, $case->[1]), @$case);
}
$db->gives(
    notes('step%'),
    'step kept step after',
    'statements are one transaction until they end it'
);
$db->gives(notes('call%'), 'call1 call0 call2', 'a procedure commits and rolls back');
$db->gives(q{SELECT reltuples FROM pg_class WHERE relname = 'made'}, 2, 'VACUUM did its work');
for my $what ('BEGIN', 'LISTEN x') {
    $job = submit($db, $what);
    $db->eventually("SELECT count(*) FROM repl.job_runs WHERE job = $job", 1, "$what ends");
}
clear_jobs($db);

# Identity
my $ann = add_user($db, 'ann');
my $bob = add_user($db, 'bob');
outcome(submit($ann, q{INSERT INTO marks VALUES ('as ' || session_user)}), 'ok', 'a plain user');
$db->gives(q{SELECT note, who FROM marks WHERE note LIKE 'as %'},
    'as ann|ann', '... is the job\'s user');
outcome(submit($ann, $_), '42501', "refused: $_")
  for 'SET ROLE bob', qq{SET SESSION AUTHORIZATION "$SUPERUSER"},
  'RESET ROLE; RESET SESSION AUTHORIZATION; TABLE pg_authid', 'UPDATE repl.job_data SET owner = 10';
clear_jobs($db);

my $locked = add_user($db, 'locked', 'NOLOGIN');
if ($db->sql('SHOW server_version_num') < 170_000) {
    $locked->fails(q{SELECT repl.submit_job('SELECT')}, qr/"locked"/, 'an owner needs to log in');
}
else {
    barrier($locked, 'an owner needs no login');
}

# One worker runs both jobs.
configure($db, 'repl.job_queue_processes', 0);
$db->backends($WORKER, 0, 'the workers leave');
$db->sql('GRANT bob TO ann');
submit(
    $ann,
    mark('left behind')
      . q{; SET work_mem = '77MB'; CREATE TEMP TABLE marks (note text);
      PREPARE p AS SELECT; SELECT pg_advisory_lock(1); SET ROLE bob}
);
submit(
    $ann,
    q{PREPARE p AS SELECT;
      INSERT INTO marks SELECT 'left ' || current_setting('work_mem') || ' ' || count(*)
      FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND objsubid = 1}
);
configure($db, 'repl.job_queue_processes', 1);
$db->eventually(
    notes('left%'),
    'left behind left 4MB 0',
    'a job inherits nothing from the one before'
);
$db->gives(q{SELECT count(DISTINCT pid), max(who) FROM marks WHERE note LIKE 'left%'},
    '1|ann', '... in its worker');
configure($db, 'repl.job_queue_processes', 4);

$ann->sql(q{CREATE TABLE "Zone" (name text); SET timezone = 'Asia/Tokyo'});
$job =
  submit($ann, q{INSERT INTO "Zone" VALUES (current_setting('timezone'))}, 'now()', q{'0 9 * * *'});
outcome($job, 'ok', 'a job with a time zone');
$db->gives(qq{SELECT z.name, next_date::time FROM "Zone" z, repl.jobs WHERE job = $job},
    'Asia/Tokyo|00:00:00', '... runs and is scheduled in it');

$db->sql(q{ALTER ROLE bob SET statement_timeout = '50ms'});
outcome(submit($bob, 'SELECT pg_sleep(600)'), '57014', q{the owner's settings apply});

# Running jobs
$job = nap($ann, 'cancel', 'now()', q{'1 hour'});
$ann->gives("SELECT running FROM repl.jobs WHERE job = $job", 't', 'the job shows as running');
$ann->fails("SET lock_timeout = '50ms'; SELECT repl.run_job($job); RESET lock_timeout",
    qr/55/, 'run_job does not overlap it');
$bob->fails("SELECT repl.cancel_job($job)", qr/42501|42704/, 'others cannot cancel it');
$ann->gives("SELECT repl.cancel_job($job)", 't', 'its owner can');
outcome($job, '57014', '... which fails the run');
$ann->eventually("SELECT running, failures FROM repl.jobs WHERE job = $job",
    'f|1', '... and counts');
$ann->gives("SELECT repl.cancel_job($job)", 'f', 'there is nothing more to cancel');
$db->gives(notes('cancel'), '', 'its work is undone');

for my $case (
    [ 'remove_job(%d)',                            '' ],
    [ 'alter_job(%d, broken => true)',             't|f' ],
    [ q{alter_job(%d, next_date => '2100-01-01')}, 'f|t' ]
  )
{
    my ($call, $expected) = @$case;
    $other->sql('SELECT pg_advisory_lock(2)');
    $job = submit($db, 'SELECT pg_advisory_xact_lock(2)', 'now()', q{'1 hour'});
    $db->backends(q{wait_event = 'advisory'}, 1, 'a job is under way');
    $db->sql(sprintf "SELECT repl.$call", $job);
    $other->sql('SELECT pg_advisory_unlock(2)');
    $db->eventually("SELECT count(*) FROM repl.job_lock_data WHERE job = $job", 0, '... and ends');
    $db->gives("SELECT broken, next_date = '2100-01-01' FROM repl.jobs WHERE job = $job",
        $expected, "$call outlasts the run");
}

done_testing();
