/*
 * order.c
 *		Which views need a refresh, and in what order.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/catalog.h"
#include "base/names.h"
#include "log/buffer.h"
#include "log/definition.h"
#include "log/wakeup.h"
#include "mview/definition.h"
#include "mview/fetch.h"
#include "mview/refresh.h"
#include "mview/source.h"

PG_FUNCTION_INFO_V1(repl_staleness);

typedef struct Ordering
{
	const List *wanted;
	bool nested;
	List *path;
	List *visited;
	List *result;
} Ordering;

static void
visit(Ordering *ordering, Oid relid)
{
	Mview *mview;
	ListCell *cell;

	check_stack_depth();
	if (list_member_oid(ordering->path, relid))
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("materialized view %s depends on itself", relation_sql_name(relid)),
				errhint("Change its query, or that of a view that it reads."));
	if (list_member_oid(ordering->visited, relid))
		return;
	ordering->visited = lappend_oid(ordering->visited, relid);
	ordering->path = lappend_oid(ordering->path, relid);
	mview = mview_find(relid);
	foreach(cell, mview ? definition_mviews_read(mview) : NIL)
		visit(ordering, lfirst_oid(cell));
	ordering->path = list_delete_last(ordering->path);
	if (ordering->nested || list_member_oid(ordering->wanted, relid))
		ordering->result = lappend_oid(ordering->result, relid);
}

/* Each view once, after those that it reads; with "nested", those are included. */
List *
mviews_in_dependency_order(const List *relids, bool nested)
{
	Ordering ordering = {.wanted = relids, .nested = nested};
	ListCell *cell;

	if (list_length(relids) == 1 && !nested)
		return list_copy(relids);
	foreach(cell, relids)
		visit(&ordering, lfirst_oid(cell));
	return ordering.result;
}

/* Only a local view that reads a log can be known to be fresh. */
static const char *
staleness(const Mview *mview)
{
	List *rows;
	bool stale = false;
	ListCell *cell;
	Log log;

	if ((!mview->populated && !mview->prebuilt) || definition_is_lost(mview))
		return "unusable";
	if (mview->link || mview->has_parts)
		return "undefined";
	rows = catalog_query(
		"SELECT n.log, r.owner FROM repl.position_data p JOIN repl.reader_log_data n USING (reader)"
		" JOIN repl.reader_data r ON r.id = reader WHERE p.token = $1",
		"u", mview->position);
	if (rows == NIL)
		return "unknown";
	foreach(cell, rows)
	{
		if (!log_by_id(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value), &log) ||
			!triggers_intact(&capture_triggers, log.id, log.master))
			return "unknown";
		stale |= buffer_has_records(&log);
	}
	return stale || position_is_behind(mview->position,
									   DatumGetObjectId(((CatalogRow) linitial(rows))[1].value))
			   ? "stale"
			   : "fresh";
}

/* The log does not tell of a changed view, policy or function. */
static bool
is_up_to_date(const Mview *mview)
{
	Request request;
	SavedIdentity saved;
	bool up_to_date;

	if (strcmp(staleness(mview), "fresh") != 0)
		return false;
	request = mview_request(mview, WISH_DESCRIPTION, false);
	saved = mview_assume_owner(mview);
	up_to_date = source_resume(definition_local_query(mview), &request).position != NULL;
	identity_restore(saved);
	return up_to_date;
}

/* In dependency order. */
static List *
own_refreshable_mviews(void)
{
	List *rows =
		catalog_query("SELECT m.mview FROM repl.mview_data m JOIN pg_class c ON c.oid = m.mview"
					  " WHERE m.method <> 'never' AND m.part_of IS NULL"
					  " AND pg_has_role($1, c.relowner, 'USAGE') ORDER BY m.id",
					  "o", GetUserId());

	return mviews_in_dependency_order(first_column_oids(rows), false);
}

/*
 * The caller's local views that read these tables; with "nested", also those that read such views.
 */
List *
mviews_built_on(const List *tables, bool nested)
{
	List *mviews = NIL;
	ListCell *cell;
	ListCell *read;

	foreach(cell, own_refreshable_mviews())
		foreach(read, definition_relations_read(mview_lookup(lfirst_oid(cell))))
			if (list_member_oid(tables, lfirst_oid(read)) ||
				(nested && list_member_oid(mviews, lfirst_oid(read))))
				mviews = list_append_unique_oid(mviews, lfirst_oid(cell));
	return mviews;
}

/* Of the caller's views, all but those that are fresh and read none that is not. */
List *
mviews_that_may_be_stale(void)
{
	List *stale = NIL;
	ListCell *cell;
	ListCell *read;

	foreach(cell, own_refreshable_mviews())
	{
		Mview *mview = mview_lookup(lfirst_oid(cell));
		bool may_be_stale = !is_up_to_date(mview);

		foreach(read, definition_mviews_read(mview))
			may_be_stale |= list_member_oid(stale, lfirst_oid(read));
		if (definition_is_lost(mview))
			ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("skipping materialized view %s, whose query was dropped", mview->label),
					errhint("Give it again with repl.alter_mview(..., query => ...)."));
		else if (may_be_stale)
			stale = lappend_oid(stale, mview->relid);
	}
	return stale;
}

Datum
repl_staleness(PG_FUNCTION_ARGS)
{
	Mview *mview = mview_find(PG_GETARG_OID(0));

	if (mview == NULL || !may_monitor(mview->owner))
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(staleness(mview)));
}
