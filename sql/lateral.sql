-- Fast refresh of LATERAL items and whole-row references.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE post (id int PRIMARY KEY, tags text[], j jsonb);
CREATE TABLE vote (post int, n int);
INSERT INTO post VALUES (1, '{b,a}', '{"x": 1}'), (2, '{}', '{}'), (3, NULL, NULL);
INSERT INTO vote VALUES (1, 1), (1, 1), (1, 5), (3, 2), (NULL, NULL);
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('tagged', 'SELECT tag, count(*) FROM post, unnest(tags) tag GROUP BY tag'),
    ('fields', 'SELECT id, key, value, i FROM post LEFT JOIN jsonb_each(j) WITH ORDINALITY e (key, value, i) ON true'),
    ('listed', 'SELECT x FROM vote, LATERAL (VALUES (post), (n)) v (x)'),
    ('summed', 'SELECT id, sum FROM post, LATERAL (SELECT sum(n) FROM vote WHERE post = id) s'),
    ('high', 'SELECT id, n FROM post LEFT JOIN LATERAL (SELECT DISTINCT n FROM vote WHERE post = id) s ON n > id'),
    ('chained', 'SELECT id, g, m FROM post JOIN LATERAL (SELECT max(n) AS m FROM vote WHERE post = id) s ON m > 1,
                 generate_series(id, m) g'),
    ('counted', 'SELECT id, count(v.*) FROM post LEFT JOIN vote v ON post = id GROUP BY id'),
    ('documents', 'SELECT to_jsonb(p) AS post, jsonb_agg(v ORDER BY n) AS votes
                   FROM post p LEFT JOIN vote v ON post = id GROUP BY 1'),
    ('rows', 'SELECT to_jsonb(vote) FROM vote')) v (name, query);
UPDATE post SET tags = '{a,a}', j = '{"y": 2, "z": 3}' WHERE id = 2;
SELECT follow();
DELETE FROM vote WHERE n = 5;
INSERT INTO vote VALUES (2, 4), (NULL, NULL);
SELECT follow();
UPDATE post SET id = 4, j = '{}' WHERE id = 1;
UPDATE vote SET post = 4, n = 6 WHERE post = 3;
SELECT follow();

-- a whole row changes with its table's columns
ALTER TABLE vote ADD weight int DEFAULT 1;
SELECT mview, method, same(mview) FROM repl.refresh('documents, rows, summed', 'force') ORDER BY 1;
UPDATE vote SET weight = 2 WHERE post = 2;
SELECT follow('documents, rows, summed');
ALTER TABLE vote RENAME weight TO mass;
SELECT mview, method, same(mview) FROM repl.refresh('documents, rows, summed', 'force') ORDER BY 1;

\i :srcdir/sql/include/teardown.sql
