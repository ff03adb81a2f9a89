# Master groups under awkward orders of events.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplMasters;
use ReplTest;
use Test::More;

my @three = my ($hq, $branch, $depot) =
  database_sites([qw(hq branch depot)], conf => [ 'autovacuum = off', 'statement_timeout = 60s' ]);
my @two   = ($hq, $branch);
my @roots = map { $_->another } @three;
my ($hq_root, $branch_root) = @roots;
$branch->sql(q{CREATE FUNCTION nothing() RETURNS void LANGUAGE sql AS ''});

# Five thousand of these are more than a chunk.
my $PAD = q{repeat('x', 1000)};

# Drops all groups, and makes the group "g" of a new table with the key "id" before these columns.
sub new_group ($table, $columns, @sites) {
    everywhere(
        q{SELECT repl.administer(name, 'drop', '{}') FROM repl.master_groups;
          SELECT repl.delete_error(NULL)}, @roots
    );
    $hq->sql("CREATE TABLE $table (id int PRIMARY KEY, $columns)");
    return master_group('g', $table, @sites);
}

sub spread ($sql) {
    $hq->sql($sql);
    return push_all(@two);
}

sub replicate (@statements) {
    return $hq->sql(join ';',
        map { sprintf q{SELECT repl.replicate_ddl('g', %s)}, literal($_) } @statements);
}

# Pushes everything; nothing may be parked, and the query must give this at all the sites.
sub agree_on ($sql, $expected, $sites, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    push_all(@$sites);
    return all_give("SELECT sqlstate, error FROM repl.deferred_errors; $sql",
        $expected, $sites, $name);
}

sub refused_after ($change, $call, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $hq->fails("BEGIN; $change; SELECT repl.$call; ROLLBACK", qr/25001/, $name);
}

subtest markers => sub {
    new_group('relayed', 'v int', @three);
    push_all(@three);

    # The depot gets the row under an earlier snapshot than the branch does.
    my $open = keeper($hq);
    $open->sql('BEGIN; SELECT pg_current_xact_id()');
    $hq->sql('INSERT INTO relayed VALUES (1, 0)');
    push_to($hq, $depot);
    $open->sql('COMMIT');
    push_to($hq, $branch);
    $branch->sql('UPDATE relayed SET v = 1');
    push_to($branch, $hq);
    $hq->sql('UPDATE relayed SET v = 2');
    agree_on('TABLE relayed', '1|2', \@three, 'two origins do not wait for each other');

    new_group('joined', 'v int', @two);
    $open->sql(q{BEGIN; SELECT repl.add_master('g', 'depot')});
    $hq->sql('INSERT INTO joined VALUES (1, 0)');
    push_to($hq, $branch);
    $branch->sql('UPDATE joined SET v = 1');
    $open->sql('COMMIT');
    is(push_to($branch, $depot), '0|0', 'a change made while a third master joins waits there');
    agree_on('TABLE joined', '1|1', \@three, '... for the one that it depends on');
};

subtest 'several calls in one transaction' => sub {
    new_group('first', 'v int', $hq);
    $hq->sql('CREATE TABLE second (id int PRIMARY KEY); INSERT INTO second VALUES (1)');
    $hq->sql(
        q{BEGIN; SELECT repl.add_master('g', 'branch'); SELECT repl.add_master('g', 'depot');
          SELECT repl.add_table('g', 'second'); COMMIT}
    );
    agree_on('TABLE second', '1', \@three, 'masters are added, and then a table');

    $_->sql(q{INSERT INTO first VALUES (length(repl.site_name()), 0)}) for @three;
    $hq->sql(q{SELECT repl.resync('g', site) FROM repl.masters WHERE NOT is_this_site});
    $depot->sql('UPDATE first SET v = 1 WHERE id = 2');
    agree_on('TABLE first ORDER BY id', "2|1\n5|0\n6|0", \@three, 'one statement resyncs all');

    refused_after(q{SELECT repl.resync('g', 'branch')},
        q{push('branch')}, 'a push is refused after a resync');
    for my $call (
        q{repair('first', 'branch')},
        q{resync('g', 'branch')},
        q{remove_master('g', 'branch')},
        q{suspend('g')}, q{drop_master_group('g')}
      )
    {
        refused_after('UPDATE first SET v = 9', $call, "$call is refused after a change");
    }
};

subtest 'deferrable unique keys' => sub {
    new_group('shifted', 'place int UNIQUE DEFERRABLE, pad text', @two);
    spread(
        qq{SELECT repl.add_resolution('shifted', 'discard', columns => 'place', conflict => 'unique');
           INSERT INTO shifted SELECT n, n, $PAD FROM generate_series(1, 6000) n}
    );
    $hq->sql('UPDATE shifted SET place = place + 1');
    agree_on('SELECT count(*) FROM shifted WHERE place = id + 1',
        6000, \@two, 'a duplicate between the pieces of a transaction is no conflict');

    new_group('moved', 'place int UNIQUE DEFERRABLE', @two);
    spread(q{SELECT repl.add_resolution('moved', 'latest_change'); INSERT INTO moved VALUES (1, 1)});
    $hq->sql(
        q{BEGIN; SET CONSTRAINTS ALL DEFERRED; INSERT INTO moved VALUES (2, 1);
          SELECT repl.defer_call('branch', 'nothing'); UPDATE moved SET place = 2 WHERE id = 2; COMMIT}
    );
    agree_on('TABLE moved ORDER BY id', "1|1\n2|2", \@two, '... nor is one during a call');
};

subtest 'a slow clock' => sub {
    new_group('skewed', 'v text', @two);
    spread(q{INSERT INTO skewed VALUES (1, '')});
    $hq->sql(q{SELECT repl.add_resolution('skewed', 'latest_change')});

    # The version with the empty key is a floor for the site's own, so its clock seems an hour fast.
    $branch_root->sql(
        q{INSERT INTO repl.version_data
          SELECT id, '', extract(epoch FROM now() + interval '1 h' - timestamptz '2000-01-01') * 1e6, 0, 0, '0'
          FROM repl.member_data WHERE active}
    );
    everywhere('UPDATE skewed SET v = repl.site_name()', @two);
    push_to($branch, $hq);
    $hq->sql(q{SELECT repl.purge(); UPDATE skewed SET v = 'last'});
    agree_on('TABLE skewed', '1|last', \@two, 'a change follows one whose version is purged');
};

subtest 'changes that cross DDL' => sub {
    new_group('crossed', 'x int', @two);
    spread('INSERT INTO crossed VALUES (1, 1)');
    $branch->sql('UPDATE crossed SET x = 10; INSERT INTO crossed VALUES (2, 20)');
    replicate('ALTER TABLE crossed RENAME x TO old_x; ALTER TABLE crossed ADD x int');
    agree_on('TABLE crossed ORDER BY id',
        "1|10|\n2|20|", \@two, 'they follow a renamed column whose name is used again');

    $branch->sql('INSERT INTO crossed VALUES (3, 30, 300)');
    replicate(
        'ALTER TABLE crossed ADD at timestamptz, ADD n int DEFAULT 1',
        'ALTER TABLE crossed ALTER at SET DEFAULT now(), ALTER n SET DEFAULT 2'
    );
    agree_on('SELECT * FROM crossed WHERE id = 3',
        '3|30|300||1', \@two, 'they get what existing rows got, not a later default');
};

subtest "another group's tables" => sub {
    new_group('near', 'v int', @two);
    $hq->sql(
        q{CREATE TABLE far (id int PRIMARY KEY);
          CREATE PROCEDURE stray() LANGUAGE sql AS 'INSERT INTO public.far VALUES (1)'}
    );
    master_group('other', 'far', @three);
    $hq->sql(q{SELECT repl.add_procedure('g', 'stray')});
    $hq->fails('CALL stray()', qr/0A000/, 'a replicated procedure cannot write them');
    $hq->fails(q{SELECT repl.replicate_ddl('g', 'INSERT INTO far VALUES (2)')},
        qr/0A000/, '... nor can replicated DDL');
    agree_on('TABLE far', '', \@three, '... at any master');
};

subtest 'a parallel push' => sub {
    new_group('wide', 'pad text', @two);
    for my $round (1 .. 3) {
        $hq->sql(
            qq{INSERT INTO wide SELECT $round * 10000 + k * 1000 + n, $PAD
               FROM generate_series(1, 1000) n, (VALUES ($_)) v (k)}
        ) for 1 .. 6;
        $hq->sql(q{BEGIN; SELECT repl.push('branch'); ROLLBACK});
        $hq->sql("INSERT INTO wide VALUES ($round)");
        is(push_to($hq, $branch, 'parallelism => 4'),
            '1|0', "goes on from where one that was rolled back ended, round $round");
    }
    agree_on('SELECT count(*) FROM wide', 18_003, \@two, 'each row arrives once');
};

subtest 'what would run at commit' => sub {
    new_group('divisors', 'v int', @two);
    $branch->sql(
        q{SELECT repl.create_log('divisors');
          SELECT repl.create_mview('inverses', 'SELECT id, 1 / v AS inverse FROM divisors', on_commit => true)}
    );
    $hq->sql('INSERT INTO divisors VALUES (1, 0); INSERT INTO divisors VALUES (2, 1)');
    is(push_to($hq, $branch), '1|1', 'a transaction that makes an ON COMMIT view fail is parked');
    $branch->gives('SELECT sqlstate FROM repl.deferred_errors; TABLE inverses',
        "22012\n2|1", '... and the view has the next one');
};

subtest 'a transaction that has copied another group' => sub {
    new_group('kept', 'v int', @two);
    $hq->sql('CREATE TABLE other (id int PRIMARY KEY); INSERT INTO kept VALUES (1)');
    $branch->sql('INSERT INTO kept VALUES (2)');
    refused_after(q{SELECT repl.create_master_group('g2', 'other'), repl.add_master('g2', 'branch')},
        $_, "cannot run $_")
      for q{drop_master_group('g')}, q{suspend('g')}, q{remove_master('g', 'branch')};
    agree_on('SELECT sum(id) FROM kept', 3, \@two, '... and nothing is lost');
};

subtest 'what an added column holds' => sub {
    new_group('dated', 'v int', @two);
    $branch->sql('INSERT INTO dated VALUES (1)');
    $hq->fails(
        q{SELECT repl.replicate_ddl('g', 'ALTER TABLE dated ADD n int DEFAULT 1, ALTER n SET DEFAULT 2')},
        qr/0A000/, 'two defaults in one statement are refused'
    );
    $hq->sql(q{SET datestyle = 'SQL, DMY'; SET timezone = 'Asia/Tokyo'});
    replicate(q{ALTER TABLE dated ADD d date DEFAULT '03/04/2020', ADD t timestamptz DEFAULT '2020-02-01'});
    $hq->sql('RESET datestyle; RESET timezone');
    agree_on(q{SELECT d = '2020-04-03' AND t = '2020-01-31 15:00+00' FROM dated},
        't', \@two, 'literals mean what they did at the definition site');
};

subtest 'a large transaction that an ON COMMIT view refuses' => sub {
    new_group('large', 'v int, pad text', @two);
    $branch->sql(
        q{SELECT repl.create_log('large');
          SELECT repl.create_mview('inverse', 'SELECT id, 1 / v AS r FROM large', on_commit => true)}
    );
    $hq->sql("INSERT INTO large SELECT n, n - 1, $PAD FROM generate_series(1, 6000) n");
    $hq->sql("INSERT INTO large SELECT -n, 1, $PAD FROM generate_series(1, 6000) n");
    push_all(@two);
    $branch->gives('SELECT sqlstate FROM repl.deferred_errors; SELECT count(*) FROM inverse',
        "22012\n6000", 'is parked, and the view has the next one');
};

subtest 'DDL in a parallel push' => sub {
    new_group('altered', 'v int', @two);
    $hq->sql(q{SELECT repl.defer_call('branch', 'pg_sleep', 0.3)});
    replicate('ALTER TABLE altered ALTER v SET DEFAULT 1');
    $hq->sql("INSERT INTO altered (id, v) VALUES ($_, 0)") for 1, 2;
    $hq->gives(
        q{BEGIN; SET LOCAL statement_timeout = '15s';
          SELECT transactions, errors FROM repl.push('branch', parallelism => 2); COMMIT},
        '4|0', 'gets its lock from the connection that is ahead of its turn'
    );
};

subtest 'writes within replicated DDL' => sub {
    new_group('drawn', 'v float8', @two);
    everywhere('CREATE TABLE unshared (id int); CREATE VIEW drawn_view AS TABLE drawn', @two);
    spread('INSERT INTO drawn VALUES (1), (2)');
    replicate(
        'WITH w AS (UPDATE drawn SET v = random() WHERE id = 1 RETURNING 1) SELECT count(*) FROM w',
        'UPDATE drawn_view SET v = random() WHERE id = 2'
    );
    my $rows = 'TABLE drawn ORDER BY 1';
    agree_on($rows, $hq->sql($rows), \@two, 'are replicated as rows');
    $hq->fails("SELECT repl.replicate_ddl('g', '$_')", qr/0A000/, "$_ is refused")
      for 'TRUNCATE unshared, drawn', 'SET search_path = public';
};

subtest 'a sequence that is astray' => sub {
    my $health = q{SELECT count(*) FROM repl.health WHERE object LIKE 'sequence%'};
    new_group('numbered', 'n serial', @two);
    $hq->gives($health, 0, 'is none at first');
    $hq->sql(q{BEGIN; SELECT setval('numbered_n_seq', 1602); ROLLBACK});
    $hq->gives($health, 1, 'shows in health after a setval that was rolled back');
    $hq->gives(q{ALTER SEQUENCE numbered_n_seq NO CYCLE; SELECT nextval('numbered_n_seq')},
        1617, '... and is mended as that says');
    $hq->fails('ALTER SEQUENCE numbered_n_seq CYCLE', qr/0A000/, 'it cannot cycle');
};

subtest 'the search path of a replicated procedure' => sub {
    new_group('named', 'v text', @two);
    everywhere(
        q{CREATE SCHEMA mine; CREATE FUNCTION mine.whose() RETURNS text LANGUAGE sql RETURN 'caller';
          CREATE FUNCTION whose() RETURNS text LANGUAGE sql RETURN 'owner'}, @two
    );
    $hq->sql(
        q{CREATE PROCEDURE note() LANGUAGE sql AS 'INSERT INTO named VALUES (1, whose())';
          SELECT repl.add_procedure('g', 'note');
          BEGIN; SET LOCAL search_path = mine, public; CALL note(); COMMIT}
    );
    agree_on('SELECT v FROM named', 'owner', \@two, "is not the caller's");
};

subtest 'pieces of a transaction' => sub {
    my $peer = $branch->another(role => 'peer');

    # The first byte has the flags: a piece, and then the last of a forced transaction.
    $peer->fails(
        q{BEGIN; SAVEPOINT s; CALL repl.receive('\x10010600000000000000'); RELEASE s;
          CALL repl.receive('\x20010600000000000000'); ROLLBACK},
        qr/XX001.*different subtransactions/s, 'cannot come in different subtransactions'
    );
    $peer->gives('SELECT 1', 1, '... and the session lives on');
};

subtest 'an old queue' => sub {
    my $health = q{SELECT severity FROM repl.health WHERE object = 'destination depot'};
    new_group('idle', 'v int', $hq);
    $hq->sql(q{SELECT repl.defer_call('depot', 'pg_backend_pid')});
    $hq->gives($health, '', 'a fresh queue is healthy');

    # A queue's row starts with a byte of flags and eight of time; a zero stands for the year 2000.
    my $tables = $hq_root->sql(
        q{SELECT c.oid::regclass FROM repl.feed_data, pg_class c
          WHERE destination = 'depot' AND reloftype = 'repl.log_row'::regtype
            AND relname ~ format('_%s_\d+$', log)}
    );
    $hq_root->sql("UPDATE $_ SET data = overlay(data PLACING '\\x00' FROM 2 FOR 8)")
      for split /\n/, $tables;
    $hq->gives($health, 'warning', 'one that is over a day old gets a warning');
    push_to($hq, $depot);
    $hq->gives($health, '', '... until it is pushed');
};

done_testing;
