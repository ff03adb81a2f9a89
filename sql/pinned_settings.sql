-- Functions that depend on the time zone or on output styles are fast, because a refresh pins those.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, at timestamptz, span interval, f float8, b bytea);
CREATE PROCEDURE add(first int) LANGUAGE sql AS $$
    INSERT INTO t SELECT g, timestamptz '2020-03-07 00:00+00' + g * interval '5 hours', make_interval(days => g % 2, hours => -1),
                         g / 7.0, int4send(g)
    FROM generate_series(first, first + 9) g
$$;
CALL add(1);
SET TimeZone = 'America/New_York';
SELECT count(repl.create_mview(name || suffix, query, 'fast', on_commit)) FROM (VALUES
    ('days', 'SELECT at::date, count(*) FROM t GROUP BY 1'),
    ('months', $$SELECT to_char(at, 'YYYY-MM-DD'), max(extract(hour FROM at)) FROM t GROUP BY 1$$),
    ('next_day', $$SELECT a.id, b.id AS next FROM t a LEFT JOIN t b ON date_trunc('day', b.at) = date_trunc('day', a.at + '1 day')$$),
    ('texts', $$SELECT concat(at, span, f, b), at::text, to_json(span) FROM t$$),
    ('lists', 'SELECT span::text, json_agg(ROW(at, f, b) ORDER BY id) FROM t GROUP BY 1')) v (name, query),
    (VALUES ('', false), ('_on_commit', true)) w (suffix, on_commit);

-- the writer and the refresher have other settings
SET TimeZone = 'Asia/Tokyo';
SET DateStyle = 'German';
SET IntervalStyle = 'iso_8601';
SET extra_float_digits = -5;
SET bytea_output = 'escape';
CALL add(11);
DELETE FROM t WHERE id % 3 = 0;
SELECT DISTINCT method FROM repl.refresh('days, months, next_day, texts, lists');
SELECT at, count FROM days ORDER BY at;
SELECT concat FROM texts ORDER BY concat COLLATE "C" LIMIT 1;

-- a complete refresh finds nothing to change
SELECT mview, inserted + updated + deleted
FROM repl.refresh((SELECT string_agg(mview::text, ',') FROM repl.mviews), 'complete') ORDER BY 1;

\i :srcdir/sql/include/teardown.sql
