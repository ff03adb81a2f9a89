/*
 * purge.c
 *		Removing from logs what every reader has confirmed.
 *
 * A purge runs just before commit, so that its locks are brief, and skips
 * whatever it cannot lock at once.  Truncation is safe for old snapshots too,
 * since a reader always starts from a position that has seen the removed rows.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/identity.h"
#include "log/definition.h"
#include "log/purge.h"
#include "log/reader.h"

/* Below this size a segment is not worth the catalog churn of a truncation. */
#define TRUNCATE_PAGES (1024 * 1024 / BLCKSZ)

PG_FUNCTION_INFO_V1(repl_purge_log);

static Bitmapset *requested;
static Bitmapset *requested_thorough;
static Bitmapset *grown;

/* A thorough purge also removes what is too little to bother about otherwise. */
void
purge_at_commit(int32 log, bool thorough)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	requested = bms_add_member(requested, log);
	if (thorough)
		requested_thorough = bms_add_member(requested_thorough, log);
	MemoryContextSwitchTo(caller);
}

/* For a writer that has made the log grow. */
void
purge_if_too_large(int32 log)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	grown = bms_add_member(grown, log);
	MemoryContextSwitchTo(caller);
}

BlockNumber
segment_pages(Oid segment, bool with_toast)
{
	Relation rel = table_open(segment, AccessShareLock);
	BlockNumber pages = RelationGetNumberOfBlocks(rel);

	if (with_toast && OidIsValid(rel->rd_rel->reltoastrelid) &&
		ConditionalLockRelationOid(rel->rd_rel->reltoastrelid, AccessShareLock))
	{
		Relation toast = table_open(rel->rd_rel->reltoastrelid, NoLock);

		pages += RelationGetNumberOfBlocks(toast);
		table_close(toast, AccessShareLock);
	}
	table_close(rel, AccessShareLock);
	return pages;
}

/* For a reader that has moved; this spares most commits a purge that would find too little. */
void
purge_if_worthwhile(const Log *log)
{
	for (int i = 0; i < LOG_SEGMENTS; i++)
		if (segment_pages(log->segments[i], true) >= TRUNCATE_PAGES)
			purge_at_commit(log->id, false);
}

static List *
all_positions(const Log *log, Snapshot snapshot)
{
	return OidIsValid(log->master) ? log_positions(log->id, 0, snapshot) : queue_positions(log->id);
}

static bool
stop_at_first(const LogRow *row, void *unused)
{
	return false;
}

/*
 * A reader that registers after our snapshot starts from a later one.  The oldest position
 * mostly decides, which spares each of many readers a look at all the others.
 */
static bool
segment_is_consumed(const Log *log, int segment)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Oid relid = log->segments[segment];
	List *oldest = OidIsValid(log->master) ? log_oldest_position(log->id) : NIL;
	bool consumed =
		(oldest == NIL || segment_scan(relid, oldest, snapshot, stop_at_first, NULL)) &&
		segment_scan(relid, all_positions(log, snapshot), snapshot, stop_at_first, NULL);

	UnregisterSnapshot(snapshot);
	return consumed;
}

/* Locks all of "relids" exclusively, or none. */
static bool
try_lock_all(const List *relids)
{
	for (int locked = 0; locked < list_length(relids); locked++)
		if (!ConditionalLockRelationOid(list_nth_oid(relids, locked), AccessExclusiveLock))
		{
			while (locked-- > 0)
				UnlockRelationOid(list_nth_oid(relids, locked), AccessExclusiveLock);
			return false;
		}
	return true;
}

static bool
try_truncate(const Log *log, int segment)
{
	Relation rel;
	List *relids;
	ListCell *cell;
	bool truncated = false;

	if (!segment_is_consumed(log, segment))
		return false;
	rel = table_open(log->segments[segment], AccessShareLock);
	relids = lcons_oid(RelationGetRelid(rel), RelationGetIndexList(rel));
	if (OidIsValid(rel->rd_rel->reltoastrelid))
		relids = lappend_oid(relids, rel->rd_rel->reltoastrelid);

	/* With the lock no writer is in progress, but one may have come and gone. */
	if (try_lock_all(relids))
	{
		truncated = segment_is_consumed(log, segment);
		if (truncated)
			ExecuteTruncateGuts(list_make1(rel), list_make1_oid(RelationGetRelid(rel)), NIL,
								DROP_RESTRICT, false, false);
		else
			foreach(cell, relids)
				UnlockRelationOid(lfirst_oid(cell), AccessExclusiveLock);
	}
	table_close(rel, AccessShareLock);
	return truncated;
}

static void
delete_consumed(const Log *log, int segment)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	segment_delete_seen(log->segments[segment], all_positions(log, snapshot), snapshot);
	UnregisterSnapshot(snapshot);
}

static void
switch_segments(const Log *log)
{
	catalog_query("UPDATE repl.log_data SET active_segment = $2 WHERE id = $1", "ii", log->id,
				  !log->active);
	CacheInvalidateRelcacheByRelid(log_signal_relation(log));
}

/* Truncates one segment at most, which leaves the other to writers. */
static void
purge_segments(const Log *log, bool thorough)
{
	BlockNumber least = thorough ? 1 : TRUNCATE_PAGES;
	BlockNumber pages[LOG_SEGMENTS] = {segment_pages(log->segments[0], true),
									   segment_pages(log->segments[1], true)};
	int larger = pages[1] > pages[0];

	if (pages[larger] >= least && try_truncate(log, larger))
		pages[larger] = 0;
	else if (pages[!larger] >= least && try_truncate(log, !larger))
		pages[!larger] = 0;

	for (int i = 0; thorough && i < LOG_SEGMENTS; i++)
		if (pages[i] > 0)
			delete_consumed(log, i);
	if (pages[log->active] >= TRUNCATE_PAGES && pages[!log->active] < TRUNCATE_PAGES)
		switch_segments(log);
}

static void
purge(int32 id)
{
	LOCKTAG purging;
	Log log;
	int locked = 0;

	SET_LOCKTAG_OBJECT(purging, MyDatabaseId, catalog_relation("log_data"), id, 0);
	if (LockAcquire(&purging, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL ||
		!log_by_id(id, &log))
		return;
	while (locked < LOG_SEGMENTS &&
		   ConditionalLockRelationOid(log.segments[locked], RowExclusiveLock))
		locked++;

	/* The log may have been dropped before we got the locks. */
	if (locked == LOG_SEGMENTS && log_by_id(id, &log) &&
		((bms_is_member(id, grown) &&
		  (drop_overdue_readers(&log) || log_demand(id).commit_views)) ||
		 bms_is_member(id, requested)))
		purge_segments(&log, bms_is_member(id, requested_thorough));
}

void
purge_at_xact(XactEvent event)
{
	int id = -1;

	if (event == XACT_EVENT_PRE_COMMIT && (requested || grown) &&
		OidIsValid(catalog_find_relation("log_data")))
	{
		SavedIdentity saved = identity_assume(catalog_owner());
		Bitmapset *all = bms_union(requested, grown);

		/* A transaction may turn read-only after it has written. */
		XactReadOnly = false;
		PushActiveSnapshot(GetLatestSnapshot());
		CommandCounterIncrement();
		while ((id = bms_next_member(all, id)) >= 0)
			purge(id);
		PopActiveSnapshot();
		identity_restore(saved);
	}
	requested = NULL;
	requested_thorough = NULL;
	grown = NULL;
}

Datum
repl_purge_log(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	PreventCommandIfReadOnly("repl.purge_log()");
	if (PG_ARGISNULL(0))
		foreach(cell, catalog_query("SELECT l.id FROM repl.log_data l"
									" JOIN pg_class c ON c.oid = l.master"
									" WHERE pg_has_role($1, c.relowner, 'USAGE')",
									"o", GetUserId()))
			purge_at_commit(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value), true);
	else
	{
		require_relation_owner(PG_GETARG_OID(0));
		purge_at_commit(log_lookup(PG_GETARG_OID(0)).id, true);
	}
	PG_RETURN_VOID();
}
