/*
 * group.c
 *		A master group, as this site's catalog has it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/site.h"
#include "log/buffer.h"
#include "defer/feed.h"
#include "defer/inbound.h"
#include "log/definition.h"
#include "log/reader.h"
#include "master/group.h"

/* NULL if there is none. */
MasterGroup *
group_find(const char *name)
{
	CatalogRow row = catalog_row(
		"SELECT log, id::text, owner, slot, definition_site, incarnation = $2,"
		" (SELECT site FROM repl.master_data WHERE log = g.log AND slot = g.slot),"
		" ARRAY(SELECT site FROM repl.master_data WHERE log = g.log AND slot <> g.slot ORDER BY slot)"
		" FROM repl.master_group_data g WHERE name = $1",
		"tt", name, site_incarnation());
	MasterGroup *group;

	if (row == NULL)
		return NULL;
	group = palloc(sizeof(MasterGroup));
	*group = (MasterGroup){.name = name,
						   .id = row_text(row, 1),
						   .owner = DatumGetObjectId(row[2].value),
						   .slot = DatumGetInt32(row[3].value),
						   .definition_site = row_text(row, 4),
						   .claimed = DatumGetBool(row[5].value),
						   .site = row_text(row, 6),
						   .others = row_text_list(row, 7)};
	return log_by_id(DatumGetInt32(row[0].value), &group->queue) ? group : NULL;
}

MasterGroup *
group_lookup(const char *name)
{
	MasterGroup *group = group_find(name);

	if (group == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("master group \"%s\" does not exist", name),
				errhint("See repl.master_groups."));
	return group;
}

/*
 * For the owner of all its tables or, without any, its own.  Locks it until the transaction ends.
 */
MasterGroup *
group_to_administer(const char *name)
{
	MasterGroup *group = group_lookup(name);

	PreventCommandIfReadOnly("a change of a master group");
	if (!catalog_row(
			"SELECT FROM repl.member_data m JOIN pg_class c ON c.oid = m.tbl WHERE m.log = $1 AND m.active"
			" HAVING coalesce(bool_and(pg_has_role($2, c.relowner, 'USAGE')), pg_has_role($2, $3, 'USAGE'))",
			"ioo", group->queue.id, GetUserId(), group->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of all tables of master group \"%s\"", name));

	/* The same lock keeps row versions from being purged. */
	(void) lock_name_in("version_data", psprintf("%d", group->queue.id), ExclusiveLock, true);
	return group_lookup(name);
}

/* The same, at its definition site only. */
MasterGroup *
group_to_define(const char *name)
{
	MasterGroup *group = group_to_administer(name);

	if (strcmp(group->definition_site, group->site) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this is not the definition site of master group \"%s\"", name),
				errhint("Make the call at site \"%s\", or use repl.move_definition_site().",
						group->definition_site));
	return group;
}

/* The first. */
char *
group_argument(FunctionCallInfo fcinfo, const char *argument)
{
	return parse_global_name(text_argument(fcinfo, 0, argument), "master group");
}

/* With this site as its only master, whose name it fixes.  Without an ID, it is a new group. */
MasterGroup *
group_establish(const char *name, const char *id, int32 slot, const char *definition_site)
{
	char *site = site_name();

	PreventCommandIfReadOnly("a change of a master group");
	if (group_find(name))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("master group \"%s\" already exists", name),
				errhint("Choose another name, or drop that group."));
	catalog_query(
		"WITH s AS (INSERT INTO repl.site_data (name) VALUES ($7) ON CONFLICT DO NOTHING),"
		" m AS (INSERT INTO repl.master_data VALUES ($1, $7, $5))"
		" INSERT INTO repl.master_group_data"
		"  (log, name, id, owner, slot, definition_site, incarnation)"
		" VALUES ($1, $2, coalesce($3::uuid, gen_random_uuid()), $4, $5, coalesce($6, $7), $8)",
		"ittoittt", log_create(InvalidOid), name, id, GetUserId(), slot, definition_site, site,
		site_incarnation());
	return group_lookup(name);
}

/* The active ones. */
List *
group_members(const MasterGroup *group)
{
	List *members = NIL;
	ListCell *cell;

	foreach(cell, catalog_query("SELECT id FROM repl.member_data WHERE log = $1 AND active"
								" ORDER BY number",
								"i", group->queue.id))
		members =
			lappend(members, member_by_id(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value)));
	return members;
}

/*
 * Afterwards all writers have seen what we have done to its feeds and status, though uncommitted.
 */
void
group_wait_for_writers(const MasterGroup *group)
{
	ListCell *cell;

	signal_writers_now(&group->queue);
	foreach(cell, group_members(group))
		wait_for_writers(((Member *) lfirst(cell))->relid);
	wait_for_writers(catalog_relation("procedure_data"));
}

/* Changes that are not committed can be neither pushed nor told from a copy's rows. */
void
group_require_unchanged(const MasterGroup *group)
{
	if (buffer_has_used(&group->queue))
		ereport(
			ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("this transaction has changes of its own for master group \"%s\"", group->name),
			errhint("Commit first."));
}

void
group_require_pushable(const MasterGroup *group)
{
	ListCell *cell;

	group_require_unchanged(group);
	foreach(cell, group->others)
		refuse_if_withheld(lfirst(cell));
}

void
group_require_master(const MasterGroup *group, const char *site)
{
	if (string_position(group->others, site) < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("\"%s\" is not another master of group \"%s\"", site, group->name),
				errhint("See repl.masters."));
}

/* What is queued for it is discarded. */
void
group_forget_master(const MasterGroup *group, const char *site)
{
	feed_drop(group->queue.id, site);
	if (feeds_of_destination(site, NULL) == NIL)
		destination_forget(site);
	inbound_lock(group->name, site);
	catalog_query("WITH i AS (DELETE FROM repl.inbound_data WHERE channel = $3 AND origin = $2),"
				  " p AS (DELETE FROM repl.passed_data WHERE log = $1 AND $2 IN (site, origin))"
				  " DELETE FROM repl.master_data WHERE log = $1 AND site = $2",
				  "itt", group->queue.id, site, group->name);
}

/* At this site. */
void
group_drop(const MasterGroup *group)
{
	ListCell *cell;

	foreach(cell, group->others)
		group_forget_master(group, lfirst(cell));
	foreach(cell, group_members(group))
		table_release(lfirst(cell));
	procedures_release(group, NULL);
	catalog_query("WITH m AS (DELETE FROM repl.member_data WHERE log = $1 RETURNING id),"
				  " v AS (DELETE FROM repl.version_data WHERE member IN (TABLE m)),"
				  " r AS (DELETE FROM repl.resolution_data WHERE log = $1),"
				  " o AS (DELETE FROM repl.object_data WHERE log = $1),"
				  " s AS (DELETE FROM repl.suspension_data WHERE log = $1),"
				  " a AS (DELETE FROM repl.master_data WHERE log = $1)"
				  " DELETE FROM repl.master_group_data WHERE log = $1",
				  "i", group->queue.id);
	log_remove(group->queue.id);
}
