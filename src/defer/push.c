/*
 * push.c
 *		Pushing on demand, on a schedule and continuously.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/result.h"
#include "base/subtransaction.h"
#include "defer/backlog.h"
#include "defer/push.h"
#include "defer/restart.h"
#include "job/job.h"
#include "link/definition.h"
#include "link/link.h"
#include "link/recovery.h"
#include "log/wakeup.h"

/* How long a destination may keep others waiting before it is left until later. */
#define PATIENCE_MILLISECONDS 1000

/*
 * A job whose destination waits for a third site tries again soon, and stays a while, so that it
 * meets that site's push: the first time for longer than that one rests.  A continuous job, which
 * shares its worker, does both more briefly.
 */
#define RETRY_MILLISECONDS 600
#define FIRST_GRACE_MILLISECONDS 1000
#define GRACE_MILLISECONDS 300
#define CONTINUOUS_FRACTION 10
#define RETRY_FACTOR 3

#define HEARTBEAT_MILLISECONDS 1000
#define IDLE_SYNCHRONOUS_PERIOD USECS_PER_MINUTE

PG_FUNCTION_INFO_V1(repl_push);
PG_FUNCTION_INFO_V1(repl_scheduled_push);
PG_FUNCTION_INFO_V1(repl_schedule_push);
PG_FUNCTION_INFO_V1(repl_set_push_enabled);
PG_FUNCTION_INFO_V1(repl_restart_push);

static Push
whole_push(const char *destination)
{
	return (Push){.destination = destination, .max_transactions = PG_INT64_MAX, .parallelism = 1};
}

bool
push_is_enabled(const char *destination)
{
	return catalog_row("SELECT FROM repl.destination_data WHERE link = $1 AND NOT enabled", "t",
					   destination) == NULL;
}

/* Even if it is disabled. */
Push
push_whole_backlog(const char *destination)
{
	Push push = whole_push(destination);

	send_backlog(&push);
	return push;
}

static void
return_push(FunctionCallInfo fcinfo, const Push *push)
{
	if (push->waiting_for &&
		backlog_size(feeds_of_destination(push->destination, NULL), NULL).transactions > 0)
		ereport(NOTICE,
				errmsg("destination \"%s\" waits for transactions of site \"%s\"",
					   push->destination, push->waiting_for),
				errhint("Push from that site, then from this one again."));
	return_row(fcinfo, (NullableDatum[]){text_or_null(push->destination),
										 {Int64GetDatum(push->applied)},
										 {Int64GetDatum(push->parked)}});
}

static void
push_step(void *push)
{
	send_backlog(push);
}

static void
record_failure(const Push *push, const ErrorData *error)
{
	report_as_warning(error, psprintf("could not push to \"%s\"", push->destination), NULL);
	catalog_query("INSERT INTO repl.destination_data (link, last_error) VALUES ($1, $2)"
				  " ON CONFLICT (link) DO UPDATE SET last_error = $2",
				  "tt", push->destination,
				  error->detail ? psprintf("%s: %s", error->message, error->detail)
								: error->message);
}

/* Those that are slow to answer get a second turn, with their links' own timeouts. */
static void
push_to_all(FunctionCallInfo fcinfo, const Push *options)
{
	List *turns = catalog_query("SELECT DISTINCT f.destination FROM repl.feed_data f"
								" JOIN pg_foreign_server s ON s.srvname = f.destination"
								" WHERE has_server_privilege($1, s.oid, 'USAGE') ORDER BY 1",
								"o", GetUserId());
	int count = list_length(turns);

	for (int turn = 0; turn < list_length(turns); turn++)
	{
		Push push = *options;
		ErrorData *error;

		push.destination = row_text(list_nth(turns, turn), 0);
		push.patience = turn < count && count > 1 ? PATIENCE_MILLISECONDS : 0;
		if (!push_is_enabled(push.destination))
			continue;
		error = try_step(push_step, &push);
		if (error && push.patience > 0 && !push.answered)
		{
			turns = lappend(turns, list_nth(turns, turn));
			continue;
		}
		if (error)
			record_failure(&push, error);
		return_push(fcinfo, &push);
	}
}

static int64
number_argument(FunctionCallInfo fcinfo, int number, const char *name, int64 least, int64 most)
{
	int64 value = get_fn_expr_argtype(fcinfo->flinfo, number) == INT8OID ? PG_GETARG_INT64(number)
																		 : PG_GETARG_INT32(number);

	if (value < least || value > most)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("argument \"%s\" is out of range", name),
				errhint("Give a number from %lld to %lld, or NULL.", (long long) least,
						(long long) most));
	return value;
}

/* The name of a link that the caller may use. */
static char *
destination_argument(FunctionCallInfo fcinfo, const char *command)
{
	char *destination = link_name_argument(fcinfo, "destination");

	PreventCommandIfReadOnly(command);
	(void) link_get(destination);
	return destination;
}

Datum
repl_push(PG_FUNCTION_ARGS)
{
	Push push = whole_push(NULL);

	PreventCommandIfReadOnly("repl.push()");
	if (!PG_ARGISNULL(1))
		push.max_transactions = number_argument(fcinfo, 1, "max_transactions", 0, PG_INT64_MAX);
	push.stop_on_error = DatumGetBool(required_argument(fcinfo, 2, "stop_on_error"));

	/* To Oracle, 0 is serial too. */
	if (!PG_ARGISNULL(3))
		push.parallelism = (int) number_argument(fcinfo, 3, "parallelism", 0, MAX_PARALLELISM);
	push.parallelism = Max(push.parallelism, 1);
	InitMaterializedSRF(fcinfo, 0);
	if (PG_ARGISNULL(0))
	{
		push_to_all(fcinfo, &push);
		return (Datum) 0;
	}
	push.destination = destination_argument(fcinfo, "repl.push()");
	if (push_is_enabled(push.destination))
		send_backlog(&push);
	else
		ereport(NOTICE, errmsg("pushing to \"%s\" is disabled", push.destination),
				errhint("Enable it with repl.set_push_enabled()."));
	return_push(fcinfo, &push);
	return (Datum) 0;
}

static void
retry_job_in(int64 id, int64 milliseconds)
{
	Job *job = job_find(id, true);

	if (job == NULL)
		return;
	job->next_date = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(),
		milliseconds / 2 + (int64) pg_prng_uint64_range(&pg_global_prng_state, 0, milliseconds));
	job_update(job);
}

/* A continuous job shares its worker until it fails. */
Datum
repl_scheduled_push(PG_FUNCTION_ARGS)
{
	int64 job = DatumGetInt64(required_argument(fcinfo, 0, "job"));
	CatalogRow row =
		catalog_row("SELECT d.link, j.kind = 'c' AND j.failures = 0, d.waiting_for IS NULL"
					" FROM repl.destination_data d JOIN repl.job_data j USING (job)"
					" WHERE job = $1 AND d.enabled",
					"l", job);
	TimestampTz start = GetCurrentTimestamp();
	int fraction;
	Push push;

	PreventCommandIfReadOnly("a push");
	if (row == NULL)
		PG_RETURN_VOID();
	push = whole_push(row_text(row, 0));
	push.patience = DatumGetBool(row[1].value) ? PATIENCE_MILLISECONDS : 0;
	fraction = DatumGetBool(row[1].value) ? CONTINUOUS_FRACTION : 1;
	push.grace =
		(DatumGetBool(row[2].value) ? FIRST_GRACE_MILLISECONDS : GRACE_MILLISECONDS) / fraction;
	(void) link_get(push.destination);
	send_backlog(&push);
	if (push.waiting_for)
		retry_job_in(job, Max(RETRY_MILLISECONDS / fraction,
							  push.moved ? 0
										 : RETRY_FACTOR * (TimestampDifferenceMilliseconds(
															   start, GetCurrentTimestamp()) -
														   push.grace)));
	PG_RETURN_VOID();
}

/*
 * Whether a continuous job that pushes has work; if not, shortens *sleep to when it may.  A
 * third site's marker can ask for a later snapshot than one in which something was running.
 */
bool
push_job_is_ready(int64 job, long *sleep)
{
	CatalogRow row = catalog_row("SELECT link, coalesce(last_push, '2000-01-01')"
								 " FROM repl.destination_data WHERE job = $1 AND enabled",
								 "l", job);
	bool ready = false;
	long idle;
	ListCell *cell;

	if (row == NULL)
		return false;
	idle =
		TimestampDifferenceMilliseconds(DatumGetTimestampTz(row[1].value), GetCurrentTimestamp());
	*sleep = Min(*sleep, wakeup_arm());
	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, feeds_of_destination(row_text(row, 0), NULL))
	{
		const Feed *feed = lfirst(cell);

		ready = ready || backlog_exists(feed, GetActiveSnapshot()) ||
				(feed->of_group && feed->position.nrunning > 0 && idle >= HEARTBEAT_MILLISECONDS);
	}
	PopActiveSnapshot();
	return ready;
}

static bool
has_backlog(const List *feeds)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, feeds)
		found = found || (feed_is_claimed(lfirst(cell)) &&
						  backlog_exists(lfirst(cell), GetActiveSnapshot()));
	return found;
}

/*
 * For the recovery worker: moves the synchronous masters' feeds along, so that the queues can be
 * purged.  It must not wait for a transaction that may be waiting for it.  Returns when to go on.
 */
TimestampTz
push_to_synchronous_masters(void)
{
	TimestampTz due = DT_NOEND;
	ListCell *cell;

	foreach(cell, catalog_query("SELECT DISTINCT site FROM repl.synchronous_peer_data", ""))
	{
		Push push = whole_push(row_text(lfirst(cell), 0));
		bool has_work = has_backlog(synchronous_feeds(push.destination));
		ErrorData *error = NULL;

		push.only_synchronous = true;
		if (has_work && destination_try_lock(push.destination))
			error = try_step(push_step, &push);
		if (error)
			record_failure(&push, error);
		due = Min(due,
				  GetCurrentTimestamp() + (has_work ? RECOVERY_PERIOD : IDLE_SYNCHRONOUS_PERIOD));
	}
	return due;
}

/* A link's owner decides on its pushes, and so does that of a group that uses it. */
static CatalogRow
settings_to_change(const char *destination)
{
	if (!has_privs_of_role(GetUserId(), link_lookup(destination)->owner) &&
		!catalog_row("SELECT FROM repl.feed_data JOIN repl.master_group_data g USING (log)"
					 " WHERE destination = $1 AND pg_has_role($2, g.owner, 'USAGE')",
					 "to", destination, GetUserId()))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be owner of link \"%s\", or of a master group that uses it", destination));
	return catalog_row("INSERT INTO repl.destination_data (link) VALUES ($1)"
					   " ON CONFLICT (link) DO UPDATE SET link = $1 RETURNING coalesce(job, 0)",
					   "t", destination);
}

Datum
repl_schedule_push(PG_FUNCTION_ARGS)
{
	char *destination = destination_argument(fcinfo, "repl.schedule_push()");
	int64 job = job_set_managed(DatumGetInt64(settings_to_change(destination)[0].value),
								GetUserId(), psprintf("push to %s", destination), "scheduled_push",
								optional_text_argument(fcinfo, 1), NULL);

	catalog_query("UPDATE repl.destination_data SET job = nullif($2, 0) WHERE link = $1", "tl",
				  destination, job);
	PG_RETURN_VOID();
}

Datum
repl_set_push_enabled(PG_FUNCTION_ARGS)
{
	char *destination = destination_argument(fcinfo, "repl.set_push_enabled()");

	(void) settings_to_change(destination);
	catalog_query("UPDATE repl.destination_data SET enabled = $2 WHERE link = $1", "tb",
				  destination, DatumGetBool(required_argument(fcinfo, 1, "enabled")));
	PG_RETURN_VOID();
}

Datum
repl_restart_push(PG_FUNCTION_ARGS)
{
	char *destination = destination_argument(fcinfo, "repl.restart_push()");
	bool discard = DatumGetBool(required_argument(fcinfo, 1, "discard"));
	ListCell *cell;

	if (!has_privs_of_role(GetUserId(), link_lookup(destination)->owner))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_SERVER, destination);
	destination_lock(destination);
	foreach(cell, feeds_of_destination(destination, NULL))
		if (!((Feed *) lfirst(cell))->of_group)
			feed_restart(lfirst(cell), discard);
	catalog_query("UPDATE repl.destination_data SET last_error = NULL WHERE link = $1", "t",
				  destination);
	PG_RETURN_VOID();
}
