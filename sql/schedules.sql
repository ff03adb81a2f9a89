-- next_run(): cron fields, intervals, expressions, clock changes and refusals.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

SET timezone = 'UTC';
SET datestyle = 'ISO';
-- The default is a Wednesday in a leap year.
CREATE FUNCTION gives(schedule text, expected timestamptz, after timestamptz = '2024-01-31 10:20:30')
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    got timestamptz;
BEGIN
    got := repl.next_run(schedule, after);
    RETURN CASE WHEN got = expected THEN 'ok' ELSE format('WRONG: %s gives %s', schedule, got) END;
EXCEPTION WHEN OTHERS THEN
    RETURN format('WRONG: %s: %s', schedule, SQLERRM);
END
$$;
CREATE FUNCTION runs(schedule text, since timestamptz, until timestamptz) RETURNS SETOF timestamptz
LANGUAGE sql AS $$
    WITH RECURSIVE r (t) AS (SELECT since UNION ALL SELECT repl.next_run(schedule, t) FROM r WHERE t < until)
    SELECT t FROM r WHERE t > since AND t < until
$$;

-- cron
SELECT DISTINCT gives(schedule, expected::timestamptz) FROM (VALUES
    ('* * * * *', '2024-01-31 10:21'),
    ('15 * * * *', '2024-01-31 11:15'),
    ('20 10 * * *', '2024-02-01 10:20'),
    ('*/15 9-17 * * *', '2024-01-31 10:30'),
    ('5,10-40/7 * * * *', '2024-01-31 10:24'),
    ('30 2 * * MON', '2024-02-05 02:30'),
    (E' 30\t2  * *  mon\r\n', '2024-02-05 02:30'),
    ('0 0 * * 0', '2024-02-04'),
    ('0 0 * * 7', '2024-02-04'),
    ('0 0 * * Fri-Sat', '2024-02-02'),
    ('0 0 31 * *', '2024-03-31'),
    ('0 0 29 FEB *', '2024-02-29'),
    ('0 0 1 jan,jul *', '2024-07-01'),
    ('0 0 13 * FRI', '2024-02-02'),
    ('0 0 1 * FRI', '2024-02-01')) c (schedule, expected);
SELECT gives('0 0 29 2 *', '2104-02-29', '2096-02-29'), gives('* * * * *', '2025-01-01', '2024-12-31 23:59:59.999999');

-- intervals
SELECT DISTINCT gives(schedule, expected::timestamptz) FROM (VALUES
    ('10 minutes', '2024-01-31 10:30:30'),
    ('500 ms', '2024-01-31 10:20:30.5'),
    ('1 DAY 2 hours', '2024-02-01 12:20:30'),
    ('01:30', '2024-01-31 11:50:30'),
    ('P1W', '2024-02-07 10:20:30'),
    ('1 month', '2024-02-29 10:20:30')) c (schedule, expected);

-- expressions in PostgreSQL's terms
SELECT DISTINCT gives(schedule, expected::timestamptz) FROM (VALUES
    ($$now() + interval '1 hour'$$, '2024-01-31 11:20:30'),
    ($$date_trunc('week', CURRENT_TIMESTAMP) + interval '1 week 3 hours'$$, '2024-02-05 03:00'),
    ($$localtimestamp + '5 min'$$, '2024-01-31 10:25:30'),
    ($$current_date + 1$$, '2024-02-01'),
    ($$current_date + 1 + time '04:00'$$, '2024-02-01 04:00')) c (schedule, expected);

-- and in Oracle's
SELECT DISTINCT gives(schedule, expected::timestamptz) FROM (VALUES
    ($$SYSDATE + 1$$, '2024-02-01 10:20:30'),
    ($$sysdate+1/24$$, '2024-01-31 11:20:30'),
    ($$SYSDATE + 1/3$$, '2024-01-31 18:20:30'),
    ($$SYSDATE + 5/1440$$, '2024-01-31 10:25:30'),
    ($$SYSDATE + 10/(24*60*60)$$, '2024-01-31 10:20:40'),
    ($$SYSDATE + 1/24/60$$, '2024-01-31 10:21:30'),
    ($$.5 + SYSDATE$$, '2024-01-31 22:20:30'),
    ($$SYSDATE + 1 - 1/24$$, '2024-02-01 09:20:30'),
    ($$SYSDATE + INTERVAL '30' MINUTE$$, '2024-01-31 10:50:30'),
    ($$TRUNC(SYSDATE) + 1 + 2/24$$, '2024-02-01 02:00'),
    ($$TRUNC(SYSDATE + 1) + 6.5/24$$, '2024-02-01 06:30'),
    ($$TRUNC(SYSDATE, 'MI') + 1/1440$$, '2024-01-31 10:21'),
    ($$TRUNC(SYSDATE, 'HH24') + 1/24$$, '2024-01-31 11:00'),
    ($$TRUNC(SYSDATE, 'IW') + 7$$, '2024-02-05'),
    ($$TRUNC(SYSDATE, 'DAY') + 7$$, '2024-02-04'),
    ($$TRUNC(SYSDATE + 40, 'mm')$$, '2024-03-01'),
    ($$ROUND(SYSDATE) + 1$$, '2024-02-01'),
    ($$ROUND(SYSDATE + 2/24) + 1$$, '2024-02-02'),
    ($$ROUND(SYSDATE + 10/1440, 'HH')$$, '2024-01-31 11:00'),
    ($$ROUND(SYSDATE, 'MONTH')$$, '2024-02-01'),
    ($$SYSDATE + ROUND(7/2) + TRUNC(7/2)$$, '2024-02-07 10:20:30'),
    ($$NEXT_DAY(TRUNC(SYSDATE), 'MONDAY') + 15/24$$, '2024-02-05 15:00'),
    ($$NEXT_DAY(SYSDATE, 'wed')$$, '2024-02-07 10:20:30'),
    ($$LEAST(NEXT_DAY(SYSDATE, 'MON'), NEXT_DAY(SYSDATE, 'FRI'))$$, '2024-02-02 10:20:30'),
    ($$LAST_DAY(SYSDATE + 1)$$, '2024-02-29 10:20:30'),
    ($$TRUNC(LAST_DAY(SYSDATE)) + 1$$, '2024-02-01'),
    ($$ADD_MONTHS(SYSDATE, 1)$$, '2024-02-29 10:20:30'),
    ($$ADD_MONTHS(SYSDATE + 29, 1)$$, '2024-03-31 10:20:30'),
    ($$ADD_MONTHS(TRUNC(SYSDATE, 'YYYY'), 12)$$, '2025-01-01'),
    ($$NEXT_DAY(ADD_MONTHS(TRUNC(SYSDATE, 'Q'), 3), 'THURSDAY')$$, '2024-04-04'),
    ($$TO_DATE(TO_CHAR(SYSDATE + 1, 'YYYY-MM-DD') || ' 06:15', 'YYYY-MM-DD HH24:MI')$$, '2024-02-01 06:15'),
    ($$CASE WHEN TO_CHAR(SYSDATE, 'DY') = 'WED' THEN SYSDATE + 2 ELSE SYSDATE + 1 END$$, '2024-02-02 10:20:30'),
    ($$SYSDATE + CASE TO_CHAR(SYSDATE, 'DY') WHEN 'FRI' THEN 3 ELSE 1/2 END$$, '2024-01-31 22:20:30'),
    ($$TRUNC(SYSDATE) + (TO_NUMBER(TO_CHAR(SYSDATE, 'HH24')) + 1)/24$$, '2024-01-31 11:00'),
    ($$CASE WHEN TO_CHAR(SYSDATE, 'HH24') < 12 THEN TRUNC(SYSDATE) + 1/2 ELSE TRUNC(SYSDATE) + 1 END$$, '2024-01-31 12:00'),
    ($$/*1:Hrs*/ sysdate + 1/24$$, '2024-01-31 11:20:30'),
    ($$SYSDATE + 1 -- daily$$, '2024-02-01 10:20:30')) c (schedule, expected);

-- New York skips 02:00 to 03:00 on 10 March, and repeats 01:00 to 02:00 on 3 November
SET timezone = 'America/New_York';
SELECT DISTINCT gives(schedule, expected::timestamptz, after::timestamptz) FROM (VALUES
    ('0 12 * * *', '2024-03-09 12:00', '2024-03-10 12:00'),
    ('SYSDATE + 1', '2024-03-09 12:00', '2024-03-10 12:00'),
    ('SYSDATE + 1', '2024-11-02 12:00', '2024-11-03 12:00'),
    ('TRUNC(SYSDATE) + 1 + 6/24', '2024-03-09 12:00', '2024-03-10 06:00'),
    ('TRUNC(SYSDATE) + 1 + 6/24', '2024-11-02 12:00', '2024-11-03 06:00'),
    ('24 hours', '2024-03-09 12:00', '2024-03-10 13:00')) c (schedule, after, expected);
SELECT schedule, (SELECT count(*) FROM runs(schedule, '2024-03-09 23:59', '2024-03-10 23:59:30')) AS spring,
       (SELECT count(*) FROM runs(schedule, '2024-11-02 23:59', '2024-11-03 23:59:30')) AS autumn
FROM unnest(ARRAY['30 1 * * *', '30 2 * * *', '0,30 1 * * *', '30 * * * *', '1 hour',
                  'TRUNC(SYSDATE) + 1 + 1.5/24', 'TRUNC(SYSDATE) + 1 + 2.5/24']) schedule;

-- bad schedules, and those that do not advance
SELECT schedule, attempt(format($$SELECT repl.next_run(%L, '2024-01-31 10:20:30')$$, schedule))
FROM unnest(ARRAY['', '10 minuts', '60 * * * *', '* 24 * * *', '* * 0 * *', '* * * 13 *', '* * * * 8', '*/0 * * * *',
                  '* * * * MOO', '0 0 30 2 *', '0 seconds', '-1 hour', 'SYSDATE', 'SYSDATE - 1', 'TRUNC(SYSDATE)',
                  'SYSDATE +', 'SYSDATE + 1/0', $$TRUNC(SYSDATE, 'XX') + 1$$,
                  'true', 'SYSDATE + 1; SELECT 1', 'SYSDATE + 1, SYSDATE + 2', 'SYSDATE + 1 FROM pg_class',
                  'adaptive']) schedule;
SELECT attempt(format('SELECT repl.next_run(%L)', schedule))
FROM unnest(ARRAY['often', $$NEXT_DAY(SYSDATE, 'NODAY')$$]) schedule;
SELECT repl.next_run(NULL) IS NULL, repl.next_run('1 hour') = now() + '1 hour';

\i :srcdir/sql/include/teardown.sql
