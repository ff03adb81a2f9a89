# The extension, called as a user calls it.
package Bench::Repl;

use v5.26;
use warnings;
use experimental qw(signatures);

use Exporter qw(import);

our @EXPORT_OK = qw(
  create_link create_logs create_view define_view can_be_fast
  refresh force_refresh refresh_statement check_method
);

sub _install ($db) {
    $db->query('CREATE EXTENSION IF NOT EXISTS repl');
    return;
}

# The link is named hq.
sub create_link ($db, $master) {
    _install($db);
    $db->query(sprintf q{SELECT repl.create_link('hq', '%s')}, $master->remote_conninfo);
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

1;
