/*
 * run.c
 *		One run of a job in a worker.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "job/run.h"

JobOwnerFinder job_owner_finder = NULL;

typedef struct Run
{
	const Job *job;
	TimestampTz start;
	ErrorData *error;
} Run;

/*
 * Runs a step in a transaction of its own, and in the caller's memory context.
 * Logs and returns its error, if any.
 */
ErrorData *
attempt(void (*step)(void *), void *argument)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		SetCurrentStatementStartTimestamp();
		StartTransactionCommand();
		MemoryContextSwitchTo(caller);
		step(argument);
		CommitTransactionCommand();
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		disable_all_timeouts(false);
		QueryCancelPending = false;
		MemoryContextSwitchTo(caller);
		EmitErrorReport();
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		PortalErrorCleanup();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	return error;
}

static void
set_for_session(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SET, true, 0,
							 false);
}

/* Whatever the job or the database's settings have asked for, we must write. */
static void
record_run(void *argument)
{
	const Run *run = argument;

	XactReadOnly = false;
	set_for_session("lock_timeout", "0");
	PushActiveSnapshot(GetTransactionSnapshot());
	job_record_run(run->job, run->start, run->error);
	PopActiveSnapshot();
}

/*
 * In a transaction of its own, which the job cannot roll back.  A managed job's
 * session_user becomes its owner, since policies may go by that.  It cannot get
 * back, because a refresh runs users' code only in restricted operations.
 */
static void
adopt_settings(void *argument)
{
	const Job *job = ((Run *) argument)->job;

	if (job->kind != JOB_USER)
	{
		XactReadOnly = false;
		set_for_session("session_authorization", GetUserNameFromId(job_owner_finder(job), false));
	}
	set_for_session("search_path",
					job->kind == JOB_USER ? job->search_path : "pg_catalog, pg_temp");
	set_for_session("timezone", job->time_zone);
}

/* The job's last transaction records its success, so that it cannot run twice. */
static void
run_and_record(void *argument)
{
	script_run(((Run *) argument)->job);
	record_run(argument);
}

static void
break_job(void *argument)
{
	const Run *run = argument;

	XactReadOnly = false;
	job_break(run->job->id, run->error->sqlerrcode, run->error->message);
}

static void
reset_session(void *unused)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	session_reset();
	PopActiveSnapshot();
}

static void
name_job(void *job)
{
	errcontext("job %lld", (long long) ((Job *) job)->id);
}

/*
 * The caller holds the job's lock, which goes with all that the job has left in
 * the session.  If even its failure cannot be recorded, the job breaks.
 */
void
job_run(const Job *job)
{
	ErrorContextCallback callback = {error_context_stack, name_job, unconstify(Job *, job)};
	Run run = {job, GetCurrentTimestamp()};

	error_context_stack = &callback;
	debug_query_string = job->what;
	pgstat_report_activity(STATE_RUNNING, job->what);
	run.error = attempt(adopt_settings, &run);
	if (run.error == NULL)
		run.error = attempt(run_and_record, &run);
	debug_query_string = NULL;
	if (run.error)
		run.error = attempt(record_run, &run);
	if (run.error)
		(void) attempt(break_job, &run);
	error_context_stack = callback.previous;
	if (attempt(reset_session, NULL))
		proc_exit(1);
	pgstat_report_activity(STATE_IDLE, NULL);
}
