-- Access levels, site names, and what monitoring views show to whom.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE ROLE regress_repl_a;
CREATE ROLE regress_repl_b;
CREATE ROLE regress_repl_monitor IN ROLE pg_monitor;
CREATE VIEW rights AS
SELECT has_function_privilege('regress_repl_a', 'repl.serve(bytea)', 'EXECUTE') AS peer,
       has_function_privilege('regress_repl_a', 'repl.create_log(regclass)', 'EXECUTE') AS "user",
       has_function_privilege('regress_repl_a', 'repl.set_site_name(text)', 'EXECUTE') AS admin;

-- each level includes those before it
TABLE rights;
SELECT repl.grant_access('regress_repl_a', 'peer');
TABLE rights;
SELECT repl.grant_access('regress_repl_a', 'ADMIN');
TABLE rights;
SELECT repl.revoke_access('regress_repl_a');
TABLE rights;
SELECT repl.grant_access('regress_repl_a', 'root');
SELECT repl.grant_access(NULL, 'user');

-- every routine has a level
SELECT count(*) FROM pg_proc
WHERE pronamespace = 'repl'::regnamespace AND oid NOT IN (SELECT routine::regprocedure FROM repl.access_levels);

SELECT repl.site_name() <> '', repl.site_name() = repl.site_name();
SELECT repl.set_site_name('HQ.Example.com');
SELECT repl.site_name();
SELECT repl.set_site_name('');
SELECT repl.set_site_name(NULL);

SELECT repl.grant_access('regress_repl_a', 'user');
SET SESSION AUTHORIZATION regress_repl_a;
CREATE TABLE t (id int PRIMARY KEY);
SELECT repl.create_mview('v', 'TABLE t', 'fast'), repl.create_link('l', 'host=/nowhere');
GRANT SELECT, INSERT, TRUNCATE ON t, v TO regress_repl_b;
SELECT repl.set_site_name('mine');
SELECT repl.grant_access('regress_repl_a', 'admin');

-- writing a master and reading a view need no level
SET SESSION AUTHORIZATION regress_repl_b;
TRUNCATE t;
INSERT INTO t VALUES (1);
SELECT repl.refresh('v');
SET SESSION AUTHORIZATION regress_repl_a;
SELECT verify();
SET SESSION AUTHORIZATION regress_repl_b;
TABLE v;

-- level user does not reach others' objects
RESET SESSION AUTHORIZATION;
SELECT repl.grant_access('regress_repl_b', 'user');
SET SESSION AUTHORIZATION regress_repl_b;
SELECT call, attempt('SELECT repl.' || call) FROM (VALUES
    ($$refresh('v')$$), ($$alter_mview('v', 'never')$$), ($$drop_mview('v')$$),
    ($$create_log('v')$$), ($$drop_log('t')$$), ($$purge_log('t')$$), ($$drop_log_reader('x')$$),
    ($$create_mview('t', 'SELECT 1 AS id', build => 'prebuilt')$$),
    ($$create_mview('repl.mine', 'SELECT 1 AS id')$$)) c (call);
SELECT count(*) FROM repl.refresh();

\set seen 'SELECT (SELECT count(*) FROM repl.links), (SELECT count(*) FROM repl.logs), (SELECT count(*) FROM repl.log_readers), (SELECT count(*) FROM repl.mviews), EXISTS (TABLE repl.refresh_history)'
:seen;
SET SESSION AUTHORIZATION regress_repl_a;
:seen;
SET SESSION AUTHORIZATION regress_repl_monitor;
:seen;

-- an admin is no superuser, and can still do an admin's work
RESET SESSION AUTHORIZATION;
SELECT repl.grant_access('regress_repl_b', 'admin');
SET SESSION AUTHORIZATION regress_repl_b;
SELECT repl.set_site_name('renamed'), repl.grant_access('regress_repl_monitor', 'peer');
SELECT repl.site_name(), has_function_privilege('regress_repl_monitor', 'repl.serve(bytea)', 'EXECUTE');

\i :srcdir/sql/include/teardown.sql
