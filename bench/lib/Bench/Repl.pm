# The extension, called as a user calls it.
package Bench::Repl;

use v5.26;
use warnings;
use experimental qw(signatures);

use Exporter   qw(import);
use List::Util qw(pairs);

our @EXPORT_OK = qw(
  create_link alter_link create_synonym create_logs create_view define_view can_be_fast
  refresh force_refresh refresh_statement check_method
  create_master_group make_synchronous push_to push_statement check_parked
);

sub _install ($db) {
    $db->query('CREATE EXTENSION IF NOT EXISTS repl');
    return;
}

sub create_link ($db, $master, $name = 'hq') {
    _install($db);
    $db->query(sprintf q{SELECT repl.create_link('%s', '%s')}, $name, $master->remote_conninfo);
    return;
}

sub alter_link ($db, $name, $to) {
    $db->query(sprintf q{SELECT repl.alter_link('%s', '%s')}, $name, $to->remote_conninfo);
    return;
}

sub create_synonym ($db, $name, $target) {
    $db->query("SELECT repl.create_synonym('$name', '$target')");
    return;
}

sub create_logs ($db, @tables) {
    _install($db);
    $db->query("SELECT repl.create_log('$_')") for @tables;
    return;
}

# Options are further arguments of create_mview, as SQL.  Returns seconds.
sub define_view ($db, $name, $query, $method, @options) {
    my $arguments = join ', ', "'$name'", "\$query\$$query\$query\$", "'$method'", @options;
    return $db->seconds("SELECT repl.create_mview($arguments)");
}

# Copies the whole of "table" or "table@hq".  Returns seconds.
sub create_view ($db, $name, $source) {
    return define_view($db, $name, "SELECT * FROM $source", 'fast');
}

sub can_be_fast ($db, $view) {
    return $db->query("SELECT possible FROM repl.explain_mview('$view') WHERE capability = 'fast'") eq 't';
}

sub refresh_statement ($method, @views) {
    return sprintf q{SELECT method FROM repl.refresh('%s', '%s')}, join(', ', @views), $method;
}

# Dies unless the statement's rows say that this many views took this method.
sub check_method ($method, $views, @rows) {
    die "wanted $views $method refreshes, got (@rows)\n" if "@rows" ne join q{ }, ($method) x $views;
    return;
}

# Refreshes the views as one list.  Returns seconds, the commit included.
sub refresh ($db, $method, @views) {
    my ($seconds, @rows) = $db->run(refresh_statement($method, @views));
    check_method($method, scalar @views, @rows);
    return $seconds;
}

# Returns seconds, and the method that was chosen.
sub force_refresh ($db, $view) {
    return $db->run(refresh_statement('force', $view));
}

# Takes pairs of a site's name and its session, the definition site first.  The
# tables must be equal at all of them.
sub create_master_group ($tables, @names_and_sessions) {
    my ($first, @others) = my @sites = pairs @names_and_sessions;
    for my $site (@sites) {
        my ($name, $db) = @{$site};
        _install($db);
        $db->query("SELECT repl.set_site_name('$name')");
        create_link($db, $_->value, $_->key) for grep { $_->key ne $name } @sites;
    }
    $first->value->query(sprintf q{SELECT repl.create_master_group('bench', '%s')}, join ', ', @{$tables});
    $first->value->query(sprintf q{SELECT repl.add_master('bench', '%s', copy_rows => false)}, $_->key) for @others;
    return;
}

sub make_synchronous ($db, $site) {
    $db->query("SELECT repl.alter_master('bench', '$site', synchronous => true)");
    return;
}

# Options are further arguments of push, as SQL.
sub push_statement ($site, @options) {
    return sprintf 'SELECT errors FROM repl.push(%s)', join ', ', "'$site'", @options;
}

# Dies unless the statement's rows say that it parked this many transactions.
sub check_parked ($parked, @rows) {
    die "wanted $parked parked transactions, got (@rows)\n" if "@rows" ne $parked;
    return;
}

# Pushes the whole queue, of which this many must be parked.  Returns seconds.
sub push_to ($db, $site, $parked = 0, @options) {
    my ($seconds, @rows) = $db->run(push_statement($site, @options));
    check_parked($parked, @rows);
    return $seconds;
}

1;
