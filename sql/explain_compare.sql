-- explain_mview() and compare().
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, n int, at timestamptz, j json);
CREATE TABLE unlogged (id int);
CREATE VIEW plain AS TABLE t;
INSERT INTO t SELECT g, g % 2, NULL, '[1]' FROM generate_series(1, 4) g;
SELECT repl.create_mview('keyed', 'SELECT id, n, j FROM t', 'fast'), repl.create_mview('keyless', 'SELECT n FROM t');

SELECT capability, possible FROM repl.explain_mview('keyed'::regclass);
SELECT query, possible, detail FROM (VALUES
    ('keyed'),
    ('keyless'),
    ('SELECT id, n + 1 AS m FROM t WHERE n IN (1, 2) ORDER BY n'),
    ('TABLE unlogged'),
    ('TABLE plain'),
    ('SELECT 1'),
    ('SELECT id, random() FROM t'),
    ('SELECT id FROM t WHERE at > now()'),
    ('SELECT id, current_date FROM t'),
    ('SELECT at::date FROM t'),
    ('SELECT ctid AS place FROM t'),
    ('SELECT t FROM t'),
    ('SELECT generate_series(1, n) FROM t'),
    ('SELECT DISTINCT n FROM t'),
    ('SELECT count(*) FROM t'),
    ('SELECT n FROM t GROUP BY n'),
    ('SELECT rank() OVER (ORDER BY n) FROM t'),
    ('SELECT id FROM t LIMIT 1'),
    ('SELECT id FROM t OFFSET 1'),
    ('SELECT id FROM t TABLESAMPLE bernoulli (50)'),
    ('SELECT id FROM t WHERE n IN (SELECT id FROM t)'),
    ('SELECT a.id FROM t a JOIN t b ON a.n = b.id'),
    ('SELECT id FROM t UNION ALL SELECT n FROM t')) q (query), repl.explain_mview(query)
WHERE capability = 'fast';
SELECT repl.explain_mview('missing');
SELECT repl.explain_mview('t');
SELECT (SELECT count(*) FROM repl.logs), (SELECT count(*) FROM repl.log_readers);

SELECT count(*) FROM repl.compare('keyed');
INSERT INTO t VALUES (5, 1), (6, 1);
UPDATE t SET j = '[2]' WHERE id = 1;
DELETE FROM t WHERE id = 2;
SELECT * FROM repl.compare('keyed') ORDER BY key;
SELECT * FROM repl.compare('keyless') ORDER BY 1;

-- comparing changes nothing
SELECT verify();
SELECT count(*) FROM repl.compare('keyed');
SELECT repl.compare('t');
SELECT attempt($$SELECT repl.compare('keyed', 'hq')$$);

\i :srcdir/sql/include/teardown.sql
