# Whose code runs as which role in master groups and their queues, and who may do what.
use v5.26;
use warnings FATAL => 'all';
use experimental qw(signatures);

use FindBin;
use lib "$FindBin::RealBin/lib";

use ReplMasters;
use ReplTest;
use Test::More;

my @two   = my ($hq,      $branch)      = database_sites([qw(hq branch)]);
my @roots = my ($hq_root, $branch_root) = map { $_->another } @two;
$hq_root->sql("CREATE ROLE landlord LOGIN PASSWORD '$PASSWORD'");

# Code under test calls witness(), which notes the role that runs it.
everywhere(
    q{CREATE TABLE seen (what text, who name); GRANT ALL ON seen TO PUBLIC;
      CREATE FUNCTION witness(what text) RETURNS bool
          LANGUAGE sql AS 'INSERT INTO public.seen VALUES (what, current_user) RETURNING true'}, @roots
);

# Checks what has run since the last check.
sub witnessed ($root, $expected, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    return $root->gives(
        'WITH d AS (DELETE FROM seen RETURNING *) SELECT DISTINCT * FROM d ORDER BY 1, 2',
        $expected, $name);
}

sub drop_groups {
    return everywhere(
        q{SELECT repl.administer(name, 'drop', '{}') FROM repl.master_groups;
          SELECT repl.delete_error(NULL); DELETE FROM seen}, @roots
    );
}

# Makes the only group, "g", of a new table with the key "id" before these columns.
sub new_group ($table, $columns, @resolutions) {
    drop_groups();
    $hq->sql("CREATE TABLE $table (id int PRIMARY KEY, $columns)");
    master_group('g', $table, @two);
    $hq->sql("SELECT repl.add_resolution('$table', $_)") for @resolutions;
    return;
}

# At the branch, the link's user keeps only these privileges.
sub hand_over ($table, $privileges) {
    return $branch_root->sql(
        "ALTER TABLE $table OWNER TO landlord; GRANT $privileges ON $table TO keeper");
}

sub parks ($sqlstate, $name) {
    local $Test::Builder::Level = $Test::Builder::Level + 1;
    push_to($hq, $branch);
    return $branch_root->gives(
        'SELECT sqlstate FROM repl.deferred_errors; SELECT FROM repl.delete_error(NULL)',
        $sqlstate, $name);
}

subtest casts => sub {
    new_group('typed', 'v int');
    hand_over('typed', 'INSERT');
    everywhere(q{CREATE TYPE mood AS ENUM ('calm')}, @two);
    $branch->sql(
        q{CREATE FUNCTION mood_number(mood) RETURNS int LANGUAGE sql AS $$SELECT public.witness('cast')::int$$;
          CREATE CAST (mood AS int) WITH FUNCTION mood_number(mood) AS ASSIGNMENT}
    );
    $hq->sql(
        q{SET repl.allow_local_ddl = on; ALTER TABLE typed ALTER v TYPE mood USING 'calm';
          RESET repl.allow_local_ddl; INSERT INTO typed VALUES (1, 'calm')}
    );
    parks('42804', "a value of the peer's own type is not cast");
    witnessed($branch_root, '', "... so its code does not run as the table's owner");

    everywhere(q{CREATE DOMAIN watched AS int CHECK (public.witness('domain'))}, @two);
    $hq->sql(
        q{SET repl.allow_local_ddl = on; ALTER TABLE typed ALTER v TYPE watched[] USING '{}';
          RESET repl.allow_local_ddl; INSERT INTO typed VALUES (2, '{1}')}
    );
    parks('42804', '... nor is one that holds its domain read');
};

subtest search_path => sub {
    new_group('checked', 'v int');
    hand_over('checked', 'INSERT');
    $branch_root->sql(
        q{CREATE FUNCTION helper() RETURNS bool LANGUAGE sql AS $$SELECT public.witness('public')$$;
          CREATE FUNCTION is_fine() RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN helper(); END';
          ALTER TABLE checked ADD CHECK (is_fine())}
    );
    $branch->sql(
        q{CREATE SCHEMA mine; GRANT USAGE ON SCHEMA mine TO PUBLIC;
          CREATE FUNCTION mine.helper() RETURNS bool LANGUAGE sql AS $$SELECT public.witness('mine')$$;
          ALTER ROLE keeper IN DATABASE branch SET search_path = mine, public}
    );
    $hq->reconnect->sql('INSERT INTO checked VALUES (1, 1)');
    is(push_to($hq, $branch), '1|0', "the owner's code finds its functions");
    witnessed($branch_root, 'public|landlord', "... whatever the peer's search_path");
    $branch->sql('ALTER ROLE keeper IN DATABASE branch RESET search_path');
    $hq->reconnect;
};

subtest triggers => sub {
    new_group('triggered', 'v int');
    hand_over('triggered', 'INSERT');
    $branch_root->sql(
        q{CREATE FUNCTION tell() RETURNS trigger
              LANGUAGE plpgsql AS $$BEGIN PERFORM public.witness('trigger'); RETURN NULL; END$$;
          CREATE CONSTRAINT TRIGGER tell AFTER INSERT ON triggered INITIALLY DEFERRED
              FOR EACH ROW EXECUTE FUNCTION tell();
          ALTER TABLE triggered ENABLE ALWAYS TRIGGER tell}
    );
    $hq->sql('INSERT INTO triggered VALUES (1, 1)');
    is(push_to($hq, $branch), '1|0', 'a deferred ALWAYS trigger lets a change in');
    witnessed($branch_root, 'trigger|landlord', "... and fires as the table's owner");
};

subtest 'looking at a queue' => sub {
    drop_groups();
    $hq->sql(
        q{CREATE TYPE colour AS ENUM ('red');
          CREATE FUNCTION colour_json(colour) RETURNS json LANGUAGE sql AS 'SELECT to_json(current_user)';
          CREATE CAST (colour AS json) WITH FUNCTION colour_json(colour);
          CREATE DOMAIN counted AS int CHECK (public.witness('domain'));
          SELECT repl.defer_call('branch', 'f', 'red'::colour, '{1}'::counted[]); DELETE FROM seen}
    );
    $hq_root->gives(
        'SELECT arguments FROM repl.deferred_calls',
        '["keeper", [1]]',
        'a cast to json runs as the owner of its type'
    );
    witnessed($hq_root, 'domain|keeper', "... and so does a domain's check");

    $hq_root->sql('CREATE DOMAIN recounted AS counted');
    $hq->sql(q{SELECT repl.defer_call('branch', 'f', '{1}'::recounted[]); DELETE FROM seen});
    $hq_root->sql('SELECT arguments FROM repl.deferred_calls');
    witnessed($hq_root, 'domain|keeper', "... also beneath a superuser's domain");
    push_to($hq, $branch);
};

subtest 'defaults' => sub {
    new_group('plain', 'v int');
    everywhere(q{CREATE DOMAIN amount AS int CHECK (public.witness('default'))}, @two);
    $hq->sql(
        q{CREATE PROCEDURE with_default(x amount[] = '{1}') LANGUAGE sql AS 'SELECT 1';
          SELECT repl.add_procedure('g', 'with_default')}
    );
    witnessed($hq_root,     'default|keeper', "a procedure's defaults are read as its owner");
    witnessed($branch_root, 'default|keeper', '... at the other master too');
};

subtest 'INSERT alone' => sub {
    new_group('owned', 'v text UNIQUE', q{'latest_change'});
    hand_over('owned', 'INSERT');
    $branch_root->sql(q{INSERT INTO owned VALUES (1, 'owner')});
    $hq->sql(q{INSERT INTO owned VALUES (1, 'peer')});
    parks('42501', 'cannot overwrite a row');
    $hq->sql(q{INSERT INTO owned VALUES (2, 'owner')});
    parks('42501', '... nor delete one that has the same unique value');
    $branch_root->gives('TABLE owned', '1|owner', 'the row is as it was');
};

subtest administering => sub {
    new_group('lent', 'v text');
    hand_over('lent', 'ALL');
    everywhere(
        q{CREATE FUNCTION settle(a lent, b lent, c lent, OUT resolved bool, OUT keep lent)
              LANGUAGE sql AS 'SELECT true, b'}, @two
    );
    $hq->fails(q{SELECT repl.add_resolution('lent', 'function', function => 'settle')},
        qr/42501/, "the group's owner cannot have its function run as another table owner");
    $branch->fails(q{SELECT repl.move_definition_site('g', 'branch')},
        qr/42501/, '... nor take over there');
    $branch_root->sql('GRANT landlord TO keeper');
    $hq->sql(q{SELECT repl.add_resolution('lent', 'function', function => 'settle')});
    $branch->gives('SELECT method FROM repl.resolutions', 'function', 'a member of the owner can');
    $branch_root->sql('REVOKE landlord FROM keeper');
};

subtest 'a receiver that has been dropped' => sub {
    drop_groups();
    $branch_root->sql(
        qq{CREATE ROLE gone LOGIN PASSWORD '$PASSWORD'; SELECT repl.grant_access('gone', 'peer');
           CREATE FUNCTION guarded() RETURNS bool LANGUAGE sql RETURN witness('guarded');
           REVOKE ALL ON FUNCTION guarded FROM PUBLIC}
    );
    link_to($hq, 'brief', $branch, "user=gone password=$PASSWORD");
    $hq->sql(q{SELECT repl.defer_call('brief', 'guarded')});
    $hq->gives(q{SELECT errors FROM repl.push('brief')}, 1, 'a call that it may not make is parked');
    $branch_root->sql('DROP OWNED BY gone; DROP ROLE gone; SET client_min_messages = error');
    $branch_root->gives('SELECT repl.retry_error(); SELECT sqlstate FROM repl.deferred_errors',
        "0\n42704", '... and stays so');
    witnessed($branch_root, '', '... rather than run as the one who retries');
};

subtest 'DROP OWNED' => sub {
    $hq_root->sql("CREATE ROLE $_; SELECT repl.grant_access('$_', 'user')") for qw(former heir);
    my ($former, $heir) = map { $hq->another(role => $_) } qw(former heir);
    link_to($former, 'reused', $branch);
    $former->sql(q{SELECT repl.defer_call('reused', 'witness', 'secret')});
    $hq_root->sql('DROP OWNED BY former');
    link_to($heir, 'reused', $branch);
    $heir->gives('SELECT arguments FROM repl.deferred_calls',
        '', "a link's queued calls go with it");
    $heir->sql(q{SELECT repl.defer_call('reused', 'witness', 'own'); SELECT repl.push('reused')});
    witnessed($branch_root, 'own|peer', '... and the next link of that name pushes only its own');
};

subtest "someone else's link" => sub {
    drop_groups();
    $hq->sql(q{SELECT repl.drop_link('branch', cascade => true)});
    $hq_root->sql(
        sprintf q{SELECT repl.create_link('branch', %s, true);
                  SELECT repl.set_link_user('branch', 'landlord', '%s')},
        conninfo($branch, ''), $PASSWORD
    );
    $hq->sql(
        qq{SELECT repl.set_link_user('branch', 'keeper', '$PASSWORD');
           CREATE TABLE borrowed (id int PRIMARY KEY); SELECT repl.create_master_group('g', 'borrowed')}
    );
    $hq->fails(q{SELECT repl.add_master('g', 'branch')},
        qr/42501/, 'a group cannot use it, since pushes would connect as its owner');

    $hq_root->sql(
        sprintf q{SELECT repl.drop_link('branch', cascade => true);
                  SELECT repl.create_link('branch', %s, true)}, conninfo($branch, $KEEPER)
    );
    $hq->sql(
        q{SELECT repl.add_master('g', 'branch');
          SELECT repl.replicate_ddl('g', $$DO 'BEGIN PERFORM witness(''ddl''); END'$$)}
    );
    push_to($hq, $branch);
    witnessed($branch_root, 'ddl|keeper', '... unless it has a fixed user');

    drop_groups();
    $branch->sql(q{SELECT repl.drop_link('hq', cascade => true)});
    $branch_root->sql(sprintf q{SELECT repl.create_link('hq', %s, true)}, conninfo($hq, ''));
    $hq->fails(
        q{SELECT repl.create_master_group('g', 'borrowed'); SELECT repl.add_master('g', 'branch')},
        qr/42501/, 'the same goes for the link back'
    );
};

done_testing;
