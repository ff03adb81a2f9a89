# Random queries under random changes: local, remote and ON COMMIT views equal their queries, and
# every refresh is fast.  REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
# A round that fails prints a script that repeats it.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplChanges;
use ReplQueries;
use ReplTest;
use Test::More;

use constant { MAX_COST => 20_000, MAX_ROWS => 20_000, MAX_FAILURES => 5 };

# Settings that bring out the plans which small tables would not get.
my @PLANS = (
    'enable_seqscan = off',
    'enable_seqscan = off, enable_indexscan = off',
    'enable_hashjoin = off, enable_mergejoin = off, enable_seqscan = off',
    'enable_hashjoin = off, enable_nestloop = off, enable_hashagg = off',
    'enable_nestloop = off, enable_sort = off',
    'enable_partitionwise_join = on, enable_partitionwise_aggregate = on',
    'parallel_setup_cost = 0, parallel_tuple_cost = 0, min_parallel_table_scan_size = 0',
    'join_collapse_limit = 1, from_collapse_limit = 1, constraint_exclusion = on'
);

my $seed = seed();
my ($hq, $branch) = two_sites(
    conf => [
        'maintenance_work_mem = 1MB',
        'autovacuum = off',
        'log_statement = none',
        'statement_timeout = 60s'
    ]
);
$hq->sql('ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO peer');

my @script;

sub run ($site, $sql) {
    push @script, "$sql;" . ($site == $branch ? ' -- at the branch' : '');
    return $site->sql($sql);
}

sub check ($view) {
    my $difference = $view->difference;
    return if $difference eq 'equal';
    push @script, "SELECT * FROM repl.compare('$view->{name}');";
    die "$view->{name} is $difference\n";
}

sub refresh ($view, $method = 'fast') {
    my $used = run($view->{site}, $view->refresh_sql($method));
    die "the refresh of $view->{name} was $used\n" if $used ne $method;
    return check($view);
}

sub check_commit ($view) {
    my $reasons = $hq->sql(
        "SELECT reason FROM repl.refresh_history WHERE mview = '$view->{name}'::regclass AND method <> 'fast'
         ORDER BY started OFFSET 1"
    );
    die "a commit refreshed $view->{name} completely: $reasons\n" if $reasons ne '';
    return check($view);
}

# Whether a query is cheap to run, and is not one of the many that return nothing.
sub suitable ($query) {
    my $sql = $query->{sql} =~ s/\@hq//gr;
    $hq->sql($_) for @{ $query->{setup} };
    my ($plan, $error) = $hq->attempt("EXPLAIN $sql");
    return 0             if $error =~ /FULL JOIN is only supported/;
    die "$sql\n$error\n" if $error;

    my ($cost) = $plan =~ /\.\.([\d.]+)/;
    return 0 if $cost > MAX_COST;

    # The estimate can be far too low.
    (my $rows, $error) =
      $hq->attempt("SET LOCAL statement_timeout = '1s' \\; SELECT count(q::text) FROM ($sql) q");
    return 0             if $error =~ /57014/;
    die "$sql\n$error\n" if $error;
    return $rows <= MAX_ROWS && ($rows > 0 || chance(0.1));
}

# Logs record what any of their readers needs, so a view must sometimes be the only one.
sub create_views ($name, $query) {
    my @kinds = qw(local remote on_commit);
    my @views;
    for my $kind (chance(0.25) ? pick(@kinds) : @kinds) {
        my $site  = $kind eq 'remote' ? $branch : $hq;
        my $local = $query =~ s/\@hq//gr;
        run(
            $site, sprintf q{SELECT repl.create_mview('%s', $$%s$$, 'fast'%s)},
            "${kind}_$name",
            $kind eq 'remote'    ? $query                : $local,
            $kind eq 'on_commit' ? ', on_commit => true' : ''
        );
        push @views,
          ReplView->new(
            site   => $site,
            master => $hq,
            name   => "${kind}_$name",
            query  => $local,
            kind   => $kind
          );
        check($views[-1]);
    }
    return @views;
}

# Returns the views, lower ones first, and the text of all that they read.
sub create_round ($changes) {
    my $queries = ReplQueries->new($changes->scopes);
    my (@views, $text);
    run($hq, $_)                             for $changes->setup;
    run($hq, "SELECT repl.create_log('$_')") for sort keys %{ { $changes->scopes } };

    for my $number (1 .. pick(1, 2, 3, 4)) {
        my $query;
        do { $query = $queries->query } until suitable($query);
        push @script, map { "$_;" } @{ $query->{setup} };
        $text .= join ' ', '', $query->{sql}, @{ $query->{setup} };

        my @new = create_views($number, $query->{sql});
        push @views, @new;
        my $master = pick(@new);
        next if $master->{site} != $hq || chance(0.3);
        run($hq, "SELECT repl.create_log('$master->{name}'); ANALYZE $master->{name}");
        $queries->add_table($master->{name}, $query);
    }
    return (\@views, $text);
}

sub write_step ($changes, $views, $text) {
    my $level = pick(('READ COMMITTED') x 4, 'REPEATABLE READ', 'SERIALIZABLE');
    run($hq, "BEGIN ISOLATION LEVEL $level");
    run($hq, $_) for $changes->changes($text);

    # A refresh amid the writes.  A view on other views would show them as they were before.
    my $view = pick(@$views);
    if ($view->{site} == $hq && $view->{query} !~ /plain|on_commit/ && chance(0.2)) {
        refresh($view);
        run($hq, $_) for $changes->changes($text);
    }
    run($hq, chance(0.05) ? 'ROLLBACK' : 'COMMIT');
    return;
}

sub refresh_step ($view) {
    return check_commit($view) if $view->{kind} eq 'on_commit';
    return weighted(
        sub { refresh($view) }                                                            => 30,
        sub { }                                                                           => 6,
        sub { run($view->{site}, 'BEGIN; ' . $view->refresh_sql('fast') . '; ROLLBACK') } => 2,
        sub { refresh($view, 'complete') }                                                => 1
    )->();
}

sub play_round ($rows) {
    $_->sql(
        'DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO peer')
      for $branch, $hq;
    run($hq, 'RESET ALL; SET work_mem = ' . pick(64, 4096));

    my $changes = ReplChanges->new($rows);
    my ($views, $text) = create_round($changes);
    run($hq, 'SET jit = off; SET ' . pick(@PLANS) =~ s/, /; SET /gr) if $rows < 100 && chance(0.5);
    for (1 .. ($rows > 100 ? 4 : 8)) {
        write_step($changes, $views, $text);
        refresh_step($_) for @$views;
    }
    return;
}

my $failures = 0;
for my $round (1 .. test_length(56)) {

    # What a round does must not depend on how the rounds before it ended.
    srand $seed * 1_000_003 + $round;
    @script = ();
    my $rows  = $round % 8                    ? pick(4, 8, 12, 20) : 2000;
    my $error = eval { play_round($rows); 1 } ? ''                 : $@;
    next if ok(!$error, "round $round, with $rows rows a table");

    diag join "\n", "REPL_TEST_SEED=$seed, round $round: $error", @script;
    last if ++$failures == MAX_FAILURES;
    $_->restart('immediate') for $hq, $branch;
}

done_testing();
