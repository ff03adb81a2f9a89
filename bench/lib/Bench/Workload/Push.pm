# The push of a pgbench backlog with conflicts, over a long link and in parallel,
# each beside its clean push over loopback.
package Bench::Workload::Push;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data     qw(PGBENCH_TABLES load_pgbench pipeline_pgbench check_rows);
use Bench::Follower qw(masters);
use Bench::Relay;
use Bench::Repl   qw(alter_link push_to);
use Bench::Report qw(medians report);

my $RESOLVED_PERCENT = 10;
my $PARKED           = 100;
my $ROUND_TRIP_MS    = 50;

# "A few".
my $ROUND_TRIPS = 4;

sub workloads () {
    return ('push/variants' => \&_variants);
}

# Runs the sub while conflicts on an account's balance are resolved.  Then sends
# the branch's side of them to hq, so that the two converge.  Returns what the sub did.
sub _with_additive ($hq, $branch, $work) {
    my $id     = $hq->query(q{SELECT repl.add_resolution('pgbench_accounts', 'additive', columns => 'abalance')});
    my $result = $work->();
    push_to($branch, 'hq');
    $hq->query("SELECT repl.drop_resolution($id)");
    return $result;
}

sub _change_accounts ($db, $condition) {
    $db->query("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE $condition");
    return;
}

# The branch changes accounts that exactly one transaction of the backlog changes.
sub _resolved ($hq, $branch, $change) {
    my $backlog = 'pgbench_history WHERE id > ' . $hq->query('SELECT coalesce(max(id), 0) FROM pgbench_history');
    return _with_additive($hq, $branch, sub {
        $change->();
        my @accounts = split /\n/, $hq->query(<<~"SQL");
            SELECT aid FROM $backlog GROUP BY aid HAVING count(*) = 1 AND sum(delta) <> 0
            ORDER BY hashint4(aid) LIMIT (SELECT count(*) * $RESOLVED_PERCENT / 100 FROM $backlog)
            SQL
        _change_accounts($branch, sprintf q{aid = ANY ('{%s}')}, join ',', @accounts);
        $branch->settle;

        my $before  = $branch->query('SELECT count(*) FROM repl.conflicts');
        my $seconds = push_to($hq, 'branch');
        check_rows($branch, "SELECT count(*) - $before FROM repl.conflicts", scalar @accounts);
        return $seconds;
    });
}

# If one of pgbench's transactions were parked, all later ones for its teller or
# branch would conflict too.  So those to be parked are spread among them, and
# change accounts that pgbench does not use.
sub _backlog_to_park ($db, $size, $seed) {
    for my $n (1 .. $PARKED) {
        pipeline_pgbench($db, $size / $PARKED, $seed * $PARKED + $n);
        _change_accounts($db, "aid = -$n");
    }
    return;
}

sub _parked ($hq, $branch, $change) {
    _change_accounts($branch, 'aid < 0');
    $change->();
    my $seconds = push_to($hq, 'branch', $PARKED);
    check_rows($branch, 'SELECT count(*) FROM repl.deferred_errors', $PARKED);
    _with_additive($hq, $branch, sub { check_rows($branch, 'SELECT repl.retry_error()', $PARKED) });
    return $seconds;
}

# Leads the link to the branch through a relay or directly, and opens it.
sub _route ($hq, $to) {
    alter_link($hq, 'branch', $to);
    push_to($hq, 'branch');
    return;
}

sub _distant ($hq, $branch, $change) {
    my $relay = Bench::Relay->new($branch, $ROUND_TRIP_MS / 1000);
    _route($hq, $relay);
    $change->();
    my $before  = $relay->bytes;
    my $seconds = push_to($hq, 'branch');
    die "the push bypassed the relay\n" if $relay->bytes == $before;
    _route($hq, $branch);
    return $seconds;
}

sub _parallel ($hq, $branch, $change) {
    $change->();
    return push_to($hq, 'branch', 0, 'parallelism => 2');
}

sub _variants ($bench) {
    my $load = sub ($db) {
        load_pgbench($db, $bench->{rows});
        $db->query("INSERT INTO pgbench_accounts SELECT -n, 1, 0, '' FROM generate_series(1, $PARKED) n");
    };
    my $follower = masters($bench, { tables => [PGBENCH_TABLES], load => $load });

    # They share the tables, so each turn has a seed of its own.
    my $seed      = 0;
    my $contender = sub ($make, @push) {
        return sub (@) { $follower->(sub ($db) { $make->($db, $bench->{rows} / 10, ++$seed) }, @push) };
    };
    my $plain = $contender->(\&pipeline_pgbench);
    $plain->();    # the first update of a full page costs more than later ones

    my ($clean, $resolved, $parked, $distant, $parallel) = medians($bench->{runs}, $plain,
        $contender->(\&pipeline_pgbench, \&_resolved), $contender->(\&_backlog_to_park, \&_parked),
        $contender->(\&pipeline_pgbench, \&_distant),  $contender->(\&pipeline_pgbench, \&_parallel));

    my %clean = (theirs => $clean, against => 'our clean push');
    report($bench, "$RESOLVED_PERCENT% resolved by additive", ours => $resolved, %clean, at_most => 200);
    report($bench, "$PARKED transactions parked",             ours => $parked,   %clean, at_most => 200);
    report($bench, "$ROUND_TRIP_MS ms round trip",
        ours => $distant, %clean, limit => int(1500 * $clean + $ROUND_TRIPS * $ROUND_TRIP_MS) / 1000);
    report($bench, 'parallelism 2', ours => $parallel, %clean);
    return;
}

1;
