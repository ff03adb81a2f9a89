# A join and an aggregate over the pgbench tables, refreshed on demand and on
# commit, beside REFRESH MATERIALIZED VIEW and pg_ivm.
package Bench::Workload::Views;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(load_pgbench run_pgbench_for update_accounts check_copy);
use Bench::Repl   qw(create_logs define_view refresh);
use Bench::Report qw(medians report skip thousands);

my $FROM  = 'FROM pgbench_accounts JOIN pgbench_branches USING (bid)';
my %QUERY = (
    join      => "SELECT aid, bid, abalance, bbalance $FROM",
    aggregate => "SELECT bid, count(*), sum(abalance), avg(abalance) $FROM GROUP BY bid",
);

my $REFRESHES_PER_RUN     = 5;
my $PGBENCH_TURNS_PER_RUN = 3;
my $PGBENCH_SECONDS       = 1;

sub workloads () {
    return (
        'views/aggregate'  => sub ($bench) { _against_builtin($bench, $QUERY{aggregate}, 50) },
        'views/join'       => sub ($bench) { _against_builtin($bench, $QUERY{join},      100) },
        'upkeep/aggregate' => sub ($bench) { _upkeep($bench, $QUERY{aggregate}) },
        'upkeep/join'      => sub ($bench) { _upkeep($bench, $QUERY{join}) },
        'upkeep/pgbench'   => \&_pgbench,
    );
}

# A site is a database of its own with the pgbench tables.  All but the bare
# one have a view of the query, named kept.
sub _bare ($bench, $name = 'bare') {
    my $db = $bench->{master}->create_database($name);
    load_pgbench($db, $bench->{rows});
    return { db => $db };
}

sub _ours ($bench, $name, $query, @options) {
    my $db = _bare($bench, $name)->{db};
    create_logs($db, qw(pgbench_accounts pgbench_branches));
    define_view($db, 'kept', $query, 'fast', @options);
    $db->query('VACUUM ANALYZE');
    return { db => $db, query => $query, view => 'kept' };
}

sub _on_demand ($bench, $query) {
    return { %{ _ours($bench, 'on_demand', $query) }, on_demand => 1 };
}

sub _on_commit ($bench, $query) {
    return _ours($bench, 'on_commit', $query, 'on_commit => true');
}

# Returns no site if the server lacks the extension.
sub _pg_ivm ($bench, $query) {
    return skip($bench, 'pg_ivm is not installed for this PostgreSQL')
      if !$bench->{master}->has_extension('pg_ivm');

    my $db = _bare($bench, 'ivm')->{db};
    $db->query(q{CREATE EXTENSION pg_ivm; ALTER DATABASE ivm SET session_preload_libraries = 'pg_ivm'});
    $db = $db->another;
    $db->query("SELECT pgivm.create_immv('kept', '$query')");
    $db->query('CREATE UNIQUE INDEX ON kept (aid)')
      if $db->query(q{SELECT NOT relhasindex FROM pg_class WHERE oid = 'kept'::regclass}) eq 't';
    $db->query('VACUUM ANALYZE');

    my $columns = $db->query(<<~'SQL');
        SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = 'kept'::regclass AND attnum > 0 AND NOT starts_with(attname, '__ivm')
        SQL
    return { db => $db, query => $query, view => "(SELECT $columns FROM kept)" };
}

sub _check (@sites) {
    check_copy($_->{db}, "($_->{query})", $_->{db}, $_->{view}) for grep { $_->{view} } @sites;
    return;
}

# A commit may choose a complete refresh, which is recorded with its reason.
sub _went_complete ($site) {
    return $site->{db}->query('SELECT DISTINCT reason FROM repl.refresh_history WHERE reason IS NOT NULL');
}

sub _check_fast ($site) {
    my $reason = _went_complete($site);
    die "a commit refreshed completely: $reason\n" if $reason;
    return;
}

# Changes adjacent accounts, other ones in each run.  Returns seconds.
sub _update_range ($bench, $db, $size, $run) {
    my $skipped = $size * ($run * 7919 % int($bench->{rows} / $size));
    return $db->seconds(
        "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid > $skipped AND aid <= $skipped + $size");
}

sub _against_builtin ($bench, $query, $speedup) {
    my $site = _on_demand($bench, $query);
    my $db   = $site->{db};
    my $size = $bench->{rows} / 1000;

    $db->query("CREATE MATERIALIZED VIEW builtin AS $query");
    my ($theirs) =
      medians($bench->{runs}, sub { $db->settle; $db->seconds('REFRESH MATERIALIZED VIEW builtin') });

    my $compare = sub ($kind, $change) {
        my ($ours) = medians($bench->{runs} * $REFRESHES_PER_RUN,
            sub ($run) { $change->($run); $db->settle; refresh($db, 'fast', 'kept') });
        _check($site);
        report($bench, thousands($size) . " $kind rows changed",
            ours => $ours, theirs => $theirs, against => 'REFRESH MAT. VIEW', speedup => $speedup);
    };
    $compare->(adjacent  => sub ($run) { _update_range($bench, $db, $size, $run) });
    $compare->(scattered => sub ($run) { update_accounts($db, 1000, $run) });
    return;
}

# A contender that times an UPDATE and whatever brings the site's view up to date.
sub _updater ($bench, $site, $size) {
    my $db = $site->{db};
    return sub ($run) {
        $db->settle;
        my $seconds = _update_range($bench, $db, $size, $run);
        return $seconds + ($site->{on_demand} ? refresh($db, 'fast', 'kept') : 0);
    };
}

sub _report_added ($bench, $what, $ours, $theirs) {
    return skip($bench, "$what: lost in the noise") if grep { defined && $_ <= 0 } $ours, $theirs;
    return report($bench, $what,
        ours => $ours, $theirs ? (theirs => $theirs, against => 'what pg_ivm adds', at_most => 50) : ());
}

# What each way of keeping the view adds to the bare UPDATE.
sub _upkeep ($bench, $query) {
    my $committer = _on_commit($bench, $query);
    my @sites     = (_bare($bench), _on_demand($bench, $query), $committer, _pg_ivm($bench, $query));

    my $compare = sub ($size, $calls_per_run) {
        my ($bare, @kept) =
          medians($bench->{runs} * $calls_per_run, map { _updater($bench, $_, $size) } @sites);
        _check(@sites);

        my ($on_demand, $on_commit, $theirs) = map { $_ - $bare } @kept;
        my $rows = $size == 1 ? 'one row' : thousands($size) . ' rows';
        _report_added($bench, "$rows, on demand", $on_demand, $theirs);
        _report_added($bench, "$rows, on commit", $on_commit, $theirs);
    };
    $compare->(1,                     100);
    $compare->($bench->{rows} / 1000, 10);
    _check_fast($committer);
    $compare->($bench->{rows} / 10, 1);
    say "$bench->{name}: commits of the largest change refreshed completely" if _went_complete($committer);
    return;
}

sub _writers ($db) {
    return sub { $db->settle; run_pgbench_for($db, $PGBENCH_SECONDS, '-N') };
}

sub _pgbench ($bench) {
    my $committer = _on_commit($bench, $QUERY{aggregate});
    my @sites     = (_bare($bench), $committer, _pg_ivm($bench, $QUERY{aggregate}));
    my ($bare, $ours, $theirs) =
      medians($bench->{runs} * $PGBENCH_TURNS_PER_RUN, map { _writers($_->{db}) } @sites);
    _check(@sites);
    _check_fast($committer);

    my @row = ($bench, 'pgbench -N, on commit', ours => $ours, unit => 'tps');
    report(@row, theirs => $bare,   against => 'no view', at_least => 40);
    report(@row, theirs => $theirs, against => 'pg_ivm') if $theirs;
    return;
}

1;
