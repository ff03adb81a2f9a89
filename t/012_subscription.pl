# A master that is itself the target of logical replication.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
my $origin = server('origin', bare => 1, conf => ['wal_level = logical']);
$_->sql('CREATE TABLE t (id int PRIMARY KEY, n int)') for $origin, $hq;
$origin->sql('INSERT INTO t SELECT generate_series(1, 1000), 0; CREATE PUBLICATION p FOR TABLE t');
$hq->sql(q{SELECT repl.create_log('t')});
my @views = map { $_->with(master => $origin) }
  both_mviews($hq, $branch, 'v', 'SELECT * FROM t@hq WHERE n < 5');

$hq->sql(sprintf 'CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p', conninfo($origin, ''));
$hq->node->wait_for_subscription_sync($origin->node, 's');
$_->fast_ok('the initial copy') for @views;

for my $change (
    'INSERT INTO t VALUES (0, 0); UPDATE t SET n = id % 10; DELETE FROM t WHERE id > 900',
    'UPDATE t SET id = -id WHERE id % 3 = 0',
    'BEGIN; INSERT INTO t VALUES (2000, 0); TRUNCATE t; INSERT INTO t VALUES (1, 1); COMMIT'
  )
{
    $origin->sql($change);
    $origin->node->wait_for_catchup('s');
    $_->fast_ok($change) for @views;
}

done_testing();
