# Deferred calls, their queue and its pushes.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use IO::Socket::INET;
use ReplBouncer;
use ReplJobs;
use ReplMasters;
use ReplTest;
use Test::More;

my ($hq, $branch) =
  server_sites([qw(hq branch)], conf => [ $PRELOAD, 'max_prepared_transactions = 4' ]);
my ($hq_root, $root) = map { $_->another } $hq, $branch;
my $depot = make_site(install(database($hq_root, 'depot')), 'depot');
link_sites($hq, $branch, $depot);

everywhere(
    q{CREATE TABLE notes (n serial, note text, who name DEFAULT current_user);
      CREATE FUNCTION note(text) RETURNS void LANGUAGE sql AS 'INSERT INTO notes (note) VALUES ($1)';
      GRANT ALL ON notes, notes_n_seq TO PUBLIC}, $hq, $depot
);

sub note_at ($destinations, $note) {
    return "SELECT repl.defer_call('$destinations', 'note', '$note')";
}

sub queue (@notes) {
    return $branch->sql(join ';', map { note_at('hq', $_) } @notes);
}

# Checks the notes that a site has got since the last check.
sub noted ($site, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $site->gives(
        q{WITH d AS (DELETE FROM notes RETURNING *)
          SELECT string_agg(coalesce(note, 'NULL'), ' ' ORDER BY n) FROM d}, $expected, $name
    );
}

sub delivers ($transactions, $notes, $name, @arguments) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    is(push_to($branch, $hq, @arguments), "$transactions|0", "$name: pushed");
    return noted($hq, $notes, $name);
}

sub of_destination ($columns, $link = 'hq') {
    return "SELECT $columns FROM repl.destinations WHERE destination = '$link'";
}

subtest 'a call runs once' => sub {
    queue('first');
    noted($hq, '', 'not before the push');
    $branch->gives(q{SELECT * FROM repl.push('hq')}, 'hq|1|0', 'the result of a push');
    $hq->gives('SELECT who FROM notes', 'keeper', q{as the link's user});
    noted($hq, 'first', 'after the push');
    delivers(0, '', 'not again');
};

subtest arguments => sub {
    everywhere(
        q{CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TYPE pair AS (a int, b text);
          CREATE DOMAIN positive AS int CHECK (VALUE > 0)}, $hq, $branch
    );
    my $described = q{format('%s=%L', pg_typeof(v), v)};
    $hq->sql(
        "CREATE FUNCTION described(v anyelement) RETURNS void LANGUAGE sql AS \$\$SELECT note($described)\$\$"
    );

    # The settings at the origin must not show in the values.
    my $odd = keeper($branch);
    $odd->sql(
        q{SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET extra_float_digits = -10;
          SET TimeZone = 'Asia/Kolkata'; SET bytea_output = escape}
    );
    for my $value (
        qw(1::smallint 2 9223372036854775807 1.50 true 1/3::float8 NULL::int NULL::mood),
        q{'NaN'::numeric},
        q{''::text},
        q{E'it''s \\\\ "é"\n$1'::text},
        q{'ab'::varchar(5)},
        q{'ab'::char(4)},
        q{B'101'},
        q{'\\x00ff27'::bytea},
        q{date '2020-02-03'},
        q{timestamptz '2020-02-03 04:05:06.789012+02'},
        q{interval '-1 day -1 second'},
        q{'{ "a" : 1 }'::json},
        q{'[0:1]={1,NULL}'::int[]},
        q{int4range(1, 5)},
        q{point(1.5, 2)},
        q{'ok'::mood},
        q{ARRAY['ok', 'sad']::mood[]},
        q{ROW(1, 'a,b')::pair}
      )
    {
        $odd->sql("SELECT repl.defer_call('hq', 'described', $value)");
        push_to($odd, $hq);
        noted($hq, $hq->sql("SELECT $described FROM (SELECT $value) s (v)"), "value $value");
    }

    $hq->sql(
        q{CREATE FUNCTION kind(int) RETURNS void LANGUAGE sql AS $$SELECT note('int')$$;
          CREATE FUNCTION kind(bigint) RETURNS void LANGUAGE sql AS $$SELECT note('bigint')$$;
          CREATE FUNCTION kind(text) RETURNS void LANGUAGE sql AS $$SELECT note('text')$$;
          CREATE FUNCTION checked(positive) RETURNS void LANGUAGE sql AS 'SELECT note($1::text)';
          CREATE FUNCTION kind() RETURNS void LANGUAGE sql AS $$SELECT note('none')$$;
          CREATE FUNCTION later(day date, days int = 1) RETURNS void LANGUAGE sql AS 'SELECT note((day + days)::text)';
          CREATE FUNCTION total(VARIADIC n numeric[]) RETURNS void LANGUAGE sql AS 'SELECT note(sum(x)::text) FROM unnest(n) x';
          CREATE FUNCTION several(n int) RETURNS SETOF void LANGUAGE sql AS 'SELECT note(g::text) FROM generate_series(1, n) g';
          CREATE FUNCTION digest(t text) RETURNS void LANGUAGE sql AS 'SELECT note(md5(t))';
          CREATE PROCEDURE routine(a int, INOUT b text) LANGUAGE sql AS 'SELECT note(a || b); SELECT b';
          CREATE SCHEMA "Odd; schema";
          CREATE FUNCTION "Odd; schema"."it's ""f""(1)"() RETURNS void LANGUAGE sql AS $$SELECT note('odd')$$}
    );
    my $long = q{(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 50000) g)};
    for my $case (
        [ q{'kind', 1},                         'int' ],
        [ q{'kind', 1::bigint},                 'bigint' ],
        [ q{'kind', '1'},                       'text' ],
        [ q{'kind', NULL::bigint},              'bigint' ],
        [ q{'kind'},                            'none' ],
        [ q{'checked', 7::positive},            '7' ],
        [ q{'note', NULL},                      'NULL' ],
        [ q{'later', '2020-02-28', '2'},        '2020-03-01' ],
        [ q{'later', '2020-02-28'},             '2020-02-29' ],
        [ q{'total', 1, 2.5, '3'},              '6.5' ],
        [ q{'total', VARIADIC ARRAY[1, 2]},     '3' ],
        [ q{'several', 3},                      '1 2 3' ],
        [ q{'routine', 1, 'a'},                 '1a' ],
        [ q{'Public.NOTE', 'folded'},           'folded' ],
        [ q{'"Odd; schema"."it''s ""f""(1)"'},  'odd' ],
        [ q{'note', $$'); SELECT note('more$$}, q{'); SELECT note('more} ],
        [ "'digest', $long",                    $hq->sql("SELECT md5($long)") ]
      )
    {
        my ($call, $expected) = @$case;
        $branch->sql("SELECT repl.defer_call('hq', $call)");
        delivers(1, $expected, $call);
    }
};

subtest 'bad calls' => sub {
    for my $case (
        [ q{defer_call('nowhere', 'note', 'x')},     '42704' ],
        [ q{defer_call('hq, nowhere', 'note', 'x')}, '42704' ],
        [ q{defer_call(NULL, 'note', 'x')},          '22004' ],
        [ q{defer_call('hq', NULL, 'x')},            '22004' ],
        [ q{defer_call('', 'note', 'x')},            '(?:22023|42602)' ],
        [ q{defer_call('hq', '')},                   '42602' ],
        [ q{defer_call('hq', 'note(1); SELECT f')},  '42602' ],
        [ q{push('nowhere')},                        '42704' ],
        [ q{push('hq', -1)},                         '22023' ],
        [ q{push('hq', parallelism => -1)},          '22023' ],
        [ q{push('hq', parallelism => 17)},          '22023' ],
        [ q{set_push_enabled('nowhere', false)},     '42704' ],
        [ q{set_push_enabled('hq', NULL)},           '22004' ],
        [ q{schedule_push('nowhere', '1 hour')},     '42704' ],
        [ q{schedule_push('hq', 'now and then')},    '(?:22|42)...' ]
      )
    {
        $branch->fails("SELECT repl.$case->[0]", qr/$case->[1]:/, $case->[0]);
    }
    $branch->fails('BEGIN READ ONLY; ' . note_at('hq', 'x') . '; COMMIT', qr/25006/, 'read only');
    delivers(0, '', 'nothing was queued');
};

subtest 'several destinations' => sub {
    $branch->sql(
        join ';',
        note_at('hq, DEPOT', 'both'),
        note_at('depot',     'depot'),
        'BEGIN',
        note_at('hq, hq', 'hq'),
        note_at('depot',  'mixed'), 'COMMIT'
    );
    $branch->gives('SELECT * FROM repl.push() ORDER BY 1', "depot|3|0\nhq|2|0", 'a push to all');
    noted($hq,    'both hq',          'each gets its own calls');
    noted($depot, 'both depot mixed', '... once');

    link_to($branch, q{"it's, odd"}, $depot, $KEEPER);
    $branch->sql(note_at(q{"it''s, odd", depot}, 'twice'));
    $branch->gives('SELECT sum(transactions) FROM repl.push()', 2, 'two links to one database');
    noted($depot, 'twice twice', '... are two destinations');
    $branch->sql(q{SELECT repl.drop_link('"it''s, odd"')});
};

subtest 'rollbacks' => sub {
    $branch->sql('BEGIN; ' . note_at('hq', 'undone') . '; ROLLBACK');
    $branch->sql('BEGIN; SAVEPOINT s; ' . note_at('hq', 'undone') . '; ROLLBACK TO s; COMMIT');
    delivers(0, '', 'rolled back');

    $branch->sql(
        join ';',
        'BEGIN',
        note_at('hq', 'a'),
        'SAVEPOINT s',
        note_at('hq', 'no'),
        'SAVEPOINT t',
        note_at('depot', 'no'),
        'RELEASE t; ROLLBACK TO s',
        note_at('hq', 'b'),
        'RELEASE s',
        note_at('hq', 'c'),
        'COMMIT'
    );
    delivers(1, 'a b c', 'savepoints');
    is(push_to($branch, $depot), '0|0', '... and a destination that was rolled back');

    $branch->sql(
        q{DO $$ BEGIN FOR i IN 1..200 LOOP
              BEGIN
                  PERFORM repl.defer_call('hq', 'note', i::text);
                  PERFORM 1 / (i % 2);
              EXCEPTION WHEN division_by_zero THEN END;
          END LOOP; END $$}
    );
    delivers(1, join(' ', grep { $_ % 2 } 1 .. 200), 'exception blocks');

    queue('kept');
    $branch->sql('BEGIN; ' . note_at('hq', 'own'));
    delivers(1, 'kept', q{the caller's own calls are not sent});
    $branch->sql('ROLLBACK');
    delivers(0, '', 'what was delivered stays so');
    $branch->gives(of_destination('pending_transactions'), 0, '... and leaves the queue');

    $branch->sql('BEGIN; ' . note_at('hq', 'own') . q{; SELECT repl.push('hq'); COMMIT});
    delivers(1, 'own', 'a call made before a push in its transaction');

    $branch->sql('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
    my $other = keeper($branch);
    $other->sql(note_at('hq', 'newer'));
    push_to($_, $hq) for $other, $branch;
    $branch->sql('COMMIT');
    delivers(0, 'newer', 'a push under an old snapshot');
};

subtest 'late committers' => sub {
    my $late = keeper($branch);
    $late->sql('BEGIN; ' . note_at('hq', 'late'));
    queue('early');
    delivers(1, 'early', 'an open transaction is not waited for');
    $branch->sql('SELECT repl.purge()');
    $late->sql(note_at('hq', 'later') . '; COMMIT');
    delivers(1, 'late later', '... nor lost');

    $branch->sql('CREATE TABLE turn AS SELECT 0 AS n');
    $late->sql('BEGIN; SELECT pg_current_xact_id();' . note_at('hq', 'x'));
    $branch->sql('BEGIN; UPDATE turn SET n = 1; ' . note_at('hq', 'cause') . '; COMMIT');
    $late->sql('UPDATE turn SET n = 2; ' . note_at('hq', 'effect') . '; COMMIT');
    delivers(2, 'cause x effect', 'the order is that of commits');

    $branch->sql("BEGIN; @{[ note_at('hq', $_) ]}; PREPARE TRANSACTION '$_'") for qw(kept dropped);
    queue('plain');
    delivers(1, 'plain', 'prepared transactions are not waited for');
    $branch->sql('SELECT repl.purge()');
    $branch->restart('immediate');
    $root->reconnect;
    $branch->sql(q{COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'dropped'});
    delivers(1, 'kept', '... and arrive after a purge and a crash');
};

subtest max_transactions => sub {
    queue(1 .. 6);
    delivers(0, '',    'none',       0);
    delivers(2, '1 2', 'the oldest', 2);
    $branch->gives(of_destination('pending_transactions'), 4, 'the rest stay');
    $branch->sql('SELECT repl.purge()');
    queue(7);
    delivers(1, '3',       'the next',            1);
    delivers(4, '4 5 6 7', 'more than there are', 100);
};

subtest 'calls and row changes' => sub {
    $branch->sql('CREATE TABLE t (id int PRIMARY KEY, n int)');
    master_group('g', 't', $branch, $hq);
    $hq->sql(
        q{CREATE FUNCTION look() RETURNS void LANGUAGE sql AS 'SELECT note(sum(n)::text) FROM t';
          CREATE FUNCTION put(int) RETURNS void LANGUAGE sql AS 'INSERT INTO t VALUES ($1, $1)'}
    );
    push_all($hq, $branch);
    my $look = q{SELECT repl.defer_call('hq', 'look')};
    my $work =
      "$look; INSERT INTO t VALUES (1, 1); $look; UPDATE t SET n = 2; UPDATE t SET n = 3; $look; DELETE FROM t; $look";
    $branch->sql("BEGIN; $work; COMMIT");
    delivers(1, 'NULL 1 3 NULL', 'keep their order in a transaction');
    $branch->sql($work);
    delivers(8, 'NULL 1 3 NULL', '... and between transactions');

    $branch->sql(q{SELECT repl.defer_call('hq', 'put', 5)});
    push_all($branch, $hq);
    all_give('TABLE t', '5|5', [ $hq, $branch ], 'what a call writes is replicated');

    $hq->sql(
        q{CREATE FUNCTION relay(text) RETURNS void LANGUAGE sql AS $$SELECT repl.defer_call('depot', 'note', $1)$$}
    );
    $branch->sql(q{SELECT repl.defer_call('hq', 'relay', 'relayed')});
    push_all($branch, $hq, $depot);
    noted($depot, 'relayed', 'a call can defer another');
};

subtest views => sub {
    $depot->sql($hq->sql(q{SELECT pg_get_functiondef('later'::regproc)}));
    $branch->sql(
        q{BEGIN; INSERT INTO t VALUES (1, 1); SELECT repl.defer_call('hq, depot', 'later', '2020-01-01', 2);
          UPDATE t SET n = NULL WHERE id = 1; DELETE FROM t WHERE id = 1; COMMIT}
    );
    queue('second');
    $branch->gives(
        q{SELECT destination, calls, queued BETWEEN now() - interval '10 min' AND now()
          FROM repl.deferred_transactions ORDER BY destination, delivery_order},
        "depot|1|t\nhq|4|t\nhq|1|t", 'deferred_transactions'
    );
    $branch->gives(
        q{SELECT call_number, operation, regexp_replace(object::text, '^public[.]', ''), old_row, new_row, arguments
          FROM repl.deferred_calls JOIN repl.deferred_transactions t USING (destination, transaction)
          WHERE destination = 'hq' ORDER BY t.delivery_order, call_number},
        <<'ROWS' =~ s/\n\z//r, 'deferred_calls');
1|insert|t||{"n": 1, "id": 1}|
2|call|later|||["2020-01-01", 2]
3|update|t|{"n": 1, "id": 1}|{"n": null, "id": 1}|
4|delete|t|{"n": null, "id": 1}||
1|call|note|||["second"]
ROWS
    $branch->gives(
        of_destination(
            'groups, enabled, schedule, job, pending_transactions, pending_bytes > 0, last_error, waiting_for,
             oldest = (SELECT min(queued) FROM repl.deferred_transactions)'
        ),
        '{g}|t|||2|t|||t',
        'destinations'
    );
    my $before = $branch->sql('SELECT now()');
    delivers(2, '2020-01-03 second', 'reading the queue leaves it');
    $branch->gives(
        of_destination("pending_transactions, pending_bytes, oldest, last_push >= '$before'"),
        '0|0||t', 'after the push');
    $branch->gives(
        'SELECT destination, operation FROM repl.deferred_calls',
        'depot|call',
        'the other destination still has its call'
    );
    $branch->sql('SELECT repl.purge()');
    push_to($branch, $depot);
    noted($depot, '2020-01-03', '... and a purge keeps it');
};

subtest disabling => sub {
    $branch->sql(q{SELECT repl.set_push_enabled('hq', false);} . note_at('hq, depot', 'held'));
    $branch->gives(of_destination('enabled, pending_transactions'), 'f|1', 'queuing goes on');
    $branch->gives('SELECT * FROM repl.push()', 'depot|1|0', 'a push to all leaves it out');
    noted($depot, 'held', '... but not the others');
    like(
        (
            $branch->attempt(
                q{SET client_min_messages = notice; SELECT repl.push('hq'); RESET client_min_messages}
            )
        )[1],
        qr/\A(?!.*ERROR).*NOTICE.*"hq"/s,
        'naming it gives a notice'
    );
    noted($hq, '', '... and sends nothing');
    $branch->sql(q{SELECT repl.set_push_enabled('hq', true)});
    delivers(1, 'held', 'enabled again');
};

subtest 'purging and health' => sub {
    my $space = q{SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                  WHERE relnamespace = 'repl'::regnamespace AND relkind = 'r'};
    my $megabyte = 1024 * 1024;
    my $noise    = q{(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 16384))};
    my $large    = "SELECT repl.defer_call('hq', 'digest', $noise)";

    # The first call truncates one segment, and the second the other.
    my $purge =
      sub { $branch->sql('SELECT repl.purge(); SELECT repl.purge()'); $root->sql($space) };
    my $empty = $purge->();
    $branch->sql("$large; SELECT repl.push('hq')") for 1 .. 20;
    cmp_ok($root->sql($space) - $empty, '<', 5 * $megabyte, 'pushes purge by themselves');
    cmp_ok($purge->() - $empty,         '<', $megabyte / 4, 'purge() removes the rest');

    configure($root, 'repl.max_log_size', '2MB');
    $branch->eventually('SHOW repl.max_log_size', '2MB', 'the writer has the limit');
    $branch->gives('SELECT * FROM repl.health', '', 'all is well');
    $branch->sql($large) for 1 .. 3;
    $branch->gives(q{SELECT severity FROM repl.health WHERE object LIKE '%hq%'},
        'warning', 'past half of the limit');
    $branch->sql($large) for 1 .. 7;
    $purge->();
    is(push_to($branch, $hq), '10|0', 'past the limit nothing is dropped');
    $hq->gives('SELECT count(DISTINCT note), count(*) FROM notes; TRUNCATE notes',
        '30|30', 'every call has run');
    $branch->gives('SELECT * FROM repl.health', '', 'the warning has gone');
    configure($root, 'repl.max_log_size', '1GB');
};

subtest privileges => sub {
    my ($alice, $bob) = map { add_user($root, $_) } qw(alice bob);
    $root->sql('CREATE ROLE guest; CREATE ROLE watcher IN ROLE pg_monitor');
    my ($guest, $watcher) = map { $root->another(role => $_) } qw(guest watcher);

    $bob->fails("SELECT repl.$_", qr/42501/, "another's link: $_")
      for q{defer_call('hq', 'note', 'x')}, q{push('hq')}, q{set_push_enabled('hq', false)},
      q{schedule_push('hq', '1 hour')};
    $guest->fails("SELECT repl.$_", qr/42501/, "no level: $_")
      for q{defer_call('hq', 'note', 'x')}, q{push('hq')};
    queue('private');
    $bob->gives("SELECT count(*) FROM repl.$_", 0, "a stranger gets nothing from $_")
      for qw{push() destinations deferred_transactions deferred_calls};
    $branch->sql('UPDATE t SET n = 6');
    $watcher->gives(
        'SELECT operation, old_row, new_row, arguments FROM repl.deferred_calls ORDER BY 1',
        "call|||\nupdate|||", 'a monitor sees calls without their data');
    my $rows = q{SELECT new_row FROM repl.deferred_calls WHERE operation = 'update'};
    $branch->sql('GRANT SELECT (id) ON t TO watcher');
    $watcher->gives($rows, '', '... also with one column');
    $branch->sql('GRANT SELECT ON t TO watcher');
    $watcher->gives($rows, '{"n": 6, "id": 5}', '... until it may read the table');
    delivers(2, 'private', 'the owner pushes');

    link_to($alice, 'hers', $hq);
    $alice->sql('GRANT USAGE ON FOREIGN SERVER hers TO bob;' . note_at('hers', 'alice'));
    $bob->sql(note_at('hers', 'bob'));
    my $arguments =
      q{SELECT string_agg(arguments->>0, ' ' ORDER BY arguments) FROM repl.deferred_calls};
    $bob->gives($arguments, 'bob', 'a user of a fixed-user link sees only his own arguments');
    $alice->gives($arguments, 'alice bob', 'its owner sees all');
    $bob->sql("SELECT repl.set_link_user('hers', 'keeper', '$PASSWORD')");
    $bob->gives('SELECT * FROM repl.push()', 'hers|2|0', 'he can push');
    $hq->gives('SELECT DISTINCT who FROM notes', 'peer', '... and connects as the owner would');
    noted($hq, 'alice bob', 'both calls');

    $alice->sql(
        sprintf
          q{SELECT repl.create_link('personal', %s, public => true), repl.set_link_user('personal', 'peer', '%s')},
        conninfo($hq, ''),
        $PASSWORD
    );
    $bob->fails(note_at('personal', 'bob'),
        qr/42501/, q{he cannot borrow the owner's own credentials});
    $alice->sql(note_at('personal', 'personal'));
    $hq_root->sql(q{SELECT repl.revoke_access('peer')});
    $alice->fails(q{SELECT repl.push('personal')}, qr/42501/, 'the remote user needs level peer');
    $hq_root->sql(q{SELECT repl.grant_access('peer', 'peer')});
    $alice->gives(q{SELECT * FROM repl.push('personal')}, 'personal|1|0',
        '... and nothing is lost');
    noted($hq, 'personal', q{the owner's call});

    $branch->sql('GRANT SELECT, UPDATE ON t TO guest');
    $guest->sql('UPDATE t SET n = 7');
    push_to($branch, $hq);
    $hq->gives('TABLE t', '5|7', 'writing to a replicated table needs no level');
    $alice->sql(q{SELECT repl.drop_link('hers'), repl.drop_link('personal')});
};

subtest drop_link => sub {
    my $push = q{SELECT transactions FROM repl.push('spare')};
    link_to($branch, 'spare', $depot, $KEEPER);
    $branch->sql(join ';', note_at('spare', 'sent'), $push, note_at('spare, hq', 'queued'));
    $branch->fails(q{SELECT repl.drop_link('spare')}, qr/2BP01/, 'queued calls keep a link');
    $branch->sql(q{BEGIN; SELECT repl.drop_link('spare', cascade => true); ROLLBACK});
    $branch->gives(of_destination('pending_transactions', 'spare'), 1,
        'a drop that is rolled back');
    $branch->sql(q{SELECT repl.drop_link('spare', cascade => true)});
    $branch->gives(of_destination('count(*)', 'spare'), 0, 'cascade discards them');
    delivers(1, 'queued', '... for that link only');

    link_to($branch, 'spare', $depot, $KEEPER);
    $branch->sql(note_at('spare', 'anew'));
    $branch->gives($push, 1, 'a new link of that name starts afresh');
    noted($depot, 'sent anew', '... without the discarded call');
    $branch->sql(q{SELECT repl.drop_link('spare')});
};

subtest parallelism => sub {
    $branch->sql(
        q{DO $$ BEGIN FOR i IN 1..3000 LOOP
              INSERT INTO t VALUES (100 + i, i);
              IF i % 7 = 0 THEN UPDATE t SET n = n + 1 WHERE id IN (5, 100 + i / 2); END IF;
              IF i % 500 = 0 THEN PERFORM repl.defer_call('hq', 'note', i::text); END IF;
              COMMIT;
          END LOOP; END $$}
    );
    delivers(1200, '500 1000', 'with a limit', 1200, 'parallelism => 4');
    $hq->gives('SELECT count(*), max(id) FROM t', '1201|1300', '... it sends the oldest');
    delivers(1800, '1500 2000 2500 3000', 'calls keep their order', 'parallelism => 16');
    converged('t', [ $hq, $branch ], 'the rows are equal');

    queue(1 .. 200);
    my @rivals = map { keeper($branch) } 1 .. 3;
    $_->start(q{SELECT transactions FROM repl.push('hq')}) for @rivals;
    my @results = map { join '', $_->finish } @rivals;
    is($branch->sql('SELECT ' . join ' + ', @results), 200, 'concurrent pushes share the work');
    noted($hq, join(' ', 1 .. 200), '... and run each call once');
};

subtest schedules => sub {
    for my $schedule ('100 ms', 'continuous') {
        $branch->sql("SELECT repl.schedule_push('hq', '$schedule')");
        $branch->gives(of_destination('schedule, job = (SELECT job FROM repl.jobs)'),
            "$schedule|t", "$schedule: one job");
        for my $count (1 .. 3) {
            queue($count);
            $hq->eventually('SELECT count(*) FROM notes', $count, "$schedule: commit $count");
        }
        noted($hq, '1 2 3', "$schedule: each call once");
    }

    $branch->sql(
        "BEGIN; @{[ note_at('hq', 'prepared') ]}; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'");
    $branch->sql('UPDATE t SET n = -1 WHERE id = 5');
    $hq->eventually('SELECT n FROM t WHERE id = 5', -1, 'continuous: a row change');
    noted($hq, 'prepared', 'continuous: a prepared transaction');

    $branch->sql(q{SELECT repl.set_push_enabled('hq', false)});
    queue('held');
    barrier($root);
    noted($hq, '', 'continuous: disabled');
    $branch->sql(q{SELECT repl.set_push_enabled('hq', true)});
    $hq->eventually('DELETE FROM notes RETURNING note', 'held', 'continuous: enabled');

    $hq->node->stop;
    queue('outage');
    $branch->eventually(of_destination('last_error IS NOT NULL'),
        't', 'continuous: an outage shows');
    $hq->node->start;
    $_->reconnect for $hq, $hq_root, $depot;
    $hq->eventually('DELETE FROM notes RETURNING note', 'outage', '... and is outlasted');
    $branch->eventually(of_destination('last_error'), '', '... and forgotten');

    $branch->sql(q{SELECT repl.schedule_push('hq', '')});
    $branch->gives(of_destination('schedule, job, (SELECT count(*) FROM repl.jobs)'),
        '||0', 'the schedule is ended');
    queue('by hand');
    barrier($root);
    delivers(1, 'by hand', '... and nothing pushes');
};

subtest 'dead destinations' => sub {
    my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 5) or die "listen: $!";
    my $silent   = 'host=127.0.0.1 user=u password=p port=' . $listener->sockport;
    my $absent   = conninfo($hq, "$KEEPER dbname=absent");
    $branch->sql(
        "SELECT repl.create_link('a_silent', '$silent connect_timeout=600'), repl.create_link('absent', $absent)"
    );
    $branch->sql(note_at('a_silent, absent, hq', 'alive'));
    $branch->fails(q{SELECT repl.push('absent')}, qr/08001.*"absent"/s, 'naming one fails');
    $branch->fails(
        q{SET statement_timeout = '200ms'; SELECT repl.push('a_silent'); RESET statement_timeout},
        qr/57014/, 'a push to a silent one can be interrupted');

    my $pid = $branch->sql('SELECT pg_backend_pid()');
    $branch->start('SELECT repl.push()');
    $hq->eventually('DELETE FROM notes RETURNING note', 'alive', 'it does not hold up the others');
    $root->sql("SELECT pg_cancel_backend($pid)");
    like(($branch->finish)[1], qr/ERROR:  57014/, '... while it is still waited for');

    $branch->sql("SELECT repl.alter_link('a_silent', '$silent connect_timeout=2')");
    queue('again');
    my ($output, $messages) = $branch->attempt('SELECT * FROM repl.push() WHERE transactions > 0');
    is($output, 'hq|1|0', 'a push to all goes on');
    like($messages, qr/\A(?!.*ERROR).*WARNING.*"$_"/s, "... and warns of $_")
      for qw(a_silent absent);
    noted($hq, 'again', '... and delivers');
    $branch->gives(of_destination('pending_transactions, last_error IS NOT NULL', 'absent'),
        '1|t', 'the error is on record');

    $branch->sql(sprintf q{SELECT repl.alter_link('absent', %s)}, conninfo($depot, $KEEPER));
    $branch->gives(q{SELECT * FROM repl.push('absent')}, 'absent|1|0', 'a mended link');
    noted($depot, 'alive', '... gets its calls');
    $branch->sql(q{SELECT repl.drop_link('absent'), repl.drop_link('a_silent', cascade => true)});
};

subtest PgBouncer => sub {
    ReplBouncer->needed;
    my $bouncer = ReplBouncer->new($hq, 'keeper');
    $branch->sql(sprintf q{SELECT repl.alter_link('hq', %s)}, $bouncer->address('transaction'));

    # A rival keeps taking the server connection that the link used last.
    my $rival = keeper($branch);
    for my $parallelism (1, 3, 1) {
        $rival->sql(q{BEGIN; SELECT repl.exec('hq', 'SELECT')});
        $branch->sql('UPDATE t SET n = n + 1');
        queue(1 .. 3);
        delivers(4, '1 2 3', "parallelism $parallelism", "parallelism => $parallelism");
        $rival->sql('COMMIT');
    }
    converged('t', [ $hq, $branch ], 'the rows are equal');
};

all_give('SELECT count(*) FROM repl.deferred_errors', 0, [ $hq, $depot ], 'nothing was parked');

done_testing();
