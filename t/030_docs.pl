# Runs the manual's examples: for each page, the README's and then its own, on new databases.
# A text block that follows an SQL block is what its last statements must print.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Utils;
use ReplJobs;
use ReplTest;
use Test::More;

my $root  = "$FindBin::RealBin/..";
my %sites = map { $_ => server($_, bare => 1, conf => [$PRELOAD]) } qw(master branch);

sub significant_lines ($text) {
    return grep { /\S/ && !/^[(]\d+ rows?[)]$/ } map { s/\s+$//r } split /\n/, $text;
}

# Returns what the last site's part printed.
sub run_example ($sql) {
    my (undef, @parts) = split /^-- at the (master|branch)\n/m, $sql;
    my $address = sprintf 'host=%s port=%d', $sites{master}->node->host, $sites{master}->node->port;
    my $output;
    while (my ($site, $statements) = splice @parts, 0, 2) {
        $output = $sites{$site}->node->safe_psql(
            'shop',
            $statements =~ s/host=hq[.]example[.]com/$address/gr,
            extra_params => [qw(-P format=aligned -P tuples_only=off)]
        );
    }
    return $output;
}

sub run_page ($page) {
    my $text = slurp_file($page);
    while ($text =~ /^```sql\n(.*?)^```\n(?:\n```text\n(.*?)^```)?/msg) {
        my ($sql, $shown) = ($1, $2);
        like $sql, qr/\A-- at the /, 'the example says where it runs';
        my @printed = significant_lines(run_example($sql));
        next unless defined $shown;
        my @expected = significant_lines($shown);
        is_deeply [ @printed[ -@expected .. -1 ] ], \@expected, 'it prints what the page shows';
    }
    return;
}

for my $page (grep { slurp_file($_) =~ /^```sql/m } glob "$root/docs/*.md") {
    subtest $page =~ s{.*/}{}r => sub {
        $_->sql('CREATE DATABASE shop') for values %sites;
        run_page($_) for "$root/README.md", $page;
        $_->sql('DROP DATABASE shop WITH (FORCE); DROP ROLE IF EXISTS branch') for values %sites;
    };
}

done_testing;
