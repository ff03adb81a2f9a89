/*
 * instance.c
 *		A template with values for its parameters: describing it at the master, and building it at a
 *site.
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
#include "base/names.h"
#include "base/result.h"
#include "link/definition.h"
#include "link/link.h"
#include "mview/commands.h"
#include "mview/definition.h"
#include "mview/group.h"
#include "mview/refresh.h"
#include "mview/updatable.h"
#include "template/template.h"

PG_FUNCTION_INFO_V1(repl_describe_template);
PG_FUNCTION_INFO_V1(repl_instantiate);

/* As JSON.  A value that is an array is bound as the text of one. */
char *
instance_write(const Template *template, Datum values)
{
	CatalogRow row = catalog_row(
		"SELECT jsonb_build_object('name', t.name, 'schedule', schedule, 'views', jsonb_agg(jsonb_build_object("
		"  'name', m.name, 'query', query, 'sql', sql, 'method', method, 'updatable', updatable,"
		"  'indexes', indexes, 'binding', ARRAY[t.name, search_path] || ARRAY("
		"    SELECT coalesce('=' || CASE jsonb_typeof($2->p) WHEN 'array'"
		"      THEN ARRAY(SELECT jsonb_array_elements_text($2->p))::text ELSE $2->>p END, '')"
		"    FROM unnest(parameters) WITH ORDINALITY u (p, i) ORDER BY i)) ORDER BY number))::text"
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

	foreach(cell, catalog_query(
					  "SELECT t.name, schedule, v.name, query, sql, method, updatable IS TRUE,"
					  " array_remove(indexes, NULL), array_replace(binding, NULL, '')"
					  " FROM jsonb_to_record($1::jsonb) t (name text, schedule text, views jsonb),"
					  " jsonb_to_recordset(views) v (name text, query text, sql text, method text,"
					  "  updatable bool, indexes text[], binding text[])"
					  " WHERE (t.name, v.name, sql, method) IS NOT NULL",
					  "t", description))
	{
		CatalogRow row = lfirst(cell);
		InstanceView *view = palloc(sizeof(InstanceView));

		*view = (InstanceView){{.method = parse_keyword(row_text(row, 5), method_names, "method"),
								.updatable = DatumGetBool(row[6].value)},
							   parse_relation_name(row_text(row, 2)),
							   row_text_list(row, 7)};
		definition_set_remote(&view->mview, link, row_text(row, 4), row_text_list(row, 8));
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

	if (schema && !OidIsValid(get_namespace_oid(schema, true)))
		run_command("CREATE SCHEMA %s", quote_identifier(schema));
	mview_name(&view->mview, view->name);
	updatable_check(&view->mview);
}

/* Once the views are filled.  Returns them from the function. */
void
instance_complete(const Instance *instance, FunctionCallInfo fcinfo)
{
	List *relids = NIL;
	ListCell *cell;
	ListCell *sql;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach(cell, instance->views)
	{
		const InstanceView *view = lfirst(cell);
		Oid relid = view->mview.relid;

		foreach(sql, view->indexes)
		{
			IndexStmt *index = parse_index_definition(lfirst(sql));

			index->relation =
				makeRangeVar(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid), -1);
			run_utility((Node *) index, lfirst(sql));
		}
		relids = lappend_oid(relids, relid);
		return_row(fcinfo, &(NullableDatum){ObjectIdGetDatum(relid)});
	}
	refresh_group_create(instance->name, relids, instance->schedule);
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
