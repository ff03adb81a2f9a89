/*
 * script.c
 *		Running a job's SQL as a client's session would.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/async.h"
#include "commands/prepare.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "base/compat.h"
#include "job/job.h"
#include "link/reference.h"

/* A list of RawStmt.  Fails on what no job can run. */
List *
script_parse(const char *sql)
{
	List *statements = parse_script(sql, "for the job to run");
	ListCell *cell;

	foreach(cell, statements)
	{
		Node *statement = lfirst_node(RawStmt, cell)->stmt;

		if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->filename == NULL)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a job has no client to COPY to or from"),
					errhint("Name a file, or use INSERT."));
	}
	return statements;
}

/* These cannot commit, or cannot run at all, in a transaction block. */
static bool
may_commit(const Node *statement)
{
	return IsA(statement, CallStmt) || IsA(statement, DoStmt) || IsA(statement, VacuumStmt) ||
		   IsA(statement, ReindexStmt) || IsA(statement, ClusterStmt) ||
		   IsA(statement, CreatedbStmt) || IsA(statement, DropdbStmt) ||
		   IsA(statement, AlterSystemStmt) ||
		   (IsA(statement, DropStmt) && ((DropStmt *) statement)->concurrent) ||
		   (IsA(statement, IndexStmt) && ((IndexStmt *) statement)->concurrent);
}

static void
run_statement(RawStmt *statement, const char *sql)
{
	bool needs_snapshot = analyze_requires_snapshot(statement);
	QueryCompletion completion;
	List *plans;
	Portal portal;

	if (needs_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());
	plans = pg_plan_queries(pg_analyze_and_rewrite_fixedparams(statement, sql, NULL, 0, NULL), sql,
							CURSOR_OPT_PARALLEL_OK, NULL);
	if (needs_snapshot)
		PopActiveSnapshot();

	portal = CreatePortal("", true, true);
	portal->visible = false;
	PortalDefineQuery(portal, NULL, sql, CreateCommandTag(statement->stmt), plans, NULL);
	PortalStart(portal, NULL, 0, InvalidSnapshot);
	portal_run(portal, None_Receiver, &completion);
	PortalDrop(portal, false);
}

/*
 * The caller has started a transaction, and commits the one that this ends in.
 * The current memory context must outlast transactions.
 */
void
script_run(const Job *job)
{
	MemoryContext caller = CurrentMemoryContext;
	List *statements = script_parse(job->what);
	ListCell *cell;

	foreach(cell, statements)
	{
		RawStmt *statement = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (list_length(statements) > 1 && !may_commit(statement->stmt))
			BeginImplicitTransactionBlock();
		if (StatementTimeout > 0)
			enable_timeout_after(STATEMENT_TIMEOUT, StatementTimeout);
		run_statement(statement, job->what);
		disable_timeout(STATEMENT_TIMEOUT, false);
		EndImplicitTransactionBlock();

		/* In case it was pg_advisory_unlock_all(). */
		(void) job_lock(job->id, true, false);
		if (IsA(statement->stmt, TransactionStmt) || (MyXactFlags & XACT_FLAGS_NEEDIMMEDIATECOMMIT))
		{
			CommitTransactionCommand();
			StartTransactionCommand();
		}
		CommandCounterIncrement();
		MemoryContextSwitchTo(caller);
	}
	if (IsTransactionBlock())
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("the job left a transaction open"), errhint("End each BEGIN with COMMIT."));
}

/* As DISCARD ALL, in a transaction, but keeping cached plans. */
void
session_reset(void)
{
	PortalHashTableDeleteAll();
	SetPGVariable("session_authorization", NIL, false);
	SetPGVariable("role", NIL, false);
	ResetAllOptions();
	DropAllPreparedStatements();
	Async_UnlistenAll();
	LockReleaseAll(USER_LOCKMETHOD, true);
	ResetTempTableNamespace();
	ResetSequenceCaches();
}
