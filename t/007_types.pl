# Every kind of value survives, whatever the settings and encodings.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use ReplTypes qw($TYPE_SCHEMA $TYPE_COLUMNS @COLUMN_NAMES @HOSTILE $SET_HOSTILE typed_row);
use Test::More;

my %other_encoding = (UTF8 => 'KOI8R', LATIN1 => 'UTF8');

my ($hq, $branch) = two_sites();
$hq->sql(join '', map { "ALTER ROLE peer SET $_;" } @HOSTILE, 'standard_conforming_strings = off');

for my $encodings ([qw(UTF8 UTF8)], [qw(LATIN1 UTF8)], [qw(UTF8 LATIN1)]) {
    my $db     = join '_', @$encodings;
    my $master = install(database($hq,     $db, "TEMPLATE template0 ENCODING $encodings->[0]"));
    my $site   = install(database($branch, $db, "TEMPLATE template0 ENCODING $encodings->[1]"));
    link_to($site, 'hq', $master);
    $master->sql("ALTER ROLE peer SET client_encoding = $other_encoding{$encodings->[0]}");

    # The two ends differ in OIDs and attribute numbers.
    $site->sql(
        'CREATE TYPE padding AS ENUM ();' . $TYPE_SCHEMA =~ s/gone int, (.*)\)/$1, gone int)/r);
    $master->sql(
        "$TYPE_SCHEMA; CREATE TABLE keyed (id int PRIMARY KEY, $TYPE_COLUMNS); CREATE TABLE keyless (LIKE keyed);
         CREATE TABLE source (LIKE keyed); SELECT repl.create_log('keyed'), repl.create_log('keyless');"
          . join '', map { "INSERT INTO source VALUES ($_, @{[ typed_row($_) ]});" } 0 .. 6
    );
    $master->sql("INSERT INTO $_ SELECT * FROM source WHERE id < 3") for qw(keyed keyless);
    my @views = map { both_mviews($master, $site, $_, "SELECT * FROM $_\@hq") } qw(keyed keyless);
    $_->equal_ok("$db: built") for @views;

    # Writing and refreshing run under bad settings, comparing under the defaults.
    my %actor = map { $_ => $_->another } $master, $site;
    $_->sql(
        "$SET_HOSTILE SET client_encoding = " . $other_encoding{ $_->sql('SHOW server_encoding') })
      for values %actor;
    my $list = join ', ', @COLUMN_NAMES;
    for my $step (
        [ 'fast', 'INSERT INTO %s SELECT * FROM source WHERE id >= 3' ],
        [
            'fast',
            "UPDATE %s t SET ($list) = (SELECT $list FROM source s WHERE s.id = (t.id + 1) %% 7)"
        ],
        [ 'fast', 'UPDATE %s SET id = id + 10' ],
        [
            'complete',
            "UPDATE %s t SET ($list) = (SELECT $list FROM source s WHERE s.id = t.id %% 7) WHERE id > 12"
        ],
        [ 'fast', 'DELETE FROM %s WHERE id %% 2 = 0' ]
      )
    {
        my ($method, $change) = @$step;
        $actor{$master}->sql(sprintf $change, $_) for qw(keyed keyless);
        for my $view (@views) {
            $actor{ $view->{site} }
              ->gives($view->refresh_sql($method), $method, "$view->{name}: $method");
            $view->equal_ok("$db: " . substr $change, 0, 20);
        }
    }
    for my $view (@views) {
        $actor{ $view->{site} }
          ->gives($view->refresh_sql('complete', 'inserted + updated + deleted'),
            0, "$view->{name}: equal rows are not rewritten");
    }

    $actor{$site}->sql(
        "CREATE TABLE fetched AS SELECT * FROM repl.query('hq', 'TABLE public.source') r (id int, $TYPE_COLUMNS)"
    );
    $views[1]->with(name => 'fetched', query => 'TABLE source')->equal_ok("$db: query results");
    my $parameters = join ', ', map { "\$$_" } 1 .. @COLUMN_NAMES + 1;
    $master->sql('CREATE TABLE sent (LIKE source)');
    $actor{$site}->sql(
        "SELECT repl.exec('hq', 'INSERT INTO public.sent VALUES ($parameters)', id, $list) FROM fetched"
    );
    $views[0]->with(name => 'sent', query => 'TABLE source')->equal_ok("$db: exec parameters");

    next unless $encodings->[1] eq 'LATIN1';
    $master->sql(q{INSERT INTO keyed (id, c8) VALUES (99, '漢')});
    $site->fails($views[1]->refresh_sql('fast'), qr/22P05/,
        'a character that the site cannot hold');
    $master->sql('DELETE FROM keyed WHERE id = 99');
    $views[1]->force_ok('... does not block the view once it is gone');
}

$hq->sql(
    q{CREATE TYPE only_here AS ENUM ('a'); CREATE DOMAIN code AS varchar(3);
      CREATE TABLE t (id int PRIMARY KEY, e only_here, c code, n numeric(6, 2), s text COLLATE "POSIX")}
);
$branch->fails(
    q{SELECT repl.create_mview('v', 'SELECT * FROM t@hq')},
    qr/42704.*only_here/s,
    'a type that the site lacks'
);
mview($branch, $hq, 'v', 'SELECT c, n, e::text FROM t@hq');
$branch->gives(
    q{SELECT string_agg(format_type(atttypid, atttypmod), ', ' ORDER BY attnum) FROM pg_attribute
      WHERE attrelid = 'v'::regclass AND attnum > 0},
    'character varying(3), numeric(6,2), text',
    'domains arrive as their base type, and modifiers are kept'
);

done_testing();
