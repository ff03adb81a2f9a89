/*
 * masters.c
 *		Adding, resynchronizing and removing masters.
 *
 * A master joins with a copy of this site's tables under one snapshot.  The same snapshot shows
 * how far this site was in every other master's queue, and that is where the newcomer starts.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/names.h"
#include "base/site.h"
#include "base/subtransaction.h"
#include "defer/inbound.h"
#include "link/link.h"
#include "master/blueprint.h"
#include "master/drain.h"
#include "master/masters.h"
#include "master/mend.h"
#include "master/modes.h"
#include "master/steps.h"

#define VERSIONS_AT_A_TIME 20000

PG_FUNCTION_INFO_V1(repl_add_master);
PG_FUNCTION_INFO_V1(repl_resync);
PG_FUNCTION_INFO_V1(repl_remove_master);

typedef struct Leaver
{
	const MasterGroup *group;
	const char *site;
} Leaver;

/* Creates those that the site lacks, and returns their OIDs. */
List *
create_missing_tables(const MasterGroup *group, const char *site, const List *relids)
{
	List *missing = missing_tables(group, site, relids);

	if (missing)
		(void) step_at(group, site, STEP_CREATE, blueprint_before_rows(missing));
	return missing;
}

List *
missing_tables(const MasterGroup *group, const char *site, const List *relids)
{
	List *names = NIL;
	List *missing = NIL;
	const char *flags;
	ListCell *cell;

	foreach(cell, relids)
		names = lappend(names, relation_sql_name(lfirst_oid(cell)));
	flags = step_at(group, site, STEP_LIST_MISSING, names);
	for (int i = 0; i < list_length(relids) && flags[i] != '\0'; i++)
		if (flags[i] == '1')
			missing = lappend_oid(missing, list_nth_oid(relids, i));
	return missing;
}

/* Once their rows are there. */
void
complete_tables(const MasterGroup *group, const char *site, const List *members,
				const List *created)
{
	List *floors = NIL;
	ListCell *cell;

	if (created)
		(void) step_at(group, site, STEP_CREATE, blueprint_after_rows(created, group->queue.id));
	foreach(
		cell,
		catalog_query(
			"SELECT format('%I of table %s', conname, conrelid::regclass) FROM pg_constraint"
			" WHERE contype = 'f' AND conparentid = 0 AND conrelid = ANY ($1)"
			" AND confrelid NOT IN (SELECT tbl FROM repl.member_data WHERE log = $2 AND active)",
			"Oi", created, group->queue.id))
		ereport(
			NOTICE,
			errmsg("foreign key %s is not created at site \"%s\"", row_text(lfirst(cell), 0), site),
			errdetail("The table that it refers to is not in the group."));
	foreach(cell, members)
		floors = list_concat(floors, sequence_floors(lfirst(cell)));
	(void) step_at(group, site, STEP_ALIGN, floors);
}

static void
copy_versions(const MasterGroup *group, const char *site, const Member *member, Snapshot snapshot)
{
	bytea *from = bytes_to_bytea(byte_reader("", 0));

	for (;;)
	{
		CatalogRow row = linitial(catalog_query_at(
			snapshot,
			"SELECT json_agg(v)::text, (array_agg(key ORDER BY key DESC))[1] || '\\x00'::bytea FROM"
			" (SELECT DISTINCT ON (key) * FROM repl.version_data WHERE member = $1 AND key >= $2"
			"  ORDER BY key, stamp DESC, slot DESC LIMIT $3) v",
			"iBi", member->id, from, VERSIONS_AT_A_TIME));

		if (row[0].isnull)
			return;
		(void) step_at(group, site, STEP_VERSIONS,
					   list_make2(psprintf("%d", member->number), row_text(row, 0)));
		pfree(DatumGetPointer(row[0].value));
		from = DatumGetByteaP(row[1].value);
	}
}

/* Tells the site where the snapshot stands in each queue. */
static void
pass_on_progress(const MasterGroup *group, const char *site, Feed *own, Snapshot snapshot)
{
	ListCell *cell;

	backlog_skip(own, snapshot);
	feed_store(own);
	(void) step_at(group, site, STEP_EXPECT,
				   list_make3(pstrdup(group->site), text_of_bytes(progress_encode(&own->progress)),
							  site_incarnation()));
	foreach(cell,
			catalog_query_at(snapshot,
							 "SELECT origin, encode(progress, 'hex'), coalesce(incarnation, '')"
							 " FROM repl.inbound_data WHERE channel = $1 AND origin <> $2",
							 "tt", group->name, site))
		(void) step_at(group, site, STEP_EXPECT,
					   list_make3(row_text(lfirst(cell), 0), row_text(lfirst(cell), 1),
								  row_text(lfirst(cell), 2)));
}

/* Afterwards every change that a new snapshot does not see is kept for the site. */
static Feed *
start_own_feed(const MasterGroup *group, const char *site)
{
	Feed *feed;

	destination_withhold(site);
	feed = feed_find(group->queue.id, NULL);
	if (feed)
	{
		(void) step_at(group, group->site, STEP_HOLD,
					   list_make2(pstrdup(site), pstrdup(feed->destination)));
		return feed_find(group->queue.id, site);
	}
	feed = feed_new(group->queue.id, site, group->name);
	feed->progress.reach.era = GetCurrentTimestamp();
	feed_store(feed);
	group_wait_for_writers(group);
	return feed;
}

static void
lock_and_restart(const MasterGroup *group, const char *site, const List *members, bool rejoining)
{
	List *numbers = NIL;
	char *start;
	ListCell *cell;

	foreach(cell, members)
		numbers = lappend(numbers, psprintf("%d", ((Member *) lfirst(cell))->number));
	(void) step_at(group, site, STEP_LOCK, numbers);
	foreach(cell, rejoining ? all_masters(group) : NIL)
		if (strcmp(lfirst(cell), site) != 0)
			(void) drain_to(group, lfirst(cell), site, TOLERATE_OUT_OF_STEP);
	start = step_at(group, site, STEP_RESTART, NIL);
	foreach(cell, all_masters(group))
		if (strcmp(lfirst(cell), site) != 0)
			(void) step_at(group, lfirst(cell), STEP_EXPECT, list_make3(pstrdup(site), start, ""));
}

static void
ship_objects(const MasterGroup *group, const char *site)
{
	ListCell *cell;

	(void) step_at(group, site, STEP_CREATE, blueprint_of_objects(group->queue.id, NULL, NULL));
	foreach(cell, catalog_query("SELECT signature, search_path FROM repl.procedure_data"
								" WHERE log = $1 AND to_regprocedure(signature) IS NOT NULL",
								"i", group->queue.id))
		(void) step_at(group, site, STEP_PROCEDURE,
					   list_make3(row_text(lfirst(cell), 0),
								  procedure_definition(row_text(lfirst(cell), 0)),
								  row_text(lfirst(cell), 1)));
}

/*
 * The site is in the catalog as a master.  Unless "mending" is given, it is taken to have the rows.
 */
static void
join(const MasterGroup *group, const char *site, const Mending *mending)
{
	List *members = group_members(group);
	char *definition = definition_write(group);
	List *relids = NIL;
	List *created;
	Snapshot snapshot;
	ListCell *cell;
	Feed *own;

	group_require_unchanged(group);
	foreach(cell, members)
		relids = lappend_oid(relids, ((Member *) lfirst(cell))->relid);
	foreach(cell, group->others)
	{
		if (strcmp(lfirst(cell), site) == 0)
			continue;
		(void) require_reachable(group, lfirst(cell));
		(void) step_at(group, lfirst(cell), STEP_DEFINE, list_make1(definition));
		(void) step_at(group, lfirst(cell), STEP_HOLD,
					   list_make2(pstrdup(site), pstrdup(group->site)));
	}
	own = start_own_feed(group, site);
	created = create_missing_tables(group, site, relids);
	(void) step_at(group, site, STEP_DEFINE, list_make2(definition, "verify"));
	lock_and_restart(group, site, members, mending && *mending == MEND_THERE);

	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	pass_on_progress(group, site, own, snapshot);
	if (mending)
		(void) mend_tables(members, site, *mending, snapshot);
	foreach(cell, members)
		copy_versions(group, site, lfirst(cell), snapshot);
	UnregisterSnapshot(snapshot);
	complete_tables(group, site, members, created);
	ship_objects(group, site);
}

char *
site_argument(FunctionCallInfo fcinfo)
{
	return parse_global_name(text_argument(fcinfo, 1, "link"), "link");
}

static void
warn_of_parked(const MasterGroup *group, const char *site)
{
	if (catalog_row(
			"SELECT FROM repl.error_data"
			" WHERE members && ARRAY(SELECT id FROM repl.member_data WHERE log = $1) LIMIT 1",
			"i", group->queue.id))
		ereport(WARNING,
				errmsg("site \"%s\" does not get the transactions that are parked here", site),
				errhint("After repl.retry_error(), run repl.resync() for it."));
}

Datum
repl_add_master(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	char *site = site_argument(fcinfo);
	bool copy_rows = DatumGetBool(required_argument(fcinfo, 2, "copy_rows"));
	bool synchronous = DatumGetBool(required_argument(fcinfo, 3, "synchronous"));
	Mending mending;
	bool to_resume;

	if (strcmp(site, group->site) == 0)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("site \"%s\" is this one", site),
				errhint("Give a link to another site."));

	/* If it takes us for a master, an earlier call has committed there. */
	mending = require_reachable(group, site) ? MEND_THERE : FILL_THERE;
	if (string_position(group->others, site) >= 0 && mending == MEND_THERE)
	{
		ereport(NOTICE, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("site \"%s\" is a master of group \"%s\" already", site, group->name),
				synchronous ? errhint("Change its mode with repl.alter_master().") : 0);
		publish_definition(group->name, true);
		PG_RETURN_VOID();
	}
	to_resume = quieten_for_copy(group, site, synchronous);
	if (string_position(group->others, site) < 0 &&
		!catalog_row(
			"INSERT INTO repl.master_data SELECT $1, $2, min(free) FROM generate_series(0, $3 - 1) free"
			" WHERE free NOT IN (SELECT slot FROM repl.master_data WHERE log = $1)"
			" HAVING count(*) > 0 RETURNING 1",
			"iti", group->queue.id, site, MAX_MASTERS))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("master group \"%s\" cannot have more than %d masters", group->name,
					   MAX_MASTERS),
				errhint("Remove one, or give the site materialized views."));
	if (synchronous)
		make_synchronous(group, site);
	join(group_lookup(group->name), site, copy_rows ? &mending : NULL);
	if (to_resume)
		group_resume(group);
	warn_of_parked(group, site);
	PG_RETURN_VOID();
}

Datum
repl_resync(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_administer(group_argument(fcinfo, "grp"));
	char *site = site_argument(fcinfo);
	bool to_resume;

	group_require_master(group, site);
	(void) require_reachable(group, site);
	to_resume = quieten_for_copy(group, site, false);

	/* It needs our replicated DDL, and what it has written may wait for anyone's transactions. */
	(void) drain(group, NULL, TOLERATE_ALL);
	join(group, site, &(Mending){MEND_THERE});
	if (to_resume)
		group_resume(group);
	warn_of_parked(group, site);
	PG_RETURN_VOID();
}

static void
take_leave(void *argument)
{
	const Leaver *leaver = argument;

	if (!require_reachable(leaver->group, leaver->site))
		return;
	(void) step_at(leaver->group, leaver->site, STEP_SUSPEND, NIL);
	(void) drain_to(leaver->group, leaver->site, NULL, TOLERATE_ALL);
	if (!drain(leaver->group, leaver->site, TOLERATE_ALL))
		ereport(WARNING, errmsg("site \"%s\" could not push all its transactions", leaver->site),
				errhint("Use repl.compare() on the group's tables."));
	(void) step_at(leaver->group, leaver->site, STEP_DROP, NIL);
}

Datum
repl_remove_master(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	char *site = site_argument(fcinfo);
	ErrorData *error;

	group_require_master(group, site);
	group_require_pushable(group);
	error = try_step(take_leave, &(Leaver){group, site});
	if (error)
		report_as_warning(
			error,
			psprintf("site \"%s\" is removed without the transactions that it has not pushed",
					 site),
			"It may have pushed more to some masters than to others; see repl.compare().");
	group_forget_master(group, site);
	publish_definition(group->name, false);
	PG_RETURN_VOID();
}
