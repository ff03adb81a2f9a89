# Joins, aggregates and subqueries over a link.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => [ 'work_mem = 64kB', 'maintenance_work_mem = 1MB' ]);
$hq->sql(
    q{CREATE TABLE customer (id int PRIMARY KEY, zip int, name text, unused text);
      CREATE TABLE orders (id int PRIMARY KEY, customer int, total numeric);
      CREATE TABLE line (orders int, product int, qty int);
      CREATE TABLE product (id int PRIMARY KEY, name text);
      CREATE TABLE commits ();
      INSERT INTO customer SELECT g, g % 10, 'c' || g FROM generate_series(1, 100) g;
      INSERT INTO orders SELECT g, 1 + g % 100, g FROM generate_series(1, 1000) g;
      INSERT INTO line SELECT 1 + g % 1000, g % 997, g % 7 FROM generate_series(1, 3000) g;
      INSERT INTO product SELECT g, 'p' || g FROM generate_series(1, 1000) g;
      CREATE INDEX ON orders (customer); CREATE INDEX ON line (orders); ANALYZE;
      ALTER TABLE customer OWNER TO peer; ALTER TABLE orders OWNER TO peer;
      SELECT repl.create_log('product')}
);

# Oracle's subquery subsetting: a branch holds what belongs to the customers of one postcode.
my $customers = 'SELECT id, zip, name FROM customer@hq c WHERE zip = 3';
my $orders    = "SELECT * FROM orders\@hq o WHERE EXISTS ($customers AND c.id = o.customer)";
my $lines     = "SELECT * FROM line\@hq l WHERE EXISTS ($orders AND o.id = l.orders)";
my $products  = "SELECT * FROM product\@hq WHERE id IN (SELECT product FROM ($lines) l)";

my @subset = mview($branch, $hq, 'orders', $orders, q{'fast'});
$hq->gives('SELECT count(*) FROM repl.logs', 3, q{the link user's tables are given logs});
$branch->fails(
    sprintf(q{SELECT repl.create_mview('line', %s, 'fast')}, literal($lines)),
    qr/repl\.create_log\('public\.line'\)/,
    q{for another's, the error names the command}
);
$hq->sql(q{SELECT repl.create_log('line')});
push @subset, map { mview($branch, $hq, @$_, q{'fast'}) } [ customer => $customers ],
  [ line => $lines ], [ product => $products ],
  [ either => "$orders UNION SELECT * FROM orders\@hq WHERE total > 990" ];
$branch->sql(
    'ALTER TABLE orders ADD FOREIGN KEY (customer) REFERENCES customer;
     CREATE UNIQUE INDEX ON orders (id); ALTER TABLE line ADD FOREIGN KEY (orders) REFERENCES orders (id)'
);

sub follow ($change, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $hq->sql($change);
    $branch->gives(
        q{SELECT string_agg(format('+%s-%s', inserted, deleted), ' ' ORDER BY mview::text)
                 FILTER (WHERE mview::text IN ('customer', 'line', 'orders'))
          FROM repl.refresh('customer, orders, line, product, either', 'fast')}, $expected, $name
    );
    $_->equal_ok($name) for @subset;
    return;
}

follow('UPDATE customer SET zip = 3 WHERE id = 4',    '+1-0 +30-0 +10-0', 'a customer moves in');
follow('UPDATE customer SET zip = 5 WHERE id = 13',   '+0-1 +0-30 +0-10', 'a customer moves out');
follow('UPDATE orders SET customer = 5 WHERE id = 2', '+0-0 +0-3 +0-1', 'an order is handed over');
follow('UPDATE line SET qty = 9 WHERE orders = 5',    '+0-0 +0-0 +0-0', q{another branch's lines});
follow(
    'UPDATE customer SET zip = 5 WHERE id = 4; DELETE FROM line WHERE orders = 3;
     INSERT INTO orders VALUES (1001, 4, 1); INSERT INTO line VALUES (1001, 1, 1)',
    '+0-1 +0-30 +0-10', 'a customer leaves while her orders change'
);
follow(
    'INSERT INTO customer VALUES (101, 3); INSERT INTO orders VALUES (1002, 101, 1);
     INSERT INTO line VALUES (1002, 1000, 1), (1002, 1000, 1)', '+1-0 +2-0 +1-0',
    'every level arrives at once'
);
$branch->sql('DROP TABLE line, orders, customer, product, either');

my @views = map { mview($branch, $hq, @$_, q{'fast'}) }
  [ joined => 'SELECT zip, total FROM customer@hq c LEFT JOIN orders@hq o ON o.customer = c.id' ],
  [ sums =>
      'SELECT zip, count(*), sum(total), stddev(total) FROM customer@hq c JOIN orders@hq ON customer = c.id GROUP BY 1'
  ],
  [ extremes =>
      'SELECT customer % 7 AS r, min(total), max(id) FROM orders@hq GROUP BY ROLLUP (1)' ],
  [ ranks => 'SELECT total, rank() OVER (PARTITION BY customer ORDER BY total) FROM orders@hq' ];
my $refresh = q{SELECT count(*) FROM repl.refresh('joined, sums, extremes, ranks', 'fast');};

sub change {
    return $hq->sql(
        'UPDATE orders SET total = total + 0.5 WHERE id % 90 = 1; UPDATE customer SET zip = zip + 1 WHERE id = 7;
         DELETE FROM orders WHERE id = (SELECT max(id) FROM orders)'
    );
}

# Whatever the master keeps for a view must suit the position that the view comes back with.
$branch->sql(
    q{CREATE TABLE doomed (id int UNIQUE DEFERRABLE INITIALLY DEFERRED); CREATE TABLE skew (n int)}
);
for my $case (
    [ 'a rollback',                "BEGIN; $refresh ROLLBACK" ],
    [ 'a rollback to a savepoint', "BEGIN; SAVEPOINT s; $refresh ROLLBACK TO s; $refresh COMMIT" ],
    [ 'a rolled-back complete refresh', 'BEGIN;' . $refresh =~ s/fast/complete/r . 'ROLLBACK' ],
    [ 'a failed commit', "BEGIN; $refresh INSERT INTO doomed VALUES (1), (1); COMMIT" ]
  )
{
    for (1 .. 2) {
        change();
        $branch->attempt($case->[1]);
        $hq->sql('SELECT repl.purge_log()');
    }
    change();
    $_->fast_ok("after $case->[0]") for @views;
}

# A serialization failure comes late enough to undo the site's commit, but not the master's,
# unless a write of the user's makes that wait for it.
my $rival = $branch->another;
for my $write ('', remotely('hq', 'INSERT INTO commits DEFAULT VALUES'), '', '') {
    change();
    my $skew = 'BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO skew SELECT count(*) FROM skew;';
    $branch->sql("$skew $refresh $write");
    $rival->sql("$skew COMMIT");
    $branch->fails('COMMIT', qr/40001/, q{the site's commit fails});
    $hq->gives('SELECT count(*) FROM commits', 0, '... and takes the write along') if $write;
    $hq->sql('SELECT repl.purge_log()');
}
for (1 .. 2) {
    change();
    $_->fast_ok('... which loses nothing') for @views;
}

change();
$hq->restart('immediate');
$_->fast_ok('after a crash of the master') for @views;

$branch->sql(q{BEGIN; SELECT repl.exec('hq', 'UPDATE orders SET total = 0 WHERE id < 9');});
$branch->sql("$refresh SELECT repl.exec('hq', 'DELETE FROM orders WHERE id = 1'); COMMIT");
$_->fast_ok(q{a refresh amid the transaction's own remote writes}) for @views;

change();
$hq->sql(
    'ALTER TABLE customer ADD extra int DEFAULT 1; ALTER TABLE customer RENAME unused TO spare;
     ALTER TABLE customer ALTER spare TYPE varchar(9); UPDATE customer SET zip = 0 WHERE id = 9;
     ALTER TABLE customer DROP spare'
);
$_->fast_ok('DDL on columns that no view uses') for @views;

$hq->sql('ALTER TABLE orders ALTER total TYPE numeric(12, 3)');
$_->falls_back_ok('a retyped column') for @views;
change();
$_->fast_ok('... then fast') for @views;

$hq->sql(
    'INSERT INTO orders SELECT g, 1 + g % 100, g % 1000 FROM generate_series(2000, 30000) g;
     UPDATE customer SET zip = zip + 1 WHERE id % 2 = 0'
);
$_->fast_ok('more changes than fit in memory') for @views;

$hq->sql('UPDATE orders SET total = total + 1 WHERE customer = 1');
$branch->gives($views[1]->refresh_sql('fast', 'inserted + updated'), 1, 'one group is written');

# Days are those of the definition's time zone, whichever the master and the refresher have.
$hq->sql(q{CREATE TABLE visit (at timestamptz); SELECT repl.create_log('visit')});
$branch->sql(q{SET TimeZone = 'Asia/Tokyo'});
my $days =
  mview($branch, $hq, 'days', 'SELECT at::date, count(*) FROM visit@hq GROUP BY 1', q{'fast'})
  ->with(query => q{SELECT (at AT TIME ZONE 'Asia/Tokyo')::date, count(*) FROM visit GROUP BY 1});
$branch->sql('RESET TimeZone');
$hq->sql(
    q{INSERT INTO visit SELECT timestamptz '2020-01-01' + g * interval '1 hour' FROM generate_series(1, 30) g}
);
$days->fast_ok('groups by day');

# The link user's policies hold for old rows as for new ones.
$hq->sql(
    q{CREATE POLICY cheap ON line TO peer USING (qty < 5); ALTER TABLE line ENABLE ROW LEVEL SECURITY}
);
my $query =
  'SELECT left(name, 2), sum(qty), count(*) FROM line@hq JOIN product@hq ON id = product %s GROUP BY 1';
my $hidden = mview($branch, $hq, 'hidden', sprintf($query, ''), q{'fast'})
  ->with(query => sprintf($query, 'WHERE qty < 5') =~ s/\@hq//gr);
$hq->sql(
    q{UPDATE line SET qty = 6 - qty WHERE orders < 99; UPDATE product SET name = 'q' WHERE id % 9 = 0}
);
$hidden->fast_ok('rows come into sight and go out of it');

$hq->sql('REVOKE SELECT ON product FROM peer; DELETE FROM line WHERE orders = 1');
$branch->fails($hidden->refresh_sql('fast'), qr/42501/, 'a privilege on an unchanged table');
$hq->sql('GRANT SELECT ON product TO peer');

sub capability ($query, $capability) {
    return $branch->sql(
        sprintf q{SELECT possible, detail FROM repl.explain_mview(%s) WHERE capability = '%s'},
        literal($query), $capability);
}
like(
    capability('SELECT name, qty FROM product@hq JOIN line@hq ON id = product', 'fast'),
    qr/^t\|.*CREATE INDEX ON public\.line \(product\)/s,
    'the master suggests an index'
);
like(capability('SELECT count(*) FROM (TABLE line@hq LIMIT 5) l', 'fast'),
    qr/^f\|.*LIMIT/, '... and names obstacles');
like(capability('sums', 'on_commit'), qr/^f\|/, 'a remote view cannot be ON COMMIT');
$branch->fails($_, qr/0A000/, '... and is refused')
  for q{SELECT repl.create_mview('v', 'TABLE line@hq', on_commit => true)},
  q{SELECT repl.alter_mview('sums', on_commit => true)};
$branch->gives('SELECT count(*) FROM repl.mview_dependencies',
    0, 'remote views have no local masters');

# A local ON COMMIT view follows the refresh of a remote one, and is itself a remote view's master.
my $local =
  mview($branch, $branch, 'local', 'SELECT count(*), max(sum) FROM sums', 'on_commit => true');
$branch->sql(q{SELECT repl.create_log('local')});
link_to($hq, 'branch', $branch);
my $back = mview($hq, $branch, 'back', 'SELECT max / count FROM local@branch', q{'fast'});
change();
$views[1]->fast_ok('below an ON COMMIT view');
$local->equal_ok('above a remote view');
$back->fast_ok('above an ON COMMIT view');

$hq->sql('DROP TABLE back');
$branch->sql('DROP TABLE local; DROP TABLE joined, sums, extremes, ranks, days, hidden');
$hq->eventually('SELECT count(*) FROM repl.log_readers', 0,
    'dropping the views releases every log');

done_testing();
