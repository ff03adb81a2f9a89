/*
 * commands.c
 *		Creating, dropping and suspending master groups, and adding and removing their tables.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/names.h"
#include "defer/backlog.h"
#include "master/drain.h"
#include "master/masters.h"
#include "master/mend.h"
#include "master/modes.h"
#include "master/steps.h"

PG_FUNCTION_INFO_V1(repl_create_master_group);
PG_FUNCTION_INFO_V1(repl_drop_master_group);
PG_FUNCTION_INFO_V1(repl_add_table);
PG_FUNCTION_INFO_V1(repl_remove_table);
PG_FUNCTION_INFO_V1(repl_move_definition_site);
PG_FUNCTION_INFO_V1(repl_suspend);
PG_FUNCTION_INFO_V1(repl_resume);

static Member *
enroll_next(const MasterGroup *group, Oid relid)
{
	Member *member = table_enroll(
		group, relid,
		DatumGetInt32(
			catalog_row("SELECT coalesce(max(number), 0) + 1 FROM repl.member_data WHERE log = $1",
						"i", group->queue.id)[0]
				.value));

	sequences_align(member, false);
	return member;
}

Datum
repl_create_master_group(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_establish(group_argument(fcinfo, "name"), NULL, 0, NULL);
	ListCell *cell;

	if (!PG_ARGISNULL(1))
		foreach(cell, list_concat_unique_oid(NIL, relations_named(fcinfo, 1, "tables", true)))
			(void) enroll_next(group, lfirst_oid(cell));
	PG_RETURN_VOID();
}

/*
 * A master that was removed while it was away, or that is a copy, drops the group for itself alone.
 */
Datum
repl_drop_master_group(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_administer(group_argument(fcinfo, "name"));
	bool defined_here = strcmp(group->definition_site, group->site) == 0;
	MasterGroup remaining = *group;
	ListCell *cell;

	if (group->claimed && (defined_here || require_reachable(group, group->definition_site)))
	{
		(void) group_to_define(group->name);
		remaining.others = NIL;
		foreach(cell, group->others)
			if (require_reachable(group, lfirst(cell)))
				remaining.others = lappend(remaining.others, lfirst(cell));
		suspend_and_drain(&remaining);
		foreach(cell, remaining.others)
			(void) step_at(group, lfirst(cell), STEP_DROP, NIL);
	}
	group_drop(group);
	PG_RETURN_VOID();
}

static void
note_ddl(ByteReader heading, ByteReader body, void *found)
{
	*(bool *) found |= read_byte(&heading) == RECORD_DDL;
}

/* If the queue for a site holds DDL, pushes all of it, and whatever that waits for. */
static void
push_pending_ddl(const MasterGroup *group, const char *site)
{
	Feed *feed = feed_find(group->queue.id, site);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Backlog *backlog = backlog_open(feed ? list_make1(feed) : NIL, snapshot);
	bool found = false;

	while (!found && backlog_next(backlog))
		backlog_read(backlog, note_ddl, &found);
	backlog_close(backlog);
	UnregisterSnapshot(snapshot);
	if (found && step_at(group, group->site, STEP_PUSH, list_make1(pstrdup(site)))[0] != '\0')
		(void) drain_to(group, site, group->site, TOLERATE_NONE);
}

Datum
repl_add_table(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	List *relids = list_make1_oid(DatumGetObjectId(required_argument(fcinfo, 1, "tbl")));
	List *members;
	char *definition;
	ListCell *cell;

	/* Replicated DDL may be about to create it. */
	foreach(cell, group->others)
		if (require_reachable(group, lfirst(cell)) && missing_tables(group, lfirst(cell), relids))
			push_pending_ddl(group, lfirst(cell));
	members = list_make1(enroll_next(group, linitial_oid(relids)));

	/* The rows that it refers to must get there first. */
	if (catalog_row("SELECT FROM pg_constraint JOIN repl.member_data m ON m.tbl = confrelid"
					" WHERE conrelid = $1 AND confrelid <> $1 AND m.log = $2 AND m.active LIMIT 1",
					"oi", linitial_oid(relids), group->queue.id))
		foreach(cell, group->others)
			(void) drain_to(group, lfirst(cell), NULL, TOLERATE_NONE);
	definition = definition_write(group);
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, group->others)
	{
		List *created = create_missing_tables(group, lfirst(cell), relids);

		(void) step_at(group, lfirst(cell), STEP_DEFINE, list_make1(definition));
		(void) mend_tables(members, lfirst(cell), FILL_THERE, GetActiveSnapshot());
		complete_tables(group, lfirst(cell), members, created);
	}
	PopActiveSnapshot();
	PG_RETURN_VOID();
}

Datum
repl_remove_table(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	Member *member = member_lookup(DatumGetObjectId(required_argument(fcinfo, 1, "tbl")));

	if (member->log != group->queue.id)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table %s is not in master group \"%s\"", relation_sql_name(member->relid),
					   group->name),
				errhint("It is in group \"%s\".", member->group));
	table_release(member);
	publish_definition(group->name, true);
	PG_RETURN_VOID();
}

/* Taking over skips a version, so that the former definition site cannot catch up unawares. */
Datum
repl_move_definition_site(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_administer(group_argument(fcinfo, "grp"));
	char *site = site_argument(fcinfo);
	bool taking_over = strcmp(site, group->site) == 0;

	if (!taking_over)
		group_require_master(group_to_define(group->name), site);
	catalog_query("UPDATE repl.master_group_data SET definition_site = $2, version = version + 1"
				  " WHERE log = $1",
				  "it", group->queue.id, site);
	publish_definition(group->name, !taking_over);
	PG_RETURN_VOID();
}

Datum
repl_suspend(PG_FUNCTION_ARGS)
{
	suspend_and_drain(group_to_define(group_argument(fcinfo, "grp")));
	PG_RETURN_VOID();
}

Datum
repl_resume(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	ListCell *cell;

	/* Writers are to find the DDL that was replicated meanwhile. */
	foreach(cell, group->others)
		if (require_reachable(group, lfirst(cell)))
			push_pending_ddl(group, lfirst(cell));
	group_resume(group);
	PG_RETURN_VOID();
}
