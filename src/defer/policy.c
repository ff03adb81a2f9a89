/*
 * policy.c
 *		Holding rows to the row security policies that SQL would apply for a role.
 *
 * The server gives the policies of a statement that names a row by its key.  They are planned as
 * the output of a scan of no rows, whose projection is then run on ours.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rowsecurity.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "defer/policy.h"

typedef enum Test
{
	TEST_SELECT,
	TEST_INSERT,
	TEST_UPDATE_FROM,
	TEST_UPDATE_TO,
	TEST_DELETE,
	TESTS
} Test;

struct Policies
{
	MemoryContext context;
	Oid relid;
	const char *key_column;
	Oid role;
	Snapshot snapshot;
	QueryDesc *queries[TESTS]; /* once used */
};

Policies *
policies_begin(Oid relid, const char *key_column, Oid role)
{
	Policies *policies = palloc(sizeof(Policies));

	*policies = (Policies){CurrentMemoryContext, relid, quote_identifier(key_column), role,
						   RegisterSnapshot(GetLatestSnapshot())};
	return policies;
}

static Query *
analyze_statement(const char *sql)
{
	return parse_analyze_fixedparams(linitial(raw_parser(sql, RAW_PARSE_DEFAULT)), sql, NULL, 0,
									 NULL);
}

static List *
conditions_of(const Policies *policies, Test test)
{
	const char *table = relation_sql_name(policies->relid);
	const char *key = policies->key_column;
	Query *statement = analyze_statement(
		test == TEST_SELECT	  ? psprintf("SELECT FROM %s", table)
		: test == TEST_INSERT ? psprintf("INSERT INTO %s DEFAULT VALUES", table)
		: test == TEST_DELETE ? psprintf("DELETE FROM %s WHERE %s IS NULL", table, key)
							  : psprintf("UPDATE %s SET %s = %s", table, key, key));
	List *of_old_rows;
	List *of_new_rows;
	ListCell *cell;

	get_row_security_policies(statement, linitial(statement->rtable), 1, &of_old_rows, &of_new_rows,
							  &(bool){0}, &(bool){0});
	foreach(cell, of_new_rows)
		lfirst(cell) = lfirst_node(WithCheckOption, cell)->qual;
	return test == TEST_INSERT || test == TEST_UPDATE_TO ? of_new_rows : of_old_rows;
}

/* In terms of the columns that a row has before it is stored. */
static Expr *
condition_of(const Policies *policies, Test test)
{
	Relation rel = table_open(policies->relid, NoLock);
	Node *condition = expand_generated_columns_in_expr(
		(Node *) make_ands_explicit(conditions_of(policies, test)), rel, 1);
	ListCell *cell;

	table_close(rel, NoLock);
	foreach(cell, pull_vars_of_level(condition, 0))
		if (lfirst_node(Var, cell)->varattno < 0)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot check edits of table %s against a policy that uses a system column",
					   relation_sql_name(policies->relid)),
				errhint("Change the policy, and use repl.retry_error()."));
	return (Expr *) condition;
}

static QueryDesc *
start_test(const Policies *policies, Test test)
{
	MemoryContext caller = MemoryContextSwitchTo(policies->context);
	char *sql = psprintf("SELECT true IS TRUE FROM pg_catalog.unnest(NULL::%s[])",
						 format_type_be_qualified(get_rel_type_id(policies->relid)));
	Query *query = analyze_statement(sql);
	QueryDesc *started;

	castNode(BooleanTest, linitial_node(TargetEntry, query->targetList)->expr)->arg =
		condition_of(policies, test);
	query->hasSubLinks = true;
	AcquireRewriteLocks(query, true, false);
	started = CreateQueryDesc(pg_plan_query(linitial(QueryRewrite(query)), sql, 0, NULL), sql,
							  policies->snapshot, InvalidSnapshot, None_Receiver, NULL, NULL, 0);
	ExecutorStart(started, EXEC_FLAG_SKIP_TRIGGERS);
	if (!IsA(started->planstate, FunctionScanState))
		elog(ERROR, "unexpected plan for row security policies");
	MemoryContextSwitchTo(caller);
	return started;
}

static bool
passes(Policies *policies, Test test, TupleTableSlot *row)
{
	SavedIdentity saved = identity_assume(policies->role);
	ScanState *scan;
	bool passed;

	setting_pin("row_security", "on");
	PushActiveSnapshot(policies->snapshot);
	if (policies->queries[test] == NULL)
		policies->queries[test] = start_test(policies, test);
	scan = (ScanState *) policies->queries[test]->planstate;
	ResetExprContext(scan->ps.ps_ExprContext);
	scan->ps.ps_ExprContext->ecxt_scantuple = ExecCopySlot(scan->ss_ScanTupleSlot, row);
	passed = DatumGetBool(ExecProject(scan->ps.ps_ProjInfo)->tts_values[0]);
	PopActiveSnapshot();
	identity_restore(saved);
	return passed;
}

bool
policies_show(Policies *policies, TupleTableSlot *row)
{
	return passes(policies, TEST_SELECT, row);
}

void
report_forbidden_row(Oid relid, Oid role)
{
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("row security of table %s does not let role \"%s\" make this change",
				   relation_sql_name(relid), GetUserNameFromId(role, false)),
			errhint("Change the policy and use repl.retry_error(), or use repl.delete_error()."));
}

void
policies_enforce(ChangeKind kind, bool is_new, TupleTableSlot *row, void *argument)
{
	Policies *policies = argument;
	Test test = kind == CHANGE_INSERT	? TEST_INSERT
				: kind == CHANGE_DELETE ? TEST_DELETE
				: is_new				? TEST_UPDATE_TO
										: TEST_UPDATE_FROM;

	if (!passes(policies, test, row))
		report_forbidden_row(policies->relid, policies->role);
}

void
policies_end(Policies *policies)
{
	for (int test = 0; test < TESTS; test++)
		if (policies->queries[test])
		{
			ExecutorFinish(policies->queries[test]);
			ExecutorEnd(policies->queries[test]);
			FreeQueryDesc(policies->queries[test]);
		}
	UnregisterSnapshot(policies->snapshot);
}
