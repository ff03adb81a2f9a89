/*
 * binding.c
 *		The values that a template has given to the parameters of a view's query.
 *
 * They enter the parsed query as constants of no type yet, so they are read as literals would be.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "utils/datetime.h"
#include "utils/guc.h"

#include "base/identity.h"
#include "mview/binding.h"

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
