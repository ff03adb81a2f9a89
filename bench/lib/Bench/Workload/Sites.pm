# A master of many sites with updatable views: what they cost its writers, and one site's sync.
package Bench::Workload::Sites;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data qw(PGBENCH_TABLES load_pgbench run_pgbench load_items check_rows check_copy);
use Bench::Relay;
use Bench::Repl   qw(create_link alter_link create_master_group refresh);
use Bench::Report qw(medians report thousands);
use List::Util    qw(sum);

my $SITES         = 500;
my $VIEWS         = 20;
my $TURNS_PER_RUN = 5;
my $SYNCS_PER_RUN = 20;
my $ROUND_TRIP_MS = 50;

# "No slower", with room for noise.
my $NO_SLOWER = 110;

sub workloads () {
    return ('sites/writers' => \&_writers, 'sites/sync' => \&_sync, 'sites/round_trips' => \&_round_trips);
}

# Makes a template of the tables, each cut into $SITES slices by a column.  All but one
# of the sites are exported files, which hold the logs as sites that stay away do.
sub _deploy ($bench, $hq, $name, $sites, %slice_of) {
    my @tables = sort keys %slice_of;
    create_master_group(\@tables, hq => $hq);
    $hq->query(q{SELECT repl.create_template('site')});
    $hq->query("SELECT repl.add_template_mview('site', '$_', 'SELECT * FROM $_ WHERE $slice_of{$_}', 'fast', true)") for @tables;
    $hq->query(qq{SELECT count(*) FROM repl.export_template('site', 'site$_', '{"site": $_}')}) for 2 .. $sites;

    my $branch = $bench->{branch}->create_database($name);
    create_link($branch, $hq);
    $branch->query(q{SELECT repl.instantiate('hq', 'site', '{"site": 1}'); VACUUM ANALYZE});
    check_rows($hq, 'SELECT count(*) FROM repl.sites', $sites);
    return { hq => $hq, branch => $branch, tables => \@tables, slice_of => \%slice_of };
}

sub _check ($site) {
    for my $table (@{ $site->{tables} }) {
        my $slice = $site->{slice_of}{$table} =~ s/:site/1/gr;
        check_copy($site->{hq}, "(SELECT * FROM $table WHERE $slice)", $site->{branch}, $table);
    }
    return;
}

sub _refresh ($site) { return refresh($site->{branch}, 'fast', @{ $site->{tables} }) }

sub _range ($column, $width) { return "$column > (:site - 1) * $width AND $column <= :site * $width" }

sub _pgbench_site ($bench, $sites) {
    my $hq = $bench->{master}->create_database("sites$sites");
    load_pgbench($hq, $bench->{rows});
    my $accounts = _range('aid', $bench->{rows} / $SITES);
    return _deploy($bench, $hq, "sites$sites", $sites,
        pgbench_accounts => $accounts, pgbench_history => $accounts,
        pgbench_tellers  => 'tid = :site', pgbench_branches => 'bid = :site');
}

sub _writers ($bench) {
    my @sites = map { _pgbench_site($bench, $_) } $SITES, 1;
    my $write = sub ($hq) {
        return sub ($run) { $hq->settle; run_pgbench($hq, $bench->{rows} / 25, $run) };
    };
    my ($many, $one) = medians($bench->{runs} * $TURNS_PER_RUN, map { $write->($_->{hq}) } @sites);
    _refresh($_) for @sites;
    _check($_)   for @sites;
    report($bench, "pgbench, $SITES sites", ours => $many, theirs => $one, unit => 'tps', against => 'one site', at_least => 95);
    return;
}

# Every site's slice is as large, whatever the table's size.
sub _items_site ($bench, $name, $sites, $rows, @tables) {
    my $hq = $bench->{master}->create_database($name);
    load_items($hq, $_, $rows) for @tables;
    return _deploy($bench, $hq, $name, $sites, map { $_ => _range('id', $bench->{rows} / $SITES) } @tables);
}

# Each side changes this many rows of each view, and the branch syncs.
sub _syncer ($site, $changes) {
    return sub ($run) {
        for my $table (@{ $site->{tables} }) {
            $site->{branch}->query("UPDATE $table SET amount = amount + 1 WHERE id <= $changes");
            $site->{hq}->query("UPDATE $table SET amount = amount + 1 WHERE id > $changes AND id <= 2 * $changes");
        }
        $_->settle for @{$site}{qw(hq branch)};
        return _refresh($site);
    };
}

sub _repeater ($site) {
    return sub ($run) { sum(map { _refresh($site) } 1 .. $SYNCS_PER_RUN) / $SYNCS_PER_RUN };
}

sub _sync ($bench) {
    my $rows  = $bench->{rows};
    my @sites = map { _items_site($bench, @{$_}, 'items') } [ 'plain', 1, $rows ], [ 'many', $SITES, $rows ], [ 'large', 1, 10 * $rows ];

    # The sites that stay away have a backlog.
    for my $site (@sites) {
        $site->{hq}->query("UPDATE items SET amount = 1 WHERE id <= $rows / 5");
        _refresh($site);
        $_->query('VACUUM ANALYZE items') for @{$site}{qw(hq branch)};
    }
    for my $changes (1, $rows / $SITES / 2) {
        my ($plain, $many, $large) = medians($bench->{runs} * $SYNCS_PER_RUN, map { _syncer($_, $changes) } @sites);
        my $what = thousands($changes) . ' each way';
        report($bench, "$what, $SITES sites", ours => $many, theirs => $plain, against => 'one site', at_most => $NO_SLOWER);
        report($bench, "$what, 10x the rows", ours => $large, theirs => $plain, against => 'in ' . thousands($rows) . ' rows', at_most => $NO_SLOWER);
    }

    # Each waits for the master to be done with the one before it.
    my ($plain, $many) = medians($bench->{runs} * $TURNS_PER_RUN, map { _repeater($_) } @sites[ 0, 1 ]);
    report($bench, "nothing, in a row, $SITES sites", ours => $many, theirs => $plain, against => 'one site', at_most => $NO_SLOWER);
    _check($_) for @sites;
    return;
}

# What a long link adds to the time, in its round trips.
sub _round_trips ($bench) {
    my $site  = _items_site($bench, 'far', 1, $bench->{rows} / 100, map { "items$_" } 1 .. $VIEWS);
    my $relay = Bench::Relay->new($site->{hq}, $ROUND_TRIP_MS / 1000);
    my $sync  = _syncer($site, 10);
    my ($near, $far) = map {
        alter_link($site->{branch}, 'hq', $_);
        $sync->(0);    # connects
        medians($bench->{runs} * $TURNS_PER_RUN, sub ($run) { $site->{hq}->query('SELECT pg_sleep(0.1)'); $sync->($run) });
    } $site->{hq}, $relay;
    _check($site);
    report($bench, "sync of $VIEWS views", ours => $near);
    report($bench, "the same at $ROUND_TRIP_MS ms", ours => $far);
    report($bench, 'round trips that this adds', ours => ($far - $near) * 1000 / $ROUND_TRIP_MS, unit => 'trips', limit => 6);
    return;
}

1;
