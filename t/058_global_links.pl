# Global names, and links that a service file defines.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use PostgreSQL::Test::Utils;
use ReplSynonyms;
use ReplTest;
use Test::More;

my $dir = PostgreSQL::Test::Utils::tempdir;
local $ENV{PGSERVICEFILE} = write_file("$dir/pg_service.conf", '');
my ($hq, $branch) = two_sites();
my $depot = install(database($hq, 'depot'));
for my $site ([ $hq, 'hq' ], [ $depot, 'depot.example.com' ]) {
    my ($session, $name) = @$site;
    $session->sql(
        "CREATE TABLE t (id int PRIMARY KEY, s text); INSERT INTO t VALUES (1, '$name'); CREATE FUNCTION f() RETURNS text RETURN '$name';
         SELECT repl.set_site_name('$name'), repl.create_log('t')"
    );
}

subtest 'global names' => sub {
    link_to($branch, $_, $depot) for qw(Depot.Example.COM depot);
    synonym($branch, @$_)
      for [qw(good t@depot.example.com)], [qw(bad t@depot)], [qw(bad_f f@depot)];
    my $view = mview($branch, $depot, 'v', 'TABLE t@depot', q{'fast'});

    $branch->sql('SET repl.global_names = on');
    $branch->gives('SELECT s FROM good', 'depot.example.com', 'a link that is named as its site');
    $branch->gives(execute_sql('UPDATE t@hq SET id = 1'), 1,  '... can be written');
    $branch->fails($_, qr/08001.*depot\.example\.com/, "another name: $_")
      for 'TABLE bad', 'DELETE FROM bad', 'INSERT INTO bad SELECT 2 WHERE random() < 2',
      'TRUNCATE bad',   'ANALYZE bad',
      'SELECT bad_f()', q{SELECT repl.exec('depot', 'DELETE FROM t')},
      q{SELECT * FROM repl.query('depot', 'SELECT 1') r (i int)}, execute_sql('TABLE t@depot'),
      q{SELECT repl.create_synonym('s', 't@depot')},
      'IMPORT FOREIGN SCHEMA public FROM SERVER depot INTO public',
      $view->refresh_sql('fast');
    $branch->fails(
        'BEGIN; SAVEPOINT s; SELECT FROM bad ; ROLLBACK TO s; DELETE FROM bad; COMMIT',
        qr/08001.*ERROR:  08001/s,
        'a second try in one transaction'
    );
    $depot->gives('SELECT count(*) FROM t', 1, 'nothing was written');

    $depot->sql(q{SELECT repl.set_site_name('depot')});
    $branch->fails('TABLE good', qr/08001/, 'an open link notices that its site is renamed');
    $view->fast_ok('... and the other link works');

    my $bare = install(database($hq, 'bare'), bare => 1);
    link_to($branch, 'bare', $bare);
    $branch->fails(
        q{SELECT repl.exec('bare', 'SELECT')},
        qr/bare/,
        'a database without the extension has no name'
    );
    $bare->sql('CREATE TABLE t (id serial); GRANT ALL ON t_id_seq TO peer');
    $branch->sql('RESET repl.global_names');
    $branch->gives('SELECT count(*) FROM good', 1, 'with the setting off, any name will do');
    $branch->gives(execute_sql('INSERT INTO t@bare SELECT FROM good'),
        1, '... and no extension is needed');
};

sub define_service ($master, @lines) {
    my $node = $master->node;
    return write_file(
        $ENV{PGSERVICEFILE}, join "\n", '[central]',
        'host=' . $node->host,
        'port=' . $node->port,
        'dbname=' . $master->db,
        @lines, ''
    );
}

subtest services => sub {
    define_service($hq, 'user=peer', "password=$PASSWORD");
    $branch->sql(q{SELECT repl.create_link('central', 'service=central', public => true)});
    synonym($branch, $_, "$_\@central") for qw(t f);
    $branch->gives('SELECT s, f() FROM t', 'hq|hq', 'the service file says where and who');
    $branch->gives(
        'CREATE TABLE near (id int); BEGIN; INSERT INTO near VALUES (2); INSERT INTO t TABLE near; COMMIT',
        '',
        'a transaction writes at both sites'
    );
    $hq->gives('SELECT count(*) FROM t', 2, '... and commits');

    $branch->sql('CREATE ROLE alice; GRANT SELECT ON t TO alice');
    my $alice = $branch->another(role => 'alice');
    $alice->fails('TABLE t', qr/2F003/, q{a plain role cannot borrow the file's password});
    $alice->sql("SELECT repl.set_link_user('central', 'peer', '$PASSWORD')");
    $alice->gives('SELECT count(*) FROM t', 2, '... but can give one');

    define_service($depot, 'user=peer', "password=$PASSWORD");
    $branch->gives(q{SELECT FROM repl.close_link('central'); SELECT s FROM t},
        'depot.example.com', 'the service moves');
    write_file($ENV{PGSERVICEFILE}, '');
    $branch->fails(
        q{SELECT FROM repl.close_link('central'); TABLE t},
        qr/08001.*central/,
        'the service is gone'
    );
};

done_testing();
