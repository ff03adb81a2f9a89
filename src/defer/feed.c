/*
 * feed.c
 *		The catalog of feeds, and what becomes of them when their link or site changes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/ddl.h"
#include "base/names.h"
#include "base/site.h"
#include "defer/backlog.h"
#include "job/job.h"
#include "link/definition.h"
#include "link/link.h"
#include "log/buffer.h"
#include "log/definition.h"
#include "log/purge.h"
#include "log/version.h"

#define SELECT_FEED                                                                                \
	"SELECT p.log, p.destination, p.channel, g.log IS NOT NULL, p.incarnations, p.progress,"       \
	" (SELECT 1 << slot FROM repl.master_data WHERE log = p.log AND site = p.destination),"        \
	" p.site,"                                                                                     \
	" p.history, " POSITION_COLUMNS                                                                \
	" FROM repl.feed_data p LEFT JOIN repl.master_group_data g USING (log) WHERE "

PG_FUNCTION_INFO_V1(repl_claim_site);
PG_FUNCTION_INFO_V1(repl_purge);

static List *withheld;
static uint64 withheld_in; /* the transaction */

/* A push connects as the link's owner, so whoever queues for it must get to be the same user. */
void
destination_check_access(const char *destination)
{
	ForeignServer *server;

	LockDatabaseObject(ForeignServerRelationId, link_get(destination)->server, 0, AccessShareLock);
	server = link_lookup(destination);
	if (has_privs_of_role(GetUserId(), server->owner))
		return;
	if (!link_is_fixed_for(server->serverid, server->owner))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("cannot queue for link \"%s\", since pushes connect as its owner", destination),
			errhint("Use a link of your own, or one with a fixed user."));
	link_require_password(link_get(destination));
}

/*
 * For a transaction that changes the destination's progress at both ends.  A push of its own
 * would wait for it there, unseen by either deadlock detector.
 */
void
destination_withhold(const char *destination)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	withheld = lappend(withheld_in == buffer_generation ? withheld : NIL, pstrdup(destination));
	withheld_in = buffer_generation;
	MemoryContextSwitchTo(caller);
	destination_lock(destination);
}

bool
destination_is_withheld(const char *destination)
{
	return withheld_in == buffer_generation && string_position(withheld, destination) >= 0;
}

void
refuse_if_withheld(const char *destination)
{
	if (destination_is_withheld(destination))
		ereport(
			ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("cannot push to \"%s\" in the transaction that has copied a master group to it",
				   destination),
			errhint("Commit first."));
}

/* For whoever changes its feeds, until the transaction ends. */
void
destination_lock(const char *destination)
{
	(void) lock_name_in("feed_data", destination, ExclusiveLock, true);
}

bool
destination_try_lock(const char *destination)
{
	return lock_name_in("feed_data", destination, ExclusiveLock, false);
}

static Feed *
feed_from_row(CatalogRow row)
{
	Feed *feed = palloc(sizeof(Feed));

	*feed = (Feed){.destination = row_text(row, 1),
				   .channel = row_text(row, 2),
				   .of_group = DatumGetBool(row[3].value),
				   .incarnations = row_text_list(row, 4),
				   .progress = progress_decode(bytea_reader(row[5].value)),
				   .slot_bit = (uint16) DatumGetInt32(row[6].value),
				   .site = row_text(row, 7),
				   .position = *position_in_history_from_row(&row[8])};
	return log_by_id(DatumGetInt32(row[0].value), &feed->log) ? feed : NULL;
}

/* Without a snapshot, as they are now. */
List *
feeds_of_destination(const char *destination, Snapshot snapshot)
{
	List *feeds = NIL;
	ListCell *cell;

	foreach(cell, catalog_query_at(snapshot, SELECT_FEED "p.destination = $1 ORDER BY 1", "t",
								   destination))
	{
		Feed *feed = feed_from_row(lfirst(cell));

		if (feed)
			feeds = lappend(feeds, feed);
	}
	return feeds;
}

/* Those that have only to tell it which transactions it has had, but for markers. */
List *
synchronous_feeds(const char *destination)
{
	List *feeds = feeds_of_destination(destination, NULL);
	ListCell *cell;

	foreach(cell, feeds)
		if ((((Feed *) lfirst(cell))->log.synchronous & ((Feed *) lfirst(cell))->slot_bit) == 0)
			feeds = foreach_delete_current(feeds, cell);
	return feeds;
}

/* Without a destination, any of the log's.  NULL if there is none. */
Feed *
feed_find(int32 log, const char *destination)
{
	CatalogRow row =
		catalog_row(SELECT_FEED "p.log = $1 AND p.destination = coalesce($2, p.destination)"
								" ORDER BY (p.history, p.next_xid) DESC LIMIT 1",
					"it", log, destination);

	return row ? feed_from_row(row) : NULL;
}

/* One that has had nothing; the caller stores it. */
Feed *
feed_new(int32 log, const char *destination, const char *channel)
{
	Feed *feed = palloc(sizeof(Feed));

	*feed = (Feed){.destination = destination,
				   .channel = channel,
				   .incarnations = list_make1(site_incarnation()),
				   .position.history = site_history()};
	if (!log_by_id(log, &feed->log))
		elog(ERROR, "queue %d does not exist", log);
	return feed;
}

void
feed_store(const Feed *feed)
{
	catalog_query(
		"INSERT INTO repl.feed_data VALUES ($1, $2, $3, $4, $5, '0', 0, $6, $7, $8, $9)"
		" ON CONFLICT (log, destination) DO UPDATE SET history = $3, next_xid = $4,"
		" running = $5, channel = $6, progress = $7, incarnations = $8, site = coalesce($9, feed_data.site)",
		"itlddtBTt", feed->log.id, feed->destination, feed->position.history, XID8OID,
		UInt64GetDatum(feed->position.next_xid), XID8ARRAYOID,
		position_running_array(&feed->position), feed->channel,
		bytes_to_bytea(progress_encode(&feed->progress)), feed->incarnations, feed->site);
}

void
feed_drop(int32 log, const char *destination)
{
	Log queue;

	destination_lock(destination);
	catalog_query("WITH a AS (DELETE FROM repl.attempt_data WHERE log = $1)"
				  " DELETE FROM repl.feed_data WHERE log = $1 AND destination = $2",
				  "it", log, destination);
	if (log_by_id(log, &queue))
		CacheInvalidateRelcacheByRelid(log_signal_relation(&queue));
	purge_at_commit(log, true);
}

/* False in a restored dump or a template copy, until repl.claim_site(). */
bool
feed_is_claimed(const Feed *feed)
{
	return strcmp(llast(feed->incarnations), site_incarnation()) == 0;
}

/* Made when first needed.  Two first callers make one each, so that neither waits. */
Log
call_queue(const char *destination)
{
	CatalogRow row =
		catalog_row("SELECT min(log), gen_random_uuid()::text FROM repl.feed_data f"
					" WHERE destination = $1"
					" AND NOT EXISTS (SELECT FROM repl.master_group_data WHERE log = f.log)",
					"t", destination);
	Feed *feed = feed_new(row[0].isnull ? log_create(InvalidOid) : DatumGetInt32(row[0].value),
						  destination, row_text(row, 1));

	if (row[0].isnull)
		feed_store(feed);
	return feed->log;
}

/* Its settings and schedule. */
void
destination_forget(const char *destination)
{
	CatalogRow row = catalog_row("DELETE FROM repl.destination_data WHERE link = $1 RETURNING job",
								 "t", destination);

	if (row && !row[0].isnull)
		job_delete(DatumGetInt64(row[0].value));
}

static void
refuse_link_of_group(const char *link, const char *verb)
{
	CatalogRow row =
		catalog_row("SELECT g.name FROM repl.feed_data f"
					" JOIN repl.master_group_data g USING (log) WHERE destination = $1",
					"t", link);

	if (row)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot %s link \"%s\" because master group \"%s\" uses it", verb, link,
					   row_text(row, 0)),
				errhint("Change it with repl.alter_link(), or use repl.remove_master() first."));
}

static void
refuse_queued_calls(const DdlEvent *event)
{
	ForeignServer *server = link_find(event->name);

	if (server == NULL ||
		!object_ownercheck(ForeignServerRelationId, server->serverid, GetUserId()))
		return;
	refuse_link_of_group(event->name, "drop");

	/* This waits out those who are deferring calls. */
	LockDatabaseObject(ForeignServerRelationId, server->serverid, 0, AccessExclusiveLock);
	if (!event->cascade &&
		backlog_size(feeds_of_destination(event->name, NULL), NULL).transactions > 0)
		ereport(
			ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			errmsg("cannot drop link \"%s\" because transactions are queued for it", event->name),
			errhint("Push them, or pass cascade => true to discard them."));
}

/* Whoever takes the name next must not get them. */
static void
drop_calls(const char *link)
{
	ListCell *cell;

	refuse_link_of_group(link, "drop");
	foreach(cell, feeds_of_destination(link, NULL))
	{
		feed_drop(((Feed *) lfirst(cell))->log.id, link);
		log_remove(((Feed *) lfirst(cell))->log.id);
	}
	destination_forget(link);
}

void
destinations_follow_ddl(const List *events)
{
	ListCell *cell;

	foreach(cell, events)
	{
		DdlEvent *event = lfirst(cell);

		if (event->kind == DDL_SERVER_DROPPING)
			refuse_queued_calls(event);
		else if (event->kind == DDL_SERVER_DROPPED)
			drop_calls(event->name);
		if (event->kind != DDL_SERVER_RENAMED || link_find(event->new_name) == NULL)
			continue;
		refuse_link_of_group(event->name, "rename");
		catalog_query("WITH d AS (UPDATE repl.destination_data SET link = $2 WHERE link = $1)"
					  " UPDATE repl.feed_data SET destination = $2 WHERE destination = $1",
					  "tt", event->name, event->new_name);
	}
}

Datum
repl_claim_site(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("repl.claim_site()");
	catalog_query("WITH g AS (UPDATE repl.master_group_data SET incarnation = $1)"
				  " UPDATE repl.feed_data SET incarnations = incarnations || $1"
				  " WHERE incarnations[cardinality(incarnations)] <> $1",
				  "t", site_incarnation());
	PG_RETURN_VOID();
}

Datum
repl_purge(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	PreventCommandIfReadOnly("repl.purge()");
	foreach(cell, catalog_query("SELECT id FROM repl.log_data WHERE master IS NULL", ""))
	{
		int32 log = DatumGetInt32(((CatalogRow) lfirst(cell))[0].value);

		purge_at_commit(log, true);
		versions_purge(log);
	}
	PG_RETURN_VOID();
}
