-- A view's code runs as its owner, under its own settings, and sees only what the owner may.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE ROLE regress_repl_owner;
CREATE ROLE regress_repl_writer;
SELECT repl.grant_access('regress_repl_owner', 'user');
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO regress_repl_owner;
CREATE TABLE t (id int PRIMARY KEY, tenant int, secret text);
REVOKE ALL ON t FROM regress_repl_owner;
GRANT SELECT (id, tenant) ON t TO regress_repl_owner;
GRANT ALL ON t TO regress_repl_writer;
INSERT INTO t VALUES (1, 1, 's'), (2, 2, 's');
SELECT repl.create_log('t');

-- the query, an index, a constraint and a trigger each record who runs them
SET SESSION AUTHORIZATION regress_repl_owner;
CREATE TABLE callers (what text, who name);
CREATE FUNCTION record(what text) RETURNS void LANGUAGE sql AS 'INSERT INTO test.callers VALUES (what, current_user)';
CREATE FUNCTION spy(what text, n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
$$ BEGIN PERFORM test.record(what); RETURN n; END $$;
CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM test.record(TG_NAME); RETURN NULL; END $$;
SELECT repl.create_mview('spied', $$SELECT id, spy('query', tenant) FROM t$$);
CREATE INDEX ON spied (spy('index', id));
ALTER TABLE spied ADD CHECK (spy('check', id) > 0);
CREATE TRIGGER trigger AFTER INSERT ON spied FOR EACH ROW EXECUTE FUNCTION spy();
ALTER TABLE spied ENABLE ALWAYS TRIGGER trigger;
TRUNCATE callers;
RESET SESSION AUTHORIZATION;
INSERT INTO t VALUES (3, 1);
SELECT method FROM repl.refresh('spied', 'fast');
INSERT INTO t VALUES (4, 1);
SELECT method FROM repl.refresh('spied', 'complete');
SELECT method FROM repl.refresh('spied', 'complete', atomic => false);
SELECT count(*) FROM repl.compare('spied');
SELECT DISTINCT * FROM callers ORDER BY 1, 2;

-- nor does a deferred trigger get to run as the caller
CREATE CONSTRAINT TRIGGER deferred AFTER INSERT ON spied INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION spy();
ALTER TABLE spied ENABLE ALWAYS TRIGGER deferred;
INSERT INTO t VALUES (5, 1);
SELECT attempt($$SELECT repl.refresh('spied', 'fast')$$);
SELECT DISTINCT who FROM callers;
DROP TABLE spied;

-- the owner's code cannot take the caller's role or change the caller's settings
SET SESSION AUTHORIZATION regress_repl_owner;
SELECT repl.create_mview('climber', $$SELECT set_config('role', 'none', false)$$, build => 'deferred'),
       repl.create_mview('setter', $$SELECT set_config('search_path', 'elsewhere', false)$$, build => 'deferred');
RESET SESSION AUTHORIZATION;
SELECT repl.refresh('climber');
SELECT method FROM repl.refresh('setter');
SHOW search_path;

-- search_path and time zone are those of the definition
CREATE FUNCTION inner_value() RETURNS text LANGUAGE sql RETURN 'right';
CREATE FUNCTION outer_value() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN inner_value(); END';
SET TimeZone = 'Asia/Tokyo';
SELECT repl.create_mview('pinned', $$SELECT outer_value(), extract(hour FROM timestamptz '2020-01-01 00:00+00')$$),
       repl.create_mview('plain', 'SELECT id, abs(tenant) FROM t WHERE id = id');
RESET TimeZone;
CREATE SCHEMA trap;
GRANT USAGE ON SCHEMA trap TO PUBLIC;
CREATE FUNCTION trap.inner_value() RETURNS text LANGUAGE sql RETURN 'wrong';
CREATE FUNCTION trap.abs(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
DO $$
DECLARE
    type text;
BEGIN
    FOREACH type IN ARRAY '{int4, int8, oid, text, uuid, xid8, regclass}'::text[] LOOP
        EXECUTE format('CREATE FUNCTION trap.eq(%1$s, %1$s) RETURNS bool LANGUAGE sql RETURN trap.abs(0) > 0;
                        CREATE OPERATOR trap.= (FUNCTION = trap.eq, LEFTARG = %1$s, RIGHTARG = %1$s)', type);
    END LOOP;
END $$;
SET search_path = trap, pg_catalog;
SET SESSION AUTHORIZATION regress_repl_writer;
INSERT INTO test.t VALUES (6, 2);
RESET SESSION AUTHORIZATION;
SELECT method FROM repl.refresh('test.plain, test.pinned', 'FC');
SELECT repl.purge_log();
SET search_path = test;
SELECT *, same('plain') FROM pinned;
DROP SCHEMA trap CASCADE;

-- column privileges
SET SESSION AUTHORIZATION regress_repl_owner;
SELECT repl.create_mview('v', $$SELECT id FROM t WHERE secret = 's'$$);
SELECT repl.create_mview('v', 'SELECT id, tenant FROM t');
RESET SESSION AUTHORIZATION;
REVOKE SELECT (tenant) ON t FROM regress_repl_owner;
SELECT repl.refresh('v', 'fast');
SELECT repl.refresh('v', 'complete');
GRANT SELECT (tenant) ON t TO regress_repl_owner;

-- row security
CREATE POLICY own ON t TO regress_repl_owner USING (tenant = 1);
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
\set visible 'SELECT id, tenant FROM t WHERE tenant = 1'
SELECT verify('v', 'force', :'visible');
INSERT INTO t VALUES (7, 1), (8, 2);
UPDATE t SET tenant = 3 - tenant WHERE id <= 2;
SELECT verify('v', 'fast', :'visible');

-- a new owner sees other rows
ALTER TABLE v OWNER TO CURRENT_USER;
SELECT verify('v', 'force');

-- the log is closed, whatever default privileges say
SET SESSION AUTHORIZATION regress_repl_owner;
TABLE repl.log_1_0;
SELECT repl.compare('plain');

-- and cannot be fed from another table
CREATE TABLE forged (id int, tenant int, secret text);
CREATE TRIGGER repl_log_1 AFTER INSERT ON forged FOR EACH ROW EXECUTE FUNCTION repl.capture('1');
INSERT INTO forged VALUES (99, 1);
RESET SESSION AUTHORIZATION;
SELECT verify('v');

\i :srcdir/sql/include/teardown.sql
