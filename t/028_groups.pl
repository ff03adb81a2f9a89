# Refresh groups over several masters, at size, and through outages.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => [ $PRELOAD, 'max_connections = 100' ]);
my $depot = install(database($hq, 'depot'));
link_to($branch, 'depot', $depot);
$hq->sql(
    q{CREATE TABLE client (id int PRIMARY KEY); CREATE TABLE invoice (id int PRIMARY KEY, client int REFERENCES client);
      INSERT INTO client VALUES (0); INSERT INTO invoice SELECT generate_series(1, 10), 0;
      SELECT repl.create_log('client'), repl.create_log('invoice')}
);
$_->sql(q{CREATE TABLE stock (id serial PRIMARY KEY); SELECT repl.create_log('stock')})
  for $depot, $branch;
my @views = (
    mview($branch, $hq,     'invoices', 'SELECT * FROM invoice@hq'),
    mview($branch, $hq,     'clients',  'SELECT * FROM client@hq'),
    mview($branch, $depot,  'far',      'SELECT * FROM stock@depot'),
    mview($branch, $branch, 'near',     'SELECT * FROM stock'),
    mview($branch, $hq,     'odd',      'SELECT * FROM invoices WHERE id % 2 = 1', q{'fast'})
      ->with(query => 'SELECT * FROM invoice WHERE id % 2 = 1')
);
$branch->sql(
    q{ALTER TABLE invoices ADD FOREIGN KEY (client) REFERENCES clients;
      SELECT repl.create_refresh_group('g', 'odd, near, invoices, far, clients')}
);

# All invoices move to a new client, and the old one goes.
$hq->sql(
    q{CREATE PROCEDURE move(times int) LANGUAGE plpgsql AS $$
      BEGIN
          FOR i IN 1 .. times LOOP
              INSERT INTO client SELECT max(id) + 1 FROM client;
              UPDATE invoice SET client = client + 1;
              DELETE FROM client WHERE id < (SELECT max(id) FROM client);
              COMMIT;
              PERFORM pg_sleep(0.001);
          END LOOP;
      END $$}
);

sub change {
    $_->sql('INSERT INTO stock DEFAULT VALUES') for $depot, $branch;
    return $hq->sql('CALL move(1)');
}

for my $method (qw(fast complete)) {
    change();
    $branch->gives("SELECT method, count(*) FROM repl.refresh_group('g', '$method') GROUP BY 1",
        "$method|5", "a $method refresh of the group");
    $_->equal_ok($method) for @views;
}

my $contents = 'TABLE clients; TABLE near; SELECT min(client) FROM odd';
my $before   = $branch->sql($contents);
change();
$branch->sql('ALTER TABLE far ADD CONSTRAINT few CHECK (id < 3)');
$branch->fails(q{SELECT repl.refresh_group('g')}, qr/"few"/, 'one member fails');
$branch->gives($contents, $before, '... and none moves');
$branch->sql('ALTER TABLE far DROP CONSTRAINT few');

# On a schedule, beside a busy master.
my $job = $branch->sql(
    q{SELECT repl.alter_refresh_group('g', '10 ms') \g /dev/null
                         SELECT job FROM repl.refresh_groups}
);
$hq->start('CALL move(300)');
$branch->sql(
    q{CREATE VIEW points AS SELECT id FROM clients UNION SELECT client FROM invoices UNION SELECT client FROM odd;
      CREATE TABLE seen (points bigint)}
);
$branch->eventually('INSERT INTO seen SELECT count(*) FROM points; TABLE clients',
    303, 'the schedule keeps up');
$hq->finish;
$branch->gives('SELECT DISTINCT points FROM seen', 1, '... and readers see one point in time');
$branch->gives('SELECT bool_and(succeeded) FROM repl.job_runs', 't', '... with no failure');
$_->equal_ok('scheduled') for @views;

# An outage of more runs than would break a job.
$hq->node->stop('immediate');
$branch->eventually("SELECT failures > 20, broken FROM repl.jobs WHERE job = $job",
    't|f', 'an outage breaks no refresh');
like(
    $branch->sql('TABLE repl.health'),
    qr/^error\|link (?:hq|depot)\|the link is unreachable/m,
    '... and health names the link'
);
unlike($branch->sql('TABLE repl.health; TABLE repl.jobs; TABLE repl.job_runs'),
    qr/$PASSWORD/, '... but no password');
$hq->node->start;
$_->reconnect for $hq, $depot;
change();
$branch->eventually('TABLE clients',     304, 'it resumes with the link');
$branch->eventually('TABLE repl.health', '',  '... and all is well');

$branch->sql('ALTER TABLE clients ADD CHECK (id < 305)');
change();
$branch->eventually('SELECT broken FROM repl.refresh_groups', 't', 'other failures do break it');
$branch->sql(q{SELECT repl.drop_refresh_group('g')});

# 400 views, each of a table of its own.
my @numbers = 1 .. 400;
$hq->sql(join '',
    map { "CREATE TABLE t$_ (id int PRIMARY KEY); SELECT repl.create_log('t$_');" } @numbers);
$branch->sql(join '', map { "SELECT repl.create_mview('v$_', 'SELECT * FROM t$_\@hq');" } @numbers);
$branch->sql(sprintf q{SELECT repl.create_refresh_group('many', '%s')},
    join ',', map { "v$_" } @numbers);
$hq->sql(join '', map { "INSERT INTO t$_ VALUES ($_);" } @numbers);
my $refresh = q{SELECT count(*), sum(inserted) FROM repl.refresh_group('many', 'fast')};
$branch->gives($refresh, '400|400', '400 views refresh together');
$branch->gives(
    join(' UNION ALL ', map { "TABLE v$_" } @numbers),
    join("\n",          @numbers),
    '... each with its own row'
);
my $statements =
  statements_during($hq, sub { $branch->gives($refresh, '400|0', 'an idle refresh') });
ok($statements > 0 && $statements <= 10, "... takes a few round trips ($statements)");

done_testing();
