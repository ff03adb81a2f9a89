# Odd names, and the ways of writing name@link.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplTest;
use Test::More;

my ($hq, $branch) = two_sites();
$hq->sql(
    q{CREATE TABLE t (id int PRIMARY KEY, mail text); INSERT INTO t VALUES (-1, 'a@hq'), (2, 't@hq'), (3, NULL);
      SELECT repl.create_log('t')}
);
link_to($branch, 'hq.example.com', $hq);

my $all = 'SELECT * FROM t';
for my $case (
    [ 'select * from T@HQ',                                                       $all ],
    [ 'SELECT * FROM "public"."t"@"hq"',                                          $all ],
    [ " \tSELECT *\r\nFROM public . t \@ hq ;\r\n",                               $all ],
    [ "/* u\@x /* nested */ */ SELECT * FROM t/**/\@hq -- u\@x",                  $all ],
    [ "SELECT * FROM t\@hq; -- done\r\n",                                         $all ],
    [ 'SELECT * FROM t@hq.example.com',                                           $all ],
    [ 'SELECT x.* FROM t@HQ.Example.COM x',                                       $all ],
    [ 'SELECT * FROM t@"hq.example.com"',                                         $all ],
    [ 'SELECT * FROM U&"\0074"@hq',                                               $all ],
    [ '(SELECT t.id, public.t.mail FROM ONLY public.t@hq)',                       $all ],
    [ 'SELECT * FROM t@hq x (a, b)',                                              $all ],
    [ q{SELECT id AS "t@x" FROM t@hq WHERE mail IN ('t@hq', $q$u@x$q$, E'\'@x')}, 'SELECT 2' ],
    [
        'SELECT @id AS a, @ id AS b FROM t@hq WHERE ARRAY[id]@>ARRAY[id]',
        'SELECT abs(id), abs(id) FROM t'
    ],
    [ q{SELECT 'żółć' AS ż, id FROM t@hq}, q{SELECT 'żółć', id FROM t} ]
  )
{
    my ($query, $truth) = @$case;
    my $view = mview($branch, $hq, 'v', $query, q{'fast'})->with(query => $truth);
    $hq->sql('UPDATE t SET id = id + 1 WHERE id > 2');
    $view->fast_ok($query =~ s/\s+/ /gr);
    $branch->sql('DROP TABLE v');
}
for my $query (
    'SELECT * FROM t@',
    'SELECT * FROM @hq',
    'SELECT * FROM t@hq@hq',
    'SELECT * FROM t@hq.',
    'SELECT * FROM t@"hq',
    'SELECT * FROM t@hq; DELETE FROM t@hq',
    'DELETE FROM t@hq',
    'SELECT * INTO u FROM t@hq'
  )
{
    $branch->fails(sprintf(q{SELECT repl.create_mview('v', %s)}, literal($query)),
        qr/42601|42P17/, "refused: $query");
}

my $odd   = q{a 'b' "c" = d\e, f@g.h; $1 %s ż};
my $name  = '"' . $odd  =~ s/"/""/gr . '"';
my $value = q{'} . $odd =~ s/(['\\])/\\$1/gr . q{'};
my ($master, $site) = map { install(database($_, $odd)) } $hq, $branch;
$master->sql(
    "CREATE ROLE $name LOGIN PASSWORD @{[ literal($odd) ]}; SELECT repl.grant_access(@{[ literal($name) ]}, 'peer');
     CREATE SCHEMA $name AUTHORIZATION $name CREATE TABLE $name ($name text PRIMARY KEY, \"select\" int);
     SELECT repl.create_log(@{[ literal(qq{$name.$name}) ]})"
);
$site->sql(
    "CREATE ROLE $name; CREATE SCHEMA $name AUTHORIZATION $name;
     SELECT repl.grant_access(@{[ literal($name) ]}, 'user'), repl.set_site_name(@{[ literal($name) ]})"
);
my $user = $site->another(role => $name);
link_to($user, $name, $master, "user=$value password=$value");
$user->gives(
    sprintf(
        q{SELECT * FROM repl.query(%s, 'SELECT current_user, current_database()') r (a name, b name)},
        literal($name)),
    "$odd|$odd",
    'database, link, role and password'
);

my @views = (
    mview($user, $master, "$name.$name", "SELECT * FROM $name.$name\@$name")
      ->with(query => "TABLE $name.$name"),
    mview($master, $master, "public.$name", "SELECT * FROM $name.$name")
      ->with(query => "TABLE $name.$name")
);
for my $change (
    "INSERT INTO $name.$name VALUES ('x', 1), ('y', 2)",
    "UPDATE $name.$name SET $name = $name || 'z'"
  )
{
    $master->sql($change);
    $_->fast_ok('schema, table and column') for @views;
}
$_->complete_ok('schema, table and column') for @views;
confirmed($master);
$user->gives(sprintf('SELECT count(*) FROM repl.compare(%s)', literal("$name.$name")), 0,
    'compare');

done_testing();
