/*
 * commands.c
 *		Creating, changing and dropping templates.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "defer/call.h"
#include "job/schedule.h"
#include "link/reference.h"
#include "log/definition.h"
#include "mview/binding.h"
#include "mview/complete.h"
#include "mview/definition.h"
#include "mview/editable.h"
#include "mview/table.h"
#include "template/template.h"

PG_FUNCTION_INFO_V1(repl_create_template);
PG_FUNCTION_INFO_V1(repl_alter_template);
PG_FUNCTION_INFO_V1(repl_drop_template);
PG_FUNCTION_INFO_V1(repl_add_template_mview);
PG_FUNCTION_INFO_V1(repl_remove_template_mview);
PG_FUNCTION_INFO_V1(repl_add_template_index);

Template
template_argument(FunctionCallInfo fcinfo, int number, const char *argument)
{
	char *name = parse_global_name(text_argument(fcinfo, number, argument), "template");
	CatalogRow row =
		catalog_row("SELECT id, owner FROM repl.template_data WHERE name = $1", "t", name);

	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("template \"%s\" does not exist", name),
				errhint("See repl.templates at the master."));
	return (Template){DatumGetInt32(row[0].value), name, DatumGetObjectId(row[1].value)};
}

/* The first argument, which the caller must own.  Changes to one template take turns. */
Template
template_to_change(FunctionCallInfo fcinfo, const char *argument)
{
	Template template = template_argument(fcinfo, 0, argument);

	PreventCommandIfReadOnly("a change of a template");
	if (!has_privs_of_role(GetUserId(), template.owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of template \"%s\"", template.name));
	(void) lock_name_in("template_data", template.name, ExclusiveLock, true);
	return template_argument(fcinfo, 0, argument);
}

static char *
schedule_argument(FunctionCallInfo fcinfo)
{
	char *schedule = optional_text_argument(fcinfo, 1);

	if (schedule && schedule[strspn(schedule, " \t\r\n")] && !schedule_is_continuous(schedule))
		(void) schedule_check(schedule, GetCurrentTimestamp());
	return schedule;
}

Datum
repl_create_template(PG_FUNCTION_ARGS)
{
	char *name = parse_global_name(text_argument(fcinfo, 0, "name"), "template");

	PreventCommandIfReadOnly("repl.create_template()");
	if (!catalog_row("INSERT INTO repl.template_data (name, owner, schedule, defaults)"
					 " VALUES ($1, $2, nullif($3, ''), $4) ON CONFLICT DO NOTHING RETURNING id",
					 "totd", name, GetUserId(), schedule_argument(fcinfo), JSONBOID,
					 values_argument(fcinfo, 2, "defaults", NULL)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("template \"%s\" already exists", name),
				errhint("Choose another name, or drop that template."));
	PG_RETURN_VOID();
}

Datum
repl_alter_template(PG_FUNCTION_ARGS)
{
	Template template = template_to_change(fcinfo, "name");

	catalog_query("UPDATE repl.template_data SET schedule = nullif(coalesce($2, schedule), ''),"
				  " defaults = coalesce($3, defaults) WHERE id = $1",
				  "itd", template.id, schedule_argument(fcinfo), JSONBOID,
				  PG_ARGISNULL(2) ? (Datum) 0 : values_argument(fcinfo, 2, "defaults", NULL));
	PG_RETURN_VOID();
}

Datum
repl_drop_template(PG_FUNCTION_ARGS)
{
	catalog_query("WITH m AS (DELETE FROM repl.template_mview_data WHERE template = $1),"
				  " g AS (DELETE FROM repl.template_grant_data WHERE template = $1)"
				  " DELETE FROM repl.template_data WHERE id = $1",
				  "i", template_to_change(fcinfo, "name").id);
	PG_RETURN_VOID();
}

static char *
quoted_name(const RangeVar *name)
{
	return quote_qualified_identifier(name->schemaname, name->relname);
}

/* Without what follows the statement. */
static NumberedQuery
read_query(const char *written)
{
	NumberedQuery query = number_parameters(written);
	char *sql = query.sql;
	LinkedSql parsed = parse_linked_sql(sql);
	const RawStmt *statement =
		list_length(parsed.statements) == 1 ? linitial(parsed.statements) : NULL;
	ListCell *cell;

	foreach(cell, parsed.tables)
		if (((TableReference *) lfirst(cell))->link)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("a template's query cannot name a link"),
				errhint(
					"Write the tables as they are known here; each site reads them over its own link."));
	if (statement && statement->stmt_len > 0)
		query.sql = pnstrdup(sql + statement->stmt_location, statement->stmt_len);
	return query;
}

/* "columns" are the query's. */
static void
check_view(const Mview *mview, const char *name, const Query *analyzed, const List *columns)
{
	const char *obstacle = !mview->updatable			   ? NULL
						   : mview->method == METHOD_NEVER ? NEVER_OBSTACLE
														   : editable_of(analyzed).obstacle;
	ListCell *cell;

	if (obstacle)
		report_not_updatable(name, obstacle);
	foreach(cell, columns)
		if (string_position(columns, lfirst(cell)) != foreach_current_index(cell))
			report_duplicate_column(name, lfirst(cell));
}

/* A site's link user could not. */
static void
create_missing_logs(Query *analyzed)
{
	List *relids;
	ListCell *cell;

	extract_query_dependencies((Node *) QueryRewrite(analyzed), &relids, &(List *){NIL},
							   &(bool){0});
	foreach(cell, relids)
		if (object_ownercheck(RelationRelationId, lfirst_oid(cell), GetUserId()) &&
			!log_find(lfirst_oid(cell), &(Log){0}) && log_table_obstacle(lfirst_oid(cell)) == NULL)
			log_ensure(lfirst_oid(cell));
}

Datum
repl_add_template_mview(PG_FUNCTION_ARGS)
{
	Template template = template_to_change(fcinfo, "template");
	char *name = quoted_name(parse_relation_name(text_argument(fcinfo, 1, "name")));
	char *written = text_argument(fcinfo, 2, "query");
	Mview mview = {.method =
					   parse_keyword(text_argument(fcinfo, 3, "method"), method_names, "method"),
				   .updatable = DatumGetBool(required_argument(fcinfo, 4, "updatable"))};
	NumberedQuery query = read_query(written);
	char *search_path = effective_search_path();
	Query *analyzed =
		analyze_query(query.sql, binding_create("", search_path, "{}", query.parameters), NIL);
	List *columns = layout_names(query_layout(analyzed, GetDatabaseEncoding()));

	check_view(&mview, name, analyzed, columns);
	if (!catalog_row(
			"INSERT INTO repl.template_mview_data"
			" (template, name, query, sql, parameters, search_path, columns, method, updatable)"
			" VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING RETURNING number",
			"itttTtTtb", template.id, name, written, query.sql, query.parameters, search_path,
			columns, method_names[mview.method], mview.updatable))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("template \"%s\" has a view %s already", template.name, name),
				errhint("Take it out with repl.remove_template_mview() first."));
	if (mview_follows_log(&mview))
		create_missing_logs(analyzed);
	PG_RETURN_VOID();
}

static void __attribute__((noreturn)) report_no_view(const Template *template, const char *name)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("template \"%s\" has no view %s", template->name, name),
			errhint("Write its name as repl.template_mviews does."));
}

Datum
repl_remove_template_mview(PG_FUNCTION_ARGS)
{
	Template template = template_to_change(fcinfo, "template");
	char *name = quoted_name(parse_relation_name(text_argument(fcinfo, 1, "name")));

	if (!catalog_row(
			"DELETE FROM repl.template_mview_data WHERE template = $1 AND name = $2 RETURNING number",
			"it", template.id, name))
		report_no_view(&template, name);
	PG_RETURN_VOID();
}

IndexStmt *
parse_index_definition(const char *sql)
{
	List *statements = parse_script(sql, "to create an index");
	Node *statement = linitial_node(RawStmt, statements)->stmt;

	if (list_length(statements) > 1 || !IsA(statement, IndexStmt) ||
		((IndexStmt *) statement)->concurrent)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("a template's index must be a single CREATE INDEX statement"),
				errhint("Give one on a view of the template, without CONCURRENTLY."));
	return (IndexStmt *) statement;
}

Datum
repl_add_template_index(PG_FUNCTION_ARGS)
{
	Template template = template_to_change(fcinfo, "template");
	char *sql = text_argument(fcinfo, 1, "definition");
	const IndexStmt *index = parse_index_definition(sql);
	char *view = quoted_name(index->relation);
	CatalogRow row = catalog_row("UPDATE repl.template_mview_data SET indexes = indexes || $3"
								 " WHERE template = $1 AND name = $2 RETURNING columns",
								 "itt", template.id, view, sql);
	ListCell *cell;

	if (row == NULL)
		report_no_view(&template, view);
	foreach(cell, list_concat_copy(index->indexParams, index->indexIncludingParams))
	{
		const char *column = lfirst_node(IndexElem, cell)->name;

		if (column && string_position(row_text_list(row, 0), column) < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("view %s of template \"%s\" has no column \"%s\"", view, template.name,
						   column),
					errhint("See its query in repl.template_mviews."));
	}
	PG_RETURN_VOID();
}
