# Updatable views: what can be one, where edits go, and what comes back.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplBranches;
use ReplMasters;
use ReplRelay;
use ReplTest;
use Test::More;

my ($hq, $branch) = database_sites([qw(hq branch)]);
my $relay = ReplRelay->new($hq)->carry($branch, 'hq', $KEEPER);

$hq->sql(
    q{CREATE TABLE customer (id int PRIMARY KEY, region text, name text, balance numeric DEFAULT 0 CHECK (balance >= 0),
                             rating text DEFAULT 'new', twice int GENERATED ALWAYS AS (2 * id) STORED);
      CREATE TABLE visit (id int PRIMARY KEY, customer int REFERENCES customer, note text);
      CREATE TABLE loose (id int PRIMARY KEY); CREATE VIEW plain AS SELECT id FROM customer;
      INSERT INTO customer SELECT g, CASE WHEN g <= 10 THEN 'west' ELSE 'east' END, 'c' || g, 100, 'old' FROM generate_series(1, 20) g;
      INSERT INTO visit SELECT g, g FROM generate_series(1, 20) g;
      SELECT repl.create_master_group('shop', 'customer, visit'), repl.add_resolution('customer', 'additive', 'balance')}
);
my $customers = updatable($branch, $hq, 'customers',
    q{SELECT id, region, name AS "Its name", balance, twice FROM customer@hq WHERE region = 'west'}, q{'fast'});
my $visits = updatable($branch, $hq, 'visits',
    q{SELECT * FROM visit@hq v WHERE EXISTS (SELECT FROM customer@hq c WHERE c.id = v.customer AND region = 'west')}, q{'fast'});

subtest 'what cannot be updatable' => sub {
    my %reasons = (
        'SELECT region FROM customer@hq'                         => 'lacks column "id"',
        'SELECT id, id AS again FROM customer@hq'                => 'column "id" twice',
        'SELECT id, balance + 1 AS more FROM customer@hq'        => 'expression for column "more"',
        'SELECT DISTINCT id FROM customer@hq'                    => 'DISTINCT',
        'SELECT id FROM customer@hq GROUP BY id'                 => 'groups',
        'SELECT id FROM customer@hq LIMIT 1'                     => 'LIMIT',
        'SELECT id FROM customer@hq JOIN visit@hq USING (id)'    => 'a join',
        'SELECT id FROM customer@hq UNION SELECT id FROM visit@hq' => 'a set operation',
        'SELECT id FROM loose@hq'                                => 'neither in a master group',
        'SELECT id FROM plain@hq'                                => 'neither in a master group',
        'SELECT id FROM customers'                               => 'not on one link'
    );
    for my $query (sort keys %reasons) {
        my $reason = $reasons{$query};
        $branch->fails("SELECT repl.create_mview('x', '$query', updatable => true)", qr/55000(?s:.*)$reason(?s:.*)HINT/, $query);
        like($branch->sql("SELECT possible, detail FROM repl.explain_mview('$query') WHERE capability = 'updatable'"),
            qr/^f\|.*$reason/, 'explain_mview agrees');
    }
    $branch->gives(q{SELECT possible FROM repl.explain_mview('visits') WHERE capability = 'updatable'}, 't', 'a subquery can');
    $branch->fails(q{SELECT repl.alter_mview('visits', method => 'never')}, qr/never/, 'nor one that is never refreshed');
    $branch->fails(q{SELECT repl.alter_mview('visits', query => 'TABLE loose@hq')}, qr/cannot be updatable/, 'nor a new query');
};

subtest 'edits with the link down' => sub {
    $relay->outage;
    $branch->sql(
        q{UPDATE customers SET balance = balance + 5, "Its name" = 'one' WHERE id = 1;
          BEGIN; INSERT INTO customers VALUES (30, 'west', 'thirty', 1); INSERT INTO visits VALUES (30, 30, 'first'); COMMIT;
          DELETE FROM visits WHERE id = 2; UPDATE visits SET id = 33 WHERE id = 3;
          UPDATE customers SET region = 'east' WHERE id = 4; INSERT INTO customers VALUES (31, 'east');
          BEGIN; SAVEPOINT s; DELETE FROM visits; ROLLBACK TO s; COMMIT}
    );
    $branch->fails(q{SELECT repl.refresh('customers')}, qr/08/, 'a refresh fails');
    $hq->sql(q{UPDATE customer SET balance = balance + 100 WHERE id IN (1, 5); UPDATE customer SET region = 'west' WHERE id = 11});
    $relay->release;
    is(sync($customers, $visits), "fast|0\nfast|0", 'and later is fast');
    $_->equal_ok('has the outcome') for $customers, $visits;
    $hq->gives('SELECT id, region, name, balance, rating FROM customer WHERE id IN (1, 4, 30, 31) ORDER BY 1',
        "1|west|one|205|old\n4|east|c4|100|old\n30|west|thirty|1|new\n31|east|||new",
        'omitted columns keep their values or take their defaults');
    $hq->gives('SELECT id FROM visit WHERE id IN (2, 3, 30, 33) ORDER BY 1', "30\n33", 'deletions and new keys arrive');
};

subtest 'a row that is deleted and inserted again' => sub {
    $branch->sql(q{BEGIN; DELETE FROM customers WHERE id = 6; INSERT INTO customers VALUES (6, 'west', 'again', 0); COMMIT});
    synced($customers, 'fast|0', 'arrives');
    $hq->gives('SELECT name, rating FROM customer WHERE id = 6', 'again|new', 'as a new row');
};

subtest 'a new key' => sub {
    $hq->sql(q{INSERT INTO customer SELECT g, 'west', 'c' || g, 0, 'r' || g FROM generate_series(50, 53) g});
    sync($customers);
    $hq->sql('UPDATE customer SET balance = 10 WHERE id = 50');
    $branch->sql(
        q{UPDATE customers SET id = 60, balance = 1 WHERE id = 50; INSERT INTO customers VALUES (50, 'west');
          BEGIN; UPDATE customers SET id = 0 WHERE id = 51; UPDATE customers SET id = 51 WHERE id = 52;
          UPDATE customers SET id = 52 WHERE id = 0; COMMIT;
          BEGIN; UPDATE customers SET id = 61 WHERE id = 53; UPDATE customers SET id = 20 WHERE id = 61; COMMIT}
    );
    synced($customers, 'fast|1', 'is refused if it is taken');
    $hq->gives('SELECT FROM repl.delete_error(NULL); SELECT id, balance, rating FROM customer WHERE id >= 50 ORDER BY 1',
        "50||new\n51|0|r52\n52|0|r51\n53|0|r53\n60|11|r50", 'and otherwise takes the omitted columns along');
};

subtest 'writes that would be lost' => sub {
    $branch->fails('UPDATE customers SET twice = 1', qr/428C9.*"twice"/, 'a generated column');
    $branch->fails(q{INSERT INTO customers VALUES (40, 'west', '', 0, 80)}, qr/428C9/, 'also on insert');
    $branch->fails('TRUNCATE visits', qr/cannot truncate/, 'TRUNCATE');
    $branch->fails('ALTER TABLE visits DISABLE TRIGGER USER', qr/from being recorded/, 'without triggers');
    for my $trigger (split /\n/, $branch->sql(q{SELECT tgname FROM pg_trigger WHERE tgrelid = 'visits'::regclass AND tgname ~ 'group'})) {
        $branch->fails("DROP TRIGGER $trigger ON visits; DELETE FROM visits", qr/cannot change/, 'with a recording one dropped');
        sync($visits);
    }
    $branch->sql(q{UPDATE visits SET note = 'mended' WHERE id = 1});
    synced($visits, 'fast|0', 'which a refresh puts back');
};

subtest 'refused edits' => sub {
    $branch->sql(
        q{BEGIN; UPDATE visits SET note = 'innocent' WHERE id = 5; UPDATE customers SET balance = -1 WHERE id = 7; COMMIT;
          UPDATE customers SET "Its name" = 'branch' WHERE id = 8; UPDATE customers SET "Its name" = 'nine' WHERE id = 9}
    );
    $hq->sql(q{UPDATE customer SET name = 'hq' WHERE id = 8});
    $branch->sql(q{BEGIN; SELECT repl.refresh('customers'); ROLLBACK});
    like(
        $branch->sql(q{SELECT refused, reason FROM repl.refresh('customers, visits')}),
        qr/^2\|.*refused.*update conflict.*\n1\|.*refused.*check constraint/,
        'the result tells, though the push was made by a refresh that was rolled back'
    );
    $_->equal_ok('shows the master\'s rows again') for $customers, $visits;
    $hq->gives('SELECT origin, sqlstate, calls FROM repl.deferred_errors ORDER BY id', "branch|23514|2\nbranch|27000|1", 'each is parked whole');
    $hq->gives('SELECT name FROM customer WHERE id = 9', 'nine', 'the next one is applied');
    $branch->gives('SELECT severity, object FROM repl.health ORDER BY 2', "error|view customers\nerror|view visits", 'health tells');
    $branch->gives(q{SELECT refused, reason FROM repl.refresh('visits')}, '1|', 'the count stays');

    $hq->sql(q{ALTER TABLE customer DROP CONSTRAINT customer_balance_check; UPDATE customer SET name = 'c8' WHERE id = 8});
    $hq->gives('SELECT repl.retry_error()', 2, 'they can be retried');
    is(sync($customers, $visits), "fast|0\nfast|0", 'and then come down');
    $branch->gives('SELECT note FROM visits WHERE id = 5; TABLE repl.health', 'innocent', 'and all is well');
};

subtest 'an outcome that changes nothing at the master' => sub {
    $hq->sql(q{SELECT repl.add_resolution('visit', 'discard'), repl.add_resolution('visit', 'discard', conflict => 'unique');
               UPDATE visit SET note = 'hq' WHERE id = 7});
    $branch->sql(q{UPDATE visits SET note = 'branch' WHERE id = 7; INSERT INTO visits VALUES (15, 1, 'taken in the east')});
    is(push_to($branch, $hq), '2|0', 'a push by itself');
    $branch->sql('SELECT repl.purge()');
    synced($visits, 'fast|0', 'still leaves the refresh to take the edits back');
};

subtest 'the latest change wins' => sub {
    $hq->sql(q{CREATE TABLE memo (id int PRIMARY KEY, body text); INSERT INTO memo SELECT generate_series(1, 4), '';
               SELECT repl.add_table('shop', 'memo'), repl.add_resolution('memo', 'latest_change')});
    my ($early, $late) = map { updatable($branch, $hq, $_, 'TABLE memo@hq', q{'fast'}) } qw(early late);
    $branch->sql(q{UPDATE early SET body = 'early' WHERE id IN (1, 3); UPDATE early SET body = 'twice' WHERE id = 3});
    $hq->sql(q{UPDATE memo SET body = 'hq' WHERE id IN (1, 2); SELECT repl.purge()});
    $branch->sql(q{UPDATE early SET body = 'after' WHERE id IN (2, 4); UPDATE late SET body = 'late' WHERE id = 4});
    synced($early, 'fast|0', 'by the time of the edit');
    $hq->gives('SELECT body FROM memo ORDER BY id', "hq\nafter\ntwice\nlate", 'not that of its push');
    sync($early, $late);
    $branch->sql(q{BEGIN; UPDATE early SET id = 5 WHERE id = 1; UPDATE early SET body = 'moved' WHERE id = 5; COMMIT});
    $hq->sql(q{UPDATE memo SET body = 'later' WHERE id = 1});
    synced($early, 'fast|1', 'a new key that loses is parked');
    $hq->sql('SELECT repl.delete_error(NULL)');
    sync($early, $late);
    $hq->gives('SELECT FROM repl.purge(); SELECT row_versions FROM repl.master_groups', 0, 'versions go once all views have refreshed');
};

subtest 'keys and tables of other kinds' => sub {
    everywhere(q{CREATE TYPE mood AS ENUM ('low', 'high')}, $hq, $branch);
    $hq->sql(
        q{CREATE TABLE odd (n int, k varchar(9), m mood, d numeric, body text, PRIMARY KEY (m, k, d)) PARTITION BY LIST (m);
          CREATE TABLE odd_low PARTITION OF odd FOR VALUES IN ('low'); CREATE TABLE odd_high PARTITION OF odd DEFAULT;
          INSERT INTO odd SELECT g, 'é' || g, 'low', 2.0, string_agg(md5(h::text), '') FROM generate_series(1, 4) g, generate_series(1, 300) h GROUP BY g;
          CREATE TABLE lists (k int[] PRIMARY KEY, n int); INSERT INTO lists VALUES ('{1, 2}', 0);
          SELECT repl.add_table('shop', 'odd'), repl.add_table('shop', 'lists')}
    );
    $branch->sql(
        q{CREATE TABLE odd (n int, k varchar(9), m mood, d numeric, body text) PARTITION BY HASH (k);
          CREATE TABLE odd_0 PARTITION OF odd FOR VALUES WITH (MODULUS 2, REMAINDER 0);
          CREATE TABLE odd_1 PARTITION OF odd FOR VALUES WITH (MODULUS 2, REMAINDER 1)}
    );
    my $odd = updatable($branch, $hq, 'odd', 'TABLE odd@hq', q{'fast', build => 'prebuilt'});
    $branch->sql(q{INSERT INTO odd VALUES (0, 'early', 'high', 0)});
    synced($odd, 'complete|0', 'a prebuilt, partitioned view takes edits before its first refresh');
    $branch->sql(q{UPDATE odd SET m = 'high' WHERE n = 1; UPDATE odd SET k = k || n, body = body || '.' WHERE n = 2;
                   UPDATE odd SET d = 2.00 WHERE n = 3; INSERT INTO odd VALUES (9, 'new', 'low', 1.0)});
    $hq->sql(q{INSERT INTO odd VALUES (10, 'new', 'low', 1.00)});
    synced($odd, 'fast|1', 'keys move, and one is equal to another without being the same');
    $hq->gives('SELECT FROM repl.delete_error(NULL); SELECT n, k, m, d FROM odd WHERE n < 4 ORDER BY n',
        "0|early|high|0\n1|é1|high|2.0\n2|é22|low|2.0\n3|é3|low|2.00", 'at the master too');

    $branch->sql(
        q{CREATE TABLE keys (k varchar(9), m mood, d numeric) PARTITION BY LIST (m);
          CREATE TABLE keys_low PARTITION OF keys FOR VALUES IN ('low'); CREATE TABLE keys_high PARTITION OF keys DEFAULT}
    );
    sync(updatable($branch, $hq, 'keys', 'SELECT k, m, d FROM odd@hq', q{'force', build => 'prebuilt'}));
    $branch->fails(q{UPDATE keys SET m = 'high'}, qr/0A000.*another partition/, 'a row with omitted columns stays in its partition');
    $hq->fails(q{SELECT repl.create_mview('odd', 'TABLE customer', build => 'prebuilt')}, qr/in a master group/, 'a member is no prebuilt table');

    my $lists = updatable($branch, $hq, 'lists', 'TABLE lists@hq', q{'fast'});
    $branch->sql(q{UPDATE lists SET n = 1; INSERT INTO lists VALUES ('{}', 2)});
    synced($lists, 'fast|0', 'an array as the key');
    $hq->gives('SELECT sum(n) FROM lists', 3, 'arrives');
};

subtest 'replicated DDL while edits are queued' => sub {
    my $names = updatable($branch, $hq, 'names', 'SELECT id, name, rating FROM customer@hq');
    $branch->sql(q{UPDATE names SET name = 'renamed', rating = 'dropped' WHERE id = 1});
    $hq->sql(q{SELECT repl.replicate_ddl('shop', 'ALTER TABLE customer RENAME name TO title; ALTER TABLE customer DROP rating, ADD age int DEFAULT 7')});
    $branch->sql(q{SELECT repl.alter_mview('names', query => 'SELECT id, title, age FROM customer@hq'); UPDATE names SET age = 8 WHERE id = 1});
    synced($names->with(query => 'SELECT id, title, age FROM customer'), 'fast|0', 'the new query takes edits');
    $hq->gives('SELECT title, age FROM customer WHERE id = 1', 'renamed|8', 'and the earlier one has followed its column');
};

subtest 'a suspended group' => sub {
    $hq->sql(q{SELECT repl.suspend('shop')});
    $branch->sql(q{UPDATE visits SET note = 'waited' WHERE id = 1});
    $branch->fails(q{SELECT repl.refresh('visits')}, qr/55000.*suspended/, 'fails the refresh');
    $hq->sql(q{SELECT repl.resume('shop')});
    synced($visits, 'fast|0', 'and parks nothing');
    $hq->gives('SELECT note FROM visit WHERE id = 1', 'waited', 'the edit arrives');
};

subtest 'a table that has left its group' => sub {
    $branch->sql(q{UPDATE visits SET note = 'parked' WHERE id = 1});
    $hq->sql(q{SELECT repl.remove_table('shop', 'visit')});
    $branch->fails(q{SELECT repl.refresh('visits')}, qr/neither in a master group/, 'is not refreshed');
    $hq->gives(q{SELECT FROM repl.add_table('shop', 'visit'); SELECT repl.retry_error()}, 1, 'its edits wait for it to come back');
    synced($visits, 'fast|0', 'and the view goes on');
};

subtest 'round trips' => sub {
    my @views = map { updatable($branch, $hq, "visits_$_", "SELECT * FROM visit\@hq WHERE id = $_") } 1 .. 20;
    for my $round (1, 2) {
        $branch->sql("UPDATE $_->{name} SET note = 'round $round'") for @views;
        my $before = $relay->round_trips;
        sync(@views);
        $hq->backends(q{state <> 'idle' AND usename = 'keeper' AND application_name = 'repl'}, 0, 'the confirmation is in');
        cmp_ok($relay->round_trips - $before, '<=', 6, 'a sync of 20 views takes six at most');
    }
};

done_testing;
