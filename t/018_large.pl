# Transactions and refreshes that do not fit in memory.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => [ 'maintenance_work_mem = 1MB', 'work_mem = 64kB' ]);
$hq->sql(
    q{CREATE TABLE t (id text PRIMARY KEY, n int, pad text); SELECT repl.create_log('t');
      INSERT INTO t SELECT md5(g::text), g, 'first' FROM generate_series(1, 30000) g}
);
my @views = (
    both_mviews($hq, $branch, 'keyed',   'SELECT * FROM t@hq WHERE n % 10 <> 0'),
    both_mviews($hq, $branch, 'keyless', 'SELECT n / 3 AS third, pad FROM t@hq')
);

for my $case (
    [
        'several passes over the rows', 'fast_ok',
        q{BEGIN; INSERT INTO t SELECT md5(g::text), g, 'second' FROM generate_series(30001, 50000) g;
          SAVEPOINT s; DELETE FROM t; ROLLBACK TO s;
          UPDATE t SET n = n + 1; UPDATE t SET id = reverse(id) WHERE n % 2 = 0; DELETE FROM t WHERE n % 7 = 0; COMMIT}
    ],
    [
        'one hot row',
        'fast_ok',
        q{DO $$ BEGIN FOR i IN 1..3000 LOOP UPDATE t SET n = n + 1 WHERE id = md5('2'); END LOOP; END $$}
    ],
    [
        'a value larger than the memory',
        'fast_ok',
        q{INSERT INTO t SELECT 'big', 1, string_agg(md5(g::text), '') FROM generate_series(1, 100000) g}
    ],
    [ 'a complete refresh', 'complete_ok', q{UPDATE t SET n = n + 1 WHERE n % 3 = 0} ]
  )
{
    my ($name, $check, $change) = @$case;
    $hq->sql($change);
    $_->$check($name) for @views;
}

done_testing();
