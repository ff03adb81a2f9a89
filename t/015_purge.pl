# Logs keep what some reader needs, and no more.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => ['autovacuum = off']);
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t SELECT generate_series(1, 1000), '';
      CREATE TABLE other (LIKE t INCLUDING ALL); INSERT INTO other TABLE t;
      SELECT repl.create_log('t'), repl.create_log('other')}
);

# Logs about 500 kB.
sub churn ($table) { return $hq->sql("UPDATE $table SET pad = repeat(md5(random()::text), 15)"); }

sub bytes ($table) {
    return $hq->sql("SELECT bytes FROM repl.logs WHERE master = '$table'::regclass");
}
sub purge { return $hq->sql('SELECT repl.purge_log()'); }
my $megabyte = 1024 * 1024;
my $empty    = bytes('t');

# One call removes the rows of both of a log's segments, but truncates only one.
sub purges_all ($name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $hq->backends(q{usename = 'peer' AND state <> 'idle'}, 0, 'no confirmation is still purging');
    purge();
    $hq->gives('SELECT count(*) FROM (TABLE repl.log_1_0 UNION ALL TABLE repl.log_1_1) l',
        0, "$name: no rows");
    purge();
    return is(bytes('t'), $empty, "$name: no space");
}

churn('t');
is(bytes('t'), $empty, 'without a reader nothing is recorded');

sub stays_small ($view, $table, $name) {
    for (1 .. 20) {
        churn($table);
        $view->{site}->sql($view->refresh_sql('fast'));
    }
    $view->equal_ok($name);
    return cmp_ok(bytes($table), '<', 5 * $megabyte, "$name: the log stays small");
}

my $remote = mview($branch, $hq, 'remote', 'SELECT * FROM t@hq');
my $local  = mview($hq,     $hq, 'local',  'SELECT * FROM other');
stays_small($remote, 't', 'automatic purge');
confirmed($hq);
purges_all('purge_log leaves nothing');

# A site that stops reading, and is then destroyed.
my $doomed = install(database($branch, 'doomed'));
link_to($doomed, 'hq', $hq);
$doomed->sql(q{SELECT repl.set_site_name('doomed')});
my $slow = mview($doomed, $hq, 'slow', 'SELECT * FROM t@hq');
for my $round (1 .. 6) {
    churn('t');
    $hq->sql("DELETE FROM t WHERE id = $round");
    $remote->fast_ok('ahead of a slow reader');
    purge();
}
stays_small($local, 'other', 'a slow reader of another table');
$slow->fast_ok('the slow reader missed nothing');
confirmed($hq);

$doomed->disconnect;
$branch->sql('DROP DATABASE doomed');
churn('t');
$remote->fast_ok('the other site is gone');
$hq->eventually('SELECT site, pending_changes FROM repl.log_readers WHERE pending_changes > 0',
    'doomed|994', 'it is plain who holds the log');
$hq->sql(q{SELECT repl.drop_log_reader(reader) FROM repl.log_readers WHERE site = 'doomed'});
purges_all('drop_log_reader frees it');

$hq->sql(q{SELECT repl.drop_log_reader(reader) FROM repl.log_readers WHERE master = 't'::regclass});
churn('t');
$remote->falls_back_ok('a dropped reader comes back');

# A transaction like pg_dump's has read every table.
my $dump = $hq->another;
$dump->sql(
    q{BEGIN ISOLATION LEVEL REPEATABLE READ;
      SELECT format('SELECT count(*) FROM %s', oid::regclass) FROM pg_class
      WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('public', 'repl') \gexec}
);
for (1 .. 5) {
    churn($_) for qw(t other);
    $_->fast_ok('beside an old snapshot') for $remote, $local;
    purge();
}
$dump->sql('COMMIT');
confirmed($hq);
purge();
$hq->gives('SELECT count(*) FROM repl.log_' . $_, 0, "log_$_ empties afterwards")
  for qw(1_0 1_1 2_0 2_1);

# One call truncates one of a log's two segments.
purge();
is(bytes($_), $empty, "the log of $_ gives its space back") for qw(t other);

done_testing();
