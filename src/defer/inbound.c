/*
 * inbound.c
 *		How far this site has got in other sites' queues, and the markers that tell others.
 *
 * A transaction that applies a group's changes puts a marker in the group's own queue.  Any
 * later change of those rows follows it, and so waits at a third site for the same changes.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "base/hint.h"
#include "base/identity.h"
#include "base/keyed.h"
#include "base/names.h"
#include "base/result.h"
#include "base/site.h"
#include "defer/inbound.h"
#include "defer/receive.h"
#include "log/buffer.h"
#include "log/version.h"

#define VERSION_BYTES_A_SECOND (512 * 1024)
#define PREPARED_WAIT_MILLISECONDS 5000

static const KeyedColumns inbound_columns = {"inbound_data_pkey",
											 {"incarnation", "progress", "halted"}};

void
inbound_lock(const char *channel, const char *origin)
{
	(void) lock_name_in("inbound_data", psprintf("%s/%s", channel, origin), ExclusiveLock, true);
}

static LOCKTAG
presence_tag(const char *origin)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relation("passed_data"),
					   bytes_hash(byte_reader(origin, strlen(origin))), 0);
	return tag;
}

/* That site's push is being applied, from now on or no longer.  An error ends that too. */
void
inbound_announce(const char *origin, bool present)
{
	LOCKTAG tag = presence_tag(origin);

	if (present)
		(void) LockAcquire(&tag, ShareLock, true, false);
	else
		(void) LockRelease(&tag, ShareLock, true);
}

bool
inbound_is_present(const char *origin)
{
	LOCKTAG tag = presence_tag(origin);

	return LockAcquire(&tag, ExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL ||
		   !LockRelease(&tag, ExclusiveLock, false);
}

bool
inbound_find(const char *channel, const char *origin, Inbound *inbound)
{
	CatalogRow row = keyed_fetch(
		&inbound_columns, (Datum[]){CStringGetTextDatum(channel), CStringGetTextDatum(origin)});

	*inbound = (Inbound){channel, origin};
	if (row)
		*inbound = (Inbound){channel, origin, row_text(row, 0),
							 progress_decode(bytea_reader(row[1].value)),
							 (uint64) DatumGetInt64(row[2].value)};
	return row != NULL;
}

/* The caller holds its lock. */
void
inbound_store(const Inbound *inbound)
{
	keyed_store(
		&inbound_columns,
		(Datum[]){CStringGetTextDatum(inbound->channel), CStringGetTextDatum(inbound->origin)},
		(NullableDatum[]){text_or_null(inbound->incarnation),
						  {PointerGetDatum(bytes_to_bytea(progress_encode(&inbound->progress)))},
						  {Int64GetDatum((int64) inbound->halted)}});
}

Inbound
inbound_of_feed(const ChunkFeed *feed, const char *origin, bool lock)
{
	Inbound inbound;

	if (lock)
	{
		int level = NewGUCNestLevel();

		setting_pin("lock_timeout", psprintf("%d", push_lock_timeout));
		inbound_lock(feed->channel, feed->of_group ? origin : "");
		AtEOXact_GUC(false, level);
	}
	if (!inbound_find(feed->channel, feed->of_group ? origin : "", &inbound) && feed->of_group)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("site \"%s\" is not a master of group \"%s\" here", origin, feed->channel),
			errhint(
				"At the definition site, run repl.add_master() or repl.remove_master() again. A site that was removed runs repl.drop_master_group()."));
	if (inbound.incarnation && string_position(feed->incarnations, inbound.incarnation) < 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("another incarnation of site \"%s\" has taken this one's place", origin),
			errdetail("A copy of its database has run repl.claim_site() and pushed."),
			errhint(
				"Stop using one of the two; in a master group, run repl.resync() for the other."));
	inbound.incarnation = llast(feed->incarnations);
	return inbound;
}

/*
 * Waits for what the chunk's origin, or a synchronous master of its groups, has committed and we
 * have only prepared.  Those sites' recovery workers push too, so this must not take long.
 */
void
inbound_await_prepared(const ChunkHeader *header)
{
	List *groups = NIL;
	int level = NewGUCNestLevel();
	ErrorHint hint;
	ListCell *cell;

	for (int i = 0; i < header->nfeeds; i++)
		if (header->feeds[i].of_group)
			groups = lappend(groups, unconstify(char *, header->feeds[i].channel));
	setting_pin("lock_timeout", psprintf("%d", Min(push_lock_timeout, PREPARED_WAIT_MILLISECONDS)));
	hint_begin(
		&hint, ERRCODE_LOCK_NOT_AVAILABLE,
		"An earlier transaction is in doubt at that site; see repl.in_doubt_transactions there.");
	foreach(cell,
			groups == NIL || max_prepared_xacts == 0
				? NIL
				: catalog_query("SELECT transaction FROM repl.prepared_data WHERE coordinator = $1"
								" OR coordinator IN (SELECT site FROM repl.synchronous_peer_data"
								"                    WHERE grp = ANY ($2))",
								"tT", header->origin, groups))
		XactLockTableWait(DatumGetTransactionId(((CatalogRow) lfirst(cell))[0].value), NULL, NULL,
						  XLTW_None);
	hint_end(&hint);
	AtEOXact_GUC(false, level);
}

/* Whoever could not write to a group's tables must not move its queues either. */
void
inbound_authorize(const ChunkFeed *feed)
{
	if (feed->of_group &&
		catalog_row("SELECT FROM repl.master_group_data g JOIN repl.member_data m USING (log)"
					" WHERE g.name = $1 AND m.active HAVING NOT"
					" bool_or(has_table_privilege($2, m.tbl, 'INSERT, UPDATE, DELETE'))",
					"to", feed->channel, GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for master group \"%s\"", feed->channel),
				errhint("Grant INSERT, UPDATE and DELETE on its tables to role \"%s\".",
						GetUserNameFromId(GetUserId(), false)));
}

/*
 * NULL if we have what the marker asks for, or if that is of this site or of a former master.  We
 * have a synchronous master's transactions before its queue says so, unless a change of mode has
 * not reached us.
 */
const char *
inbound_awaited_site(const Record *record)
{
	Marker marker;
	Inbound inbound;

	if (record->heading->view)
		return NULL;
	marker = marker_decode(record->body, record->heading->layout->encoding);
	if (!inbound_find(record->heading->group, marker.site, &inbound) ||
		marker_is_satisfied(&marker, &inbound.progress) ||
		(marker.synchronous && string_position(marker.synchronous, site_name()) >= 0 &&
		 catalog_row("SELECT FROM repl.synchronous_peer_data WHERE grp = $1 AND site = $2", "tt",
					 record->heading->group, marker.site)))
		return NULL;
	return marker.site;
}

/* For a marker of "origin" that we have got past.  Row versions are purged by these. */
void
inbound_note_marker(const Record *record, const char *origin)
{
	Marker marker = marker_decode(record->body, record->heading->layout->encoding);

	catalog_query(
		"INSERT INTO repl.passed_data SELECT DISTINCT log, $2, $3, $4, $5 FROM repl.master_group_data g"
		" JOIN repl.resolution_data r USING (log) WHERE g.name = $1 AND r.method = 'latest_change'"
		" ON CONFLICT (log, site, origin) DO UPDATE SET history = $4, xid = $5",
		"tttld", record->heading->group, origin, marker.site, marker.reach.settled_history, XID8OID,
		UInt64GetDatum(marker.reach.settled_xid));
}

/* At the end of a push.  It reads all the versions, so it pauses for longer the more there are. */
void
inbound_purge_versions(const Inbound *inbound)
{
	CatalogRow due = catalog_row(
		"UPDATE repl.inbound_data SET versions_purged = clock_timestamp() FROM repl.master_group_data g"
		" WHERE channel = $1 AND origin = $2 AND g.name = $1"
		"  AND EXISTS (SELECT FROM repl.resolution_data WHERE log = g.log AND method = 'latest_change')"
		"  AND coalesce(versions_purged, '-infinity') < clock_timestamp()"
		"      - pg_relation_size('repl.version_data') / $3 * interval '1 s'"
		" RETURNING g.log",
		"tti", inbound->channel, inbound->origin, VERSION_BYTES_A_SECOND);

	if (due)
		versions_purge(DatumGetInt32(due[0].value));
}

/* Two masters need markers only for purging row versions.  A third counts while it is joining. */
void
inbound_enqueue_marker(const Inbound *inbound)
{
	CatalogRow group = catalog_row(
		"SELECT log, EXISTS (SELECT FROM repl.resolution_data"
		" WHERE log = g.log AND method = 'latest_change'),"
		" (SELECT array_agg(site) FROM repl.master_data WHERE log = g.log AND synchronous"
		"  HAVING bool_or(site = $2)) FROM repl.master_group_data g WHERE name = $1",
		"tt", inbound->channel, inbound->origin);
	Log queue;

	if (inbound->progress.reach.last.history != 0 && group &&
		log_by_id(DatumGetInt32(group[0].value), &queue) &&
		(DatumGetBool(group[1].value) || queue_has_several_destinations(queue.id)))
		buffer_enqueue(&queue, &(Heading){.kind = RECORD_MARKER, .group = inbound->channel}, 0,
					   marker_encode(inbound->origin, &inbound->progress, row_text_list(group, 2)));
}

void
check_deferred_constraints(void)
{
	AfterTriggerSetState(&(ConstraintsSetStmt){.type = T_ConstraintsSetStmt, .deferred = false});
}
