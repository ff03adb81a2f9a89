/*
 * modes.c
 *		Suspending a group, and which of its masters are synchronous.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/names.h"
#include "master/drain.h"
#include "master/masters.h"
#include "master/modes.h"
#include "master/steps.h"

PG_FUNCTION_INFO_V1(repl_alter_master);

static void
report_not_drained(const MasterGroup *group)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the queues of master group \"%s\" could not be emptied", group->name),
			errhint("See repl.destinations at each master."));
}

static void
suspend_all(const MasterGroup *group)
{
	ListCell *cell;

	group_require_pushable(group);
	foreach(cell, group->others)
		(void) require_reachable(group, lfirst(cell));
	foreach(cell, all_masters(group))
		(void) step_at(group, lfirst(cell), STEP_SUSPEND, NIL);
}

void
suspend_and_drain(const MasterGroup *group)
{
	suspend_all(group);

	/* Resolving a conflict can queue a change. */
	(void) drain(group, NULL, TOLERATE_NONE);
	if (!drain(group, NULL, TOLERATE_NONE))
		report_not_drained(group);
}

static bool
group_is_suspended(const MasterGroup *group)
{
	return catalog_row("SELECT FROM repl.suspension_data WHERE log = $1", "i", group->queue.id) !=
		   NULL;
}

void
group_resume(const MasterGroup *group)
{
	catalog_query("DELETE FROM repl.suspension_data WHERE log = $1", "i", group->queue.id);
	publish_definition(group->name, true);
}

/* It and this one.  The caller sees to it that they have had the same, and publishes. */
void
make_synchronous(const MasterGroup *group, const char *site)
{
	(void) step_at(group, group->site, STEP_CAN_PREPARE, NIL);
	(void) step_at(group, site, STEP_CAN_PREPARE, NIL);
	catalog_query(
		"UPDATE repl.master_data SET synchronous = true WHERE log = $1 AND site IN ($2, $3)", "itt",
		group->queue.id, site, group->site);
}

static int
count_synchronous(const MasterGroup *group, const char *site)
{
	return list_length(catalog_query("SELECT FROM repl.master_data WHERE log = $1 AND synchronous"
									 " AND ($2 IS NULL OR site IN ($2, $3))",
									 "itt", group->queue.id, site, group->site));
}

static bool
has_unconfirmed_deliveries(const MasterGroup *group)
{
	ListCell *cell;

	foreach(cell, group->others)
		if (step_at(group, lfirst(cell), STEP_HAS_DELIVERED, list_make1(pstrdup(group->site)))[0])
			return true;
	return false;
}

static void
lock_own_tables(const MasterGroup *group)
{
	List *numbers = NIL;
	ListCell *cell;

	foreach(cell, group_members(group))
		numbers = lappend(numbers, psprintf("%d", ((Member *) lfirst(cell))->number));
	(void) step_at(group, group->site, STEP_LOCK, numbers);
}

/*
 * Before the site gets a copy of our tables, which stands for our progress in each queue.  That
 * does not show a synchronous transaction until it is pushed, so none may be left or made.  Returns
 * whether the caller is to resume the group.
 */
bool
quieten_for_copy(const MasterGroup *group, const char *site, bool synchronous)
{
	MasterGroup rest = *group;
	int position = string_position(group->others, site);
	bool needs_quiet = synchronous || count_synchronous(group, NULL) > 0;
	bool was_suspended = group_is_suspended(group);

	if (position >= 0)
		rest.others = list_delete_nth_cell(list_copy(group->others), position);
	if (needs_quiet && group->others == NIL)
	{
		lock_own_tables(group);
		return false;
	}
	if (synchronous && position < 0)
		suspend_and_drain(group);
	else if (needs_quiet)
	{
		suspend_all(&rest);
		(void) drain(group, NULL, TOLERATE_ALL);
	}
	if (has_unconfirmed_deliveries(&rest) && !drain_to(group, group->site, NULL, TOLERATE_ALL) &&
		has_unconfirmed_deliveries(&rest))
		report_not_drained(group);
	return needs_quiet && !was_suspended;
}

Datum
repl_alter_master(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	char *site = site_argument(fcinfo);
	bool synchronous = DatumGetBool(required_argument(fcinfo, 2, "synchronous"));
	bool is_own = strcmp(site, group->site) == 0;
	bool was_suspended = group_is_suspended(group);

	if (!is_own || (synchronous && count_synchronous(group, NULL) == 0))
		group_require_master(group, site);
	group_require_unchanged(group);
	if (!synchronous)
		catalog_query(
			"UPDATE repl.master_data SET synchronous = false WHERE log = $1 AND site = $2", "it",
			group->queue.id, site);
	else if (count_synchronous(group, site) < (is_own ? 1 : 2))
	{
		make_synchronous(group, site);
		suspend_and_drain(group);
	}
	if (synchronous && !was_suspended)
		group_resume(group);
	else
		publish_definition(group->name, synchronous);
	PG_RETURN_VOID();
}
