# Administering groups that have synchronous masters.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use List::Util qw(any uniq);
use ReplLoad;
use ReplMasters;
use ReplScenario;
use ReplTest;
use Test::More;
use Time::HiRes qw(sleep);

my $MODES = q{SELECT string_agg(site, ' ' ORDER BY site) FROM repl.masters WHERE synchronous};
my $SUM   = 'SELECT sum(n) FROM t';

# Gives the statements that put t's triggers back as they are.
my $ENABLE_TRIGGERS = q{
    SELECT format('ALTER TABLE t ENABLE %s TRIGGER %I;', CASE tgenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, tgname)
    FROM pg_trigger WHERE tgrelid = 't'::regclass};

# $modes has a value for each site but the first.
sub shop ($modes, $hq, @others) {
    $hq->sql(
        'CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 10), 0'
    );
    master_group('shop', 't', $hq);
    $hq->sql(join_sql($others[$_], $modes->[$_])) for keys @$modes;
    return;
}

sub bump ($id)    { return "UPDATE t SET n = n + 1 WHERE id = $id;"; }
sub ddl  ($sql)   { return sprintf q{SELECT repl.replicate_ddl('shop', %s);}, literal($sql); }
sub sums (@sites) { return join ' ', everywhere($SUM, @sites); }

sub bump_everywhere (@sites) {
    $sites[$_]->sql(bump($_ + 1)) for keys @sites;
    return;
}

# Calls $action for as long as clients write at each site.  Returns how many of their transactions committed.
sub under_load ($sites, $allowed, $name, $action) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @loads = map { ReplLoad->new($sites->[$_], (bump($_ + 1) . 'SELECT pg_sleep(0.005)') x 80) }
      keys @$sites;
    my $start = $sites->[0]->sql($SUM);
    $sites->[0]->eventually("SELECT sum(n) > $start FROM t", 't', 'the writers are under way');
    do { $action->(); sleep 0.05 } while any { $_->running } @loads;

    my ($commits, @errors) = (0);
    for my $load (@loads) {
        my @outcomes = $load->finish;
        $commits += grep { $_ eq '00000' } @outcomes;
        push @errors,
          map { $load->error($_) } uniq grep { $_ ne '00000' && $_ ne $allowed } @outcomes;
    }
    is(join("\n", @errors), '', $name);
    return $commits;
}

scenario 'changing modes' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop([qw(false false)], @sites);
    all_give($MODES, '', \@sites, 'masters are asynchronous by default');

    $hq->fails("SELECT repl.alter_master($_->[1])", qr/$_->[0]/, "refused: $_->[1]")
      for [ 42704, q{'nowhere', 'east', true} ], [ 42704, q{'shop', 'nowhere', true} ],
      [ 22004, q{'shop', NULL, true} ], [ 22004, q{'shop', 'east', NULL} ];
    $east->fails(mode_sql($west, 'true'), qr/55000/, '... and away from the definition site');
    $hq->another->sql(q{CREATE ROLE rival; SELECT repl.grant_access('rival', 'admin')});
    $hq->another(role => 'rival')
      ->fails(mode_sql($east, 'true'), qr/42501/, q{... and in another's group});

    bump_everywhere(@sites);
    $hq->sql('BEGIN;' . mode_sql($east, 'true'));
    $_->fails(
        "SET lock_timeout = '100ms';" . bump(9) . 'RESET lock_timeout',
        qr/55000|55P03/,
        'the group takes no writes until the commit'
    ) for $east, $west;
    $hq->sql('ROLLBACK');
    all_give($MODES, '', \@sites, 'a change of mode is rolled back');
    bump_everywhere(@sites);

    $hq->sql(mode_sql($east, 'true')) for 1, 2;
    all_give(
        "$MODES; $SUM; SELECT status FROM repl.master_groups",
        "east hq\n6\n" . 'normal',
        \@sites, 'a change to synchronous delivers what was queued'
    );
    bump_everywhere(@sites);
    is(sums(@sites), '8 8 7', '... and takes effect');

    $hq->sql(mode_sql($west, 'true'));
    bump_everywhere(@sites);
    is(sums(@sites), '12 12 12', 'a third synchronous master');

    $hq->sql(mode_sql($east, 'false'));
    all_give($MODES, 'hq west', \@sites, 'a change back');
    bump_everywhere(@sites);
    is(sums(@sites), '14 13 14', '... takes effect');
    settled('t', \@sites, '... and pushes go on');

    $hq->fails(
        'BEGIN;' . bump(1) . mode_sql($west, 'false') . '; ROLLBACK',
        qr/25001/,
        'not after a write of its own transaction'
    );
    $hq->sql('BEGIN;' . mode_sql($west, 'false') . ';' . bump(1) . 'COMMIT');
    settled('t', \@sites, 'a write after a change to asynchronous');
    $hq->sql('BEGIN;' . mode_sql($west, 'true') . ';' . bump(1) . 'COMMIT');
    is(sums(@sites), '17 16 17', '... and after one to synchronous');
    $hq->sql(mode_sql($west, 'false'));
    settled('t', \@sites, '... and the sites agree');

    my $sum = $hq->sql($SUM);
    my %mode;
    $sum += under_load(
        \@sites,
        55000,
        'modes change under load',
        sub {
            state $turn = 0;
            my $site = ($east, $west)[ $turn++ % 2 ];
            $hq->sql(mode_sql($site, ($mode{$site} ^= 1) ? 'true' : 'false'));
        }
    );
    settled('t', \@sites, '... and the sites agree');
    $hq->gives($SUM, $sum, '... on each committed change, once');
};

scenario 'a master that is down' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop([qw(true true)], @sites);
    bump_everywhere(@sites);
    $west->node->stop('immediate');
    $_->fails(bump(1), qr/08\w+.*"west"/s, 'stops writes at ' . name_of($_)) for $hq, $east;
    is(sums($hq, $east), '3 3', '... which can be read');

    unlike(($hq->attempt(mode_sql($west, 'false')))[1],
        qr/ERROR/, 'it is made asynchronous meanwhile');
    bump_everywhere($hq, $east);
    is(sums($hq, $east), '5 5', '... and the others write again');
    $hq->fails(mode_sql($west, 'true'), qr/"west"/, 'it cannot be made synchronous');
    bump_everywhere($hq, $east);

    # It has not heard of the change, and must not write on top of rows that are out of date.
    $west->node->start;
    $west->reconnect;
    my $sum = 7 + (($west->attempt(bump(3)))[1] =~ /ERROR/ ? 0 : 1);
    settled('t', \@sites, 'it catches up when it is back');
    $hq->gives($SUM, $sum, '... with each change once');
    $hq->sql(mode_sql($west, 'false'));
    all_give($MODES, 'east hq', \@sites, '... learns its mode when the call is repeated');
    $hq->sql(mode_sql($west, 'true'));
    bump_everywhere(@sites);
    all_give($SUM, $sum += 3, \@sites, '... and is synchronous again');

    $west->node->stop('immediate');
    warns($hq, q{SELECT repl.remove_master('shop', 'west')}, qr/west/, 'it is removed while down');
    bump_everywhere($hq, $east);
    all_give($SUM, $sum += 2, [ $hq, $east ], '... and the others write again');
    $west->node->start;
    $west->reconnect->attempt(bump(3));
    all_give($SUM, $sum, [ $hq, $east ], '... but it cannot write to them');

    $hq->node->stop('immediate');
    $east->attempt(q{SELECT repl.move_definition_site('shop', 'east');} . mode_sql($hq, 'false'));
    $east->gives(bump(2) . $SUM, $sum + 1, 'the last master takes over from the definition site');
};

scenario 'masters that join and leave' => sub (@sites) {
    my ($hq, $east, $west, $south) = @sites;
    shop([], $hq);
    my $once = sub ($sql) {
        my @left = $sql;
        sub { $hq->sql($_) for splice @left }
    };

    my $sum = under_load(
        [$hq], '',
        'writers wait while a second master joins',
        $once->(join_sql($east, 'true'))
    );
    all_give($SUM, $sum, [ $hq, $east ], '... which misses nothing');
    $sum += under_load(
        [ $hq, $east ],
        55000,
        'an asynchronous one joins',
        $once->(join_sql($west, 'false'))
    );
    $sum += under_load(
        [ $hq, $east, $west ],
        55000,
        'a third synchronous one joins',
        $once->(join_sql($south, 'true'))
    );
    settled('t', \@sites, 'the sites agree');
    all_give("$SUM; $MODES", "$sum\neast hq south", \@sites, '... on each committed change, once');

    $south->sql(bump(4));
    is(sums(@sites), join(' ', map { $sum + $_ } 1, 1, 0, 1), 'the newcomer writes synchronously');

    $sum++;
    $hq->sql(q{SELECT repl.remove_master('shop', 'east')});
    $hq->sql(bump(1));
    is(
        sums($hq, $east, $south),
        join(' ', map { $sum + $_ } 1, 0, 1),
        'a removed master gets no more'
    );
    $hq->sql(q{SELECT repl.move_definition_site('shop', 'south')});
    $south->sql(mode_sql($west, 'true'));
    $west->sql(bump(1));
    all_give($SUM, $sum += 2, [ $hq, $west, $south ], 'another definition site changes a mode');

    $south->sql(q{SELECT repl.suspend('shop')});
    $west->fails(bump(1), qr/55000/, 'suspend');
    $south->sql(mode_sql($west, $_)) for qw(false true);
    $west->fails(bump(1), qr/55000/, '... outlasts a change of mode');
    $south->sql(q{SELECT repl.resume('shop');}
          . bump(1)
          . q{SELECT repl.drop_master_group('shop');}
          . bump(1));
    is(
        sums($hq, $west, $south),
        join(' ', map { $sum + $_ } 1, 1, 2),
        'resume, and drop_master_group'
    );
  },
  sites => 4;

scenario 'resync, and a master that is lost' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop([qw(true false)], @sites);

    for my $case ([ $hq, $east ], [ $east, $west ], [ $west, $east ]) {
        my ($source, $astray) = @$case;
        my $root = $astray->another;
        $root->sql(
            q{BEGIN; SET LOCAL repl.allow_local_ddl = on; ALTER TABLE t DISABLE TRIGGER ALL; UPDATE t SET n = 77 WHERE id = 9;}
              . $root->sql($ENABLE_TRIGGERS)
              . 'COMMIT');
        $hq->fails(bump(9), qr/27000/, 'a synchronous master whose row differs stops a write')
          if $astray == $east;
        bump_everywhere(@sites) for 1, 2;
        $source->sql("SELECT repl.resync('shop', '@{[ name_of($astray) ]}')");
        bump_everywhere(@sites);
        settled('t', \@sites, name_of($source) . ' mends ' . name_of($astray));
    }
    $hq->gives($SUM, 27, '... and nothing is lost');

    # Only east could have pushed its transaction to west, and hq's next one builds on it.
    $_->sql(bump(1)) for $east, $hq;
    $east->node->stop('immediate');
    warns(
        $hq,      q{SELECT repl.remove_master('shop', 'east')},
        qr/east/, 'a synchronous master is gone for good'
    );
    $hq->sql(q{SELECT repl.resync('shop', 'west');} . bump(1));
    settled('t', [ $hq, $west ], '... and resync brings its last changes to the asynchronous one');
    $west->gives($SUM, 30, '... once');
};

scenario 'DDL, tables and procedures' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    my $pair = [ $hq, $east ];
    shop([qw(true false)], @sites);

    $west->sql(bump(3));
    $hq->sql('BEGIN;'
          . bump(1)
          . ddl('ALTER TABLE t ADD note text')
          . q{UPDATE t SET note = 'a' WHERE id = 1; COMMIT});
    $east->gives(
        'SELECT n, note FROM t WHERE id = 1',
        '1|a',
        'DDL is applied in its place in the transaction'
    );
    $east->sql(q{UPDATE t SET note = 'b' WHERE id = 2});
    settled('t', \@sites, '... and is pushed to the asynchronous master');

    $east->sql('CREATE VIEW obstacle AS SELECT note FROM t');
    $hq->fails(ddl('ALTER TABLE t DROP note'), qr/2BP01/, 'DDL fails at the other site');
    $hq->gives('SELECT count(note) FROM t', 2, '... and so here');
    $east->sql('DROP VIEW obstacle');

    $hq->sql(
        'BEGIN; CREATE TABLE u (id serial PRIMARY KEY, t int REFERENCES t); INSERT INTO u (t) VALUES (1);'
          . q{SELECT repl.add_table('shop', 'u'); INSERT INTO u (t) VALUES (2); COMMIT});
    $east->sql('INSERT INTO u (t) VALUES (3)');
    all_give('SELECT sum(t) FROM u', 6, $pair, 'add_table, between writes of its own transaction');
    settled('t, u', \@sites, '... and pushes');
    $hq->sql(q{SELECT repl.remove_table('shop', 'u'); DELETE FROM u});
    $east->gives('SELECT count(*) FROM u', 3, 'remove_table');

    $hq->sql(
        q{CREATE PROCEDURE raise(amount int) LANGUAGE sql AS 'UPDATE t SET n = n + amount';
               SELECT repl.add_procedure('shop', 'raise')}
    );
    $east->sql('BEGIN;' . bump(1) . 'CALL raise(1);' . bump(1) . 'COMMIT');
    is(sums(@sites), '14 14 2', 'a procedure runs at the other synchronous master');
    $hq->sql('ALTER TABLE t ADD CONSTRAINT picky CHECK (n < 100)');
    $east->fails('CALL raise(100)', qr/23514/, '... or fails the call');
    settled('t', \@sites, '... and is pushed to the asynchronous one');
    $hq->gives($SUM, 14, '... once');

    $east->sql('CREATE TABLE v (id int PRIMARY KEY)');
    master_group('other', 'v', $east);
    $east->sql("SELECT repl.add_master('other', '$_', synchronous => true)") for qw(hq west);
    $hq->sql('BEGIN; INSERT INTO v VALUES (1);' . bump(1) . 'COMMIT');
    is(
        join(' ', everywhere('SELECT sum(n), (TABLE v) FROM t', @sites)),
        '15|1 15|1 14|1',
        'a transaction in two groups follows the modes of each'
    );
    settled('t, v', \@sites, '... and the rest is pushed');
};

scenario 'add_object of a synonym' => sub (@sites) {
    my ($hq, $east, $west, $south) = @sites;
    shop(['true'], $hq, $east);
    $south->sql(
        q{CREATE TABLE price (id int PRIMARY KEY, amount int DEFAULT 7); INSERT INTO price VALUES (1, 5);
                  CREATE FUNCTION tax(int) RETURNS int LANGUAGE sql RETURN $1 * 2}
    );
    for my $synonym ([ prices => 'price@south' ], [ duty => 'tax@south' ], [ alias => 't' ]) {
        $hq->sql(
            "SELECT repl.create_synonym('$synonym->[0]', '$synonym->[1]'); SELECT repl.add_object('shop', '$synonym->[0]')"
        );
    }
    $hq->sql(join_sql($west, 'false'));

    my $masters = [ $hq, $east, $west ];
    my $list    = 'SELECT synonym, kind, target, link FROM repl.synonyms ORDER BY synonym::text';
    all_give($list, $hq->sql($list), $masters, 'present and later masters get the synonyms');
    all_give('SELECT duty(amount), (SELECT count(*) FROM alias) FROM prices',
        '10|10', $masters, '... which work');
    $east->sql('BEGIN; INSERT INTO prices (id) VALUES (2); UPDATE alias SET n = 1; COMMIT');
    $hq->gives("$SUM; SELECT amount FROM prices WHERE id = 2", "10\n7", '... for writes too');
  },
  sites => 4;

done_testing();
