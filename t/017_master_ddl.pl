# DDL at the master carries on or leads to a complete refresh, never to a wrong view.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$branch->sql(q{CREATE TYPE mood AS ENUM ('sad', 'ok', 'fine', 'new')});

my $setup = q{
    DROP TABLE IF EXISTS t, p1, p2, p3 CASCADE; DROP TYPE IF EXISTS mood;
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE t (early int, id int PRIMARY KEY, n int, m mood DEFAULT 'ok', unused text) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (100);
    CREATE TABLE p2 PARTITION OF t FOR VALUES FROM (100) TO (200);
    INSERT INTO t (id, n) SELECT g, g FROM generate_series(1, 199) g;
    SELECT repl.create_log('t');
    SELECT tgname AS capture FROM pg_trigger WHERE tgrelid = 't'::regclass AND tgname ~ '^repl_log_\d+$' \gset
};
my $change =
  'UPDATE t SET n = n + 1 WHERE id % 10 = 0; DELETE FROM t WHERE id = (SELECT min(id) FROM t)';
my $p3     = 'CREATE TABLE p3 (unused text, m mood, n int, id int NOT NULL, early int);';
my $attach = 'ALTER TABLE t ATTACH PARTITION p3 FOR VALUES FROM (200) TO (300);';

# What the next refresh does, the DDL, and whether a local view would forbid it.
for my $case (
    [ 'fast',  'ALTER TABLE t ADD extra int DEFAULT 5' ],
    [ 'fast',  'ALTER TABLE t ADD extra float8 DEFAULT random()' ],
    [ 'fast',  'ALTER TABLE t RENAME unused TO idle' ],
    [ 'fast',  'ALTER TABLE t ALTER early TYPE text' ],
    [ 'fast',  'ALTER TABLE t DROP early' ],
    [ 'fast',  'CREATE INDEX ON t (n); VACUUM FULL t; CLUSTER t USING t_pkey; REINDEX TABLE t' ],
    [ 'fast',  'CREATE TABLE p3 PARTITION OF t DEFAULT; INSERT INTO p3 (id) VALUES (250)' ],
    [ 'fast',  "$p3 $attach INSERT INTO p3 (id, n) VALUES (250, 1)" ],
    [ 'fast',  'TRUNCATE t; INSERT INTO t (id, n) VALUES (1, 1), (10, 1), (110, 1)' ],
    [ 'force', q{ALTER TYPE mood ADD VALUE 'new'; UPDATE t SET m = 'new' WHERE id = 50} ],
    [
        'force',
        'ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t (id, n) VALUES (50, 0), (50, 0)'
    ],
    [
        'force',
        'ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n); INSERT INTO t (id, n) VALUES (50, 0)'
    ],
    [ 'falls_back', "$p3 INSERT INTO p3 (id) VALUES (250); $attach" ],
    [ 'falls_back', 'ALTER TABLE t DETACH PARTITION p2' ],
    [ 'falls_back', 'ALTER TABLE t DETACH PARTITION p2 CONCURRENTLY' ],
    [
        'falls_back',
        'ALTER TABLE t DETACH PARTITION p2; UPDATE p2 SET n = 0; ALTER TABLE t ATTACH PARTITION p2 DEFAULT'
    ],
    [ 'falls_back', 'DROP TABLE p2' ],
    [ 'falls_back', 'TRUNCATE p2' ],
    [ 'falls_back', q{ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'} ],
    [
        'falls_back',
        'ALTER TABLE p1 DISABLE TRIGGER :capture; UPDATE t SET n = 0; ALTER TABLE p1 ENABLE ALWAYS TRIGGER :capture'
    ],
    [
        'falls_back',
        q{DROP TRIGGER :capture ON t; UPDATE t SET n = 0; SELECT repl.create_log('t')}
    ],
    [ 'falls_back', q{SELECT repl.drop_log('t'); UPDATE t SET n = 0; SELECT repl.create_log('t')} ],
    [ 'falls_back', 'ALTER TABLE t ALTER n TYPE numeric USING n / 4.0',             'remote only' ],
    [ 'falls_back', 'ALTER TABLE t ALTER n TYPE int USING -n',                      'remote only' ],
    [ 'falls_back', 'ALTER TABLE t DROP n; ALTER TABLE t ADD n int DEFAULT 3',      'remote only' ],
    [ 'falls_back', 'ALTER TABLE t RENAME n TO x; ALTER TABLE t RENAME early TO n', 'remote only' ],
    [ 'falls_back', $setup,                                                         'remote only' ]
  )
{
    my ($outcome, $ddl, $remote_only) = @$case;
    my $name  = $ddl eq $setup ? 'the table is made anew' : $ddl;
    my $check = "${outcome}_ok";
    $hq->sql($setup);
    my $query = 'SELECT id, n, m FROM t@hq';
    my @views =
      $remote_only
      ? mview($branch, $hq, 'remote_v', $query)
      : both_mviews($hq, $branch, 'v', $query);
    $hq->sql("$change; $ddl; $change");
    $_->$check($name) for @views;
    $hq->sql($change);
    $_->fast_ok('... then fast') for @views;
    $_->{site}->sql("DROP TABLE $_->{name}") for @views;
}

$hq->sql($setup);
my $star = mview($branch, $hq, 'star', 'SELECT * FROM t@hq')
  ->with(query => 'SELECT early, id, n, m, unused FROM t');
$hq->sql("ALTER TABLE t ADD extra int DEFAULT 1; $change");
$star->fast_ok('* keeps the columns that it had');

for my $case (
    [ 'RENAME unused TO idle', 'RENAME idle TO unused', qr/unused/ ],
    [ 'RENAME TO u', 'RENAME TO t',     qr/42P01/, 'u' ],
    [ 'DROP unused', 'ADD unused text', qr/unused/ ]
  )
{
    my ($break, $mend, $error, $table) = @$case;
    $hq->sql("$change; ALTER TABLE t $break");
    $branch->fails($star->refresh_sql($_), $error, "$break: $_ refresh fails") for qw(fast force);
    $hq->sql('ALTER TABLE ' . ($table // 't') . " $mend");
    $star->force_ok("$mend mends it");
}

done_testing();
