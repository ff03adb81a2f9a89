-- Views q01 to q22 have the joins, subqueries, aggregates and roughly the
-- selectivities of the TPC-H queries with those numbers, without ORDER BY and LIMIT.

-- Totals of nearly all line items, in four groups.
CREATE VIEW q01 AS
SELECT l_returnflag, l_linestatus, count(*) AS items,
       sum(l_quantity) AS quantity, sum(l_extendedprice) AS gross,
       sum(l_extendedprice * (1 - l_discount)) AS net,
       sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS taxed,
       avg(l_quantity) AS mean_quantity, avg(l_extendedprice) AS mean_gross, avg(l_discount) AS mean_discount
FROM lineitem
WHERE l_shipdate < '2018-09-01'
GROUP BY l_returnflag, l_linestatus;

-- A region's cheapest source of some parts: a correlated min over a join.
CREATE VIEW q02 AS
SELECT p_partkey, p_mfgr, n_name, s_name, s_acctbal, s_address, s_phone, s_comment
FROM part
JOIN partsupp ON ps_partkey = p_partkey
JOIN supplier ON s_suppkey = ps_suppkey
JOIN nation ON n_nationkey = s_nationkey
JOIN region ON r_regionkey = n_regionkey
WHERE r_name = 'region 3' AND p_size = 12 AND p_type LIKE '%zinc'
  AND ps_supplycost = (SELECT min(ps_supplycost)
                       FROM partsupp
                       JOIN supplier ON s_suppkey = ps_suppkey
                       JOIN nation ON n_nationkey = s_nationkey
                       JOIN region ON r_regionkey = n_regionkey
                       WHERE ps_partkey = p_partkey AND r_name = 'region 3');

-- What each order of one market still had to ship on a day.
CREATE VIEW q03 AS
SELECT l_orderkey, o_orderdate, o_shippriority, sum(l_extendedprice * (1 - l_discount)) AS net
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
WHERE c_mktsegment = 'retail' AND o_orderdate < '2015-03-10' AND l_shipdate > '2015-03-10'
GROUP BY l_orderkey, o_orderdate, o_shippriority;

-- A quarter's orders with a late item: EXISTS under a count.
CREATE VIEW q04 AS
SELECT o_orderpriority, count(*) AS late_orders
FROM orders
WHERE o_orderdate BETWEEN '2013-04-01' AND '2013-06-30'
  AND EXISTS (SELECT FROM lineitem WHERE l_orderkey = o_orderkey AND l_receiptdate > l_commitdate)
GROUP BY o_orderpriority;

-- Domestic sales in a region: six tables, joined in a cycle.
CREATE VIEW q05 AS
SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS net
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
JOIN supplier ON s_suppkey = l_suppkey AND s_nationkey = c_nationkey
JOIN nation ON n_nationkey = s_nationkey
JOIN region ON r_regionkey = n_regionkey
WHERE r_name = 'region 2' AND o_orderdate BETWEEN '2014-01-01' AND '2014-12-31'
GROUP BY n_name;

-- One filtered sum.
CREATE VIEW q06 AS
SELECT sum(l_extendedprice * l_discount) AS discounts
FROM lineitem
WHERE l_shipdate BETWEEN '2014-01-01' AND '2014-12-31'
  AND l_discount BETWEEN 0.04 AND 0.06 AND l_quantity < 25;

-- Trade between two nations: nation twice, with an OR across both.
CREATE VIEW q07 AS
SELECT exporter, importer, year, sum(net) AS net
FROM (SELECT origin.n_name AS exporter, target.n_name AS importer,
             extract(year FROM l_shipdate) AS year, l_extendedprice * (1 - l_discount) AS net
      FROM lineitem
      JOIN supplier ON s_suppkey = l_suppkey
      JOIN orders ON o_orderkey = l_orderkey
      JOIN customer ON c_custkey = o_custkey
      JOIN nation origin ON origin.n_nationkey = s_nationkey
      JOIN nation target ON target.n_nationkey = c_nationkey
      WHERE l_shipdate BETWEEN '2015-01-01' AND '2016-12-31'
        AND (origin.n_name = 'nation 6' AND target.n_name = 'nation 7'
             OR origin.n_name = 'nation 7' AND target.n_name = 'nation 6')) trade
GROUP BY exporter, importer, year;

-- A nation's share of a market: a ratio of sums over eight tables.
CREATE VIEW q08 AS
SELECT year, sum(CASE WHEN exporter = 'nation 11' THEN net ELSE 0 END) / sum(net) AS share
FROM (SELECT origin.n_name AS exporter, extract(year FROM o_orderdate) AS year,
             l_extendedprice * (1 - l_discount) AS net
      FROM lineitem
      JOIN part ON p_partkey = l_partkey
      JOIN supplier ON s_suppkey = l_suppkey
      JOIN orders ON o_orderkey = l_orderkey
      JOIN customer ON c_custkey = o_custkey
      JOIN nation origin ON origin.n_nationkey = s_nationkey
      JOIN nation target ON target.n_nationkey = c_nationkey
      JOIN region ON r_regionkey = target.n_regionkey
      WHERE r_name = 'region 1' AND p_type = 'basic coated iron'
        AND o_orderdate BETWEEN '2015-01-01' AND '2016-12-31') market
GROUP BY year;

-- Profit on the parts of one shade, by nation and year.
CREATE VIEW q09 AS
SELECT n_name, year, sum(profit) AS profit
FROM (SELECT n_name, extract(year FROM o_orderdate) AS year,
             l_extendedprice * (1 - l_discount) - l_quantity * ps_supplycost AS profit
      FROM lineitem
      JOIN part ON p_partkey = l_partkey
      JOIN supplier ON s_suppkey = l_suppkey
      JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
      JOIN orders ON o_orderkey = l_orderkey
      JOIN nation ON n_nationkey = s_nationkey
      WHERE p_name LIKE '%shade42%') sales
GROUP BY n_name, year;

-- A quarter's returns by customer: many groups with a wide key.
CREATE VIEW q10 AS
SELECT c_custkey, c_name, c_acctbal, c_phone, c_address, c_comment, n_name,
       sum(l_extendedprice * (1 - l_discount)) AS returned
FROM customer
JOIN nation ON n_nationkey = c_nationkey
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
WHERE l_returnflag = 'R' AND o_orderdate BETWEEN '2013-10-01' AND '2013-12-31'
GROUP BY c_custkey, c_name, c_acctbal, c_phone, c_address, c_comment, n_name;

-- Parts that are much of a nation's stock: HAVING against a grand total.
CREATE VIEW q11 AS
SELECT ps_partkey, sum(ps_availqty * ps_supplycost) AS stock
FROM partsupp
JOIN supplier ON s_suppkey = ps_suppkey
JOIN nation ON n_nationkey = s_nationkey
WHERE n_name = 'nation 7'
GROUP BY ps_partkey
HAVING sum(ps_availqty * ps_supplycost) > (SELECT sum(ps_availqty * ps_supplycost) * 600 / :lineitems
                                           FROM partsupp
                                           JOIN supplier ON s_suppkey = ps_suppkey
                                           JOIN nation ON n_nationkey = s_nationkey
                                           WHERE n_name = 'nation 7');

-- Items sent in time but received late: conditional sums.
CREATE VIEW q12 AS
SELECT l_shipmode,
       sum(CASE WHEN o_orderpriority IN ('1 rush', '2 soon') THEN 1 ELSE 0 END) AS pressing,
       sum(CASE WHEN o_orderpriority NOT IN ('1 rush', '2 soon') THEN 1 ELSE 0 END) AS other
FROM orders
JOIN lineitem ON l_orderkey = o_orderkey
WHERE l_shipmode IN ('post', 'sea') AND l_shipdate < l_commitdate AND l_commitdate < l_receiptdate
  AND l_receiptdate BETWEEN '2014-01-01' AND '2014-12-31'
GROUP BY l_shipmode;

-- Customers by their number of orders: a count of counts over an outer join.
CREATE VIEW q13 AS
SELECT placed, count(*) AS customers
FROM (SELECT c_custkey, count(o_orderkey) AS placed
      FROM customer
      LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%needs%packing%'
      GROUP BY c_custkey) counted
GROUP BY placed;

-- The share of one grade in a month's sales: a ratio without groups.
CREATE VIEW q14 AS
SELECT 100 * sum(CASE WHEN p_type LIKE 'sale%' THEN l_extendedprice * (1 - l_discount) ELSE 0 END)
           / sum(l_extendedprice * (1 - l_discount)) AS percent
FROM lineitem
JOIN part ON p_partkey = l_partkey
WHERE l_shipdate BETWEEN '2015-09-01' AND '2015-09-30';

-- A quarter's best supplier: an aggregate compared with its own max.
CREATE VIEW q15 AS
WITH sold AS (SELECT l_suppkey, sum(l_extendedprice * (1 - l_discount)) AS net
              FROM lineitem
              WHERE l_shipdate BETWEEN '2016-01-01' AND '2016-03-31'
              GROUP BY l_suppkey)
SELECT s_suppkey, s_name, s_address, s_phone, net
FROM supplier
JOIN sold ON l_suppkey = s_suppkey
WHERE net = (SELECT max(net) FROM sold);

-- Reputable suppliers for each kind of part: count(DISTINCT) and NOT IN.
CREATE VIEW q16 AS
SELECT p_brand, p_type, p_size, count(DISTINCT ps_suppkey) AS suppliers
FROM part
JOIN partsupp ON ps_partkey = p_partkey
WHERE p_brand <> 'brand 34' AND p_type NOT LIKE 'heavy milled%' AND p_size IN (2, 8, 13, 21, 27, 34, 40, 47)
  AND ps_suppkey NOT IN (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%buyers%complained%')
GROUP BY p_brand, p_type, p_size;

-- Yearly sales in unusually small lots: a correlated avg.
CREATE VIEW q17 AS
SELECT sum(l_extendedprice) / 7 AS yearly
FROM lineitem
JOIN part ON p_partkey = l_partkey
WHERE p_brand = 'brand 22' AND p_container = 'medium crate'
  AND l_quantity < (SELECT avg(l_quantity) / 5 FROM lineitem WHERE l_partkey = p_partkey);

-- The largest orders: IN over GROUP BY and HAVING.
CREATE VIEW q18 AS
SELECT c_custkey, c_name, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity) AS quantity
FROM customer
JOIN orders ON o_custkey = c_custkey
JOIN lineitem ON l_orderkey = o_orderkey
WHERE o_orderkey IN (SELECT l_orderkey FROM lineitem GROUP BY l_orderkey HAVING sum(l_quantity) > 285)
GROUP BY c_custkey, c_name, o_orderkey, o_orderdate, o_totalprice;

-- Sales under three offers: an OR of conditions on both tables.
CREATE VIEW q19 AS
SELECT sum(l_extendedprice * (1 - l_discount)) AS net
FROM lineitem
JOIN part ON p_partkey = l_partkey
WHERE l_shipmode IN ('air', 'courier') AND l_shipinstruct = 'hand over'
  AND (p_brand = 'brand 13' AND p_size <= 5 AND l_quantity BETWEEN 2 AND 12
           AND p_container IN ('small box', 'small carton', 'small crate', 'small tray')
       OR p_brand = 'brand 24' AND p_size <= 10 AND l_quantity BETWEEN 11 AND 21
           AND p_container IN ('medium box', 'medium carton', 'medium sack', 'medium tray')
       OR p_brand = 'brand 35' AND p_size <= 15 AND l_quantity BETWEEN 21 AND 31
           AND p_container IN ('large box', 'large carton', 'large crate', 'large tray'));

-- Overstocked suppliers: IN within IN, and a correlated sum.
CREATE VIEW q20 AS
SELECT s_name, s_address
FROM supplier
JOIN nation ON n_nationkey = s_nationkey
WHERE n_name = 'nation 3'
  AND s_suppkey IN (SELECT ps_suppkey
                    FROM partsupp
                    WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'shade23%')
                      AND ps_availqty > (SELECT sum(l_quantity) / 2
                                         FROM lineitem
                                         WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey
                                           AND l_shipdate BETWEEN '2014-01-01' AND '2014-12-31'));

-- Suppliers who alone delayed a shared order: EXISTS and NOT EXISTS on a joined table.
CREATE VIEW q21 AS
SELECT s_name, count(*) AS delays
FROM supplier
JOIN nation ON n_nationkey = s_nationkey
JOIN lineitem late ON late.l_suppkey = s_suppkey
JOIN orders ON o_orderkey = late.l_orderkey
WHERE n_name = 'nation 20' AND o_orderstatus = 'F' AND late.l_receiptdate > late.l_commitdate
  AND EXISTS (SELECT FROM lineitem other
              WHERE other.l_orderkey = late.l_orderkey AND other.l_suppkey <> late.l_suppkey)
  AND NOT EXISTS (SELECT FROM lineitem other
                  WHERE other.l_orderkey = late.l_orderkey AND other.l_suppkey <> late.l_suppkey
                    AND other.l_receiptdate > other.l_commitdate)
GROUP BY s_name;

-- Rich customers without orders: NOT EXISTS and an uncorrelated avg.
CREATE VIEW q22 AS
SELECT prefix, count(*) AS customers, sum(c_acctbal) AS balance
FROM (SELECT left(c_phone, 2) AS prefix, c_acctbal
      FROM customer
      WHERE left(c_phone, 2) IN ('11', '14', '19', '22', '26', '28', '33')
        AND c_acctbal > (SELECT avg(c_acctbal)
                         FROM customer
                         WHERE c_acctbal > 0
                           AND left(c_phone, 2) IN ('11', '14', '19', '22', '26', '28', '33'))
        AND NOT EXISTS (SELECT FROM orders WHERE o_custkey = c_custkey)) idle
GROUP BY prefix;
