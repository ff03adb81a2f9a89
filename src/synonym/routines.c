/*
 * routines.c
 *		Synonyms for functions and procedures, which are routines that call them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "parser/parse_func.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/subtransaction.h"
#include "synonym/synonym.h"

/*
 * A row for each parameter and each column of the result, whose mode is then "o".  Routines with
 * pseudo-types other than a result of void, or a record with its columns, are left out.
 */
#define PARAMETERS_SQL                                                                             \
	"SELECT p.oid, n.nspname, COALESCE(pg_catalog.to_jsonb(p) ->> 'prokind', 'f'), p.proretset,"   \
	" p.pronargdefaults, a.mode, a.name,"                                                          \
	" pg_catalog.pg_get_function_arg_default(p.oid, a.i::int) ~ '^NULL::', t.*"                    \
	" FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace"          \
	" JOIN pg_catalog.pg_type r ON r.oid = p.prorettype"                                           \
	" LEFT JOIN LATERAL ("                                                                         \
	"   SELECT i, COALESCE(p.proargmodes[i], 'i')::text, p.proargnames[i], type, -1"               \
	"   FROM pg_catalog.unnest(COALESCE(p.proallargtypes, p.proargtypes::oid[]))"                  \
	"        WITH ORDINALITY u (type, i)"                                                          \
	"   UNION ALL SELECT 1000 + COALESCE(attnum, 0), 'o', attname, COALESCE(atttypid, r.oid),"     \
	"                    COALESCE(atttypmod, -1)"                                                  \
	"   FROM (SELECT) one LEFT JOIN pg_catalog.pg_attribute"                                       \
	"        ON attrelid = r.typrelid AND attnum > 0 AND NOT attisdropped"                         \
	"   WHERE r.typname <> 'void' AND NOT COALESCE(p.proargmodes && '{o,b,t}', false)"             \
	" ) a (i, mode, name, type, typmod) ON true"                                                   \
	" LEFT JOIN %s t ON true"                                                                      \
	" WHERE p.proname = $1 AND %s ORDER BY p.pronargs, p.oid, a.i"

enum
{
	FIELD_OID,
	FIELD_SCHEMA,
	FIELD_KIND,
	FIELD_RETURNS_SET,
	FIELD_DEFAULTS,
	FIELD_MODE,
	FIELD_NAME,
	FIELD_DEFAULTS_TO_NULL,
	FIELD_TYPE
};

typedef struct Parameter
{
	char mode;
	const char *name; /* quoted, or empty */
	const char *type;
	bool defaults_to_null;
} Parameter;

typedef struct Routine
{
	const char *oid;
	const char *name; /* qualified */
	bool is_procedure;
	bool returns_set;
	int defaults;
	List *parameters;
	bool can_cross; /* a link */
} Routine;

/* The synonyms of one name. */
typedef struct Family
{
	const RangeVar *name;
	List *stale; /* the OIDs of those that it had, and has not been given again */
	List *made;
} Family;

typedef struct Definition
{
	const char *kind;
	const char *rest; /* of CREATE, after the name */
} Definition;

static bool
is_input(const Parameter *parameter)
{
	return parameter->mode != PROARGMODE_OUT && parameter->mode != PROARGMODE_TABLE;
}

static bool
is_output(const Parameter *parameter)
{
	return !is_input(parameter) || parameter->mode == PROARGMODE_INOUT;
}

static void
add_parameter(Routine *routine, char *const *fields)
{
	Parameter *parameter = palloc(sizeof(Parameter));
	const char *name = fields[FIELD_NAME] && fields[FIELD_NAME][0] ? fields[FIELD_NAME] : NULL;
	Oid type;
	int32 typmod;

	*parameter =
		(Parameter){fields[FIELD_MODE][0], name ? quote_identifier(name) : "",
					local_type_sql(name ? name : routine->name, &fields[FIELD_TYPE]),
					fields[FIELD_DEFAULTS_TO_NULL] && fields[FIELD_DEFAULTS_TO_NULL][0] == 't'};
	parseTypeString(parameter->type, &type, &typmod, NULL);
	routine->can_cross &= get_typtype(type) != TYPTYPE_PSEUDO;
	routine->parameters = lappend(routine->parameters, parameter);
}

static List *
describe_routines(Link *link, const RangeVar *target)
{
	List *routines = NIL;
	Routine *routine = NULL;
	ListCell *cell;

	foreach(cell, remote_text_rows(
					  link,
					  psprintf(PARAMETERS_SQL, remote_base_type_sql("a.type", "a.typmod"),
							   target->schemaname ? "n.nspname = $2"
												  : "pg_catalog.pg_function_is_visible(p.oid)"),
					  target->relname, target->schemaname))
	{
		char **fields = lfirst(cell);

		for (int i = 0; i <= FIELD_DEFAULTS; i++)
			if (fields[i] == NULL)
				elog(ERROR, "the remote side does not know its own routines");
		if (routine == NULL || strcmp(routine->oid, fields[FIELD_OID]) != 0)
		{
			routine = palloc(sizeof(Routine));
			*routine = (Routine){fields[FIELD_OID],
								 quote_qualified_identifier(fields[FIELD_SCHEMA], target->relname),
								 fields[FIELD_KIND][0] == PROKIND_PROCEDURE,
								 fields[FIELD_RETURNS_SET][0] == 't',
								 pg_strtoint32(fields[FIELD_DEFAULTS]),
								 .can_cross = fields[FIELD_KIND][0] == PROKIND_PROCEDURE ||
											  fields[FIELD_KIND][0] == PROKIND_FUNCTION};
			routines = lappend(routines, routine);
		}
		if (fields[FIELD_MODE])
			add_parameter(routine, fields);
	}
	return routines;
}

static void
append_item(StringInfo list, const char *item)
{
	appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "", item);
}

void
drop_routine(Oid routine)
{
	run_command("DROP %s %s",
				get_func_prokind(routine) == PROKIND_PROCEDURE ? "PROCEDURE" : "FUNCTION",
				format_procedure_qualified(routine));
}

static void
replace_routine(void *command)
{
	run_command("CREATE OR REPLACE %s", (char *) command);
}

/* Of several with the same inputs, the first counts.  One whose result changes is made anew. */
static void
define(Family *family, const char *types, Definition definition, const char *target)
{
	char *name = range_var_sql(family->name);
	char *signature = psprintf("%s(%s)", name, types);
	char *command = psprintf("%s %s %s", definition.kind, name, definition.rest);
	Oid old = DatumGetObjectId(
		catalog_row("SELECT coalesce(to_regprocedure($1)::oid, 0)", "t", signature)[0].value);

	if (string_position(family->made, signature) >= 0)
		return;
	if (!list_member_oid(family->stale, old))
		run_command("CREATE %s", command);
	else if (try_step(replace_routine, command))
	{
		drop_routine(old);
		run_command("CREATE %s", command);
	}
	run_command("COMMENT ON %s %s IS %s", definition.kind, signature,
				quote_literal_cstr(psprintf(SYNONYM_COMMENT "%s", target)));
	family->stale = list_delete_oid(family->stale, old);
	family->made = lappend(family->made, signature);
}

/* The lists that a remote routine's synonym is written from. */
typedef struct Call
{
	StringInfoData declared; /* the synonym's parameters */
	StringInfoData types;	 /* of its inputs */
	StringInfoData remote;	 /* the remote call's arguments */
	StringInfoData passed;	 /* ours, for those */
	StringInfoData columns;
	const char *last_output;
	int inputs;
	int outputs;
} Call;

static void
pass_input(Call *call, const Routine *routine, const Parameter *parameter, bool has_default)
{
	const char *variadic = parameter->mode == PROARGMODE_VARIADIC ? "VARIADIC" : "";

	call->inputs++;
	append_item(&call->declared,
				psprintf("%s %s %s %s",
						 routine->is_procedure && is_output(parameter) ? "INOUT" : variadic,
						 parameter->name, parameter->type, has_default ? "DEFAULT NULL" : ""));
	append_item(&call->types, parameter->type);
	append_item(&call->remote, psprintf("%s $%d::%s", variadic, call->inputs, parameter->type));
	appendStringInfo(&call->passed, ", $%d", call->inputs);
}

static List *
inputs_of(const Routine *routine)
{
	List *inputs = NIL;
	ListCell *cell;

	foreach(cell, routine->parameters)
		if (is_input(lfirst(cell)))
			inputs = lappend(inputs, lfirst(cell));
	return inputs;
}

/* A procedure's overload cannot leave out such a parameter, since callers name its outputs too. */
static bool
is_procedure_output(const Routine *routine, int input)
{
	return routine->is_procedure && is_output(list_nth(inputs_of(routine), input));
}

/* Of its first so many inputs, how many a caller must give. */
static int
count_required(const Routine *routine, int inputs)
{
	while (inputs > 0 && is_procedure_output(routine, inputs - 1) &&
		   ((Parameter *) list_nth(inputs_of(routine), inputs - 1))->defaults_to_null)
		inputs--;
	return inputs;
}

/* With its first so many inputs. */
static Call
describe_call(const Routine *routine, int inputs)
{
	Call call = {*makeStringInfo(), *makeStringInfo(), *makeStringInfo(), *makeStringInfo(),
				 *makeStringInfo()};
	int required = count_required(routine, inputs);
	ListCell *cell;

	foreach(cell, routine->parameters)
	{
		const Parameter *parameter = lfirst(cell);
		bool is_passed = is_input(parameter) && call.inputs < inputs;

		if (is_passed)
			pass_input(&call, routine, parameter, call.inputs >= required);
		if (!is_output(parameter))
			continue;
		if (!routine->is_procedure || !is_passed)
			append_item(&call.declared, psprintf("OUT %s %s", parameter->name, parameter->type));
		if (routine->is_procedure && !is_input(parameter))
			append_item(&call.remote, psprintf("NULL::%s", parameter->type));
		append_item(&call.columns, psprintf("c%d %s", ++call.outputs, parameter->type));
		call.last_output = parameter->type;
	}
	return call;
}

static void
define_remote(Family *family, const Link *link, const Routine *routine, int inputs)
{
	Call call = describe_call(routine, inputs);
	const char *link_name = quote_identifier(NameStr(link->name));
	char *arguments = psprintf(
		"%s, %s%s", quote_literal_cstr(link_name),
		quote_literal_cstr(psprintf("%s %s(%s)", routine->is_procedure ? "CALL" : "SELECT * FROM",
									routine->name, call.remote.data)),
		call.passed.data);
	char *body = call.outputs > 0 ? psprintf("SELECT * FROM repl.query(%s) AS t (%s)", arguments,
											 call.columns.data)
								  : psprintf("SELECT repl.exec(%s)", arguments);
	const char *result = call.outputs == 0	 ? "void"
						 : call.outputs == 1 ? call.last_output
											 : "record";

	define(family, call.types.data,
		   (Definition){
			   routine->is_procedure ? "PROCEDURE" : "FUNCTION",
			   psprintf("(%s) %s LANGUAGE sql AS %s", call.declared.data,
						routine->is_procedure
							? ""
							: psprintf("RETURNS %s%s",
									   routine->returns_set && call.outputs > 0 ? "SETOF " : "",
									   result),
						quote_literal_cstr(body))},
		   psprintf("%s@%s", routine->name, link_name));
}

static bool
can_omit(const Routine *routine, int omitted)
{
	int inputs = list_length(inputs_of(routine));

	if (omitted > Min(routine->defaults, inputs))
		return false;
	for (int i = inputs - omitted; i < inputs; i++)
		if (is_procedure_output(routine, i))
			return false;
	return true;
}

/* Defaults are the remote side's to fill in.  Returns whether the target exists. */
static bool
define_all_remote(Family *family, Link *link, const RangeVar *target)
{
	List *routines = describe_routines(link, target);
	ListCell *cell;

	for (int omitted = 0; omitted <= FUNC_MAX_ARGS; omitted++)
		foreach(cell, routines)
		{
			const Routine *routine = lfirst(cell);

			if (routine->can_cross && can_omit(routine, omitted))
				define_remote(family, link, routine, list_length(inputs_of(routine)) - omitted);
		}
	return routines != NIL;
}

/* A procedure's synonym is in PL/pgSQL, so that its target may commit. */
static bool
define_all_local(Family *family, const RangeVar *target)
{
	List *name = target->schemaname
					 ? list_make2(makeString(target->schemaname), makeString(target->relname))
					 : list_make1(makeString(target->relname));
	FuncCandidateList candidates = FuncnameGetCandidates(name, -1, NIL, false, false, false, true);

	for (FuncCandidateList candidate = candidates; candidate; candidate = candidate->next)
	{
		CatalogRow row = catalog_row(
			"SELECT CASE prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END, oidvectortypes(proargtypes),"
			" name, format('(%s) %s AS %L', pg_get_function_arguments(p.oid),"
			"   CASE prokind WHEN 'p' THEN 'LANGUAGE plpgsql' ELSE format('RETURNS %s %s PARALLEL %s LANGUAGE sql',"
			"        pg_get_function_result(p.oid),"
			"        CASE provolatile WHEN 'i' THEN 'IMMUTABLE' WHEN 's' THEN 'STABLE' END,"
			"        CASE proparallel WHEN 's' THEN 'SAFE' WHEN 'r' THEN 'RESTRICTED' ELSE 'UNSAFE' END) END,"
			"   format(CASE prokind WHEN 'p' THEN 'BEGIN CALL %s(%s); END' ELSE 'SELECT %s(%s)' END, name,"
			"          (SELECT string_agg(CASE WHEN provariadic <> 0 AND i = n THEN 'VARIADIC $' ELSE '$' END || i, ', ')"
			"           FROM generate_series(1, n) i)))"
			" FROM pg_proc p, format('%s.%I', pronamespace::regnamespace, proname) name,"
			"      coalesce(CASE prokind WHEN 'p' THEN cardinality(proallargtypes) END, pronargs) n"
			" WHERE p.oid = $1 AND prokind IN ('f', 'p')",
			"o", candidate->oid);

		if (row)
			define(family, row_text(row, 1), (Definition){row_text(row, 0), row_text(row, 3)},
				   row_text(row, 2));
	}
	return candidates != NULL;
}

/*
 * "name" has a schema.  Those of the "existing" synonyms that no longer have a target are dropped.
 * Returns whether the target exists.
 */
bool
define_routine_synonyms(const RangeVar *name, Link *link, const RangeVar *target, List *existing)
{
	Family family = {name, existing};
	ListCell *cell;

	if (!(link ? define_all_remote(&family, link, target) : define_all_local(&family, target)))
		return false;
	if (family.made == NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"%s\" cannot have a synonym", range_var_sql(target)),
				errdetail("It is an aggregate, or has a pseudo-type that cannot cross a link."),
				errhint("Call it with repl.query()."));
	foreach(cell, family.stale)
		drop_routine(lfirst_oid(cell));
	return true;
}
