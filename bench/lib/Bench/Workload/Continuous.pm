# The time from a commit at the master until a reader of the copy sees it, under
# continuous refresh and under logical replication.
package Bench::Workload::Continuous;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(PGBENCH_TABLES load_pgbench run_pgbench_for check_copy);
use Bench::Repl   qw(create_link create_logs create_view);
use Bench::Report qw(percentile report);

my $QUIET_SECONDS_PER_RUN = 1.5;
my $LOAD_SECONDS_PER_RUN  = 4;
my $PATIENCE_SECONDS      = 120;

# "Not growing", with room for the noise between two medians of a few seconds.
my $NOT_GROWING = 125;

my $PEER  = 'logical replication';
my $MARKS = 'CREATE TABLE marks (n int PRIMARY KEY, sent timestamptz, final bool)';

sub workloads () {
    return ('continuous/quiet' => \&_quiet, 'continuous/load' => \&_load);
}

# Each of these two has the copy follow the source's tables, and returns the
# statement that stops it.
sub _refresh_continuously ($source, $copy, $data) {
    my @tables = @{ $data->{tables} };
    create_logs($source, @tables);
    create_link($copy, $source);
    create_view($copy, $_, "$_\@hq") for @tables;
    $copy->query('VACUUM ANALYZE ' . join ', ', @tables);

    if (@tables == 1) {
        $copy->query("SELECT repl.alter_mview('@tables', schedule => 'continuous')");
        return "SELECT repl.alter_mview('@tables', schedule => '')";
    }
    $copy->query(sprintf q{SELECT repl.create_refresh_group('bench', '%s', 'continuous')}, join ', ', @tables);
    return q{SELECT repl.drop_refresh_group('bench')};
}

sub _subscribe ($source, $copy, $data) {
    my $conninfo = $source->remote_conninfo;
    $data->{load}->($copy);
    $copy->query('VACUUM ANALYZE ' . join ', ', @{ $data->{tables} });
    $source->query('CREATE PUBLICATION bench FOR ALL TABLES');
    $copy->query(
        "CREATE SUBSCRIPTION bench CONNECTION '$conninfo' PUBLICATION bench WITH (binary, copy_data = false)");
    return 'DROP SUBSCRIPTION bench';
}

# Returns once the copy has all that the source has committed.  These marks are
# numbered below 1, and are not timed.
sub _drain ($source, $copy, $n) {
    $source->query("INSERT INTO marks VALUES ($n)");
    $source->settle;
    $copy->wait_until("EXISTS (SELECT FROM marks WHERE n = $n)");
    return;
}

# Commits marks at uneven intervals, so that they cannot fall into step with a
# refresh.  Each waits for its flush: logical replication sends only flushed WAL.
sub _start_writer ($db, $seconds) {
    $db->submit(<<~"SQL");
        SET synchronous_commit = on;
        DO \$\$
        DECLARE
            stop timestamptz := clock_timestamp() + '$seconds s';
            i int := 0;
            done bool := false;
        BEGIN
            WHILE NOT done LOOP
                PERFORM pg_sleep(0.01 + 0.04 * random());
                i := i + 1;
                done := clock_timestamp() >= stop;
                INSERT INTO marks VALUES (i, clock_timestamp(), done);
                COMMIT;
            END LOOP;
        END \$\$
        SQL
    return;
}

# Looks for new marks every millisecond.  It commits each time, since an old
# snapshot would keep the copy's dead rows from being pruned.
sub _start_reader ($db, $seconds) {
    my $timeout = $seconds + $PATIENCE_SECONDS;
    $db->submit(<<~"SQL");
        SET enable_seqscan = off;
        SET statement_timeout = '${timeout}s';
        DO \$\$
        DECLARE
            latest int := 0;
            done bool := false;
            mark record;
        BEGIN
            WHILE NOT done LOOP
                PERFORM pg_sleep(0.001);
                FOR mark IN SELECT *, clock_timestamp() - sent AS lag FROM marks WHERE n > latest ORDER BY n LOOP
                    INSERT INTO seen VALUES (mark.n, mark.lag);
                    latest := mark.n;
                    done := mark.final;
                END LOOP;
                COMMIT;
            END LOOP;
        END \$\$
        SQL
    return;
}

# Gives one contender its turn, in databases of its own.  Returns the marks' lags
# in the order of their commits, and what the data set's "work" returned.
sub _turn ($bench, $name, $follow, $data) {
    my ($source, $copy) = map { $bench->{$_}->create_database($name) } qw(master branch);
    $data->{load}->($source);
    my $stop = $follow->($source, $copy, $data);
    $copy->query('CREATE UNLOGGED TABLE seen (n int, lag interval)');
    _drain($source, $copy, 0);
    $copy->settle;

    my ($writer, $reader) = map { $_->another } $source, $copy;
    _start_reader($reader, $data->{seconds});
    _start_writer($writer, $data->{seconds});
    my $result = $data->{work}->($source);
    $_->answer for $writer, $reader;

    _drain($source, $copy, -1);
    check_copy($source, $_, $copy, $_) for @{ $data->{tables} };
    check_copy($source, '(SELECT n FROM marks WHERE n > 0)', $copy, '(SELECT n FROM seen)');
    $copy->query($stop);
    my @lags = split /\n/, $copy->query('SELECT extract(epoch FROM lag) FROM seen ORDER BY n');
    return { lags => \@lags, result => $result };
}

sub _turns ($bench, %data) {
    $_->preload('repl') for @{$bench}{qw(master branch)};
    return (_turn($bench, ours => \&_refresh_continuously, \%data), _turn($bench, theirs => \&_subscribe, \%data));
}

# Reports what the sub makes of each contender's lags.
sub _compare ($bench, $turns, $what, $figure, %target) {
    my ($ours, $theirs) = map { $figure->(@{ $_->{lags} }) } @{$turns};
    return report($bench, $what, ours => $ours, theirs => $theirs, against => $PEER, %target);
}

sub _median      (@lags) { return percentile(50, @lags) }
sub _p99         (@lags) { return percentile(99, @lags) }
sub _first_third (@lags) { return _median(@lags[ 0 .. $#lags / 3 ]) }
sub _last_third  (@lags) { return _first_third(reverse @lags) }

sub _quiet ($bench) {
    my @turns = _turns($bench,
        tables  => ['marks'],
        seconds => $bench->{runs} * $QUIET_SECONDS_PER_RUN,
        load    => sub ($db) { $db->query($MARKS) },
        work    => sub ($db) { });
    _compare($bench, \@turns, 'commit to visible, median', \&_median, limit => 0.010);
    _compare($bench, \@turns, 'commit to visible, p99', \&_p99);
    return;
}

# One long turn each, since a lag that grows needs time to show.
sub _load ($bench) {
    my $seconds = $bench->{runs} * $LOAD_SECONDS_PER_RUN;
    my @turns   = _turns($bench,
        tables  => [ PGBENCH_TABLES, 'marks' ],
        seconds => $seconds,
        load    => sub ($db) { load_pgbench($db, $bench->{rows}); $db->query($MARKS) },
        work    => sub ($db) { run_pgbench_for($db, $seconds) });
    my ($ours, $theirs) = @turns;

    _compare($bench, \@turns, 'commit to visible, median', \&_median, limit => 0.250);
    _compare($bench, \@turns, 'commit to visible, p99',    \&_p99,    limit => 0.250);
    _compare($bench, \@turns, 'median of the first third', \&_first_third);
    _compare($bench, \@turns, 'median of the last third',  \&_last_third);
    report($bench, 'growth: the last third',
        ours    => _last_third(@{ $ours->{lags} }),
        theirs  => _first_third(@{ $ours->{lags} }),
        against => 'our first third', at_most => $NOT_GROWING);
    report($bench, 'pgbench meanwhile',
        ours => $ours->{result}, theirs => $theirs->{result}, unit => 'tps', against => $PEER);
    return;
}

1;
