# Mutated queries, names, log rows and requests give an error or a result, never a crash.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Utils;
use ReplFuzz qw(mutate_text mutate_bytes fuzz);
use ReplTest;
use Test::More;

seed();
my ($hq, $branch) = two_sites();
link_to($branch, 'hq.example', $hq, "user=$SUPERUSER");
$_->sql(q{CREATE TYPE pair AS (a text, b int[]); SET statement_timeout = '30s'}) for $hq, $branch;
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, s text, n numeric, p pair, r regtype, j jsonb);
      CREATE TABLE bag (LIKE t); SELECT repl.create_log('t'), repl.create_log('bag')}
);
my @views = map { both_mviews($hq, $branch, $_, "SELECT * FROM $_\@hq WHERE n > 0") } qw(t bag);

sub change ($base) {
    $hq->sql(
        "INSERT INTO $_ SELECT g, 'row ' || g, g, ('é', ARRAY[g])::pair, 'int', '{\"a\": [1]}' FROM generate_series($base, $base + 4) g;
         UPDATE $_ SET s = NULL, n = n + 0.5 WHERE id % 2 = 0; UPDATE $_ SET id = -id WHERE id % 5 = 1;
         DELETE FROM $_ WHERE id % 5 = 3"
    ) for qw(t bag);
    return;
}

my @queries = (
    'SELECT * FROM public.t@hq WHERE n > 0',
    q{SELECT a.id, @b.n AS "x@y" FROM "t"@"hq" a JOIN bag@hq b USING (id) /* c@d */ WHERE a.s <> 'e@f' -- g@h},
    q{WITH w AS (TABLE t@hq) SELECT $q$@$q$, E'\'' AS e FROM w, LATERAL (SELECT FROM ONLY bag @ hq) x;}
);
fuzz('name@link', $branch, 800,
    sub { sprintf 'SELECT count(*) FROM repl.explain_mview(%s)', mutate_text(pick(@queries)) });
fuzz(
    'view definitions',
    $branch, 200,
    sub {
        sprintf q{BEGIN; SELECT repl.create_mview('f', %s, 'complete'); ROLLBACK},
          mutate_text(pick(@queries));
    }
);
fuzz(
    'lists', $hq, 500,
    sub {
        sprintf 'SELECT count(*) FROM repl.refresh(%s)',
          mutate_text('local_t, "public"."local_bag" , PUBLIC.Local_T');
    }
);
fuzz(
    'methods',
    $hq, 100,
    sub {
        sprintf q{SELECT count(*) FROM repl.refresh('local_t, local_bag', %s)},
          mutate_text(pick('F?', 'fast'));
    }
);
fuzz('link names', $branch, 200,
    sub { sprintf q{SELECT repl.exec(%s, 'SELECT')}, mutate_text(pick('hq.example', '"hq"')) });

change(10);
$_->fast_ok('before the log is damaged') for @views;
confirmed($hq);
$hq->sql('SELECT repl.purge_log()');
change(20);

# The damage is done in the refresh's own transaction, and rolled back with it.
my @rows = map { [ split /\|/ ] } split /\n/,
  $hq->sql(join ' UNION ALL ',
    map { "SELECT '$_', ctid, encode(data, 'hex') FROM repl.log_$_" } qw(1_0 1_1 2_0 2_1));
cmp_ok(scalar @rows, '>=', 8, 'there are log rows to damage');

sub damage {
    my ($segment, $ctid, $hex) = @{ pick(@rows) };
    my $column = pick(("data = '@{[ mutate_bytes($hex) ]}'") x 12,
        'data = NULL', 'changes = -1', q{kind = '?'}, 'part = NULL');
    return ("UPDATE repl.log_$segment SET $column WHERE ctid = '$ctid'",
        $segment =~ /^1/ ? 't' : 'bag');
}
fuzz('log rows, read locally',
    $hq, 1000,
    sub { sprintf q{BEGIN; %s; SELECT repl.refresh('local_%s', 'fast'); ROLLBACK}, damage() });
$hq->sql('GRANT SELECT, UPDATE ON repl.log_1_0, repl.log_1_1, repl.log_2_0, repl.log_2_1 TO peer');
fuzz(
    'log rows, read remotely',
    $branch, 500,
    sub {
        my ($update, $table) = damage();
        return
          sprintf
          q{BEGIN; SELECT repl.exec('hq', %s); SELECT repl.refresh('remote_%s', 'fast'); ROLLBACK},
          literal($update), $table;
    }
);
$_->fast_ok('after the damage is undone') for @views;

# Real requests come from the master's statement log.
my %requests = map { $_ => 1 }
  slurp_file($hq->node->logfile) =~ /CALL repl\.serve\b[^\n]*?(?:\n[^\n]*?)?\\x([0-9a-f]+)/g;
my %by_kind  = map { substr($_, 0, 16) . int(length() / 64) => $_ } sort keys %requests;
my @requests = sort values %by_kind;
cmp_ok(scalar @requests, '>=', 2, 'there are requests to mutate');
my $peer = $hq->another(role => 'peer');
$peer->sql("SET statement_timeout = '30s';\n\\o /dev/null\n");
fuzz(
    'requests',
    $peer, 1500,
    sub {
        sprintf pick(q{CALL repl.serve('%s')}, q{BEGIN; CALL repl.serve('%s'); ROLLBACK}),
          mutate_bytes(pick(@requests));
    }
);
$peer->fails("CALL repl.serve($_)", qr/22004|XX001/, "request $_") for 'NULL', q{''};

change(30);
$_->force_ok('the master still serves') for @views;

done_testing();
