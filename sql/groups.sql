-- Refresh groups, refresh_dependent, and the schedules of views and groups.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

SET client_min_messages = error;
SET timezone = 'UTC';
SET datestyle = 'ISO';
CREATE TABLE client (id int PRIMARY KEY);
CREATE TABLE invoice (id int PRIMARY KEY, client int REFERENCES client);
INSERT INTO client VALUES (1), (2);
INSERT INTO invoice VALUES (10, 1), (20, 2);
SELECT repl.create_mview('invoices', 'TABLE invoice', 'fast'), repl.create_mview('clients', 'TABLE client', 'fast'),
       repl.create_mview('large', 'SELECT * FROM invoices WHERE id > 10', 'fast'),
       repl.create_mview('total', 'SELECT count(*) FROM invoice');
ALTER TABLE invoices ADD FOREIGN KEY (client) REFERENCES clients;
\set groups 'SELECT name, mviews, schedule FROM repl.refresh_groups ORDER BY 1'

-- membership
SELECT repl.create_refresh_group('Sales', 'large, invoices'), repl.create_refresh_group('"Other one"');
SELECT count(*) FROM repl.refresh_group('"Other one"');
SELECT repl.add_to_refresh_group('SALES', 'clients'::regclass), repl.add_to_refresh_group('"Other one"', 'total');
:groups;
SELECT mview, refresh_group FROM repl.mviews ORDER BY 1;

-- an invoice moves to a new client and its old one goes
INSERT INTO client VALUES (3);
UPDATE invoice SET client = 3 WHERE id = 20;
DELETE FROM client WHERE id = 2;
SELECT mview, method, inserted, updated, deleted FROM repl.refresh_group('sales') ORDER BY 1;
SELECT same('invoices'), same('clients'), same('large', 'SELECT * FROM invoice WHERE id > 10');
INSERT INTO client VALUES (4);
UPDATE invoice SET client = 4 WHERE id = 20;
DELETE FROM client WHERE id = 3;
SELECT mview, method FROM repl.refresh_group('sales', 'complete') ORDER BY 1;
SELECT same('invoices'), same('clients'), same('large', 'SELECT * FROM invoice WHERE id > 10');

-- all or nothing
ALTER TABLE large ADD CONSTRAINT small CHECK (id < 30);
INSERT INTO client VALUES (5);
INSERT INTO invoice VALUES (30, 5);
SELECT attempt($$SELECT repl.refresh_group('sales')$$);
SELECT (SELECT count(*) FROM clients), (SELECT count(*) FROM invoices);
ALTER TABLE large DROP CONSTRAINT small;
SELECT sum(inserted) FROM repl.refresh_group('sales');

SELECT call, attempt('SELECT repl.' || call) FROM (VALUES
    ($$create_refresh_group('sales')$$), ($$create_refresh_group(NULL)$$), ($$create_refresh_group('')$$),
    ($$create_refresh_group('g', 'client')$$), ($$create_refresh_group('g', 'total')$$),
    ($$create_refresh_group('g', schedule => '10 minuts')$$), ($$create_refresh_group('g', schedule => 'adaptive')$$),
    ($$add_to_refresh_group('sales', 'total')$$), ($$add_to_refresh_group('sales', 'missing')$$),
    ($$add_to_refresh_group('g', 'total')$$), ($$remove_from_refresh_group('sales', 'total')$$),
    ($$alter_refresh_group('g', '1 hour')$$), ($$drop_refresh_group('g')$$), ($$refresh_group('g')$$),
    ($$refresh_group('sales', 'quick')$$), ($$refresh_dependent('missing')$$), ($$refresh_dependent(NULL)$$)) c (call);

-- refresh_dependent
INSERT INTO client VALUES (6);
INSERT INTO invoice VALUES (40, 1);
SELECT mview, same(mview) FROM repl.refresh_dependent('invoice') ORDER BY 1;
SELECT mview, staleness, lag > '0' FROM repl.mviews WHERE mview <> 'total'::regclass ORDER BY 1;
SELECT mview, method FROM repl.refresh_dependent('client, invoices', 'complete') ORDER BY 1;
SELECT count(*) FROM repl.refresh_dependent('large'::regclass);
CREATE VIEW hidden AS TABLE client;
SELECT repl.create_mview('indirect', 'SELECT count(*) FROM hidden');
SELECT mview FROM repl.refresh_dependent('client'::regclass) ORDER BY 1;

-- a schedule is a job, which first runs at next_date or else at the schedule's next time
SELECT repl.alter_refresh_group('sales', '0 3 * * *');
SELECT repl.create_mview('nightly', 'TABLE client', schedule => '1 day', next_date => '2100-01-01');
SELECT repl.alter_refresh_group('sales'), repl.alter_mview('nightly', 'fast');
SELECT j.schedule, j.next_date = repl.next_run('0 3 * * *') FROM repl.refresh_groups JOIN repl.jobs j USING (job);
SELECT job FROM repl.mviews WHERE mview = 'nightly'::regclass \gset
SELECT schedule, next_date FROM repl.jobs WHERE job = :job;
SELECT mview, schedule FROM repl.mviews ORDER BY 1;
SELECT repl.alter_job(:job, what => 'SELECT');
INSERT INTO client VALUES (7);
SELECT repl.run_job(job) FROM repl.jobs;
SELECT same('nightly'), same('clients');

-- the job goes with the schedule, the view or the group
\set jobs 'SELECT array_agg(schedule ORDER BY job) FROM repl.jobs'
SELECT repl.alter_mview('nightly', schedule => 'Continuous'), repl.alter_mview('indirect', schedule => '2 hours');
:jobs;
SELECT repl.alter_mview('nightly', schedule => '');
:jobs;
DROP TABLE indirect, large;
:jobs;
SELECT repl.remove_from_refresh_group('sales', 'clients');
:groups;
SELECT repl.remove_job(job) FROM repl.jobs;
:groups;
SELECT repl.alter_refresh_group('sales', '1 hour');
:jobs;
SELECT repl.drop_refresh_group('sales');
:jobs;
SELECT mview, refresh_group FROM repl.mviews ORDER BY 1;

-- only owners manage groups, and views are refreshed as their owners, who need no login
CREATE ROLE regress_repl_a;
SELECT repl.grant_access('regress_repl_a', 'user');
SET SESSION AUTHORIZATION regress_repl_a;
CREATE SEQUENCE calls;
SELECT repl.create_mview('who', $$SELECT current_user::text AS name, nextval('calls')$$, schedule => '1 hour');
SELECT call, attempt('SELECT repl.' || call) FROM (VALUES
    ($$create_refresh_group('mine', 'clients')$$), ($$add_to_refresh_group('"Other one"', 'who')$$),
    ($$remove_from_refresh_group('"Other one"', 'total')$$), ($$alter_refresh_group('"Other one"', '1 hour')$$),
    ($$drop_refresh_group('"Other one"')$$), ($$refresh_group('"Other one"')$$)) c (call);
SELECT repl.create_refresh_group('mine', 'who');
:groups;
RESET SESSION AUTHORIZATION;
SELECT mview FROM repl.refresh_group('mine');
TABLE who;
SELECT repl.run_job(job) FROM repl.jobs;
TABLE who;
SELECT repl.alter_mview('total', schedule => '1 hour');
SELECT job FROM repl.mviews WHERE mview = 'total'::regclass \gset
SET SESSION AUTHORIZATION regress_repl_a;
SELECT attempt(format('SELECT repl.scheduled_refresh(%s)', :job));

-- at its next run, the job follows its view to a new owner
RESET SESSION AUTHORIZATION;
GRANT SELECT ON invoice TO regress_repl_a;
ALTER TABLE total OWNER TO regress_repl_a;
SELECT repl.run_job(:job);
SELECT owner FROM repl.jobs WHERE job = :job;

\i :srcdir/sql/include/teardown.sql
