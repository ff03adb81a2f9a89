# Named sites that are all linked to one another, and checks that they agree.
#
# Their sessions and links act as "keeper", who has level admin and is no superuser.
# $site->another is a superuser's session, and keeper($site) a second one of keeper's.
package ReplMasters;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Carp;
use Exporter 'import';
use List::Util qw(sum0);
use ReplTest;
use ReplView;
use Test::More;

## no critic (ProhibitAutomaticExportation) -- as with Test::More, tests want all of it
our @EXPORT = qw(
  $KEEPER server_sites database_sites make_site link_sites keeper name_of master_group join_sql mode_sql
  everywhere push_to pending push_all converged all_give);

# Credentials for link_to() and conninfo().
our $KEEPER = "user=keeper password=$PASSWORD";

sub name_of ($site) { return $site->{name}; }
sub keeper  ($site) { return $site->another(role => 'keeper', name => name_of($site)); }

# Turns a superuser's session in a database that has the extension into a site without links.
sub make_site ($session, $name) {
    $session->sql("CREATE ROLE keeper LOGIN PASSWORD '$PASSWORD'")
      unless $session->sql(q{SELECT to_regrole('keeper')});
    $session->sql(
        sprintf q{GRANT CREATE ON DATABASE "%s" TO keeper; GRANT CREATE ON SCHEMA public TO keeper;
                  SELECT repl.grant_access('keeper', 'admin'), repl.set_site_name(%s)},
        $session->db, literal($name)
    );
    return $session->another(role => 'keeper', name => $name);
}

# Creates the links that the sites lack.
sub link_sites (@sites) {
    for my $site (@sites) {
        my %linked = map { $_ => 1 } name_of($site), split /\n/,
          $site->sql('SELECT srvname FROM pg_foreign_server');
        link_to($site, name_of($_), $_, $KEEPER) for grep { !$linked{ name_of($_) } } @sites;
    }
    return @sites;
}

# A server for each name.  The options are those of server().
sub server_sites ($names, %options) {
    return link_sites(map { make_site(server($_, %options), $_) } @$names);
}

# One server, with a database for each name.
sub database_sites ($names, %options) {
    my $server = server($names->[0], %options, bare => 1);
    return link_sites(map { make_site(install(database($server, $_)), $_) } @$names);
}

# Makes a group of a list of tables that exist at the first site.
sub master_group ($name, $tables, $definer, @others) {
    $definer->sql(sprintf 'SELECT repl.create_master_group(%s, %s)',
        literal($name), literal($tables));
    $definer->sql(sprintf 'SELECT repl.add_master(%s, %s)', literal($name), literal(name_of($_)))
      for @others;
    return;
}

# Statements that add a site to the group "shop", and that change its mode.
sub join_sql ($site, $synchronous) {
    return "SELECT repl.add_master('shop', '$site->{name}', synchronous => $synchronous)";
}

sub mode_sql ($site, $synchronous) {
    return "SELECT repl.alter_master('shop', '$site->{name}', synchronous => $synchronous)";
}

sub everywhere ($sql, @sites) {
    return map { $_->sql($sql) } @sites;
}

# Returns "transactions|errors".
sub push_to ($site, $destination, @arguments) {
    return $site->sql(sprintf 'SELECT transactions, errors FROM repl.push(%s)',
        join ', ', literal(name_of($destination)), @arguments);
}

# How many transactions the sites have queued for one another.
sub pending (@sites) {
    my $names = join ', ', map { literal(name_of($_)) } @sites;
    return sum0 everywhere(
        "SELECT coalesce(sum(pending_transactions), 0) FROM repl.destinations WHERE destination IN ($names)",
        @sites
    );
}

# Pushes between the sites until their queues are empty.  Returns how many transactions were parked.
sub push_all (@sites) {
    my $names  = join ', ', map { literal(name_of($_)) } @sites;
    my $parked = 0;
    for (1 .. 100) {
        $parked += sum0 everywhere(
            "SELECT coalesce(sum(p.errors), 0) FROM repl.destinations d, repl.push(d.destination) p
             WHERE d.destination IN ($names)", @sites
        );
        return $parked unless pending(@sites);
    }
    croak 'the queues do not empty';
}

# Checks that each table of a list has the same rows at all sites.
sub converged ($tables, $sites, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($first, @others) = @$sites;
    my @differences;
    for my $table (split /,\s*/, $tables) {
        for my $site (@others) {
            my $difference = ReplView->new(
                site   => $site,
                master => $first,
                name   => $table,
                query  => "TABLE $table"
            )->difference;
            push @differences, "$table at " . name_of($site) . " is $difference"
              if $difference ne 'equal';
        }
    }
    return is(join("\n", @differences), '', $name);
}

# Checks that a query has the expected result at all sites.
sub all_give ($sql, $expected, $sites, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is_deeply({ map { name_of($_) => join '', $_->attempt($sql) } @$sites },
        { map { name_of($_) => $expected } @$sites }, $name);
}

1;
