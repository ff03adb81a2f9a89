# Reading a whole table over a link: a view beside a materialized view over
# postgres_fdw, and repl.query beside dblink.
package Bench::Workload::Copy;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(load_pgbench update_accounts check_copy);
use Bench::Remote qw(create_peer_server);
use Bench::Repl   qw(create_link create_logs create_view refresh);
use Bench::Report qw(medians report thousands);

my $CALLS_PER_RUN = 200;

sub workloads () {
    return (build => \&_build, complete => \&_complete, query => \&_query);
}

# Returns sessions at the master and at the branch, which has all three kinds of link.
sub _sites ($bench) {
    my ($source, $copy) = map { $bench->{$_}->create_database('bench') } qw(master branch);

    load_pgbench($source, $bench->{rows});
    create_logs($source, 'pgbench_accounts');
    create_link($copy, $source);
    create_peer_server($copy, $source);
    $copy->query(<<~'SQL');
        CREATE EXTENSION dblink;
        IMPORT FOREIGN SCHEMA public LIMIT TO (pgbench_accounts) FROM SERVER peer INTO public;
        SELECT dblink_connect('hq', 'peer');
        SELECT FROM repl.query('hq', 'SELECT 1') t (one int)
        SQL
    return ($source, $copy);
}

sub _build_ours ($copy) {
    return create_view($copy, 'ours', 'pgbench_accounts@hq');
}

sub _build_theirs ($copy) {
    return $copy->seconds(
        'CREATE MATERIALIZED VIEW theirs AS TABLE pgbench_accounts; CREATE UNIQUE INDEX ON theirs (aid)');
}

# Returns the seconds of a step that should leave the view equal to the accounts.
sub _checked ($source, $copy, $view, $step) {
    $_->settle for $source, $copy;
    my $seconds = $step->($copy);
    check_copy($source, 'pgbench_accounts', $copy, $view);
    return $seconds;
}

sub _build ($bench) {
    my ($source, $copy) = _sites($bench);
    my $build = sub ($view, $step, $drop) {
        my $seconds = _checked($source, $copy, $view, $step);
        $copy->query($drop);
        return $seconds;
    };
    my $fetching = sub ($rows) {
        $copy->query("ALTER SERVER peer OPTIONS (SET fetch_size '$rows'); TABLE pgbench_accounts LIMIT 1");
        return $build->('theirs', \&_build_theirs, 'DROP MATERIALIZED VIEW theirs');
    };
    $copy->query(q{ALTER SERVER peer OPTIONS (ADD fetch_size '100')});    # the default

    my ($ours, $plain, $tuned) = medians($bench->{runs},
        sub { $build->('ours', \&_build_ours, q{SELECT repl.drop_mview('ours')}) },
        sub { $fetching->(100) },
        sub { $fetching->(10_000) });
    my $what = 'first build of ' . thousands($bench->{rows}) . ' rows';
    report($bench, $what, ours => $ours, theirs => $plain, against => 'postgres_fdw', speedup => 1.8);
    report($bench, $what, ours => $ours, theirs => $tuned, against => 'with fetch_size 10000');
    return;
}

sub _complete ($bench) {
    my ($source, $copy) = _sites($bench);
    _build_ours($copy);
    _build_theirs($copy);
    $copy->query('VACUUM ANALYZE ours, theirs');

    # Whichever goes first in a run makes the change for both.
    my %changed;
    my $timed = sub ($run, $view, $step) {
        update_accounts($source, 100, $run) if !$changed{$run}++;
        return _checked($source, $copy, $view, $step);
    };
    my $concurrently = 'REFRESH MATERIALIZED VIEW CONCURRENTLY theirs';
    my ($ours, $theirs) = medians($bench->{runs},
        sub ($run) { $timed->($run, ours   => sub { refresh($copy, 'complete', 'ours') }) },
        sub ($run) { $timed->($run, theirs => sub { $copy->seconds($concurrently) }) });
    report($bench, 'complete refresh, 1% changed',
        ours => $ours, theirs => $theirs, against => 'REFRESH CONCURRENTLY', speedup => 4);
    return;
}

# Checks the function's rows, and returns a contender that counts them.
sub _reader ($source, $copy, $function, $query) {
    my $from = "$function('hq', '$query') t (aid int, bid int, abalance int, filler char(84))";
    check_copy($source, "($query)", $copy, "(SELECT * FROM $from)");
    return sub { $copy->seconds("SELECT count(*) FROM $from") };
}

sub _query ($bench) {
    my ($source, $copy) = _sites($bench);
    my $compare = sub ($what, $runs, $query) {
        my ($ours, $theirs) =
          medians($runs, map { _reader($source, $copy, $_, $query) } qw(repl.query dblink));
        report($bench, $what, ours => $ours, theirs => $theirs, against => 'dblink');
    };
    $compare->('query of ' . thousands($bench->{rows}) . ' rows',
        $bench->{runs}, 'SELECT * FROM pgbench_accounts');
    $compare->('query of one row',
        $bench->{runs} * $CALLS_PER_RUN, 'SELECT * FROM pgbench_accounts WHERE aid = 1');
    return;
}

1;
