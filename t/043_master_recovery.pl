# Queues, positions and parked transactions through restores, copies, failover and pg_upgrade.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplCopies qw(spare_server restore template_copy promote upgrade);
use ReplMasters;
use ReplScenario;
use ReplTest;
use Test::More;

my $spare = spare_server();
$spare->sql("CREATE ROLE keeper LOGIN PASSWORD '$PASSWORD'");

# A change that is applied twice, or not at all, shows in the total or in the calls.
sub shop (@sites) {
    my $hq = $sites[0];
    everywhere(
        q{CREATE TABLE heard (id int); CREATE PROCEDURE hear(int) LANGUAGE sql AS 'INSERT INTO heard VALUES ($1)'},
        @sites
    );
    $hq->sql(
        q{CREATE TABLE total (gone int, id int PRIMARY KEY, n int); INSERT INTO total VALUES (0, 1, 0);
          ALTER TABLE total DROP gone; CREATE TABLE entry (id serial PRIMARY KEY, note text);
          CREATE TABLE latest (id int PRIMARY KEY, entry int); INSERT INTO latest VALUES (1, 0)}
    );
    master_group('shop', 'total, entry, latest', @sites);
    return $hq->sql(
        q{SELECT repl.add_resolution('total', 'additive', columns => 'n'), repl.add_resolution('latest', 'latest_change')}
    );
}

sub change (@sites) {
    return everywhere(
        q{BEGIN; INSERT INTO entry DEFAULT VALUES; UPDATE total SET n = n + 1; UPDATE latest SET entry = lastval(); COMMIT},
        @sites
    );
}

sub exact ($sites, $changes, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    settled('total, entry, latest', $sites, $name);
    return $sites->[0]->gives(
        'SELECT n, (SELECT count(*) FROM entry) FROM total',
        "$changes|$changes",
        '... with each change once'
    );
}

sub as_site ($session, $name) {
    my $site = $session->another(role => 'keeper', name => $name);
    $session->disconnect;
    return $site;
}

# Leaves east with a parked transaction, and both ends with unpushed ones.
sub backlog ($hq, $east) {
    change($hq, $east);
    push_all($hq, $east);
    $east->sql('ALTER TABLE heard ADD CONSTRAINT picky CHECK (id > 0)');
    $hq->sql(q{SELECT repl.defer_call('east', 'hear', 0)});
    push_to($hq, $east);
    change($hq, $east, $east);
    $east->sql(q{SELECT repl.defer_call('hq', 'hear', 1)});
    return;
}

sub backlog_arrives ($hq, $east) {
    $east->gives('SELECT origin, sqlstate, arguments FROM repl.deferred_errors',
        'hq|23514|[0]', 'the parked transaction is there');
    $east->gives('ALTER TABLE heard DROP CONSTRAINT picky; SELECT repl.retry_error()',
        1, '... and can be retried');
    exact([ $hq, $east ], 5, 'the unpushed transactions arrive');
    is(join(' ', everywhere('TABLE heard', $hq, $east)), '1 0', '... calls too');
    change($hq, $east);
    return exact([ $hq, $east ], 7, 'and so do new ones');
}

my %copies = (
    'a restored dump' =>
      sub ($hq, $east) { restore($east, $spare, 'serial', '--single-transaction') },
    'a parallel restore' => sub ($hq, $east) { restore($east, $spare, 'parallel', '--jobs=3') },
    'a template copy'    => sub ($hq, $east) {
        template_copy($east, $east->another(db => 'postgres'), 'twin', $hq);
    }
);
for my $kind (sort keys %copies) {
    scenario $kind => sub ($hq, $east) {
        shop($hq, $east);
        backlog($hq, $east);
        my $copy = as_site($copies{$kind}->($hq, $east), 'east');

        is(pending($copy, $hq) - pending($east, $hq), 0, 'the copy has the queue');
        $copy->fails(
            q{SELECT repl.push('hq')},
            qr/55000(?s:.*)claim_site/,
            '... and does not push it'
        );
        is(push_to($east, $hq, 1), '1|0', 'the original still does');

        $copy->sql('SELECT repl.claim_site()');
        relink($copy, $hq);
        backlog_arrives($hq, $copy);
        $copy->fails(
            'ALTER TABLE total ADD x int',
            qr/replicate_ddl/,
            'its tables are still guarded'
        );

        change($east);
        $east->fails(q{SELECT repl.push('hq')}, qr/55000/, 'the original is refused');
        relink($east, $hq);
        change($hq);
        $hq->fails(q{SELECT repl.push('east')}, qr/55000/, '... as a destination too');
        relink($copy, $hq);
        exact([ $hq, $copy ], 8, '... and the copy goes on');
        $copy->disconnect;
      },
      sites => 2;
}

scenario 'a dump that is out of date' => sub ($hq, $east) {
    shop($hq, $east);
    change($hq, $east);
    push_all($hq, $east);
    my $copy = as_site(restore($east, $spare, 'old'), 'east');
    change($hq, $east);
    push_all($hq, $east);

    $copy->sql('SELECT repl.claim_site()');
    relink($copy, $hq);
    change($hq);
    $hq->fails(q{SELECT repl.push('east')}, qr/55000/, 'it has lost what it received');
    $copy->sql(q{INSERT INTO latest VALUES (2, 0)});
    $copy->fails(q{SELECT repl.push('hq')}, qr/55000/, '... and what it sent');
    warns(
        $hq,      q{SELECT repl.resync('shop', 'east')},
        qr/east/, 'resync warns of what it cannot push'
    );
    change($hq, $copy);
    exact([ $hq, $copy ], 7, '... and mends the rest, sequences included');
  },
  sites => 2;

scenario 'both ends are restored' => sub ($hq, $east) {
    shop($hq, $east);
    backlog($hq, $east);
    $hq->sql(q{SELECT repl.replicate_ddl('shop', 'ALTER TABLE entry RENAME note TO remark')});
    my @copies = map { as_site(restore($_, $spare, name_of($_)), name_of($_)) } $hq, $east;
    relink($copies[$_], $copies[ 1 - $_ ]) for 0, 1;
    everywhere('SELECT repl.claim_site()', @copies);
    backlog_arrives(@copies);
  },
  sites => 2;

# What follows replaces servers, so it has sites of its own.
my @sites = my ($hq, $east, $west) =
  server_sites([qw(one two three)], conf => ['statement_timeout = 20s']);
shop(@sites);

sub fail_over ($site, $name, $lost = undef) {
    my $standby = standby($site, $name);
    change(@sites);
    push_all(@sites);
    change(@sites);
    promote($site, $standby, $lost);
    return relink($site, grep { $_ != $site } @sites);
}

fail_over($east, 'intact');
change(@sites);
exact(\@sites, 9, 'a promoted standby carries on');

fail_over($east, 'unsent', sub { change($east) for 1 .. 3 });
change(@sites);
exact(\@sites, 18, '... also having lost what it never sent');

fail_over($east, 'sent', sub { change($east); push_to($east, $_) for $hq, $west });
$east->sql('SELECT txid_current();' x 20 . 'INSERT INTO latest VALUES (2, 0)');
$east->fails(
    q{SELECT repl.push('one')},
    qr/55000(?s:.*)resync/,
    'a site that has lost what it sent stops'
);
warns($hq, q{SELECT repl.resync('shop', 'two')}, qr/two/, 'resync warns of what it cannot push');
change(@sites);
exact(\@sites, 28, '... and mends it');

fail_over($east, 'received',
    sub { change($hq); push_to($hq, $east); $hq->sql('SELECT repl.purge()') });
change($hq);
$hq->fails(q{SELECT repl.push('two')},
    qr/55000/, 'a site that has lost what it received is not pushed to');
$hq->sql(q{SELECT repl.resync('shop', 'two')});
change(@sites);
exact(\@sites, 39, 'resync mends it, and keeps its own transactions');

$east->sql('ALTER TABLE heard ADD CONSTRAINT picky CHECK (id > 0)');
$hq->sql(q{SELECT repl.defer_call('two', 'hear', 0)});
change(@sites, $east);
push_to($hq, $east);
push_to($east, $hq, 1);
relink(upgrade($east), $hq, $west);
$east->gives('ALTER TABLE heard DROP CONSTRAINT picky; SELECT repl.retry_error()',
    1, 'a parked transaction survives pg_upgrade');
change(@sites);
exact(\@sites, 46, '... and so do queues, and a push that stopped midway');

done_testing();
