# Statements through synonyms for remote tables and views.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplSynonyms;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites(conf => [$PRELOAD]);
my $twins = twins($hq, $branch);
$twins->at_master(
    q{CREATE TABLE t (id int PRIMARY KEY, gone int, k int CHECK (k < 1000), s text DEFAULT 'none', n numeric(8, 2));
      ALTER TABLE t DROP gone;
      INSERT INTO t SELECT g, nullif(g % 7, 0), 's' || g % 13, g / 4.0 FROM generate_series(1, 300) g;
      CREATE TABLE bag (k int, j json);
      INSERT INTO bag SELECT g % 3, '[1]' FROM generate_series(1, 9) g;
      CREATE TABLE nothing (); INSERT INTO nothing SELECT FROM generate_series(1, 3);
      CREATE VIEW low AS SELECT id, k, s FROM t WHERE k < 3 WITH CHECK OPTION;
      CREATE MATERIALIZED VIEW frozen AS SELECT k, count(*) FROM t GROUP BY k},
    qw(t bag nothing low frozen)
);

# here() keeps a statement from being sent whole.
$twins->at_site(
    q{CREATE TABLE near (id int PRIMARY KEY, k int); INSERT INTO near VALUES (1, 2), (2, 2), (5, NULL), (999, 1);
      CREATE FUNCTION here(x anyelement) RETURNS anyelement LANGUAGE plpgsql AS 'BEGIN RETURN x; END'; ANALYZE near}
);

subtest reading => sub {
    $twins->agree(
        map({ "TABLE $_" } qw(t bag nothing low frozen)),
        'SELECT count(*) FROM nothing',
        'SELECT FROM t WHERE here(k) = 1',
        'SELECT s, s, 1, NULL, id AS k, k AS id FROM t WHERE id < 4',
        'SELECT t, row_to_json(t), (t).s FROM t WHERE id < 4',
        'SELECT t, b FROM t LEFT JOIN bag b ON b.k = t.id WHERE id < 5',
        'SELECT DISTINCT tableoid::regclass FROM t',
        'SELECT k, s FROM t ORDER BY k DESC NULLS LAST, id LIMIT 5 OFFSET 40',
        'SELECT id FROM t WHERE here(k) = 3 ORDER BY id LIMIT 2',
        'SELECT k FROM t ORDER BY k FETCH FIRST 1 ROW WITH TIES',
        'SELECT DISTINCT ON (k) k, id FROM t ORDER BY k, id DESC',
        'SELECT count(*), sum(n), max(s) FROM t WHERE false',
        'SELECT 1 FROM t HAVING count(*) > 1',
        'SELECT 2 AS two, count(*) FROM t GROUP BY 1',
        'SELECT here(count(*)), 7 FROM t GROUP BY 2',
        'SELECT id, s, count(*) FROM (SELECT id, s FROM t WHERE id < 3) q GROUP BY id, s',
        'SELECT k, s, grouping(k, s), avg(n) FROM t GROUP BY CUBE (k, s)',
        q{SELECT k, string_agg(s, ',' ORDER BY id), count(DISTINCT s) FILTER (WHERE n > 9),
                 percentile_disc(0.5) WITHIN GROUP (ORDER BY n) FROM t GROUP BY k HAVING here(k) > 2},
        'SELECT id, sum(n) OVER (PARTITION BY k ORDER BY id ROWS 1 PRECEDING) FROM t',
        'SELECT id, generate_series(1, k) FROM t WHERE id < 9',
        'WITH RECURSIVE r AS (SELECT 1 AS id UNION SELECT t.id FROM t JOIN r ON t.id = r.id * 2) TABLE r',
        'WITH t AS (SELECT k FROM bag) SELECT * FROM t JOIN public.t u USING (k) WHERE id < 9',
        'SELECT k FROM t INTERSECT ALL SELECT k FROM bag EXCEPT SELECT k FROM near',
        'SELECT * FROM t FULL JOIN frozen USING (k) WHERE id IS NULL OR id < 9',
        'SELECT * FROM near LEFT JOIN t USING (id)',
        'SELECT * FROM near n, LATERAL (SELECT id FROM t WHERE k = n.k ORDER BY id LIMIT 2) l',
        'SELECT id, (SELECT count(*) FROM t WHERE k IS NOT DISTINCT FROM near.k) FROM near',
        'SELECT id FROM t WHERE k NOT IN (SELECT k FROM near)',
        'SELECT id FROM t WHERE id = ANY (ARRAY(SELECT id FROM near))',
        'SELECT id FROM t WHERE (k, id) > (6, 280) OR id = -1 OR - id = - 2',
        'SELECT id FROM t WHERE CASE k WHEN 1 THEN id < 20 WHEN 2 THEN id > 280 END',
        'SELECT id, current_user, current_schema FROM t WHERE id = 1 AND current_user <> \'peer\'',
        'SELECT count(DISTINCT r) FROM (SELECT random() AS r FROM t) q',
        'SELECT id FROM t WHERE id < 3 FOR UPDATE',
        'SELECT * FROM t JOIN near USING (id) FOR SHARE',
        'SELECT * FROM low WHERE here(id) < 3 FOR UPDATE',
        'COPY t TO STDOUT',
        'COPY t (s, id) TO STDOUT (FORMAT csv, HEADER)',
        'COPY (SELECT max(id) FROM t) TO STDOUT',
        [ 'SELECT id / (k - 3) FROM t', '22012' ],
        [ 'SELECT (SELECT id FROM t)',  '21000' ],

        # A value that is computed early must not fail where the query does not need it.
        q{PREPARE guarded (int) AS SELECT id FROM t WHERE id < 3 AND CASE WHEN $1 = 0 THEN true ELSE k > 1 / $1 END;
          SET plan_cache_mode = force_generic_plan; EXECUTE guarded(0); EXECUTE guarded(5); RESET plan_cache_mode},
        'PREPARE p (int, text) AS SELECT id FROM t WHERE k = $1 AND s = $2;'
          . join('', map { "EXECUTE p($_, 's$_');" } 1 .. 7)
          . 'EXECUTE p(NULL, NULL)',
        'CREATE TEMP TABLE copied AS SELECT * FROM t WHERE k = 1; TABLE copied',
        'CREATE VIEW above WITH (security_barrier) AS SELECT * FROM t WHERE k = 1; SELECT max(id) FROM above',
        'BEGIN READ ONLY; SELECT count(*) FROM t; COMMIT',
        [ 'BEGIN READ ONLY; DELETE FROM t; COMMIT', '25006' ]
    );
};

subtest 'what is sent' => sub {
    $branch->sql(
        q{CREATE FUNCTION two() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2; END'});
    like($branch->sql('EXPLAIN TABLE t'), qr/Link: hq/, 'EXPLAIN names the link');
    for my $case (
        [ 'SELECT here(n) FROM t WHERE k > 1 AND here(id) > 2', qr/k > 1/, qr/here|\bs\b/ ],
        [ 'SELECT id FROM t WHERE k = two()',                   qr/k = /,  qr/two/ ],
        [ 'SELECT id FROM t WHERE k < random()',                qr/\bk\b/, qr/random/ ],
        [ 'SELECT id FROM t ORDER BY s LIMIT 3',                qr/ORDER BY.*LIMIT/s ],
        [ 'SELECT count(*) FROM t LEFT JOIN bag USING (k)',     qr/count.*LEFT JOIN/s ],
        [ 'SELECT here(k), sum(n) FROM t GROUP BY k',           qr/sum.*GROUP BY/s ],
        [ 'SELECT here(id) FROM t JOIN frozen USING (k)',       qr/\.t\b.*frozen|frozen.*\.t\b/ ],
        [ 'UPDATE t SET k = k + 1 WHERE id = 1',                qr/UPDATE.*k \+ 1/s ],
        [ 'INSERT INTO bag SELECT k FROM t',                    qr/INSERT.*SELECT/s ]
      )
    {
        my ($sql, $sent, $kept) = @$case;
        my $remote = remote_sql($branch, $sql);
        like($remote, $sent, $sql);
        unlike($remote, $kept, '... and no more') if $kept;
    }
    $twins->watch(qw(t bag));
    $twins->agree('TABLE t');

    $hq->sql(
        'CREATE TABLE big AS SELECT g AS id, g % 10 AS k FROM generate_series(1, 20000) g; ALTER TABLE big ADD PRIMARY KEY (id)'
    );
    synonym($branch, 'big', 'big@hq');
    $branch->gives(
        q{ANALYZE big; SELECT reltuples BETWEEN 18000 AND 22000 FROM pg_class WHERE relname = 'big';
          SELECT n_distinct FROM pg_stats WHERE tablename = 'big' AND attname = 'k'},
        "t\n10", 'ANALYZE gathers statistics'
    );
    $branch->gives('ANALYZE low, frozen, bag, nothing', '', '... of any kind of target');
    like(remote_sql($branch, 'SELECT * FROM near JOIN big USING (id)'),
        qr/WHERE/, 'a join to a few local rows sends their keys');
    like(
        $branch->sql('EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) SELECT * FROM big WHERE id < 8'),
        qr/"Actual Rows": 7\b.*"Remote SQL"/s,
        'EXPLAIN ANALYZE'
    );
};

# Each case runs as it is with "~" left out, and with "~(" as "here(".
sub both_ways (@cases) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    for my $case (map { ref ? $_ : [$_] } @cases) {
        my ($sql, @sqlstates) = @$case;
        $twins->agree(map { [ $sql =~ s/~/$_/gr, @sqlstates ] } '', 'here');
    }
    return;
}

subtest writing => sub {
    both_ways(
        'INSERT INTO t SELECT max(id) + ~(1), 1 FROM t RETURNING *',
        q{INSERT INTO bag VALUES (~(4), '{"a":  1}'), (NULL, NULL) RETURNING k + 1, bag},
        'INSERT INTO bag SELECT ~(k) FROM bag',
        'INSERT INTO bag SELECT ~(k) FROM bag WHERE false RETURNING *',
        'INSERT INTO nothing SELECT FROM t WHERE ~(id) < 3',
        'INSERT INTO t (id) VALUES (~(1)), (500), (500) ON CONFLICT DO NOTHING RETURNING id',
        'UPDATE t SET n = ~(n) / 3 WHERE k = 1 RETURNING id, n, ~(s), tableoid::regclass',
        'UPDATE t SET id = ~(id) + 1000 WHERE id > 290',
        'UPDATE t SET (k, n) = (~(n), k) WHERE id < 9',
        'UPDATE t SET (k, s) = (SELECT ~(count(*)), \'x\' FROM bag WHERE bag.k = t.id) WHERE id < 4',
        'UPDATE t SET n = (SELECT ~(max(n)) FROM t) + id WHERE id < 9',
        'UPDATE t SET n = n + ~(1) FROM bag WHERE bag.k = t.id RETURNING id, n',
        'UPDATE t SET n = ~(u.n) FROM t u WHERE u.id = t.id - 1 AND t.id < 20',
        'UPDATE t SET k = ~(near.k) FROM near WHERE near.id = t.id RETURNING t.*, near.*',
        'UPDATE near SET k = ~(t.k) + 1 FROM t WHERE near.id = t.id RETURNING near.*, t.s',
        'UPDATE t SET k = 0 WHERE ~(id) < 0 RETURNING *',
        'UPDATE bag SET k = ~(k) + 1',
        'UPDATE low SET s = ~(s) || id WHERE id < 30 RETURNING *',
        'DELETE FROM low WHERE id = (SELECT ~(max(id)) FROM low) RETURNING *',
        'DELETE FROM t USING bag WHERE t.id = bag.k + ~(100) RETURNING t.id',
        'DELETE FROM bag WHERE k = (SELECT ~(min(k)) FROM bag) RETURNING *',
        'UPDATE above SET n = ~(id) WHERE id < 50 RETURNING id',
        'WITH d AS (DELETE FROM t WHERE id = (SELECT ~(max(id)) FROM t) RETURNING k) INSERT INTO bag SELECT k FROM d',
        'WITH i AS (INSERT INTO bag VALUES (~(8))) SELECT 1',
        [ 'INSERT INTO t VALUES (~(600)), (1)',                            '23505' ],
        [ 'INSERT INTO t VALUES (~(NULL::int))',                           '23502' ],
        [ 'UPDATE t SET k = ~(id) * 5',                                    '23514' ],
        [ 'UPDATE t SET n = ~(1e9)',                                       '22003' ],
        [ 'INSERT INTO low VALUES (~(601), 5)',                            '44000' ],
        [ 'UPDATE frozen SET k = ~(1)',                                    '42809' ],
        [ 'INSERT INTO t SELECT ~(g) FROM generate_series(9000, 1, -1) g', '23505' ]
    );
    $twins->agree(
        'INSERT INTO t VALUES (1, 5), (700, 5) ON CONFLICT (id) DO UPDATE SET k = excluded.k + t.id RETURNING *',
        'INSERT INTO t VALUES (1), (701) ON CONFLICT (id) DO NOTHING',
        'INSERT INTO t SELECT g, g % 9 FROM generate_series(5000, 9999) g RETURNING id, s',
        'DELETE FROM t WHERE id >= 5000',
        "COPY t FROM STDIN;\n800\t1\ta\\tb\t1.005\n801\t\\N\t\\N\t\\N\n\\.\nTABLE t",
        "COPY t (id, k) FROM STDIN (FORMAT csv) WHERE k > 1;\n802,1\n803,2\n\\.\nTABLE t",
        [ "COPY t (id) FROM STDIN;\n804\nx\n\\.\nTABLE t", '22P02' ],
        [ "COPY t (id) FROM STDIN;\n804\n1\n\\.\nTABLE t", '23505' ],
        'BEGIN; TRUNCATE t, bag; SELECT count(*) FROM t; ROLLBACK',
        'TRUNCATE bag'
    );
    $branch->fails(
        'INSERT INTO t SELECT here(1) ON CONFLICT (id) DO UPDATE SET k = 1',
        qr/0A000|42P10/,
        'DO UPDATE needs a statement that is sent whole'
    );
    $branch->fails('MERGE INTO t USING near ON true WHEN MATCHED THEN DELETE',
        qr/0A000/, 'no MERGE into a synonym');
    $twins->agree(
        'MERGE INTO near n USING t ON t.id = n.id WHEN MATCHED THEN UPDATE SET k = t.k; TABLE near'
    );

    $twins->at_master(
        'CREATE VIEW pairs AS SELECT k FROM bag; INSERT INTO bag VALUES (1), (1), (2)', 'pairs');
    $branch->fails('DELETE FROM pairs WHERE here(k) = 1', qr/pairs/, q{a view's row with a twin});
    $twins->agree('DELETE FROM pairs WHERE here(k) = 2', 'UPDATE pairs SET k = 3');
};

subtest 'partitioned and inherited targets' => sub {
    $twins->at_master(
        q{CREATE TABLE parts (id int, k int) PARTITION BY LIST (k);
          CREATE TABLE part0 PARTITION OF parts FOR VALUES IN (0); CREATE TABLE part1 PARTITION OF parts DEFAULT;
          CREATE TABLE parent (id int, k int); CREATE TABLE child () INHERITS (parent);
          INSERT INTO parts SELECT g, g % 2 FROM generate_series(1, 10) g;
          INSERT INTO parent TABLE part0; INSERT INTO child TABLE part1},
        qw(parts parent)
    );
    $twins->watch(qw(part0 part1 parent child));

    # Rows of different tables have the same ctid.
    both_ways(
        "UPDATE $_ SET id = id + 10 WHERE ~(id) IN (1, 4, 11) RETURNING *",
        "UPDATE $_ SET k = 1 - ~(k)",
        "DELETE FROM $_ WHERE id = (SELECT ~(min(id)) FROM $_)"
    ) for qw(parts parent);
    $twins->agree('TRUNCATE parts, parent');
};

subtest 'remote defaults and triggers' => sub {
    $twins->at_master(
        q{CREATE TABLE d (id serial, s text DEFAULT 'none', k int NOT NULL DEFAULT 4); ALTER TABLE d OWNER TO peer;
          CREATE TABLE g (id int GENERATED ALWAYS AS IDENTITY, k int, twice int GENERATED ALWAYS AS (k * 2) STORED);
          CREATE TABLE picky (k int, s text);
          CREATE FUNCTION pick() RETURNS trigger LANGUAGE plpgsql AS
              $$BEGIN NEW.s = TG_OP; RETURN CASE WHEN NEW.k % 3 <> 0 THEN NEW END; END$$;
          CREATE TRIGGER pick BEFORE INSERT OR UPDATE ON picky FOR EACH ROW EXECUTE FUNCTION pick()},
        qw(d g picky)
    );
    $twins->watch(qw(d g picky));
    both_ways(
        'INSERT INTO d (k) VALUES (~(1)) RETURNING *',
        q{INSERT INTO d VALUES (DEFAULT, NULL, ~(1)), (-1, DEFAULT, DEFAULT), (DEFAULT, 'x', 2) RETURNING *},
        'INSERT INTO d (s) SELECT ~(NULL::text) FROM generate_series(1, 1500)',
        'UPDATE d SET s = DEFAULT, k = ~(9) WHERE id < 4 RETURNING *',
        'INSERT INTO g (k) VALUES (~(1)), (2) RETURNING *',
        'INSERT INTO g VALUES (DEFAULT, ~(3), DEFAULT)',
        'UPDATE g SET k = ~(k) + 1 RETURNING *',
        [ 'INSERT INTO g (k, twice) VALUES (~(1), 1)', '428C9' ],
        'INSERT INTO picky SELECT ~(g) FROM generate_series(1, 9) g',
        'INSERT INTO picky SELECT ~(g) FROM generate_series(1, 9) g RETURNING *',
        'UPDATE picky SET k = ~(k) + 1 RETURNING *'
    );
    $twins->agree('INSERT INTO d DEFAULT VALUES RETURNING *',
        "COPY d (s) FROM STDIN;\nx\n\\N\n\\.\nCOPY g (k) FROM STDIN;\n7\n\\.\nTABLE g");
    $twins->at_master('ALTER TABLE d ALTER k SET DEFAULT 5');
    both_ways(q{INSERT INTO d (s) VALUES (~('later'::text)) RETURNING *});
    $twins->agree('TRUNCATE d RESTART IDENTITY; INSERT INTO d DEFAULT VALUES RETURNING id',
        [ 'INSERT INTO d (k) VALUES (NULL)', '23502' ]);
};

subtest 'local triggers and views on a synonym' => sub {
    $twins->watch('t');
    $twins->at_site(
        q{CREATE TABLE audit (what text);
          CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
              INSERT INTO audit VALUES (concat_ws(' ', TG_WHEN, TG_OP, OLD, NEW));
              IF TG_OP <> 'DELETE' AND TG_LEVEL = 'ROW' THEN NEW.n = 42; RETURN NEW; END IF;
              RETURN OLD; END$$;
          CREATE VIEW checked AS SELECT * FROM t WHERE k = 1 WITH CHECK OPTION}
    );
    $twins->agree([ 'INSERT INTO checked VALUES (900, 2)', '44000' ],
        [ 'UPDATE checked SET k = 2', '44000' ]);
    for my $when ('BEFORE %s FOR EACH ROW', 'AFTER %s FOR EACH ROW', 'AFTER %s FOR EACH STATEMENT')
    {
        my $events = sprintf $when, 'INSERT OR UPDATE OR DELETE ON t';
        $twins->agree(
            "CREATE OR REPLACE TRIGGER audit $events EXECUTE FUNCTION audit(); TRUNCATE audit;
             INSERT INTO t VALUES (900, 1, 'a', 1), (901, 1, 'b', 1); UPDATE t SET n = 2 WHERE id = 901;
             UPDATE t SET k = 2 WHERE id IN (900, 20); DELETE FROM t WHERE id IN (900, 901); TABLE audit"
        );
    }
};

done_testing();
