/*
 * queue.c
 *		Keeping each queue's due time in shared memory.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/shmem.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/catalog.h"
#include "job/job.h"
#include "job/queue.h"

/* How overdue a queue without a worker must be for repl.health to tell. */
#define NOTABLE_DELAY_MILLISECONDS 3000

/* These are besides repl.job_queue_processes. */
#define MAX_SETTLERS 2

PG_FUNCTION_INFO_V1(repl_announce_job);
PG_FUNCTION_INFO_V1(repl_scheduler_state);

Scheduler *scheduler = NULL;
int job_queue_processes = 4;

/* Queue, for when the transaction ends. */
static List *announcements;

static Size
scheduler_size(void)
{
	return add_size(offsetof(Scheduler, workers),
					mul_size(max_worker_processes, sizeof(WorkerSlot)));
}

static void
initialize_scheduler(void)
{
	scheduler->lock = shared_area_lock(&scheduler_area);
	scheduler->waiting.due = DT_NOEND;
}

const SharedArea scheduler_area = {"repl scheduler", scheduler_size, (void **) &scheduler,
								   initialize_scheduler};

/* Where the key is, or belongs. */
static int
queue_place(QueueKey key)
{
	int low = 0;
	int high = scheduler->nqueues;

	while (low < high)
	{
		int middle = (low + high) / 2;

		if (memcmp(&scheduler->queues[middle].key, &key, sizeof(key)) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

Queue *
queue_find(QueueKey key)
{
	int place = queue_place(key);

	return place < scheduler->nqueues && queue_keys_equal(scheduler->queues[place].key, key)
			   ? &scheduler->queues[place]
			   : NULL;
}

/* NULL if there is no room. */
static Queue *
queue_enter(QueueKey key)
{
	Queue *queue = queue_find(key);
	int place = queue_place(key);

	if (queue || scheduler->nqueues == MAX_QUEUES)
		return queue;
	queue = &scheduler->queues[place];
	memmove(queue + 1, queue, (scheduler->nqueues++ - place) * sizeof(Queue));
	*queue = (Queue){.key = key, .due = DT_NOEND};
	return queue;
}

void
queue_remove(Queue *queue)
{
	memmove(queue, queue + 1, (--scheduler->nqueues - (queue - scheduler->queues)) * sizeof(Queue));
}

/* One that will take the queue's next job.  A continuous queue has one worker at most. */
WorkerSlot *
queue_free_worker(QueueKey key)
{
	for (int i = 0; i < max_worker_processes; i++)
	{
		WorkerSlot *worker = &scheduler->workers[i];

		if (worker->state != WORKER_NONE && queue_keys_equal(worker->key, key) &&
			(worker->state != WORKER_BUSY || key.queue == QUEUE_CONTINUOUS))
			return worker;
	}
	return NULL;
}

/*
 * Not counting the worker that is "leaving", if any.  Refreshes leave one worker
 * to the users' own jobs, and scheduled ones another to continuous ones, if any.
 */
bool
has_room_for(Oid queue, const WorkerSlot *leaving)
{
	int spare = 1;
	int workers = 0;
	int refreshing = 0;
	int scheduled = 0;
	int settling = 0;

	for (int i = 0; i < max_worker_processes; i++)
	{
		const WorkerSlot *worker = &scheduler->workers[i];

		if (worker->state == WORKER_NONE || worker == leaving)
			continue;
		if (worker->key.queue == QUEUE_RECOVERY)
		{
			settling++;
			continue;
		}
		workers++;
		refreshing += !queue_is_of_role(worker->key.queue);
		scheduled += worker->key.queue == QUEUE_MANAGED;
	}
	if (queue == QUEUE_RECOVERY)
		return settling < MAX_SETTLERS;
	for (int i = 0; queue == QUEUE_MANAGED && spare == 1 && i < scheduler->nqueues; i++)
		spare += scheduler->queues[i].key.queue == QUEUE_CONTINUOUS &&
				 scheduler->queues[i].due != DT_NOEND;
	return workers < job_queue_processes &&
		   (queue_is_of_role(queue) || refreshing < Max(job_queue_processes - 1, 1)) &&
		   (queue != QUEUE_MANAGED || scheduled < Max(job_queue_processes - spare, 1));
}

/* See utility.c. */
bool
database_is_closed(Oid database)
{
	for (int i = 0; i < MAX_CLOSED_DATABASES; i++)
		if (scheduler->closed[i] == database)
			return true;
	return false;
}

void
wake_launcher(void)
{
	if (scheduler->launcher)
		SetLatch(scheduler->launcher);
}

static void
announce(QueueKey key, TimestampTz due, bool survey)
{
	WorkerSlot *worker;
	Queue *queue;

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	queue = queue_enter(key);
	worker = queue_free_worker(key);
	if (queue)
	{
		queue->version++;
		queue->survey |= survey;
		if (worker && worker->latch && worker->latch != MyLatch)
			SetLatch(worker->latch);
		else if (worker == NULL && due < queue->due)
			wake_launcher();
		queue->due = Min(queue->due, due);
	}
	LWLockRelease(scheduler->lock);
	if (queue == NULL)
		ereport(
			WARNING, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("a job will not run, since %d pairs of a database and a role have jobs already",
				   MAX_QUEUES));
}

/* Says that a committed job of the queue is due at this time. */
void
queue_announce(QueueKey key, TimestampTz due)
{
	announce(key, due, false);
}

/* Has a worker look for the database's jobs. */
void
queue_request_survey(Oid database, TimestampTz due)
{
	announce((QueueKey){database, QUEUE_MANAGED}, due, true);
}

void
request_survey_of_databases(TimestampTz due)
{
	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	scheduler->survey_databases_at = Min(scheduler->survey_databases_at, due);
	wake_launcher();
	LWLockRelease(scheduler->lock);
}

/* Also if the transaction aborts, since it may have kept a due job from its worker. */
void
queue_announce_at_end(Oid queue, TimestampTz due)
{
	MemoryContext caller;
	Queue *announcement;
	ListCell *cell;

	if (scheduler == NULL)
		return;
	foreach(cell, announcements)
	{
		announcement = lfirst(cell);
		if (announcement->key.queue == queue)
		{
			announcement->due = Min(announcement->due, due);
			return;
		}
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	announcement = palloc(sizeof(Queue));
	*announcement = (Queue){.key = {MyDatabaseId, queue}, .due = due};
	announcements = lappend(announcements, announcement);
	MemoryContextSwitchTo(caller);
}

/* Nobody would hear of the commit of a prepared transaction. */
void
queues_at_xact(XactEvent event)
{
	ListCell *cell;

	if (event == XACT_EVENT_PRE_PREPARE && announcements)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot prepare a transaction that has submitted, changed or run a job"),
				errhint("Do that in a transaction of its own."));
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;
	foreach(cell, announcements)
		queue_announce(((Queue *) lfirst(cell))->key, ((Queue *) lfirst(cell))->due);
	announcements = NIL;
}

static Datum
job_column(const TriggerData *trigger, const char *name)
{
	TupleTableSlot *row =
		TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newslot : trigger->tg_trigslot;
	bool isnull;

	return slot_getattr(row, SPI_fnumber(row->tts_tupleDescriptor, name), &isnull);
}

Datum
repl_announce_job(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ||
		RelationGetRelid(trigger->tg_relation) != catalog_relation("job_data"))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("repl.announce_job() must be fired for a row of repl.job_data"));

	/* Our own statements are restricted operations. */
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event) && !InSecurityRestrictedOperation())
		jobs_hold_for_restore();
	if (!DatumGetBool(job_column(trigger, "broken")))
		queue_announce_at_end(DatumGetObjectId(job_column(trigger, "queue")),
							  DatumGetTimestampTz(job_column(trigger, "next_date")));
	return PointerGetDatum(NULL);
}

Datum
repl_scheduler_state(PG_FUNCTION_ARGS)
{
	const char *state = scheduler == NULL		   ? "not loaded"
						: job_queue_processes == 0 ? "paused"
												   : NULL;

	if (state == NULL)
	{
		LWLockAcquire(scheduler->lock, LW_SHARED);
		if (scheduler->out_of_slots)
			state = "out of slots";
		else if (scheduler->waiting.key.queue != QUEUE_RECOVERY &&
				 scheduler->waiting.due < TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
																	  -NOTABLE_DELAY_MILLISECONDS))
			state = "busy";
		LWLockRelease(scheduler->lock);
	}
	PG_RETURN_TEXT_P(cstring_to_text(state ? state : "running"));
}

/* Until then, or until the latch is set; also reloads the configuration if asked to. */
void
wait_until(TimestampTz time)
{
	TimestampTz now = GetCurrentTimestamp();
	long timeout = TimestampDifferenceMilliseconds(now, Min(time, now + USECS_PER_MINUTE));

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout,
					 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	check_for_reload();
}

void
check_for_reload(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}
