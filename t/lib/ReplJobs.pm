# Servers that run jobs, and ways to watch them.
package ReplJobs;

use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use Exporter 'import';
use PostgreSQL::Test::Utils;
use ReplTest;

## no critic (ProhibitAutomaticExportation) -- as with Test::More, tests want all of it
our @EXPORT = qw(
  $PRELOAD $WORKER $NAP scheduler add_marks add_user mark submit marked barrier nap configure
  clear_jobs statements_during);

our $PRELOAD = q{shared_preload_libraries = 'repl'};

# Conditions on pg_stat_activity.
our $WORKER = q{backend_type LIKE 'repl %' AND datname IS NOT NULL};
our $NAP    = q{wait_event = 'PgSleep'};

sub scheduler ($name, @conf) { return add_marks(server($name, conf => [ $PRELOAD, @conf ])); }

# Jobs leave their traces in the table "marks".
sub add_marks ($session) {
    $session->sql(
        'CREATE TABLE marks (note text, who name DEFAULT current_user, pid int DEFAULT pg_backend_pid(),
                             at timestamptz DEFAULT clock_timestamp());
         CREATE TABLE nap (); GRANT ALL ON marks, nap TO PUBLIC'
    );
    return $session;
}

# Returns the session of a new role with level "user".
sub add_user ($session, $role, $attributes = 'LOGIN') {
    $session->sql(
        "CREATE ROLE $role $attributes; GRANT CREATE ON SCHEMA public TO $role;
         SELECT repl.grant_access('$role', 'user')"
    );
    return $session->another(role => $role);
}

sub mark ($note) { return "INSERT INTO marks VALUES ('$note')"; }

sub submit ($session, $what, @arguments) {
    return $session->sql(sprintf 'SELECT repl.submit_job(%s)', join ', ', literal($what),
        @arguments);
}

sub marked ($session, $note, $count, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $session->eventually("SELECT count(*) FROM marks WHERE note = '$note'", $count, $name);
}

# Waits for a new job to finish, by when those that were due before it have had their turn.
sub barrier ($session, $name = 'a later job runs') {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    my $job = submit($session, 'SELECT');
    return $session->eventually("SELECT succeeded FROM repl.job_runs WHERE job = $job", 't', $name);
}

# Starts a job whose first run sleeps until it is interrupted.  Later runs leave the mark.
sub nap ($session, $note, @arguments) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $session->sql('INSERT INTO nap DEFAULT VALUES');
    my $job = submit($session, mark($note) . '; SELECT pg_sleep(600) FROM nap', @arguments);
    $session->backends("$NAP AND pid = (SELECT pid FROM repl.jobs WHERE job = $job)",
        1, "$note: the job is running");
    $session->sql('DELETE FROM nap');
    return $job;
}

sub configure ($session, $setting, $value) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    $session->sql("ALTER SYSTEM SET $setting = '$value'; SELECT pg_reload_conf()");
    return $session->eventually("SHOW $setting", $value, "$setting = '$value'");
}

sub clear_jobs ($session) { return $session->sql('SELECT repl.remove_job(job) FROM repl.jobs'); }

# How many statements the session's server received while $action ran.
sub statements_during ($session, $action) {
    my $log    = $session->node->logfile;
    my $offset = -s $log;
    $action->();
    return scalar(() = slurp_file($log, $offset) =~ /LOG:  (?:statement|execute)/g);
}

1;
