/*
 * grants.c
 *		Who may instantiate a template, and with which values.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "base/catalog.h"
#include "base/names.h"
#include "template/template.h"

PG_FUNCTION_INFO_V1(repl_grant_template);
PG_FUNCTION_INFO_V1(repl_revoke_template);

static Oid
role_argument(FunctionCallInfo fcinfo)
{
	return get_role_oid_or_public(parse_global_name(text_argument(fcinfo, 1, "role"), "role"));
}

Datum
repl_grant_template(PG_FUNCTION_ARGS)
{
	Template template = template_to_change(fcinfo, "template");

	catalog_query(
		"INSERT INTO repl.template_grant_data (template, role, params) SELECT $1, $2, $3"
		" WHERE NOT EXISTS (SELECT FROM repl.template_grant_data WHERE (template, role, params) = ($1, $2, $3))",
		"iod", template.id, role_argument(fcinfo), JSONBOID,
		values_argument(fcinfo, 2, "params", &template));
	PG_RETURN_VOID();
}

Datum
repl_revoke_template(PG_FUNCTION_ARGS)
{
	Template template = template_to_change(fcinfo, "template");

	catalog_query("DELETE FROM repl.template_grant_data WHERE template = $1 AND role = $2", "io",
				  template.id, role_argument(fcinfo));
	PG_RETURN_VOID();
}

/*
 * Completes the given values from the first grant that allows them, and from the defaults.  Values
 * are compared as text, as they will be bound; the owner has a grant of anything.  One that names
 * a parameter that has gone allows nothing.
 */
static CatalogRow
find_grant(const Template *template, Datum given, Oid role)
{
	return catalog_row(
		"SELECT v.all_values FROM repl.template_data t,"
		" LATERAL (SELECT number, params FROM repl.template_grant_data"
		"          WHERE template = t.id AND (role::oid = 0 OR pg_has_role($3, role, 'USAGE'))"
		"          UNION ALL SELECT NULL, '{}' WHERE pg_has_role($3, t.owner, 'USAGE')) g,"
		" LATERAL (SELECT jsonb_object_agg(name, value) FROM repl.template_parameter_data,"
		"          coalesce($2->name, CASE WHEN jsonb_typeof(params->name) <> 'array' THEN params->name END,"
		"                   defaults->name,"
		"                   (SELECT value FROM jsonb_each(defaults) WHERE lower(key) = name LIMIT 1)) value"
		"          WHERE template = t.id AND value IS NOT NULL) v (all_values)"
		" WHERE t.id = $1 AND NOT EXISTS ("
		"  SELECT FROM jsonb_each(params) allowed, LATERAL (SELECT all_values->key) x (given)"
		"  WHERE NOT EXISTS (SELECT FROM repl.template_parameter_data WHERE template = t.id AND name = key)"
		"     OR given <> allowed.value AND NOT EXISTS ("
		"          SELECT FROM jsonb_path_query(allowed.value, 'lax $[*]') e"
		"          WHERE e = given OR e #>> '{}' = given #>> '{}' AND 'array' NOT IN (jsonb_typeof(e), jsonb_typeof(given))))"
		" ORDER BY g.number LIMIT 1",
		"ido", template->id, JSONBOID, given, role);
}

/* Returns a value for each parameter. */
Datum
permitted_values(const Template *template, Datum given, Oid role)
{
	CatalogRow granted = find_grant(template, given, role);
	CatalogRow missing;

	if (granted == NULL)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("role \"%s\" may not instantiate template \"%s\" with these values",
				   GetUserNameFromId(role, false), template->name),
			errhint(
				"See repl.template_grants at the master; the template's owner can use repl.grant_template()."));
	missing = catalog_row(
		"SELECT name FROM repl.template_parameter_data WHERE template = $1 AND $2->name IS NULL ORDER BY 1",
		"id", template->id, JSONBOID, granted[0].value);
	if (missing)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
				errmsg("parameter \"%s\" of template \"%s\" has no value", row_text(missing, 0),
					   template->name),
				errhint("Give it in params."));
	return granted[0].value;
}
