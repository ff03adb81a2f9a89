/*
 * blueprint.c
 *		Choosing and ordering the statements of repl.blueprint_data, and running them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "master/blueprint.h"

#define WITH_TREE                                                                                      \
	"WITH RECURSIVE tree AS (SELECT coalesce(p.relid::oid, t) AS relid, coalesce(p.level, 0) AS level" \
	"  FROM unnest($1) t LEFT JOIN pg_partition_tree(t) p ON true)"

/* Puts the schemas of what "chosen" lists before it. */
#define SELECT_CHOSEN                                                                              \
	" SELECT kind, name, sql FROM ("                                                               \
	"  SELECT kind, name, sql, stage, oid FROM chosen UNION ALL"                                   \
	"  SELECT kind, name, sql, -2, oid FROM repl.blueprint_data"                                   \
	"  WHERE kind = 'schema' AND oid IN (SELECT namespace FROM chosen)) b ORDER BY stage, oid"

/* Its copy would run as the link's user, so only its owner may have one made. */
static bool
is_others_definer(CatalogRow object)
{
	return strcmp(row_text(object, 0), "function") == 0 &&
		   catalog_row("SELECT FROM pg_proc WHERE oid = to_regprocedure($1) AND prosecdef"
					   " AND NOT pg_has_role($2, proowner, 'USAGE')",
					   "to", row_text(object, 1), GetUserId());
}

static List *
flatten(const List *rows)
{
	List *blueprint = NIL;
	ListCell *cell;

	foreach(cell, rows)
		blueprint = list_concat(
			blueprint,
			list_make3(row_text(lfirst(cell), 0), row_text(lfirst(cell), 1),
					   is_others_definer(lfirst(cell)) ? "" : row_text(lfirst(cell), 2)));
	return blueprint;
}

/* Literals in the statements must read the same at the other site. */
static int
pin_settings(void)
{
	int level = NewGUCNestLevel();

	settings_pin_search_path();
	settings_pin_text_formats();
	setting_pin("standard_conforming_strings", "on");
	return level;
}

/* The tables, their partitions and keys, and the types, sequences and functions that they need. */
List *
blueprint_before_rows(const List *relids)
{
	int level = pin_settings();
	List *rows = catalog_query(
		WITH_TREE
		", needed (class, oid) AS ("
		"  SELECT 'pg_class'::regclass::oid, relid FROM tree"
		"  UNION"
		"  SELECT next.* FROM needed n, LATERAL ("
		"    SELECT refclassid, refobjid FROM pg_depend"
		"    WHERE classid = n.class AND objid = n.oid AND deptype IN ('n', 'i')"
		"      AND NOT (n.class = 'pg_constraint'::regclass AND refclassid = 'pg_class'::regclass)"
		"    UNION ALL"
		"    SELECT classid, objid FROM pg_depend"
		"    WHERE refclassid = n.class AND refobjid = n.oid AND deptype IN ('a', 'i')"
		"      AND classid IN ('pg_attrdef'::regclass, 'pg_constraint'::regclass, 'pg_class'::regclass)) next),"
		" chosen AS ("
		"  SELECT b.*, coalesce(t.level, -1) AS stage"
		"  FROM repl.blueprint_data b JOIN needed USING (class, oid) LEFT JOIN tree t ON t.relid = b.oid"
		"  WHERE b.kind IN ('type', 'sequence', 'function') OR b.kind = 'table' AND t.relid IS NOT NULL)" SELECT_CHOSEN,
		"O", relids);

	AtEOXact_GUC(false, level);
	return flatten(rows);
}

/* Their indexes and constraints; foreign keys only within the group. */
List *
blueprint_after_rows(const List *relids, int32 log)
{
	int level = pin_settings();
	List *rows = catalog_query(
		WITH_TREE
		", chosen AS ("
		"  SELECT b.*, (c.contype IS NOT DISTINCT FROM 'f')::int AS stage"
		"  FROM repl.blueprint_data b JOIN tree t ON t.relid = b.tbl"
		"  LEFT JOIN pg_constraint c ON (c.tableoid, c.oid) = (b.class, b.oid)"
		"  WHERE b.kind IN ('index', 'constraint', 'ownership') AND (c.contype IS DISTINCT FROM 'f'"
		"    OR c.confrelid IN (SELECT tbl FROM repl.member_data WHERE log = $2 AND active)))" SELECT_CHOSEN,
		"Oi", relids, log);

	AtEOXact_GUC(false, level);
	return flatten(rows);
}

/* One of a group's objects or, with no kind, all that still exist. */
List *
blueprint_of_objects(int32 log, const char *kind, const char *name)
{
	int level = pin_settings();
	List *rows = catalog_query(
		"WITH chosen AS ("
		"  SELECT b.*, 0 AS stage FROM repl.blueprint_data b JOIN repl.object_data o USING (kind, name)"
		"  WHERE o.log = $1 AND ($2 IS NULL OR (kind, name) = ($2, $3)))" SELECT_CHOSEN,
		"itt", log, kind, name);

	AtEOXact_GUC(false, level);
	return flatten(rows);
}

static void
create_object(const char *name, const char *sql)
{
	if (sql[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot copy %s, which is SECURITY DEFINER and not yours", name),
				errhint("Have its owner create it at each master."));
	run_command("%s", sql);
}

/* As the current role.  What exists under its kind and name is left as it is. */
void
blueprint_build(const List *blueprint)
{
	int level = pin_settings();

	setting_pin("check_function_bodies", "off");
	setting_pin("client_min_messages", "warning");
	for (int i = 0; i + 2 < list_length(blueprint); i += 3)
		if (!catalog_row("SELECT FROM repl.blueprint_data WHERE name = $2"
						 " AND (kind = $1 OR kind = 'view' AND $1 = 'synonym')",
						 "tt", list_nth(blueprint, i), list_nth(blueprint, i + 1)))
			create_object(list_nth(blueprint, i + 1), list_nth(blueprint, i + 2));
	AtEOXact_GUC(false, level);
}
