/*
 * worker.c
 *		The process that runs one queue's jobs while there are any.
 *
 * A role's queue is served by a session of that role, which therefore has no way
 * to become another.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "job/queue.h"
#include "job/run.h"

/* How long an idle worker stays for the next job. */
#define LINGER (3 * USECS_PER_SEC)

/* A role's session starts anew after this, to take up changed settings. */
#define SESSION_LIFE (10 * USECS_PER_MINUTE)

/* When to look again after trouble, or at a job that repl.run_job() has locked. */
#define RETRY_DELAY USECS_PER_SEC

/* The longest that a continuous queue goes without looking at its jobs again. */
#define WATCH_PERIOD USECS_PER_SEC

/*
 * How long a busy queue keeps its worker while another waits; a continuous one, while it has none.
 */
#define SHORTEST_TURN (USECS_PER_SEC / 10)
#define CONTINUOUS_TURN (2 * USECS_PER_SEC)

PGDLLEXPORT void repl_worker_main(Datum number);

JobWatcher job_watcher = NULL;

/* What a look at the queue's jobs found. */
typedef struct Look
{
	Job *claimed;	 /* locked, and due */
	List *watchable; /* int64 *: continuous jobs that are not waiting to retry */
	TimestampTz due; /* of the others */
} Look;

static WorkerSlot *slot;
static QueueKey key;
static bool connected;
static bool leaving_in_good_order;

static bool
has_extension(void)
{
	return OidIsValid(catalog_find_relation("job_data"));
}

/* Why no worker could start for this queue, or NULL. */
static const char *
queue_obstacle(Oid queue)
{
	CatalogRow role;

	if (!queue_is_of_role(queue))
		return NULL;
	role = catalog_row("SELECT rolcanlogin OR $3, has_database_privilege(oid, $2, 'CONNECT')"
					   " FROM pg_roles WHERE oid = $1",
					   "oob", queue, MyDatabaseId, BGWORKER_BYPASS_ROLELOGINCHECK != 0);
	if (role == NULL)
		return "its owner has been dropped";
	if (!DatumGetBool(role[0].value))
		return "its owner may not log in";
	return DatumGetBool(role[1].value) ? NULL : "its owner may not connect to the database";
}

/* Announces the database's queues, and breaks the jobs of those that no worker can serve. */
static void
survey_database(void *unused)
{
	ListCell *cell;

	XactReadOnly = false;
	if (!has_extension())
		return;
	foreach(cell,
			catalog_query(
				"SELECT queue, min(next_date) FROM repl.job_data WHERE NOT broken GROUP BY 1", ""))
	{
		CatalogRow row = lfirst(cell);
		Oid queue = DatumGetObjectId(row[0].value);
		const char *obstacle = queue_obstacle(queue);

		if (obstacle)
			catalog_query(
				"UPDATE repl.job_data SET broken = true, last_sqlstate = '28000', last_error = $2"
				" WHERE queue = $1 AND NOT broken",
				"ot", queue, obstacle);
		else
			queue_announce_at_end(queue, DatumGetTimestampTz(row[1].value));
	}
}

static bool
is_running_in_worker(int64 job)
{
	bool found = false;

	LWLockAcquire(scheduler->lock, LW_SHARED);
	for (int i = 0; i < max_worker_processes; i++)
		found |= scheduler->workers[i].state == WORKER_BUSY && scheduler->workers[i].job == job &&
				 scheduler->workers[i].key.database == key.database;
	LWLockRelease(scheduler->lock);
	return found;
}

/* The job may have run, or changed, between our reading it and our getting the lock. */
static void
try_to_claim(Look *look, int64 id, TimestampTz now)
{
	Job *job;

	if (!job_lock(id, true, false))
	{
		look->due = Min(look->due, now + RETRY_DELAY);
		return;
	}
	job = job_find(id, false);
	if (job && !job->broken && job->next_date <= now && job->queue == key.queue)
		look->claimed = job;
	else
	{
		job_unlock(id);
		look->due = Min(look->due, job && !job->broken ? Max(job->next_date, now) : now);
	}
}

/* A job that another worker runs is that worker's to announce again. */
static void
look_at_jobs(void *argument)
{
	Look *look = argument;
	TimestampTz now = GetCurrentTimestamp();
	ListCell *cell;

	if (has_extension() && queue_obstacle(key.queue))
		ereport(ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
				errmsg("the owner of this worker's jobs may no longer connect"));
	if (jobs_are_held())
	{
		look->due = now + RETRY_DELAY;
		return;
	}
	foreach(cell,
			!has_extension()
				? NIL
				: catalog_query("SELECT job, next_date, failures FROM repl.job_data"
								" WHERE queue = $1 AND NOT broken ORDER BY next_date LIMIT $2",
								"oi", key.queue,
								key.queue == QUEUE_CONTINUOUS ? PG_INT32_MAX
															  : 2 * max_worker_processes))
	{
		CatalogRow row = lfirst(cell);
		TimestampTz due = DatumGetTimestampTz(row[1].value);

		if (is_running_in_worker(DatumGetInt64(row[0].value)))
			continue;

		/* One that only rests after a success stays watched. */
		if (key.queue == QUEUE_CONTINUOUS &&
			due <= (DatumGetInt32(row[2].value) > 0 ? now : now + WATCH_PERIOD))
			look->watchable = lappend(look->watchable, &row[0].value);
		else if (due > now || look->claimed)
			look->due = Min(look->due, due);
		else
			try_to_claim(look, DatumGetInt64(row[0].value), now);
	}
}

/* If anyone has set the due time since we began to look, we may only bring it forward. */
static void
publish(const Look *look, uint64 version)
{
	TimestampTz due = look->watchable ? GetCurrentTimestamp() : look->due;
	Queue *queue;

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	queue = queue_find(key);
	if (queue)
	{
		queue->due = queue->version++ == version ? due : Min(queue->due, due);
		if (queue->survey)
			queue->due = Min(queue->due, GetCurrentTimestamp());
	}
	slot->state = look->claimed ? WORKER_BUSY : WORKER_IDLE;
	slot->job = look->claimed ? look->claimed->id : 0;
	if (look->claimed && queue && queue->due != DT_NOEND)
	{
		WorkerSlot *other = queue_free_worker(key);

		if (other == NULL)
			wake_launcher();
		else if (other->latch)
			SetLatch(other->latch);
	}
	LWLockRelease(scheduler->lock);
}

/* Left to the next worker, so that a shutdown is no failure of the job's. */
static void
record_casualty(void *id)
{
	ErrorData error = {.sqlerrcode = ERRCODE_ADMIN_SHUTDOWN,
					   .message = "the job's worker was terminated"};
	Job *job = job_find(*(int64 *) id, false);

	XactReadOnly = false;
	PushActiveSnapshot(GetTransactionSnapshot());
	if (job && job->next_date <= GetCurrentTimestamp())
		job_record_run(job, GetCurrentTimestamp(), &error);
	PopActiveSnapshot();
}

static Look
look_at_queue(void)
{
	Look look = {.due = DT_NOEND};
	uint64 version = 0;
	int64 casualty = 0;
	bool survey = false;
	Queue *queue;

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	slot->job = 0;
	queue = queue_find(key);
	if (queue)
	{
		version = queue->version;
		survey = queue->survey;
		queue->survey = false;
		casualty = queue->casualty;
		queue->casualty = 0;
	}
	LWLockRelease(scheduler->lock);

	if (casualty != 0)
		(void) attempt(record_casualty, &casualty);
	if (survey && attempt(survey_database, NULL))
		proc_exit(1);
	if (key.queue == QUEUE_RECOVERY)
		look.due = settler_work();
	else if (attempt(look_at_jobs, &look))
		proc_exit(1);
	publish(&look, version);
	return look;
}

static void
claim_continuous(void *argument)
{
	Look *look = argument;

	try_to_claim(look, *(int64 *) linitial(look->watchable), GetCurrentTimestamp());
}

static void
watch_and_run(const Look *look)
{
	TimestampTz until = Min(look->due, GetCurrentTimestamp() + WATCH_PERIOD);
	ListCell *cell;

	foreach(cell, job_watcher(look->watchable, until))
	{
		Look one = {.watchable = list_make1(lfirst(cell)), .due = DT_NOEND};

		if (attempt(claim_continuous, &one))
			proc_exit(1);
		if (one.claimed == NULL)
		{
			wait_until(Min(one.due, GetCurrentTimestamp() + WATCH_PERIOD));
			if (attempt(claim_continuous, &one))
				proc_exit(1);
		}
		if (one.claimed)
			job_run(one.claimed);
	}
}

/* The caller holds the lock. */
static bool
should_make_way(TimestampTz due, TimestampTz now)
{
	QueueKey waiting = scheduler->waiting.key;

	if (slot->state == WORKER_STARTING || scheduler->waiting.due >= due ||
		!has_room_for(waiting.queue, slot))
		return false;
	if (key.queue != QUEUE_CONTINUOUS)
		return due > now + SHORTEST_TURN || now > MyStartTimestamp + SHORTEST_TURN;
	for (int i = 0; i < max_worker_processes; i++)
		if (scheduler->workers[i].state != WORKER_NONE &&
			queue_keys_equal(scheduler->workers[i].key, waiting))
			return false;
	return now > MyStartTimestamp + CONTINUOUS_TURN;
}

/*
 * Whether to leave: because jobs are paused or workers too many, because there
 * has long been nothing to do, or to make way for a queue that has waited longer.
 */
static bool
should_leave(TimestampTz last_busy, TimestampTz *due)
{
	TimestampTz now = GetCurrentTimestamp();
	int workers = 0;
	bool make_way;
	Queue *queue;

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	queue = queue_find(key);
	*due = queue ? queue->due : DT_NOEND;
	for (int i = 0; i < max_worker_processes; i++)
		workers += scheduler->workers[i].state != WORKER_NONE &&
				   scheduler->workers[i].key.queue != QUEUE_RECOVERY;
	make_way = should_make_way(*due, now);
	leaving_in_good_order =
		(workers > job_queue_processes && key.queue != QUEUE_RECOVERY) ||
		(queue_is_of_role(key.queue) && now > MyStartTimestamp + SESSION_LIFE) || make_way ||
		(now >= last_busy + LINGER &&
		 (*due > now + RETRY_DELAY || (*due > now && queue_free_worker(key) != slot)));
	if (make_way)
		scheduler->waiting.due = DT_NOEND;
	LWLockRelease(scheduler->lock);
	return leaving_in_good_order;
}

static void
serve_queue(void)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "repl job", ALLOCSET_DEFAULT_SIZES);
	TimestampTz last_busy = 0;
	TimestampTz due;
	bool must_look = true; /* at first, which also readies the caches, and after a job */

	while (!should_leave(last_busy, &due))
	{
		TimestampTz now = GetCurrentTimestamp();
		Look look = {0};

		MemoryContextSwitchTo(context);
		MemoryContextReset(context);
		if (must_look || due <= now)
			look = look_at_queue();
		else
		{
			(void) pgstat_report_stat(true);
			wait_until(Min(due, Max(last_busy + LINGER, now + RETRY_DELAY)));
		}
		if (look.claimed)
			job_run(look.claimed);
		else if (look.watchable)
			watch_and_run(&look);
		must_look = look.claimed || look.watchable;
		if (must_look)
		{
			last_busy = GetCurrentTimestamp();
			(void) pgstat_report_stat(false);
			check_for_reload();
		}
	}
}

/* What made a worker fail may pass, or a survey may find the cause. */
static void
detach_worker(int code, Datum unused)
{
	TimestampTz retry = GetCurrentTimestamp() + RETRY_DELAY;
	Queue *queue;

	LWLockReleaseAll();
	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	queue = queue_find(key);
	if (queue && slot->state == WORKER_BUSY && !leaving_in_good_order && !slot->evicted)
		queue->casualty = slot->job;
	slot->state = WORKER_NONE;
	if (queue && !leaving_in_good_order)
	{
		queue->version++;
		queue->due = !connected && queue_is_of_role(key.queue) ? DT_NOEND : retry;
	}
	wake_launcher();
	LWLockRelease(scheduler->lock);
	if (queue && !leaving_in_good_order)
		queue_request_survey(key.database, retry);
	if (!connected)
		request_survey_of_databases(DT_NOBEGIN);
}

/* False if the slot has been taken back since we were registered. */
static bool
attach_worker(int number)
{
	bool ours;

	slot = &scheduler->workers[number];
	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	ours = slot->state == WORKER_STARTING && slot->pid == 0;
	if (ours)
	{
		slot->pid = MyProcPid;
		key = slot->key;
	}
	LWLockRelease(scheduler->lock);
	return ours;
}

void
repl_worker_main(Datum number)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	if (!attach_worker(DatumGetInt32(number)))
		return;
	before_shmem_exit(detach_worker, 0);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(key.database,
											  queue_is_of_role(key.queue) ? key.queue : InvalidOid,
											  BGWORKER_BYPASS_ROLELOGINCHECK);
	connected = true;
	pgstat_report_appname(key.queue == QUEUE_RECOVERY ? "repl recovery" : "repl job");

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	slot->latch = MyLatch;
	LWLockRelease(scheduler->lock);
	serve_queue();
}
