# Catching up on many changes: fast refresh over a link, and push, beside logical
# replication; local fast refresh beside REFRESH MATERIALIZED VIEW.
package Bench::Workload::Catchup;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Data qw(
  PGBENCH_TABLES load_pgbench run_pgbench pipeline_pgbench update_accounts insert_accounts
  load_items insert_items
);
use Bench::Follower qw(remote_views local_views masters subscription builtin_views);
use Bench::Report   qw(medians report thousands);
use List::Util      qw(pairmap);

my %REMOTE = (followers => [ \&remote_views, \&subscription ],  against => 'logical replication');
my %LOCAL  = (followers => [ \&local_views,  \&builtin_views ], against => 'REFRESH MAT. VIEW');
my %PUSH   = (followers => [ \&masters,      \&subscription ],  against => 'logical replication');

# The size of a change is a share of the table's rows.
my @PGBENCH_CHANGES = (
    pgbench => {
        what    => '%s pgbench transactions',
        share   => 0.1,
        speedup => 4,
        make    => \&run_pgbench,
    },
    update => {
        what    => 'UPDATE of %s rows',
        share   => 0.2,
        speedup => 2.5,
        make    => sub ($db, $size, $run) { update_accounts($db, 5, $run) },
    },
    insert => {
        what    => 'INSERT of %s rows',
        share   => 0.5,
        speedup => 3,
        make    => sub ($db, $size, $run) { insert_accounts($db, $size) },
    },
);

# Where a push's workloads differ from those.
my %FOR_PUSH = (
    pgbench => [ speedup => 3, make => \&pipeline_pgbench ],
    update  => [ speedup => 2 ],
    insert  => [ speedup => undef ],
);

my @WIDE_COLUMNS = map {
    (   "n + $_ AS count_$_",
        "md5((n + $_)::text) AS note_$_",
        "n * $_.25 AS price_$_",
        "to_timestamp(n + $_) AS time_$_")
} 1 .. 10;

my @SHAPES = (
    wide    => { columns => \@WIDE_COLUMNS, share => 0.2 },
    uuid    => { key     => 'md5(n::text)::uuid' },
    text    => { key     => q{'customer-' || md5(n::text)} },
    indexes => { columns => ['md5(n::text) AS code'], indexes => [qw(n amount code)] },
);

sub workloads () {
    return (
        (pairmap { _pgbench_workload("catchup/$a", \%REMOTE, %{$b}) } @PGBENCH_CHANGES),
        (pairmap { _shape_workload("shapes/$a", %{$b}) } @SHAPES),
        (pairmap { _pgbench_workload("local/$a", \%LOCAL, %{$b}, speedup => undef) } @PGBENCH_CHANGES),
        (pairmap { _pgbench_workload("push/$a", \%PUSH, %{$b}, @{ $FOR_PUSH{$a} }) } @PGBENCH_CHANGES),
    );
}

# Times both followers of the data set, which has this many rows, after each change.
sub _race ($bench, $pair, $data, $rows, @changes) {
    my @followers = map { $_->($bench, $data) } @{ $pair->{followers} };
    for my $change (@changes) {
        my $size = $rows * $change->{share};
        my ($ours, $theirs) = medians($bench->{runs}, map { _contender($_, $change, $size) } @followers);
        report($bench, sprintf($change->{what}, thousands($size)),
            ours => $ours, theirs => $theirs, against => $pair->{against}, speedup => $change->{speedup});
    }
    return;
}

sub _contender ($follower, $change, $size) {
    return sub ($run) {
        $follower->(sub ($db) { $change->{make}->($db, $size, $run) });
    };
}

sub _pgbench_workload ($name, $pair, %change) {
    return $name => sub ($bench) {
        my $rows = $bench->{rows};
        my %data = (tables => [PGBENCH_TABLES], load => sub ($db) { load_pgbench($db, $rows) });
        _race($bench, $pair, \%data, $rows, \%change);
    };
}

sub _shape_workload ($name, %shape) {
    return $name => sub ($bench) {
        my $rows = $bench->{rows} * ($shape{share} // 1);
        my %data = (
            tables  => ['items'],
            indexes => $shape{indexes},
            load    => sub ($db) { load_items($db, 'items', $rows, %shape) },
        );
        my $update = sub ($db, $size, $run) {
            $db->query("UPDATE items SET amount = amount + 1 WHERE n % 5 = $run % 5");
        };
        my $insert = sub ($db, $size, $run) {
            my $top = $rows + $size * $run;
            $db->query(insert_items('items', $top - $size + 1, $top, %shape));
        };
        _race($bench, \%REMOTE, \%data, $rows,
            { what => 'UPDATE of %s rows', share => 0.2, make => $update },
            { what => 'INSERT of %s rows', share => 0.2, make => $insert });
    };
}

1;
