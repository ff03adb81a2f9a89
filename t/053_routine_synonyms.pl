# Synonyms for functions and procedures, remote and local.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplSynonyms;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
my $twins = twins($hq, $branch);
$twins->everywhere(q{CREATE TYPE mood AS ENUM ('sad', 'glad')});

my $routines = q{
    CREATE SCHEMA lib; GRANT USAGE ON SCHEMA lib TO PUBLIC;
    CREATE TABLE lib.t (id int PRIMARY KEY, s text); GRANT ALL ON lib.t TO PUBLIC;
    CREATE FUNCTION lib.plus(a int, b int = 10, c int = 100) RETURNS int RETURN a + b + c;
    CREATE FUNCTION lib.plus(a text, b text) RETURNS text RETURN a || b;
    CREATE FUNCTION lib.plus(a numeric) RETURNS numeric RETURN -a;
    CREATE FUNCTION lib.nulls(text) RETURNS text RETURN coalesce($1, 'null');
    CREATE FUNCTION lib.total(VARIADIC v int[]) RETURNS bigint RETURN (SELECT sum(x) FROM unnest(v) x);
    CREATE FUNCTION lib.cheer(m mood, d date) RETURNS mood[] RETURN ARRAY[m, CASE WHEN d = '2020-02-03' THEN 'glad'::mood END];
    CREATE FUNCTION lib.put(i int, s text) RETURNS void LANGUAGE sql AS 'INSERT INTO lib.t VALUES (i, s)';
    CREATE FUNCTION lib.series(n int) RETURNS SETOF int LANGUAGE sql AS 'SELECT generate_series(1, n)';
    CREATE FUNCTION lib.squares(n int) RETURNS TABLE (i int, "Square" int) LANGUAGE sql AS 'SELECT g, g * g FROM generate_series(1, n) g';
    CREATE FUNCTION lib.halves(INOUT n int, OUT rest int) LANGUAGE sql AS 'SELECT n / 2, n % 2';
    CREATE FUNCTION lib.all_rows() RETURNS SETOF lib.t LANGUAGE sql AS 'TABLE lib.t';
    CREATE FUNCTION lib.one_row(id int) RETURNS lib.t LANGUAGE sql AS 'SELECT * FROM lib.t WHERE id = $1';
    CREATE FUNCTION lib."it's $$ %s"("a ""b" text, "select" int) RETURNS text RETURN repeat($1, $2);
    CREATE PROCEDURE lib.store(i int, s text = 'none') LANGUAGE sql AS 'INSERT INTO lib.t VALUES (i, s)';
    CREATE PROCEDURE lib.bump(INOUT n int, step int, OUT was text) LANGUAGE plpgsql AS 'BEGIN was = n; n = n + step; END';
    CREATE FUNCTION lib.same(x anyelement) RETURNS anyelement LANGUAGE sql AS 'SELECT x'};
my @names = (
    qw(plus nulls total cheer put series squares halves all_rows one_row store bump),
    q{"it's $$ %s"}
);
$twins->at_master($routines);
$twins->truth->sql('SET search_path = public, lib');

sub calls {
    return $twins->agree(
        q{SELECT plus(1), plus(1, 2), plus(1, 2, 3), plus('a', 'b'::text), plus(1.50), plus(NULL::int)},
        'SELECT plus(b => 2, a => 1)',
        q{SELECT nulls(NULL), nulls(''), nulls($$'); DELETE FROM lib.t; --\\$$)},
        'SELECT total(1, 2, 3), total(VARIADIC ARRAY[4, 5])',
        q{SET DateStyle = 'SQL, DMY'; SELECT cheer('sad', '03/02/2020'); RESET DateStyle},
        q{SELECT put(1, 'a'); CALL store(2); CALL store(3, NULL); SELECT * FROM all_rows()},
        'SELECT series(3), series(0); SELECT * FROM series(2)',
        'SELECT "Square", i FROM squares(3)',
        'SELECT rest, n FROM halves(7)',
        'SELECT s, id FROM one_row(2); SELECT (one_row(1)).s; SELECT * FROM one_row(9)',
        q{SELECT "it's $$ %s"('ab', 2)},
        'CALL bump(1, 2, NULL)',
        'SELECT id, plus(id) FROM all_rows()',
        'BEGIN; CALL store(4); SAVEPOINT s; CALL store(5); ROLLBACK TO s; COMMIT; BEGIN; CALL store(6); ROLLBACK; SELECT * FROM all_rows()',
        [ 'CALL store(1)', '23505' ]
    );
}

subtest remote => sub {
    is(synonym($branch, $_, "lib.$_\@hq"), '', "created: $_") for @names;
    $twins->watch('lib.t');
    calls();
    $branch->gives(
        q{SELECT DISTINCT kind, target, link FROM repl.synonyms WHERE synonym::text LIKE 'plus%'},
        'routine|lib.plus|hq', 'listed');
    $branch->fails(q{SELECT repl.create_synonym('same', 'lib.same@hq')},
        qr/0A000.*same/s, 'polymorphic arguments');
    $branch->fails(q{SELECT repl.create_synonym('plus', 'lib.plus@hq')},
        qr/42723|42710/, 'a name in use');

    $hq->sql(
        'DROP FUNCTION lib.plus(numeric); CREATE FUNCTION lib.plus(d date) RETURNS date RETURN d + 1;
         CREATE OR REPLACE FUNCTION lib.plus(a int, b int = 20, c int = 200) RETURNS int RETURN a + b + c;
         DROP FUNCTION lib.plus(text, text); CREATE FUNCTION lib.plus(a text, b text) RETURNS int RETURN length(a || b)'
    );
    $branch->gives('SELECT plus(1)', 221, 'defaults are the remote ones');
    $branch->sql(
        q{CREATE ROLE alice; CREATE VIEW sums AS SELECT plus(1, 2, 3); GRANT EXECUTE ON FUNCTION plus(int) TO alice;
          REVOKE EXECUTE ON FUNCTION plus(int, int) FROM PUBLIC; SELECT repl.refresh_synonym('plus')}
    );
    $branch->gives(
        q{SELECT plus(date '2020-02-03'), plus('a', 'b'::text), to_regprocedure('plus(numeric)') IS NULL, (TABLE sums)},
        '2020-02-04|2|t|6',
        'refresh_synonym takes up the signatures, and keeps views'
    );

    my $alice = $branch->another(role => 'alice');
    $alice->fails('SELECT plus(1)', qr/42501.*hq/, 'a caller needs the right to use the link');
    $branch->sql('GRANT USAGE ON FOREIGN SERVER hq TO alice');
    $alice->gives('SELECT plus(1)', 221, '... and no level');
    $alice->fails('SELECT plus(1, 2)', qr/42501/, 'privileges have survived the refresh');

    $branch->fails(q{SELECT repl.drop_synonym('plus')}, qr/2BP01/, 'a view holds the synonym');
    $branch->sql(
        'DROP VIEW sums; CREATE FUNCTION plus(bool) RETURNS int RETURN 0; DROP ROUTINE nulls');
    $branch->sql(sprintf 'SELECT repl.drop_synonym(%s)', literal($_))
      for grep { $_ ne 'nulls' } @names;
    $branch->gives(
        q{SELECT count(*) FROM repl.synonyms; SELECT oid::regprocedure FROM pg_proc WHERE pronamespace = 'public'::regnamespace},
        "0\nplus(boolean)",
        'dropping takes every overload, and no other function'
    );
};

subtest local => sub {
    $twins->watch;
    $twins->truth->sql('DROP SCHEMA lib CASCADE');
    $twins->at_site($routines);
    is(synonym($branch, $_, "lib.$_"), '', "created: $_") for @names, 'same';
    calls();
    $twins->agree(q{SELECT same(1), same('a'::text)}, 'TABLE lib.t');

    $branch->sql('REVOKE EXECUTE ON FUNCTION lib.nulls FROM PUBLIC');
    $branch->another(role => 'alice')
      ->fails(q{SELECT nulls('a')}, qr/42501/, 'a synonym lends no privilege');
    $branch->gives(
        q{SELECT DISTINCT kind, target, link IS NULL FROM repl.synonyms WHERE synonym::text LIKE 'plus%'},
        'routine|lib.plus|t', 'listed'
    );
};

done_testing();
