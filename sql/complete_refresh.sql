-- Complete refresh of any query writes only the rows that differ.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE clients (id int PRIMARY KEY, name text);
CREATE TABLE invoices (id int PRIMARY KEY, client int, amount numeric, j json);
INSERT INTO clients VALUES (1, 'a'), (2, 'b'), (3, NULL);
INSERT INTO invoices VALUES (1, 1, 10, '1'), (2, 1, 10, '1'), (3, 2, 30, NULL), (4, NULL, 40, '[]');
CREATE VIEW plain AS SELECT client, j FROM invoices;
SELECT repl.create_log('clients'), repl.create_log('invoices');
SELECT repl.create_mview(name, query) FROM (VALUES
    ('keyed', 'TABLE invoices'),
    ('joined', 'SELECT name, amount, j FROM invoices i LEFT JOIN clients c ON c.id = i.client'),
    ('grouped', 'SELECT client, sum(amount), count(*) FROM invoices GROUP BY client'),
    ('ranked', 'SELECT id, rank() OVER (ORDER BY amount) FROM invoices'),
    ('limited', 'SELECT id FROM invoices ORDER BY amount DESC, id LIMIT 2'),
    ('united', 'SELECT id FROM clients UNION ALL SELECT client FROM invoices'),
    ('counted', 'WITH RECURSIVE r (n) AS (SELECT max(id) FROM invoices UNION SELECT n - 1 FROM r WHERE n > 1) TABLE r'),
    ('on_view', 'TABLE plain'),
    ('no_table', 'VALUES (1), (1), (NULL)')) v (name, query);

SELECT verify(method => 'complete');
UPDATE invoices SET client = 2 WHERE id = 1;
DELETE FROM clients WHERE id = 1;
UPDATE invoices SET amount = amount * 2 WHERE client IS NULL;
INSERT INTO invoices VALUES (5, 3, 50, '{}');
SELECT verify(method => 'complete');

-- untouched rows stay where they are
CREATE TABLE places AS SELECT id, ctid AS place FROM keyed;
UPDATE invoices SET j = '[ ]' WHERE id = 4;
SELECT verify('keyed', 'complete');
SELECT id FROM keyed JOIN places USING (id) WHERE keyed.ctid <> place;

-- damage is repaired
ALTER TABLE keyed DISABLE TRIGGER ALL;
DELETE FROM keyed WHERE id = 1;
UPDATE keyed SET amount = 0 WHERE id = 2;
INSERT INTO keyed VALUES (9);
SELECT verify('keyed', 'complete');

-- a reload
DELETE FROM invoices WHERE id = 2;
SELECT mview, method, inserted FROM repl.refresh('keyed, joined', 'complete', atomic => false);
SELECT same('keyed'), same('joined'), indexes('keyed');
TRUNCATE invoices;
BEGIN;
SELECT mview, method, inserted FROM repl.refresh('keyed', 'complete', atomic => false);
ROLLBACK;
SELECT count(*) FROM keyed;
SELECT verify(method => 'complete');

\i :srcdir/sql/include/teardown.sql
