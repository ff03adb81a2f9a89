/*
 * catalog.h
 *		SQL on the extension's own objects.
 */
#ifndef REPL_CATALOG_H
#define REPL_CATALOG_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

#define REPL_SCHEMA "repl"

/* A result row, one element a column. */
typedef NullableDatum *CatalogRow;

/*
 * Runs "sql" as the extension's owner, seeing everything committed so far, and
 * returns a list of CatalogRow.  The plan is kept under the address of "sql",
 * which must be a literal.  "types" has a letter for each further argument:
 *
 *		b  bool					t  char *, or NULL
 *		i  int32				T  List of char *
 *		l  int64				I  Bitmapset
 *		o  Oid					u  pg_uuid_t *, or NULL
 *		z  TimestampTz			O  List of Oid
 *		B  bytea *, or NULL
 *		d  a type's Oid, then a Datum
 */
extern List *catalog_query(const char *sql, const char *types, ...);

/* The same for the first row; NULL if there is none. */
extern CatalogRow catalog_row(const char *sql, const char *types, ...);

/* The same under the given snapshot. */
extern List *catalog_query_at(Snapshot snapshot, const char *sql, const char *types, ...);

/* Runs a statement as the current role, or as the extension's owner. */
extern void run_command(const char *format, ...) pg_attribute_printf(1, 2);
extern void catalog_command(const char *format, ...) pg_attribute_printf(1, 2);

/* Runs a parsed one, which was written as "sql", as the current role. */
extern void run_utility(Node *statement, const char *sql);

/* Adds a row that no abort takes back, to a table of ours that has no index. */
extern void insert_irrevocably(Relation rel, Datum *values, bool *nulls);

extern char *row_text(CatalogRow row, int column);
extern List *first_column_oids(const List *rows);
extern List *row_text_list(CatalogRow row, int column);
extern Bitmapset *int_array_members(Datum datum);

extern Oid catalog_find_relation(const char *name);
extern Oid catalog_relation(const char *name);
extern Oid catalog_function(const char *name);
extern Oid catalog_owner(void);
extern void catalog_revoke_all(Oid relid);
extern bool lock_name_in(const char *table, const char *name, LOCKMODE mode, bool wait);

#endif
