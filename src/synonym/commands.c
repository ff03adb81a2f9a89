/*
 * commands.c
 *		repl.create_synonym(), refresh_synonym() and drop_synonym().
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "synonym/synonym.h"
#include "synonym/target.h"

PG_FUNCTION_INFO_V1(repl_create_synonym);
PG_FUNCTION_INFO_V1(repl_refresh_synonym);
PG_FUNCTION_INFO_V1(repl_drop_synonym);

typedef struct Target
{
	RangeVar *object;
	Link *link; /* NULL for a local one */
} Target;

/* A relation, or the routines of one name. */
typedef struct Synonym
{
	Oid relid;
	List *routines;
	RangeVar *name;
	char *target;
} Synonym;

static Target
parse_target(char *text)
{
	Target target = {0};
	bool quoted = false;
	char *at = text;

	for (; *at && (quoted || *at != '@'); at++)
		quoted ^= *at == '"';
	target.object = parse_relation_name(pnstrdup(text, at - text));
	if (target.object->catalogname)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid target \"%s\"", text),
				errhint("Write [schema.]object[@link]."));
	if (*at)
		target.link = link_get(parse_global_name(at + 1, "link"));
	return target;
}

static void
define_view(const char *verb, const char *name, Oid target)
{
	char *target_name = relation_sql_name(target);

	run_command("%s VIEW %s WITH (security_invoker) AS SELECT * FROM %s; COMMENT ON VIEW %s IS %s",
				verb, name, target_name, name,
				quote_literal_cstr(psprintf(SYNONYM_COMMENT "%s", target_name)));
}

/* False if the target is no table or view. */
static bool
create_for_relation(const RangeVar *name, const Target *target)
{
	char *command;
	Oid relid;

	if (target->link == NULL)
	{
		relid = RangeVarGetRelid(target->object, AccessShareLock, true);
		if (OidIsValid(relid))
			define_view("CREATE", range_var_sql(name), relid);
		return OidIsValid(relid);
	}
	command = foreign_table_command(target->link, target->object, range_var_sql(name));
	if (command)
		run_command("%s", command);
	return command != NULL;
}

Datum
repl_create_synonym(PG_FUNCTION_ARGS)
{
	RangeVar *name = parse_relation_name(text_argument(fcinfo, 0, "name"));
	Target target = parse_target(text_argument(fcinfo, 1, "target"));
	Oid schema;

	PreventCommandIfReadOnly("repl.create_synonym()");
	schema = RangeVarGetCreationNamespace(name);
	name->schemaname = get_namespace_name_or_temp(schema);
	if (create_for_relation(name, &target))
		PG_RETURN_OID(get_relname_relid(name->relname, schema));
	if (!define_routine_synonyms(name, target.link, target.object, NIL))
		report_no_target(target.link, target.object);
	PG_RETURN_NULL();
}

/* The first of that name on the search path. */
static Synonym
find_synonym(FunctionCallInfo fcinfo)
{
	RangeVar *name = parse_relation_name(text_argument(fcinfo, 0, "name"));
	List *schemas = name->schemaname
						? list_make1_oid(LookupExplicitNamespace(name->schemaname, false))
						: fetch_search_path(true);
	Synonym synonym = {.name = name};
	ListCell *cell;

	foreach(cell,
			catalog_query(
				"SELECT oid, kind = 'table', namespace, concat_ws('@', target, quote_ident(link))"
				" FROM repl.synonym_data WHERE name = $1 AND namespace = ANY ($2)"
				" ORDER BY array_position($2, namespace), kind DESC FETCH FIRST ROW WITH TIES",
				"tO", name->relname, schemas))
	{
		CatalogRow row = lfirst(cell);

		if (DatumGetBool(row[1].value))
			synonym.relid = DatumGetObjectId(row[0].value);
		else
			synonym.routines = lappend_oid(synonym.routines, DatumGetObjectId(row[0].value));
		name->schemaname = get_namespace_name_or_temp(DatumGetObjectId(row[2].value));
		synonym.target = row_text(row, 3);
	}
	if (synonym.target == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("synonym \"%s\" does not exist", range_var_sql(name)),
				errhint("See repl.synonyms for its name."));
	if (OidIsValid(synonym.relid))
		require_relation_owner(synonym.relid);
	return synonym;
}

Datum
repl_refresh_synonym(PG_FUNCTION_ARGS)
{
	Synonym synonym = find_synonym(fcinfo);
	Target target = parse_target(synonym.target);

	if (is_remote_synonym(synonym.relid))
		refresh_foreign_table(synonym.relid);
	else if (OidIsValid(synonym.relid))
		define_view("CREATE OR REPLACE", range_var_sql(synonym.name),
					RangeVarGetRelid(target.object, AccessShareLock, false));
	else if (!define_routine_synonyms(synonym.name, target.link, target.object, synonym.routines))
		report_no_target(target.link, target.object);
	PG_RETURN_VOID();
}

Datum
repl_drop_synonym(PG_FUNCTION_ARGS)
{
	Synonym synonym = find_synonym(fcinfo);
	ListCell *cell;

	if (OidIsValid(synonym.relid))
		run_command("DROP %s %s", is_remote_synonym(synonym.relid) ? "FOREIGN TABLE" : "VIEW",
					range_var_sql(synonym.name));
	foreach(cell, synonym.routines)
		drop_routine(lfirst_oid(cell));
	PG_RETURN_VOID();
}
