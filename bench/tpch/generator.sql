-- Makes rows.  Each is a function of its key k and a seed: the first load has
-- seed 0, and another seed gives the same key other values.

CREATE SCHEMA gen;

CREATE FUNCTION gen.suppliers() RETURNS int IMMUTABLE RETURN :lineitems / 600;
CREATE FUNCTION gen.customers() RETURNS int IMMUTABLE RETURN :lineitems / 40;
CREATE FUNCTION gen.parts() RETURNS int IMMUTABLE RETURN :lineitems / 30;
CREATE FUNCTION gen.orders() RETURNS int IMMUTABLE RETURN :lineitems / 4;

-- Uniform from low to high.  Different fields, 0 to 99, are independent.
CREATE FUNCTION gen.draw(k int, seed int, field int, low int, high int) RETURNS int IMMUTABLE
RETURN low + (hashint4extended(k, seed * 100 + field) & 2147483647)::int % (high - low + 1);

CREATE FUNCTION gen.pick(k int, seed int, field int, choices text[]) RETURNS text IMMUTABLE
RETURN choices[gen.draw(k, seed, field, 1, cardinality(choices))];

CREATE FUNCTION gen.filler(k int, seed int, width int) RETURNS text IMMUTABLE
RETURN rpad('', width, to_hex(hashint4extended(k, seed)) || ' ');

CREATE FUNCTION gen.phone(k int, nation int) RETURNS text IMMUTABLE
RETURN (10 + nation)::text || '-' || lpad(k::text, 10, '5');

CREATE FUNCTION gen.balance(k int, seed int) RETURNS numeric IMMUTABLE
RETURN gen.draw(k, seed, 1, -99999, 999999) * 0.01;

CREATE FUNCTION gen.price(part int) RETURNS numeric IMMUTABLE
RETURN gen.draw(part, 0, 2, 90000, 200000) * 0.01;

-- The nth of a part's four suppliers.
CREATE FUNCTION gen.supplier_of(part int, nth int) RETURNS int IMMUTABLE
RETURN 1 + (gen.draw(part, 0, 3, 1, gen.suppliers()) + nth * (gen.suppliers() / 4)) % gen.suppliers();

CREATE FUNCTION gen.order_date(k int, seed int) RETURNS date IMMUTABLE
RETURN date '2012-01-01' + gen.draw(k, seed, 4, 0, 2405);

-- Line items are open until they are shipped, as of this day.
CREATE FUNCTION gen.today() RETURNS date IMMUTABLE RETURN date '2015-06-15';

CREATE FUNCTION gen.supplier(k int, seed int) RETURNS SETOF supplier IMMUTABLE
BEGIN ATOMIC
    SELECT k, 'supplier ' || lpad(k::text, 9, '0'), gen.filler(k, seed, 25), nation,
           gen.phone(k, nation), gen.balance(-k, seed),
           gen.filler(k, seed, 60) ||
               CASE gen.draw(k, seed, 10, 1, 200) WHEN 1 THEN ' buyers have complained' ELSE '' END
    FROM (SELECT (k + seed) % 25 AS nation) drawn;
END;

CREATE FUNCTION gen.customer(k int, seed int) RETURNS SETOF customer IMMUTABLE
BEGIN ATOMIC
    SELECT k, 'customer ' || lpad(k::text, 9, '0'), gen.filler(k, seed, 25), nation,
           gen.phone(k, nation), gen.balance(k, seed),
           gen.pick(k, seed, 20, '{farming, health, mining, retail, transport}'), gen.filler(k, seed, 70)
    FROM (SELECT gen.draw(k, seed, 21, 0, 24) AS nation) drawn;
END;

-- A name is five of 90 shades.  There are 25 brands, 150 types and 40 containers.
CREATE FUNCTION gen.part(k int, seed int) RETURNS SETOF part IMMUTABLE
BEGIN ATOMIC
    SELECT k,
           (SELECT string_agg('shade' || gen.draw(k, seed, field, 10, 99), ' ' ORDER BY field)
            FROM generate_series(30, 34) field),
           'maker ' || maker, 'brand ' || maker || gen.draw(k, seed, 35, 1, 5),
           concat_ws(' ', gen.pick(k, seed, 36, '{basic, compact, deluxe, heavy, light, sale}'),
                          gen.pick(k, seed, 37, '{cast, coated, forged, milled, rolled}'),
                          gen.pick(k, seed, 38, '{bronze, chrome, iron, lead, zinc}')),
           gen.draw(k, seed, 39, 1, 50),
           concat_ws(' ', gen.pick(k, seed, 40, '{tiny, small, medium, large, huge}'),
                          gen.pick(k, seed, 41, '{barrel, bottle, box, carton, crate, sack, tray, tube}')),
           gen.price(k), gen.filler(k, seed, 14)
    FROM (SELECT gen.draw(k, seed, 42, 1, 5) AS maker) drawn;
END;

CREATE FUNCTION gen.partsupp(k int, seed int) RETURNS SETOF partsupp IMMUTABLE
BEGIN ATOMIC
    SELECT k, gen.supplier_of(k, nth), gen.draw(4 * k + nth, seed, 50, 1, 9999),
           gen.draw(4 * k + nth, seed, 51, 100, 100000) * 0.01, gen.filler(4 * k + nth, seed, 120)
    FROM generate_series(0, 3) nth;
END;

-- The one to seven line items of order k.
CREATE FUNCTION gen.lineitem(k int, seed int) RETURNS SETOF lineitem IMMUTABLE
BEGIN ATOMIC
    SELECT k, part, gen.supplier_of(part, gen.draw(item, seed, 60, 0, 3)), line,
           quantity, quantity * gen.price(part),
           gen.draw(item, seed, 61, 0, 10) * 0.01, gen.draw(item, seed, 62, 0, 8) * 0.01,
           CASE WHEN received > gen.today() THEN 'N' ELSE gen.pick(item, seed, 63, '{A, R}') END,
           CASE WHEN shipped > gen.today() THEN 'O' ELSE 'F' END,
           shipped, gen.order_date(k, seed) + gen.draw(item, seed, 64, 30, 90), received,
           gen.pick(item, seed, 65, '{hand over, leave at door, pay on receipt, none}'),
           gen.pick(item, seed, 66, '{air, barge, courier, post, rail, road, sea}'),
           gen.filler(item, seed, 26)
    FROM generate_series(1, 1 + k % 7) line,
         LATERAL (SELECT 8 * k + line AS item) numbered,
         LATERAL (SELECT gen.draw(item, seed, 67, 1, gen.parts()) AS part,
                         gen.draw(item, seed, 68, 1, 50) AS quantity,
                         gen.order_date(k, seed) + gen.draw(item, seed, 69, 1, 121) AS shipped) drawn,
         LATERAL (SELECT shipped + gen.draw(item, seed, 70, 1, 30) AS received) delivered;
END;

-- Every third customer orders nothing.
CREATE FUNCTION gen.orders(k int, seed int) RETURNS SETOF orders IMMUTABLE
BEGIN ATOMIC
    SELECT k, 3 * gen.draw(k, seed, 80, 1, gen.customers() / 3) - gen.draw(k, seed, 81, 1, 2),
           CASE WHEN min(l_linestatus) = max(l_linestatus) THEN min(l_linestatus) ELSE 'P' END,
           sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)), gen.order_date(k, seed),
           gen.pick(k, seed, 82, '{1 rush, 2 soon, 3 normal, 4 unstated, 5 whenever}'),
           'clerk ' || lpad(gen.draw(k, seed, 83, 1, 1000)::text, 9, '0'), 0,
           gen.filler(k, seed, 48) ||
               CASE gen.draw(k, seed, 84, 1, 100) WHEN 1 THEN ' needs extra packing' ELSE '' END
    FROM gen.lineitem(k, seed);
END;

CREATE PROCEDURE gen.populate()
BEGIN ATOMIC
    INSERT INTO region SELECT k, 'region ' || k, gen.filler(k, 0, 60) FROM generate_series(0, 4) k;
    INSERT INTO nation SELECT k, 'nation ' || k, k % 5, gen.filler(k, 0, 70) FROM generate_series(0, 24) k;
    INSERT INTO supplier SELECT r.* FROM generate_series(1, gen.suppliers()) k, gen.supplier(k, 0) r;
    INSERT INTO customer SELECT r.* FROM generate_series(1, gen.customers()) k, gen.customer(k, 0) r;
    INSERT INTO part SELECT r.* FROM generate_series(1, gen.parts()) k, gen.part(k, 0) r;
    INSERT INTO partsupp SELECT r.* FROM generate_series(1, gen.parts()) k, gen.partsupp(k, 0) r;
    INSERT INTO orders SELECT r.* FROM generate_series(1, gen.orders()) k, gen.orders(k, 0) r;
    INSERT INTO lineitem SELECT r.* FROM generate_series(1, gen.orders()) k, gen.lineitem(k, 0) r;
END;
