-- Views that change with their masters, at commit.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE shop (id int PRIMARY KEY, region text, unused text);
CREATE TABLE sale (id int PRIMARY KEY, shop int REFERENCES shop ON DELETE CASCADE, qty int, unused text);
INSERT INTO shop VALUES (1, 'west'), (2, 'west'), (3, 'east');
INSERT INTO sale VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3);
CREATE VIEW outcome AS
SELECT coalesce(string_agg(mview || ' is ' || s, E'\n') FILTER (WHERE s <> 'equal'), count(*) || ' equal')
FROM repl.mviews, same(mview) s WHERE on_commit;

SELECT arguments, left(attempt(format('SELECT repl.create_mview(%s, on_commit => true)', arguments)), 5) FROM (VALUES
    ($$'v', 'TABLE sale', 'complete'$$), ($$'v', 'TABLE sale', 'never'$$),
    ($$'v', 'TABLE sale', schedule => '1 hour'$$),
    ($$'v', 'SELECT id, now() FROM sale'$$), ($$'v', 'SELECT id FROM sale LIMIT 1', 'fast'$$)) v (arguments);
SELECT count(*) FROM repl.logs;

SELECT count(repl.create_mview(name, query, on_commit => true)) FROM (VALUES
    ('large', 'SELECT id, qty FROM sale WHERE qty > 1'),
    ('regions', 'SELECT region, count(*), sum(qty) FROM sale JOIN shop s ON s.id = shop GROUP BY region'),
    ('best', 'SELECT s.id, max(qty) FROM shop s LEFT JOIN sale ON s.id = shop GROUP BY s.id')) v (name, query);
SELECT mview, method, on_commit, staleness FROM repl.mviews ORDER BY 1;
SELECT master FROM repl.logs ORDER BY 1;
SELECT possible FROM repl.explain_mview('regions') WHERE capability = 'on_commit';

INSERT INTO sale VALUES (4, 3, 4);
TABLE outcome;

-- the view changes at commit, in the writer's transaction
BEGIN;
UPDATE sale SET qty = 10 WHERE id = 1;
UPDATE shop SET region = 'north' WHERE id = 2;
SET CONSTRAINTS ALL IMMEDIATE;
SELECT * FROM regions ORDER BY region;
COMMIT;
SELECT * FROM regions ORDER BY region;
SELECT l.xmin = s.xmin FROM large l JOIN sale s USING (id) WHERE id = 1;
SELECT DISTINCT staleness FROM repl.mviews;
BEGIN;
DELETE FROM sale;
ROLLBACK;
TABLE outcome;

BEGIN;
INSERT INTO sale VALUES (5, 1, 5);
SAVEPOINT a;
DELETE FROM shop;
ROLLBACK TO a;
SAVEPOINT b;
UPDATE sale SET qty = 6 WHERE id = 5;
RELEASE b;
SELECT left(attempt('UPDATE sale SET qty = 1 / (id - 4)'), 5);
COMMIT;
TABLE outcome;

-- the transaction's first write is rolled back, and a later one is not
BEGIN;
SAVEPOINT a;
DELETE FROM sale;
ROLLBACK TO a;
UPDATE sale SET qty = 7 WHERE id = 5;
COMMIT AND CHAIN;
TABLE outcome;
UPDATE sale SET qty = 8 WHERE id = 5;
SET TRANSACTION READ ONLY;
COMMIT;
TABLE outcome;

-- every way of writing
COPY sale (id, shop, qty) FROM stdin;
6	2	6
7	\N	7
\.
MERGE INTO sale USING (VALUES (6), (8)) v (id) ON v.id = sale.id
WHEN MATCHED THEN UPDATE SET shop = 3 WHEN NOT MATCHED THEN INSERT VALUES (v.id, 2, 8);
INSERT INTO sale VALUES (8, 1, 1) ON CONFLICT (id) DO UPDATE SET qty = 9;
WITH s AS (INSERT INTO shop VALUES (4, 'south') RETURNING id) UPDATE sale SET shop = (TABLE s) WHERE id = 7;
DELETE FROM shop WHERE id = 1;
TABLE outcome;
SET session_replication_role = replica;
UPDATE sale SET qty = qty + 1;
RESET session_replication_role;
TABLE outcome;
DO $$
BEGIN
    FOR r IN 1..3 LOOP
        INSERT INTO sale VALUES (10 + r, 2, r);
        IF r = 2 THEN ROLLBACK; ELSE COMMIT; END IF;
        ASSERT (TABLE outcome) = '3 equal';
    END LOOP;
END $$;

-- what a deferred trigger or a held cursor writes at commit is included
CREATE TABLE request (id int);
CREATE FUNCTION sell(id int) RETURNS int LANGUAGE sql AS 'INSERT INTO test.sale VALUES (id, 3, id) RETURNING id';
CREATE FUNCTION sell() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM test.sell(NEW.id); RETURN NULL; END';
CREATE CONSTRAINT TRIGGER sell AFTER INSERT ON request INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION sell();
INSERT INTO request VALUES (20);
TABLE outcome;
DECLARE held CURSOR WITH HOLD FOR SELECT sell(21);
CLOSE held;
TABLE outcome;

-- an error in the view fails the commit, and the session carries on
ALTER TABLE regions ADD CONSTRAINT small CHECK (sum < 1000000);
\set VERBOSITY sqlstate
BEGIN;
INSERT INTO sale VALUES (30, 2, 1000000);
COMMIT;
\set VERBOSITY default
SELECT count(*) FROM sale WHERE id = 30;
INSERT INTO sale VALUES (30, 2, 1);
TABLE outcome;
SELECT left(attempt('DELETE FROM regions'), 5);

BEGIN;
INSERT INTO sale VALUES (31, 2, 1);
TRUNCATE shop CASCADE;
INSERT INTO shop VALUES (1, 'west'), (2, 'east'), (3, NULL);
INSERT INTO sale VALUES (1, 1, 5);
COMMIT;
TABLE outcome;
TRUNCATE sale;
TABLE outcome;

-- a transaction too large for memory, with a part rolled back
BEGIN;
SET LOCAL work_mem = 64;
SET LOCAL maintenance_work_mem = 1024;
INSERT INTO sale SELECT g, 1 + g % 3, g % 5 FROM generate_series(1, 30000) g;
SAVEPOINT s;
UPDATE sale SET qty = 0;
ROLLBACK TO s;
DELETE FROM sale WHERE id % 7 = 0;
COMMIT;
TABLE outcome;
DELETE FROM sale WHERE id > 9;
TABLE outcome;

-- a column that no view uses is not logged, and its writer does not touch the views
SELECT repl.create_mview('behind', 'SELECT id, qty FROM sale', 'fast');
SELECT pg_current_xact_id() AS before \gset
UPDATE sale SET unused = 'x';
UPDATE shop SET unused = 'x';
SELECT pending_changes FROM repl.log_readers WHERE mview ~ 'behind';
SELECT count(*) FROM regions WHERE age(xmin) <= age(:'before'::xid8::xid);

-- a view on demand shares the log
UPDATE sale SET qty = qty + 1;
SELECT follow();
DROP TABLE behind;

-- a refresh inside a writing transaction does not make the commit count anything twice
BEGIN;
UPDATE sale SET qty = qty + 1;
SELECT follow();
INSERT INTO sale VALUES (10, 1, 10);
SELECT method FROM repl.refresh('regions', 'complete');
INSERT INTO sale VALUES (11, 2, 11);
SAVEPOINT s;
SELECT follow();
ROLLBACK TO s;
COMMIT;
TABLE outcome;
SELECT follow();
BEGIN;
DELETE FROM sale WHERE id = 11;
SELECT method FROM repl.refresh('regions', 'complete', atomic => false);
DELETE FROM sale WHERE id = 10;
COMMIT;
TABLE outcome;

-- a view is created, changed or dropped between two writes
BEGIN;
UPDATE sale SET qty = qty + 1;
SELECT repl.create_mview('total', 'SELECT sum(qty) FROM sale', on_commit => true);
SELECT repl.alter_mview('large', query => 'SELECT s.id, qty, region FROM sale s JOIN shop ON shop.id = shop WHERE qty > 4');
DROP TABLE best;
UPDATE sale SET qty = qty + 1;
COMMIT;
TABLE outcome;
BEGIN;
SAVEPOINT s;
DROP TABLE total;
SELECT repl.create_mview('brief', 'SELECT count(*) FROM sale', on_commit => true);
DELETE FROM sale WHERE id = 1;
ROLLBACK TO s;
DELETE FROM sale WHERE id = 2;
COMMIT;
TABLE outcome;
UPDATE shop SET region = 'far' WHERE id = 1;
TABLE outcome;

-- switching off and on; what is pending is caught up
SELECT repl.alter_mview('total', on_commit => false);
UPDATE sale SET qty = 1;
SELECT on_commit, staleness FROM repl.mviews WHERE mview = 'total'::regclass;
SELECT follow('total');
UPDATE sale SET qty = 2;
SELECT repl.alter_mview('total', on_commit => true);
TABLE outcome;
UPDATE sale SET qty = 5;
TABLE outcome;
SELECT repl.create_mview('hourly', 'TABLE sale', schedule => '1 hour'),
       repl.create_mview('whole', 'SELECT count(*) FROM sale', 'complete'),
       repl.create_mview('few', 'SELECT id FROM sale LIMIT 1');
SELECT arguments, left(attempt(format('SELECT repl.alter_mview(%s)', arguments)), 5) FROM (VALUES
    ($$'total', 'complete'$$), ($$'total', 'never'$$), ($$'total', schedule => '1 hour'$$),
    ($$'total', query => 'SELECT random() FROM sale'$$),
    ($$'hourly', on_commit => true$$), ($$'whole', on_commit => true$$), ($$'few', on_commit => true$$),
    ($$'hourly', on_commit => true, schedule => ''$$), ($$'whole', 'fast', on_commit => true$$),
    ($$'total', 'complete', on_commit => false$$)) v (arguments);
DELETE FROM sale WHERE id = 3;
TABLE outcome;
DROP TABLE hourly, whole, few, total, large;

-- a deferred view is kept from its first refresh
SELECT repl.create_mview('later', 'SELECT shop, sum(qty) FROM sale GROUP BY shop', on_commit => true, build => 'deferred');
INSERT INTO sale VALUES (3, 1, 1);
SELECT count(*) FROM later;
SELECT method FROM repl.refresh('later');
INSERT INTO sale VALUES (2, 2, 2);
TABLE outcome;
DROP TABLE later;

-- DDL on a master, and on the view
BEGIN;
UPDATE sale SET qty = 3 WHERE id = 1;
ALTER TABLE sale ADD extra int DEFAULT 1, ALTER unused TYPE varchar(9);
ALTER TABLE regions RENAME sum TO quantity;
UPDATE sale SET qty = 4 WHERE id = 2;
ALTER TABLE sale DROP unused;
COMMIT;
TABLE outcome;
CREATE TABLE parted (id int, n int) PARTITION BY LIST (id);
SELECT repl.create_mview('parts', 'SELECT n, count(*) FROM parted GROUP BY n', on_commit => true);
CREATE TABLE one PARTITION OF parted FOR VALUES IN (1);
CREATE TABLE two (LIKE parted);
INSERT INTO one VALUES (1, 1), (1, 2);
INSERT INTO two VALUES (2, 2);
TABLE outcome;
ALTER TABLE parted ATTACH PARTITION two FOR VALUES IN (2);
TABLE outcome;
UPDATE parted SET id = 2, n = 3 WHERE n = 1;
TABLE outcome;
TRUNCATE one;
TABLE outcome;
ALTER TABLE parted DETACH PARTITION two;
TABLE outcome;

-- a plain view below is given another query, which reads another table and needs its log
CREATE VIEW chosen AS SELECT id FROM sale;
SELECT repl.create_mview('counted', 'SELECT count(*) FROM chosen', on_commit => true);
CREATE OR REPLACE VIEW chosen AS SELECT id FROM request;
SELECT repl.create_log('request');
CREATE OR REPLACE VIEW chosen AS SELECT id FROM request;
TABLE outcome;
INSERT INTO request VALUES (22);
TABLE outcome;
DROP TABLE counted;

-- a writer's settings do not show in the view, nor does its being read-only by the time it commits
SELECT repl.create_mview('quoted', $$SELECT format('%I', region), count(*) FROM shop WHERE region <> '' GROUP BY 1$$, on_commit => true);
SELECT FROM pg_sleep(1.1);
BEGIN;
SET LOCAL quote_all_identifiers = on;
INSERT INTO shop VALUES (9, 'plain');
SET TRANSACTION READ ONLY;
COMMIT;
TABLE outcome;
DELETE FROM shop WHERE id = 9;
DROP TABLE quoted;

-- an inheritance child's rows would be missed
\set VERBOSITY sqlstate
CREATE TABLE child () INHERITS (shop);
\set VERBOSITY default

-- a master can still be written when the view's query has gone with one of its columns
ALTER TABLE parted DROP n CASCADE;
INSERT INTO parted VALUES (1);
DROP TABLE parts;

-- a diamond; above it a view on demand, and above that one on commit again
SELECT count(repl.create_mview(name, query, 'fast', on_commit)) FROM (VALUES
    ('lines', 'SELECT region, qty FROM sale JOIN shop s ON s.id = shop', true),
    ('diamond', 'SELECT r.region, quantity, sum(qty) FROM regions r JOIN lines l ON l.region = r.region GROUP BY 1, 2', true),
    ('peak', 'SELECT max(sum), (SELECT count(*) FROM sale) FROM diamond', true),
    ('report', 'SELECT region, sum FROM diamond', false),
    ('summary', 'SELECT region, sum, count(id) FROM report LEFT JOIN shop USING (region) GROUP BY 1, 2', true)) v (name, query, on_commit);
ALTER TABLE diamond ADD CHECK (quantity = sum);
BEGIN;
UPDATE sale SET qty = qty * 2, shop = 1 + id % 2;
UPDATE shop SET region = 'near' WHERE id = 1;
COMMIT;
TABLE outcome;
SELECT * FROM summary ORDER BY region;
SELECT follow('report');
SELECT * FROM summary ORDER BY region;
TABLE outcome;

-- a lower view that is younger than the one above it
SELECT repl.create_mview('young', 'SELECT region, qty FROM sale JOIN shop s ON s.id = shop', on_commit => true);
SELECT repl.alter_mview('lines', query => 'TABLE young');
UPDATE sale SET qty = qty + 1;
TABLE outcome;

-- what a view's trigger writes to another view's master is included
CREATE TABLE audit (n numeric);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO test.audit VALUES (1); RETURN NULL; END';
SELECT repl.create_mview('audited', 'SELECT count(*) > 0 AS any FROM audit', on_commit => true);
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON peak FOR EACH ROW EXECUTE FUNCTION audit();
ALTER TABLE peak ENABLE ALWAYS TRIGGER audit;
INSERT INTO sale VALUES (40, 1, 40);
TABLE audited;

-- a trigger that keeps changing its own view's master is stopped
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON audited FOR EACH ROW EXECUTE FUNCTION audit();
SELECT repl.alter_mview('audited', query => 'SELECT count(*) FROM audit');
ALTER TABLE audited ENABLE ALWAYS TRIGGER audit;
\set VERBOSITY sqlstate
INSERT INTO audit VALUES (1);
\set VERBOSITY default
SELECT count(repl.drop_mview(name))
FROM unnest('{audited, summary, report, peak, diamond, lines, young}'::text[]) name;

-- writes that a log has missed are made good at the next commit that is recorded
ALTER TABLE sale DISABLE TRIGGER USER;
UPDATE sale SET qty = qty + 1;
UPDATE shop SET region = 'west' WHERE id = 1;
TABLE outcome;
SELECT severity, object FROM repl.health;
SELECT repl.create_log('sale');
INSERT INTO sale VALUES (41, 1, 41);
TABLE outcome;

-- a view keeps its logs
SELECT left(attempt('SELECT repl.drop_log_reader(reader) FROM repl.log_readers'), 5);
SELECT attempt($$SELECT repl.drop_log('sale')$$);
INSERT INTO sale VALUES (43, 1, 43);
TABLE outcome;
SELECT object FROM repl.health;
DROP TABLE regions;
INSERT INTO sale VALUES (44, 1, 44);

-- logs that only such views read stay small
CREATE TABLE hot (id int PRIMARY KEY, note text);
INSERT INTO hot VALUES (1, '');
SELECT repl.create_mview('lengths', 'SELECT sum(length(note)) FROM hot', on_commit => true);
SET synchronous_commit = off;
DO $$
BEGIN
    FOR i IN 1..2000 LOOP
        UPDATE hot SET note = (SELECT string_agg(md5((i * g)::text), '') FROM generate_series(1, 100 + i % 2) g);
        COMMIT;
    END LOOP;
END $$;
SELECT bytes < 4000000 FROM repl.logs WHERE master = 'hot'::regclass;
TABLE outcome;

\i :srcdir/sql/include/teardown.sql
