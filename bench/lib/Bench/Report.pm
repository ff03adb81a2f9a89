# Takes medians, and prints them beside their targets.
package Bench::Report;

use v5.26;
use warnings;
use experimental qw(signatures);

use Exporter qw(import);
use POSIX    qw(ceil);

our @EXPORT_OK = qw(median medians percentile print_heading report skip thousands);

my $LINE = "%-17s %-31s %10s %10s  %-24s %13s %11s  %s";

sub median (@values) {
    @values = sort { $a <=> $b } @values;
    return ($values[ $#values / 2 ] + $values[ @values / 2 ]) / 2;
}

# The 50th is the median; any other is one of the values, by nearest rank.
sub percentile ($percent, @values) {
    return median(@values) if $percent == 50;
    @values = sort { $a <=> $b } @values;
    return $values[ ceil(@values * $percent / 100) - 1 ];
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
    return map { median(@{$_}) } @results;
}

sub thousands ($number) {
    return sprintf('%.0f', $number) =~ s/(?<=\d)(?=(?:\d{3})+$)/,/gr;
}

sub _quantity ($value, $unit) {
    return q{} if !defined $value;
    return sprintf('%.2f%%', $value)    if $unit && $unit eq '%';
    return thousands($value) . " $unit" if $unit;
    return $value < 0.1 ? sprintf('%.3f ms', $value * 1000) : sprintf('%.3f s', $value);
}

# A target that is a quantity, without needless digits.
sub _bound ($value, $unit) {
    return $unit ? _quantity($value, $unit) =~ s/[.]0+%/%/r : 1000 * $value . ' ms';
}

# Returns the ratio, the target and whether it is met, as they are printed.
sub _judge_ratio (%row) {
    return q{} if !defined $row{theirs};
    my $share   = $row{ours} / $row{theirs};
    my $percent = sprintf '%.*f%%', $share < 0.1 ? 2 : 1, 100 * $share;
    my $speed   = sprintf '%.2fx as fast', 1 / $share;

    return ($percent, "<= $row{at_most}%",  100 * $share <= $row{at_most})  if $row{at_most};
    return ($percent, ">= $row{at_least}%", 100 * $share >= $row{at_least}) if $row{at_least};
    return ($speed,   ">= $row{speedup}x",  1 / $share >= $row{speedup})    if $row{speedup};
    return $row{unit} ? $percent : $speed;
}

# The same, where the target may also be a quantity.
sub _judge (%row) {
    my ($ratio, @verdict) = _judge_ratio(%row);
    return ($ratio, '<= ' . _bound(@row{qw(limit unit)}), $row{ours} <= $row{limit}) if $row{limit};
    return ($ratio, '>= ' . _bound(@row{qw(floor unit)}), $row{ours} >= $row{floor}) if $row{floor};
    return ($ratio, @verdict);
}

sub _print_line (@cells) {
    say sprintf($LINE, @cells) =~ s/\s+$//r;
    return;
}

sub print_heading () {
    return _print_line(qw(workload what ours theirs against ratio target), q{});
}

# Prints a row.  ours and theirs are seconds, unless there is a unit.  The target,
# if any, is a speedup, or at_most or at_least a percentage of theirs, or a limit
# or floor for ours, which needs no theirs.
sub report ($bench, $what, %row) {
    my ($ratio, $target, $met) = _judge(%row);
    return _print_line($bench->{name}, $what, (map { _quantity($_, $row{unit}) } @row{qw(ours theirs)}),
        $row{against} // q{}, $ratio, $target ? ($target, $met ? 'met' : 'MISSED') : (q{}, q{}));
}

sub skip ($bench, $reason) {
    return _print_line($bench->{name}, "skipped: $reason", (q{}) x 6);
}

1;
