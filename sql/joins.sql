-- Fast refresh of joins.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE client (id int PRIMARY KEY, name text, boss int, unused text);
CREATE TABLE invoice (id int PRIMARY KEY, client int, agent int, amount int);
CREATE TABLE note (invoice int, body text);
INSERT INTO client VALUES (1, 'ann', NULL), (2, 'bob', 1), (3, 'cy', 1), (4, 'di', 3);
INSERT INTO invoice VALUES (10, 1, 2, 5), (11, 1, NULL, 5), (12, NULL, 3, 7), (13, 9, 9, 1), (14, 2, 1, 2);
INSERT INTO note VALUES (10, 'x'), (10, 'x'), (12, NULL), (NULL, 'lost'), (99, 'y');
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('keys', 'SELECT i.id, c.id AS client, name, amount FROM invoice i JOIN client c ON c.id = i.client'),
    ('no_keys', 'SELECT name, amount FROM invoice i, client c WHERE c.id = i.client'),
    ('bag', 'SELECT amount, body FROM invoice i JOIN note ON invoice = i.id'),
    ('self', 'SELECT a.name, b.name AS boss, c.name AS top
              FROM client a JOIN client b ON b.id = a.boss LEFT JOIN client c ON c.id = b.boss'),
    ('lefts', 'SELECT i.id, c.name, a.name AS agent
               FROM invoice i LEFT JOIN client c ON c.id = i.client LEFT JOIN client a ON a.id = i.agent'),
    ('rights', 'SELECT name, amount FROM invoice i RIGHT JOIN client c ON c.id = i.client AND amount > 2'),
    ('fulls', 'SELECT name, amount, body
               FROM client c FULL JOIN invoice i ON c.id = i.client FULL JOIN note ON invoice = i.id'),
    ('merged', 'SELECT invoice, amount, body FROM invoice i (invoice) FULL JOIN note USING (invoice)'),
    ('bushy', 'SELECT name, body FROM client c LEFT JOIN (invoice i JOIN note ON invoice = i.id) ON c.id = i.client'),
    ('anti', 'SELECT name FROM client c LEFT JOIN invoice i ON c.id = i.client WHERE i.id IS NULL'),
    ('lax', 'SELECT name, one, body FROM client c
             LEFT JOIN (SELECT *, 1 AS one FROM invoice) i ON c.id = i.client
             LEFT JOIN note ON invoice = coalesce(i.id, 99)'),
    ('theta', 'SELECT c.id, i.id AS invoice FROM client c LEFT JOIN invoice i ON amount < c.id OR agent = c.id'),
    ('product', 'SELECT name, body FROM client, note')) v (name, query);
SELECT follow();

UPDATE client SET unused = 'x';
SELECT follow();
UPDATE client SET name = 'anne' WHERE id = 1;
SELECT follow();

-- one join column is NULL and the other matches; the match goes and returns
DELETE FROM client WHERE id = 3;
SELECT follow();
INSERT INTO client VALUES (3, 'cy', 1);
SELECT follow();
SELECT * FROM lefts ORDER BY id;

-- a first match arrives, then a second; they leave one by one
INSERT INTO invoice VALUES (15, 4, NULL, 3);
SELECT follow();
INSERT INTO invoice VALUES (16, 4, NULL, 3);
SELECT follow();
DELETE FROM invoice WHERE id = 15;
SELECT follow();
DELETE FROM invoice WHERE id = 16;
SELECT follow();

-- all sides arrive at once, change at once and leave at once
INSERT INTO client VALUES (5, 'ed', 5);
INSERT INTO invoice VALUES (17, 5, 5, 9);
INSERT INTO note VALUES (17, 'new'), (17, 'new');
SELECT follow();
UPDATE client SET id = 6, boss = 6 WHERE id = 5;
UPDATE invoice SET id = 18, client = 6, agent = 6 WHERE id = 17;
UPDATE note SET invoice = 18 WHERE invoice = 17;
SELECT follow();
DELETE FROM client WHERE id = 6;
DELETE FROM invoice WHERE id = 18;
DELETE FROM note WHERE invoice = 18;
SELECT follow();

-- invoices move from one client to another, and the first is deleted; then three more cycles
UPDATE invoice SET client = 2 WHERE client = 1;
DELETE FROM client WHERE id = 1;
SELECT follow();
UPDATE invoice SET amount = amount + 1 WHERE client = 2;
SELECT follow();
INSERT INTO client VALUES (1, 'again');
SELECT follow();
UPDATE client SET name = 'rob' WHERE id = 2;
SELECT follow();

-- one of two equal rows; a change and its reverse
DELETE FROM note WHERE ctid = (SELECT min(ctid) FROM note WHERE invoice = 10);
SELECT follow();
UPDATE invoice SET client = client + 1;
UPDATE invoice SET client = client - 1;
SELECT follow();

-- TRUNCATE, alone and amid other changes
TRUNCATE note;
SELECT follow();
BEGIN;
INSERT INTO client VALUES (7, 'gone');
UPDATE invoice SET client = 7 WHERE id = 10;
TRUNCATE client;
INSERT INTO client VALUES (2, 'bea', 9), (9, 'ivy', 2);
INSERT INTO note VALUES (13, 'z');
COMMIT;
SELECT follow();

-- a refresh sees its transaction's writes, and loses nothing when it is rolled back
DELETE FROM invoice WHERE id = 11;
BEGIN;
UPDATE client SET name = 'never';
SELECT follow();
ROLLBACK;
BEGIN;
SELECT follow();
UPDATE invoice SET client = 9 WHERE id = 14;
SAVEPOINT s;
DELETE FROM client;
SELECT follow();
ROLLBACK TO s;
COMMIT;
SELECT follow();

-- with changes pending, columns that no view uses come, change and go
UPDATE client SET name = upper(name);
ALTER TABLE client ADD extra int DEFAULT 1;
ALTER TABLE client RENAME unused TO spare;
ALTER TABLE client ALTER spare TYPE varchar(9);
UPDATE client SET boss = NULL WHERE id = 9;
ALTER TABLE client DROP spare;
SELECT follow();

-- the old rows need not meet constraints that were added since
INSERT INTO note VALUES (13, 'twin'), (NULL, 'orphan');
SELECT follow();
DELETE FROM note WHERE body IN ('twin', 'orphan');
DELETE FROM invoice WHERE client IS NULL OR client NOT IN (SELECT id FROM client);
ALTER TABLE note ALTER invoice SET NOT NULL, ADD UNIQUE (invoice);
ALTER TABLE invoice ALTER client SET NOT NULL, ADD FOREIGN KEY (client) REFERENCES client ON DELETE CASCADE;
SELECT follow();

-- nor the new rows those that were dropped
ALTER TABLE note ALTER invoice DROP NOT NULL, DROP CONSTRAINT note_invoice_key;
INSERT INTO note VALUES (13, 'twin'), (NULL, 'orphan');
SELECT follow();

-- a change that one of the logs has missed
ALTER TABLE note DISABLE TRIGGER USER;
DELETE FROM note WHERE body = 'twin';
ALTER TABLE note ENABLE TRIGGER USER;
SELECT repl.create_log('note');
SELECT left(attempt($$SELECT repl.refresh('bag')$$), 5);
SELECT mview, method, same(mview) FROM repl.refresh('bag, keys', 'force') ORDER BY 1;
DELETE FROM client WHERE id = 9;
SELECT follow('bag, keys');
DROP TABLE keys, no_keys, bag, self, lefts, rights, fulls, merged, bushy, anti, lax, theta, product;

-- an expression never meets an old row together with a new one
CREATE TABLE a (id int PRIMARY KEY, x int);
CREATE TABLE b (id int PRIMARY KEY, y int);
INSERT INTO a VALUES (1, 1), (2, 2);
INSERT INTO b VALUES (1, 2), (2, 3), (3, 0);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('quotient', 'SELECT id, 60 / y AS q, 60 / (x - y) AS r FROM a JOIN b USING (id)'),
    ('outer_quotient', 'SELECT id, 60 / (x - y) AS r FROM a LEFT JOIN b USING (id)'),
    ('condition', 'SELECT id FROM a JOIN b USING (id) WHERE 60 / (x - y + a.id - b.id) < 0'),
    ('summed', 'SELECT sum(60 / (x - y)) FROM a JOIN b USING (id)')) v (name, query);
UPDATE a SET x = 2 WHERE id = 1;
UPDATE b SET y = 1 WHERE id = 1;
SELECT follow();
DELETE FROM a WHERE id = 2;
UPDATE b SET y = 0 WHERE id = 2;
INSERT INTO a VALUES (3, 1);
UPDATE b SET y = 5 WHERE id = 3;
SELECT follow();

-- but an error of the query itself is the refresh's, until the row is mended
UPDATE b SET y = 0 WHERE id = 3;
SELECT attempt($$SELECT repl.refresh('quotient')$$);
UPDATE b SET y = 4 WHERE id = 3;
SELECT follow();
DROP TABLE quotient, outer_quotient, condition, summed;

-- values without equality, TOASTed values, microseconds, and keys that are equal in another form
CREATE TABLE doc (id numeric PRIMARY KEY, j json, p point, body text, at timestamp);
CREATE TABLE tag (doc int8, label varchar(9), j json, list int[]);
ALTER TABLE doc ALTER body SET STORAGE external;
INSERT INTO doc SELECT g, '{}', point(g, g), repeat(g::text, 9000), '2020-01-01' FROM generate_series(1, 3) g;
INSERT INTO tag VALUES (1, 'a', '1', '{1}'), (1, 'a', '1', '{1}'), (2, 'b', NULL, '{NULL}');
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('shown', 'SELECT d.*, t.j AS tag, list FROM doc d LEFT JOIN tag t ON doc = id'),
    ('hidden', 'SELECT label, at FROM doc JOIN tag ON doc = id')) v (name, query);
UPDATE doc SET j = '{ }', p = point(1, 1.0000001) WHERE id = 1;
SELECT follow();
UPDATE doc SET at = at + interval '1 microsecond' WHERE id = 2;
SELECT follow();
UPDATE doc SET id = 1.00 WHERE id = 1;
SELECT follow();
UPDATE tag SET doc = 3, list = '[0:0]={1}' WHERE ctid = '(0,1)';
DELETE FROM doc WHERE id = 2;
VACUUM doc;
SELECT follow();
DROP TABLE shown, hidden;

-- partitions: one with its columns in another order, one made later, and a row that moves
CREATE TABLE parted (id int, x int) PARTITION BY RANGE (id);
CREATE TABLE low (gone int, x int, id int);
ALTER TABLE low DROP gone;
ALTER TABLE parted ATTACH PARTITION low FOR VALUES FROM (0) TO (3);
SELECT repl.create_mview('on_parted', 'SELECT id, x, y FROM parted FULL JOIN b USING (id)', 'fast');
CREATE TABLE high PARTITION OF parted DEFAULT;
INSERT INTO low (id, x) VALUES (1, 10), (2, 20);
INSERT INTO high VALUES (4, 40);
SELECT follow();
UPDATE parted SET id = 3 WHERE id = 2;
UPDATE b SET y = -y;
SELECT follow();
TRUNCATE parted;
SELECT follow();
DROP TABLE on_parted;

-- rows that are not a table's
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('listed', $$SELECT word, x FROM (VALUES (1, 'one'), (4, 'four'), (4, 'four')) v (id, word) LEFT JOIN a USING (id)$$),
    ('series', 'SELECT id, x FROM generate_series(1, 4) id FULL JOIN a USING (id)'),
    ('expanded', 'SELECT id, generate_series(1, x) AS i, unnest(ARRAY[y, y]) FROM a JOIN b USING (id)')) v (name, query);
INSERT INTO a VALUES (4, 1), (5, 1);
UPDATE a SET x = 3 WHERE id = 3;
SELECT follow();
DELETE FROM a WHERE id IN (1, 5);
SELECT follow();
DROP TABLE listed, series, expanded;

-- more changes than fit in memory
SET work_mem = 64;
SET maintenance_work_mem = 1024;
TRUNCATE a, b;
INSERT INTO a SELECT g, g % 5000 FROM generate_series(1, 30000) g;
INSERT INTO b SELECT g, g FROM generate_series(1, 4000) g;
SELECT repl.create_mview('large', $$SELECT a.id, y, repeat('x', a.id % 200) FROM a LEFT JOIN b ON b.id = x$$, 'fast');
UPDATE a SET x = x + 1 WHERE id % 4 > 0;
UPDATE b SET id = -id WHERE id % 3 = 0;
SELECT follow();

-- which does not keep a small change from being fast
UPDATE b SET y = 0 WHERE id = 1;
SELECT method, same(mview) FROM repl.refresh('large', 'force');

\i :srcdir/sql/include/teardown.sql
