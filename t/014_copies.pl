# Dump and restore, template copies and pg_upgrade.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplCopies qw(spare_server restore template_copy upgrade);
use ReplTest;
use Test::More;

my ($hq_admin, $branch_admin) = map { server($_, bare => 1) } qw(hq branch);
my ($hq, $branch) = map { install(database($_, 'shop')) } $hq_admin, $branch_admin;
link_to($branch, 'hq', $hq);
$hq->sql(
    q{CREATE TABLE t (gone int, id int PRIMARY KEY, n int, old_name text) PARTITION BY RANGE (id);
      CREATE TABLE t_low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (50);
      CREATE TABLE t_high PARTITION OF t DEFAULT;
      INSERT INTO t SELECT 0, g, g, 'x' FROM generate_series(1, 100) g; SELECT repl.create_log('t')}
);
my $local = mview($hq, $hq, 'local', 'SELECT id, n, old_name FROM t')
  ->with(query => 'SELECT id, n, new_name FROM t');
my $bag    = mview($hq,     $hq, 'bag',    'SELECT n % 5 AS r FROM t');
my $remote = mview($branch, $hq, 'remote', 'SELECT id, n FROM t@hq');
$hq->sql('ALTER TABLE t DROP gone; ALTER TABLE t RENAME old_name TO new_name');
$branch->sql(q{SELECT repl.set_site_name('branch')});

sub change ($master) {
    return $master->sql(
        'UPDATE t SET n = n + 1 WHERE id % 7 = 0; INSERT INTO t SELECT max(id) + 1, 0 FROM t');
}

sub repoint ($site, $master) {
    return $site->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($master));
}

my $spare = spare_server();

# Copies of the master, made with changes pending.
change($hq);
for my $case ([ 'restored', '--single-transaction' ], [ 'parallel', '--jobs=3' ]) {
    my $copy  = restore($hq, $spare, @$case);
    my @views = map { $_->with(site => $copy, master => $copy) } $local, $bag;
    change($copy);
    $_->force_ok("$case->[0] master") for @views;
    change($copy);
    $_->fast_ok('... then fast') for @views;
    $copy->fails('DELETE FROM local', qr/local/, '... and still read-only');
    mview($copy, $copy, 'newer', 'SELECT id FROM local', q{'fast'})
      ->fast_ok('new logs and views get unused numbers');

    repoint($branch, $copy);
    $remote->with(master => $copy)->falls_back_ok('its master is a restored dump');
    change($copy);
    $remote->with(master => $copy)->fast_ok('... then fast');
}
repoint($branch, $hq);
$remote->force_ok('back at the original');

change($hq);
my $twin = template_copy($hq, $hq_admin, 'twin', $branch);
change($_) for $twin, $twin, $hq;
$_->with(site => $twin, master => $twin)->force_ok('template copy of the master') for $local, $bag;
$_->fast_ok('the original goes on') for $local, $bag, $remote;
repoint($branch, $twin);
$remote->with(master => $twin)->falls_back_ok('a position that the copy never issued');
repoint($branch, $hq);
$remote->force_ok('back at the original');

# Copies of the view's site are readers of their own.
for my $make (sub { restore($branch, $spare, 'site_restored') },
    sub { template_copy($branch, $branch_admin, 'site_twin', $hq) })
{
    my $copy    = $remote->with(site => $make->());
    my $name    = $copy->{site}->db;
    my $readers = $hq->sql('SELECT count(*) FROM repl.log_readers');
    change($hq);
    $copy->fast_ok("$name carries on");
    $hq->eventually('SELECT count(*) FROM repl.log_readers', $readers + 1, '... as a new reader');
    for my $view ($copy, $copy, $remote, $remote, $copy) {
        change($hq);
        $hq->sql('SELECT repl.purge_log()');
        $view->fast_ok("$name and the original take turns");
    }
    $copy->{site}->sql('DROP TABLE remote');
    $hq->eventually('SELECT count(*) FROM repl.log_readers',
        $readers, 'dropping the copy releases its reader');
    $remote->fast_ok(q{... and not the original's});
}

# One database with an object of every kind goes through pg_upgrade.
$twin->disconnect;
$hq_admin->sql('DROP DATABASE twin WITH (FORCE)');
$branch->sql('CREATE TABLE far (id int PRIMARY KEY); SELECT repl.create_log($$far$$)');
link_to($hq, 'branch', $branch);
my $inbound = mview($hq, $branch, 'inbound', 'SELECT * FROM far@branch');
change($hq);
repoint($branch, upgrade($hq));

for my $check (qw(force_ok fast_ok)) {
    change($hq);
    $branch->sql('INSERT INTO far SELECT count(*) FROM far');
    $_->$check('after pg_upgrade') for $local, $bag, $remote, $inbound;
}

done_testing();
