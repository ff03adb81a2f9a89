# Refreshes beside each other, beside readers, and beside DDL.

setup
{
    CREATE EXTENSION repl;
    CREATE TABLE t (id int PRIMARY KEY, n int);
    INSERT INTO t VALUES (1, 1);
    SELECT FROM repl.create_mview('v', 'SELECT n FROM t', 'fast');
    SELECT FROM repl.create_mview('w', 'TABLE t', 'fast');
    INSERT INTO t VALUES (2, 2);
}

teardown
{
    SET client_min_messages = warning;
    DROP EXTENSION repl CASCADE;
    DROP SCHEMA repl;
    DROP TABLE IF EXISTS t, v, w, unrelated;
}

session a
step a_begin { BEGIN; }
step a_fast { SELECT method, inserted FROM repl.refresh('v', 'fast'); }
step a_complete { SELECT method, inserted FROM repl.refresh('v', 'complete'); }
step a_reload { SELECT method, inserted FROM repl.refresh('v', 'complete', atomic => false); }
step a_both { SELECT mview, inserted FROM repl.refresh('v, w', 'fast'); }
step a_drop { SELECT FROM repl.drop_mview('v'); }
step a_lock { LOCK repl.log_data, repl.mview_data, repl.reader_data, repl.reader_log_data, repl.position_data, repl.history_data; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_begin { BEGIN; }
step b_old { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step b_same { SELECT method, inserted FROM repl.refresh('v', 'fast'); }
step b_other { SELECT method, inserted FROM repl.refresh('w', 'fast'); }
step b_both { SELECT mview, inserted FROM repl.refresh('w, v', 'fast'); }
step b_read { SELECT count(*) FROM v; }
step b_write { INSERT INTO t VALUES (3, 3); }
step b_purge { SELECT FROM repl.purge_log(); }
step b_unrelated
{
    CREATE TABLE unrelated (id int); INSERT INTO unrelated VALUES (1);
    ALTER TABLE unrelated ADD n int; ALTER TABLE unrelated ALTER n TYPE text;
    ALTER TABLE unrelated RENAME n TO m; ALTER TABLE unrelated DROP m; DROP TABLE unrelated;
}
step b_commit { COMMIT; }
step differences { (TABLE v EXCEPT ALL SELECT n FROM t) UNION ALL (SELECT n FROM t EXCEPT ALL TABLE v); }

# Two views of one log do not wait for each other; nor do writers and purges.
permutation a_begin b_begin a_fast b_other a_fast b_other a_commit b_commit differences
permutation a_begin a_fast b_write b_other b_purge a_rollback a_fast differences

# Two refreshes of one view take turns, and apply each change once.
permutation a_begin a_fast b_same a_commit differences
permutation a_begin a_fast b_same a_rollback differences
permutation a_begin a_fast b_both a_both a_commit differences
permutation b_old a_fast b_same b_commit differences
permutation a_begin a_drop b_same a_commit
permutation a_begin a_fast b_same a_reload a_commit differences

# Readers see the old rows until the commit; only a reload makes them wait.
permutation a_begin a_fast b_read a_commit b_read
permutation a_begin a_complete b_read a_commit b_read
permutation b_old a_complete b_read b_commit
permutation a_begin a_reload b_read a_commit

# A lock on the catalog does not concern other tables.
permutation a_begin a_lock b_unrelated a_commit
