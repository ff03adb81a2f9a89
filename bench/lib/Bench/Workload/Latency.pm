# Fast refresh of nothing or of one row, with the link open.
package Bench::Workload::Latency;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(load_items check_copy);
use Bench::Repl   qw(create_link create_logs create_view refresh);
use Bench::Report qw(medians report thousands);

my $CALLS_PER_RUN = 100;

# "No slower", with room for the noise in times of under a millisecond.
my $NO_SLOWER = 110;

sub workloads () {
    return (
        'latency/small'   => \&_small,
        'latency/large'   => \&_large,
        'latency/backlog' => \&_backlog,
    );
}

# Returns a master's table and a view of it, both named items, in databases of their own.
sub _site ($bench, $name, $rows) {
    my ($source, $copy) = map { $bench->{$_}->create_database($name) } qw(master branch);
    load_items($source, 'items', $rows);
    create_logs($source, 'items');
    create_link($copy, $source);
    create_view($copy, 'items', 'items@hq');
    $copy->query('VACUUM ANALYZE items');
    return { source => $source, copy => $copy, rows => $rows };
}

sub _contender ($site, $change) {
    return sub ($run) {
        my $id = 1 + $run * 7919 % $site->{rows};
        $site->{source}->query("UPDATE items SET amount = amount + 1 WHERE id = $id")
          if $change eq 'one row';
        $site->{source}->settle;
        return refresh($site->{copy}, 'fast', 'items');
    };
}

# Passes each kind of change, and every site's time for it, to the sub.
sub _measure ($bench, $report, @sites) {
    for my $change ('nothing', 'one row') {
        my @seconds = medians($bench->{runs} * $CALLS_PER_RUN, map { _contender($_, $change) } @sites);
        check_copy($_->{source}, 'items', $_->{copy}, 'items') for @sites;
        $report->($change, @seconds);
    }
    return;
}

sub _small ($bench) {
    my $site = _site($bench, 'small', $bench->{rows});
    my ($complete) = medians($bench->{runs}, sub { refresh($site->{copy}, 'complete', 'items') });
    return _measure($bench, sub ($change, $seconds) {
        report($bench, "refresh of $change",
            ours => $seconds, theirs => $complete, against => 'our complete refresh', at_most => 1);
    }, $site);
}

sub _no_slower ($bench, $site, $condition, $against) {
    return _measure($bench, sub ($change, $seconds, $plain) {
        report($bench, "$change, $condition",
            ours => $seconds, theirs => $plain, against => $against, at_most => $NO_SLOWER);
    }, $site, _site($bench, 'plain', $bench->{rows}));
}

sub _large ($bench) {
    my $rows = 10 * $bench->{rows};
    return _no_slower($bench, _site($bench, 'large', $rows),
        'in ' . thousands($rows) . ' rows', 'in ' . thousands($bench->{rows}) . ' rows');
}

# A second view is never refreshed, so the log keeps many transactions for it.
sub _backlog ($bench) {
    my $site         = _site($bench, 'backlog', $bench->{rows});
    my $transactions = $bench->{rows} / 10;
    create_view($site->{copy}, 'laggard', 'items@hq');
    $site->{source}->query(<<~"SQL");
        DO 'BEGIN
            FOR i IN 1 .. $transactions LOOP
                UPDATE items SET amount = amount + 1 WHERE id = i * 10;
                COMMIT;
            END LOOP;
        END'
        SQL
    refresh($site->{copy}, 'fast', 'items');
    $_->query('VACUUM ANALYZE items') for @{$site}{qw(source copy)};
    return _no_slower($bench, $site, 'backlog of ' . thousands($transactions), 'no backlog');
}

1;
