/*
 * commands.c
 *		Submitting, changing, running and removing jobs.
 */
#include "postgres.h"

#include <signal.h>

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "job/job.h"
#include "job/queue.h"
#include "job/schedule.h"

PG_FUNCTION_INFO_V1(repl_submit_job);
PG_FUNCTION_INFO_V1(repl_alter_job);
PG_FUNCTION_INFO_V1(repl_remove_job);
PG_FUNCTION_INFO_V1(repl_run_job);
PG_FUNCTION_INFO_V1(repl_cancel_job);

static void
check_can_log_in(Oid role)
{
	if (BGWORKER_BYPASS_ROLELOGINCHECK == 0 &&
		catalog_row("SELECT FROM pg_roles WHERE oid = $1 AND rolcanlogin", "o", role) == NULL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("role \"%s\" cannot have jobs, since it may not log in",
				   GetUserNameFromId(role, false)),
			errhint(
				"Before PostgreSQL 17 it needs the LOGIN attribute, though no password and no line in pg_hba.conf."));
}

static void
set_next_date(Job *job, TimestampTz next_date)
{
	job->next_date = job->planned = job->anchor =
		TIMESTAMP_IS_NOBEGIN(next_date) ? GetCurrentTimestamp() : next_date;
}

static Job
new_job(JobKind kind, Oid owner, const char *name)
{
	if (scheduler == NULL)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("jobs do not run, since repl is not preloaded"),
				errhint("Add repl to shared_preload_libraries and restart the server."));
	return (Job){
		.id = DatumGetInt64(catalog_row("SELECT nextval('repl.job_data_job_seq')", "")[0].value),
		.name = name,
		.owner = owner,
		.kind = kind,
		.search_path = pstrdup(namespace_search_path),
		.time_zone = pstrdup(pg_get_timezone_name(session_timezone))};
}

/* NULL for one of nothing but blanks. */
static char *
schedule_argument(FunctionCallInfo fcinfo, int number)
{
	char *schedule = optional_text_argument(fcinfo, number);

	return schedule && schedule[strspn(schedule, " \t\r\n")] != '\0' ? schedule : NULL;
}

/* As the job would evaluate it; returns its first time. */
static TimestampTz
check_schedule(const Job *job)
{
	SavedIdentity saved = identity_assume(job->owner);
	TimestampTz first;

	settings_pin_saved(job->search_path, job->time_zone);
	first = schedule_check(job->schedule, GetCurrentTimestamp());
	identity_restore(saved);
	return first;
}

Datum
repl_submit_job(PG_FUNCTION_ARGS)
{
	char *what = text_argument(fcinfo, 0, "what");
	Job job;

	PreventCommandIfReadOnly("repl.submit_job()");
	(void) script_parse(what);
	check_can_log_in(GetUserId());
	job = new_job(JOB_USER, GetUserId(), optional_text_argument(fcinfo, 3));
	job.what = what;
	job.schedule = schedule_argument(fcinfo, 2);
	set_next_date(&job, job.schedule ? check_schedule(&job) : GetCurrentTimestamp());
	if (!PG_ARGISNULL(1))
		set_next_date(&job, PG_GETARG_TIMESTAMPTZ(1));
	job_insert(&job);
	PG_RETURN_INT64(job.id);
}

/*
 * Gives something that the extension runs, with the job "id" or with 0 none yet, a
 * schedule, or with an empty one none.  Returns its job, or 0.  The job calls
 * that function of ours with its ID.
 */
int64
job_set_managed(int64 id, Oid owner, const char *name, const char *function, const char *schedule,
				const TimestampTz *next_date)
{
	Job job;

	if (id != 0)
		job_delete(id);
	if (schedule && schedule[strspn(schedule, " \t\r\n")] == '\0')
		schedule = NULL;
	if (schedule == NULL && next_date == NULL)
		return 0;
	if (schedule && find_keyword(schedule, (const char *const[]){"adaptive", NULL}) == 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("schedule \"adaptive\" is not supported in this release"),
				errhint("Use 'continuous' or a fixed schedule."));
	job = new_job(schedule && schedule_is_continuous(schedule) ? JOB_CONTINUOUS : JOB_MANAGED,
				  owner, name);
	job.what = psprintf("SELECT repl.%s(%lld)", function, (long long) job.id);
	job.schedule = schedule;
	set_next_date(&job, schedule && job.kind == JOB_MANAGED ? check_schedule(&job)
															: GetCurrentTimestamp());
	if (next_date)
		set_next_date(&job, *next_date);
	job_insert(&job);
	return job.id;
}

/* Someone else's job is none of the caller's business, even to know of. */
static Job *
job_argument(FunctionCallInfo fcinfo, const char *command, bool for_update)
{
	int64 id = DatumGetInt64(required_argument(fcinfo, 0, "job"));
	Job *job;

	PreventCommandIfReadOnly(command);
	job = job_find(id, false);
	if (job && has_privs_of_role(GetUserId(), job->owner))
		job = for_update ? job_find(id, true) : job;
	else
		job = NULL;
	if (job == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job %lld does not exist, or is not yours", (long long) id),
				errhint("See repl.jobs."));
	return job;
}

static void
require_user_job(const Job *job)
{
	if (job->kind != JOB_USER)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("job %lld belongs to a materialized view, refresh group or destination",
				   (long long) job->id),
			errhint(
				"Change its schedule with repl.alter_mview(), repl.alter_refresh_group() or repl.schedule_push()."));
}

Datum
repl_alter_job(PG_FUNCTION_ARGS)
{
	Job *job = job_argument(fcinfo, "repl.alter_job()", true);

	if (!PG_ARGISNULL(1) || !PG_ARGISNULL(3))
	{
		require_user_job(job);
		check_can_set_role(GetUserId(), job->owner);
	}
	if (!PG_ARGISNULL(1))
	{
		job->what = text_argument(fcinfo, 1, "what");
		job->search_path = pstrdup(namespace_search_path);
		(void) script_parse(job->what);
	}
	if (!PG_ARGISNULL(3))
		job->schedule = schedule_argument(fcinfo, 3);
	if (!PG_ARGISNULL(3) && job->schedule)
		set_next_date(job, check_schedule(job));
	if (!PG_ARGISNULL(2))
		set_next_date(job, PG_GETARG_TIMESTAMPTZ(2));
	if (!PG_ARGISNULL(4))
		job->broken = PG_GETARG_BOOL(4);
	if (!PG_ARGISNULL(4) && !job->broken)
		job->failures = job->strikes = 0;
	job_update(job);
	PG_RETURN_VOID();
}

Datum
repl_remove_job(PG_FUNCTION_ARGS)
{
	Job *job = job_argument(fcinfo, "repl.remove_job()", true);

	job_delete(job->id);
	PG_RETURN_VOID();
}

/* Waits for a run that is under way.  Another role's job runs as a restricted operation. */
Datum
repl_run_job(PG_FUNCTION_ARGS)
{
	Job *job = job_argument(fcinfo, "repl.run_job()", false);
	Oid owner = job->kind == JOB_USER ? job->owner : job_owner_finder(job);
	bool own = owner == GetUserId() && owner == GetSessionUserId();
	SavedIdentity saved = {0};
	TimestampTz start;
	int level;

	queue_announce_at_end(job->queue, job->next_date);

	/* What we have written may be what its worker is about to wait for. */
	if (!job_lock(job->id, false, !TransactionIdIsValid(GetTopTransactionIdIfAny())))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("job %lld is running", (long long) job->id),
			errhint("Run it from a transaction that has written nothing, which waits its turn."));
	job = job_argument(fcinfo, "repl.run_job()", false);
	start = GetCurrentTimestamp();
	if (!own)
		saved = identity_assume(job->owner);
	level = NewGUCNestLevel();
	settings_pin_saved(job->search_path, job->time_zone);
	run_command("%s", job->what);
	AtEOXact_GUC(false, level);
	if (!own)
		identity_restore(saved);
	job_record_run(job, start, NULL);
	PG_RETURN_VOID();
}

Datum
repl_cancel_job(PG_FUNCTION_ARGS)
{
	CatalogRow runner = catalog_row("SELECT pid FROM repl.job_lock_data WHERE job = $1", "l",
									job_argument(fcinfo, "repl.cancel_job()", false)->id);

	PG_RETURN_BOOL(runner && !runner[0].isnull &&
				   kill(DatumGetInt32(runner[0].value), SIGINT) == 0);
}
