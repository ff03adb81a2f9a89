-- Unusual schemas and callers that must not make a view wrong.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

-- a trigger function that keeps a cache between calls
CREATE TABLE t (id int PRIMARY KEY, x int);
SELECT repl.create_mview('v', 'TABLE t', 'fast');
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = test
    AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER early BEFORE INSERT ON v FOR EACH ROW EXECUTE FUNCTION pass();
CREATE TRIGGER late AFTER INSERT ON v FOR EACH ROW EXECUTE FUNCTION pass();
ALTER TABLE v ENABLE ALWAYS TRIGGER early, ENABLE REPLICA TRIGGER late;
INSERT INTO t SELECT g, g FROM generate_series(1, 3000) g;
SELECT verify();

-- a column of the view dropped and added again
ALTER TABLE v DROP x;
ALTER TABLE v ADD x int;
SELECT verify('v', 'force');

-- a renamed capture trigger neither records twice nor hides a gap
SELECT repl.create_mview('bag', 'SELECT x FROM t');
ALTER TRIGGER repl_log_1 ON t RENAME TO aside;
DELETE FROM t WHERE id > 2;
ALTER TRIGGER aside ON t RENAME TO repl_log_1;
SELECT verify('v, bag', 'force');
ALTER TRIGGER repl_log_1 ON t RENAME TO aside;
SELECT repl.create_log('t');
SELECT verify('v, bag', 'complete');
INSERT INTO t VALUES (3, 3);
SELECT verify('v, bag');

-- a refresh between a foreign key's action and its capture
CREATE TABLE child (parent int REFERENCES t ON UPDATE CASCADE);
INSERT INTO child VALUES (1);
SELECT repl.create_mview('children', 'TABLE child', 'fast');
CREATE FUNCTION refresh_children() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING '%', (SELECT verify('children', 'force'));
    RETURN NULL;
END
$$;
CREATE TRIGGER refresh AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION refresh_children();
UPDATE t SET id = 9 WHERE id = 1;
SELECT verify('children', 'force');
SELECT verify('children');

-- an index for which different keys are equal
CREATE TABLE prices (price numeric PRIMARY KEY, n int);
CREATE FUNCTION rough_cmp(numeric, numeric) RETURNS int IMMUTABLE LANGUAGE sql
    RETURN numeric_cmp(trunc($1), trunc($2));
CREATE FUNCTION rough_eq(numeric, numeric) RETURNS bool IMMUTABLE LANGUAGE sql
    RETURN trunc($1) = trunc($2);
CREATE OPERATOR ~= (LEFTARG = numeric, RIGHTARG = numeric, FUNCTION = rough_eq);
CREATE OPERATOR CLASS rough FOR TYPE numeric USING btree AS OPERATOR 3 ~=, FUNCTION 1 rough_cmp;
CREATE TABLE rough_prices (LIKE prices);
CREATE INDEX ON rough_prices (price rough);
INSERT INTO prices VALUES (1.1, 0), (1.2, 0);
SELECT repl.create_mview('rough_prices', 'TABLE prices', 'fast', build => 'prebuilt');
SELECT verify('rough_prices', 'force');
UPDATE prices SET n = 1 WHERE price = 1.2;
SELECT verify('rough_prices');

-- values that a domain would not take now
CREATE DOMAIN amount AS int NOT NULL;
CREATE TABLE amounts (a amount);
INSERT INTO amounts VALUES (-1);
SELECT repl.create_mview('outer_join', 'SELECT a FROM (SELECT 1) one LEFT JOIN amounts ON false');
SELECT same('outer_join');
SELECT repl.create_mview('all_amounts', 'TABLE amounts', 'fast');
ALTER DOMAIN amount ADD CHECK (VALUE > 0) NOT VALID;
UPDATE amounts SET a = 1;
SELECT verify('all_amounts');

-- refresh() without a list notices a changed view
CREATE VIEW cheap AS SELECT * FROM prices WHERE price < 1.2;
SELECT repl.create_mview('over_view', 'TABLE cheap');
SELECT count(*) FROM repl.refresh() WHERE mview = 'over_view'::regclass;
CREATE OR REPLACE VIEW cheap AS SELECT * FROM prices WHERE price < 2;
SELECT method, inserted FROM repl.refresh() WHERE mview = 'over_view'::regclass;

\i :srcdir/sql/include/teardown.sql
