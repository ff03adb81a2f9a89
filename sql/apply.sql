-- A refresh honours the view's own constraints, indexes, columns and triggers.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, mail text, boss int);
INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', 1), (3, 'c', 1);
SELECT repl.create_mview('v', 'TABLE t', 'fast');
CREATE UNIQUE INDEX v_mail ON v (mail);
CREATE INDEX ON v (upper(mail)) WHERE boss > 0;

-- two rows swap a unique value
UPDATE t SET mail = translate(mail, 'ab', 'ba');
SELECT verify();
UPDATE t SET mail = translate(mail, 'abc', 'bca');
SELECT verify('v', 'complete');
SET enable_seqscan = off;
SELECT id FROM v WHERE upper(mail) = 'B' AND boss > 0;
RESET enable_seqscan;

INSERT INTO t VALUES (4, 'a');
SELECT verify();
DROP INDEX v_mail;
ALTER TABLE v ADD UNIQUE (mail) DEFERRABLE;
SELECT verify();
SELECT verify('v', 'complete');
ALTER TABLE v ALTER mail SET NOT NULL;
UPDATE t SET mail = NULL WHERE id = 4;
SELECT verify();
DELETE FROM t WHERE id = 4;

-- foreign keys hold at the end of the call, whatever the order of its list
CREATE TABLE tasks (id int PRIMARY KEY, who int);
SELECT repl.create_mview('w', 'TABLE tasks', 'fast');
ALTER TABLE v ADD FOREIGN KEY (boss) REFERENCES v;
ALTER TABLE w ADD FOREIGN KEY (who) REFERENCES v;
INSERT INTO t VALUES (5, 'e', 6), (6, 'f', NULL);
INSERT INTO tasks VALUES (1, 5);
SELECT verify('w');
SELECT verify('w, v');
DELETE FROM t WHERE id = 5;
DELETE FROM tasks;
SELECT verify('v');
SELECT verify('v', 'complete');
SELECT verify('v, w');
CREATE TABLE notes (who int REFERENCES v);
INSERT INTO notes VALUES (6);
TRUNCATE t;
SELECT verify('v');
SELECT repl.refresh('v', 'complete', atomic => false);
DROP TABLE notes, w;
SELECT verify('v');

-- only REPLICA and ALWAYS triggers fire
CREATE TABLE fired (n serial, what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO fired (what) VALUES (concat_ws(' ', TG_NAME, TG_WHEN, TG_OP, OLD, NEW));
    RETURN coalesce(NEW, OLD);
END $$;
CREATE TRIGGER plain AFTER INSERT OR UPDATE OR DELETE ON v FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER replica BEFORE INSERT OR UPDATE OR DELETE ON v FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER always AFTER INSERT OR UPDATE OR DELETE ON v FOR EACH ROW EXECUTE FUNCTION note();
ALTER TABLE v ENABLE REPLICA TRIGGER replica, ENABLE ALWAYS TRIGGER always;
INSERT INTO t VALUES (1, 'a');
SELECT verify();
UPDATE t SET mail = 'b';
SELECT verify();
DELETE FROM t;
SELECT verify('v', 'complete');
SELECT what FROM fired ORDER BY n;
SHOW session_replication_role;

-- a trigger can neither write to the view nor refresh it
CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN EXECUTE NEW.mail; RETURN NULL; END $$;
CREATE OR REPLACE TRIGGER always AFTER INSERT ON v FOR EACH ROW EXECUTE FUNCTION meddle();
ALTER TABLE v ENABLE ALWAYS TRIGGER always;
INSERT INTO t VALUES (1, 'DELETE FROM v');
SELECT verify();
UPDATE t SET mail = $$SELECT repl.refresh('v')$$;
SELECT verify();

-- generated and identity columns of a prebuilt table
CREATE TABLE p (id int GENERATED ALWAYS AS IDENTITY, boss int, serial int GENERATED ALWAYS AS IDENTITY (START 100),
                twice int GENERATED ALWAYS AS (boss * 2) STORED);
SELECT repl.create_mview('p', 'SELECT id, boss FROM t', build => 'prebuilt');
SELECT method FROM repl.refresh('p');
UPDATE t SET boss = 4;
INSERT INTO t VALUES (7, 'g', 5);
SELECT method FROM repl.refresh('p', 'fast');
TABLE p ORDER BY id;

\i :srcdir/sql/include/teardown.sql
