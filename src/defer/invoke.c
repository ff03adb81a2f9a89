/*
 * invoke.c
 *		Running a deferred call or statement at its destination, as the current role.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "change/codec.h"
#include "defer/call.h"
#include "log/member.h"

/* What the records of one heading share. */
typedef struct Callee
{
	MemoryContextCallback freeing;
	int count;
	Codec *codecs;
	Oid *types; /* of its parameters */
	SPIPlanPtr plan;
	FmgrInfo procedure; /* of a group */
} Callee;

const char *group_replicating_ddl = NULL;

static void
free_plan(void *plan)
{
	(void) SPI_freeplan(plan);
}

static char *
call_statement(const char *name, int count)
{
	List *parts = stringToQualifiedNameList(name, NULL);
	FuncCandidateList candidate = FuncnameGetCandidates(parts, count, NIL, true, true, false, true);
	bool procedure = candidate != NULL;
	StringInfoData sql;

	for (; candidate; candidate = candidate->next)
		procedure &=
			OidIsValid(candidate->oid) && get_func_prokind(candidate->oid) == PROKIND_PROCEDURE;
	initStringInfo(&sql);
	appendStringInfo(&sql, "%s %s(", procedure ? "CALL" : "SELECT", NameListToQuotedString(parts));
	for (int i = 1; i <= count; i++)
		appendStringInfo(&sql, "%s$%d", i > 1 ? ", " : "", i);
	appendStringInfoChar(&sql, ')');
	return sql.data;
}

/* Untyped literals get the types that they would in SQL. */
static void
prepare_call(Callee *callee, const char *name)
{
	char *sql = call_statement(name, callee->count);

	(void) parse_analyze_varparams(linitial(raw_parser(sql, RAW_PARSE_DEFAULT)), sql,
								   &callee->types, &(int){callee->count}, NULL);
	for (int i = 0; i < callee->count; i++)
		if (callee->types[i] == UNKNOWNOID)
			callee->types[i] = TEXTOID;
	SPI_connect();
	callee->plan = SPI_prepare(sql, callee->count, callee->types);
	if (callee->plan == NULL || SPI_keepplan(callee->plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", sql);
	SPI_finish();
	callee->freeing = (MemoryContextCallback){free_plan, callee->plan};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &callee->freeing);
}

static void
prepare_procedure(Callee *callee, const Heading *heading)
{
	CatalogRow row = catalog_row(
		"SELECT to_regprocedure(signature)::oid FROM repl.procedure_data"
		" JOIN repl.master_group_data g USING (log) WHERE g.name = $1 AND signature = $2"
		" AND has_function_privilege($3, to_regprocedure(signature), 'EXECUTE')",
		"tto", heading->group, heading->object, GetUserId());
	int count;

	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("%s is not a procedure of master group \"%s\" that role \"%s\" may call",
					   heading->object, heading->group, GetUserNameFromId(GetUserId(), false)),
				errhint("Grant EXECUTE on it, or run repl.add_procedure() again."));
	fmgr_info(DatumGetObjectId(row[0].value), &callee->procedure);
	(void) get_func_signature(callee->procedure.fn_oid, &callee->types, &count);
	if (count != callee->count)
		report_damaged_data("A call does not fit its procedure.");
	for (int i = 0; i < count; i++)
		if (getBaseType(callee->types[i]) != callee->codecs[i].type)
			report_damaged_data("A call does not fit its procedure.");
}

static Callee *
prepare_callee(const Heading *heading)
{
	Callee *callee = palloc0(sizeof(Callee));

	callee->count = heading->layout->width;
	if (callee->count > FUNC_MAX_ARGS)
		report_damaged_data("A call has too many arguments.");
	callee->codecs = palloc(callee->count * sizeof(Codec));
	callee->types = palloc(callee->count * sizeof(Oid));
	for (int i = 0; i < callee->count; i++)
	{
		codec_init_foreign(&callee->codecs[i], heading->layout, i);
		callee->types[i] = callee->codecs[i].type;
	}
	if (heading->kind == RECORD_CALL)
		prepare_call(callee, heading->object);
	else if (heading->kind == RECORD_PROCEDURE)
		prepare_procedure(callee, heading);
	else if (callee->count != 1 || callee->types[0] != TEXTOID)
		report_damaged_data("A statement is not text.");
	return callee;
}

static NullableDatum
read_argument(Callee *callee, int number, ByteReader *in)
{
	Oid type = callee->types[number];
	NullableDatum argument;

	argument.value = codec_decode(&callee->codecs[number], read_field(in), &argument.isnull);
	if (callee->codecs[number].type == UNKNOWNOID)
	{
		Oid input;
		Oid parameter;

		getTypeInputInfo(type, &input, &parameter);
		argument.value = OidInputFunctionCall(
			input, argument.isnull ? NULL : DatumGetCString(argument.value), parameter, -1);
	}
	else if (callee->codecs[number].type != type)
		domain_check(argument.value, argument.isnull, type, NULL, NULL);
	return argument;
}

static void
run_plan(const Callee *callee, const NullableDatum *arguments)
{
	ParamListInfo parameters = makeParamList(callee->count);

	for (int i = 0; i < callee->count; i++)
		parameters->params[i] = (ParamExternData){arguments[i].value, arguments[i].isnull,
												  PARAM_FLAG_CONST, callee->types[i]};
	SPI_connect();
	if (SPI_execute_plan_extended(
			callee->plan, &(SPIExecuteOptions){.params = parameters, .dest = None_Receiver}) < 0)
		elog(ERROR, "could not run a deferred call");
	SPI_finish();
}

static void
run_procedure(void *fcinfo)
{
	(void) FunctionCallInvoke((FunctionCallInfo) fcinfo);
}

/* Keeps what it can use again in "context", for as long as "binder" stays the same. */
void
invoke_record(const Record *record, uint64 binder, MemoryContext context)
{
	LOCAL_FCINFO(call, FUNC_MAX_ARGS);
	Heading *heading = record->heading;
	ByteReader in = record->body;
	int level = NewGUCNestLevel();
	Callee *callee;

	call_pin_settings(heading);
	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (heading->binder != binder)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		heading->binding = prepare_callee(heading);
		heading->binder = binder;
		MemoryContextSwitchTo(caller);
	}
	callee = heading->binding;
	InitFunctionCallInfoData(*call, &callee->procedure, callee->count, DEFAULT_COLLATION_OID, NULL,
							 NULL);
	for (int i = 0; i < callee->count; i++)
		call->args[i] = read_argument(callee, i, &in);
	if (heading->kind == RECORD_CALL)
	{
		/* The origin's settings were for its literals; the function is the destination's. */
		AtEOXact_GUC(false, level);
		level = NewGUCNestLevel();
		run_plan(callee, call->args);
	}
	else if (heading->kind == RECORD_PROCEDURE)
		run_muted(heading->group, run_procedure, call);
	else
		run_replicated_ddl(heading->group, text_argument(call, 0, "sql"));
	PopActiveSnapshot();
	CommandCounterIncrement();

	/* What it has set is not for the next call. */
	AtEOXact_GUC(false, level);
}

static void
run_statements(void *sql)
{
	run_command("%s", (char *) sql);
}

void
run_replicated_ddl(const char *group, const char *sql)
{
	const char *before = group_replicating_ddl;
	int level = NewGUCNestLevel();

	group_replicating_ddl = group;
	PG_TRY();
	{
		run_muted(group, run_statements, unconstify(char *, sql));
	}
	PG_FINALLY();
	{
		group_replicating_ddl = before;
	}
	PG_END_TRY();
	AtEOXact_GUC(false, level);
}
