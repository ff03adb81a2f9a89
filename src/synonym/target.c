/*
 * target.c
 *		A remote synonym is a foreign table on a link.  Its options say what it stands for.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_foreign_table.h"
#include "commands/defrem.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "link/definition.h"
#include "link/options.h"
#include "synonym/target.h"

PG_FUNCTION_INFO_V1(repl_validate_options);
PG_FUNCTION_INFO_V1(repl_remote_default);

static const char *
own_locale(void)
{
	static const char *locale;

	if (locale == NULL)
		locale = MemoryContextStrdup(
			TopMemoryContext,
			row_text(linitial(catalog_query_at(ActiveSnapshotSet() ? GetActiveSnapshot() : NULL,
											   "SELECT " LOCALE_SQL, "")),
					 0));
	return locale;
}

bool
is_remote_synonym(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE &&
		   server_is_link(GetForeignServerIdByRelId(relid));
}

static bool
option_is_true(const List *options, const char *keyword)
{
	const char *value = option_value(options, keyword);
	bool result = false;

	return value && parse_bool(value, &result) && result;
}

RemoteTable *
remote_table(Oid relid)
{
	const ForeignTable *foreign = GetForeignTable(relid);
	const char *schema = option_value(foreign->options, "schema_name");
	const char *name = option_value(foreign->options, "table_name");
	const char *locale = option_value(foreign->options, "locale");
	const char *rows = option_value(foreign->options, "rows");
	RemoteTable *table = palloc(sizeof(RemoteTable));

	*table = (RemoteTable){.relid = relid,
						   .server = foreign->serverid,
						   .schema = schema ? schema : get_namespace_name(get_rel_namespace(relid)),
						   .name = name ? name : get_rel_name(relid),
						   .is_view = option_is_true(foreign->options, "is_view"),
						   .rows = rows ? strtod(rows, NULL) : -1};
	if (locale)
		table->ordering = strcmp(locale, own_locale()) == 0 ? ORDERING_ALL : ORDERING_NAMED;
	return table;
}

/* Qualified and quoted. */
char *
remote_table_name(const RemoteTable *table)
{
	return quote_qualified_identifier(table->schema, table->name);
}

bool
remote_tables_equal(const RemoteTable *a, const RemoteTable *b)
{
	return a->server == b->server && strcmp(a->schema, b->schema) == 0 &&
		   strcmp(a->name, b->name) == 0;
}

bool
column_is_indexed(Oid relid, AttrNumber attnum)
{
	return attnum > 0 && option_is_true(GetForeignColumnOptions(relid, attnum), "indexed");
}

/* A column with this default is left out of the remote statement. */
bool
is_remote_default(const Node *expression)
{
	const Node *bare = strip_implicit_coercions(unconstify(Node *, expression));

	return bare && IsA(bare, FuncExpr) && ((FuncExpr *) bare)->funcid >= FirstNormalObjectId &&
		   ((FuncExpr *) bare)->funcid == catalog_function("remote_default");
}

Datum
repl_remote_default(PG_FUNCTION_ARGS)
{
	PG_RETURN_NULL();
}

static void
check_table_option(DefElem *option, Oid catalog)
{
	static const char *const of_table[] = {"schema_name", "table_name", "is_view",
										   "locale",	  "rows",		NULL};
	static const char *const of_column[] = {"indexed", NULL};
	const char *keyword = option->defname;
	const char *const *known = catalog == AttributeRelationId ? of_column : of_table;
	int position = find_keyword(keyword, known);
	double rows;

	if (position < 0 || strcmp(known[position], keyword) != 0)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("a synonym cannot have option \"%s\" here", keyword),
				errhint("A table takes schema_name, table_name, is_view, locale and rows; a column "
						"takes indexed."));
	if (strcmp(keyword, "is_view") == 0 || strcmp(keyword, "indexed") == 0)
		(void) defGetBoolean(option);
	if (strcmp(keyword, "rows") == 0 &&
		!(parse_real(defGetString(option), &rows, 0, NULL) && rows >= 0 && rows <= PG_INT64_MAX))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE),
				errmsg("option \"rows\" must be a number of rows"));
}

/* The wrapper's validator. */
Datum
repl_validate_options(PG_FUNCTION_ARGS)
{
	List *options = untransformRelOptions(PG_GETARG_DATUM(0));
	Oid catalog = PG_GETARG_OID(1);
	ListCell *cell;

	if (catalog != ForeignTableRelationId && catalog != AttributeRelationId)
		check_link_options(options, catalog);
	else
		foreach(cell, options)
			check_table_option(lfirst(cell), catalog);
	PG_RETURN_VOID();
}
