/*
 * proxies.c
 *		The synonyms that stand in for table@link.
 *
 * A proxy is a foreign table in our schema.  It lasts for its statement, and after that for as long
 * as anything depends on it.  Anyone may use a kept one, since they would with their own
 * credentials.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "link/reference.h"
#include "link/stake.h"
#include "synonym/synonym.h"

/* Leaves room for a suffix. */
#define MAX_STEM_BYTES 50

/* It must differ from what others are creating, which we cannot see. */
static char *
choose_name(const TableReference *reference, Oid schema)
{
	char *stem = psprintf("%s@%s", reference->table->relname, reference->link);

	for (;;)
	{
		char *name = psprintf("%.*s$%u", pg_mbcliplen(stem, (int) strlen(stem), MAX_STEM_BYTES),
							  stem, GetNewObjectId());

		if (!OidIsValid(get_relname_relid(name, schema)))
			return name;
	}
}

static Oid
create_proxy(const TableReference *reference, bool temporary)
{
	Link *link = link_get(reference->link);
	Oid schema =
		temporary ? LookupCreationNamespace("pg_temp") : get_namespace_oid(REPL_SCHEMA, false);
	char *name = choose_name(reference, schema);
	char *qualified = quote_qualified_identifier(temporary ? "pg_temp" : REPL_SCHEMA, name);
	char *command = foreign_table_command(link, reference->table, qualified);

	if (command == NULL || reference->table->catalogname)
		report_no_target(link, reference->table);
	if (temporary)
		run_command("%s", command);
	else
		catalog_command("%s; ALTER FOREIGN TABLE %s OWNER TO %s", command, qualified,
						quote_identifier(GetUserNameFromId(GetUserId(), false)));
	return get_relname_relid(name, schema);
}

/* The table keeps its name as an alias, which cannot have a schema. */
static void
redirect(const TableReference *reference, Oid proxy)
{
	RangeVar *table = reference->table;
	ListCell *cell;

	foreach(cell, reference->columns)
		if (list_length(lfirst_node(ColumnRef, cell)->fields) == 3)
			lfirst_node(ColumnRef, cell)->fields =
				list_copy_tail(lfirst_node(ColumnRef, cell)->fields, 1);
	if (table->alias == NULL)
		table->alias = makeAlias(table->relname, NIL);
	table->schemaname = get_namespace_name_or_temp(get_rel_namespace(proxy));
	table->relname = get_rel_name(proxy);
}

/*
 * Makes each TableReference that has a link name a proxy, and returns those.  Temporary ones last
 * for the session.
 */
List *
proxies_create(const List *references, bool temporary)
{
	int64 exemption = stake_begin_exemption();
	List *targets = NIL;
	List *proxies = NIL;
	ListCell *cell;

	foreach(cell, references)
	{
		const TableReference *reference = lfirst(cell);
		char *target;
		int position;

		if (reference->link == NULL)
			continue;
		if (XactReadOnly)
			ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
					errmsg("cannot run a statement with table@link in a read-only transaction"),
					errhint("Use a synonym, or repl.query()."));
		target = psprintf("%s@%s", range_var_sql(reference->table), reference->link);
		position = string_position(targets, target);
		if (position >= 0 && proxies != NIL)
			redirect(reference, list_nth_oid(proxies, position));
		else
		{
			targets = lappend(targets, target);
			proxies = lappend_oid(proxies, create_proxy(reference, temporary));
			redirect(reference, llast_oid(proxies));
		}
	}
	if (proxies)
		stake_end_exemption(exemption);
	return temporary ? NIL : proxies;
}

static bool
is_unused(Oid proxy)
{
	return catalog_row(
			   "SELECT FROM pg_class c JOIN pg_type t ON t.oid = c.reltype,"
			   " LATERAL (VALUES (c.tableoid, c.oid), (t.tableoid, t.oid), (t.tableoid, t.typarray)) o (class, id)"
			   " JOIN pg_depend ON refclassid = class AND refobjid = id"
			   " WHERE c.oid = $1 AND deptype = 'n' LIMIT 1",
			   "o", proxy) == NULL;
}

static void
drop_proxy(Oid proxy)
{
	performDeletion(&(ObjectAddress){RelationRelationId, proxy, 0}, DROP_RESTRICT,
					PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
}

/* After their statement. */
void
proxies_release(const List *proxies)
{
	int64 exemption = stake_begin_exemption();
	ListCell *cell;

	foreach(cell, proxies)
		if (is_unused(lfirst_oid(cell)))
			drop_proxy(lfirst_oid(cell));
		else
			catalog_command("GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO PUBLIC",
							relation_sql_name(lfirst_oid(cell)));
	if (proxies)
		stake_end_exemption(exemption);
}

/* Those that have been kept, as their privileges show, and are no longer needed. */
void
proxies_drop_unused(void)
{
	ListCell *cell;

	foreach(cell, first_column_oids(catalog_query(
					  "SELECT c.oid FROM pg_foreign_table JOIN pg_class c ON c.oid = ftrelid"
					  " WHERE relnamespace = 'repl'::regnamespace AND relname ~ '\\$\\d+$'"
					  " AND has_table_privilege('public', c.oid, 'SELECT') AND NOT EXISTS ("
					  "   SELECT FROM pg_depend WHERE refclassid = c.tableoid AND refobjid = c.oid"
					  "   AND deptype = 'n')",
					  "")))
		if (ConditionalLockRelationOid(lfirst_oid(cell), AccessExclusiveLock) &&
			get_rel_name(lfirst_oid(cell)) && is_unused(lfirst_oid(cell)))
			drop_proxy(lfirst_oid(cell));
}
