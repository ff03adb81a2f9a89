# Tables with random rows, and random transactions on them that never fail.
package ReplChanges;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use List::Util qw(any);
use ReplTest   qw(chance pick weighted);

# Every table has these columns.  The types are those of ReplQueries.
my @COLUMNS = (
    [ id => 'key',   'int' ],
    [ k  => 'key',   'int' ],
    [ g  => 'int',   'smallint' ],
    [ x  => 'int',   'bigint' ],
    [ d  => 'dec',   'numeric(10, 2)' ],
    [ n  => 'num',   'numeric' ],
    [ f  => 'float', 'float8' ],
    [ s  => 'text',  'text' ],
    [ j  => 'json',  'json' ]
);
my @NAMES = map { $_->[0] } @COLUMNS;
my %TYPE  = map { $_->[0] => $_->[2] } @COLUMNS;

my %VALUES = (
    g => [ 0 .. 3 ],
    x => [ -2 .. 6 ],
    d => [qw(0 1 1.5 2.25 -3.1 10)],
    n => [qw(0 1 1.0 1.00 2.5 -2.5 0.125 7.00001 1e20)],
    f => [qw(0 1 0.25 -1.5 1024)],
    s => [ '',   qw(a a b B c ab é) ],
    j => [ '{}', '{ }', '[1]', 'null' ]
);
my %RARE = (d => ['NaN'], n => [qw(NaN Infinity -Infinity)], f => [qw(NaN Infinity)]);

my %TABLES = (
    keyed => { key => ['id'],     required => ['id'],         constraint => 'PRIMARY KEY (id)' },
    pair  => { key => [qw(id g)], required => [qw(id g k x)], constraint => 'PRIMARY KEY (g, id)' },
    parted   => { key => ['id'], required => ['id'], constraint => 'PRIMARY KEY (id)' },
    nullable => { key => ['id'], required => [],     constraint => 'UNIQUE (id)' },
    bag      => { key => [],     required => [] }
);

# Each table starts with about this many rows.
sub new ($class, $rows) { return bless { rows => $rows }, $class; }

# The argument of ReplQueries->new.
sub scopes ($self) {
    return map { $_ => \@COLUMNS } keys %TABLES;
}

sub _among ($column, $list) {
    return any { $_ eq $column } @$list;
}

sub _id ($self) { return int rand $self->{rows} * 1.25; }

sub _value ($self, $table, $column) {
    return 'NULL'     if !_among($column, $TABLES{$table}{required}) && chance(0.15);
    return $self->_id if $column eq 'id';
    return int rand $self->{rows} * 0.6 if $column eq 'k';
    my $values = $RARE{$column} && chance(0.04) ? $RARE{$column} : $VALUES{$column};
    return pick(@$values) =~ s/^(.*[^-\d].*|)$/'$1'/r;
}

sub _row ($self, $table) {
    return '(' . join(', ', map { $self->_value($table, $_) } @NAMES) . ')';
}

# An expression for a column that varies with the number i.
sub _varying ($self, $table, $column) {
    my $nullable = !_among($column, $TABLES{$table}{required});
    if ($column eq 'k') {
        my $k = sprintf '(i * %d + %d) %% %d', pick(1, 7, 11), rand 5, $self->{rows} * 0.6;
        return $nullable ? "CASE WHEN i % 9 > 0 THEN $k END" : $k;
    }
    my @values = map { $self->_value($table, $column) } 1 .. pick(5, 7, 11);
    return sprintf '(ARRAY[%s]::%s[])[1 + i %% %d]', join(', ', @values), $TYPE{$column},
      scalar @values;
}

sub _fill ($self, $table, $from, $count) {
    my $id = $table =~ /bag|pair/ ? 'i - i % 2' : 'i';
    return
      sprintf 'INSERT INTO %s SELECT %s, %s FROM generate_series(%d, %d) i ON CONFLICT DO NOTHING',
      $table, $id, join(', ', map { $self->_varying($table, $_) } @NAMES[ 1 .. $#NAMES ]), $from,
      $from + $count;
}

sub _create ($self, $table) {
    my $spec = $TABLES{$table};
    my @columns =
      map { "$_ $TYPE{$_}" . (_among($_, $spec->{required}) ? ' NOT NULL' : '') } @NAMES;
    my $sql = "CREATE TABLE $table (" . join(', ', @columns, $spec->{constraint} // ()) . ')';
    return $sql if $table ne 'parted';
    return (
        "$sql PARTITION BY RANGE (id)",
        'CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('
          . int($self->{rows} / 2) . ')',
        'CREATE TABLE parted_high PARTITION OF parted DEFAULT'
    );
}

# The statements that create and fill the tables.
sub setup ($self) {
    my @sql;
    for my $table (sort keys %TABLES) {
        push @sql, $self->_create($table), $self->_fill($table, 1, $self->{rows});
        push @sql, map { "CREATE INDEX ON $table ($_)" }
          grep { chance($self->{rows} > 100 ? 0.8 : 0.15) } qw(k g),
          $table =~ /bag|pair/ ? 'id' : ();
        push @sql, "ANALYZE $table";
    }
    return @sql;
}

sub _where ($self) {
    my $id = $self->_id;
    return weighted(
        "id = $id"                                           => 6,
        "id BETWEEN $id AND $id + 2"                         => 4,
        'k = ' . int($id / 2)                                => 3,
        "id BETWEEN $id AND $id + " . int($self->{rows} / 8) => 1,
        'g = ' . int(rand 4)                                 => 0.5,
        pick(qw(id k g)) . ' IS NULL'                        => 0.5
    );
}

sub _assignments ($self, $table) {
    my @free = grep { !_among($_, $TABLES{$table}{key}) } @NAMES;
    my %set  = map  { pick(@free, 'k', 'k') => 1 } 0 .. rand 3;

    # Rows that all took the same k would make joins explode.
    return join ', ', map {
            $_ eq 'id' ? 'id = id + 1'
          : $_ eq 'k'  ? 'k = ' . $self->_value($table, 'k') . " + coalesce($table.id, 0) / 8 % 50"
          : "$_ = "
          . $self->_value($table, $_)
    } sort keys %set;
}

sub _change ($self, $t) {
    my ($i, $j) = ($self->_id, $self->_id);
    my $key   = join ', ', @{ $TABLES{$t}{key} };
    my $where = $self->_where;
    my $one   = "(tableoid, ctid) = (SELECT tableoid, ctid FROM $t WHERE $where LIMIT 1)";
    my $rows  = join ', ', map { $self->_row($t) } 0 .. rand 3;
    my $set   = $self->_assignments($t);
    return weighted(
        "INSERT INTO $t VALUES $rows ON CONFLICT DO NOTHING"                                => 6,
        $self->_fill($t, $i, $self->{rows} / 8 + 2)                                         => 2,
        "UPDATE $t SET $set WHERE $where"                                                   => 10,
        "UPDATE $t SET $set WHERE $one"                                                     => 2,
        "DELETE FROM $t WHERE $where"                                                       => 3,
        "DELETE FROM $t WHERE $one"                                                         => 2,
        "UPDATE $t SET id = $j WHERE id = $i AND NOT EXISTS (SELECT FROM $t WHERE id = $j)" => 3,
        "UPDATE $t SET id = -1 - id WHERE id IN ($i, $j); UPDATE $t SET id = $i + $j + 1 + id WHERE id < 0"
          => 1,
        "WITH gone AS (DELETE FROM $t WHERE $where RETURNING *) INSERT INTO $t TABLE gone" => 1,
        (
            $key
            ? "INSERT INTO $t VALUES " . $self->_row($t) . " ON CONFLICT ($key) DO UPDATE SET $set"
            : "INSERT INTO $t SELECT * FROM $t WHERE $where"
        ) => 2,
        pick('TRUNCATE', 'DELETE FROM') . " $t"
          . pick('', ('; ' . $self->_fill($t, 1, $self->{rows})) x 3) => 0.5
    );
}

# The statements of a transaction, without BEGIN and COMMIT, on tables whose names occur in a text.
sub changes ($self, $text) {
    my @tables = grep { $text =~ /\b$_\b/ } sort keys %TABLES;
    @tables = pick(@tables) if chance(0.25);
    return map { chance(0.07) ? "SAVEPOINT s; $_; " . pick('RELEASE s', 'ROLLBACK TO s') : $_ }
      map { $self->_change(pick(@tables)) } 1 .. pick(1, 2, 3, 5, 8);
}

1;
