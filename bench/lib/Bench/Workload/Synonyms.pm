# Statements on synonyms, beside the same on postgres_fdw's foreign tables.
package Bench::Workload::Synonyms;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(load_pgbench update_accounts load_items run_script check_rows check_copy);
use Bench::Remote qw(synonyms foreign_tables create_peer_server);
use Bench::Repl   qw(create_link create_logs define_view refresh);
use Bench::Report qw(medians report thousands);
use List::Util    qw(pairs reduce);

my @BATCH_SIZES   = (10, 100, 1000, 10_000);
my $CALLS_PER_RUN = 200;
my $TURNS_PER_RUN = 2;
my $LOCAL_KEYS    = 10;
my $CHANGED_ROWS  = 1000;

# "No slower", with room for noise.
my $NO_SLOWER = 110;

# \gset fails unless there is exactly one row, and the division if it is the wrong one.
my $LOOK_UP = <<~'SQL';
    SELECT n, amount, filler FROM items WHERE id = :id \gset
    \set check 1 / CASE WHEN :n = :id THEN 1 ELSE 0 END
    SQL
my $EXECUTE = <<~'SQL';
    SELECT repl.execute('SELECT n, amount, filler FROM items@hq WHERE id = ' || :id) AS found \gset
    \set check 1 / CASE WHEN :found = 1 THEN 1 ELSE 0 END
    SQL

my $JOIN          = 'pgbench_accounts JOIN pgbench_branches USING (bid)';
my @SMALL_QUERIES = (
    'aggregate of 100 rows' => 'SELECT count(*), sum(abalance) FROM pgbench_accounts WHERE aid <= 100',
    'join of one row'       => "SELECT aid, abalance, bbalance FROM $JOIN WHERE aid = 7",
    'small join, grouped'   =>
      'SELECT bid, count(*), sum(tid + bbalance) FROM pgbench_tellers JOIN pgbench_branches USING (bid) GROUP BY bid',
);
my @LARGE_QUERIES = (
    'large aggregate'             => 'SELECT bid, count(*), sum(abalance) FROM pgbench_accounts GROUP BY bid',
    'large join, grouped'         => "SELECT bid, count(*), sum(abalance + bbalance) FROM $JOIN GROUP BY bid",
    'large join, top ten'         => "SELECT aid, bbalance FROM $JOIN ORDER BY abalance DESC, aid LIMIT 10",
    'large join, a tenth fetched' => "SELECT aid, abalance, bbalance FROM $JOIN WHERE aid % 10 = 0",
);

sub workloads () {
    return (
        'synonyms/scan'    => \&_scan,
        'synonyms/insert'  => \&_insert,
        'synonyms/key'     => \&_key,
        'synonyms/queries' => \&_queries,
        'synonyms/union'   => \&_union,
    );
}

# Returns a session at the source.  The branch needs the library from each
# session's first statement on, to send that statement whole.
sub _source ($bench) {
    $bench->{branch}->preload('repl');
    return $bench->{master}->create_database('source');
}

# Returns our session and postgres_fdw's.
sub _contenders ($bench, $source) {
    return (synonyms($bench, 'ours', $source), foreign_tables($bench, 'theirs', $source));
}

sub _report ($bench, $what, $ours, $theirs, %row) {
    return report($bench, $what, ours => $ours, theirs => $theirs, against => 'postgres_fdw', %row);
}

# Returns a contender that times a query, and checks its rows in any order.
sub _reader ($db, $query, $wanted) {
    my $sorted = join "\n", sort split /\n/, $wanted;
    return sub (@) {
        my ($seconds, @rows) = $db->run($query);
        die "wrong rows from $query\n" if $sorted ne join "\n", sort @rows;
        return $seconds;
    };
}

# The source lacks this aggregate, so every column of every row must travel.
sub _local_aggregate ($source, $db) {
    my $query = 'SELECT %1$s(id), %1$s(n), %1$s(amount), count(filler) FROM items';
    $db->query('CREATE AGGREGATE local_sum(int) (sfunc = int4_sum, stype = bigint)');
    return _reader($db, sprintf($query, 'local_sum'), $source->query(sprintf $query, 'sum'));
}

sub _table_copy ($source, $db) {
    return sub (@) {
        $db->settle;
        my $seconds = $db->seconds('CREATE TABLE copied AS TABLE items');
        check_copy($source, 'items', $db, 'copied');
        $db->query('DROP TABLE copied');
        return $seconds;
    };
}

sub _scan ($bench) {
    my $source = _source($bench);
    load_items($source, 'items', $bench->{rows});
    my @databases = (_contenders($bench, $source), foreign_tables($bench, 'tuned', $source, fetch_size => 10_000));

    for my $scan ([ 'scan of %s rows', \&_local_aggregate, speedup => 2 ], [ 'CREATE TABLE AS, %s rows', \&_table_copy ]) {
        my ($format, $contender, %target) = @{$scan};
        my ($ours, $plain, $tuned) = medians($bench->{runs}, map { $contender->($source, $_) } @databases);
        my $what = sprintf $format, thousands($bench->{rows});
        _report($bench, $what, $ours, $plain, %target);
        _report($bench, $what, $ours, $tuned, against => 'with fetch_size 10000');
    }
    return;
}

sub _inserter ($source, $db, $rows) {
    load_items($db, 'local_items', $rows);
    return sub (@) {
        $source->query('TRUNCATE items');
        $_->settle for $source, $db;
        my $seconds = $db->seconds('INSERT INTO items SELECT * FROM local_items');
        check_copy($db, 'local_items', $source, 'items');
        return $seconds;
    };
}

sub _insert ($bench) {
    my $source = _source($bench);
    my $rows   = $bench->{rows} / 10;
    load_items($source, 'items', 0);

    my ($ours, $plain, @batched) = medians($bench->{runs},
        map { _inserter($source, $_, $rows) } _contenders($bench, $source),
        map { foreign_tables($bench, "batch$_", $source, batch_size => $_) } @BATCH_SIZES);
    my $best = reduce { $batched[$a] <= $batched[$b] ? $a : $b } keys @batched;

    my $what = 'INSERT of ' . thousands($rows) . ' rows';
    _report($bench, $what, $ours, $plain, speedup => 5);
    _report($bench, $what, $ours, $batched[$best],
        against => "best batch_size, $BATCH_SIZES[$best]", at_most => $NO_SLOWER);
    return;
}

sub _key ($bench) {
    my $source = _source($bench);
    load_items($source, 'items', $bench->{rows});
    my ($ours, $theirs) = my @databases = _contenders($bench, $source);

    my $look_up = sub ($db, $script, $protocol) {
        return sub ($run) { (run_script($db, $script, $bench->{rows}, $run, $protocol))[0] };
    };
    for my $protocol (qw(simple prepared)) {
        _report($bench, "look-up, $protocol",
            medians($bench->{runs} * $TURNS_PER_RUN, map { $look_up->($_, $LOOK_UP, $protocol) } @databases),
            speedup => 1.5);
    }
    _report($bench, 'look-up by repl.execute',
        medians($bench->{runs}, $look_up->($ours, $EXECUTE, 'simple'), $look_up->($theirs, $LOOK_UP, 'simple')));

    # They share the table, so each turn has a seed of its own.
    my ($seed, $total) = (0, 0);
    my $update = sub ($db) {
        return sub (@) {
            $source->settle;
            my ($seconds, $count) =
              run_script($db, 'UPDATE items SET amount = amount + 1 WHERE id = :id', $bench->{rows}, ++$seed);
            check_rows($source, 'SELECT sum(amount) FROM items', $total += $count);
            return $seconds;
        };
    };
    _report($bench, 'UPDATE of one row', medians($bench->{runs}, map { $update->($_) } @databases));
    return;
}

sub _queries ($bench) {
    my $source = _source($bench);
    load_pgbench($source, $bench->{rows});
    update_accounts($source, 7, 0);
    $source->query('UPDATE pgbench_branches SET bbalance = bid; VACUUM ANALYZE');
    my @databases = _contenders($bench, $source);

    for my $size ([ $CALLS_PER_RUN, @SMALL_QUERIES ], [ $TURNS_PER_RUN, @LARGE_QUERIES ]) {
        my ($calls, @queries) = @{$size};
        for my $pair (pairs @queries) {
            my ($what, $query) = @{$pair};
            my $wanted = $source->query($query);
            _report($bench, $what,
                medians($bench->{runs} * $calls, map { _reader($_, $query, $wanted) } @databases),
                at_most => $NO_SLOWER);
        }
    }
    return _local_join($bench, $source, @databases);
}

# postgres_fdw sends the keys of a join only if it may ask the source for estimates.
sub _local_join ($bench, $source, @databases) {
    my $query = 'SELECT aid, bid, abalance FROM wanted JOIN pgbench_accounts USING (aid)';
    my $step  = $bench->{rows} / $LOCAL_KEYS;
    push @databases, foreign_tables($bench, 'tuned', $source, use_remote_estimate => 'on');
    $_->query("CREATE TABLE wanted AS SELECT generate_series(1, $bench->{rows}, $step) AS aid; ANALYZE wanted")
      for $source, @databases;

    my $wanted = $source->query($query);
    my ($ours, $plain, $tuned) = map { _reader($_, $query, $wanted) } @databases;
    my $what = "join to $LOCAL_KEYS local rows";
    _report($bench, $what, medians($bench->{runs}, $ours, $plain));
    _report($bench, $what, medians($bench->{runs} * $CALLS_PER_RUN, $ours, $tuned),
        against => 'with use_remote_estimate');
    return;
}

# Half of the rows are local, and have the negative keys.
sub _union ($bench) {
    my $source = _source($bench);
    my $db     = $bench->{branch}->create_database('bench');
    my $half   = $bench->{rows} / 2;
    load_items($source, 'items', $half);
    load_items($db, 'items', $half, key => '-n');
    create_logs($_, 'items') for $source, $db;
    create_link($db, $source);
    create_peer_server($db, $source);

    define_view($db, 'ours', 'SELECT * FROM items UNION ALL SELECT * FROM items@hq', 'fast');
    $db->query(<<~'SQL');
        CREATE SCHEMA peer;
        IMPORT FOREIGN SCHEMA public FROM SERVER peer INTO peer;
        CREATE MATERIALIZED VIEW theirs AS SELECT * FROM items UNION ALL SELECT * FROM peer.items;
        VACUUM ANALYZE
        SQL

    # Whichever goes first in a run makes the change for both.
    my %changed;
    my $nth       = 2 * $half / $CHANGED_ROWS;
    my $contender = sub ($view, $refresh) {
        return sub ($run) {
            if (!$changed{$run}++) {
                $_->query("UPDATE items SET amount = amount + 1 WHERE n % $nth = $run % $nth") for $source, $db;
            }
            $_->settle for $source, $db;
            my $seconds = $refresh->();
            check_copy($source, 'items', $db, "(SELECT * FROM $view WHERE id > 0)");
            check_copy($db,     'items', $db, "(SELECT * FROM $view WHERE id < 0)");
            return $seconds;
        };
    };
    _report($bench, thousands($CHANGED_ROWS) . ' scattered rows changed',
        medians($bench->{runs},
            $contender->(ours   => sub { refresh($db, 'fast', 'ours') }),
            $contender->(theirs => sub { $db->seconds('REFRESH MATERIALIZED VIEW theirs') })),
        against => 'REFRESH MAT. VIEW');
    return;
}

1;
