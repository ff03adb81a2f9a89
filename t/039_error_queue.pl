# Transactions that cannot be applied are parked whole; those that meet a lock are not.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplMasters;
use ReplTest;
use Test::More;

my @sites = my ($hq, $branch) = server_sites([qw(hq branch)], conf => ['deadlock_timeout = 300ms']);
my $root  = $hq->another;
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, n int, note text);
      CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES t);
      CREATE TABLE wide (id int PRIMARY KEY, pad text);
      CREATE TABLE shipments (item text, quantity int, who name DEFAULT current_user,
                              n int GENERATED ALWAYS AS IDENTITY);
      CREATE TABLE embargoes (item text);
      CREATE FUNCTION ship(item text, quantity int) RETURNS void LANGUAGE plpgsql AS $$
      BEGIN
          INSERT INTO shipments VALUES (item, quantity);
          IF item IN (TABLE embargoes) THEN
              RAISE 'no % today', item USING ERRCODE = 'EM001', DETAIL = 'Ask later.';
          END IF;
      END $$}
);
master_group('g', 't, child, wide', @sites);

# Both sites get rows 1 to 5 of t, and nothing else.
sub start_over {
    push_all(@sites);
    everywhere('SELECT repl.delete_error(NULL)', @sites);
    $hq->sql(
        q{DELETE FROM child; DELETE FROM t; DELETE FROM shipments; DELETE FROM embargoes;
          INSERT INTO t SELECT g, 0, 'start' FROM generate_series(1, 5) g; SELECT repl.resync('g', 'branch')}
    );
    return;
}

sub ship ($item, $link = 'hq') { return "SELECT repl.defer_call('$link', 'ship', '$item', 1)"; }

sub embargo (@items) {
    return $hq->sql(
        "DELETE FROM embargoes; INSERT INTO embargoes SELECT unnest('{@{[ join ',', @items ]}}'::text[])"
    );
}

sub errors ($columns) { return "SELECT $columns FROM repl.deferred_errors ORDER BY id"; }
sub lines  (@lines)   { return join "\n", @lines; }

my $shipped = q{SELECT string_agg(item, ' ' ORDER BY n) FROM shipments};
my $numbers = q{SELECT string_agg(id || '=' || n, ' ' ORDER BY id) FROM t};
my $oldest  = '(SELECT min(id) FROM repl.deferred_errors)';

# Checks the result of a statement that also warns a number of times.
sub warns ($session, $sql, $expected, $warnings, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my ($output, $messages) = $session->attempt($sql);
    return is(join(' ', $output, $messages =~ /(WARNING|ERROR): /g),
        join(' ', $expected, ('WARNING') x $warnings), $name);
}

subtest 'a transaction is parked whole' => sub {
    start_over();
    embargo('nut');
    $branch->sql(
        lines(
            'UPDATE t SET n = 1 WHERE id = 1;',
            'BEGIN; UPDATE t SET n = 2 WHERE id = 2;',
            ship('bolt') . ';',
            ship('nut') . ';',
            q{INSERT INTO t VALUES (6, 6, NULL); DELETE FROM t WHERE id = 5; COMMIT;},
            'UPDATE t SET n = 3 WHERE id = 3;',
            ship('screw')
        )
    );
    my $transaction =
      $branch->sql('SELECT transaction FROM repl.deferred_transactions WHERE calls = 5');
    is(push_to($branch, $hq), '3|1', 'the push goes on');
    $hq->gives("$numbers; $shipped", lines('1=1 2=0 3=3 4=0 5=0', 'screw'),
        'none of it is applied');
    is(pending(@sites), 0, 'it has left the queue');
    $hq->gives(
        errors(
            q{origin, origin_transaction, receiver, parked BETWEEN now() - interval '10 min' AND now(),
              sqlstate, error, detail, calls, call_number, operation, object, arguments, conflict}
        ),
        qq{branch|$transaction|keeper|t|EM001|no nut today|Ask later.|5|3|call|ship|["nut", 1]|},
        'deferred_errors'
    );
    $hq->gives(
        "SELECT call_number, operation, old_row->'n', new_row->'n', arguments
         FROM repl.deferred_error_calls WHERE id = $oldest ORDER BY 1",
        lines(
            '1|update|0|2|',       '2|call|||["bolt", 1]',
            '3|call|||["nut", 1]', '4|insert||6|',
            '5|delete|0||'
        ),
        'deferred_error_calls'
    );
    $hq->gives('SELECT count(*) > 0 FROM repl.health', 't', 'it needs attention');

    my $attempts = $hq->sql(errors('attempts'));
    embargo('bolt');
    warns($hq, "SELECT repl.retry_error($oldest)", 0, 1, 'a retry that fails');
    $hq->gives(
        errors("attempts - $attempts, error, call_number"),
        '1|no bolt today|2',
        '... keeps its new error'
    );
    $hq->gives(
        "$numbers; $shipped",
        lines('1=1 2=0 3=3 4=0 5=0', 'screw'),
        '... and applies nothing'
    );

    embargo();
    $hq->gives(
        'BEGIN; SELECT repl.retry_error(); ROLLBACK;' . errors('calls'),
        lines(1, 5),
        'a retry that is rolled back'
    );
    $hq->restart('immediate');
    $root->reconnect;
    $hq->gives("SELECT repl.retry_error($oldest)", 1,                'a retry after a crash');
    $hq->gives($shipped,                           'screw bolt nut', '... runs the calls once');
    converged('t', \@sites, '... and applies the rows');
    is(pending(@sites), 0, '... without queuing them');
    $hq->gives(
        'TABLE repl.deferred_errors; TABLE repl.deferred_error_calls; TABLE repl.health; SELECT repl.retry_error()',
        0,
        'nothing is left'
    );
};

subtest 'the rows of a conflict' => sub {
    my $row = sub ($id, $n, $note = 'start') { qq({"n": $n, "id": $id, "note": "$note"}) };
    start_over();
    $hq->sql(
        q{UPDATE t SET n = 9 WHERE id <= 2; DELETE FROM t WHERE id IN (3, 4); INSERT INTO t VALUES (6, 9, 'hq')}
    );
    $branch->sql(
        q{BEGIN; UPDATE t SET n = 1 WHERE id = 5; UPDATE t SET n = 1 WHERE id = 1; COMMIT;
          DELETE FROM t WHERE id = 2; UPDATE t SET n = 1 WHERE id = 3; DELETE FROM t WHERE id = 4;
          INSERT INTO t VALUES (6, 1, 'branch')}
    );
    is(push_to($branch, $hq), '0|5', 'each is parked');
    $hq->gives(
        errors('sqlstate, call_number, operation, conflict, old_row, new_row, current_row'),
        lines(
            map { join '|', @$_ }
              [ 27000, 2, 'update', 'update', $row->(1, 0), $row->(1, 1), $row->(1, 9) ],
            [ 27000, 1, 'delete', 'delete', $row->(2, 0), '',           $row->(2, 9) ],
            [ 27000, 1, 'update', 'delete', $row->(3, 0), $row->(3, 1), '' ],
            [ 27000, 1, 'delete', 'delete', $row->(4, 0), '',           '' ],
            [ 23505, 1, 'insert', 'unique', '', $row->(6, 1, 'branch'), $row->(6, 9, 'hq') ]
        ),
        'old, new and current'
    );
    $hq->gives($numbers, '1=9 2=9 5=0 6=9', 'nothing has changed');

    $hq->sql('UPDATE t SET n = 0 WHERE id <= 2');
    warns($hq, 'SELECT repl.retry_error()', 2, 3, 'those that are mended succeed');
    $hq->gives($numbers, '1=1 5=1 6=9', '... and are applied');
};

subtest 'other errors' => sub {
    start_over();
    $hq->sql(
        'ALTER TABLE t ADD CONSTRAINT small CHECK (n < 100); INSERT INTO child VALUES (1, 1); DELETE FROM t WHERE id = 2'
    );
    $hq->sql(q{CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'});
    my @cases = (
        [ 'UPDATE t SET n = 100 WHERE id = 3',               '23514' ],
        [ 'DELETE FROM t WHERE id = 1',                      '23503' ],
        [ 'INSERT INTO child VALUES (2, 2)',                 '23503' ],
        [ q{SELECT repl.defer_call('hq', 'missing')},        '42883' ],
        [ q{SELECT repl.defer_call('hq', 'ship', 'a', 'b')}, '22P02' ],
        [ q{SELECT repl.defer_call('hq', 'commits')},        '2D000' ]
    );
    $branch->sql("$_->[0]; UPDATE t SET n = n + 1 WHERE id = 4") for @cases;
    is(push_to($branch, $hq), '6|6', 'among transactions that succeed');
    $hq->gives(errors('sqlstate'), lines(map { $_->[1] } @cases), 'each has its SQLSTATE');
    $hq->gives(
        "$numbers; TABLE child",
        lines('1=0 3=0 4=6 5=0', '1|1'),
        'only the others are applied'
    );
    $hq->sql('ALTER TABLE t DROP CONSTRAINT small');
};

subtest 'dependent transactions' => sub {
    start_over();
    embargo('nut');
    $branch->sql(
        "BEGIN; INSERT INTO t VALUES (6, 1); @{[ ship('nut') ]}; COMMIT;
         UPDATE t SET n = 2 WHERE id = 6; INSERT INTO child VALUES (1, 6); UPDATE t SET n = 3 WHERE id = 6"
    );
    is(push_to($branch, $hq), '0|4', 'are parked behind the first');
    embargo();
    $hq->gives('SELECT repl.retry_error()', 4, 'and retried oldest first');
    converged('t, child', \@sites, 'the sites agree');
};

subtest 'stop_on_error and deleting' => sub {
    start_over();
    embargo(qw(b d e f));
    $branch->sql(join ';', map { ship($_) } 'a' .. 'g');
    is(push_to($branch, $hq, 'stop_on_error => true'), '1|1', 'the push ends after parking');
    is(pending(@sites),                                5,     'the rest stay queued');
    is(push_to($branch, $hq, 'stop_on_error => true', 'parallelism => 4'),
        '1|1', 'with parallelism');
    is(push_to($branch, $hq, 1), '0|1', 'a parked transaction counts for max_transactions');
    is(push_to($branch, $hq), '1|1', 'the rest');
    my $items = errors('arguments->>0');
    $hq->gives("$shipped; $items", lines('a c g', qw(b d e f)), 'each is applied or parked, once');

    embargo();
    my (undef, $d, $e) = split /\n/, $hq->sql(errors('id'));
    $hq->gives("SELECT repl.retry_error($d); $items", lines(qw(1 b e f)), 'retrying one');
    $hq->sql("SELECT repl.delete_error($e)");
    $hq->gives($items, lines(qw(b f)), 'deleting one');
    $hq->fails("SELECT repl.$_", qr/42704/, "$_ again") for "retry_error($d)", "delete_error($e)";
    $hq->sql('SELECT repl.delete_error(NULL)');
    $hq->gives("$items; TABLE repl.deferred_error_calls; $shipped", 'a c g d', 'deleting all');
    is(push_to($branch, $hq), '0|0', 'they do not come again');

    embargo('h');
    $branch->sql(ship('h') . q{; BEGIN; SELECT repl.push('hq'); ROLLBACK; SELECT repl.push('hq')});
    $hq->gives($items, 'h', 'parked once, though the pusher rolled back');

    embargo();
    my $rival = keeper($hq);
    $hq->sql('BEGIN; SELECT repl.retry_error()');
    $rival->start('SELECT repl.retry_error()');
    $hq->sql('SELECT pg_sleep(0.1); COMMIT');
    is(join('', $rival->finish), 0, 'of two concurrent retries');
    $hq->gives($shipped, 'a c g d h', '... one runs the call');
};

subtest 'a few among many' => sub {
    for my $parallelism (1, 4) {
        start_over();
        $hq->sql('ALTER TABLE t ADD CONSTRAINT rare CHECK (id % 97 > 0)');
        $branch->sql(
            q{DO $$ BEGIN FOR i IN 1001..3000 LOOP INSERT INTO t VALUES (i, i), (i * 97 + 1, i); COMMIT; END LOOP; END $$}
        );
        is(push_to($branch, $hq, "parallelism => $parallelism"),
            '1980|20', "parallelism $parallelism");
        $hq->gives('SELECT count(*), count(*) FILTER (WHERE n % 97 = 0) FROM t WHERE n > 0',
            '3960|0', 'exactly those are missing');
        $hq->gives('ALTER TABLE t DROP CONSTRAINT rare; SELECT repl.retry_error()', 20, 'retried');
        converged('t', \@sites, 'the sites agree');
    }
};

subtest privileges => sub {
    start_over();
    $root->sql(
        q{CREATE ROLE clerk; SELECT repl.grant_access('clerk', 'user'); GRANT ALL ON t TO clerk;
          CREATE ROLE stranger; SELECT repl.grant_access('stranger', 'admin');
          CREATE ROLE watcher IN ROLE pg_monitor; GRANT SELECT ON embargoes TO peer}
    );
    my ($clerk, $stranger, $watcher) =
      map { $root->another(role => $_) } qw(clerk stranger watcher);
    link_to($branch, 'as_peer', $hq);
    $hq->sql(
        q{UPDATE t SET note = 'secret' WHERE id = 1; ALTER TABLE t ADD CONSTRAINT small CHECK (n < 100)}
    );
    $branch->sql(
        q{UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 100, note = 'secret' WHERE id = 2;}
          . ship('secret', 'as_peer'));
    is(push_to($branch, $hq), '0|2', 'a conflict and a violation');
    $branch->gives(q{SELECT errors FROM repl.push('as_peer')},
        1, 'a call that its user may not make');
    $root->gives(
        errors('receiver, sqlstate'),
        lines('keeper|27000', 'keeper|23514', 'peer|42501'),
        'the receivers'
    );

    my @ids = split /\n/, $root->sql(errors('id'));
    for my $function (qw(retry_error delete_error)) {
        $clerk->fails("SELECT repl.$function(NULL)", qr/42501/, "$function needs level admin");
        $stranger->fails("SELECT repl.$function($ids[0])", qr/42501/, '... and to own the tables');
        $hq->fails("SELECT repl.$function($ids[2])", qr/42501/,
            q{... or the receiver's privileges});
        $stranger->attempt("SELECT repl.$function(NULL)");
        $root->gives(errors('id'), lines(@ids), '... also without an ID');
    }
    $stranger->gives('TABLE repl.deferred_errors; TABLE repl.deferred_error_calls',
        '', 'a stranger sees nothing');
    $watcher->gives(errors('sqlstate'), lines(qw(27000 23514 42501)), 'a monitor sees the errors');
    unlike($watcher->sql('TABLE repl.deferred_errors; TABLE repl.deferred_error_calls'),
        qr/secret/, '... without their data');

    warns($root, "SELECT repl.retry_error($ids[2])",
        0, 1, q{a superuser's retry lends no privileges});
    $root->sql('GRANT INSERT ON shipments TO peer; GRANT peer TO stranger');
    $stranger->gives("SELECT repl.retry_error($ids[2])",
        1, 'a member of the receiving role retries');
    $hq->gives('SELECT item, who FROM shipments', 'secret|peer', '... as that role');
    $hq->sql('ALTER TABLE t DROP CONSTRAINT small');
};

subtest 'a link user who may not write' => sub {
    start_over();
    $hq->sql(
        'GRANT ALL ON t TO peer; GRANT SELECT, INSERT ON child TO peer; INSERT INTO child VALUES (1, 1)'
    );
    push_all(@sites);
    $branch->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($hq));
    $branch->sql(
        q{INSERT INTO wide VALUES (1, ''); DELETE FROM child; UPDATE t SET n = 1 WHERE id = 1});
    is(push_to($branch, $hq), '1|2', 'has those transactions parked');
    $root->gives(
        errors('sqlstate') . '; TABLE wide; TABLE child',
        lines(42501, 42501, '1|1'),
        '... and not applied'
    );
    $root->sql('SELECT repl.delete_error(NULL)');
    $branch->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, conninfo($hq, $KEEPER));
};

my $waiting = q{usename = 'keeper' AND wait_event_type = 'Lock'};
my $push    = q{SELECT transactions, errors FROM repl.push('hq')};

subtest locks => sub {
    start_over();
    for my $lock ('SELECT FROM t WHERE id = 1 FOR UPDATE', 'LOCK t') {
        $branch->sql('UPDATE t SET n = n + 1');
        $hq->sql("BEGIN; $lock");
        $branch->start($push);
        $root->backends($waiting, 1, "the push waits for $lock");
        $hq->sql('COMMIT');
        is(join('', $branch->finish), '1|0', '... and then applies');
    }

    $hq->sql(
        q{CREATE FUNCTION touch(int) RETURNS void LANGUAGE sql AS 'SELECT 1 FROM t WHERE id = $1 FOR UPDATE'}
    );
    for my $change ('UPDATE t SET n = n + 1 WHERE id = %d',
        q{SELECT repl.defer_call('hq', 'touch', %d)})
    {
        for my $ids ([ 1, 2 ], [ 2, 1 ]) {
            $branch->sql(sprintf "BEGIN; $change; $change; COMMIT", 1, 2);
            $hq->sql("BEGIN; SELECT touch($ids->[0])");
            $branch->start($push);
            $root->backends($waiting, 1, "the push waits for row $ids->[0]");
            $hq->gives("SELECT touch($ids->[1]); COMMIT", '',
                'a local transaction takes the other');
            is(join('', $branch->finish), '1|0', 'the push gives way and tries again');
        }
    }

    $hq->sql(
        q{CREATE SEQUENCE tries;
          CREATE FUNCTION flaky(code text) RETURNS void LANGUAGE plpgsql AS $$
          BEGIN
              INSERT INTO shipments VALUES (code);
              IF nextval('tries') % 3 > 0 THEN RAISE 'not yet' USING ERRCODE = code; END IF;
          END $$}
    );
    for my $code (qw(40P01 55P03)) {
        $branch->sql("SELECT repl.defer_call('hq', 'flaky', '$code')");
        is(push_to($branch, $hq), '1|0', "a call that fails with $code is tried again");
    }
    $hq->gives($shipped, '40P01 55P03', '... and takes effect once');

    $branch->sql('UPDATE t SET n = n + 1 WHERE id = 1');
    $hq->sql('BEGIN; UPDATE t SET n = -1 WHERE id = 1');
    $branch->start($push);
    $root->backends($waiting, 1, 'the push waits for a writer');
    $hq->sql('COMMIT');
    is(join('', $branch->finish), '0|1', '... whose change is then a conflict');
    $hq->gives(errors(q{sqlstate, current_row->'n'}), '27000|-1', '... with the committed row');

    start_over();
    configure($root, 'repl.push_lock_timeout', '500ms');
    $branch->sql('UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 2 WHERE id = 2');
    $hq->sql('BEGIN; SELECT touch(2)');
    $branch->fails(
        "SELECT repl.push('hq', parallelism => $_)",
        qr/55P03/,
        "a row that stays locked, parallelism $_"
    ) for 1, 2;
    $hq->gives('COMMIT;' . errors('id'), '', 'nothing is parked');
    like(push_to($branch, $hq), qr/^[12][|]0$/, 'the next push');
    converged('t', \@sites, '... catches up');
    configure($root, 'repl.push_lock_timeout', '30s');
};

subtest 'a large transaction' => sub {
    start_over();
    $hq->sql('ALTER TABLE wide ADD CONSTRAINT few CHECK (id <> 39000)');
    my $noise = join ' || ', ('md5(random()::text)') x 12;
    $branch->sql(
        "BEGIN; @{[ ship('first') ]}; INSERT INTO wide SELECT g, $noise FROM generate_series(1, 40000) g;
         INSERT INTO wide SELECT 0, string_agg(md5(g::text), '') FROM generate_series(1, 100000) g;
         UPDATE wide SET pad = NULL WHERE id % 1000 = 1; COMMIT; @{[ ship('second') ]}"
    );
    $branch->gives(q{SELECT pending_bytes > 10e6 FROM repl.destinations WHERE destination = 'hq'},
        't', 'over 10 MB');
    is(push_to($branch, $hq), '1|1', 'is parked');
    $hq->gives("SELECT count(*) FROM wide; $shipped", lines(0, 'second'), '... whole');
    $hq->gives(
        errors('sqlstate, calls')
          . '; SELECT count(DISTINCT call_number) FROM repl.deferred_error_calls',
        lines('23514|40042', 40042),
        '... with all its calls'
    );
    $branch->sql('SELECT repl.purge()');
    warns($hq, 'SELECT repl.retry_error()', 0, 1, 'a retry fails');
    $hq->gives(
        "ALTER TABLE wide DROP CONSTRAINT few; SELECT repl.retry_error(); $shipped",
        lines(1, 'second first'),
        'another succeeds'
    );
    converged('wide', \@sites, 'the sites agree');
};

done_testing();
