# Clients at three servers move money among them, while servers crash, backends end and connections are cut.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use List::Util qw(shuffle sum0);
use ReplJobs;
use ReplLoad;
use ReplMasters;
use ReplRelay qw($PREPARE $COMMIT_PREPARED);
use ReplTest;
use Test::More;
use Time::HiRes qw(sleep);

my ($ACCOUNTS, $OPENING) = (200, 1000);

seed();
my @sites = server_sites([qw(hq east west)],
    conf => [ $PRELOAD, 'log_statement = none', 'wal_writer_delay = 10s' ]);
my %relay = map { name_of($_) => ReplRelay->new($_) } @sites;

sub others ($site) {
    return grep { $_ != $site } @sites;
}

everywhere(
    "CREATE TABLE account (id int PRIMARY KEY, balance int); CREATE TABLE entry (transfer int, account int, amount int);
     INSERT INTO account SELECT generate_series(1, $ACCOUNTS), $OPENING", @sites
);
for my $site (@sites) {
    for my $link (map { name_of($_) } others($site)) {
        $relay{$link}->carry($site, $link, $KEEPER);
        $site->sql("SELECT repl.create_synonym('${link}_$_', '$_\@$link')") for qw(account entry);
    }
}

sub leg ($client, $site, $id, $amount) {
    my $account = 1 + int rand $ACCOUNTS;
    my $link    = name_of($site);
    my @sql     = (
        "UPDATE account SET balance = balance + $amount WHERE id = $account",
        "INSERT INTO entry VALUES ($id, $account, $amount)"
    );
    return @sql if $site == $client;
    return map { s/\b(account|entry)\b/${link}_$1/r } @sql if chance(0.5);
    return map { remotely($link, $_) =~ s/;\z//r } @sql;
}

# For each transfer, its number of entries and what its client was told.
my (@legs, @outcomes);

# Two or three sites take part, which need not include the client's.
sub transfer ($client) {
    my @parties = (shuffle @sites)[ 0 .. pick(1, 1, 2) ];
    my @amounts = map { 1 + int rand 100 } 1 .. $#parties;
    push @amounts, -sum0 @amounts;
    push @legs,    scalar @parties;
    return join ';', q{SET LOCAL lock_timeout = '100ms'},
      map { leg($client, $parties[$_], $#legs, $amounts[$_]) } keys @parties;
}

# Traps strike in the few milliseconds that matter, which a fault at a random time mostly misses.
sub disturb () {
    my $site  = pick(@sites);
    my $relay = $relay{ name_of($site) };
    my @point = (pick(qw(statement answer)), pick($PREPARE, $COMMIT_PREPARED));
    my $kind  = weighted(trap => 4, cut => 1, terminate => 2);
    return $relay->cut_at(@point) if $kind eq 'trap';
    return $relay->cut            if $kind eq 'cut';
    my $root = $site->another;
    $root->sql(
        q{SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                 WHERE usename = 'keeper' AND xact_start IS NOT NULL OR backend_type LIKE 'repl %' AND datname IS NOT NULL}
    );
    return $root->disconnect;
}

sub round () {
    my @loads = map {
        my $site = $_;
        ReplLoad->new($site, map { transfer($site) } 1 .. 40)
    } @sites, @sites;
    my @victims = (shuffle @sites)[ 0 .. pick(0, 0, 0, 1, 2) ];
    for (0 .. rand 4) { sleep rand 0.1; disturb(); }
    sleep rand 0.1;
    $_->node->stop('immediate') for @victims;
    $_->node->start             for @victims;
    $_->reconnect               for @victims;

    for my $load (@loads) {
        my @told = $load->finish;
        push @outcomes,
          map { /^(?:00000|unknown|08|57P0|55P03|40P01)/ ? $_ : 'unexpected ' . $load->error($_) }
          @told;
    }
    $_->spare for values %relay;
    return;
}

sub is_wrong ($id, $entries) {
    return $entries != $legs[$id]                  if $outcomes[$id] eq '00000';
    return $entries != 0 && $entries != $legs[$id] if $outcomes[$id] eq 'unknown';
    return $entries != 0;
}

sub check ($name) {
    $_->backends(
        q{backend_type = 'client backend' AND usename = 'keeper' AND xact_start IS NOT NULL},
        0, "$name: the clients have left")
      for @sites;
    none_prepared(\@sites, "$name: no prepared transaction is left");
    $_->eventually('TABLE repl.in_doubt_transactions', '', "$name: none is in doubt") for @sites;
    is(
        sum0(everywhere('SELECT sum(balance) FROM account', @sites)),
        @sites * $ACCOUNTS * $OPENING,
        "$name: the total is kept"
    );
    all_give(
        "SELECT * FROM account a WHERE balance <> $OPENING + (SELECT coalesce(sum(amount), 0) FROM entry WHERE account = a.id)",
        '', \@sites, "$name: balances follow the entries"
    );

    my @entries = (0) x @legs;
    $entries[$_]++ for map { split /\n/ } everywhere('SELECT transfer FROM entry', @sites);
    is(
        join("\n",
            map  { "$_: $outcomes[$_], $entries[$_] of $legs[$_] entries" }
            grep { is_wrong($_, $entries[$_]) } keys @legs),
        '',
        "$name: each transfer is whole or absent, as its client was told"
    );
    my %unexpected = map { $_ => 1 } grep { /^unexpected/ } @outcomes;
    is(join("\n", sort keys %unexpected), '', "$name: transfers fail only for the faults");
    return;
}

my $rounds = test_length(8);
for my $round (1 .. $rounds) {
    round();
    check("round $round") if $round % 8 == 0 || $round == $rounds;
}

my %told;
$told{$_}++ for @outcomes;
note explain \%told;
cmp_ok($told{'00000'} // 0,                  '>', $rounds, 'transfers committed');
cmp_ok(sum0(map { $_->cuts } values %relay), '>', 0,       'connections were cut');

done_testing();
