# Views on views, across three sites.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
my $shop = server('shop');
link_to($shop, 'branch', $branch);
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, g int, note text) PARTITION BY HASH (id);
      CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
      CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
      INSERT INTO t SELECT g, g % 10, 'n' FROM generate_series(1, 1000) g; SELECT repl.create_log('t')}
);

my (@middle, @end);
for my $case ([ 'keyed', 'id, g, note' ], [ 'keyless', 'g, note' ]) {
    my ($name, $columns) = @$case;
    my $truth = "SELECT $columns FROM t WHERE g BETWEEN 3 AND 7";
    push @middle, mview($branch, $hq, $name, "SELECT $columns FROM t\@hq WHERE g <= 7");
    $branch->sql("SELECT repl.create_log('$name')");
    push @end,
      map { $_->with(master => $hq, query => $truth) }
      mview($shop,   $branch, $name,           "SELECT * FROM $name\@branch WHERE g >= 3"),
      mview($branch, $branch, "${name}_local", "SELECT * FROM $name WHERE g >= 3");
}

for my $case (
    [ 'both halves of an update', 'fast_ok', 'UPDATE t SET g = (g + 3) % 10 WHERE id % 7 = 0' ],
    [ 'key changes', 'fast_ok', q{UPDATE t SET id = -id, note = 'moved' WHERE id % 9 = 0} ],
    [
        'a complete refresh in the middle',
        'complete_ok', q{DELETE FROM t WHERE id % 11 = 0; UPDATE t SET note = 'c' WHERE g = 4}
    ],
    [
        'truncate', 'fast_ok',
        q{TRUNCATE t; INSERT INTO t SELECT g, g % 10, 'new' FROM generate_series(1, 300) g}
    ]
  )
{
    my ($name, $check, $change) = @$case;
    $hq->sql($change);
    $_->$check($name)  for @middle;
    $_->fast_ok($name) for @end;
}

$hq->sql('DELETE FROM t WHERE id % 2 = 0');
$branch->sql(q{SELECT repl.refresh('keyed, keyless', 'complete', atomic => false)});
$_->force_ok('a reload in the middle') for @end;

$hq->sql(q{UPDATE t SET note = 'nested' WHERE id < 50});
$branch->gives(
    q{SELECT mview, method FROM repl.refresh('keyed_local', 'fast', nested => true)},
    "keyed|fast\nkeyed_local|fast",
    'nested refreshes the remote view first'
);
$end[1]->equal_ok('nested');
$end[0]->fast_ok('nested');

done_testing();
