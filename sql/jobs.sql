-- Defining jobs and running them by hand, on a server that does not preload repl.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

SET timezone = 'UTC';
SET datestyle = 'ISO';
CREATE TABLE marks (note text);
GRANT ALL ON marks TO PUBLIC;

-- the missing setting matters once there is a job
TABLE repl.health;
SELECT repl.submit_job($$INSERT INTO marks VALUES ('a'); INSERT INTO marks VALUES ('b');$$, '2100-01-01', '1 hour', 'two') AS job \gset
TABLE repl.health;
SET client_min_messages = error;

-- NULL keeps a setting, and '' clears it
\set show 'SELECT name, what, schedule, next_date, broken, failures, running FROM repl.jobs'
:show;
SELECT repl.alter_job(:job);
:show;
SELECT repl.alter_job(:job, next_date => '2101-01-01', schedule => '0 0 * * *', broken => true);
:show;
SELECT severity, object, problem, remedy FROM repl.health;
SELECT repl.alter_job(:job, 'SELECT 1', '2102-01-01', '', false);
:show;
SELECT repl.cancel_job(:job);

-- refusals leave the job as it was
SELECT call, attempt('SELECT repl.' || call) FROM (VALUES
    ($$submit_job('SELEC 1')$$), ($$submit_job('SELECT 1; SELECT (')$$), ($$submit_job('')$$), ($$submit_job(NULL)$$),
    ($$submit_job('SELECT', schedule => '10 minuts')$$), ($$submit_job('SELECT', schedule => 'SYSDATE')$$),
    ($$submit_job('SELECT', schedule => '0 0 31 4 *')$$), ($$submit_job('SELECT', schedule => 'continuous')$$),
    ($$alter_job(1, 'SELEC 1')$$), ($$alter_job(1, schedule => '0 s')$$), ($$alter_job(NULL)$$),
    ($$alter_job(99)$$), ($$remove_job(99)$$), ($$run_job(99)$$), ($$cancel_job(99)$$)) c (call);
:show;
SELECT repl.remove_job(:job);
SELECT count(*) FROM repl.jobs;

-- without a next_date, the schedule gives it
SELECT repl.submit_job('SELECT', NULL, '0 0 1 1 *') AS job \gset
SELECT next_date = date_trunc('year', now()) + '1 year' FROM repl.jobs;
SELECT repl.alter_job(:job, schedule => '2 hours');
SELECT next_date BETWEEN now() + '1 hour' AND now() + '2 hours' FROM repl.jobs;
SELECT repl.remove_job(:job);

-- run_job is part of the caller's transaction
SELECT repl.submit_job($$INSERT INTO marks VALUES ('a'); INSERT INTO marks VALUES ('b')$$, '2100-01-01') AS job \gset
BEGIN;
SELECT repl.run_job(:job);
TABLE marks;
ROLLBACK;
SELECT (SELECT count(*) FROM marks), (SELECT count(*) FROM repl.jobs);
SELECT repl.run_job(:job);
SELECT (SELECT count(*) FROM marks), (SELECT count(*) FROM repl.jobs);
SELECT succeeded FROM repl.job_runs WHERE job = :job;
TRUNCATE marks;

-- it raises the job's error; only syntax is checked beforehand
SELECT repl.submit_job($$INSERT INTO marks VALUES ('lost'); TABLE missing$$, '2100-01-01') AS job \gset
SELECT attempt(format('SELECT repl.run_job(%s)', :job));
SELECT count(*) FROM marks;
SELECT repl.alter_job(:job, format('SELECT repl.run_job(%s)', :job));
SELECT attempt(format('SELECT repl.run_job(%s)', :job));
SELECT repl.remove_job(:job);

-- a job keeps its time zone and search_path, and leaves the caller's alone
SET timezone = 'Asia/Tokyo';
SELECT repl.submit_job($$INSERT INTO marks VALUES (current_setting('timezone'))$$, now(), '0 9 * * *') AS job \gset
SET timezone = 'UTC';
SET search_path = public;
SELECT repl.run_job(:job);
SELECT current_setting('timezone'), current_setting('search_path');
SET search_path = test;
TABLE marks;
SELECT next_date::time, next_date > last_date FROM repl.jobs;
SELECT repl.remove_job(:job);
TRUNCATE marks;

-- jobs belong to their owners
CREATE ROLE regress_repl_a LOGIN;
CREATE ROLE regress_repl_b LOGIN;
CREATE ROLE regress_repl_monitor IN ROLE pg_monitor;
SELECT repl.grant_access('regress_repl_a', 'user'), repl.grant_access('regress_repl_b', 'admin');
SET SESSION AUTHORIZATION regress_repl_a;
SELECT repl.submit_job('INSERT INTO marks VALUES (current_user)', '2100-01-01', '1 day') AS job \gset
SET SESSION AUTHORIZATION regress_repl_b;
SELECT call, left(attempt(format('SELECT repl.%s(%s)', call, :job)), 5)
FROM unnest('{alter_job, remove_job, run_job, cancel_job}'::text[]) call;

-- even when a superuser runs them
RESET SESSION AUTHORIZATION;
SELECT repl.run_job(:job);
TABLE marks;
SELECT what, attempt(format('SELECT repl.alter_job(%s, %L); SELECT repl.run_job(%1$s)', :job, what))
FROM unnest(ARRAY['RESET ROLE', 'SET ROLE regress_repl_b', 'SET SESSION AUTHORIZATION regress_repl_b',
                  $$SELECT set_config('role', 'none', false)$$, 'TABLE pg_authid']) what;

\set seen 'SELECT (SELECT count(*) FROM repl.jobs), (SELECT count(*) FROM repl.job_runs WHERE job = :job), (SELECT count(*) FROM repl.health)'
SET SESSION AUTHORIZATION regress_repl_a;
:seen;
SET SESSION AUTHORIZATION regress_repl_b;
:seen;
SET SESSION AUTHORIZATION regress_repl_monitor;
:seen;
SELECT repl.submit_job('SELECT');

\i :srcdir/sql/include/teardown.sql
