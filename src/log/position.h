/*
 * position.h
 *		How far a reader has read: which transactions had ended by then.
 */
#ifndef REPL_POSITION_H
#define REPL_POSITION_H

#include "utils/snapshot.h"
#include "utils/uuid.h"

#include "base/catalog.h"

/* The next_xid of a reader that sees every transaction as it commits. */
#define ALL_COMMITTED PG_UINT64_MAX

typedef struct Position
{
	uint64 next_xid; /* this transaction and all later ones are unseen */
	uint64 *running; /* and so are these earlier ones, sorted */
	int nrunning;
	uint64 own_xid;	 /* the reader's own transaction, or 0 */
	int32 own_parts; /* how many of its log rows are seen */
	int64 history;	 /* that those are of; 0 for the present one */
} Position;

/* What position_from_row expects, selected from repl.position_data p. */
#define POSITION_COLUMNS "p.next_xid, p.running, p.own_xid, p.own_parts"

/* False if either is NULL. */
static inline bool
tokens_equal(const pg_uuid_t *a, const pg_uuid_t *b)
{
	return a && b && memcmp(a, b, sizeof(pg_uuid_t)) == 0;
}

extern Position *position_from_row(CatalogRow columns);
extern Position *position_in_history_from_row(CatalogRow columns);
extern Position position_of_snapshot(Snapshot snapshot);
extern Datum position_running_array(const Position *position);
extern Position *position_of_committer(const Position *earlier, int32 own_parts);
extern bool position_sees(const Position *position, uint64 xid, int32 part);
extern bool snapshot_reaches(Snapshot snapshot, const Position *position);
extern pg_uuid_t position_issue(int32 reader, Snapshot snapshot, const bytea *memo,
								const pg_uuid_t *to_move);
extern int compare_xids(const void *a, const void *b);

#endif
