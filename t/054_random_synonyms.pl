# Random statements give through synonyms what they give on local tables.
# REPL_TEST_SEED picks the run, and REPL_TEST_LENGTH multiplies its length.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplSynonyms;
use ReplTest;
use Test::More;

seed();
my ($hq, $branch) = two_sites(conf => [ $PRELOAD, 'jit = off' ]);
link_to($branch, 'second', $hq);
my $twins = twins($hq, $branch);

sub word { return literal(pick('', 'a', 'A', 'ab', 'b', q{it's}, 'é', '\\', '%')); }

# Every table has these columns.  A bag has no key, and holds twins.
sub table_sql ($name, $rows, $key = 'PRIMARY KEY') {
    my @rows = map {
        sprintf '(%d, %s, %s, %s)', $_, map { chance(0.15) ? 'NULL' : $_ } int rand 6,
          int(rand 900) / 100,
          word()
    } 1 .. $rows;
    push @rows, @rows[ 0 .. 3 ] unless $key;
    return
      "CREATE TABLE $name (id int $key, k int DEFAULT 3, n numeric(12, 2), s text DEFAULT 'new');
            INSERT INTO $name VALUES " . join(', ', @rows) . ';';
}
$twins->at_master(
    join('', table_sql('a', 14), table_sql('b', 9), table_sql('c', 8), table_sql('bag', 6, ''))
      . 'CREATE TABLE empty (LIKE a); CREATE VIEW v AS SELECT * FROM b WHERE id > 2',
    qw(a b bag empty v)
);
synonym($branch, 'c', 'c@second');
$twins->at_site(
    table_sql('near', 5) . q{
    CREATE FUNCTION fixed(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN i % 4; END';
    CREATE FUNCTION steady() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2; END';
    CREATE FUNCTION here(i int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN i; END';
    ANALYZE a, b, near}
);

# Of the statement being made: the tables that it may read, whether it may use
# local functions, parameters and subqueries, and the number of its aliases.
my (@tables, $local_functions, $parameters, $subqueries, $aliases);

sub column ($scope, @names) { return pick(@$scope) . '.' . pick(@names); }

# Calls one of the choices, which are weight => generator.
sub one_of (@choices) { return weighted(reverse @choices)->(); }

sub integer ($scope, $depth = 2) {
    return one_of(
        6 => sub { column($scope, qw(id k k)) },
        1 => sub { '(' . (int(rand 8) - 1) . ')' }
    ) if $depth <= 0 || chance(0.4);
    my $next = sub { integer($scope, $depth - 1) };
    return one_of(
        3 => sub { sprintf '(%s %s %s)',            $next->(), pick(qw(+ - *)), $next->() },
        1 => sub { sprintf '(%s %s nullif(%s, 0))', $next->(), pick(qw(/ %)),   $next->() },
        2 => sub {
            sprintf '%s(%s, %s)', pick(qw(coalesce nullif greatest least)), $next->(), $next->();
        },
        1 => sub {
            sprintf 'CASE WHEN %s THEN %s ELSE %s END', condition($scope, $depth - 1), $next->(),
              $next->();
        },
        1 => sub { sprintf 'CASE %s WHEN 1 THEN 5 WHEN %s THEN 0 END', $next->(), $next->() },
        1 => sub { sprintf 'length(%s)', text($scope, $depth - 1) },
        1           => sub { column($scope, 'n') . '::int' },
        $subqueries => sub {
            subquery($scope, $depth,
                sub ($inner) { pick(qw(min max count)) . '(' . column($inner, qw(id k)) . ')::int' }
            );
        },
        3 * $local_functions => sub {
            pick('steady()', map { "$_(" . $next->() . ')' } qw(fixed here));
        },
        3 * $parameters => sub { '$1' }
    );
}

sub text ($scope, $depth = 1) {
    return column($scope, 's') if $depth <= 0 || chance(0.5);
    return one_of(
        1 => sub { sprintf '(%s || %s)', text($scope, $depth - 1), word() },
        1 => sub { sprintf '%s(%s)', pick(qw(upper lower reverse)), text($scope, $depth - 1) },
        1 => sub { sprintf 'coalesce(%s, %s)', text($scope, $depth - 1), word() },
        1 => sub { sprintf '(%s)::text', integer($scope, $depth - 1) },
        2 * $parameters => sub { '$2' }
    );
}

sub comparison { return pick(qw(= = <> < <= > >=), 'IS DISTINCT FROM', 'IS NOT DISTINCT FROM'); }

sub condition ($scope, $depth = 2) {
    my $deeper = $depth > 0 ? 1 : 0;
    my $next   = sub { condition($scope, $depth - 1) };
    return '(' . one_of(
        5 =>
          sub { join ' ', integer($scope, $depth - 1), comparison(), integer($scope, $depth - 1) },
        2 => sub { join ' ', text($scope), comparison(), word() },
        1 => sub { column($scope, 'n') . ' NOT' x chance(0.3) . ' BETWEEN 1.5 AND 7' },
        1 => sub { column($scope, qw(k n s)) . ' IS' . ' NOT' x chance(0.7) . ' NULL' },
        1 => sub { text($scope) . pick(q{ LIKE 'a%'}, q{ NOT ILIKE 'A_'}, q{ ~ '^.$'}) },
        1 =>
          sub { integer($scope, 0) . ' NOT' x chance(0.3) . pick(' IN (1, 2, 5)', ' IN (3, NULL)') }
        ,
        3 * $deeper           => sub { join ' ', $next->(), pick(qw(AND OR OR)), $next->() },
        $deeper               => sub { pick('NOT ' . $next->(), $next->() . ' IS NOT TRUE') },
        $deeper * $subqueries => sub {
            'NOT ' x chance(0.4) . 'EXISTS ' . subquery($scope, $depth, sub ($) { 1 });
        },
        $deeper * $subqueries => sub {
            join ' ', integer($scope, 0), pick('IN', 'NOT IN', '> ALL', '< ANY'),
              subquery($scope, $depth, sub ($inner) { column($inner, qw(id k)) });
        }
    ) . ')';
}

sub subquery ($scope, $depth, $output) {
    my $alias = 't' . ++$aliases;
    my $where =
        chance(0.6)
      ? column([$alias], qw(id k)) . ' = ' . column($scope, qw(id k))
      : condition([$alias], $depth - 1);
    return sprintf '(SELECT %s FROM %s %s WHERE %s)', $output->([$alias]), pick(@tables), $alias,
      $where;
}

# Something with the usual columns, which may refer to the given aliases.
sub source (@lateral) {
    my $table = pick(@tables);
    return $table unless $subqueries;
    my $x = 't' . ++$aliases;
    return one_of(
        10 => sub { $table },
        1  => sub {
            "(SELECT id, coalesce(k, 1) AS k, n, 'c'::text AS s FROM $table $x WHERE "
              . condition([$x], 1) . ')';
        },
        1 =>
          sub { "(SELECT count(*)::int AS id, k, sum(n) AS n, max(s) AS s FROM $table GROUP BY k)" }
        ,
        1 => sub {
            "(TABLE $table "
              . pick('UNION', 'UNION ALL', 'EXCEPT ALL')
              . ' TABLE '
              . pick(@tables) . ')';
        },
        1              => sub { "(SELECT * FROM $table ORDER BY k DESC, id, n, s LIMIT 4)" },
        2 * !!@lateral => sub {
            "LATERAL (SELECT * FROM $table $x WHERE $x.k = "
              . column(\@lateral, qw(id k))
              . ' ORDER BY id, n, s LIMIT 2)';
        }
    );
}

# Returns a FROM clause with a WHERE clause, and its aliases.
sub from_where {
    my @scope = 't' . ++$aliases;
    my $from  = source() . " $scope[0]";
    for (1 .. pick(0, 0, 1, 1, 2)) {
        my $kind  = pick(qw(INNER INNER INNER LEFT LEFT RIGHT FULL));
        my $alias = 't' . ++$aliases;
        $from .= sprintf ' %s JOIN %s %s ON %s = %s', $kind,
          source($kind =~ /INNER|LEFT/ ? @scope : ()),
          $alias, column([$alias], qw(id k)), column(\@scope, qw(id k));
        push @scope, $alias;
        $from .= ' AND ' . condition(\@scope, 1) if chance(0.3);
    }
    return ("FROM $from" . (chance(0.7) ? ' WHERE ' . condition(\@scope) : ''), \@scope);
}

sub aggregate ($scope) {
    my $call = pick(
        'count(*)',
        map({ "$_(" . 'DISTINCT ' x chance(0.2) . column($scope, qw(k n)) . ')' }
            qw(count sum avg)),
        pick(qw(min max)) . '(' . column($scope, qw(id s)) . ')',
        map({ "array_agg($_ ORDER BY $_ DESC)" } column($scope, qw(k s)))
    );
    return $call
      . (
        chance(0.2)
        ? ' FILTER (WHERE ' . column($scope, 'k') . ' > ' . integer($scope, 0) . ')'
        : ''
      );
}

sub query {
    my ($from, $scope) = from_where();
    my $key = column($scope, qw(k k s));
    my $sql = one_of(
        5 => sub {
            join ' ', 'SELECT', 'DISTINCT' x chance(0.2), integer($scope), ',', text($scope), ',',
              column($scope, 'n'), $from;
        },
        2 => sub {
            'SELECT ' . join(', ', map { aggregate($scope) } 1 .. 3) . " $from";
        },
        3 => sub {
            sprintf 'SELECT %s, %s, %s %s GROUP BY %s %s', $key, aggregate($scope),
              aggregate($scope), $from, pick(1, 1, "ROLLUP ($key)"),
              pick(
                '', '',
                'HAVING count(*) > 1',
                ('HAVING here(count(*)::int) < 4') x $local_functions
              );
        },
        1 => sub {
            "SELECT $key, rank() OVER w, count(*) OVER w $from WINDOW w AS (PARTITION BY $key ORDER BY "
              . column($scope, 'n') . ')';
        }
    );

    # A last column that is computed here leaves the joins and groups to be sent.
    $sql =~ s/(?= \Q$from\E)/, here(1)/ if chance(0.3);
    return $sql                         if chance(0.6);
    return
        "$sql ORDER BY "
      . join(', ', map { $_ . pick('', ' DESC', ' NULLS FIRST') } 1 .. 3)
      . pick('', ' LIMIT 3', ' LIMIT 4 OFFSET 2');
}

# Subqueries keep off the table being written, whose earlier writes they might see.
sub change {
    my $target = pick(qw(a b bag), grep { /^(?:c|near)$/ } @tables);
    my $keyed  = pick(grep { !/bag|empty/ } @tables);
    my ($from, $scope) = from_where();
    my $insert =
      chance(0.5)
      ? sprintf('INSERT INTO bag (id, n) SELECT %s, %s %s',
        integer($scope), column($scope, 'n'), $from)
      : sprintf(
        'INSERT INTO %s (id, s) SELECT DISTINCT %s + 7, %s %s ON CONFLICT DO NOTHING',
        $target, 'coalesce(' . column($scope, 'k') . ', 0)',
        word(),  $from
      );

    @tables = grep { $_ ne $target && "$target $_" ne 'b v' } @tables;
    my $joined = chance(0.4);
    my @scope  = ('w', ('x') x $joined);
    my $join   = $joined ? "$keyed x WHERE x.id = w.k AND" : '';
    my $where  = condition(\@scope);
    my $set    = pick(
        'k = ' . integer(\@scope),
        's = ' . text(\@scope) . ', n = w.k',
        'k = DEFAULT, id = -w.id'
    );
    my $sql = pick(
        $insert,
        ("UPDATE $target w SET $set " . ($joined ? "FROM $join" : 'WHERE') . " $where") x 2,
        "DELETE FROM $target w " . ($joined ? "USING $join" : 'WHERE') . " $where"
    );
    return ($sql . pick('', ' RETURNING *'), $sql =~ /^INSERT INTO bag/ ? 'bag' : $target);
}

sub script {
    @tables = (qw(a a b b bag v), pick([], [], ['empty'], [qw(near near)], [qw(near c c)])->@*);
    $local_functions = chance(0.4);
    $parameters      = chance(0.25);
    $subqueries      = chance(0.55);
    $aliases         = 0;

    my ($sql, $written) = chance(0.3) ? change() : query();
    my $settings = join '', map { "SET LOCAL enable_$_ = off; " }
      grep { chance(0.25) } qw(hashjoin mergejoin nestloop hashagg material);
    if ($parameters) {
        $settings .= 'SET LOCAL plan_cache_mode = force_generic_plan; ' if chance(0.7);
        $sql = sprintf 'DEALLOCATE ALL; PREPARE p (int, text) AS %s; EXECUTE p(%s, %s)', $sql,
          pick(1, 3, 'NULL'), word();
    }
    return "BEGIN; $settings$sql" . ($written ? ";\n\\echo :ROW_COUNT\nTABLE $written" : '');
}

my $faults = 0;
for my $round (1 .. test_length(700)) {
    my $script    = script();
    my $departure = $twins->departure($script);
    $twins->at_site('ROLLBACK');
    next if $departure eq '';
    diag "round $round: $script\n$departure";
    last if ++$faults == 5;
}
is($faults, 0, 'every statement agrees');
$twins->watch(qw(a b c bag));
$twins->agree('TABLE near');

done_testing();
