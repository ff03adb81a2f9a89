# Subtests that each get new, linked sites on the same servers.
package ReplScenario;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Exporter 'import';
use ReplMasters;
use ReplTest;
use Test::More;

## no critic (ProhibitAutomaticExportation) -- as with Test::More, tests want all of it
our @EXPORT = qw(scenario settled warns relink);

my @NAMES = qw(hq east west south);
my %servers;
my $databases = 0;

sub _new_site ($name, $encoding) {
    my $server = $servers{$name} //= server($name, bare => 1, conf => ['statement_timeout = 20s']);
    my $root   = database($server, "shop$databases", "TEMPLATE template0 ENCODING $encoding");
    my $site   = make_site(install($root), $name);
    $root->disconnect;
    return $site;
}

# Calls $code with the sites hq, east and west.  An error fails this subtest only.
# Options: sites (how many; a fourth is south), encodings (one for each).
sub scenario ($title, $code, %options) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @names = @NAMES[ 0 .. ($options{sites} // 3) - 1 ];
    $databases++;
    my @sites =
      link_sites(map { _new_site($names[$_], $options{encodings}[$_] // 'UTF8') } keys @names);

    subtest $title => sub {
        eval { $code->(@sites); 1 } or is($@, '', 'it runs to its end');
    };

    $_->disconnect for @sites;
    for my $server (@servers{@names}) {
        $server->node->start unless -e $server->node->data_dir . '/postmaster.pid';
        $server->reconnect->sql("DROP DATABASE shop$databases WITH (FORCE)");
    }
    return;
}

# Empties the queues, and checks that nothing is parked and that a list of tables is equal.
sub settled ($tables, $sites, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    push_all(@$sites);
    my $parked = join "\n",
      grep { length } everywhere('SELECT * FROM repl.deferred_errors LIMIT 2', @$sites);
    return is($parked, '', $name) if $parked ne '';
    return converged($tables, $sites, $name);
}

# Checks that a statement succeeds, with a warning that matches.
sub warns ($site, $sql, $pattern, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my (undef, $messages) = $site->attempt($sql);
    return like($messages, qr/\A(?!(?s:.*)ERROR:).*WARNING: (?s:.*)$pattern/, $name);
}

# Points the sites' links at where a site now is.
sub relink ($target, @sites) {
    return everywhere(
        sprintf(
            'SELECT repl.alter_link(%s, %s)',
            literal(name_of($target)),
            conninfo($target, $KEEPER)
        ),
        @sites
    );
}

1;
