/*
 * reference.h
 *		Finding table@link in SQL text.
 */
#ifndef REPL_LINK_REFERENCE_H
#define REPL_LINK_REFERENCE_H

#include "nodes/parsenodes.h"

#define MAX_LINK_REFERENCES 1000

typedef struct TableReference
{
	RangeVar *table;
	char *link; /* NULL for a local table */
} TableReference;

typedef struct LinkedSql
{
	char *text;		  /* with blanks for each @link, so that locations hold */
	List *statements; /* RawStmt */
	List *tables;	  /* TableReference; no names of WITH queries */
} LinkedSql;

extern List *try_raw_parser(const char *sql, ErrorData **error);
extern void report_syntax_error(ErrorData *error, const char *sql) __attribute__((noreturn));
extern LinkedSql parse_linked_sql(const char *sql);

#endif
