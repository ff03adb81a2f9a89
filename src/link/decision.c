/*
 * decision.c
 *		What a coordinator keeps, so that prepared transactions can be settled after any crash.
 *
 * The decision to commit is a row that commits with our transaction; without one, the answer is
 * to roll back.  To know where to look, we first make a *partner* row durable, which no abort
 * takes back.  Its time is part of the gid, so that a physical copy of this database, which has
 * old partner rows only, leaves our transactions alone.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xlog.h"
#include "catalog/indexing.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/site.h"
#include "link/decision.h"
#include "link/recovery.h"

/* The columns of partner_data; decision_data has two more. */
enum
{
	COLUMN_LINK,
	COLUMN_ROLE,
	COLUMN_ADDRESS,
	COLUMN_INCARNATION,
	COLUMN_SINCE,
	COLUMN_GID,
	COLUMN_ERROR,
	COLUMNS
};

typedef struct Row
{
	Datum values[COLUMNS];
	bool nulls[COLUMNS];
} Row;

/* For a link that is connected. */
char *
link_address(const Link *link)
{
	return psprintf("%s:%s/%s", PQhost(link->conn), PQport(link->conn), PQdb(link->conn));
}

char *
gid_prefix(TimestampTz partner_since)
{
	return psprintf(GID_PREFIX "%s:%llx:", site_incarnation(), (unsigned long long) partner_since);
}

static Row
describe(const Link *link)
{
	return (Row){{CStringGetTextDatum(NameStr(link->name)), ObjectIdGetDatum(link->role),
				  CStringGetTextDatum(link_address(link)), CStringGetTextDatum(site_incarnation()),
				  TimestampTzGetDatum(GetCurrentTimestamp())},
				 {[COLUMN_ERROR] = true}};
}

static bool
is_in_term(TimestampTz since, TimestampTz now)
{
	return since >= PgStartTime && since <= now && now < since + PARTNER_TERM;
}

/* The time of a row that can stand for "wanted", or 0.  This takes no predicate lock. */
static TimestampTz
find_partner(Relation rel, const Row *wanted)
{
	TableScanDesc scan = table_beginscan(rel, SnapshotSelf, 0, NULL);
	TimestampTz since = 0;
	HeapTuple tuple;

	while (since == 0 && (tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Row row;
		bool matches;

		heap_deform_tuple(tuple, RelationGetDescr(rel), row.values, row.nulls);
		matches = is_in_term(DatumGetTimestampTz(row.values[COLUMN_SINCE]),
							 DatumGetTimestampTz(wanted->values[COLUMN_SINCE]));
		for (int i = 0; matches && i < COLUMN_SINCE; i++)
			matches = datum_image_eq(row.values[i], wanted->values[i], i == COLUMN_ROLE,
									 i == COLUMN_ROLE ? (int) sizeof(Oid) : -1);
		if (matches)
			since = DatumGetTimestampTz(row.values[COLUMN_SINCE]);
	}
	table_endscan(scan);
	return since;
}

static TimestampTz
enter_partner(Row *row)
{
	Relation rel = table_open(catalog_relation("partner_data"), RowExclusiveLock);
	TimestampTz since = find_partner(rel, row);

	if (since == 0)
	{
		insert_irrevocably(rel, row->values, row->nulls);
		since = DatumGetTimestampTz(row->values[COLUMN_SINCE]);
	}
	table_close(rel, NoLock);
	return since;
}

static char *
make_gid(TimestampTz partner_since, const char *site)
{
	uint64 random;

	if (!pg_strong_random(&random, sizeof(random)))
		elog(ERROR, "could not generate a random number");
	return MemoryContextStrdup(
		TopTransactionContext,
		psprintf("%s%016llx:%s", gid_prefix(partner_since), (unsigned long long) random, site));
}

/* A standby that takes over must have it too.  The server's wait swallows a cancel. */
static void
make_durable(XLogRecPtr end)
{
	int level = NewGUCNestLevel();
	bool has_arrived;

	XLogFlush(end);
	setting_pin("client_min_messages", "error");
	HOLD_INTERRUPTS();
	SyncRepWaitForLSN(end, false);
	RESUME_INTERRUPTS();
	AtEOXact_GUC(false, level);
	CHECK_FOR_INTERRUPTS();
	if (!SyncRepRequested() || SyncRepStandbyNames[0] == '\0')
		return;
	LWLockAcquire(SyncRepLock, LW_SHARED);
	has_arrived = WalSndCtl->lsn[SYNC_REP_WAIT_WRITE] >= end;
	LWLockRelease(SyncRepLock);
	if (!has_arrived)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("canceling the commit, which was waiting for a synchronous standby"),
				errdetail("The transaction is rolled back at all sites."));
}

/* Returns a gid for each link, under which it may now prepare. */
List *
decision_record(const List *links)
{
	Relation rel = table_open(catalog_relation("decision_data"), RowExclusiveLock);
	List *gids = NIL;
	List *partners = NIL;
	bool has_new_partner = false;
	const char *site;
	ListCell *cell;

	PushActiveSnapshot(GetLatestSnapshot());
	site = site_name();
	foreach(cell, links)
	{
		const Link *link = lfirst(cell);
		Row row = describe(link);
		TimestampTz *since = palloc(sizeof(TimestampTz));

		*since = link->partner_since;
		if (!is_in_term(*since, DatumGetTimestampTz(row.values[COLUMN_SINCE])))
		{
			*since = enter_partner(&row);
			has_new_partner = true;
		}
		partners = lappend(partners, since);
		gids = lappend(gids, make_gid(*since, site));
		(void) lock_name_in("decision_data", llast(gids), ExclusiveLock, true);
		row.values[COLUMN_GID] = CStringGetTextDatum(llast(gids));
		CatalogTupleInsert(rel, heap_form_tuple(RelationGetDescr(rel), row.values, row.nulls));
	}
	PopActiveSnapshot();
	table_close(rel, NoLock);
	if (has_new_partner)
	{
		make_durable(XactLastRecEnd);
		request_recovery(GetCurrentTimestamp() + RECOVERY_PERIOD);
	}
	foreach(cell, links)
		((Link *) lfirst(cell))->partner_since =
			*(TimestampTz *) list_nth(partners, foreach_current_index(cell));
	ForceSyncCommit();
	return gids;
}

/* Whether its transaction is still at work.  If not, the decision can be read. */
bool
decision_is_pending(const char *gid)
{
	return !lock_name_in("decision_data", gid, ExclusiveLock, false);
}
