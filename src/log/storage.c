/*
 * storage.c
 *		The tables that hold a log.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/heaptoast.h"
#include "access/toast_compression.h"
#include "access/toast_internals.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_am.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/pg_lsn.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/site.h"
#include "change/bytes.h"
#include "log/position.h"
#include "log/purge.h"
#include "log/storage.h"

#define PAGES_BETWEEN_CHECKS (1024 * 1024 / BLCKSZ)
#define LEAST_COMPRESSED_BYTES 1024

/* Such a server wants one for any table that can have TOAST values. */
#ifdef USE_ASSERT_CHECKING
#define SERVER_ASSERTS_SNAPSHOT true
#else
#define SERVER_ASSERTS_SNAPSHOT false
#endif

/* The columns of repl.log_row, from 0. */
enum
{
	ROW_XID,
	ROW_HISTORY,
	ROW_LSN,
	ROW_PART,
	ROW_CHANGES,
	ROW_DELIVERED,
	ROW_KIND,
	ROW_DATA,
	ROW_WIDTH
};

typedef struct SegmentScan
{
	const List *positions;
	int64 history;
	Relation rel;
	Snapshot snapshot;
	IndexScanDesc index_scan;
	TupleTableSlot *slot;
	LogVisitor visit;
	void *argument;
} SegmentScan;

char *
segment_name(int32 id, int segment)
{
	return psprintf("log_%d_%d", id, segment);
}

/* Being of our type makes the tables go with the extension, yet be dumped. */
void
log_storage_create(int32 id)
{
	for (int i = 0; i < LOG_SEGMENTS; i++)
	{
		char *name = segment_name(id, i);

		catalog_command("CREATE TABLE repl.%s OF repl.log_row USING heap WITH"
						" (toast_tuple_target = %d, autovacuum_enabled = off);"
						"ALTER TABLE repl.%s ALTER data SET STORAGE EXTERNAL;"
						"CREATE INDEX %s_xid ON repl.%s (xid) WITH (deduplicate_items = off)",
						name, (int) TOAST_TUPLE_TARGET_MAIN, name, name, name);
		catalog_revoke_all(catalog_relation(name));
	}
}

void
log_storage_drop(int32 id)
{
	for (int i = 0; i < LOG_SEGMENTS; i++)
		if (OidIsValid(catalog_find_relation(segment_name(id, i))))
			catalog_command("DROP TABLE repl.%s", segment_name(id, i));
}

/* Invalidating this relation makes writers look at the log and its demand again. */
Oid
log_signal_relation(const Log *log)
{
	return log->segments[0];
}

/*
 * A purge locks one segment at a time, so a writer need not wait for it.  NULL
 * if this transaction has dropped the log.
 */
static Relation
open_for_writing(const Log *log)
{
	for (int i = 0; i < LOG_SEGMENTS; i++)
	{
		Oid segment = log->segments[(log->active + i) % LOG_SEGMENTS];

		if (ConditionalLockRelationOid(segment, RowExclusiveLock))
			return try_table_open(segment, NoLock);
	}
	return try_table_open(log->segments[log->active], RowExclusiveLock);
}

/* Writing a byte twice, to the log and to WAL, costs more than LZ4 does, but less than pglz. */
bytea *
log_compress(bytea *data)
{
#ifdef USE_LZ4
	if (VARSIZE(data) >= LEAST_COMPRESSED_BYTES)
	{
		Datum compressed = toast_compress_datum(PointerGetDatum(data), TOAST_LZ4_COMPRESSION);

		if (DatumGetPointer(compressed) != NULL)
			return (bytea *) DatumGetPointer(compressed);
	}
#endif
	return data;
}

/* There is a second index only while REINDEX CONCURRENTLY builds it. */
static void
index_log_row(Relation rel, ItemPointer tid, Datum xid)
{
	List *indexes = RelationGetIndexList(rel);
	ListCell *cell;

	foreach(cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);
		bool isnull = false;

		if (index->rd_rel->relam != BTREE_AM_OID || index->rd_index->indnatts != 1 ||
			index->rd_index->indkey.values[0] != ROW_XID + 1)
			elog(ERROR, "log table has foreign index \"%s\"", RelationGetRelationName(index));
		if (index->rd_index->indisready)
			(void) index_insert(index, &xid, &isnull, tid, rel, UNIQUE_CHECK_NO, false, NULL);
		index_close(index, NoLock);
	}
	list_free(indexes);
}

/*
 * We still hold the locks on the rows that these changes touched.  Whoever
 * changes one of them next does so after our commit record, and so draws a
 * later LSN.  With InvalidXLogRecPtr it is drawn here.  The row gets our transaction's ID.
 */
void
log_append(const Log *log, const LogRow *row)
{
	Relation rel = open_for_writing(log);
	bytea *data = (bytea *) DatumGetPointer(row->data);
	bytea *stored = log_compress(data);
	bool toasted = VARSIZE(stored) > LOG_ROW_CAPACITY;
	bool needs_snapshot = toasted || SERVER_ASSERTS_SNAPSHOT;
	bool nulls[ROW_WIDTH] = {0};
	Datum values[ROW_WIDTH];
	HeapTuple tuple;

	if (rel == NULL)
		return;
	values[ROW_XID] = UInt64GetDatum(U64FromFullTransactionId(GetTopFullTransactionId()));
	values[ROW_HISTORY] = Int64GetDatum(row->history);
	values[ROW_LSN] =
		LSNGetDatum(XLogRecPtrIsInvalid(row->order.lsn) ? GetXLogInsertRecPtr() : row->order.lsn);
	values[ROW_PART] = Int32GetDatum(row->order.part);
	values[ROW_CHANGES] = Int32GetDatum(row->changes);
	values[ROW_DELIVERED] = Int16GetDatum((int16) row->delivered);
	values[ROW_KIND] = CharGetDatum((char) row->kind);
	values[ROW_DATA] = PointerGetDatum(stored);
	tuple = heap_form_tuple(RelationGetDescr(rel), values, nulls);
	if (stored != data)
		pfree(stored);
	if (needs_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());
	heap_insert(rel, tuple, GetCurrentCommandId(true),
				HEAP_INSERT_SKIP_FSM | HEAP_INSERT_NO_LOGICAL, NULL);
	index_log_row(rel, &tuple->t_self, values[ROW_XID]);
	if (needs_snapshot)
		PopActiveSnapshot();
	if (toasted || (ItemPointerGetOffsetNumber(&tuple->t_self) == FirstOffsetNumber &&
					(ItemPointerGetBlockNumber(&tuple->t_self) + 1) % PAGES_BETWEEN_CHECKS == 0))
		purge_if_too_large(log->id);
	heap_freetuple(tuple);
	table_close(rel, NoLock);
}

LogRow
log_row_in(TupleTableSlot *slot)
{
	const Datum *values = slot->tts_values;

	slot_getallattrs(slot);
	if (memchr(slot->tts_isnull, true, ROW_WIDTH))
		report_damaged_data("A log row has a null column.");
	return (LogRow){.order = {DatumGetLSN(values[ROW_LSN]),
							  (TransactionId) DatumGetUInt64(values[ROW_XID]),
							  DatumGetInt32(values[ROW_PART])},
					.kind = DatumGetChar(values[ROW_KIND]),
					.changes = DatumGetInt32(values[ROW_CHANGES]),
					.delivered = (uint16) DatumGetInt16(values[ROW_DELIVERED]),
					.data = values[ROW_DATA],
					.history = DatumGetInt64(values[ROW_HISTORY]),
					.xid = DatumGetUInt64(values[ROW_XID]),
					.segment = slot->tts_tableOid,
					.tid = slot->tts_tid};
}

/*
 * Whether some position has yet to see the row.  One of the present history needs nothing
 * of another; one of an earlier history needs all of the later ones.
 */
static bool
is_unseen(const LogRow *row, int64 present, const List *positions)
{
	ListCell *cell;

	foreach(cell, positions)
	{
		const Position *position = lfirst(cell);
		int64 history = position->history != 0 ? position->history : present;

		if (row->history == history ? !position_sees(position, row->xid, row->order.part)
									: history != present && row->history > history)
			return true;
	}
	return false;
}

static bool
visit_if_unseen(const SegmentScan *scan)
{
	LogRow row = log_row_in(scan->slot);

	CHECK_FOR_INTERRUPTS();
	return !is_unseen(&row, scan->history, scan->positions) || scan->visit(&row, scan->argument);
}

static IndexScanDesc
find_transactions(const SegmentScan *scan, uint64 xid, bool and_later)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, and_later ? BTGreaterEqualStrategyNumber : BTEqualStrategyNumber,
				and_later ? F_XID8GE : F_XID8EQ, UInt64GetDatum(xid));
	index_rescan(scan->index_scan, &key, 1, NULL, 0);
	return scan->index_scan;
}

static bool
visit_transactions(const SegmentScan *scan, uint64 xid, bool and_later)
{
	IndexScanDesc found = find_transactions(scan, xid, and_later);

	while (index_getnext_slot(found, ForwardScanDirection, scan->slot))
		if (!visit_if_unseen(scan))
			return false;
	return true;
}

/* Rows are appended, so where the first of these transactions wrote tells how much follows. */
static bool
much_of_segment_follows(const SegmentScan *scan, uint64 xid)
{
	ItemPointer first = index_getnext_tid(find_transactions(scan, xid, true), ForwardScanDirection);

	return first && ItemPointerGetBlockNumber(first) < RelationGetNumberOfBlocks(scan->rel) / 2;
}

static bool
visit_whole_segment(const SegmentScan *scan)
{
	TableScanDesc all = table_beginscan_strat(scan->rel, scan->snapshot, 0, NULL, true, false);
	bool finished = true;

	while (finished && table_scan_getnextslot(all, ForwardScanDirection, scan->slot))
		finished = visit_if_unseen(scan);
	table_endscan(all);
	return finished;
}

/* The work follows what is unseen, however old the oldest running transaction is. */
static bool
visit_unseen(const SegmentScan *scan)
{
	uint64 next_xid = PG_UINT64_MAX;
	uint64 *running;
	size_t count = 0;
	ListCell *cell;

	foreach(cell, scan->positions)
	{
		const Position *position = lfirst(cell);

		if (position->history != 0 && position->history != scan->history)
			return visit_whole_segment(scan);
		next_xid = Min(next_xid, position->next_xid);
		count += position->nrunning;
	}
	if (much_of_segment_follows(scan, next_xid))
		return visit_whole_segment(scan);

	running = palloc(count * sizeof(uint64));
	count = 0;
	foreach(cell, scan->positions)
	{
		Position *position = lfirst(cell);

		for (int i = 0; i < position->nrunning && position->running[i] < next_xid; i++)
			running[count++] = position->running[i];
	}
	qsort(running, count, sizeof(uint64), compare_xids);
	count = qunique(running, count, sizeof(uint64), compare_xids);

	for (size_t i = 0; i < count; i++)
		if (!visit_transactions(scan, running[i], false))
			return false;
	return visit_transactions(scan, next_xid, true);
}

static SegmentScan
begin_scan(Oid segment, const List *positions, Snapshot snapshot, LogVisitor visit, void *argument)
{
	Relation rel = table_open(segment, AccessShareLock);
	Relation index = index_open(catalog_relation(psprintf("%s_xid", RelationGetRelationName(rel))),
								AccessShareLock);

	return (SegmentScan){.positions = positions,
						 .history = site_history(),
						 .rel = rel,
						 .snapshot = snapshot,
						 .index_scan = index_beginscan(rel, index, snapshot, NULL, 1, 0),
						 .slot = table_slot_create(rel, NULL),
						 .visit = visit,
						 .argument = argument};
}

static void
end_scan(const SegmentScan *scan)
{
	Relation index = scan->index_scan->indexRelation;

	index_endscan(scan->index_scan);
	ExecDropSingleTupleTableSlot(scan->slot);

	/* Positions, not locks, keep a purge from taking what is needed. */
	index_close(index, AccessShareLock);
	table_close(scan->rel, AccessShareLock);
}

/*
 * Visits the rows that the snapshot sees and some position does not, in no
 * particular order.  Returns whether it got to the end.
 */
bool
segment_scan(Oid segment, const List *positions, Snapshot snapshot, LogVisitor visit,
			 void *argument)
{
	SegmentScan scan = begin_scan(segment, positions, snapshot, visit, argument);
	bool finished = visit_unseen(&scan);

	end_scan(&scan);
	return finished;
}

/* Visits one transaction's rows. */
void
segment_scan_transaction(Oid segment, int64 history, uint64 xid, Snapshot snapshot,
						 LogVisitor visit, void *argument)
{
	Position start = {0};
	SegmentScan scan = begin_scan(segment, list_make1(&start), snapshot, visit, argument);

	scan.history = history;
	(void) visit_transactions(&scan, xid, false);
	end_scan(&scan);
}

/* The same for both segments, the older first. */
void
log_scan(const Log *log, const List *positions, Snapshot snapshot, LogVisitor visit, void *argument)
{
	for (int i = 1; i <= LOG_SEGMENTS; i++)
		if (!segment_scan(log->segments[(log->active + i) % LOG_SEGMENTS], positions, snapshot,
						  visit, argument))
			return;
}

/* Deletes the rows that segment_scan would pass over.  One backend at a time may. */
void
segment_delete_seen(Oid segment, const List *positions, Snapshot snapshot)
{
	Relation rel = table_open(segment, RowExclusiveLock);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	int64 history = site_history();

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		LogRow row = log_row_in(slot);

		if (!is_unseen(&row, history, positions))
			simple_table_tuple_delete(rel, &slot->tts_tid, snapshot);
	}
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	table_close(rel, NoLock);
}
