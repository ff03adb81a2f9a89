/*
 * execute.c
 *		repl.execute(): local statements in which tables may be written table@link.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/names.h"
#include "link/reference.h"
#include "synonym/synonym.h"

PG_FUNCTION_INFO_V1(repl_execute);

static void
check_statement(const Node *statement)
{
	if (IsA(statement, TransactionStmt))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
				errmsg("repl.execute() cannot run transaction commands"),
				errhint("Its statements run in your transaction."));
	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->filename == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("repl.execute() cannot COPY to or from the client"),
				errhint("Use COPY on a synonym."));
}

static List *
references_in(const LinkedSql *parsed, const RawStmt *statement)
{
	List *references = NIL;
	ListCell *cell;

	foreach(cell, parsed->tables)
	{
		int offset = ((TableReference *) lfirst(cell))->table->location - statement->stmt_location;

		if (offset >= 0 && (statement->stmt_len == 0 || offset < statement->stmt_len))
			references = lappend(references, lfirst(cell));
	}
	return references;
}

static bool
lasts_for_session(const Node *statement)
{
	return IsA(statement, PrepareStmt) || IsA(statement, DeclareCursorStmt) ||
		   (IsA(statement, ViewStmt) &&
			((ViewStmt *) statement)->view->relpersistence == RELPERSISTENCE_TEMP);
}

static uint64
run_plan(PlannedStmt *plan, const char *sql)
{
	QueryCompletion completion = {0};
	QueryDesc *query;

	if (plan->utilityStmt)
	{
		ProcessUtility(plan, sql, false, PROCESS_UTILITY_QUERY, NULL, NULL, None_Receiver,
					   &completion);
		return completion.nprocessed;
	}
	query = CreateQueryDesc(plan, sql, GetActiveSnapshot(), InvalidSnapshot, None_Receiver, NULL,
							NULL, 0);
	ExecutorStart(query, 0);
	ExecutorRun(query, ForwardScanDirection, 0);
	completion.nprocessed = query->estate->es_processed;
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	return completion.nprocessed;
}

/* Returns its number of rows. */
static uint64
run_statement(RawStmt *statement, const char *sql)
{
	uint64 rows = 0;
	ListCell *cell;

	CommandCounterIncrement();
	PushCopiedSnapshot(GetTransactionSnapshot());
	foreach(cell, pg_plan_queries(pg_analyze_and_rewrite_fixedparams(statement, sql, NULL, 0, NULL),
								  sql, CURSOR_OPT_PARALLEL_OK, NULL))
	{
		uint64 count;

		UpdateActiveSnapshotCommandId();
		count = run_plan(lfirst(cell), sql);
		if (lfirst_node(PlannedStmt, cell)->canSetTag)
			rows = count;
		CommandCounterIncrement();
	}
	PopActiveSnapshot();
	return rows;
}

Datum
repl_execute(PG_FUNCTION_ARGS)
{
	char *sql = text_argument(fcinfo, 0, "sql");
	LinkedSql parsed = parse_linked_sql(sql);
	ErrorContextCallback callback = {error_context_stack, point_into_sql, sql};
	uint64 rows = 0;
	ListCell *cell;

	foreach(cell, parsed.statements)
		check_statement(lfirst_node(RawStmt, cell)->stmt);
	error_context_stack = &callback;
	foreach(cell, parsed.statements)
	{
		RawStmt *statement = lfirst(cell);
		List *proxies =
			proxies_create(references_in(&parsed, statement), lasts_for_session(statement->stmt));

		CHECK_FOR_INTERRUPTS();
		rows = run_statement(statement, parsed.text);
		proxies_release(proxies);
		if (IsA(statement->stmt, ViewStmt) && ((ViewStmt *) statement->stmt)->replace)
			proxies_drop_unused();
	}
	error_context_stack = callback.previous;
	PG_RETURN_INT64((int64) rows);
}
