# ON COMMIT views under concurrent writers, prepared transactions, crashes and restores.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use IPC::Run;
use PostgreSQL::Test::Utils;
use ReplTest;
use Test::More;

my $seed  = seed();
my $admin = server(
    'hq',
    bare => 1,
    conf => [ 'wal_level = logical', 'log_statement = none' ]
);
my $hq = install(database($admin, 'shop'));
$hq->sql(
    q{CREATE TABLE branch (id int PRIMARY KEY, region int);
      CREATE TABLE account (id int PRIMARY KEY, branch int, balance int, unused int);
      CREATE TABLE event (client int, account int);
      INSERT INTO branch SELECT g, g % 3 FROM generate_series(0, 15) g;
      INSERT INTO account SELECT g, g % 16, 0 FROM generate_series(0, 399) g;
      CREATE INDEX ON account (branch); CREATE INDEX ON event (account); ANALYZE}
);
my @views =
  map { mview($hq, $hq, @$_, 'on_commit => true') }
  [ sums =>
      'SELECT region, count(*), sum(balance) FROM account JOIN branch b ON b.id = branch GROUP BY 1'
  ],
  [ extremes => 'SELECT branch, min(balance), max(balance) FROM account GROUP BY branch' ],
  [ events   => 'SELECT client, count(*) FROM event GROUP BY client' ],
  [ idle =>
      'SELECT id, balance FROM account WHERE NOT EXISTS (SELECT FROM event WHERE account = id)' ],
  [ top => 'SELECT sum(sum), (SELECT max(max) FROM extremes) FROM sums' ];
my $on_demand = mview($hq, $hq, 'on_demand',
    'SELECT region, sum, count(id) FROM sums JOIN branch USING (region) GROUP BY 1, 2', q{'fast'});

push @views,
  mview(
    $hq, $hq, 'above',
    'SELECT sum(sum), count(*) FROM on_demand JOIN event ON client = region',
    'on_commit => true'
  );

# One statement compares every view with its query, so that both are read at one instant.
my $differences = 'SELECT ' . join ' + ', map {
    "(SELECT count(*) FROM ((TABLE $_->{name} EXCEPT ALL $_->{query}) UNION ALL ($_->{query} EXCEPT ALL TABLE $_->{name})) d)"
} @views;

sub all_equal ($site, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $site->gives($differences, 0, $name);
}

# Each client has rows of its own, so any conflict between them would be of our making.
my %transactions = (
    transfer => 'UPDATE account SET balance = balance - :n WHERE id = :a;
                 UPDATE account SET balance = balance + :n WHERE id = :b;',
    forward => 'UPDATE account SET branch = :n % 16 WHERE id = :a;
                 INSERT INTO event VALUES (:client_id, :b);',
    backward => 'DELETE FROM event WHERE account = :a;
                 SAVEPOINT s;
                 DELETE FROM account WHERE id = :a;
                 ROLLBACK TO s;
                 UPDATE account SET branch = :n % 16 WHERE id = :b;',
    move   => 'UPDATE branch SET region = :n % 5 WHERE id = :a % 16;',
    unused => 'UPDATE account SET unused = :n WHERE id = :a;'
);

sub start_writers ($report, $length, @endings) {
    my $tries = $endings[0][0] =~ /SERIALIZABLE/ ? 1000 : 1;
    my @scripts;
    for my $name (sort keys %transactions) {
        for my $ending (@endings) {
            my $path = $hq->node->basedir . "/$name" . @scripts . '.sql';
            push @scripts, '-f', write_file($path, <<"SQL");
\\set a random(0, 99) * 4 + :client_id
\\set b random(0, 99) * 4 + :client_id
\\set n random(1, 1000)
$ending->[0];
$transactions{$name}
$ending->[1];
SQL
        }
    }
    return IPC::Run::start(
        [
            'pgbench', '-n',                 '-c4',                 '-j4',
            $length,   "--max-tries=$tries", "--random-seed=$seed", @scripts,
            $hq->node->connstr('shop')
        ],
        '>&', $report
    );
}

my @plain    = ([ 'BEGIN', 'COMMIT' ], [ 'BEGIN ISOLATION LEVEL REPEATABLE READ', 'COMMIT' ]);
my $prepared = [ 'BEGIN', qq{PREPARE TRANSACTION 'p:client_id';\nCOMMIT PREPARED 'p:client_id'} ];

sub stress ($name, @endings) {
    my $start   = $hq->sql('SELECT now()');
    my $offset  = -s $hq->node->logfile;
    my $pgbench = start_writers(\my $report, '-t' . test_length(300), @endings);
    my ($rounds, $wrong) = (0, 0);
    while ($pgbench->pumpable) {
        $wrong += $hq->sql($differences);
        $hq->sql(
            pick(
                $on_demand->refresh_sql('fast'),
                pick(@views)->refresh_sql(pick(qw(fast complete))),
                'SELECT repl.purge_log()'
            )
        );
        $rounds++;
        $pgbench->pump_nb;
    }
    ok($pgbench->finish, "$name: the writers succeed") or diag $report;
    like($report, qr/number of failed transactions: 0 /, '... in every transaction');
    ok(!$hq->node->log_contains('deadlock detected', $offset), '... without a deadlock');
    is($wrong, 0, "... and each of $rounds readers saw views that equal their queries");
    all_equal($hq, '... as they do in the end');
    $hq->gives(
        "SELECT DISTINCT reason FROM repl.refresh_history WHERE reason IS NOT NULL AND started > '$start'",
        '',
        '... without falling back'
    );
    $on_demand->fast_ok('above them');
    return;
}

stress('mixed transactions', @plain, $prepared, [ 'BEGIN', 'ROLLBACK' ]);

# What a refresh reads counts as read by the transaction, so these may have to be tried again.
stress('serializable transactions', [ 'BEGIN ISOLATION LEVEL SERIALIZABLE', 'COMMIT' ]);

stress('refreshes by hand',
    @plain, map { [ 'BEGIN', "SELECT repl.refresh('$_'); COMMIT" ] } qw(sums extremes top));

# A prepared transaction has changed the views, and holds them.
my $other = $hq->another;
for my $end (qw(COMMIT ROLLBACK)) {
    $hq->sql(
        q{BEGIN; UPDATE account SET balance = balance + 5 WHERE id = 1; PREPARE TRANSACTION 'p'});
    all_equal($hq, 'a prepared transaction shows nowhere');
    $other->gives(
        'UPDATE account SET unused = 1 WHERE id = 2',
        '',
        '... and does not delay a write to an unused column'
    );
    $hq->restart('immediate');
    $other->reconnect;
    $other->sql('BEGIN; UPDATE branch SET region = region + 1 WHERE id = 1');
    $other->start('COMMIT');
    $hq->backends(q{wait_event_type = 'Lock'}, 1,
        '... but does delay a commit, even after a crash');
    $hq->sql("$end PREPARED 'p'");
    is(join('', $other->finish), '', "... until $end PREPARED");
    all_equal($hq, '... and both are reflected');
}

# A transaction like pg_dump's has read every table, ours included.
$other->sql(
    q{BEGIN ISOLATION LEVEL REPEATABLE READ;
      SELECT format('SELECT count(*) FROM %s', oid::regclass) FROM pg_class
      WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('public', 'repl') \gexec
     }
);
stress('beside an old snapshot', @plain);
all_equal($other, '... which still sees views that equal their queries');
$other->sql('COMMIT');

# The writer is a subscription's worker, and then another site.
my $source = database($admin->reconnect, 'source');
$source->sql(
    q{CREATE TABLE event (client int, account int); ALTER TABLE event REPLICA IDENTITY FULL;
      INSERT INTO event VALUES (7, 1), (7, 2); CREATE PUBLICATION p FOR TABLE event}
);
$source->sql(q{SELECT pg_create_logical_replication_slot('s', 'pgoutput')});
$hq->sql(sprintf 'CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p WITH (create_slot = false)',
    conninfo($source, ''));
$hq->eventually('SELECT count FROM events WHERE client = 7', 2, q{a subscription's first copy});
$source->sql('UPDATE event SET client = 8 WHERE account = 1');
$hq->eventually('SELECT count FROM events WHERE client = 7', 1, '... and its changes');
$hq->sql('DROP SUBSCRIPTION s');
link_to(install($source), 'hq', $hq);
$source->sql(q{SELECT repl.exec('hq', 'DELETE FROM event WHERE client = 8')});
all_equal($hq, 'a write through a link');

# A crash amid writers, some of whose commits are lost.
$hq->sql('ALTER DATABASE shop SET synchronous_commit = off');
my $xid     = $hq->sql('SELECT pg_current_xact_id()');
my $pgbench = start_writers(\my $ignored, '-T600', @plain);
$hq->eventually("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint > $xid + 200",
    't', 'writers are under way');
$hq->restart('immediate');
$pgbench->finish;
all_equal($hq, 'after a crash');

sub write_and_check ($site, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    for my $write (
        'UPDATE account SET balance = balance + 7 WHERE id % 50 = 3',
        'INSERT INTO event VALUES (9, 9)',
        'UPDATE branch SET region = region + 1 WHERE id = 3'
      )
    {
        $site->sql($write);
    }
    return all_equal($site, $name);
}
my $writer = $hq->another(role => 'peer');
write_and_check($writer, '... and further writes');

# In a copy, the first thing to happen is a write by a user with no rights to refresh.
my $dump = $hq->node->basedir . '/shop.dump';
command_ok([ 'pg_dump', '--no-sync', '-Fc', '-f', $dump, $hq->node->connstr('shop') ], 'dump');
my $spare = server('spare', bare => 1);
$spare->sql(join '', map { "CREATE TABLE filler$_ (a text PRIMARY KEY);" } 1 .. 60);
for my $case ([ 'restored', '--single-transaction' ], [ 'parallel', '--jobs=3' ]) {
    my ($name, $option) = @$case;
    my $copy = database($spare, $name);
    command_checks_all([ 'pg_restore', $option, '-d', $spare->node->connstr($name), $dump ],
        0, [qr/^$/], [qr/^$/], "$name: restore");
    all_equal($copy, "$name: as dumped");
    write_and_check($copy->another(role => 'peer'), "$name: writes, round $_") for 1, 2;
    $on_demand->with(site => $copy, master => $copy)->force_ok($name);
    $copy->gives(
        'SELECT count(*) FROM repl.mviews WHERE on_commit',
        scalar @views,
        "$name: still ON COMMIT"
    );
}

# Concurrent writers are the first to come to a restored database.
{
    my $original = $hq;
    $hq = database($spare, 'shop');
    command_ok([ 'pg_restore', '-d', $spare->node->connstr('shop'), $dump ], 'restore');
    my $writers = start_writers(\my $report, '-t30', @plain);
    ok($writers->finish, 'several writers at once after a restore') or diag $report;
    like($report, qr/number of failed transactions: 0 /, '... none of which fails');
    all_equal($hq, '... keep the views');
    $hq = $original;
}

# A restore's own commits must not run a view that is half restored.  A query that is grouped by a
# primary key is first restored as a placeholder.
my $small = install(database($admin->reconnect, 'small'));
$small->sql(
    'CREATE TABLE p (id int, n int) PARTITION BY HASH (id);
     CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0);
     CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1);
     CREATE TABLE kind (id int PRIMARY KEY, name text);
     INSERT INTO p SELECT g, g % 10 FROM generate_series(1, 30000) g;
     INSERT INTO kind SELECT g, g FROM generate_series(0, 9) g'
);
my $kinds = mview(
    $small, $small, 'kinds',
    'SELECT k.id, name, count(*) FROM kind k JOIN p ON n = k.id GROUP BY k.id',
    'on_commit => true'
);
command_ok([ 'pg_dump', '--no-sync', '-Fc', '-f', $dump, $hq->node->connstr('small') ], 'dump');

sub restore_small ($copy, $name, @options) {
    command_checks_all([ 'pg_restore', @options, '-d', $spare->node->connstr($copy->db), $dump ],
        0, [qr/^$/], [qr/^$/], $name);
    $copy->gives('DELETE FROM p WHERE id < 6; SELECT count(*) FROM p',
        29_995, '... keeps the master');
    $kinds->with(site => $copy, master => $copy)->equal_ok('... and the view follows');
    return $copy;
}
my @copies =
  map { restore_small(database($spare, "small$_"), 'a parallel restore', '--jobs=2') } 1 .. 4;
restore_small($copies[0], 'a restore over the same database', '--clean', '--if-exists');

my $partial    = database($spare, 'partial');
my ($contents) = run_command([ 'pg_restore', '-l', $dump ]);
my $list       = write_file("$dump.list", $contents =~ s/^.* RULE .*$//gmr);
command_ok([ 'pg_restore', '-L', $list, '-d', $spare->node->connstr('partial'), $dump ],
    'an unfinished restore');
$partial->fails($kinds->refresh_sql('force'),
    qr/55000/, '... leaves a view that cannot be refreshed');

$_->disconnect for $hq, $other, $writer;
write_and_check(database($admin->reconnect, 'twin', 'TEMPLATE shop'), 'a template copy');
$hq->reconnect;

my $standby = standby($hq, 'standby')->another(db => 'shop');
write_and_check($hq, 'the original');
$hq->node->wait_for_catchup($standby->node);
all_equal($standby, 'a standby');
$standby->node->promote;
write_and_check($standby, 'a promoted standby');

$hq->node->append_conf('postgresql.conf', q{shared_preload_libraries = 'repl'});
$hq->restart;
stress('with the library preloaded', @plain);

done_testing();
