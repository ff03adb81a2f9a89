# A remote site gets only what its link user could read in SQL.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, tenant int, note text, secret text);
      INSERT INTO t SELECT g, g % 2 + 1, 'n', 's' FROM generate_series(1, 100) g;
      REVOKE ALL ON t FROM peer; GRANT SELECT (id, tenant, note) ON t TO peer; SELECT repl.create_log('t');
      CREATE ROLE rival LOGIN PASSWORD 'rival'; GRANT SELECT ON t TO rival}
);
$branch->sql(
    q{CREATE ROLE alice; GRANT CREATE ON SCHEMA public TO alice; SELECT repl.grant_access('alice', 'user')}
);
my $alice = $branch->another(role => 'alice');
my $peer  = $hq->another(role => 'peer');

sub change {
    return $hq->sql(
        q{UPDATE t SET note = note || 'x', tenant = 3 - tenant WHERE id % 5 = 0; INSERT INTO t SELECT max(id) + 1, 2 FROM t}
    );
}

$alice->fails(q{SELECT repl.create_mview('v', 'SELECT id FROM t@hq')}, qr/42501/,
    q{another's link});
link_to($alice, 'mine', $hq);
for my $query (
    'SELECT * FROM t@mine',
    q{SELECT id FROM t@mine WHERE secret = 's'},
    'SELECT t::text FROM t@mine'
  )
{
    $alice->fails(sprintf(q{SELECT repl.create_mview('v', %s)}, literal($query)),
        qr/42501/, "refused: $query");
}
$hq->gives('SELECT count(*) FROM repl.log_readers', 0, 'refused views hold no log');

my $view = mview($alice, $peer, 'v', 'SELECT id, note FROM t@mine');
change();
$view->fast_ok('no superuser at either end');
change();
$view->with(site => $branch)->fast_ok(q{a superuser refreshes through the owner's link});

change();
$hq->sql('REVOKE SELECT (note) ON t FROM peer');
$alice->fails($view->refresh_sql($_), qr/42501/, "$_ refresh of a revoked column")
  for qw(fast complete);
$hq->sql('GRANT SELECT (note) ON t TO peer');
$view->fast_ok('granted again');

$hq->sql(
    'CREATE POLICY own ON t TO peer USING (tenant = 1); ALTER TABLE t ENABLE ROW LEVEL SECURITY');
$view->falls_back_ok('a policy appears');
$alice->gives('SELECT count(*) FROM v', 50, '... and hides rows');
change();
$view->fast_ok('rows cross the policy');
$hq->sql('ALTER POLICY own ON t USING (tenant = 2)');
$view->falls_back_ok('the policy changes');

$hq->sql(
    q{CREATE TABLE allowed AS SELECT 1 AS tenant; ALTER POLICY own ON t USING (tenant IN (TABLE allowed))}
);
$view->force_ok('a policy that reads another table');
$hq->sql('UPDATE allowed SET tenant = 2');
$view->force_ok('... which changes');
$hq->sql('ALTER TABLE t DISABLE ROW LEVEL SECURITY');
$view->falls_back_ok('row security ends');

$peer->fails("SELECT * FROM repl.$_", qr/42501/, "$_ is closed to a peer")
  for qw(log_1_0 log_1_1 position_data);

link_to($branch, 'rival', $hq, 'user=rival password=rival');
my $levelless = mview($branch, $hq, 'levelless', 'SELECT * FROM t@rival');
change();
$levelless->falls_back_ok('a link user below level peer');
$hq->sql(q{SELECT repl.grant_access('rival', 'peer')});
$levelless->force_ok('level peer');
change();
$levelless->fast_ok('level peer');

my $rival = $hq->another(role => 'rival');
$rival->gives('SELECT owner FROM repl.log_readers', 'rival', 'a peer sees its own readers only');
$hq->gives(q{SELECT pending_changes > 0 FROM repl.log_readers WHERE owner = 'peer'::regrole},
    't', 'the other is behind');
my ($name, $token) = split /\|/, $hq->sql(
    q{SELECT (SELECT name FROM repl.reader_data WHERE owner = 'peer'::regrole LIMIT 1), token
      FROM repl.position_data ORDER BY number DESC LIMIT 1}
);
$rival->attempt("SELECT repl.confirm(ARRAY['$name'], '{$token}')");
$hq->sql('SELECT repl.purge_log()');
$view->fast_ok(q{a peer cannot move another's position});

$branch->sql(q{GRANT USAGE ON FOREIGN SERVER hq TO alice});
my $borrowed = mview($alice, $peer, 'borrowed', 'SELECT id FROM t@hq');
$branch->sql('REVOKE USAGE ON FOREIGN SERVER hq FROM alice');
$branch->fails($borrowed->refresh_sql('force'),
    qr/42501/, q{a refresh needs the owner's right to the link});

done_testing();
