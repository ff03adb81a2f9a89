/*
 * instance.c
 *		A template with its parameters' values: described at the master, and built at a site.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/hint.h"
#include "base/names.h"
#include "base/result.h"
#include "link/definition.h"
#include "link/link.h"
#include "link/reference.h"
#include "mview/binding.h"
#include "mview/commands.h"
#include "mview/definition.h"
#include "mview/group.h"
#include "mview/refresh.h"
#include "mview/updatable.h"
#include "template/template.h"

PG_FUNCTION_INFO_V1(repl_describe_template);
PG_FUNCTION_INFO_V1(repl_instantiate);

/* As JSON. */
char *
instance_write(const Template *template, Datum values)
{
	CatalogRow row = catalog_row(
		"SELECT jsonb_build_object('name', t.name, 'schedule', schedule, 'params', coalesce($2, '{}'),"
		" 'views', jsonb_agg(m ORDER BY number))::text"
		" FROM repl.template_data t JOIN repl.template_mview_data m ON m.template = t.id"
		" WHERE t.id = $1 GROUP BY t.id",
		"id", template->id, JSONBOID, values);

	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("template \"%s\" has no views", template->name),
				errhint("Add them with repl.add_template_mview()."));
	return row_text(row, 0);
}

Datum
repl_describe_template(PG_FUNCTION_ARGS)
{
	Template template = template_argument(fcinfo, 0, "template");
	Datum given = values_argument(fcinfo, 1, "params", &template);

	PG_RETURN_TEXT_P(cstring_to_text(
		instance_write(&template, permitted_values(&template, given, GetUserId()))));
}

/* The description is another site's. */
Instance
instance_read(const char *description, const char *link)
{
	Instance instance = {0};
	ListCell *cell;

	foreach(
		cell,
		catalog_query(
			"SELECT t.name, schedule, v.name, query, sql, method, updatable IS TRUE,"
			" array_remove(indexes, NULL), search_path, params::text, array_remove(parameters, NULL)"
			" FROM jsonb_to_record($1::jsonb) t (name text, schedule text, params jsonb, views jsonb),"
			" jsonb_to_recordset(views) v (name text, query text, sql text, method text,"
			"  updatable bool, indexes text[], search_path text, parameters text[])"
			" WHERE (t.name, params, v.name, sql, method, search_path) IS NOT NULL",
			"t", description))
	{
		CatalogRow row = lfirst(cell);
		InstanceView *view = palloc(sizeof(InstanceView));

		*view = (InstanceView){{.method = parse_keyword(row_text(row, 5), method_names, "method"),
								.updatable = DatumGetBool(row[6].value)},
							   parse_relation_name(row_text(row, 2)),
							   row_text_list(row, 7)};
		definition_set_remote(&view->mview, link, row_text(row, 4),
							  binding_create(row_text(row, 0), row_text(row, 8), row_text(row, 9),
											 row_text_list(row, 10)));
		view->mview.query = row_text(row, 3);
		instance = (Instance){row_text(row, 0), row_text(row, 1), lappend(instance.views, view)};
	}
	if (instance.views == NIL)
		report_damaged_data("A template has no views.");
	return instance;
}

/* Also creates its schema, if need be. */
void
instance_name_view(InstanceView *view)
{
	const char *schema = view->name->schemaname;
	ErrorHint hint;

	if (schema && !OidIsValid(get_namespace_oid(schema, true)))
		run_command("CREATE SCHEMA %s", quote_identifier(schema));
	hint_begin(&hint, ERRCODE_DUPLICATE_TABLE,
			   "Drop or rename it, or instantiate the template under another search_path.");
	mview_name(&view->mview, view->name);
	hint_end(&hint);
	updatable_check(&view->mview);
}

static void
name_index(void *sql)
{
	point_into_sql(sql);
	errcontext("the template's %s", (char *) sql);
}

static void
create_index(Oid relid, char *sql)
{
	ErrorContextCallback callback = {error_context_stack, name_index, sql};
	IndexStmt *index = parse_index_definition(sql);

	index->relation =
		makeRangeVar(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid), -1);
	error_context_stack = &callback;
	run_utility((Node *) index, sql);
	error_context_stack = callback.previous;
}

/* Once the views are filled.  Returns them from the function. */
void
instance_complete(const Instance *instance, FunctionCallInfo fcinfo)
{
	List *relids = NIL;
	ErrorHint hint;
	ListCell *cell;
	ListCell *sql;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach(cell, instance->views)
	{
		const InstanceView *view = lfirst(cell);
		Oid relid = view->mview.relid;

		foreach(sql, view->indexes)
			create_index(relid, lfirst(sql));
		relids = lappend_oid(relids, relid);
		return_row(fcinfo, &(NullableDatum){ObjectIdGetDatum(relid)});
	}
	hint_begin(&hint, ERRCODE_DUPLICATE_OBJECT,
			   "The template's views need a group of that name; drop the present one.");
	refresh_group_create(instance->name, relids, instance->schedule);
	hint_end(&hint);
}

static char *
ask_master(const char *link_name, const char *template, Datum params)
{
	Link *link = link_open(link_name, NULL);
	const char *values[] = {template, DatumGetCString(DirectFunctionCall1(jsonb_out, params))};
	const PGresult *result;

	link_send(link, "SELECT repl.describe_template($1, $2)",
			  &(LinkParameters){2, (Oid[]){TEXTOID, JSONBOID}, values});
	result = link_finish(link);
	if (PQntuples(result) != 1 || PQnfields(result) != 1)
		report_damaged_data("The master does not describe the template.");
	return pstrdup(PQgetvalue(result, 0, 0));
}

Datum
repl_instantiate(PG_FUNCTION_ARGS)
{
	char *link = link_name_argument(fcinfo, "link");
	List *mviews = NIL;
	Instance instance;
	ListCell *cell;

	PreventCommandIfReadOnly("repl.instantiate()");
	instance = instance_read(ask_master(link, text_argument(fcinfo, 1, "template"),
										values_argument(fcinfo, 2, "params", NULL)),
							 link);
	foreach(cell, instance.views)
	{
		InstanceView *view = lfirst(cell);

		instance_name_view(view);
		mview_establish(&view->mview, view->name, mview_prepare(&view->mview), NULL, NULL);
		mviews = lappend(mviews, &view->mview);
	}
	refresh_new_views(mviews);
	instance_complete(&instance, fcinfo);
	return (Datum) 0;
}
