/*
 * triggers.c
 *		The triggers that we keep on a user's table and all its partitions.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/catalog.h"
#include "base/names.h"
#include "base/triggers.h"

#define STATEMENT_SUFFIX "_stmt"
#define ROW_EVENTS (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)

typedef enum TriggerState
{
	STATE_MISSING,
	STATE_ALTERED,
	STATE_DISABLED,
	STATE_DEMOTED, /* fires under some replication roles only */
	STATE_INTACT
} TriggerState;

static char *
trigger_name(const TriggerFamily *family, int32 id, bool row)
{
	return psprintf("%s%d%s", family->prefix, id, row ? "" : STATEMENT_SUFFIX);
}

/* 0 if the name is not one of this family's. */
int32
triggers_id_from_name(const TriggerFamily *family, const char *name)
{
	size_t length = strlen(family->prefix);
	char *rest;
	long id;

	if (strncmp(name, family->prefix, length) != 0)
		return 0;
	id = strtol(name + length, &rest, 10);
	if (id < 0 || id > PG_INT32_MAX || (*rest != '\0' && strcmp(rest, STATEMENT_SUFFIX) != 0))
		return 0;
	return (int32) id;
}

static TriggerState
judge_trigger(const Trigger *trigger, const TriggerFamily *family, bool row)
{
	int events = row ? ROW_EVENTS | TRIGGER_TYPE_ROW : TRIGGER_TYPE_TRUNCATE;

	if (trigger->tgfoid != catalog_function(family->function) || trigger->tgqual ||
		trigger->tgnattr > 0 || trigger->tgdeferrable || (trigger->tgtype & events) != events)
		return STATE_ALTERED;
	if (trigger->tgenabled == TRIGGER_DISABLED)
		return STATE_DISABLED;
	return trigger->tgenabled == TRIGGER_FIRES_ALWAYS ? STATE_INTACT : STATE_DEMOTED;
}

static TriggerState
trigger_state(const TriggerFamily *family, int32 id, Oid relid, bool row)
{
	Relation rel = table_open(relid, AccessShareLock);
	char *name = trigger_name(family, id, row);
	TriggerState state = STATE_MISSING;

	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
		if (strcmp(rel->trigdesc->triggers[i].tgname, name) == 0)
			state = judge_trigger(&rel->trigdesc->triggers[i], family, row);
	table_close(rel, NoLock);
	return state;
}

static void
enable_always(const TriggerFamily *family, int32 id, Oid relid, bool row)
{
	catalog_command("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", relation_sql_name(relid),
					trigger_name(family, id, row));
}

static void
ensure_trigger(const TriggerFamily *family, int32 id, Oid relid, bool row, const char *events)
{
	TriggerState state = trigger_state(family, id, relid, row);

	if (state <= STATE_ALTERED)
		catalog_command("CREATE %s TRIGGER %s %s ON %s FOR EACH %s EXECUTE FUNCTION repl.%s()",
						state == STATE_ALTERED ? "OR REPLACE" : "", trigger_name(family, id, row),
						events, relation_sql_name(relid), row ? "ROW" : "STATEMENT",
						family->function);
	if (trigger_state(family, id, relid, row) != STATE_INTACT)
		enable_always(family, id, relid, row);
}

/* Creates or mends whatever is not as it should be in the tree below "relid". */
static void
ensure_tree(const TriggerFamily *family, int32 id, Oid relid, Oid root)
{
	char *row_events = psprintf("%s INSERT OR UPDATE OR DELETE", family->row_timing);
	ListCell *cell;

	foreach(cell, partition_tree(relid, AccessShareLock))
	{
		Oid member = lfirst_oid(cell);

		if (get_rel_relkind(member) == RELKIND_FOREIGN_TABLE)
			continue;
		ensure_trigger(family, id, member, true, row_events);
		ensure_trigger(family, id, member, false,
					   member == root ? family->root_statement : family->partition_statement);
	}
}

void
triggers_install(const TriggerFamily *family, int32 id, Oid root)
{
	ensure_tree(family, id, root, root);
}

/* For a new partition. */
void
triggers_extend(const TriggerFamily *family, int32 id, Oid partition)
{
	ensure_tree(family, id, partition, InvalidOid);
}

/* ENABLE TRIGGER ALL leaves our triggers firing at the origin only; this undoes that. */
void
triggers_promote(const TriggerFamily *family, int32 id, Oid relid)
{
	ListCell *cell;

	foreach(cell, partition_tree(relid, AccessShareLock))
		for (int row = 0; row <= 1; row++)
			if (trigger_state(family, id, lfirst_oid(cell), row) == STATE_DEMOTED)
				enable_always(family, id, lfirst_oid(cell), row);
}

void
triggers_remove(const TriggerFamily *family, int32 id, Oid relid)
{
	ListCell *cell;

	foreach(cell, partition_tree(relid, AccessExclusiveLock))
		for (int row = 0; row <= 1; row++)
			if (trigger_state(family, id, lfirst_oid(cell), row) != STATE_MISSING)
				catalog_command("DROP TRIGGER %s ON %s", trigger_name(family, id, row),
								relation_sql_name(lfirst_oid(cell)));
}

bool
triggers_intact(const TriggerFamily *family, int32 id, Oid root)
{
	ListCell *cell;

	foreach(cell, partition_tree(root, AccessShareLock))
		for (int row = 0; row <= 1; row++)
			if (trigger_state(family, id, lfirst_oid(cell), row) != STATE_INTACT)
				return false;
	return true;
}

/* The IDs that have a trigger on a table.  Locks neither it nor our catalog. */
List *
triggers_ids_on(const TriggerFamily *family, Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	Oid function = catalog_function(family->function);
	List *ids = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);
		int32 id = triggers_id_from_name(family, NameStr(trigger->tgname));

		if (id != 0 && trigger->tgfoid == function)
			ids = list_append_unique_int(ids, id);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return ids;
}

/* A table and its partitions at all levels, parents first.  The caller locks the table. */
List *
partition_tree(Oid relid, LOCKMODE lockmode)
{
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(relid);
	return find_all_inheritors(relid, lockmode, NULL);
}

bool
table_is_within(Oid relid, Oid root)
{
	return relid == root ||
		   (get_rel_relispartition(relid) && list_member_oid(get_partition_ancestors(relid), root));
}

/* Whether it has no pages, and so no rows for any snapshot. */
bool
partition_tree_is_empty(Oid relid)
{
	ListCell *cell;

	foreach(cell, partition_tree(relid, AccessShareLock))
	{
		Relation rel = table_open(lfirst_oid(cell), AccessShareLock);
		bool empty =
			rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
			(rel->rd_rel->relkind == RELKIND_RELATION && RelationGetNumberOfBlocks(rel) == 0);

		table_close(rel, NoLock);
		if (!empty)
			return false;
	}
	return true;
}
