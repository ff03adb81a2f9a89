# Writers that commit out of order are neither waited for nor lost.

setup
{
    CREATE EXTENSION repl;
    CREATE TABLE t (id int PRIMARY KEY, n int);
    INSERT INTO t VALUES (1, 1);
    SELECT FROM repl.create_mview('v', 'SELECT n FROM t', 'fast');
}

teardown
{
    SET client_min_messages = warning;
    DROP EXTENSION repl CASCADE;
    DROP SCHEMA repl;
    DROP TABLE IF EXISTS t, v;
}

session a
step a_write { BEGIN; INSERT INTO t VALUES (2, 2); }
step a_flush { SAVEPOINT s; INSERT INTO t SELECT g, 0 FROM generate_series(10, 100009) g; RELEASE s; }
step a_commit { COMMIT; }

session b
step b_write { INSERT INTO t VALUES (3, 3); }

session r
step begin_old { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step refresh { SELECT method, inserted FROM repl.refresh('v', 'fast'); }
step complete { SELECT method, inserted FROM repl.refresh('v', 'complete'); }
step purge { SELECT FROM repl.purge_log('t'); }
step commit { COMMIT; }
step differences { (TABLE v EXCEPT ALL SELECT n FROM t) UNION ALL (SELECT n FROM t EXCEPT ALL TABLE v); }

permutation a_write b_write refresh a_commit refresh differences
permutation a_write b_write complete a_commit refresh differences

# A purge of a fully read log spares changes in memory and those already written.
permutation b_write refresh a_write purge purge a_commit purge refresh differences
permutation b_write refresh a_write a_flush purge purge a_commit purge refresh differences

# A refresh under an old snapshot leaves later commits for the next.
permutation begin_old b_write refresh commit refresh differences
