# Peak private memory around one huge transaction.  Needs Linux's /proc.
package Bench::Workload::Memory;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(load_items insert_items check_copy);
use Bench::Repl   qw(create_link create_logs create_view refresh_statement check_method);
use Bench::Report qw(report thousands);
use List::Util    qw(max);

my $SAMPLE_SECONDS = 0.01;

sub workloads () {
    return (memory => \&_memory);
}

# In megabytes; zero for a process that has just ended.
sub _rss_anon ($pid) {
    open my $status, '<', "/proc/$pid/status" or return 0;
    my ($kilobytes) = map { /^RssAnon:\s*(\d+)/ } <$status>;
    close $status;
    return ($kilobytes // 0) / 1024;
}

# Runs a statement in a new backend of the first session's database.  Returns its
# rows, then the peak of the largest process in each session's database.
sub _peaks ($sql, @observers) {
    my $others = 'SELECT pid FROM pg_stat_activity '
      . 'WHERE datname = current_database() AND pid <> pg_backend_pid()';
    $_->wait_until("NOT EXISTS ($others)") for @observers;

    my $db    = $observers[0]->another;
    my @peaks = (0) x @observers;
    $db->submit($sql);
    do {
        for my $i (keys @observers) {
            $peaks[$i] = max($peaks[$i], map { _rss_anon($_) } split /\n/, $observers[$i]->query($others));
        }
    } until $db->has_answer($SAMPLE_SECONDS);

    my (undef, @rows) = $db->answer;
    die "could not read RssAnon from /proc\n" if grep { !$_ } @peaks;
    return (\@rows, @peaks);
}

# Memory hardly varies, so there is one run.
sub _memory ($bench) {
    my ($source, $copy) = map { $bench->{$_}->create_database('bench') } qw(master branch);
    my $rows = 10 * $bench->{rows};

    load_items($source, 'items', 0);
    create_logs($source, 'items');
    create_link($copy, $source);
    create_view($copy, 'items', 'items@hq');
    $copy = $copy->another;    # closes the link

    my %limit = (
        theirs  => $copy->query(q{SELECT pg_size_bytes(current_setting('maintenance_work_mem')) >> 20}),
        unit    => 'MB',
        against => 'maintenance_work_mem',
    );
    for my $write (insert_items('items', 1, $rows), 'UPDATE items SET amount = amount + 1') {
        my (undef, $writer) = _peaks($write, $source);
        my ($methods, $branch, $master) = _peaks(refresh_statement('fast', 'items'), $copy, $source);
        check_method('fast', 1, @{$methods});
        check_copy($source, 'items', $copy, 'items');

        my $what = sprintf '%s of %s', $write =~ /^(\w+)/, thousands($rows);
        report($bench, "$what: branch", ours => $branch, %limit, at_most => 100);
        report($bench, "$what: master", ours => $master, %limit, at_most => 100);
        report($bench, "$what: writer", ours => $writer, %limit);
    }
    return;
}

1;
