/*
 * group.c
 *		Refresh groups: named lists of views, with a schedule.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"

#include "base/catalog.h"
#include "base/names.h"
#include "job/job.h"
#include "mview/group.h"
#include "mview/refresh.h"
#include "mview/scheduled.h"

PG_FUNCTION_INFO_V1(repl_create_refresh_group);
PG_FUNCTION_INFO_V1(repl_add_to_refresh_group);
PG_FUNCTION_INFO_V1(repl_remove_from_refresh_group);
PG_FUNCTION_INFO_V1(repl_alter_refresh_group);
PG_FUNCTION_INFO_V1(repl_drop_refresh_group);
PG_FUNCTION_INFO_V1(repl_refresh_group);

typedef struct RefreshGroup
{
	int32 id;
	const char *name;
	Oid owner;
	int64 job;
} RefreshGroup;

static char *
name_argument(FunctionCallInfo fcinfo)
{
	PreventCommandIfReadOnly("a call on a refresh group");
	return parse_global_name(text_argument(fcinfo, 0, "name"), "refresh group");
}

static CatalogRow
find_group(const char *name)
{
	follow_owner_of_group(name, 0);
	return catalog_row("SELECT id, owner FROM repl.group_data WHERE name = $1", "t", name);
}

/* The caller must own it.  Changes to one group take turns. */
static RefreshGroup
group_argument(FunctionCallInfo fcinfo, bool for_update)
{
	char *name = name_argument(fcinfo);
	CatalogRow row = find_group(name);
	RefreshGroup group = {row ? DatumGetInt32(row[0].value) : 0, name,
						  row ? DatumGetObjectId(row[1].value) : InvalidOid};

	if (row && !has_privs_of_role(GetUserId(), group.owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of refresh group \"%s\"", name));
	if (row && for_update)
		row = catalog_row("SELECT coalesce(job, 0) FROM repl.group_data WHERE id = $1 FOR UPDATE",
						  "i", group.id);
	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("refresh group \"%s\" does not exist", name),
				errhint("See repl.refresh_groups."));
	group.job = for_update ? DatumGetInt64(row[0].value) : 0;
	return group;
}

static void
set_schedule(const RefreshGroup *group, const char *schedule)
{
	catalog_query("UPDATE repl.group_data SET job = nullif($2, 0) WHERE id = $1", "il", group->id,
				  job_set_managed(group->job, group->owner,
								  psprintf("refresh of group %s", group->name), "scheduled_refresh",
								  schedule, NULL));
}

static void
change_members(const RefreshGroup *group, const List *relids, bool add)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		Mview *mview = mview_lock(lfirst_oid(cell), AccessShareLock);
		CatalogRow present =
			catalog_row("SELECT g.id, g.name FROM repl.mview_data m"
						" JOIN repl.group_data g ON g.id = m.refresh_group WHERE m.id = $1",
						"i", mview->id);
		bool is_member = present && DatumGetInt32(present[0].value) == group->id;

		if (add && present && !is_member)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("materialized view %s is in refresh group \"%s\" already", mview->label,
						   row_text(present, 1)),
					errhint("Take it out with repl.remove_from_refresh_group() first."));
		if (!add && !is_member)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("materialized view %s is not in refresh group \"%s\"", mview->label,
						   group->name),
					errhint("See repl.refresh_groups."));
		catalog_query("UPDATE repl.mview_data SET refresh_group = nullif($2, 0) WHERE id = $1",
					  "ii", mview->id, add ? group->id : 0);
	}
}

void
refresh_group_create(const char *name, const List *relids, const char *schedule)
{
	RefreshGroup group = {.name = name, .owner = GetUserId()};
	CatalogRow row = catalog_row("INSERT INTO repl.group_data (name, owner) VALUES ($1, $2)"
								 " ON CONFLICT DO NOTHING RETURNING id",
								 "to", group.name, group.owner);

	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("refresh group \"%s\" already exists", group.name),
				errhint("Choose another name."));
	group.id = DatumGetInt32(row[0].value);
	change_members(&group, relids, true);
	set_schedule(&group, schedule);
}

Datum
repl_create_refresh_group(PG_FUNCTION_ARGS)
{
	char *name = name_argument(fcinfo);

	refresh_group_create(name, PG_ARGISNULL(1) ? NIL : relations_named(fcinfo, 1, "mviews", true),
						 optional_text_argument(fcinfo, 2));
	PG_RETURN_VOID();
}

Datum
repl_add_to_refresh_group(PG_FUNCTION_ARGS)
{
	RefreshGroup group = group_argument(fcinfo, true);

	change_members(&group, relations_named(fcinfo, 1, "mviews", true), true);
	PG_RETURN_VOID();
}

Datum
repl_remove_from_refresh_group(PG_FUNCTION_ARGS)
{
	RefreshGroup group = group_argument(fcinfo, true);

	change_members(&group, relations_named(fcinfo, 1, "mviews", true), false);
	PG_RETURN_VOID();
}

Datum
repl_alter_refresh_group(PG_FUNCTION_ARGS)
{
	RefreshGroup group = group_argument(fcinfo, true);

	if (!PG_ARGISNULL(1))
		set_schedule(&group, text_argument(fcinfo, 1, "schedule"));
	PG_RETURN_VOID();
}

/* The members go before the job, in the order in which a running refresh locks them. */
Datum
repl_drop_refresh_group(PG_FUNCTION_ARGS)
{
	RefreshGroup group = group_argument(fcinfo, true);

	catalog_query(
		"UPDATE repl.mview_data m SET refresh_group = NULL"
		" FROM (SELECT id FROM repl.mview_data WHERE refresh_group = $1 ORDER BY mview FOR UPDATE) o"
		" WHERE m.id = o.id",
		"i", group.id);
	set_schedule(&group, NULL);
	catalog_query("DELETE FROM repl.group_data WHERE id = $1", "i", group.id);
	PG_RETURN_VOID();
}

Datum
repl_refresh_group(PG_FUNCTION_ARGS)
{
	List *members = catalog_query("SELECT mview FROM repl.mview_data"
								  " WHERE refresh_group = $1 AND method <> 'never' ORDER BY id",
								  "i", group_argument(fcinfo, false).id);

	refresh_views(fcinfo, first_column_oids(members), optional_text_argument(fcinfo, 1), true,
				  false);
	return (Datum) 0;
}
