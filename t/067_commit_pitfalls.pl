# Commits that are easily left partial, stuck or out of order: over links, and at synchronous masters.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplMasters;
use ReplRelay;
use ReplScenario;
use ReplSynonyms qw(synonym);
use ReplTest;
use Test::More;

my $branch =
  server('branch', conf => [ 'synchronous_standby_names = absent', 'synchronous_commit = local' ]);
my $near   = install(database($branch, 'near'));
my $old    = server('old', conf => ['max_prepared_transactions = 0']);
my @linked = ($branch, $near, $old);

everywhere(
    q{CREATE TABLE t (id int PRIMARY KEY); CREATE SEQUENCE ticket; GRANT ALL ON ticket TO peer;
      CREATE TABLE fixed (id int PRIMARY KEY); INSERT INTO fixed VALUES (1); GRANT CREATE ON SCHEMA public TO peer;
      CREATE FUNCTION run(text) RETURNS int LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; RETURN 1; END'},
    @linked
);
link_to($branch, 'near', $near);
link_to($_, 'old', $old) for $branch, $near;
$near->sql('GRANT USAGE ON FOREIGN SERVER old TO peer');
synonym($branch, "${_}_fixed", "fixed\@$_") for qw(near old);

my $WRITE = 'INSERT INTO t VALUES (1);';

# PostgreSQL finds this mistake after the extension has had its say.
my $FAIL_LATE = 'CREATE TEMP TABLE parent (id int PRIMARY KEY) ON COMMIT DELETE ROWS;
                 CREATE TEMP TABLE child (id int REFERENCES parent);';

# Runs $sql over a link, in a query whose tag shows no write.
sub hidden ($link, $sql) {
    return sprintf q{SELECT * FROM repl.query('%s', %s) r (i int);}, $link,
      literal('SELECT run(' . literal($sql) . ')');
}

# Checks the SQLSTATEs of a transaction, and how many rows it leaves at branch, near and old.
sub leaves ($script, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my (undef, $messages) = $branch->attempt("BEGIN; $script");
    my $rows = join '/',
      everywhere('WITH gone AS (DELETE FROM t RETURNING id) SELECT count(*) FROM gone', @linked);
    return is(join(' ', $messages =~ /(?:ERROR|WARNING):  (\w+)/g, $rows), $expected, $name)
      || diag $messages;
}

subtest 'who has written' => sub {
    $near->sql('CREATE ROLE deputy ROLE peer; GRANT INSERT ON t TO deputy');
    leaves($WRITE . hidden('near', "SET LOCAL ROLE deputy; $WRITE") . 'COMMIT',
        '1/1/0', 'a function that sets a role');

    my $passed_on = hidden('near', hidden('old', $WRITE));
    leaves("$passed_on COMMIT", '0/0/1', 'a write that is passed on unseen');
    leaves(hidden('old', 'SELECT') . "$passed_on COMMIT", '0A000 0/0/0', '... is refused beside a reader');
    leaves("$WRITE $passed_on COMMIT",            '0A000 0/0/0',   '... is refused beside another');
    leaves("$WRITE $passed_on $FAIL_LATE COMMIT", '0A000 0/0/0',   '... and outlives no failure');
    $branch->sql(
        q{SELECT repl.create_mview('twice', 'SELECT id FROM near_fixed JOIN fixed USING (id)
                                             WHERE id IN (SELECT max(id) FROM near_fixed)', 'complete')}
    );
    $branch->attempt("BEGIN; $passed_on SELECT repl.refresh('twice'); ROLLBACK");
    leaves('COMMIT', '0/0/0', '... nor a refresh that is rolled back');

    my $ticket = q{SELECT nextval('ticket');};
    leaves($WRITE . hidden('old', $ticket) . 'COMMIT', '1/0/0', 'a sequence is no write');
    leaves(
        $WRITE
          . hidden('near', 'CREATE TEMP TABLE scratch ON COMMIT DROP AS TABLE fixed')
          . 'COMMIT',
        '1/0/0',
        'nor is a temporary table'
    );
    leaves($WRITE . hidden('old', "$ticket $WRITE") . 'COMMIT', '55000 0/0/0', 'they hide no row');
    leaves($WRITE . hidden('old', "$ticket $_") . 'COMMIT',     '55000 0/0/0', "... nor this: $_")
      for 'CREATE TYPE mood AS ENUM ()', 'SELECT lo_create(0)';
    $branch->fails(
        "BEGIN; $WRITE" . hidden('near', "$WRITE NOTIFY news") . 'COMMIT',
        qr/0A000.*HINT/s,
        'NOTIFY beside a write fails with a hint'
    );

    $old->sql(q{SELECT repl.create_log('fixed')});
    my $refresh = mview($branch, $old, 'copy', 'SELECT * FROM fixed@old')->refresh_sql('fast');
    leaves("$refresh; $WRITE" . hidden('old', $WRITE) . 'COMMIT',
        '55000 0/0/0', 'a refresh hides no write');
    leaves("$refresh; $WRITE" . hidden('old', 'SELECT') . 'COMMIT', '1/0/0', '... and is none');
};

subtest 'a link that has only read tables' => sub {
    my $relay  = ReplRelay->new($old)->carry($branch, 'old');
    my $read   = 'TABLE old_fixed;';
    my $COMMIT = "COMMIT\0";                                    # unlike READ COMMITTED
    $branch->sql($read) for 1, 2;
    $relay->hold_at(statement => $COMMIT);
    $branch->gives($read, 1, 'is committed without a wait');
    $relay->wait_until_held;
    $branch->start('INSERT INTO old_fixed VALUES (2)');
    $relay->release;
    is(join('', $branch->finish), '', '... and the next transaction follows');
    $old->gives('DELETE FROM fixed WHERE id = 2 RETURNING id', 2, '... and has committed');

    for my $what (qw(statement answer)) {
        for my $next ('INSERT INTO old_fixed VALUES (2)',
            remotely('old', 'INSERT INTO fixed VALUES (2)'))
        {
            $relay->cut_at($what => $COMMIT);
            leaves("$WRITE $read COMMIT", '1/0/0', "losing the $what of its commit fails nothing");
            is(($branch->attempt($next))[1], '', "... nor this: $next");
            $old->gives('DELETE FROM fixed WHERE id = 2 RETURNING id', 2,
                '... which has committed');
        }
    }

    $old->sql(q{CREATE VIEW writing AS SELECT run('INSERT INTO t VALUES (1)')});
    synonym($branch, 'writing', 'writing@old');
    leaves("$WRITE $_; COMMIT", '55000 0/0/0', "it is not one after $_")
      for "$read TABLE writing", 'SELECT * FROM writing, fixed',
      'SELECT count(*) FROM (TABLE old_fixed FOR UPDATE) s';
};

subtest 'a synchronous standby learns of a partner before that prepares' => sub {
    link_to($branch, 'fresh', $near);
    my $writer = $branch->another;
    my $pid    = $writer->sql('SELECT pg_backend_pid()');
    $writer->start(
        "BEGIN; SET LOCAL synchronous_commit = on; $WRITE" . remotely('fresh', $WRITE) . 'COMMIT');
    $branch->backends(q{wait_event = 'SyncRep'}, 1, 'the commit waits');
    $near->gives('TABLE pg_prepared_xacts', '', '... with nothing prepared');
    $branch->sql("SELECT pg_cancel_backend($pid)");
    $branch->eventually(
        "SELECT state = 'idle' OR wait_event = 'SyncRep' AND EXISTS (TABLE pg_prepared_xacts)
         FROM pg_stat_activity WHERE pid = $pid", 't', 'it is cancelled'
    );
    $near->gives('TABLE pg_prepared_xacts', '', '... and still nothing is prepared');
    $branch->sql("SELECT pg_cancel_backend($pid) FROM pg_prepared_xacts");
    like(($writer->finish)[1], qr/ERROR:  57014/, '... since it fails');
};
$old->node->stop;

# The recovery worker meets this lock while the scenarios run.
my $log_start = -s $branch->node->logfile;
$branch->sql('BEGIN; LOCK repl.partner_data');

# East is a synchronous master beside hq, and any others are asynchronous.
sub shop ($hq, $east, @others) {
    $hq->sql(
        'CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 5), 0'
    );
    master_group('shop', 't', $hq);
    $hq->sql(join_sql($east, 'true'));
    $hq->sql(join_sql($_,    'false')) for @others;
    return;
}

sub set_row ($id, $n) { return "UPDATE t SET n = $n WHERE id = $id;"; }

scenario 'beside an asynchronous master' => sub (@sites) {
    my ($hq, $east, $west) = @sites;
    shop(@sites);

    $hq->sql(
q{CREATE PROCEDURE twice() LANGUAGE sql AS 'UPDATE t SET n = n * 2'; SELECT repl.add_procedure('shop', 'twice')}
    );
    push_all(@sites);
    $west->sql(set_row(1, 1));
    push_to($west, $hq);
    $hq->fails('CALL twice()', qr/40001/, 'a call does not overtake a push');
    settled('t', \@sites, '... and the sites agree');

    $east->sql(set_row(2, 1));
    $hq->sql(set_row(2, 2));
    $hq->sql(q{SELECT repl.resync('shop', 'east')});
    settled('t', \@sites, 'resync while a queue waits for the site that it mends');

    # The recovery worker pushes what this trigger writes, before or after the next write.
    $hq->sql(
        q{SELECT repl.add_resolution('t', 'overwrite');
          CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE public.t SET n = 10 WHERE id = 5; RETURN NULL; END';
          CREATE TRIGGER echo AFTER UPDATE ON t FOR EACH ROW WHEN (NEW.id = 4) EXECUTE FUNCTION echo();
          ALTER TABLE t ENABLE ALWAYS TRIGGER echo}
    );
    push_all(@sites);
    $west->sql(set_row(4, 1));
    push_to($west, $_) for $east, $hq;
    like(($hq->attempt(set_row(5, 20)))[1], qr/\A(?:.*40001|\z)/, q{a write after a trigger's});
    settled('t', \@sites, '... does not overtake it');

    $hq->sql(q{SELECT repl.move_definition_site('shop', 'west')});
    push_all(@sites);
    $west->sql(q{SELECT repl.replicate_ddl('shop', 'ALTER TABLE t ADD note text')});
    push_to($west, $hq);
    $hq->fails(set_row(3, 1), qr/40001/, 'a write does not overtake DDL');
    settled('t', \@sites, '... and the sites agree');

    $east->node->stop;
    $west->attempt(mode_sql($east, 'false'));
    $hq->sql('INSERT INTO t VALUES (9, 0)');
    push_to($hq, $west);
    $east->node->start;
    $east->reconnect;
    $west->sql(set_row(9, 1));
    is(push_to($west, $east), '0|0', 'a master that has not heard of its new mode heeds markers');
    settled('t', \@sites, '... and the sites agree');
};

scenario 'a pair' => sub (@sites) {
    my ($hq, $east) = @sites;
    shop(@sites);
    my $other = keeper($hq);

    $hq->fails('BEGIN;' . remotely('east', set_row(1, 7)) . set_row(2, 8) . 'COMMIT',
        qr/0A000/, 'a write over the link of the delivery');
    all_give('SELECT sum(n) FROM t', 0, \@sites, '... is made nowhere');

    $east->sql('BEGIN;' . set_row(1, 1));
    $hq->start(q{SELECT repl.resync('shop', 'east')});
    $east->another->backends(q{wait_event_type = 'Lock'}, 1, 'resync waits for a writer');
    like(($east->attempt(q{SET LOCAL repl.distributed_lock_timeout = '5s'; COMMIT}))[1],
        qr/\A(?:.*40P01|\z)/, '... who does not wait for it');
    is(($hq->finish)[1], '', '... and succeeds');
    settled('t', \@sites, '... and the sites agree');

    $hq->sql(
        q{SELECT repl.add_resolution('t', 'overwrite');
          CREATE PROCEDURE put(int, int) LANGUAGE sql AS 'UPDATE t SET n = $2 WHERE id = $1'}
    );
    $east->sql(q{SELECT repl.defer_call('hq', 'put', 2, 10)});
    push_to($east, $hq);
    $hq->attempt(set_row(2, 20));
    push_all(@sites);
    converged('t', \@sites, 'a write does not overtake that of a deferred call');

    $east->sql('ALTER TABLE t ADD CONSTRAINT picky CHECK (n < 100)');
    $east->sql("SELECT repl.defer_call('hq', 'put', $_)") for '4, 100', '2, 30';
    $east->attempt(q{SELECT repl.push('hq')})             for 1,        2;
    $hq->gives('SELECT n FROM t WHERE id = 2',
        30, 'a call that another master refuses holds up no other');
    $east->sql('ALTER TABLE t DROP CONSTRAINT picky');
    push_all(@sites);

    $other->sql('BEGIN;' . set_row(5, 1));
    $hq->sql(mode_sql($east, 'false'));
    $hq->sql(set_row(3, 10));
    $other->sql(set_row(3, 20) . 'COMMIT');
    push_all(@sites);
    all_give('SELECT n FROM t WHERE id = 3', 20, \@sites, 'a writer follows a change of mode');
  },
  sites => 2;

ok($branch->node->wait_for_log(qr/lock timeout/, $log_start),
    'the recovery worker gives up on a lock');

done_testing();
