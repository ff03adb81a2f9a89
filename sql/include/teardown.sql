\set ECHO none
-- Ends a test: removes its objects, and its roles, whose names start with regress_repl_.
RESET SESSION AUTHORIZATION;
DROP SCHEMA test CASCADE;
DROP EXTENSION IF EXISTS repl CASCADE;
DROP SCHEMA repl;
SELECT format('DROP OWNED BY %I', rolname), format('DROP ROLE %I', rolname)
FROM pg_roles WHERE starts_with(rolname, 'regress_repl_') \gexec
