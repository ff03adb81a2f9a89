# The traffic of a remote aggregate's fast refresh, which should follow the
# groups changed and not the rows.
package Bench::Workload::Wire;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data qw(load_pgbench check_copy);
use Bench::Relay;
use Bench::Repl   qw(create_link create_logs define_view refresh);
use Bench::Report qw(medians report thousands);

my $GROUPS = 1000;

# "No more", with room for larger sums.
my $NO_MORE = 125;

sub workloads () {
    return (wire => \&_wire);
}

sub _query ($at_link) {
    return <<~"SQL";
        SELECT aid % $GROUPS AS lot, count(*), sum(abalance), avg(abalance + bbalance)
        FROM pgbench_accounts$at_link JOIN pgbench_branches$at_link USING (bid)
        GROUP BY lot
        SQL
}

sub _wire ($bench) {
    my ($source, $copy) = map { $bench->{$_}->create_database('bench') } qw(master branch);
    my $relay = Bench::Relay->new($source);
    load_pgbench($source, $bench->{rows});
    create_logs($source, qw(pgbench_accounts pgbench_branches));
    create_link($copy, $relay);
    define_view($copy, 'totals', _query('@hq'), 'fast');

    my $traffic = sub ($method, $groups, $rows_each) {
        $source->query(<<~"SQL");
            UPDATE pgbench_accounts SET abalance = abalance + 1
            WHERE aid % $GROUPS < $groups AND aid <= $GROUPS * $rows_each
            SQL
        my $before = $relay->bytes;
        refresh($copy, $method, 'totals');
        my $bytes = $relay->bytes - $before;
        check_copy($source, '(' . _query(q{}) . ')', $copy, 'totals');
        return $bytes;
    };
    $traffic->('fast', 1, 1);    # opens the connections

    my $group_size = $bench->{rows} / $GROUPS;
    my $complete   = $traffic->('complete', 1, 1);
    for my $groups (10, 100) {
        my ($few, $many) = medians($bench->{runs},
            sub { $traffic->('fast', $groups, 1) }, sub { $traffic->('fast', $groups, $group_size) });
        report($bench, "$groups rows in $groups groups",
            ours => $few, theirs => $complete, unit => 'B', against => 'our complete refresh');
        report($bench, thousands($groups * $group_size) . " rows in $groups groups",
            ours => $many, theirs => $few, unit => 'B', against => 'one row in each', at_most => $NO_MORE);
    }
    return;
}

1;
