# A branch changes only what its link user could in SQL.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplBranches;
use ReplMasters;
use ReplTest;
use Test::More;

my ($hq, $branch) = database_sites([qw(hq branch)]);
$branch->sql(q{SELECT repl.drop_link('hq')});
link_to($branch, 'hq', $hq);

$hq->sql(
    q{CREATE TABLE account (gone int, id int PRIMARY KEY, rep name DEFAULT current_user, n int DEFAULT 0, locked bool DEFAULT false);
      ALTER TABLE account DROP gone;
      INSERT INTO account SELECT g, CASE WHEN g <= 10 THEN 'peer' ELSE 'other' END FROM generate_series(1, 20) g;
      CREATE TABLE entry (id int PRIMARY KEY, account int, note text) PARTITION BY RANGE (id);
      CREATE TABLE entry_1 (note text, account int, id int NOT NULL); ALTER TABLE entry ATTACH PARTITION entry_1 DEFAULT;
      SELECT repl.create_master_group('shop', 'account, entry'), repl.create_log('account'), repl.create_log('entry'),
             repl.add_resolution('account', 'overwrite');
      GRANT SELECT ON account, entry TO peer}
);
my $accounts = updatable($branch, $hq, 'accounts', 'SELECT id, rep, n FROM account@hq');
my $entries  = updatable($branch, $hq, 'entries',  'TABLE entry@hq');
my $as_peer  = $hq->another(role => 'peer');
$_ = $_->with(master => $as_peer) for $accounts, $entries;

sub contents { return $hq->sql('TABLE account ORDER BY id; TABLE entry ORDER BY id'); }

# Checks the SQLSTATEs with which the transaction is parked, and that the views are the link user's again.
sub pushed ($sql, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $before = contents();
    $branch->sql("BEGIN; $sql; COMMIT");
    sync($accounts, $entries);
    my $outcome = $hq->sql('SELECT sqlstate FROM repl.deferred_errors');
    $hq->sql('SELECT repl.delete_error(NULL)');
    return is(join(' ', $outcome, contents() eq $before ? 'same' : 'changed', map { $_->difference } $accounts, $entries),
        "$expected equal equal", $name);
}

sub allowed ($sql, $name) { return pushed($sql, ' changed',   $name); }
sub refused ($sql, $name) { return pushed($sql, '42501 same', $name); }

subtest 'privileges' => sub {
    refused($_, "none for $_") for 'UPDATE accounts SET n = 1 WHERE id = 1', 'DELETE FROM accounts WHERE id = 1', 'INSERT INTO accounts VALUES (30)';
    $hq->sql('GRANT UPDATE (n), INSERT (id, rep) ON account TO peer');
    allowed('UPDATE accounts SET n = 1 WHERE id = 1', 'that of a column');
    refused(q{UPDATE accounts SET n = 2, rep = 'x' WHERE id = 1}, 'is not that of another');
    $hq->sql(q{UPDATE account SET rep = 'new' WHERE id = 20});
    allowed('UPDATE accounts SET n = 1 WHERE id = 20', 'a conflict');
    $hq->gives('SELECT rep, n FROM account WHERE id = 20', 'new|1', 'does not overwrite another either');
    refused('INSERT INTO accounts VALUES (30)', 'an insertion sets all of the view\'s');
    $hq->sql('GRANT INSERT (n) ON account TO peer');
    allowed(q{INSERT INTO accounts VALUES (30, 'peer')}, 'and needs no others');
    refused('DELETE FROM accounts WHERE id = 30', 'deleting needs its own');
    $hq->sql('GRANT ALL ON account, entry TO peer');
};

subtest 'row security' => sub {
    $branch->sql('UPDATE accounts SET n = 5 WHERE id = 11');
    $hq->sql(
        q{ALTER TABLE account ENABLE ROW LEVEL SECURITY; ALTER TABLE entry ENABLE ROW LEVEL SECURITY;
          CREATE POLICY own ON account USING (rep = current_user);
          CREATE POLICY open ON account AS RESTRICTIVE FOR UPDATE USING (NOT locked);
          CREATE POLICY empty ON account AS RESTRICTIVE FOR DELETE USING (n = 0);
          CREATE POLICY own ON entry USING (EXISTS (SELECT FROM account a WHERE a.id = entry.account));
          UPDATE account SET locked = true WHERE id = 2}
    );
    refused('SELECT', 'a row that has become hidden');
    allowed('UPDATE accounts SET n = 7 WHERE id = 3', 'a row of its own');
    refused(q{UPDATE accounts SET rep = 'other' WHERE id = 3}, 'giving it away');
    refused(q{INSERT INTO accounts VALUES (31, 'other')},      'inserting another\'s');
    refused(q{INSERT INTO accounts VALUES (12, 'peer', 0); UPDATE accounts SET n = 9 WHERE id = 12}, 'taking a hidden key');
    refused('UPDATE accounts SET n = 1 WHERE id = 2', 'a policy on a column that the view lacks');
    refused('DELETE FROM accounts WHERE id = 3',      'a policy for deleting');
    allowed('DELETE FROM accounts WHERE id = 4', 'which another row passes');
    allowed(q{INSERT INTO accounts VALUES (32, 'peer', 0); INSERT INTO entries VALUES (1, 32), (2, 5)}, 'a subquery sees the transaction\'s earlier rows');
    refused('INSERT INTO entries VALUES (3, 5), (4, 13)', 'and is run for each row');
    allowed('DELETE FROM entries WHERE id = 1; DELETE FROM accounts WHERE id = 32', 'but not its later changes');

    allowed(q{INSERT INTO entries VALUES (6, 5); INSERT INTO accounts VALUES (33, 'peer', 0); INSERT INTO entries VALUES (7, 33)},
        'in whatever order the tables come');
    refused(q{UPDATE accounts SET rep = 'other' WHERE id = 8; UPDATE accounts SET rep = 'peer' WHERE id = 8}, 'each state of a row counts');
    refused(q{INSERT INTO entries VALUES (8, 5); UPDATE accounts SET n = 1 WHERE id = 2}, 'a refusal takes back all tables');

    updatable($branch, $hq, 'keys', 'SELECT id FROM account@hq');
    allowed(q{INSERT INTO keys VALUES (34)}, 'a default of current_user is the link user');

    $branch->sql(q{UPDATE accounts SET rep = 'other' WHERE id = 6; SELECT repl.refresh('accounts')});
    like(join('', $hq->another->attempt('SELECT repl.retry_error()')), qr/^0.*WARNING(?s:.*)row security/, 'a retry is held to the same policies');
    $hq->sql('SELECT repl.delete_error(NULL)');
};

subtest 'a policy that its own row would satisfy' => sub {
    $hq->sql(
        q{CREATE FUNCTION has_entry(int) RETURNS bool SECURITY DEFINER LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM public.entry WHERE account = $1)';
          ALTER POLICY own ON entry USING (true) WITH CHECK (has_entry(account))}
    );
    refused('INSERT INTO entries VALUES (5, 13)', 'is checked before the row is there');
    allowed('INSERT INTO entries VALUES (5, 5)', 'and passes by another');
};

subtest 'a policy on a system column' => sub {
    $hq->sql(q{ALTER POLICY own ON entry USING (xmin::text <> '0')});
    pushed('DELETE FROM entries WHERE id = 5', '0A000 same', 'refuses edits');
};

subtest 'at the branch' => sub {
    my $root = $branch->another;
    $root->sql(q{CREATE ROLE clerk; CREATE ROLE author; GRANT CREATE ON SCHEMA public TO author; SELECT repl.grant_access('author', 'user')});
    $branch->sql('GRANT SELECT, UPDATE ON accounts TO clerk');
    $branch->another(role => 'clerk')->sql('UPDATE accounts SET n = 77 WHERE id = 7');
    sync($accounts);
    $hq->gives('SELECT n FROM account WHERE id = 7', 77, 'a writer needs nothing but the table\'s privileges');

    $branch->sql(sprintf q{SELECT repl.create_link('own', %s, public => true), repl.set_link_user('own', 'keeper', '%s')}, conninfo($hq, ''), $PASSWORD);
    my $author = $branch->another(role => 'author');
    $author->sql("SELECT repl.set_link_user('own', 'peer', '$PASSWORD')");
    $author->fails(q{SELECT repl.create_mview('mine', 'TABLE account@own', updatable => true)}, qr/42501.*connect as its owner/, 'nobody edits as another\'s link user');
    $author->fails(q{SELECT repl.restart_push('own')}, qr/42501/, 'or restarts its pushes');
};

done_testing;
