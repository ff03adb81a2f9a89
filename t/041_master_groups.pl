# Setting up and administering master groups, and what their tables can hold and do.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use IPC::Run;
use ReplMasters;
use ReplScenario;
use ReplTest;
use ReplTypes qw($TYPE_SCHEMA $TYPE_COLUMNS @COLUMN_NAMES $SET_HOSTILE typed_row);
use Test::More;

my $TABLE =
  'CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 10), 0';
my $MASTERS =
  q{SELECT string_agg(site || CASE WHEN is_definition_site THEN '*' ELSE '' END, ' ' ORDER BY site)
                FROM repl.masters};

sub shop ($hq, @others) {
    $hq->sql($TABLE);
    return master_group('shop', 't', $hq, @others);
}

# Each site inserts a row that it alone has.
sub insert_everywhere ($table, @sites) {
    state $id = 1000;
    $_->sql("INSERT INTO $table VALUES (@{[ $id++ ]}, 1)") for @sites;
    return;
}

# Adds 20 to a row, in transactions that each depend on the other site's last.
sub take_turns (@pair) {
    for (1 .. 20) {
        $pair[0]->sql('UPDATE t SET n = n + 1 WHERE id = 1');
        push_to(@pair);
        @pair = reverse @pair;
    }
    return;
}

scenario 'the life of a group' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    $hq->sql("$TABLE; SELECT repl.create_master_group('shop', 't'); UPDATE t SET n = 1");
    $hq->sql(q{BEGIN; SELECT repl.add_master('shop', 'east'); ROLLBACK});
    $hq->gives($MASTERS, 'hq*', 'add_master is rolled back');
    $east->gives('SELECT count(*) FROM repl.master_groups', 0, '... at the other site too');

    $hq->sql("SELECT repl.add_master('shop', '$_')") for qw(east west);
    converged('t', \@sites, 'rows are copied');
    all_give($MASTERS, 'east hq* west', \@sites, 'all know the masters');
    all_give('SELECT site = repl.site_name() FROM repl.masters WHERE is_this_site',
        't', \@sites, '... and themselves');
    all_give('SELECT name, owner, definition_site, tables FROM repl.master_groups',
        'shop|keeper|hq|{t}', \@sites, '... and the group');

    $hq->sql('UPDATE t SET n = 2 WHERE id = 1');
    $east->sql('DELETE FROM t WHERE id = 2');
    $west->sql('INSERT INTO t VALUES (11, 3); BEGIN; DELETE FROM t; ROLLBACK');
    is(pending(@sites),     6,     'each transaction is queued for the two others');
    is(push_to($east, $hq), '1|0', 'a push');
    is(pending(@sites),     5,     '... is not queued again by its destination');
    settled('t', \@sites, 'all three write');
    $hq->gives('SELECT count(*), sum(n) FROM t', '10|13', '... and no write is lost');

    $hq->sql(q{CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t});
    $hq->sql(
        q{BEGIN; INSERT INTO u VALUES (-1, 0); SELECT repl.add_table('shop', 'u'); INSERT INTO u VALUES (-2, 0); COMMIT}
    );
    insert_everywhere('u', @sites);
    settled('u', \@sites, 'add_table, between writes of its own transaction');

    insert_everywhere('u', @sites);
    $hq->sql(q{SELECT repl.remove_table('shop', 'u')});
    settled('u', \@sites, q{a removed table's queued changes arrive});
    everywhere('DELETE FROM u; ALTER TABLE u ADD note text; DROP TABLE u', @sites);
    is(pending(@sites), 0, '... and it is a plain table again');

    $east->sql(q{CREATE TABLE v (id int PRIMARY KEY, n int)});
    master_group('pair', 'v', $east, $west);
    $west->sql('BEGIN; INSERT INTO v VALUES (1, 1); UPDATE t SET n = 7 WHERE id = 7; COMMIT');
    $east->sql('INSERT INTO v VALUES (2, 2)');
    settled('t', \@sites, 'a transaction in two groups');
    converged('v', [ $east, $west ], '... with different masters');
    $hq->gives(q{SELECT to_regclass('v')}, '', '... shows each only its own');

    insert_everywhere('t', @sites);
    $hq->sql(q{SELECT repl.drop_master_group('shop')});
    converged('t', \@sites, 'drop_master_group pushes first');
    all_give(q{SELECT count(*) FROM repl.masters WHERE grp = 'shop'},
        0, \@sites, '... and ends the group');
    everywhere('DELETE FROM t; DROP TABLE t', @sites);
    insert_everywhere('v', $east, $west);
    settled('v', [ $east, $west ], 'the other group goes on');
    is(pending(@sites), 0, '... alone');
};

scenario 'bad input' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop($hq, $east);
    link_to($hq, 'misnamed', $west, $KEEPER);
    link_to($hq, 'hq',       $hq,   $KEEPER);
    $hq->sql(
        q{CREATE TABLE keyless (id int UNIQUE); CREATE TABLE lax (id int PRIMARY KEY DEFERRABLE);
          CREATE TEMP TABLE fleeting (id int PRIMARY KEY); CREATE VIEW v AS TABLE t;
          CREATE TABLE free (id int PRIMARY KEY); SELECT repl.create_mview('m', 'TABLE free');
          CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
          CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
          SELECT repl.create_master_group('other', 'parted')}
    );
    my @refusals = (
        [ 42710,   q{create_master_group('shop')} ],
        [ 42602,   q{create_master_group('')} ],
        [ 22004,   q{create_master_group(NULL)} ],
        [ '42P01', q{create_master_group('new', 'free, nowhere')} ],
        [ 42710,   q{create_master_group('new', 't')} ],
        map({ [ 55000, "add_table('shop', '$_')" ] } qw(keyless lax)),
        map({ [ 42809, "add_table('shop', '$_')" ] } qw(fleeting v m part t_pkey)),
        [ 42710,   q{add_table('shop', 'parted')} ],
        [ '42P01', q{add_table('shop', 0)} ],
        [ 42501,   q{add_table('shop', 'pg_class')} ],
        [ 42704,   q{remove_table('shop', 'free')} ],
        [ 42704,   q{remove_table('shop', 'parted')} ],
        [ 42704,   q{add_master('shop', 'nowhere')} ],
        [ 55000,   q{add_master('shop', 'misnamed')} ],
        [ 42710,   q{add_master('shop', 'hq')} ],
        [ 42704,   q{remove_master('shop', 'west')} ],
        [ 42704,   q{remove_master('shop', 'hq')} ],
        [ 42704,   q{move_definition_site('shop', 'west')} ],
        [ 42704,   q{resync('shop', 'west')} ],
        [ 42704,   q{resync('shop', 'hq')} ],
        [ '2BP01', q{drop_link('east')} ],
        [ 55006,   q{set_site_name('renamed')} ],
        map({ [ 22004, "$_('shop', NULL)" ] }
            qw(add_table remove_table add_object add_procedure add_master remove_master move_definition_site replicate_ddl resync)
        ),
        map({ [ 42704, "$_('nowhere', 'east')" ] }
            qw(add_master remove_master move_definition_site resync)),
        map({ [ 42704, "$_('nowhere')" ] } qw(suspend resume drop_master_group))
    );
    $hq->fails("SELECT repl.$_->[1]", qr/$_->[0]/, $_->[1]) for @refusals;

    my @definitions = (
        q{add_table('shop', 'free')},
        q{remove_table('shop', 't')},
        q{add_master('shop', 'west')},
        q{remove_master('shop', 'hq')},
        q{add_object('shop', 'free_pkey')},
        q{replicate_ddl('shop', 'ALTER TABLE t ADD x int')},
        q{suspend('shop')},
        q{drop_master_group('shop')}
    );
    $east->sql('CREATE TABLE free (id int PRIMARY KEY)');
    $east->fails("SELECT repl.$_", qr/55000/, "$_ away from the definition site") for @definitions;

    $hq->another->sql(
        q{CREATE ROLE clerk; SELECT repl.grant_access('clerk', 'user');
          CREATE ROLE rival; SELECT repl.grant_access('rival', 'admin');
          GRANT ALL ON t TO clerk, rival; GRANT USAGE ON FOREIGN SERVER east, west TO clerk, rival}
    );
    for my $role (qw(clerk rival)) {
        my $session = $hq->another(role => $role);
        $session->fails("SELECT repl.$_", qr/42501/, "$role: $_")
          for @definitions, q{create_master_group('new', 'free')}, q{resync('shop', 'east')},
          q{repair('t', 'east')};
        $session->sql('UPDATE t SET n = n + 1');
    }
    settled('t', [ $hq, $east ], q{other roles' writes replicate, and the refusals did no harm});
    $hq->gives('SELECT count(*) FROM repl.master_groups', 2, '... and left no group');
};

scenario 'a link user of level peer' => sub ($hq, $east) {
    shop($hq, $east);
    $east->sql('GRANT INSERT, UPDATE ON t TO peer');
    $hq->sql(sprintf q{SELECT repl.alter_link('east', %s)}, conninfo($east));
    $hq->sql('UPDATE t SET n = 1; DELETE FROM t WHERE id = 1');
    $hq->attempt(q{SELECT repl.push('east')});
    $east->gives('SELECT count(*) FROM t', 10, 'cannot delete without the privilege');
    $east->sql('GRANT DELETE ON t TO peer; SELECT repl.retry_error()');
    settled('t', [ $hq, $east ], '... and can with it');

    $hq->fails("SELECT repl.$_", qr/42501/, "cannot serve $_")
      for q{compare('t', 'east')}, q{suspend('shop')}, q{resync('shop', 'east')},
      q{replicate_ddl('shop', 'ALTER TABLE t DROP n')};

    $east->sql('ALTER TABLE t ENABLE ROW LEVEL SECURITY');
    $hq->sql('UPDATE t SET n = 2');
    $hq->attempt(q{SELECT repl.push('east')});
    $east->gives('SELECT DISTINCT n FROM t', 1, 'does not get past row security');
    $east->sql('ALTER TABLE t DISABLE ROW LEVEL SECURITY; SELECT repl.retry_error()');
    settled('t', [ $hq, $east ], '... and loses nothing by it');
  },
  sites => 2;

scenario 'what add_master creates' => sub ($hq, $east) {
    my $odd = q{"Odd ""schema"" = 1"."it's, a.table"};
    $hq->sql(<<~"SQL");
        CREATE SCHEMA "Odd ""schema"" = 1"; CREATE SCHEMA kinds;
        CREATE TYPE kinds.mood AS ENUM ('sad', 'it''s ok'); ALTER TYPE kinds.mood ADD VALUE 'low' BEFORE 'sad';
        CREATE DOMAIN kinds.positive AS numeric(6, 2) NOT NULL DEFAULT 1 CHECK (VALUE > 0);
        CREATE TYPE kinds.pair AS (moods kinds.mood[], amount kinds.positive, label text COLLATE "POSIX");
        CREATE SEQUENCE kinds.ticket START 500;
        CREATE TABLE $odd (gone int, "Key 1" text COLLATE "POSIX", "select" int, "a""b" kinds.pair[],
                           PRIMARY KEY ("select", "Key 1"));
        ALTER TABLE $odd DROP gone;
        CREATE TABLE parent (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code varchar(8) NOT NULL UNIQUE,
                             boss bigint REFERENCES parent DEFERRABLE INITIALLY DEFERRED, mood kinds.mood DEFAULT 'sad',
                             price kinds.positive, twice numeric GENERATED ALWAYS AS (price * 2) STORED,
                             ticket int DEFAULT nextval('kinds.ticket'), during int4range,
                             CONSTRAINT "short code" CHECK (length(code) < 8), EXCLUDE USING gist (during WITH &&));
        CREATE UNIQUE INDEX parent_lower ON parent (lower(code) DESC) INCLUDE (price) WHERE price > 1;
        CREATE TABLE child (id serial, region text, parent bigint REFERENCES parent ON DELETE CASCADE,
                            PRIMARY KEY (id, region)) PARTITION BY LIST (region);
        CREATE TABLE child_north PARTITION OF child FOR VALUES IN ('north', 'it''s') PARTITION BY RANGE (id);
        CREATE TABLE kinds.north_low PARTITION OF child_north FOR VALUES FROM (MINVALUE) TO (5);
        CREATE TABLE north_high PARTITION OF child_north DEFAULT;
        CREATE TABLE child_rest (parent bigint, region text NOT NULL, id int NOT NULL);
        ALTER TABLE child ATTACH PARTITION child_rest DEFAULT;
        CREATE INDEX ON child (parent); CREATE INDEX rest_only ON child_rest (region);
        INSERT INTO $odd VALUES ('k', 1, ARRAY[('{sad,low}', 2, 'x')::kinds.pair]);
        INSERT INTO parent (code, boss) VALUES ('a', 2), ('b', 1);
        INSERT INTO child (region, parent) SELECT (ARRAY['north', 'south'])[g % 2 + 1], 1 FROM generate_series(1, 10) g;
        GRANT SELECT ON parent TO PUBLIC
        SQL
    master_group('"My ""shop"""', "child, $odd, parent", $hq, $east);

    my $ours    = q{~ '^(public|kinds|"Odd)'};
    my %catalog = (
        relations =>
          "SELECT oid::regclass, relkind, pg_get_partkeydef(oid), pg_get_expr(relpartbound, oid)
                      FROM pg_class WHERE relnamespace::regnamespace::text $ours",
        columns =>
          "SELECT attrelid::regclass, attname, format_type(atttypid, atttypmod), attnotnull, attidentity,
                           attgenerated, attcollation::regcollation, pg_get_expr(adbin, adrelid)
                    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
                    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
                    WHERE attnum > 0 AND NOT attisdropped AND NOT relispartition AND relnamespace::regnamespace::text $ours",
        constraints => "SELECT conrelid::regclass, conname, pg_get_constraintdef(oid)
                        FROM pg_constraint WHERE connamespace::regnamespace::text $ours AND contype <> 'n'",
        indexes =>
          q{SELECT pg_get_indexdef(indexrelid), indisvalid FROM pg_index JOIN pg_class c ON c.oid = indrelid}
          . " WHERE relnamespace::regnamespace::text $ours",
        types =>
          q{SELECT enum_range(NULL::kinds.mood), typdefault, typnotnull, format_type(typbasetype, typtypmod)
                   FROM pg_type WHERE typname = 'positive'}
    );
    for my $kind (sort keys %catalog) {
        my ($expected, $got) = map { [ sort split /\n/ ] } everywhere($catalog{$kind}, $hq, $east);
        is_deeply($got, $expected, $kind);
    }
    $east->gives(q{SELECT has_table_privilege('public', 'parent', 'SELECT')}, 'f', 'no privileges');

    $east->sql(
        qq{UPDATE $odd SET "a""b" = NULL; INSERT INTO parent (code, price) VALUES ('c', 3);
           UPDATE child SET region = 'south' WHERE id < 5; INSERT INTO north_high (region, parent) VALUES ('north', 2)}
    );
    $hq->sql(qq{INSERT INTO $odd VALUES ('l', 2); UPDATE parent SET price = 5 WHERE code = 'a'});
    settled('parent, child, north_high', [ $hq, $east ], 'the tables replicate');
    all_give(
        "SELECT * FROM $odd ORDER BY 1",
        "k|1|\nl|2|",
        [ $hq, $east ],
        '... whatever their names'
    );
  },
  sites => 2;

scenario 'tables that exist' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    my $add = q{SELECT repl.add_master('shop', 'east')};
    $hq->sql("CREATE TABLE first (id int PRIMARY KEY); INSERT INTO first VALUES (1); $TABLE");
    master_group('shop', 'first, t', $hq);

    my $alike = 'CREATE TABLE t (id int PRIMARY KEY, n int)';
    my @unfit = (
        [ 'a missing column', 42804, 'CREATE TABLE t (id int PRIMARY KEY)' ],
        [ 'an extra column',  42804, "$alike; ALTER TABLE t ADD x int" ],
        [ 'another type',     42804, "$alike; ALTER TABLE t ALTER n TYPE text" ],
        [ 'another key',      42804, 'CREATE TABLE t (id int, n int, PRIMARY KEY (id, n))' ],
        [ 'no key',           55000, 'CREATE TABLE t (id int, n int)' ],
        [ 'a row of its own', 55000, "$alike; INSERT INTO t VALUES (99, 0)" ],
        [ 'a changed row',    55000, "$alike; INSERT INTO t VALUES (1, 99)" ],
        [ 'a constraint',     23514, "$alike; ALTER TABLE t ADD CHECK (id < 5)" ]
    );

    for (@unfit) {
        my ($case, $sqlstate, $create) = @$_;
        $east->sql($create);
        my $rows = $east->sql('TABLE t');
        $hq->fails($add, qr/$sqlstate/, "$case is refused");
        $east->gives('TABLE t; DROP TABLE t', $rows, '... and the table is left alone');
    }
    $hq->gives($MASTERS, 'hq*', 'the failures added no master');

    $east->sql(
        q{CREATE TABLE t (n int, id int PRIMARY KEY) PARTITION BY RANGE (id);
          CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (5);
          CREATE TABLE t_high PARTITION OF t DEFAULT; INSERT INTO t VALUES (0, 1), (0, 7)}
    );
    $hq->sql('CREATE TABLE doomed (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
    $hq->fails("BEGIN; $add; INSERT INTO doomed VALUES (1), (1); COMMIT",
        qr/23505/, 'the commit fails');
    $hq->sql("UPDATE t SET n = 1 WHERE id = 2; $add");
    $east->gives('SELECT count(*), sum(n) FROM t', '10|1', 'a table gets the rows that it lacks');

    $west->sql("CREATE TABLE first (id int PRIMARY KEY); $TABLE; UPDATE t SET n = 1 WHERE id = 2");
    $hq->sql(q{SELECT repl.add_master('shop', 'west', copy_rows => false)});
    $west->gives('SELECT count(*) FROM first', 0, 'copy_rows => false copies nothing');

    $east->sql(
        q{UPDATE t SET id = 20 WHERE id = 1; INSERT INTO t_low VALUES (5, -1);
          CREATE TABLE t_later PARTITION OF t FOR VALUES FROM (100) TO (200); INSERT INTO t_later VALUES (6, 100)}
    );
    $west->sql('UPDATE t SET id = -2, n = 2 WHERE id = 9');
    is(push_all(@sites), 0, 'column order and partitions differ');
    all_give(
        q{SELECT string_agg(id || ':' || n, ' ' ORDER BY id) FROM t},
        '-2:2 -1:5 2:1 3:0 4:0 5:0 6:0 7:0 8:0 10:0 20:0 100:6',
        \@sites, '... and rows move between them'
    );
};

scenario 'add_master while the others write' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    $hq->sql(
        q{CREATE TABLE account (id int PRIMARY KEY, n int); INSERT INTO account SELECT generate_series(1, 20000), 0;
          CREATE TABLE entry (id bigserial PRIMARY KEY, n int)}
    );
    master_group('shop', 'account, entry', $hq, $east);
    $hq->sql(q{SELECT repl.add_resolution('account', 'additive', columns => 'n')});

    my $script = write_file($hq->node->basedir . '/deposit.sql', <<~'SQL');
        \set id random(1, 100)
        BEGIN;
        UPDATE account SET n = n + 1 WHERE id = :id;
        INSERT INTO entry (n) VALUES (1);
        COMMIT;
        SQL
    my @writers = map {
        IPC::Run::start(
            [ 'pgbench', '-n', '-c2', '-R400', '-T2', '-f', $script, $_->node->connstr($_->db) ],
            '>&', \my $report)
    } $hq, $east;
    $_->eventually('SELECT count(*) > 20 FROM entry', 't', 'writers are under way') for $hq, $east;
    push_to($east, $hq, 10);
    $hq->sql(q{SELECT repl.add_master('shop', 'west')});
    $west->sql(
        'BEGIN; UPDATE account SET n = n + 1 WHERE id <= 100; INSERT INTO entry (n) VALUES (100); COMMIT'
    );
    push_to($west, $east);
    ok($_->finish, 'no writer fails') for @writers;

    settled('account, entry', \@sites, 'the new master catches up');
    $west->gives('SELECT (SELECT sum(n) FROM account) - sum(n) FROM entry',
        0, '... with each change once');
};

scenario 'add_master, add_table and open transactions' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop($hq, $east);
    my @open = map { keeper($_) } $hq, $east;
    $open[$_]->sql("BEGIN; UPDATE t SET n = 1 WHERE id = 1 + $_") for 0, 1;
    $east->sql('UPDATE t SET n = 1 WHERE id = 3');

    my $admin = keeper($hq);
    $admin->start(q{SELECT repl.add_master('shop', 'west')});
    $hq->sql('SELECT pg_sleep(0.3)');
    $hq->gives(q{SET lock_timeout = '1s'; UPDATE t SET n = 1 WHERE id = 4}, '', 'writers go on');
    $east->gives(q{SET lock_timeout = '1s'; UPDATE t SET n = 1 WHERE id = 5},
        '', '... at both masters');
    $_->sql('COMMIT') for @open;
    is(join('', $admin->finish) =~ s/\s//gr, '', 'add_master succeeds');
    settled('t', \@sites, 'transactions that began earlier reach the new master');
    $west->gives('SELECT sum(n) FROM t', 5, '... all of them');

    $hq->sql('CREATE TABLE u (id int PRIMARY KEY, t int REFERENCES t)');
    $hq->sql('INSERT INTO t VALUES (11, 0); INSERT INTO u VALUES (1, 11)');
    $open[0]->sql('BEGIN; INSERT INTO u VALUES (2, 1)');
    $admin->start(q{SELECT repl.add_table('shop', 'u')});
    $hq->another->backends(q{wait_event_type = 'Lock'}, 1, 'add_table waits for a writer');
    $open[0]->sql('COMMIT');
    is(join('', $admin->finish) =~ s/\s//gr,
        '', '... and succeeds, though a parent row is still queued');
    settled('t, u', \@sites, '... with all rows');
};

scenario 'generated keys' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    my %keys = (
        plain    => 'serial',
        big      => 'bigserial',
        always   => 'int GENERATED ALWAYS AS IDENTITY',
        cached   => 'bigint GENERATED BY DEFAULT AS IDENTITY (START 1000 CACHE 20)',
        downward => 'int GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1)'
    );
    my @tables = sort keys %keys;
    my $insert = join '', map { "INSERT INTO $_ (n) SELECT generate_series(1, 40);" } @tables;
    $hq->sql("CREATE TABLE $_ (id $keys{$_} PRIMARY KEY, n int)") for @tables;
    $hq->sql($insert);

    master_group('shop', join(', ', @tables), $hq, $east);
    everywhere($insert, $hq, $east, $east);
    $hq->sql(q{SELECT repl.add_master('shop', 'west')});
    everywhere($insert, @sites);
    settled(join(', ', @tables), \@sites, 'no key collides');

    $hq->sql(q{SELECT repl.remove_master('shop', 'east')});
    $east->sql('DROP TABLE ' . join ', ', @tables);
    $hq->sql(q{SELECT repl.add_master('shop', 'east')});
    everywhere($insert, @sites);
    settled(join(', ', @tables), \@sites, q{... nor with a former master's});
    $west->gives("SELECT count(*) FROM $_", 400, "$_ has all rows") for @tables;

    $west->sql('TRUNCATE plain RESTART IDENTITY');
    push_all(@sites);
    everywhere($insert, @sites);
    settled('plain', \@sites, '... nor after RESTART IDENTITY');

    for my $reset (q{SELECT setval('plain_id_seq', 100000)},
        'ALTER SEQUENCE plain_id_seq RESTART 200000 INCREMENT 1')
    {
        everywhere("$reset; $insert", @sites);
        settled('plain', \@sites, "... nor after $reset");
    }
};

scenario 'TRUNCATE' => sub ($hq, $east) {
    my $sites = [ $hq, $east ];
    $hq->sql(
        "$TABLE; CREATE TABLE line (id int PRIMARY KEY, t int REFERENCES t) PARTITION BY RANGE (id);
         CREATE TABLE line_low PARTITION OF line FOR VALUES FROM (MINVALUE) TO (5);
         CREATE TABLE line_high PARTITION OF line DEFAULT; INSERT INTO line SELECT id, id FROM t"
    );
    master_group('shop', 't, line', @$sites);

    $east->sql('TRUNCATE line_low');
    settled('line', $sites, 'of a partition');
    $hq->sql('BEGIN; SAVEPOINT s; TRUNCATE line; ROLLBACK TO s; COMMIT');
    is(pending(@$sites), 0, 'rolled back');

    $hq->sql(
        'BEGIN; INSERT INTO t VALUES (11, 0); TRUNCATE t CASCADE; INSERT INTO t VALUES (1, 1); COMMIT'
    );
    $east->sql('INSERT INTO t VALUES (12, 2)');
    settled('t, line', $sites, 'with CASCADE, between inserts');
    $hq->gives('TABLE t ORDER BY id', "1|1\n12|2", q{... spares the other site's new row});

    $hq->sql('TRUNCATE t, line');
    $east->sql('UPDATE t SET n = 3 WHERE id = 1');
    is(push_to($hq, $east), '0|1', 'it conflicts with an update');
    $east->gives('SELECT conflict, (SELECT count(*) FROM t) FROM repl.deferred_errors',
        'delete|2', '... as a deletion');
  },
  sites => 2;

scenario 'order across three masters' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    $east->sql('INSERT INTO t VALUES (21, 0)');
    $hq->sql('INSERT INTO t VALUES (20, 0)');
    push_to($hq, $east);
    $east->sql('UPDATE t SET n = 1 WHERE id = 20');

    is(push_to($east, $west), '1|0', 'an update waits for the insert that it follows');
    my $waiting =
      q{SELECT pending_transactions, waiting_for FROM repl.destinations WHERE destination = 'west'};
    $east->gives($waiting, '1|hq', '... and says for whom');
    is(push_to($east, $west, 'parallelism => 4'), '0|0', '... also in parallel');
    is(push_to($hq,   $west), '1|0', 'the insert arrives');
    is(push_to($east, $west), '1|0', '... and then the update');
    $east->gives($waiting, '0|', '... and nothing waits');
    push_all(@sites);

    take_turns($hq, $east);
    settled('t', \@sites, 'interleaved histories');
    $west->gives('SELECT n, (SELECT count(*) FROM repl.conflicts) FROM t WHERE id = 1',
        '20|0', '... are no conflict');

    take_turns($east, $west);
    $hq->gives(q{SELECT repl.resync('shop', 'east')}, '', 'resync sees them through');
    settled('t', \@sites, '... and loses none');
    take_turns($east, $west);
    $hq->gives(q{SELECT repl.remove_master('shop', 'east')}, '', 'so does remove_master');
    settled('t', [ $hq, $west ], '... and loses none');
    $hq->gives('SELECT n FROM t WHERE id = 1', 60, '... at all');
};

scenario 'triggers and constraints' => sub ($hq, $east) {
    my $sites = [ $hq, $east ];
    $hq->sql(
        "$TABLE; CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE, lax int UNIQUE DEFERRABLE);
         INSERT INTO seat SELECT id, id, id FROM t;
         CREATE TABLE line (id int PRIMARY KEY, t int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE,
                            seat int REFERENCES seat ON DELETE SET NULL);
         INSERT INTO line SELECT id, id, id FROM t"
    );
    master_group('shop', 'line, seat, t', @$sites);
    everywhere(<<~'SQL', @$sites);
        CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            IF NEW.n IN (100, 101) THEN UPDATE t SET n = n + 1 WHERE id = NEW.id; END IF;
            IF NEW.n = 200 THEN DELETE FROM t WHERE id = NEW.id; END IF;
            IF NEW.n = 300 THEN DELETE FROM t WHERE id = NEW.id; INSERT INTO t VALUES (NEW.id, 301); END IF;
            RETURN NULL;
        END $$
        SQL
    for my $trigger ('"!first"', 'zz_last') {
        everywhere(
            "CREATE TRIGGER $trigger AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION meddle()",
            @$sites
        );
        $hq->sql('INSERT INTO t VALUES (11, 100), (12, 200), (13, 300), (14, 0), (15, 0), (16, 0)');
        settled('t', $sites, "trigger $trigger changes inserted rows");
        $east->sql('UPDATE t SET n = (id - 13) * 100 WHERE id > 13');
        settled('t', $sites, '... and updated ones');
        $hq->gives(
            'SELECT array_agg(n ORDER BY id) FROM t WHERE id > 10',
            '{102,301,102,301}',
            '... at their origin only'
        );
        $hq->sql('DELETE FROM t WHERE id > 10');
        everywhere("DROP TRIGGER $trigger ON t", @$sites);
    }

    $hq->sql('BEGIN; UPDATE seat SET place = -place; UPDATE seat SET place = 11 + place; COMMIT');
    settled('seat', $sites, 'a transaction swaps unique values');
    $east->sql('UPDATE seat SET lax = 11 - lax');
    settled('seat', $sites, '... and a statement deferrable ones');
    $hq->sql("UPDATE seat SET place = $_->[1] WHERE id = $_->[0]")
      for [ 1, 0 ], [ 2, 10 ], [ 1, 9 ];
    settled('seat', $sites, '... and several transactions');
    $east->sql(
        'BEGIN; UPDATE t SET n = id, id = -id WHERE id < 3; UPDATE t SET id = 3 + id WHERE id < 0; COMMIT'
    );
    settled('t, line', $sites, 'keys are swapped, and cascade');

    $hq->sql('DELETE FROM t WHERE id = 3; DELETE FROM seat WHERE id = 4');
    $east->sql('INSERT INTO t VALUES (30, 0); INSERT INTO line VALUES (30, 30)');
    settled('t, line, seat', $sites, 'deletions cascade once');

    $hq->sql('DELETE FROM t WHERE id = 5');
    $east->sql('INSERT INTO line VALUES (31, 5)');
    is(push_all(@$sites), 2, 'a new child meets the deletion of its parent');
    all_give('SELECT sqlstate FROM repl.deferred_errors', 23503, $sites, '... and both are parked');
    all_give('SELECT count(*) FROM line WHERE t NOT IN (SELECT id FROM t)',
        0, $sites, '... leaving no orphan');
  },
  sites => 2;

scenario 'types, settings and encodings' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    $east->sql('CREATE TYPE padding AS ENUM ()');
    everywhere($TYPE_SCHEMA, @sites);
    $hq->sql(
            "CREATE TABLE source (id int PRIMARY KEY, $TYPE_COLUMNS);"
          . join('', map { "INSERT INTO source VALUES ($_, @{[ typed_row($_) ]});" } 0 .. 6)
          . q{CREATE TABLE t (LIKE source INCLUDING ALL); INSERT INTO t SELECT * FROM source WHERE id < 3;
              CREATE TABLE "é" ("clé" text PRIMARY KEY, n int, big text, size int GENERATED ALWAYS AS (length(big) + n) STORED);
              ALTER TABLE "é" ALTER big SET STORAGE external; INSERT INTO "é" VALUES ('ß', 0, repeat('é', 100000))}
    );
    my @writers = map { keeper($_) } @sites;
    everywhere($SET_HOSTILE, @writers);
    master_group('shop', 'source, t, "é"', @writers);
    converged('t, "é"', \@sites, 'copied');

    my $columns = join ', ', @COLUMN_NAMES;
    $writers[1]->sql('INSERT INTO t SELECT * FROM source WHERE id >= 3');
    settled('t', \@sites, 'inserted');
    for my $round (1 .. 3) {
        $writers[ $round % 3 ]->sql(
            qq{UPDATE t SET ($columns) = (SELECT $columns FROM source WHERE id = (t.id + $round) % 7);
               UPDATE "é" SET n = n + 1; UPDATE "é" SET big = big || 'ü' WHERE n = 2}
        );
        settled('t, "é"', \@sites, 'updated at ' . name_of($sites[ $round % 3 ]));
    }
    $writers[0]->gives("SELECT count(*) FROM repl.compare('t', '$_')", 0, "compare with $_ agrees")
      for qw(east west);
    $writers[2]->sql(q{DELETE FROM t; UPDATE "é" SET "clé" = 'à'});
    settled('t, "é"', \@sites, 'deleted');

    $hq->sql(q{INSERT INTO "é" VALUES ('ж', 0)});
    $hq->sql(q{INSERT INTO "é" VALUES ('z', 0)});
    is(push_to($hq, $east), '1|1', 'a character that the destination lacks parks its transaction');
    $east->gives('SELECT sqlstate FROM repl.deferred_errors',
        '22P05', '... and the error can be read');
  },
  encodings => [qw(UTF8 LATIN1 UTF8)];

scenario 'keys that are equal without being identical' => sub ($hq, $east) {
    $hq->sql('CREATE TABLE t (id numeric PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)');
    master_group('shop', 't', $hq, $east);
    $hq->sql('UPDATE t SET id = 1.0');
    $hq->sql('UPDATE t SET id = 1.00, n = 1');
    settled('t', [ $hq, $east ], 'a key changes its form');

    $hq->sql(q{SELECT repl.add_resolution('t', 'latest_change'); INSERT INTO t VALUES (2.0, 1)});
    $east->sql('INSERT INTO t VALUES (2.00, 2)');
    is(push_all($hq, $east), 2, 'two forms of a key are parked, even under latest_change');
  },
  sites => 2;

scenario 'materialized views' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop($hq, $east);
    $east->sql(q{SELECT repl.create_log('t')});
    my @views = (
        mview($east, $east, 'totals', 'SELECT n, count(*) FROM t GROUP BY n', q{'fast'}),
        mview($west, $east, 'far',    'SELECT * FROM t@east WHERE n > 0',     q{'fast'})
    );
    my $instant =
      mview($east, $east, 'instant', 'SELECT sum(n) FROM t', q{'fast', on_commit => true});

    $hq->sql('UPDATE t SET n = id % 3; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (11, 5)');
    $east->sql('INSERT INTO t VALUES (12, 6)');
    settled('t', [ $hq, $east ], 'a log does not disturb pushes');
    $instant->equal_ok('follows a push');
    $_->fast_ok('sees pushed rows') for @views;

    $hq->sql('UPDATE t SET n = 9 WHERE id < 5');
    $east->sql(q{SELECT repl.repair('t', 'hq')});
    $hq->sql('TRUNCATE t; INSERT INTO t VALUES (1, 1)');
    push_all($hq, $east);
    $_->fast_ok('... and a truncation') for @views;

    $east->sql('INSERT INTO t VALUES (2, 2)');
    $_->{site}->sql("DROP TABLE $_->{name}") for $instant, @views;
    $east->sql(q{SELECT repl.drop_log('t'); INSERT INTO t VALUES (3, 3)});
    settled('t', [ $hq, $east ], 'nor does dropping the log');
};

scenario 'suspend and resume' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    insert_everywhere('t', @sites);
    my ($open, $admin, $old) = map { keeper($_) } $east, $hq, $west;
    $open->sql('BEGIN; UPDATE t SET n = 5 WHERE id = 1');
    $old->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t');
    $admin->start(q{SELECT repl.suspend('shop')});
    $hq->sql('SELECT pg_sleep(0.3)');
    $hq->another->backends(q{state = 'active' AND query LIKE 'SELECT repl.suspend%'},
        1, 'suspend waits for a writer');
    $open->sql('COMMIT');
    is(join('', $admin->finish) =~ s/\s//gr, '', 'suspend succeeds once a writer has ended');

    is(pending(@sites), 0, 'the queues are empty');
    all_give('SELECT count(*), sum(n) FROM t',        '13|8', \@sites, '... and all has arrived');
    all_give('SELECT status FROM repl.master_groups', 'suspended', \@sites, 'status');
    $old->fails('INSERT INTO t VALUES (0, 0); ROLLBACK',
        qr/55000/, 'an older snapshot cannot write');
    for
      my $write ('INSERT INTO t VALUES (0, 0)', 'UPDATE t SET n = 1', 'DELETE FROM t', 'TRUNCATE t')
    {
        $_->fails($write, qr/55000/, name_of($_) . " refuses $write") for @sites;
    }
    $west->restart('immediate');
    $west->fails('DELETE FROM t', qr/55000/, '... also after a crash');

    $hq->sql(
        q{SELECT repl.suspend('shop'); SELECT repl.replicate_ddl('shop', 'ALTER TABLE t ADD x int')}
    );
    $hq->sql(q{BEGIN; SELECT repl.resume('shop'); ROLLBACK});
    $east->fails('DELETE FROM t', qr/55000/, 'resume is rolled back');
    $hq->sql(q{SELECT repl.resume('shop')});
    all_give('SELECT count(x) FROM t', 0, \@sites, 'resume pushes the DDL');
    insert_everywhere('t', @sites);
    settled('t', \@sites, 'resumed');
};

scenario 'masters that leave' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);
    insert_everywhere('t', @sites);
    $hq->sql(q{SELECT repl.remove_master('shop', 'west')});
    settled('t', [ $hq, $east ], q{the others have a removed master's changes});
    $east->gives('SELECT count(*) FROM t', 13, '... all of them');
    all_give($MASTERS, 'east hq*', [ $hq, $east ], 'they have forgotten it');
    $west->gives('SELECT count(*) FROM repl.master_groups', 0, '... and it the group');
    insert_everywhere('t', @sites);
    is(pending(@sites), 2, 'nothing is queued for it, or by it');
    $west->sql('DROP TABLE t');

    $hq->sql(
        q{SELECT repl.add_master('shop', 'west'); SELECT repl.move_definition_site('shop', 'west')}
    );
    all_give($MASTERS, 'east hq west*', \@sites, 'it returns, and becomes the definition site');
    $hq->fails(q{SELECT repl.suspend('shop')}, qr/55000/, 'the former one is not');
    $west->sql(q{SELECT repl.replicate_ddl('shop', 'ALTER TABLE t ADD x int')});
    insert_everywhere('t', @sites);
    settled('t', \@sites, 'the new one defines');

    # Only east hears of west's last transaction, and builds on it.
    $west->sql('INSERT INTO t VALUES (50, 0)');
    push_to($west, $east);
    $east->sql('INSERT INTO t VALUES (51, 0)');
    $west->node->stop('immediate');
    $hq->attempt(q{SELECT repl.move_definition_site('shop', 'hq')});
    all_give(
        $MASTERS,
        'east hq* west',
        [ $hq, $east ],
        'another takes over from a dead definition site'
    );

    $hq->sql('CREATE TABLE u (id int PRIMARY KEY)');
    $hq->fails("SELECT repl.$_", qr/08001(?s:.*)west/, "$_ names the site that is down")
      for q{suspend('shop')}, q{replicate_ddl('shop', 'ALTER TABLE t DROP x')},
      q{add_table('shop', 'u')}, q{remove_table('shop', 't')},
      q{drop_master_group('shop')};
    $east->gives(q{SELECT to_regclass('u')}, '', '... and changes no other');
    insert_everywhere('t', $hq, $east);

    warns($hq, q{SELECT repl.remove_master('shop', 'west')},
        qr/west/, 'it is removed with a warning');
    is(push_all($hq, $east), 0, 'nothing waits for it');
    all_give(
        q{SELECT count(*) FROM repl.destinations WHERE destination = 'west' AND pending_transactions > 0},
        0,
        [ $hq, $east ],
        '... or is kept for it'
    );
    $east->sql(q{SELECT repl.drop_link('west')});
    $hq->sql(q{SELECT repl.repair('t', 'east')});
    all_give(
        'SELECT count(*) FROM t WHERE id IN (50, 51)',
        2,
        [ $hq, $east ],
        'repair brings its last row'
    );

    $west->node->start;
    $west->reconnect->attempt('INSERT INTO t VALUES (52, 0)');
    $west->fails(q{SELECT repl.push('hq')}, qr/55000/, 'should it come back, it is refused');
    $hq->gives('SELECT count(*) FROM t WHERE id = 52', 0, '... and writes nothing');
};

done_testing();
