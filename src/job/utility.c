/*
 * utility.c
 *		Keeping workers out of the way of commands on databases, and hearing of
 *		the jobs that such commands bring.
 */
#include "postgres.h"

#include <signal.h>

#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "job/queue.h"
#include "log/wakeup.h"

#define EVICTION_MILLISECONDS 3000

static ProcessUtility_hook_type next_hook;

/* Our entry in scheduler->closed, or -1. */
static int closed_place = -1;
static bool survey_at_commit;

static const char *
template_name(const CreatedbStmt *create)
{
	ListCell *cell;

	foreach(cell, create->options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "template") == 0 &&
			lfirst_node(DefElem, cell)->arg)
			return defGetString(lfirst(cell));
	return "template1";
}

/* The database that nobody else may be connected to during the statement, or NULL. */
static const char *
database_to_vacate(const Node *statement)
{
	if (IsA(statement, DropdbStmt))
		return ((DropdbStmt *) statement)->dbname;
	if (IsA(statement, CreatedbStmt))
		return template_name((CreatedbStmt *) statement);
	if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_DATABASE)
		return ((RenameStmt *) statement)->subname;
	if (IsA(statement, AlterDatabaseStmt) && ((AlterDatabaseStmt *) statement)->options &&
		strcmp(linitial_node(DefElem, ((AlterDatabaseStmt *) statement)->options)->defname,
			   "tablespace") == 0)
		return ((AlterDatabaseStmt *) statement)->dbname;
	return NULL;
}

/* A statement that is bound to be refused must not interrupt jobs. */
static bool
may_vacate(Oid database, const Node *statement)
{
	HeapTuple tuple = SearchSysCacheCopy1(DATABASEOID, ObjectIdGetDatum(database));
	Form_pg_database form = tuple ? (Form_pg_database) GETSTRUCT(tuple) : NULL;
	HeapTuple role = SearchSysCacheCopy1(AUTHOID, ObjectIdGetDatum(GetUserId()));

	if (form == NULL || role == NULL || (!IsA(statement, RenameStmt) && IsTransactionBlock()) ||
		(!IsA(statement, CreatedbStmt) && database == MyDatabaseId))
		return false;
	if (IsA(statement, CreatedbStmt) && !superuser() &&
		!((Form_pg_authid) GETSTRUCT(role))->rolcreatedb)
		return false;
	return has_privs_of_role(GetUserId(), form->datdba) ||
		   (IsA(statement, CreatedbStmt) && form->datistemplate);
}

/* Interrupted jobs stay due. */
static void
close_database(Oid database)
{
	List *leaving = NIL;

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	for (int i = 0; i < MAX_CLOSED_DATABASES && closed_place < 0; i++)
		if (!OidIsValid(scheduler->closed[i]))
		{
			scheduler->closed[i] = database;
			closed_place = i;
		}
	for (int i = 0; i < max_worker_processes; i++)
	{
		WorkerSlot *worker = &scheduler->workers[i];

		if (worker->state == WORKER_NONE || worker->key.database != database ||
			worker->pid == MyProcPid)
			continue;
		worker->evicted = true;
		if (worker->pid == 0)
			worker->state = WORKER_NONE;
		else if (kill(worker->pid, SIGTERM) == 0)
			leaving = lappend_int(leaving, worker->pid);
	}
	LWLockRelease(scheduler->lock);

	/* WITH (FORCE) would refuse to end a superuser's worker that is still there. */
	for (int waited = 0; leaving && waited < EVICTION_MILLISECONDS; waited++)
	{
		CHECK_FOR_INTERRUPTS();
		if (BackendPidGetProc(linitial_int(leaving)) == NULL)
			leaving = list_delete_first(leaving);
		else
			pg_usleep(1000);
	}
}

static void
reopen_database(XactEvent event, void *unused)
{
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
		return;
	if (closed_place >= 0)
	{
		LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
		scheduler->closed[closed_place] = InvalidOid;
		LWLockRelease(scheduler->lock);
	}
	if (closed_place >= 0 || survey_at_commit)
		request_survey_of_databases(DT_NOBEGIN);
	closed_place = -1;
	survey_at_commit = false;
}

static void
process_utility(PlannedStmt *planned, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo parameters,
				QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion)
{
	Node *statement = planned->utilityStmt;
	const char *name = database_to_vacate(statement);
	bool commits_prepared = IsA(statement, TransactionStmt) &&
							((TransactionStmt *) statement)->kind == TRANS_STMT_COMMIT_PREPARED;
	Oid database = name ? get_database_oid(name, true) : InvalidOid;

	if (OidIsValid(database) && may_vacate(database, statement))
		close_database(database);
	survey_at_commit |= name != NULL || IsA(statement, AlterDatabaseStmt);
	(next_hook ? next_hook : standard_ProcessUtility)(
		planned, text, read_only_tree, context, parameters, environment, receiver, completion);
	if (commits_prepared)
		wakeup_send();
}

void
utility_hook_install(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
	RegisterXactCallback(reopen_database, NULL);
}
