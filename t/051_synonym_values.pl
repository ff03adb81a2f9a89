# Values, names and collations keep their meaning through a synonym.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplSynonyms;
use ReplTest;
use ReplTypes qw($TYPE_SCHEMA $TYPE_COLUMNS @COLUMN_NAMES @HOSTILE $SET_HOSTILE typed_row);
use Test::More;

my ($hq, $branch) = two_sites(conf => [$PRELOAD]);
$hq->sql(join '', map { "ALTER ROLE peer SET $_;" } @HOSTILE, 'standard_conforming_strings = off');
my $HERE =
  q{CREATE FUNCTION here(x anyelement) RETURNS anyelement LANGUAGE plpgsql AS 'BEGIN RETURN x; END'};

# New databases, made with the given clauses.
sub new_twins ($name, @clauses) {
    my ($there, $here) = map { "TEMPLATE template0 $_" } @clauses;
    my $master = install(database($hq,     $name, $there));
    my $site   = install(database($branch, $name, $here));
    link_to($site, 'hq', $master);
    my $twins = twins($master, $site, $here);
    $twins->at_site($HERE);
    return ($twins, $master, $site);
}

for my $encoding (qw(UTF8 LATIN1)) {
    subtest "every type, from $encoding" => sub {
        my ($twins, $master, $site) = new_twins(lc $encoding, "ENCODING $encoding", '');
        $site->sql('CREATE TYPE padding AS ENUM ()');    # for different OIDs
        $twins->everywhere($TYPE_SCHEMA);
        my $fill = join '', map { "INSERT INTO %1\$s VALUES ($_, @{[ typed_row($_) ]});" } 0 .. 6;
        $twins->at_master(
            "CREATE TABLE t (id int, $TYPE_COLUMNS); CREATE VIEW v AS TABLE t;"
              . sprintf($fill, 't'),
            qw(t v)
        );
        $twins->at_site("CREATE TABLE near (id int, $TYPE_COLUMNS);" . sprintf $fill, 'near');
        my $list = join ', ', @COLUMN_NAMES;

        $twins->watch('t');
        for my $settings ('', $SET_HOSTILE) {
            $twins->agree(
                map { "$settings $_; RESET ALL" } 'TABLE t',
                'SELECT here(t) FROM t',
                'SELECT ' . join(', ', map { "$_\::text" } @COLUMN_NAMES) . ' FROM t',
                'DELETE FROM t RETURNING *; INSERT INTO t TABLE near',
                'DELETE FROM t WHERE here(true) RETURNING *; INSERT INTO t TABLE near RETURNING *',
                "UPDATE t SET ($list) = (SELECT $list FROM near WHERE id = (t.id + 1) % 7) RETURNING *",
                'BEGIN; UPDATE v SET id = here(id) + 10 RETURNING id; UPDATE v SET id = id - 10; COMMIT'
            );
        }
        $twins->agree('TRUNCATE t;' . sprintf $fill, 't');
        return if $encoding ne 'UTF8';

        # Each value as a constant, as a parameter and as a join key, where its type has equality.
        $twins->watch;
        my @comparable =
          grep { ($twins->truth->attempt("SELECT FROM t a JOIN t b USING ($_)"))[1] eq '' }
          @COLUMN_NAMES;
        cmp_ok(scalar @comparable, '>', 40, 'most types can be compared');
        $twins->at_site(
            q{CREATE FUNCTION matches(col text) RETURNS SETOF text LANGUAGE plpgsql AS $$
              DECLARE value text; type regtype; ids int[];
              BEGIN
                  FOR value, type IN EXECUTE format('SELECT %1$I, pg_typeof(%1$I) FROM near', col) LOOP
                      EXECUTE format('SELECT array_agg(id ORDER BY id) FROM t WHERE %I = %L::%s', col, value,
                                     format_type(type, -1)) INTO ids;
                      RETURN NEXT ids;
                  END LOOP;
              END$$; SET array_nulls = on}
        );
        $twins->agree(
            map {
                "SELECT matches('$_'); SELECT id, (SELECT count(*) FROM t WHERE t.$_ = near.$_) FROM near;
                 SELECT t.id, near.id FROM near JOIN t USING ($_)"
            } @comparable
        );
    };
}

my $twins = twins($hq, $branch);
$twins->at_site($HERE);

subtest 'text stays text' => sub {
    $twins->at_master(q{CREATE TABLE notes (id int, s text)}, 'notes');
    $twins->watch('notes');
    $twins->at_site(
        'PREPARE find (text) AS SELECT id FROM notes WHERE s = $1; SET plan_cache_mode = force_generic_plan'
    );
    for my $text (
        map { literal($_) } '',
        q{it's}, '\\', q{a\\'; DELETE FROM notes; --},
        '$1 $$ %s ?', 'notes@hq', "a\tb\r\n\\.\n", '\N', 'NULL', '{"a",b}', '/* 漢'
      )
    {
        $twins->agree(
            "INSERT INTO notes VALUES (1, $text); INSERT INTO notes VALUES (here(2), $text); EXECUTE find($text);
             UPDATE notes SET s = s || $text WHERE s = ANY (ARRAY[$text, 'x']) AND id = 1 RETURNING *;
             SELECT here(id), $text FROM notes WHERE s IN ($text, 'y') OR strpos(s, $text) > 1"
        );
    }
    $twins->agree(
        q{SET standard_conforming_strings = off; SELECT id FROM notes WHERE s = E'\\\\\\\\'; RESET standard_conforming_strings},
        q{INSERT INTO notes SELECT here(3), repeat('long', 500000); SELECT md5(here(s)) FROM notes WHERE id = 3}
    );
};

subtest 'odd names' => sub {
    my $odd  = '"' . q{a 'b' ""c"" = d\e, f@g.h; $1 %s ż} . '"';
    my $long = 'n' x 63;
    $twins->at_master(
        qq{CREATE SCHEMA $odd; GRANT USAGE ON SCHEMA $odd TO peer;
           CREATE TABLE $odd.$odd ($odd int DEFAULT 5, "select" int, "C1" int, c1 int, r1 int, $long int);
           GRANT ALL ON $odd.$odd TO peer}
    );
    link_to($branch, $odd, $hq);
    $branch->sql("CREATE SCHEMA $odd");
    synonym($branch, "$odd.$odd", "$odd.$odd\@$odd");
    $twins->watch("$odd.$odd");

    for my $one (1, 'here(1)') {
        $twins->agree(
            qq{INSERT INTO $odd.$odd ("select", "C1", c1, r1, $long) VALUES ($one, 2, 3, 4, 6), (2, 1, 9, 0, 0) RETURNING *},
            qq{UPDATE $odd.$odd AS "table" SET $odd = "select" + $one WHERE "table".r1 = 4 RETURNING $odd},
            qq{SELECT "C1", c1 AS r1, $one FROM $odd.$odd ORDER BY c1, $long},
            qq{SELECT r2.$odd, sum(r1.r1) + $one FROM $odd.$odd r2 JOIN $odd.$odd r1 USING ($long) GROUP BY 1},
            qq{SELECT x FROM $odd.$odd q (x, c1, y, z) WHERE c1 = $one},
            qq{DELETE FROM $odd.$odd WHERE $odd > $one RETURNING *}
        );
    }
    $branch->gives(sprintf('SELECT FROM repl.%s_synonym(%s)', $_, literal("$odd.$odd")), '', $_)
      for qw(refresh drop);
};

subtest 'functions and settings are those of this site' => sub {
    $twins->watch;
    $twins->everywhere(q{CREATE TYPE mood AS ENUM ('sad', 'glad')});
    $hq->sql(
        q{CREATE FUNCTION twice(i int) RETURNS int IMMUTABLE RETURN -1;
          CREATE FUNCTION public.lower(s varchar) RETURNS text RETURN 'wrong'}
    );
    $twins->at_site(
        q{CREATE FUNCTION twice(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2 * i; END';
          CREATE DOMAIN small AS int CHECK (VALUE < 3); CREATE SEQUENCE counter}
    );
    $twins->at_master(
        q{CREATE TABLE e (id int2, m mood, at timestamptz, v varchar, x float8);
          INSERT INTO e VALUES (1, 'sad', '2020-02-03 23:00Z', 'A', 0.1), (2, 'glad', '2020-02-04 01:00Z', 'b', 1e-7)},
        'e'
    );

    # The order of an enum may differ between sites.
    $hq->sql(q{ALTER TYPE mood ADD VALUE 'calm' BEFORE 'sad'});
    $twins->at_site(q{ALTER TYPE mood ADD VALUE 'calm'});
    $twins->at_master(q{INSERT INTO e VALUES (3, 'calm')});
    like(remote_sql($branch, q{SELECT id FROM e WHERE m = 'sad'}),
        qr/WHERE/, 'equality of an enum is sent');
    $twins->agree(
        'SELECT twice(id) FROM e WHERE twice(id) > 2',
        q{SELECT lower(v) FROM e WHERE lower(v) = 'a'},
        q{SELECT id FROM e WHERE m = 'sad'},
        q{SELECT id FROM e WHERE m > 'sad'},
        'SELECT max(m), min(greatest(m, \'glad\')), array_agg(id ORDER BY m) FROM e',
        'SELECT id FROM e ORDER BY m',
        'SELECT id, rank() OVER (ORDER BY m) FROM e',
        q{SELECT id FROM e WHERE at < now() AND at < current_date AND current_setting('port') = '}
          . $branch->node->port . q{'},
        q{SET TimeZone = 'Asia/Tokyo'; SELECT at::date, count(*) FROM e WHERE at > timestamp '2020-02-04 07:00' GROUP BY 1; RESET TimeZone},
        q{BEGIN; SELECT count(*) FROM e; SET LOCAL TimeZone = 'America/Lima'; SET LOCAL DateStyle = German;
          SET LOCAL extra_float_digits = -14; SELECT at::text, date_trunc('day', at), (x / 3)::text, concat(x / 3) FROM e; COMMIT},
        q{SELECT id, nextval('counter') FROM e ORDER BY id},
        q{SELECT pg_typeof(m), 'e'::regclass, 'mood'::regtype FROM e},
        [ 'SELECT id::small FROM e', '23514' ]
    );

    $hq->sql(
        q{CREATE TYPE only_there AS ENUM ('a'); CREATE TABLE lacking (e only_there);
          CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> 'bad'); CREATE TABLE coded (c code)}
    );
    $branch->fails(
        q{SELECT repl.create_synonym('lacking', 'lacking@hq')},
        qr/42704.*only_there/s,
        'a type that this site lacks'
    );
    synonym($branch, 'coded', 'coded@hq');
    $branch->gives(
        q{INSERT INTO coded VALUES ('a'); INSERT INTO coded VALUES (here('b'::text)); UPDATE coded SET c = here(c) || 'x';
          SELECT c, pg_typeof(c) FROM coded ORDER BY c},
        "ax|character varying\nbx|character varying", 'a domain arrives as its base type'
    );
    $branch->fails("INSERT INTO coded VALUES ($_)", qr/23514/, '... and is checked there')
      for q{'bad'}, q{here('bad'::text)};
};

sub collations ($name, $there, $here) {
    return subtest "collations: $name" => sub {
        my ($pair, undef, $site) = new_twins($name, $there, $here);
        $pair->at_master(
            q{CREATE TABLE w (s text, named text COLLATE "sv-x-icu", list text[]);
              INSERT INTO w SELECT s, s, ARRAY[s] FROM unnest('{a,B,b,É,é,z,Ä,_x}'::text[]) s}, 'w'
        );
        $pair->agree(
            (
                map {
                    (
                        "SELECT $_ FROM w ORDER BY $_",
                        "SELECT $_ FROM w ORDER BY $_ DESC LIMIT 2",
                        "SELECT min($_), max($_), string_agg($_, '' ORDER BY $_) FROM w",
                        "SELECT here($_) FROM w WHERE $_ < 'b'",
                        "SELECT upper($_), lower($_), initcap($_), greatest($_, 'b'), $_ ~ '\\w', $_ ILIKE 'é' FROM w",
                        "SELECT $_, rank() OVER (ORDER BY $_) FROM w WHERE ($_, 1) > ('a', 1)",
                        "SELECT count(*) FROM w WHERE $_ > ANY (ARRAY['c', 'Z'])"
                    )
                } 's',
                'named',
                '(s COLLATE "C")',
                '(s COLLATE "en-x-icu")',
                '(named COLLATE "default")'
            ),
            'SELECT list FROM w ORDER BY list',
            'SELECT DISTINCT ON (upper(s)) s FROM w ORDER BY upper(s), s',
            'SET enable_hashjoin = off; SET enable_nestloop = off; SELECT here(a.s) FROM w a JOIN (SELECT here(s) AS s FROM w) b USING (s)',
            q{BEGIN; DELETE FROM w WHERE s < 'b' RETURNING s; ROLLBACK}
        );
        like(remote_sql($site, q{SELECT s FROM w WHERE s = 'a'}), qr/WHERE/, 'equality is sent');
        like(remote_sql($site, 'SELECT named FROM w ORDER BY named'),
            qr/ORDER BY/, '... and order by a named collation');
    };
}

SKIP: {
    skip 'the server lacks ICU', 2
      unless $hq->sql(q{SELECT count(*) FROM pg_collation WHERE collname = 'sv-x-icu'});
    my $icu = q{LOCALE_PROVIDER icu ICU_LOCALE 'en'};
    collations('icu_there', $icu, '');
    collations('icu_here',  '',   $icu);
}

done_testing();
