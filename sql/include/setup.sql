\set ECHO none
-- Starts a test: the extension, a schema of its own, and the checks.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
SET client_min_messages = warning;
CREATE EXTENSION repl;
CREATE SCHEMA test;
GRANT ALL ON SCHEMA test TO PUBLIC;
SET search_path = test;

-- Compares rows as text, which every type has.  The query defaults to the view's own.
CREATE FUNCTION same(tbl regclass, query text = NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    wrong text;
BEGIN
    query := coalesce(query, (SELECT m.query FROM repl.mviews m WHERE m.mview = tbl));
    EXECUTE format(
        'WITH here (r) AS (SELECT ROW(q.*)::text FROM %s q),
              there (r) AS (SELECT ROW(q.*)::text FROM (%s) q)
         SELECT string_agg(d, '', '') FROM (
             SELECT ''extra '' || r FROM (TABLE here EXCEPT ALL TABLE there) e
             UNION ALL
             SELECT ''missing '' || r FROM (TABLE there EXCEPT ALL TABLE here) m) u (d)',
        tbl, query) INTO wrong;
    RETURN coalesce('WRONG: ' || wrong, 'equal');
END
$$;

-- Refreshes the listed views, or all, and reports rows inserted (+), updated (~)
-- and deleted (-), and whether each view then equals its query.
CREATE FUNCTION verify(list text = NULL, method text = 'fast', query text = NULL)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    list := coalesce(list, (SELECT string_agg(m.mview::text, ',' ORDER BY m.mview) FROM repl.mviews m));
    FOR r IN SELECT * FROM repl.refresh(list, method) LOOP
        RETURN NEXT format('%s: %s +%s ~%s -%s, %s%s', r.mview, r.method, r.inserted, r.updated,
                           r.deleted, test.same(r.mview, query), ' (' || r.reason || ')');
    END LOOP;
END
$$;

-- Refreshes the listed views, or all, fast.  Names those that were written, and
-- reports any that then differs from its query.
CREATE FUNCTION follow(list text = NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    written text[];
    views regclass[];
BEGIN
    list := coalesce(list, (SELECT string_agg(m.mview::text, ',') FROM repl.mviews m));
    SELECT array_agg(mview::text ORDER BY mview) FILTER (WHERE inserted + updated + deleted > 0),
           array_agg(mview ORDER BY mview)
    INTO written, views FROM repl.refresh(list, 'fast');
    RETURN concat_ws(E'\n', 'changed: ' || coalesce(array_to_string(written, ' '), 'none'),
                     (SELECT string_agg(v || ' is ' || s, E'\n') FROM unnest(views) v, test.same(v) s
                      WHERE s <> 'equal'));
END
$$;

-- Runs a statement and gives its outcome on one line.
CREATE FUNCTION attempt(statement text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement;
    RETURN 'ok';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;

CREATE FUNCTION indexes(tbl regclass) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT CASE WHEN indisprimary THEN 'primary ' ELSE '' END
           || substring(pg_get_indexdef(indexrelid) FROM 'USING (.*)')
    FROM pg_index WHERE indrelid = tbl ORDER BY indexrelid
$$;
\set ECHO all
