# Transactions that commit at two sites: through a synonym, and on synchronous masters.
package Bench::Workload::TwoPhase;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data qw(load_items insert_items run_script check_rows check_copy);
use Bench::Relay;
use Bench::Remote qw(synonyms foreign_tables);
use Bench::Repl   qw(alter_link create_master_group make_synchronous push_to);
use Bench::Report qw(medians report thousands);

my $ROUND_TRIP_MS = 50;

# "A few": one each to begin, apply, prepare and commit, and one for noise.
my $ROUND_TRIPS = 5;

my $TRANSFER = <<~'SQL';
    BEGIN;
    UPDATE local_items SET amount = amount + 1 WHERE id = :id;
    UPDATE items SET amount = amount + 1 WHERE id = :id;
    COMMIT;
    SQL

sub workloads () {
    return (two_phase => \&_two_phase, 'synchronous/row' => \&_row, 'synchronous/bulk' => \&_bulk);
}

sub _servers ($bench) {
    return @{$bench}{qw(master branch)};
}

# Two-phase commit waits for the disk whatever synchronous_commit says, so the
# contenders are compared both where the other does not and where it does too.
sub _compare ($bench, $what, $against, @contenders) {
    for my $setting (qw(off on)) {
        $_->session('postgres')->query("ALTER ROLE postgres SET synchronous_commit = $setting") for _servers($bench);
        my ($ours, $theirs) = medians($bench->{runs}, @contenders);
        report($bench, $what . ($setting eq 'on' ? ', all flushed' : q{}),
            ours => $ours, theirs => $theirs, against => $against);
    }
    return;
}

# Returns a contender that runs the script at the first site, then the sub if there
# is one.  The second site's items must then equal the first's table.
sub _writer ($script, $rows, $db, $table, $other, $catch_up = undef) {
    my ($seed, $total) = (0, 0);
    return sub (@) {
        $_->settle for $db, $other;
        my ($seconds, $count) = run_script($db, $script, $rows, ++$seed);
        $catch_up->() if $catch_up;
        check_rows($other, 'SELECT sum(amount) FROM items',          $total += $count);
        check_rows($other, 'SELECT count(*) FROM pg_prepared_xacts', 0);
        check_copy($db, $table, $other, 'items');
        return $seconds;
    };
}

sub _two_phase ($bench) {
    my $rows = $bench->{rows} / 10;
    $bench->{branch}->preload('repl');

    my $contender = sub ($name, $connect) {
        my $source = $bench->{master}->create_database($name);
        load_items($source, 'items', $rows);
        my $db = $connect->($bench, $name, $source);
        load_items($db, 'local_items', $rows);
        return _writer($TRANSFER, $rows, $db, 'local_items', $source);
    };
    return _compare($bench, 'two UPDATEs', 'postgres_fdw, not atomic',
        $contender->(ours => \&synonyms), $contender->(theirs => \&foreign_tables));
}

# Returns the sites hq and branch of a new group, which are asynchronous.
sub _masters ($bench, $name, $rows) {
    my ($hq, $branch) = map { $_->create_database($name) } _servers($bench);
    load_items($_, 'items', $rows) for $hq, $branch;
    create_master_group(['items'], hq => $hq, branch => $branch);
    return ($hq, $branch);
}

# The asynchronous masters' push is not timed.
sub _row ($bench) {
    my $rows   = $bench->{rows} / 10;
    my $update = 'UPDATE items SET amount = amount + 1 WHERE id = :id';
    my ($hq,       $branch)       = _masters($bench, 'synchronous',  $rows);
    my ($async_hq, $async_branch) = _masters($bench, 'asynchronous', $rows);
    make_synchronous($hq, 'branch');

    return _compare($bench, 'UPDATE of one row', 'asynchronous masters',
        _writer($update, $rows, $hq, 'items', $branch),
        _writer($update, $rows, $async_hq, 'items', $async_branch, sub { push_to($async_hq, 'branch') }));
}

# Times a statement over a relay, so that only the delay tells the contenders apart.
sub _relayed ($hq, $branch, $round_trip_ms, $statement) {
    my $relay = Bench::Relay->new($branch, $round_trip_ms / 1000);
    alter_link($hq, 'branch', $relay);
    $hq->query('UPDATE items SET amount = amount + 1 WHERE id = 1');    # opens the link
    for my $db ($hq, $branch) {
        $db->query('VACUUM items');
        $db->settle;
    }

    my $before  = $relay->bytes;
    my $seconds = $hq->seconds($statement);
    die "the statement bypassed the relay\n" if $relay->bytes == $before;
    check_copy($hq, 'items', $branch, 'items');
    alter_link($hq, 'branch', $branch);
    return $seconds;
}

sub _bulk ($bench) {
    my $rows = $bench->{rows} / 10;
    my ($hq, $branch) = _masters($bench, 'bench', $rows);
    make_synchronous($hq, 'branch');

    my $update = 'UPDATE items SET amount = amount + 1';
    $hq->query($update);    # the first update of a full page costs more than later ones

    for my $write ([ UPDATE => $update ], [ INSERT => insert_items('items', $rows + 1, 2 * $rows) ]) {
        my ($command, $statement) = @{$write};
        my $contender = sub ($round_trip_ms) {
            return sub (@) {
                $hq->query("DELETE FROM items WHERE id > $rows");
                return _relayed($hq, $branch, $round_trip_ms, $statement);
            };
        };
        my ($distant, $near) = medians($bench->{runs}, map { $contender->($_) } $ROUND_TRIP_MS, 0);
        report($bench, "$command of " . thousands($rows) . ", $ROUND_TRIP_MS ms away",
            ours  => $distant, theirs => $near, against => 'without the delay',
            limit => int(1000 * $near + $ROUND_TRIPS * $ROUND_TRIP_MS) / 1000);
    }
    return;
}

1;
