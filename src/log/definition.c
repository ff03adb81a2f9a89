/*
 * definition.c
 *		Creating and dropping logs.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "base/keyed.h"
#include "base/names.h"
#include "log/definition.h"
#include "log/reader.h"

PG_FUNCTION_INFO_V1(repl_create_log);
PG_FUNCTION_INFO_V1(repl_drop_log);

const TriggerFamily capture_triggers = {.prefix = "repl_log_",
										.function = "capture",
										.row_timing = "AFTER",
										.root_statement = "AFTER TRUNCATE",
										.partition_statement = "BEFORE TRUNCATE"};

bool
log_find(Oid master, Log *log)
{
	static const KeyedColumns id = {"log_data_master_key", {"id"}};
	CatalogRow row = keyed_fetch(&id, &(Datum){ObjectIdGetDatum(master)});

	return row && log_by_id(DatumGetInt32(row[0].value), log);
}

Log
log_lookup(Oid master)
{
	Log log;

	if (!log_find(master, &log))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table %s has no log", relation_sql_name(master)),
				errhint("See repl.logs for the tables that have one."));
	return log;
}

static const char *
member_obstacle(Relation rel)
{
	if (rel->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
		return "is a foreign table";
	if (rel->rd_rel->relkind != RELKIND_RELATION &&
		rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		return "is not an ordinary table";
	if (IsSystemRelation(rel) || RelationGetNamespace(rel) == get_namespace_oid(REPL_SCHEMA, false))
		return "is a catalog";
	if (!RelationIsPermanent(rel))
		return "is temporary or unlogged, and so can lose rows unnoticed";
	if (rel->rd_tableam && rel->rd_tableam != GetHeapamTableAmRoutine())
		return "does not use the heap access method";
	return NULL;
}

/* Why the table's changes cannot all be recorded, or NULL.  Locks its partitions. */
char *
log_table_obstacle(Oid master)
{
	ListCell *cell;

	foreach(cell, partition_tree(master, AccessShareLock))
	{
		Relation rel = relation_open(lfirst_oid(cell), AccessShareLock);
		const char *obstacle = member_obstacle(rel);
		bool detaching = false;

		if (rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
			(void) find_inheritance_children_extended(lfirst_oid(cell), true, NoLock, &detaching,
													  NULL);
		relation_close(rel, NoLock);
		if (detaching)
			obstacle = "has a partition that is being detached";
		if (obstacle)
			return psprintf("%s %s", relation_sql_name(lfirst_oid(cell)), obstacle);
	}
	return NULL;
}

/* With InvalidOid, a queue of deferred transactions.  Returns its ID. */
int32
log_create(Oid master)
{
	int32 id = DatumGetInt32(
		catalog_row("INSERT INTO repl.log_data (master) VALUES (nullif($1, 0)) RETURNING id", "o",
					master)[0]
			.value);

	log_storage_create(id);
	return id;
}

/* Creates the table's log, or mends its triggers. */
void
log_ensure(Oid master)
{
	char *obstacle;
	Log log;

	require_relation_owner(master);
	LockRelationOid(master, ShareRowExclusiveLock);
	obstacle = log_table_obstacle(master);
	if (obstacle)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot create a log on %s", relation_sql_name(master)),
				errdetail("%s.", obstacle),
				errhint("Views on it can be refreshed by method \"complete\"."));
	if (!log_find(master, &log))
		log.id = log_create(master);
	triggers_install(&capture_triggers, log.id, master);
}

/* All but the triggers. */
void
log_remove(int32 id)
{
	readers_drop_of_log(id);
	catalog_query("WITH c AS (DELETE FROM repl.commit_data WHERE log = $1)"
				  " DELETE FROM repl.log_data WHERE id = $1",
				  "i", id);
	log_storage_drop(id);
}

static Oid
owned_table_argument(FunctionCallInfo fcinfo, const char *command)
{
	Oid master = DatumGetObjectId(required_argument(fcinfo, 0, "tbl"));

	PreventCommandIfReadOnly(command);
	require_relation_owner(master);
	return master;
}

Datum
repl_create_log(PG_FUNCTION_ARGS)
{
	Oid master = owned_table_argument(fcinfo, "repl.create_log()");
	Log log;

	if (log_find(master, &log) && triggers_intact(&capture_triggers, log.id, master))
		ereport(NOTICE, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("table %s already has a log", relation_sql_name(master)));
	else
		log_ensure(master);
	PG_RETURN_VOID();
}

Datum
repl_drop_log(PG_FUNCTION_ARGS)
{
	Oid master = owned_table_argument(fcinfo, "repl.drop_log()");
	ListCell *cell;
	int32 id;

	LockRelationOid(master, AccessExclusiveLock);
	id = log_lookup(master).id;
	foreach(cell, log_demand(id).commit_views)
		if (pg_class_aclcheck(master, relation_owner(lfirst_oid(cell)), ACL_TRIGGER) == ACLCHECK_OK)
			ereport(
				ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg(
					"cannot drop the log of table %s because materialized view %s is refreshed on commit",
					relation_sql_name(master), relation_sql_name(lfirst_oid(cell))),
				errhint("Drop the view, or pass on_commit => false to repl.alter_mview()."));
	log_remove(id);
	triggers_remove(&capture_triggers, id, master);
	PG_RETURN_VOID();
}
