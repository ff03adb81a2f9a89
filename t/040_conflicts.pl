# Detecting and resolving conflicts.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplMasters;
use ReplTest;
use Test::More;

seed();

# The group "two" is at the first two sites, and "three" at all.
my @three = my ($hq, $branch, $depot) =
  database_sites([qw(hq branch depot.example.com)], conf => ['autovacuum = off']);
my @two = ($hq, $branch);
$hq->sql('CREATE TABLE anchor2 (id int PRIMARY KEY); CREATE TABLE anchor3 (id int PRIMARY KEY)');
master_group('two',   'anchor2', @two);
master_group('three', 'anchor3', @three);

# The table under test, written "@t" in SQL, and its masters.
my ($table, @masters);
my $tables = 0;

sub on_table ($sql)        { return $sql =~ s/\@t\b/$table/gr; }
sub at       ($site, $sql) { return $site->sql(on_table($sql)); }
sub lines    (@lines)      { return join "\n", @lines; }

sub resolve (@resolutions) {
    my @ids = map { at($hq, "SELECT repl.add_resolution('\@t', $_)") } @resolutions;
    push_all(@masters);
    return @ids;
}

# Starts on a new table, which has the key "id" before the given columns.
sub new_table ($sites, $columns, $rows, @resolutions) {
    push_all(@three);
    everywhere('SELECT repl.delete_error(NULL)', @three);
    ($table, @masters) = ('t' . ++$tables, @$sites);
    at($hq, "CREATE TABLE \@t (id int PRIMARY KEY, $columns)");
    at($hq, "INSERT INTO \@t VALUES $rows") if $rows;
    at($hq, sprintf q{SELECT repl.add_table('%s', '@t')}, @masters == 2 ? 'two' : 'three');
    return resolve(@resolutions);
}

my $rows = q{SELECT string_agg(r::text, ' ' ORDER BY id) FROM @t r};

sub has ($site, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $site->gives(on_table($rows), $expected, $name);
}

# Pushes everything; nothing may be parked, and all masters must have these rows.
sub agree_on ($expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    push_all(@masters);
    return all_give(on_table("SELECT sqlstate, error FROM repl.deferred_errors; $rows"),
        $expected, \@masters, $name);
}

sub recorded ($site, $columns, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $site->gives(
        "SELECT $columns FROM repl.conflicts WHERE tbl = '$table'::regclass ORDER BY key, resolved, method",
        $expected, $name
    );
}

# Pushes to hq, where the one transaction must be parked.
sub parks ($expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    push_to($branch, $hq);
    return $hq->gives('SELECT sqlstate, conflict FROM repl.deferred_errors', $expected, $name);
}

# Updates all rows at both sites.
sub clash ($at_hq, $at_branch) {
    at($hq,     "UPDATE \@t SET $at_hq");
    at($branch, "UPDATE \@t SET $at_branch");
    return;
}

subtest detection => sub {
    new_table(\@two, 'a int, j json, p point, f float8', q{(1, NULL, '{ }', '(1,2)', 'NaN')});
    at($branch, 'BEGIN; UPDATE @t SET a = 1; UPDATE @t SET a = 2; COMMIT; UPDATE @t SET a = 3');
    agree_on('(1,3,"{ }","(1,2)",NaN)',
        'updating a row twice is no conflict, nor are NULL and NaN');
    recorded($hq, 'method', '', '... and nothing is recorded');

    for my $change (q{j = '{}'}, q{p = '(1,3)'}, 'a = NULL') {
        new_table(\@two, 'a int, j json, p point, f float8', q{(1, 0, '{ }', '(1,2)', 0)});
        clash($change, 'f = 1');
        parks('27000|update', "$change conflicts with another column that is in no group");
    }

    new_table(\@two, 'a int', '(1, 0)');
    at($hq,     'UPDATE @t SET a = 1');
    at($branch, 'UPDATE @t SET a = 2; UPDATE @t SET a = 0');
    is(push_to($branch, $hq), '0|2', 'changes that cancel out still conflict');
};

subtest 'methods that converge' => sub {
    my $rank = q{priorities => '{"ordered": 1, "shipped": 2, "billed": 10}'};
    my @days = map { "'2020-01-0$_'" } 1 .. 3;
    for my $case (
        [ 'maximum',            'int',         0,     9,     10 ],
        [ 'maximum',            'text',        "'a'", "'b'", "'c'" ],
        [ 'minimum',            'numeric',     0,     -9,    -10.5 ],
        [ 'latest_timestamp',   'timestamptz', @days ],
        [ 'latest_timestamp',   'timestamp',   $days[0], $days[1], "'2020-01-02 00:00:00.000001'" ],
        [ 'earliest_timestamp', 'date',        reverse @days ],
        [ 'priority_group',     'text',        "'ordered'", "'shipped'", "'billed'", $rank ],
        [
            'site_priority', 'text', 'NULL', "'hq'", "'branch'",
            q{priorities => '{"hq": 1, "branch": 2}'}
        ]
      )
    {
        my ($method, $type, $start, $loser, $winner, @more) = @$case;
        my $won = "CAST($winner AS $type)";
        new_table(
            \@two,
            "v $type, who text",
            "(1, $start, ''), (2, $start, '')",
            join ', ', "'$method'", q{by_column => 'v'}, @more
        );
        at($hq,     "UPDATE \@t SET who = 'hq', v = CASE id WHEN 1 THEN $won ELSE $loser END");
        at($branch, "UPDATE \@t SET who = 'branch', v = CASE id WHEN 2 THEN $won ELSE $loser END");
        agree_on($hq->sql("SELECT concat_ws(' ', ROW(1, $won, 'hq'), ROW(2, $won, 'branch'))"),
            "$method of $type: each row wins separately");
        recorded(
            $_,
            q{method, kept_row->>'who', losing_row->>'who'},
            lines("$method|hq|branch", "$method|branch|hq"),
            '... on record at ' . name_of($_)
        ) for @two;
    }

    new_table(\@two, 'a int', '(1, 0)', q{'SITE_PRIORITY', priorities => '{"hq": 1, "branch": 2}'});
    clash('a = 2', 'a = 1');
    agree_on('(1,1)', 'site_priority without a column');

    new_table(
        \@three,
        'a int, b numeric, c float8, d smallint',
        '(1, 100, 1.50, 1, NULL)',
        q{'additive'}
    );
    clash('a = a - 10, b = b + 0.25, d = 1', 'a = a + 1, c = c * 4, d = 2');
    at($depot, 'UPDATE @t SET a = a + 1000, b = NULL; UPDATE @t SET a = a + 1000, c = c + 0.5');
    agree_on('(1,2091,0.25,4.5,3)', 'additive on three masters, with NULL as 0');

    new_table(\@two, 'a int', '(1, 0)', q{'additive'});
    clash('a = a + 1', 'a = a + 1');
    agree_on('(1,2)', 'additive counts equal changes twice');
    clash('a = 2000000000', 'a = 2000000000');
    push_to($branch, $hq);
    $hq->gives('SELECT sqlstate FROM repl.deferred_errors', '22003', 'an overflow is parked');

    new_table(\@three, 'a int, who text', q{(1, 0, '')}, q{'maximum', by_column => 'a'});
    clash(q{a = 2, who = 'hq'}, q{a = 1, who = 'branch'});
    push_to($branch, $depot);
    at($depot, q{UPDATE @t SET a = 3, who = 'depot'});
    agree_on('(1,3,depot)', 'maximum on three masters, of a value that rises');
};

subtest 'methods for one master' => sub {
    for my $case ([ 'average', 15, 20 ], [ 'overwrite', 10, 20 ], [ 'discard', 20, 10 ]) {
        my ($method, $kept, $lost) = @$case;
        new_table(\@two, 'a int', '(1, 0)', "'$method'");
        clash('a = 20', 'a = 10');
        my $transaction = $branch->sql('SELECT transaction FROM repl.deferred_transactions');
        is(push_to($branch, $hq), '1|0', "$method resolves");
        has($hq, "(1,$kept)", '... to its value');
        recorded(
            $hq,
            q{resolved BETWEEN now() - interval '10 min' AND now(), origin, origin_transaction, conflict, method,
              key, old_row, new_row, current_row, kept_row, losing_row},
            join('|',
                't', 'branch', $transaction, 'update', $method, '{"id": 1}',
                map { qq({"a": $_, "id": 1}) } 0,
                10, 20, $kept, $lost),
            '... on record'
        );
    }
};

subtest 'chains, ties and NULLs' => sub {
    my $maximum = q{'maximum', by_column => 'a'};
    new_table(\@two, 'a int, b int', '(1, 0, 0), (2, 0, 0), (3, 0, 0)',
        $maximum, q{'minimum', by_column => 'b'});
    clash('a = (ARRAY[2, 1, NULL])[id], b = 2', 'a = 1, b = 1');
    agree_on('(1,2,2) (2,1,1) (3,1,1)', 'a tie and a NULL pass to the next method');
    recorded($hq, 'method', lines(qw(maximum minimum minimum)), '... which is recorded');

    new_table(
        \@two,
        'at timestamptz, who text',
        q{(1, NULL, ''), (2, NULL, '')},
        q{'latest_timestamp', by_column => 'at'}
    );
    clash(q{at = '2020-01-01', who = (ARRAY['a', 'z'])[id]}, q{at = '2020-01-01', who = 'm'});
    agree_on(
        '(1,"2020-01-01 00:00:00+00",m) (2,"2020-01-01 00:00:00+00",z)',
        'a tie that none resolves goes to the greater values'
    );

    new_table(
        \@two,
        'a int, j json, n numeric',
        q{(1, 0, '0', 0), (2, 0, '0', 0), (3, 0, '0', 0)}, $maximum
    );
    clash(q{a = 1, j = (ARRAY['1', NULL, '2'])[id]::json, n = 1.0}, q{a = 1, j = '2', n = 1.00});
    is(push_all(@two), 0,
        'ties between values that have no order, are NULL or only look different');
    converged($table, \@two, '... have one winner');

    new_table(\@two, 'a int, b int', '(1, 0, 0)', $maximum);
    clash('a = 1', 'a = NULL');
    parks('27000|update', 'a NULL that none resolves');

    new_table(\@two, 'state text', q{(1, 'a')},
        q{'priority_group', priorities => '{"a": 1, "b": 2}'});
    clash(q{state = 'b'}, q{state = 'unranked'});
    parks('27000|update', 'an unranked value');
    my ($overwrite) = resolve(q{'overwrite'});
    $hq->gives('SELECT repl.retry_error()', 1, 'a retry uses a method that was added since');
    has($hq, '(1,unranked)', '... and applies it');

    my $methods = "SELECT method FROM repl.resolutions WHERE tbl = '$table'::regclass ORDER BY id";
    push_all(@two);
    all_give($methods, lines(qw(priority_group overwrite)), \@two, 'resolutions');
    $hq->sql("SELECT repl.drop_resolution($overwrite)");
    push_all(@two);
    all_give($methods, 'priority_group', \@two, 'drop_resolution');
    everywhere('SELECT repl.delete_error(NULL)', @two);
    clash(q{state = 'x'}, q{state = 'y'});
    parks('27000|update', '... takes effect');
};

subtest 'column groups' => sub {
    new_table(
        \@two,
        'stock int, price int, "Priced, by" text, note text, other text',
        q{(1, 100, 5, '', '', '')},
        q{'additive', columns => 'STOCK'},
        q{'maximum', columns => 'price, "Priced, by"', by_column => 'price'}
    );
    clash('stock = 90', q{price = 6, note = 'n'});
    agree_on('(1,90,6,"",n,"")', 'changes to different groups merge');
    recorded($hq, 'method', '', '... with no conflict');

    clash(q{stock = stock - 1, price = 8, "Priced, by" = 'hq'},
        q{stock = stock - 2, price = 7, "Priced, by" = 'branch', other = 'o'});
    agree_on('(1,87,8,hq,n,o)', 'one row mixes the outcomes of its groups');
    recorded($hq, 'method', lines(qw(additive maximum)), '... each on record');

    clash(q{stock = 0, note = 'hq'}, q{stock = 1, other = 'branch'});
    parks('27000|update', 'the rest form a group without a method');
    has($hq, '(1,0,8,hq,hq,o)', '... which holds back the others');
    recorded($hq, 'method', lines(qw(additive maximum)), '... and their records');

    new_table(
        \@two,
        'a int, b int, c int GENERATED ALWAYS AS (a + b) STORED, big text',
        q{(1, 0, 0, DEFAULT, NULL)},
        q{'additive', columns => 'a'},
        q{'maximum', columns => 'b'}
    );
    at($hq,
        q{UPDATE @t SET big = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 1000) g)}
    );
    push_all(@two);
    clash('a = 1, b = 20', 'a = 2, b = 10');
    is(push_all(@two), 0, 'beside a generated and a toasted column');
    all_give("SELECT a, b, c, length(big) FROM $table",
        '3|20|23|32000', \@two, '... which stay right');
};

subtest 'unique conflicts' => sub {
    my $by_mail = q{conflict => 'unique', columns => 'mail'};
    my $collide = sub ($mail = 'ann') {
        at($hq,     "INSERT INTO \@t VALUES (1, '$mail')");
        at($branch, "INSERT INTO \@t VALUES (2, '$mail')");
    };

    new_table(\@two, 'mail text UNIQUE', undef);
    $collide->();
    parks('23505|unique', 'different keys with one address');
    $hq->gives(
        'SELECT current_row FROM repl.deferred_errors',
        '{"id": 1, "mail": "ann"}',
        '... show the row in the way'
    );
    at($hq, q{UPDATE @t SET mail = 'ann1'});
    $hq->gives('SELECT repl.retry_error()', 1, '... and can be retried');
    has($hq, '(1,ann1) (2,ann)', '... once it is out of the way');

    new_table(\@three, 'mail varchar(8) UNIQUE', undef, "'append_site_name', $by_mail");
    at($hq,    q{INSERT INTO @t VALUES (1, 'ann'), (3, 'jonathan'), (5, NULL), (7, 'éééééééé')});
    at($depot, q{INSERT INTO @t VALUES (2, 'ann'), (4, 'jonathan'), (6, NULL), (8, 'éééééééé')});
    push_to($depot, $hq);
    has($hq, '(1,ann) (2,anndepot) (3,jonathan) (4,jondepot) (5,) (6,) (7,éééééééé) (8,ééédepot)',
        'append_site_name');
    recorded($hq, 'conflict, method', lines(('unique|append_site_name') x 3), '... on record');

    new_table(
        \@two,
        'mail varchar(4) UNIQUE',
        q{(3, 'ann1'), (4, 'mary'), (5, 'x')},
        "'append_sequence', $by_mail"
    );
    $collide->();
    at($hq,     q{INSERT INTO @t VALUES (6, 'john')});
    at($branch, q{UPDATE @t SET mail = 'john' WHERE id = 5});
    push_to($branch, $hq);
    has(
        $hq,
        '(1,ann) (2,ann2) (3,ann1) (4,mary) (5,joh1) (6,john)',
        'append_sequence, also for an update'
    );

    new_table(
        \@two,
        'mail text UNIQUE',
        q{(3, 'annbranch')},
        "'append_site_name', $by_mail",
        "'discard', $by_mail"
    );
    $collide->();
    is(push_to($branch, $hq), '1|0', 'an appended name that is taken too');
    has($hq, '(1,ann) (3,annbranch)', '... passes to the next method');

    new_table(\@two, 'mail text UNIQUE, n int', q{(3, 'x', 0)}, "'discard', $by_mail");
    $collide->();
    at($hq,     q{INSERT INTO @t VALUES (4, 'bob')});
    at($branch, q{UPDATE @t SET mail = 'bob', n = 1 WHERE id = 3});
    is(push_to($branch, $hq), '2|0', 'discard');
    has($hq, '(1,ann,) (3,x,0) (4,bob,)', '... neither inserts nor updates');
    recorded(
        $hq,
        q{losing_row->>'mail', losing_row->'id'},
        lines('ann|2', 'bob|3'),
        '... and records the losers'
    );
    at($branch, q{INSERT INTO @t VALUES (1, 'other')});
    parks('23505|unique', '... but is not for the primary key');

    new_table(\@two, 'a text', undef, q{'discard', conflict => 'unique'});
    at($_, sprintf q{INSERT INTO @t VALUES (1, '%s')}, name_of($_)) for @two;
    at($branch, q{INSERT INTO @t VALUES (2, 'free')});
    is(push_to($branch, $hq), '2|0', 'discard for the primary key');
    has($hq, '(1,hq) (2,free)', '... keeps the current row');

    new_table(\@two, 'shop int, code text, UNIQUE (shop, code)',
        undef,
        q{'append_sequence', conflict => 'unique', columns => 'code, shop', by_column => 'code'});
    at($hq,     q{INSERT INTO @t VALUES (1, 1, 'a')});
    at($branch, q{INSERT INTO @t VALUES (2, 1, 'a'), (3, 2, 'a')});
    push_to($branch, $hq);
    has($hq, '(1,1,a) (2,1,a1) (3,2,a)', 'an index of two columns');

    new_table(\@two, 'mail text UNIQUE', q{(1, 'a'), (2, 'b')}, "'discard', $by_mail");
    at($branch,
        q{UPDATE @t SET mail = 'c' WHERE id = 1; UPDATE @t SET mail = 'a' WHERE id = 2; UPDATE @t SET mail = 'b' WHERE id = 1}
    );
    agree_on('(1,b) (2,a)', 'values that change places are no conflict');
};

# Resolves a kind of conflict of the table with a PL/pgSQL body, which sees the rows o, n and c.
sub by_function ($arguments, $body) {
    at(
        $hq,
        "CREATE FUNCTION f_$table(o \@t, n \@t, c \@t, OUT resolved bool, OUT keep \@t) LANGUAGE plpgsql
         AS \$\$ BEGIN resolved := true; $body; END \$\$; SELECT repl.add_object('two', 'f_$table(\@t, \@t, \@t)')"
    );
    return resolve("'function', function => 'f_$table', $arguments");
}

subtest functions => sub {
    new_table(\@two, 'a text, b text', q{(1, 'o', ''), (2, 'o', ''), (3, 'o', '')});
    by_function(
        q{columns => 'a'},
        q{resolved := n.id <> 3;
          IF n.id <> 2 THEN keep := ROW(99, o.a || least(n.a, c.a) || greatest(n.a, c.a), 'ignored'); END IF}
    );
    resolve(q{'maximum', columns => 'a'});
    clash(q{a = 'h'}, q{a = 'b', b = 'kept'});
    agree_on('(1,obh,kept) (3,h,kept)', 'update: keeps the group, deletes, or passes on');
    recorded(
        $hq,
        q{method, kept_row->>'a'},
        lines('function|obh', 'function|', 'maximum|h'),
        '... on record'
    );

    new_table(\@two, 'a text', q{(1, 'o'), (2, 'o'), (3, 'o'), (4, 'o')});
    by_function(q{conflict => 'delete'}, 'keep := coalesce(n, c)');
    at($hq,     q{UPDATE @t SET a = 'h' WHERE id = 1; DELETE FROM @t WHERE id IN (2, 3)});
    at($branch, q{UPDATE @t SET a = 'b' WHERE id = 2; DELETE FROM @t WHERE id IN (1, 3)});
    agree_on('(1,h) (2,b) (4,o)', 'delete: updates win');
    recorded(
        $hq,
        'conflict, new_row IS NULL, current_row IS NULL',
        lines('delete|t|f', 'delete|f|t', 'delete|t|t'),
        '... on record'
    );

    new_table(\@two, 'a text', q{(1, 'o'), (2, 'o')});
    by_function(q{conflict => 'delete'}, 'keep := NULL');
    at($hq,     q{UPDATE @t SET a = 'h' WHERE id = 1; DELETE FROM @t WHERE id = 2});
    at($branch, q{UPDATE @t SET a = 'b' WHERE id = 2; DELETE FROM @t WHERE id = 1});
    agree_on('', 'delete: deletions win');

    new_table(\@two, 'a int', undef);
    by_function(q{conflict => 'unique'}, 'resolved := o IS NULL; keep := ROW(c.id, c.a + n.a)');
    at($hq,     'INSERT INTO @t VALUES (1, 1)');
    at($branch, 'INSERT INTO @t VALUES (1, 2)');
    agree_on('(1,3)', 'unique: rows with one key are merged');

    new_table(\@two, 'mail text UNIQUE, a int', undef);
    by_function(
        q{conflict => 'unique', columns => 'mail'},
        q{IF n.mail = 'merge' THEN keep := c; keep.a := c.a + n.a;
          ELSIF n.mail = 'rename' THEN keep := n; keep.mail := 'renamed'; END IF}
    );
    at($hq,     q{INSERT INTO @t VALUES (1, 'merge', 1), (2, 'rename', 1), (3, 'drop', 1)});
    at($branch, q{INSERT INTO @t VALUES (4, 'merge', 2), (5, 'rename', 2), (6, 'drop', 2)});
    is(push_to($branch, $hq), '1|0', 'unique: on another index');
    has(
        $hq,
        '(1,merge,3) (2,rename,1) (3,drop,1) (5,renamed,2)',
        '... it replaces, changes or drops'
    );

    new_table(\@two, 'a int', '(1, 0)');
    by_function(q{conflict => 'update'}, 'keep := n; keep.a := 1 / (n.a - 2)');
    clash('a = 1', 'a = 2');
    push_to($branch, $hq);
    $hq->gives('SELECT sqlstate FROM repl.deferred_errors',
        '22012', 'an error parks the transaction');

    new_table(\@two, 'a text', q{(1, '')});
    $hq->sql(q{SET search_path = public, repl; SET TimeZone = 'Asia/Tokyo'});
    by_function(
        q{conflict => 'update'},
        q{keep := n; keep.a := concat_ws('/', current_user, current_schemas(false), current_setting('TimeZone'))}
    );
    $hq->sql('RESET search_path; RESET TimeZone');
    my $root = $branch->another;
    $root->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($hq));
    $hq->sql('GRANT ALL ON ALL TABLES IN SCHEMA public TO peer');
    clash(q{a = 'h'}, q{a = 'b'});
    push_to($branch, $hq);
    has(
        $hq,
        '(1,"keeper/{public,repl}/Asia/Tokyo")',
        'it runs as the owner, with the settings of add_resolution'
    );
    $root->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($hq, $KEEPER));
};

my $versions = 'SELECT sum(row_versions) FROM repl.master_groups';

subtest latest_change => sub {
    new_table(
        \@three,
        'a text, b text',
        join(', ', map { "($_, 'o', 'o')" } 1 .. 5),
        q{'latest_change'}
    );
    at($hq,
        q{UPDATE @t SET a = 'h' WHERE id IN (1, 3); DELETE FROM @t WHERE id IN (4, 5); INSERT INTO @t VALUES (6, 'h')}
    );
    at($branch,
        q{UPDATE @t SET b = 'b' WHERE id IN (1, 2, 4); DELETE FROM @t WHERE id IN (3, 5); INSERT INTO @t VALUES (6, 'b'), (7, 'b')}
    );
    at($depot,
        q{UPDATE @t SET a = 'd' WHERE id = 2; INSERT INTO @t VALUES (7, 'd'); DELETE FROM @t WHERE id = 7}
    );
    agree_on('(1,o,b) (2,d,o) (4,o,b) (6,b,)',
        'whole rows win, each separately, in every kind of conflict');
    $hq->gives(
        "SELECT method, losing_row FROM repl.conflicts WHERE tbl = '$table'::regclass AND key = '{\"id\": 1}'",
        'latest_change|{"a": "h", "b": "o", "id": 1}',
        'the loser is on record'
    );

    at($depot, q{UPDATE @t SET a = 'late' WHERE id = 1});
    at($hq,    'DELETE FROM @t WHERE id = 1');
    for (1 .. 3) {
        push_to($hq, $_) for $branch, $depot;
        push_to($branch, $hq);
        everywhere('SELECT repl.purge()', @three);
    }
    all_give("SELECT ($versions) > 0",
        't', \@two, 'a tombstone stays while a master has not reported');
    agree_on('(2,d,o) (4,o,b) (6,b,)', '... and defeats its earlier update');
    everywhere('SELECT repl.push()',  @three);
    everywhere('SELECT repl.purge()', @three);
    all_give($versions, 0, \@three, 'versions go once all have passed them');
    at($branch, q{INSERT INTO @t VALUES (1, 'back'); UPDATE @t SET id = 3 WHERE id = 2});
    at($hq,     q{UPDATE @t SET a = 'h' WHERE id = 2});
    agree_on('(1,back,) (2,h,o) (3,d,o) (4,o,b) (6,b,)',
        'rows without versions, and a change of key');

    new_table(\@three, 'mail text UNIQUE', q{(1, 'x')}, q{'latest_change'});
    at($hq,     q{INSERT INTO @t VALUES (2, 'ann'); UPDATE @t SET mail = 'bob' WHERE id = 1});
    at($depot,  q{INSERT INTO @t VALUES (3, 'ann')});
    at($branch, q{INSERT INTO @t VALUES (4, 'ann'), (5, 'bob')});
    agree_on('(4,ann) (5,bob)', 'of rows with one unique value, the earlier are deleted');
};

# No change is stamped before the version of the empty key, which thus serves as a fast clock.
sub set_clock ($site, $year) {
    my $root = $site->another;
    at(
        $root,
        "INSERT INTO repl.version_data
         SELECT id, '', ($year - 1970) * 366 * 86400e6, 0, 0, '0' FROM repl.member_data WHERE tbl = '\@t'::regclass"
    );
    $root->disconnect;
    return;
}

subtest 'skewed clocks' => sub {
    new_table(\@three, 'a text', q{(1, 'o'), (2, 'o'), (3, 'o')}, q{'latest_change'});
    set_clock($depot, 2200);
    at($depot, q{UPDATE @t SET a = 'fast'});
    at($hq,    q{UPDATE @t SET a = 'unaware' WHERE id = 1});
    push_to($depot, $branch);
    at($branch, q{UPDATE @t SET a = 'aware' WHERE id = 2; DELETE FROM @t WHERE id = 3});
    agree_on('(1,fast) (2,aware)', 'a fast clock wins, but not over a change that follows its own');

    everywhere('SELECT repl.push()', @three);
    $hq->sql('INSERT INTO anchor3 VALUES (1)');
    $branch->sql('INSERT INTO anchor3 VALUES (2)');
    everywhere('SELECT repl.push()', @three, @three);
    all_give($versions, 0, \@three, 'pushes purge versions, those from the future too');
    at($hq, q{UPDATE @t SET a = 'slow' WHERE id = 1; INSERT INTO @t VALUES (3, 'slow')});
    agree_on('(1,slow) (2,aware) (3,slow)', '... and a slow clock still follows them');

    new_table(\@three, 'a text', q{(1, 'o'), (2, 'o'), (3, 'o')}, q{'latest_change'});
    set_clock($_, 2200) for @three;
    for my $number (1 .. 3) {
        my $site = $three[ $number - 1 ];
        at($site,
            "UPDATE \@t SET a = '$number' WHERE id <> $number; INSERT INTO \@t VALUES (4, '$number')"
        );
        at($site, "DELETE FROM \@t WHERE id = $number");
    }
    is(push_all(@three), 0, 'equal stamps are resolved');
    converged($table, \@three, '... with the same winner everywhere');
};

# Runs random statements at random masters, with partial pushes between them.
sub random_history ($steps, $statement) {
    for my $step (1 .. test_length($steps)) {
        my $site = pick(@masters);
        if (chance(0.3)) {
            push_to($site, pick(grep { $_ != $site } @masters), pick(1, 2, 'NULL'));
        }
        else { at($site, $statement->($step)); }
    }
    return;
}

subtest 'random histories' => sub {
    for my $case ([ '', 0 ], [ 'UNIQUE', 0 ], [ 'UNIQUE', 1 ]) {
        my ($unique, $skewed) = @$case;
        new_table(\@three, "a int $unique, b int", '(1, 1, 0), (2, 2, 0)', q{'latest_change'});
        set_clock($_, 2200) for $skewed ? ($hq, $depot) : ();
        random_history(
            250,
            sub ($step) {
                my ($id, $other, $value) = map { int rand 6 } 1 .. 3;
                pick(
                    "INSERT INTO \@t VALUES ($id, $value, $step) ON CONFLICT DO NOTHING",
                    "INSERT INTO \@t VALUES ($id, $value, $step), ($other, $step + 10, $step) ON CONFLICT DO NOTHING",
                    "UPDATE \@t SET b = $step WHERE id IN ($id, $other)",
                    "UPDATE \@t SET a = $value WHERE id = $id AND $value NOT IN (SELECT a FROM \@t)",
                    "UPDATE \@t SET id = $other WHERE id = $id AND $other NOT IN (SELECT id FROM \@t)",
                    "DELETE FROM \@t WHERE id = $id"
                );
            }
        );
        is(push_all(@three), 0, "latest_change (@$case): nothing is parked");
        converged($table, \@three, '... and the masters agree');
    }

    my @totals = (0) x 3;
    new_table(
        \@three,
        'n bigint, high int',
        '(0, 0, 0), (1, 0, 0), (2, 0, 0)',
        q{'additive', columns => 'n'},
        q{'maximum', columns => 'high'}
    );
    my @high = (0) x 3;
    random_history(
        250,
        sub ($step) {
            my ($id, $amount) = (int rand 3, int(rand 200) - 100);
            $totals[$id] += $amount;
            $high[$id] = $step;
            "UPDATE \@t SET n = n + $amount, high = $step WHERE id = $id";
        }
    );
    agree_on(join(' ', map { "($_,$totals[$_],$high[$_])" } 0 .. 2), 'totals and maxima are exact');
};

subtest 'the record' => sub {
    my $root = $hq->another;
    $root->sql(
        q{CREATE ROLE clerk; SELECT repl.grant_access('clerk', 'admin'); CREATE ROLE watcher IN ROLE pg_monitor}
    );
    my ($clerk, $watcher) = map { $root->another(role => $_) } qw(clerk watcher);
    my $count = 'SELECT count(*) FROM repl.conflicts';
    my $all   = $hq->sql($count);
    $clerk->gives($count, 0, 'a stranger sees none');
    $watcher->gives(
        'SELECT count(*), count(coalesce(key, old_row, new_row, current_row, kept_row, losing_row)) FROM repl.conflicts',
        "$all|0",
        'a monitor sees no rows'
    );
    $clerk->attempt('SELECT repl.purge_conflicts(now())');
    $hq->gives($count, $all, 'a stranger purges none');
    $clerk->fails(on_table(q{SELECT repl.add_resolution('@t', 'overwrite', columns => 'n')}),
        qr/42501/, '... and adds no method');

    my $middle =
      $hq->sql("SELECT min(resolved) FROM repl.conflicts WHERE tbl = '$table'::regclass");
    my $recent = $hq->sql("$count WHERE resolved >= '$middle'");
    $hq->sql("SELECT repl.purge_conflicts('$middle')");
    $hq->gives($count, $recent, 'purge_conflicts removes the older ones');
};

subtest 'bad resolutions' => sub {
    my ($id) =
      new_table(\@two, 'a int, b int, c int, s text, j json, mail text UNIQUE, k int UNIQUE',
        undef, q{'additive', columns => 'a, b'});
    at(
        $hq,
        q{CREATE TABLE loose (id int PRIMARY KEY, a int);
          CREATE FUNCTION misfit(@t, @t, @t) RETURNS bool LANGUAGE sql AS 'SELECT true'}
    );

    # Any error of the classes for bad data, bad definitions and missing prerequisites will do.
    my $refusal = qr/\b(?:22|42|55|0A)\w{3}: /;
    $hq->fails(on_table("SELECT repl.add_resolution('\@t', $_)"), $refusal, $_)
      for 'NULL', q{'nonsense'}, q{'overwrite', conflict => 'nonsense'},
      q{'overwrite', columns => 'missing'},
      q{'overwrite', columns => 'ctid'},
      q{'overwrite', columns => 'id'},
      q{'overwrite', columns => 'b, c'},
      q{'overwrite', columns => 'a'},
      q{'overwrite', conflict => 'delete'},
      q{'additive', columns => 's'},
      q{'average', columns => 'c, s'},
      q{'additive', conflict => 'unique'},
      q{'maximum', columns => 'c, s'},
      q{'maximum', columns => 'c', by_column => 's'},
      q{'maximum', columns => 'c', by_column => 'missing'},
      q{'maximum', columns => 'j'},
      q{'priority_group', columns => 's'},
      q{'priority_group', columns => 's', priorities => '[1]'},
      q{'priority_group', columns => 's', priorities => '{"a": "high"}'},
      q{'site_priority', columns => 's'},
      q{'append_sequence', columns => 'mail'},
      q{'append_sequence', conflict => 'unique', columns => 'k'},
      q{'discard', conflict => 'unique', columns => 's'},
      q{'function'},
      q{'function', function => 'missing'},
      q{'function', function => 'misfit'},
      q{'latest_change'};
    $hq->fails(q{SELECT repl.add_resolution('loose', 'overwrite')}, $refusal,
        'a table in no group');
    $hq->fails('SELECT repl.drop_resolution(-1)', qr/42704/, 'dropping one that does not exist');
    $branch->fails(on_table("SELECT repl.$_"), qr/55000/, "away from the definition site: $_")
      for q{add_resolution('@t', 'overwrite')}, "drop_resolution($id)";
    $hq->sql(on_table(q{BEGIN; SELECT repl.add_resolution('@t', 'overwrite'); ROLLBACK}));
    push_all(@two);
    all_give("SELECT method FROM repl.resolutions WHERE tbl = '$table'::regclass",
        'additive', \@two, 'none was added');

    new_table(\@two, 'a int', undef, q{'latest_change'});
    $hq->fails(on_table(q{SELECT repl.add_resolution('@t', 'overwrite')}),
        $refusal, 'another method after latest_change');
};

done_testing();
