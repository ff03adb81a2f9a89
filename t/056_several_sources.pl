# Materialized views that mix local tables, links and synonyms.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplSynonyms;
use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
my $depot = install(database($hq, 'depot'));
link_to($branch, 'depot', $depot);

# The truth has every table.
my $truth = database($branch, 'truth');
my %home  = (near => $branch, a => $hq, b => $hq, c => $depot);

sub at_home ($table, $sql) {
    $_->sql($sql) for $home{$table}, $truth;
    return;
}
for my $table (sort keys %home) {
    at_home(
        $table, "CREATE TABLE $table (id int PRIMARY KEY, k int, s text);
                     INSERT INTO $table SELECT g, nullif(g % 5, 0), 's' || g % 3 FROM generate_series(1, 200) g"
    );
    $home{$table}->sql("SELECT repl.create_log('$table')");
}
synonym($branch, @$_) for [qw(a a@hq)], [qw(b b@hq)], [qw(c c@depot)];
$_->sql(
    q{CREATE FUNCTION own(i int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN i + 1; END'}
) for $branch, $truth;

my $round = 0;

sub change (@tables) {
    for my $table (@tables ? @tables : sort keys %home) {
        $round++;
        at_home(
            $table, "INSERT INTO $table VALUES (1000 + $round, $round % 7, 'new');
                         UPDATE $table SET k = k + 1, s = NULL WHERE id % 50 = $round % 50; DELETE FROM $table WHERE id = $round"
        );
    }
    return;
}

sub view ($name, $query, $arguments = q{'fast'}) {
    return mview($branch, $truth, $name, $query, $arguments);
}

sub tables ($view) {
    return "SELECT count(*) FROM pg_class WHERE relkind = 'r' AND relname LIKE '$view\$%'";
}

my $union = 'TABLE near UNION ALL TABLE a@hq UNION ALL TABLE c@depot';

subtest 'fast refresh' => sub {
    my @views = map { view(@$_) } [ everything => $union ],
      [ by_synonym =>
          'SELECT k, s FROM a WHERE k > 1 UNION ALL SELECT k, s FROM c UNION ALL SELECT own(k), s FROM near'
      ],
      [ one_link => 'SELECT a.id, b.s FROM a JOIN b ON b.id = a.k' ],
      [ spellings => 'SELECT x.id, y.s FROM a x JOIN b@hq y ON y.id = x.k' ], [
        labelled => q{SELECT 'hq' AS site, k, count(*) FROM a@hq JOIN b@hq USING (k) GROUP BY k
                        UNION ALL SELECT 'depot', k, count(*) FROM c@depot GROUP BY k}
      ],
      [ coerced => 'SELECT id, NULL AS s FROM a@hq UNION ALL SELECT k / 2.0, s FROM c@depot' ],
      [ summed  => "SELECT k, count(*), max(id) FROM ($union) u GROUP BY k" ],
      [ surplus => 'SELECT k FROM a@hq EXCEPT ALL SELECT k FROM c@depot' ],
      [ joined =>
          'SELECT u.id, n.s FROM (TABLE a@hq UNION ALL TABLE c@depot) u JOIN near n ON n.id = u.k'
      ],
      [ messy =>
          "-- all\r\n( select ID from A\@HQ )\r\nUnion All /* c\@x */ SELECT id FROM near ;\r\n" ];
    $views[-1] = $views[-1]->with(query => 'SELECT id FROM a UNION ALL SELECT id FROM near');
    $_->equal_ok('built') for @views;
    for my $tables ([], ['near'], ['c'], [qw(a b)]) {
        change(@$tables);
        $_->fast_ok("changes to (@$tables)") for @views;
    }
    $branch->gives(q{SELECT link FROM repl.mviews WHERE mview::text = 'one_link'},
        'hq', 'synonyms on one link make a remote view');
    $branch->gives(tables('everything'), 2, 'each remote branch has a table');

    at_home('c', 'INSERT INTO c VALUES (-1)');
    $branch->gives(
        $views[0]->refresh_sql('fast', 'inserted, updated, deleted')
          . ' WHERE mview::text = \'everything\'',
        '1|0|0',
        'only the change is written'
    );
    change();
    $branch->sql('BEGIN; ' . $views[0]->refresh_sql('fast') . '; ROLLBACK');
    $views[0]->fast_ok('after a rollback');
    change();
    $branch->gives(q{SELECT count(*) > 0 FROM repl.compare('everything')},
        't', 'compare sees remote changes');
    $_->complete_ok('complete') for @views;
    $branch->gives(q{SELECT count(*) FROM repl.compare('everything')}, 0, '... and then none');
    change('a');
    $branch->sql('SELECT repl.refresh()');
    $_->equal_ok('a refresh of all views that may be stale') for @views;
    at_home('c', 'TRUNCATE c; INSERT INTO c SELECT g, g % 4 FROM generate_series(1, 200) g');
    $_->force_ok('a master is truncated') for @views;

    $truth->sql('INSERT INTO a VALUES (-1)');
    $branch->sql(
        'BEGIN; INSERT INTO a VALUES (-1); ' . $views[0]->refresh_sql('fast') . '; COMMIT');
    $views[0]->equal_ok(q{a refresh sees the transaction's own remote writes});

    $branch->sql('DROP TABLE ' . join ', ', map { $_->{name} } @views);
    $branch->gives(
        q{SELECT count(*) FROM repl.mviews; } . tables('%'),
        "0\n0",
        'the branches go with their views'
    );
    $_->eventually('SELECT count(*) FROM repl.log_readers', 0, '... and release their logs')
      for $hq, $depot, $branch;
};

subtest 'complete refresh' => sub {
    for my $query (
        'SELECT n.id, a.s FROM near n JOIN a@hq ON a.id = n.k',
        'SELECT a.id, c.s FROM a@hq LEFT JOIN c@depot USING (id)',
        'SELECT k FROM near WHERE id IN (SELECT k FROM c)',
        'SELECT own(k) FROM a',
        'SELECT id FROM near UNION ALL SELECT a.id FROM a@hq JOIN c@depot USING (id)',
        'SELECT id FROM near UNION ALL (SELECT id FROM a@hq ORDER BY id DESC LIMIT 3)'
      )
    {
        $branch->fails(sprintf(q{SELECT repl.create_mview('v', %s, 'fast')}, literal($query)),
            qr/fast/, "not fast: $query");
        $branch->gives(
            sprintf(q{SELECT possible FROM repl.explain_mview(%s) WHERE capability = 'fast'},
                literal($query)),
            'f',
            '... as explain_mview says'
        );
        my $view = view('v', $query, q{'force'});
        change();
        $view->force_ok('... but can be forced');
        $branch->sql(q{SELECT repl.drop_mview('v')});
    }
    $branch->gives(
        sprintf(q{SELECT possible FROM repl.explain_mview(%s) WHERE capability = 'fast'},
            literal($union)),
        't',
        'explain_mview knows a union that can be fast'
    );
    $branch->fails(
        sprintf(q{SELECT repl.create_mview('v', %s, on_commit => true)}, literal($union)),
        qr/0A000|55000/, 'ON COMMIT is refused');
    $branch->gives('SELECT count(*) FROM repl.synonyms; ' . tables('%'), "3\n0", 'nothing is left');
};

subtest 'one instant of a link' => sub {

    # The first scan of the link waits, while both of its tables change.
    $hq->sql(
        'CREATE TABLE x AS SELECT 1 AS n; CREATE TABLE y AS TABLE x;
         CREATE VIEW gated AS SELECT n FROM x, pg_advisory_xact_lock_shared(1)'
    );
    $branch->sql(
        q{SELECT repl.create_mview('v', 'SELECT own(n) FROM gated@hq UNION ALL SELECT own(n) FROM y@hq, near WHERE id = 200', 'complete')}
    );
    $hq->sql('SELECT pg_advisory_lock(1)');
    $branch->start(q{SELECT FROM repl.refresh('v')});
    $hq->backends(q{wait_event = 'advisory'}, 1, 'the refresh has begun');
    $hq->sql('UPDATE x SET n = 5; UPDATE y SET n = 5; SELECT pg_advisory_unlock(1)');
    is(join('', $branch->finish), '', '... and ends');
    $branch->gives('SELECT count(*), count(DISTINCT own) FROM v; DROP TABLE v',
        '2|1', 'both scans saw the same');
};

subtest 'changing a view' => sub {
    my $view = view('v', $union, q{'complete'});
    $branch->gives(tables('v'), 0, 'a complete view keeps no branches');
    $branch->sql(q{SELECT repl.alter_mview('v', method => 'fast')});
    change();
    $view->fast_ok('changed to fast');

    my $query = 'SELECT id, k FROM b@hq UNION ALL SELECT id, k FROM near';
    $branch->sql(sprintf q{SELECT repl.alter_mview('v', query => %s); ALTER TABLE v RENAME TO w},
        literal($query));
    $view = $view->with(name => 'w', query => $query =~ s/\@hq//r);
    change();
    $view->fast_ok('a new query and name');
    $depot->eventually('SELECT count(*) FROM repl.log_readers', 0, '... release the old branches');
    my $second = view('v', $union, q{'fast', build => 'deferred'});
    $second->force_ok('a deferred view takes the old name');

    $branch->sql(q{SELECT repl.alter_mview('w', method => 'complete')});
    change();
    $view->complete_ok('changed to complete');
    $second->fast_ok('the other view is unharmed');
    $branch->gives(
        q{SELECT FROM repl.drop_mview('w', preserve_table => true); SELECT count(*) > 0 FROM w},
        't', 'the table is preserved');

    $branch->sql(sprintf q{SELECT repl.alter_link('depot', %s)}, conninfo($depot, 'port=1'));
    change();
    my $before = $branch->sql('SELECT count(*), sum(k) FROM v');
    $branch->fails($second->refresh_sql('fast'), qr/08001.*depot/, 'one site is down');
    $branch->gives('SELECT count(*), sum(k) FROM v', $before, '... and the view is as it was');
    $branch->sql(sprintf q{SELECT repl.alter_link('depot', %s)}, conninfo($depot));
    $second->fast_ok('the site is back');
};

subtest 'a plain owner, a dump, and a dropped link' => sub {
    $branch->sql(
        q{CREATE ROLE alice; SELECT repl.grant_access('alice', 'user'); GRANT CREATE ON SCHEMA public TO alice;
          GRANT SELECT ON near TO alice; GRANT USAGE ON FOREIGN SERVER hq, depot TO alice}
    );
    my $alice = $branch->another(role => 'alice');
    $alice->fails(
        q{SELECT repl.create_mview('denied', 'TABLE a')},
        qr/42501/,
        'a synonym needs its privilege'
    );
    my $view = mview($alice, $truth, 'hers', $union, q{'fast'});
    change();
    $view->fast_ok('by its owner');

    my $copy = database($branch, 'copy');
    my $file = $branch->node->basedir . '/dump';
    $branch->node->command_ok([ 'pg_dump', '-Fc', '-f', $file, 'postgres' ], 'pg_dump');
    $branch->node->command_ok([ 'pg_restore', '--exit-on-error', '-d', 'copy', $file ],
        'pg_restore');
    change(qw(a c));
    $view->with(site => $copy)->force_ok('restored');
    $copy->gives('DROP TABLE hers; ' . tables('hers'), 0, '... with its branches');

    $branch->fails(q{SELECT repl.drop_link('depot')}, qr/2BP01/, 'the views hold their links');
    $branch->gives(
        q{SELECT FROM repl.drop_link('depot', cascade => true); SELECT mview, staleness FROM repl.mviews},
        '', '... or go with one');
};

done_testing();
