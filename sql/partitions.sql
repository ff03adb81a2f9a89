-- Partitioned and inherited tables at either end.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, g int, note text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
CREATE TABLE high (note text, gone int, g int, id int NOT NULL) PARTITION BY HASH (id);
ALTER TABLE high DROP gone;
CREATE TABLE high0 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE high1 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
INSERT INTO t SELECT g, g % 2, 'x' FROM generate_series(7, 12) g;

-- one view is partitioned another way, and one reads a single partition
CREATE TABLE parted (id int, g int, note text) PARTITION BY LIST (g);
CREATE TABLE even PARTITION OF parted FOR VALUES IN (0);
CREATE TABLE odd (note text, g int, id int);
ALTER TABLE parted ATTACH PARTITION odd FOR VALUES IN (1);
SELECT repl.create_mview('v', 'TABLE t', 'fast'), repl.create_mview('parted', 'TABLE t', build => 'prebuilt'),
       repl.create_mview('of_low', 'TABLE low', 'fast');
SELECT verify('parted', 'complete');

INSERT INTO low VALUES (1, 1, 'direct');
UPDATE high SET note = 'direct' WHERE id = 10;
SELECT verify();
-- a row moves at the master, and another in the view
UPDATE t SET id = 15 WHERE id = 7;
UPDATE t SET g = 1 WHERE id = 8;
SELECT verify();
CREATE TABLE later PARTITION OF t FOR VALUES FROM (20) TO (30);
INSERT INTO later VALUES (20, 0, 'later');
SELECT verify();

-- no partition of the view takes this row
INSERT INTO t VALUES (21, 2, 'homeless');
SELECT verify('parted');
CREATE TABLE rest PARTITION OF parted DEFAULT;
SELECT verify();
DELETE FROM odd;
DELETE FROM rest;
TRUNCATE rest;

-- rows that come or go without being written
TRUNCATE later;
SELECT verify('v');
SELECT verify('v', 'force');
ALTER TABLE t DETACH PARTITION high;
SELECT verify('v', 'force');
UPDATE high SET note = 'detached';
TRUNCATE high0;
SELECT verify('v');
ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
SELECT verify('v', 'force');
DELETE FROM high WHERE id = 15;
SELECT verify('v');
DROP TABLE high;
SELECT verify(method => 'force');
TRUNCATE t;
INSERT INTO t VALUES (1, 1, 'anew');
SELECT verify();

-- a parent's log does not see its inheritance children
CREATE TABLE base (id int PRIMARY KEY);
SELECT repl.create_mview('family', 'TABLE base', 'fast'), repl.create_mview('alone', 'SELECT * FROM ONLY base', 'fast');
CREATE TABLE heir () INHERITS (base);
INSERT INTO base VALUES (1);
INSERT INTO heir VALUES (1), (2);
SELECT verify('family');
SELECT verify('family', 'force');
SELECT verify('alone');
ALTER TABLE heir NO INHERIT base;
SELECT verify('family', 'force');

\i :srcdir/sql/include/teardown.sql
