# Transactions that are left in doubt: seeing them, settling them by hand, and who else may settle them.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplCopies qw(restore template_copy promote);
use ReplJobs;
use ReplRelay qw($PREPARE $COMMIT_PREPARED);
use ReplTest;
use Test::More;
use Time::HiRes qw(sleep);

my $hq     = server('hq');
my $main   = server('main',   bare => 1, conf => [$PRELOAD]);
my $lonely = server('lonely', bare => 1);

my $DOUBTS = 'SELECT count(*) FROM repl.in_doubt_transactions';

# A coordinator on the given server, and a database at hq that it reaches through a relay.
sub pair ($server, $name) {
    my ($here, $there) = map { install(database($_, $name)) } $server, $hq;
    $here->sql("SELECT repl.set_site_name('$name')");
    $_->sql('CREATE TABLE t (id int PRIMARY KEY)') for $here, $there;
    link_to($here, 'hq', $there);
    return ($here, $there, ReplRelay->new($there)->carry($here, 'hq'));
}

sub write_both ($id) {
    my $insert = "INSERT INTO t VALUES ($id);";
    return "BEGIN; $insert" . remotely('hq', $insert) . 'COMMIT';
}

# Leaves a transaction prepared behind an outage, decided as 'commit' or 'abort'.  Returns its name.
sub strand ($here, $relay, $id, $decision) {
    $relay->release;
    $relay->hold_at($decision eq 'commit' ? (statement => $COMMIT_PREPARED) : (answer => $PREPARE));
    $here->start(write_both($id));
    $relay->wait_until_held;
    $relay->outage;
    $here->finish;
    return $hq->sql('SELECT gid FROM pg_prepared_xacts ORDER BY prepared DESC LIMIT 1');
}

sub agree ($here, $there, $ids, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    none_prepared([$there], $name);
    is_deeply(
        [ map { $_->sql(q{SELECT string_agg(id::text, ' ' ORDER BY id) FROM t}) } $here, $there ],
        [ $ids,                                                                          $ids ],
        '... and the sites agree'
    );
    return $here->eventually($DOUBTS, 0, '... with nothing in doubt');
}

sub resolve ($gid, $commit) {
    return sprintf 'SELECT repl.resolve_in_doubt(%s, %s)', literal($gid), $commit;
}

sub with_level ($session, $role, $level) {
    $session->sql("CREATE ROLE $role");
    $session->sql(
        $level eq 'pg_monitor'
        ? "GRANT pg_monitor TO $role"
        : "SELECT repl.grant_access('$role', '$level')"
    );
    return $session->another(role => $role);
}

# This one ages while the other cases run.
my ($aged, $aged_there, $aged_relay) = pair($main, 'aged');
$aged->sql('GRANT USAGE ON FOREIGN SERVER hq TO peer');
my $writer   = $aged->another(role => 'peer');
my $aged_gid = strand($writer, $aged_relay, 1, 'commit');
my $COLUMNS =
  q{gid, coordinator, link, decision, owner, since BETWEEN now() - interval '5 min' AND now(), error <> ''};
$_->gives(
    "SELECT count(*) FROM repl.health, repl.in_doubt_transactions WHERE since > now() - interval '9 s'",
    0,
    'health does not report a young one'
) for $aged, $aged_there;
$aged->eventually(
    "SELECT $COLUMNS FROM repl.in_doubt_transactions",
    "$aged_gid|aged|hq|commit|peer|t|t",
    'the coordinator lists it'
);
$aged_there->gives(
    "SELECT $COLUMNS FROM repl.in_doubt_transactions",
    "$aged_gid|aged|||peer|t|",
    'so does the site that has prepared'
);
$hq->gives($DOUBTS, 0, '... but no other database there');
$aged_there->fails(q{BEGIN; SET LOCAL lock_timeout = '10ms'; INSERT INTO t VALUES (1); ROLLBACK},
    qr/55P03/, 'it keeps its locks');
$writer->gives($DOUBTS, 1, 'its owner sees it');

for my $site ($aged, $aged_there) {
    my $user = with_level($site, 'ann', 'user');
    $user->gives($DOUBTS, 0, 'another role does not');
    with_level($site, 'watcher', 'pg_monitor')->gives($DOUBTS, 1, 'pg_monitor does');
    $_->fails(resolve($aged_gid, 'true'), qr/42501/, 'resolve_in_doubt needs level admin')
      for $user, $site->another(role => 'peer');
    $site->fails(resolve('unheard of', 'true'), qr/42704/, 'an unknown name');
}
$aged->fails(resolve($aged_gid, 'false'), qr//, 'the coordinator cannot take its decision back');
$aged_there->attempt(resolve($aged_gid, 'NULL'));
$_->gives($DOUBTS, 1, 'none of that has settled it') for $aged, $aged_there;

subtest 'settling by hand' => sub {
    my ($here, $there, $relay) = pair($main, 'manual');
    my $admin = with_level($there, 'boss', 'admin');
    $there->sql(q{BEGIN; CREATE TABLE alien (); PREPARE TRANSACTION 'alien'});
    $there->gives($DOUBTS, 0, q{an application's own prepared transaction is not listed});
    $admin->fails(resolve('alien', 'true'), qr/42704/, '... and cannot be resolved');

    my $commit = resolve(strand($here, $relay, 1, 'commit'), 'true');
    $admin->fails("BEGIN; $commit; ROLLBACK", qr/25001/, 'not in a transaction block');
    $admin->sql($commit);
    $there->gives('TABLE t', 1, 'a commit');
    $here->eventually($DOUBTS, 1, '... of which the coordinator does not know');
    $relay->release;
    $here->eventually($DOUBTS, 0, '... and the coordinator, when back, has no more to do');
    $there->sql(q{ROLLBACK PREPARED 'alien'});

    $admin->sql(resolve(strand($here, $relay, 2, 'abort'), 'false'));
    agree($here, $there, 1, 'a rollback');

    my $gid = strand($here, $relay, 3, 'commit');
    with_level($here, 'boss', 'admin')->sql(resolve($gid, 'true'));
    $here->gives($DOUBTS, 0, 'the coordinator forgets a site that is gone');

    # Forgetting must not turn into a decision to roll back.
    $relay->release;
    $here->sql(write_both(4));
    sleep 1;
    $there->attempt(resolve($gid, 'true'));
    agree($here, $there, '1 3 4', 'the site comes back after all');
};

subtest 'the worker' => sub {
    my ($here, $there, $relay) = pair($main, 'worker');
    configure($main, 'repl.job_queue_processes', 0);
    for my $case ([ 1, 'commit' ], [ 2, 'abort' ]) {
        strand($here, $relay, @$case);
        $relay->release;
        agree($here, $there, 1, "$case->[1] while jobs are paused");
    }
    configure($main, 'repl.job_queue_processes', 4);

    my $slow = $here->another;
    link_to($here, 'slow', $there);
    my $slow_relay = ReplRelay->new($there)->carry($here, 'slow');
    $slow_relay->hold_at(answer => $PREPARE);
    $slow->start(write_both(3) =~ s/'hq'/'slow'/r);
    $slow_relay->wait_until_held;
    strand($here, $relay, 4, 'commit');
    $relay->release;
    $there->eventually('SELECT max(id) FROM t',
        4, 'it settles one transaction while another is undecided');
    $slow_relay->release;
    is(($slow->finish)[1], '', '... which then commits');
    agree($here, $there, '1 3 4', '... untouched');

    strand($here, $relay, 5, 'commit');
    $here->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($hq));
    sleep 1;
    $here->sql(sprintf q{SELECT repl.alter_link('hq', %s); ALTER SERVER hq RENAME TO moved},
        conninfo($there));
    agree($here, $there, '1 3 4 5', 'it follows a link that is misdirected, mended and renamed');
};

subtest 'without shared_preload_libraries' => sub {
    my ($here, $there, $relay) = pair($lonely, 'unloaded');
    for my $case ([ 1, 'commit' ], [ 2, 'abort' ]) {
        strand($here, $relay, @$case);
        $here->restart('immediate');
        $relay->release;
        $here->sql(remotely('hq', 'SELECT'));
        agree($here, $there, 1, "$case->[1] once the link is used after a crash");
    }
    strand($here, $relay, 3, 'commit');
    $relay->release;
    $here->sql(remotely('hq', 'SELECT'));
    agree($here, $there, '1 3', '... or used again in the same session');
    $lonely->reconnect;
};

subtest 'an outage just after a clean commit' => sub {
    my ($here, $there, $relay) = pair($main, 'clean');
    $here->sql(write_both(1));
    $relay->outage;
    sleep 5;    # the worker comes to forget the decision, and finds the site gone
    $here->gives($DOUBTS, 0, 'is no cause for doubt');
    $relay->release;
    agree($here, $there, 1, 'nothing was left prepared');
};

subtest 'copies' => sub {
    my ($here, $there, $relay) = pair($main, 'original');
    $here->sql(write_both(1));
    my @copies = template_copy($here, $main, 'early');
    my $gid    = strand($here, $relay, 2, 'commit');
    push @copies, template_copy($here, $main, 'late'), restore($here, $main, 'restored'),
      restore($here, $lonely, 'elsewhere');

    # They reach the other site while the original does not.
    my $id = 10;
    for my $copy (@copies) {
        $copy->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($there));
        my $own = ReplRelay->new($there)->carry($copy, 'hq');
        $own->cut_at(statement => $COMMIT_PREPARED);
        $copy->attempt(write_both(++$id));
        $copy->sql(remotely('hq', 'SELECT'));
        $there->eventually('SELECT max(id) FROM t', $id,
            $copy->db . ' settles its own transaction');
    }
    $there->gives('DELETE FROM t WHERE id > 10; SELECT gid FROM repl.in_doubt_transactions',
        $gid, q{... and not the original's});
    $here->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($there));
    agree($here, $there, '1 2', 'the original does, at another address of that site');
};

$_->eventually(q{SELECT count(*) > 0 FROM repl.health WHERE remedy <> ''},
    't', 'health reports an old one')
  for $aged, $aged_there;
$aged_relay->release;
agree($aged, $aged_there, 1, 'it is settled when the site is back');
$_->gives('TABLE repl.health', '', '... and health is restored') for $aged, $aged_there;

for my $case ([ 2, 'commit' ], [ 3, 'abort' ]) {
    my $standby = standby($aged, $case->[1]);
    strand($aged, $aged_relay, @$case);
    $aged->sql('CREATE TABLE filler (); DROP TABLE filler');
    promote($aged, $standby);
    $aged_relay->release;
    agree($aged, $aged_there, '1 2', "$case->[1] by a promoted standby of the coordinator");
}

done_testing();
