# Links and refreshes through PgBouncer.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use IPC::Run;
use List::Util qw(first);
use PostgreSQL::Test::Cluster;
use ReplTest;
use Test::More;

my $program = first { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}), '/usr/sbin';
plan skip_all => 'pgbouncer is not installed' unless $program;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, day date, x float8, span interval);
      INSERT INTO t SELECT g, date '2020-01-01' + g, 1.0 / g, g * interval '-1 day -1 s' FROM generate_series(1, 500) g;
      SELECT repl.create_log('t');
      ALTER ROLE peer SET DateStyle = 'SQL, DMY'; ALTER ROLE peer SET extra_float_digits = -10;
      ALTER ROLE peer SET IntervalStyle = sql_standard}
);

my $dir    = $hq->node->basedir;
my $port   = PostgreSQL::Test::Cluster::get_free_port();
my $target = $hq->node->connstr . ' dbname=postgres';
write_file("$dir/users",         qq{"peer" "$PASSWORD"\n});
write_file("$dir/pgbouncer.ini", <<"INI");
[databases]
by_session = $target pool_mode=session
by_transaction = $target pool_mode=transaction
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $dir/users
server_round_robin = 1
logfile = $dir/pgbouncer.log
INI
my $bouncer = IPC::Run::start([ $program, '-q', "$dir/pgbouncer.ini" ]);
END { local $? = $?; $bouncer->kill_kill if $bouncer; }

$branch->sql(
    q{CREATE FUNCTION answers(link text) RETURNS bool LANGUAGE plpgsql AS $$
      BEGIN RETURN repl.exec(link, 'SELECT') = 1; EXCEPTION WHEN connection_exception THEN RETURN false; END $$}
);

for my $pool (qw(by_session by_transaction)) {
    my $conninfo = "host=127.0.0.1 port=$port dbname=$pool user=peer password=$PASSWORD";
    $branch->sql("SELECT repl.create_link('$pool', '$conninfo')");
    $branch->eventually("SELECT answers('$pool')", 't', "$pool: the link opens");
    my $view = mview($branch, $hq, $pool, "SELECT * FROM t\@$pool");

    # A rival keeps taking the server connection that the link used last.
    my $rival = $branch->another;
    for my $round (1 .. 3) {
        $rival->sql("BEGIN; SELECT repl.exec('$pool', 'SELECT')");
        $branch->sql(
            "BEGIN; SELECT repl.exec('$pool', 'UPDATE t SET x = x / 3 WHERE id % 7 = \$1', $round);
             SAVEPOINT s; SELECT repl.exec('$pool', 'DELETE FROM t'); ROLLBACK TO s; COMMIT"
        );
        $branch->gives(
            "SELECT * FROM repl.query('$pool', 'SELECT day, 1 / 3::float8, span FROM t WHERE id = 2') r (a date, b float8, c interval)",
            '2020-01-03|0.3333333333333333|-2 days -00:00:02',
            "$pool: values arrive intact"
        );
        $view->fast_ok("round $round");
        $rival->sql('COMMIT');
    }
    confirmed($hq, "mview LIKE '%$pool'");
    $view->complete_ok('complete refresh');

    $branch->fails(
        "SET statement_timeout = '200ms'; SELECT repl.exec('$pool', 'SELECT pg_sleep(600)'); RESET statement_timeout",
        qr/57014/,
        "$pool: a timeout"
    );
    $hq->backends(q{wait_event = 'PgSleep'}, 0, '... cancels the remote query');
    $view->fast_ok('after the timeout');
}

done_testing();
