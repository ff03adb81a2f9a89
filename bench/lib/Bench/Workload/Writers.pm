# What logs with readers, and queues with destinations, cost the master's writers.
package Bench::Workload::Writers;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data qw(PGBENCH_TABLES load_pgbench run_pgbench update_accounts insert_accounts check_copy);
use Bench::Repl qw(create_link create_logs create_view refresh create_master_group push_to);
use Bench::Report qw(medians report thousands);

# pgbench's rate wanders by more than the cost being measured, so the
# databases take turns.
my $TURNS_PER_RUN = 5;

my @DESTINATIONS = (1, 4);

sub workloads () {
    return (
        'writers/pgbench' => sub ($bench) { _with_databases($bench, \&_pgbench) },
        'writers/bulk'    => sub ($bench) { _with_databases($bench, \&_bulk) },
        'push_writers'    => \&_push_writers,
    );
}

# Runs a workload on a logged and a bare database, then proves that the logs
# recorded it.
sub _with_databases ($bench, $workload) {
    my ($logged, $bare) = map { $bench->{master}->create_database($_) } qw(logged bare);
    my $reader = $bench->{branch}->create_database('reader');

    load_pgbench($_, $bench->{rows}) for $logged, $bare;
    create_logs($logged, PGBENCH_TABLES);
    create_link($reader, $logged);
    create_view($reader, $_, "$_\@hq") for PGBENCH_TABLES;

    $workload->($bench, $logged, $bare);

    refresh($reader, 'fast', PGBENCH_TABLES);
    check_copy($logged, $_, $reader, $_) for PGBENCH_TABLES;
    return;
}

sub _contender ($db, $write) {
    return sub ($run) { $db->settle; $write->($db, $run) };
}

sub _pgbench_rates ($bench, @databases) {
    my $write = sub ($db, $run) { run_pgbench($db, $bench->{rows} / 25, $run) };
    return medians($bench->{runs} * $TURNS_PER_RUN, map { _contender($_, $write) } @databases);
}

sub _pgbench ($bench, @databases) {
    my ($logged, $bare) = _pgbench_rates($bench, @databases);
    report($bench, 'pgbench',
        ours => $logged, theirs => $bare, unit => 'tps', against => 'no log', at_least => 92);
    return;
}

sub _bulk ($bench, @databases) {
    my $rows    = $bench->{rows};
    my $half    = $rows / 2;
    my $compare = sub ($command, $size, $write) {
        my ($logged, $bare) = medians($bench->{runs}, map { _contender($_, $write) } @databases);
        report($bench, "$command of " . thousands($size) . ' rows',
            ours => $logged, theirs => $bare, against => 'no log', at_most => 135);
        $_->query('VACUUM ANALYZE pgbench_accounts') for @databases;
    };

    $compare->(UPDATE => $rows / 5, sub ($db, $run) { update_accounts($db, 5, $run) });
    $compare->(INSERT => $half,     sub ($db, $run) { insert_accounts($db, $half) });
    $compare->(DELETE => $half,     sub ($db, $run) {
        my $top = $rows + $half * $run;
        $db->seconds("DELETE FROM pgbench_accounts WHERE aid > $top - $half AND aid <= $top");
    });
    return;
}

# Returns the site hq of a new group, and the other sites by name.
sub _group ($bench, $destinations) {
    my $hq       = $bench->{master}->create_database("group$destinations");
    my %branches = map { ("branch$_" => $bench->{branch}->create_database("group${destinations}_$_")) }
      1 .. $destinations;
    load_pgbench($_, $bench->{rows}) for $hq, values %branches;
    create_master_group([PGBENCH_TABLES], hq => $hq, %branches);
    return { hq => $hq, branches => \%branches };
}

# Nothing is pushed until the end, to prove that the queues recorded it all.
sub _push_writers ($bench) {
    my @groups = map { _group($bench, $_) } @DESTINATIONS;
    my $bare   = $bench->{master}->create_database('bare');
    load_pgbench($bare, $bench->{rows});

    my ($bare_rate, @rates) = _pgbench_rates($bench, $bare, map { $_->{hq} } @groups);
    for my $i (keys @groups) {
        my ($hq, $branches) = @{ $groups[$i] }{qw(hq branches)};
        for my $site (sort keys %{$branches}) {
            push_to($hq, $site);
            check_copy($hq, $_, $branches->{$site}, $_) for PGBENCH_TABLES;
        }
        report($bench, "pgbench, $DESTINATIONS[$i] destination" . ($DESTINATIONS[$i] == 1 ? q{} : 's'),
            ours => $rates[$i], theirs => $bare_rate, unit => 'tps', against => 'no group', at_least => 90);
    }
    return;
}

1;
