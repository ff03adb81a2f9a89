# How late jobs start, how many run in a second, and what waiting ones cost.
#
# Every job is numbered, and stamps its number and the clock into the table
# "stamps".  The table "due" says when each number should first run.
package Bench::Workload::Jobs;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Report qw(medians percentile report skip thousands);
use List::Util  qw(min sum);
use POSIX       qw(sysconf _SC_CLK_TCK);
use Time::HiRes qw(sleep time);

my %LIMITS = (median => 0.002, p99 => 0.020);

my $SECONDS_PER_RUN = 2;      # of repeating jobs, and of idleness
my $REPEATING_JOBS  = 50;     # each runs once a second
my $CRON_JOBS       = 4;
my $CRON_MINUTES    = 2;
my $NEW_PER_RUN     = 100;
my $NEW_JOB_PAUSE   = 0.01;

# Few enough that their lingering workers leave slots free.
my $COLD_DATABASES = 3;

# The text of job n.
my $WHAT = q{format('INSERT INTO stamps VALUES (%s, clock_timestamp())', n)};

my $REPL_PROCESSES = q{FROM pg_stat_activity WHERE backend_type LIKE 'repl %'};

sub workloads () {
    return (
        'jobs/lateness' => \&_lateness,
        'jobs/cron'     => \&_cron,
        'jobs/new'      => \&_new,
        'jobs/many'     => \&_many,
        'jobs/rate'     => \&_rate,
    );
}

sub _prepare ($db, $extension) {
    $db->query(<<~"SQL");
        CREATE EXTENSION $extension;
        CREATE TABLE due (n int PRIMARY KEY, at timestamptz);
        CREATE TABLE stamps (n int, at timestamptz)
        SQL
    return $db;
}

sub _database ($bench, $name = 'ours') {
    return _prepare($bench->{master}->create_database($name), 'repl');
}

sub _preload ($bench) {
    $_->preload('repl') for @{$bench}{qw(master branch)};
    return;
}

sub _wait_for_no_worker ($db) {
    return $db->wait_until("count(*) = 0 $REPL_PROCESSES AND datname IS NOT NULL");
}

# Returns the lateness of each job's first runs, which are this many seconds
# apart.  Dies unless it ran exactly once between each time and the next.
sub _delays ($db, $times = 1, $period = 86_400) {
    my $step  = "interval '$period seconds'";
    my $early = $db->query('SELECT count(*) FROM stamps s LEFT JOIN due d USING (n) '
          . 'WHERE d.at IS NULL OR s.at < d.at');
    die "$early runs of jobs came before their time\n" if $early;

    my @rows = map { [ split /[|]/ ] } split /\n/, $db->query(<<~"SQL");
        SELECT n, count(s.at), extract(epoch FROM min(s.at) - due_at)
        FROM (SELECT n, at + i * $step AS due_at FROM due, generate_series(0, $times - 1) i) d
             LEFT JOIN (SELECT n AS job, at FROM stamps) s
                 ON job = n AND s.at >= due_at AND s.at < due_at + $step
        GROUP BY n, due_at
        SQL
    die "job $_->[0] ran $_->[1] times when it was due once\n" for grep { $_->[1] != 1 } @rows;
    return map { $_->[2] } @rows;
}

# The same for jobs that run once.  A job that is gone cannot run again.
sub _delays_of_single_runs ($db) {
    $db->wait_until('NOT EXISTS (SELECT FROM repl.jobs WHERE failures = 0)');
    my $error = $db->query('SELECT last_error FROM repl.jobs LIMIT 1');
    die "a job failed: $error\n" if $error;
    return _delays($db);
}

sub _report_delays ($bench, $what, @delays) {
    report($bench, "$what, median", ours => percentile(50, @delays), limit => $LIMITS{median});
    report($bench, "$what, p99",    ours => percentile(99, @delays), limit => $LIMITS{p99});
    return;
}

# Submits the jobs that "due" lists.
sub _submit_repeating ($db, $period) {
    $db->query("SELECT count(repl.submit_job($WHAT, at, '$period seconds')) FROM due");
    return;
}

# Sleeps instead of polling, to leave the processors to the jobs.
sub _sleep_through ($db, $times, $period) {
    $db->query("SELECT pg_sleep_until(max(at) + ($times - 1) * interval '$period s' + '1 s') FROM due");
    return;
}

sub _repeating_delays ($bench, $db) {
    my $times = $bench->{runs} * $SECONDS_PER_RUN;
    $db->query(<<~"SQL");
        INSERT INTO due
        SELECT n, now() + '0.5 s' + n * interval '1 s' / $REPEATING_JOBS
        FROM generate_series(1, $REPEATING_JOBS) n
        SQL
    _submit_repeating($db, 1);
    _sleep_through($db, $times, 1);
    return _delays($db, $times, 1);
}

sub _lateness ($bench) {
    _preload($bench);
    return _report_delays($bench, 'repeating job', _repeating_delays($bench, _database($bench)));
}

# pg_cron can only start jobs together, on the minute.  Ours get the same
# pattern a second later.
sub _cron ($bench) {
    my $server = $bench->{branch};
    return skip($bench, 'pg_cron is not installed for this PostgreSQL') if !$server->has_extension('pg_cron');
    $bench->{master}->preload('repl');
    $server->preload(qw(repl pg_cron));

    my ($ours, $theirs) = (_database($bench), _prepare($server->session('postgres'), 'pg_cron'));
    my $times = min($bench->{runs}, $CRON_MINUTES);

    # pg_cron may overlook a job that is scheduled just before the minute.
    $theirs->wait_until('extract(second FROM clock_timestamp()) < 57');
    my $minute = $theirs->query(q{SELECT date_trunc('minute', now()) + '1 minute'});
    my $due    = "INSERT INTO due SELECT generate_series(1, $CRON_JOBS), timestamptz '$minute'";
    $ours->query("$due + '1 s'");
    _submit_repeating($ours, 60);
    $theirs->query(<<~"SQL");
        $due;
        SELECT cron.schedule('* * * * *', $WHAT) FROM due;
        UPDATE cron.job SET nodename = current_setting('unix_socket_directories')
        SQL
    _sleep_through($ours, $times, 60);

    my @delays = map { [ _delays($_, $times, 60) ] } $ours, $theirs;
    for my $row ([ median => 50 ], [ worst => 100 ]) {
        my ($our_delay, $their_delay) = map { percentile($row->[1], @{$_}) } @delays;
        report($bench, "$CRON_JOBS jobs each minute, $row->[0]",
            ours => $our_delay, theirs => $their_delay, against => 'pg_cron');
    }
    return;
}

# The jobs are due when the clock is read, which is last before the commit.
sub _submit_now ($db, $from, $to) {
    $db->query(<<~"SQL");
        INSERT INTO due
        SELECT generate_series($from, $to), at
        FROM (SELECT count(repl.submit_job($WHAT)), clock_timestamp() AS at
              FROM generate_series($from, $to) n) submitted
        SQL
    return;
}

sub _new ($bench) {
    _preload($bench);
    my $warm = _database($bench);
    my @cold = map { _database($bench, "cold_$_") } 1 .. $COLD_DATABASES;

    for my $run (1 .. $bench->{runs}) {
        _wait_for_no_worker($warm);
        for my $db (@cold) {
            _submit_now($db, $run, $run);
            sleep 10 * $NEW_JOB_PAUSE;
        }
    }

    $warm->query(q{SELECT repl.submit_job('SELECT FROM stamps')});
    $warm->wait_until('NOT EXISTS (SELECT FROM repl.jobs)');
    for my $n (1 .. $bench->{runs} * $NEW_PER_RUN) {
        _submit_now($warm, $n, $n);
        sleep $NEW_JOB_PAUSE;
    }

    _report_delays($bench, 'with a worker', _delays_of_single_runs($warm));
    _report_delays($bench, 'idle database', map { _delays_of_single_runs($_) } @cold);
    return;
}

# The fields of /proc/PID/stat, numbered as in proc(5); none if the process has ended.
sub _stat ($pid) {
    open my $file, '<', "/proc/$pid/stat" or return;
    my $line = <$file> // return;
    close $file;
    return (undef, $pid, undef, split q{ }, $line =~ s/.*[)]//sr);
}

# The processor time of repl's processes, and of all that the postmaster has
# seen end, so that a worker which comes and goes is counted.
sub _cpu_seconds ($db) {
    my @processes = grep { @{$_} } map { [ _stat($_) ] } split /\n/, $db->query("SELECT pid $REPL_PROCESSES");
    die "found none of repl's processes in /proc\n" if !@processes;
    my @postmaster = _stat($processes[0][4]);
    return sum(@postmaster[ 16, 17 ], map { @{$_}[ 14, 15 ] } @processes) / sysconf(_SC_CLK_TCK);
}

sub _idle_percent ($db, $seconds) {
    _wait_for_no_worker($db);
    my ($start, $before) = (time, _cpu_seconds($db));
    sleep $seconds;
    return 100 * (_cpu_seconds($db) - $before) / (time - $start);
}

# The waiting jobs have numbers that are not due, so _delays objects if one runs.
sub _many ($bench) {
    _preload($bench);
    my $db   = _database($bench);
    my $jobs = $bench->{rows} / 100;
    $db->query(<<~"SQL");
        SELECT count(repl.submit_job($WHAT, now() + '1 day' + n * interval '1 s', '1 day'))
        FROM generate_series($REPEATING_JOBS + 1, $REPEATING_JOBS + $jobs) n
        SQL

    my $what = thousands($jobs) . ' jobs';
    report($bench, "$what, idle CPU",
        ours => _idle_percent($db, $bench->{runs} * $SECONDS_PER_RUN), unit => '%', limit => 1);
    return _report_delays($bench, "among $what", _repeating_delays($bench, $db));
}

sub _rate ($bench) {
    _preload($bench);
    my $db     = _database($bench);
    my $jobs   = $bench->{rows} / 200;
    my ($rate) = medians($bench->{runs}, sub {
        $db->query('TRUNCATE due, stamps');
        $db->settle;
        _submit_now($db, 1, $jobs);
        return $jobs / percentile(100, _delays_of_single_runs($db));
    });
    return report($bench, thousands($jobs) . ' trivial jobs', ours => $rate, unit => '/s', floor => 2000);
}

1;
