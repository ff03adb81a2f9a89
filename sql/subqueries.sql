-- Fast refresh of subqueries in expressions and in FROM, of plain views and of CTEs.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE a (id int PRIMARY KEY, k int, x int);
CREATE TABLE b (k int, y int);
INSERT INTO a VALUES (1, 1, 1), (2, 2, 5), (3, 3, 2), (4, NULL, NULL);
INSERT INTO b VALUES (1, 1), (1, 1), (2, 7);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('has', 'SELECT id FROM a WHERE EXISTS (SELECT FROM b WHERE b.k = a.k)'),
    ('has_not', 'SELECT x FROM a WHERE NOT EXISTS (SELECT FROM b WHERE b.k = a.k AND y >= x)'),
    ('is_in', 'SELECT id FROM a WHERE k IN (SELECT k FROM b)'),
    ('not_in', 'SELECT id FROM a WHERE k NOT IN (SELECT k FROM b)'),
    ('row_not_in', 'SELECT id FROM a WHERE (k, x) NOT IN (SELECT k, y FROM b)'),
    ('three_valued', 'SELECT id, k IN (SELECT k FROM b) AS found FROM a'),
    ('either', 'SELECT id FROM a WHERE x = 2 OR EXISTS (SELECT FROM b WHERE b.k = a.k AND y > 5)'),
    ('above_all', 'SELECT id FROM a WHERE x > ALL (SELECT y FROM b WHERE b.k <> a.k)'),
    ('counted', 'SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k), ARRAY(SELECT y FROM b WHERE b.k = a.k ORDER BY y) FROM a'),
    ('unmatched', 'SELECT id FROM a WHERE (SELECT count(*) FROM b WHERE b.k = a.k) = 0'),
    ('looked_up', 'SELECT y, (SELECT x FROM a WHERE id = b.k) FROM b'),
    ('above_mean', 'SELECT id FROM a WHERE x > (SELECT avg(y) FROM b)'),
    ('best', 'SELECT k, y FROM b WHERE y = (SELECT max(y) FROM b o WHERE o.k = b.k)'),
    ('in_having', 'SELECT k, count(*) FROM b GROUP BY k HAVING sum(y) > (SELECT min(x) FROM a WHERE a.k = b.k)'),
    ('in_join', 'SELECT id, y FROM a LEFT JOIN b ON b.k = a.k AND y IN (SELECT x FROM a)'),
    ('in_sum', 'SELECT sum((SELECT max(y) FROM b WHERE b.k = a.k)) FROM a'),
    ('for_all', 'SELECT id FROM a WHERE NOT EXISTS (
                     SELECT FROM b WHERE NOT EXISTS (SELECT FROM a o WHERE o.k = b.k AND o.id >= a.id))'),
    ('no_from', 'SELECT (SELECT count(*) FROM a) AS a, (SELECT sum(y) FROM b) AS b')) v (name, query);
SELECT follow();

-- one of two matches goes, then the other
DELETE FROM b WHERE ctid = '(0,1)';
SELECT follow();
DELETE FROM b WHERE k = 1;
SELECT follow();

-- a NULL empties NOT IN, and its going fills it again
INSERT INTO b VALUES (NULL, 2);
SELECT follow();
SELECT count(*) FROM not_in;
UPDATE b SET k = 3 WHERE k IS NULL;
SELECT follow();

-- even NULL is not in an empty set
DELETE FROM b;
SELECT follow();
SELECT count(*) FROM not_in;
INSERT INTO b VALUES (2, NULL), (2, 9), (3, 1);
SELECT follow();

-- the outer row alone; both at once
UPDATE a SET k = 2, x = 9 WHERE id = 1;
SELECT follow();
UPDATE a SET k = 7 WHERE k = 2;
UPDATE b SET k = 7 WHERE k = 2;
INSERT INTO a VALUES (7, 8, 1);
INSERT INTO b VALUES (8, 3);
DELETE FROM a WHERE id = 3;
DELETE FROM b WHERE k = 3;
SELECT follow();
TRUNCATE b;
INSERT INTO b VALUES (8, 1), (NULL, NULL);
SELECT follow();

-- NOT IN had a NULL to deal with, although the columns now allow none
DELETE FROM a WHERE k IS NULL;
DELETE FROM b WHERE k IS NULL;
ALTER TABLE a ALTER k SET NOT NULL;
ALTER TABLE b ALTER k SET NOT NULL;
SELECT follow();
SELECT count(repl.drop_mview(mview)) FROM repl.mviews;

-- a subquery is never run for an outer row of another time
TRUNCATE a, b;
INSERT INTO a VALUES (1, 1, 1), (2, 2, 2);
INSERT INTO b VALUES (1, 1), (2, 2), (3, 3), (3, 4);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('share', 'SELECT id, 100 / (SELECT count(*) FROM b WHERE b.k = a.k) AS share FROM a'),
    ('filtered', 'SELECT id FROM a WHERE 100 / (SELECT count(*) FROM b WHERE b.k = a.k) > x'),
    ('single', 'SELECT id, (SELECT y FROM b WHERE b.k = a.k) FROM a')) v (name, query);
DELETE FROM a WHERE k = 1;
DELETE FROM b WHERE k = 1;
INSERT INTO a VALUES (4, 4, 4);
INSERT INTO b VALUES (4, 4);
SELECT follow();
UPDATE a SET k = 3 WHERE k = 2;
UPDATE b SET k = 2 WHERE y = 3;
SELECT follow();

-- two rows for a scalar are the query's own error
INSERT INTO b VALUES (4, 5);
SELECT attempt($$SELECT repl.refresh('single')$$);
DELETE FROM b WHERE (k, y) = (4, 4);
SELECT follow();
DROP TABLE share, filtered, single;

-- nor for one that OR or CASE keeps it from
INSERT INTO a VALUES (9, 9, 0);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('by_or', 'SELECT id FROM a WHERE x = 0 OR 24 / x IN (SELECT y FROM b)'),
    ('by_case', 'SELECT id FROM a WHERE CASE WHEN x > 0 THEN EXISTS (SELECT FROM b WHERE y = 24 / x) END')) v (name, query);
INSERT INTO b VALUES (9, 6);
SELECT follow();
DELETE FROM a WHERE k = 9;
DELETE FROM b WHERE k = 9;
SELECT follow();
DROP TABLE by_or, by_case;

-- views, subqueries in FROM and CTEs, stacked
CREATE VIEW ranges AS SELECT k, min(y) AS low, max(y) AS high FROM b GROUP BY k;
CREATE VIEW guarded WITH (security_barrier) AS SELECT id, low FROM a JOIN ranges USING (k) WHERE x > 0;
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('chained', 'SELECT a.id, r.low, s.high FROM a LEFT JOIN ranges r USING (k) LEFT JOIN ranges s ON s.k = r.low'),
    ('on_barrier', 'SELECT low, count(*) FROM guarded GROUP BY low'),
    ('on_result', 'SELECT id, n FROM a JOIN (SELECT k, count(*) AS n FROM b GROUP BY k) c ON n = x'),
    ('cte_twice', 'WITH s AS (SELECT k, sum(y) FROM b GROUP BY k) SELECT * FROM s WHERE sum = (SELECT max(sum) FROM s)'),
    ('cte_chain', 'WITH a AS MATERIALIZED (SELECT k FROM a WHERE x < 9), c (k) AS (TABLE a UNION SELECT y FROM b)
                   SELECT k, high FROM c LEFT JOIN ranges USING (k) WHERE k IN (TABLE a)')) v (name, query);
INSERT INTO b VALUES (3, 2), (2, 8);
SELECT follow();
DELETE FROM b WHERE y IN (2, 8);
UPDATE a SET x = 1;
SELECT follow();
UPDATE b SET k = y, y = k;
UPDATE a SET x = 9 - 9 * (id / 4), k = 5;
SELECT follow();

-- a plain view is given another query
CREATE OR REPLACE VIEW ranges AS SELECT k, min(x) AS low, max(id) AS high FROM a GROUP BY k;
SELECT left(attempt($$SELECT repl.refresh('chained')$$), 5);
SELECT method, same(mview) FROM repl.refresh('chained', 'force');
DELETE FROM a WHERE id = 4;
SELECT follow('chained');

\i :srcdir/sql/include/teardown.sql
