# Columns of every kind of type, values for them, and settings that change their text.
package ReplTypes;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Exporter 'import';
use ReplTest;

our @EXPORT_OK = qw($TYPE_SCHEMA $TYPE_COLUMNS @COLUMN_NAMES @HOSTILE $SET_HOSTILE typed_row);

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
our $TYPE_SCHEMA = q{
    CREATE TABLE landmark ();
    CREATE TYPE mood AS ENUM ('sad', 'très');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TYPE pair AS (a text, gone int, b mood, c date);
    CREATE TYPE textual AS (a regclass, b date, c float8, d interval, e text, f timestamptz);
    CREATE TYPE floatrange AS RANGE (subtype = float8);
    ALTER TYPE pair DROP ATTRIBUTE gone};
our @COLUMN_NAMES = map { "c$_" } keys @types;
our $TYPE_COLUMNS = join ', ', map { "c$_ $types[$_][0]" } keys @types;

# Row N takes each type's Nth value, with NULL after the last.
sub typed_row ($n) {
    return join ', ',
      map { my $i = $n % @$_; ($i ? literal($_->[$i]) : 'NULL') . "::$_->[0]" } @types;
}

our @HOSTILE = (
    q{DateStyle = 'SQL, DMY'},
    'IntervalStyle = sql_standard',
    'extra_float_digits = -10',
    q{TimeZone = 'Asia/Kolkata'},
    'bytea_output = escape',
    'search_path = public, pg_catalog',
    'array_nulls = off'
);
our $SET_HOSTILE = join '', map { "SET $_;" } @HOSTILE;

1;
