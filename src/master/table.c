/*
 * table.c
 *		Making a table a member of a master group at this site, and ending that.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "pgtime.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "log/definition.h"
#include "master/group.h"
#include "mview/guard.h"

/* All that must be the same at each master; the order of columns need not. */
char *
table_shape(Oid relid)
{
	return row_text(
		catalog_row(
			"SELECT format('%s (%s)', $1::regclass, string_agg("
			"  format('%I %s', attname, format_type(atttypid, atttypmod))"
			"  || CASE WHEN attgenerated <> '' THEN ' GENERATED' ELSE '' END"
			"  || CASE WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = $1 AND contype = 'p'"
			"                       AND NOT condeferrable AND attnum = ANY (conkey))"
			"          THEN ' KEY' ELSE '' END, ', ' ORDER BY attname))"
			" FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped",
			"o", relid),
		0);
}

static const char *
obstacle_to_membership(Oid relid)
{
	const char *obstacle = log_table_obstacle(relid);
	ListCell *cell;

	if (obstacle)
		return obstacle;
	if (triggers_ids_on(&guard_triggers, relid) != NIL)
		return "It is a materialized view";
	if (get_rel_relispartition(relid))
		return "It is a partition; add its parent";
	if (get_rel_relkind(relid) == RELKIND_RELATION &&
		find_inheritance_children(relid, NoLock) != NIL)
		return "It has inheritance children";
	foreach(cell, partition_tree(relid, AccessShareLock))
		if (triggers_ids_on(&member_triggers, lfirst_oid(cell)) != NIL)
			return psprintf("%s is in a master group already", relation_sql_name(lfirst_oid(cell)));
	return NULL;
}

/* Keeps its writers out until the transaction ends. */
Member *
table_enroll(const MasterGroup *group, Oid relid, int32 number)
{
	const char *obstacle;
	int32 id;

	require_relation_owner(relid);
	LockRelationOid(relid, ShareRowExclusiveLock);
	if (member_of_table(relid))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("table %s is in master group \"%s\" already", relation_sql_name(relid),
					   member_of_table(relid)->group),
				errhint("A table can be in one group; see repl.remove_table()."));
	obstacle = obstacle_to_membership(relid);
	if (obstacle)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot add %s to a master group", relation_sql_name(relid)),
				errdetail("%s.", obstacle));
	(void) table_layout(relid, &(RowKey){0});

	/* While it is not active, its triggers may be incomplete. */
	id = DatumGetInt32(
		catalog_row("INSERT INTO repl.member_data (log, number, tbl, shape, search_path, time_zone)"
					" VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (log, number)"
					" DO UPDATE SET tbl = $3, shape = $4, alterations = '{}' RETURNING id",
					"iiottt", group->queue.id, number, relid, table_shape(relid),
					pstrdup(namespace_search_path), pg_get_timezone_name(session_timezone))[0]
			.value);
	triggers_install(&member_triggers, id, relid);
	catalog_query("UPDATE repl.member_data SET active = true WHERE id = $1", "i", id);
	return member_by_id(id);
}

void
table_release(const Member *member)
{
	require_relation_owner(member->relid);
	LockRelationOid(member->relid, AccessExclusiveLock);
	catalog_query("UPDATE repl.member_data SET active = false WHERE id = $1", "i", member->id);
	triggers_remove(&member_triggers, member->id, member->relid);
}
