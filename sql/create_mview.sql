-- Creating views: options, build modes and refusals.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, name varchar(10) COLLATE "POSIX", n numeric(6, 2));
INSERT INTO t VALUES (1, 'b', 1), (2, 'c', 2), (3, 'a', 3);

-- force makes no log; fast does
SELECT repl.create_mview('v', 'SELECT * FROM t ORDER BY name', storage => 'fillfactor = 70', tablespace => 'pg_default');
SELECT count(*) FROM repl.logs;
SELECT repl.create_mview('fast', 'SELECT id FROM t', 'fast');
SELECT master FROM repl.logs;

-- an ordinary table with the query's columns, loaded in order
SELECT relkind, reloptions FROM pg_class WHERE oid = 'v'::regclass;
SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation
FROM pg_attribute WHERE attrelid = 'v'::regclass AND attnum > 0 ORDER BY attnum;
TABLE v;
SELECT indexes('v');

SELECT attempt(statement) FROM (VALUES
    ('INSERT INTO v VALUES (4)'), ('UPDATE v SET n = 0'), ('DELETE FROM v'), ('TRUNCATE v'),
    ('MERGE INTO v USING t ON v.id = t.id WHEN MATCHED THEN DELETE'),
    ('SET LOCAL session_replication_role = replica; DELETE FROM v')) s (statement);
SELECT same('v');

SELECT repl.create_mview('deferred', 'TABLE t', 'fast', build => 'deferred');
SELECT count(*) FROM deferred;
SELECT verify('deferred');
SELECT verify('deferred', NULL);
DELETE FROM t WHERE id = 1;
SELECT verify('deferred');

-- a prebuilt table keeps its rows until the first refresh, and its extra columns after
CREATE TABLE prebuilt (extra text DEFAULT 'new', n numeric(6, 2), id int);
INSERT INTO prebuilt VALUES ('old', 2, 2), ('old', 0, 3), ('old', 9, 9);
SELECT repl.create_mview('prebuilt', 'SELECT id, n FROM t', build => 'prebuilt');
SELECT count(*) FROM prebuilt;
SELECT repl.refresh('prebuilt', 'fast');
SELECT method, inserted, updated, deleted FROM repl.refresh('prebuilt');
INSERT INTO t VALUES (4, 'd', 4);
UPDATE t SET n = 20 WHERE id = 2;
SELECT method, inserted, updated, deleted FROM repl.refresh('prebuilt', 'fast');
TABLE prebuilt ORDER BY id;

SELECT repl.create_mview('never', 'TABLE t', 'never');
DELETE FROM t WHERE id = 4;
SELECT repl.refresh('never');
SELECT count(*) FROM never;
SELECT mview, method, prebuilt, link, query FROM repl.mviews ORDER BY 1;

CREATE TABLE other (id bigint);
CREATE TEMP TABLE fleeting (id int);
SELECT arguments, attempt(format('SELECT repl.create_mview(%s)', arguments)) FROM (VALUES
    ($$'v', 'TABLE t'$$),
    ($$NULL, 'TABLE t'$$),
    ($$'x', NULL$$),
    ($$'missing.x', 'TABLE t'$$),
    ($$'pg_temp.x', 'TABLE t'$$),
    ($$'x', ''$$),
    ($$'x', 'SELEC 1'$$),
    ($$'x', 'TABLE missing'$$),
    ($$'x', 'TABLE fleeting'$$),
    ($$'x', 'TABLE t; TABLE t'$$),
    ($$'x', 'DELETE FROM t RETURNING *'$$),
    ($$'x', 'WITH d AS (DELETE FROM t RETURNING *) TABLE d'$$),
    ($$'x', 'SELECT * INTO y FROM t'$$),
    ($$'x', 'SELECT id, id FROM t'$$),
    ($$'x', 'SELECT $1'$$),
    ($$'x', 'SELECT 1 / (id - 3) FROM t'$$),
    ($$'x', 'TABLE t@missing'$$),
    ($$'x', 'TABLE t', 'quick'$$),
    ($$'x', 'TABLE t', build => 'later'$$),
    ($$'x', 'TABLE t', storage => 'colour = 1'$$),
    ($$'x', 'TABLE t', storage => 'fillfactor = 70); DROP TABLE other; --'$$),
    ($$'x', 'TABLE t', tablespace => 'missing'$$),
    ($$'x', 'TABLE t', build => 'prebuilt'$$),
    ($$'v', 'TABLE t', build => 'prebuilt'$$),
    ($$'t', 'TABLE t', build => 'prebuilt'$$),
    ($$'other', 'SELECT id FROM t', build => 'prebuilt'$$),
    ($$'other', 'SELECT n FROM t', build => 'prebuilt'$$),
    ($$'x', 'TABLE t', schedule => 'adaptive'$$),
    ($$'x', 'TABLE t', updatable => true$$),
    ($$'x', 'TABLE t', rewrite => true$$)) a (arguments);
SELECT repl.create_mview('x', 'SELECT id, random() FROM t', 'fast');

-- fast names the command when the table is someone else's
CREATE ROLE regress_repl_user;
SELECT repl.grant_access('regress_repl_user', 'user');
GRANT SELECT ON other TO regress_repl_user;
SET SESSION AUTHORIZATION regress_repl_user;
SELECT repl.create_mview('x', 'TABLE other', 'fast');

\i :srcdir/sql/include/teardown.sql
