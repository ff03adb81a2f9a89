# The ways in which a database is copied or moves to another server.
package ReplCopies;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Carp;
use Cwd qw(getcwd);
use Exporter 'import';
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use ReplTest;
use Test::More ();

our @EXPORT_OK = qw(spare_server restore template_copy promote upgrade);

# A server to restore into, where other tables have taken the first OIDs.
sub spare_server () {
    my $spare = server('spare', bare => 1);
    $spare->sql(join '', map { "CREATE TABLE filler$_ (a text PRIMARY KEY);" } 1 .. 60);
    return $spare;
}

# Returns a session in the copy.  The options are pg_restore's.
sub restore ($source, $spare, $name, @options) {
    my $file = $spare->node->basedir . "/$name.dump";
    my $copy = database($spare, $name);
    command_ok([ 'pg_dump', '--no-sync', '-Fc', '-f', $file, $source->node->connstr($source->db) ],
        "$name: dump");
    command_checks_all([ 'pg_restore', @options, '-d', $spare->node->connstr($name), $file ],
        0, [qr/^$/], [qr/^$/], "$name: restore");
    return $copy;
}

# $admin is in another database; @others are sessions whose links reach the source.
sub template_copy ($source, $admin, $name, @others) {
    $_->disconnect for $source, @others;
    my $copy = database($admin, $name, 'TEMPLATE ' . $source->db);
    $_->reconnect for $source, @others;
    return $copy;
}

# Promotes a standby in the session's place.  What $lost does never reaches it.
sub promote ($session, $standby, $lost = undef) {
    $session->node->wait_for_catchup($standby->node);
    $standby->node->stop;
    $lost->() if $lost;
    $session->node->stop('immediate');
    $standby->node->start;
    $standby->node->promote;
    $session->{node} = $standby->node;
    return $session->reconnect;
}

# Takes the session's server through pg_upgrade, and the session with it.
sub upgrade ($session) {
    my ($old, $new) = ($session->node, PostgreSQL::Test::Cluster->new('upgraded'));
    $old->stop;
    $new->init(extra => [ '--encoding=UTF8', '--locale=C' ]);
    set_hba($new);

    my ($bin, $directory) = ($new->config_data('--bindir'), getcwd());
    chdir $new->basedir or croak "chdir: $!";
    command_ok(
        [
            'pg_upgrade', '--no-sync',    '-b', $bin,
            '-B',         $bin,           '-d', $old->data_dir,
            '-D',         $new->data_dir, '-s', $new->host,
            '-p',         $old->port,     '-P', $new->port
        ],
        'pg_upgrade'
    );
    Test::More::diag(substr slurp_file($_), -1000)
      for glob $new->data_dir . '/pg_upgrade_output.d/*/log/*dump_*.log';
    chdir $directory or croak "chdir: $!";
    $new->start;
    $session->{node} = $new;
    return $session->reconnect;
}

1;
