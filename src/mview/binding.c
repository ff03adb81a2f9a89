/*
 * binding.c
 *		The values that a template has given to the parameters of a view's query.
 *
 * They enter the parsed query as constants of no type yet, so they are read as literals would be.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "utils/datetime.h"
#include "utils/guc.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "base/names.h"
#include "link/reference.h"
#include "mview/binding.h"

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

/*
 * A colon after a subscript makes a slice, as in a[1:n]; any other that a name follows, a
 * parameter.
 */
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
	query.sql = sql.data;
	return query;
}

/* A name that "params" lacks is null.  An array becomes the text of an SQL one. */
List *
binding_create(const char *template, const char *search_path, const char *params, const List *names)
{
	return row_text_list(
		catalog_row(
			"SELECT ARRAY[$1, $2, $3] || ARRAY("
			"  SELECT coalesce('=' || CASE jsonb_typeof($3::jsonb->name) WHEN 'array'"
			"    THEN ARRAY(SELECT jsonb_array_elements_text($3::jsonb->name))::text ELSE $3::jsonb->>name END, '')"
			"  FROM unnest($4) WITH ORDINALITY u (name, i) ORDER BY i)",
			"tttT", template, search_path, params, names),
		0);
}

/* The same values for another query. */
List *
binding_for(const List *binding, const NumberedQuery *query)
{
	const char *params = list_nth(binding, BINDING_PARAMS);
	CatalogRow unknown = catalog_row("SELECT name FROM unnest($2) name WHERE NOT $1::jsonb ? name",
									 "tT", params, query->parameters);

	if (unknown)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
				errmsg("the view has no value for parameter \"%s\"", row_text(unknown, 0)),
				errhint("See column \"params\" of repl.mviews."));
	return binding_create(list_nth(binding, BINDING_TEMPLATE),
						  list_nth(binding, BINDING_SEARCH_PATH), params, query->parameters);
}

static Node *
constant_for(ParseState *state, ParamRef *reference)
{
	const List *constants = state->p_ref_hook_state;

	if (reference->number < 1 || reference->number > list_length(constants))
		return NULL;
	return copyObjectImpl(list_nth(constants, reference->number - 1));
}

static void
supply_constants(ParseState *state, void *constants)
{
	state->p_paramref_hook = constant_for;
	state->p_ref_hook_state = constants;
}

Query *
analyze_bound(RawStmt *statement, const char *sql, const List *binding, const List *more)
{
	int level = NewGUCNestLevel();
	List *constants = NIL;
	Query *query;

	for (int i = 0; i < binding_count(binding); i++)
	{
		const char *value = list_nth(binding, BINDING_VALUES + i);

		constants = lappend(constants, makeConst(UNKNOWNOID, -1, InvalidOid, -2,
												 value[0] ? CStringGetDatum(value + 1) : (Datum) 0,
												 value[0] == '\0', false));
	}
	if (list_length(binding) > BINDING_SEARCH_PATH)
		settings_pin_saved(list_nth(binding, BINDING_SEARCH_PATH),
						   pg_get_timezone_name(session_timezone));
	query =
		parse_analyze_withcb(statement, sql, supply_constants, list_concat(constants, more), NULL);
	AtEOXact_GUC(false, level);
	return query;
}
