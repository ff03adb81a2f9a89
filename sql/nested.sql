-- Views on views.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, g int, n int);
CREATE TABLE label (g int PRIMARY KEY, name text);
CREATE VIEW labels AS SELECT * FROM label WHERE g IN (SELECT g FROM t);
INSERT INTO t SELECT g, g % 3, g FROM generate_series(1, 9) g;
INSERT INTO label VALUES (0, 'a'), (1, 'a'), (2, 'b');

-- a diamond, with two more levels above it
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('sums', 'SELECT g, sum(n) FROM t GROUP BY g'),
    ('named', 'SELECT g, name, n FROM t JOIN labels USING (g)'),
    ('diamond', 'SELECT name, sum, sum(n) AS again FROM sums FULL JOIN named USING (g) GROUP BY g, name, sum'),
    ('by_name', 'SELECT name, max(sum), bool_and(sum = again) AS agree FROM diamond GROUP BY name'),
    ('top', 'SELECT id, name FROM t JOIN by_name ON n * 2 > max')) v (name, query);
SELECT * FROM repl.mview_dependencies ORDER BY mview::text, master::text;
SELECT master FROM repl.logs ORDER BY master::text;

-- both halves of an update arrive at every level
UPDATE t SET g = 2, n = 20 WHERE id = 1;
SELECT mview, staleness FROM repl.mviews ORDER BY 1;
SELECT mview, method, same(mview) FROM repl.refresh('top', nested => true) ORDER BY 1;
SELECT * FROM by_name ORDER BY name;

-- a view alone follows its masters as they stand
UPDATE t SET n = n + 1;
SELECT follow('diamond');
SELECT follow('sums');
SELECT follow('diamond, by_name');
SELECT * FROM by_name ORDER BY name;
SELECT mview, staleness FROM repl.mviews ORDER BY 1;

-- a list is put in order
SELECT follow('top, by_name, diamond, named, sums');
SELECT * FROM by_name ORDER BY name;

UPDATE label SET name = 'c' WHERE g = 1;
SELECT mview, method, same(mview) FROM repl.refresh_dependent('label', nested => true) ORDER BY 1;

-- a complete refresh below, of either kind, leaves those above fast
DELETE FROM t WHERE g = 0;
SELECT method FROM repl.refresh('sums', 'complete');
SELECT method FROM repl.refresh('named', 'complete', atomic => false);
SELECT follow();

-- a failure above undoes the levels below
ALTER TABLE by_name ADD CONSTRAINT small CHECK (max < 100);
UPDATE t SET n = 100 WHERE id = 2;
SELECT left(attempt($$SELECT repl.refresh('top', nested => true)$$), 5);
SELECT max(sum) FROM sums;
ALTER TABLE by_name DROP CONSTRAINT small;
SELECT follow();

-- a view that cannot be fast, between two that can
SELECT repl.create_mview('largest', 'SELECT * FROM sums ORDER BY sum DESC LIMIT 1'),
       repl.create_mview('winner', 'SELECT name, sum FROM largest JOIN label USING (g)', 'fast');
INSERT INTO t VALUES (10, 0, 500);
SELECT mview, method, same(mview) FROM repl.refresh('winner', nested => true) ORDER BY 1;

-- dependencies follow a new query, a changed plain view, a rename and a drop
SELECT repl.alter_mview('winner', query => 'SELECT count(*) FROM largest a, largest b, labels');
CREATE OR REPLACE VIEW labels AS TABLE label;
ALTER TABLE largest RENAME TO greatest;
DROP TABLE top;
SELECT * FROM repl.mview_dependencies ORDER BY mview::text, master::text;

-- no view may come to read itself
SELECT attempt($$SELECT repl.alter_mview('sums', query => 'SELECT 1 AS g, max AS sum FROM by_name')$$) <> 'ok';
SELECT count(repl.drop_mview(name)) FROM unnest('{winner, greatest, by_name, diamond, named, sums}'::text[]) name;
SELECT count(*) FROM repl.mview_dependencies;

-- twenty levels
CREATE VIEW level0 AS SELECT g, n::numeric FROM t;
SELECT count(repl.create_mview('level' || i, format('SELECT (g + 1) %% 3 AS g, sum(n) AS n FROM level%s GROUP BY 1', i - 1), 'fast'))
FROM generate_series(1, 20) i;
UPDATE t SET g = 1 WHERE g = 0;
SELECT method, same(mview), count(*) FROM repl.refresh('level20', nested => true) GROUP BY 1, 2;
SELECT * FROM level20 ORDER BY g;

\i :srcdir/sql/include/teardown.sql
