/*
 * compare.c
 *		repl.compare() and repl.repair(): a view against its query, or a table against a copy.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/names.h"
#include "base/subtransaction.h"
#include "master/drain.h"
#include "master/masters.h"
#include "master/mend.h"
#include "master/ranges.h"
#include "master/steps.h"
#include "mview/compare.h"
#include "mview/refresh.h"

#define MAX_REPAIR_ATTEMPTS 20

PG_FUNCTION_INFO_V1(repl_compare);
PG_FUNCTION_INFO_V1(repl_repair);

typedef struct Repair
{
	const MasterGroup *group;
	Member *member;
	const char *link;
} Repair;

Datum
repl_compare(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(required_argument(fcinfo, 0, "tbl"));
	RangeSet ranges;

	InitMaterializedSRF(fcinfo, 0);
	if (PG_ARGISNULL(1))
	{
		if (member_of_table(relid))
			(void) required_argument(fcinfo, 1, "link");
		mview_compare(fcinfo, relid);
		return (Datum) 0;
	}
	(void) relation_sql_name(relid);
	ranges = ranges_of_table(relid);
	PushActiveSnapshot(GetTransactionSnapshot());
	visit_differences(relid, ranges, site_argument(fcinfo), GetActiveSnapshot(), return_difference,
					  difference_list(fcinfo, ranges.layout, NIL, &ranges.key));
	PopActiveSnapshot();
	return (Datum) 0;
}

/* A change that only one of the two has had would arrive at the other a second time. */
static void
lock_in_step(void *argument)
{
	const Repair *repair = argument;
	const MasterGroup *group = repair->group;
	List *number = list_make1(psprintf("%d", repair->member->number));

	(void) step_at(group, repair->link, STEP_LOCK, number);
	(void) step_at(group, group->site, STEP_LOCK, number);
	if (strcmp(step_at(group, repair->link, STEP_STATE, NIL),
			   step_at(group, group->site, STEP_STATE, NIL)) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("site \"%s\" and this one have not had the same transactions", repair->link),
				errhint("Use repl.suspend() first, or repl.resync()."));
}

/* Third masters are asked to push only if the two's own pushes are not enough. */
static int64
repair_table(Member *member, const char *link)
{
	Repair repair = {group_to_administer(member->group), member, link};
	Snapshot snapshot;
	int64 rows;

	group_require_master(repair.group, link);
	group_require_pushable(repair.group);
	(void) require_reachable(repair.group, link);
	for (int attempt = 1;; attempt++)
	{
		ErrorData *error;

		if (attempt > 2)
		{
			(void) drain_to(repair.group, link, NULL, TOLERATE_NONE);
			(void) drain_to(repair.group, repair.group->site, NULL, TOLERATE_NONE);
		}
		(void) step_at(repair.group, repair.group->site, STEP_PUSH, list_make1(pstrdup(link)));
		(void) step_at(repair.group, link, STEP_PUSH, list_make1(pstrdup(repair.group->site)));
		error = try_step(lock_in_step, &repair);
		if (error == NULL)
			break;
		if (error->sqlerrcode != ERRCODE_OBJECT_IN_USE || attempt == MAX_REPAIR_ATTEMPTS)
			ReThrowError(error);
	}
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	rows = mend_tables(list_make1(member), link, MEND_HERE, snapshot);
	UnregisterSnapshot(snapshot);
	return rows;
}

Datum
repl_repair(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(required_argument(fcinfo, 0, "tbl"));

	if (PG_ARGISNULL(1))
		PG_RETURN_INT64(refresh_views(NULL, list_make1_oid(relid), "complete", true, false));
	if (!catalog_row(
			"SELECT WHERE has_function_privilege($1, 'repl.resync(text, text)', 'EXECUTE')", "o",
			GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to repair a replicated table"),
				errhint("This takes level 'admin'; see repl.grant_access()."));
	PG_RETURN_INT64(repair_table(member_lookup(relid), site_argument(fcinfo)));
}
