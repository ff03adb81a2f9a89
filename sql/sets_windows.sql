-- Fast refresh of DISTINCT, set operations and window functions.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE a (k int, s text);
CREATE TABLE b (id int PRIMARY KEY, k bigint, s varchar(9));
INSERT INTO a VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, 'y'), (NULL, NULL), (NULL, NULL);
INSERT INTO b VALUES (1, 1, 'x'), (2, 3, 'z');
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('distincts', 'SELECT DISTINCT k, s FROM a'),
    ('latest', 'SELECT DISTINCT ON (k) id, s FROM b ORDER BY k, id DESC'),
    ('unions', 'SELECT k, s FROM a UNION SELECT k, s FROM b'),
    ('union_all', 'SELECT k, s FROM a UNION ALL SELECT k, s FROM b UNION ALL SELECT 0, NULL'),
    ('same_keys', 'SELECT id, k FROM b UNION ALL SELECT id, k FROM b WHERE k = 1'),
    ('intersects', 'SELECT k, s FROM a INTERSECT SELECT k, s FROM b'),
    ('intersect_all', 'SELECT k, s FROM a INTERSECT ALL SELECT k, s FROM b'),
    ('excepts', 'SELECT k, s FROM a EXCEPT SELECT k, s FROM b'),
    ('except_all', 'SELECT k, s FROM a EXCEPT ALL SELECT k, s FROM b'),
    ('mixed', '(SELECT k FROM a UNION SELECT id FROM b) EXCEPT ALL (SELECT k FROM b INTERSECT SELECT count(*) FROM a GROUP BY k)'),
    ('lax_arm', 'SELECT DISTINCT ON (coalesce(k, 1)) k FROM (SELECT k FROM a UNION ALL SELECT coalesce(id, 0) FROM b) u
                 ORDER BY coalesce(k, 1), k'),
    ('over_union', 'SELECT s, count(*) FROM (SELECT s FROM a UNION ALL SELECT DISTINCT s FROM b) u GROUP BY s')) v (name, query);
SELECT follow();

-- copies go one at a time
DELETE FROM a WHERE ctid = '(0,1)';
SELECT follow();
INSERT INTO b VALUES (3, 1, 'x');
SELECT follow();
DELETE FROM b WHERE id = 3;
DELETE FROM a WHERE ctid = '(0,2)';
SELECT follow();

-- NULLs match each other here
INSERT INTO b VALUES (4, NULL, NULL);
SELECT follow();

-- a row crosses from one side to the other; a row leaves both
DELETE FROM a WHERE k = 2;
INSERT INTO b VALUES (5, 2, 'y');
SELECT follow();
DELETE FROM a WHERE k = 1;
DELETE FROM b WHERE k = 1;
SELECT follow();
TRUNCATE b;
SELECT follow();
SELECT count(repl.drop_mview(mview)) FROM repl.mviews;

-- of values that are equal in another form, one that remains is shown
CREATE TABLE n (id int, n numeric);
INSERT INTO n VALUES (1, 1.0), (2, 1.00);
SELECT repl.create_mview('forms', 'SELECT DISTINCT n FROM n', 'fast'),
       repl.create_mview('union_forms', 'SELECT n FROM n UNION SELECT k FROM b', 'fast');
DELETE FROM n WHERE id = 1;
SELECT follow() !~ 'WRONG';
UPDATE n SET n = 1.000;
SELECT follow();
DROP TABLE forms, union_forms;

CREATE TABLE score (id int PRIMARY KEY, team int, day int, points int, j json,
                    f float8 GENERATED ALWAYS AS (points) STORED);
INSERT INTO score SELECT g, nullif(g % 3, 0), g / 4, g % 5, to_json(g) FROM generate_series(1, 12) g;
SELECT count(repl.create_mview(name, query, 'fast')) FROM (VALUES
    ('ranked', 'SELECT id, rank() OVER (PARTITION BY team ORDER BY points DESC) FROM score'),
    ('running', 'SELECT points, sum(points) OVER w, lag(j) OVER w FROM score
                 WINDOW w AS (PARTITION BY team ORDER BY id ROWS 1 PRECEDING)'),
    ('two_ways', 'SELECT id, avg(points) OVER (PARTITION BY team), count(*) OVER (PARTITION BY day) FROM score'),
    ('by_expression', 'SELECT id, 12 / count(*) OVER (PARTITION BY team, points % 2) AS share FROM score'),
    ('top_two', 'SELECT team, id FROM (SELECT *, row_number() OVER (PARTITION BY team ORDER BY points, id) FROM score) s
                 WHERE row_number <= 2'),
    ('of_groups', 'SELECT team, day, sum(sum(points)) OVER (PARTITION BY team ORDER BY day) FROM score GROUP BY team, day'),
    ('one_unused', 'SELECT n FROM (SELECT sum(points) OVER (PARTITION BY day), count(*) OVER (PARTITION BY team) AS n
                                  FROM score) s'),
    ('float_peers', 'SELECT sum(f) OVER (PARTITION BY team ORDER BY day) FROM score'),
    ('in_arm', 'SELECT team, f FROM score EXCEPT SELECT id, sum(f) OVER (PARTITION BY id ORDER BY team) FROM score'),
    ('of_join', 'SELECT score.id, max(points) OVER (PARTITION BY s) FROM score LEFT JOIN b ON k = team')) v (name, query);
UPDATE score SET points = 9 WHERE id = 1;
SELECT follow();

-- a row changes partition; the NULL partition; a partition comes, and another goes
UPDATE score SET team = 2 WHERE id = 4;
SELECT follow();
DELETE FROM score WHERE id = 6;
SELECT follow();
UPDATE score SET team = 5 WHERE team = 1;
SELECT follow();
INSERT INTO b VALUES (1, 5, 'p'), (2, 2, 'q'), (3, 2, 'q');
SELECT follow();
UPDATE b SET s = 'p' WHERE id = 2;
UPDATE score SET j = '[]', day = NULL WHERE id = 2;
SELECT follow();
SELECT count(repl.drop_mview(mview)) FROM repl.mviews;

-- ties fall one way or another, and may fall differently each time
SELECT repl.create_mview('tied', 'SELECT id, team, row_number() OVER (PARTITION BY team) FROM score', 'fast'),
       repl.create_mview('any_one', 'SELECT DISTINCT ON (team) id, team FROM score', 'fast'),
       repl.create_mview('first', 'SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY team) FROM score) s
                                   WHERE row_number = 1', 'fast');
CREATE VIEW plausible AS
SELECT same('tied', 'SELECT id, s.team, row_number() OVER (PARTITION BY s.team ORDER BY t.row_number)
                     FROM score s LEFT JOIN tied t USING (id)'),
       ARRAY(SELECT s.team FROM any_one LEFT JOIN score s USING (id) ORDER BY 1) AS any_one,
       ARRAY(SELECT coalesce(team, 0 * s.id) FROM first LEFT JOIN score s USING (id) ORDER BY 1) AS first;
UPDATE score SET points = 0 WHERE id < 6;
DELETE FROM score WHERE id IN (7, 8, 9);
SELECT method FROM repl.refresh('tied, any_one, first');
TABLE plausible;
CLUSTER score USING score_pkey;
DELETE FROM score WHERE id > 9 OR team = 5;
SELECT method FROM repl.refresh('tied, any_one, first');
TABLE plausible;

\i :srcdir/sql/include/teardown.sql
