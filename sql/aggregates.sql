-- Fast refresh of aggregates.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE shop (id int PRIMARY KEY, region text);
CREATE TABLE sale (id int PRIMARY KEY, shop int, item text, qty int, price numeric);
INSERT INTO shop VALUES (1, 'west'), (2, 'west'), (3, 'east'), (4, NULL);
INSERT INTO sale VALUES (1, 1, 'a', 1, 1.5), (2, 1, 'b', 2, 2.5), (3, 2, 'a', 2, NULL), (4, 3, NULL, 4, 4.5),
                        (5, NULL, 'b', 5, 0.5), (6, NULL, NULL, NULL, NULL);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('sums', 'SELECT shop, count(*), count(qty) AS known, sum(qty), avg(price) FROM sale GROUP BY shop'),
    ('bare', 'SELECT sum(qty) FROM sale GROUP BY shop'),
    ('total', 'SELECT count(*), sum(qty), avg(price), min(item) FROM sale'),
    ('spread', 'SELECT item, variance(qty), var_pop(price), stddev(price), stddev_pop(qty) FROM sale GROUP BY 1'),
    ('extremes', 'SELECT shop, min(qty), max(item) FROM sale GROUP BY shop'),
    ('picky', $$SELECT shop, count(DISTINCT item), sum(DISTINCT qty), avg(qty) FILTER (WHERE item = 'a') FROM sale GROUP BY 1$$),
    ('others', $$SELECT shop, string_agg(item, ',' ORDER BY id), bool_and(qty > 1), json_agg(qty ORDER BY id),
                        percentile_cont(0.5) WITHIN GROUP (ORDER BY qty) FROM sale GROUP BY shop$$),
    ('derived', 'SELECT qty % 2 AS odd, upper(item), sum(qty * price) / count(*) + qty % 2 AS x FROM sale GROUP BY 1, 2'),
    ('busy', 'SELECT shop FROM sale GROUP BY shop HAVING sum(qty) > 3'),
    ('any_busy', 'SELECT count(*) FROM sale HAVING max(qty) > 5'),
    ('rolled', 'SELECT shop, item, GROUPING(shop, item), sum(qty) FROM sale GROUP BY ROLLUP (shop, item)'),
    ('sets', 'SELECT shop, item, max(qty) FROM sale GROUP BY GROUPING SETS (shop, item, item, ())'),
    ('regions', 'SELECT region, count(*), sum(qty) FROM sale JOIN shop s ON s.id = shop GROUP BY region'),
    ('all_shops', 'SELECT s.id, region, count(qty), max(qty) FROM shop s LEFT JOIN sale ON s.id = shop GROUP BY s.id'),
    ('cubed', 'SELECT region, item, avg(qty) FROM sale FULL JOIN shop s ON s.id = shop GROUP BY CUBE (region, item)'),
    ('twice', 'SELECT n, count(*) FROM (SELECT count(*) AS n FROM sale GROUP BY shop) s GROUP BY n')) v (name, query);
SELECT follow();

-- the NULL group's values double, and it stays one group
UPDATE sale SET qty = qty * 2, price = price * 2 WHERE shop IS NULL;
SELECT follow();
SELECT * FROM sums WHERE shop IS NULL;

-- a group comes, is left with NULLs alone, and goes
INSERT INTO sale VALUES (7, 4, 'c', 3, 3), (8, 4, NULL, NULL, NULL);
SELECT follow();
DELETE FROM sale WHERE id = 7;
SELECT follow();
SELECT * FROM sums WHERE shop = 4;
DELETE FROM sale WHERE id = 8;
SELECT follow();

-- values that sum to zero are not an empty group
INSERT INTO sale VALUES (7, 4, 'c', 3, 3), (8, 4, 'c', -3, -3);
SELECT follow();

-- the extreme goes: one of two, then the last
INSERT INTO sale VALUES (9, 1, 'b', 1, 1);
SELECT follow();
DELETE FROM sale WHERE id = 1;
SELECT follow();
DELETE FROM sale WHERE id = 9;
SELECT follow();

-- groups trade rows; HAVING admits one and drops another
UPDATE sale SET shop = 4 - shop WHERE shop IN (1, 3);
SELECT follow();

-- only the dimension changes; then both sides
UPDATE shop SET region = 'east' WHERE id = 2;
SELECT follow();
UPDATE shop SET id = 5, region = 'north' WHERE id = 3;
UPDATE sale SET shop = 5, qty = qty + 1 WHERE shop IN (2, 3);
SELECT follow();

-- a complete refresh leaves what the next fast one needs, whether it commits or not
UPDATE sale SET qty = 1 WHERE id = 2;
SELECT count(*) FROM repl.refresh('sums, spread, regions', 'complete');
SELECT count(*) FROM repl.refresh('bare, rolled', 'complete', atomic => false);
DELETE FROM sale WHERE id = 3;
BEGIN;
SELECT count(*) FROM repl.refresh('sums, total', 'complete');
SELECT follow();
ROLLBACK;
SELECT follow();

-- with no rows, a total still has one
DELETE FROM sale;
SELECT follow();
SELECT * FROM total, rolled;
INSERT INTO sale VALUES (1, 1, 'a', 9, 1);
SELECT follow();
TRUNCATE sale;
INSERT INTO sale VALUES (1, 2, 'b', 1, 1.25), (2, NULL, 'b', 1, 1);
SELECT follow();
TRUNCATE shop;
SELECT follow();

-- a constraint that the deleted rows did not meet
INSERT INTO sale VALUES (3, 2, NULL, NULL, NULL);
SELECT follow();
DELETE FROM sale WHERE qty IS NULL OR shop IS NULL;
ALTER TABLE sale ALTER shop SET NOT NULL, ALTER qty SET NOT NULL, ALTER item SET NOT NULL, ADD UNIQUE (shop);
SELECT follow();

-- a new query; deferred and prebuilt views
SELECT repl.alter_mview('sums', query => 'SELECT item, sum(price), count(*) FROM sale GROUP BY item');
CREATE TABLE prebuilt (note text DEFAULT 'kept', sum bigint, item text);
SELECT repl.create_mview('deferred', 'SELECT item, avg(qty) FROM sale GROUP BY item', 'fast', build => 'deferred'),
       repl.create_mview('prebuilt', 'SELECT item, sum(qty) FROM sale GROUP BY item', 'fast', build => 'prebuilt');
SELECT method FROM repl.refresh('deferred, prebuilt', 'force');
INSERT INTO sale VALUES (4, 4, 'b', 4, 4);
SELECT follow('sums, deferred');
SELECT method FROM repl.refresh('prebuilt');
TABLE prebuilt;

-- a view has the query's columns and no others, and dropping it leaves nothing behind
SELECT attname FROM pg_attribute WHERE attrelid = 'bare'::regclass AND attnum > 0;
SELECT count(repl.drop_mview(mview)) FROM repl.mviews;
SELECT repl.drop_log('sale'), repl.drop_log('shop');
SELECT oid::regclass FROM pg_class c
WHERE relnamespace = 'repl'::regnamespace AND relkind IN ('r', 'v')
  AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e');

-- results are the query's to the last digit
CREATE TABLE t (id int PRIMARY KEY, g int, n numeric, b bigint, f float8, r real, i interval, m money);
INSERT INTO t (id, g, n) VALUES (1, 1, 1), (2, 1, 2.5), (3, 1, 0.00001), (4, 2, 7);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('exact', 'SELECT g, sum(n), avg(n), variance(n), stddev(n), var_pop(n) FROM t GROUP BY g'),
    ('big', 'SELECT sum(b), avg(b), var_samp(b), stddev_pop(b) FROM t'),
    ('floats', 'SELECT g, sum(f), avg(f), sum(r) AS r FROM t GROUP BY g'),
    ('units', 'SELECT g, sum(i), avg(i), sum(m) AS m FROM t GROUP BY g')) v (name, query);
DELETE FROM t WHERE id = 3;
SELECT follow();
SELECT sum FROM exact WHERE g = 1;
UPDATE t SET n = 2.500 WHERE id = 2;
SELECT follow();
UPDATE t SET n = 1e-30 WHERE id = 2;
INSERT INTO t (id, g, n) VALUES (3, 1, 1e40);
SELECT follow();
DELETE FROM t WHERE id IN (2, 3);
SELECT follow();
SELECT sum, variance FROM exact WHERE g = 1;

-- NaN and infinities come and go
INSERT INTO t (id, g, n, f) VALUES (2, 1, 'Infinity', 'Infinity'), (3, 2, 'NaN', 'NaN');
SELECT follow();
INSERT INTO t (id, g, n, f) VALUES (5, 1, '-Infinity', '-Infinity'), (6, 2, 'NaN', 1);
SELECT follow();
DELETE FROM t WHERE id IN (2, 3);
SELECT follow();
SELECT g, sum FROM exact ORDER BY g;
DELETE FROM t WHERE id IN (5, 6);
SELECT follow();
SELECT g, sum FROM exact ORDER BY g;

-- sums beyond bigint, and the value that cannot be negated
INSERT INTO t (id, b) VALUES (7, 9223372036854775807), (8, 9223372036854775807), (9, -9223372036854775808);
SELECT follow();
DELETE FROM t WHERE id = 9;
SELECT follow();

-- a float sum does not remember a value that swamped the others
UPDATE t SET f = 0.1, r = 0.1 WHERE id = 1;
INSERT INTO t (id, g, f, r) VALUES (2, 1, 1e100, 1e30);
SELECT follow();
DELETE FROM t WHERE id = 2;
SELECT follow();
SELECT * FROM floats WHERE g = 1;

-- intervals that are equal in another form
INSERT INTO t (id, g, i, m) VALUES (2, 1, '1 month', 1), (3, 1, '1 day', 2);
SELECT follow();
UPDATE t SET i = '30 days', m = 5 WHERE id = 2;
SELECT follow();
DROP TABLE exact, big, floats, units;

-- a group's key is one that its rows have
TRUNCATE t;
INSERT INTO t (id, n, f) VALUES (1, 1.0, '-0');
SELECT repl.create_mview('forms', 'SELECT n, f, count(*) FROM t GROUP BY n, f', 'fast');
INSERT INTO t (id, n, f) VALUES (2, 1.00, 0);
SELECT method FROM repl.refresh('forms');
SELECT count FROM forms;
DELETE FROM t WHERE id = 1;
SELECT follow();
DROP TABLE forms;

-- keys that only sort, only hash, are rows or arrays with NULLs, or are too long for an index entry
CREATE TYPE couple AS (a int, b int);
CREATE TABLE odd (id int, bits varbit, x xid, c couple, list int[], long text);
INSERT INTO odd SELECT g, '1', '1', (1, NULL)::couple, '{NULL}', string_agg(md5(i::text), '')
FROM generate_series(1, 2) g, generate_series(1, 400) i GROUP BY g;
SELECT count(repl.create_mview('by_' || key, format('SELECT %s, count(*), max(id) FROM odd GROUP BY 1', key), 'fast'))
FROM unnest('{bits, x, c, list, long}'::text[]) key;
INSERT INTO odd (id, c, list) VALUES (3, (NULL, NULL), '{}'), (4, NULL, NULL);
DELETE FROM odd WHERE id = 2;
SELECT follow();
DELETE FROM odd WHERE id IN (1, 3);
SELECT follow();
DROP TABLE by_bits, by_x, by_c, by_list, by_long;

-- a user's aggregate is not taken for the one whose name it has
CREATE SCHEMA own;
CREATE AGGREGATE own.sum(int) (SFUNC = int4mul, STYPE = int);
TRUNCATE t;
INSERT INTO t (id, g) SELECT g, g % 2 FROM generate_series(1, 6) g;
SELECT repl.create_mview('products', 'SELECT g, own.sum(id) FROM t GROUP BY g', 'fast');
DELETE FROM t WHERE id = 4;
SELECT follow();
DROP TABLE products;
DROP SCHEMA own CASCADE;

-- an aggregate that depends on the order of its rows gives some order
SELECT repl.create_mview('unordered', $$SELECT g, array_agg(id), string_agg(id::text, '') FROM t GROUP BY g$$, 'fast');
CREATE VIEW sorted AS SELECT g, ARRAY(SELECT unnest(array_agg) ORDER BY 1), length(string_agg) FROM unordered ORDER BY g;
UPDATE t SET b = 1 WHERE id < 3;
UPDATE t SET id = 8 WHERE id = 6;
DELETE FROM t WHERE id = 3;
SELECT method FROM repl.refresh('unordered');
TABLE sorted;
CLUSTER t USING t_pkey;
DELETE FROM t WHERE g = 0 OR id = 5;
SELECT method FROM repl.refresh('unordered');
TABLE sorted;
DROP TABLE unordered CASCADE;

-- an expression is not run for a group that has gone, or that HAVING excludes
SELECT repl.create_mview('shares', 'SELECT g, 12 / count(*) AS share, 12 / sum(id) AS x FROM t GROUP BY g HAVING sum(id) <> 0', 'fast');
UPDATE t SET g = 2;
INSERT INTO t (id, g) VALUES (5, 3), (-5, 3);
SELECT follow();
DROP TABLE shares;

-- nor for a row that FILTER or a join excludes
CREATE TABLE divisor (g int);
INSERT INTO divisor VALUES (2), (3);
SELECT repl.create_mview('filtered', 'SELECT sum(6 / g) FILTER (WHERE g > 0), stddev(6.0 / g) FILTER (WHERE g > 0) FROM t', 'fast'),
       repl.create_mview('joined', 'SELECT 6 / t.g AS x, max(id) FROM t JOIN divisor USING (g) GROUP BY 1', 'fast');
INSERT INTO t (id, g) VALUES (6, 0), (7, 2);
SELECT follow();
DELETE FROM t WHERE id IN (5, 7);
SELECT follow();
DROP TABLE filtered, joined;

-- more groups and changes than fit in memory
SET work_mem = 64;
SET maintenance_work_mem = 1024;
INSERT INTO t (id, g, n) SELECT g, g / 2, g FROM generate_series(10, 40000) g;
SELECT repl.create_mview('many', 'SELECT g, sum(n), avg(id) FROM t GROUP BY g', 'fast'),
       repl.create_mview('many_extremes', 'SELECT g, max(n) FROM t GROUP BY g', 'fast');
UPDATE t SET g = g + 1, n = -n WHERE id % 3 > 0;
SELECT follow();

\i :srcdir/sql/include/teardown.sql
