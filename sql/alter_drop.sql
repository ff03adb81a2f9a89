-- Altering and dropping views, and dropping the extension.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE ROLE regress_repl_reader;
CREATE TABLE t (id int PRIMARY KEY, a int, b text);
INSERT INTO t SELECT g, g, 'b' FROM generate_series(1, 5) g;
SELECT repl.create_mview('v', 'SELECT id, a FROM t', 'fast');

-- the method decides whether the log is kept
SELECT repl.alter_mview('v', 'complete');
SELECT method, (SELECT count(*) FROM repl.log_readers) FROM repl.mviews;
DELETE FROM t WHERE id = 5;
SELECT repl.alter_mview('v'::regclass, 'force');
SELECT verify('v', NULL);
SELECT repl.alter_mview('v');
DELETE FROM t WHERE id = 4;
SELECT verify();

-- a new query keeps indexes, grants and dependents
CREATE INDEX ON v (a);
GRANT SELECT ON v TO regress_repl_reader;
CREATE VIEW dependent AS SELECT sum(a) FROM v;
SELECT repl.create_mview('nested', 'SELECT a FROM v', 'fast');
SELECT repl.alter_mview('v', query => 'SELECT id, a * 10 AS a, b FROM t WHERE id > 1');
SELECT same('v'), has_table_privilege('regress_repl_reader', 'v', 'SELECT'), (TABLE dependent);
SELECT indexes('v');
SELECT verify('nested', 'force');
UPDATE t SET b = 'new', a = 7 WHERE id = 2;
SELECT verify();

BEGIN;
SELECT repl.alter_mview('v', query => 'SELECT id, a FROM t');
ROLLBACK;
UPDATE t SET b = 'newer' WHERE id = 2;
SELECT verify();

SELECT arguments, attempt(format('SELECT repl.alter_mview(%s)', arguments)) FROM (VALUES
    ($$'t', 'fast'$$), ($$'v', 'quick'$$),
    ($$'v', query => 'SELECT id FROM t'$$),
    ($$'v', query => 'SELECT id, a FROM v'$$),
    ($$'v', query => 'SELECT a AS id, a FROM nested'$$),
    ($$'v', 'fast', query => 'SELECT id, (random() * 9)::int AS a FROM t'$$),
    ($$'v', schedule => 'adaptive'$$),
    ($$'v', rewrite => true$$), ($$'v', consider_fresh => true$$)) a (arguments);

SELECT left(attempt($$SELECT repl.drop_mview('v')$$), 5);
DROP VIEW dependent;
SELECT repl.drop_mview('nested');

-- another shape, without the key: an indexed column keeps its place, others follow the query
SET client_min_messages = notice;
SELECT repl.alter_mview('v', query => 'SELECT b, a FROM t');
SET client_min_messages = warning;
SELECT same('v', 'SELECT a, b FROM t');
DROP INDEX v_a_idx;
SELECT repl.alter_mview('v', query => 'SELECT b, 1 AS a FROM t');
SELECT indexes('v');
INSERT INTO t VALUES (6, 6, 'b');
SELECT verify();

-- what stays is an ordinary table
CREATE TABLE prebuilt (id int);
SELECT repl.create_mview('prebuilt', 'SELECT id FROM t', build => 'prebuilt'), repl.create_mview('dropped', 'TABLE t');
SELECT repl.drop_mview('v', preserve_table => true), repl.drop_mview('prebuilt'::regclass);
DROP TABLE dropped;
INSERT INTO prebuilt VALUES (1);
DELETE FROM v WHERE b = 'b' RETURNING *;
SELECT (SELECT count(*) FROM repl.mviews), (SELECT count(*) FROM repl.log_readers),
       (SELECT count(*) FROM repl.refresh_data),
       (SELECT count(*) FROM pg_class WHERE relnamespace = 'repl'::regnamespace AND relname ~ '^query_\d');
SELECT repl.drop_mview('v');

-- DROP EXTENSION leaves tables and rows, even with changes not yet logged
SELECT repl.create_mview('keyed', 'TABLE t'), repl.create_mview('keyless', 'SELECT b FROM t');
BEGIN;
INSERT INTO t VALUES (7, 7, 'b');
DROP EXTENSION repl CASCADE;
COMMIT;
WITH a AS (DELETE FROM t RETURNING 1), b AS (DELETE FROM keyed RETURNING 1), c AS (DELETE FROM keyless RETURNING 1)
SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b), (SELECT count(*) FROM c);
SELECT count(*) FROM pg_class WHERE relnamespace = 'repl'::regnamespace;

-- and it can come back in the same session
CREATE EXTENSION repl;
SELECT repl.create_mview('again', 'TABLE t', 'fast');
INSERT INTO t VALUES (1);
SELECT verify();

\i :srcdir/sql/include/teardown.sql
