# What happens to a view's own table: partial restores, children, settings and owners.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, day date);
      INSERT INTO t SELECT g, '2020-01-01'::date + g FROM generate_series(1, 100) g; SELECT repl.create_log('t')}
);
$branch->sql(
    q{CREATE TABLE parted (id int, day date) PARTITION BY HASH (id);
      CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
      CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1)}
);
my $parted = mview($branch, $hq, 'parted', 'TABLE t@hq', q{build => 'prebuilt'});
$parted->force_ok('first refresh');

my $dump = $branch->node->basedir . '/branch.dump';
command_ok([ 'pg_dump', '--no-sync', '-Fc', '-f', $dump, $branch->node->connstr('postgres') ], 'dump');
my @entries = split /^/m, (run_command([ 'pg_restore', '--list', $dump ]))[0] . "\n";

sub restored ($name, @list) {
    my $copy = database($branch, $name);
    my $file = write_file("$dump.$name", join '', @list);
    command_checks_all([ 'pg_restore', '-L', $file, '-d', $copy->node->connstr($name), $dump ],
        0, [qr/^$/], [qr/^$/], "$name: restore");
    return $parted->with(site => $copy);
}

# An order that a parallel restore may choose.
my $is_late = qr/(?:TABLE DATA|TRIGGER) public odd /;
my $reordered = restored('reordered', (grep { !/$is_late/ } @entries), grep { /$is_late/ } @entries);
$reordered->fast_ok('a partition loaded after its parent has its triggers');
$reordered->{site}->fails("INSERT INTO $_ VALUES (0)", qr/cannot change/, "$_ is read-only afterwards")
  for qw(parted odd even);
restored('partial', grep { !/TABLE DATA public odd / } @entries)->falls_back_ok('rows were left out');

my $view = mview($branch, $hq, 'plain', 'TABLE t@hq');
$branch->fails('CREATE TABLE child () INHERITS (plain)', qr/42809.*children/, 'a view gets no new child');
$branch->fails('CREATE TABLE child (LIKE plain); ALTER TABLE child INHERIT plain',
    qr/42809.*children/, '... nor an existing one');

$branch->sql('CREATE VIEW over_it AS TABLE plain');
$hq->sql('ALTER TABLE t ALTER day TYPE timestamp');
$branch->fails($view->refresh_sql('force'), qr/HINT: .*alter_mview/, 'a new type that cannot be taken');
$branch->sql('DROP VIEW over_it');
$view->falls_back_ok('... until the dependent is gone');

my $second_of_january = q{SELECT id FROM t%s WHERE day = '02/01/2020'};
$branch->sql(q{SET datestyle = 'ISO, DMY'; SET timezone = 'Asia/Tokyo'});
my $day_first = mview($branch, $hq, 'day_first', sprintf $second_of_january, '@hq')->with(query => 'SELECT 1');
my $settings = q{SELECT * FROM repl.query('hq', $$SELECT '02/01/2020'::date, current_setting('timezone')$$) q (d date, z text)};
$branch->gives("BEGIN; $settings; SAVEPOINT s; RESET ALL; $settings; ROLLBACK TO s; $settings; COMMIT",
    "2020-01-02|Asia/Tokyo\n2020-02-01|UTC\n2020-01-02|Asia/Tokyo", 'a link follows the date order and time zone');
$branch->sql('RESET ALL');
$day_first->fast_ok('a view keeps its date order');
$day_first->complete_ok('... by either method');

$hq->sql(q{CREATE TABLE u (id int); SELECT repl.create_mview('orphan', 'TABLE u'); DROP TABLE u CASCADE});
$hq->gives('SELECT staleness, stored_query FROM repl.mviews', 'unusable|', 'a view whose query was dropped');
like join('', $hq->attempt('SELECT * FROM repl.refresh()')), qr/WARNING: .*skipping .*orphan/, '... is skipped';

$branch->sql(q{CREATE ROLE leaver; SELECT repl.grant_access('leaver', 'user')});
link_to($branch->another(role => 'leaver'), 'own', $hq);
$branch->gives(q{DROP OWNED BY leaver; DROP ROLE leaver; SELECT link FROM repl.links}, 'hq',
    'DROP OWNED takes a fixed-user link');

done_testing;
