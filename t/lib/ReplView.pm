# A materialized view, with checks that compare it to its query at the master.
package ReplView;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Test::More;

# Fields: site and master (sessions), name, and query (as the master runs it).
sub new ($class, %fields) {
    return bless {%fields}, $class;
}

# The same view with some fields replaced, such as a copy at another site.
sub with ($self, %fields) {
    return ReplView->new(%$self, %fields);
}

sub _rows ($query) {
    return "(SELECT ROW(q.*)::text COLLATE \"C\" FROM ($query\n) q) r (line)";
}

sub _digest ($session, $query) {
    return $session->sql(
        "SELECT count(*), sum(('x' || left(md5(convert_to(line, 'UTF8')), 15))::bit(60)::bigint)
         FROM " . _rows($query)
    );
}

# 'equal', or a sample of the rows that differ.
sub difference ($self) {
    my @here  = ($self->{site},   "TABLE $self->{name}");
    my @there = ($self->{master}, $self->{query});
    return 'equal' if _digest(@here) eq _digest(@there);

    my %surplus;
    for my $side ([ 1, @here ], [ -1, @there ]) {
        my ($sign, $session, $query) = @$side;
        $surplus{$_} += $sign for split /\n/, $session->sql('SELECT line FROM ' . _rows($query));
    }
    my @lines = grep { $surplus{$_} } sort keys %surplus;
    splice @lines, 10 if @lines > 10;
    return join "\n", 'different:', map { sprintf '%+d %.200s', $surplus{$_}, $_ } @lines;
}

sub refresh_sql ($self, $method, $columns = 'method') {
    return "SELECT $columns FROM repl.refresh(\$name\$$self->{name}\$name\$, '$method')";
}

sub _check ($self, $sql, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 2;
    my $outcome = join '', $self->{site}->attempt($sql);
    return is("$outcome " . $self->difference, "$expected equal", "$self->{name}: $name");
}

sub equal_ok ($self, $name) { return $self->_check('',                         '',     $name); }
sub fast_ok  ($self, $name) { return $self->_check($self->refresh_sql('fast'), 'fast', $name); }

sub complete_ok ($self, $name) {
    return $self->_check($self->refresh_sql('complete'), 'complete', $name);
}

# Either method will do.
sub force_ok ($self, $name) {
    return $self->_check($self->refresh_sql('force', 'count(*)'), 1, $name);
}

# Fast is refused; force goes complete and says why.
sub falls_back_ok ($self, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $self->{site}->fails($self->refresh_sql('fast'), qr/fast/, "$self->{name}: $name, not fast");
    return $self->_check($self->refresh_sql('force', q{method, reason <> ''}), 'complete|t', $name);
}

1;
