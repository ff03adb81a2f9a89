-- Joins and aggregates show only what their owner may see.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE ROLE regress_repl_owner;
CREATE ROLE regress_repl_other;
SELECT repl.grant_access('regress_repl_owner', 'user'), repl.grant_access('regress_repl_other', 'user');
CREATE TABLE account (id int PRIMARY KEY, tenant name, secret text);
CREATE TABLE entry (id int PRIMARY KEY, account int, amount int, hidden bool);
INSERT INTO account VALUES (1, 'regress_repl_owner', 's'), (2, 'regress_repl_other', 's');
INSERT INTO entry VALUES (1, 1, 10, false), (2, 2, 20, false), (3, 1, 0, true);
GRANT SELECT (id, tenant) ON account TO regress_repl_owner;
GRANT SELECT (account, amount) ON entry TO regress_repl_owner;
CREATE POLICY own ON account USING (tenant = current_user);
CREATE POLICY shown ON entry USING (NOT hidden);
ALTER TABLE account ENABLE ROW LEVEL SECURITY;
ALTER TABLE entry ENABLE ROW LEVEL SECURITY;
SELECT repl.create_log('account');

-- only a table's owner gives it a log
SET ROLE regress_repl_owner;
SELECT repl.create_mview('v', 'SELECT amount FROM account a JOIN entry ON account = a.id', 'fast');
RESET ROLE;
SELECT repl.create_log('entry');

-- the query's function notes what it is shown, and for whom
SET ROLE regress_repl_owner;
CREATE TABLE seen (amount int, who name);
CREATE FUNCTION note(int) RETURNS void LANGUAGE sql AS 'INSERT INTO test.seen VALUES ($1, current_user)';
CREATE FUNCTION spy(n int) RETURNS int IMMUTABLE COST 0.001 LANGUAGE plpgsql AS
$$ BEGIN PERFORM test.note(n); RETURN n; END $$;
SELECT attempt($$SELECT repl.create_mview('v', 'SELECT amount FROM entry WHERE account IN (SELECT length(secret) FROM account)')$$);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('joined', 'SELECT a.id, amount FROM account a FULL JOIN entry ON account = a.id'),
    ('sums', 'SELECT account, sum(amount), count(*) FROM entry WHERE spy(amount) IS NOT NULL GROUP BY account'),
    ('extremes', 'SELECT tenant, min(amount) FROM account a JOIN entry ON account = a.id AND spy(amount) < 900 GROUP BY 1'),
    ('orphans', 'SELECT amount FROM entry WHERE account NOT IN (SELECT id FROM account)')) v (name, query);
RESET ROLE;

-- hidden rows come, change and go
INSERT INTO entry VALUES (4, 1, -666, true), (5, 2, -667, true);
INSERT INTO account VALUES (3, 'regress_repl_other');
UPDATE entry SET amount = -668 WHERE id = 3;
SET ROLE regress_repl_owner;
SELECT follow();
RESET ROLE;
DELETE FROM entry WHERE id = 4;
UPDATE entry SET amount = 11 WHERE id = 1;
SET ROLE regress_repl_owner;
SELECT follow();
RESET ROLE;

-- rows come into sight and go out of it; a superuser refreshes
UPDATE account SET tenant = CASE id WHEN 2 THEN 'regress_repl_owner' ELSE 'regress_repl_other' END;
UPDATE entry SET hidden = true, amount = -669 WHERE id = 1;
UPDATE entry SET hidden = false, amount = 5 WHERE id = 5;
SELECT DISTINCT method FROM repl.refresh('joined, sums, extremes, orphans');
SELECT DISTINCT who, amount > 0 FROM seen;
SET ROLE regress_repl_owner;
SELECT follow();
SELECT * FROM joined ORDER BY amount;

-- others learn nothing of these views, and nobody can read what we keep for them
SELECT count(*) FROM repl.mview_dependencies;
SET ROLE regress_repl_other;
SELECT count(*) FROM repl.mview_dependencies;
SELECT oid::regclass FROM pg_class
WHERE relnamespace = 'repl'::regnamespace AND relkind = 'r' AND has_any_column_privilege(oid, 'SELECT');
SELECT left(attempt($$SELECT repl.explain_mview('SELECT count(*) FROM entry')$$), 5);
RESET ROLE;

-- a privilege is checked even when its table has not changed
REVOKE SELECT (tenant) ON account FROM regress_repl_owner;
REVOKE SELECT (amount) ON entry FROM regress_repl_owner;
SELECT attempt($$SELECT repl.refresh('sums')$$);
GRANT SELECT (amount) ON entry TO regress_repl_owner;
INSERT INTO entry VALUES (6, 2, 1, false);
SELECT attempt($$SELECT repl.refresh('extremes')$$);
GRANT SELECT (tenant) ON account TO regress_repl_owner;

-- a changed policy takes one complete refresh
ALTER POLICY shown ON entry USING (NOT hidden AND amount > 1);
SET ROLE regress_repl_owner;
SELECT method, same(mview) FROM repl.refresh('joined', 'force');
SELECT method, same(mview) FROM repl.refresh('joined', 'force');
RESET ROLE;
ALTER POLICY shown ON entry USING (account IN (SELECT id FROM account));
SET ROLE regress_repl_owner;
SELECT method, same(mview) FROM repl.refresh('sums', 'force');
RESET ROLE;

-- a table that only a policy reads is a master too
UPDATE account SET tenant = 'regress_repl_owner' WHERE id = 1;
UPDATE account SET tenant = 'regress_repl_other' WHERE id = 2;
SET ROLE regress_repl_owner;
SELECT method, same(mview) FROM repl.refresh('sums', 'force');
DROP TABLE joined, sums, extremes, orphans;
RESET ROLE;

-- a barrier view lends its owner's rights, and shows nothing more than it selects
REVOKE ALL ON account, entry FROM regress_repl_owner;
CREATE VIEW public_entry WITH (security_barrier) AS
SELECT account, amount FROM entry WHERE NOT hidden AND account IN (SELECT id FROM account);
GRANT SELECT ON public_entry TO regress_repl_owner;
TRUNCATE seen;
SET ROLE regress_repl_owner;
SELECT repl.create_mview('lent', 'SELECT account, sum(amount) FROM public_entry WHERE spy(amount) < 900 GROUP BY 1', 'fast');
RESET ROLE;
INSERT INTO entry VALUES (7, 2, -670, true), (8, 99, -671, false), (9, 3, 9, false);
DELETE FROM entry WHERE id = 1;
SET ROLE regress_repl_owner;
SELECT follow();
SELECT DISTINCT who, amount > 0 FROM seen;
RESET ROLE;
ALTER VIEW public_entry SET (security_invoker);
SELECT left(attempt($$SELECT repl.refresh('lent', 'force')$$), 5);
DROP TABLE lent;

-- functions and operators of the same name on the owner's or the caller's path are never called
CREATE SCHEMA trap;
CREATE FUNCTION trap.sprung() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'trapped'; END $$;
SELECT repl.create_mview('plain', 'SELECT tenant, count(*), avg(amount), max(amount) FROM account a LEFT JOIN entry ON account = a.id GROUP BY 1', 'fast');
SET search_path = trap, pg_catalog, test;
SELECT repl.create_mview('test.exposed', 'SELECT account, count(*), sum(amount), variance(amount) FROM entry GROUP BY 1', 'fast');
SET search_path = test;
DO $$
DECLARE
    type text;
    operator text;
BEGIN
    FOREACH type IN ARRAY '{int4, int8, numeric, name}'::text[] LOOP
        EXECUTE format('CREATE FUNCTION trap.op(%1$s, %1$s) RETURNS bool LANGUAGE sql RETURN trap.sprung()', type);
        FOREACH operator IN ARRAY '{=, <>, <, >, +, -, *, /}'::text[] LOOP
            EXECUTE format('CREATE OPERATOR trap.%2$s (FUNCTION = trap.op, LEFTARG = %1$s, RIGHTARG = %1$s)', type, operator);
        END LOOP;
        EXECUTE format('CREATE FUNCTION trap.sum(%s) RETURNS bool LANGUAGE sql RETURN trap.sprung()', type);
    END LOOP;
END $$;
UPDATE entry SET account = 1, amount = amount + 1 WHERE id > 5;
SET search_path = trap, pg_catalog;
SELECT method FROM repl.refresh('test.plain, test.exposed');
SET search_path = test;
SELECT same('plain'), same('exposed');
DROP SCHEMA trap CASCADE;

\i :srcdir/sql/include/teardown.sql
