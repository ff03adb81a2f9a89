# Four masters, whose modes change, under random writes, DDL, partial pushes, cut commits and crashes.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use List::Util qw(sum0);
use ReplJobs;
use ReplMasters;
use ReplRelay qw($PREPARE $COMMIT_PREPARED);
use ReplTest;
use Test::More;

seed();
my @sites = server_sites([qw(hq east west south)], conf => [ $PRELOAD, 'statement_timeout = 60s' ]);
my $hq    = $sites[0];

sub others ($site) {
    return grep { $_ != $site } @sites;
}

# Only the site that holds a baton writes it, so a change that comes too early is parked.
$hq->sql(
    q{CREATE TABLE latest (id int PRIMARY KEY, n int);
      CREATE TABLE account (id int PRIMARY KEY, n bigint); INSERT INTO account SELECT generate_series(1, 10), 0;
      CREATE TABLE entry (id bigserial PRIMARY KEY, transaction int, n int);
      CREATE TABLE baton (id int PRIMARY KEY, holder text, passes int);
      INSERT INTO baton SELECT generate_series(1, 12), 'hq', 0}
);
my $TABLES = 'latest, account, entry, baton';
master_group('shop', $TABLES, @sites);
$hq->sql(
    q{SELECT repl.add_resolution('latest', 'latest_change'), repl.add_resolution('account', 'additive', columns => 'n')}
);

my %relay = map { name_of($_) => ReplRelay->new($_) } @sites;
for my $site (@sites) {
    $relay{ name_of($_) }->carry($site, name_of($_), $KEEPER) for others($site);
}

# The definition site is synchronous with any site that is.
my %synchronous = (hq => 1);
my (%balance, %happened, @faults);

sub partners ($site) {
    return $synchronous{ name_of($site) } ? grep { $synchronous{ name_of($_) } } others($site) : ();
}

sub mode_step ($site) {
    $hq->sql(mode_sql($site, ($synchronous{ name_of($site) } ^= 1) ? 'true' : 'false'));
    return $happened{'changes of mode'}++;
}

# Returns a statement, and what to record if it commits.
sub random_write ($site, $step) {
    my ($i, $j, $n) = map { 1 + int rand $_ } 20, 20, 1000;
    my $kind = weighted(latest => 4, deposit => 4, baton => 3);

    if ($kind eq 'deposit') {
        my $account = 1 + $i % 10;
        return
          "UPDATE account SET n = n + $n WHERE id = $account; INSERT INTO entry (transaction, n) VALUES ($step, $n)",
          sub { $balance{$account} += $n };
    }
    if ($kind eq 'baton') {
        return "UPDATE baton SET holder = '@{[ name_of(pick(@sites)) ]}', passes = passes + 1
                WHERE holder = '@{[ name_of($site) ]}' AND id % 4 = $i % 4";
    }
    return pick(
        "INSERT INTO latest VALUES ($i, $n) ON CONFLICT (id) DO UPDATE SET n = $n",
        "UPDATE latest SET n = n + 1 WHERE id BETWEEN $i AND $i + 4",
        "UPDATE latest SET id = $j WHERE id = $i AND $j NOT IN (SELECT id FROM latest)",
        "DELETE FROM latest WHERE id IN ($i, $j)"
    );
}

# Runs a transaction at each of the sites at once.  One that fails must leave no trace.
sub write_step ($step, $allowed, @writers) {
    my %records;
    for my $site (@writers) {
        my @statements = "INSERT INTO entry (transaction, n) VALUES ($step, 0)";
        for (0 .. rand 3) {
            my ($sql, @record) = random_write($site, $step);
            my $undone = chance(0.1);
            push @statements,          $undone ? "SAVEPOINT s; $sql; ROLLBACK TO s" : $sql;
            push @{ $records{$site} }, @record unless $undone;
        }
        $site->sql(join ';', 'BEGIN', @statements);
    }
    $_->start('COMMIT') for @writers;

    my @committed;
    for my $site (@writers) {
        my (undef, $messages) = $site->finish;
        if ($messages =~ /ERROR:  (\w+)/) {
            my $sqlstate = $1;
            push @faults, "step $step: $messages"
              unless partners($site) && $sqlstate =~ /^(?:40001|$allowed)$/;
            $happened{"failures with $sqlstate"}++;
            next;
        }
        $_->() for @{ $records{$site} };
        $happened{'synchronous commits'}++ if partners($site);
        push @committed, $site;
    }
    return @committed;
}

# A transaction is at once at its site's partners, and nowhere else.
sub check_reach ($step, $site, $committed) {
    my %expected = map { $_ => $committed } $site, partners($site);
    for my $other (@sites) {
        my $has = $other->sql("SELECT least(count(*), 1) FROM entry WHERE transaction = $step");
        push @faults, "step $step at @{[ name_of($site) ]}: $has at " . name_of($other)
          if $has != ($expected{$other} // 0);
    }
    return;
}

sub cut_step ($step, $site) {
    my $victim = pick(partners($site)) // return;
    my $relay  = $relay{ name_of($victim) };
    if (chance(0.3)) { $relay->cut_after(int rand 600, pick(qw(to from))); }
    else { $relay->cut_at(pick(qw(statement answer)), pick($PREPARE, $COMMIT_PREPARED)); }
    my $committed = write_step($step, '08...', $site);
    $relay->spare;
    pick($site, $victim)->restart('immediate') if chance(0.3);
    none_prepared(\@sites, "step $step: a disturbed commit is settled");
    return check_reach($step, $site, $committed);
}

sub push_step ($step, $site) {
    my $outcome = push_to($site, pick(others($site)), pick('NULL', 'NULL', 1, 1 + int rand 10));
    push @faults, "step $step: a push gives $outcome" if $outcome !~ /\|0$/;
    return;
}

# A column comes, is renamed and goes, while changes are under way.
sub ddl_step () {
    state $turn = 0;
    my $n      = int($turn / 3);
    my $action = ("ADD a$n int DEFAULT $n", "RENAME a$n TO b$n", "DROP b$n")[ $turn++ % 3 ];
    my $sql    = "SELECT repl.replicate_ddl('shop', 'ALTER TABLE account $action')";

    # It needs the synchronous masters to have had the same pushes.
    my (undef, $messages) = $hq->attempt($sql);
    return if $messages eq '';
    push @faults, "$action: $messages" if $messages !~ /ERROR:  40001/;
    push_all(@sites);
    return $hq->sql($sql);
}

sub check ($name) {
    push_all(@sites);
    is(join("\n", splice @faults),
        '', "$name: transactions reach the sites that they should, and fail only as they may");
    all_give('SELECT * FROM repl.deferred_errors', '', \@sites, "$name: nothing is parked");
    converged($TABLES, \@sites, "$name: the tables are equal");

    my $balances = join ',', map { $balance{$_} // 0 } 1 .. 10;
    all_give('SELECT array_agg(n ORDER BY id) FROM account',
        "{$balances}", \@sites, "$name: totals are exact");
    $hq->gives('SELECT sum(n) FROM entry', sum0(values %balance), "$name: ... and so are entries");
    return;
}

mode_step($sites[1]);
my $steps = test_length(400);
for my $step (1 .. $steps) {
    my $site = pick(@sites);
    my $kind = weighted(
        write  => 500,
        push   => 420,
        rush   => 15,
        cut    => 25,
        mode   => 15,
        ddl    => 10,
        purge  => 10,
        resync => 5
    );

    if ($kind eq 'write') { check_reach($step, $site, scalar write_step($step, '40001', $site)); }
    elsif ($kind eq 'push')  { push_step($step, $site); }
    elsif ($kind eq 'rush')  { write_step($step, '40P01', @sites); }
    elsif ($kind eq 'cut')   { cut_step($step, $site); }
    elsif ($kind eq 'mode')  { mode_step(pick(others($hq))); }
    elsif ($kind eq 'ddl')   { ddl_step(); }
    elsif ($kind eq 'purge') { $site->sql('SELECT repl.purge()'); }
    else { $site->sql("SELECT repl.resync('shop', '@{[ name_of(pick(others($site))) ]}')"); }
    check("step $step") if $step % 200 == 0 || $step == $steps;
}

note explain \%happened;
cmp_ok($happened{'synchronous commits'} // 0, '>', $steps / 20, 'there were synchronous commits');
cmp_ok(sum0(everywhere('SELECT count(*) FROM repl.conflicts', @sites)),
    '>', 0, 'there were conflicts');

done_testing();
