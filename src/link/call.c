/*
 * call.c
 *		repl.query() and repl.exec().
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/identity.h"
#include "base/names.h"
#include "link/definition.h"
#include "link/link.h"
#include "link/reference.h"

#define FIRST_PARAMETER 2

PG_FUNCTION_INFO_V1(repl_query);
PG_FUNCTION_INFO_V1(repl_exec);

static void
check_statement(const char *link, Node *statement)
{
	if (IsA(statement, TransactionStmt))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
				errmsg("cannot send transaction commands over link \"%s\"", link),
				errhint("The remote transaction follows the local one and its savepoints."));
	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->filename == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot COPY to or from the client over link \"%s\"", link),
				errhint("Use SELECT or INSERT."));
}

/* Built-in types keep their identity; the remote server infers the others'. */
static void
read_parameters(FunctionCallInfo fcinfo, LinkParameters *parameters)
{
	Datum *values;
	bool *nulls;
	int level;

	parameters->count = Max(
		extract_variadic_args(fcinfo, FIRST_PARAMETER, false, &values, &parameters->types, &nulls),
		0);
	parameters->values = palloc0(parameters->count * sizeof(char *));
	level = NewGUCNestLevel();
	settings_pin_text_formats();
	for (int i = 0; i < parameters->count; i++)
	{
		Oid type = getBaseType(parameters->types[i]);
		Oid output;
		bool varlena;

		getTypeOutputInfo(type, &output, &varlena);
		if (!nulls[i])
			parameters->values[i] = OidOutputFunctionCall(output, values[i]);
		parameters->types[i] =
			type < FirstGenbkiObjectId && get_typtype(type) != TYPTYPE_PSEUDO ? type : InvalidOid;
	}
	AtEOXact_GUC(false, level);
}

/*
 * Text that our parser does not know, perhaps a later release's SQL, goes by the
 * protocol that takes one statement only, so that no COMMIT can hide in it.
 */
static Link *
send_call(FunctionCallInfo fcinfo, bool allow_several)
{
	char *name = link_name_argument(fcinfo, "link");
	char *sql = text_argument(fcinfo, 1, "sql");
	LinkParameters parameters = {0};
	ErrorData *error;
	List *statements = try_raw_parser(sql, &error);
	ListCell *cell;
	Link *link;

	foreach(cell, statements)
		check_statement(name, lfirst_node(RawStmt, cell)->stmt);
	if (PG_NARGS() > FIRST_PARAMETER)
		read_parameters(fcinfo, &parameters);
	link = link_get(name);
	link_enter(link, FOR_USER);
	link_send(link, sql,
			  allow_several && list_length(statements) > 1 && parameters.count == 0 ? NULL
																					: &parameters);
	(void) PQsetSingleRowMode(link->conn);
	return link;
}

Datum
repl_exec(PG_FUNCTION_ARGS)
{
	Link *link = send_call(fcinfo, true);
	PGresult *result;
	int64 rows = 0;

	link->use.executed = true;
	while ((result = link_receive(link)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (PQresultStatus(result) == PGRES_SINGLE_TUPLE)
			continue;
		rows = strtoi64(PQcmdTuples(result), NULL, 10);
		if (rows > 0 && result_is_of_write(result))
			link_note_write(link);
	}
	PG_RETURN_INT64(rows);
}

static void
store_row(ReturnSetInfo *set, AttInMetadata *input, const PGresult *result)
{
	int width = set->setDesc->natts;
	Datum *values = palloc(width * sizeof(Datum));
	bool *nulls = palloc(width * sizeof(bool));

	for (int i = 0; i < width; i++)
	{
		char *value = PQgetisnull(result, 0, i) ? NULL : PQgetvalue(result, 0, i);

		if (value)
			(void) pg_verifymbstr(value, PQgetlength(result, 0, i), false);
		nulls[i] = value == NULL;
		values[i] = InputFunctionCall(&input->attinfuncs[i], value, input->attioparams[i],
									  input->atttypmods[i]);
	}
	tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
}

/* Rows arrive one at a time, into a store that spills to disk. */
Datum
repl_query(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl.query row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	AttInMetadata *input;
	PGresult *result;
	Link *link;
	int level;

	if (set == NULL || set->expectedDesc == NULL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("repl.query() needs a list of its columns"),
				errhint("Write: SELECT * FROM repl.query(...) AS t (name type, ...)."));
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	input = TupleDescGetAttInMetadata(set->setDesc);
	link = send_call(fcinfo, false);
	level = NewGUCNestLevel();
	settings_pin_text_formats();
	caller = MemoryContextSwitchTo(row_context);
	while ((result = link_receive(link)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (PQnfields(result) != set->setDesc->natts)
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("query on link \"%s\" returns %d columns, but %d are listed",
						   NameStr(link->name), PQnfields(result), set->setDesc->natts),
					errhint("List each column after AS, or use repl.exec() if there are none."));
		if (PQntuples(result) > 0)
			store_row(set, input, result);
		MemoryContextReset(row_context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(row_context);
	AtEOXact_GUC(false, level);
	return (Datum) 0;
}
