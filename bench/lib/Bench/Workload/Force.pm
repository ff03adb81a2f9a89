# Method force beside a complete refresh of an identical view, as more and more
# of the rows change.
package Bench::Workload::Force;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(check_copy);
use Bench::Repl   qw(create_logs define_view refresh force_refresh);
use Bench::Report qw(medians report);
use List::Util    qw(pairmap reduce uniq);

my @PERCENTS = (0.1, 1, 3, 10, 30, 100);

my $JOIN = 'SELECT id, store, amount, rent FROM sales JOIN stores USING (store)';

# Unless it has a change of its own, a shape gets new amounts in a share of the sales.
my @SHAPES = (
    join      => { query => $JOIN },
    aggregate => { query => <<~'SQL' },
        SELECT region, count(*), sum(amount), avg(amount) FROM sales JOIN stores USING (store) GROUP BY region
        SQL
    minmax => { query => 'SELECT customer, min(amount), max(amount) FROM sales GROUP BY customer' },
    window => { query => <<~'SQL' },
        SELECT id, customer, rank() OVER (PARTITION BY customer ORDER BY amount) FROM sales
        SQL
    subquery => { query => <<~'SQL' },
        SELECT customer, name FROM customers c
        WHERE EXISTS (SELECT FROM sales s WHERE s.customer = c.customer AND amount >= 950)
        SQL
    fanout => {
        query   => $JOIN,
        prepare => \&_move_to_first_store,
        change  => sub ($db, @) { $db->query('UPDATE stores SET rent = rent + 1 WHERE store = 0') },
    },
);

sub workloads () {
    return pairmap { _workload("force/$a", %{$b}) } @SHAPES;
}

# There are 1,000 stores, and 20 sales to a customer.
sub _load ($db, $sales) {
    my $customers = $sales / 20;
    $db->query(<<~"SQL");
        CREATE TABLE stores AS SELECT n AS store, n % 50 AS region, 0 AS rent FROM generate_series(0, 999) n;
        CREATE TABLE customers AS
            SELECT n AS customer, md5(n::text) AS name FROM generate_series(0, $customers - 1) n;
        CREATE TABLE sales AS
            SELECT n AS id, 1 + abs(hashint4(n) % 999) AS store, abs(hashint4(-n) % $customers) AS customer,
                   abs(hashtext(n::text) % 1000) AS amount
            FROM generate_series(1, $sales) n;
        ALTER TABLE stores ADD PRIMARY KEY (store);
        ALTER TABLE customers ADD PRIMARY KEY (customer);
        ALTER TABLE sales ADD PRIMARY KEY (id);
        CREATE INDEX ON sales (store);
        CREATE INDEX ON sales (customer);
        VACUUM ANALYZE stores, customers, sales
        SQL
    create_logs($db, qw(stores customers sales));
    return;
}

# A condition that holds for this share of the sales: scattered ones, and others in each run.
sub _share ($percent, $run) {
    return "(id + $run) * 617::bigint % 1000 < 10 * $percent";
}

sub _change_amounts ($db, $percent, $run) {
    return $db->query('UPDATE sales SET amount = (amount + 377) % 1000 WHERE ' . _share($percent, $run));
}

sub _move_to_first_store ($db, $percent) {
    $db->query('UPDATE sales SET store = 0 WHERE store <> 0 AND ' . _share($percent, 0));
    $db->query('ANALYZE sales');
    refresh($db, 'complete', qw(forced whole));
    return;
}

# Returns both times, and the methods that force chose.
sub _measure ($bench, $db, $percent, %shape) {
    my (%changed, @methods);

    # Whichever goes first in a run makes the change for both, and warms the caches.
    my $ready = sub ($run) {
        if (!$changed{$run}++) {
            ($shape{change} // \&_change_amounts)->($db, $percent, $run);
            $db->query("VACUUM sales, forced, whole; SELECT count(*) FROM ($shape{query}) warmed");
        }
        $db->settle;
    };
    my $force = sub ($run) {
        $ready->($run);
        my ($seconds, $method) = force_refresh($db, 'forced');
        push @methods, $method;
        check_copy($db, "($shape{query})", $db, 'forced');
        return $seconds;
    };
    my $complete = sub ($run) { $ready->($run); refresh($db, 'complete', 'whole') };

    $shape{prepare}->($db, $percent) if $shape{prepare};
    my ($ours, $theirs) = medians($bench->{runs}, $force, $complete);
    check_copy($db, 'forced', $db, 'whole');
    return { percent => $percent, ours => $ours, theirs => $theirs, methods => join '/', uniq sort @methods };
}

sub _report ($bench, $what, $result, @target) {
    return report($bench, $what, %{$result}{qw(ours theirs)}, against => 'our complete refresh', @target);
}

sub _workload ($name, %shape) {
    return $name => sub ($bench) {
        my $db = $bench->{master}->create_database('bench');
        _load($db, $bench->{rows} / 5);
        define_view($db, $_, $shape{query}, 'force') for qw(forced whole);
        $db->query('ANALYZE');

        my @results = map { _measure($bench, $db, $_, %shape) } @PERCENTS;
        my $worst   = reduce { $a->{ours} / $a->{theirs} > $b->{ours} / $b->{theirs} ? $a : $b } @results;
        _report($bench, "$_->{percent}% changed: $_->{methods}", $_) for @results;
        _report($bench, "the worst: $worst->{percent}% changed", $worst, at_most => 125);
        die "the smallest change was not refreshed fast\n" if $results[0]{methods} ne 'fast';
    };
}

1;
