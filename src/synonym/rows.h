/*
 * rows.h
 *		The rows of a remote statement, as values.
 */
#ifndef REPL_SYNONYM_ROWS_H
#define REPL_SYNONYM_ROWS_H

#include "executor/tuptable.h"

#include "link/link.h"

/* A result that is freed with the current memory context, and a mailbox until then. */
typedef struct ResultBox
{
	PGresult *result;
	Link *link;
	MemoryContextCallback callback;
} ResultBox;

typedef struct RemoteRows RemoteRows;

extern ResultBox *result_box_create(Link *link);
extern uint64 remote_count(Link *link, PGresult *result);
extern uint64 remote_command(Link *link, const char *sql);

/* "columns" is what describe_columns makes of a target list. */
extern List *describe_columns(const List *targets);
extern RemoteRows *remote_rows_create(Link *link, List *columns);
extern void remote_rows_open(RemoteRows *rows, const char *sql, bool keep, bool read_ahead);
extern uint64 remote_rows_get_at_once(RemoteRows *rows, const char *sql);
extern TupleTableSlot *remote_rows_next(RemoteRows *rows);
extern bool remote_rows_rewind(RemoteRows *rows);
extern void remote_rows_close(RemoteRows *rows);

#endif
