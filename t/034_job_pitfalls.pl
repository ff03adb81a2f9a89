# Jobs and owners that do unusual things.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my $site = scheduler('site');
add_user($site, $_, 'LOGIN CREATEDB') for qw(ann bob carl);
my $ann = $site->another(role => 'ann');

sub last_error ($job) { return "SELECT broken, last_error FROM repl.jobs WHERE job = $job"; }

$site->sql('CREATE SCHEMA s; CREATE TABLE s.marks (LIKE marks); SET search_path = s, public');
submit($site, 'BEGIN; ROLLBACK; ' . mark('after rollback'));
marked($site, 'after rollback', 1, 'a ROLLBACK keeps the search_path');
$site->sql('RESET search_path');

my $job = submit($site, 'SELECT pg_advisory_unlock_all(); SELECT pg_sleep(600)');
$site->backends($NAP, 1, 'a job that has released its locks');
$site->gives("SELECT repl.cancel_job($job)", 't', '... can still be cancelled');
$site->fails("SELECT repl.submit_job('COPY marks $_')", qr/0A000/, 'a job has no client')
  for 'TO STDOUT', 'FROM STDIN';

$site->sql(
    q{CREATE SEQUENCE calls;
      CREATE FUNCTION until_marked() RETURNS timestamptz LANGUAGE sql AS
      $$SELECT now() + interval '1 h' * nextval('calls')
        WHERE NOT EXISTS (SELECT FROM marks WHERE note = 'kept')$$}
);
$job = submit($site, mark('kept'), 'now()', q{'until_marked()'});
$site->eventually(last_error($job), 't|a schedule gives a null value', 'a failing schedule breaks its job');
marked($site, 'kept', 1, '... and keeps its work');

$job = submit($site->another(role => 'bob'), 'SELECT', 'now()', q{'100 ms'});
$site->sql('REVOKE CONNECT ON DATABASE postgres FROM PUBLIC');
$site->eventually(last_error($job), 't|its owner may not connect to the database', 'an owner without CONNECT');
$site->sql('GRANT CONNECT ON DATABASE postgres TO PUBLIC');

$ann->sql(q{SELECT repl.create_mview('who', 'SELECT session_user::text AS name, now()', schedule => '100 ms')});
$site->eventually('SELECT count(*) > 2 FROM repl.refresh_history', 't', 'scheduled refreshes run');
$site->gives('SELECT name FROM who', 'ann', q{... in their owner's session});

$site->another(role => 'carl')
  ->sql(q{SELECT repl.create_mview('one', 'SELECT 1 AS n'), repl.create_refresh_group('g', 'one', '100 ms')});
$site->sql('REASSIGN OWNED BY carl TO ann; DROP OWNED BY carl');
$site->eventually('SELECT g.owner, j.owner, j.failures FROM repl.refresh_groups g JOIN repl.jobs j USING (job)',
    'ann|ann|0', 'a group follows its views to a new owner');

my $own = database($ann, 'own');
$own->sql(
    q{CREATE EXTENSION repl; CREATE TABLE t (id int);
      SELECT repl.create_mview('v', 'TABLE t', 'fast', schedule => 'continuous')}
);
$own->disconnect;
$site->backends(q{datname = 'own' AND backend_type = 'client backend'}, 0, 'nobody uses the database');
$site->eventually(q{SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = 'own'}, 't', '... but a worker');
$ann->gives('DROP DATABASE own WITH (FORCE)', '', 'its owner can drop it by force');

done_testing;
