# Changing a master group's tables and objects, and mending its rows.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplMasters;
use ReplRelay;
use ReplScenario;
use ReplTest;
use Test::More;

sub shop ($hq, @others) {
    $hq->sql(
        q{CREATE TABLE t (id int PRIMARY KEY, n int, note text);
          INSERT INTO t SELECT generate_series(1, 10), 0, '0'}
    );
    return master_group('shop', 't', $hq, @others);
}

sub ddl ($sql) { return sprintf q{SELECT repl.replicate_ddl('shop', %s)}, literal($sql); }

# Changes table t without queuing anything.
sub behind_its_back ($site, $sql) {
    my $root = $site->another;
    $root->sql(
        "BEGIN; SET LOCAL repl.allow_local_ddl = on; ALTER TABLE t DISABLE TRIGGER ALL; $sql;"
          . $root->sql(
            q{SELECT string_agg(format('ALTER TABLE t ENABLE ALWAYS TRIGGER %I;', tgname), '')
              FROM pg_trigger WHERE tgrelid = 't'::regclass AND tgenabled = 'A'}
          )
          . 'COMMIT'
    );
    return $root->disconnect;
}

scenario 'replicate_ddl with changes in flight' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    my $id = 100;

    # Each site inserts, updates and deletes rows of its own.
    my $write = sub ($site, $column, $value) {
        my ($own) = grep { $sites[$_] == $site } keys @sites;
        $id += 2;
        return $site->sql(
            "INSERT INTO t (id, $column) VALUES ($id, $value), ($id + 1, $value);
             UPDATE t SET $column = $value WHERE id = 1 + $own;
             DELETE FROM t WHERE id = $id + 1"
        );
    };

    # The statement, then the column that is written before and after it.
    my @steps = (
        [ 'ALTER TABLE t ADD flag int NOT NULL DEFAULT 7',                  'n',    'flag' ],
        [ 'ALTER TABLE t RENAME n TO m',                                    'n',    'm' ],
        [ 'ALTER TABLE t ALTER m TYPE numeric(8, 2)',                       'm',    'm' ],
        [ 'ALTER TABLE t ALTER id TYPE bigint',                             'm',    'm' ],
        [ 'ALTER TABLE t ALTER flag TYPE text',                             'flag', 'flag' ],
        [ 'ALTER TABLE t DROP flag',                                        'flag', 'm' ],
        [ 'ALTER TABLE t RENAME m TO x',                                    'm',    'x' ],
        [ 'ALTER TABLE t ADD twice int GENERATED ALWAYS AS (x * 2) STORED', 'x',    'x' ]
    );
    for my $step (@steps) {
        my ($sql, $before, $after) = @$step;
        $write->($_, $before, $id) for @sites;
        $hq->sql(ddl($sql));
        $write->($hq, $after, $id);
        push_to($hq, $west);
        $write->($west, $after,  $id);
        $write->($east, $before, $id);
        push_to($east, $west);
        settled('t', \@sites, $sql);
    }
    $east->gives('SELECT count(*) FROM t', 10 + 6 * @steps, 'no row is lost');

    $east->sql('UPDATE t SET x = 77 WHERE id = 5');
    $hq->sql(ddl($_))
      for 'ALTER TABLE t RENAME x TO y', 'ALTER TABLE t RENAME y TO z', 'CREATE SCHEMA other',
      'ALTER TABLE t RENAME TO u; ALTER TABLE u SET SCHEMA other';
    settled('other.u', \@sites, 'a change follows several renamings');
    $hq->gives('SELECT z FROM other.u WHERE id = 5', '77.00', '... to its column');

    $east->sql('UPDATE other.u SET z = 78 WHERE id = 5');
    $hq->sql(ddl('DROP TABLE other.u'));
    is(push_all(@sites), 0, q{a dropped table's changes are not parked});
    all_give(q{SELECT to_regclass('other.u')}, '', \@sites, '... and it is gone');
};

scenario q{a column's name is used again} => sub ($hq, $east) {
    my @cases = (
        [ 'RENAME a TO x', 'RENAME b TO a' ],
        [ 'RENAME a TO x', 'RENAME b TO a', 'RENAME x TO b' ],
        [ 'DROP a',        'ADD a int' ],
        [ 'ADD x int',     'DROP a', 'RENAME x TO a' ]
    );
    shop($hq, $east);
    while (my ($i, $actions) = each @cases) {
        $hq->sql(
            "CREATE TABLE t$i (id int PRIMARY KEY, a int, b int); SELECT repl.add_table('shop', 't$i')"
        );
        $east->sql("INSERT INTO t$i VALUES (1, 10, 20); UPDATE t$i SET a = 11");
        $hq->sql(ddl(join '', map { "ALTER TABLE t$i $_;" } @$actions));
        push_to($hq, $east);
        $east->sql("INSERT INTO t$i VALUES (2, 30, 40)");
        settled("t$i", [ $hq, $east ], join ', ', @$actions);
    }
  },
  sites => 2;

scenario 'a foreign key, and a column with a default' => sub ($hq, $east) {
    my $sites = [ $hq, $east ];
    shop(@$sites);
    $hq->sql(
        q{CREATE TABLE line (id int PRIMARY KEY, t int REFERENCES t); INSERT INTO line SELECT id, id FROM t;
          SELECT repl.add_table('shop', 'line')}
    );
    $east->sql(
        'INSERT INTO line VALUES (11, 1); UPDATE line SET t = 1 WHERE id = 2; DELETE FROM t WHERE id = 2'
    );
    $hq->sql(ddl(q{ALTER TABLE line ADD x int DEFAULT 5; ALTER TABLE t ADD x text DEFAULT 'x'}));
    $hq->sql(
        'INSERT INTO line VALUES (12, 3); UPDATE line SET t = 3 WHERE id = 4; DELETE FROM t WHERE id = 4'
    );
    settled('t, line', $sites, 'rows from before the column are checked');

    $hq->sql('DELETE FROM line WHERE id = 5; DELETE FROM t WHERE id = 5');
    $east->sql('UPDATE line SET t = 5 WHERE id = 6');
    push_all(@$sites);
    all_give('SELECT sqlstate FROM repl.deferred_errors',
        23503, $sites, '... and orphans are parked');
  },
  sites => 2;

scenario 'resolutions follow DDL' => sub ($hq, $east) {
    my $sites = [ $hq, $east ];
    shop(@$sites);
    $hq->sql(
        q{CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t; SELECT repl.add_table('shop', 'u');
          SELECT repl.add_resolution('t', 'additive', columns => 'n'), repl.add_resolution('u', 'latest_change')}
    );
    everywhere('UPDATE t SET n = n + 1', @$sites);
    $hq->sql(ddl('ALTER TABLE t RENAME n TO m; ALTER TABLE t ALTER m TYPE bigint'));
    settled('t', $sites, 'a column group');
    $hq->gives('SELECT DISTINCT m FROM t', 2, '... keeps its method');

    for my $action ('ADD x int DEFAULT 5', 'ALTER n TYPE numeric') {
        $east->sql('UPDATE u SET n = n + 1 WHERE id = 1');
        $hq->sql('UPDATE u SET n = n + 10 WHERE id < 3');
        $east->sql('UPDATE u SET n = n + 100 WHERE id = 2');
        $hq->sql(ddl("ALTER TABLE u $action"));
        settled('u', $sites, "latest_change across $action");
    }
    $hq->fails(ddl('ALTER TABLE u ALTER id TYPE bigint'),
        qr/0A000/, '... but not across a new type of its key');
  },
  sites => 2;

scenario 'what replicate_ddl runs' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    my $pair = [ $hq, $east ];
    shop(@$pair);

    $hq->sql(
        'BEGIN; UPDATE t SET n = 1;'
          . ddl(
            'ALTER TABLE t ADD x int; UPDATE t SET x = n + 1; DO $$BEGIN UPDATE t SET n = n + 10; END$$'
          )
          . '; UPDATE t SET x = x + 100; COMMIT'
    );
    $hq->gives(
        q{SELECT count(*) FILTER (WHERE operation = 'ddl'), count(*) FROM repl.deferred_calls},
        '2|32', q{a statement's rows are queued, and a DO block's are not});
    settled('t', $pair, 'it keeps its place in its transaction');
    $east->gives('SELECT DISTINCT n, x FROM t', '11|102', '... and runs once');

    $hq->sql('BEGIN; SAVEPOINT s;' . ddl('ALTER TABLE t DROP x') . '; ROLLBACK TO s; COMMIT');
    $hq->fails(ddl($_->[1]), qr/$_->[0]/, "refused: $_->[1]")
      for (
        [ 42601,   'ALTER TABEL t' ],
        [ 42703,   'ALTER TABLE t ADD y int; ALTER TABLE t DROP nowhere' ],
        [ '0A000', 'COMMIT' ],
        [ 25001,   'CREATE INDEX CONCURRENTLY ON t (n)' ],
        [ 55000,   'ALTER TABLE t DROP CONSTRAINT t_pkey' ],
        [ 55000,   'ALTER TABLE t DROP id' ],
        map { [ '0A000', "ALTER TABLE t ADD y $_" ] } 'float DEFAULT random()',
        'timestamptz DEFAULT now()',
        'serial',
        'int GENERATED ALWAYS AS IDENTITY'
      );
    is(pending(@$pair), 0, 'what fails or is rolled back is not queued');

    $hq->sql(ddl('CREATE SCHEMA "Sub"') . '; SET search_path = "Sub", public');
    $hq->sql(ddl('CREATE VIEW v AS SELECT id FROM t') . '; RESET search_path');
    push_all(@$pair);
    $east->gives('SELECT count(*) FROM "Sub".v', 10, q{it runs with the caller's search_path});

    $hq->sql(
            'CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);'
          . q{SELECT repl.add_table('shop', 'p');}
          . ddl(
            'CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); ALTER TABLE p ADD s int;'
              . q{CREATE SEQUENCE p_s OWNED BY p.s; ALTER TABLE p ALTER s SET DEFAULT nextval('p_s')}
          )
    );
    push_all(@$pair);
    $pair->[$_]->sql("INSERT INTO p1 VALUES ($_)") for 0, 1;
    settled('p', $pair, 'a new partition replicates');
    $hq->gives('SELECT count(DISTINCT s) FROM p', 2, '... and a new sequence does not collide');

    $east->sql('UPDATE t SET n = 5 WHERE id = 1');
    $hq->sql(ddl('ALTER TABLE t RENAME n TO m') . q{; SELECT repl.add_master('shop', 'west')});
    $west->sql('UPDATE t SET m = 6 WHERE id = 2');
    settled('t, p', \@sites, 'a master joins while DDL is queued');

    $east->sql('CREATE VIEW blocker AS SELECT x FROM t');
    $hq->sql(ddl('ALTER TABLE t DROP x'));
    is(push_to($hq, $east), '0|1', 'DDL that fails at a destination is parked');
    $east->gives('SELECT operation, sqlstate FROM repl.deferred_errors',
        'ddl|2BP01', '... with its error');
    $east->gives('DROP VIEW blocker; SELECT repl.retry_error()', 1, '... and can be retried');
    $east->sql('UPDATE t SET m = 7 WHERE id = 3');
    settled('t', \@sites, '... and replication goes on');

    $east->sql(q{UPDATE t SET note = 'many' WHERE id = 4});
    $hq->sql(ddl('ALTER TABLE t ALTER note TYPE int USING note::int'));
    is(push_to($east, $hq), '0|1', 'a value that does not fit the new type is parked');
    $hq->gives(q{SELECT sqlstate FROM repl.deferred_errors}, '22P02', '... with its error');
};

scenario 'plain DDL' => sub ($hq, $east) {
    my $sites = [ $hq, $east ];
    $hq->sql(
        q{CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('sad'); CREATE SCHEMA elsewhere;
          CREATE TABLE s.p (id int PRIMARY KEY, mood s.mood) PARTITION BY RANGE (id);
          CREATE TABLE s.p1 PARTITION OF s.p FOR VALUES FROM (0) TO (10); INSERT INTO s.p VALUES (1, 'sad')}
    );
    shop(@$sites);
    $hq->sql(q{SELECT repl.add_table('shop', 's.p')});
    everywhere(
        'CREATE TABLE loaded (LIKE s.p); INSERT INTO loaded VALUES (10); CREATE SCHEMA IF NOT EXISTS elsewhere',
        @$sites
    );

    my $trigger = $hq->sql(
        q{SELECT quote_ident(min(tgname)) FROM pg_trigger WHERE tgrelid = 't'::regclass AND tgtype & 1 = 1}
    );
    my @refused = (
        map({ "ALTER TABLE t $_" } 'ADD x int',
            'DROP n',
            'RENAME n TO m',
            'ALTER n TYPE bigint',
            'RENAME TO u',
            'SET SCHEMA elsewhere',
            'DROP CONSTRAINT t_pkey',
            'DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n)',
            'ALTER n SET DEFAULT 1, DROP note'),
        'DROP TABLE t',
        'DROP TABLE s.p1',
        'DROP SCHEMA s CASCADE',
        'DROP TYPE s.mood CASCADE',
        'ALTER SCHEMA s RENAME TO r',
        'ALTER TABLE s.p DETACH PARTITION s.p1',
        'ALTER TABLE s.p ATTACH PARTITION loaded FOR VALUES FROM (10) TO (20)',
        'DO $$BEGIN ALTER TABLE t DROP n; END$$'
    );

    for my $site (@$sites) {
        $site->fails(
            "BEGIN; $_; ROLLBACK",
            qr/HINT: .*replicate_ddl/,
            name_of($site) . " refuses $_"
        ) for @refused;
    }
    $hq->fails("BEGIN; $_; ROLLBACK", qr/55000/, "refused: $_")
      for "DROP TRIGGER $trigger ON t", "ALTER TABLE t DISABLE TRIGGER $trigger",
      'ALTER TABLE t DISABLE TRIGGER USER',
      'ALTER TABLE t SET UNLOGGED', 'CREATE TABLE heir () INHERITS (t)';

    my @allowed = (
        'CREATE INDEX ON t (n)',
        'CREATE UNIQUE INDEX CONCURRENTLY ON t (id, n)',
        'REINDEX TABLE CONCURRENTLY t',
        'ALTER TABLE t ADD CHECK (n >= 0), ALTER n SET DEFAULT 1, ALTER n SET NOT NULL, SET (fillfactor = 50)',
        'ALTER INDEX t_pkey RENAME TO t_key',
        'CREATE TRIGGER own BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()',
        'ALTER TABLE t DISABLE TRIGGER own; DROP TRIGGER own ON t',
        'CREATE TABLE s.p2 PARTITION OF s.p FOR VALUES FROM (20) TO (30)',
        'ALTER TABLE s.p DETACH PARTITION s.p2; DROP TABLE s.p2',
        'TRUNCATE loaded; ALTER TABLE s.p ATTACH PARTITION loaded FOR VALUES FROM (10) TO (20)',
        "ALTER TABLE t ENABLE REPLICA TRIGGER $trigger",
        'VACUUM FULL t; CLUSTER t USING t_key',
        q{GRANT SELECT ON t TO PUBLIC; COMMENT ON TABLE t IS 'ours'}
    );
    $east->sql('UPDATE t SET n = 1 WHERE id = 1');
    $east->gives($_, '', "allowed: $_") for @allowed;
    $hq->sql(
        'UPDATE t SET n = 2 WHERE id = 2; CREATE TABLE s.p3 PARTITION OF s.p DEFAULT; INSERT INTO s.p VALUES (11)'
    );
    $east->sql('INSERT INTO loaded VALUES (12); UPDATE t SET n = 4 WHERE id = 4');
    settled('t, s.p', $sites, 'the tables still replicate');

    my $add = 'SET repl.allow_local_ddl = on; ALTER TABLE t ADD x int; RESET repl.allow_local_ddl';
    $hq->gives("$add; UPDATE t SET x = 1 WHERE id = 3",
        '', 'repl.allow_local_ddl lifts the refusal');
    my (undef, $messages) = $hq->attempt(q{SELECT repl.push('east')});
    like($messages . $east->sql('SELECT sqlstate FROM repl.deferred_errors'),
        qr/42703/, 'a column that only the origin has is an error');
    $east->sql("$add; SELECT repl.retry_error()");
    settled('t', $sites, '... which goes away once the column exists');
  },
  sites => 2;

scenario 'add_object' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop($hq, $east);
    $hq->sql(<<~'SQL');
        CREATE SCHEMA "Lib";
        CREATE TYPE "Lib".mood AS ENUM ('sad', 'ok');
        CREATE SEQUENCE "Lib".ticket;
        CREATE FUNCTION "Lib".f(int) RETURNS "Lib".mood LANGUAGE sql IMMUTABLE RETURN 'ok'::"Lib".mood;
        CREATE FUNCTION "Lib".f(text) RETURNS int LANGUAGE sql RETURN 2;
        CREATE PROCEDURE nothing() LANGUAGE sql AS '';
        CREATE VIEW v WITH (security_barrier) AS SELECT id, "Lib".f(n) FROM t WHERE id < 3 WITH CHECK OPTION;
        CREATE FUNCTION v() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.note := 'seen'; RETURN NEW; END$$;
        CREATE TRIGGER "my trigger" BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION v();
        CREATE INDEX t_n ON t (n DESC) WHERE n > 0
        SQL
    my $add = sub ($object) { sprintf q{SELECT repl.add_object('shop', %s)}, literal($object) };
    $hq->fails($add->($_), qr/42704/, "refused: '$_'")
      for 'nowhere', 'nowhere(int)', 'nowhere ON t', '', 'view', 'index v', 'f(int', '"Lib".f',
      't';
    $hq->fails($add->('pg_class_oid_index'), qr/42501/, q{refused: another's object});
    $hq->sql($add->($_))
      for '"Lib".mood', '"Lib".ticket', '"Lib".f(int)', 'nothing()', 'VIEW v', '"my trigger" ON t',
      't_n';
    $hq->sql(q{SELECT repl.add_master('shop', 'west')});

    my $definitions =
      q{SELECT pg_get_viewdef('v'), (SELECT reloptions FROM pg_class WHERE relname = 'v'),
                               pg_get_indexdef('t_n'::regclass), pg_get_functiondef('nothing'::regproc)};
    all_give($definitions, $hq->sql($definitions),
        \@sites, 'present and later masters get the objects');
    all_give('SELECT DISTINCT f FROM v', 'ok', \@sites, '... which work');
    $east->gives(q{SELECT to_regprocedure('"Lib".f(text)')}, '', '... and no namesake');

    $sites[$_]->sql("INSERT INTO t VALUES (20 + $_, 0)") for keys @sites;
    settled('t', \@sites, 'the trigger fires at each origin');
    $hq->gives(q{SELECT count(*) FROM t WHERE note = 'seen'}, 3, '... once');

    $hq->sql('CREATE OR REPLACE VIEW v AS SELECT id, "Lib".f(n) FROM t;' . $add->('view v'));
    all_give('SELECT count(*) FROM v', 13, \@sites, 'an object is added again after a change');

    $hq->sql(q{SELECT repl.remove_master('shop', 'west');}
          . ddl('DROP VIEW v')
          . q{; SELECT repl.add_master('shop', 'west')});
    settled('t', \@sites, 'a dropped object does not stop add_master, nor do those that exist');
};

scenario 'add_procedure' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop($hq, $east);
    $hq->sql(<<~'SQL');
        CREATE PROCEDURE bump(amount int, VARIADIC ids int[] DEFAULT NULL) LANGUAGE plpgsql AS $$
        BEGIN
            UPDATE t SET n = n + amount WHERE ids IS NULL OR id = ANY (ids);
            PERFORM 1 / (amount - 13);
        END $$;
        CREATE PROCEDURE twice(amount int) LANGUAGE plpgsql AS $$BEGIN CALL bump(amount); CALL bump(amount); END$$;
        CREATE PROCEDURE committing() LANGUAGE plpgsql AS $$BEGIN DELETE FROM t; COMMIT; END$$;
        SELECT repl.add_procedure('shop', 'bump'), repl.add_procedure('shop', 'twice(int)'),
               repl.add_procedure('shop', 'committing'), repl.add_master('shop', 'west')
        SQL
    $hq->fails(q{SELECT repl.add_procedure('shop', 'nowhere')}, qr/42883/, 'an unknown procedure');

    my $queued = q{SELECT string_agg(operation, ' ' ORDER BY call_number)
                   FROM repl.deferred_calls WHERE destination = 'west'};
    $hq->sql(
        'BEGIN; UPDATE t SET n = 100 WHERE id = 1; CALL bump(1); UPDATE t SET n = n * 2 WHERE id = 1; COMMIT'
    );
    $hq->gives($queued, 'update call update', 'the call is queued in place of its rows');
    settled('t', \@sites, '... and keeps its place');

    $east->sql('CALL bump(10, 2, 3)');
    $west->sql('CALL twice(1000)');
    $west->sql('DO $$BEGIN CALL bump(13); EXCEPTION WHEN division_by_zero THEN END$$');
    $west->fails('CALL committing()', qr/2D000/, 'it cannot commit');
    settled('t', \@sites, 'calls at any master, nested and failing ones too');
    $hq->gives('SELECT sum(n) FROM t', 202 + 9 + 20 + 20_000, '... run once');

    $west->sql(
        'BEGIN; DO $$BEGIN CALL bump(13); EXCEPTION WHEN division_by_zero THEN END$$; DELETE FROM t WHERE id = 10; COMMIT'
    );
    settled('t', \@sites, 'rows are queued again after a failed call');

    $hq->sql(
        q{CREATE OR REPLACE PROCEDURE twice(amount int) LANGUAGE sql AS 'UPDATE t SET n = amount';
          SELECT repl.add_procedure('shop', 'twice'); SELECT repl.add_procedure('shop', 'twice')}
    );
    $east->sql('CALL twice(5)');
    $east->gives($queued, 'call', 'a changed procedure is added again');
    push_all(@sites);
    all_give('SELECT DISTINCT n FROM t', 5, \@sites, '... and runs its new code');

    $hq->sql(q{SELECT repl.remove_procedure('shop', 'twice')});
    $east->sql('CALL twice(5)');
    $east->gives(q{SELECT count(*) FROM repl.deferred_calls WHERE operation = 'call'},
        0, 'a removed procedure is not queued');
    $east->sql('CALL twice(4)');
    push_all(@sites);
    all_give('SELECT DISTINCT n FROM t', 4, \@sites, '... but its rows are');

    $hq->sql(q{SELECT repl.suspend('shop')});
    $east->fails('CALL bump(1)', qr/55000/, 'a suspended group refuses calls');
    $hq->sql(q{SELECT repl.drop_master_group('shop')});
    $east->sql('CALL bump(1)');
    $east->gives('SELECT DISTINCT n FROM t', 5, 'the procedure outlives its group');
    is(pending(@sites), 0, '... and queues nothing');
};

scenario 'compare and repair' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    my $compare =
      q{SELECT difference, key, here->'n', there->'n' FROM repl.compare('t', 'hq') ORDER BY key};
    $east->gives($compare, '', 'equal tables');
    $hq->sql('UPDATE t SET n = 1 WHERE id = 1');
    $east->gives($compare, 'changed|{"id": 1}|0|1', 'a queued change counts');
    push_all(@sites);

    behind_its_back($east,
        'DELETE FROM t WHERE id = 2; UPDATE t SET n = NULL WHERE id = 3; INSERT INTO t VALUES (11, 5)'
    );
    $east->gives(
        $compare,
        qq{missing|{"id": 2}||0\nchanged|{"id": 3}|null|0\nextra|{"id": 11}|5|},
        'each kind of difference'
    );

    $east->sql('UPDATE t SET n = 4 WHERE id = 4');
    $hq->sql('UPDATE t SET n = 5 WHERE id = 5');
    $east->gives(q{SELECT repl.repair('t', 'hq')}, 3, 'repair counts the rows that it changes');
    converged('t', [ $hq, $east ], '... and makes the tables equal');
    $east->gives('SELECT sum(n) FROM t', 10, '... keeping what was queued');
    settled('t', \@sites, '... and its own changes are not replicated');

    $hq->sql('CREATE TABLE free (id int PRIMARY KEY)');
    $hq->fails("SELECT repl.$_->[1]", qr/$_->[0]/, $_->[1])
      for [ '42P01', q{compare('free', 'east')} ], [ 42704, q{repair('free', 'east')} ],
      [ 22004, q{compare('t')} ], [ 42704, q{repair('t', 'nowhere')} ];
    $hq->another->sql(
        q{CREATE ROLE clerk; SELECT repl.grant_access('clerk', 'user'); GRANT USAGE ON FOREIGN SERVER east TO clerk}
    );
    $hq->another(role => 'clerk')
      ->fails(q{SELECT repl.compare('t', 'east')}, qr/42501/, 'compare needs SELECT');
};

scenario 'mending a large table' => sub ($hq, $east) {
    my $sites = [ $hq, $east ];
    my $rows  = 40_000;

    # The sites differ in encoding and in the order of columns.
    $hq->sql(
        "CREATE TABLE t (name text, id int, filler text, place point, PRIMARY KEY (name, id));
         INSERT INTO t SELECT chr(224 + g % 30), g, repeat(md5(g::text), 4), point(g, 0) FROM generate_series(1, $rows) g"
    );
    $east->sql(
        'CREATE TABLE t (place point, filler text, id int, name text, PRIMARY KEY (name, id))');
    master_group('shop', 't', @$sites);
    everywhere('CREATE VIEW v AS SELECT name, id, filler, place FROM t', @$sites);

    my @relays = (
        ReplRelay->new($hq)->carry($east, 'hq', $KEEPER),
        ReplRelay->new($east)->carry($hq, 'east', $KEEPER)
    );
    my $cheaply = sub ($site, $sql, $expected, $name) {
        my $before = $relays[0]->bytes + $relays[1]->bytes;
        $site->gives($sql, $expected, $name);
        cmp_ok($relays[0]->bytes + $relays[1]->bytes - $before,
            '<', $rows * 3, '... without shipping equal rows');
    };
    my $damage =
      q{UPDATE t SET place = point(0, 1) WHERE id % 10000 = 7; DELETE FROM t WHERE id IN (30, 29999);
                   INSERT INTO t (name, id) VALUES ('', 0), ('ÿ', 0)};

    $cheaply->($east, q{SELECT count(*) FROM repl.compare('t', 'hq')}, 0,
        'compare of equal tables');
    behind_its_back($east, $damage);
    $cheaply->($east, q{SELECT count(*) FROM repl.compare('t', 'hq')}, 8, 'compare');
    $cheaply->($east, q{SELECT repl.repair('t', 'hq')},                8, 'repair');
    converged('v', $sites, '... mends');
    behind_its_back($east, $damage);
    $cheaply->($hq, q{SELECT FROM repl.resync('shop', 'east')}, '', 'resync');
    converged('v', $sites, '... mends');

    behind_its_back($east, 'DELETE FROM t');
    $hq->gives(q{SELECT difference, count(*) FROM repl.compare('t', 'east') GROUP BY 1},
        "extra|$rows", 'against an empty table');
    $hq->gives(q{SELECT repl.repair('t', 'east')}, $rows, '... which repair copies');
  },
  sites     => 2,
  encodings => [qw(UTF8 LATIN1)];

scenario 'resync' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    $hq->sql(
        q{CREATE TABLE line (id int PRIMARY KEY, t int REFERENCES t, place int UNIQUE);
          INSERT INTO line SELECT id, id, id FROM t; SELECT repl.add_table('shop', 'line')}
    );
    $east->sql(
        'BEGIN; UPDATE t SET n = 1 WHERE id = 1; INSERT INTO t VALUES (11, 1); INSERT INTO line VALUES (11, 11, 11);
         UPDATE line SET place = -place; UPDATE line SET place = 12 + place; COMMIT'
    );
    $west->sql('UPDATE t SET n = 2 WHERE id = 1');
    push_to($east, $hq);
    is(push_all(@sites), 3, 'a conflict leaves the masters different');

    $west->sql('UPDATE t SET n = 3 WHERE id = 3');
    $east->sql('UPDATE t SET n = 4 WHERE id = 4');
    $hq->sql('UPDATE t SET n = 5 WHERE id = 5');
    warns(
        $east,    q{SELECT repl.resync('shop', 'west')},
        qr/west/, 'resync warns of what is parked here'
    );
    converged('t, line', [ $east, $west ], 'resync, away from the definition site');
    $west->gives('SELECT count(*) FROM repl.deferred_errors', 0, '... discards what was parked');

    everywhere('SELECT repl.delete_error(NULL)', $hq, $east);
    $west->sql('UPDATE t SET n = 6 WHERE id = 6');
    settled('t, line', \@sites, 'replication goes on');
    $west->gives(
        'SELECT array_agg(n ORDER BY id) FROM t WHERE id < 7',
        '{1,0,3,4,5,6}',
        '... and no queued change is lost'
    );
};

done_testing();
