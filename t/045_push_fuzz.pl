# Mutated pushes, edits and requests give an error or a result, never a crash.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Utils;
use ReplBranches;
use ReplCopies qw(template_copy);
use ReplFuzz   qw(mutate_bytes fuzz);
use ReplMasters;
use ReplTest;
use Test::More;

# Flags in a chunk's first byte; see src/defer/protocol.h.
my ($PIECE, $FORCED) = (0x10, 0x20);

seed();
my @sites = my ($hq, $east, $west) =
  database_sites([qw(hq east west)], conf => ['statement_timeout = 30s']);
everywhere(
    q{CREATE TYPE pair AS (a text, b int[]); CREATE TABLE heard (n numeric, p pair, s text);
      CREATE PROCEDURE hear(numeric, pair, text) LANGUAGE sql AS 'INSERT INTO heard VALUES ($1, $2, $3)'},
    @sites
);
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, s text UNIQUE, n numeric, p pair, r regtype, j jsonb);
      INSERT INTO t SELECT g, 'row ' || g, g, ('é', ARRAY[g])::pair, 'int', '{"a": [1]}' FROM generate_series(1, 20) g;
      CREATE TABLE latest (k text, id int, n int UNIQUE, PRIMARY KEY (k, id));
      INSERT INTO latest SELECT 'k', g, g FROM generate_series(1, 5) g;
      CREATE PROCEDURE bump(int) LANGUAGE sql AS 'UPDATE t SET n = n + $1 WHERE id = 20'}
);
master_group('shop', 't, latest', @sites);
$hq->sql(
    q{SELECT repl.add_resolution('t', 'additive', columns => 'n'), repl.add_resolution('latest', 'latest_change'),
             repl.add_resolution('t', 'append_sequence', 's', conflict => 'unique'), repl.add_procedure('shop', 'bump')}
);
push_all(@sites);
$east->sql(
    q{UPDATE t SET n = 0 WHERE id = 2; INSERT INTO t VALUES (30, 'taken'); UPDATE latest SET n = -id}
);

# Real chunks go to east and into the statement log.  A copy made before them gets the mutants.
my $root = $hq->another(db => 'postgres');
$root->sql(
    q{SELECT count(pg_terminate_backend(pid, 10000)) FROM pg_stat_activity WHERE datname = 'east'});
my $copy = template_copy($east, $root, 'twin');
$copy->sql(
    "SELECT repl.claim_site(); SET repl.push_lock_timeout = 10; SET log_statement = none; SET ROLE keeper;\n\\o /dev/null\n"
);

# The last parameters, in hexadecimal, that $code has sent with a statement.
sub logged ($statement, $code) {
    my $offset = -s $hq->node->logfile;
    $code->();
    return slurp_file($hq->node->logfile, $offset) =~
      /\Q$statement\E[^\n]*\n[^\n]*[Pp]arameters:[^\n]*'\\x([0-9a-f]+)'/g;
}

sub receive ($bytea) { return "CALL repl.receive('$bytea')"; }

sub with_flags ($flags, $hex) { return sprintf '%02x%s', $flags, substr $hex, 2; }

# What is parked or recorded is decoded again when it is read or retried.
sub undone (@statements) {
    return join ';', 'BEGIN', @statements,
      map({ "TABLE repl.$_" } qw(deferred_errors deferred_error_calls conflicts)),
      'SELECT repl.retry_error()', 'ROLLBACK';
}

# Replacing one byte keeps the lengths right, and so gets further.
sub mutant ($hex) {
    return mutate_bytes($hex) if chance(0.4);
    substr $hex, 2 * int rand length($hex) / 2, 2, sprintf '%02x',
      pick(0, 1, 2, 255, rand 128, rand 256);
    return "\\x$hex";
}

my @pushes = (
    rows => sub {
        $hq->sql(
            q{INSERT INTO t SELECT -id, NULL, n, p, r, j FROM t WHERE id < 3; UPDATE t SET s = NULL, id = 40 WHERE id = 4;
                   BEGIN; UPDATE t SET j = '[]' WHERE id = 5; DELETE FROM t WHERE id IN (5, 6); COMMIT}
        );
    },
    conflicts => sub {
        $hq->sql(
            q{UPDATE t SET n = n + 0.5 WHERE id = 2; INSERT INTO t VALUES (31, 'taken');
                   UPDATE latest SET n = -2 WHERE id = 1; DELETE FROM latest WHERE id = 3}
        );
    },
    calls => sub {
        $hq->sql(
            q{SELECT repl.defer_call('east', 'hear', 1.5, ('é', '{1}')::pair, 'untyped'); CALL bump(1)}
        );
    },
    markers => sub {
        $west->sql('UPDATE latest SET n = 50 WHERE id = 5');
        push_to($west, $hq);
        $hq->sql('UPDATE latest SET n = 51 WHERE id = 5');
        my @chunks = logged('repl.receive', sub { push_to($west, $east) });
        $copy->sql(receive("\\x$_")) for @chunks;
    },
    DDL => sub {
        $hq->sql(
            q{SELECT repl.replicate_ddl('shop', 'ALTER TABLE t ADD x int'); UPDATE t SET x = 1 WHERE id = 7}
        );
    }
);

while (my ($name, $write) = splice @pushes, 0, 2) {
    $write->();
    my @chunks = logged('repl.receive', sub { push_to($hq, $east) });
    my ($chunk) = sort { length $b <=> length $a } @chunks;
    ok($chunk, "$name: there is a chunk to mutate");

    fuzz($name, $copy, 700, sub { undone(receive(mutant($chunk))) });
    fuzz(
        "$name, with other flags",
        $copy, 150,
        sub {
            my @flags = ((map { $PIECE } 1 .. rand 3), pick($FORCED, 3, int rand 64));
            undone(
                map { receive(pick("\\x$_", mutant($_))) }
                map { with_flags($_, $chunk) } @flags
            );
        }
    );
    $copy->sql(receive("\\x$_")) for @chunks;
    converged(
        't, latest, heard',
        [ $east, $copy->another(name => 'the copy') ],
        "$name: the real chunk still applies"
    );
}

$copy->fails("CALL repl.receive($_)", qr/22004|XX001/, "chunk $_") for 'NULL', q{''};

$hq->sql('INSERT INTO t (id) SELECT generate_series(100, 3000)');
push_to($hq, $east);
$hq->sql('DELETE FROM t WHERE id IN (8, 2000)');
my @requests = logged('repl.scan_ranges', sub { $hq->sql(q{SELECT repl.compare('t', 'east')}) });
cmp_ok(scalar @requests, '>=', 2, 'there are requests to mutate');
fuzz('ranges', $copy, 1000,
    sub { sprintf q{SELECT repl.scan_ranges('public.t', '%s')}, mutant(pick(@requests)) });

# The master of these edits is a middle tier, with row security.
my ($middle, $leaf) = ($west, $east);
push_all(@sites);
$hq->sql(q{SELECT repl.create_log('t')});
updatable($middle, $hq, 'slice', 'TABLE t@hq');
$middle->sql(
    'ALTER TABLE slice ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY low ON slice USING (id < 50)');
my $part = updatable($leaf, $middle, 'part', 'SELECT id, s, n, p FROM slice@west', q{'fast'});
$middle->sql('UPDATE slice SET n = 5 WHERE id = 10');
$leaf->sql(
    'UPDATE part SET n = n + 1 WHERE id IN (9, 10); BEGIN; DELETE FROM part WHERE id = 11; INSERT INTO part VALUES (49); COMMIT;
     INSERT INTO part VALUES (51)');
my $peer = keeper($middle);
$peer->sql("\\o /dev/null\n");

# The chunk never arrives, so that its mutants are new to the master.
$middle->sql('BEGIN; LOCK slice');
$leaf->sql('SET statement_timeout = 300');
my ($edits) = logged('repl.receive', sub { $leaf->attempt(q{SELECT repl.push('west')}) });
$leaf->sql('RESET statement_timeout');
$middle->sql('COMMIT');
fuzz('edits', $peer, 700, sub { undone(receive(mutant($edits))) });

my ($sync) = logged('repl.serve', sub { sync($part) });
fuzz('a sync', $peer, 500, sub { sprintf q{BEGIN; CALL repl.serve('%s'); ROLLBACK}, mutant($sync) });
$part->equal_ok('the real one is right');

done_testing();
