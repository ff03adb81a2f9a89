# Random writers, savepoints, triggers, DDL and refreshes: a view equals its query.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use IPC::Run;
use ReplTest;
use Test::More;

my $seed = seed();
my ($hq, $branch) =
  two_sites(conf => ['maintenance_work_mem = 1MB']);

# The triggers change a row again, before and after the capture trigger's turn.
$hq->sql(
    q{CREATE TABLE keyed (id int PRIMARY KEY, g int, n int, note text);
      ALTER TABLE keyed ALTER note SET STORAGE external;
      CREATE TABLE keyless (LIKE keyed);
      CREATE TABLE swappable (LIKE keyed, PRIMARY KEY (id) DEFERRABLE);
      CREATE TABLE parted (LIKE keyed, PRIMARY KEY (id)) PARTITION BY RANGE (id);
      CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (30);
      CREATE TABLE parted_high PARTITION OF parted DEFAULT;

      CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
      DECLARE
          r record := coalesce(NEW, OLD);
          action text := (ARRAY[
              'UPDATE %I SET n = n + 1, g = (g + 1) %% 5 WHERE id = $1',
              'UPDATE %I SET id = id + 1 WHERE id = $1',
              'DELETE FROM %I WHERE id = $1',
              'WITH d AS (DELETE FROM %1$I WHERE id = $1 RETURNING id) INSERT INTO %1$I SELECT $1, count(*), 1 FROM d'
          ])[(r.n + TG_ARGV[1]::int) % 23];
      BEGIN
          IF action IS NOT NULL AND pg_trigger_depth() < 3 THEN
              BEGIN
                  EXECUTE format(action, TG_ARGV[0]) USING r.id - (TG_WHEN = 'BEFORE')::int;
                  PERFORM 1 / (r.id % 7);
              EXCEPTION WHEN unique_violation OR division_by_zero THEN
              END;
          END IF;
          IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
          NEW.g := CASE WHEN NEW.n % 11 = 0 THEN NULL ELSE NEW.g END;
          RETURN NEW;
      END $$}
);

my @tables = qw(keyed keyless swappable parted);
my %views;
for my $t (@tables) {
    my $events = "INSERT OR UPDATE OR DELETE ON $t FOR EACH ROW EXECUTE FUNCTION meddle";
    $hq->sql(
        "INSERT INTO $t SELECT g, g % 5, g, 'x' FROM generate_series(1, 60, 2) g; SELECT repl.create_log('$t');
         CREATE TRIGGER a_before BEFORE $events($t, 0);
         CREATE TRIGGER a_after AFTER $events($t, 6);
         CREATE TRIGGER z_after AFTER $events($t, 12)"
    );
    $views{$t} = [
        both_mviews($hq, $branch, "${t}_all", "SELECT id, g, n, note FROM $t\@hq"),
        both_mviews(
            $hq, $branch, "${t}_some", "SELECT id, n + length(note) AS x FROM $t\@hq WHERE g < 3"
        ),
        both_mviews($hq, $branch, "${t}_bag", "SELECT g, n % 3 AS r FROM $t\@hq WHERE id % 4 > 0")
    ];
}
my @views = map { @{ $views{$_} } } @tables;

sub random_write {
    my $t = pick(@tables);
    my ($i, $j, $n) = map { int rand $_ } 60, 60, 1000;
    my $note = pick('NULL', "'$n'", "repeat('$n', 1500)");
    return pick(
        "INSERT INTO $t SELECT g, g % 5, $n + g, $note FROM generate_series($i, $i + 5) g WHERE g NOT IN (SELECT id FROM $t)",
        "INSERT INTO $t VALUES ($i, $j % 5, $n, $note)"
          . ($t =~ /keyed|parted/ ? " ON CONFLICT (id) DO UPDATE SET n = $n" : ''),
        "UPDATE $t SET n = $n + id WHERE id BETWEEN $i AND $i + 4",
        "UPDATE $t SET g = $j % 5 WHERE id BETWEEN $i AND $i + 2",
        "UPDATE $t SET note = $note WHERE id = $i",
        "UPDATE $t SET id = $j WHERE id = $i",
        $t =~ /keyless|swappable/
        ? "UPDATE $t SET id = $i + $j - id WHERE id IN ($i, $j)"
        : "UPDATE $t SET id = -1 - id WHERE id IN ($i, $j) \\; UPDATE $t SET id = $i + $j + 1 + id WHERE id IN (-1 - $i, -1 - $j)",
        "MERGE INTO $t USING (VALUES ($i), ($i + 1)) s (k) ON id = k WHEN MATCHED AND g = 1 THEN DELETE
         WHEN MATCHED THEN UPDATE SET n = $n WHEN NOT MATCHED THEN INSERT VALUES (k, 1, $n)",
        "DELETE FROM $t WHERE id IN ($i, $j)"
    );
}

# First, writers take turns, so that every refresh can be checked while their
# transactions are open.  A statement that meets another's lock gives up.
my @writers = map { { session => $hq->another, depth => 0 } } 1 .. 3;
$_->{session}->sql("SET lock_timeout = '2ms';\n\\set ON_ERROR_ROLLBACK on\n") for @writers;
my ($written, $columns) = (0, 0);

sub run ($writer, $sql) {
    my (undef, $messages) = $writer->{session}->attempt($sql);
    die "$sql\n$messages" if $messages =~ /(?:ERROR|WARNING):  (?!55P03|57014|23505|27000|21000)/;
    return $messages eq '';
}

sub end_transaction ($writer) {
    return unless $writer->{depth};
    $writer->{depth} = 0;
    my $end = pick(('COMMIT') x 4, 'ROLLBACK', q{PREPARE TRANSACTION 'p'});
    $hq->sql(q{COMMIT PREPARED 'p'}) if run($writer, $end) && $end =~ /PREPARE/;
    return;
}

sub write_step {
    my $writer = pick(@writers);
    my $dice   = rand;
    if ($dice < 0.15) {
        run($writer, $writer->{depth} ? "SAVEPOINT s$writer->{depth}" : 'BEGIN');
        $writer->{depth}++;
    }
    elsif ($dice < 0.25 && $writer->{depth} > 1) {
        run($writer, pick('RELEASE', 'ROLLBACK TO') . ' s' . --$writer->{depth});
    }
    elsif ($dice < 0.32) { end_transaction($writer); }
    else                 { $written += run($writer, random_write()); }
    return;
}

sub refresh_step ($step) {
    my $view = pick(@views);
    my $dice = rand;
    return $view->complete_ok("step $step")                                         if $dice < 0.08;
    return $view->force_ok("step $step")                                            if $dice < 0.16;
    return $hq->sql('SELECT repl.purge_log()')                                      if $dice < 0.24;
    return $view->{site}->sql('BEGIN;' . $view->refresh_sql('fast') . '; ROLLBACK') if $dice < 0.32;
    if ($dice < 0.45 && $view->{site} == $hq) {

        # A refresh in the middle of a writing transaction.
        end_transaction($_) for @writers;
        $hq->sql("BEGIN;\n\\set ON_ERROR_ROLLBACK on\n");
        run({ session => $hq }, random_write()) for 1 .. 8;
        $view->fast_ok("step $step, own writes");
        run({ session => $hq }, random_write()) for 1 .. 8;
        $hq->sql(pick(qw(COMMIT COMMIT ROLLBACK)));
    }
    return $view->fast_ok("step $step");
}

sub ddl_step ($step) {
    my $t = pick(@tables);
    my $c = 'c' . ++$columns;
    end_transaction($_) for @writers;
    if (rand() < 0.25) {
        $hq->sql(
            "ALTER TABLE $t DISABLE TRIGGER USER; DELETE FROM $t WHERE g = 2;
             ALTER TABLE $t ENABLE TRIGGER USER; SELECT repl.create_log('$t')"
        );
        $_->falls_back_ok("step $step") for @{ $views{$t} };
        return;
    }
    $hq->sql(
        pick(
            "ALTER TABLE $t ADD $c int DEFAULT $step",
            "ALTER TABLE $t ADD $c int; ALTER TABLE $t ALTER $c TYPE text",
            "ALTER TABLE $t ADD $c int; ALTER TABLE $t RENAME $c TO old_$c; ALTER TABLE $t DROP old_$c",
            "CREATE INDEX ON $t (n)",
            "VACUUM FULL $t",
            "TRUNCATE $t"
        )
    );
    return;
}

my $steps = test_length(5000);
for my $step (1 .. $steps) {
    my $dice = rand;
    if    ($dice < 0.01) { ddl_step($step); }
    elsif ($dice < 0.15) { refresh_step($step); }
    else                 { write_step(); }
}
end_transaction($_) for @writers;
$_->fast_ok('at the end') for @views;
cmp_ok($written, '>', $steps / 5, 'most writes went through');

# Then real concurrency.  Transfers keep the total of two tables at zero, which
# a list of views shows only if it is read at one instant.
$hq->sql(
    "CREATE TABLE $_ (id int PRIMARY KEY, n int); INSERT INTO $_ SELECT generate_series(1, 200), 0;
     SELECT repl.create_log('$_')"
) for qw(debit credit);
my @ledgers = (
    both_mviews($hq, $branch, 'debit',  'SELECT * FROM debit@hq'),
    both_mviews($hq, $branch, 'credit', 'SELECT n FROM credit@hq')
);
my $script = write_file($hq->node->basedir . '/transfer.sql', <<'SQL');
\set a random(1, 200)
\set b random(1, 200)
\set n random(1, 1000)
BEGIN;
UPDATE debit SET n = n - :n WHERE id = :a;
SAVEPOINT s;
DELETE FROM debit WHERE id = :a;
ROLLBACK TO s;
UPDATE credit SET n = n + :n WHERE id = :b;
COMMIT;
SQL
local $ENV{PGOPTIONS} = '-c log_statement=none';
my $pgbench = IPC::Run::start(
    [
        'pgbench', '-n', '-c4', '-t', test_length(2000), "--random-seed=$seed", '-f', $script,
        $hq->node->connstr('postgres')
    ],
    '>&',
    \my $report
);
my ($rounds, @unbalanced) = (0);

while ($pgbench->pumpable) {
    my ($site, $v) = @{ pick([ $hq, 'local' ], [ $branch, 'remote' ]) };
    my $methods = pick(qw(FF FF FF FC CF CC));
    $site->sql("SELECT repl.refresh('${v}_debit, ${v}_credit', '$methods')");
    my $total =
      $site->sql("SELECT (SELECT sum(n) FROM ${v}_debit) + (SELECT sum(n) FROM ${v}_credit)");
    push @unbalanced, "$v $methods: $total" if $total ne '0';
    $hq->sql('SELECT repl.purge_log()') if ++$rounds % 5 == 0;
    push @ledgers, both_mviews($hq, $branch, "late$rounds", 'SELECT * FROM credit@hq')
      if $rounds <= 3;
    $pgbench->pump_nb;
}
ok($pgbench->finish, 'the writers succeed') or diag $report;
is("@unbalanced", '', "each of $rounds lists saw one instant");
$_->fast_ok('after concurrent writers') for @ledgers;

done_testing();
