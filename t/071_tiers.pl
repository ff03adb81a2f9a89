# Updatable views of updatable views, and of several masters.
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

my ($hq, $twin, $middle, $leaf) = database_sites([qw(hq twin middle leaf)]);

$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, region text, n int, stage int, note text, hidden text DEFAULT 'default');
      INSERT INTO t SELECT g, 'west', 0, 0 FROM generate_series(1, 20) g;
      CREATE FUNCTION both_notes("old" t, "new" t, "current" t, OUT resolved bool, OUT keep t) LANGUAGE plpgsql
          AS $$BEGIN resolved = true; keep = $3; keep.note = concat($3.note, '+', $2.note); END$$}
);
master_group('shop', 't', $hq, $twin);
$hq->sql(
    q{SELECT repl.add_resolution('t', 'additive', 'n'), repl.add_resolution('t', 'maximum', 'stage'),
             repl.add_resolution('t', 'function', 'note', function => 'both_notes')}
);
everywhere(q{SELECT repl.create_log('t')}, $hq, $twin);

my $QUERY = q{SELECT id, region, n AS amount, stage, note FROM t@hq WHERE region = 'west'};
my $slice = updatable($middle, $hq, 'slice', $QUERY);
my $part  = updatable($leaf, $middle, 'part', 'SELECT id, region, amount AS total, stage, note FROM slice@middle WHERE id % 2 = 0', q{'fast'});

sub sync_tiers ($name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    sync($_) for $part, $slice, $part;
    return is($slice->difference . ' ' . $part->difference, 'equal equal', $name);
}

subtest 'three tiers' => sub {
    $middle->gives('SELECT method, columns FROM repl.resolutions ORDER BY id', "additive|{amount}\nmaximum|{stage}\nfunction|{note}", 'resolutions are inherited');
    $hq->sql('UPDATE t SET n = n + 100, stage = 2 WHERE id = 2');
    $middle->sql('UPDATE slice SET amount = amount + 10, stage = 3 WHERE id = 2');
    $leaf->sql(q{UPDATE part SET total = total + 1, stage = 1 WHERE id = 2; INSERT INTO part VALUES (22, 'west', 5)});
    synced($part, 'fast|0', 'the middle tier takes edits');
    $leaf->gives('SELECT total, stage FROM part WHERE id = 2', '11|3', 'and resolves them by itself');
    $middle->gives(q{SELECT pending_transactions FROM repl.destinations}, 3, 'each stays a transaction of its own');
    sync_tiers('all end equal');
    $hq->gives('SELECT n, stage, hidden FROM t WHERE id IN (2, 22) ORDER BY id', "111|3|default\n5||default", 'with the outcome of both');
};

subtest 'what the middle tier passes up' => sub {
    $hq->sql(q{UPDATE t SET region = 'east' WHERE id = 4; UPDATE t SET note = 'hq' WHERE id = 6});
    sync($slice);
    $leaf->sql(q{UPDATE part SET total = total + 1 WHERE id = 4; UPDATE part SET note = 'leaf' WHERE id = 6});
    sync_tiers('all end equal');
    $hq->gives('SELECT region, n FROM t WHERE id = 4', 'east|1', 'the edit of a row that has left its slice');
    $leaf->gives('SELECT note FROM part WHERE id = 6', 'hq+leaf', 'and a conflict for a function');
};

subtest 'a new key' => sub {
    $hq->sql(q{UPDATE t SET hidden = 'kept' WHERE id = 12});
    $leaf->sql('UPDATE part SET id = 24 WHERE id = 12');
    sync_tiers('all end equal');
    $hq->gives(q{SELECT id FROM t WHERE hidden = 'kept'}, 24, 'and it is the same row at the top');
};

subtest 'a refusal at the top' => sub {
    $hq->sql('ALTER TABLE t ADD CHECK (n >= 0)');
    $leaf->sql('UPDATE part SET total = -1 WHERE id = 8; UPDATE part SET total = 1 WHERE id = 10');
    sync_tiers('takes the edit back in all tiers');
    $hq->gives('SELECT origin, calls FROM repl.deferred_errors; SELECT n FROM t WHERE id = 10', "middle|1\n1", 'and no other');
    $middle->gives('SELECT object FROM repl.health', 'view slice', 'the middle tier is told');
    $leaf->gives(q{SELECT refused FROM repl.refresh('part'); SELECT object FROM repl.health}, "1\nview part", 'and so is the branch');
    $hq->sql('SELECT repl.delete_error(NULL)');
    sync_tiers('until it is dealt with');
    all_give('TABLE repl.health', '', [ $middle, $leaf ], 'all is well');
};

sub add ($n) { return $middle->sql("UPDATE slice SET amount = amount + $n WHERE id = 1"); }

sub agree_on ($n, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    sync($slice);
    my $parked = push_all($hq, $twin);
    sync($slice);
    return is(join(' ', $parked, everywhere('SELECT n FROM t WHERE id = 1', $hq, $twin), $slice->difference), "0 $n $n equal", $name);
}

sub move_sql ($link) {
    return sprintf q{SELECT repl.alter_mview('slice', query => %s)}, literal($QUERY =~ s/\@hq/\@$link/r);
}

my %relay = map { name_of($_) => ReplRelay->new($_)->carry($middle, name_of($_), $KEEPER) } $hq, $twin;

subtest 'several masters' => sub {
    add(1);
    $twin->sql('UPDATE t SET n = n + 10 WHERE id = 1');
    agree_on(11, 'an edit reaches them all');
    converged('t', [ $hq, $twin ], 'and so have the earlier ones');
};

subtest 'moving the link' => sub {
    updatable($middle, $hq, 'second', 'TABLE t@hq');
    add(1);
    $relay{hq}->outage;
    $middle->fails(move_sql('twin'), qr/55006(?s:.*)alter_link/, 'a view does not split a shared queue');
    $relay{twin}->carry($middle, 'hq', $KEEPER);
    $middle->sql(q{BEGIN; SELECT repl.refresh('slice'); ROLLBACK});
    agree_on(12, 'all move together, though the first refresh is rolled back');

    add(1);
    $relay{twin}->cut_at(answer => 'repl.receive');
    $middle->fails(q{SELECT repl.refresh('slice')}, qr/08006/, 'a push is cut off');
    $relay{hq}->release;
    $relay{hq}->carry($middle, 'hq', $KEEPER);
    $middle->fails(q{SELECT repl.refresh('slice')}, qr/55000.*site "twin" may have got/, 'so no other master is sent the same');
    $relay{twin}->carry($middle, 'hq', $KEEPER);
    sync($slice);
    $relay{hq}->carry($middle, 'hq', $KEEPER);
    add(1);
    agree_on(14, 'until that one has answered');
    $middle->sql('DROP TABLE second');
};

subtest 'moving a view' => sub {
    add(1);
    $middle->sql(move_sql('twin'));
    add(1);
    agree_on(16, 'by its query');
    $hq->eventually('SELECT count(*) FROM repl.sites', 0, 'takes it off the old master\'s list');

    $relay{twin}->outage;
    add(1);
    like(join('', $middle->attempt(move_sql('hq'))), qr/WARNING.*still keeps/, 'also from one that is down');
    $hq->gives('SELECT n FROM t WHERE id = 1', 17, 'with its edits');
    $relay{twin}->release;
    agree_on(17, 'which arrive once');
};

subtest 'the edits of a dropped view' => sub {
    add(1);
    $middle->sql(q{BEGIN; SELECT repl.push('hq'); ROLLBACK});
    $relay{twin}->carry($middle, 'hq', $KEEPER);
    $middle->attempt('DROP TABLE slice');
    $middle->fails(q{SELECT repl.push('hq')}, qr/may have got/, 'do not go to a second master either');
};

done_testing;
