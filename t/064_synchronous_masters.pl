# Transactions at synchronous masters: they are applied at all of them or at none.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use List::Util qw(uniq);
use ReplCopies qw(template_copy);
use ReplLoad;
use ReplMasters;
use ReplRelay qw($PREPARE $COMMIT_PREPARED);
use ReplScenario;
use ReplTest;
use ReplTypes qw($TYPE_SCHEMA $TYPE_COLUMNS @COLUMN_NAMES $SET_HOSTILE typed_row);
use Test::More;

my $TABLE =
  'CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 10), 0';
my $TOTAL = 'SELECT count(*), sum(n) FROM t';

sub group ($tables, $hq, @others) {
    master_group('shop', $tables, $hq);
    $hq->sql(join_sql($_, 'true')) for @others;
    return;
}

sub shop ($hq, @others) {
    $hq->sql($TABLE);
    return group('t', $hq, @others);
}

sub bump ($id, $amount = 1) { return "UPDATE t SET n = n + $amount WHERE id = $id;"; }

# Checks that the sites have nothing to push to one another, and that pushing changes nothing.
sub nothing_to_push ($sites, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my @totals  = everywhere($TOTAL, @$sites);
    my $pending = pending(@$sites);
    my $parked  = push_all(@$sites);
    return is_deeply([ $pending, $parked, everywhere($TOTAL, @$sites) ], [ 0, 0, @totals ], $name);
}

scenario 'everywhere or nowhere' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    all_give('SELECT count(*) FROM repl.masters WHERE synchronous',
        3, \@sites, 'all know the modes');

    for my $case (
        [ '11|5',  'INSERT INTO t VALUES (11, 5)' ],
        [ '11|16', 'UPDATE t SET n = n + 1' ],
        [ '10|10', 'DELETE FROM t WHERE id = 11' ],
        [ '10|10', 'UPDATE t SET id = -id WHERE id > 5' ],
        [ '10|10', 'BEGIN; DELETE FROM t; ROLLBACK' ],
        [ '10|13', 'BEGIN;' . bump(1) x 3 . 'COMMIT' ],
        [
            '10|18',
            'BEGIN;'
              . bump(1)
              . 'SAVEPOINT a; DELETE FROM t; ROLLBACK TO a; SAVEPOINT b;'
              . bump(2, 4)
              . 'RELEASE b; COMMIT'
        ],
        [ '10|18', 'BEGIN; SAVEPOINT a; DELETE FROM t; ROLLBACK TO a; COMMIT' ],
        [
            '10|20',
            'DO $$BEGIN FOR i IN 1..4 LOOP BEGIN '
              . bump('i')
              . 'PERFORM 1 / (i % 2); EXCEPTION WHEN division_by_zero THEN END; END LOOP; END$$'
        ],
        [
            '10|22',
            'DO $$BEGIN ' . bump(1) . 'COMMIT;' . bump(1) . 'ROLLBACK;' . bump(1) . 'END$$'
        ],
        [ '10|23', 'BEGIN ISOLATION LEVEL REPEATABLE READ;' . bump(1) . 'COMMIT' ],
        [ '10|24', 'BEGIN ISOLATION LEVEL SERIALIZABLE;' . bump(1) . 'COMMIT' ],
        [ '10|0',  'BEGIN; TRUNCATE t; INSERT INTO t SELECT generate_series(1, 10), 0; COMMIT' ]
      )
    {
        state $turn = 0;
        my ($total, $sql) = @$case;
        $sites[ $turn++ % @sites ]->sql($sql);
        all_give($TOTAL, $total, \@sites, $sql);
    }
    converged('t', \@sites, 'the rows are equal');
    nothing_to_push(\@sites, 'nothing is left to push');

    for my $picky (@sites) {
        $picky->sql('ALTER TABLE t ADD CONSTRAINT picky CHECK (n < 100)');
        $east->fails(
            'BEGIN;' . bump(1) . bump(2, 100) . 'COMMIT',
            qr/23514/,
            'a constraint fails at ' . name_of($picky)
        );
        $picky->sql('ALTER TABLE t DROP CONSTRAINT picky');
    }
    $hq->fails(
        'BEGIN;' . bump(1) . q{PREPARE TRANSACTION 'p'},
        qr/0A000/,
        'a writer cannot be prepared'
    );
    $hq->fails(
            'BEGIN;'
          . bump(1)
          . 'CREATE TEMP TABLE a (id int PRIMARY KEY) ON COMMIT DELETE ROWS;
                CREATE TEMP TABLE b (id int REFERENCES a); COMMIT', qr/0A000/,
        'the local commit fails last'
    );
    all_give("$TOTAL; TABLE repl.deferred_errors; TABLE pg_prepared_xacts",
        '10|0', \@sites, 'those left no trace');

    $hq->another->sql('CREATE ROLE clerk; GRANT SELECT, UPDATE ON t TO clerk');
    my $clerk = $hq->another(role => 'clerk');
    $clerk->sql(bump(1));
    all_give($TOTAL, '10|1', \@sites, 'a writer needs no privileges on the links');
    $clerk->fails('BEGIN;' . bump(1) . remotely('east', 'SELECT') . 'COMMIT',
        qr/42501/, '... and gains none');

    everywhere(
        q{CREATE TABLE heard (id int); CREATE PROCEDURE hear(int) LANGUAGE sql AS 'INSERT INTO heard VALUES ($1)'},
        @sites
    );
    $hq->sql('BEGIN;'
          . bump(1)
          . remotely('east', 'CALL hear(1)')
          . q{SELECT repl.defer_call('east', 'hear', 2); COMMIT});
    $east->gives("$TOTAL; TABLE heard", "10|2\n1", 'exec shares the transaction');
    push_all(@sites);
    $east->gives("$TOTAL; TABLE heard",
        "10|2\n1\n2", '... and a deferred call is pushed later, alone');

    $hq->sql(remotely('east', bump(1)));
    all_give($TOTAL, '10|3', \@sites, 'a write over a link is applied from there');
    $hq->fails('BEGIN;' . bump(1) . remotely('east', bump(2)) . 'COMMIT',
        qr/0A000/, '... unless this site writes too');

    $east->sql(q{CREATE PROCEDURE bump() LANGUAGE sql AS 'UPDATE t SET n = n + 1 WHERE id = 1'});
    $hq->sql(q{SELECT repl.defer_call('east', 'bump');} x 2);
    is(push_to($hq, $east), '2|0', 'deferred calls write to the group');
    push_all(@sites);
    all_give($TOTAL, '10|5', \@sites, '... which is replicated from there');

    $hq->sql(sprintf q{SELECT repl.alter_link('west', %s)}, conninfo($west));
    $west->sql('GRANT INSERT, UPDATE ON t TO peer');
    $hq->fails('DELETE FROM t', qr/42501/, q{the link's user needs its privileges});
    $west->sql('GRANT DELETE ON t TO peer');
    $hq->sql('DELETE FROM t WHERE id = 10');
    all_give($TOTAL, '9|5', \@sites, '... and level peer is enough');

    $east->gives('BEGIN;' . bump(1) . 'SET TRANSACTION READ ONLY; COMMIT',
        '', 'a writer that turns read-only');
    nothing_to_push(\@sites, 'nothing is left to push');
};

scenario 'triggers, constraints and views' => sub (@sites) {
    my ($hq, $east) = @sites;
    $hq->sql(
        "$TABLE; CREATE TABLE line (id serial PRIMARY KEY, t int REFERENCES t ON DELETE CASCADE, place int UNIQUE)"
    );
    group('t, line', @sites);
    everywhere(
        q{CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO line (t) VALUES (NEW.id); RETURN NULL; END';
          CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()},
        @sites
    );
    everywhere(q{SELECT repl.create_log('t')}, @sites);
    my @views =
      map { mview($_, $_, 'instant', 'SELECT sum(n) FROM t', q{'fast', on_commit => true}) } @sites;
    my $far = mview($hq, $east, 'far', 'SELECT * FROM t@east', q{'fast'});

    $hq->sql(bump(1));
    $east->sql(bump(2));
    all_give('SELECT array_agg(t ORDER BY t) FROM line',
        '{1,2}', \@sites, 'what a deferred trigger writes is applied, once');
    $_->equal_ok('an ON COMMIT view follows both sites') for @views;
    $far->fast_ok('so does a log');

    $hq->sql('BEGIN;' . $far->refresh_sql('fast') . ';' . bump(3) . 'COMMIT');
    $far->fast_ok('a refresh and a write share a link');

    $east->sql('UPDATE line SET place = t');
    $hq->sql('BEGIN; UPDATE line SET place = -place; UPDATE line SET place = 4 + place; COMMIT');
    $east->sql('DELETE FROM t WHERE id = 1');
    all_give('SELECT t, place FROM line ORDER BY t',
        "2|2\n3|1", \@sites, 'unique values are swapped, and a deletion cascades');
  },
  sites => 2;

scenario 'types, settings and encodings' => sub (@sites) {
    my ($hq, $east) = @sites;
    $east->sql('CREATE TYPE padding AS ENUM ()');
    everywhere($TYPE_SCHEMA, @sites);
    $hq->sql("CREATE TABLE source (id int PRIMARY KEY, $TYPE_COLUMNS);"
          . join('', map { "INSERT INTO source VALUES ($_, @{[ typed_row($_) ]});" } 0 .. 6)
          . 'CREATE TABLE t (LIKE source INCLUDING ALL); CREATE TABLE word (id text PRIMARY KEY)');
    group('source, t, word', @sites);
    my @writers = map { keeper($_) } @sites;
    everywhere($SET_HOSTILE, @writers);

    my $columns = join ', ', @COLUMN_NAMES;
    $writers[0]->sql('INSERT INTO t TABLE source');
    converged('t', \@sites, 'inserted');
    $writers[1]
      ->sql("UPDATE t SET ($columns) = (SELECT $columns FROM source WHERE id = (t.id + 1) % 7)");
    converged('t', \@sites, 'updated');
    $hq->fails(q{INSERT INTO word VALUES ('ж')}, qr/22P05/,
        'a character that the other site lacks');
    all_give('TABLE word', '', \@sites, '... is written nowhere');
  },
  sites     => 2,
  encodings => [qw(UTF8 LATIN1)];

scenario 'writers of one row' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    my $added = 0;
    for my $case ([ 'update', bump(1) ], [ 'insert', 'INSERT INTO t VALUES (11, 1);' ]) {
        $_->sql("BEGIN; $case->[1]") for $hq, $east;
        $_->start('COMMIT')          for $hq, $east;
        is(join(' ', map { ($_->finish)[1] =~ /ERROR:  (\w+)/g } $hq, $east),
            '40P01', "two sites $case->[0] it, and one fails");
        all_give('SELECT sum(n) FROM t', ++$added, \@sites, '... while the other commits');
    }

    my $reader = keeper($east);
    $reader->sql('BEGIN; SELECT FROM t WHERE id = 1 FOR UPDATE');
    $hq->fails("BEGIN; SET LOCAL repl.distributed_lock_timeout = '100ms';" . bump(1) . 'COMMIT',
        qr/55P03/, 'the wait for a lock at another site is limited');
    $hq->start(bump(1));
    $east->another->backends(q{wait_event_type = 'Lock'}, 1, 'within the limit it waits');
    $reader->sql('COMMIT');
    is(($hq->finish)[1], '', '... and the write goes on');
    $added++;

    my @loads    = map  { ReplLoad->new($_, (bump(1)) x 12) } @sites;
    my @outcomes = map  { $_->finish } @loads;
    my $commits  = grep { $_ eq '00000' } @outcomes;
    is(join(' ', uniq grep { !/00000|40P01/ } @outcomes),
        '', 'three sites compete, and fail in no other way');
    cmp_ok($commits, '>=', 12, '... and make progress');
    all_give('SELECT sum(n) FROM t', $added += $commits, \@sites, '... losing no update');

    @loads = map { ReplLoad->new($sites[ $_ % 3 ], (bump(1 + $_ % 3)) x 40) } 0 .. 5;
    is(join(' ', uniq map { $_->finish } @loads),
        '00000', q{writers of their own site's rows never fail});
    all_give('SELECT sum(n) FROM t', $added + 240, \@sites, '... and lose no update');
    all_give('TABLE repl.conflicts; TABLE repl.deferred_errors',
        '', \@sites, 'there was no conflict');
    nothing_to_push(\@sites, 'nothing is left to push');
};

scenario 'beside asynchronous masters' => sub (@sites) {
    my ($hq, $east, $west, $south) = @sites;
    shop($hq, $east);
    $hq->sql(join_sql($_, 'false')) for $west, $south;
    my $totals = sub { join ' ', everywhere('SELECT sum(n) FROM t', @sites) };
    all_give(q{SELECT string_agg(site, ' ' ORDER BY site) FROM repl.masters WHERE synchronous},
        'east hq', \@sites, 'all know the modes');

    $hq->sql(bump(1));
    $east->sql(bump(1, 2));
    $west->sql(bump(2, 4));
    is($totals->(), '3 3 4 0', 'only synchronous masters have a change at once');
    push_to($east, $south);
    is($totals->(), '3 3 4 0', 'a push waits for the change that it builds on');
    settled('t', \@sites, 'all are equal after pushes');
    is($totals->(), '7 7 7 7', '... with each change once');

    $west->sql(bump(3) . 'INSERT INTO t VALUES (11, 0)');
    push_to($west, $hq);
    $hq->fails($_, qr/40001/, "the other site has yet to get a push: $_")
      for bump(3), bump(11), 'DELETE FROM t WHERE id = 3';
    $hq->gives(bump(4), '', '... which other rows do not need');
    push_to($west, $east);
    $hq->sql(bump(3) . bump(11));
    is($totals->(), '11 11 8 7', 'the writes succeed when it has');
    settled('t', \@sites, '... and reach the others');

    $west->sql(bump(5));
    push_to($west, $east);
    $hq->fails(bump(5), qr/27000|40001/, 'a conflict with a push that only the other site has');
    all_give('TABLE repl.deferred_errors', '', \@sites, '... parks nothing');
    settled('t', \@sites, '... and does no harm');

    $hq->sql(q{SELECT repl.add_resolution('t', 'additive', columns => 'n')});
    $west->sql(bump(6, 100));
    push_to($west, $east);
    $hq->sql(bump(6, 1000));
    is($totals->(), '1012 1112 112 12', 'a resolution settles it');
    $east->gives('SELECT origin, method FROM repl.conflicts', 'hq|additive', '... on record');
    settled('t', \@sites, '... and all converge');
    is($totals->(), '1112 1112 1112 1112', '... on the sum');

    $east->sql('ALTER TABLE t ADD CONSTRAINT picky CHECK (n >= 0)');
    $west->sql(bump(7, -2));
    is(push_all(@sites), 1, 'a push is parked at one synchronous master');
    $east->sql('ALTER TABLE t DROP CONSTRAINT picky; SELECT repl.retry_error()');
    is($totals->(), '1110 1110 1110 1110', '... and its retry stays there');

    # Resolving this conflict deletes a row, which is a change of the receiver's own.
    $hq->sql(
        q{CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE);
               SELECT repl.add_table('shop', 'seat'); SELECT repl.add_resolution('seat', 'latest_change')}
    );
    for my $place (1, 2) {
        $west->sql("INSERT INTO seat VALUES (-$place, $place)");
        push_to($west, $east) if $place == 1;
        $hq->sql("INSERT INTO seat VALUES ($place, $place)");
        settled('seat', \@sites,
            'a unique value is contested ' . ($place == 1 ? 'at commit' : 'in a push'));
    }
    all_give('SELECT array_agg(id ORDER BY id) FROM seat',
        '{1,2}', \@sites, '... and the later row stays');
  },
  sites => 4;

scenario 'a commit that is disturbed' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    my $relay = ReplRelay->new($west)->carry($hq, 'west', $KEEPER);
    my $sum   = 0;
    for my $text ($PREPARE, $COMMIT_PREPARED) {
        for my $what (qw(statement answer)) {
            my $commits = $text eq $COMMIT_PREPARED ? 1 : 0;
            $relay->cut_at($what, $text);
            is(($hq->attempt(bump(1)))[1] =~ /ERROR:/ ? 0 : 1,
                $commits, "lost: the $what $text...'");
            $hq->sql(remotely('west', 'SELECT'));
            none_prepared(\@sites, '... and nothing stays prepared');
            all_give('SELECT sum(n) FROM t', $sum += $commits, \@sites, '... and the sites agree');
        }
    }
    nothing_to_push(\@sites, 'nothing is left to push');

    $relay->hold_at(statement => $COMMIT_PREPARED);
    $hq->start(bump(1));
    $relay->wait_until_held;
    $relay->outage;
    $hq->finish;
    $hq->attempt(mode_sql($west, 'false'));
    $hq->sql(bump(1) . bump(2));
    $relay->release;
    settled('t', \@sites, 'a master is made asynchronous while it is in doubt');
    none_prepared(\@sites, '... and is settled');
    all_give('SELECT sum(n) FROM t', $sum += 3, \@sites, '... and has each change once');

    my $copy = template_copy($east, $east->another(db => 'postgres'), 'twin', $hq, $west);
    $copy->attempt(bump(1));
    all_give('SELECT sum(n) FROM t',
        $sum, \@sites, q{a copy of a synchronous master does not write to the original's peers});
};

scenario 'size' => sub (@sites) {
    my ($hq, $east) = @sites;
    $hq->sql(
        "$TABLE; CREATE TABLE wide (id int PRIMARY KEY, note text); ALTER TABLE wide ALTER note SET STORAGE external"
    );
    group('t, wide', @sites);
    my $relay = ReplRelay->new($east)->carry($hq, 'east', $KEEPER);
    $hq->sql(bump(1));

    # The count includes what the recovery worker says meanwhile.
    for my $sql (
        bump(1),
        'INSERT INTO t SELECT generate_series(11, 50000), 0',
        'UPDATE t SET n = n + 1',
        'DO $$BEGIN FOR i IN 1..1000 LOOP ' . bump('i') . 'END LOOP; END$$',
        'DELETE FROM t WHERE id > 10'
      )
    {
        my $before = $relay->round_trips;
        $hq->sql($sql);
        cmp_ok($relay->round_trips - $before, '<=', 30, "a few round trips: $sql");
        converged('t', \@sites, '... and it is applied');
    }

    my $large =
      q{INSERT INTO wide SELECT g, repeat(md5(g::text), 3000) FROM generate_series(1, 220) g};
    $east->sql('ALTER TABLE wide ADD CONSTRAINT picky CHECK (id <> 220)');
    $hq->fails($large, qr/23514/, 'a transaction of 20 MB fails at its last row');
    all_give('SELECT count(*) FROM wide', 0, \@sites, '... as a whole');
    $east->sql('ALTER TABLE wide DROP CONSTRAINT picky');
    $hq->sql(
        "BEGIN; $large; SAVEPOINT s; DELETE FROM wide; ROLLBACK TO s; DELETE FROM wide WHERE id > 200; COMMIT"
    );
    converged('wide', \@sites, 'another succeeds');
  },
  sites => 2;

# Nobody calls push in such a group.
scenario 'nothing piles up' => sub (@sites) {
    my ($hq, $east) = @sites;
    $hq->sql('CREATE TABLE t (id int PRIMARY KEY, note text)');
    group('t', @sites);
    $hq->sql(q{SELECT repl.add_resolution('t', 'latest_change')});
    my $tables = q{FROM pg_class WHERE relnamespace = 'repl'::regnamespace AND relkind = 'r'};
    my $bytes  = "SELECT sum(pg_table_size(oid)) $tables";
    my $rows =
      "SELECT sum((xpath('//n/text()', query_to_xml('SELECT count(*) AS n FROM ' || oid::regclass,
                                                               false, true, '')))[1]::text::int) $tables";
    my @roots = map { $_->another } @sites;
    my $limit = $roots[0]->sql($bytes) + 2_500_000;

    $hq->sql(
        q{DO $$BEGIN FOR i IN 1..200 LOOP
            INSERT INTO t SELECT i, string_agg(md5(random()::text), '') FROM generate_series(1, 500); COMMIT;
            DELETE FROM t; COMMIT;
          END LOOP; END$$}
    );
    $roots[0]
      ->eventually("SELECT ($bytes) < $limit", 't', '6 MB of changes leave the queue unaided');
    $_->eventually("DO 'BEGIN PERFORM repl.purge(); END'; SELECT ($rows) < 100",
        't', 'no row is needed for each transaction')
      for @roots;
    all_give('TABLE repl.health', '', \@sites, 'all is well');
  },
  sites => 2;

done_testing();
