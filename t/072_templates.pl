# Deployment templates: defining, granting, instantiating, and files.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplBranches;
use ReplFuzz qw(fuzz mutate_text);
use ReplJobs;
use ReplMasters;
use ReplRelay;
use ReplTest;
use ReplView;
use Test::More;

seed();
my ($hq, $site) = database_sites([qw(hq site)], conf => [$PRELOAD]);
$site->sql(q{SELECT repl.drop_link('hq')});
link_to($site, 'hq', $hq);
my $relay = ReplRelay->new($hq)->carry($site, 'hq');

$hq->sql(
    q{CREATE SCHEMA sales; SET search_path = sales;
      CREATE TABLE customer (id int PRIMARY KEY, region text, since date, tags int[]);
      CREATE TABLE visit (id int PRIMARY KEY, customer int, note text);
      INSERT INTO customer SELECT g, (ARRAY['west', 'east', 'o''hara', 'süd'])[g % 4 + 1], date '2020-01-01' + g, ARRAY[g, 1, 2] FROM generate_series(1, 40) g;
      INSERT INTO visit SELECT g, g % 40 + 1, md5(g::text) FROM generate_series(1, 8000) g;
      GRANT USAGE ON SCHEMA sales TO peer; GRANT ALL ON customer, visit TO peer;
      SELECT repl.create_master_group('shop', 'customer, visit');
      SELECT repl.create_template(' Field ', '1 day', '{"Since": "2020-01-05"}');
      SELECT repl.add_template_mview('field', 'app."Customers"',
          E'select * FROM customer -- not :this\r\n WHERE region=:Region AND since > :since AND region <> '':that'' AND tags[2:id] IS NOT NULL;', 'FAST', true);
      SELECT repl.add_template_mview('field', 'visits',
          'SELECT * FROM visit WHERE customer IN (SELECT id FROM customer WHERE region = :region)', 'fast', updatable => true);
      SELECT repl.add_template_mview('field', 'totals', 'SELECT region, count(*) FROM customer WHERE id = ANY (:ids) GROUP BY 1');
      SELECT repl.add_template_index('field', 'create index on visits (customer) WHERE note IS NOT NULL;')}
);

sub views_at ($session, $region) {
    my %queries = (
        'app."Customers"' => "SELECT * FROM customer WHERE region = $region AND since > '2020-01-05'",
        visits => "SELECT * FROM visit WHERE customer IN (SELECT id FROM customer WHERE region = $region)",
        totals => 'SELECT region, count(*) FROM customer WHERE id IN (1, 2) GROUP BY 1'
    );
    return map { ReplView->new(site => $session, master => $hq, name => $_, query => $queries{$_}) } sort keys %queries;
}

sub instantiate ($params) {
    return sprintf q{SELECT count(*) FROM repl.instantiate('hq', 'field', %s)}, literal($params);
}

# Tries it out, and returns the regions that the site gets.
sub regions ($params) {
    return join '', $site->attempt('BEGIN;' . instantiate($params) . q{; SELECT DISTINCT region FROM app."Customers"; ROLLBACK});
}

subtest 'defining' => sub {
    $hq->gives('SELECT name, schedule, parameters FROM repl.templates', 'field|1 day|{ids,region,since}', 'the parameters are found');
    my %faults = (
        q{create_template('field')}                            => 42710,
        q{create_template('x', 'now and then')}                => '22023|22007|42',
        q{create_template('x', defaults => '[]')}              => 22023,
        q{add_template_mview('none', 'v', 'SELECT 1')}         => 42704,
        q{add_template_mview('field', 'visits', 'SELECT 1')}   => 42710,
        q{add_template_mview('field', 'v', 'SELECT 1 a, 2 a')} => 42701,
        q{add_template_mview('field', 'v', 'SELECT $1')}       => '42P02',
        q{add_template_mview('field', 'v', 'TABLE visit@hq')}  => '42P17',
        q{add_template_mview('field', 'v', 'TABLE :name')}     => 42601,
        q{add_template_mview('field', 'v', 'DELETE FROM visit')} => '42P17',
        q{add_template_mview('field', 'v', 'SELECT note FROM visit', updatable => true)} => 55000,
        q{add_template_index('field', 'DROP TABLE visits')}    => '42P17',
        q{add_template_index('field', 'CREATE INDEX ON visits (id); SELECT')} => '42P17',
        q{add_template_index('field', 'CREATE INDEX ON other (id)')}   => '42P01',
        q{add_template_index('field', 'CREATE INDEX ON visits (nil)')} => 42703,
        q{grant_template('field', 'peer', '{"regoin": "west"}')}       => '42P02',
        q{remove_template_mview('field', 'v')}                 => '42P01'
    );
    $hq->fails("SELECT repl.$_", qr/(?:$faults{$_})/, $_) for sort keys %faults;

    $hq->another->sql(q{CREATE ROLE stranger; SELECT repl.grant_access('stranger', 'user')});
    my $stranger = $hq->another(role => 'stranger');
    $stranger->fails("SELECT repl.$_", qr/42501/, "a stranger's $_")
      for q{drop_template('field')}, q{grant_template('field', 'stranger')}, q{export_template('field', 'x')},
      q{export_template('field', 'x', link_user => 'keeper')};
    $stranger->gives('TABLE repl.templates; TABLE repl.template_mviews', '', 'nor does it see the template');
};

subtest 'grants' => sub {
    like(regions('{"region": "west", "ids": []}'), qr/42501.*may not instantiate/, 'one is needed');
    $hq->sql(
        q{SELECT repl.grant_template('field', 'Peer', '{"region": "west", "ids": [[1], [3]]}'),
                 repl.grant_template('field', 'peer', '{"region": ["east", "o''hara"], "ids": [1, 2]}')}
    );
    is(regions('{"ids": [3]}'),                      "3\nwest",   'a single value is the default');
    is(regions(q({"REGION": "o'hara", "ids": [1, 2]})), "3\no'hara", 'one of several is chosen');
    like(regions($_), qr/42501/, "not $_") for '{"region": "east", "ids": [3]}', '{"region": "süd", "ids": [1]}',
      '{"region": null, "ids": [1]}', '{"region": ["west"], "ids": [1]}', '{"ids": "{4}"}', '{"ids": []}';
    like(
        join('', $hq->attempt(
            q{BEGIN; SELECT repl.remove_template_mview('field', 'totals'); SET SESSION AUTHORIZATION peer;
              SELECT repl.describe_template('field', '{}'); ROLLBACK})),
        qr/may not instantiate/, 'nor anything, once a parameter has gone');
    like(regions('{"region": "west"}'), qr/42P02.*"ids".*no value/, 'each parameter needs a value');
    like(regions('{"ids": [], "other": 1}'), qr/42P02.*no parameter "other"/, 'and each value a parameter');

    $hq->sql(q{SELECT repl.revoke_template('field', 'peer')});
    like(regions('{"ids": []}'), qr/42501/, 'they can be revoked');
    $hq->sql(q{SELECT repl.grant_template('field', 'public')});
    is(regions(q({"region": "x' OR 'a' = 'a", "ids": []})), 3, 'a value stays a value');
    like(regions('{"region": "west", "ids": [], "since": "now() - 1"}'), qr/22007/, 'of its place\'s type');
    $hq->eventually('SELECT count(*) FROM repl.sites', 0, 'a site that is rolled back is not listed');
};

subtest 'instantiating' => sub {
    $site->gives(instantiate('{"region": "west", "ids": [1, 2]}'), 3, 'one call');
    my @views = views_at($site, q{'west'});
    $_->equal_ok('is filled') for @views;
    $site->gives(
        q{SELECT name, mviews, schedule FROM repl.refresh_groups; SELECT count(*) FROM pg_indexes WHERE tablename = 'visits';
          SELECT DISTINCT template FROM repl.mviews},
        qq[field|{"app.\\"Customers\\"",visits,totals}|1 day\n2\nfield], 'with the group, schedule and index');
    $site->fails(instantiate('{"region": "west", "ids": []}'), qr/42P07/, 'but only once');

    my $before = $hq->sql('SELECT last_sync FROM repl.sites');
    $site->sql(q{UPDATE visits SET note = 'edited' WHERE id = 3});
    $hq->sql(q{UPDATE customer SET region = 'west' WHERE id IN (1, 9)});
    is(sync(@views), "fast|0\nfast|0\nfast|0", 'its refresh is fast');
    $_->equal_ok('and right') for @views;
    $hq->gives('SELECT note FROM visit WHERE id = 3', 'edited', 'edits arrive');
    $hq->gives("SELECT site, owner, templates, mviews, updatable_mviews, last_sync > '$before' FROM repl.sites", 'site|peer|{field}|3|2|t', 'the master lists it');

    $site->sql(q{SELECT repl.alter_mview('totals', query => 'SELECT count(*) FROM customer@hq WHERE region = :region')});
    $site->gives(q{TABLE totals; SELECT params->>'region' FROM repl.mviews WHERE mview = 'totals'::regclass}, "12\nwest", 'a new query can use the values');
    $site->fails(q{SELECT repl.alter_mview('totals', query => 'SELECT :other FROM customer@hq')}, qr/42P02/, 'but no others');

    $hq->sql(q{SELECT repl.drop_site('site')});
    $hq->gives('TABLE repl.sites; TABLE repl.log_readers', '', 'until it is dropped');
    $hq->fails(q{SELECT repl.drop_site('site')}, qr/42704/, 'once');
};

sub export ($arguments) {
    return $hq->another->sql(qq{SELECT repl.export_template('field', 'laptop', '{"region": "süd", "ids": [1, 2]}', link_user => 'peer' $arguments)}) . "\n";
}

# Returns psql's messages.
sub load ($session, $script) {
    my (undef, undef, $messages) = $session->node->psql($session->db, "SET ROLE keeper;\n$script", on_error_stop => 0);
    return $messages;
}

sub new_site ($name, $clauses = '') {
    my $session = make_site(install(database($hq->another, $name, $clauses)), $name);
    link_to($session, 'hq', $hq);
    $relay->carry($session, 'hq');
    return $session;
}

subtest 'a file' => sub {
    my $laptop = new_site('laptop');
    my $script = export('');
    $hq->gives('SELECT site, mviews FROM repl.sites', 'laptop|3', 'lists its site');
    $relay->outage;

    my @lines = split /^/, $script;
    like(load($laptop, join '', @lines[ 0 .. 4, 6 .. $#lines ]), qr/piece 5 .* missing/, 'a missing line is noticed');
    like(load($laptop, $script =~ s/(VALUES \(6, [^']*'.{40})(.)/$1 . ($2 eq 'A' ? 'B' : 'A')/er), qr/piece 6 .* damaged/, 'and a changed one');
    load($laptop, join '', @lines[ 0 .. 6 ]);
    $laptop->gives('TABLE repl.mviews', '', 'they leave nothing, and nor does half a file');

    is(load($laptop, $script =~ s/\n/\r\n/gr), '', 'it loads without a connection');
    my @views = views_at($laptop, q{'süd'});
    $_->equal_ok('is filled') for @views;
    $laptop->sql(q{UPDATE visits SET note = 'offline' WHERE id = 2});
    $hq->sql(q{UPDATE customer SET region = 'süd' WHERE id = 2; DELETE FROM visit WHERE id % 7 = 0; SELECT repl.purge_log()});
    $relay->release;
    is(sync(@views), "fast|0\nfast|0\nfast|0", 'the first refresh is fast');
    $_->equal_ok('and right') for @views;
    $hq->gives('SELECT note FROM visit WHERE id = 2', 'offline', 'with the edits');
    $hq->eventually(q{SELECT count(*) FROM repl.log_readers WHERE reader LIKE 'file%'}, 0, 'the file holds the logs no longer');
    $hq->gives('SELECT site, mviews FROM repl.sites', 'laptop|3', 'and the site is listed once');
};

subtest 'a file for another encoding' => sub {
    my $latin = new_site('latin', q{TEMPLATE template0 ENCODING 'LATIN1'});
    like(load($latin, export('')), qr/encoding => 'LATIN1'/, 'must be made for it');
    is(load($latin, export(q{, encoding => 'latin1'})), '', 'and then loads');
    my @views = views_at($latin, q{'süd'});
    $latin->sql(q{UPDATE visits SET note = 'übel' WHERE id = 6});
    is(sync(@views), "fast|0\nfast|0\nfast|0", 'and refreshes');
    $_->equal_ok('rightly') for @views;
};

subtest 'a file under row security' => sub {
    $hq->sql('ALTER TABLE visit ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON visit USING (note = session_user)');
    $hq->another->fails(q{SELECT repl.export_template('field', 'x', '{"region": "", "ids": []}', link_user => 'peer')},
        qr/55000.*depends on the session/, 'is not made from another session\'s rows');
};

fuzz(
    'queries', $hq, 400,
    sub {
        sprintf q{BEGIN; SELECT repl.add_template_mview('field', 'fuzz', %s); ROLLBACK},
          mutate_text(q{SELECT tags[1:id], :a::int, ARRAY[:"B", :a] FROM customer /* :c */ WHERE region = :user AND region <> ':d';});
    }
);

$hq->sql(q{SELECT repl.alter_template('field', ''), repl.remove_template_mview('field', 'totals')});
$hq->gives('SELECT schedule, parameters FROM repl.templates', '|{region,since}', 'a template can be changed');
$hq->gives(q{SELECT FROM repl.drop_template('field'); TABLE repl.template_grants}, '', 'and dropped');

done_testing;
