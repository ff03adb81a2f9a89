# A relay in front of a session's server, which counts, holds up and cuts traffic.
# It lasts as long as its object.
package ReplRelay;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Carp;
use Exporter 'import';
use IO::Select;
use IO::Socket;
use POSIX                   qw(_exit);
use PostgreSQL::Test::Utils ();
use ReplTest;
use Time::HiRes qw(sleep time);

our @EXPORT_OK = qw($PREPARE $COMMIT_PREPARED);

# Texts for hold_at() and cut_at().  The quote tells the commands from a query that looks for them.
our $PREPARE         = q{PREPARE TRANSACTION '};
our $COMMIT_PREPARED = q{COMMIT PREPARED '};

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

# Returns the relay's counters.
sub _order ($self, @words) {
    syswrite $self->{control}, join("\t", @words) . "\n";
    return { split ' ', readline($self->{control}) // croak 'the relay has stopped' };
}

# Totals so far.  Bytes are of both directions; a round trip begins when a client speaks after its server.
sub bytes       ($self) { return $self->_order('report')->{bytes}; }
sub cuts        ($self) { return $self->_order('report')->{cuts}; }
sub round_trips ($self) { return $self->_order('report')->{round_trips}; }

# Lets this many more bytes pass 'to' or 'from' the server, then cuts the
# connection that has the next one.
sub cut_after ($self, $bytes, $direction) {
    $self->_order('cut_after', $direction, $bytes);
    return;
}

# At the next 'statement' that has this text, or at its 'answer', holds up or cuts that connection.
sub hold_at ($self, $what, $text) { $self->_order('trap', 'hold', $what, $text); return; }
sub cut_at  ($self, $what, $text) { $self->_order('trap', 'cut',  $what, $text); return; }

# Calls off what has not happened yet.
sub spare ($self) { $self->_order('spare'); return; }

sub wait_until_held ($self) {
    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
    until ($self->_order('report')->{held}) {
        croak 'nothing came for the relay to hold' if time > $deadline;
        sleep 0.005;
    }
    return;
}

# Delivers what is held, even if its sender has gone, and ends an outage.
sub release ($self) { $self->_order('release'); return; }

# Cuts all connections, and loses what is held.  An outage also turns new ones away.
sub cut    ($self) { $self->_order('cut');    return; }
sub outage ($self) { $self->_order('outage'); return; }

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

sub _cut ($state, @ends) {
    @{$_}{qw(closing held unsent)} = (1, 0, '') for @ends;
    $state->{cuts}++ if @ends;
    return;
}

# Springs the trap if $chunk, just read from $end, is what it waits for.
sub _spring ($end, $state, $chunk) {
    my $trap = $state->{trap};
    if ($trap && $end->{direction} eq 'to' && index($chunk, $trap->{text}) >= 0) {
        ($trap->{what} eq 'answer' ? $end->{other} : $end)->{action} = $trap->{action};
        delete $state->{trap};
    }
    my $action = delete $end->{action} // return;
    return _cut($state, $end, $end->{other}) if $action eq 'cut';
    $end->{other}{held} = 1;
    return;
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
    $state->{round_trips}++ if $end->{direction} eq 'to' && !$end->{spoke_last};
    ($end->{spoke_last}, $end->{other}{spoke_last}) = (1, 0);
    $end->{other}{unsent} .= $chunk;
    return _spring($end, $state, $chunk);
}

sub _writable (@ends) {
    return grep { $_->{unsent} ne '' && !$_->{held} } @ends;
}

sub _write ($end) {
    my $length = syswrite $end->{socket}, $end->{unsent};
    substr $end->{unsent}, 0, $length // ($!{EAGAIN} ? 0 : length $end->{unsent}), '';
    return;
}

# Returns false once there can be no more orders.
sub _obey ($orders, $state, @ends) {
    sysread($orders, my $line, $CHUNK_BYTES) or return 0;
    my ($order, @arguments) = split /[\t\n]/, $line;
    my %orders = (
        report    => sub { },
        cut_after => sub { $state->{left}                            = {@arguments} },
        trap      => sub { @{ $state->{trap} }{qw(action what text)} = @arguments },
        spare     => sub { @{$state}{qw(left trap)}                  = ({}, undef) },
        release   => sub { $_->{held} = 0 for @ends; $state->{outage} = 0 },
        cut       => sub { _cut($state, @ends) },
        outage    => sub { _cut($state, @ends); $state->{outage} = 1 }
    );
    $orders{$order}->();
    my $held = grep { $_->{held} } @ends;
    return syswrite $orders, "@{[ %{$state}{qw(bytes cuts round_trips)} ]} held $held\n";
}

sub _serve ($listener, $orders, $path) {
    local $SIG{PIPE} = 'IGNORE';
    my $state = { bytes => 0, cuts => 0, round_trips => 0, left => {} };
    my (@ends, $done);

    while (!$done) {
        my @ready = IO::Select->select(
            IO::Select->new($listener, $orders, map { $_->{socket} } grep { !$_->{closing} } @ends),
            IO::Select->new(map { $_->{socket} } _writable(@ends))
        );
        my %readable = map { $_ => 1 } @{ $ready[0] // [] };

        for my $end (@ends) {
            _read($end, $state) if $readable{ $end->{socket} } && !$end->{closing};
        }
        $done = $readable{$orders} && !_obey($orders, $state, @ends);
        _write($_) for _writable(@ends);
        close $_->{socket} for grep { $_->{closing} && $_->{unsent} eq '' } @ends;
        @ends = grep { $_->{socket}->opened } @ends;
        next if !$readable{$listener};
        if   ($state->{outage}) { $listener->accept; }
        else                    { push @ends, _accept($listener, $path); }
    }
    return;
}

1;
