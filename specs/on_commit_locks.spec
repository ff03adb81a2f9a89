# Who waits for whom around ON COMMIT views.  A trigger on the view "first" holds up a commit for as
# long as session c has an advisory lock.

setup
{
    CREATE EXTENSION repl;
    CREATE TABLE t (id int PRIMARY KEY, n int, unused int);
    CREATE TABLE u (id int PRIMARY KEY, n int);
    INSERT INTO t VALUES (1, 1), (2, 2);
    INSERT INTO u VALUES (1, 1), (2, 2);
    SELECT FROM repl.create_mview('first', 'SELECT sum(n) FROM t', on_commit => true);
    SELECT FROM repl.create_mview('second', 'SELECT max(n) FROM u', on_commit => true);
    CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
    CREATE TRIGGER pause AFTER INSERT OR UPDATE ON first FOR EACH ROW EXECUTE FUNCTION pause();
    ALTER TABLE first ENABLE ALWAYS TRIGGER pause;
}

teardown
{
    SET client_min_messages = warning;
    DROP EXTENSION repl CASCADE;
    DROP SCHEMA repl;
    DROP TABLE IF EXISTS t, u, first, second, third;
    DROP FUNCTION pause;
}

session a
step a_begin { BEGIN; }
step a_old { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step a_t { UPDATE t SET n = n + 10 WHERE id = 1; }
step a_u { UPDATE u SET n = n + 10 WHERE id = 1; }
step a_refresh { SELECT method FROM repl.refresh('second'); }
step a_index { CREATE INDEX ON first (sum); }
step a_read { SELECT count(*) FROM first; }
step a_commit { COMMIT; }

session b
step b_begin { BEGIN; }
step b_old { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step b_t { UPDATE t SET n = n + 100 WHERE id = 2; }
step b_u { UPDATE u SET n = n + 100 WHERE id = 2; }
step b_unused { UPDATE t SET unused = 1 WHERE id = 2; }
step b_truncate { TRUNCATE u; }
step b_create { SELECT FROM repl.create_mview('third', 'SELECT id, t.n + u.n FROM t JOIN u USING (id)', on_commit => true); }
step b_on_demand { SELECT FROM repl.create_mview('third', 'SELECT avg(n) FROM t'); }
step b_on { SELECT FROM repl.alter_mview('third', on_commit => true); }
step b_off { SELECT FROM repl.alter_mview('first', on_commit => false); }
step b_catch_up { SELECT method FROM repl.refresh('first'); }
step b_drop { DROP TABLE first; }
step b_lock { LOCK TABLE first; }
step b_commit { COMMIT; }

session c
step hold { SELECT FROM pg_advisory_lock(1); }
step release { SELECT FROM pg_advisory_unlock(1); }
step read { SELECT (SELECT sum(n) FROM t) AS master, sum AS view FROM first; }
step differences { SELECT mview, c.* FROM repl.mviews, repl.compare(mview) c; }

# Commits take turns, and readers see master and view change together.
permutation hold a_t b_begin b_t b_commit(a_t) read release read differences

# A commit in progress delays neither another view's writers nor a write to an unused column.
permutation hold a_t b_u b_unused release differences

# Two views, written in opposite orders.
permutation hold a_begin b_begin a_t b_u a_u b_t a_commit b_commit(a_commit) release differences
permutation hold a_begin b_begin a_u b_t a_t b_u a_commit b_commit(a_commit) release differences

# One view is refreshed by hand before the commit that needs the other.
permutation a_begin a_t a_refresh b_begin b_t b_u b_commit a_commit differences

# A migration locks the view's table, and goes on to write its master.
permutation a_begin a_index b_t a_t a_commit differences

# Creating a view, or switching it on, waits for the masters' writers and then blocks them.
permutation a_begin a_t b_create a_commit differences
permutation b_begin b_create a_t b_commit differences
permutation b_on_demand a_begin a_t b_on a_commit differences
permutation b_on_demand b_begin b_on a_t b_commit differences

# The writer's snapshot is older than the view; the creator's is older than a write.
permutation a_old b_create a_t a_commit differences
permutation b_on_demand a_old b_on a_t a_commit differences
permutation b_old a_t b_create b_commit differences

# The view is dropped or switched off under an open writer.
permutation a_begin a_t b_drop a_commit differences
permutation a_begin a_t b_off a_commit b_catch_up differences

# A committing writer needs the other master, which is being truncated.
permutation b_create a_begin a_t b_begin b_truncate a_commit b_commit differences

# A writer that has read the view commits ahead of one who waits to lock it.
permutation a_begin a_read a_t b_begin b_lock a_commit b_commit read
