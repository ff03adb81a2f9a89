# PgBouncer in front of a session's database.  It lasts as long as its object.
package ReplBouncer;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Carp;
use IPC::Run;
use List::Util qw(first);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils ();
use ReplTest;
use Test::More;
use Time::HiRes qw(sleep time);

my $program = first { -x } map { "$_/pgbouncer" } split(/:/, $ENV{PATH}), '/usr/sbin';

# Skips the test or subtest if there is no PgBouncer.
sub needed ($class) {
    plan skip_all => 'pgbouncer is not installed' unless $program;
    return;
}

# Admits one user, whose password is $PASSWORD.
sub new ($class, $session, $user = 'peer') {
    my $dir    = PostgreSQL::Test::Utils::tempdir();
    my $port   = PostgreSQL::Test::Cluster::get_free_port();
    my $target = $session->node->connstr . ' dbname=' . $session->db;
    write_file("$dir/users",         qq{"$user" "$PASSWORD"\n});
    write_file("$dir/pgbouncer.ini", <<"INI");
[databases]
session = $target pool_mode=session
transaction = $target pool_mode=transaction
single = $target pool_mode=transaction pool_size=1
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $dir/users
server_round_robin = 1
logfile = $dir/log
INI
    write_file("$dir/log", '');
    my $process = IPC::Run::start([ $program, '-q', "$dir/pgbouncer.ini" ]);
    my $self    = bless { process => $process, parent => $$, port => $port, user => $user }, $class;

    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
    until (PostgreSQL::Test::Utils::slurp_file("$dir/log") =~ /process up/) {
        croak 'pgbouncer did not start' if time > $deadline;
        sleep 0.01;
    }
    return $self;
}

# As an SQL literal.  The mode is 'session', 'transaction', or 'single' for that with one connection.
sub address ($self, $mode) {
    return literal(
        "host=127.0.0.1 port=$self->{port} dbname=$mode user=$self->{user} password=$PASSWORD");
}

sub DESTROY ($self) {
    local $? = 0;    # waiting must not change the exit status
    $self->{process}->kill_kill if $self->{process} && $self->{parent} == $$;
    return;
}

1;
