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

/* For remote_rows_open. */
#define ROWS_KEEP 0x01 /* so that they can be read again */
#define ROWS_READ_AHEAD 0x02
#define ROWS_FEW 0x08	/* the first batch is one row */
#define ROWS_LATER 0x04 /* none are fetched yet */

extern ResultBox *result_box_create(Link *link);
extern uint64 remote_count(Link *link, PGresult *result);
extern uint64 remote_command(Link *link, const char *sql);

/* "columns" is what describe_columns makes of a target list. */
extern List *describe_columns(const List *targets, bool by_origin);
extern RemoteRows *remote_rows_create(Link *link, LinkPurpose purpose, List *columns);
extern void remote_rows_open(RemoteRows *rows, const char *sql, int flags);
extern uint64 remote_rows_get_at_once(RemoteRows *rows, const char *sql);
extern TupleTableSlot *remote_rows_next(RemoteRows *rows);
extern bool remote_rows_rewind(RemoteRows *rows);
extern void remote_rows_close(RemoteRows *rows);

#endif
