-- What keeps a view from being fast, and the indexes that explain_mview() suggests.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE a (id int PRIMARY KEY, k int, at timestamptz);
CREATE TABLE b (id int PRIMARY KEY, k int, y int);
CREATE EXTENSION file_fdw;
CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
CREATE FOREIGN TABLE far (k int) SERVER files OPTIONS (filename '/dev/null');
CREATE VIEW few AS SELECT * FROM b ORDER BY id LIMIT 2;
CREATE FUNCTION wobbly(int, int) RETURNS int VOLATILE LANGUAGE sql RETURN $1 + $2;
CREATE AGGREGATE wobbly_sum(int) (SFUNC = wobbly, STYPE = int, INITCOND = 0);
CREATE FUNCTION keys() RETURNS SETOF int STABLE LANGUAGE sql AS 'SELECT k FROM test.b';
INSERT INTO a VALUES (1, 1, '2000-01-01'), (2, 2, '2000-01-01');
INSERT INTO b VALUES (1, 1, 1), (2, 1, 2), (3, 2, 3);
SELECT repl.create_log('a'), repl.create_log('b');

-- an obstacle counts wherever it stands
CREATE TABLE cases (name text, word text, query text);
INSERT INTO cases VALUES
    ('in_join', 'now()', 'SELECT y FROM a JOIN b ON a.k = b.k AND at < now()'),
    ('in_subquery', 'random()', 'SELECT id FROM a WHERE EXISTS (SELECT FROM b WHERE b.k = a.k AND random() < 2)'),
    ('in_key', 'now()', 'SELECT count(*) FROM a GROUP BY at < now()'),
    ('in_filter', 'now()', 'SELECT count(*) FILTER (WHERE at < now()) FROM a'),
    ('in_having', 'now()', 'SELECT k FROM a GROUP BY k HAVING max(at) < now()'),
    ('in_window', 'now()', 'SELECT rank() OVER (PARTITION BY k ORDER BY at < now()) FROM a'),
    ('reads_text', 'immutable', 'SELECT count(*) FROM a GROUP BY at::text::date'),
    ('month_name', 'to_char', $$SELECT to_char(at, 'TMMonth'), count(*) FROM a GROUP BY 1$$),
    ('in_arm', 'CURRENT_USER', 'SELECT k::text FROM a UNION SELECT current_user FROM b'),
    ('in_values', 'now()', 'SELECT id FROM a, (VALUES (now()), (NULL)) v (t) WHERE at < t'),
    ('in_aggregate', 'wobbly', 'SELECT wobbly_sum(y) FROM b'),
    ('stable_from', 'keys()', 'SELECT id FROM a JOIN keys() ON keys = k'),
    ('recursive', 'recurs', 'WITH RECURSIVE r AS (SELECT id FROM a UNION SELECT y FROM r JOIN b ON k = r.id) TABLE r'),
    ('limit_view', 'LIMIT', 'SELECT y FROM a JOIN few USING (k)'),
    ('limit_scalar', 'LIMIT', 'SELECT (SELECT y FROM b WHERE b.k = a.k ORDER BY y LIMIT 1) FROM a'),
    ('limit_union', 'LIMIT', 'SELECT k FROM a UNION SELECT k FROM b ORDER BY 1 FETCH FIRST ROW ONLY'),
    ('offset_cte', 'OFFSET', 'WITH c AS (SELECT k FROM b ORDER BY id OFFSET 1) SELECT count(*) FROM c'),
    ('far_reference', 'LATERAL', 'SELECT g FROM a LEFT JOIN (b JOIN generate_series(1, a.k) g ON g = y) ON true'),
    ('one_expanded', 'DISTINCT ON', 'SELECT DISTINCT ON (k) id, generate_series(1, y) FROM b ORDER BY k, id'),
    ('sorted_pick', 'ORDER BY', 'SELECT DISTINCT ON (k) id FROM (SELECT * FROM b ORDER BY k, id DESC) s'),
    ('sorted_array', 'ORDER BY', 'SELECT ARRAY(SELECT id FROM (TABLE b ORDER BY id DESC) s WHERE s.k = a.k) FROM a'),
    ('one_partition', 'PARTITION BY', 'SELECT sum(y) OVER (PARTITION BY k), count(*) OVER () FROM b'),
    ('foreign_table', 'foreign', 'SELECT id FROM a LEFT JOIN far USING (k)'),
    ('inner_order', 'ORDER BY', 'SELECT array_agg(y) FROM (SELECT y FROM b ORDER BY y) s'),
    ('in_call', 'subquery', 'SELECT g FROM generate_series(1, (SELECT max(y) FROM b)) g'),
    ('in_order_by', 'set-returning', 'SELECT id FROM b ORDER BY generate_series(1, y)'),
    ('twin_keys', 'grouping', 'SELECT k, k AS again FROM b GROUP BY GROUPING SETS ((1), (2))'),
    ('tied_inside', 'correlated', 'SELECT id FROM a WHERE 2 IN (SELECT row_number() OVER (PARTITION BY k) FROM b WHERE b.k = a.k)'),
    ('sampled', 'TABLESAMPLE', 'SELECT y FROM a JOIN b TABLESAMPLE system (100) USING (k)'),
    ('system_column', 'system column', 'SELECT y FROM a JOIN b ON a.ctid = b.ctid');
SELECT name, possible, strpos(lower(detail), lower(word)) > 0 AS named,
       left(attempt(format($$SELECT repl.create_mview(%L, %L, 'fast')$$, name, query)), 5) AS fast
FROM cases, repl.explain_mview(query) WHERE capability = 'fast';
SELECT DISTINCT possible FROM cases, repl.explain_mview(query) WHERE capability = 'on_commit';

-- "force" refreshes these completely, says why, and holds no log for them
SELECT count(repl.create_mview(name, query)) FROM cases;
INSERT INTO b VALUES (0, 2, 4);
SELECT method, strpos(lower(reason), lower(word)) > 0 AS named, same(mview), count(*)
FROM cases, repl.refresh(name) GROUP BY 1, 2, 3;
SELECT count(*) FROM repl.log_readers;
SELECT count(repl.drop_mview(name)) FROM cases;

-- each master needs a log; only "fast" creates them
CREATE TABLE c (k int);
\set query 'SELECT y FROM b WHERE k IN (TABLE c)'
SELECT possible, detail FROM repl.explain_mview(:'query') WHERE capability = 'fast';
SELECT repl.create_mview('v', :'query');
SELECT method, reason FROM repl.refresh('v');
SELECT repl.alter_mview('v', 'fast');
INSERT INTO c VALUES (1);
SELECT follow();
SELECT capability, possible FROM repl.explain_mview('v');
SELECT repl.drop_log('c');
SELECT left(attempt($$SELECT repl.refresh('v')$$), 5);
SELECT method, same(mview) FROM repl.refresh('v', 'force');
DROP TABLE v;

-- "force" is fast on small tables, however much of them changes
SELECT repl.create_mview('v', 'SELECT a.k, max(y) FROM a JOIN b USING (k) GROUP BY 1');
INSERT INTO b SELECT g, g % 3, g FROM generate_series(10, 5000) g;
UPDATE b SET y = -y;
UPDATE a SET k = k - 1;
SELECT method, same(mview) FROM repl.refresh('v');
DROP TABLE v;

-- indexes are suggested until they exist
CREATE FUNCTION suggestions(query text) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT m[1] FROM repl.explain_mview(query), regexp_matches(detail, '(CREATE INDEX ON [^;]*\))', 'g') m
    WHERE capability = 'fast' ORDER BY 1
$$;
CREATE TABLE "Odd Name" ("Odd Key" int, x int);
SELECT repl.create_log('"Odd Name"');
TRUNCATE cases;
INSERT INTO cases (name, query) VALUES
    ('one table', 'SELECT id FROM b WHERE k = 1'),
    ('keys', 'SELECT y FROM a JOIN b USING (id)'),
    ('join', 'SELECT y FROM a JOIN b ON b.k = a.id'),
    ('subquery', 'SELECT id FROM b WHERE EXISTS (SELECT FROM a WHERE a.k = b.id)'),
    ('extremes', 'SELECT y, max(id) FROM b GROUP BY y'),
    ('window', 'SELECT rank() OVER (PARTITION BY "Odd Key" ORDER BY x) FROM "Odd Name"');
SELECT name, ARRAY(SELECT suggestions(query)) FROM cases;
SELECT DISTINCT suggestions(query) FROM cases ORDER BY 1 \gexec
SELECT name, suggestions(query) FROM cases;

\i :srcdir/sql/include/teardown.sql
