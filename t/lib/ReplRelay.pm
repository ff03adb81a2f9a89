# A relay in front of a session's server, which counts bytes and cuts connections.
# It lasts as long as its object.
package ReplRelay;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Carp;
use IO::Select;
use IO::Socket;
use POSIX                   qw(_exit);
use PostgreSQL::Test::Utils ();
use ReplTest;

my $CHUNK_BYTES = 65_536;

sub new ($class, $session) {
    my $node     = $session->node;
    my $name     = '.s.PGSQL.' . $node->port;
    my $host     = PostgreSQL::Test::Utils::tempdir_short();
    my $listener = IO::Socket::UNIX->new(Local => "$host/$name", Listen => 32)
      or croak "listen: $!";
    my ($control, $orders) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, 0)
      or croak "socketpair: $!";

    my $pid = fork // croak "fork: $!";
    if (!$pid) {
        close $control;
        eval { _serve($listener, $orders, $node->host . "/$name"); 1 } or print {*STDERR} $@;
        _exit(0);    # without the END blocks, which stop the servers
    }
    return bless { session => $session, host => $host, pid => $pid, control => $control }, $class;
}

sub DESTROY ($self) {
    local $? = 0;    # waitpid must not change the exit status
    kill 'KILL', $self->{pid};
    waitpid $self->{pid}, 0;
    return;
}

# Makes a site's link go through the relay.  Of two hosts, libpq takes the later.
sub carry ($self, $site, $link, $credentials = "user=peer password=$PASSWORD") {
    $site->sql(sprintf 'SELECT repl.alter_link(%s, %s)',
        literal($link), conninfo($self->{session}, "$credentials host=$self->{host}"));
    return $self;
}

sub _order ($self, $order) {
    syswrite $self->{control}, "$order\n";
    return split ' ', readline($self->{control}) // croak 'the relay has stopped';
}

# Totals so far, of both directions.
sub bytes ($self) { return ($self->_order('report'))[0]; }
sub cuts  ($self) { return ($self->_order('report'))[1]; }

# Lets this many more bytes pass 'to' or 'from' the server, then cuts the
# connection that has the next one.  spare() calls that off.
sub cut_after ($self, $bytes, $direction) { $self->_order("cut $direction $bytes"); return; }
sub spare     ($self)                     { $self->_order('spare');                 return; }

# Each end of a connection has a socket, the direction of what is read from it,
# its other end, and what is yet to be written to it.
sub _accept ($listener, $path) {
    my $client = $listener->accept            or return;
    my $server = IO::Socket::UNIX->new($path) or return;
    my @ends =
      ({ socket => $client, direction => 'to' }, { socket => $server, direction => 'from' });
    for my $i (0, 1) {
        $ends[$i]{socket}->blocking(0);
        @{ $ends[$i] }{qw(other unsent)} = ($ends[ 1 - $i ], '');
    }
    return @ends;
}

sub _read ($end, $state) {
    my $length = sysread($end->{socket}, my $chunk, $CHUNK_BYTES);
    my $left   = $state->{left}{ $end->{direction} };
    $end->{closing} = $end->{other}{closing} = 1 if !$length;
    return if !$length;

    if (defined $left && $length > $left) {
        $chunk          = substr $chunk, 0, $left;
        $end->{closing} = $end->{other}{closing} = 1;
        $state->{left}  = {};
        $state->{cuts}++;
    }
    elsif (defined $left) { $state->{left}{ $end->{direction} } -= $length; }
    $state->{bytes} += length $chunk;
    $end->{other}{unsent} .= $chunk;
    return;
}

sub _write ($end) {
    my $length = syswrite $end->{socket}, $end->{unsent};
    substr $end->{unsent}, 0, $length // ($!{EAGAIN} ? 0 : length $end->{unsent}), '';
    return;
}

# Returns false once there can be no more orders.
sub _obey ($orders, $state) {
    sysread($orders, my $line, 100) or return 0;
    my ($order, %left) = split ' ', $line;
    $state->{left} = \%left if $order ne 'report';
    return syswrite $orders, "$state->{bytes} $state->{cuts}\n";
}

sub _serve ($listener, $orders, $path) {
    local $SIG{PIPE} = 'IGNORE';
    my $state = { bytes => 0, cuts => 0, left => {} };
    my (@ends, $done);

    while (!$done) {
        my @ready = IO::Select->select(
            IO::Select->new($listener, $orders, map { $_->{socket} } grep { !$_->{closing} } @ends),
            IO::Select->new(map { $_->{socket} } grep { $_->{unsent} ne '' } @ends)
        );
        my %readable = map { $_ => 1 } @{ $ready[0] // [] };

        for my $end (@ends) {
            _read($end, $state) if $readable{ $end->{socket} } && !$end->{closing};
        }
        _write($_)         for grep { $_->{unsent} ne '' } @ends;
        close $_->{socket} for grep { $_->{closing} && $_->{unsent} eq '' } @ends;
        @ends = grep { $_->{socket}->opened } @ends;
        push @ends, _accept($listener, $path) if $readable{$listener};
        $done = $readable{$orders} && !_obey($orders, $state);
    }
    return;
}

1;
