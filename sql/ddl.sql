-- DDL on the master of a local view.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE TABLE t (early int, id int PRIMARY KEY, n int, m mood, unused int);
INSERT INTO t SELECT g, g, g, 'ok', g FROM generate_series(1, 5) g;
SELECT repl.create_mview('v', 'SELECT id, n, m FROM t', 'fast');

-- unused columns, with changes pending and between the writes of one transaction
UPDATE t SET n = 10 WHERE id = 1;
BEGIN;
UPDATE t SET n = 20 WHERE id = 2;
ALTER TABLE t ADD extra text DEFAULT 'x';
ALTER TABLE t RENAME unused TO idle;
ALTER TABLE t ALTER idle TYPE text;
ALTER TABLE t DROP early;
UPDATE t SET n = 30 WHERE id = 3;
COMMIT;
SELECT verify();

-- used ones cannot go, and renames are followed
SELECT left(attempt('ALTER TABLE t DROP n'), 5), left(attempt('ALTER TABLE t ALTER n TYPE text'), 5),
       left(attempt('DROP TABLE t'), 5);
UPDATE t SET n = 11 WHERE id = 1;
ALTER TABLE t RENAME n TO amount;
ALTER TABLE t RENAME TO u;
ALTER TABLE v RENAME n TO total;
ALTER TABLE v RENAME TO w;
UPDATE u SET amount = 21 WHERE id = 2;
SELECT verify('w', 'fast', 'SELECT id, amount, m FROM u');
ALTER TABLE u RENAME amount TO n;
ALTER TABLE u RENAME TO t;

UPDATE t SET m = 'sad' WHERE id = 1;
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
SELECT verify();
SELECT verify(method => 'force');

-- while capture is off no refresh is fast, and the first one afterwards is not either
ALTER TABLE t DISABLE TRIGGER repl_log_1;
DELETE FROM t WHERE id = 5;
SELECT verify();
SELECT verify(method => 'force');
DELETE FROM t WHERE id = 4;
ALTER TABLE t ENABLE ALWAYS TRIGGER repl_log_1;
SELECT verify();
SELECT verify(method => 'force');
UPDATE t SET n = 0 WHERE id = 1;
SELECT verify();

-- enabled, but not for replicas
ALTER TABLE t ENABLE TRIGGER ALL;
SET session_replication_role = replica;
INSERT INTO t VALUES (6);
RESET session_replication_role;
SELECT repl.create_log('t');
SELECT verify(method => 'force');

DROP TRIGGER repl_log_1 ON t;
INSERT INTO t VALUES (7);
SELECT repl.create_log('t');
SELECT verify();
SELECT verify(method => 'force');

CREATE OR REPLACE TRIGGER repl_log_1 BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
INSERT INTO t VALUES (8);
SELECT verify(method => 'force');
SELECT repl.create_log('t');
SELECT verify(method => 'complete');

-- DDL that is rolled back leaves no trace
BEGIN;
ALTER TABLE t DISABLE TRIGGER ALL;
ROLLBACK;
SELECT repl.create_log('t');
INSERT INTO t VALUES (9);
SELECT verify();

-- the key goes
ALTER TABLE t DROP CONSTRAINT t_pkey;
INSERT INTO t VALUES (9), (9);
SELECT verify(method => 'force');
DELETE FROM t WHERE id = 9;
SELECT verify();

-- a function in the query is replaced
CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 + 1;
SELECT repl.create_mview('calls', 'SELECT f(id) FROM t');
CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 + 100;
SELECT verify('calls', 'force');

-- the view's own table changes
ALTER TABLE w ADD remark text DEFAULT 'r';
INSERT INTO t VALUES (10);
SELECT verify('w', 'force', $$SELECT id, n, m, 'r' FROM t$$);
ALTER TABLE w DROP total;
SELECT verify('w', 'force');

\i :srcdir/sql/include/teardown.sql
