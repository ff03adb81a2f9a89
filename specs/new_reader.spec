# A view is created while others are writing.

setup
{
    CREATE EXTENSION repl;
    CREATE TABLE t (id int PRIMARY KEY, n int);
    INSERT INTO t VALUES (1, 1);

}

teardown
{
    SET client_min_messages = warning;
    DROP EXTENSION repl CASCADE;
    DROP SCHEMA repl;
    DROP TABLE IF EXISTS t, v, other;
}

session a
step a_write { BEGIN; INSERT INTO t VALUES (2, 2); }
step a_update { BEGIN; UPDATE t SET id = 5; }
step a_old { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step a_more { INSERT INTO t VALUES (3, 3); }
step a_child { CREATE TABLE other () INHERITS (t); INSERT INTO other VALUES (7, 7); }
step a_no_child { DROP TABLE other; }
step a_commit { COMMIT; }

session b
step log { SELECT FROM repl.create_log('t'); }
step narrow { SELECT FROM repl.create_mview('other', 'SELECT id FROM t', 'fast'); }
step begin { BEGIN; }
step begin_old { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step create { SELECT FROM repl.create_mview('v', 'SELECT n FROM t', 'fast'); }
step commit { COMMIT; }
step fast { SELECT method FROM repl.refresh('v', 'fast'); }
step force { SELECT count(*) FROM repl.refresh('v', 'force'); }
step differences { (TABLE v EXCEPT ALL SELECT n FROM t) UNION ALL (SELECT n FROM t EXCEPT ALL TABLE v); }

# No log yet; a log with no reader; a reader that needs fewer columns.
permutation a_write create a_commit fast differences
permutation log a_write create a_commit fast differences
permutation narrow a_update create a_commit fast differences

# The creator's snapshot is older than a write that was not logged.
permutation a_write begin_old create a_commit commit force differences
permutation log begin_old a_more create commit force differences

# The writer's snapshot is older than the reader.
permutation log a_old create a_more a_commit fast differences

# A write while the view is still uncommitted.
permutation log begin create a_more commit fast differences

# The query comes to mean something else while its creator waits, and then changes back.
permutation log a_write create a_child a_commit a_no_child force differences
