-- Usage: psql [-v lineitems=N] -f bench/tpch/load.sql
--
-- Fills an empty database with tables and queries shaped like TPC-H's.  The
-- data is our own, so results are not comparable with TPC-H results.

\set ON_ERROR_STOP on
\if :{?lineitems}
\else
    \set lineitems 600000
\endif

\ir schema.sql
\ir generator.sql

CALL gen.populate();

\ir indexes.sql
VACUUM (FREEZE, ANALYZE) region, nation, supplier, customer, part, partsupp, orders, lineitem;

\ir queries.sql
\ir changes.sql
