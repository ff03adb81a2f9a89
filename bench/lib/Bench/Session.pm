# One connection, held open in psql, whose \timing is the clock.  Any error dies.
package Bench::Session;

use v5.26;
use warnings;
use experimental qw(signatures);

use IO::Select;
use IPC::Open2  qw(open2);
use List::Util  qw(pairmap);
use Time::HiRes qw(sleep time);

my $END_MARK     = '-- end of answer';
my $POLL_SECONDS = 0.05;
my $POLL_LIMIT   = 600;

sub new ($class, $server, $database) {
    my $self = bless { server => $server, database => $database }, $class;
    $self->{psql} = open2($self->{answers}, $self->{commands},
        qw(psql -XAtq -v ON_ERROR_STOP=1), $self->client_conninfo);
    $self->query("\\timing on\nSET client_min_messages = warning");
    return $self;
}

sub DESTROY ($self) {
    local $? = $?;
    kill 'TERM', $self->{psql};
    waitpid $self->{psql}, 0;
    return;
}

sub client_conninfo ($self) { return $self->{server}->client_conninfo($self->{database}) }
sub remote_options  ($self) { return $self->{server}->remote_options($self->{database}) }
sub another         ($self) { return $self->{server}->session($self->{database}) }

sub remote_conninfo ($self) {
    return join q{ }, pairmap { "$a=$b" } $self->remote_options;
}

# Starts statements without waiting; answer() collects the outcome.
sub submit ($self, $sql) {
    $self->{sql} = $sql;
    print { $self->{commands} } "$sql;\n\\echo '$END_MARK'\n";
    return;
}

# Whether the one statement submitted is over, waiting at most this long.
sub has_answer ($self, $seconds) {
    return scalar IO::Select->new($self->{answers})->can_read($seconds);
}

# Returns the seconds that the statements took, commits included, then their rows.
sub answer ($self) {
    my ($seconds, @rows) = (0);
    while (defined(my $line = readline $self->{answers})) {
        chomp $line;
        return ($seconds, @rows) if $line eq $END_MARK;
        if ($line =~ /^Time: ([\d.]+) ms/) { $seconds += $1 / 1000 }
        else                               { push @rows, $line }
    }
    die "failed in database $self->{database}: $self->{sql}\n";
}

sub run ($self, $sql) {
    $self->submit($sql);
    return $self->answer;
}

sub seconds ($self, $sql) {
    return ($self->run($sql))[0];
}

# Returns the rows, one to a line.
sub query ($self, $sql) {
    my (undef, @rows) = $self->run($sql);
    return join "\n", @rows;
}

sub wait_until ($self, $condition) {
    my $deadline = time + $POLL_LIMIT;
    while ($self->query("SELECT $condition") ne 't') {
        die "gave up waiting until $condition\n" if time > $deadline;
        sleep $POLL_SECONDS;
    }
    return;
}

# Flushes the server's WAL, so that what is timed next pays for no earlier work.
sub settle ($self) {
    $self->query(<<~'SQL');
        BEGIN;
        SET LOCAL synchronous_commit = on;
        SELECT pg_logical_emit_message(true, 'settle', '');
        COMMIT
        SQL
    return;
}

1;
