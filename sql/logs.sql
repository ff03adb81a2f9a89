-- Logs and their readers.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE VIEW logs AS SELECT master, readers, pending_changes FROM repl.logs ORDER BY 1;
CREATE VIEW readers AS SELECT mview, master, pending_changes FROM repl.log_readers ORDER BY 1;
CREATE TABLE t (id int PRIMARY KEY, a int, b int);

-- with no reader nothing is recorded
SELECT repl.create_log('t');
INSERT INTO t VALUES (1, 1, 1);
TABLE logs;

-- only fast and force register
SELECT repl.create_mview(m, 'SELECT id, a FROM t', m) FROM unnest('{fast, force, complete, never}'::text[]) m;
TABLE readers;

-- readers at different positions
INSERT INTO t VALUES (2, 2, 2), (3, 3, 3);
SELECT verify('fast');
DELETE FROM t WHERE id = 1;
TABLE readers;
SELECT repl.purge_log('t');
TABLE logs;
SELECT verify('force');
SELECT repl.purge_log();
TABLE logs;
SELECT verify('fast');
SELECT repl.purge_log();
TABLE logs;

-- a later reader needs a column that earlier ones did not
UPDATE t SET b = 20 WHERE id = 2;
SELECT repl.create_mview('wider', 'SELECT id, a FROM t WHERE b < 10');
UPDATE t SET a = a + 1;
UPDATE t SET b = 23 - b;
SELECT verify('fast, force, wider');

-- a purge that is rolled back, or shares a transaction with writes
INSERT INTO t VALUES (4, 4, 4);
BEGIN;
SELECT count(*) FROM repl.refresh('fast, force, wider', 'fast');
SELECT repl.purge_log();
ROLLBACK;
BEGIN;
SELECT verify('fast, force, wider');
SELECT repl.purge_log();
INSERT INTO t VALUES (5, 5, 5);
COMMIT;
SELECT verify('fast, force, wider');

SELECT repl.drop_log_reader(reader) FROM repl.log_readers WHERE mview = 'test.wider';
DROP TABLE force;
TABLE readers;
INSERT INTO t VALUES (6, 6, 6);
SELECT verify('wider');
SELECT verify('wider', 'force');

-- dropping the log, with changes not yet written to it
BEGIN;
INSERT INTO t VALUES (7, 7, 7);
SELECT repl.drop_log('t');
COMMIT;
SELECT count(*) FROM pg_trigger WHERE tgrelid = 't'::regclass;
SELECT verify('fast');
SELECT verify('wider', 'force');
SELECT repl.create_log('t');
SELECT verify('fast');
SELECT verify('fast', 'complete');
INSERT INTO t VALUES (8, 8, 8);
BEGIN;
SELECT repl.drop_log('t');
ROLLBACK;
SELECT verify('fast');

-- the log goes with its table
BEGIN;
INSERT INTO t VALUES (9, 9, 9);
DROP TABLE t CASCADE;
COMMIT;
SELECT (SELECT count(*) FROM repl.logs), (SELECT count(*) FROM repl.log_readers),
       (SELECT count(*) FROM pg_class WHERE relnamespace = 'repl'::regnamespace AND relname ~ '^log_\d');

CREATE TABLE bare (id int);
CREATE UNLOGGED TABLE unlogged (id int);
CREATE SEQUENCE counter;
SELECT call, attempt('SELECT repl.' || call) FROM (VALUES
    ($$create_log('logs')$$), ($$create_log('counter')$$),
    ($$create_log('unlogged')$$), ($$create_log('pg_class')$$), ($$create_log(NULL)$$), ($$create_log(1)$$),
    ($$drop_log('bare')$$), ($$purge_log('bare')$$), ($$drop_log_reader('nobody')$$), ($$capture()$$)) c (call);

\i :srcdir/sql/include/teardown.sql
