/*
 * outcome.c
 *		What a run does to its job: the next time, retries, breaking, and history.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "base/subtransaction.h"
#include "job/job.h"
#include "job/schedule.h"

#define STRIKES_TO_BREAK 16
#define REST_FACTOR 3
#define LONGEST_REST (USECS_PER_SEC / 10)
#define RUNS_KEPT_PER_JOB 100
#define SINGLE_RUNS_KEPT 10000

/* The remote server is away, starting, stopping or full. */
static bool
is_outage(const ErrorData *error)
{
	int code = error->sqlerrcode;

	return ERRCODE_TO_CATEGORY(code) == ERRCODE_CONNECTION_EXCEPTION ||
		   code == ERRCODE_ADMIN_SHUTDOWN || code == ERRCODE_CRASH_SHUTDOWN ||
		   code == ERRCODE_CANNOT_CONNECT_NOW || code == ERRCODE_TOO_MANY_CONNECTIONS ||
		   code == ERRCODE_FDW_UNABLE_TO_ESTABLISH_CONNECTION;
}

typedef struct Evaluation
{
	const Job *job;
	TimestampTz time;
} Evaluation;

/* An expression is the owner's code. */
static void
evaluate_schedule(void *argument)
{
	Evaluation *evaluation = argument;
	const Job *job = evaluation->job;
	SavedIdentity saved = identity_assume(job->owner);

	settings_pin_saved(job->search_path, job->time_zone);
	evaluation->time = schedule_next(job->schedule, job->anchor, job->planned, evaluation->time);
	identity_restore(saved);
}

/* A schedule that fails breaks its job, but does not undo the run before it. */
static TimestampTz
normal_next_date(Job *job, TimestampTz now, const ErrorData **error)
{
	Evaluation evaluation = {job, now};
	ErrorData *failure;

	if (job->schedule == NULL)
		return DT_NOEND;
	failure = catch_step(evaluate_schedule, &evaluation);
	if (failure)
	{
		*error = failure;
		job->broken = true;
	}
	return evaluation.time;
}

/* A continuous job rests longer than it ran, so that its batches grow with the load. */
static int64
rest_after(int64 duration)
{
	return Min(REST_FACTOR * duration, LONGEST_REST);
}

static void
plan_after_success(Job *job, TimestampTz start, TimestampTz now, const ErrorData **error)
{
	job->next_date = job->kind == JOB_CONTINUOUS ? now + rest_after(now - start)
												 : normal_next_date(job, now, error);
	job->planned = job->next_date;
}

/* The wait doubles with each strike, and so not while a link is down. */
static void
plan_after_failure(Job *job, TimestampTz now, const ErrorData **error)
{
	bool soon = job->kind == JOB_CONTINUOUS || (*error)->sqlerrcode == ERRCODE_ADMIN_SHUTDOWN;
	int doublings = Min(Max(job->strikes - 1, 0), STRIKES_TO_BREAK);
	TimestampTz normal =
		job->kind == JOB_CONTINUOUS ? now + USECS_PER_MINUTE : normal_next_date(job, now, error);

	job->next_date = Min(now + ((soon ? USECS_PER_SEC : USECS_PER_MINUTE) << doublings), normal);
	if (job->next_date == normal)
		job->planned = normal;
}

static void
add_to_history(const Job *job, const Job *started, TimestampTz start, TimestampTz now,
			   const ErrorData *error)
{
	catalog_query(
		"INSERT INTO repl.job_run_data VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
		" ON CONFLICT (ring, slot) DO UPDATE SET job = $3, name = $4, owner = $5,"
		"  scheduled = $6, started = $7, finished = $8, sqlstate = $9, error = $10",
		"liltozzztt", job->schedule ? job->id : 0,
		(int32) (job->schedule
					 ? job->runs % RUNS_KEPT_PER_JOB
					 : DatumGetInt64(
						   catalog_row("SELECT nextval('repl.job_run_seq')", "")[0].value) %
						   SINGLE_RUNS_KEPT),
		job->id, job->name, job->owner,
		job->kind == JOB_CONTINUOUS ? start : Min(started->next_date, start), start, now,
		error ? unpack_sql_state(error->sqlerrcode) : NULL, error ? error->message : NULL);
}

/*
 * "started" is the job as it was when the run began.  A time that anyone has set
 * since, the job itself included, stands.
 */
void
job_record_run(const Job *started, TimestampTz start, const ErrorData *error)
{
	Job *job = job_find(started->id, true);
	TimestampTz now = GetCurrentTimestamp();
	bool rescheduled;

	if (job == NULL)
		return;
	rescheduled = job->next_date != started->next_date;
	add_to_history(job, started, start, now, error);
	if (error == NULL && job->schedule == NULL && !rescheduled)
	{
		job_delete(job->id);
		return;
	}

	job->failures = error ? job->failures + 1 : 0;
	job->strikes =
		error == NULL || (job->kind != JOB_USER && is_outage(error)) ? 0 : job->strikes + 1;
	job->broken = (job->broken && !started->broken) || job->strikes >= STRIKES_TO_BREAK;
	if (!rescheduled && error)
		plan_after_failure(job, now, &error);
	else if (!rescheduled)
		plan_after_success(job, start, now, &error);
	catalog_query(
		"UPDATE repl.job_data SET next_date = $2, planned = $3, broken = $4, failures = $5,"
		" strikes = $6, last_sqlstate = $7, last_error = $8, runs = runs + 1,"
		" last_date = CASE WHEN $7 IS NULL THEN $9 ELSE last_date END WHERE job = $1",
		"lzzbiittz", job->id, job->next_date, job->planned, job->broken, job->failures,
		job->strikes, error ? unpack_sql_state(error->sqlerrcode) : NULL,
		error ? error->message : NULL, start);
}

/* For what no retry can mend. */
void
job_break(int64 id, int code, const char *reason)
{
	catalog_query(
		"UPDATE repl.job_data SET broken = true, failures = failures + 1, last_sqlstate = $2,"
		" last_error = $3 WHERE job = $1",
		"ltt", id, unpack_sql_state(code), reason);
}
