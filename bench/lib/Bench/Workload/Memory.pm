# Peak private memory around a huge transaction, backlog or scan.  Needs Linux's /proc.
package Bench::Workload::Memory;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data   qw(load_items insert_items check_rows check_copy);
use Bench::Remote qw(synonyms foreign_tables);
use Bench::Repl   qw(
  create_link create_logs create_view refresh_statement check_method
  create_master_group push_statement check_parked
);
use Bench::Report qw(report thousands);
use List::Util    qw(max);

my $SAMPLE_SECONDS = 0.01;

sub workloads () {
    return (memory => \&_memory, push_memory => \&_push_memory, synonym_memory => \&_synonym_memory);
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

# In megabytes.
sub _limit ($db) {
    return $db->query(q{SELECT pg_size_bytes(current_setting('maintenance_work_mem')) >> 20});
}

# Pairs of a name and a statement that writes this many rows, at first to an empty table.
sub _transactions ($rows) {
    return (
        [ 'INSERT of ' . thousands($rows), insert_items('items', 1, $rows) ],
        [ 'UPDATE of ' . thousands($rows), 'UPDATE items SET amount = amount + 1' ],
    );
}

# Such a pair for this many transactions, each of which changes another row.
# PL/pgSQL keeps some memory for each COMMIT until its procedure returns.
sub _backlog ($db, $count) {
    $db->query(<<~'SQL');
        CREATE PROCEDURE change_thousand(top int) LANGUAGE plpgsql AS $$ BEGIN
            FOR i IN top - 999 .. top LOOP
                UPDATE items SET amount = amount + 1 WHERE id = i;
                COMMIT;
            END LOOP;
        END $$
        SQL
    return [ 'backlog of ' . thousands($count),
        "DO 'BEGIN FOR top IN 1000 .. $count BY 1000 LOOP CALL change_thousand(top); END LOOP; END'" ];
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

    my %limit = (theirs => _limit($copy), unit => 'MB', against => 'maintenance_work_mem');
    for my $transaction (_transactions($rows)) {
        my ($what, $write) = @{$transaction};
        my (undef, $writer) = _peaks($write, $source);
        my ($methods, $branch, $master) = _peaks(refresh_statement('fast', 'items'), $copy, $source);
        check_method('fast', 1, @{$methods});
        check_copy($source, 'items', $copy, 'items');

        report($bench, "$what: branch", ours => $branch, %limit, at_most => 100);
        report($bench, "$what: master", ours => $master, %limit, at_most => 100);
        report($bench, "$what: writer", ours => $writer, %limit);
    }
    return;
}

# Returns, for each kind of write, its name and the peak of each process.
sub _push_peaks ($bench, $rows) {
    my ($hq, $branch) = map { $bench->{$_}->create_database("items$rows") } qw(master branch);
    load_items($_, 'items', 0) for $hq, $branch;
    create_master_group(['items'], hq => $hq, branch => $branch);
    $hq = $hq->another;    # closes the link

    my @results;
    for my $change (_transactions($rows), _backlog($hq, $rows / 5)) {
        my ($what, $write) = @{$change};
        my (undef, $writer) = _peaks($write, $hq);
        my ($parked, $sender, $receiver) = _peaks(push_statement('branch'), $hq, $branch);
        check_parked(0, @{$parked});
        check_copy($hq, 'items', $branch, 'items');
        push @results, { what => $what, writer => $writer, sender => $sender, receiver => $receiver };
    }
    return \@results;
}

sub _push_memory ($bench) {
    my ($small, $large) = map { _push_peaks($bench, $_ * $bench->{rows}) } 1, 10;
    my $limit = _limit($bench->{branch}->session('postgres'));
    for my $i (keys @{$large}) {
        report($bench, "$large->[$i]{what}: $_",
            ours => $large->[$i]{$_}, theirs => $small->[$i]{$_}, unit => 'MB',
            against => $small->[$i]{what}, limit => $limit)
          for qw(writer sender receiver);
    }
    return;
}

# Returns the peaks at the branch and at the master of a scan, then those of an insert.
sub _remote_peaks ($source, $db, $rows) {
    $db->query('CREATE AGGREGATE local_sum(int) (sfunc = int4_sum, stype = bigint)');    # cannot be sent
    my $scan = 'SELECT %1$s(id), %1$s(n), %1$s(amount), count(filler) FROM many_items';
    my ($sums, @scan) = _peaks(sprintf($scan, 'local_sum'), $db, $source);
    check_rows($source, sprintf($scan, 'sum'), "@{$sums}");

    load_items($db, 'local_items', $rows);
    $source->query('TRUNCATE items');
    my (undef, @insert) = _peaks('INSERT INTO items SELECT * FROM local_items', $db, $source);
    check_copy($db, 'local_items', $source, 'items');
    return [ @scan, @insert ];
}

# Without batches, postgres_fdw's insert would take most of a minute.
sub _synonym_memory ($bench) {
    $bench->{branch}->preload('repl');
    my $source = $bench->{master}->create_database('source');
    my $rows   = $bench->{rows};
    load_items($source, $_, 0) for qw(items many_items);

    # New sessions have no link open.
    my @databases = map { $_->another } synonyms($bench, 'ours', $source),
      foreign_tables($bench, 'theirs', $source, batch_size => 100);
    $source->query('ALTER TABLE many_items DROP CONSTRAINT many_items_pkey, SET UNLOGGED');    # loads faster
    $source->query(insert_items('many_items', 1, 10 * $rows));

    my ($ours, $theirs) = map { _remote_peaks($source, $_, $rows) } @databases;
    for my $step ([ scan => 10 * $rows, 'postgres_fdw' ], [ INSERT => $rows, 'with batch_size 100' ]) {
        my ($command, $size, $against) = @{$step};
        report($bench, "$command of " . thousands($size) . ": $_",
            ours => shift @{$ours}, theirs => shift @{$theirs}, unit => 'MB', against => $against)
          for qw(branch master);
    }
    return;
}

1;
