-- Queries that a fast refresh could easily get wrong.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

-- a publication of all tables includes ours
SET client_min_messages = error;
CREATE PUBLICATION everything FOR ALL TABLES;
SET client_min_messages = warning;

CREATE TABLE t (id int PRIMARY KEY, g int, tags text[], j jsonb, txt text, pad bpchar);
CREATE TABLE u (g int PRIMARY KEY);
CREATE FUNCTION digits(s text) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN s ~ '^[0-9]+$'; END $$;
INSERT INTO t VALUES (1, 1, '{zebra,apple,mango}', '{"a": 1}', '12', 'a  '), (2, 1, '{}', '{}', 'x', 'b');
INSERT INTO u VALUES (1), (2);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('array_order', $$SELECT id, ARRAY(SELECT upper(x) FROM unnest(tags) x), (SELECT string_agg(x, ',') FROM unnest(tags) x) FROM t$$),
    ('record_field', 'SELECT id, (r).key FROM (SELECT id, jsonb_each(j) AS r FROM t) s'),
    ('untyped_literal', $$SELECT g, o ? 'k' AS has FROM u JOIN (SELECT g, jsonb_object_agg('k', id) AS o FROM t GROUP BY g) s USING (g)$$),
    ('padding', 'SELECT t.id, pad, count(*) FROM t JOIN u USING (g) GROUP BY t.id'),
    ('fenced', 'WITH x AS MATERIALIZED (SELECT * FROM t WHERE digits(txt)) SELECT g, count(*) FROM x WHERE txt::int > 5 GROUP BY g'),
    ('median', 'SELECT g, percentile_cont(0.5) WITHIN GROUP (ORDER BY id) FROM t GROUP BY ROLLUP (g)'),
    ('limit_one', 'SELECT g FROM u WHERE EXISTS (SELECT 1 FROM t WHERE t.g = u.g LIMIT 1)')) v (name, query);
SELECT follow();
INSERT INTO t VALUES (3, 2, '{c,a,b}', '{"b": 2, "c": 3}', 'y', 'c'), (4, 2, NULL, NULL, '7', NULL);
SELECT follow();
UPDATE t SET pad = 'a' WHERE id = 1;
SELECT follow();
DELETE FROM t WHERE id < 4;
SELECT follow();
SELECT count(repl.drop_mview(mview)) FROM repl.mviews;
DROP PUBLICATION everything;

-- a direct argument is NULL in the grouping sets that leave it out
SELECT repl.create_mview('ranks', 'SELECT g, rank(g) WITHIN GROUP (ORDER BY id) FROM t GROUP BY ROLLUP (g)');
INSERT INTO t (id, g) VALUES (1, 5), (2, 3);
SELECT same(mview) FROM repl.refresh('ranks');
DELETE FROM t;
SELECT same(mview) FROM repl.refresh('ranks');
DROP TABLE ranks;

-- the standard's JSON aggregates, where the server has them
SELECT repl.create_mview('arrays', format('SELECT g, %s(id ORDER BY id)::text FROM t GROUP BY g',
    CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'json_arrayagg' ELSE 'json_agg' END));
INSERT INTO t (id, g) VALUES (1, 5), (2, 5);
SELECT same(mview) FROM repl.refresh('arrays');
DROP TABLE arrays;

-- two timestamps equal one instant when the clocks go forward
SET TimeZone = 'Europe/Berlin';
CREATE TABLE wall (at timestamp);
CREATE TABLE instant (at timestamptz);
INSERT INTO instant VALUES ('2021-03-28 03:30');
SELECT repl.create_mview('met', 'SELECT * FROM instant i WHERE EXISTS (SELECT FROM wall w WHERE w.at = i.at)', 'fast');
INSERT INTO wall VALUES ('2021-03-28 02:30'), ('2021-03-28 03:30');
SELECT follow();
DROP TABLE met;

-- a recomputed group shows the form of its key, and its rows change places
CREATE TABLE f (id int PRIMARY KEY, k numeric, x int);
INSERT INTO f VALUES (1, 1.0, 1), (2, 1.00, 2);
SELECT repl.create_mview('forms', 'SELECT count(DISTINCT x), k::text FROM f GROUP BY f.k');
UPDATE f SET x = 5 WHERE id = 1;
UPDATE f SET x = 1 WHERE id = 1;
SELECT count(*) FROM repl.refresh('forms');
DELETE FROM f WHERE id = 1;
SELECT same(mview) FROM repl.refresh('forms');
DROP TABLE forms;

-- a value cancels its compressed copy, or else old and new rows would meet
CREATE TABLE a (id int PRIMARY KEY, x int, big text);
CREATE TABLE b (id int PRIMARY KEY, y int);
INSERT INTO a VALUES (1, 1, repeat('x', 9000));
INSERT INTO b VALUES (1, 2);
SELECT repl.create_mview('toasted', 'SELECT big, 60 / (x - y) AS q FROM (SELECT * FROM a WHERE id IN (TABLE u)) a
                                     JOIN (SELECT id, max(y) AS y FROM b GROUP BY id) b USING (id)', 'fast');
UPDATE a SET x = 2;
UPDATE b SET y = 1;
SELECT follow();
DROP TABLE toasted;

-- an aggregate, a function's function or a type's field is changed
CREATE AGGREGATE total(int) (SFUNC = int4pl, STYPE = int, INITCOND = 0);
CREATE FUNCTION inside(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 + 1;
CREATE FUNCTION outside(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN inside($1);
CREATE FUNCTION opaque(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN test.inside($1); END';
CREATE TYPE spot AS (x int);
ALTER TABLE b ADD spot spot DEFAULT ROW(1);
SELECT count(repl.create_mview(name, query)) FROM (VALUES
    ('totalled', 'SELECT total(id) FROM t'),
    ('called', 'SELECT outside(y) FROM a JOIN b USING (id)'),
    ('unseen', 'SELECT opaque(y) FROM a JOIN b USING (id)'),
    ('fields', 'SELECT to_jsonb(spot) FROM a JOIN b USING (id)')) v (name, query);
CREATE OR REPLACE AGGREGATE total(int) (SFUNC = int4pl, STYPE = int, INITCOND = 100);
CREATE OR REPLACE FUNCTION inside(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 + 100;
ALTER TYPE spot RENAME ATTRIBUTE x TO z;
SELECT mview, method, same(mview) FROM repl.refresh('totalled, called, fields') ORDER BY 1;
CREATE OR REPLACE AGGREGATE total(int) (SFUNC = int4larger, STYPE = int, INITCOND = 100);
SELECT method, same(mview) FROM repl.refresh('totalled');

-- a change that could not be seen shows as a missing row, which "force" mends
UPDATE b SET y = 7;
SELECT attempt($$SELECT repl.refresh('unseen', 'fast')$$) <> 'ok';
SELECT method, same(mview), reason FROM repl.refresh('unseen');

-- a subquery that is tied to the one around it touches only the rows that that one reaches
CREATE TABLE buyer AS SELECT generate_series(1, 50) AS id;
CREATE TABLE deal AS SELECT n AS id, 1 + n % 50 AS buyer FROM generate_series(1, 100) n;
CREATE TABLE part AS SELECT n AS deal, n % 7 AS size FROM generate_series(1, 100) n;
CREATE SEQUENCE looks;
CREATE FUNCTION look(n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS
$$ BEGIN PERFORM nextval('test.looks'); RETURN n; END $$;
SELECT repl.create_mview('reach', $$
    SELECT id, look((SELECT count(*) FROM deal d WHERE d.buyer = b.id
                     AND EXISTS (SELECT FROM part WHERE deal = d.id AND size > b.id % 7)))
    FROM buyer b$$, 'fast');
UPDATE part SET size = 9 WHERE deal = 7;
ALTER SEQUENCE looks RESTART;
SELECT method, inserted, deleted FROM repl.refresh('reach');
SELECT last_value AS looks FROM looks;
SELECT same('reach');

-- advice covers expressions, and ends once it is taken
CREATE TABLE mail (address text);
SELECT repl.create_log('mail');
\set twins 'SELECT count(*) FROM mail a JOIN mail b ON lower(a.address) = lower(b.address)'
SELECT substring(detail FROM 'CREATE.*') FROM repl.explain_mview(:'twins') WHERE capability = 'fast';
CREATE INDEX ON mail (lower(address));
SELECT substring(detail FROM 'CREATE.*') FROM repl.explain_mview(:'twins') WHERE capability = 'fast';

-- an aggregate of the subquery around it is nothing to join on
SELECT repl.create_mview('outer_max', $$
    SELECT id, (SELECT (SELECT count(*) FROM part WHERE deal = max(d.id)) FROM deal d WHERE d.buyer = b.id)
    FROM buyer b$$, 'fast');
INSERT INTO part VALUES (99, 1);
SELECT verify('outer_max');

-- a row that went is filtered before its join key is computed
CREATE TABLE month AS SELECT n AS id, n > 0 AS ok, n AS year FROM generate_series(0, 3000) n;
CREATE TABLE event AS SELECT make_date(5, 1, 1) AS day;
CREATE INDEX ON month (make_date(year, 1, 1)) WHERE ok;
ANALYZE month, event;
SELECT repl.create_mview('dated', 'SELECT id FROM event JOIN month ON make_date(year, 1, 1) = day WHERE ok', 'fast');
DELETE FROM month WHERE id IN (0, 5);
UPDATE event SET day = make_date(6, 1, 1);
SELECT verify('dated');

-- a policy may use the whole row, and guard a cast
CREATE ROLE regress_repl_tenant;
SELECT repl.grant_access('regress_repl_tenant', 'user');
CREATE TABLE held (id int, tenant int);
CREATE POLICY whole ON held USING (held IS NOT NULL AND tenant = CASE
    WHEN current_setting('app.t') <> '' THEN current_setting('app.t')::int ELSE 1 END);
ALTER TABLE held ENABLE ROW LEVEL SECURITY;
GRANT SELECT ON held TO regress_repl_tenant;
SELECT repl.create_log('held');
SET app.t = '';
SET ROLE regress_repl_tenant;
SELECT repl.create_mview('of_tenant', 'SELECT to_jsonb(held) FROM held', 'fast');
RESET ROLE;
INSERT INTO held VALUES (1, 1), (2, 2), (NULL, 1);
SELECT method FROM repl.refresh('of_tenant');
TABLE of_tenant;

-- the usual policy of membership
CREATE ROLE regress_repl_member;
SELECT repl.grant_access('regress_repl_member', 'user');
CREATE TABLE member (who name, g int);
CREATE POLICY own ON t USING (g IN (SELECT g FROM member WHERE who = current_user));
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
GRANT SELECT ON t, member TO regress_repl_member;
SELECT repl.create_log('member');
SET ROLE regress_repl_member;
SELECT repl.create_mview('mine', 'SELECT g, count(*) FROM t GROUP BY g', 'fast');
RESET ROLE;
INSERT INTO member VALUES ('regress_repl_member', 5), ('other', 6);
INSERT INTO t (id, g) VALUES (3, 6);
SELECT method FROM repl.refresh('mine');
TABLE mine;

\i :srcdir/sql/include/teardown.sql
