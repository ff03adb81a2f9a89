/*
 * definition.c
 *		A group's definition as JSON, which its definition site gives whole to every master.
 *
 * Installing it twice does no harm, so a call whose commit has failed can be made again.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/inval.h"

#include "base/catalog.h"
#include "base/names.h"
#include "base/site.h"
#include "defer/feed.h"
#include "link/definition.h"
#include "master/group.h"

/* Tells the queue's writers whom to deliver to.  One master cannot be synchronous alone. */
static void
apply_modes(const MasterGroup *group)
{
	catalog_query("UPDATE repl.master_data SET synchronous = false WHERE log = $1 AND synchronous"
				  " AND (SELECT count(*) FROM repl.master_data WHERE log = $1 AND synchronous) = 1",
				  "i", group->queue.id);
	catalog_query(
		"UPDATE repl.log_data SET synchronous = peers FROM ("
		"  SELECT coalesce(bit_or(1 << m.slot), 0) FROM repl.master_group_data g"
		"  JOIN repl.master_data own USING (log, slot) JOIN repl.master_data m USING (log)"
		"  WHERE log = $1 AND own.synchronous AND m.synchronous AND m.slot <> own.slot) p (peers)"
		" WHERE id = $1 AND synchronous <> peers",
		"i", group->queue.id);
}

/* Counts as a new version of it. */
char *
definition_write(const MasterGroup *group)
{
	apply_modes(group);
	CacheInvalidateRelcacheByRelid(log_signal_relation(&group->queue));
	return row_text(
		catalog_row(
			"UPDATE repl.master_group_data g SET version = version + 1 WHERE log = $1"
			" RETURNING jsonb_build_object('id', id, 'version', version,"
			"  'definition_site', definition_site,"
			"  'suspended', EXISTS (SELECT FROM repl.suspension_data WHERE log = $1),"
			"  'masters', (SELECT jsonb_object_agg(site, slot) FROM repl.master_data WHERE log = $1),"
			"  'synchronous', ARRAY(SELECT site FROM repl.master_data WHERE log = $1 AND synchronous),"
			"  'members', ARRAY(SELECT m FROM (SELECT number, tbl::text AS name, shape, alterations"
			"                   FROM repl.member_data WHERE log = $1 AND active ORDER BY 1) m),"
			"  'resolutions', ARRAY(SELECT r FROM repl.resolution_data r WHERE log = $1),"
			"  'objects', ARRAY(SELECT o FROM repl.object_data o WHERE log = $1))::text",
			"i", group->queue.id),
		0);
}

static MasterGroup *
install_group(const char *name, const char *definition)
{
	CatalogRow row = catalog_row("SELECT j->>'id', (j->'masters'->>$2)::int, j->>'definition_site',"
								 " (j->>'version')::bigint FROM CAST($1 AS jsonb) j",
								 "tt", definition, site_name());
	MasterGroup *group = group_find(name);

	if (row[0].isnull || row[1].isnull || row[2].isnull || row[3].isnull)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("site \"%s\" is not a master of group \"%s\"", site_name(), name),
				errhint("Name each link as the site that it reaches is named."));
	if (group == NULL || strcmp(group->id, row_text(row, 0)) != 0)
		(void) group_establish(name, row_text(row, 0), DatumGetInt32(row[1].value),
							   row_text(row, 2));
	group = group_to_administer(name);
	if (!catalog_row(
			"UPDATE repl.master_group_data SET slot = $2, definition_site = $3, version = $4"
			" WHERE log = $1 AND version <= $4 RETURNING 1",
			"iitl", group->queue.id, DatumGetInt32(row[1].value), row_text(row, 2),
			DatumGetInt64(row[3].value)))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("site \"%s\" has a later definition of master group \"%s\"", group->site, name),
			errhint("At that site, run repl.move_definition_site() with its own name."));
	return group;
}

static void
require_link_to(const MasterGroup *group, const char *site)
{
	if (link_find(site) == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("site \"%s\" has no link to site \"%s\"", group->site, site),
			errhint(
				"Each master needs a link to each other, named as repl.site_name() is there; see repl.set_site_name()."));
	destination_check_access(site);
}

static void
install_masters(const MasterGroup *group, const char *definition)
{
	List *sites =
		row_text_list(catalog_row("SELECT ARRAY(SELECT jsonb_object_keys($1::jsonb->'masters'))",
								  "t", definition),
					  0);
	ListCell *cell;

	foreach(cell, group->others)
		if (string_position(sites, lfirst(cell)) < 0)
			group_forget_master(group, lfirst(cell));
	foreach(cell, sites)
		if (strcmp(lfirst(cell), group->site) != 0)
			require_link_to(group, lfirst(cell));
	catalog_query("INSERT INTO repl.master_data"
				  " SELECT $1, key, value::int, ($2::jsonb->'synchronous' ? key) IS TRUE"
				  " FROM jsonb_each_text($2::jsonb->'masters') ON CONFLICT (log, site)"
				  " DO UPDATE SET slot = excluded.slot, synchronous = excluded.synchronous",
				  "it", group->queue.id, definition);
	apply_modes(group);
}

static void
require_shape(Oid relid, const char *shape)
{
	if (strcmp(table_shape(relid), shape) != 0)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("table %s has other columns or another key than at the calling site",
					   relation_sql_name(relid)),
				errdetail("It is %s, not %s.", table_shape(relid), shape),
				errhint("Alter or drop it; if it is replicated, with repl.allow_local_ddl on."));
}

/* Tables that it has already may be behind by some replicated DDL, unless we "verify" them. */
static void
install_members(const MasterGroup *group, const char *definition, bool verify)
{
	List *rows = catalog_query("SELECT * FROM jsonb_to_recordset($1::jsonb->'members')"
							   " AS m (number int, name text, shape text, alterations text[])"
							   " WHERE (number, name, shape) IS NOT NULL",
							   "t", definition);
	List *numbers = NIL;
	ListCell *cell;

	foreach(cell, rows)
		numbers = lappend_int(numbers, DatumGetInt32(((CatalogRow) lfirst(cell))[0].value));
	foreach(cell, group_members(group))
		if (!list_member_int(numbers, ((Member *) lfirst(cell))->number))
			table_release(lfirst(cell));
	foreach(cell, rows)
	{
		CatalogRow row = lfirst(cell);
		Member *member = member_by_number(group->name, DatumGetInt32(row[0].value));
		bool is_new = member == NULL || !member->active;

		if (is_new)
			member = table_enroll(
				group, RangeVarGetRelid(parse_relation_name(row_text(row, 1)), NoLock, false),
				DatumGetInt32(row[0].value));
		if (!is_new && !verify)
			continue;
		require_shape(member->relid, row_text(row, 2));
		catalog_query("UPDATE repl.member_data SET alterations = $2 WHERE id = $1", "iT",
					  member->id, row_text_list(row, 3));
	}
}

void
definition_install(const char *name, const char *definition, bool verify)
{
	MasterGroup *group = install_group(name, definition);

	install_masters(group, definition);
	install_members(group_lookup(name), definition, verify);
	catalog_query("WITH r AS (DELETE FROM repl.resolution_data WHERE log = $1),"
				  " s AS (DELETE FROM repl.suspension_data WHERE log = $1)"
				  " DELETE FROM repl.object_data WHERE log = $1",
				  "i", group->queue.id);
	catalog_query(
		"WITH r AS (INSERT INTO repl.resolution_data"
		"  SELECT (jsonb_populate_record(NULL::repl.resolution_data,"
		"                                e || jsonb_build_object('log', $1))).*"
		"  FROM jsonb_array_elements($2::jsonb->'resolutions') e),"
		" s AS (INSERT INTO repl.suspension_data"
		"  SELECT $1 WHERE ($2::jsonb->>'suspended')::bool)"
		" INSERT INTO repl.object_data"
		" SELECT $1, * FROM jsonb_to_recordset($2::jsonb->'objects') AS o (kind text, name text)",
		"it", group->queue.id, definition);
	CacheInvalidateRelcacheByRelid(log_signal_relation(&group->queue));
}
