# A master catches up quickly on two others whose transactions depend on each other in turn.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplMasters;
use ReplTest;
use Test::More;
use Time::HiRes qw(time);

# At one turn for each retry of a job, these would take 20 s or more.
my ($TURNS, $SECONDS) = (200, 12);

my @sites = my ($hq, $east, $west) = server_sites([qw(hq east west)], conf => [$PRELOAD]);
$hq->sql('CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)');
master_group('shop', 't', @sites);

sub catches_up ($name, $start) {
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
    cmp_ok(time - $began, '<', $SECONDS, '... soon');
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
for my $schedules ([ ('continuous') x 2 ], [ ('1 hour') x 2 ], [ '1 hour', 'continuous' ]) {
    catches_up(
        "schedules $schedules->[0] and $schedules->[1]",
        sub {
            schedule($hq, $schedules->[0]);
            $hq->eventually(q{SELECT waiting_for FROM repl.destinations WHERE destination = 'west'},
                'east', 'hq waits');
            schedule($east, $schedules->[1]);
        }
    );
}
catches_up('suspend', sub { $hq->sql(q{SELECT repl.suspend('shop')}) });

all_give(
    'SELECT n, (SELECT count(*) FROM repl.deferred_errors) FROM t',
    4 * $TURNS . '|0',
    \@sites, 'each turn is applied once'
);

done_testing();
