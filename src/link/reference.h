/*
 * reference.h
 *		Finding table@link in SQL text.
 */
#ifndef REPL_LINK_REFERENCE_H
#define REPL_LINK_REFERENCE_H

#include "nodes/parsenodes.h"
#include "parser/scanner.h"

#define MAX_LINK_REFERENCES 1000

typedef struct TableReference
{
	RangeVar *table;
	char *link;	   /* NULL for a local table */
	List *columns; /* the ColumnRefs that name it with its schema */
} TableReference;

typedef struct LinkedSql
{
	char *text;		  /* with blanks for each @link, so that locations hold */
	List *statements; /* RawStmt */
	List *tables;	  /* TableReference; no names of WITH queries */
} LinkedSql;

/* The server's lexer, whose first token numbers scanner.h fixes. */
#define TOKEN_IDENT 258
#define TOKEN_STRING 261
#define TOKEN_OPERATOR 265
#define TOKEN_PARAMETER 267

typedef struct Scanner
{
	core_yyscan_t state;
	core_yy_extra_type extra;
	core_YYSTYPE value;
	int token;
	int location;
} Scanner;

extern void scanner_start(Scanner *scanner, const char *sql);
extern void scanner_next(Scanner *scanner);
extern const char *scanner_text(const Scanner *scanner);
extern const char *token_name(const Scanner *scanner, const char *sql);

extern List *try_raw_parser(const char *sql, ErrorData **error);
extern void point_into_sql(void *sql);
extern void report_syntax_error(ErrorData *error, const char *sql) __attribute__((noreturn));
extern List *parse_script(const char *sql, const char *purpose);
extern LinkedSql parse_linked_sql(const char *sql);

#endif
