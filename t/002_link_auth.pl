# Authentication over links: TLS, SCRAM, whose credentials, and keeping them secret.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Utils;
use ReplTest;
use Test::More;

my $dir = PostgreSQL::Test::Utils::tempdir;
for my $name (qw(server stranger)) {
    system_or_bail(
        qw(openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1),
        '-subj', '/CN=hq.test', '-keyout', "$dir/$name.key", '-out', "$dir/$name.crt");
    chmod 0600, "$dir/$name.key";
}
my $hq = server(
    'hq',
    conf => [
        q{listen_addresses = '127.0.0.1'},
        'ssl = on',
        "ssl_cert_file = '$dir/server.crt'",
        "ssl_key_file = '$dir/server.key'"
    ],
    hba => [ 'local all trusted trust', 'hostssl all all 127.0.0.1/32 scram-sha-256' ]
);
$hq->sql(
    q{SET log_statement = none;
      CREATE ROLE trusted LOGIN; CREATE ROLE alice LOGIN PASSWORD 'alice-s3cret';
      CREATE TABLE t AS SELECT g AS id, md5(g::text) FROM generate_series(1, 20000) g;
      ALTER TABLE t ADD PRIMARY KEY (id); SELECT repl.create_log('t')}
);
my $log_start = -s $hq->node->logfile;

# The server's own password file must be of no use to plain users.
my $port = $hq->node->port;
local $ENV{PGPASSFILE} = write_file("$dir/pgpass", "*:$port:*:alice:alice-s3cret\n");
chmod 0600, $ENV{PGPASSFILE};
my $branch = server('branch', conf => [ 'log_statement = none', 'log_min_messages = debug1' ]);
$branch->sql(
    q{CREATE ROLE alice; CREATE ROLE bob; CREATE ROLE trusted; CREATE ROLE watcher IN ROLE pg_monitor;
      SELECT repl.grant_access('alice', 'user')}
);
my ($alice, $bob, $trusted) = map { $branch->another(role => $_) } qw(alice bob trusted);

sub whoami ($link) { return "SELECT * FROM repl.query('$link', 'SELECT current_user') r (a name)"; }

my $tcp = "hostaddr=127.0.0.1 host=hq.test port=$port dbname=postgres user=peer password=$PASSWORD";
$branch->sql(
    "SELECT repl.create_link('tls', '$tcp sslmode=verify-full sslrootcert=$dir/server.crt channel_binding=require'),
            repl.create_link('untrusted', '$tcp sslmode=verify-full sslrootcert=$dir/stranger.crt'),
            repl.create_link('cleartext', '$tcp sslmode=disable')"
);
$branch->gives(
    q{SELECT * FROM repl.query('tls', 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()') r (a bool)},
    't',
    'TLS with SCRAM channel binding'
);
$branch->fails(whoami('untrusted'), qr/08001.*certificate/s,   'an unknown certificate is refused');
$branch->fails(whoami('cleartext'), qr/08001.*no encryption/s, 'sslmode is obeyed');
my $view = mview($branch, $hq, 'v', 'SELECT * FROM t@tls');
$hq->sql('UPDATE t SET md5 = md5(md5)');
$view->fast_ok('fast refresh over TLS');
confirmed($hq);

link_to($branch, 'fixed', $hq);
$bob->fails(whoami('fixed'), qr/42501/, 'a private link is private');
$branch->sql('GRANT USAGE ON FOREIGN SERVER fixed TO bob');
$bob->gives(whoami('fixed'), 'peer', 'GRANT USAGE opens it');
$branch->sql('REVOKE USAGE ON FOREIGN SERVER fixed FROM bob');
$bob->fails(whoami('fixed'), qr/42501/, 'REVOKE holds against an open connection');
$branch->sql(q{SELECT repl.alter_link('fixed', public => true)});
$bob->gives(whoami('fixed'), 'peer', 'a public link');

$branch->sql(sprintf q{SELECT repl.create_link('own', %s, true)}, conninfo($hq, ''));
$branch->gives(whoami('own'), $SUPERUSER, 'without user=, a caller connects under their own name');
$alice->fails(whoami('own'), qr/password/, q{the server's password file is not lent out});
$trusted->fails(whoami('own'), qr/password/, 'nor is its trusted address');
$alice->gives(q{SELECT repl.set_link_user('own', 'alice', 'alice-s3cret');} . whoami('own'),
    "\nalice", 'set_link_user');
$bob->fails(whoami('own'), qr/password/, '... is for the caller alone');
$bob->sql(q{SELECT repl.set_link_user('own', 'peer', 'wrong-s3cret')});
my (undef, $messages) = $bob->attempt(whoami('own'));
like($messages, qr/"own".*password authentication failed/s, 'a wrong password');
$bob->gives("SELECT repl.set_link_user('own', 'peer', '$PASSWORD');" . whoami('own'),
    "\npeer", '... can be replaced');
$branch->gives(
    'SET ROLE alice;' . whoami('own') . '; RESET ROLE',
    'alice',
    'each role has its own connection'
);

for my $credentials (
    'user=trusted',                           'user=trusted password=unused-s3cret',
    "user=$SUPERUSER password=unused-s3cret", 'user=alice'
  )
{
    $alice->fails(
        sprintf(
            q{BEGIN; SELECT repl.create_link('mine', %s); %s; ROLLBACK},
            conninfo($hq, $credentials),
            whoami('mine')
        ),
        qr/2F003/,
        "a plain user's link is refused: $credentials"
    );
}
link_to($alice, 'mine', $hq, 'user=alice password=alice-s3cret');
$alice->gives(whoami('mine'), 'alice', '... and works with a password that is used');

$branch->sql(sprintf q{SELECT repl.create_link('vouched', %s, true)},
    conninfo($hq, 'user=trusted'));
$bob->gives(whoami('vouched'), 'trusted', q{a superuser's fixed-user link needs no password});
$branch->sql('ALTER SERVER vouched OWNER TO alice');
$alice->fails(
    sprintf(
        q{SELECT repl.alter_link('vouched', %s); %s},
        conninfo($hq, "user=$SUPERUSER"),
        whoami('vouched')
    ),
    qr/2F003|42501/,
    '... which a plain owner cannot turn to another user'
);

for my $call (
    q{create_link('bad', 'password=typo-s3cret nonsense')},
    q{create_link('bad', 'password=two s3cret')},
    q{create_link('bad', 'password=''open-s3cret')},
    q{create_link('bad', 'postgresql://u:uri-s3cret@[::1/db')},
    q{create_link('bad', 'postgresql://u:s3cret%zz@/db')},
    q{create_link('fixed', 'user=u password=duplicate-s3cret')},
    q{alter_link('missing', 'user=u password=missing-s3cret')},
    q{set_link_user('missing', 'u', 'missing-s3cret')}
  )
{
    my (undef, $error) = $branch->attempt("SELECT repl.$call");
    like($error, qr/ERROR/, "$call fails");
    $messages .= $error;
}
unlike($messages, qr/s3cret/, 'no password in an error');

my $everything =
  'TABLE repl.links; TABLE repl.mviews; TABLE repl.refresh_history; TABLE pg_foreign_server;';
for my $session ($branch, $alice, $bob, $branch->another(role => 'watcher')) {
    like($session->sql($everything), qr/\A(?!.*s3cret).*fixed/s, 'no password in a view');
}
unlike($bob->sql(q{SELECT * FROM pg_user_mappings WHERE srvname <> 'own'}),
    qr/s3cret/, q{nor in others' user mappings});
unlike($hq->sql('TABLE repl.log_readers'), qr/s3cret/, 'nor at the master');
is(
    join("\n",
        grep { /s3cret/ } split /\n/,
        slurp_file($branch->node->logfile) . slurp_file($hq->node->logfile, $log_start)),
    '',
    'no password in a server log'
);

done_testing();
