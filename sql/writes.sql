-- Every way of writing reaches a view.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE parent (id int PRIMARY KEY);
INSERT INTO parent VALUES (1), (2), (3);
CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES parent ON UPDATE CASCADE ON DELETE CASCADE, n int);
SELECT repl.create_mview('keyed', 'TABLE t', 'fast'), repl.create_mview('keyless', 'SELECT parent, n FROM t', 'fast');

COPY t FROM stdin;
1	1	10
2	2	20
3	3	\N
\.
SELECT verify();
INSERT INTO t VALUES (1, 1, 11), (4, 1, 40) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
INSERT INTO t VALUES (2, 2, 0) ON CONFLICT DO NOTHING;
SELECT verify();
MERGE INTO t USING (VALUES (1), (4), (5)) s (k) ON id = k
    WHEN MATCHED AND id = 4 THEN DELETE
    WHEN MATCHED THEN UPDATE SET n = 12
    WHEN NOT MATCHED THEN INSERT VALUES (k, 1, 50);
SELECT verify();
WITH gone AS (DELETE FROM t WHERE id = 5 RETURNING *), bumped AS (UPDATE t SET n = 13 WHERE id = 1)
INSERT INTO t SELECT id, parent, n + 1 FROM gone;
SELECT verify();
UPDATE parent SET id = 4 WHERE id = 2;
DELETE FROM parent WHERE id = 3;
SELECT verify();
CREATE VIEW through AS TABLE t;
UPDATE through SET n = 14 WHERE id = 1;
SET session_replication_role = replica;
INSERT INTO t VALUES (6, 1, 60);
RESET session_replication_role;
SELECT verify();

-- changes that cancel out
UPDATE t SET n = n;
INSERT INTO t VALUES (7, 1, 70);
DELETE FROM t WHERE id = 7;
UPDATE t SET n = -n;
UPDATE t SET n = -n;
SELECT verify();

-- savepoints
BEGIN;
INSERT INTO t VALUES (10, 1, 1);
SAVEPOINT a;
DELETE FROM t;
SAVEPOINT b;
INSERT INTO t VALUES (11, 1, 1);
RELEASE b;
ROLLBACK TO a;
INSERT INTO t VALUES (12, 1, 1), (10, 1, 1);
ROLLBACK TO a;
TRUNCATE t;
ROLLBACK TO a;
INSERT INTO t VALUES (13, 1, 1);
COMMIT;
SELECT verify();

-- a savepoint large enough to be written out must not take its parent's changes along
BEGIN;
SET LOCAL maintenance_work_mem = '1MB';
INSERT INTO t VALUES (14, 1, 1);
SAVEPOINT a;
INSERT INTO t SELECT g, 1, g FROM generate_series(100, 100000) g;
ROLLBACK TO a;
COMMIT;
SELECT verify();

-- refreshes inside a writing transaction
BEGIN;
INSERT INTO t VALUES (15, 1, 1);
SELECT verify();
UPDATE t SET n = 2 WHERE id = 15;
SAVEPOINT a;
DELETE FROM t WHERE id = 14;
SELECT verify();
ROLLBACK TO a;
INSERT INTO t VALUES (16, 1, 1);
COMMIT;
SELECT verify();

-- a write made while committing
CREATE FUNCTION add_child() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN INSERT INTO t VALUES (NEW.id, NEW.id, 0); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER late AFTER INSERT ON parent INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION add_child();
INSERT INTO parent VALUES (20);
SELECT verify();

-- a trigger that changes the row again before the capture trigger has run
CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE t SET n = 0 WHERE id = NEW.id AND n = -1;
    UPDATE t SET id = id + 100, n = 0 WHERE id = NEW.id AND n = -2;
    DELETE FROM t WHERE id = NEW.id AND n = -3;
    RETURN NULL;
END $$;
CREATE TRIGGER a_first AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION again();
INSERT INTO t VALUES (31, 1, -1), (32, 1, -2), (33, 1, -3);
SELECT verify();
UPDATE t SET n = 13 - id WHERE id IN (14, 15, 16);
SELECT verify();

BEGIN;
INSERT INTO t VALUES (40, 1, 1);
TRUNCATE t;
INSERT INTO t VALUES (41, 1, 1);
COMMIT;
SELECT verify();
TRUNCATE parent CASCADE;
SELECT verify();

-- table, log, view and writes in one transaction
BEGIN;
CREATE TABLE young (id int PRIMARY KEY);
INSERT INTO young VALUES (1);
SELECT repl.create_mview('of_young', 'SELECT id % 2 AS odd FROM young', 'fast');
INSERT INTO young VALUES (3);
COMMIT;
SELECT verify('of_young');

\i :srcdir/sql/include/teardown.sql
