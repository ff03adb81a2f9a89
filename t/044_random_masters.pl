# Three masters under random writes, calls, DDL, partial pushes, cut connections and crashes.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use List::Util qw(sum0);
use ReplMasters;
use ReplRelay;
use ReplTest;
use Test::More;
use Time::HiRes qw(sleep);

seed();
my @sites = server_sites([qw(hq east west)],
    conf => [ 'statement_timeout = 60s', 'maintenance_work_mem = 1MB' ]);
my $hq = $sites[0];

sub others ($site) {
    return grep { $_ != $site } @sites;
}

everywhere(
    q{CREATE TABLE heard (id int); CREATE PROCEDURE hear(int) LANGUAGE sql AS 'INSERT INTO heard VALUES ($1)'},
    @sites
);

# Only the site that holds a baton writes it, so a change that comes too early is parked.
$hq->sql(
    q{CREATE TABLE latest (id int PRIMARY KEY, n int, note text); ALTER TABLE latest ALTER note SET STORAGE external;
      CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE);
      CREATE TABLE account (id int PRIMARY KEY, n bigint); INSERT INTO account SELECT generate_series(1, 10), 0;
      CREATE TABLE entry (id bigserial PRIMARY KEY, account int REFERENCES account, n int);
      CREATE TABLE baton (id int PRIMARY KEY, holder text, passes int);
      INSERT INTO baton SELECT generate_series(1, 12), 'hq', 0}
);
my $TABLES = 'latest, seat, account, entry, baton';
master_group('shop', $TABLES, @sites);
$hq->sql(
    q{SELECT repl.add_resolution('latest', 'latest_change'), repl.add_resolution('seat', 'latest_change'),
             repl.add_resolution('account', 'additive', columns => 'n')}
);

my %relay = map { name_of($_) => ReplRelay->new($_) } @sites;
for my $site (@sites) {
    $relay{ name_of($_) }->carry($site, name_of($_), $KEEPER) for others($site);
}

# What committed transactions have done: calls by destination, and deposits by account.
my (%calls, %balance, %happened);
my $serial = 0;

# Returns a statement, and what to record if it commits.
sub random_write ($site) {
    my ($i, $j, $n) = map { 1 + int rand $_ } 20, 20, 1000;
    my $kind = weighted(latest => 5, seat => 2, deposit => 4, baton => 3, call => 2);

    if ($kind eq 'deposit') {
        my ($account, $entries) = (1 + $i % 10, chance(0.02) ? 300 : 1);
        return "UPDATE account SET n = n + $n * $entries WHERE id = $account;
                INSERT INTO entry (account, n) SELECT $account, $n FROM generate_series(1, $entries)",
          sub { $balance{$account} += $n * $entries };
    }
    if ($kind eq 'call') {
        my ($id, @to) =
          (++$serial, map { name_of($_) } chance(0.5) ? others($site) : pick(others($site)));
        return "SELECT repl.defer_call('@{[ join ', ', @to ]}', 'hear', $id)",
          sub { push @{ $calls{$_} }, $id for @to };
    }
    if ($kind eq 'baton') {
        return "UPDATE baton SET holder = '@{[ name_of(pick(@sites)) ]}', passes = passes + 1
                WHERE holder = '@{[ name_of($site) ]}' AND id % 4 = $i % 4";
    }
    if ($kind eq 'seat') {
        return pick(
            "INSERT INTO seat VALUES ($i, $j) ON CONFLICT DO NOTHING",
            "UPDATE seat SET place = $j WHERE id = $i AND $j NOT IN (SELECT place FROM seat)",
            "DELETE FROM seat WHERE id = $i"
        );
    }

    # This one is sent in pieces.
    return "UPDATE latest SET note = repeat('x', 300000); UPDATE latest SET note = '$n'"
      if chance(0.005);

    my $note = pick('NULL', "'$n'", "repeat('$n', 1500)");
    return pick(
        "INSERT INTO latest VALUES ($i, $n, $note) ON CONFLICT (id) DO UPDATE SET n = $n",
        "INSERT INTO latest SELECT g, $n FROM generate_series($i, $i + 3) g ON CONFLICT DO NOTHING",
        "UPDATE latest SET n = n + 1 WHERE id BETWEEN $i AND $i + 4",
        "UPDATE latest SET note = $note WHERE id = $i",
        "UPDATE latest SET id = $j WHERE id = $i AND $j NOT IN (SELECT id FROM latest)",
        "DELETE FROM latest WHERE id IN ($i, $j)",
        chance(0.05) ? 'TRUNCATE latest' : ()
    );
}

sub write_step ($site) {
    my (@statements, @records);
    for (0 .. rand 4) {
        my ($sql, @record) = random_write($site);
        my $undone = chance(0.1);
        push @statements, $undone ? "SAVEPOINT s; $sql; ROLLBACK TO s" : $sql;
        push @records,    @record unless $undone;
    }
    my $end =
      weighted(COMMIT => 17, ROLLBACK => 2, q{PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'} => 1);
    $site->sql(join ';', 'BEGIN', @statements, $end);
    $_->() for $end eq 'ROLLBACK' ? () : @records;
    return;
}

# A call whose transaction stays open while others commit and are pushed.
my %late;

sub late_step ($site) {
    my $name = name_of($site);
    if (my $late = delete $late{$name}) {
        $site->sql(q{COMMIT PREPARED 'late'});
        push @{ $calls{ $late->{to} } }, $late->{id};
        return;
    }
    my $late = $late{$name} = { id => ++$serial, to => name_of(pick(others($site))) };
    $site->sql(
        "BEGIN; SELECT repl.defer_call('$late->{to}', 'hear', $late->{id}); PREPARE TRANSACTION 'late'"
    );
    return;
}

sub push_sql ($destination) {
    return sprintf q{SELECT errors FROM repl.push('%s', max_transactions => %s, parallelism => %s)},
      name_of($destination), pick('NULL', 'NULL', 1, 2, 1 + int rand 20), pick('NULL', 1, 2, 4);
}

my @faults;

# A push that is disturbed may fail, but only for the loss of its connection.
sub outcome ($step, $disturbed, $errors, $messages) {
    $messages =~ s/^.*WARNING:  57P01.*\nLOCATION.*\n?//mg if $disturbed;
    return                              if $errors eq '0' && $messages eq '';
    return $happened{'failed pushes'}++ if $disturbed     && $messages =~ /ERROR:  (?:08|57P0)/;
    return push @faults, "step $step: $errors $messages";
}

sub cut_step ($step, $site, $destination) {
    my $relay = $relay{ name_of($destination) };
    $relay->cut_after(int 2**rand pick(12, 14, 14, 23), pick(qw(to from)));
    outcome($step, 1, $site->attempt(push_sql($destination)));
    return $relay->spare;
}

# Either end stops in mid-push.
sub crash_step ($step, $site, $destination) {
    my $victim = pick($site, $destination);
    write_step($site) for 1 .. 10;
    $site->start(push_sql($destination));
    sleep rand 0.02;
    $victim->restart('immediate');
    outcome($step, 1, $site->finish) if $victim != $site;
    return $happened{crashes}++;
}

# All sites push at once, to destinations that may be pushing too.
sub rush_step ($step) {
    $_->start(push_sql(pick(others($_)))) for @sites;
    outcome($step, 0, $_->finish) for @sites;
    return;
}

# A column comes, is renamed and goes, while changes are under way.
sub ddl_step () {
    state $turn = 0;
    my $n      = int($turn / 6);
    my $table  = (qw(latest account))[ $turn % 2 ];
    my $action = ("ADD a$n int DEFAULT $n", "RENAME a$n TO b$n", "DROP b$n")[ ($turn >> 1) % 3 ];
    $turn++;
    return $hq->sql("SELECT repl.replicate_ddl('shop', 'ALTER TABLE $table $action')");
}

sub check ($name) {
    late_step($_) for grep { $late{ name_of($_) } } @sites;
    push_all(@sites);
    is(join("\n", splice @faults), '', "$name: pushes fail only when disturbed");
    all_give('SELECT * FROM repl.deferred_errors', '', \@sites, "$name: nothing is parked");
    converged($TABLES, \@sites, "$name: the tables are equal");

    my $balances = join ',', map { $balance{$_} // 0 } 1 .. 10;
    all_give('SELECT array_agg(n ORDER BY id) FROM account',
        "{$balances}", \@sites, "$name: totals are exact");
    $hq->gives('SELECT sum(n) FROM entry', sum0(values %balance), "$name: ... and so are entries");
    for my $site (@sites) {
        $site->gives(
            q{SELECT string_agg(id::text, ' ' ORDER BY id) FROM heard},
            join(' ', sort { $a <=> $b } @{ $calls{ name_of($site) } }),
            "$name: each call has run once at " . name_of($site)
        );
    }
    return;
}

my $steps = test_length(1500);
for my $step (1 .. $steps) {
    my $site        = pick(@sites);
    my $destination = pick(others($site));
    my $kind        = weighted(
        write  => 700,
        push   => 150,
        cut    => 90,
        rush   => 25,
        late   => 15,
        purge  => 10,
        crash  => 10,
        ddl    => 10,
        resync => 5
    );

    if    ($kind eq 'write') { write_step($site); }
    elsif ($kind eq 'push')  { outcome($step, 0, $site->attempt(push_sql($destination))); }
    elsif ($kind eq 'cut')   { cut_step($step, $site, $destination); }
    elsif ($kind eq 'rush')  { rush_step($step); }
    elsif ($kind eq 'late')  { late_step($site); }
    elsif ($kind eq 'purge') { $site->sql('SELECT repl.purge()'); }
    elsif ($kind eq 'ddl')   { ddl_step(); }
    elsif ($kind eq 'resync') {
        $site->sql("SELECT repl.resync('shop', '@{[ name_of($destination) ]}')");
    }
    else { crash_step($step, $site, $destination); }
    check("step $step") if $step % 500 == 0 || $step == $steps;
}

cmp_ok(sum0(map { $_->cuts } values %relay), '>', 0, 'connections were cut');
cmp_ok($happened{$_} // 0, '>', 0, "there were $_") for 'crashes', 'failed pushes';
cmp_ok(sum0(everywhere('SELECT count(*) FROM repl.conflicts', @sites)),
    '>', 0, 'there were conflicts');

for (1 .. 2) { push_all(@sites); everywhere('SELECT repl.purge()', @sites); }
all_give('SELECT row_versions FROM repl.master_groups', 0, \@sites, 'row versions are purged');

done_testing();
