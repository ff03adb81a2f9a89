-- Two changes of 0.1%: CALL change_orders() and CALL change_all().  Each call
-- changes other rows, and an update draws all of a row's values anew.

CREATE SEQUENCE gen.seed;

-- So many scattered keys of 1 to total.  The stride is prime, so batches
-- of one size share no key until all have been used.
CREATE FUNCTION gen.keys(total int, size int, batch int) RETURNS int[] IMMUTABLE
RETURN ARRAY(SELECT 1 + (batch * size + n) * 1000003::bigint % total FROM generate_series(1, size) n);

CREATE FUNCTION gen.thousandth(total int, batch int) RETURNS int[] IMMUTABLE
RETURN gen.keys(total, greatest(1, total / 1000), batch);

-- Inserts, deletes and updates equally many orders, with their line items.
CREATE PROCEDURE change_orders() LANGUAGE plpgsql AS $$
DECLARE
    seed int := nextval('gen.seed');
    size int := greatest(1, gen.orders() / 3000);
    top int := gen.orders() + size * seed;
    deleted int[] := gen.keys(gen.orders(), size, 2 * seed);
    updated int[] := gen.keys(gen.orders(), size, 2 * seed + 1);
BEGIN
    INSERT INTO orders SELECT r.* FROM generate_series(top - size + 1, top) k, gen.orders(k, seed) r;
    INSERT INTO lineitem SELECT r.* FROM generate_series(top - size + 1, top) k, gen.lineitem(k, seed) r;

    DELETE FROM lineitem WHERE l_orderkey = ANY (deleted);
    DELETE FROM orders WHERE o_orderkey = ANY (deleted);

    UPDATE orders
    SET (o_orderkey, o_custkey, o_orderstatus, o_totalprice, o_orderdate, o_orderpriority, o_clerk,
         o_shippriority, o_comment) = (SELECT * FROM gen.orders(o_orderkey, seed))
    WHERE o_orderkey = ANY (updated);

    UPDATE lineitem l
    SET (l_orderkey, l_partkey, l_suppkey, l_linenumber, l_quantity, l_extendedprice, l_discount, l_tax,
         l_returnflag, l_linestatus, l_shipdate, l_commitdate, l_receiptdate, l_shipinstruct, l_shipmode,
         l_comment) = (SELECT * FROM gen.lineitem(l.l_orderkey, seed) r WHERE r.l_linenumber = l.l_linenumber)
    WHERE l_orderkey = ANY (updated);
END
$$;

-- Also updates the other tables, but for nation and region.
CREATE PROCEDURE change_all() LANGUAGE plpgsql AS $$
DECLARE
    seed int;
BEGIN
    CALL change_orders();
    seed := currval('gen.seed');

    UPDATE supplier
    SET (s_suppkey, s_name, s_address, s_nationkey, s_phone, s_acctbal, s_comment) =
        (SELECT * FROM gen.supplier(s_suppkey, seed))
    WHERE s_suppkey = ANY (gen.thousandth(gen.suppliers(), seed));

    UPDATE customer
    SET (c_custkey, c_name, c_address, c_nationkey, c_phone, c_acctbal, c_mktsegment, c_comment) =
        (SELECT * FROM gen.customer(c_custkey, seed))
    WHERE c_custkey = ANY (gen.thousandth(gen.customers(), seed));

    UPDATE part
    SET (p_partkey, p_name, p_mfgr, p_brand, p_type, p_size, p_container, p_retailprice, p_comment) =
        (SELECT * FROM gen.part(p_partkey, seed))
    WHERE p_partkey = ANY (gen.thousandth(gen.parts(), 2 * seed));

    UPDATE partsupp ps
    SET (ps_partkey, ps_suppkey, ps_availqty, ps_supplycost, ps_comment) =
        (SELECT * FROM gen.partsupp(ps.ps_partkey, seed) r WHERE r.ps_suppkey = ps.ps_suppkey)
    WHERE ps_partkey = ANY (gen.thousandth(gen.parts(), 2 * seed + 1));
END
$$;
