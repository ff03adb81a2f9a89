/*
 * table.h
 *		The table that holds a view's rows.  All of this runs as its owner.
 */
#ifndef REPL_MVIEW_TABLE_H
#define REPL_MVIEW_TABLE_H

#include "mview/mview.h"
#include "mview/protocol.h"

/* table.c */
extern List *query_column_definitions(const Query *query);
extern void report_duplicate_column(const char *view, const char *column) __attribute__((noreturn));
extern List *mview_column_definitions(const Mview *mview, const Answer *description);
extern Oid table_create(RangeVar *name, List *columns, const char *tablespace, const char *storage,
						bool keyed);
extern void table_reshape(const Mview *mview, const List *old_names, const List *columns);
extern List *table_mismatched_columns(const Mview *mview, const Layout *layout);
extern void table_retype(const Mview *mview, const Layout *layout, const List *columns);
extern int64 table_count_rows(const Mview *mview);
extern bool table_truncate(const Mview *mview, int64 *rows);

/* index.c */
extern RowKey table_key(const Mview *mview, const Answer *answer);
extern void index_drop_if_stale(Mview *mview, const Answer *answer);
extern void index_drop_row_hash(Mview *mview);
extern void index_ensure(Mview *mview, const Answer *answer);

#endif
