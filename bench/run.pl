#!/usr/bin/env perl
# Usage: scripts/sandbox bench/run.pl [--scale=N] [--runs=N] [WORKLOAD...]
#
# Runs the workloads that docs/performance.md describes, each on two new servers.
# An error or a wrong result fails the command; a missed target does not.

use v5.26;
use warnings;
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::Bin/lib";

use Bench::Data   qw(ROWS_PER_SCALE);
use Bench::Report qw(print_heading);
use Bench::Server;
use Bench::Workload::Catchup;
use Bench::Workload::Continuous;
use Bench::Workload::Copy;
use Bench::Workload::Force;
use Bench::Workload::Jobs;
use Bench::Workload::Latency;
use Bench::Workload::Memory;
use Bench::Workload::Push;
use Bench::Workload::Sites;
use Bench::Workload::Synonyms;
use Bench::Workload::Tpch;
use Bench::Workload::TwoPhase;
use Bench::Workload::Views;
use Bench::Workload::Wire;
use Bench::Workload::Writers;
use Getopt::Long qw(GetOptions);
use List::Util   qw(pairs);

my @workloads = pairs(
    Bench::Workload::Catchup::workloads(),    Bench::Workload::Copy::workloads(),
    Bench::Workload::Writers::workloads(),    Bench::Workload::Latency::workloads(),
    Bench::Workload::Memory::workloads(),     Bench::Workload::Jobs::workloads(),
    Bench::Workload::Continuous::workloads(), Bench::Workload::Views::workloads(),
    Bench::Workload::Tpch::workloads(),       Bench::Workload::Force::workloads(),
    Bench::Workload::Wire::workloads(),       Bench::Workload::Push::workloads(),
    Bench::Workload::Synonyms::workloads(),   Bench::Workload::TwoPhase::workloads(),
    Bench::Workload::Sites::workloads(),
);

# A word names a workload, or every workload that has it before the slash.
sub named ($word) {
    my @found = grep { $_->key =~ m{^\Q$word\E(?:/|$)} } @workloads;
    return @found if @found;
    die "no workload \"$word\"; there are: @{[ map { $_->key } @workloads ]}\n";
}

sub run_workload ($workload, $scale, $runs) {
    my $log = $workload->key =~ tr{/}{-}r;
    return $workload->value->({
        name   => $workload->key,
        rows   => $scale * ROWS_PER_SCALE,
        runs   => $runs,
        master => Bench::Server->new("$log-master", wal_level => 'logical', shared_preload_libraries => 'repl'),
        # The launcher waits this long between starts of a subscription's worker.
        branch => Bench::Server->new("$log-branch", wal_retrieve_retry_interval => '100ms'),
    });
}

my ($scale, $runs) = (10, 3);
GetOptions('scale=i' => \$scale, 'runs=i' => \$runs) or exit 2;
die "the scale and the number of runs must be at least 1\n" if $scale < 1 || $runs < 1;
my @chosen = @ARGV ? map { named($_) } @ARGV : @workloads;

STDOUT->autoflush;
printf "%s, %d cores, scale %d, medians of %d\n\n",
  (map { Bench::Server::output_of(@{$_}) =~ s/\n//r } [qw(pg_config --version)], ['nproc']), $scale, $runs;
print_heading();

my $failures = 0;
for my $workload (@chosen) {
    next if eval { run_workload($workload, $scale, $runs); 1 };
    print $workload->key, " FAILED: $@";
    $failures++;
}
exit($failures ? 1 : 0);
