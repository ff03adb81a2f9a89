# A throwaway server, which lasts as long as its object.  Our clients reach it
# by a private socket; other servers by loopback TCP, with a password.
package Bench::Server;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Session;
use File::Path qw(make_path);
use File::Temp;
use IO::Socket::INET;

my %DEFAULTS = (
    shared_buffers            => '1GB',
    max_wal_size              => '8GB',
    checkpoint_timeout        => '1d',
    synchronous_commit        => 'off',
    autovacuum                => 'off',
    jit                       => 'off',
    listen_addresses          => '127.0.0.1',
    max_prepared_transactions => 100,
);

sub new ($class, $name, %settings) {
    my $dir  = File::Temp->newdir;
    my $port = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 1)->sockport;
    my $self = bless { dir => $dir, port => $port, log => "log/$name.log" }, $class;

    %settings = (%DEFAULTS, port => $port, unix_socket_directories => $dir, %settings);
    make_path('log');
    output_of(qw(initdb --no-sync -U postgres --auth-local=trust --auth-host=scram-sha-256), $dir);
    output_of(qw(pg_ctl start -D), $dir, '-l', $self->{log},
        map { ('-o', "-c $_='$settings{$_}'") } keys %settings);

    $self->{password} = $self->session('postgres')->query('SELECT gen_random_uuid()');
    $self->session('postgres')->query("ALTER ROLE postgres PASSWORD '$self->{password}'");
    return $self;
}

sub DESTROY ($self) {
    local $? = $?;
    system qw(pg_ctl stop -s -m immediate -D), $self->{dir};
    return;
}

# Restarts the server with these libraries, which ends its sessions.
sub preload ($self, @libraries) {
    $self->session('postgres')->query('ALTER SYSTEM SET shared_preload_libraries = ' . join ', ', @libraries);
    output_of(qw(pg_ctl restart -D), $self->{dir}, '-l', $self->{log});
    return;
}

sub has_extension ($self, $name) {
    return $self->session('postgres')->query("SELECT 1 FROM pg_available_extensions WHERE name = '$name'");
}

# Runs a program and returns all that it printed; dies if it fails.
sub output_of (@command) {
    open my $pipe, '-|', 'sh', '-c', 'exec "$@" 2>&1', 'sh', @command or die "$command[0]: $!\n";
    my $output = join q{}, <$pipe>;
    close $pipe or die "$command[0] failed:\n$output\n";
    return $output;
}

sub session ($self, $database) {
    return Bench::Session->new($self, $database);
}

# Returns a session in the new database.
sub create_database ($self, $name) {
    $self->session('postgres')->query("CREATE DATABASE $name");
    return $self->session($name);
}

sub client_conninfo ($self, $database) {
    return "host=$self->{dir} port=$self->{port} dbname=$database user=postgres";
}

# The libpq options by which another server connects.
sub remote_options ($self, $database) {
    return (
        host     => '127.0.0.1',
        port     => $self->{port},
        dbname   => $database,
        user     => 'postgres',
        password => $self->{password},
    );
}

1;
