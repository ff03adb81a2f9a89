# Views over a link: the main example, query shapes, lists and their life cycle.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE SCHEMA sales; GRANT USAGE ON SCHEMA sales TO peer;
      CREATE TABLE sales.orders (id int PRIMARY KEY, region text, amount numeric, note text);
      ALTER TABLE sales.orders ALTER note SET STORAGE external;
      INSERT INTO sales.orders SELECT g, (ARRAY['west', 'east', NULL])[g % 3 + 1], g % 50,
        repeat(md5(g::text), CASE WHEN g % 100 < 3 THEN 300 ELSE 1 END) FROM generate_series(1, 3000) g;
      GRANT ALL ON sales.orders TO peer;
      CREATE TABLE regions (name text, boss text, PRIMARY KEY (boss, name));
      INSERT INTO regions VALUES ('west', 'Ann'), ('east', 'Bo');
      CREATE TABLE events AS SELECT g % 5 AS kind, json_build_array(g % 2) AS detail FROM generate_series(1, 50) g;
      SELECT repl.create_log('sales.orders'), repl.create_log('regions'), repl.create_log('events')}
);
$branch->sql(q{SELECT repl.set_site_name('branch.example.com')});

my $orders = mview($branch, $hq, 'orders', q{SELECT * FROM sales.orders@hq WHERE region = 'west'});
$orders->equal_ok('built');
$hq->sql(
    q{INSERT INTO sales.orders VALUES (-1, 'west'), (-2, 'east');
      UPDATE sales.orders SET amount = -1 WHERE id IN (3, 4, 6);
      DELETE FROM sales.orders WHERE id IN (9, 10, 12, 15)}
);
$branch->gives(
    q{SELECT mview, method, inserted, updated, deleted, reason FROM repl.refresh('orders')},
    'orders|fast|1|2|3|', 'force takes the fast path and counts its rows');
$orders->equal_ok('refreshed');
$branch->gives('SELECT mview, method, link, last_method FROM repl.mviews',
    'orders|force|hq|fast', 'mviews');
$hq->gives(
    'SELECT master, site, mview, owner FROM repl.log_readers',
    'sales.orders|branch.example.com|public.orders|peer',
    'log_readers'
);
$branch->gives(
    q{SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'orders'::regclass AND contype = 'p'},
    'PRIMARY KEY (id)',
    'the key is indexed'
);
$branch->fails('DELETE FROM orders', qr/orders/, 'writing is refused');

my %fast = (
    renamed  => 'SELECT o.note, o.id AS number FROM sales.orders@hq AS o WHERE o.amount < 25',
    computed =>
      q{SELECT id, amount * 2 AS twice, upper(region) || length(note) AS label FROM sales.orders@hq},
    without_key => 'SELECT region, amount FROM sales.orders@hq WHERE amount > 10',
    ordered     => 'SELECT orders.* FROM sales.orders@hq ORDER BY amount DESC NULLS LAST, id',
    composite   => 'SELECT * FROM regions@hq',
    keyless     => 'TABLE events@hq',
    joined      =>
      'SELECT o.id, r.boss FROM sales.orders@hq o LEFT JOIN regions@hq r ON r.name = o.region',
    grouped => 'SELECT region, sum(amount), count(*) FROM sales.orders@hq GROUP BY region',
    sublink =>
      'SELECT name FROM regions@hq WHERE EXISTS (SELECT FROM sales.orders@hq WHERE region = name AND id = 3)'
);
my %complete = (
    with_cte => 'WITH top AS (SELECT id FROM sales.orders@hq ORDER BY amount, id LIMIT 5)
                 SELECT id FROM top UNION ALL SELECT kind FROM events@hq'
);
my @fast     = ($orders, map { mview($branch, $hq, $_, $fast{$_}, q{'fast'}) } sort keys %fast);
my @complete = map { mview($branch, $hq, $_, $complete{$_}) } sort keys %complete;
$branch->gives('SELECT amount FROM ordered LIMIT 1', 49, 'ORDER BY orders the first load');

for my $case (
    [ 'nothing', 'SELECT' ],
    [
        'rows enter and leave',
        q{UPDATE sales.orders SET amount = 49 - amount, region = nullif('west', region) WHERE id % 100 < 5}
    ],
    [
        'keys change',
        q{UPDATE sales.orders SET id = -id - 10 WHERE id % 100 < 2; UPDATE regions SET boss = boss || '2'}
    ],
    [
        'duplicates',
        q{DELETE FROM events WHERE ctid = '(0,1)'; INSERT INTO events SELECT * FROM events WHERE kind = 2;
                      UPDATE events SET kind = NULL WHERE kind = 3}
    ],
    [
        'truncate',
        q{BEGIN; INSERT INTO events VALUES (7); TRUNCATE events, regions; INSERT INTO events VALUES (8); COMMIT}
    ]
  )
{
    $hq->sql($case->[1]);
    $_->fast_ok($case->[0])  for @fast;
    $_->force_ok($case->[0]) for @complete;
}

$hq->sql(q{INSERT INTO regions VALUES ('north', 'Cy')});
$branch->gives(q{SELECT difference, there->>'boss' FROM repl.compare('composite')},
    'missing|Cy', 'compare');
$branch->gives(
    q{SELECT method FROM repl.refresh('composite', 'fast'); SELECT count(*) FROM repl.compare('composite')},
    "fast\n0",
    '... consumes nothing'
);
for my $case (
    [ 'orders',                                   't' ],
    [ $fast{computed},                            't' ],
    [ 'SELECT id, random() FROM sales.orders@hq', 'f' ]
  )
{
    $branch->gives(
        sprintf(q{SELECT possible FROM repl.explain_mview(%s) WHERE capability = 'fast'},
            literal($case->[0])),
        $case->[1],
        "explain_mview: $case->[0]"
    );
}

$branch->sql(q{BEGIN; SELECT repl.exec('hq', 'INSERT INTO sales.orders VALUES (5000, ''west'')')});
$branch->gives($orders->refresh_sql('fast', 'inserted'),
    1, q{a refresh sees the caller's remote write});
$branch->sql(q{SELECT repl.exec('hq', 'INSERT INTO sales.orders VALUES (5001, ''west'')'); COMMIT});
$orders->fast_ok('... and the next one the rest of that transaction');

my $writer = $hq->another;
$writer->sql(q{BEGIN; INSERT INTO sales.orders VALUES (5002, 'west')});
$hq->sql(q{INSERT INTO sales.orders VALUES (5003, 'west')});
$orders->fast_ok('an open writer is not waited for');
$writer->sql('COMMIT');
$orders->fast_ok('... nor lost');

$writer->sql(q{BEGIN; UPDATE sales.orders SET amount = 1234 WHERE id = 5002});
$branch->gives(q{SELECT method FROM repl.refresh('orders', 'complete', atomic => false)},
    'complete', 'a reload');
$writer->sql('COMMIT');
$orders->fast_ok('... keeps the position');

$branch->sql(
    q{CREATE TABLE parted (id int, region text, extra int DEFAULT 7) PARTITION BY LIST (region);
      CREATE TABLE parted_west PARTITION OF parted FOR VALUES IN ('west');
      CREATE TABLE parted_rest PARTITION OF parted DEFAULT}
);
my $query    = 'SELECT id, region FROM sales.orders@hq';
my $deferred = mview($branch, $hq, 'deferred', $query, q{build => 'deferred'});
my $prebuilt = mview($branch, $hq, 'parted',   $query, q{build => 'prebuilt'})
  ->with(query => 'SELECT id, region, 7 FROM sales.orders');
$_->falls_back_ok('first refresh') for $deferred, $prebuilt;
$hq->sql(q{UPDATE sales.orders SET region = 'east' WHERE id BETWEEN 20 AND 40});
$_->fast_ok('second refresh') for $deferred, $prebuilt;

$branch->sql(
    q{SELECT repl.alter_mview('deferred', query => 'SELECT id, region FROM sales.orders@hq WHERE amount > 40')}
);
$deferred = $deferred->with(query => 'SELECT id, region FROM sales.orders WHERE amount > 40');
$deferred->equal_ok('a new query');
$branch->sql(
    q{BEGIN; SELECT repl.alter_mview('deferred', query => 'SELECT id, note AS region FROM sales.orders@hq'); ROLLBACK}
);
$hq->sql('UPDATE sales.orders SET amount = amount + 5 WHERE id < 100');
$deferred->fast_ok('... and one that was rolled back');

$hq->sql('CREATE TABLE unlogged (id int PRIMARY KEY)');
for my $case (
    [ q{'SELECT * FROM missing@hq'},                                 qr/42P01/ ],
    [ q{'SELECT * FROM regions@missing'},                            qr/42704/ ],
    [ q{'WITH d AS (DELETE FROM events@hq RETURNING kind) TABLE d'}, qr/42P17/ ],
    [ q{'SELECT * FROM unlogged@hq', 'fast'}, qr/create_log\('public\.unlogged'\)/ ]
  )
{
    $branch->fails("SELECT repl.create_mview('bad', $case->[0])", $case->[1],
        "refused: $case->[0]");
}
$hq->sql(q{ALTER TABLE unlogged OWNER TO peer; SELECT repl.grant_access('peer', 'user')});
my $owned = mview($branch, $hq, 'owned', 'SELECT * FROM unlogged@hq', q{'fast'});
$hq->sql('INSERT INTO unlogged VALUES (1)');
$owned->fast_ok(q{method fast creates the log of the link user's table});

my $readers = 'SELECT count(*) FROM repl.log_readers';
$branch->sql(q{BEGIN; DROP TABLE orders; ROLLBACK});
$orders->fast_ok('a rolled-back drop');
for my $drop (
    q{SELECT repl.drop_mview('orders')},
    'DROP TABLE renamed',
    q{SELECT repl.alter_mview('computed', 'complete')}
  )
{
    my $before = $hq->sql($readers);
    $branch->sql($drop);
    $hq->eventually($readers, $before - 1, "$drop releases the log");
}
$branch->fails(q{SELECT repl.drop_link('hq')},
    qr/2BP01/, 'views keep their link from being dropped');
$branch->fails('DROP SERVER hq', qr/2BP01/, '... also by DROP SERVER');
$branch->gives(q{SELECT repl.drop_link('hq', cascade => true); SELECT count(*) FROM repl.mviews},
    "\n0", 'cascade');
$hq->eventually($readers, 0, '... releases every log');

done_testing();
