/*
 * ddl.c
 *		Turns what event triggers report into a list of DdlEvent.
 *
 * Whether an event concerns us is told from the triggers on the table, so that
 * DDL on unrelated tables never waits for our catalog.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/deparse_utility.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/ddl.h"

/* The DDL of ddl_maintain_triggers is not news. */
static bool maintaining_triggers = false;

static DdlEvent *
add_event(List **events, DdlKind kind, Oid object, const char *name)
{
	DdlEvent *event = palloc0(sizeof(DdlEvent));

	event->kind = kind;
	event->object = object;
	event->name = name;
	*events = lappend(*events, event);
	return event;
}

static void
add_child_event(List **events, const RangeVar *parent)
{
	add_event(events, DDL_CHILD_ADDED, RangeVarGetRelid(parent, NoLock, true), NULL);
}

static Oid
named_partition(const AlterTableCmd *command)
{
	return RangeVarGetRelid(castNode(PartitionCmd, command->def)->name, NoLock, false);
}

static void
read_subcommand(List **events, Oid relid, const CollectedATSubcmd *collected)
{
	const AlterTableCmd *command = castNode(AlterTableCmd, collected->parsetree);

	/* IF EXISTS or IF NOT EXISTS has skipped it. */
	if (command->missing_ok && !OidIsValid(collected->address.objectId))
		return;
	switch (command->subtype)
	{
		case AT_AttachPartition:
			add_event(events, DDL_PARTITION_ADDED, relid, NULL)->partition =
				named_partition(command);
			break;
		case AT_DetachPartition:
		case AT_DetachPartitionFinalize:
			add_event(events, DDL_PARTITION_DETACHED, relid, NULL)->partition =
				named_partition(command);
			break;
#if PG_VERSION_NUM >= 170000
		case AT_SetExpression:
#endif
		case AT_AlterColumnType:
			if (get_rel_relkind(relid) == RELKIND_COMPOSITE_TYPE)
				add_event(events, DDL_TYPE_CHANGED, get_rel_type_id(relid), NULL);
			else
				add_event(events, DDL_COLUMN_REWRITTEN, relid, command->name);
			break;
		case AT_AddInherit:
			add_child_event(events, castNode(RangeVar, command->def));
			break;
#if PG_VERSION_NUM < 160000
		case AT_DropColumnRecurse:
#endif
		case AT_DropColumn:
			add_event(events, DDL_COLUMN_DROPPED, relid, command->name);
			break;
#if PG_VERSION_NUM < 160000
		case AT_AddColumnRecurse:
#endif
		case AT_AddColumn:
			add_event(events, DDL_COLUMN_ADDED, relid, castNode(ColumnDef, command->def)->colname);
			break;
		case AT_ColumnDefault:
			add_event(events, DDL_DEFAULT_CHANGED, relid, command->name);
			break;
		case AT_AddIndex:
		case AT_AddIndexConstraint:
			if (castNode(IndexStmt, command->def)->primary)
				add_event(events, DDL_KEY_ADDED, relid, NULL);
			break;
		case AT_SetLogged:
		case AT_SetUnLogged:
			add_event(events, DDL_PERSISTENCE_CHANGED, relid, NULL);
			break;
		case AT_DisableTrig:
		case AT_DisableTrigAll:
		case AT_DisableTrigUser:
			add_event(events, DDL_TRIGGER_WEAKENED, relid, command->name);
			break;
		case AT_EnableTrig:
		case AT_EnableAlwaysTrig:
		case AT_EnableReplicaTrig:
		case AT_EnableTrigAll:
		case AT_EnableTrigUser:
			add_event(events, DDL_TRIGGER_RESTORED, relid, command->name);
			break;
		default:
			break;
	}
}

static void
read_rename(List **events, const RenameStmt *rename, Oid object)
{
	if (rename->renameType == OBJECT_COLUMN)
		add_event(events, DDL_COLUMN_RENAMED, object, rename->subname)->new_name = rename->newname;
	else if (rename->renameType == OBJECT_FOREIGN_SERVER)
		add_event(events, DDL_SERVER_RENAMED, object, strVal(rename->object))->new_name =
			rename->newname;
	else if (rename->renameType == OBJECT_SCHEMA || rename->renameType == OBJECT_TYPE ||
			 rename->renameType == OBJECT_DOMAIN)
		add_event(events, DDL_NAME_CHANGED, object, NULL);
	else if (rename->renameType == OBJECT_TRIGGER)
	{
		Oid table = RangeVarGetRelid(rename->relation, NoLock, true);

		add_event(events, DDL_TRIGGER_WEAKENED, table, rename->subname);
		add_event(events, DDL_TRIGGER_WEAKENED, table, rename->newname);
	}
}

static void
read_simple_command(List **events, Node *statement, Oid object)
{
	ListCell *cell;

	if (IsA(statement, CreateStmt) && ((CreateStmt *) statement)->partbound)
		add_event(events, DDL_PARTITION_ADDED, get_partition_parent(object, true), NULL)
			->partition = object;
	else if (IsA(statement, CreateStmt))
		foreach(cell, ((CreateStmt *) statement)->inhRelations)
			add_child_event(events, lfirst(cell));
	else if (IsA(statement, AlterEnumStmt) && ((AlterEnumStmt *) statement)->oldVal)
		add_event(events, DDL_TYPE_CHANGED, object, NULL);
	else if (IsA(statement, RenameStmt))
		read_rename(events, (RenameStmt *) statement, object);
	else if (IsA(statement, AlterObjectSchemaStmt) &&
			 ((AlterObjectSchemaStmt *) statement)->relation == NULL)
		add_event(events, DDL_NAME_CHANGED, object, NULL);
	else if (IsA(statement, CreateTrigStmt))
	{
		CreateTrigStmt *create = (CreateTrigStmt *) statement;

		add_event(events, create->replace ? DDL_TRIGGER_WEAKENED : DDL_TRIGGER_RESTORED,
				  RangeVarGetRelid(create->relation, NoLock, true), create->trigname);
	}
}

static List *
read_commands(void)
{
	List *events = NIL;
	ListCell *cell;

	foreach(cell,
			catalog_query("SELECT command, objid, classid = 'pg_class'::regclass"
						  " AND command_tag <> 'CREATE TABLE' FROM pg_event_trigger_ddl_commands()",
						  ""))
	{
		CatalogRow row = lfirst(cell);
		CollectedCommand *command = (CollectedCommand *) DatumGetPointer(row[0].value);
		ListCell *sub;

		if (DatumGetBool(row[2].value))
			add_event(&events, DDL_TABLE_ALTERED, DatumGetObjectId(row[1].value), NULL);
		if (command->type == SCT_Simple)
			read_simple_command(&events, command->parsetree, DatumGetObjectId(row[1].value));
		else if (command->type == SCT_AlterTable)
			foreach(sub, command->d.alterTable.subcmds)
				read_subcommand(&events, command->d.alterTable.objectId, lfirst(sub));
	}
	return events;
}

static List *
read_drops(void)
{
	List *events = NIL;
	ListCell *cell;

	foreach(cell,
			catalog_query("SELECT objid, address_names[3], object_type = 'table column',"
						  " CASE object_type WHEN 'server' THEN address_names[1] END"
						  " FROM pg_event_trigger_dropped_objects()"
						  " WHERE object_type IN ('table', 'table column', 'trigger', 'server')"
						  " AND NOT is_temporary",
						  ""))
	{
		CatalogRow row = lfirst(cell);

		if (!row[3].isnull)
			add_event(&events, DDL_SERVER_DROPPED, InvalidOid, row_text(row, 3));
		else if (DatumGetBool(row[2].value))
			add_event(&events, DDL_TABLE_ALTERED, DatumGetObjectId(row[0].value), NULL);
		else if (row[1].isnull)
			add_event(&events, DDL_TABLE_DROPPED, DatumGetObjectId(row[0].value), NULL);
		else
			add_event(&events, DDL_TRIGGER_DROPPED, InvalidOid, row_text(row, 1));
	}
	return events;
}

List *
ddl_events(EventTriggerData *trigger)
{
	List *events = NIL;
	DropStmt *drop;
	ListCell *cell;

	if (maintaining_triggers)
		return NIL;
	if (strcmp(trigger->event, "ddl_command_end") == 0)
		return read_commands();
	if (strcmp(trigger->event, "sql_drop") == 0)
		return read_drops();

	if (!IsA(trigger->parsetree, DropStmt) || trigger->tag != CMDTAG_DROP_SERVER)
		return NIL;
	drop = (DropStmt *) trigger->parsetree;
	foreach(cell, drop->objects)
		add_event(&events, DDL_SERVER_DROPPING, InvalidOid, strVal(lfirst(cell)))->cascade =
			drop->behavior == DROP_CASCADE;
	return events;
}

/*
 * The IDs of the family's objects that an event on a table or trigger may
 * affect.  Anyone can give a trigger of their own such a name, so the caller also
 * checks ddl_has_locked.
 */
List *
ddl_affected_ids(const DdlEvent *event, const TriggerFamily *family)
{
	List *ids = NIL;
	int32 named = event->name ? triggers_id_from_name(family, event->name) : 0;
	ListCell *cell;

	switch (event->kind)
	{
		case DDL_TRIGGER_WEAKENED:
		case DDL_TRIGGER_RESTORED:
		case DDL_TRIGGER_DROPPED:
			if (event->name == NULL)
				return triggers_ids_on(family, event->object);
			if (named == 0 || (OidIsValid(event->object) &&
							   !list_member_int(triggers_ids_on(family, event->object), named)))
				return NIL;
			return list_make1_int(named);
		case DDL_PARTITION_ADDED:
		case DDL_PARTITION_DETACHED:
		case DDL_CHILD_ADDED:
		case DDL_PERSISTENCE_CHANGED:
			return triggers_ids_on(family, event->object);
		case DDL_COLUMN_REWRITTEN:
		case DDL_COLUMN_ADDED:
		case DDL_COLUMN_RENAMED:
		case DDL_COLUMN_DROPPED:
		case DDL_KEY_ADDED:
			foreach(cell, find_all_inheritors(event->object, NoLock, NULL))
				ids = list_concat_unique_int(ids, triggers_ids_on(family, lfirst_oid(cell)));
			return ids;
		default:
			return NIL;
	}
}

/* Whether this transaction has the table, or a partition, locked as any DDL on it would. */
bool
ddl_has_locked(Oid root)
{
	ListCell *cell;

	foreach(cell, partition_tree(root, NoLock))
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, lfirst_oid(cell));
		for (LOCKMODE mode = ShareUpdateExclusiveLock; mode <= AccessExclusiveLock; mode++)
			if (LockHeldByMe(&tag, mode, false))
				return true;
	}
	return false;
}

/* Keeps an affected object's triggers on exactly its partitions, and firing always. */
void
ddl_maintain_triggers(const DdlEvent *event, const TriggerFamily *family, int32 id)
{
	maintaining_triggers = true;
	PG_TRY();
	{
		if (event->kind == DDL_PARTITION_ADDED)
			triggers_extend(family, id, event->partition);
		else if (event->kind == DDL_PARTITION_DETACHED)
			triggers_remove(family, id, event->partition);
		else if (event->kind == DDL_TRIGGER_RESTORED && OidIsValid(event->object))
			triggers_promote(family, id, event->object);
	}
	PG_FINALLY();
	{
		maintaining_triggers = false;
	}
	PG_END_TRY();
}

/*
 * Whether to look in "catalog" for the tables that these events dropped.  One of
 * ours normally takes its triggers along.  In case it had lost them before, we
 * look anyway, if that needs no waiting.
 */
bool
ddl_may_concern(const List *events, const TriggerFamily *family, const char *catalog)
{
	bool table_dropped = false;
	bool trigger_dropped = false;
	ListCell *cell;

	foreach(cell, events)
	{
		DdlEvent *event = lfirst(cell);

		table_dropped |= event->kind == DDL_TABLE_DROPPED;
		trigger_dropped |=
			event->kind == DDL_TRIGGER_DROPPED && triggers_id_from_name(family, event->name) != 0;
	}
	return table_dropped && (trigger_dropped || ConditionalLockRelationOid(
													catalog_relation(catalog), AccessShareLock));
}
