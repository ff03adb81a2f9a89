# A loopback TCP relay to a session's database, which counts the bytes that
# pass either way, and can delay them without limiting their rate.  It lasts as
# long as its object.
package Bench::Relay;

use v5.26;
use warnings;
use experimental qw(signatures);

use IO::Select;
use IO::Socket;
use List::Util  qw(min);
use POSIX       qw(_exit);
use Socket      qw(IPPROTO_TCP TCP_NODELAY);
use Time::HiRes qw(time);

my $CHUNK_BYTES = 65_536;

sub new ($class, $db, $round_trip_seconds = 0) {
    my %to       = $db->remote_options;
    my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 8) or die "listen: $!\n";
    my ($control, $requests) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, 0) or die "socketpair: $!\n";

    my $pid = fork // die "fork: $!\n";
    if (!$pid) {
        close $control;
        eval { _serve($listener, $requests, "$to{host}:$to{port}", $round_trip_seconds / 2); 1 }
          or print {*STDERR} $@;
        _exit(0);    # without the destructors, which stop the servers
    }
    return bless { db => $db, pid => $pid, control => $control, port => $listener->sockport }, $class;
}

sub DESTROY ($self) {
    local $? = 0;
    close $self->{control};
    waitpid $self->{pid}, 0;
    return;
}

# Of two ports, libpq takes the later.
sub remote_conninfo ($self) {
    return $self->{db}->remote_conninfo . " port=$self->{port}";
}

# The total so far.
sub bytes ($self) {
    syswrite $self->{control}, '?';
    return 0 + (readline $self->{control} // die "the relay has stopped\n");
}

# Passes on the chunks that are due, as far as their sockets take them at once.
# Returns the sockets that are full, and the seconds until another chunk is due.
sub _deliver ($ends) {
    my ($full, @waits) = (IO::Select->new);
    for my $end (values %{$ends}) {
        my ($to, $chunks) = @{$end}{qw(to chunks)};
        while (my $chunk = $chunks->[0]) {
            my $wait = $chunk->{due} - time;
            if ($wait > 0) {
                push @waits, $wait;
                last;
            }
            my $sent = syswrite $to, $chunk->{bytes};
            $sent //= $!{EAGAIN} ? 0 : length $chunk->{bytes};    # a closed end takes all
            substr $chunk->{bytes}, 0, $sent, q{};
            if (length $chunk->{bytes}) {
                $full->add($to);
                last;
            }
            shift @{$chunks};
        }
    }
    return ($full, min @waits);
}

# Answers each request with the total, until there can be no more.
sub _serve ($listener, $requests, $address, $delay) {
    local $SIG{PIPE} = 'IGNORE';
    my $sockets = IO::Select->new($listener, $requests);
    my ($total, %ends) = (0);

    while (1) {
        my ($full, $wait) = _deliver(\%ends);
        my ($readable) = IO::Select->select($sockets, $full, undef, $wait);
        my $socket = $readable && $readable->[0] or next;

        if ($socket == $listener) {
            my @pair = (scalar $listener->accept, IO::Socket::INET->new($address) // die "$address: $!\n");
            $_->blocking(0)                             for @pair;
            $_->setsockopt(IPPROTO_TCP, TCP_NODELAY, 1) for @pair;
            @ends{@pair} = map { +{ to => $_, chunks => [] } } reverse @pair;
            $sockets->add(@pair);
        }
        elsif ($socket == $requests) {
            last if !sysread $requests, my $request, 1;
            syswrite $requests, "$total\n";
        }
        elsif (sysread $socket, my $bytes, $CHUNK_BYTES) {
            $total += length $bytes;
            push @{ $ends{$socket}{chunks} }, { bytes => $bytes, due => time + $delay };
        }
        else {
            $sockets->remove(map { $_->{to} } delete @ends{ $socket, $ends{$socket}{to} });
        }
    }
    return;
}

1;
