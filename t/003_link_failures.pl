# Peers that are slow, silent, frozen, restarted or down.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use IO::Socket::INET;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); SELECT repl.create_log('t')});
my $view = mview($branch, $hq, 'v', 'SELECT * FROM t@hq');

my $ping       = q{SELECT repl.exec('hq', 'SELECT')};
my $sleep      = q{SELECT repl.exec('hq', 'SELECT pg_sleep(600)')};
my $remote_pid = q{SELECT * FROM repl.query('hq', 'SELECT pg_backend_pid()') r (pid int)};
my $sleeping   = q{wait_event = 'PgSleep'};
sub impatient ($sql) { return "SET statement_timeout = '200ms'; $sql; RESET statement_timeout"; }

$branch->fails(impatient($sleep), qr/57014/, 'statement_timeout ends a remote sleep');
$hq->backends($sleeping, 0, '... at the master too');
$branch->gives($ping, 1, '... and the link is reusable');

my $endless = q{'SELECT generate_series(1, 10000000000)'};
$branch->fails(impatient("SELECT count(*) FROM repl.query('hq', $endless) r (a bigint)"),
    qr/57014/, 'an endless result');
$branch->gives($ping, 1, '... leaves the link reusable');

$branch->sql(q{BEGIN; SELECT repl.exec('hq', 'INSERT INTO t VALUES (2)'); SAVEPOINT s});
$branch->fails("SET LOCAL statement_timeout = '200ms'; $sleep",
    qr/57014/, 'a timeout in a savepoint');
$branch->sql('ROLLBACK TO s; COMMIT');
$hq->gives('SELECT count(*) FROM t', 2, '... keeps the work before it');

for my $signal (qw(cancel terminate)) {
    my $victim = $branch->another;
    my $pid    = $victim->sql('SELECT pg_backend_pid()');
    $victim->start($sleep);
    $hq->backends($sleeping, 1, 'the master sleeps');
    $branch->sql("SELECT pg_${signal}_backend($pid)");
    $hq->backends($sleeping, 0, "pg_${signal}_backend reaches the master");
    $victim->disconnect;
}

my $locker = $hq->another;
$locker->sql('BEGIN; LOCK t');
$branch->fails(impatient($view->refresh_sql('complete')),
    qr/57014/, 'a refresh that waits for a remote lock');
$hq->backends(q{wait_event_type = 'Lock'}, 0, '... stops waiting there');
$locker->sql('COMMIT');
$view->fast_ok('... and loses nothing');

my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 5) or die "listen: $!";
my $silent   = 'host=127.0.0.1 user=u password=p port=' . $listener->sockport;
$branch->sql(
    "SELECT repl.create_link('silent', '$silent'), repl.create_link('brief', '$silent connect_timeout=2')"
);

# The default limit runs out while the other cases go on.
my $patient = $branch->another;
$patient->start(q{SELECT repl.exec('silent', 'SELECT')});
$branch->fails(impatient(q{SELECT repl.exec('silent', 'SELECT')}),
    qr/57014/, 'connecting can be interrupted');
$branch->fails(q{SELECT repl.exec('brief', 'SELECT')}, qr/08001.*"brief"/s, 'connect_timeout');

my @frozen;
END { kill 'CONT', @frozen; }
for my $case ([ 'backend', () ],
    [ 'server', $hq->sql(q{SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)}) ])
{
    my ($name, @postmaster) = @$case;
    kill 'STOP', @frozen = ($branch->sql($remote_pid), @postmaster);
    $branch->fails(impatient($ping), qr/57014/, "a frozen $name does not hold the caller");
    kill 'CONT', splice @frozen;
    $branch->gives($ping, 1, '... and the link recovers');
}
like(($patient->finish)[1], qr/08001.*"silent"/s, 'connecting has a default limit');

$hq->sql(sprintf 'SELECT pg_terminate_backend(%d, 60000)', $branch->sql($remote_pid));
$branch->gives($ping, 1, 'a broken idle connection is reopened');

for my $next ($ping, 'COMMIT', "SAVEPOINT s; $ping; ROLLBACK TO s; $ping; COMMIT") {
    $branch->sql(
        q{BEGIN; CREATE TABLE witness (); SELECT repl.exec('hq', 'INSERT INTO t VALUES (3)')});
    $hq->sql(sprintf 'SELECT pg_terminate_backend(%d, 60000)', $branch->sql($remote_pid));
    $branch->fails("$next; COMMIT", qr/"hq"/, "a connection lost in a transaction: $next");
    $branch->gives(q{SELECT to_regclass('witness') IS NULL}, 't', '... commits nothing');
}

for my $mode (qw(fast immediate)) {
    $hq->sql('INSERT INTO t SELECT max(id) + 1 FROM t; CHECKPOINT');
    $hq->restart($mode);
    $view->fast_ok("after a restart ($mode)");
}

$hq->node->stop;
$branch->fails($view->refresh_sql('force'),
    qr/08001.*"hq"/s, 'a refresh names the link that is down');
$branch->gives('SELECT count(*) FROM v; SELECT count(*) FROM repl.mviews',
    "4\n1", 'the view stays readable');
like(
    ($branch->attempt(q{SELECT repl.drop_mview('v')}))[1],
    qr/\A(?!.*ERROR).*WARNING.*"hq"/s,
    'dropping it warns'
);
$branch->gives(q{SELECT to_regclass('v') IS NULL}, 't', '... and succeeds');

done_testing();
