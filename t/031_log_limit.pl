# A log that an absent view holds cannot fill the disk.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => ['autovacuum = off']);
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t SELECT generate_series(1, 1000), '';
      CREATE TABLE big (LIKE t INCLUDING ALL); INSERT INTO big SELECT generate_series(1, 30000), repeat('x', 480);
      SELECT repl.create_log('t'), repl.create_log('big'); CREATE ROLE clerk; GRANT ALL ON t, big TO clerk}
);
my $absent  = mview($branch, $hq, 'absent',  'SELECT * FROM t@hq');
my $present = mview($branch, $hq, 'present', 'SELECT * FROM t@hq');
my $large   = mview($branch, $hq, 'large',   'SELECT * FROM big@hq');
my $clerk   = $hq->another(role => 'clerk');

my $noise = join ' || ', ('md5(random()::text)') x 15;

# Each round logs about 500 kB, as a user with no access level.
sub churn ($table, $rounds, @readers) {
    for (1 .. $rounds) {
        $clerk->sql("UPDATE $table SET pad = $noise WHERE id <= 1000");
        $hq->sql("VACUUM $table");
        $branch->sql($_->refresh_sql('fast')) for @readers;
    }
    return;
}
my $readers = q{SELECT string_agg(mview, ' ' ORDER BY mview) FROM repl.log_readers};
my $all     = 'public.absent public.large public.present';
my $bytes   = q{SELECT bytes FROM repl.logs WHERE master = 't'::regclass};

$hq->gives('SHOW repl.max_log_size', '1GB', 'the default');
configure($hq, 'repl.max_log_size', '4MB');
churn('t', 5, $present);
$hq->gives($readers, $all, 'below the limit the reader stays');
confirmed($hq, q{mview LIKE '%present'});
like(
    $hq->sql('TABLE repl.health'),
    qr/\Awarning\|log of t\|.*absent.*drop_log_reader.*\z/,
    '... and health warns of it from half the limit'
);

churn('t', 25, $present);
$hq->gives($readers, 'public.large public.present', 'past the limit it is dropped');
cmp_ok($hq->sql($bytes), '<', 8 * 2**20, '... and the log stays bounded');
$present->fast_ok('the reader that kept up is unharmed');
$absent->falls_back_ok('the dropped one returns');
churn('t', 1);
$_->fast_ok('... and is fast again') for $absent, $present;

churn('big', 14);
$hq->gives($readers, $all, 'a backlog smaller than its table is kept');
$large->fast_ok('... and read');

configure($hq, 'repl.max_log_size', '-1');
churn('t', 14);
$hq->gives('TABLE repl.health', '', 'no limit, no warning');
$absent->fast_ok('... and nothing is dropped');
confirmed($hq, q{mview LIKE '%absent'});

configure($hq, 'repl.max_log_size', '4MB');
my ($remedy) = $hq->sql('TABLE repl.health') =~ /present.*run: (.*)/;
$hq->sql($remedy);
$hq->gives(
    "$readers; TABLE repl.health",
    'public.absent public.large',
    'the remedy in health frees the log'
);

churn('t', 30);
$hq->gives($readers, 'public.large', 'the last reader of a log is dropped too');
cmp_ok($hq->sql($bytes), '<', 2**20, '... and its space is returned with no refresh');
$absent->falls_back_ok('it returns');

done_testing();
