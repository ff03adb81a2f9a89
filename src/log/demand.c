/*
 * demand.c
 *		What writers read of our catalog, without SQL: a log, and who needs what of it.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/site.h"
#include "log/position.h"
#include "log/storage.h"

/* Column numbers in our catalog. */
#define Anum_log_id 1
#define Anum_log_master 2
#define Anum_log_active_segment 3
#define Anum_log_synchronous 5
#define Anum_reader_log_reader 1
#define Anum_reader_log_log 2
#define Anum_reader_log_wanted 3
#define Anum_reader_log_pinned 4
#define Anum_reader_log_at_commit 5
#define Anum_commit_log 1
#define Anum_commit_mview 2
#define Anum_commit_history 3
#define Anum_feed_log 1
#define Anum_feed_destination 2
#define Anum_feed_history 3 /* followed by POSITION_COLUMNS */
#define Anum_suspension_log 1

static SysScanDesc
scan_catalog(Relation rel, AttrNumber column, int32 value, Snapshot snapshot)
{
	ScanKeyData key;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(value));
	return systable_beginscan(rel,
							  catalog_relation(psprintf("%s_pkey", RelationGetRelationName(rel))),
							  true, snapshot, 1, &key);
}

static Datum
catalog_column(Relation rel, HeapTuple tuple, AttrNumber column)
{
	bool isnull;

	return heap_getattr(tuple, column, RelationGetDescr(rel), &isnull);
}

/* Whether there is such a log now.  pg_restore --clean drops its tables first. */
bool
log_by_id(int32 id, Log *log)
{
	Relation rel = table_open(catalog_relation("log_data"), AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan = scan_catalog(rel, Anum_log_id, id, snapshot);
	HeapTuple tuple = systable_getnext(scan);
	bool found = tuple != NULL;

	if (found)
	{
		log->id = id;
		log->master = DatumGetObjectId(catalog_column(rel, tuple, Anum_log_master));
		log->active = DatumGetInt32(catalog_column(rel, tuple, Anum_log_active_segment)) != 0;
		log->synchronous = (uint16) DatumGetInt32(catalog_column(rel, tuple, Anum_log_synchronous));
		for (int i = 0; i < LOG_SEGMENTS; i++)
		{
			log->segments[i] = catalog_find_relation(segment_name(id, i));
			found &= OidIsValid(log->segments[i]);
		}
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	return found;
}

/* We do not know which columns such a view needs until it is a reader. */
static void
add_commit_views(LogDemand *demand, int32 id, int that_are_readers)
{
	Relation rel = table_open(catalog_relation("commit_data"), AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan = scan_catalog(rel, Anum_commit_log, id, snapshot);
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		demand->commit_views = lappend_oid(
			demand->commit_views, DatumGetObjectId(catalog_column(rel, tuple, Anum_commit_mview)));
		demand->restored |=
			DatumGetInt64(catalog_column(rel, tuple, Anum_commit_history)) != site_history();
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	if (list_length(demand->commit_views) > that_are_readers)
		demand->wanted = demand->pinned = bms_add_range(NULL, 1, MaxHeapAttributeNumber);
}

/* Counts in readers that are still being added or removed. */
LogDemand
log_demand(int32 id)
{
	Relation rel = table_open(catalog_relation("reader_log_data"), AccessShareLock);
	LogDemand demand = {0};
	int at_commit = 0;
	SnapshotData dirty;
	SysScanDesc scan;
	HeapTuple tuple;

	InitDirtySnapshot(dirty);
	scan = scan_catalog(rel, Anum_reader_log_log, id, &dirty);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		demand.tentative |= TransactionIdIsValid(dirty.xmin);
		demand.readers = lappend_int(
			demand.readers, DatumGetInt32(catalog_column(rel, tuple, Anum_reader_log_reader)));
		demand.wanted = bms_join(
			demand.wanted, int_array_members(catalog_column(rel, tuple, Anum_reader_log_wanted)));
		demand.pinned = bms_join(
			demand.pinned, int_array_members(catalog_column(rel, tuple, Anum_reader_log_pinned)));
		at_commit += DatumGetBool(catalog_column(rel, tuple, Anum_reader_log_at_commit)) &&
					 !TransactionIdIsValid(dirty.xmin) && !TransactionIdIsValid(dirty.xmax);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	add_commit_views(&demand, id, at_commit);
	return demand;
}

/*
 * Copies of a log's rows in a table of ours: the committed ones, and those that are being
 * added, which set *tentative.  A dirty scan alone could miss a row that is being updated.
 */
static List *
rows_present_or_coming(Relation rel, AttrNumber column, int32 id, bool *tentative)
{
	Snapshot latest;
	List *rows = NIL;
	SnapshotData dirty;
	SysScanDesc scan;
	HeapTuple tuple;

	InitDirtySnapshot(dirty);
	scan = scan_catalog(rel, column, id, &dirty);
	while ((tuple = systable_getnext(scan)) != NULL)
		if (TransactionIdIsValid(dirty.xmin))
			rows = lappend(rows, heap_copytuple(tuple));
	systable_endscan(scan);
	*tentative = rows != NIL;

	latest = RegisterSnapshot(GetLatestSnapshot());
	scan = scan_catalog(rel, column, id, latest);
	for (; (tuple = systable_getnext(scan)) != NULL; *tentative = false)
		rows = lappend(rows, heap_copytuple(tuple));
	systable_endscan(scan);
	UnregisterSnapshot(latest);
	return rows;
}

static bool
has_rows(const char *table, AttrNumber column, int32 id, bool *tentative)
{
	Relation rel = table_open(catalog_relation(table), AccessShareLock);
	bool uncommitted;
	bool found = rows_present_or_coming(rel, column, id, &uncommitted) != NIL;

	table_close(rel, AccessShareLock);
	*tentative |= uncommitted;
	return found;
}

/* Its readers are its feeds, which have no IDs. */
LogDemand
queue_demand(int32 id)
{
	LogDemand demand = {0};

	if (has_rows("feed_data", Anum_feed_log, id, &demand.tentative))
		demand.readers = list_make1_int(0);
	demand.suspended = has_rows("suspension_data", Anum_suspension_log, id, &demand.tentative);
	return demand;
}

bool
queue_has_several_destinations(int32 id)
{
	Relation rel = table_open(catalog_relation("feed_data"), AccessShareLock);
	List *rows = rows_present_or_coming(rel, Anum_feed_log, id, &(bool){0});
	bool several = false;
	ListCell *cell;

	foreach(cell, rows)
		several |=
			!datum_image_eq(catalog_column(rel, linitial(rows), Anum_feed_destination),
							catalog_column(rel, lfirst(cell), Anum_feed_destination), false, -1);
	table_close(rel, AccessShareLock);
	return several;
}

static List *
positions_in(const char *table, int32 id)
{
	Relation rel = table_open(catalog_relation(table), AccessShareLock);
	List *positions = NIL;
	bool tentative;
	ListCell *cell;

	foreach(cell, rows_present_or_coming(rel, Anum_feed_log, id, &tentative))
	{
		NullableDatum columns[5];

		for (int i = 0; i < (int) lengthof(columns); i++)
			columns[i].value = catalog_column(rel, lfirst(cell), Anum_feed_history + i);
		positions = lappend(positions, position_in_history_from_row(columns));
	}
	table_close(rel, AccessShareLock);
	return positions;
}

/* The positions with which a queue's destinations, and the views that it serves, may come back. */
List *
queue_positions(int32 id)
{
	return list_concat(positions_in("feed_data", id), positions_in("updatable_data", id));
}
