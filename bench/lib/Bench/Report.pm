# Takes medians, and prints them beside their targets.
package Bench::Report;

use v5.26;
use warnings;
use experimental qw(signatures);

use Exporter qw(import);

our @EXPORT_OK = qw(medians print_heading report thousands);

my $LINE = "%-17s %-31s %10s %10s  %-24s %13s %8s  %s";

sub _median (@values) {
    @values = sort { $a <=> $b } @values;
    return ($values[ $#values / 2 ] + $values[ @values / 2 ]) / 2;
}

# Calls each contender once per run, with the run's number, and returns the
# median of each one's results.  They take turns to go first.
sub medians ($runs, @contenders) {
    my @results;
    for my $run (1 .. $runs) {
        for my $turn (keys @contenders) {
            my $i = ($run - 1 + $turn) % @contenders;
            push @{ $results[$i] }, $contenders[$i]->($run);
        }
    }
    return map { _median(@{$_}) } @results;
}

sub thousands ($number) {
    return sprintf('%.0f', $number) =~ s/(?<=\d)(?=(?:\d{3})+$)/,/gr;
}

sub _quantity ($value, $unit) {
    return thousands($value) . " $unit" if $unit;
    return $value < 0.1 ? sprintf('%.3f ms', $value * 1000) : sprintf('%.3f s', $value);
}

# Returns the ratio, the target and whether it is met, as they are printed.
sub _judge (%row) {
    my $share   = $row{ours} / $row{theirs};
    my $percent = sprintf '%.*f%%', $share < 0.1 ? 2 : 1, 100 * $share;
    my $speed   = sprintf '%.2fx as fast', 1 / $share;

    return ($percent, "<= $row{at_most}%",  100 * $share <= $row{at_most})  if $row{at_most};
    return ($percent, ">= $row{at_least}%", 100 * $share >= $row{at_least}) if $row{at_least};
    return ($speed,   ">= $row{speedup}x",  1 / $share >= $row{speedup})    if $row{speedup};
    return $row{unit} ? $percent : $speed;
}

sub _print_line (@cells) {
    say sprintf($LINE, @cells) =~ s/\s+$//r;
    return;
}

sub print_heading () {
    return _print_line(qw(workload what ours theirs against ratio target), q{});
}

# Prints a row.  ours and theirs are seconds, unless there is a unit.  The target,
# if any, is a speedup, or at_most or at_least a percentage of theirs.
sub report ($bench, $what, %row) {
    my ($ratio, $target, $met) = _judge(%row);
    return _print_line($bench->{name}, $what, (map { _quantity($_, $row{unit}) } @row{qw(ours theirs)}),
        $row{against}, $ratio, $target ? ($target, $met ? 'met' : 'MISSED') : (q{}, q{}));
}

1;
