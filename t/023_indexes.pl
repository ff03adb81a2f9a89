# Refreshes large enough for index entries to be sorted, checked with amcheck.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Cluster;
use ReplTest;
use Test::More;

my $site = server('site', conf => ['maintenance_work_mem = 8MB']);
$site->sql(
    q{CREATE EXTENSION amcheck;
      CREATE TABLE t (id uuid PRIMARY KEY, n int, code text, label name, tags int[]);
      SELECT repl.create_log('t')}
);
my @views = (mview($site, $site, 'keyed', 'TABLE t'), mview($site, $site, 'keyless', 'SELECT n, code FROM t'));
$site->sql(
    q{CREATE UNIQUE INDEX ON keyed (code); CREATE INDEX ON keyed (label, n DESC) INCLUDE (code);
      CREATE INDEX ON keyed (reverse(code)) WHERE n % 2 = 0; CREATE INDEX ON keyed USING gin (tags);
      CREATE INDEX ON keyed USING brin (n)}
);

for my $case (
    [
        inserts => q{INSERT INTO t SELECT md5(g::text)::uuid, g, md5((-g)::text), nullif(g % 97, 0)::text, ARRAY[g % 5]
                     FROM generate_series(1, 30000) g}
    ],
    [ 'unique values shifted among rows' => q{UPDATE t SET code = md5((-(n % 30000 + 1))::text)} ],
    [ 'keys changed'                     => q{UPDATE t SET id = md5(id::text)::uuid WHERE n % 3 = 0} ],
    [ 'a column with a GIN index changed' => q{UPDATE t SET tags = ARRAY[7] WHERE n % 4 = 0} ],
    [ deletes                            => q{DELETE FROM t WHERE n % 5 = 0} ]
  )
{
    my ($name, $change) = @$case;
    $site->sql($change);
    $_->fast_ok($name) for @views;
    $site->gives(
        q{SELECT count(bt_index_parent_check(indexrelid, true, true)) FROM pg_index JOIN pg_class c ON c.oid = indexrelid
          WHERE indrelid IN ('keyed'::regclass, 'keyless'::regclass) AND relam = 403}, 5, '... and the B-trees are whole'
    );
}
$site->gives('SET enable_seqscan = off; SELECT count(*) FROM keyed WHERE tags @> ARRAY[7]', 6000, 'so is the GIN index');

$site->sql(q{UPDATE t SET code = CASE WHEN n IN (29998, 29999) THEN 'twice' ELSE reverse(code) END});
$site->fails($views[0]->refresh_sql('fast'), qr/23505/, 'a duplicate among sorted entries is found');

done_testing;
