/*
 * synonym.h
 *		Creating synonyms, and using table@link in their place.
 */
#ifndef REPL_SYNONYM_SYNONYM_H
#define REPL_SYNONYM_SYNONYM_H

#include "nodes/parsenodes.h"

#include "link/link.h"

/* Begins the comment by which a view or routine is known as a synonym. */
#define SYNONYM_COMMENT "synonym for "

/* describe.c */
extern List *remote_text_rows(Link *link, const char *sql, const char *first, const char *second);
extern char *remote_base_type_sql(const char *type, const char *typmod);
extern char *local_type_sql(const char *column, char *const *fields);
extern char *foreign_table_command(Link *link, const RangeVar *target, const char *name);
extern void report_no_target(const Link *link, const RangeVar *target) __attribute__((noreturn));
extern void refresh_foreign_table(Oid relid);
extern List *import_schema(ImportForeignSchemaStmt *statement, Oid server);
extern char *range_var_sql(const RangeVar *name);

/* routines.c */
extern void drop_routine(Oid routine);
extern bool define_routine_synonyms(const RangeVar *name, Link *link, const RangeVar *target,
									List *existing);

/* proxies.c */
extern List *proxies_create(const List *references, bool temporary);
extern void proxies_release(const List *proxies);
extern void proxies_drop_unused(void);

/* whole.c */
extern char *remote_query_sql(Query *query, Oid *server);

/* snapshots.c */
extern List *borrow_snapshots(const List *queries);
extern void return_snapshots(const List *links);

/* copy.c */
extern void copy_hook_install(void);

/* handler.c */
extern void synonyms_install(void);

#endif
