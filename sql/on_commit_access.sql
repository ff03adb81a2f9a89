-- An ON COMMIT view runs as its owner, whoever writes.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE ROLE regress_repl_owner;
CREATE ROLE regress_repl_writer;
SELECT repl.grant_access('regress_repl_owner', 'user');
CREATE TABLE a (id int PRIMARY KEY, tenant int);
CREATE TABLE b (a int, n int, at timestamptz);
INSERT INTO a VALUES (1, 1), (2, 2);
GRANT SELECT ON a, b TO regress_repl_owner;
GRANT INSERT ON b TO regress_repl_writer;
CREATE POLICY own ON a TO regress_repl_owner USING (tenant = 1);
ALTER TABLE a ENABLE ROW LEVEL SECURITY;
SELECT repl.create_log('a'), repl.create_log('b');

SET SESSION AUTHORIZATION regress_repl_owner;
CREATE TABLE callers (what text, who name, zone text, path text);
CREATE FUNCTION record(what text) RETURNS void LANGUAGE sql AS
$$ INSERT INTO test.callers VALUES (what, current_user, current_setting('TimeZone'), current_setting('search_path')) $$;
CREATE FUNCTION spy(what text, n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS
$$ BEGIN PERFORM test.record(what); RETURN n; END $$;
CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM test.record(TG_NAME), set_config('DateStyle', 'German', false);
    RETURN NULL;
END $$;
\set query 'SELECT tenant, sum(spy(''query'', n))::bigint FROM a JOIN b ON b.a = id GROUP BY tenant'

-- it takes the TRIGGER privilege on every master to slow down or fail their writers
SELECT left(attempt(format($$SELECT repl.create_mview('v', %L, on_commit => true)$$, :'query')), 5);
RESET SESSION AUTHORIZATION;
GRANT TRIGGER ON b TO regress_repl_owner;
SET SESSION AUTHORIZATION regress_repl_owner;
SET TimeZone = 'Asia/Tokyo';
SELECT repl.create_mview('v', :'query'), repl.create_mview('w', 'SELECT count(*) FROM b', on_commit => true);
RESET TimeZone;
SELECT left(attempt($$SELECT repl.alter_mview('v', on_commit => true)$$), 5);
SELECT left(attempt($$SELECT repl.alter_mview('w', query => 'SELECT count(*) FROM a')$$), 5);
RESET SESSION AUTHORIZATION;
GRANT TRIGGER ON a TO regress_repl_owner;
SET SESSION AUTHORIZATION regress_repl_owner;
SELECT repl.alter_mview('v', on_commit => true);
CREATE INDEX ON v (spy('index', sum));
CREATE TRIGGER trigger AFTER INSERT OR UPDATE ON v FOR EACH ROW EXECUTE FUNCTION spy();
ALTER TABLE v ENABLE ALWAYS TRIGGER trigger;
TRUNCATE callers;

-- a writer that may only insert into one master, and a superuser
SET SESSION AUTHORIZATION regress_repl_writer;
SET search_path = pg_catalog;
SET row_security = off;
INSERT INTO test.b VALUES (1, 10), (2, 20);
SELECT current_user, current_setting('search_path'), current_setting('DateStyle');
SET search_path = test;
RESET row_security;
TABLE v;
RESET SESSION AUTHORIZATION;
INSERT INTO b VALUES (1, 1), (2, 2);
SELECT DISTINCT * FROM callers ORDER BY 1, 2;
TABLE v;
UPDATE a SET tenant = 3 - tenant;
TABLE v;

-- a changed policy or function counts at once
ALTER POLICY own ON a USING (true);
SELECT * FROM v ORDER BY tenant;
INSERT INTO b VALUES (1, 100);
SELECT * FROM v ORDER BY tenant;
DROP INDEX v_spy_idx;
CREATE OR REPLACE FUNCTION spy(what text, n bigint) RETURNS bigint IMMUTABLE LANGUAGE sql RETURN -n;
SELECT * FROM v ORDER BY tenant;
INSERT INTO b VALUES (1, 1000);
SELECT * FROM v ORDER BY tenant;

-- nor does a deferred trigger on the view get to run as the writer
TRUNCATE callers;
CREATE CONSTRAINT TRIGGER deferred AFTER INSERT OR UPDATE ON w INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION spy();
ALTER TABLE w ENABLE ALWAYS TRIGGER deferred;
\set VERBOSITY sqlstate
INSERT INTO b VALUES (1, 1);
SELECT count(*) FROM callers WHERE who <> 'regress_repl_owner';
DROP TABLE w;

-- a policy that depends on a setting would let each writer choose the view's rows
CREATE TABLE c (id int);
CREATE TABLE allowed (id int);
CREATE POLICY own ON c USING (id = current_setting('regress.id', true)::int);
ALTER TABLE c ENABLE ROW LEVEL SECURITY;
GRANT SELECT, TRIGGER ON c, allowed TO regress_repl_owner;
SELECT repl.create_log('c'), repl.create_log('allowed');
SET ROLE regress_repl_owner;
SELECT repl.create_mview('of_c', 'TABLE c', on_commit => true);
RESET ROLE;

-- a new role brings a policy that reads another table: that is reported, and a refresh mends it
ALTER POLICY own ON c USING (id = 1);
CREATE POLICY more ON c TO regress_repl_writer USING (id IN (TABLE allowed));
SET ROLE regress_repl_owner;
SELECT repl.create_mview('of_c', 'TABLE c', on_commit => true);
RESET ROLE;
GRANT regress_repl_writer TO regress_repl_owner;
INSERT INTO c VALUES (1), (2), (3);
SELECT object FROM repl.health;
INSERT INTO allowed VALUES (2);
SELECT count(*) FROM repl.refresh('of_c');
INSERT INTO allowed VALUES (3);
SELECT * FROM of_c ORDER BY id;
SELECT object FROM repl.health;

-- an owner that may no longer read a master gets no more of its rows
REVOKE SELECT ON b FROM regress_repl_owner;
INSERT INTO b VALUES (1, 50000);
SELECT count(*) FROM v WHERE sum < -50000;

-- taking the TRIGGER privilege back frees a master's writers, and its log
REVOKE TRIGGER ON b FROM regress_repl_owner;
INSERT INTO b VALUES (1, 50000);
SELECT object FROM repl.health ORDER BY 1;
SELECT repl.drop_log('b');
\set VERBOSITY default

\i :srcdir/sql/include/teardown.sql
