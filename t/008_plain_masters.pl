# Masters that cannot serve a log: no extension, or a hot standby.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my $hq     = server('hq', bare => 1);
my $branch = server('branch');
$hq->sql(
    q{CREATE TYPE mood AS ENUM ('sad', 'ok');
      CREATE TABLE t (id int PRIMARY KEY, g int, m mood[], j json, r regtype, at timestamptz DEFAULT clock_timestamp());
      INSERT INTO t SELECT g, nullif(g % 4, 0), '{ok}', '[1]', 'mood' FROM generate_series(1, 1000) g;
      CREATE VIEW plain AS SELECT g, j FROM t;
      ALTER ROLE peer SET DateStyle = German}
);
$branch->sql(q{CREATE TYPE mood AS ENUM ('ok', 'sad')});
my $standby = standby($hq, 'standby');
link_to($branch, 'hq',      $hq);
link_to($branch, 'standby', $standby);

sub change {
    $hq->sql(
        'UPDATE t SET g = g + 1 WHERE id % 100 = 1; DELETE FROM t WHERE id = (SELECT max(id) FROM t)'
    );
    $hq->node->wait_for_catchup($standby->node);
    return;
}

my @views = map {
    (
        mview($branch, $hq, "${_}_rows", "SELECT * FROM t\@$_"),
        mview($branch, $hq, "${_}_sums", "SELECT g, sum(id) FROM t\@$_ GROUP BY g; -- totals")
          ->with(query => 'SELECT g, sum(id) FROM t GROUP BY g'),
        mview($branch, $hq, "${_}_plain", "SELECT * FROM plain\@$_")
    )
} qw(hq standby);
$_->equal_ok('built') for @views;
change();
$_->falls_back_ok('no extension') for @views;
$branch->fails(q{SELECT repl.create_mview('bad', 'SELECT * FROM t@hq', 'fast')},
    qr/extension/i, 'method fast says what is missing');
$branch->gives(
    q{SELECT possible, detail ~* 'extension' FROM repl.explain_mview('hq_rows') WHERE capability = 'fast'},
    'f|t',
    'so does explain_mview'
);
change();
$branch->gives(q{SELECT count(*) > 0 FROM repl.compare('hq_rows')},
    't', 'compare finds the changes');
$branch->gives(q{SELECT count(*) FROM repl.refresh('hq_rows, standby_rows, hq_sums')},
    3, 'a list over two links');
$_->equal_ok('refreshed in a list') for @views[ 0, 1, 3 ];

install($hq)->sql(q{SELECT repl.create_log('t')});
change();
$views[0]->falls_back_ok('the extension arrives');
my $local = mview($hq, $hq, 'local', 'SELECT id, g FROM t');
change();
$views[0]->fast_ok('... and the view turns fast');
$views[3]->falls_back_ok('a standby with the extension and a log');

$standby->gives('SELECT count(*) FROM repl.mviews; SELECT count(*) FROM repl.logs',
    "1\n1", 'monitoring works on a standby');
$standby->fails($local->refresh_sql('force'), qr/25006/, 'refreshing does not');

$hq->sql('DROP EXTENSION repl CASCADE');
change();
$views[0]->falls_back_ok('the extension leaves');

done_testing();
