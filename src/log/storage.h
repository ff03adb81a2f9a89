/*
 * storage.h
 *		The tables that hold a log.
 *
 * A log has two segments.  Writers fill one while the other waits for its last
 * reader, to be emptied by truncation.
 */
#ifndef REPL_LOG_STORAGE_H
#define REPL_LOG_STORAGE_H

#include "access/xlogdefs.h"
#include "executor/tuptable.h"
#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"
#include "storage/itemptr.h"
#include "utils/snapshot.h"

#define LOG_SEGMENTS 2

/* The most data with which a log row fits a page. */
#define LOG_ROW_CAPACITY (BLCKSZ - 128)

typedef struct Log
{
	int32 id;
	Oid master; /* InvalidOid for a queue of deferred transactions */
	Oid segments[LOG_SEGMENTS];
	int active;			/* the segment that writers try first */
	uint16 synchronous; /* of a group's queue: the slots of the masters that writers deliver to */
} Log;

/* What a log's readers need recorded, as the master's column numbers. */
typedef struct LogDemand
{
	List *readers;
	List *commit_views; /* which a writer is to refresh as it commits */
	bool restored;		/* one of those has not been since it came from a dump */
	bool tentative;		/* one of them has not committed yet */
	bool suspended;		/* a queue takes no changes */
	Bitmapset *wanted;
	Bitmapset *pinned; /* always recorded; if one changes, so are all wanted */
} LogDemand;

typedef enum LogRowKind
{
	LOG_CHANGES = 'c',	/* a layout, then for each change two stamps and the change */
	LOG_INSERTS = 'i',	/* the same, all inserts */
	LOG_TRUNCATE = 't', /* the master became empty */
	LOG_GAP = 'g',		/* a column's number or 0 for all, and why changes are missing */

	/* In a queue; see queue_rows.h. */
	LOG_PART = 'p',
	LOG_LAST_PART = 'l',
	LOG_ONLY_PART = 'o'
} LogRowKind;

/* Where a log row stands among those that touch the same rows of the master. */
typedef struct LogOrder
{
	XLogRecPtr lsn;
	TransactionId xid;
	int32 part;
} LogOrder;

typedef struct LogRow
{
	LogOrder order;
	LogRowKind kind;
	int32 changes;
	uint16 delivered; /* of a closing row: the slots of the masters that took it synchronously */
	Datum data;
	int64 history;
	uint64 xid;
	Oid segment;
	ItemPointerData tid;
} LogRow;

/* Returns whether to go on. */
typedef bool (*LogVisitor)(const LogRow *row, void *argument);

static inline bool
log_order_precedes(const LogOrder *a, const LogOrder *b)
{
	return a->xid == b->xid ? a->part < b->part : a->lsn < b->lsn;
}

static inline bool
demand_exists(const LogDemand *demand)
{
	return demand->readers != NIL || demand->commit_views != NIL;
}

extern void log_storage_create(int32 id);
extern void log_storage_drop(int32 id);
extern char *segment_name(int32 id, int segment);
extern Oid log_signal_relation(const Log *log);
extern bytea *log_compress(bytea *data);
extern void log_append(const Log *log, const LogRow *row);
extern bool segment_scan(Oid segment, const List *positions, Snapshot snapshot, LogVisitor visit,
						 void *argument);
extern void segment_scan_transaction(Oid segment, int64 history, uint64 xid, Snapshot snapshot,
									 LogVisitor visit, void *argument);
extern LogRow log_row_in(TupleTableSlot *slot);
extern void segment_delete_seen(Oid segment, const List *positions, Snapshot snapshot);
extern void log_scan(const Log *log, const List *positions, Snapshot snapshot, LogVisitor visit,
					 void *argument);

/* demand.c */
extern bool log_by_id(int32 id, Log *log);
extern LogDemand log_demand(int32 id);
extern LogDemand queue_demand(int32 id);
extern bool queue_has_several_destinations(int32 id);
extern List *queue_positions(int32 id);

#endif
