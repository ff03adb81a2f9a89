# A loopback TCP relay to a session's database, which counts the bytes that
# pass either way.  It lasts as long as its object.
package Bench::Relay;

use v5.26;
use warnings;
use experimental qw(signatures);

use IO::Select;
use IO::Socket;
use POSIX qw(_exit);

my $CHUNK_BYTES = 65_536;

sub new ($class, $db) {
    my %to       = $db->remote_options;
    my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 8) or die "listen: $!\n";
    my ($control, $requests) = IO::Socket->socketpair(AF_UNIX, SOCK_STREAM, 0) or die "socketpair: $!\n";

    my $pid = fork // die "fork: $!\n";
    if (!$pid) {
        close $control;
        eval { _serve($listener, $requests, "$to{host}:$to{port}"); 1 } or print {*STDERR} $@;
        _exit(0);    # without the destructors, which stop the servers
    }
    return bless { db => $db, pid => $pid, control => $control, port => $listener->sockport }, $class;
}

sub DESTROY ($self) {
    local $? = $?;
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

# Answers each request with the total, until there can be no more.
sub _serve ($listener, $requests, $address) {
    my $sockets = IO::Select->new($listener, $requests);
    my ($total, %other_end) = (0);

    while (my ($socket) = $sockets->can_read) {
        if ($socket == $listener) {
            my @ends = (scalar $listener->accept, IO::Socket::INET->new($address) // die "$address: $!\n");
            @other_end{@ends} = reverse @ends;
            $sockets->add(@ends);
        }
        elsif ($socket == $requests) {
            last if !sysread $requests, my $request, 1;
            syswrite $requests, "$total\n";
        }
        elsif (sysread $socket, my $chunk, $CHUNK_BYTES) {
            $total += length $chunk;
            print { $other_end{$socket} } $chunk;
        }
        else {
            $sockets->remove(delete @other_end{ $socket, $other_end{$socket} });
        }
    }
    return;
}

1;
