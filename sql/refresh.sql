-- refresh(): lists, methods, the choice that force makes, and history.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, n int);
INSERT INTO t SELECT g, g FROM generate_series(1, 20000) g;
CREATE TABLE quiet (id int PRIMARY KEY);
SELECT repl.create_mview('a', 'TABLE t', 'fast'), repl.create_mview('b', 'TABLE t'),
       repl.create_mview('c', 'SELECT count(*) FROM t', 'complete'), repl.create_mview('frozen', 'TABLE t', 'never'),
       repl.create_mview('idle', 'TABLE quiet', 'fast');
ANALYZE t;

-- each view's own method, one word for all, or a letter each
DELETE FROM t WHERE id = 1;
SELECT verify('a, b, c', NULL);
SELECT verify('a, b', 'complete');
SELECT verify('a, b, c', 'Cf?');
SELECT mview, method FROM repl.refresh('a'::regclass);

-- no list: those that may be stale
DELETE FROM t WHERE id = 2;
SELECT mview, staleness FROM repl.mviews ORDER BY 1;
SELECT mview, method, deleted FROM repl.refresh() ORDER BY 1;
SELECT mview, staleness FROM repl.mviews WHERE mview::text IN ('a', 'b') ORDER BY 1;

-- all or nothing
ALTER TABLE b ADD CONSTRAINT positive CHECK (n > 0);
UPDATE t SET n = 0 WHERE id = 3;
SELECT repl.refresh('a, b');
SELECT repl.refresh('a, c', 'fast');
SELECT n FROM a WHERE id = 3;
ALTER TABLE b DROP CONSTRAINT positive;
SELECT verify('a, b');

-- force goes complete when that is cheaper, fast never does, and neither is held against later refreshes
UPDATE t SET n = n + 1;
UPDATE t SET n = n + 1;
UPDATE t SET n = n + 1;
UPDATE t SET n = n + 1;
SELECT method, updated, reason <> '', same(mview) FROM repl.refresh('b');
SELECT verify('a');
DELETE FROM t WHERE id = 4;
SELECT verify('a, b', 'force');

-- views on views are refreshed in dependency order
SELECT repl.create_mview('upper', 'SELECT * FROM a WHERE id < 10', 'fast'),
       repl.create_mview('top', 'SELECT n FROM upper', 'fast');
UPDATE t SET n = -1 WHERE id = 5;
SELECT verify('top');
SELECT mview, method FROM repl.refresh('top', nested => true);
SELECT same('top', 'SELECT n FROM t WHERE id < 10');
UPDATE t SET n = -2 WHERE id = 5;
SELECT verify('top, upper, a');
SELECT same('top', 'SELECT n FROM t WHERE id < 10');

SELECT method, inserted, updated, deleted, reason IS NOT NULL, duration >= '0'
FROM repl.refresh_history WHERE mview = 'b'::regclass ORDER BY started;
SELECT last_method, last_refresh <= clock_timestamp() FROM repl.mviews WHERE mview = 'b'::regclass;

-- history levels off
SELECT count(*) FROM generate_series(1, 1100) g, repl.refresh('idle' || left('', g));
SELECT count(*) BETWEEN 1 AND 1000 FROM repl.refresh_history WHERE mview = 'idle'::regclass;

SELECT arguments, attempt(format('SELECT repl.refresh(%s)', arguments)) FROM (VALUES
    ($$'missing'$$), ($$'t'$$), ($$'a, frozen'$$), ($$'a', 'quick'$$), ($$'a', 'FF'$$), ($$'a, b', 'FX'$$)) a (arguments);
BEGIN READ ONLY;
SELECT repl.refresh('a');
ROLLBACK;

-- not while the same session is reading the rows to be replaced
BEGIN;
DECLARE reading CURSOR FOR TABLE a;
SELECT repl.refresh('a', 'complete', atomic => false);
ROLLBACK;

\i :srcdir/sql/include/teardown.sql
