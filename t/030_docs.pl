# Runs the manual's examples: for each page, the README's and then its own, on new databases.
# A text block that follows an SQL block is what its last statements must print.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Utils;
use ReplJobs;
use ReplMasters;
use ReplTest;
use Test::More;

my $root  = "$FindBin::RealBin/..";
my %sites = map { $_ => server($_, bare => 1, conf => [$PRELOAD]) } qw(master branch);

sub significant_lines ($text) {
    return grep { /\S/ && !/^[(]\d+ rows?[)]$/ } map { s/\s+$//r } split /\n/, $text;
}

# Returns what the last site's part printed.
sub run_example ($sql, $role) {
    my (undef, @parts) = split /^-- at the (master|branch)\n/m, $sql;
    my $address = sprintf 'host=%s port=%d', $sites{master}->node->host, $sites{master}->node->port;
    my $output;
    while (my ($site, $statements) = splice @parts, 0, 2) {
        $output = $sites{$site}->node->safe_psql(
            'shop',
            "SET ROLE $role;\n" . $statements =~ s/host=hq[.]example[.]com/$address/gr,
            extra_params => [qw(-P format=aligned -P tuples_only=off)]
        );
    }
    return $output;
}

sub run_page ($page, $role = 'NONE') {
    my $text = slurp_file($page);
    while ($text =~ /^```sql\n(.*?)^```\n(?:\n```text\n(.*?)^```)?/msg) {
        my ($sql, $shown) = ($1, $2);
        like $sql, qr/\A-- at the /, 'the example says where it runs';
        my @printed = significant_lines(run_example($sql, $role));
        next unless defined $shown;
        my @expected = significant_lines($shown);
        is_deeply [ @printed[ -@expected .. -1 ] ], \@expected, 'it prints what the page shows';
    }
    return;
}

sub after_readme ($name, $examples) {
    return subtest $name => sub {
        $_->sql('CREATE DATABASE shop') for values %sites;
        run_page("$root/README.md");
        $examples->();
        $_->sql('DROP DATABASE shop WITH (FORCE); DROP ROLE IF EXISTS branch') for values %sites;
    };
}

# These pages continue one another.  Master groups need links both ways, whose user is an admin.
my @series = map { "$root/docs/$_.md" } qw(deferred masters conflicts);

sub run_series {
    my ($deferred, @of_groups) = @series;
    run_page($deferred);
    my @shops = my ($hq, $branch) =
      map { $sites{ $_->[0] }->another(db => 'shop', name => $_->[1]) } [qw(master hq)],
      [qw(branch branch)];
    $hq->gives('TABLE shipments', "bolt|10\nnut|0", 'both calls have run');

    everywhere(
        "CREATE ROLE keeper LOGIN PASSWORD '$PASSWORD'; SELECT repl.grant_access('keeper', 'admin');
         GRANT CREATE ON SCHEMA public TO keeper", @shops
    );
    $branch->sql(q{SELECT repl.drop_link('hq', cascade => true)});
    link_sites(map { keeper($_) } @shops);
    run_page($_, 'keeper') for @of_groups;
    all_give('SELECT item, quantity, note FROM stock ORDER BY item; TABLE repl.deferred_errors',
        "bolt|93|rusty\nnut|54|", \@shops, 'the masters agree');
    $_->disconnect for @shops;
    return;
}

my %in_series = map { $_ => 1 } @series;
for my $page (grep { !$in_series{$_} && slurp_file($_) =~ /^```sql/m } glob "$root/docs/*.md") {
    after_readme($page =~ s{.*/}{}r, sub { run_page($page) });
}
after_readme('deferred.md, masters.md and conflicts.md', \&run_series);

done_testing;
