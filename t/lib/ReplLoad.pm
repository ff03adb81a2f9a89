# A client that runs a list of transactions in the background, and goes on after those that fail.
package ReplLoad;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use IPC::Run;
use PostgreSQL::Test::Utils;
use ReplTest;

# Connects as the session does.  Each transaction is a string of statements, without BEGIN or COMMIT.
sub new ($class, $session, @transactions) {
    state $directory = PostgreSQL::Test::Utils::tempdir();
    state $loads     = 0;
    my $file = "$directory/" . $loads++;

    # psql sends statements that "\;" separates as one transaction.  The pause keeps a client
    # from running through its list while a site refuses writes.
    write_file(
        "$file.sql",
        join "\n",
        $session->{role} ? "SET SESSION AUTHORIZATION $session->{role};" : (),
        map {
            (
                s/;\s*\z//r =~ s/;/\\;/gr . ';',
                '\echo outcome :SQLSTATE',
                '\if :ERROR',
                'SELECT pg_sleep(0.02);',
                '\endif'
            )
        } @transactions
    );
    my $psql = IPC::Run::start(
        [
            qw(psql -XAtq -v VERBOSITY=verbose -f), "$file.sql",
            $session->node->connstr($session->db)
        ],
        '<',
        '/dev/null',
        '>',
        "$file.out",
        '2>',
        "$file.err",
        IPC::Run::timeout($PostgreSQL::Test::Utils::timeout_default)
    );
    return bless { psql => $psql, file => $file, count => scalar @transactions }, $class;
}

sub _outcomes ($self) {
    return slurp_file("$self->{file}.out") =~ /^outcome (\w*)$/mg;
}

sub running ($self) {
    $self->{psql}->reap_nb;
    return $self->{psql}->pumpable;
}

# Returns an SQLSTATE for each transaction, or 'unknown' where the client had lost its server.
sub finish ($self) {
    $self->{psql}->finish;
    my @outcomes = $self->_outcomes;
    return map { $outcomes[$_] || 'unknown' } 0 .. $self->{count} - 1;
}

# The first error with this SQLSTATE.
sub error ($self, $sqlstate) {
    return (slurp_file("$self->{file}.err") =~ /(ERROR:  $sqlstate.*)/)[0] // $sqlstate;
}

1;
