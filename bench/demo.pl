#!/usr/bin/env perl
# Usage: scripts/sandbox bench/demo.pl [--scale=N]
#
# Keeps a view at one server up to date with a busy table at another; then
# both write to one row, and resolve the conflict.

use v5.26;
use warnings;
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::Bin/lib";

use Bench::Data   qw(ROWS_PER_SCALE load_pgbench check_copy);
use Bench::Report qw(thousands);
use Bench::Server;
use Getopt::Long qw(GetOptions);

my $REFRESHES = 4;
my $PAUSE     = 2;
my $RATE      = 2000;

my $scale = 10;
GetOptions('scale=i' => \$scale) or exit 2;
STDOUT->autoflush;

say 'Starting two servers, and loading ', thousands($scale * ROWS_PER_SCALE), ' accounts at the master.';
my %site = map { $_ => Bench::Server->new($_)->create_database('bank') } qw(master branch);
END { undef %site }    # global destruction would remove their directories first
load_pgbench($site{master}, $scale * ROWS_PER_SCALE);

# Prints a statement and runs it.  Returns its seconds, then its rows.
sub show ($name, $sql) {
    say "  $name=# ", $sql =~ s/password=[\w-]+/password=.../r, ';';
    return $site{$name}->run($sql);
}

sub link_to ($name, $link, $other) {
    return show($name => sprintf q{SELECT repl.create_link('%s', '%s')}, $link, $site{$other}->remote_conninfo);
}

# Shows a query and its one row, which must be the one given.
sub expect ($name, $sql, $wanted) {
    my (undef, @rows) = show($name, $sql);
    say '      ', s/[|]/ | /gr for @rows;
    die "wanted $wanted\n" if "@rows" ne $wanted;
    return;
}

sub refresh ($method) {
    my ($seconds, $row) = show(branch => "SELECT * FROM repl.refresh('accounts', '$method')");
    my (undef, $used, @counts) = split /[|]/, $row;
    printf "      %s: %s inserted, %s updated, %s deleted in %.1f ms\n",
      $used, (map { thousands($_) } @counts[ 0 .. 2 ]), 1000 * $seconds;
    return $seconds;
}

sub compare () {
    my (undef, $count) = show(branch => q{SELECT count(*) FROM repl.compare('accounts')});
    say '      ', thousands($count), ' rows differ';
    return $count;
}

# Calls the sub while pgbench writes at the master.
sub under_load ($work) {
    my $pid = open my $pgbench, '-|', qw(pgbench -n -c 2 -T 3600 -R), $RATE, $site{master}->client_conninfo
      or die "pgbench: $!\n";
    my $error = eval { $work->(); 1 } ? undef : $@;
    kill 'TERM', $pid;
    close $pgbench;
    die $error if $error;
    $site{master}->wait_until(q{count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'});
    return;
}

say "\nThe master keeps a log of the table's changes, and the branch gets a link to it.";
show(master => 'CREATE EXTENSION repl');
show(master => q{SELECT repl.create_log('pgbench_accounts')});
show(branch => 'CREATE EXTENSION repl');
link_to(branch => 'hq', 'master');

say "\nWhile pgbench runs ", thousands($RATE), ' transactions a second at the master:';
under_load(sub {
    my ($seconds) = show(branch => q{SELECT repl.create_mview('accounts', 'SELECT * FROM pgbench_accounts@hq')});
    printf "      built in %.1f ms\n", 1000 * $seconds;
    sleep $PAUSE;
    for (1 .. $REFRESHES) {
        refresh('fast');
        sleep $PAUSE;
    }
});

say "\npgbench has stopped.  One more refresh makes the view equal to its query:";
compare();
my $fast = refresh('fast');
die "the view differs from its query\n" if compare();
check_copy($site{master}, 'pgbench_accounts', $site{branch}, 'accounts');

say "\nA complete refresh reads every row, even when none has changed:";
printf "\nThe last fast refresh took %.1f%% of that time.\n", 100 * $fast / refresh('complete');

say "\nIn a master group, both servers write to the same table.";
show(master => q{SELECT repl.set_site_name('hq')});
show(branch => q{SELECT repl.set_site_name('branch')});
link_to(master => 'branch', 'branch');
show(master => 'CREATE TABLE stock (item text PRIMARY KEY, quantity int)');
show(master => q{INSERT INTO stock VALUES ('bolt', 100)});
show(master => q{SELECT repl.create_master_group('shop', 'stock')});
show(master => q{SELECT repl.add_master('shop', 'branch')});

say "\nEach sells some bolts.  By default that conflict parks the transaction, so no write is lost:";
show(master => 'UPDATE stock SET quantity = quantity - 10');
show(branch => 'UPDATE stock SET quantity = quantity - 1');
expect(branch => q{SELECT errors FROM repl.push('hq')}, 1);
expect(master => q{SELECT origin, conflict, old_row->'quantity', new_row->'quantity', current_row->'quantity'}
      . ' FROM repl.deferred_errors', 'branch|update|100|99|90');

say "\nThe additive method keeps both sales:";
show(master => q{SELECT repl.add_resolution('stock', 'additive', columns => 'quantity')});
expect(master => 'SELECT repl.retry_error()',              1);
expect(master => q{SELECT errors FROM repl.push('branch')}, 0);
expect($_     => 'TABLE stock', 'bolt|89') for qw(master branch);
