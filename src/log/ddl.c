/*
 * ddl.c
 *		Marks a gap in a log when DDL changes rows without firing the trigger.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/ddl.h"
#include "change/codec.h"
#include "log/buffer.h"
#include "log/definition.h"

/* NULL if readers can carry on. */
static const char *
gap_reason(const DdlEvent *event)
{
	switch (event->kind)
	{
		case DDL_PARTITION_ADDED:
			return partition_tree_is_empty(event->partition) ? NULL : "a partition was attached";
		case DDL_PARTITION_DETACHED:
			return "a partition was detached";
		case DDL_COLUMN_REWRITTEN:
			return psprintf("column \"%s\" was altered", event->name);
		case DDL_KEY_ADDED:
			return "its primary key changed";
		case DDL_PERSISTENCE_CHANGED:
			return "it was unlogged";
		case DDL_TRIGGER_WEAKENED:
		case DDL_TRIGGER_RESTORED:
			return "its capture trigger was disabled or replaced";
		case DDL_TRIGGER_DROPPED:
			return "a partition or its capture trigger was dropped";
		default:
			return NULL;
	}
}

/*
 * A dump makes keys and triggers after the rows, when its ON COMMIT views cannot be refreshed yet.
 */
static bool
is_part_of_restore(const DdlEvent *event, int32 log)
{
	LogDemand demand = log_demand(log);

	/* Those views' entries may come at any moment. */
	return (demand.restored || demand.commit_views == NIL) && demand.readers == NIL &&
		   (event->kind == DDL_KEY_ADDED || event->kind == DDL_TRIGGER_RESTORED);
}

static void
follow_table_event(const DdlEvent *event, int32 id)
{
	const char *reason = gap_reason(event);
	AttrNumber column = InvalidAttrNumber;
	Log log;

	if (!log_by_id(id, &log) || !ddl_has_locked(log.master))
		return;
	if (event->kind == DDL_COLUMN_REWRITTEN)
		column = get_attnum(log.master, event->name);
	if (reason && !is_part_of_restore(event, id))
		log_mark_gap(&log, column, reason);
	ddl_maintain_triggers(event, &capture_triggers, id);
}

static void
follow_type_change(Oid type)
{
	ListCell *cell;

	foreach(cell, catalog_query("SELECT l.id, a.attnum, a.atttypid, c.reloftype = $1"
								" FROM repl.log_data l JOIN pg_class c ON c.oid = l.master"
								" JOIN pg_attribute a ON a.attrelid = c.oid"
								" WHERE a.attnum > 0 AND NOT a.attisdropped ORDER BY 1, 2",
								"o", type))
	{
		CatalogRow row = lfirst(cell);
		Log log;

		if ((!DatumGetBool(row[3].value) &&
			 !list_member_oid(type_components(DatumGetObjectId(row[2].value)), type)) ||
			!log_by_id(DatumGetInt32(row[0].value), &log))
			continue;

		/* No writer may commit records of the old form after the gap. */
		LockRelationOid(log.master, ShareLock);
		(void) partition_tree(log.master, ShareLock);
		log_mark_gap(&log, DatumGetInt16(row[1].value), "a type that it uses was altered");
	}
}

static void
remove_orphaned_logs(void)
{
	ListCell *cell;

	foreach(cell, catalog_query("SELECT id FROM repl.log_data l"
								" WHERE master IS NOT NULL"
								" AND NOT EXISTS (SELECT FROM pg_class WHERE oid = l.master)",
								""))
		log_remove(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value));
}

void
logs_follow_ddl(const List *events)
{
	ListCell *cell;
	ListCell *id;

	if (ddl_may_concern(events, &capture_triggers, "log_data"))
		remove_orphaned_logs();
	foreach(cell, events)
	{
		DdlEvent *event = lfirst(cell);

		if (event->kind == DDL_TYPE_CHANGED)
			follow_type_change(event->object);
		foreach(id, ddl_affected_ids(event, &capture_triggers))
			follow_table_event(event, lfirst_int(id));
	}
}
