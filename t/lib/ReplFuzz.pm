# Seeded mutation of inputs.
package ReplFuzz;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Exporter 'import';
use ReplTest;
use Test::More;

our @EXPORT_OK = qw(mutate_text mutate_bytes fuzz);

# One to three edits, some of which put in one of @pieces.
sub mutate ($text, @pieces) {
    for (0 .. rand 3) {
        my ($at, $piece) = (int rand length $text, pick(@pieces));
        my $edit = pick(
            ([ length $piece, $piece ]) x 4,
            [ 0,              $piece ],
            [ 0,              $piece ],
            [ 1 + int rand 4, '' ],
            [ length $text,   '' ],
            [ 0,              substr $text, rand length $text, 12 ]
        );
        substr $text, $at, $edit->[0], $edit->[1];
    }
    return $text;
}

# As an SQL expression.
sub mutate_text ($original) {
    my $text = mutate(
        $original,
        split(//, q{@@@..,,""''();-*$\ a1}),
        qw(/* */ -- $$ U&" @hq é),
        "\r\n", 'x' x 70
    );
    return sprintf q{convert_from('\x%s', 'LATIN1')}, unpack 'H*', $text;
}

# From hexadecimal digits to the text of a bytea.
sub mutate_bytes ($hex) {
    my @pieces = (
        map({ chr rand $_ } (8, 128, 256) x 4),
        "\0", "\1", "\x80", "\xff", "\xff" x 4, "\x7f\xff\xff\xff", "\0" x 4, "\xff" x 10
    );
    return '\x' . unpack 'H*', mutate(pack('H*', $hex), @pieces);
}

# A crash ends the session, and the test with it.
sub fuzz ($name, $session, $rounds, $generate) {
    my ($errors, @faults) = (0);
    for (1 .. test_length($rounds)) {
        my $sql = $generate->();
        my (undef, $messages) = $session->attempt($sql);
        $errors++ if $messages =~ /ERROR/;
        push @faults, "$sql\n$messages"
          if $messages =~ /ERROR:  (?:57014|08006|57P0)|WARNING:  01000/;
    }
    is($faults[0], undef, "$name: no hang, leak or lost connection");
    return cmp_ok($errors, '>', 0, "$name: the mutations bite");
}

1;
