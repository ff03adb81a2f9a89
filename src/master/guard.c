/*
 * guard.c
 *		Refusing DDL that would make a replicated table differ from the other masters', and
 *		following that which they all run.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/ddl.h"
#include "base/names.h"
#include "defer/call.h"
#include "log/definition.h"
#include "master/group.h"

bool allow_local_ddl = false;

static bool
is_replicated(const Member *member)
{
	return group_replicating_ddl && strcmp(group_replicating_ddl, member->group) == 0;
}

static void
refuse_unless_allowed(const Member *member, const char *table, const char *what)
{
	if (!is_replicated(member) && !allow_local_ddl)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot %s %s, which master group \"%s\" replicates", what, table,
				   member->group),
			errhint(
				"Use repl.replicate_ddl() at the definition site, or repl.remove_table() first."));
}

/* What the event has done besides changing the table's shape, that is not for one site to do. */
static const char *
offence(const DdlEvent *event)
{
	switch (event->kind)
	{
		case DDL_PARTITION_ADDED:
		case DDL_PARTITION_DETACHED:
			return partition_tree_is_empty(event->partition)
					   ? NULL
					   : "attach or detach a partition with rows of";
		case DDL_TRIGGER_DROPPED:
			return "drop a partition or our trigger of";
		case DDL_COLUMN_REWRITTEN:
			return "change a column of";
		default:
			return NULL;
	}
}

/* For the changes that other masters make before they have had this DDL. */
static void
follow_column(const Member *member, const char *name, const char *new_name)
{
	catalog_query(
		"WITH m AS (UPDATE repl.member_data SET renames = renames || ARRAY[$4, coalesce($5, '')]"
		"           WHERE id = $1),"
		" d AS (DELETE FROM repl.resolution_data WHERE log = $2 AND member = $3 AND $5 IS NULL"
		"       AND (by_column = $4 OR columns = ARRAY[$4]) RETURNING id)"
		" UPDATE repl.resolution_data"
		" SET columns = array_remove(array_replace(columns, $4, $5), NULL),"
		"     by_column = CASE by_column WHEN $4 THEN $5 ELSE by_column END"
		" WHERE log = $2 AND member = $3 AND id NOT IN (TABLE d)",
		"iiitt", member->id, member->log, member->number, name, new_name);
}

static void
require_recording(const DdlEvent *event, const Member *member)
{
	if (!allow_local_ddl &&
		(event->kind == DDL_CHILD_ADDED || event->kind == DDL_PERSISTENCE_CHANGED ||
		 (event->kind == DDL_PARTITION_ADDED && log_table_obstacle(member->relid)) ||
		 !triggers_intact(&member_triggers, member->id, member->relid)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot keep master group \"%s\" from seeing all changes of %s",
					   member->group, relation_sql_name(member->relid)),
				errhint("Name your own triggers one by one, or use repl.remove_table() first."));
}

static void
follow_shape(const Member *member)
{
	char *shape = table_shape(member->relid);

	if (catalog_row("SELECT FROM repl.member_data WHERE id = $1 AND shape = $2", "it", member->id,
					shape))
		return;
	refuse_unless_allowed(member, relation_sql_name(member->relid),
						  "change the name, columns or key of");
	(void) table_layout(member->relid, &(RowKey){0});
	catalog_query("UPDATE repl.member_data SET shape = $2 WHERE id = $1", "it", member->id, shape);
	sequences_align(member, true);
}

static void
follow_table_event(const DdlEvent *event, int32 id)
{
	Member *member = member_by_id(id);

	if (member == NULL || !member->active || !ddl_has_locked(member->relid))
		return;
	ddl_maintain_triggers(event, &member_triggers, id);

	/* A restore makes keys and triggers one at a time. */
	if (!group_lookup(member->group)->claimed)
		return;
	if (offence(event))
		refuse_unless_allowed(member, relation_sql_name(member->relid), offence(event));
	if (event->kind != DDL_TABLE_ALTERED)
		require_recording(event, member);
	follow_shape(member);
	if (event->kind == DDL_COLUMN_RENAMED || event->kind == DDL_COLUMN_DROPPED)
		follow_column(member, event->name, event->new_name);
}

static void
forget_dropped_tables(void)
{
	ListCell *cell;

	foreach(cell,
			catalog_query(
				"SELECT id, substring(shape, '^(?:\"[^\"]*\"|[^ ])*') FROM repl.member_data m"
				" WHERE tbl IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = m.tbl)",
				""))
	{
		Member *member = member_by_id(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value));

		if (member == NULL)
			continue;
		if (member->active && group_lookup(member->group)->claimed)
			refuse_unless_allowed(member, row_text(lfirst(cell), 1), "drop");
		catalog_query("UPDATE repl.member_data SET tbl = NULL, active = false WHERE id = $1", "i",
					  member->id);
	}
}

static List *
affected_members(const DdlEvent *event)
{
	if (event->kind == DDL_TABLE_ALTERED)
		return triggers_ids_on(&member_triggers, event->object);
	return ddl_affected_ids(event, &member_triggers);
}

void
master_groups_follow_ddl(const List *events)
{
	ListCell *cell;
	ListCell *id;

	if (ddl_may_concern(events, &member_triggers, "member_data"))
		forget_dropped_tables();
	foreach(cell, events)
		foreach(id, affected_members(lfirst(cell)))
			follow_table_event(lfirst(cell), lfirst_int(id));
}
