# Writers under ON COMMIT views: no statement waits for another writer.  A commit fails only under
# SERIALIZABLE, where what its refresh reads counts as read by the transaction.

setup
{
    CREATE EXTENSION repl;
    CREATE TABLE shop (id int PRIMARY KEY, region text);
    CREATE TABLE sale (id int PRIMARY KEY, shop int, qty int);
    INSERT INTO shop VALUES (1, 'west'), (2, 'west');
    INSERT INTO sale VALUES (1, 1, 1), (2, 2, 2), (3, 2, 3);
    SELECT FROM repl.create_mview('sums',
        'SELECT region, count(*), sum(qty) FROM sale JOIN shop s ON s.id = shop GROUP BY region',
        on_commit => true);
    SELECT FROM repl.create_mview('best',
        'SELECT s.id, max(qty) FROM shop s LEFT JOIN sale ON s.id = shop GROUP BY s.id', on_commit => true);
    SELECT FROM repl.create_mview('top', 'SELECT sum(sum), (SELECT min(max) FROM best) FROM sums',
        on_commit => true);
}

teardown
{
    SET client_min_messages = warning;
    DROP EXTENSION repl CASCADE;
    DROP SCHEMA repl;
    DROP TABLE shop, sale, sums, best, top;
}

# Scanning the whole of a table would itself make serializable writers conflict.
session a
setup { SET enable_seqscan = off; }
step a_committed { BEGIN; }
step a_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step a_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_update { UPDATE sale SET qty = 10 WHERE id = 1; }
step a_sale { INSERT INTO sale VALUES (4, 3, 4); }
step a_delete { DELETE FROM sale WHERE id = 2; }
step a_read { SELECT sum FROM top; }
step a_refresh { SELECT count(*) FROM repl.refresh('sums'); }
step a_refresh_top { SELECT count(*) FROM repl.refresh('top'); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
setup { SET enable_seqscan = off; }
step b_committed { BEGIN; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_update { UPDATE sale SET qty = 20 WHERE id = 3; }
step b_shop { INSERT INTO shop VALUES (3, 'east'); }
step b_move { UPDATE shop SET region = 'north' WHERE id = 1; }
step b_delete { DELETE FROM sale WHERE id = 3; }
step b_pause { SELECT FROM pg_sleep(1.1); }
step b_commit { COMMIT; }

session c
step differences { SELECT mview, c.* FROM repl.mviews, repl.compare(mview) c; }

# Two rows of one group.
permutation a_committed b_committed a_update b_update a_commit differences b_commit differences
permutation a_repeatable b_repeatable a_update b_update b_commit differences a_commit differences
permutation a_serializable b_serializable a_update b_update a_commit differences b_commit differences b_serializable b_update b_commit differences
permutation a_committed b_committed a_update b_update b_commit a_rollback differences

# Each inserts one half of a joined row, and neither's snapshot has the other half.
permutation a_committed b_committed a_sale b_shop a_commit b_commit differences
permutation a_repeatable b_repeatable a_sale b_shop a_commit b_commit differences
permutation a_repeatable b_repeatable a_sale b_shop b_commit a_commit differences
permutation a_serializable b_serializable a_sale b_shop a_commit b_commit differences
permutation a_serializable b_committed a_sale b_shop b_commit a_commit differences

# A row changes while its dimension moves to another group.
permutation a_repeatable b_repeatable a_update b_move b_commit a_commit differences
permutation a_serializable b_serializable a_update b_move a_commit b_commit differences

# Between them they empty a group.
permutation a_committed b_committed a_delete b_delete a_commit b_commit differences
permutation a_repeatable b_repeatable a_delete b_delete b_commit a_commit differences
permutation a_serializable b_serializable a_delete b_delete b_commit a_commit differences

# They write the masters in opposite orders.
permutation a_committed b_committed a_sale b_shop a_update b_update b_move a_commit b_commit differences

# A snapshot keeps the view as it was, and its transaction can still write.
permutation a_repeatable a_read b_update a_read a_update a_commit a_read differences

# A refresh by hand holds the view, which delays another writer's commit but not its statement.
permutation a_committed a_update a_refresh b_committed b_update b_commit a_delete a_commit differences
permutation a_committed a_update a_refresh_top b_update a_commit differences
permutation a_committed a_refresh_top b_update a_update a_commit differences

# After a pause, a commit also records its refresh, which the other's snapshot does not see.
permutation a_repeatable a_update b_pause b_shop a_refresh a_delete a_commit differences
permutation a_repeatable a_update b_pause b_update a_commit differences

# A refresh by hand cannot replace a row that is newer than its transaction's snapshot.
permutation a_repeatable a_update b_update a_refresh a_rollback differences
