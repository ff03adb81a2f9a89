# Fast refresh of the 22 queries in bench/tpch/ after a change of 0.1%, beside
# REFRESH MATERIALIZED VIEW.
package Bench::Workload::Tpch;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(check_copy);
use Bench::Repl   qw(create_logs define_view can_be_fast refresh);
use Bench::Report qw(median report);
use Bench::Server;
use FindBin;
use List::Util qw(sum);

my @QUERIES = map { sprintf 'q%02d', $_ } 1 .. 22;
my @TABLES  = qw(region nation supplier customer part partsupp orders lineitem);

# Whether the session has refreshed the view before.
my @STATES = qw(first warm);

sub workloads () {
    return (
        'tpch/orders' => sub ($bench) { _tpch($bench, 'CALL change_orders()') },
        'tpch/all'    => sub ($bench) { _tpch($bench, 'CALL change_all()') },
    );
}

sub _load ($bench) {
    my $db = $bench->{master}->create_database('tpch');
    Bench::Server::output_of(qw(psql -Xq -v), 'lineitems=' . $bench->{rows} * 3 / 5,
        '-f', "$FindBin::Bin/tpch/load.sql", $db->client_conninfo);
    create_logs($db, @TABLES);
    return $db;
}

# Creates ours_NAME and theirs_NAME.  A query that cannot be fast is refreshed
# completely, and still counts in the means.
sub _create_views ($db, $name) {
    my $text = $db->query("SELECT rtrim(pg_get_viewdef('$name'), ';')");
    define_view($db, "ours_$name", $text, 'force');
    $db->query("CREATE MATERIALIZED VIEW theirs_$name AS $text");
    die "$name returns nothing\n" if !$db->query("SELECT count(*) FROM theirs_$name t WHERE t IS NOT NULL");
    return { name => $name, method => can_be_fast($db, "ours_$name") ? 'fast' : 'complete' };
}

sub _refresh ($db, $query) {
    return refresh($db, $query->{method}, "ours_$query->{name}");
}

# The peer always has the warm session.  Its result is what ours must equal.
sub _round ($db, $query, $state) {
    my $name = $query->{name};
    $db->settle;
    push @{ $query->{$state} }, _refresh($state eq 'warm' ? $db : $db->another, $query);
    push @{ $query->{theirs} }, $db->seconds("REFRESH MATERIALIZED VIEW theirs_$name");
    $query->{error} //= $@ if !eval { check_copy($db, "theirs_$name", $db, "ours_$name"); 1 };
    return;
}

sub _geometric_mean ($series, @queries) {
    return exp(sum(map { log median(@{ $_->{$series} }) } @queries) / @queries);
}

sub _report ($bench, $what, $queries, @target) {
    for my $state (@STATES) {
        report($bench, "$what, $state",
            ours    => _geometric_mean($state,   @{$queries}),
            theirs  => _geometric_mean('theirs', @{$queries}),
            against => 'REFRESH MAT. VIEW', @target);
    }
    return;
}

sub _tpch ($bench, $change) {
    my $db      = _load($bench);
    my @queries = map { _create_views($db, $_) } @QUERIES;

    $db->query("$change; VACUUM ANALYZE");
    _refresh($db, $_) for @queries;
    for my $state ((@STATES) x $bench->{runs}) {
        $db->query($change);
        _round($db, $_, $state) for @queries;
    }

    _report($bench, "$_->{name}, $_->{method}", [$_]) for @queries;
    _report($bench, 'geometric mean', \@queries, speedup => 10);
    report($bench, 'fast and right, of ' . @queries,
        ours => scalar(grep { $_->{method} eq 'fast' && !$_->{error} } @queries), unit => 'views', floor => 20);

    my $errors = join q{}, map { $_->{error} // () } @queries;
    die $errors if $errors;
    return;
}

1;
