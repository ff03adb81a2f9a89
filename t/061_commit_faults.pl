# Each fault at each step of a two-phase commit.  The sites must come to agree with no help.
#
# Each step has its own pair of databases, so that one fault can strike all steps at once.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplJobs;
use ReplRelay qw($PREPARE $COMMIT_PREPARED);
use ReplTest;
use Test::More;
use Time::HiRes qw(sleep);

# A commit that asks for the standby is written, and then waits until it is cancelled.
my $branch = server(
    'branch',
    bare => 1,
    conf => [
        $PRELOAD,
        'synchronous_standby_names = absent',
        'synchronous_commit = local',
        'wal_writer_delay = 10s'
    ]
);
my $hq = server('hq', bare => 1);

my $GATE  = 'pg_advisory_xact_lock(1)';
my @steps = (
    { name => 'before PREPARE',      hold    => [ statement => $PREPARE ] },
    { name => 'during PREPARE',      gate    => 1 },
    { name => 'after PREPARE',       hold    => [ answer => $PREPARE ] },
    { name => 'in the local commit', decided => 1, standby => 1 },
    {
        name    => 'before COMMIT PREPARED',
        decided => 1,
        hold    => [ statement => $COMMIT_PREPARED ],
        warns   => 1
    },
    { name => 'after COMMIT PREPARED', decided => 1, hold => [ answer => $COMMIT_PREPARED ] }
);

for my $i (keys @steps) {
    my $step  = $steps[$i];
    my $here  = $step->{here}  = install(database($branch, "step$i"));
    my $there = $step->{there} = install(database($hq,     "step$i"), bare => 1);
    $_->sql('CREATE TABLE t (id int PRIMARY KEY)') for $here, $there;
    $there->sql(
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM $GATE; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate()"
    );
    link_to($here, 'hq', $there);
    $step->{relay} = ReplRelay->new($there)->carry($here, 'hq');
    $here->sql(q{SELECT repl.create_synonym('hq_t', 't@hq')});
}

# Starts a commit, and returns when it has stopped at its step.
sub reach ($step, $id) {
    my ($here, $there, $relay) = @{$step}{qw(here there relay)};
    my $write = remotely('hq', "INSERT INTO t VALUES ($id)");
    $write = "INSERT INTO hq_t VALUES ($id);" if $id % 2;

    # The first use of a link for two phases would wait for the standby before PREPARE too.
    $here->sql("BEGIN; INSERT INTO t VALUES (-1 - $id);"
          . remotely('hq', "INSERT INTO t VALUES (-1 - $id)")
          . 'COMMIT')
      if $step->{standby};

    # Even a commit that need not wait for the disk must not lose its decision.
    $here->sql(
        "BEGIN; SET LOCAL synchronous_commit = @{[ $step->{standby} ? 'on' : 'off' ]};
                INSERT INTO t VALUES ($id); $write"
    );
    @{$step}{qw(local_pid remote_pid)} = split /\|/,
      $here->sql(
        q{SELECT pg_backend_pid(), pid FROM repl.query('hq', 'SELECT pg_backend_pid()') r (pid int)}
      );

    $relay->hold_at(@{ $step->{hold} }) if $step->{hold};
    $there->sql("BEGIN; SELECT $GATE")  if $step->{gate};
    $here->start('COMMIT');
    return $relay->wait_until_held if $step->{hold};
    return $hq->backends("pid = $step->{remote_pid} AND wait_event = 'advisory'", 1,
        'PREPARE waits')
      if $step->{gate};
    return $branch->backends("pid = $step->{local_pid} AND wait_event = 'SyncRep'",
        1, 'the local commit waits');
}

sub signal ($server, $signal, $pid) {
    return $server->sql("SELECT pg_${signal}_backend(pid) FROM pg_stat_activity WHERE pid IN ("
          . join(', ', map { $_->{$pid} } @steps)
          . ')');
}

sub cut () { $_->{relay}->cut for @steps; return; }

# "lose" lists the sessions that do not survive.  Unless it is cut, what the relay holds arrives late.
my @faults = (
    { name => 'nothing goes wrong',    harmless => 1, strike => sub { } },
    { name => 'the connection is cut', remote   => 1, strike => \&cut },
    {
        name   => 'the remote backend is ended',
        remote => 1,
        strike => sub { signal($hq, 'terminate', 'remote_pid'); cut() }
    },
    {
        name   => 'the remote server crashes',
        remote => 1,
        lose   => ['there'],
        strike => sub { $hq->node->stop('immediate'); cut(); $hq->node->start; $hq->reconnect }
    },
    { name => 'the commit is cancelled', strike => sub { signal($branch, 'cancel', 'local_pid') } },
    {
        name   => 'the local backend is ended',
        lose   => ['here'],
        strike => sub { signal($branch, 'terminate', 'local_pid') }
    },
    {
        name   => 'the local server crashes',
        lose   => ['here'],
        strike => sub { $branch->restart('immediate') }
    },
    {
        name   => 'both crash',
        lose   => [qw(here there)],
        strike => sub {
            $_->node->stop('immediate') for $hq, $branch;
            cut();
            $_->node->start for $branch, $hq;
            $_->reconnect   for $branch, $hq;
        }
    }
);

sub check ($fault, $step, $id) {
    my ($here, $there) = @{$step}{qw(here there)};
    my $name    = "$fault->{name} $step->{name}";
    my $commits = $step->{decided} || $fault->{harmless} ? 1 : 0;

    if (defined $step->{messages}) {
        my $expected =
           !$commits                           ? qr/ERROR:  (?:08|57)/
          : $fault->{remote} && $step->{warns} ? qr/\A(?!.*ERROR:).*WARNING: .*"hq"/s
          :                                      qr/\A(?!.*ERROR:)/s;
        like($step->{messages}, $expected, "$name: COMMIT tells the outcome");
    }

    # A backend that is still in its transaction may yet prepare it.
    $hq->backends("pid = $step->{remote_pid} AND xact_start IS NOT NULL",
        0, "$name: the remote backend is done");
    none_prepared([$there], "$name: nothing stays prepared");
    is(
        join(' ', map { $_->sql("SELECT count(*) FROM t WHERE id = $id") } $here, $there),
        "$commits $commits",
        "$name: " . ($commits ? 'both commit' : 'neither commits')
    );
    return $here->eventually('TABLE repl.in_doubt_transactions', '',
        "$name: nothing stays in doubt");
}

for my $id (keys @faults) {
    my $fault = $faults[$id];
    my %lost  = map { $_ => 1 } @{ $fault->{lose} // [] };
    reach($_, $id) for @steps;
    $fault->{strike}->();

    # The worker gets a look at the other site before the late PREPAREs take effect.
    sleep 0.5;
    for my $step (@steps) {
        $branch->sql(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = $step->{local_pid} AND wait_event = 'SyncRep'"
        );
        $step->{there}->sql('COMMIT') if $step->{gate} && !$lost{there};
        $step->{relay}->release;
    }
    for my $step (@steps) {
        $step->{messages} = $lost{here} ? undef : ($step->{here}->finish)[1];
        $step->{$_}->reconnect for keys %lost;
    }
    check($fault, $_, $id) for @steps;
}

done_testing();
