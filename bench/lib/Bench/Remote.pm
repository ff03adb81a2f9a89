# The ways to use a source's tables from the branch.
#
# Each takes the bench, a name, and a session at the source.  It returns a session
# in a new database of that name, where all the source's tables have their own
# names and statistics, and the connection to it is open.
package Bench::Remote;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Repl qw(create_link create_synonym);
use Exporter    qw(import);
use List::Util  qw(pairmap);

our @EXPORT_OK = qw(synonyms foreign_tables create_peer_server);

sub _tables ($source) {
    return split /\n/, $source->query(q{SELECT tablename FROM pg_tables WHERE schemaname = 'public'});
}

sub synonyms ($bench, $name, $source) {
    my $db = $bench->{branch}->create_database($name);
    create_link($db, $source);
    for my $table (_tables($source)) {
        create_synonym($db, $table, "$table\@hq");
        $db->query("ANALYZE $table");
    }
    return $db;
}

# Creates the postgres_fdw server "peer".  Its options are the defaults, except for those given.
sub create_peer_server ($db, $source, %options) {
    my %to      = $source->remote_options;
    my $mapping = join ', ', pairmap { "$a '$b'" } delete %to{qw(user password)};
    my $server  = join ', ', pairmap { "$a '$b'" } %to, %options;
    $db->query(<<~"SQL");
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER peer FOREIGN DATA WRAPPER postgres_fdw OPTIONS ($server);
        CREATE USER MAPPING FOR PUBLIC SERVER peer OPTIONS ($mapping)
        SQL
    return;
}

sub foreign_tables ($bench, $name, $source, %options) {
    my $db = $bench->{branch}->create_database($name);
    create_peer_server($db, $source, %options);
    $db->query('IMPORT FOREIGN SCHEMA public FROM SERVER peer INTO public');
    $db->query("ANALYZE $_") for _tables($source);
    return $db;
}

1;
