# Every kind of value survives, whatever the settings and encodings.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

# A type, then values of it.
my @types = (
    [ 'bool',           't',                             'f' ],
    [ 'int2',           '-32768',                        '32767' ],
    [ 'int8',           '-9223372036854775808',          '9223372036854775807' ],
    [ 'float4',         '1.1754944e-38',                 'NaN',       '-0',     '0' ],
    [ 'float8',         '0.30000000000000004',           '-Infinity', '5e-324', '-0', '0' ],
    [ 'numeric',        '1.0',                           '1.00',      'NaN',    '1e-200' ],
    [ 'numeric(6, 2)',  '1234.56',                       '0' ],
    [ 'money',          '-12.34',                        '1000' ],
    [ 'text',           '',                              "é\t\\N\n\\.\n'", 'ß' x 5000 ],
    [ 'varchar(5)',     'ééééé',                         'a ' ],
    [ 'char(4)',        'é',                             '' ],
    [ '"char"',         'a',                             '\351' ],
    [ 'name',           'é',                             'n' ],
    [ 'bytea',          '\x00ff5c',                      '' ],
    [ 'date',           '2020-02-03',                    '0044-03-15 BC', 'infinity' ],
    [ 'time',           '23:59:59.999999',               '24:00' ],
    [ 'timetz',         '01:02:03.000004+05:45',         '00:00-12' ],
    [ 'timestamp',      '2020-02-03 04:05:06.000007',    '-infinity' ],
    [ 'timestamptz',    '2020-11-01 05:30:00.000001+00', '1880-01-02 00:00+00' ],
    [ 'interval',       '-1 day -00:00:00.000001',       '1 mon', '30 days', '-1 year +2 days' ],
    [ 'uuid',           'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11' ],
    [ 'json',           '{"é":  1, "é": 2}',  'null' ],
    [ 'jsonb',          '{"é": [1.0, null]}', '"x"' ],
    [ 'jsonpath',       '$."é"[*] ? (@ > 1)' ],
    [ 'point',          '(0.1,0.30000000000000004)', '(1,2)' ],
    [ 'box',            '(2,2),(0,0)',               '(4,1),(0,0)' ],
    [ 'polygon',        '((0,0),(1,1),(2,0))' ],
    [ 'inet',           '192.0.2.1/24', '2001:db8::1' ],
    [ 'macaddr',        '08:00:2b:01:02:03' ],
    [ 'varbit',         '101', '' ],
    [ 'tsvector',       'é:1A b:2' ],
    [ 'tsquery',        'é & !b' ],
    [ 'pg_lsn',         '16/B374D848' ],
    [ 'xid8',           '18446744073709551615' ],
    [ 'tstzrange',      '[2020-02-03 00:00+00,)',      'empty' ],
    [ 'int4multirange', '{[1,3),[5,9)}',               '{}' ],
    [ 'int[]',          '[0:1][2:3]={{1,NULL},{3,4}}', '{}' ],
    [ 'text[]',         '{é,"NULL",NULL,""}' ],
    [ 'regclass',       'landmark', 'pg_class' ],
    [ 'regtype[]',      '{mood,integer}' ],
    [ 'regconfig',      'english' ],
    [ 'aclitem',        'peer=r/peer' ],
    [ 'mood',           'très', 'sad' ],
    [ 'mood[]',         '{sad,NULL,très}' ],
    [ 'positive',       '1', '2' ],
    [ 'positive[]',     '{1,2}' ],
    [ 'pair',           '(é,très,2020-02-03)', '(,,)' ],
    [ 'pair[]',         '{"(é,sad,2020-02-03)",NULL}' ],
    [
        'textual',
        '(landmark,2020-02-03,0.30000000000000004,"-1 day -00:00:01",é,"2020-02-03 04:05+00")'
    ],
    [ 'floatrange', '[0.1,0.30000000000000004)' ]
);
my $schema = q{
    CREATE TABLE landmark ();
    CREATE TYPE mood AS ENUM ('sad', 'très');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TYPE pair AS (a text, gone int, b mood, c date);
    CREATE TYPE textual AS (a regclass, b date, c float8, d interval, e text, f timestamptz);
    CREATE TYPE floatrange AS RANGE (subtype = float8);
    ALTER TYPE pair DROP ATTRIBUTE gone};
my $columns = join ', ', map { "c$_ $types[$_][0]" } keys @types;

# Row N takes each type's Nth value, with NULL after the last.
sub row ($n) {
    return join ', ',
      map { my $i = $n % @$_; ($i ? literal($_->[$i]) : 'NULL') . "::$_->[0]" } @types;
}

my @hostile = (
    q{DateStyle = 'SQL, DMY'},
    'IntervalStyle = sql_standard',
    'extra_float_digits = -10',
    q{TimeZone = 'Asia/Kolkata'},
    'bytea_output = escape',
    'search_path = public, pg_catalog',
    'array_nulls = off'
);
my $hostile = join '', map { "SET $_;" } @hostile;

my %other_encoding = (UTF8 => 'KOI8R', LATIN1 => 'UTF8');

my ($hq, $branch) = two_sites();
$hq->sql(join '', map { "ALTER ROLE peer SET $_;" } @hostile, 'standard_conforming_strings = off');

for my $encodings ([qw(UTF8 UTF8)], [qw(LATIN1 UTF8)], [qw(UTF8 LATIN1)]) {
    my $db     = join '_', @$encodings;
    my $master = install(database($hq,     $db, "TEMPLATE template0 ENCODING $encodings->[0]"));
    my $site   = install(database($branch, $db, "TEMPLATE template0 ENCODING $encodings->[1]"));
    link_to($site, 'hq', $master);
    $master->sql("ALTER ROLE peer SET client_encoding = $other_encoding{$encodings->[0]}");

    # The two ends differ in OIDs and attribute numbers.
    $site->sql('CREATE TYPE padding AS ENUM ();' . $schema =~ s/gone int, (.*)\)/$1, gone int)/r);
    $master->sql(
        "$schema; CREATE TABLE keyed (id int PRIMARY KEY, $columns); CREATE TABLE keyless (LIKE keyed);
         CREATE TABLE source (LIKE keyed); SELECT repl.create_log('keyed'), repl.create_log('keyless');"
          . join '', map { "INSERT INTO source VALUES ($_, @{[ row($_) ]});" } 0 .. 6
    );
    $master->sql("INSERT INTO $_ SELECT * FROM source WHERE id < 3") for qw(keyed keyless);
    my @views = map { both_mviews($master, $site, $_, "SELECT * FROM $_\@hq") } qw(keyed keyless);
    $_->equal_ok("$db: built") for @views;

    # Writing and refreshing run under bad settings, comparing under the defaults.
    my %actor = map { $_ => $_->another } $master, $site;
    $_->sql("$hostile SET client_encoding = " . $other_encoding{ $_->sql('SHOW server_encoding') })
      for values %actor;
    my $list = join ', ', map { "c$_" } keys @types;
    for my $step (
        [ 'fast', 'INSERT INTO %s SELECT * FROM source WHERE id >= 3' ],
        [
            'fast',
            "UPDATE %s t SET ($list) = (SELECT $list FROM source s WHERE s.id = (t.id + 1) %% 7)"
        ],
        [ 'fast', 'UPDATE %s SET id = id + 10' ],
        [
            'complete',
            "UPDATE %s t SET ($list) = (SELECT $list FROM source s WHERE s.id = t.id %% 7) WHERE id > 12"
        ],
        [ 'fast', 'DELETE FROM %s WHERE id %% 2 = 0' ]
      )
    {
        my ($method, $change) = @$step;
        $actor{$master}->sql(sprintf $change, $_) for qw(keyed keyless);
        for my $view (@views) {
            $actor{ $view->{site} }
              ->gives($view->refresh_sql($method), $method, "$view->{name}: $method");
            $view->equal_ok("$db: " . substr $change, 0, 20);
        }
    }
    for my $view (@views) {
        $actor{ $view->{site} }
          ->gives($view->refresh_sql('complete', 'inserted + updated + deleted'),
            0, "$view->{name}: equal rows are not rewritten");
    }

    $actor{$site}->sql(
        "CREATE TABLE fetched AS SELECT * FROM repl.query('hq', 'TABLE public.source') r (id int, $columns)"
    );
    $views[1]->with(name => 'fetched', query => 'TABLE source')->equal_ok("$db: query results");
    my $parameters = join ', ', map { "\$$_" } 1 .. @types + 1;
    $master->sql('CREATE TABLE sent (LIKE source)');
    $actor{$site}->sql(
        "SELECT repl.exec('hq', 'INSERT INTO public.sent VALUES ($parameters)', id, $list) FROM fetched"
    );
    $views[0]->with(name => 'sent', query => 'TABLE source')->equal_ok("$db: exec parameters");

    next unless $encodings->[1] eq 'LATIN1';
    $master->sql(q{INSERT INTO keyed (id, c8) VALUES (99, '漢')});
    $site->fails($views[1]->refresh_sql('fast'), qr/22P05/,
        'a character that the site cannot hold');
    $master->sql('DELETE FROM keyed WHERE id = 99');
    $views[1]->force_ok('... does not block the view once it is gone');
}

$hq->sql(
    q{CREATE TYPE only_here AS ENUM ('a'); CREATE DOMAIN code AS varchar(3);
      CREATE TABLE t (id int PRIMARY KEY, e only_here, c code, n numeric(6, 2), s text COLLATE "POSIX")}
);
$branch->fails(
    q{SELECT repl.create_mview('v', 'SELECT * FROM t@hq')},
    qr/42704.*only_here/s,
    'a type that the site lacks'
);
mview($branch, $hq, 'v', 'SELECT c, n, e::text FROM t@hq');
$branch->gives(
    q{SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute
      WHERE attrelid = 'v'::regclass AND attnum > 0},
    'character varying(3), numeric(6,2), text',
    'domains arrive as their base type, and modifiers are kept'
);

done_testing();
