# Synonyms, and checks that statements do through them what they do on local tables.
package ReplSynonyms;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Exporter 'import';
use ReplTest;
use ReplView;
use Test::More;

## no critic (ProhibitAutomaticExportation) -- as with Test::More, tests want all of it
our @EXPORT = qw(synonym execute_sql remote_sql twins);

sub synonym ($site, $name, $target) {
    return $site->sql(sprintf 'SELECT repl.create_synonym(%s, %s)',
        literal($name), literal($target));
}

sub execute_sql ($sql) {
    return sprintf 'SELECT repl.execute(%s)', literal($sql);
}

# What a statement's plan sends, a line for each remote statement.
sub remote_sql ($site, $sql) {
    my ($plan, $messages) = $site->attempt("EXPLAIN (COSTS OFF) $sql");
    is($messages, '', "planning $sql") if $messages ne '';
    return join "\n", $plan =~ /Remote SQL: (.*)/g;
}

# A site whose link hq leads to the master, and the "truth": a new database, made with these
# clauses, in which all their tables are local.
sub twins ($master, $site, $clauses = '') {
    my $truth = database($site, 'truth_' . $site->db, $clauses);
    $master->sql('ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO peer');
    return bless { master => $master, site => $site, truth => $truth, tables => [] }, __PACKAGE__;
}

sub truth ($self) { return $self->{truth}; }

# Makes objects at the master, and synonyms for the named ones.
sub at_master ($self, $sql, @names) {
    $_->sql($sql) for @$self{qw(master truth)};
    synonym($self->{site}, $_, "$_\@hq") for @names;
    return;
}

sub at_site ($self, $sql) {
    $_->sql($sql) for @$self{qw(site truth)};
    return;
}

sub everywhere ($self, $sql) {
    $_->sql($sql) for @$self{qw(master site truth)};
    return;
}

# Names the master's tables that are compared with the truth's after each check.
sub watch ($self, @tables) {
    $self->{tables} = \@tables;
    return;
}

# Rows are sorted, unless the text ends with an ORDER BY clause.
sub _outcome ($session, $sql) {
    my ($output, $messages) = $session->attempt("$sql;\n\\echo count :ROW_COUNT");
    my @lines = split /\n/, $output;
    @lines = sort @lines unless $sql =~ /ORDER BY (?:[^();]|\([^()]*\))*\z/;
    return (join("\n", @lines), join(' ', $messages =~ /(?:ERROR|WARNING):  (\w{5})/g), $messages);
}

# How the site departs from the truth, which must raise just these SQLSTATEs; or ''.
sub departure ($self, $sql, $sqlstates = '') {
    my ($want, $due,    $reason)   = _outcome($self->{truth}, $sql);
    my ($got,  $raised, $messages) = _outcome($self->{site},  $sql);
    return "on local tables it raises '$due':\n$reason" if $due ne $sqlstates;
    return "it raises '$raised':\n$messages"            if $raised ne $due;
    return sprintf "it gives\n%.600s\nin place of\n%.600s", $got, $want if $got ne $want;

    for my $table (@{ $self->{tables} }) {
        my $difference = ReplView->new(
            site   => $self->{master},
            master => $self->{truth},
            name   => $table,
            query  => "TABLE $table"
        )->difference;
        next if $difference eq 'equal';
        $self->{tables} = [];    # or every later check would fail too
        return "it leaves $table $difference";
    }
    return '';
}

# Each case is SQL, or [ SQL, the SQLSTATEs that it raises ].
sub agree ($self, @cases) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    for my $case (map { ref ? $_ : [$_] } @cases) {
        is($self->departure(@$case), '', substr $case->[0] =~ s/\s+/ /gr, 0, 200);
    }
    return;
}

1;
