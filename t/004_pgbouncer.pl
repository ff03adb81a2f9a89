# Links, refreshes and synonyms through PgBouncer.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplBouncer;
use ReplSynonyms;
use ReplTest;
use Test::More;

ReplBouncer->needed;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, day date, x float8, span interval);
      INSERT INTO t SELECT g, date '2020-01-01' + g, 1.0 / g, g * interval '-1 day -1 s' FROM generate_series(1, 500) g;
      SELECT repl.create_log('t');
      ALTER ROLE peer SET DateStyle = 'SQL, DMY'; ALTER ROLE peer SET extra_float_digits = -10;
      ALTER ROLE peer SET IntervalStyle = sql_standard}
);

my $bouncer = ReplBouncer->new($hq);

for my $mode (qw(session transaction)) {
    my $pool = "by_$mode";
    $branch->sql(sprintf q{SELECT repl.create_link('%s', %s)}, $pool, $bouncer->address($mode));
    my $view = mview($branch, $hq, $pool, "SELECT * FROM t\@$pool");

    # A rival keeps taking the server connection that the link used last.
    my $rival = $branch->another;
    for my $round (1 .. 3) {
        $rival->sql("BEGIN; SELECT repl.exec('$pool', 'SELECT')");
        $branch->sql(
            "BEGIN; SELECT repl.exec('$pool', 'UPDATE t SET x = x / 3 WHERE id % 7 = \$1', $round);
             SAVEPOINT s; SELECT repl.exec('$pool', 'DELETE FROM t'); ROLLBACK TO s; COMMIT"
        );
        $branch->gives(
            "SELECT * FROM repl.query('$pool', 'SELECT day, 1 / 3::float8, span FROM t WHERE id = 2') r (a date, b float8, c interval)",
            '2020-01-03|0.3333333333333333|-2 days -00:00:02',
            "$pool: values arrive intact"
        );
        $view->fast_ok("round $round");
        $rival->sql('COMMIT');
    }
    confirmed($hq, "mview LIKE '%$pool'");
    $view->complete_ok('complete refresh');

    $branch->fails(
        "SET statement_timeout = '200ms'; SELECT repl.exec('$pool', 'SELECT pg_sleep(600)'); RESET statement_timeout",
        qr/57014/,
        "$pool: a timeout"
    );
    $hq->backends(q{wait_event = 'PgSleep'}, 0, '... cancels the remote query');
    $view->fast_ok('after the timeout');
}

subtest 'synonyms, in transaction mode' => sub {
    $hq->sql(
        q{CREATE TABLE u (id int PRIMARY KEY, day date DEFAULT '2020-02-03', n int DEFAULT 0);
          CREATE FUNCTION next_day(d date) RETURNS date RETURN d + 1}
    );
    synonym($branch, $_, "$_\@by_transaction") for qw(t u next_day);
    $branch->sql(
        q{CREATE TABLE done (id int); CREATE FUNCTION here(i int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN i; END';
          PREPARE look_up (int) AS SELECT next_day(day), span FROM t WHERE id = $1}
    );
    my $rival = $branch->another;
    for my $round (1 .. 7) {
        $rival->sql('BEGIN; SELECT count(*) FROM t');
        $branch->gives(
            'EXECUTE look_up(2); EXECUTE look_up(2)',
            join("\n", ('2020-01-04|-2 days -00:00:02') x 2),
            "round $round: a prepared look-up"
        );
        $branch->gives(
            "BEGIN; DECLARE c CURSOR FOR SELECT id FROM t ORDER BY id; FETCH c;
             INSERT INTO u (id) SELECT g FROM generate_series($round * 100, $round * 100 + 99) g;
             UPDATE u SET n = here(n) + 1 WHERE id % 100 = 0; INSERT INTO done VALUES ($round);
             SAVEPOINT s; DELETE FROM u; ROLLBACK TO s; FETCH c; COMMIT",
            "1\n2", '... a cursor, and writes at both sites'
        );
        $rival->sql('COMMIT');
    }
    $hq->gives(
        'SELECT count(*), sum(n), min(day), max(day) FROM u',
        '700|28|2020-02-03|2020-02-03',
        'every write has arrived'
    );
    $hq->eventually('SELECT count(*) FROM pg_prepared_xacts', 0, 'nothing stays prepared');

    # Open transactions hold different server connections, and so see all that were used.
    my $leftovers = q{
        SELECT (SELECT count(*) FROM pg_prepared_statements) + (SELECT count(*) FROM pg_cursors WHERE name <> '')
               + (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema())};
    $_->gives(
        sprintf(q{BEGIN; SELECT * FROM repl.query('by_transaction', %s) r (n bigint)},
            literal($leftovers)),
        0,
        'a pooled connection keeps no statement, cursor or table'
    ) for $branch, $rival;
    $_->sql('COMMIT') for $branch, $rival;
};

subtest 'two-phase commit, with a rival queued for the only connection' => sub {
    $branch->sql(sprintf q{SELECT repl.create_link('single', %s)}, $bouncer->address('single'));
    my $increment = remotely('single', 'UPDATE u SET n = n + 1 WHERE id = 101');
    my $rival     = $branch->another;

    $branch->sql("BEGIN; INSERT INTO done VALUES (0); $increment");
    $rival->start($increment);
    $branch->another->backends(q{wait_event_type = 'Extension' AND query LIKE '%single%'},
        1, 'the rival waits');
    $branch->sql('COMMIT');
    is(($rival->finish)[1], '', '... and does not get in between the phases');
    $hq->gives('SELECT n FROM u WHERE id = 101', 2, 'both have written');
};

undef $bouncer;
done_testing();
