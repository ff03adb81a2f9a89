# The ways for a copy to catch up with its source.
#
# Each takes the bench and a data set: {tables, load => sub ($db), indexes, defaults},
# where indexes are columns of the first table to index in the copy, and defaults
# is SQL that gives updatable views theirs.  It makes databases
# of its own, so that no other's capture touches its source.  It returns a sub
# that makes a change at the source, catches up, checks the copy, and returns the
# seconds that catching up took.
package Bench::Follower;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data qw(check_copy);
use Bench::Repl qw(create_link create_logs create_view define_view refresh create_master_group push_to);
use Exporter    qw(import);

our @EXPORT_OK = qw(remote_views local_views updatable_views masters subscription builtin_views);

sub _loaded ($server, $name, $data) {
    my $db = $server->create_database($name);
    $data->{load}->($db);
    return $db;
}

# A table's copy is named with the prefix.
sub _follower ($data, $source, $copy, $prefix, $catch_up) {
    my @tables = @{ $data->{tables} };
    $copy->query("CREATE INDEX ON $prefix$tables[0] ($_)") for @{ $data->{indexes} // [] };
    $copy->query("VACUUM ANALYZE $prefix$_")               for @tables;

    return sub ($change, @options) {
        my $seconds = $catch_up->(sub { $change->($source); $_->settle for $source, $copy }, @options);
        check_copy($source, $_, $copy, "$prefix$_") for @tables;
        return $seconds;
    };
}

sub _views ($data, $source, $copy, $at_link) {
    my @tables = @{ $data->{tables} };
    create_logs($source, @tables);
    create_view($copy, "copy_$_", "$_$at_link") for @tables;

    return _follower($data, $source, $copy, 'copy_', sub ($change) {
        $change->();
        return refresh($copy, 'fast', map { "copy_$_" } @tables);
    });
}

sub remote_views ($bench, $data) {
    my $source = _loaded($bench->{master}, 'ours', $data);
    my $copy   = $bench->{branch}->create_database('ours');
    create_link($copy, $source);
    return _views($data, $source, $copy, '@hq');
}

sub local_views ($bench, $data) {
    my $db = _loaded($bench->{master}, 'ours', $data);
    return _views($data, $db, $db, q{});
}

sub _push ($hq, $branch, $change) {
    $change->();
    return push_to($hq, 'branch');
}

# A master group of the sites hq and branch.  After the change, the sub may be
# given another to call in place of _push.
sub masters ($bench, $data) {
    my ($hq, $branch) = map { _loaded($bench->{$_}, 'ours', $data) } qw(master branch);
    create_master_group($data->{tables}, hq => $hq, branch => $branch);

    return _follower($data, $hq, $branch, q{}, sub ($change, $push = undef) {
        push_to($hq, 'branch');    # opens the link
        return ($push // \&_push)->($hq, $branch, $change);
    });
}

# The source is a branch, and its master the copy.  With $passed_on, that has a second
# master, for which it queues the edits.
sub updatable_views ($bench, $data, $passed_on = 0) {
    my @tables = @{ $data->{tables} };
    my $hq     = _loaded($bench->{master}, 'ours', $data);
    my $branch = $bench->{branch}->create_database('ours');
    create_master_group(\@tables, hq => $hq, $passed_on ? (twin => _loaded($bench->{master}, 'twin', $data)) : ());
    create_link($branch, $hq);
    define_view($branch, $_, "TABLE $_\@hq", 'fast', 'updatable => true') for @tables;
    $branch->query($data->{defaults});
    $branch->query("VACUUM ANALYZE $_") for @tables;

    return _follower($data, $branch, $hq, q{}, sub ($change) {
        $change->();
        return refresh($branch, 'fast', @tables);
    });
}

# Materialized views with the same keys as ours.
sub builtin_views ($bench, $data) {
    my $db     = _loaded($bench->{master}, 'theirs', $data);
    my @tables = @{ $data->{tables} };
    for my $table (@tables) {
        my $key = $db->query("SELECT pg_get_indexdef('${table}_pkey'::regclass, 1, true)");
        $db->query("CREATE MATERIALIZED VIEW copy_$table AS TABLE $table");
        $db->query("CREATE UNIQUE INDEX ON copy_$table ($key)");
    }

    return _follower($data, $db, $db, 'copy_', sub ($change) {
        $change->();
        return $db->seconds(join ';', map { "REFRESH MATERIALIZED VIEW copy_$_" } @tables);
    });
}

# Binary logical replication, which runs only while it is timed.  A mark is
# committed on either side of the change and stamped as it is applied, so the
# time leaves out the worker's start and the decoding of older WAL.
sub subscription ($bench, $data) {
    my ($source, $copy) = map { _loaded($bench->{$_}, 'theirs', $data) } qw(master branch);
    my $conninfo = $source->remote_conninfo;
    $source->query('CREATE TABLE marks (n int); CREATE PUBLICATION bench FOR ALL TABLES');
    $copy->query(<<~"SQL");
        CREATE TABLE marks (n int, applied timestamptz DEFAULT clock_timestamp());
        CREATE SUBSCRIPTION bench CONNECTION '$conninfo' PUBLICATION bench
            WITH (binary, copy_data = false, enabled = false)
        SQL

    return _follower($data, $source, $copy, q{}, sub ($change) {
        $copy->query('TRUNCATE marks');
        $source->query('INSERT INTO marks VALUES (1)');
        $change->();
        $source->query('INSERT INTO marks VALUES (2)');
        $source->settle;

        $copy->query('ALTER SUBSCRIPTION bench ENABLE');
        $copy->wait_until('count(*) = 2 FROM marks');
        $copy->query('ALTER SUBSCRIPTION bench DISABLE');
        $source->wait_until('NOT active FROM pg_replication_slots');
        return $copy->query('SELECT extract(epoch FROM max(applied) - min(applied)) FROM marks');
    });
}

1;
