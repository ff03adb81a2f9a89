# Two masters, a middle tier and two branches under random edits, outages and crashes.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplBranches;
use ReplMasters;
use ReplRelay;
use ReplTest;
use Test::More;

seed();
my @servers = my ($hq, $middle, $north) = server_sites([qw(hq middle north)], conf => ['statement_timeout = 60s']);
my ($twin, $south) = map { make_site(install(database($_->[0]->another, $_->[1])), $_->[1]) } [ $hq, 'twin' ], [ $north, 'south' ];
my @sites = link_sites(@servers, $twin, $south);

$hq->sql(
    q{CREATE TABLE account (id int PRIMARY KEY, zone int, n bigint, note text, hidden int DEFAULT 7);
      CREATE TABLE entry (id int PRIMARY KEY, account int REFERENCES account, n int);
      INSERT INTO account SELECT g, g % 4, 0 FROM generate_series(1, 24) g;
      CREATE TABLE token (id int PRIMARY KEY, serial int, hidden int);
      INSERT INTO token SELECT id, id, id FROM generate_series(100, 300, 100) site, generate_series(site, site + 4) id}
);
master_group('shop', 'account, entry, token', $hq, $twin);
$hq->sql(
    q{SELECT repl.add_resolution('account', 'additive', 'n'), repl.add_resolution('account', 'overwrite', 'zone'),
             repl.add_resolution('account', 'overwrite', 'note')}
);

my (%views, @relays);
for my $tier ([ $middle, $hq, 'zone < 3' ], [ $north, $middle, 'zone IN (0, 1)' ], [ $south, $middle, 'zone IN (1, 2)' ]) {
    my ($site, $master, $slice) = @$tier;
    my $link = name_of($master);
    push @relays, ReplRelay->new($master)->carry($site, $link, $KEEPER);
    $views{ name_of($site) } = [
        updatable($site, $master, 'account', "SELECT id, zone, n, note FROM account\@$link WHERE $slice", q{'fast'}),
        updatable($site, $master, 'entry', "SELECT * FROM entry\@$link WHERE account IN (SELECT id FROM account\@$link WHERE $slice)", q{'fast'}),
        updatable($site, $master, 'token', "SELECT id, serial FROM token\@$link", q{'fast'})
    ];
}
my @branches = ($middle, $north, $south);

my (%balance, %happened);
my $serial = 100;

# Only resolvable conflicts can arise: entries are never changed, and each branch has its own tokens.
sub edit ($site) {
    my ($n, $zone, $id) = (1 + int rand 1000, int rand 4, ++$serial);
    my $account = $site->sql("SELECT id FROM account ORDER BY hashint4(id + $id) LIMIT 1") || return;
    my $kind    = $site == $twin ? 'deposit' : weighted(deposit => 6, move => 2, note => 1, open => 1, undo => 1);
    my $deposit = "UPDATE account SET n = n + $n WHERE id = $account; INSERT INTO entry VALUES ($id, $account, $n)";
    my %sql     = (
        deposit => $deposit,
        move    => "$deposit; UPDATE account SET zone = $zone WHERE id = $account",
        note    => "UPDATE account SET note = repeat('$n', $n) WHERE id = $account",
        open    => "INSERT INTO account VALUES ($id, $zone, 0); INSERT INTO account VALUES (-$id, $zone, 0); DELETE FROM account WHERE id = -$id",
        undo    => "SAVEPOINT s; $deposit; ROLLBACK TO s"
    );
    my $refresh = $views{ name_of($site) } && chance(0.1) ? q{SELECT repl.refresh('account, entry, token', 'force');} : '';
    my (undef, $messages) = $site->attempt("BEGIN; $sql{$kind}; $refresh COMMIT");
    return expect_outage($messages) if $messages =~ /ERROR/;
    $balance{$account} += $n if $kind eq 'deposit' || $kind eq 'move';
    return $happened{edit}++;
}

sub shuffle_tokens {
    my $number = int rand @branches;
    my @moves  = map { [ map { 100 * ($number + 1) + int rand 7 } 1, 2 ] } 0 .. rand 6;
    return $branches[$number]->sql(join ';', 'BEGIN',
        map({ "UPDATE token SET id = $_->[1] WHERE id = $_->[0] AND $_->[1] NOT IN (SELECT id FROM token)" } @moves), 'COMMIT');
}

sub expect_outage ($messages) {
    $happened{outage}++;
    return ($messages =~ /ERROR:  (\w+)/)[0] =~ /^(?:08|57P)/ || fail("unexpected: $messages");
}

sub refresh ($site) {
    my $list   = pick(('account, entry, token') x 4, 'account', 'entry');
    my $method = weighted(force => 8, complete => 1);
    my $sql    = chance(0.15) ? 'SELECT repl.push()' : "SELECT repl.refresh('$list', '$method')";
    my (undef, $messages) = $site->attempt("BEGIN; $sql;" . weighted(COMMIT => 6, ROLLBACK => 1));
    return $messages =~ /ERROR/ ? expect_outage($messages) : $happened{refresh}++;
}

sub crash ($site) {
    $site->restart('immediate');
    $_->reconnect for grep { $_ != $site && $_->node == $site->node } @sites;
    return $happened{crash}++;
}

sub settle {
    $_->spare for @relays;
    $_->release for @relays;
    for my $site ($north, $south, $middle, $middle, $north, $south) {
        push_all($hq, $twin);
        $site->sql(q{SELECT repl.refresh('account, entry, token', 'force')});
    }
    return;
}

my %actions = (
    edit    => sub { edit(pick(@sites, @branches)) },
    refresh => sub { refresh(pick(@branches)) },
    shuffle => \&shuffle_tokens,
    push    => sub { push_to(@{ pick([ $hq, $twin ], [ $twin, $hq ]) }) },
    cut     => sub { pick(@relays)->cut_after(int rand 1500, pick(qw(to from))) },
    outage  => sub { pick(@relays)->outage },
    release => sub { $_->release for @relays },
    forget  => sub { pick($hq, $middle)->sql('SELECT repl.drop_log_reader(min(reader)) FROM repl.log_readers HAVING count(*) > 0') },
    purge   => sub { pick(@sites)->sql('SELECT repl.purge(), repl.purge_log()') }
);

for my $round (1 .. test_length(3)) {
    for my $step (1 .. 200) {
        crash($servers[ $round % @servers ]) if $step == 100 || chance(0.002);
        $actions{ weighted(edit => 50, shuffle => 10, refresh => 25, push => 5, cut => 5, outage => 1, release => 4, forget => 1, purge => 2) }->();
    }
    settle();
    all_give('SELECT error, detail, new_row FROM repl.deferred_errors', '', \@sites, "round $round: nothing is parked");
    converged('account, entry, token', [ $hq, $twin ], 'the masters agree');
    $_->equal_ok('equals its slice') for map { @{ $views{ name_of($_) } } } @branches;
    my $totals = join "\n", map { "$_|$balance{$_}" } sort { $a <=> $b } keys %balance;
    $hq->gives('SELECT id, n FROM account WHERE n <> 0 ORDER BY 1', $totals, 'the totals are exact');
    $hq->gives('SELECT account, sum(n) FROM entry GROUP BY 1 ORDER BY 1', $totals, 'and so are their entries');
}
$hq->gives('SELECT DISTINCT hidden FROM account', 7, 'the omitted column is as it was');
$hq->gives('SELECT count(*) FROM token WHERE hidden = serial', 15, 'also where the key has changed');
cmp_ok($happened{$_} // 0, '>', 0, "there was an $_") for qw(edit refresh outage crash);

done_testing;
