# Creating, refreshing and dropping synonyms; local ones; who may use them.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplSynonyms;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, s text DEFAULT 'none', n int); INSERT INTO t VALUES (1, 'one', 10), (2, 'two', 20);
      CREATE SCHEMA other; GRANT USAGE ON SCHEMA other TO peer;
      CREATE TABLE other.t AS SELECT 'other' AS s; GRANT SELECT ON other.t TO peer}
);
my $rows = "1|one|10\n2|two|20";

sub columns ($name) {
    return
      "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attname)
            FROM pg_attribute WHERE attrelid = '$name'::regclass AND attnum > 0 AND NOT attisdropped";
}

subtest 'ways of writing names' => sub {
    link_to($branch, 'hq.example.com', $hq);
    for my $target (
        't@hq',              'PUBLIC.T@HQ',
        '"public"."t"@"hq"', " public . t \@ hq\r\n",
        't@HQ.Example.com',  't@"hq.example.com"'
      )
    {
        is(synonym($branch, " Public . S\r\n", $target),
            's', 'created for ' . $target =~ s/\s+/ /gr);
        $branch->gives(q{SELECT * FROM s ORDER BY id; SELECT FROM repl.drop_synonym('S')},
            $rows, '... read and dropped');
    }
    for my $case (
        (
            map { [ 's', $_, qr/42601|42602|22023/ ] } '',
            '@hq', 't@', '"t@hq', 't u@hq', 't@hq; SELECT 1'
        ),
        (map { [ $_, 't@hq', qr/42601|42602|22023/ ] } '', 'a b', '"s'),
        [ 's',        'absent@hq',   qr/42(?:P01|704).*absent/ ],
        [ 's',        'absent.t@hq', qr/(?:42P01|42704|3F000).*absent/ ],
        [ 's',        'absent',      qr/42(?:P01|704).*absent/ ],
        [ 's',        't@absent',    qr/42704.*absent/ ],
        [ 's',        't_pkey@hq',   qr/42(?:809|P01|704).*t_pkey/ ],
        [ 'absent.s', 't@hq',        qr/3F000.*absent/ ]
      )
    {
        my ($name, $target, $error) = @$case;
        $branch->fails(
            sprintf('SELECT repl.create_synonym(%s, %s)', literal($name), literal($target)),
            $error, "refused: '$name' for '$target'");
    }
    $branch->fails("SELECT repl.create_synonym($_)", qr/22004/, "refused: $_")
      for q{NULL, 't@hq'}, q{'s', NULL};
    $branch->sql(
        q{CREATE TABLE plain (); CREATE VIEW plain_view AS SELECT 1 AS one; CREATE FUNCTION plain_f() RETURNS int RETURN 1}
    );
    $branch->fails(q{SELECT repl.create_synonym('plain', 't@hq')}, qr/42P07/, 'a name in use');
    for my $name (qw(plain plain_view plain_f absent)) {
        $branch->fails(
            "SELECT repl.${_}_synonym('$name')",
            qr/42(?:809|704|P01).*$name/,
            "$_: $name is no synonym"
        ) for qw(drop refresh);
    }
    $branch->gives(
        q{BEGIN; SELECT FROM repl.create_synonym('s', 't@hq'); ROLLBACK; SELECT count(*) FROM repl.synonyms},
        0,
        'nothing is left'
    );
};

subtest 'the list, and plain DDL' => sub {
    synonym($branch, 't', 't@hq');
    $branch->gives(
        q{SELECT synonym, kind, target, link, owner FROM repl.synonyms},
        "t|table|public.t|hq|$SUPERUSER",
        'the synonym is listed'
    );
    $branch->another->gives('SELECT * FROM t ORDER BY id',
        $rows, 'a session that has yet to load the library');

    $hq->sql('ALTER ROLE peer SET search_path = other, public');
    my $later = $branch->another;
    synonym($later, 'other_t', 't@hq');
    $later->gives(
        'TABLE other_t; SELECT * FROM t ORDER BY id',
        "other\n$rows",
        q{a target is found once, on the link user's path}
    );
    $hq->sql('ALTER ROLE peer RESET search_path');

    $branch->gives(
        q{CREATE SCHEMA moved; ALTER FOREIGN TABLE other_t RENAME TO renamed; ALTER FOREIGN TABLE renamed SET SCHEMA moved;
          SELECT FROM repl.refresh_synonym('moved.renamed'); TABLE moved.renamed},
        'other', 'a renamed synonym keeps its target'
    );
    $branch->gives('DROP FOREIGN TABLE moved.renamed; SELECT count(*) FROM repl.synonyms',
        1, 'DROP FOREIGN TABLE');

    synonym($branch, 'brief', 't@hq.example.com');
    $branch->fails(q{SELECT repl.drop_link('hq.example.com')},
        qr/2BP01/, 'a synonym holds its link');
    $branch->gives(
        q{SELECT FROM repl.drop_link('hq.example.com', cascade => true); SELECT to_regclass('brief') IS NULL},
        't',
        '... or goes with it'
    );
};

subtest 'remote columns change' => sub {
    $hq->sql(
        q{CREATE TABLE c (id int, a text, b int, e varchar(3)); INSERT INTO c VALUES (1, 'a', 2, 'e')}
    );
    synonym($branch, 'c', 'c@hq');
    $branch->sql(
        q{CREATE ROLE reader; GRANT SELECT ON c TO reader; CREATE VIEW ids AS SELECT id FROM c; PREPARE b AS SELECT b FROM c; EXECUTE b}
    );
    my $refresh = q{SELECT FROM repl.refresh_synonym('c');};

    $hq->sql(
        q{DROP TABLE c; CREATE TABLE c (extra int DEFAULT 7, e varchar(3), b int, a text, id int); INSERT INTO c VALUES (0, 'e', 2, 'a', 1)}
    );
    $branch->gives('TABLE c', '1|a|2|e', 'columns are matched by name');
    $branch->gives(q{INSERT INTO c VALUES (2, 'b', 3, 'f') RETURNING *},
        '2|b|3|f', '... for writing too');

    $hq->sql('ALTER TABLE c RENAME a TO renamed');
    $branch->fails($_, qr/42703.*\ba\b/, "a column is gone: $_")
      for 'TABLE c', q{SELECT id FROM c WHERE a = 'a'}, q{UPDATE c SET a = 'x'},
      q{INSERT INTO c (a) VALUES ('x')};
    $branch->gives('SELECT sum(b) FROM c', 5, '... and the others can be read');

    # The first two have the size of an integer.
    for my $type ('real', q{date USING date '2000-01-02'}, 'text', 'bigint USING 2') {
        $hq->sql("ALTER TABLE c ALTER b TYPE $type");
        $branch->fails($_, qr/42804.*\bb\b/, "b is $type: $_")
          for 'EXECUTE b', 'SELECT id, b FROM c WHERE random() < 2', 'DELETE FROM c RETURNING b';
    }
    $branch->gives(
        "$refresh " . columns('c'),
        'b bigint, e character varying(3), extra integer, id integer, renamed text',
        'refresh_synonym'
    );
    $branch->gives('SELECT id, b, renamed, extra FROM c ORDER BY id',
        "1|2|a|0\n2|2|b|7", '... cures both');
    $branch->gives(q{SELECT count(*), has_table_privilege('reader', 'c', 'SELECT') FROM ids},
        '2|t', '... and keeps grants and views');
    $branch->gives('INSERT INTO c (id) VALUES ((random() * 0)::int) RETURNING extra',
        7, '... and takes up defaults');

    $hq->sql('ALTER TABLE c ALTER e TYPE varchar(9)');
    $branch->gives("$refresh UPDATE c SET e = 'ninechars' WHERE id = 1 RETURNING e",
        'ninechars', 'a longer type');
    $hq->sql('ALTER TABLE c DROP id');
    $branch->fails($refresh, qr/2BP01.*ids/s, 'a view needs a column that is gone');
    $hq->sql('DROP TABLE c');
    $branch->fails($_, qr/42(?:P01|704).*\bc\b/, "the target is gone: $_")
      for 'SELECT b FROM c', $refresh;

    $hq->sql(
        'CREATE TABLE under (id int); INSERT INTO under VALUES (1); CREATE VIEW c AS TABLE under');
    $branch->gives("$refresh UPDATE c SET id = 5 WHERE random() < 2 RETURNING *",
        5, 'a view has taken its place');
};

subtest 'IMPORT FOREIGN SCHEMA' => sub {
    $hq->sql(
        q{CREATE SCHEMA "Far" CREATE TABLE a (id serial, s text) CREATE VIEW "B b" AS SELECT 1 AS one
              CREATE TABLE p (id int) PARTITION BY LIST (id) CREATE TABLE p1 PARTITION OF "Far".p DEFAULT;
          GRANT USAGE ON SCHEMA "Far" TO peer; GRANT ALL ON ALL TABLES IN SCHEMA "Far" TO peer;
          GRANT ALL ON ALL SEQUENCES IN SCHEMA "Far" TO peer}
    );
    for my $case (
        [ '',                             'B b,a,p' ],
        [ 'LIMIT TO (p1, "B b", absent)', 'B b,p1' ],
        [ 'EXCEPT (p)',                   'B b,a' ]
      )
    {
        $branch->gives(
            qq{DROP SCHEMA IF EXISTS here CASCADE; CREATE SCHEMA here;
               IMPORT FOREIGN SCHEMA "Far" $case->[0] FROM SERVER hq INTO here;
               SELECT string_agg(relname, ',' ORDER BY relname) FROM pg_class WHERE relnamespace = 'here'::regnamespace},
            $case->[1], "imported: $case->[0]"
        );
    }
    $branch->gives(
        q{INSERT INTO here.a (s) SELECT 'x' WHERE random() < 2 RETURNING *; TABLE here."B b"},
        "1|x\n1", 'they work, with remote defaults');
    $branch->gives(q{SELECT count(*) FROM repl.synonyms WHERE synonym::text LIKE 'here.%'},
        2, '... and are listed');
    $branch->fails('IMPORT FOREIGN SCHEMA absent FROM SERVER hq INTO here',
        qr/absent/, 'a missing schema');
};

subtest 'foreign tables by hand' => sub {
    $branch->sql(
        q{SELECT repl.create_link('down', 'host=} . $branch->node->basedir . q{');
          CREATE FOREIGN TABLE unreachable (id int) SERVER down OPTIONS (rows '1234');
          CREATE FOREIGN TABLE moved.t (n int, s text DEFAULT repl.remote_default(NULL::text), id int OPTIONS (indexed 'true'))
              SERVER hq OPTIONS (schema_name 'public')}
    );
    like($branch->sql('EXPLAIN SELECT id, random() FROM unreachable'),
        qr/rows=1234 /, 'planning needs no connection');
    $branch->fails('TABLE unreachable', qr/08001.*down/, '... and reading does');
    $branch->gives(
        'BEGIN; INSERT INTO moved.t (n, id) SELECT 30, 3 WHERE random() < 2 RETURNING *; ROLLBACK',
        '30|none|3', 'remote_default'
    );
    unlike(remote_sql($branch, 'SELECT s FROM moved.t ORDER BY s'),
        qr/ORDER BY/, 'without a locale, text is ordered here');
    $branch->fails(
        "ALTER FOREIGN TABLE moved.t $_",
        qr/HV00D|HV024|22023|42601|22P02/,
        "refused: $_"
      )
      for q{OPTIONS (colour 'red')}, q{OPTIONS (rows 'many')}, q{OPTIONS (rows '-1')},
      q{OPTIONS (is_view 'perhaps')}, q{OPTIONS (indexed 'true')}, q{ALTER n OPTIONS (rows '1')};
    $branch->sql(q{SELECT repl.drop_link('down', cascade => true)});
};

subtest 'local tables' => sub {
    $branch->sql(q{CREATE TABLE moved.own (id serial PRIMARY KEY, s text DEFAULT 'none')});
    is(synonym($branch, 'own', 'moved.own'), 'own', 'created');
    $branch->gives(
        q{INSERT INTO own DEFAULT VALUES; INSERT INTO own (s) VALUES ('b'), ('c'); UPDATE own SET s = 'B' WHERE id = 2 RETURNING *;
          DELETE FROM own WHERE id = 3; SELECT id FROM own WHERE id = 1 FOR UPDATE; SELECT * FROM moved.own ORDER BY id},
        "2|B\n1\n1|none\n2|B", 'read and written'
    );
    $branch->gives(
        "COPY own (s) FROM STDIN;\nd\n\\.\nDELETE FROM moved.own WHERE s = 'd' RETURNING id",
        4, 'COPY FROM');
    $branch->gives('COPY own (id) TO STDOUT', "1\n2", 'COPY TO');
    $branch->gives(
        q{SELECT kind, target, link IS NULL FROM repl.synonyms WHERE synonym::text = 'own'},
        'table|moved.own|t', 'listed');
    $branch->gives(
        q{CREATE VIEW over_own AS SELECT id FROM own; ALTER TABLE moved.own ADD n int DEFAULT 1;
          SELECT FROM repl.refresh_synonym('own'); SELECT sum(n) FROM own JOIN over_own USING (id)},
        2, 'refreshed'
    );
    $branch->gives(
        q{ALTER TABLE moved.own RENAME TO mine; SELECT FROM repl.refresh_synonym('own'); SELECT count(*) FROM own},
        2,
        'the target is renamed'
    );
    synonym($branch, 'second', 't');
    $branch->gives('SELECT * FROM second ORDER BY id', $rows, 'a synonym for a synonym');
    $branch->fails(q{SELECT repl.drop_synonym('t')}, qr/2BP01/, '... holds it');
    $branch->gives(q{SELECT FROM repl.drop_synonym('second'); SELECT to_regclass('second') IS NULL},
        't', 'dropped');
};

subtest privileges => sub {
    $hq->sql(
        q{CREATE ROLE alice LOGIN PASSWORD 'a'; CREATE ROLE bob LOGIN PASSWORD 'b';
          CREATE VIEW who AS SELECT current_user::text AS name; GRANT SELECT ON who TO alice, bob;
          GRANT SELECT (id), UPDATE (n) ON t TO alice}
    );
    $branch->sql(
        q{CREATE ROLE alice; CREATE ROLE bob; SELECT repl.grant_access('alice', 'user'); GRANT CREATE ON SCHEMA public TO alice, bob}
    );
    my ($alice, $bob) = map { $branch->another(role => $_) } qw(alice bob);

    is(synonym($bob, 'b', 'plain'), 'b', 'creating needs no level');
    $alice->fails(
        q{SELECT repl.create_synonym('a', 't@hq')},
        qr/42501.*hq/,
        '... but the right to use the link'
    );
    $alice->fails(execute_sql('TABLE t@hq'), qr/42501.*hq/, '... as does execute');
    $alice->fails(
        q{SELECT repl.create_synonym('moved.a', 'plain')},
        qr/42501/,
        '... and to create in the schema'
    );

    for my $name (qw(t own)) {
        $alice->fails("SELECT repl.${_}_synonym('$name')", qr/42501/, "only its owner may $_ $name")
          for qw(drop refresh);
    }

    $branch->sql('GRANT SELECT (id), UPDATE (n) ON t TO bob');
    $bob->fails('SELECT id FROM t', qr/42501.*hq/, 'reading needs the right to use the link');
    $branch->sql('GRANT USAGE ON FOREIGN SERVER hq TO bob');
    $bob->gives(
        'PREPARE ids AS SELECT sum(id) FROM t; EXECUTE ids; UPDATE t SET n = 10 WHERE id = 1',
        3, 'granted columns');
    $bob->fails($_, qr/42501/, "not granted: $_")
      for 'TABLE t', 'SELECT max(s) FROM t', q{SELECT id FROM t WHERE s = 'one'},
      'UPDATE t SET n = n',
      'UPDATE t SET s = NULL', 'UPDATE t SET n = 1 RETURNING s', 'INSERT INTO t VALUES (9)',
      'DELETE FROM t',
      'TRUNCATE t', 'COPY t TO STDOUT', 'SELECT id FROM t WHERE EXISTS (TABLE here.a)',
      'WITH w AS (TABLE c) TABLE w',
      'SELECT id FROM t UNION ALL SELECT id FROM c', 'TABLE ids';
    $branch->sql('REVOKE USAGE ON FOREIGN SERVER hq FROM bob');
    $bob->fails('EXECUTE ids', qr/42501/, 'a revoked link stops a cached plan');

    link_to($alice, 'mine', $hq, '');
    $alice->sql(q{SELECT repl.set_link_user('mine', 'alice', 'a')});
    synonym($alice, $_->[0], "$_->[1]\@mine") for [qw(who who)], [qw(narrow t)];
    $alice->sql(
        'CREATE VIEW as_owner AS TABLE who; CREATE VIEW as_caller WITH (security_invoker) AS TABLE who;
         GRANT SELECT ON who, as_owner, as_caller TO bob'
    );
    $alice->gives('SELECT sum(id) FROM narrow', 3, 'the remote privileges suffice');
    $alice->fails('TABLE narrow', qr/42501/, '... or do not');
    $bob->gives('TABLE as_owner',
        'alice', q{through a view, its owner's right and credentials count});
    $alice->sql('GRANT USAGE ON FOREIGN SERVER mine TO bob');
    $bob->fails('TABLE who', qr/2F003|08001/, 'the owner of a synonym lends no credentials');
    $bob->sql(q{SELECT repl.set_link_user('mine', 'bob', 'b')});
    $bob->gives('SELECT * FROM who, as_owner, as_caller',
        'bob|alice|bob', 'one statement, two roles');
    $bob->gives('SELECT name FROM who UNION SELECT name FROM as_owner ORDER BY 1',
        "alice\nbob", '... in a set operation');
    $branch->gives(
        'PREPARE me AS TABLE who; SET ROLE alice; EXECUTE me; SET ROLE bob; EXECUTE me; RESET ROLE',
        "alice\nbob",
        'a cached plan follows the role'
    );

    $branch->sql('GRANT SELECT ON own TO bob; GRANT USAGE ON SCHEMA moved TO bob');
    $bob->fails('TABLE own', qr/42501/, q{a local synonym lends no privilege on its target});
    $branch->sql(
        'GRANT SELECT ON moved.mine TO bob; ALTER TABLE moved.mine ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON moved.mine USING (id = 2)'
    );
    $bob->gives('SELECT id FROM own', 2, '... and row security holds');

    $branch->sql(
        'CREATE VIEW hidden WITH (security_barrier) AS SELECT * FROM t WHERE id = 1; GRANT SELECT ON hidden TO bob'
    );
    $bob->gives('SELECT id FROM hidden WHERE 10 / (n - 20) < 0',
        1, 'a security barrier holds at the other site');
};

subtest 'dump and restore' => sub {
    $hq->sql('CREATE FUNCTION plus(a int, b int = 1) RETURNS int RETURN a + b');
    synonym($branch, 'plus', 'plus@hq');
    $branch->sql(execute_sql('CREATE VIEW made AS SELECT sum(n) FROM t@hq'));
    my $copy = database($branch, 'copy');
    my $file = $branch->node->basedir . '/dump';
    $branch->node->command_ok([ 'pg_dump', '-Fc', '-f', $file, 'postgres' ], 'pg_dump');
    $branch->node->command_ok([ 'pg_restore', '--exit-on-error', '-d', 'copy', $file ],
        'pg_restore');
    my $list = 'SELECT s::text FROM repl.synonyms s ORDER BY 1';
    $copy->gives($list, $branch->sql($list), 'the synonyms are the same');
    $copy->gives(
        'SELECT plus(1), (TABLE made), count(*) FROM own; INSERT INTO t (id) VALUES (3) RETURNING s',
        "2|30|2\nnone",
        '... and work'
    );
    $copy->gives(
        q{DROP VIEW made; SELECT count(*) FROM repl.synonyms WHERE synonym::text LIKE 'repl.%'},
        0, q{a restored view's synonym goes with it});
};

done_testing();
