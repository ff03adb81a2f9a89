# Statements that are easily sent, ordered or read back wrongly through synonyms.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplSynonyms;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
my $twins = twins($hq, $branch);
$twins->at_master(
    q{CREATE TABLE t (id int PRIMARY KEY, n numeric, s text, v varchar(3));
      INSERT INTO t VALUES (1, 1.6, 'a', 'x'), (2, 2, 'long', 'y');
      CREATE TABLE log (id int, s text);
      CREATE TABLE big (id int PRIMARY KEY, n int); INSERT INTO big SELECT generate_series(1, 9000), 0},
    qw(t log big)
);
$twins->at_site(
    q{CREATE FUNCTION here(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN true; END';
      CREATE TABLE one AS SELECT 1 AS i}
);
$twins->watch(qw(t log));

sub undone ($sql) { return "BEGIN; $sql; ROLLBACK"; }

subtest 'casts that the planner has moved' => sub {
    $twins->at_site(
        q{CREATE FUNCTION to_int(numeric) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1'});
    $twins->agree(
        'SELECT id FROM t WHERE to_int(n) = 2.0',
        undone('UPDATE t SET n = to_int(n); TABLE t'),
        undone('UPDATE t SET v = s, n = id WHERE id = to_int(1.2) AND to_int(n) = 2; TABLE t'),
        [ 'UPDATE t SET v = s WHERE to_int(n) = 2', '22001' ],
        q{SELECT id FROM t, one WHERE CASE v WHEN 'x' THEN id ELSE n END = 1},
        q{SELECT v, sum(id + n) FROM t WHERE v IN ('x', 'y') AND to_int(n) = 2 GROUP BY v}
    );
};

subtest 'a WITH query that a rule replaces' => sub {
    $twins->at_site(
        q{CREATE VIEW ruled AS SELECT id, s FROM t;
          CREATE RULE d AS ON DELETE TO ruled DO INSTEAD INSERT INTO log VALUES (0, 'deleted') RETURNING log.*;
          CREATE RULE u AS ON UPDATE TO ruled DO INSTEAD INSERT INTO log VALUES (new.id, new.s) RETURNING log.*}
    );
    $twins->agree(map { "WITH c AS ($_ WHERE id = 1 RETURNING *) TABLE c" } 'DELETE FROM ruled',
        q{UPDATE ruled SET s = 'new'});
};

subtest 'rows of a view that cannot be found again' => sub {
    $twins->at_master(
        'CREATE VIEW timed AS SELECT id, n, clock_timestamp() FROM t;
         CREATE VIEW summed AS SELECT id, n, (SELECT sum(n) FROM t) FROM t', qw(timed summed)
    );
    $branch->fails("UPDATE $_ SET n = 5 WHERE here(id)", qr/21000/, "$_: no write is skipped")
      for qw(timed summed);
    $twins->agree('TABLE t');

    $twins->at_master(
        'CREATE TABLE calm AS SELECT 1 AS id; CREATE VIEW calm_view AS TABLE calm;
         CREATE TRIGGER calm BEFORE UPDATE ON calm FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()',
        'calm_view'
    );
    $twins->agree('UPDATE calm_view SET id = 1 WHERE here(id)');
};

subtest 'a collation that is folded away' => sub {
    plan skip_all => 'the server has no ICU'
      unless $hq->sql(q{SELECT to_regcollation('"und-x-icu"')});
    $twins->at_master(
        q{CREATE TABLE word (id int, s text, u text COLLATE "und-x-icu");
          INSERT INTO word VALUES (1, 'a', 'B'), (2, 'B', 'a')}, 'word'
    );
    $twins->agree(
        map { ("SELECT id FROM word WHERE $_", "SELECT id FROM word, one WHERE $_") }
          q{u < 'a' COLLATE "default"},
        q{s < coalesce('a', u)},
        q{(u, id) < ('a' COLLATE "default", 0)},
        q{s < CASE u WHEN 'a' THEN coalesce('a', u) ELSE 'a' END}
    );
};

subtest 'names' => sub {
    $twins->at_master(
q{CREATE TABLE p AS SELECT 1 AS id, 'px' AS x; CREATE TABLE q AS SELECT 2 AS id, 'qy' AS y, 'qz' AS z;
          CREATE TABLE list AS SELECT ARRAY[1] AS a}, qw(p q list)
    );
    $hq->sql(
        q{ALTER TABLE p ADD extra int;
          CREATE FUNCTION array_length(int[], int) RETURNS int LANGUAGE sql AS 'SELECT 99';
          CREATE FUNCTION unnest(int[]) RETURNS SETOF int LANGUAGE sql AS 'SELECT 99';
          CREATE FUNCTION never(int[], int[]) RETURNS bool LANGUAGE sql AS 'SELECT false';
          CREATE OPERATOR @> (LEFTARG = int[], RIGHTARG = int[], FUNCTION = never)}
    );
    $twins->agree(
        'SELECT j.y, j.z FROM (p JOIN q ON true) j',
        'SELECT j.e FROM (p JOIN q ON true) j (a, b, c, d, e)',
        'SELECT array_length(a, 1) FROM list',
        'SELECT a FROM list, one WHERE array_length(a, 1) = 1 AND a @> ARRAY[1]',
        'SELECT * FROM list f, unnest(a), generate_series(1, 2)',
        'SELECT * FROM list, unnest(a) unnest',
        'WITH unnest (i) AS (SELECT unnest(a) FROM list) TABLE unnest'
    );
};

subtest 'a condition does not overtake a barrier' => sub {
    $twins->at_master(
q{CREATE TABLE note (owner text, body text); INSERT INTO note VALUES ('me', '1'), ('other', 'hidden')},
        'note'
    );
    $twins->at_site(
q{CREATE FUNCTION mine(text) RETURNS bool LANGUAGE plpgsql AS $$BEGIN RETURN $1 = 'me'; END$$;
          CREATE VIEW my_note WITH (security_barrier) AS SELECT * FROM note WHERE mine(owner)}
    );
    $twins->agree(map { undone("$_ WHERE body::int = 1 RETURNING *") }
          'UPDATE my_note SET owner = owner',
        'DELETE FROM my_note');
};

subtest 'types of computed values' => sub {
    $twins->at_master(
        q{CREATE DOMAIN number AS int; CREATE DOMAIN code AS varchar(10);
          CREATE TABLE typed (d number, c code, w varchar(10), b bytea, f float8);
          INSERT INTO typed VALUES (1, 'c', 'w', 'ab', 0.12345678901234568)}, 'typed'
    );
    $twins->agree(
        'SELECT * FROM (SELECT current_setting($$block_size$$)::numeric(10, 2) AS x, id FROM t) s',
        'WITH c AS (SELECT id, current_user::varchar(1) AS x FROM t) TABLE c',
        'SELECT array_agg(d) FROM typed',
        'SELECT c FROM typed UNION SELECT w FROM typed',
        undone(
'SET LOCAL bytea_output = escape; SET LOCAL extra_float_digits = 0; SELECT b::text, f::text FROM typed'
        )
    );
    $branch->gives(
        'SELECT xmin FROM t WHERE id = 1',
        $hq->sql('SELECT xmin FROM t WHERE id = 1'),
        'xmin is the remote one'
    );
    $twins->agree(undone(q{UPDATE t SET n = 3 WHERE id = 1 AND xmin::text <> '0' RETURNING *}));
};

subtest 'cursors' => sub {
    $twins->at_site(
        q{CREATE FUNCTION after_delete() RETURNS int LANGUAGE plpgsql AS
          'DECLARE c CURSOR FOR SELECT id FROM t ORDER BY id; i int;
           BEGIN OPEN c; DELETE FROM t; FETCH c INTO i; RETURN i; END';
          CREATE FUNCTION after_failure() RETURNS int LANGUAGE plpgsql AS
          'DECLARE c CURSOR FOR SELECT id FROM big ORDER BY id; i int;
           BEGIN OPEN c;
             BEGIN FETCH c INTO i; RAISE division_by_zero; EXCEPTION WHEN division_by_zero THEN END;
             MOVE 5000 IN c; FETCH c INTO i; RETURN i;
           END'}
    );
    $twins->agree(
        undone('SELECT after_delete()'),
        'SELECT after_failure()',
        undone(
            'SAVEPOINT a; DECLARE c CURSOR FOR SELECT id FROM big ORDER BY id; RELEASE a;
             SAVEPOINT b; MOVE 150 IN c; ROLLBACK TO b; MOVE 5000 IN c; FETCH c'
        )
    );
};

subtest 'who sees which writes' => sub {
    $twins->at_site(
q{CREATE FUNCTION next_id() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT max(id) + 1 FROM log); END';
          CREATE TABLE event (id int); CREATE TABLE seen (n bigint);
          CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO seen SELECT count(*) FROM log; RETURN NULL; END';
          CREATE TRIGGER look AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION look()}
    );
    my $write = 'WITH w AS (UPDATE big SET n = 9 WHERE id < 4 AND here(id) RETURNING id)';
    $twins->agree(
        'INSERT INTO log SELECT next_id() FROM generate_series(1, 3)',
        q{WITH w AS (INSERT INTO log VALUES (1, 'a')) INSERT INTO event VALUES (1); TABLE seen},
        undone(
"$write SELECT x.n FROM w, (SELECT n FROM big WHERE id = (SELECT min(i) FROM one) OFFSET 0) x"
        ),
        undone("$write SELECT id FROM t WHERE id = (SELECT min(id) FROM w)"),
        undone("$write SELECT id FROM big WHERE id = (SELECT count(*) FROM w)"),
        undone(
"$write SELECT x.id FROM w, (SELECT id FROM big WHERE id = (SELECT count(*) FROM w) OFFSET 0) x"
        ),
'INSERT INTO log SELECT CASE WHEN i = 5 THEN (SELECT 1 / count(*) FROM t WHERE 1 / (id - 1) > 0) END FROM one',
        undone(
'INSERT INTO log SELECT CASE WHEN i = 5 THEN (SELECT id FROM t WHERE id = (SELECT 1 / (i - 1) FROM one)) END FROM one'
        )
    );
    $branch->gives(
        undone(
'WITH w AS (UPDATE big SET n = 1 WHERE id = 1 RETURNING id) TABLE w; SELECT txid_current_if_assigned() > 0'
        ),
        "1\nt",
        'a write in a WITH query shows in the transaction ID'
    );
};

subtest 'partitions and children' => sub {
    $hq->sql(
'CREATE TABLE far (k int, n int); CREATE TABLE parent (id int, y int DEFAULT 7); INSERT INTO parent VALUES (1, 0)'
    );
    synonym($branch, $_, "$_\@hq") for qw(far parent);
    $branch->sql(
        q{CREATE TABLE parted (k int, n int) PARTITION BY LIST (k);
          CREATE TABLE near PARTITION OF parted FOR VALUES IN (1); ALTER TABLE parted ATTACH PARTITION far FOR VALUES IN (2);
          INSERT INTO near SELECT 1, 0 FROM generate_series(1, 20000);
          CREATE FUNCTION move() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.k := 2; RETURN NEW; END';
          CREATE TRIGGER move BEFORE UPDATE ON near FOR EACH ROW EXECUTE FUNCTION move();
          CREATE TABLE child () INHERITS (parent)}
    );
    $branch->gives('UPDATE parted SET n = n + 1; SELECT k, n, count(*) FROM parted GROUP BY 1, 2',
        '2|1|20000', 'rows that a trigger moves are updated once');
    $branch->gives('UPDATE parent SET y = DEFAULT WHERE here(id) RETURNING y',
        7, 'a synonym with a child has the remote default');
};

subtest 'a cached plan follows an inlined function' => sub {
    my $inner = 'CREATE OR REPLACE FUNCTION inner_id() RETURNS int LANGUAGE sql IMMUTABLE AS';
    $twins->agree(
"$inner 'SELECT 1'; CREATE FUNCTION outer_id() RETURNS int LANGUAGE sql STABLE AS 'SELECT inner_id()';
         PREPARE p AS SELECT id FROM t WHERE id = outer_id(); EXECUTE p; $inner 'SELECT 2'; EXECUTE p"
    );
};

subtest 'virtual columns' => sub {
    plan skip_all => 'they came with version 18'
      if $branch->sql('SHOW server_version_num') < 180_000;
    my $columns = '(id int, n int, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL)';
    $hq->sql('CREATE TABLE narrow (id int, n int)');
    $branch->sql("CREATE FOREIGN TABLE wide $columns SERVER hq OPTIONS (table_name 'narrow')");
    $twins->truth->sql("CREATE TABLE wide $columns");
    $twins->agree(
        'INSERT INTO wide VALUES (3, 3) RETURNING *',
        'UPDATE wide SET id = 4 WHERE here(id) RETURNING *',
        'SELECT id, twice, wide FROM wide WHERE twice = 8'
    );
};

subtest 'COPY through a local synonym' => sub {
    $branch->sql('CREATE TABLE pair (a int, b int, c int GENERATED ALWAYS AS (a + 1) STORED)');
    synonym($branch, 'couple', 'pair');
    $branch->gives(
q{ALTER TABLE pair RENAME a TO x; ALTER TABLE pair RENAME b TO a; ALTER TABLE pair RENAME x TO b;
          COPY couple (a) FROM PROGRAM 'echo 1'; INSERT INTO couple (a) VALUES (1); TABLE couple},
        "1||2\n1||2", 'it fills the column that INSERT does'
    );
    my $file = literal(PostgreSQL::Test::Utils::tempdir() . '/couple');
    $branch->gives("COPY couple TO $file; COPY couple FROM $file; SELECT count(*) FROM couple",
        4, 'it reads what it has written');
};

$branch->gives(execute_sql('CREATE TABLE whole AS SELECT q FROM q@hq q') . '; TABLE whole',
    "1\n(2,qy,qz)", 'a table may keep the row type of table@link');

subtest 'materialized views' => sub {
    $hq->sql(q{SELECT repl.create_log('t')});
    $branch->sql(
q{CREATE ROLE reader; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader; SELECT repl.create_log('seen');
          SELECT repl.create_mview('total', 'SELECT sum(n) FROM (SELECT n FROM seen UNION ALL SELECT n FROM t) u')}
    );
    $branch->gives(q{SELECT has_table_privilege('reader', '"total$1"', 'SELECT')},
        'f', 'a part takes no default privileges');
    my $filtered =
      mview($branch, $hq, 'filtered', 'SELECT id, n FROM t WHERE n > 1 AND id < 1 + 9');
    $hq->sql('UPDATE t SET n = n + 1');
    $filtered->fast_ok('constants that need computing leave a view over a synonym fast');
};

done_testing();
