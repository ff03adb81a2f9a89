-- Fast refresh of one table: keys, filters, expressions and awkward values.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (a text, b int, n numeric, doc text, j json, p point,
                twice numeric GENERATED ALWAYS AS (n * 2) STORED, PRIMARY KEY (b, a));
ALTER TABLE t ALTER doc SET STORAGE external;
INSERT INTO t SELECT 'k' || g % 2, g, g, repeat(g::text, 10000), '{}', point(g, g) FROM generate_series(1, 6) g;
SELECT repl.create_mview(name, query, 'fast') FROM (VALUES
    ('whole', 'SELECT * FROM t'),
    ('filtered', 'SELECT a AS x, b AS y, doc, j FROM t WHERE n > 3'),
    ('computed', $$SELECT b, a, length(doc) + twice AS size, CASE WHEN n IS NULL THEN 'none' END AS c FROM t$$),
    ('half_key', 'SELECT a, j, p FROM t WHERE n <> 2'),
    ('constant', 'SELECT 1 AS one FROM t')) v (name, query);
SELECT mview, indexes(mview) FROM repl.mviews ORDER BY 1;

-- rows enter and leave; the TOASTed value is not part of the update
UPDATE t SET n = 7 - n WHERE b IN (1, 6);
SELECT verify();
UPDATE t SET n = NULL WHERE b = 5;
SELECT verify();
UPDATE t SET doc = doc || 'x' WHERE b = 4;
SELECT verify();

-- equal, but not the same
UPDATE t SET n = 4.00 WHERE b = 4;
UPDATE t SET j = '{ }', p = point(1, 1.0000001) WHERE b = 1;
SELECT verify();

-- a key changes; two swap; one is deleted and used again
UPDATE t SET a = 'new' WHERE b = 4;
SELECT verify();
UPDATE t SET b = -b WHERE b IN (1, 3);
UPDATE t SET b = 4 + b WHERE b < 0;
SELECT verify();
DELETE FROM t WHERE b = 6;
INSERT INTO t VALUES ('k0', 6, 60);
SELECT verify();
DROP TABLE whole, filtered, computed, half_key, constant;

-- no key: duplicates and NULLs count
CREATE TABLE bag (n int, j json);
INSERT INTO bag VALUES (1, '1'), (1, '1'), (1, '1'), (NULL, NULL), (NULL, NULL);
SELECT repl.create_mview('of_bag', 'TABLE bag', 'fast');
DELETE FROM bag WHERE ctid IN ('(0,1)', '(0,4)');
SELECT verify();
UPDATE bag SET n = NULL, j = NULL WHERE ctid = '(0,2)';
INSERT INTO bag TABLE bag;
SELECT verify();

-- a deferrable key is briefly not unique
CREATE TABLE shifty (id int PRIMARY KEY DEFERRABLE, n int);
INSERT INTO shifty VALUES (1, 1), (2, 2), (3, 3);
SELECT repl.create_mview('of_shifty', 'TABLE shifty', 'fast');
UPDATE shifty SET id = id + 1;
SELECT verify('of_shifty');

-- keys that are equal in another form
CREATE TABLE scaled (id numeric PRIMARY KEY, n int);
INSERT INTO scaled VALUES (1.0, 1), (2.0, 2);
SELECT repl.create_mview('of_scaled', 'TABLE scaled', 'fast');
UPDATE scaled SET id = 1.00 WHERE id = 1;
DELETE FROM scaled WHERE id = 2;
INSERT INTO scaled VALUES (2.000, 3);
SELECT verify('of_scaled');

-- an expression is never run on a value that came and went, or that the filter excludes
CREATE TABLE divisors (id int PRIMARY KEY, n int);
SELECT repl.create_mview('quotients', 'SELECT id, 10 / n AS q FROM divisors', 'fast'),
       repl.create_mview('guarded', 'SELECT 10 / (n - 1) AS q FROM divisors WHERE n <> 1', 'fast');
INSERT INTO divisors VALUES (1, 0), (2, 1);
UPDATE divisors SET n = 5 WHERE n = 0;
SELECT verify('quotients, guarded');

-- a column added with a default is not stored in older rows
ALTER TABLE divisors ADD d int DEFAULT 7;
SELECT repl.create_mview('defaulted', 'SELECT n, d FROM divisors', 'fast');
DELETE FROM divisors WHERE id = 1;
SELECT verify('defaulted');

\i :srcdir/sql/include/teardown.sql
