-- Defining links.  Nothing here connects.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE VIEW links AS SELECT link, public, conninfo, fixed_user, remote_user, is_open FROM repl.links ORDER BY link COLLATE "C";

SELECT repl.create_link('Fixed', 'host=/nowhere dbname=shop user=branch password=secret');
SELECT repl.create_link('hq.example.com', E' host = /nowhere\r\n\tdbname=''a \\''b'' ', public => true);
SELECT repl.create_link('"Uri"', 'postgresql://some%20one:secret@%2Fnowhere:6000/shop?sslmode=require');
SELECT repl.create_link('central', 'service=hq');
TABLE links;

-- NULL keeps a setting
SELECT repl.alter_link('FIXED', public => true);
SELECT repl.alter_link('hq.example.com', 'host=/elsewhere user=u password=p');
SELECT repl.alter_link('"Uri"', 'host=/nowhere');
SELECT repl.set_link_user('central', 'me', 'secret');
TABLE links;

BEGIN;
SELECT repl.drop_link('fixed'), repl.create_link('brief', 'host=/nowhere');
ROLLBACK;
SELECT repl.close_link('central'), repl.drop_link('central'), repl.drop_link('"Uri"');
ALTER SERVER fixed RENAME TO renamed;
SELECT link FROM links;

SELECT call, attempt('SELECT repl.' || call) FROM (VALUES
    ($$create_link('renamed', '')$$),
    ($$create_link('', '')$$),
    ($$create_link('a b', '')$$),
    ($$create_link('a..b', '')$$),
    ($$create_link(NULL, '')$$),
    ($$create_link('x', NULL)$$),
    ($$create_link('x', 'nonsense')$$),
    ($$create_link('x', 'colour=red')$$),
    ($$create_link('x', 'replication=database')$$),
    ($$alter_link('missing', '')$$),
    ($$drop_link('missing')$$),
    ($$close_link('missing')$$),
    ($$set_link_user('missing', 'u', 'p')$$),
    ($$exec('missing', 'SELECT')$$),
    ($$exec(NULL, 'SELECT')$$),
    ($$exec('renamed', NULL)$$)) c (call);

-- a password has no place among the options that everyone can read
ALTER SERVER renamed OPTIONS (ADD password 'secret');

-- other wrappers' servers are not links
CREATE FOREIGN DATA WRAPPER regress_other;
CREATE SERVER other FOREIGN DATA WRAPPER regress_other;
SELECT repl.drop_link('other');
DROP FOREIGN DATA WRAPPER regress_other CASCADE;

-- a plain user cannot name the server's files, nor manage others' links
CREATE ROLE regress_repl_user;
SELECT repl.grant_access('regress_repl_user', 'user');
SET SESSION AUTHORIZATION regress_repl_user;
SELECT option, attempt(format($$SELECT repl.create_link('mine', 'host=/nowhere user=u password=p %s=x')$$, option))
FROM unnest('{passfile, sslkey, sslcert}'::text[]) option;
SELECT repl.create_link('mine', 'host=/nowhere user=u password=p');
SELECT repl.alter_link('mine', 'host=/nowhere passfile=x');
ALTER SERVER mine OPTIONS (ADD passfile 'x');
SELECT repl.alter_link('renamed', public => false);
SELECT repl.drop_link('renamed');
SELECT repl.drop_link('mine');

\i :srcdir/sql/include/teardown.sql
