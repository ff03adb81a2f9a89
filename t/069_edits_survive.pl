# No edit is lost to a refresh, to a change of its view, or to a copy of its site.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplBranches;
use ReplCopies qw(restore);
use ReplJobs;
use ReplLoad;
use ReplMasters;
use ReplRelay;
use ReplTest;
use Test::More;

my ($hq, $branch) = database_sites([qw(hq branch)], conf => [ $PRELOAD, 'statement_timeout = 60s' ]);
my $relay = ReplRelay->new($hq)->carry($branch, 'hq', $KEEPER);
my $other = keeper($branch);

$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, n int, note text); INSERT INTO t SELECT generate_series(1, 20), 0;
      SELECT repl.create_master_group('shop', 't'), repl.add_resolution('t', 'additive', 'n'), repl.create_log('t')}
);
my $view = updatable($branch, $hq, 'v', 'TABLE t@hq');

sub add ($site, $id, $n) {
    return $site->sql(sprintf 'UPDATE %s SET n = n + %d WHERE id = %d', $site == $hq ? 't' : 'v', $n, $id);
}

sub ends_with ($id, $n, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    sync($view);
    return is($hq->sql("SELECT n FROM t WHERE id = $id") . ' ' . $view->difference, "$n equal", $name);
}

for my $arguments (q{'fast'}, q{'complete'}, q{'complete', atomic => false}) {
    my $refresh = "SELECT count(*) FROM repl.refresh('v', $arguments)";
    subtest "during a refresh that is $arguments" => sub {
        $hq->sql('DELETE FROM t WHERE id > 20; UPDATE t SET n = 0');
        sync($view);

        $relay->hold_at(statement => 'repl.serve');
        $branch->start($refresh);
        $relay->wait_until_held;
        add($other, 1, 1);
        $other->sql('INSERT INTO v VALUES (21, 1)');
        add($hq, 1, 10);
        $relay->release;
        is(join('', $branch->finish), 1, 'writers go on while the link is silent');
        $branch->gives('SELECT n FROM v WHERE id IN (1, 21)', "1\n1", 'their edits stay');
        ends_with(1, 11, 'and arrive');

        $other->sql('BEGIN; UPDATE v SET n = n + 1 WHERE id = 2');
        add($hq, 2, 10);
        $branch->gives($refresh, 1, 'a refresh does not wait for an open transaction');
        $other->sql('COMMIT');
        ends_with(2, 11, 'whose edit arrives');

        $other->sql('BEGIN; DELETE FROM v WHERE id = 3; INSERT INTO v VALUES (23, 1)');
        $hq->sql('UPDATE t SET n = 10 WHERE id = 3; INSERT INTO t VALUES (23, 10)');
        $branch->gives($refresh, 1, 'nor for one that inserts the same key');
        $other->sql('ROLLBACK');
        ends_with(3, 10, "the master's changes are not missed if it rolls back");

        add($hq, 4, 10);
        $branch->gives("BEGIN; UPDATE v SET n = n + 1 WHERE id = 4; $refresh; SELECT n FROM v WHERE id = 4; COMMIT",
            "1\n1", 'nor does it overwrite its own transaction\'s edit');
        ends_with(4, 11, 'which arrives');
    };
}

subtest 'writers beside refreshes' => sub {
    $hq->sql('UPDATE t SET n = 0');
    sync($view);
    my @loads = map {
        ReplLoad->new($_->[0], map { "UPDATE $_ SET n = n + 1 WHERE id = " . (1 + int rand 5) } ($_->[1]) x 1000)
    } [ $branch, 'v' ], [ $hq, 't' ];
    sync($view) while grep { $_->running } @loads;
    is(scalar(grep { $_ ne '00000' } map { $_->finish } @loads), 0, 'none fails');
    synced($view, 'fast|0', 'the view converges');
    $hq->gives('SELECT sum(n) FROM t', 2000, 'on the exact total');
    $hq->sql('UPDATE t SET n = 0');
    sync($view);
};

subtest 'a cut connection' => sub {
    for my $cut ([ statement => 'repl.receive' ], [ answer => 'repl.receive' ], [ answer => 'repl.serve' ]) {
        add($branch, 5, 1);
        $relay->cut_at(@$cut);
        $branch->fails(q{SELECT repl.refresh('v')}, qr/08006/, "at the @$cut");
    }
    ends_with(5, 3, 'neither loses nor doubles an edit');
};

subtest 'a dropped reader' => sub {
    add($branch, 6, 1);
    add($hq, 6, 10);
    $hq->sql('SELECT repl.drop_log_reader(reader) FROM repl.log_readers');
    $branch->fails(q{SELECT repl.refresh('v', 'fast')}, qr/cannot be refreshed fast/, 'rules out a fast refresh');
    synced($view, 'complete|0', 'makes the next one complete');
    ends_with(6, 11, 'and loses nothing');
};

subtest 'more edits than memory for their keys' => sub {
    $branch->sql(q{SET maintenance_work_mem = '1MB'; INSERT INTO v SELECT generate_series(100, 10099), 1});
    like($branch->sql(q{SELECT method, reason FROM repl.refresh('v', 'fast')}), qr/^fast\|.*every row/, 'all rows are compared');
    $branch->sql('BEGIN; DELETE FROM v WHERE id >= 100');
    $branch->fails(q{SELECT repl.refresh('v')}, qr/40001.*too many edits/, 'unless they are not pushed');
    $branch->sql('ROLLBACK; DELETE FROM v WHERE id >= 100');
    synced($view, 'complete|0', 'force calls that complete');
    $branch->sql('RESET maintenance_work_mem');
};

subtest 'while pushing is disabled' => sub {
    $branch->sql(q{SELECT repl.set_push_enabled('hq', false)});
    add($branch, 7, 1);
    $hq->sql('UPDATE t SET n = 10 WHERE id IN (7, 8)');
    like(join('', $branch->attempt(q{SELECT FROM repl.refresh('v'); SELECT n FROM v WHERE id IN (7, 8) ORDER BY id})),
        qr/^1\n10.*WARNING.*stay queued/, 'a refresh warns, and keeps the edit');
    $branch->fails(q{SELECT repl.alter_mview('v', query => 'SELECT id, n, note AS memo FROM t@hq')}, qr/55006.*add a column/, 'which a new column would have no value in');
    $branch->sql(q{SELECT repl.set_push_enabled('hq', true)});
    ends_with(7, 11, 'which arrives later');
};

subtest 'a changed query' => sub {
    add($branch, 9, 1);
    $branch->sql(q{BEGIN; UPDATE v SET note = 'own' WHERE id = 9; SELECT repl.alter_mview('v', query => 'SELECT id, n FROM t@hq WHERE id <> 9'); COMMIT});
    synced($view->with(query => 'SELECT id, n FROM t WHERE id <> 9'), 'fast|0', 'without the row and the column');
    $hq->gives('SELECT n, note FROM t WHERE id = 9', '1|own', 'takes the edits to the master all the same');
    $branch->sql(q{SELECT repl.drop_mview('v')});
};

subtest 'a dropped view' => sub {
    for my $drop (q{SELECT repl.drop_mview('v')}, 'DROP TABLE v', q{SELECT repl.drop_mview('v', preserve_table => true); DELETE FROM v; DROP TABLE v}) {
        updatable($branch, $hq, 'v', 'TABLE t@hq');
        add($branch, 10, 1);
        $branch->sql($drop);
    }
    $hq->gives('SELECT n FROM t WHERE id = 10', 3, 'pushes its edits');
    $hq->eventually('SELECT count(*) FROM repl.sites', 0, 'and leaves the list of sites');

    updatable($branch, $hq, 'v', 'TABLE t@hq');
    add($branch, 10, 1);
    $relay->outage;
    like(join('', $branch->attempt('DROP TABLE v')), qr/WARNING.*stay queued/, 'or warns');
    $branch->fails(q{SELECT repl.drop_link('hq', cascade => true)}, qr/2BP01.*edits/, 'and the link cannot go');
    $relay->release;
    is(push_to($branch, $hq), '1|0', 'until a push');
    updatable($branch, $hq, 'v', 'TABLE t@hq');
    ends_with(10, 4, 'has brought them');
    add($branch, 10, 100);
    $branch->sql(q{SELECT repl.restart_push('hq', discard => true)});
    ends_with(10, 4, 'they can be discarded on purpose');
};

subtest 'schedules' => sub {
    $branch->sql(q{SELECT repl.create_refresh_group('all', 'v')});
    for my $schedule ('50 ms', 'continuous') {
        $branch->sql("SELECT repl.alter_refresh_group('all', '$schedule')");
        my $n = $hq->sql('SELECT n FROM t WHERE id = 11');
        add($branch, 11, 1);
        $hq->eventually('SELECT n FROM t WHERE id = 11', $n + 1, "$schedule: an edit goes up");
        add($hq, 11, 10);
        $branch->eventually('SELECT n FROM v WHERE id = 11', $n + 11, 'a change comes down');
    }
    $branch->eventually(q{SELECT max(started) < now() - interval '300 ms' FROM repl.refresh_history}, 't', 'a continuous view comes to rest');
    $branch->sql(q{SELECT repl.drop_refresh_group('all')});
};

subtest 'a restored dump' => sub {
    add($branch, 12, 1);
    push_to($branch, $hq);
    add($branch, 13, 1);
    $hq->sql('UPDATE t SET n = n + 10 WHERE id IN (12, 13)');
    my $root = $branch->another;
    my $copy = restore($root, $root, 'copy');
    like(join('', $copy->attempt(q{SELECT method FROM repl.refresh('v'); SELECT n FROM v WHERE id IN (12, 13) ORDER BY id})),
        qr/^fast\n11\n1\D.*WARNING.*copy/, 'refreshes without pushing');
    $copy->sql('UPDATE v SET n = n + 1 WHERE id = 13; SELECT repl.claim_site()');
    synced($view->with(site => $copy), 'fast|0', 'until it is claimed');
    $hq->gives('SELECT n FROM t WHERE id IN (12, 13) ORDER BY id', "11\n12", 'each edit arrives once');

    $branch->fails(q{SELECT repl.refresh('v')}, qr/another incarnation/, 'the original is refused');
    $branch->sql(q{SELECT repl.restart_push('hq', discard => true)});
    add($branch, 14, 1);
    ends_with(14, 1, 'until it starts afresh');
};

subtest 'DROP OWNED' => sub {
    my $root = $branch->another;
    add($branch, 15, 1);
    $root->fails('DROP OWNED BY keeper', qr/2BP01.*edits/, 'loses no edit');
    sync($view);
    unlike(join('', $root->attempt('DROP OWNED BY keeper')), qr/ERROR/, 'and works without any');
};

done_testing;
