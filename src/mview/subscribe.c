/*
 * subscribe.c
 *		Telling the writers of an ON COMMIT view's masters that it is theirs to refresh.
 *
 * They learn of it from repl.commit_data, which is dumped.  Until the view has a
 * position, they record every column.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/site.h"
#include "base/triggers.h"
#include "mview/analysis.h"
#include "mview/commit.h"
#include "mview/definition.h"

PG_FUNCTION_INFO_V1(repl_recheck_commit_views);

/* Cheaply; true for a while after the last has gone. */
bool
any_commit_views(void)
{
	return !partition_tree_is_empty(catalog_relation("commit_data"));
}

/* Refuses what does not go with ON COMMIT.  "schedule" is the view's, or NULL. */
void
commit_view_check(const Mview *mview, const char *schedule)
{
	if (!mview->on_commit)
		return;
	if (mview->link || mview->has_parts)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("remote materialized view %s cannot be refreshed on commit", mview->label),
				errhint("Use schedule => 'continuous' instead."));
	if (!mview_follows_log(mview))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("materialized view %s cannot be refreshed on commit by method \"%s\"",
					   mview->label, method_names[mview->method]),
				errhint("Use method 'fast' or 'force', or on_commit => false."));
	if (schedule && schedule[strspn(schedule, " \t\r\n")])
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("materialized view %s cannot be refreshed both on commit and on a schedule",
					   mview->label),
				errhint("Pass schedule => '', or on_commit => false."));
}

/* Waits for the table's writers, and keeps new ones out until we commit. */
static void
lock_master(Oid table)
{
	LockRelationOid(table, ShareRowExclusiveLock);
	(void) partition_tree(table, ShareRowExclusiveLock);
}

/* The tables that it has subscribed to, in the order in which they are locked. */
List *
commit_view_masters(const Mview *mview)
{
	return first_column_oids(
		catalog_query("SELECT l.master FROM repl.commit_data c JOIN repl.log_data l ON l.id = c.log"
					  " WHERE c.mview = $1 ORDER BY 1",
					  "o", mview->relid));
}

/* This comes before the view's own lock, for which those writers may be waiting. */
void
commit_view_lock_masters(const Mview *mview)
{
	ListCell *cell;

	foreach(cell, commit_view_masters(mview))
		lock_master(lfirst_oid(cell));
}

void
commit_view_unsubscribe(const Mview *mview)
{
	ListCell *cell;
	Log log;

	foreach(cell, catalog_query("DELETE FROM repl.commit_data WHERE mview = $1 RETURNING log", "o",
								mview->relid))
		if (log_by_id(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value), &log))
			CacheInvalidateRelcacheByRelid(log_signal_relation(&log));
}

/* Like a trigger, such a view can slow a writer's commit, or fail it. */
bool
commit_view_is_welcome(const Mview *mview, const List *masters)
{
	ListCell *cell;

	foreach(cell, masters)
		if (pg_class_aclcheck(lfirst_oid(cell), mview->owner, ACL_TRIGGER) != ACLCHECK_OK)
			return false;
	return true;
}

static void
require_trigger_privilege(const Mview *mview, Oid table)
{
	if (!commit_view_is_welcome(mview, list_make1_oid(table)))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to refresh materialized view %s when table %s changes",
					   mview->label, relation_sql_name(table)),
				errhint("The table's owner can run: GRANT TRIGGER ON %s TO %s;",
						relation_sql_name(table),
						quote_identifier(GetUserNameFromId(mview->owner, false))));
}

/*
 * To the tables that its query now reads.  The caller then refreshes it, or leaves it
 * unbuilt.  Unless "mend", a capture trigger that somebody has disabled stays so.
 */
void
commit_view_subscribe(Mview *mview, bool mend)
{
	SavedIdentity saved = mview_assume_owner(mview);
	const Analysis *analysis = analysis_of(definition_local_query(mview), mview_reader_name(mview),
										   mend ? ANALYZE_AND_LOG : ANALYZE_AGAIN);
	ListCell *cell;

	identity_restore(saved);
	if (analysis->lacks_only_triggers && !mend)
		return;
	if (analysis->obstacle)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("materialized view %s cannot be refreshed on commit: %s", mview->label,
				   analysis->obstacle),
			errhint("%s", analysis->lacks_logs
							  ? analysis->cure
							  : "Refresh it on demand or on a schedule, with on_commit => false."));
	if (analysis->depends_on_session)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"materialized view %s cannot be refreshed on commit: a row security policy depends on the session",
				mview->label),
			errdetail("Each writer would decide which rows the view holds."),
			errhint(
				"Give the view an owner to whom the policy does not apply, or refresh it on demand."));
	commit_view_unsubscribe(mview);
	foreach(cell, analysis->needs)
	{
		const Log *log = &((LogNeed *) lfirst(cell))->log;

		require_trigger_privilege(mview, log->master);
		lock_master(log->master);
		catalog_query("INSERT INTO repl.commit_data VALUES ($1, $2, $3)", "iol", log->id,
					  mview->relid, site_history());
		CacheInvalidateRelcacheByRelid(log_signal_relation(log));
	}
}

/* A change to roles can bring in other policies, and no event trigger tells of that. */
bool
commit_view_is_subscribed(Mview *mview, const List *masters)
{
	SavedIdentity saved = mview_assume_owner(mview);
	const Analysis *analysis =
		analysis_of(definition_local_query(mview), mview_reader_name(mview), ANALYZE_IF_NEEDED);
	ListCell *cell;

	identity_restore(saved);
	foreach(cell, analysis->needs)
		if (!list_member_oid(masters, ((LogNeed *) lfirst(cell))->log.master))
			return false;
	return !analysis->depends_on_session;
}

/* No log tells of a changed view, function or policy, so we look for the views that use them. */
Datum
repl_recheck_commit_views(PG_FUNCTION_ARGS)
{
	const EventTriggerData *trigger = (EventTriggerData *) fcinfo->context;
	ListCell *cell;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("repl.recheck_commit_views() must be fired by an event trigger"));
	if (!OidIsValid(catalog_find_relation("commit_data")) ||
		!ConditionalLockRelationOid(catalog_relation("commit_data"), AccessShareLock) ||
		!any_commit_views())
		PG_RETURN_VOID();
	foreach(
		cell,
		first_column_oids(catalog_query(
			"WITH RECURSIVE changed (classid, objid) AS ("
			"  SELECT classid, objid FROM repl.changed_objects($1)"
			"  UNION"
			"  SELECT CASE WHEN coalesce(r.oid, p.oid) IS NULL THEN d.classid"
			"          ELSE 'pg_class'::regclass::oid END, coalesce(r.ev_class, p.polrelid, d.objid)"
			"  FROM changed c"
			"  JOIN pg_depend d ON d.refclassid = c.classid AND d.refobjid = c.objid"
			"  LEFT JOIN pg_rewrite r ON d.classid = r.tableoid AND d.objid = r.oid"
			"  LEFT JOIN pg_policy p ON d.classid = p.tableoid AND d.objid = p.oid"
			"  WHERE d.classid::regclass::text IN ('pg_rewrite', 'pg_policy', 'pg_proc', 'pg_operator'))"
			" SELECT DISTINCT m.mview FROM repl.commit_data s"
			" JOIN repl.mview_data m USING (mview) JOIN changed c ON c.classid = 'pg_class'::regclass"
			"  AND c.objid IN (m.mview, to_regclass('repl.query_' || m.id))"
			" WHERE s.history = $2",
			"bl", strcmp(trigger->event, "sql_drop") == 0, site_history())))
		commit_view_recheck(lfirst_oid(cell));
	PG_RETURN_VOID();
}
