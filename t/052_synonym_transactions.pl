# Synonyms amid cursors, savepoints, nested statements, locks and failures.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplSynonyms;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => ['work_mem = 64kB']);
my $twins = twins($hq, $branch);
$twins->at_master(
    q{CREATE TABLE t (id int PRIMARY KEY, n int, pad text);
      INSERT INTO t SELECT g, 0, repeat('x', 50) FROM generate_series(1, 20000) g;
      CREATE TABLE u (id int PRIMARY KEY, n int); INSERT INTO u SELECT g, 0 FROM generate_series(1, 5) g;
      CREATE VIEW broken AS SELECT id, 1 / (15000 - id) AS n FROM t;
      CREATE VIEW slow AS SELECT id, pg_sleep(CASE WHEN id = 15000 THEN 600 ELSE 0 END)::text FROM t},
    qw(t u broken slow)
);
$twins->at_site(
    q{CREATE FUNCTION here(i int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN i; END';
      CREATE FUNCTION look_up(i int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT id FROM t WHERE id = i); END';
      CREATE FUNCTION counted() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM u); END';
      CREATE FUNCTION try_insert(i int) RETURNS bool LANGUAGE plpgsql AS
          'BEGIN INSERT INTO u VALUES (i, 0); RETURN true; EXCEPTION WHEN unique_violation THEN RETURN false; END';
      CREATE FUNCTION first_ids() RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM t WHERE id < 4 ORDER BY id'}
);
$twins->watch('u');
my $scan = 'CURSOR FOR SELECT id, n, pad FROM t ORDER BY id';

subtest cursors => sub {
    $twins->agree(
        "BEGIN; DECLARE a $scan; DECLARE b $scan DESC; FETCH 2 a; FETCH 2 b; MOVE 15000 a; FETCH a; FETCH b; CLOSE a; FETCH b; COMMIT",
        "BEGIN; DECLARE a SCROLL $scan; FETCH 3 a; FETCH PRIOR a; FETCH LAST a; FETCH ABSOLUTE 7 a; FETCH FIRST a; COMMIT",
        "BEGIN; DECLARE a $scan; FETCH a; UPDATE t SET n = 1 WHERE id IN (2, 19000); FETCH a; MOVE 18997 a; FETCH a; ROLLBACK",
        "BEGIN; DECLARE a $scan; UPDATE t SET n = 1 WHERE id = 1; FETCH a; ROLLBACK",
        'BEGIN; DECLARE h ' . $scan =~
          s/FOR/WITH HOLD FOR/r . '; FETCH h; COMMIT; MOVE 19000 h; FETCH h; CLOSE h',
        "BEGIN; DECLARE a $scan; FETCH a; SAVEPOINT s; FETCH a; DELETE FROM u; ROLLBACK TO s; MOVE 19000 a; FETCH a; COMMIT",
        "BEGIN; DECLARE a $scan; SAVEPOINT s; FETCH a; ROLLBACK TO s; MOVE 19000 a; FETCH a; COMMIT",
        "BEGIN; SAVEPOINT s; DECLARE a $scan; FETCH a; RELEASE s; SELECT count(*) FROM u; MOVE 19000 a; FETCH a; COMMIT",
        "BEGIN; SAVEPOINT s; DECLARE a $scan; FETCH a; ROLLBACK TO s; SELECT count(*) FROM u; COMMIT",
        "BEGIN; UPDATE u SET n = n + 1; DECLARE a $scan; FETCH a; COMMIT",
        [
            "BEGIN; DECLARE a $scan; FETCH a; SAVEPOINT s; SELECT 1 / 0; ROLLBACK TO s; MOVE 19000 a; FETCH a; COMMIT",
            '22012'
        ],
        [
            "BEGIN; DECLARE a $scan; FETCH a; SAVEPOINT s; INSERT INTO u VALUES (1); ROLLBACK TO s; MOVE 19000 a; FETCH a; COMMIT",
            '23505'
        ]
    );
};

subtest savepoints => sub {
    $twins->agree(
        'BEGIN; INSERT INTO u VALUES (here(10)); SAVEPOINT a; INSERT INTO u VALUES (here(11)); SAVEPOINT b; DELETE FROM u;
         ROLLBACK TO b; UPDATE u SET n = here(id); ROLLBACK TO a; INSERT INTO u VALUES (12); TABLE u; COMMIT',
        'BEGIN; SAVEPOINT a; SAVEPOINT b; INSERT INTO u VALUES (13); RELEASE b; ROLLBACK TO a; COMMIT',
        [
            'BEGIN; INSERT INTO u VALUES (14); SAVEPOINT a; SELECT sum(here(n)) FROM broken; ROLLBACK TO a; COMMIT',
            '22012'
        ],
        [
            'BEGIN; INSERT INTO u VALUES (15); SAVEPOINT a; SELECT 1 / (here(id) - 9) FROM t; ROLLBACK TO a; COMMIT',
            '22012'
        ],
        [
            'BEGIN; SAVEPOINT a; INSERT INTO u SELECT g, 1 / (here(g) - 9000) FROM generate_series(100, 9999) g;
             ROLLBACK TO a; INSERT INTO u VALUES (16); COMMIT', '22012'
        ],
        [ 'BEGIN; INSERT INTO u VALUES (17); INSERT INTO u VALUES (here(1)); COMMIT', '23505' ],
        'DO $$BEGIN FOR i IN 20 .. 23 LOOP INSERT INTO u VALUES (i); IF i % 2 = 0 THEN COMMIT; ELSE ROLLBACK; END IF; END LOOP; END$$',
        'DO $$DECLARE r record; BEGIN FOR r IN SELECT id FROM t WHERE id < 4 LOOP UPDATE u SET n = n + r.id; COMMIT; END LOOP; END$$'
    );
};

subtest 'the link is used inside a statement that uses it' => sub {
    $twins->agree(
        'SELECT sum(CASE WHEN id % 1000 = 1 THEN look_up(id) END), count(pad) FROM t',
        'SELECT id, try_insert(id) FROM t WHERE id < 30',
        'SELECT count(*) FROM t WHERE CASE WHEN id IN (1, 9000) THEN try_insert(id) ELSE true END',
        'SELECT id, first_ids() FROM u',
        'SELECT sum(id) FROM (SELECT here(id) AS id FROM t) a JOIN (SELECT here(id) AS id FROM t) b USING (id)',
        'SELECT here(id) > 0 FROM t LIMIT 1; SELECT count(*) FROM u',
        'SELECT id, EXISTS (SELECT FROM t WHERE here(t.id) = u.id) FROM u WHERE id < 6',
        'UPDATE u SET n = look_up(id) RETURNING look_up(n)',
        'INSERT INTO u SELECT look_up(g) FROM generate_series(100, 300) g',
        'INSERT INTO u SELECT g, counted() FROM generate_series(400, 405) g',
        'BEGIN; INSERT INTO t SELECT here(id) + 20000, n, pad FROM t; SELECT count(*) FROM t; ROLLBACK',
        'SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;
         CREATE TABLE near AS SELECT id FROM t; SELECT count(*) FROM near JOIN u USING (id); RESET ALL'
    );
    $branch->gives(
        q{SELECT sum(repl.exec('hq', 'SELECT FROM public.u WHERE id = $1', id)) FROM t WHERE id < 4},
        3,
        'exec inside a scan'
    );
    $branch->gives(
        q{BEGIN; SELECT FROM repl.exec('hq', 'DELETE FROM public.u'); INSERT INTO u VALUES (here(1));
          SELECT * FROM u, repl.query('hq', 'SELECT count(*) FROM public.u') q (rows bigint); ROLLBACK},
        '1||1', 'exec, query and synonyms share a transaction'
    );
};

subtest 'other writers' => sub {
    my $rival = $branch->another;
    for my $n ('n', 'here(n)') {
        $hq->sql('UPDATE u SET n = 0 WHERE id = 1');
        $rival->sql("BEGIN; UPDATE u SET n = $n + 1 WHERE id = 1");
        $branch->start("UPDATE u SET n = $n + 1 WHERE id = 1 RETURNING n");
        $hq->backends(q{wait_event_type = 'Lock'}, 1, "$n + 1: the second writer waits");
        $rival->sql('COMMIT');
        is(join('', $branch->finish), 2, '... and loses no update');
    }
    for my $lock (
        'SELECT id FROM u WHERE id = 1 FOR UPDATE',
        'SELECT here(id) FROM u WHERE id = 1 FOR SHARE',
        'SELECT id FROM u JOIN near USING (id) WHERE id = 1 FOR UPDATE OF u'
      )
    {
        $rival->sql("BEGIN; $lock");
        $hq->fails('SELECT FROM u WHERE id = 1 FOR UPDATE NOWAIT', qr/55P03/, $lock);
        $branch->gives("SELECT $_ FROM u WHERE id < 3 FOR UPDATE SKIP LOCKED", 2, '... is skipped')
          for 'id', 'here(id)';
        $branch->fails(
            "SET statement_timeout = '5s'; SELECT $_ FROM u FOR UPDATE NOWAIT; RESET statement_timeout",
            qr/55P03/,
            '... and is not waited for'
        ) for 'id', 'here(id)';
        $rival->sql('COMMIT');
    }
    for my $case ([ 'READ COMMITTED', 1 ], [ 'REPEATABLE READ', 0 ]) {
        my $before = $branch->sql("BEGIN ISOLATION LEVEL $case->[0]; SELECT n FROM u WHERE id = 1");
        $hq->sql('UPDATE u SET n = n + 1 WHERE id = 1');
        $branch->gives("SELECT n - $before FROM u WHERE id = 1; COMMIT", $case->[1], $case->[0]);
    }
};

subtest 'cancelling, and losing the connection' => sub {
    for my $sql ('SELECT count(pg_sleep) FROM slow', 'SELECT count(pg_sleep || here(id)) FROM slow')
    {
        $branch->sql('BEGIN; INSERT INTO u VALUES (-1); SAVEPOINT s');
        $branch->start($sql);
        $hq->backends(q{wait_event = 'PgSleep'}, 1, $sql);
        $branch->another->sql(
            q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SELECT count(pg_sleep%'}
        );
        like(($branch->finish)[1], qr/57014/, '... is cancelled');
        $branch->gives('ROLLBACK TO s; SELECT min(id) FROM u; ROLLBACK',
            -1, '... and the transaction goes on');
    }

    $hq->sql('BEGIN; LOCK u');
    $branch->fails(
        "SET statement_timeout = '100ms'; INSERT INTO u SELECT here(g) FROM generate_series(50000, 99999) g; RESET statement_timeout",
        qr/57014/,
        'a timeout amid a batch'
    );
    $hq->sql('COMMIT');
    $branch->gives('SELECT count(*) FROM u WHERE id >= 50000', 0, '... leaves no row');

    my $cut =
      q{SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'peer'};
    $hq->sql($cut);
    $branch->gives('SELECT count(*) FROM t',
        20_000, 'a connection that broke while idle is reopened');
    $branch->sql("BEGIN; INSERT INTO u VALUES (-2); DECLARE a $scan; FETCH a");
    $hq->sql($cut);
    $branch->fails(
        'MOVE ALL a; COMMIT',
        qr/08006|57P01|08003/,
        'one that breaks inside a transaction fails it'
    );
    $branch->gives('SELECT count(*) FROM u WHERE id < 0', 0, '... and nothing is written');
};

done_testing();
