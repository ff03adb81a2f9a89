# table@link in any statement, and tables put together from fragments.
# REPL_TEST_SEED picks the fuzzer's run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplFuzz qw(mutate_text fuzz);
use ReplSynonyms;
use ReplTest;
use Test::More;

seed();
my ($hq, $branch) = two_sites();
my $depot = install(database($hq, 'depot'));
link_to($branch, 'depot.example', $depot);
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, s text DEFAULT 'none'); INSERT INTO t VALUES (1, 'a@hq'), (2, 't@hq'), (3, NULL)}
);
$depot->sql(q{CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 10), (3, 30)});
$branch->sql(
    q{CREATE TABLE t (id int); INSERT INTO t VALUES (3); CREATE FUNCTION twice(i int) RETURNS int RETURN 2 * i}
);

my $objects = 'SELECT (SELECT count(*) FROM pg_foreign_table), count(*) FROM repl.synonyms';

sub executes ($sql, $count, $session = $branch) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $session->gives(execute_sql($sql), $count, $sql =~ s/\s+/ /gr);
}

subtest statements => sub {
    executes(@$_)
      for [ 'TABLE t@hq', 3 ], [ 'TABLE t', 1 ],
      [ 'select * from PUBLIC.T@HQ',                                              3 ],
      [ " \tSELECT *\r\nFROM \"public\" . \"t\" \@ \"hq\" ;\r\n",                 3 ],
      [ "/* u\@x /* nested */ */ SELECT * FROM t/**/\@hq; -- u\@x",               3 ],
      [ q{SELECT id AS "u@x" FROM t@hq WHERE s IN ('t@hq', $q$u@x$q$, E'\'@x')},  1 ],
      [ 'SELECT @id, @ id FROM t@hq WHERE ARRAY[id]@>ARRAY[1]',                   1 ],
      [ q{SELECT 'żółć', t.id FROM ONLY t@hq WHERE twice(t.id) > 2},              2 ],
      [ 'SELECT public.t.id FROM public.t@hq',                                    3 ],
      [ 'SELECT FROM t@hq a JOIN t@Depot.Example b USING (id) JOIN t USING (id)', 1 ],
      [ 'WITH t AS (SELECT 1) SELECT FROM public.t@hq x, t',                      3 ],
      [ 'SELECT FROM t@hq FOR UPDATE OF t', 3 ], [ 'INSERT INTO t@hq (id) VALUES (4), (5)', 2 ],
      [
        q{INSERT INTO t@hq VALUES (5, 'five') ON CONFLICT (id) DO UPDATE SET s = t.s || excluded.s},
        1
      ],
      [ 'UPDATE t@hq SET s = n FROM t@depot.example d WHERE d.id = t.id',               2 ],
      [ 'DELETE FROM t@hq WHERE t.id = 2 RETURNING *',                                  1 ],
      [ 'INSERT INTO t SELECT id FROM t@hq; UPDATE t@depot.example SET n = n + 1;;',    2 ],
      [ 'CREATE TABLE a AS TABLE t@hq; INSERT INTO a TABLE t@hq; TABLE a',              8 ],
      [ 'CREATE TEMP TABLE b AS TABLE t@hq',                                            4 ],
      [ 'MERGE INTO b USING t@depot.example d ON d.id = b.id WHEN MATCHED THEN DELETE', 2 ];
    $hq->gives(
        'SELECT * FROM t ORDER BY id',
        "1|10\n3|30\n4|none\n5|nonefive",
        'the writes have arrived'
    );
    $depot->gives('SELECT sum(n) FROM t', 42, '... at both links');
    $branch->gives(
        'BEGIN; ' . execute_sql('DELETE FROM t@hq') . '; ROLLBACK; ' . execute_sql('TABLE t@hq'),
        "4\n4", 'it is part of the transaction');
    $hq->sql('ALTER TABLE t ADD extra int DEFAULT 1');
    executes('SELECT FROM t@hq WHERE extra = 1', 4);

    my @refused = (
        (
            map { [ $_, qr/42601/ ] } 'TABLE t@',
            'TABLE @hq',   'TABLE t@hq@hq',
            'TABLE t@"hq', 'SELEC 1'
        ),
        [ 'TABLE absent@hq',                qr/42(?:P01|704).*absent/ ],
        [ 'TABLE t@absent',                 qr/42704.*absent/ ],
        [ 'SELECT absent FROM t@hq',        qr/42703.*absent/ ],
        [ 'DELETE FROM t@hq; SELECT 1 / 0', qr/22012/ ],
        [ 'DELETE FROM t@hq; COMMIT',       qr/0A000|2D000|25001/ ],
        map { [ $_, qr/0A000|42601|42809/ ] } 'DROP TABLE t@hq',
        'ALTER TABLE t@hq ADD x int',
        'CREATE INDEX ON t@hq (s)',
        'CREATE TABLE new@hq (id int)',
        'CREATE TABLE new@hq AS SELECT 1',
        'GRANT SELECT ON t@hq TO PUBLIC',
        'ALTER TABLE t@hq RENAME TO u'
    );
    $branch->fails(execute_sql($_->[0]), $_->[1], "refused: $_->[0]") for @refused;
    $branch->fails('BEGIN READ ONLY; ' . execute_sql('TABLE t@hq') . '; ROLLBACK',
        qr/25006/, 'a read-only transaction');
    executes('TABLE t@hq', 4);
    $branch->gives($objects, '0|0', 'no synonym is left');

    my $rival = $branch->another;
    $rival->sql('BEGIN; ' . execute_sql('TABLE t@hq'));
    $branch->gives(q{SET lock_timeout = '5s'; } . execute_sql('TABLE t@hq'),
        4, 'two sessions do not wait for each other');
    $rival->sql('COMMIT');
};

subtest views => sub {
    $branch->sql(
        q{CREATE ROLE alice; CREATE ROLE bob; SELECT repl.grant_access('alice', 'user');
          GRANT CREATE ON SCHEMA public TO alice; GRANT USAGE ON FOREIGN SERVER hq TO alice}
    );
    my ($alice, $bob) = map { $branch->another(role => $_) } qw(alice bob);
    $alice->sql(execute_sql("CREATE VIEW $_ AS SELECT id, s FROM t\@hq WHERE id > 3")) for qw(v w);
    $alice->sql('GRANT SELECT ON v TO bob');
    $bob->gives('SELECT sum(id) FROM v', 9, q{a plain user's view can be granted});
    $alice->gives(q{INSERT INTO v (id) VALUES (6) RETURNING s; DELETE FROM v WHERE id = 6},
        'none', '... and written');
    $branch->gives(q{SELECT DISTINCT synonym::text LIKE 'repl.%', link, owner FROM repl.synonyms},
        't|hq|alice', 'its synonym is listed');
    $alice->gives('DROP VIEW v; SELECT count(*) FROM w', 2,
        'another view of the table outlives it');
    $alice->sql(execute_sql('CREATE OR REPLACE VIEW w AS SELECT id, s, extra FROM t@hq'));
    $alice->gives('SELECT sum(extra) FROM w; DROP VIEW w', 4, 'a view is replaced');
    $branch->gives($objects, '0|0', 'the synonyms have gone with the views');

    $branch->sql(
        execute_sql(
            'CREATE MATERIALIZED VIEW m AS TABLE t@hq; CREATE TEMP VIEW brief AS TABLE t@hq')
    );
    $branch->gives(
        'REFRESH MATERIALIZED VIEW m; SELECT count(*) FROM m, brief; DROP MATERIALIZED VIEW m; DISCARD TEMP',
        16,
        'a built-in materialized view, and a temporary view'
    );
    $branch->gives($objects, '0|0', '... leave nothing either');
};

subtest fuzz => sub {
    my @statements = (
        q{SELECT a.id, @b.n AS "x@y" FROM "t"@"hq" a JOIN t@depot.example b USING (id) /* c@d */ WHERE a.s <> 'e@f' -- g@h},
        q{WITH w AS (DELETE FROM public.t @ hq RETURNING id) INSERT INTO t@hq SELECT -id, $q$@$q$ FROM w;},
        q{CREATE VIEW f AS TABLE t@hq; UPDATE t@hq SET s = E'\'' WHERE t.id IN (SELECT id FROM f)}
    );
    $branch->sql(q{SET statement_timeout = '30s'});
    fuzz('execute', $branch, 600,
        sub { sprintf 'BEGIN; SELECT repl.execute(%s); ROLLBACK', mutate_text(pick(@statements)) });
    fuzz(
        'synonyms',
        $branch, 300,
        sub {
            sprintf 'BEGIN; SELECT repl.create_synonym(%s, %s); ROLLBACK',
              pick(q{'s'}, q{'s'}, mutate_text('public."s"')),
              mutate_text(pick('public.t@hq', '"t"@depot.example', 'public.twice'));
        }
    );
    executes('TABLE t@hq', 4);
};

subtest fragments => sub {
    my $columns = 'id int, region text, n int';
    $hq->sql(
        "CREATE TABLE north ($columns); CREATE TABLE directory (id int PRIMARY KEY, region text)");
    $depot->sql(
        'CREATE TABLE south (n int, gone int, region text, id int); ALTER TABLE south DROP gone');

    my $twins = twins($hq, $branch);
    $twins->at_site(
        "CREATE TABLE customers ($columns) PARTITION BY LIST (region);
                     CREATE TABLE west PARTITION OF customers FOR VALUES IN ('west')"
    );
    $twins->truth->sql("CREATE TABLE $_ ($columns)") for qw(north south);
    synonym($branch, @$_)
      for [qw(north north@hq)], [qw(south south@depot.example)], [qw(directory directory@hq)];
    $twins->at_site("ALTER TABLE customers ATTACH PARTITION $_ FOR VALUES IN ('$_')")
      for qw(north south);
    $twins->watch('north');
    $twins->agree(
        q{INSERT INTO customers SELECT g, (ARRAY['west', 'north', 'south'])[1 + g % 3], g FROM generate_series(1, 3000) g},
        q{INSERT INTO customers VALUES (-1, 'south', 1), (-2, 'north', 2), (-3, 'west', 3) RETURNING *, tableoid::regclass},
        "COPY customers FROM STDIN;\n-4\tsouth\t4\n-5\tnorth\t5\n-6\twest\t6\n\\.\nSELECT * FROM customers WHERE id < 0",
        'SELECT tableoid::regclass, region, count(*), sum(n) FROM customers GROUP BY 1, 2',
        'SET enable_partitionwise_aggregate = on; SELECT region, avg(n) FROM customers GROUP BY 1; SELECT avg(n) FROM customers',
        'SELECT c FROM customers c ORDER BY id LIMIT 9',
        'SET enable_partitionwise_join = on; SELECT count(*) FROM customers a JOIN customers b USING (region, id)',
        'UPDATE customers SET n = n + 1 WHERE id < 9 RETURNING *',
        q{UPDATE customers SET n = 0 WHERE region = 'south' AND id < 9 RETURNING *},
        q{UPDATE customers SET region = 'north' WHERE region = 'west' AND id = -3 RETURNING *},
        'DELETE FROM customers WHERE id > 20',
        'SELECT * FROM customers WHERE id < 3 FOR UPDATE',
        [ q{INSERT INTO customers VALUES (0, 'north', 0), (0, 'nowhere', 0)}, '23514' ],
        'ANALYZE customers; TABLE customers'
    );
    $depot->gives('SELECT DISTINCT region FROM south', 'south', 'rows have found their site');
    $branch->fails($_, qr/23514|0A000/, "a row stays in its remote partition: $_")
      for q{UPDATE customers SET region = 'west' WHERE region = 'north'},
      q{UPDATE north SET region = 'west'},
      q{INSERT INTO north VALUES (0, 'west', 0)};

    $depot->sql(
        'CREATE TABLE credit AS SELECT g AS id, g * 100 AS credit FROM generate_series(1, 4) g');
    $twins->truth->sql(
        'CREATE TABLE credit AS SELECT g AS id, g * 100 AS credit FROM generate_series(1, 4) g');
    my $views =
      'CREATE VIEW united AS TABLE west UNION ALL TABLE north@hq UNION ALL SELECT id, region, n FROM south@depot.example;
                 CREATE VIEW accounts AS SELECT * FROM united LEFT JOIN credit@depot.example USING (id)';
    $branch->sql(execute_sql($views));
    $twins->truth->sql($views =~ s/\@[\w.]+//gr);
    $twins->agree(
        'TABLE united',
        'TABLE accounts',
        'SELECT region, sum(credit) FROM accounts WHERE id < 4 GROUP BY 1'
    );

    # A site that is not needed may be out of reach.
    $hq->sql(q{INSERT INTO directory VALUES (1, 'north'), (2, 'south'), (3, 'west')});
    $branch->sql(sprintf q{SELECT repl.alter_link('depot.example', %s)},
        conninfo($depot, 'port=1'));
    my $routed =
      'SELECT region FROM customers WHERE id = %1$d AND region = (SELECT region FROM directory WHERE id = %1$d)';
    $branch->gives(sprintf($routed, 1), 'north', 'a look-up table routes to the owning site');
    $branch->gives(sprintf($routed, 3), 'west',  '... which may be this one');
    $branch->fails(sprintf($routed, 2), qr/08001.*depot/, '... or the one that is down');
    $twins->agree(
        q{SELECT * FROM customers WHERE region IN ('west', 'north')},
        q{SET plan_cache_mode = force_generic_plan; PREPARE p (text) AS SELECT * FROM customers WHERE region = $1; EXECUTE p('north')},
        q{INSERT INTO customers VALUES (30, 'north', 0), (31, 'west', 0)},
        q{PREPARE u (text) AS UPDATE customers SET n = 1 WHERE region = $1; EXECUTE u('north')}
    );
};

done_testing();
