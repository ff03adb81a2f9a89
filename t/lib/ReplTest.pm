# Servers, links and views for the tests.
package ReplTest;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Exporter 'import';
use File::Basename qw(basename);
use List::Util     qw(first pairs pairvalues sum);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use ReplSession;
use ReplView;
use Test::More;
use Time::HiRes qw(sleep time);

## no critic (ProhibitAutomaticExportation) -- as with Test::More, tests want all of it
our @EXPORT = qw(
  $PASSWORD $SUPERUSER server standby database install conninfo link_to two_sites
  mview both_mviews confirmed none_prepared remotely literal write_file set_hba seed test_length pick chance weighted);

our $PASSWORD  = 'peer-s3cret';
our $SUPERUSER = getpwuid $>;

# A backend's crash fails its own test, and lets the other tests run.
END {
    my @logs = glob "$PostgreSQL::Test::Utils::log_path/" . basename($0, '.pl') . '_*.log';
    for my $crash (map { slurp_file($_) =~ /^.*was terminated by signal.*\n.*/mg } @logs) {
        diag $crash;
        $? ||= 1;
    }
}

sub literal ($text) {
    return q{'} . $text =~ s/'/''/gr . q{'};
}

sub write_file ($path, $text) {
    unlink $path;
    append_to_file($path, $text);
    return $path;
}

# The superuser is trusted; others need a password, unless the given lines say otherwise.
sub set_hba ($node, @lines) {
    write_file(
        $node->data_dir . '/pg_hba.conf',
        join "\n", qq{local all,replication "$SUPERUSER" trust},
        @lines,    "local all all scram-sha-256\n"
    );
    return;
}

# Starts a server that has the role "peer", and returns a superuser's session.
# Options: conf (settings), hba (lines), bare (no extension).
sub server ($name, %options) {
    my $node = PostgreSQL::Test::Cluster->new($name);
    $node->init(allows_streaming => 1, extra => [ '--encoding=UTF8', '--locale=C' ]);
    $node->append_conf(
        'postgresql.conf',
        join "\n",
        'shared_buffers = 32MB',
        'max_connections = 40',
        'max_prepared_transactions = 40',
        'client_min_messages = warning',
        'timezone = UTC',
        'restart_after_crash = on',
        @{ $options{conf} // [] }
    );
    set_hba($node, @{ $options{hba} // [] });
    $node->start;

    my $session = ReplSession->new($node);
    $session->sql("CREATE ROLE peer LOGIN PASSWORD '$PASSWORD'");
    return install($session, %options);
}

# Lets "peer" use the tables to come in schema public, and serve as a link user.
sub install ($session, %options) {
    $session->sql('ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO peer');
    $session->sql(q{CREATE EXTENSION repl; SELECT repl.grant_access('peer', 'peer')})
      unless $options{bare};
    return $session;
}

# Returns a session in a new database of the same server.
sub database ($session, $name, $clauses = '') {
    $session->sql('CREATE DATABASE "' . $name =~ s/"/""/gr . '" ' . $clauses);
    return $session->another(db => $name);
}

sub standby ($primary, $name) {
    $primary->node->backup($name);
    my $node = PostgreSQL::Test::Cluster->new($name);
    $node->init_from_backup($primary->node, $name, has_streaming => 1);
    $node->start;
    return ReplSession->new($node);
}

# As an SQL literal.
sub conninfo ($master, $credentials = undef) {
    $credentials //= "user=peer password=$PASSWORD";
    return literal($master->node->connstr($master->db) . " $credentials");
}

sub link_to ($site, $name, $master, $credentials = undef) {
    $site->sql(sprintf 'SELECT repl.create_link(%s, %s)',
        literal($name), conninfo($master, $credentials));
    return;
}

# Servers "hq" and "branch"; the second has the link hq.
sub two_sites (%options) {
    my ($hq, $branch) = map { server($_, %options) } qw(hq branch);
    link_to($branch, 'hq', $hq);
    return ($hq, $branch);
}

# A statement, with its semicolon, that runs $sql over a link.
sub remotely ($link, $sql) {
    return sprintf 'SELECT repl.exec(%s, %s);', literal($link), literal($sql);
}

sub mview ($site, $master, $name, $query, $arguments = q{'force'}) {
    $site->sql(sprintf 'SELECT repl.create_mview(%s, %s, %s)',
        literal($name), literal($query), $arguments);
    return ReplView->new(
        site   => $site,
        master => $master,
        name   => $name,
        query  => $query =~ s/\@\w+//gr
    );
}

# A local and a remote view of a query that is written with @hq.
sub both_mviews ($hq, $branch, $name, $query) {
    return (
        mview($hq,     $hq, "local_$name",  $query =~ s/\@hq//gr),
        mview($branch, $hq, "remote_$name", $query)
    );
}

# Waits until the master has heard that its readers are up to date.
sub confirmed ($master, $condition = 'true') {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $master->eventually("SELECT max(pending_changes) FROM repl.log_readers WHERE $condition",
        0, 'the position is confirmed');
}

# Waits until the sessions' databases have no prepared transaction.
sub none_prepared ($sessions, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $prepared = 'SELECT gid FROM pg_prepared_xacts WHERE database = current_database()';
    my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
    my $left;
    sleep 0.02
      while ($left = join '', map { $_->sql($prepared) } @$sessions) ne '' && time < $deadline;
    return is($left, '', $name);
}

# Seeds rand() from REPL_TEST_SEED.
sub seed {
    my $seed = $ENV{REPL_TEST_SEED} // 1;
    note "REPL_TEST_SEED=$seed";
    srand $seed;
    return $seed;
}

# A number of rounds, multiplied by REPL_TEST_LENGTH.
sub test_length ($rounds) { return int($rounds * ($ENV{REPL_TEST_LENGTH} // 1)); }

sub pick (@choices) { return $choices[ rand @choices ]; }

sub chance ($probability) { return rand() < $probability ? 1 : 0; }

# Picks from a list of choice => weight.
sub weighted (@list) {
    my $left = rand sum pairvalues @list;
    return (first { ($left -= $_->[1]) < 0 } pairs @list)->[0];
}

1;
