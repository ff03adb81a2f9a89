# What logs with readers cost the master's writers.
package Bench::Workload::Writers;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data qw(PGBENCH_TABLES load_pgbench run_pgbench update_accounts insert_accounts check_copy);
use Bench::Repl qw(create_link create_logs create_view refresh);
use Bench::Report qw(medians report thousands);

# pgbench's rate wanders by more than the cost being measured, so the two
# databases take turns.
my $TURNS_PER_RUN = 5;

sub workloads () {
    return (
        'writers/pgbench' => sub ($bench) { _with_databases($bench, \&_pgbench) },
        'writers/bulk'    => sub ($bench) { _with_databases($bench, \&_bulk) },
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

sub _pgbench ($bench, @databases) {
    my $write = sub ($db, $run) { run_pgbench($db, $bench->{rows} / 25, $run) };
    my ($logged, $bare) =
      medians($bench->{runs} * $TURNS_PER_RUN, map { _contender($_, $write) } @databases);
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

1;
