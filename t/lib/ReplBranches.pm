# Updatable views, at sites made by ReplMasters.
package ReplBranches;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Exporter 'import';
use ReplTest;
use Test::More;

## no critic (ProhibitAutomaticExportation) -- as with Test::More, tests want all of it
our @EXPORT = qw(updatable sync synced);

sub updatable ($site, $master, $name, $query, $arguments = q{'force'}) {
    return mview($site, $master, $name, $query, "$arguments, updatable => true");
}

# Refreshes views as one list.  Returns "method|refused" for each.
sub sync (@views) {
    my $names = join ', ', map { $_->{name} } @views;
    return $views[0]{site}->sql(sprintf 'SELECT method, refused FROM repl.refresh(%s)', literal($names));
}

# Checks what a refresh returns, and that the view then equals its query.
sub synced ($view, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return is(sync($view) . ' ' . $view->difference, "$expected equal", $name);
}

1;
