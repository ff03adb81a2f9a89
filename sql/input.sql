-- Letter case, quoting, blanks, comments, semicolons and line ends.
\getenv srcdir PG_ABS_SRCDIR
\i :srcdir/sql/include/setup.sql

CREATE TABLE t (id int PRIMARY KEY, mail text);
SELECT repl.create_log('t');
SELECT repl.create_mview(name, query, method, build => build) FROM (VALUES
    ('Folded', 'select * FROM T', 'FAST', 'IMMEDIATE'),
    ('"Quoted, ""too"""', E' \tSELECT *\r\nFROM t ;\r\n', 'Force', 'Immediate'),
    (' Test . "a.b" ', E'/* t@x /* nested */ */ TABLE t; -- t@x\r\n', 'fast', 'immediate'),
    ('commented', '(TABLE t) -- no line end', 'fast', 'immediate'),
    ('at_signs', $$SELECT @id AS id, mail AS "a@b" FROM t WHERE mail <> 't@x' AND ARRAY[id]@>'{}'$$, 'fast', 'immediate'),
    (repeat('long', 20), 'TABLE t;;', 'fast', 'immediate')) v (name, query, method, build);
INSERT INTO t VALUES (1, 'a@b');
SELECT verify(E' FOLDED,"Quoted, ""too""" ,\r\n\ttest."a.b", commented,at_signs,' || repeat('long', 20), 'Fast', 'TABLE t');

-- an operator between names is no link
CREATE OPERATOR @ (FUNCTION = int4pl, LEFTARG = int, RIGHTARG = int);
SELECT repl.create_mview('operator', 'SELECT id@id AS twice FROM t');
TABLE operator;

SELECT list, attempt(format('SELECT repl.refresh(%L)', list))
FROM unnest(ARRAY['', ' ', ',', 'folded,', 'folded,,commented', 'folded commented', '"folded', '""', '"Folded"',
                  'a.b.c.d', 'folded, FOLDED']) list;

-- names are found through search_path
SET search_path = '';
SELECT repl.refresh('folded');
SELECT mview FROM repl.refresh('test.folded');

\i :srcdir/sql/include/teardown.sql
