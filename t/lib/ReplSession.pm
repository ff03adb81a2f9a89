# A lasting psql connection, so that tests meet cached plans and open links.
package ReplSession;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Carp;
use PostgreSQL::Test::Utils ();
use Test::More              ();
use Time::HiRes             qw(sleep time);

# Options: db, and role to act as.
sub new ($class, $node, %options) {
    my $self = bless { node => $node, db => 'postgres', %options }, $class;
    return $self->reconnect;
}

sub node ($self) { return $self->{node}; }
sub db   ($self) { return $self->{db}; }

# A second connection to the same server.
sub another ($self, %options) {
    return ReplSession->new($self->{node}, db => $self->{db}, %options);
}

sub disconnect ($self) {
    my $psql = delete $self->{psql} or return;
    eval { $psql->quit; 1 }         or Test::More::note("psql had gone: $@");
    return;
}

sub reconnect ($self) {
    $self->disconnect;
    local $ENV{PGCLIENTENCODING} = 'UTF8';
    $self->{psql} = $self->{node}->background_psql(
        $self->{db},
        on_error_stop => 0,
        extra_params  => [ '-v', 'VERBOSITY=verbose' ]
    );
    $self->{psql}->set_query_timer_restart;
    $self->sql("SET SESSION AUTHORIZATION $self->{role}") if $self->{role};
    return $self;
}

# Stops the server in the given mode, starts it and connects again.
sub restart ($self, $mode = 'fast') {
    $self->{node}->stop($mode);
    $self->{node}->start;
    return $self->reconnect;
}

# Returns the output and the messages.
sub attempt ($self, $sql) {
    my $output   = $self->{psql}->query($sql);
    my $messages = $self->{psql}{stderr};
    $self->{psql}{stderr} = '';
    return ($output, $messages);
}

# Returns the output; an error or a warning is fatal.
sub sql ($self, $sql) {
    my ($output, $messages) = $self->attempt($sql);
    croak "$sql\n$messages" if $messages ne '';
    return $output;
}

# Sends a statement without waiting for it; finish() returns what attempt() would.
sub start ($self, $sql) {
    my $output = $self->{psql}->query_until(qr/started\n/, "\\echo started\n$sql;\n");

    # A quick statement has answered already.
    $self->{psql}{stdout} = $output =~ s/\A.*?started\n//sr;
    return;
}

sub finish ($self) { return $self->attempt(''); }

sub gives ($self, $sql, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($output, $messages) = $self->attempt($sql);
    return Test::More::is($output . $messages, $expected, $name);
}

# The pattern sees "ERROR:  <SQLSTATE>: <message>" and the lines after it.
sub fails ($self, $sql, $pattern, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my (undef, $messages) = $self->attempt($sql);
    return Test::More::like($messages, qr/ERROR: (?! XX000)(?s:.*)$pattern/, $name);
}

sub eventually ($self, $sql, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
    my $output;
    sleep 0.02 while ($output = $self->sql($sql)) ne $expected && time < $deadline;
    return Test::More::is($output, $expected, $name);
}

# Waits until exactly this many other backends meet a condition on pg_stat_activity.
sub backends ($self, $condition, $count, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $self->eventually(
        "SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND $condition",
        $count, $name);
}

1;
