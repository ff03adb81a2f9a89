# query() and exec(): parameters, transactions, errors and connections.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    'CREATE TABLE t (id int PRIMARY KEY, note text, u int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
$branch->sql('CREATE TABLE here (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)');

sub remote ($sql) { return sprintf q{SELECT repl.exec('hq', %s);}, literal($sql); }
sub insert ($id)  { return remote("INSERT INTO t VALUES ($id)"); }
my $ids = q{SELECT string_agg(id::text, ',' ORDER BY id) FROM t};
my $pid = q{SELECT * FROM repl.query('hq', 'SELECT pg_backend_pid()') r (pid int)};

for my $case (
    [ 'no parameters', q{'SELECT 1, current_user::text') r (a int, b text)}, '1|peer' ],
    [ 'no rows',       q{'SELECT 1 WHERE false') r (a int)},                 '' ],
    [
        'null and empty',
        q{'SELECT NULL::text, ''''') r (a text, b text) WHERE a IS NULL AND b = ''}, '|'
    ],
    [
        'typed parameters',
        q{'SELECT $1 + 1, $2, $3', 41, '{a,NULL}'::text[], '2020-02-03'::date) r (a int, b text[], c date)},
        '42|{a,NULL}|2020-02-03'
    ],
    [ 'untyped literal', q{'SELECT $1::text', 'it''s; --') r (a text)},      q{it's; --} ],
    [ 'null parameter',  q{'SELECT $1::int IS NULL', NULL::int) r (a bool)}, 't' ],
    [ 'variadic array',  q{'SELECT $1::int + $2::int', VARIADIC ARRAY[1, 2]) r (a int)}, '3' ],
    [ 'bytea',           q{'SELECT $1::bytea', '\x00ff'::bytea) r (a bytea)},            '\x00ff' ],
    [ 'convertible type', q{'SELECT 1::int2, 1.239') r (a bigint, b numeric(4, 2))},     '1|1.24' ],
    [ 'comment and semicolon', qq{' select 1 -- one\r\n;') r (a int)},                   '1' ],
    [ 'utility statement',     q{'SHOW max_prepared_transactions') r (a text)},          '40' ]
  )
{
    $branch->gives("SELECT * FROM repl.query('hq', $case->[1]", $case->[2], $case->[0]);
}

for my $case (
    [
        'remote SQLSTATE and link name',
        q{'SELECT 1 / 0') r (a int)},
        qr/22012: link "hq": division by zero/
    ],
    [
        'error after many rows',
        q{'SELECT 1 / (50000 - g) FROM generate_series(1, 50000) g') r (a int)}, qr/22012/
    ],
    [ 'remote hint',        q{'SELECT nte FROM t') r (a int)},  qr/42703.*HINT: .*t\.note/s ],
    [ 'wrong column count', q{'SELECT 1, 2') r (a int)},        qr/42804/ ],
    [ 'wrong column type',  q{'SELECT ''x''::text') r (a int)}, qr/22P02|42804/ ],
    [ 'missing parameter',  q{'SELECT $1::int + $2::int', 1) r (a int)}, qr/parameter/ ],
    [ 'COPY out',           q{'COPY t TO STDOUT') r (a int)},            qr/COPY/ ],
    [ 'COPY in',            q{'COPY t FROM STDIN') r (a int)},           qr/COPY/ ]
  )
{
    $branch->fails("SELECT * FROM repl.query('hq', $case->[1]", $case->[2], $case->[0]);
    $branch->gives(remote('SELECT 1'), 1, '... and the link still works');
}

$branch->gives(
    q{SELECT count(*), sum(a) FROM repl.query('hq',
        'SELECT g, repeat(''x'', 100) FROM generate_series(1, 200000) g') r (a int, b text)},
    '200000|20000100000', 'a result larger than work_mem'
);
$branch->gives(
    q{SELECT sum(b) FROM repl.query('hq', 'SELECT generate_series(1, 3)') r (a int),
        LATERAL repl.query('hq', 'SELECT $1 * 10', a) s (b int)},
    60, 'one query feeds another on the same link'
);

$branch->gives(
    q{SELECT repl.exec('hq', 'INSERT INTO t SELECT generate_series(1, $1), $2', 3, 'x'::text)},
    3, 'exec counts rows');
$branch->gives(
    q{SELECT * FROM repl.query('hq', 'DELETE FROM t WHERE id = 2 RETURNING id') r (a int)},
    2, 'query can write');
$hq->gives($ids, '1,3', 'both were committed');

# Each script, with +N for a remote insert, and the rows that it leaves.
for my $case (
    [ 'BEGIN; +1 +2 COMMIT',                                                        '1,2' ],
    [ 'BEGIN; +1 ROLLBACK',                                                         '' ],
    [ 'BEGIN; +1 SELECT 1 / 0; COMMIT',                                             '' ],
    [ 'BEGIN; +1 SAVEPOINT a; +2 ROLLBACK TO a; +3 COMMIT',                         '1,3' ],
    [ 'BEGIN; SAVEPOINT a; SAVEPOINT b; +1 RELEASE b; ROLLBACK TO a; +2 COMMIT',    '2' ],
    [ 'BEGIN; SAVEPOINT a; +1 SAVEPOINT b; +2 ROLLBACK TO b; +3 RELEASE a; COMMIT', '1,3' ],
    [ 'BEGIN; +1 SAVEPOINT a; +1 ROLLBACK TO a; +2 COMMIT',                         '1,2' ],
    [ 'BEGIN; +1 COMMIT AND CHAIN; +2 ROLLBACK',                                    '1' ],
    [ 'BEGIN; +1 INSERT INTO here VALUES (1), (1); COMMIT',                         '' ],
    [
        q{DO $$ BEGIN FOR i IN 1..4 LOOP BEGIN
          PERFORM repl.exec('hq', 'INSERT INTO t VALUES ($1)', i); PERFORM 1 / (i % 2);
        EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$}, '1,3'
    ]
  )
{
    my ($script, $expected) = @$case;
    $hq->sql('DELETE FROM t');
    $branch->attempt($script =~ s/\+(\d)/insert($1)/ger);
    $hq->gives($ids, $expected, $script =~ s/\n.*//sr);
}

$hq->sql('DELETE FROM t');
$branch->sql('BEGIN;' . insert(1));
$branch->gives(remote('SELECT FROM t'), 1, 'a transaction sees its own remote write');
$hq->gives($ids, '', 'others do not');
$branch->fails(q{SELECT repl.close_link('hq')}, qr/"hq"/, 'a link in use cannot be closed');
$branch->sql('ROLLBACK');

$branch->sql(
    'BEGIN; INSERT INTO here VALUES (1);' . remote('INSERT INTO t (id, u) VALUES (1, 1), (2, 1)'));
$branch->fails('COMMIT', qr/23505/, 'the remote commit fails');
$branch->gives('SELECT count(*) FROM here', 0, '... and takes the local one along');

$branch->sql('BEGIN ISOLATION LEVEL REPEATABLE READ;' . remote('SELECT FROM t'));
$hq->sql('INSERT INTO t VALUES (9)');
$branch->gives(remote('SELECT FROM t') . 'COMMIT', 0, 'repeatable read holds remotely');
$hq->sql('DELETE FROM t');

for my $control (
    'COMMIT',
    ' /* c */ end',
    'rollback;',
    'ABORT',
    'BEGIN',
    'START TRANSACTION',
    'SAVEPOINT s',
    'COMMIT AND CHAIN',
    'SELECT 1; COMMIT',
    q{PREPARE TRANSACTION 'p'},
    'DO $$ BEGIN COMMIT; END $$'
  )
{
    $branch->sql('BEGIN;' . insert(1));
    $branch->fails(
        remote($control) . 'ROLLBACK',
        qr/transaction|multiple commands/,
        "refused: $control"
    );
}
$branch->fails(
    'BEGIN;' . insert(1) . q{PREPARE TRANSACTION 'p'},
    qr/0A000/,
    'PREPARE TRANSACTION is refused'
);
$branch->fails(
    'BEGIN READ ONLY;' . insert(1) . 'COMMIT',
    qr/25006/,
    'a read-only transaction cannot write remotely'
);
$hq->gives($ids, '', 'none of those committed');

my $open  = 'SELECT is_open FROM repl.links';
my $first = $branch->sql($pid);
$branch->gives("$pid; $open",                         "$first\nt", 'the connection is kept');
$branch->gives("SELECT repl.close_link('hq'); $open", "\nf",       'close_link');
$hq->backends("pid = $first", 0, '... ends the remote backend');
isnt($branch->sql($pid), $first, '... and the link opens again');

my $other = database($hq, 'other');
$branch->another->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($other));
$branch->gives(
    q{SELECT * FROM repl.query('hq', 'SELECT current_database()') r (a name)},
    'other',
    'an open link follows alter_link in another session'
);

my ($host, $port) = ($hq->node->host, $hq->node->port);
my $services = write_file(
    $branch->node->basedir . '/pg_service.conf',
    "[central]\nhost=$host\nport=$port\ndbname=other\n"
);
{
    local $ENV{PGSERVICEFILE} = $services;
    $branch->restart;
}
for my $case ([ 'uri.example.com', "postgresql://peer:$PASSWORD\@/other?host=$host&port=$port" ],
    [ 'service', "service=central user=peer password=$PASSWORD" ])
{
    my ($name, $conninfo) = @$case;
    $branch->gives(
        "SELECT repl.create_link('$name', '$conninfo');
         SELECT * FROM repl.query('$name', 'SELECT current_user, current_database()') r (a name, b name);
         SELECT repl.drop_link('$name')", "\npeer|other\n", "link $name"
    );
    $branch->fails("SELECT repl.exec('$name', 'SELECT')", qr/42704/, '... is gone once dropped');
}

done_testing();
