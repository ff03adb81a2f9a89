# Transactions that write at several sites: when they commit in two phases, and how they wait for locks.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use List::Util qw(uniq);
use ReplJobs;
use ReplLoad;
use ReplMasters;
use ReplTest;
use Test::More;
use Time::HiRes qw(time);

my $UNPREPARED = 'max_prepared_transactions = 0';

# Only remote sites need to prepare, and they do not need the extension.
my $branch = server('branch', conf => [ $UNPREPARED, $PRELOAD ]);
my $hq     = server('hq');
my $east   = install(database($hq, 'east'), bare => 1);
my $old    = server('old', conf => [$UNPREPARED]);
my %remote = (hq => $hq, east => $east, old => $old);
my @sites  = ($branch, $hq, $east, $old);

everywhere(
    'CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE DEFERRABLE INITIALLY DEFERRED);
     CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0), (2, 0);
     CREATE FUNCTION put(int) RETURNS int LANGUAGE sql AS $$INSERT INTO t VALUES ($1) RETURNING id$$',
    @sites
);
for my $link (sort keys %remote) {
    link_to($branch, $link, $remote{$link});
    $branch->sql("SELECT repl.create_synonym('${link}_$_', '$_\@$link')") for qw(t counter put);
}

# Returns the IDs at branch, hq, east and old, and removes them.
sub take_rows () {
    return join '/',
      everywhere(
        q{WITH gone AS (DELETE FROM t RETURNING id) SELECT string_agg(id::text, '' ORDER BY id) FROM gone},
        @sites
      );
}

# Checks the SQLSTATEs of a script's errors and warnings, and the rows that it leaves.
sub leaves ($script, $expected, $name, $session = $branch) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my (undef, $messages) = $session->attempt($script);
    my $prepared = $hq->sql('SELECT gid FROM pg_prepared_xacts');
    return is(join(' ', $messages =~ /(?:ERROR|WARNING):  (\w+)/g, $prepared || take_rows()),
        $expected, $name)
      || diag $messages;
}

my %ways = (
    exec  => sub ($link, $id) { remotely($link, "INSERT INTO t VALUES ($id)") },
    query =>
      sub ($link, $id) { "SELECT * FROM repl.query('$link', 'SELECT put($id)') r (id int);" },
    'a synonym' => sub ($link, $id) { "INSERT INTO ${link}_t VALUES ($id);" },
    'COPY'      => sub ($link, $id) { "COPY ${link}_t (id) FROM PROGRAM 'echo $id';" },
    'a synonym of a function' => sub ($link, $id) { "SELECT ${link}_put($id);" },
);

# "hq+1" inserts a row over that link, "+1" inserts one here, and "hq?" reads.
sub expand ($script, $way = 'exec') {
    return $script =~
      s{(\w*)\+(\d)}{$1 ? $ways{$way}->($1, $2) : "INSERT INTO t VALUES ($2);"}ger =~
      s/(\w+)\?/remotely($1, 'TABLE t')/ger;
}

for my $case (
    [ 'BEGIN; +1 hq+2 COMMIT',                                                   '1/2//' ],
    [ 'BEGIN; hq+1 east+2 COMMIT',                                               '/1/2/' ],
    [ 'BEGIN; hq+1 +2 east+3 COMMIT',                                            '2/1/3/' ],
    [ 'BEGIN; +1 hq+2 east+3 ROLLBACK',                                          '///' ],
    [ 'old+1',                                                                   '///1' ],
    [ 'BEGIN; hq? old+1 east? COMMIT',                                           '///1' ],
    [ 'BEGIN; +1 old? COMMIT',                                                   '1///' ],
    [ 'BEGIN; +1 old? hq+2 COMMIT',                                              '1/2//' ],
    [ 'BEGIN; +1 old+2 COMMIT',                                                  '55000 ///' ],
    [ 'BEGIN; old+1 +2 COMMIT',                                                  '55000 ///' ],
    [ 'BEGIN; hq+1 old+2 east+3 COMMIT',                                         '55000 ///' ],
    [ 'BEGIN; +1 hq+2 SAVEPOINT a; +3 hq+4 east+5 ROLLBACK TO a; east+6 COMMIT', '1/2/6/' ],
    [ 'BEGIN; SAVEPOINT a; hq+1 SAVEPOINT b; +2 east+3 COMMIT',                  '2/1/3/' ],
    [
        'BEGIN; +1 SAVEPOINT a; hq+2 RELEASE a; SAVEPOINT b; hq+2 ROLLBACK TO b; COMMIT',
        '23505 1/2//'
    ],
    [ 'BEGIN; SAVEPOINT a; +1 RELEASE a; old+2 COMMIT',               '55000 ///' ],
    [ 'BEGIN; +1 SAVEPOINT a; old+2 RELEASE a; old? COMMIT',          '55000 ///' ],
    [ 'BEGIN; +1 SAVEPOINT a; old+2 ROLLBACK TO a; COMMIT',           '1///' ],
    [ 'BEGIN; +1 hq+2 COMMIT AND CHAIN; +3 hq+4 ROLLBACK',            '1/2//' ],
    [ 'BEGIN ISOLATION LEVEL REPEATABLE READ; +1 hq+2 east+3 COMMIT', '1/2/3/' ],
    [ 'BEGIN ISOLATION LEVEL SERIALIZABLE; +1 hq+2 east+3 COMMIT',    '1/2/3/' ],
    [ 'BEGIN; hq+1 east+2 SET TRANSACTION READ ONLY; COMMIT',         '/1/2/' ]
  )
{
    my ($script, $expected) = @$case;
    leaves(expand($script, $_), $expected, "$_: $script") for sort keys %ways;
}

$branch->fails(
    expand('BEGIN; +1 old+2 COMMIT'),
    qr/55000(?=.*"old")(?=.*max_prepared_transactions)/s,
    'the error names the link and the setting'
);
leaves(expand('BEGIN; +1' . remotely('old', 'SELECT FROM counter FOR UPDATE') . 'COMMIT'),
    '55000 ///', 'locking remote rows counts as writing');
leaves(expand('BEGIN; +1 SELECT FROM old_counter FOR UPDATE; COMMIT'),
    '55000 ///', '... through a synonym too');
leaves(expand('BEGIN; +1 UPDATE old_counter SET n = 1 WHERE id < 0; TABLE old_t; COMMIT'),
    '1///', 'changing no row does not');

$branch->sql(
    'CREATE SEQUENCE ticket; CREATE TEMP TABLE scratch (id int); CREATE TABLE spare AS SELECT 1 AS id;
              CREATE TABLE parted (id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF parted DEFAULT'
);
leaves(expand("BEGIN; $_; old+1 COMMIT"), '55000 ///', "a write here: $_")
  for 'DELETE FROM spare', 'TRUNCATE spare', 'INSERT INTO parted VALUES (1)',
  'CREATE TABLE fresh ()',
  'SELECT lo_create(0)', 'GRANT SELECT ON spare TO PUBLIC',
  'SET LOCAL track_counts = off; DELETE FROM spare',
  'DELETE FROM spare; SAVEPOINT s; TRUNCATE spare; ROLLBACK TO s';
leaves(expand("BEGIN; $_; old+1 COMMIT"), '///1', "no write here: $_")
  for q{SELECT nextval('ticket')}, 'INSERT INTO scratch VALUES (1)',
  'DELETE FROM spare WHERE id = 0',
  'SAVEPOINT s; DELETE FROM spare; ROLLBACK TO s';

$old->sql(
    q{CREATE SEQUENCE ticket; GRANT ALL ON ticket TO peer;
            CREATE FUNCTION next_ticket() RETURNS bigint LANGUAGE sql RETURN nextval('ticket')}
);
$branch->sql(q{SELECT repl.create_synonym('old_ticket', 'next_ticket@old')});
for my $case (
    [ exec        => remotely('old', 'SELECT next_ticket()') ],
    [ query       => q{SELECT * FROM repl.query('old', 'SELECT next_ticket()') r (n bigint);} ],
    [ 'a synonym' => 'SELECT old_ticket();' ]
  )
{
    # Only some calls of nextval() take a transaction ID, such as the first.
    $old->sql('ALTER SEQUENCE ticket RESTART');
    leaves(expand("BEGIN; +1 $case->[1] COMMIT"),
        '1///', "$case->[0]: a remote sequence is no write");
}

leaves(
    q{DO $$ BEGIN FOR i IN 1..4 LOOP
        PERFORM put(i), repl.exec('hq', 'SELECT put($1)', i);
        IF i % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF;
      END LOOP; END $$}, '24/24//', 'a procedure that commits'
);

# Each site in turn fails as it commits, whichever have prepared by then.
my $duplicate = 'INSERT INTO t VALUES (8, 0), (9, 0);';
leaves(expand("BEGIN; +1 hq+2 east+3 $_->[1] COMMIT"),
    '23505 ///', "a deferred constraint fails at $_->[0]")
  for [ branch => $duplicate ], map { [ $_ => remotely($_, $duplicate) ] } qw(hq east);

# PostgreSQL finds this mistake after the extension has had its say.
leaves(
    expand(
        'BEGIN; +1 hq+2 east+3 CREATE TEMP TABLE parent (id int PRIMARY KEY) ON COMMIT DELETE ROWS;
         CREATE TEMP TABLE child (id int REFERENCES parent); COMMIT'
    ),
    '0A000 ///',
    'the local commit fails after the others have prepared'
);
leaves(expand('BEGIN; +1 east+2 hq+3' . remotely('hq', 'CREATE TEMP TABLE scratch ()') . 'COMMIT'),
    '0A000 ///', 'a remote transaction that cannot be prepared');

$branch->sql(
    q{CREATE TABLE late (id int);
      CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN PERFORM repl.exec('hq', 'SELECT put($1)', NEW.id); RETURN NULL; END$$;
      CREATE CONSTRAINT TRIGGER pass_on AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION pass_on()}
);
leaves(expand('BEGIN; INSERT INTO late VALUES (2); +1 COMMIT'),
    '1/2//', 'a deferred trigger writes over a link');
leaves(expand('BEGIN; INSERT INTO late VALUES (2); old+1 COMMIT'),
    '55000 ///', '... and is rolled back with the rest');

link_to($branch, 'again', $hq);
leaves(expand('BEGIN; hq+1 again+2 COMMIT'), '/12//', 'two links to one database');
$branch->sql(
    'CREATE ROLE stranger;
              GRANT USAGE ON FOREIGN SERVER hq TO stranger; GRANT INSERT ON t TO stranger'
);
leaves(expand('BEGIN; hq+1 SET LOCAL ROLE stranger; hq+2 +3 COMMIT'),
    '3/12//', 'two roles on one link');
leaves(
    expand('+1 BEGIN; +2 hq+3 COMMIT'),
    '12/3//',
    'a role without a level',
    $branch->another(role => 'stranger')
);
$hq->sql('CREATE ROLE deputy ROLE peer; GRANT INSERT, SELECT ON t TO deputy');
leaves(expand('BEGIN; +1' . remotely('hq', 'SET LOCAL ROLE deputy') . 'hq+2 COMMIT'),
    '1/2//', 'another role at the other end');
leaves(
    expand(
        q{BEGIN; +1 hq+2 ALTER SERVER hq RENAME TO moved; COMMIT; ALTER SERVER moved RENAME TO hq}),
    '1/2//',
    'a link that is renamed meanwhile'
);

link_to($hq, $_->[0], $_->[1]) for [ self => $hq ], [ east => $east ], [ old => $old ];
leaves(expand('BEGIN; +1 self+2 COMMIT'), '/12//', 'a link to its own database', $hq);
leaves(
    expand(q{BEGIN; +1 east+2 PREPARE TRANSACTION 'p'}), '0A000 ///',
    'a writer over a link cannot be prepared',           $hq
);
leaves(expand(q{BEGIN; east+2 PREPARE TRANSACTION 'p'}),
    '0A000 ///', '... even if it wrote nothing here', $hq);
leaves(expand(q{BEGIN; +1 east? PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'}),
    '/1//', 'a reader can', $hq);

$hq->sql('GRANT USAGE ON FOREIGN SERVER east TO peer');
my $passed_on = remotely('hq', expand('+1 east+2'));
leaves($passed_on,                                '/1/2/', 'a site passes a write on to a third');
leaves(expand('BEGIN; +3') . "$passed_on COMMIT", '0A000 ///', '... but not beside another writer');
leaves(expand('BEGIN; +3') . remotely('hq', expand('east+2')) . 'COMMIT',
    '0A000 ///', '... even if it writes nothing itself');

my $standby = standby($branch, 'standby');
leaves(expand('BEGIN; east? hq+1 COMMIT'), '/1//', 'a standby writes to one link', $standby);
$standby->fails(expand('BEGIN; east+1 hq+2 COMMIT'), qr//, '... but not to two');
leaves('', '///', '... of which neither commits');
$standby->node->stop;

# What does not need the setting at either end.
$old->sql(q{SELECT repl.create_log('counter')});
my $view = mview($branch, $old, 'copy', 'SELECT * FROM counter@old');
$old->sql('UPDATE counter SET n = 5');
$view->fast_ok('a refresh needs no two-phase commit');
my $job = submit($branch, expand('old+1'));
$branch->eventually("SELECT succeeded, error FROM repl.job_runs WHERE job = $job",
    't|', q{nor do a job's records});
leaves('', '///1', '... whose write is made once');
$job = submit($branch, expand('+1 old+2'));
$branch->eventually("SELECT DISTINCT sqlstate FROM repl.job_runs WHERE job = $job",
    '55000', q{a job's own writes do});
clear_jobs($branch);
leaves('', '///', '... and leave nothing');

my @masters =
  link_sites(map { make_site(install(database($_->[1], 'shop')), $_->[0]) } [ one => $branch ],
    [ two => $old ]);
$masters[0]->sql(
    'CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO b VALUES (1)'
);
master_group('shop', 'a', @masters);
$masters[0]->sql(
    q{SELECT repl.add_table('shop', 'b'); SELECT repl.suspend('shop'); SELECT repl.resume('shop');
                   INSERT INTO a VALUES (1); SELECT repl.resync('shop', 'two')}
);
converged('a, b', \@masters, 'nor does administering a master group');
$masters[0]->fails(
    mode_sql($masters[1], 'true'),
    qr/55000.*max_prepared_transactions/s,
    'making it synchronous does'
);
$masters[0]->gives('INSERT INTO a VALUES (2); SELECT bool_or(synchronous) FROM repl.masters',
    'f', '... and the group goes on as it was');

# Locks.
my $bump   = 'UPDATE counter SET n = n + 1 WHERE id = 1;';
my $locker = $hq->another;

sub times_out ($sql, $least, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $start = time;
    my (undef, $messages) = $branch->attempt("BEGIN; $sql; ROLLBACK");
    my $waited = time - $start;
    return ok($messages =~ /ERROR:  55P03/ && $waited >= $least && $waited < 15, $name)
      || diag "after $waited s: $messages";
}

sub limit ($value) { return "SET LOCAL repl.distributed_lock_timeout = '$value';"; }

$branch->gives('SHOW repl.distributed_lock_timeout',
    '20s', 'the default limit on remote lock waits');
$branch->sql(sprintf q{SELECT repl.create_link('hasty', %s)},
    conninfo($hq, "user=peer password=$PASSWORD options=-clock_timeout=100"));
$locker->sql("BEGIN; $bump");
my $remote_bump = remotely('hq', $bump);
times_out(limit('100ms') . $remote_bump,                    0.1, 'a remote lock wait is limited');
times_out(limit('100ms') . $bump =~ s/counter/hq_counter/r, 0.1, '... through a synonym too');
times_out(expand('hq?') . limit('100ms') . $remote_bump, 0.1, '... by a limit set after first use');
times_out(limit('100ms') . expand('east? SAVEPOINT s; hq? ROLLBACK TO s;') . $remote_bump,
    0.1, '... after a rollback to a savepoint');
times_out(expand('hq?') . limit('100ms') . expand('SAVEPOINT s; hq? ROLLBACK TO s;') . $remote_bump,
    0.1, '... which undid the remote setting');
times_out("SET LOCAL lock_timeout = '100ms'; $remote_bump", 0.1, 'a shorter lock_timeout applies');
times_out(limit(0) . "SET LOCAL lock_timeout = '100ms'; $remote_bump",
    0.1, '... also without a limit');
times_out(limit('100ms') . "SET LOCAL lock_timeout = '1min'; $remote_bump",
    0.1, 'a longer one does not');
times_out(remotely('hasty', $bump), 0.1, q{one in the link's options applies});
$branch->gives(
    'BEGIN;' . limit(0) . q{SELECT * FROM repl.query('hq', 'SHOW lock_timeout') r (a text); COMMIT},
    0,
    '0 is no limit'
);

$locker->sql('LOCK counter');
$branch->start('BEGIN;'
      . limit('10ms')
      . q{SELECT repl.create_mview('patient', 'SELECT * FROM counter@hq', 'complete'); COMMIT});
$hq->backends(q{wait_event_type = 'Lock' AND query_start < now() - interval '0.2 s'},
    1, 'a refresh waits beyond the limit');
$locker->sql('ROLLBACK');
is(join('', $branch->finish), 'patient', '... and succeeds');

# Each of two transactions takes one site's row and then wants the other's.
my $other = $branch->another;
for my $case (
    [ 'exec',     $remote_bump, remotely('east', $bump) ],
    [ 'synonyms', map { $bump =~ s/counter/${_}_counter/r } qw(hq east) ],
    [ 'a local and a remote row', $remote_bump, $bump ]
  )
{
    my ($name, $first, $second) = @$case;
    everywhere('UPDATE counter SET n = 0', @sites);
    $branch->sql('BEGIN;' . limit('300ms') . $first);
    $other->sql('BEGIN;' . limit('300ms') . $second);
    $branch->start("$second COMMIT");
    $other->start("$first COMMIT");
    my @errors = map { ($_->finish)[1] =~ /ERROR:  (\w+)/g } $branch, $other;
    is(join(' ', uniq @errors), '55P03', "a deadlock across sites ends: $name");
    my ($here, $at_hq, $at_east) = everywhere('SELECT sum(n) FROM counter', @sites);
    is_deeply(
        [ $at_hq, $here + $at_east ],
        [ (2 - @errors) x 2 ],
        '... and only a survivor commits'
    );
}

$branch->fails(expand('BEGIN;' . limit('100ms') . 'hq+1 again+1 COMMIT'),
    qr/55P03/, 'a transaction that waits for itself');

$branch->sql(
    'CREATE FUNCTION next(int) RETURNS int LANGUAGE plpgsql AS $$BEGIN RETURN $1 + 1; END$$');
my @writes = (
    remotely('hq', $bump =~ s/;//r),
    'UPDATE hq_counter SET n = n + 1 WHERE id = 1;',
    'UPDATE hq_counter SET n = next(n) WHERE id = 1;',
    'UPDATE hq_counter h SET n = h.n + c.id FROM counter c WHERE c.id = 1 AND h.id = c.id;',
);
everywhere('UPDATE counter SET n = 0', @sites);
for my $write (@writes) {
    $locker->sql("BEGIN; $bump");
    $branch->start($write);
    $hq->backends(q{wait_event_type = 'Lock'}, 1, "waits for a writer there: $write");
    $locker->sql('COMMIT');
    is(($branch->finish)[1], '', '... and goes on');
}
$hq->gives('SELECT sum(n) FROM counter', 2 * @writes, '... from the new value');

everywhere('UPDATE counter SET n = 0', @sites);
my @loads = map {
    ReplLoad->new($branch, ($_, "$_ INSERT INTO t VALUES (pg_current_xact_id()::text::int)") x 25)
} @writes;
is(join(' ', uniq map { $_->finish } @loads),
    '00000', 'concurrent writers of one remote row all succeed');
$hq->gives('SELECT sum(n) FROM counter', 50 * @writes, '... and lose no update');
none_prepared([ $hq, $east ], 'no prepared transaction is left');
$branch->eventually('TABLE repl.in_doubt_transactions', '', '... and none is in doubt');

done_testing();
