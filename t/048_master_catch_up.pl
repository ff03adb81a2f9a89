# A master catches up quickly on two others whose transactions depend on each other in turn,
# and can be resynchronized or join while all push continuously.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use IPC::Run;
use ReplJobs;
use ReplMasters;
use ReplTest;
use Test::More;
use Time::HiRes qw(time);

my $TURNS = 200;

my @sites = my ($hq, $east, $west) = server_sites([qw(hq east west)], conf => [$PRELOAD]);
$hq->sql('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)');
master_group('shop', 't', @sites);

# $seconds is well below what one turn for each retry of a job would take.
sub catches_up ($name, $seconds, $start) {
    my @pair = ($hq, $east);
    for (1 .. $TURNS) {
        $pair[0]->sql('UPDATE t SET n = n + 1');
        push_to(@pair);
        @pair = reverse @pair;
    }

    my $began = time;
    $start->();
    $west->eventually('SELECT n FROM t', $hq->sql('SELECT n FROM t'), $name);
    note sprintf '%.2f s', time - $began;
    cmp_ok(time - $began, '<', $seconds, '... soon');
    everywhere(q{SELECT repl.schedule_push('west', '')}, @pair);
    return;
}

sub schedule ($site, $schedule) {
    return $site->sql(
        "SELECT repl.schedule_push('west', '$schedule');
         SELECT repl.alter_job(job, next_date => now()) FROM repl.destinations WHERE destination = 'west'"
    );
}

# The second site starts when the first has found that it must wait.
# Two hourly jobs meet by chance, which can take many retries.
for ([ 'continuous', 'continuous', 10 ], [ '1 hour', '1 hour', 30 ], [ '1 hour', 'continuous', 30 ])
{
    my ($first, $second, $seconds) = @$_;
    catches_up(
        "schedules $first and $second",
        $seconds,
        sub {
            schedule($hq, $first);
            $hq->eventually(q{SELECT waiting_for FROM repl.destinations WHERE destination = 'west'},
                'east', 'hq waits');
            schedule($east, $second);
        }
    );
}
catches_up('suspend', 10, sub { $hq->sql(q{SELECT repl.suspend('shop')}) });

all_give(
    'SELECT n, (SELECT count(*) FROM repl.deferred_errors) FROM t',
    4 * $TURNS . '|0',
    \@sites, 'each turn is applied once'
);

$hq->sql(
    q{SELECT repl.resume('shop'); CREATE TABLE entry (id bigserial PRIMARY KEY);
      UPDATE t SET n = 0; SELECT repl.add_table('shop', 'entry'), repl.add_resolution('t', 'additive', columns => 'n')}
);
push_all(@sites);

sub push_continuously {
    return everywhere(
        q{SELECT repl.schedule_push(destination, 'continuous') FROM repl.destinations}, @sites);
}

my $script = write_file($hq->node->basedir . '/enter.sql',
    "BEGIN;\nINSERT INTO entry DEFAULT VALUES;\nUPDATE t SET n = n + 1;\nCOMMIT;\n");
my $entries = 0;

# Runs $code again and again while some sites write, and then checks that each write is there once.
sub under_load ($name, $writers, $code) {
    local $ENV{PGOPTIONS} = '-c log_statement=none';
    my @runs = map {
        IPC::Run::start(
            [ 'pgbench', '-n', '-c2', '-R200', '-t300', '-f', $script, $_->node->connstr($_->db) ],
            '>&',
            \my $report
        )
    } @$writers;
    my $messages = '';
    while (grep { $_->pumpable } @runs) {
        $messages .= $code->();
        $_->pump_nb for grep { $_->pumpable } @runs;
    }
    is($messages,                          '', "$name under load");
    is(scalar(grep { !$_->finish } @runs), 0,  '... fails no writer');

    $entries += 600 * @runs;
    push_all(@sites);
    all_give(
        'SELECT n, (SELECT count(*) FROM entry), (SELECT count(*) FROM repl.deferred_errors) FROM t',
        "$entries|$entries|0", \@sites, '... and loses and repeats nothing'
    );
    return converged('entry', \@sites, '... anywhere');
}

push_continuously();
under_load(
    'resync',
    \@sites,
    sub {
        state $turn = 0;
        my ($site, $target) = @sites[ $turn % 3, ($turn + 1) % 3 ];
        $turn++;
        return (
            $site->attempt("SELECT repl.resync('shop', '@{[ name_of($target) ]}'), pg_sleep(0.1)"))
          [1];
    }
);
under_load(
    'leaving and joining',
    [ $hq, $east ],
    sub {
        my (undef, $messages) = $hq->attempt(q{SELECT repl.remove_master('shop', 'west')});
        $west->sql('TRUNCATE t, entry');
        $messages .= ($hq->attempt(q{SELECT repl.add_master('shop', 'west'), pg_sleep(0.1)}))[1];
        push_continuously();
        return $messages;
    }
);

done_testing();
