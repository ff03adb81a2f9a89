/*
 * parameters.c
 *		The values of a template's parameters, as users give them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/jsonb.h"

#include "base/catalog.h"
#include "base/names.h"
#include "template/template.h"

/*
 * An object of values.  With a template, each key must be one of its parameters, whatever its case,
 * and becomes that.
 */
Datum
values_argument(FunctionCallInfo fcinfo, int number, const char *argument, const Template *template)
{
	Datum values = required_argument(fcinfo, number, argument);
	CatalogRow row;

	if (!JB_ROOT_IS_OBJECT(DatumGetJsonbP(values)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" must be a JSON object", argument),
				errhint("Write it as '{\"region\": \"west\"}'."));
	if (template == NULL)
		return values;
	row = catalog_row(
		"SELECT coalesce(jsonb_object_agg(coalesce(p.name, key), value), '{}'),"
		" min(key) FILTER (WHERE p.name IS NULL), count(*) > count(DISTINCT p.name)"
		" FROM jsonb_each($2) LEFT JOIN LATERAL (SELECT name FROM repl.template_parameter_data"
		"  WHERE template = $1 AND name IN (key, lower(key)) ORDER BY name <> key LIMIT 1) p ON true",
		"id", template->id, JSONBOID, values);
	if (!row[1].isnull)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
			errmsg("template \"%s\" has no parameter \"%s\"", template->name, row_text(row, 1)),
			errhint(
				"See repl.templates at the master; the parameters are the :names in its views' queries."));
	if (DatumGetBool(row[2].value))
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_PARAMETER),
				errmsg("argument \"%s\" gives a parameter twice", argument),
				errhint("Write its name in one way only."));
	return row[0].value;
}
