/*
 * procedure.c
 *		Procedural replication: queuing a routine's calls in place of the rows that it changes.
 *
 * The routine keeps its OID, and so its privileges and dependents, but becomes our function.
 * Its code goes to a routine of the same name, which PL/pgSQL may use as a label, in the schema
 * whose name is its own with "$body" added.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "defer/call.h"
#include "master/steps.h"

#define BODY_SUFFIX "$body"

PG_FUNCTION_INFO_V1(repl_add_procedure);
PG_FUNCTION_INFO_V1(repl_remove_procedure);
PG_FUNCTION_INFO_V1(repl_replicated_call);

typedef struct Invocation
{
	FunctionCallInfo call;
	Datum result;
} Invocation;

static Form_pg_proc
routine_form(Oid routine)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(routine));

	if (tuple == NULL)
		elog(ERROR, "cache lookup failed for function %u", routine);
	return (Form_pg_proc) GETSTRUCT(tuple);
}

static char *
body_schema(Form_pg_proc routine)
{
	char *name = get_namespace_name(routine->pronamespace);

	return psprintf("%.*s" BODY_SUFFIX,
					pg_mbcliplen(name, (int) strlen(name), NAMEDATALEN - (int) sizeof(BODY_SUFFIX)),
					name);
}

/* InvalidOid unless there is one that can be called in its place. */
static Oid
find_body(Form_pg_proc routine)
{
	Oid body = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, NameGetDatum(&routine->proname),
							   PointerGetDatum(&routine->proargtypes),
							   ObjectIdGetDatum(get_namespace_oid(body_schema(routine), true)));
	Form_pg_proc form = OidIsValid(body) ? routine_form(body) : NULL;

	return form && form->prorettype == routine->prorettype && !form->proretset &&
				   form->prokind == routine->prokind && form->proowner == routine->proowner
			   ? body
			   : InvalidOid;
}

static bool
is_wrapped(Oid routine)
{
	return catalog_row("SELECT FROM pg_proc WHERE oid = $1 AND prosrc = 'repl_replicated_call'",
					   "o", routine) != NULL;
}

/* That of "source", as if it were in another schema. */
static char *
definition_in(Oid source, const char *schema)
{
	return row_text(
		catalog_row("SELECT overlay(d PLACING quote_ident($2) FROM strpos(d, ' ' || s || '.') + 1"
					"               FOR length(s))"
					" FROM pg_proc p, pg_get_functiondef(p.oid) d,"
					"      CAST(pronamespace::regnamespace AS text) s WHERE p.oid = $1",
					"ot", source, schema),
		0);
}

static Oid
find_routine(const char *signature)
{
	return DatumGetObjectId(
		catalog_row("SELECT to_regprocedure($1)::oid", "t", signature)[0].value);
}

/* As its user wrote it. */
char *
procedure_definition(const char *signature)
{
	Oid routine = find_routine(signature);
	Form_pg_proc form = routine_form(routine);
	Oid source = is_wrapped(routine) ? find_body(form) : routine;

	if (!OidIsValid(source))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("the code of %s is not in schema \"%s\" under the same owner", signature,
					   body_schema(form)),
				errhint("Use CREATE OR REPLACE on it, and add it again."));
	return definition_in(source, get_namespace_name(form->pronamespace));
}

static void
run_definition(const char *definition)
{
	int level = NewGUCNestLevel();

	settings_pin_search_path();
	setting_pin("check_function_bodies", "off");
	run_command("%s", definition);
	AtEOXact_GUC(false, level);
}

static void
create_body(Form_pg_proc form)
{
	const char *schema = quote_identifier(body_schema(form));
	const char *owner = quote_identifier(GetUserNameFromId(form->proowner, false));
	SavedIdentity saved;

	if (OidIsValid(find_body(form)))
		catalog_command("DROP ROUTINE %s", format_procedure_qualified(find_body(form)));
	if (!OidIsValid(get_namespace_oid(body_schema(form), true)))
		catalog_command("CREATE SCHEMA %s; GRANT USAGE ON SCHEMA %s TO PUBLIC", schema, schema);
	catalog_command("GRANT CREATE ON SCHEMA %s TO %s", schema, owner);
	saved = identity_assume(form->proowner);
	run_definition(definition_in(form->oid, body_schema(form)));
	identity_restore(saved);
	if (form->proowner != catalog_owner())
		catalog_command("REVOKE CREATE ON SCHEMA %s FROM %s", schema, owner);
	catalog_command("REVOKE ALL ON ROUTINE %s FROM PUBLIC",
					format_procedure_qualified(find_body(form)));
}

/* Creates or replaces it as the current role, which must own it, and then makes it ours. */
void
procedure_install(const MasterGroup *group, const char *signature, const char *definition,
				  const char *search_path)
{
	Form_pg_proc form;
	Oid routine;

	run_definition(definition);
	routine = find_routine(signature);
	form = OidIsValid(routine) ? routine_form(routine) : NULL;
	if (form == NULL || !has_privs_of_role(GetUserId(), form->proowner) || is_wrapped(routine))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_ROUTINE, signature);
	if (catalog_row(
			"SELECT FROM pg_proc p WHERE oid = $1 AND (proretset OR provolatile <> 'v'"
			" OR prokind NOT IN ('f', 'p') OR EXISTS (SELECT FROM pg_type WHERE typtype = 'p'"
			"  AND (oid = ANY (proargtypes) OR oid = prorettype AND typname NOT IN ('void', 'record'))))",
			"o", routine))
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot replicate the calls of %s", signature),
			errhint(
				"It must be a procedure or a volatile function that returns no set, and use no pseudo-types."));
	if (catalog_row("SELECT FROM repl.procedure_data WHERE signature = $1 AND log <> $2", "ti",
					signature, group->queue.id))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("%s is in another master group already", signature));
	create_body(form);

	/* CREATE OR REPLACE would have a superuser parse the user's defaults. */
	catalog_query(
		"UPDATE pg_proc SET prolang = $2, probin = '$libdir/repl', prosrc = 'repl_replicated_call',"
		" prosqlbody = NULL, proconfig = NULL, prosecdef = false WHERE oid = $1",
		"oo", routine, ClanguageId);
	CommandCounterIncrement();
	catalog_query("INSERT INTO repl.procedure_data VALUES ($1, $2, $3)"
				  " ON CONFLICT (signature) DO UPDATE SET search_path = $3",
				  "tit", signature, group->queue.id, search_path);
}

/* Gives one, or with NULL all, its code back. */
void
procedures_release(const MasterGroup *group, const char *signature)
{
	ListCell *cell;

	foreach(cell, catalog_query("DELETE FROM repl.procedure_data WHERE log = $1"
								" AND signature = coalesce($2, signature) RETURNING signature",
								"it", group->queue.id, signature))
	{
		Oid routine = find_routine(row_text(lfirst(cell), 0));
		Form_pg_proc form = OidIsValid(routine) ? routine_form(routine) : NULL;
		SavedIdentity saved;

		if (form == NULL || !OidIsValid(find_body(form)))
			continue;
		saved = identity_assume(form->proowner);
		run_definition(procedure_definition(row_text(lfirst(cell), 0)));
		run_command("DROP ROUTINE %s", format_procedure_qualified(find_body(form)));
		identity_restore(saved);
	}
}

static void
change_procedure(FunctionCallInfo fcinfo, bool add)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	char *name = text_argument(fcinfo, 1, "procedure");
	char *signature = format_procedure_qualified(DatumGetObjectId(DirectFunctionCall1(
		strchr(name, '(') ? regprocedurein : regprocin, CStringGetDatum(name))));
	List *arguments =
		list_make3(signature, add ? procedure_definition(signature) : "", effective_search_path());
	ListCell *cell;

	if (!add && !catalog_row("SELECT FROM repl.procedure_data WHERE signature = $1 AND log = $2",
							 "ti", signature, group->queue.id))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("%s is not a procedure of master group \"%s\"", signature, group->name),
				errhint("See repl.master_groups."));
	foreach(cell, group->others)
		(void) require_reachable(group, lfirst(cell));
	foreach(cell, all_masters(group))
		(void) step_at(group, lfirst(cell), STEP_PROCEDURE, arguments);
}

Datum
repl_add_procedure(PG_FUNCTION_ARGS)
{
	change_procedure(fcinfo, true);
	PG_RETURN_VOID();
}

Datum
repl_remove_procedure(PG_FUNCTION_ARGS)
{
	change_procedure(fcinfo, false);
	PG_RETURN_VOID();
}

/* Pins its search path, and returns its group. */
static char *
enqueue_own_call(FunctionCallInfo fcinfo, Form_pg_proc form)
{
	char *signature = format_procedure_qualified(form->oid);
	CatalogRow row = catalog_row("SELECT log, g.name, search_path FROM repl.procedure_data"
								 " JOIN repl.master_group_data g USING (log) WHERE signature = $1",
								 "t", signature);
	Datum values[FUNC_MAX_ARGS];
	bool nulls[FUNC_MAX_ARGS];
	LogDemand demand;
	Log queue;

	if (row == NULL || !log_by_id(DatumGetInt32(row[0].value), &queue))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s is not a procedure of any master group", signature),
				errhint("Use CREATE OR REPLACE on it, or repl.add_procedure()."));

	settings_pin_saved(row_text(row, 2), pg_get_timezone_name(session_timezone));
	if (is_muted(row_text(row, 1)))
		return row_text(row, 1);

	/* See group_wait_for_writers. */
	LockRelationOid(catalog_relation("procedure_data"), RowExclusiveLock);
	demand = queue_demand(queue.id);
	refuse_if_suspended(demand.suspended, row_text(row, 1));
	for (int i = 0; i < PG_NARGS(); i++)
	{
		values[i] = PG_GETARG_DATUM(i);
		nulls[i] = PG_ARGISNULL(i);
	}
	if (demand_exists(&demand))
		enqueue_call(
			&queue,
			(Heading){.kind = RECORD_PROCEDURE, .group = row_text(row, 1), .object = signature},
			&(CallArguments){PG_NARGS(), form->proargtypes.values, values, nulls});
	return row_text(row, 1);
}

static void
invoke(void *argument)
{
	Invocation *invocation = argument;

	invocation->result = FunctionCallInvoke(invocation->call);
}

/* What a replicated routine is.  Called from another one, or by a push, it queues nothing. */
Datum
repl_replicated_call(PG_FUNCTION_ARGS)
{
	Form_pg_proc form = routine_form(fcinfo->flinfo->fn_oid);
	LOCAL_FCINFO(call, FUNC_MAX_ARGS);
	Invocation invocation = {call};
	FmgrInfo body;
	int level;

	if (!OidIsValid(find_body(form)))
		(void) procedure_definition(format_procedure_qualified(form->oid));
	fmgr_info(find_body(form), &body);
	InitFunctionCallInfoData(*call, &body, PG_NARGS(), PG_GET_COLLATION(), NULL, NULL);
	for (int i = 0; i < PG_NARGS(); i++)
	{
		if (body.fn_strict && PG_ARGISNULL(i))
			PG_RETURN_NULL();
		call->args[i] = fcinfo->args[i];
	}
	level = NewGUCNestLevel();
	run_muted(enqueue_own_call(fcinfo, form), invoke, &invocation);
	AtEOXact_GUC(true, level);
	fcinfo->isnull = call->isnull;
	return invocation.result;
}
