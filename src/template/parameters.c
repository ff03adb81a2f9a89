/*
 * parameters.c
 *		A template's parameters: in its queries, and as users give their values.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/jsonb.h"

#include "base/catalog.h"
#include "base/names.h"
#include "link/reference.h"
#include "template/template.h"

#define MAX_PARAMETERS 1000

/* Returns its number. */
static int
add_parameter(NumberedQuery *query, const char *name)
{
	if (string_position(query->parameters, name) < 0)
		query->parameters = lappend(query->parameters, pstrdup(name));
	if (list_length(query->parameters) > MAX_PARAMETERS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a template's query can have at most %d parameters", MAX_PARAMETERS),
				errhint("Pass many values as one array."));
	return string_position(query->parameters, name) + 1;
}

static bool
ends_subscript(const Scanner *scanner)
{
	return scanner->token == TOKEN_IDENT || scanner->token == ')' || scanner->token == ']' ||
		   isdigit((unsigned char) scanner_text(scanner)[0]);
}

/* Without what follows the statement. */
static char *
only_statement(char *sql)
{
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
	return statement && statement->stmt_len > 0
			   ? pnstrdup(sql + statement->stmt_location, statement->stmt_len)
			   : sql;
}

/* A colon after a subscript makes a slice, as in a[1:n]; any other that a name follows, a
 * parameter. */
NumberedQuery
number_parameters(const char *written)
{
	NumberedQuery query = {0};
	StringInfoData sql;
	Scanner scanner;
	int copied = 0;
	int brackets = 0;
	int colon = -1;
	bool may_slice = false;

	initStringInfo(&sql);
	scanner_start(&scanner, written);
	for (scanner_next(&scanner); scanner.token != 0; scanner_next(&scanner))
	{
		const char *name =
			colon >= 0 && colon + 1 == scanner.location ? token_name(&scanner, written) : NULL;

		CHECK_FOR_INTERRUPTS();
		if (scanner.token == TOKEN_PARAMETER)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
					errmsg("a template's parameters have names, not numbers"),
					errhint("Write them as :name."));
		if (name)
		{
			appendStringInfo(&sql, "%.*s $%d ", colon - copied, written + copied,
							 add_parameter(&query, name));
			copied = scanner.location + (int) strlen(scanner_text(&scanner));
		}
		brackets += (scanner.token == '[') - (scanner.token == ']');
		colon = scanner.token == ':' && !may_slice ? scanner.location : -1;
		may_slice = brackets > 0 && ends_subscript(&scanner);
	}
	appendStringInfoString(&sql, written + copied);
	query.sql = only_statement(sql.data);
	return query;
}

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
