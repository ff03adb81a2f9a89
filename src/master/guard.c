/*
 * guard.c
 *		Refusing DDL that would make a replicated table differ from the other masters', and
 *		following that which they all run.
 */
#include "postgres.h"

#include "access/table.h"
#include "optimizer/clauses.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/ddl.h"
#include "base/names.h"
#include "change/codec.h"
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

/* As an alteration has it.  Each site computes it for itself, so it must be constant. */
static char *
value_of_added_column(Relation rel, AttrNumber attnum)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	Node *expression = build_column_default(rel, attnum);
	Const *value;
	StringInfoData text;
	ByteReader in;
	Field field;
	Codec codec;

	if (expression == NULL)
		return "";
	if (contain_mutable_functions((Node *) expression_planner((Expr *) expression)))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("column \"%s\" of table %s would get other values at each master",
				   NameStr(column->attname), relation_sql_name(RelationGetRelid(rel))),
			errhint(
				"Add it with a constant default or none, set the default in another statement, and fill it with an UPDATE."));
	value = (Const *) evaluate_expr((Expr *) expression, column->atttypid, column->atttypmod,
									column->attcollation);
	initStringInfo(&text);
	codec_init(&codec, column->atttypid, column->atttypmod, false, GetDatabaseEncoding());
	codec_encode(&codec, &text, value->constvalue, value->constisnull);
	in = bytes_written(&text);
	field = read_field(&in);
	return value->constisnull ? "" : psprintf("=%.*s", field.length, field.data);
}

/* For the changes that other masters make before they have had this DDL. */
static void
add_alteration(const Member *member, const char *before, const char *after, const char *value)
{
	catalog_query(
		"UPDATE repl.member_data SET alterations = alterations || ARRAY[$2, $3, $4] WHERE id = $1",
		"ittt", member->id, before, after, value);
	CacheInvalidateRelcacheByRelid(log_signal_relation(&group_lookup(member->group)->queue));
}

static void
follow_added_column(const Member *member, const char *name)
{
	Relation rel = table_open(member->relid, AccessShareLock);
	AttrNumber attnum = get_attnum(member->relid, name);

	if (attnum > 0 && !TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attgenerated &&
		group_lookup(member->group)->others != NIL)
		add_alteration(member, "", name, value_of_added_column(rel, attnum));
	table_close(rel, NoLock);
}

/* Without a new name, it is dropped. */
static void
follow_renamed_column(const Member *member, const char *name, const char *new_name)
{
	if (is_replicated(member))
		add_alteration(member, name, new_name ? new_name : "", "");
	catalog_query(
		"WITH d AS (DELETE FROM repl.resolution_data WHERE log = $1 AND member = $2 AND $4 IS NULL"
		"       AND (by_column = $3 OR columns = ARRAY[$3]) RETURNING id)"
		" UPDATE repl.resolution_data"
		" SET columns = array_remove(array_replace(columns, $3, $4), NULL),"
		"     by_column = CASE by_column WHEN $3 THEN $4 ELSE by_column END"
		" WHERE log = $1 AND member = $2 AND id NOT IN (TABLE d)",
		"iitt", member->log, member->number, name, new_name);
}

static void
require_recording(const DdlEvent *event, const Member *member)
{
	if (!allow_local_ddl &&
		(event->kind == DDL_CHILD_ADDED || event->kind == DDL_PERSISTENCE_CHANGED ||
		 (event->kind == DDL_PARTITION_ADDED && log_table_obstacle(member->relid)) ||
		 !triggers_intact(&member_triggers, member->id, member->relid)))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot keep master group \"%s\" from seeing all changes of %s", member->group,
				   relation_sql_name(member->relid)),
			errhint(
				"Its tables must stay logged, without inheritance children and with our triggers on; name your own one by one."));
}

static void
require_recording_of_edits(const Member *member)
{
	if (!triggers_intact(&member_triggers, member->id, member->relid))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot keep the edits of updatable view %s from being recorded",
					   relation_sql_name(member->relid)),
				errhint("Our triggers must stay on; name your own one by one."));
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
}

/* Its rows' versions are filed under the key's fields, in the order of their names. */
static void
refuse_change_of_key(const DdlEvent *event, const Member *member)
{
	RowKey key;
	Layout *layout = table_layout(member->relid, &key);
	const char *column = event->kind == DDL_COLUMN_REWRITTEN				  ? event->name
						 : event->kind == DDL_COLUMN_RENAMED && key.count > 1 ? event->new_name
																			  : "";

	if (event->kind == DDL_KEY_ADDED ||
		row_key_position(&key, layout_position(layout, column)) >= 0)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot change the key of table %s while its latest change wins",
				   relation_sql_name(member->relid)),
			errhint(
				"Suspend the group and drop the resolution; add it again once all masters have had the change."));
}

static void
follow_table_event(const DdlEvent *event, int32 id)
{
	Member *member = member_by_id(id);

	if (member == NULL || !member->active || !ddl_has_locked(member->relid))
		return;
	ddl_maintain_triggers(event, &member_triggers, id);

	if (member->view)
	{
		if (event->kind == DDL_TRIGGER_WEAKENED)
			require_recording_of_edits(member);
		return;
	}
	/* A restore makes keys and triggers one at a time. */
	if (!group_lookup(member->group)->claimed)
		return;
	if (offence(event))
		refuse_unless_allowed(member, relation_sql_name(member->relid), offence(event));
	if (event->kind != DDL_TABLE_ALTERED)
		require_recording(event, member);
	follow_shape(member);
	if (member->versioned)
		refuse_change_of_key(event, member);
	if (event->kind == DDL_TABLE_ALTERED)
		sequences_align(member, true);
	if (event->kind == DDL_COLUMN_RENAMED || event->kind == DDL_COLUMN_DROPPED)
		follow_renamed_column(member, event->name, event->new_name);
	else if (event->kind == DDL_COLUMN_ADDED && is_replicated(member))
		follow_added_column(member, event->name);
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

		if (member == NULL || member->view)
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

/* Other schemas and types are not to wait for our catalog. */
static void
follow_changed_name(void)
{
	ListCell *cell;

	if (!ConditionalLockRelationOid(catalog_relation("member_data"), AccessShareLock))
		return;
	foreach(cell, catalog_query("SELECT id FROM repl.member_data WHERE active", ""))
	{
		Member *member = member_by_id(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value));

		if (member && member->view == NULL && group_lookup(member->group)->claimed)
			follow_shape(member);
	}
}

/* We could no longer tell which default the existing rows have got. */
static void
refuse_second_default(const DdlEvent *change, const List *events)
{
	ListCell *cell;

	foreach(cell, events)
	{
		const DdlEvent *event = lfirst(cell);

		if (event->kind == DDL_COLUMN_ADDED && event->object == change->object &&
			strcmp(event->name, change->name) == 0 && member_of_table(event->object))
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"cannot add column \"%s\" to a replicated table and change its default at once",
					event->name),
				errhint("Use two ALTER TABLE statements."));
	}
}

void
master_groups_follow_ddl(const List *events)
{
	ListCell *cell;
	ListCell *id;

	if (ddl_may_concern(events, &member_triggers, "member_data"))
		forget_dropped_tables();
	foreach(cell, events)
	{
		const DdlEvent *event = lfirst(cell);

		if (event->kind == DDL_NAME_CHANGED)
			follow_changed_name();
		else if (event->kind == DDL_TABLE_ALTERED &&
				 get_rel_relkind(event->object) == RELKIND_SEQUENCE)
			sequences_realign();
		else if (event->kind == DDL_DEFAULT_CHANGED && group_replicating_ddl)
			refuse_second_default(event, events);
		foreach(id, affected_members(event))
			follow_table_event(event, lfirst_int(id));
	}
}
