# The tables that workloads use, changes to them, and the check of a copy.
package Bench::Data;

use v5.26;
use warnings;
use experimental qw(signatures);

use Bench::Server;
use Exporter qw(import);
use File::Temp;

our @EXPORT_OK = qw(
  ROWS_PER_SCALE PGBENCH_TABLES load_pgbench run_pgbench run_pgbench_for pipeline_pgbench
  update_accounts insert_accounts load_items insert_items run_script check_rows check_copy
);

use constant ROWS_PER_SCALE => 100_000;
use constant PGBENCH_TABLES => map { "pgbench_$_" } qw(accounts branches tellers history);

my $CLIENTS = 4;

sub load_pgbench ($db, $rows) {
    Bench::Server::output_of(qw(pgbench -i -q -s), $rows / ROWS_PER_SCALE, $db->client_conninfo);
    $db->query('ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY');
    return;
}

sub _pgbench ($db, @options) {
    my $output =
      Bench::Server::output_of(qw(pgbench -n -M prepared -j 2 -c), $CLIENTS, @options, $db->client_conninfo);
    return $output =~ /^tps = ([\d.]+)/m ? $1 : die "pgbench printed no rate:\n$output\n";
}

# These return transactions per second.
sub run_pgbench ($db, $transactions, $seed, @options) {
    return _pgbench($db, '-t', $transactions / $CLIENTS, "--random-seed=$seed", @options);
}

# The same transactions, for a backlog that is built in a third of the time.
sub pipeline_pgbench ($db, $transactions, $seed) {
    my $scale = $db->query('SELECT count(*) FROM pgbench_branches');
    return run_pgbench($db, $transactions, $seed, qw(-f bench/pgbench.sql -s), $scale);
}

sub run_pgbench_for ($db, $seconds, @options) {
    return _pgbench($db, '-T', $seconds, @options);
}

# Changes every nth account, other ones in each run.  Returns seconds.
sub update_accounts ($db, $nth, $run) {
    return $db->seconds(
        "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid % $nth = $run % $nth");
}

# Returns seconds.
sub insert_accounts ($db, $rows) {
    my $top = $db->query('SELECT max(aid) FROM pgbench_accounts');
    return $db->seconds(
        "INSERT INTO pgbench_accounts SELECT $top + n, 1, 0, '' FROM generate_series(1, $rows) n");
}

# Items are as wide as accounts.  A shape gives another key or more columns, as
# expressions of the row's number n; equal arguments give equal rows.
sub _items ($from, $to, %shape) {
    my $columns = join ', ', ($shape{key} // 'n') . ' AS id', 'n', '0 AS amount',
      q{''::char(84) AS filler}, @{ $shape{columns} // [] };
    return "SELECT $columns FROM (SELECT generate_series($from, $to) AS n) numbers";
}

sub load_items ($db, $table, $rows, %shape) {
    my $items = _items(1, $rows, %shape);
    $db->query(<<~"SQL");
        CREATE TABLE $table AS $items;
        ALTER TABLE $table ADD PRIMARY KEY (id);
        VACUUM ANALYZE $table
        SQL
    return;
}

# Returns the statement that adds the items with these numbers.
sub insert_items ($table, $from, $to, %shape) {
    return "INSERT INTO $table " . _items($from, $to, %shape);
}

# Has one pgbench client repeat a script for a second, with :id a random key of
# this many items.  Returns the mean seconds of a transaction, and their number.
sub run_script ($db, $script, $items, $seed, $protocol = 'prepared') {
    my $file = File::Temp->new;
    print {$file} "\\set id random(1, $items)\n$script\n";
    close $file or die "$file: $!\n";

    my $output = Bench::Server::output_of(qw(pgbench -n -T 1 -M), $protocol, '-f', $file,
        "--random-seed=$seed", $db->client_conninfo);
    my ($count, $rate) = $output =~ /actually processed: (\d+).*^tps = ([\d.]+)/ms
      or die "pgbench printed no rate:\n$output\n";
    return (1 / $rate, $count);
}

sub check_rows ($db, $query, $wanted) {
    my $found = $db->query($query);
    die "$query gave $found, not $wanted\n" if $found ne $wanted;
    return;
}

# Dies unless two FROM items hold the same rows.  A record's hash is linear in
# its columns', so it is hashed again before the sum.
sub check_copy ($source_db, $source, $copy_db, $copy) {
    my $digest = 'SELECT count(*), sum(hashint8extended(hash_record_extended(t, 0), 0))';
    my $wanted = $source_db->query("$digest FROM $source t");
    my $found  = $copy_db->query("$digest FROM $copy t");
    die "$copy differs from $source: rows|checksum are $found, not $wanted\n" if $found ne $wanted;
    return;
}

1;
