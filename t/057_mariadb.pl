# A MariaDB master, reached through mysql_fdw.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use Carp;
use IPC::Run;
use List::Util qw(all any);
use PostgreSQL::Test::Utils;
use ReplSynonyms;
use ReplTest;
use Test::More;
use Time::HiRes qw(sleep time);

sub installed ($program) {
    return any { -x "$_/$program" } split /:/, $ENV{PATH};
}
my ($libraries) = run_command([ 'pg_config', '--pkglibdir' ]);
plan skip_all => 'mysql_fdw is not installed' unless -e "$libraries/mysql_fdw.so";
plan skip_all => 'MariaDB is not installed'   unless all { installed($_) } qw(mariadbd mariadb);

# The server has no grant tables, so it listens only on a socket in a private directory.
my $dir = PostgreSQL::Test::Utils::tempdir_short();
mkdir "$dir/data";
local $ENV{MYSQL_UNIX_PORT} = "$dir/socket";
my $mariadb = IPC::Run::start(
    [
        qw(mariadbd --no-defaults --skip-grant-tables --skip-networking --character-set-server=utf8mb4),
        qw(--innodb-log-file-size=4M --innodb-buffer-pool-size=16M --innodb-flush-log-at-trx-commit=0),
        "--datadir=$dir/data",
        "--tmpdir=$dir",
        "--socket=$dir/socket",
        "--log-error=$PostgreSQL::Test::Utils::log_path/057_mariadb_mariadbd.log"
    ]
);
END { local $? = 0; $mariadb->kill_kill if $mariadb; }

my @client = (
    qw(mariadb --no-defaults --batch --skip-column-names --default-character-set=utf8mb4),
    "--socket=$dir/socket"
);

# Returns rows as psql prints them.
sub maria ($sql) {
    my ($output, $error);
    IPC::Run::run([ @client, 'shop' ], \$sql, \$output, \$error) or croak "$sql\n$error";
    chomp $output;
    return $output =~ tr/\t/|/r =~ s/\bNULL\b//gr;
}

my ($hq, $branch) = two_sites();
my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
until (IPC::Run::run([ @client, '-e', 'CREATE DATABASE shop' ], '2>', \my $error)) {
    croak 'MariaDB did not start' if time > $deadline;
    sleep 0.05;
}

maria(
    q{CREATE TABLE sale (id int PRIMARY KEY, product int, amount decimal(8, 2), day date, note varchar(20));
      INSERT INTO sale VALUES (1, 1, 1.50, '2020-02-03', 'żółć'), (2, 2, 20, NULL, 'it''s'), (3, 1, NULL, '1999-12-31', NULL)}
);
$hq->sql(
    q{CREATE TABLE product (id int PRIMARY KEY, name text); INSERT INTO product VALUES (1, 'bolt'), (2, 'nut')}
);

# To MariaDB's client library, "localhost" means the socket that the environment names.
$branch->sql(
    q{CREATE EXTENSION mysql_fdw; CREATE SERVER maria FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host 'localhost', character_set 'utf8mb4');
      CREATE USER MAPPING FOR PUBLIC SERVER maria OPTIONS (username 'test', password '');
      CREATE FOREIGN TABLE sale (id int, product int, amount numeric(8, 2), day date, note text) SERVER maria OPTIONS (dbname 'shop');
      CREATE TABLE walk_in (product int, amount numeric); INSERT INTO walk_in VALUES (2, 100);
      SELECT repl.create_mview('sales', 'TABLE sale');
      SELECT repl.create_mview('takings', $$
          SELECT name, sum(amount) FROM (SELECT product, amount FROM sale UNION ALL TABLE walk_in) s
          JOIN product@hq p ON p.id = s.product GROUP BY name$$)}
);

sub copy_is_equal ($name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $branch->gives('SELECT * FROM sales ORDER BY id',
        maria('SELECT * FROM sale ORDER BY id'), $name);
}
copy_is_equal('a view of a MariaDB table');
$branch->gives(
    'SELECT * FROM takings ORDER BY name',
    "bolt|1.50\nnut|120.00",
    'a view of MariaDB, a link and a local table'
);

maria(
    q{DELETE FROM sale WHERE id = 2; INSERT INTO sale VALUES (4, 2, 4, '2021-01-01', ''), (5, 1, 5, NULL, NULL)}
);
$hq->sql(q{UPDATE product SET name = 'screw' WHERE id = 1});
$branch->gives(q{SELECT count(*) FROM repl.compare('sales')}, 3, 'compare sees the changes');
$branch->gives(
    q{SELECT method, inserted, updated, deleted, reason <> '' FROM repl.refresh('sales')},
    'complete|2|0|1|t',
    'a refresh is complete, and writes what differs'
);
copy_is_equal('... which makes the view equal');
$branch->gives(q{SELECT FROM repl.refresh('takings'); SELECT * FROM takings ORDER BY name},
    "nut|104.00\nscrew|6.50", 'the mixed view follows');
$branch->fails(q{SELECT repl.create_mview('v', 'TABLE sale', 'fast')},
    qr/sale/, 'a fast view is refused');

synonym($branch, 'legacy', 'sale');
$branch->gives('SELECT count(*) FROM legacy', 4, q{a synonym for another wrapper's table});

my $before = $branch->sql('SELECT * FROM sales ORDER BY id');
maria('RENAME TABLE sale TO moved');
$branch->fails(q{SELECT repl.refresh('sales')}, qr/sale/, q{the master's error fails the refresh});
$branch->gives('SELECT * FROM sales ORDER BY id', $before, '... and leaves the view as it was');

done_testing();
