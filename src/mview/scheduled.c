/*
 * scheduled.c
 *		The job of a view or of a refresh group.
 */
#include "postgres.h"

#include "base/catalog.h"
#include "base/names.h"
#include "job/job.h"
#include "mview/refresh.h"
#include "mview/scheduled.h"

PG_FUNCTION_INFO_V1(repl_scheduled_refresh);

/* With neither a schedule nor a date, the view has no job afterwards. */
void
mview_set_schedule(const Mview *mview, const char *schedule, const TimestampTz *next_date)
{
	CatalogRow row =
		catalog_row("SELECT coalesce(job, 0) FROM repl.mview_data WHERE id = $1", "i", mview->id);
	int64 job = job_set_managed(DatumGetInt64(row[0].value), mview->owner,
								mview->label ? psprintf("refresh of %s", mview->label) : NULL,
								"scheduled_refresh", schedule, next_date);

	if (job != 0 && mview->method == METHOD_NEVER)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("materialized view %s is never to be refreshed, so it cannot have a schedule",
				   mview->label),
			errhint("Give it another method."));
	catalog_query("UPDATE repl.mview_data SET job = nullif($2, 0) WHERE id = $1", "il", mview->id,
				  job);
}

/* Their OIDs. */
List *
mviews_of_job(int64 job)
{
	return first_column_oids(
		catalog_query("SELECT mview FROM repl.mview_data WHERE job = $1 AND method <> 'never'"
					  " UNION"
					  " SELECT m.mview FROM repl.group_data g"
					  " JOIN repl.mview_data m ON m.refresh_group = g.id"
					  " WHERE g.job = $1 AND m.method <> 'never'",
					  "l", job));
}

/*
 * Nothing tells us of REASSIGN OWNED.  So a group whose views all belong to one
 * role, for whom its owner cannot act, is handed to that role when it is next used.
 */
void
follow_owner_of_group(const char *name, int64 job)
{
	catalog_query(
		"WITH moved AS ("
		"  UPDATE repl.group_data g SET owner = views.owner"
		"  FROM (SELECT o.id, min(c.relowner::bigint)::oid AS owner FROM repl.group_data o"
		"        JOIN repl.mview_data m ON m.refresh_group = o.id JOIN pg_class c ON c.oid = m.mview"
		"        WHERE o.name = $1 OR o.job = $2 GROUP BY o.id HAVING count(DISTINCT c.relowner) = 1) views"
		"  WHERE g.id = views.id AND NOT pg_has_role(g.owner, views.owner, 'USAGE')"
		"  RETURNING g.job, g.owner)"
		" UPDATE repl.job_data j SET owner = moved.owner FROM moved WHERE j.job = moved.job",
		"tl", name, job);
}

/* The JobOwnerFinder. */
Oid
follow_owner_of_job(const Job *job)
{
	Job *current;

	follow_owner_of_group(NULL, job->id);
	catalog_query(
		"UPDATE repl.job_data j SET owner = c.relowner FROM repl.mview_data m"
		" JOIN pg_class c ON c.oid = m.mview WHERE j.job = $1 AND m.job = $1 AND j.owner <> c.relowner",
		"l", job->id);
	current = job_find(job->id, false);
	return current ? current->owner : job->owner;
}

Datum
repl_scheduled_refresh(PG_FUNCTION_ARGS)
{
	int64 job = DatumGetInt64(required_argument(fcinfo, 0, "job"));

	refresh_views(NULL, mviews_of_job(job), NULL, true, false);
	PG_RETURN_VOID();
}
