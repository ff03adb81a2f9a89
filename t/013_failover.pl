# Promotion of a standby at either end, with and without lost commits.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplCopies qw(promote);
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 100), 0;
      SELECT repl.create_log('t')}
);
my ($local, $remote) = both_mviews($hq, $branch, 'v', 'SELECT * FROM t@hq');

my $changes = 0;

sub change {
    $changes++;
    return $hq->sql(
        "UPDATE t SET n = $changes WHERE id = $changes % 100; INSERT INTO t VALUES (-$changes)");
}

sub fail_over ($session, $name, $lost = undef) {
    my $standby = standby($session, $name);
    change();
    $remote->fast_ok("$name: before");
    change();
    promote($session, $standby, $lost);
    $branch->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($hq));
    return;
}

sub move_on {
    change() for 1 .. 3;
    $remote->fast_ok('sees rows that the standby will not get');
    confirmed($hq, q{mview LIKE '%remote_v'});
    $local->fast_ok('so does the local view');
    return $hq->sql('SELECT repl.purge_log()');
}

fail_over($hq, 'master_intact');
change();
$_->fast_ok('the master fails over') for $local, $remote;

fail_over($hq, 'master_behind', \&move_on);
change() for 1 .. 20;    # uses the lost transaction IDs again
$local->fast_ok('the master loses commits, and the local view with it');
$remote->falls_back_ok('the master loses commits');
change();
$remote->fast_ok('... and then is fast again');

fail_over($branch, 'site_intact');
$remote->fast_ok('the site fails over');
$hq->gives('SELECT count(*) FROM repl.log_readers', 2, '... and stays the same reader');

fail_over($branch, 'site_behind', \&move_on);
$remote->falls_back_ok('the site loses a refresh whose changes are purged');
change();
$remote->fast_ok('... and then is fast again');

done_testing();
