/*
 * version.c
 *		The versions of rows, for tables in which the latest change wins.
 *
 * Versions are only added, and a row's is the greatest, so nobody waits here: the row's own
 * lock orders its writers.  One that no master can still undercut is purged.  The version of
 * the empty key then rises to it, so that a slow clock cannot put a later change before it.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/site.h"
#include "log/version.h"

#define KEY_LOCKS 16

/* The columns of repl.version_data, from 0. */
enum
{
	VERSION_MEMBER,
	VERSION_KEY,
	VERSION_STAMP,
	VERSION_SLOT,
	VERSION_HISTORY,
	VERSION_XID,
	VERSION_WIDTH
};

struct Versions
{
	int32 member;
	Relation rel;
	Relation index;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	CatalogIndexState indexes;
};

Versions *
versions_open(int32 member)
{
	Versions *versions = palloc0(sizeof(Versions));

	versions->member = member;
	versions->rel = table_open(catalog_relation("version_data"), RowExclusiveLock);
	versions->index = index_open(catalog_relation("version_data_key"), AccessShareLock);
	versions->scan = index_beginscan(versions->rel, versions->index, SnapshotSelf, NULL, 2, 0);
	versions->slot = table_slot_create(versions->rel, NULL);
	versions->indexes = CatalogOpenIndexes(versions->rel);
	return versions;
}

void
versions_close(Versions *versions)
{
	CatalogCloseIndexes(versions->indexes);
	ExecDropSingleTupleTableSlot(versions->slot);
	index_endscan(versions->scan);
	index_close(versions->index, NoLock);
	table_close(versions->rel, NoLock);
	pfree(versions);
}

/* As committed now, or as we have made it. */
Version
version_latest(Versions *versions, ByteReader key)
{
	bytea *sought = bytes_to_bytea(key);
	const Datum *values = versions->slot->tts_values;
	Version version = {0};
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(versions->member));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_BYTEAEQ, PointerGetDatum(sought));
	index_rescan(versions->scan, keys, 2, NULL, 0);
	if (index_getnext_slot(versions->scan, ForwardScanDirection, versions->slot))
	{
		slot_getallattrs(versions->slot);
		version =
			(Version){DatumGetInt64(values[VERSION_STAMP]), DatumGetInt32(values[VERSION_SLOT]),
					  DatumGetInt64(values[VERSION_HISTORY]), DatumGetUInt64(values[VERSION_XID])};
	}
	pfree(sought);
	return version;
}

/* Whether the snapshot is from before the version that version_latest has just found. */
bool
version_is_later_than(const Versions *versions, Snapshot snapshot)
{
	return !table_tuple_satisfies_snapshot(versions->rel, versions->slot, snapshot);
}

void
version_add(Versions *versions, ByteReader key, Version version)
{
	bytea *stored = bytes_to_bytea(key);
	Datum values[] = {Int32GetDatum(versions->member), PointerGetDatum(stored),
					  Int64GetDatum(version.stamp),	   Int32GetDatum(version.slot),
					  Int64GetDatum(version.history),  UInt64GetDatum(version.xid)};
	HeapTuple tuple =
		heap_form_tuple(RelationGetDescr(versions->rel), values, (bool[VERSION_WIDTH]){0});

	CatalogTupleInsertWithInfo(versions->rel, tuple, versions->indexes);
	heap_freetuple(tuple);
	pfree(stored);
}

/*
 * Adds the version of a change that we make now, with a stamp of "earliest" or more.  A
 * transaction gives a row one version, since its triggers fire in no set order.
 */
Version
version_of_own_change(Versions *versions, ByteReader key, int32 slot, int64 earliest)
{
	Version latest = version_latest(versions, key);
	Version floor;
	Version version = {0, slot, site_history(),
					   U64FromFullTransactionId(GetTopFullTransactionId())};

	if (latest.slot == slot && latest.history == version.history && latest.xid == version.xid)
		return latest;
	floor = version_latest(versions, byte_reader("", 0));
	version.stamp = Max(earliest, Max(latest.stamp, floor.stamp) + 1);
	version_add(versions, key, version);
	return version;
}

/* Stands in for the lock of a row that is not there; inserters share it. */
void
version_lock_absent(const Versions *versions, ByteReader key, LOCKMODE mode)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationGetRelid(versions->rel), versions->member,
					   bytes_hash(key) % KEY_LOCKS);
	(void) LockAcquire(&tag, mode, false, false);
}

/*
 * Removes the versions that every master but their own has reported applying.  Whatever
 * such a master had done before reached us ahead of its report, unless it is parked.  The edits
 * of an updatable view can be as old as its last refresh.
 */
void
versions_purge(int32 log)
{
	if (!lock_name_in("version_data", psprintf("%d", log), ExclusiveLock, false))
		return;
	catalog_query(
		"WITH horizon AS MATERIALIZED ("
		"  SELECT o.slot, coalesce(l.history, 9223372036854775807) AS history, l.xid"
		"  FROM repl.master_data o LEFT JOIN LATERAL ("
		"    SELECT coalesce(p.history, 0) AS history, p.xid"
		"    FROM repl.master_data y JOIN repl.master_group_data g USING (log)"
		"    LEFT JOIN repl.passed_data p ON (p.log, p.site, p.origin) = ($1, y.site, o.site)"
		"    WHERE y.log = $1 AND y.slot NOT IN (o.slot, g.slot) ORDER BY 1, 2 LIMIT 1) l ON true"
		"  WHERE o.log = $1),"
		" branches AS MATERIALIZED ("
		"  SELECT member, extract(epoch FROM min(last_sync) - '2000-01-01Z') * 1e6 AS stamp"
		"  FROM repl.branch_data WHERE member IN (SELECT id FROM repl.member_data WHERE log = $1) GROUP BY member),"
		" gone AS ("
		"  DELETE FROM repl.version_data v USING repl.member_data m"
		"  WHERE m.log = $1 AND v.member = m.id AND v.key <> ''"
		"    AND NOT EXISTS (SELECT FROM repl.error_data WHERE m.id = ANY (members))"
		"    AND NOT EXISTS (SELECT FROM branches b WHERE b.member = m.id AND b.stamp <= v.stamp)"
		"    AND NOT EXISTS (SELECT FROM horizon h WHERE h.slot = v.slot"
		"                    AND (v.history > h.history"
		"                         OR v.history = h.history AND v.xid >= h.xid))"
		"  RETURNING v.member, v.stamp),"
		" floors AS (SELECT member, max(stamp) AS stamp FROM gone GROUP BY member),"
		" old AS ("
		"  DELETE FROM repl.version_data v USING floors f"
		"  WHERE v.member = f.member AND v.key = '' RETURNING v.member, v.stamp)"
		" INSERT INTO repl.version_data"
		" SELECT member, '', max(stamp), 0, 0, '0' FROM (TABLE floors UNION ALL TABLE old) s"
		" GROUP BY member",
		"i", log);
}
