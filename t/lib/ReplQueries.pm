# Random queries of every shape that refreshes fast, stacked on each other.
#
# A query's text is the same whatever the plan, so its rows can be compared as text.  To that end
# each expression has one of these types, and only the first five are grouped, sorted or matched:
#
#   key    a whole number with many values, which joins prefer
#   int    any whole number
#   dec    a numeric of scale 2
#   float  a multiple of 0.25, so that sums are exact in any order
#   text
#   num    a numeric of any scale: equal values may look different
#   json   has no equality
#
# A scope is a list of [SQL, type].  Tables are written name@hq.
package ReplQueries;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use List::Util qw(all);
use ReplTest   qw(chance pick weighted);

my @COMPARABLE = qw(key key int int int dec float text);
my @TYPES      = (@COMPARABLE, qw(num num json));
my %ACCEPTS    = (int => qr/^(?:int|key)$/, num => qr/^(?:num|dec)$/);

# How to make a type from a whole number.
my %FROM_INT = (
    key   => '#',
    dec   => 'round(#, 2)',
    num   => '(# * 0.5)',
    float => '(#)::float8',
    text  => '(#)::text',
    json  => 'to_json(#)'
);

# In templates, <type> stands for an operand, <same> for the last one and # for a small number.
# A remainder by zero fails if a refresh gets round its guard.
my %EXPRESSIONS = (
    key => [ '(<key> + 1)', 'coalesce(<key>, <key>)', 'coalesce(<key>, #)' ],
    int => [
        '(<int> % 3)',
        '(<int> + <int>)',
        'coalesce(<int>, #)',
        'nullif(<int>, #)',
        '(<int> IS NULL)::int',
        'greatest(<int>, <int>)',
        'length((<json>)::text)',
        'CASE WHEN <int> > # THEN <int> ELSE # END',
        'CASE WHEN <int> <> 0 THEN 7 % <same> END'
    ],
    dec   => [ '(<dec> + <int>)', 'round(<num>, 2)', 'coalesce(<dec>, 0.00)' ],
    num   => [ '(<num> * <int>)', '(<num> - <dec>)', 'coalesce(<num>, 0)' ],
    float => [ '(<float> + #)',   'coalesce(<float>, 0.5)' ],
    text  => [ 'upper(<text>)',   'left(<text>, 1)', q{(<text> || 'x')}, '(<num>)::text' ],
    json  => ['coalesce(<json>, <json>)']
);

my @CONSTANTS = ('(VALUES (1), (2), (2), (NULL), (5))', 'generate_series(0, 4)');

my @PREDICATES = (
    '<int> > #',
    '<int> <> #',
    '<key> % 3 > 0',
    '<int> IN (0, 1, #)',
    '<int> IS NULL',
    '<key> IS NOT NULL',
    '<int> <= <int>',
    '<num> < 5',
    q{<text> >= 'b'},
    '<dec> > 0',
    '<float> <> 1',
    'coalesce(<int>, 0) < #',
    '(<int> = # OR <key> % 2 = 0)',
    '<int> IS DISTINCT FROM #'
);

my %AGGREGATES = (
    key => [ 'min(<key>)', 'max(<key>)' ],
    int => [
        ('count(*)', 'sum(<int>)') x 3,
        'count(<int>)',
        'count(<json>)',
        'min(<int>)',
        'max(<int>)',
        'count(DISTINCT <int>)',
        'sum(DISTINCT <int>)',
        'bit_or((<int>)::bigint)',
        'sum(7 % <int>) FILTER (WHERE <same> <> 0)',
        'percentile_disc(0.5) WITHIN GROUP (ORDER BY <int>)'
    ],
    dec => [ ('sum(<dec>)') x 3, 'min(<dec>)', 'max(<dec>)' ],
    num => [
        ('sum(<num>)') x 3, 'avg(<num>)',     'avg(<int>)',    'avg(<dec>)',
        'variance(<num>)',  'var_pop(<int>)', 'stddev(<int>)', 'stddev_pop(<dec>)',
        'avg(DISTINCT <dec>)'
    ],
    float => [ 'sum(<float>)', 'sum(<float>)', 'max(<float>)' ],
    text  => [
        'min(<text>)', 'max(<text>)', q{string_agg(left(<text>, 2), ',' ORDER BY left(<same>, 2))}
    ],
    json => ['json_agg(<int> ORDER BY <same>)']
);

# Tables is a hash of scopes whose SQL is a bare column name.
sub new ($class, %tables) {
    return bless { tables => \%tables, names => 0, ctes => [], outer => [] }, $class;
}

# Lets later queries read a table that holds the result of an earlier one.
sub add_table ($self, $name, $query) {
    $self->{tables}{$name} = _outputs($query->{types});
    return;
}

# Returns sql, types, and setup: the statements that create the plain views it reads.
sub query ($self) {
    local $self->{setup}  = [];
    local $self->{budget} = pick(1, 2, 2, 3, 3, 4, 5, 6);
    my $types = _types();
    my $sql   = $self->_select(pick(0, 1, 1, 2, 2, 3), $types);
    return { sql => $sql, types => $types, setup => $self->{setup} };
}

sub _name ($self, $prefix) { return $prefix . ++$self->{names}; }

sub _comparable ($type) { return $type ne 'num' && $type ne 'json'; }

sub _types {
    my @from = chance(0.5) ? @COMPARABLE : @TYPES;
    return [ pick(qw(key key int)), map { pick(@from) } 0 .. rand 3 ];
}

sub _outputs ($types) {
    return [ map { [ "c$_", $types->[ $_ - 1 ] ] } 1 .. @$types ];
}

sub _list (@expressions) {
    return join ', ', map { "$expressions[$_ - 1] AS c$_" } 1 .. @expressions;
}

# Whether to nest another query here.  The budget bounds the number of tables read.
sub _deeper ($self, $depth, $probability) {
    return $depth > 0 && $self->{budget} > 0 && chance($probability);
}

#
# Expressions
#

sub _column ($scope, $type) {
    my @columns = grep { $_->[1] =~ ($ACCEPTS{$type} // qr/^$type$/) } @$scope;
    return pick(@columns)->[0]                          if @columns;
    return 'length((' . pick(@$scope)->[0] . ')::text)' if $type eq 'int';
    return $FROM_INT{$type} =~ s/#/_column($scope, 'int')/er;
}

sub _fill ($template, $operand) {
    my $previous;
    $template =~ s/#/int rand 4/ge;
    return $template =~ s/<(\w+)>/$1 eq 'same' ? $previous : ($previous = $operand->($1))/ger;
}

sub _expression ($scope, $type) {
    return _column($scope, $type) if chance($type eq 'key' ? 0.9 : 0.7);
    return _fill(pick(@{ $EXPRESSIONS{$type} }), sub ($t) { _column($scope, $t) });
}

sub _over_scope ($template, $scope) {
    return _fill($template, sub ($type) { _expression($scope, $type) });
}

sub _predicate ($scope) { return _over_scope(pick(@PREDICATES), $scope); }

sub _equality ($left, $right) {
    my $type = weighted(key => 14, int => 4, text => 1, dec => 1);
    return _expression($left, $type) . ' = ' . _expression($right, $type);
}

# A condition that relates two scopes.
sub _match ($left, $right) {
    return _equality($left, $right) if chance(0.8);
    my ($l, $r) = map { _column($_, 'key') } $left, $right;
    return pick(
        "$l < $r",
        "$l BETWEEN $r AND $r + 1",
        "$l IS NOT DISTINCT FROM $r",
        "($l = $r OR " . _equality($left, $right) . ')',
        "$l = $r AND " . _equality($left, $right)
    );
}

sub _aggregate ($scope, $type) {
    my $call = _over_scope(pick(@{ $AGGREGATES{$type} }), $scope);
    return $call !~ /FILTER/
      && chance(0.15) ? "$call FILTER (WHERE " . _predicate($scope) . ')' : $call;
}

# Sorts rows so that only identical ones tie.
sub _total_order ($scope) {
    return join ', ',
      map { (_comparable($_->[1]) ? $_->[0] : "($_->[0])::text") . pick('', '', ' DESC') } @$scope;
}

#
# Subqueries in expressions
#

sub _correlated ($self, $scope, $probability, $make) {
    local $self->{outer}     = chance($probability) ? [ @{ $self->{outer} }, $scope ] : [];
    local $self->{correlate} = 1;
    return $make->();
}

sub _scalar ($self, $depth, $scope, $type) {
    if (chance(0.2)) {
        my $table = $self->_table('keyed');
        return sprintf '(SELECT %s FROM %s WHERE %s.id = %s)', _expression($table->{scope}, $type),
          $table->{sql}, $table->{alias}, _column($scope, 'key');
    }
    return $self->_correlated(
        $scope, 0.8,
        sub {
            my ($from, $inner) = $self->_from_where($depth - 1);
            return sprintf '(ARRAY(SELECT %s %s ORDER BY 1))[1:3]::text', _column($inner, 'int'),
              $from
              if $type eq 'text' && chance(0.3);
            return '(SELECT ' . _aggregate($inner, $type) . " $from)";
        }
    );
}

sub _sublink ($self, $depth, $scope) {
    my $select = sub ($correlation, @types) {
        $self->_correlated($scope, $correlation, sub { $self->_select($depth - 1, \@types) });
    };
    my ($key, $int) = map { _expression($scope, $_) } qw(key int);
    my $test = weighted(
        sub { 'EXISTS (' . $select->(0.95, 'int') . ')' }                                  => 4,
        sub { 'NOT EXISTS (' . $select->(0.95, 'int') . ')' }                              => 3,
        sub { "$key IN (" . $select->(0.2, 'key') . ')' }                                  => 3,
        sub { "CASE WHEN $int <> 0 THEN 7 % $int IN (" . $select->(0.3, 'int') . ') END' } => 1,
        sub { "$key NOT IN (" . $select->(0.3, 'key') . ')' }                              => 2,
        sub { "($key, $int) " . pick('IN', 'NOT IN') . ' (' . $select->(0.2, qw(key int)) . ')' }
          => 1,
        sub { "$int " . pick('>= ALL', '< ANY', '<> ANY') . ' (' . $select->(0.7, 'int') . ')' } =>
          1,
        sub { "$int " . pick(qw(< >= = <>)) . ' ' . $self->_scalar($depth, $scope, 'int') } => 3
    )->();
    return chance(0.15) ? "($test OR " . _predicate($scope) . ')' : $test;
}

sub _output ($self, $depth, $scope, $type) {
    return _expression($scope, $type) unless $self->_deeper($depth, 0.12);
    return '(' . $self->_sublink($depth, $scope) . ')::int' if $type eq 'int' && chance(0.4);
    return $self->_scalar($depth, $scope, $type);
}

#
# FROM and WHERE
#

sub _item ($self, $sql, $columns) {
    my $alias = $self->_name('r');
    my @scope = map { [ "$alias.$_->[0]", $_->[1] ] } @$columns;
    push @scope, [ "to_json($alias)", 'json' ], [ "($alias IS NULL)::int", 'int' ] if chance(0.1);
    return { sql => "$sql $alias", alias => $alias, scope => \@scope };
}

sub _table ($self, $name = pick(sort keys %{ $self->{tables} })) {
    $self->{budget}--;
    return $self->_item("$name\@hq", $self->{tables}{$name});
}

sub _view ($self, $depth, $types) {
    local @$self{qw(ctes outer)} = ([], []);
    my $query = $self->_select($depth - 1, $types) =~ s/\@hq//gr;
    my $name  = $self->_name('plain');
    push @{ $self->{setup} },
      "CREATE VIEW $name" . pick('', '', ' WITH (security_barrier)') . " AS $query";
    return "$name\@hq";
}

sub _source ($self, $depth) {
    return $self->_item(@{ pick(@{ $self->{ctes} }) }) if @{ $self->{ctes} } && chance(0.6);
    return $self->_table unless $self->_deeper($depth, 0.55);

    my $types = _types();
    local $self->{correlate} = chance(0.15);
    my $sql =
      chance(0.2) ? $self->_view($depth, $types) : '(' . $self->_select($depth - 1, $types) . ')';
    return $self->_item($sql, _outputs($types));
}

sub _one_key ($self, $sql) {
    my $item = $self->_item($sql, [ [ 'c1', 'key' ] ]);
    return { %$item, sql => "$item->{sql} (c1)" };
}

sub _join ($self, $depth, $left, $right) {
    my $kind  = weighted(JOIN => 4, 'LEFT JOIN' => 4, 'RIGHT JOIN' => 1, 'FULL JOIN' => 2);
    my @sides = map { $_->{scope} } $left, $right;
    my @scope = map { @$_ } @sides;
    my $sql   = "$left->{sql} $kind " . ($right->{alias} ? $right->{sql} : "($right->{sql})");

    if (chance(0.15) && all { $_->{alias} && $_->{scope}[0][0] =~ /\.id$/ } $left, $right) {
        my $alias = $self->_name('u');
        return {
            sql   => "$sql USING (k) AS $alias",
            scope => [ ([ "$alias.k", 'key' ]) x 3, @scope ]
        };
    }
    my @on = $kind eq 'FULL JOIN' ? _equality(@sides) : _match(@sides);
    push @on, _predicate(pick(@sides, \@scope))     if chance(0.25);
    push @on, $self->_sublink($depth, pick(@sides)) if $self->_deeper($depth, 0.05);
    return { sql => "$sql ON " . join(' AND ', @on), scope => \@scope };
}

sub _lateral ($self, $depth, $left) {
    my ($types, $key) = (_types(), _column($left->{scope}, 'key'));
    my $item;
    if ($depth > 0 && chance(0.7)) {
        local $self->{outer} = [];
        my $query =
          $self->_correlated($left->{scope}, 1, sub { $self->_select($depth - 1, $types) });
        $item = $self->_item("($query)", _outputs($types));
    }
    else {
        $item = $self->_one_key(pick("generate_series(1, $key % 3)", "(VALUES ($key), (1))"));
    }
    my $on = chance(0.7) ? 'true' : _predicate($item->{scope});
    return {
        sql   => "$left->{sql} " . pick('JOIN', 'LEFT JOIN') . " LATERAL $item->{sql} ON $on",
        scope => [ map { @{ $_->{scope} } } $left, $item ]
    };
}

sub _joins ($self, $depth) {
    my $tree = $self->_source($depth);
    for (1 .. 3) {
        last unless $self->_deeper(1, 0.5);
        my $next = chance(0.06) ? $self->_one_key(pick(@CONSTANTS)) : $self->_source($depth);
        $tree = $self->_join($depth, chance(0.75) ? ($tree, $next) : ($next, $tree));
    }
    return chance(0.1) ? $self->_lateral($self->{budget} > 0 ? $depth : 0, $tree) : $tree;
}

# Returns the clauses and their scope.
sub _from_where ($self, $depth) {
    my ($from, $scope) = @{ $self->_joins($depth) }{qw(sql scope)};
    my @where;
    if ($self->_deeper(1, 0.1)) {
        my $other = $self->_source($depth);
        push @where, _match($scope, $other->{scope}) if chance(0.8);
        ($from, $scope) = ("$from, $other->{sql}", [ @$scope, @{ $other->{scope} } ]);
    }
    if ($self->{correlate} && (my @outer = @{ $self->{outer} })) {
        push @where, _match($scope, $outer[-1]);
        push @where, _match($scope, pick(@outer)) if chance(0.1);
    }
    push @where, _predicate($scope)              if chance(0.3);
    push @where, $self->_sublink($depth, $scope) if $self->_deeper($depth, 0.35);
    return ("FROM $from" . (@where ? ' WHERE ' . join(' AND ', @where) : ''), $scope);
}

#
# Queries, whose columns c1, c2, ... have the given types
#

sub _plain ($self, $depth, $types, $distinct = '') {
    my ($from, $scope) = $self->_from_where($depth);
    return
        "SELECT $distinct"
      . _list(map { $self->_output($depth, $scope, $_) } @$types)
      . " $from";
}

sub _distinct ($self, $depth, $types) { return $self->_plain($depth, $types, 'DISTINCT '); }

sub _distinct_on ($self, $depth, $types) {
    my ($from, $scope) = $self->_from_where($depth);
    my $key     = _expression($scope, pick(@COMPARABLE));
    my @outputs = map { [ _expression($scope, $_), $_ ] } @$types;
    return sprintf 'SELECT DISTINCT ON (%s) %s %s ORDER BY %1$s, %s', $key,
      _list(map { $_->[0] } @outputs), $from, _total_order(\@outputs);
}

sub _expanded ($self, $depth, $types) {
    my ($from,  $scope) = $self->_from_where($depth);
    my ($first, @rest)  = map { _expression($scope, $_) } @$types;
    my $call =
      pick("generate_series($first, $first + abs($first) % 3 - 1)", "unnest(ARRAY[$first, 1])");
    return 'SELECT ' . _list($call, @rest) . " $from";
}

sub _grouping (@keys) {
    my $keys = join ', ', @keys;
    return pick(
        "ROLLUP ($keys)",
        "CUBE ($keys)",
        "GROUPING SETS (($keys), ($keys[-1]), ())",
        "GROUPING SETS (($keys[0]), ($keys), ($keys))",
        "$keys[0], ROLLUP ($keys)"
    );
}

sub _grouped ($self, $depth, $types) {
    my ($from,   $scope) = $self->_from_where($depth);
    my ($global, $sets)  = (chance(0.15), chance(0.15));
    my (@keys,   @outputs);
    my $aggregate = sub ($type) { _aggregate($scope, $type) };

    for my $type (@$types) {
        if (!$global && _comparable($type) && chance(@outputs ? 0.2 : 0.85)) {
            push @keys,    [ _expression($scope, $type), $type ];
            push @outputs, $keys[-1][0];
        }
        elsif (chance(0.2)) { push @outputs, _fill(pick(@{ $EXPRESSIONS{$type} }), $aggregate); }
        else                { push @outputs, $aggregate->($type); }
    }
    push @keys, [ _expression($scope, 'int'), 'int' ] if !$global && (!@keys || chance(0.15));

    my @sql = map { $_->[0] } @keys;
    if (@keys && $types->[-1] eq 'int' && chance(0.3)) {

        # The division fails if it is tried for a group that has gone.
        $outputs[-1] = $sets ? "GROUPING($sql[0])" : '(12 / count(*))';
        $outputs[-1] = "rank() OVER (PARTITION BY $sql[0] ORDER BY count(*))" if chance(0.3);
    }
    $from .= ' GROUP BY ' . ($sets ? _grouping(@sql) : join ', ', @sql) if @keys;
    return 'SELECT ' . _list(@outputs) . " $from" . $self->_having($depth, $aggregate, @keys);
}

sub _having ($self, $depth, $aggregate, @keys) {
    my @columns = grep { $_->[0] =~ /^\w+\.\w+$/ } @keys;
    return ' HAVING ' . $self->_sublink($depth, \@columns)
      if @columns && $self->_deeper($depth, 0.1);
    return chance(0.25)
      ? ' HAVING ' . _fill(pick(@PREDICATES, ('count(*) > 1') x 5), $aggregate)
      : '';
}

sub _window_call ($scope, $type, $partition) {
    my $order = 'ORDER BY ' . _expression($scope, pick(@COMPARABLE)) . pick('', ' DESC');
    return pick('rank()', 'dense_rank()') . " OVER ($partition $order)"
      if $type eq 'int' && chance(0.4);

    my $call;
    do { $call = _aggregate($scope, $type) }
      while $call =~ /\(DISTINCT|ORDER BY/ && $type ne 'json';
    return _expression($scope, $type) if $type eq 'json';
    my $frame = pick('', '', " $order", " $order GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING");
    return "$call OVER ($partition$frame)";
}

sub _windowed ($self, $depth, $types) {
    my ($from, $scope) = $self->_from_where($depth);
    my $partition = sub {
        'PARTITION BY ' . join ', ', map { _expression($scope, pick(@COMPARABLE)) } 0 .. rand 1.3;
    };
    my $shared  = $partition->();
    my $type    = $types->[-1];
    my @outputs = map { [ _expression($scope, $_), $_ ] } @$types;

    if (!@{ $self->{outer} } && chance(0.4)) {

        # These tell ties apart: only identical rows may tie, and a correlated query cannot be fast.
        my $call = $type eq 'int' ? pick('row_number()', 'ntile(2)') : undef;
        $call //= pick(qw(lag lead first_value)) . "($outputs[-1][0])";
        $outputs[-1] = [ "$call OVER ($shared ORDER BY " . _total_order(\@outputs) . ')' ];
    }
    else {
        $outputs[$_] =
          [ _window_call($scope, $types->[$_], chance(0.8) ? $shared : $partition->()) ]
          for grep { $_ == $#outputs || $_ > 0 && chance(0.4) } 0 .. $#outputs;
    }
    return 'SELECT ' . _list(map { $_->[0] } @outputs) . " $from";
}

sub _set_operation ($self, $depth, $types) {
    my @operators = ('UNION ALL') x 2;
    push @operators, 'UNION', 'UNION', 'INTERSECT', 'INTERSECT ALL', 'EXCEPT', 'EXCEPT ALL'
      if all { _comparable($_) } @$types;
    my $arm = sub { '(' . $self->_select($depth - 1, $types) . ')' };
    return join ' ', $arm->(), map { (pick(@operators), $arm->()) } 0 .. rand 1.25;
}

sub _with ($self, $depth, $types) {
    my ($name, $inner) = ($self->_name('cte'), _types());
    my $query = do {
        local $self->{outer} = [];
        $self->_select($depth - 1, $inner);
    };
    local $self->{ctes} = [ @{ $self->{ctes} }, [ $name, _outputs($inner) ] ];
    $self->{budget}++;
    my $body = pick(\&_plain, \&_grouped, \&_set_operation);
    return
        "WITH $name AS "
      . pick('', 'MATERIALIZED ')
      . "($query) "
      . $self->$body($depth - 1, $types);
}

sub _select ($self, $depth, $types) {
    my $nests = $depth > 0 && $self->{budget} > 0;
    my $shape = weighted(
        \&_plain         => 12,
        \&_grouped       => 12,
        \&_windowed      => 3,
        \&_distinct_on   => 1,
        \&_distinct      => (all { _comparable($_) } @$types) ? 4 : 0,
        \&_expanded      => $types->[0] =~ $ACCEPTS{int}      ? 1 : 0,
        \&_set_operation => $nests                            ? 6 : 0,
        \&_with          => $nests                            ? 2 : 0
    );
    return $self->$shape($depth, $types);
}

1;
