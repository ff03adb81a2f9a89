/*
 * launcher.c
 *		The process that starts a worker for each queue that is about to be due.
 *
 * It is connected to no database, and starts when recovery has ended.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "job/queue.h"

/* A worker is started this long before its job is due, to be ready in time. */
#define HEAD_START (100 * INT64CONST(1000))
#define SLOT_RETRY (250 * INT64CONST(1000))
#define RESTART_SECONDS 1
#define ANY_ROLE (QUEUE_RECOVERY + 1)

PGDLLEXPORT void repl_launcher_main(Datum unused);

/* For each of scheduler->workers, until its process has attached. */
static BackgroundWorkerHandle **handles;

BackgroundWorker
describe_worker(const char *name, const char *function)
{
	BackgroundWorker worker = {.bgw_flags =
								   BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
							   .bgw_start_time = BgWorkerStart_RecoveryFinished,
							   .bgw_restart_time = BGW_NEVER_RESTART};

	strlcpy(worker.bgw_name, name, sizeof(worker.bgw_name));
	strlcpy(worker.bgw_type, name, sizeof(worker.bgw_type));
	strlcpy(worker.bgw_library_name, "repl", sizeof(worker.bgw_library_name));
	strlcpy(worker.bgw_function_name, function, sizeof(worker.bgw_function_name));
	return worker;
}

void
launcher_register(void)
{
	BackgroundWorker launcher = describe_worker("repl launcher", "repl_launcher_main");

	launcher.bgw_restart_time = RESTART_SECONDS;
	RegisterBackgroundWorker(&launcher);
}

/* Forgets the queues of databases that are gone, and surveys the new ones or all. */
static void
survey_databases(bool all)
{
	List *databases = NIL;
	List *unknown = NIL;
	Relation rel;
	TableScanDesc scan;
	HeapTuple tuple;
	ListCell *cell;

	StartTransactionCommand();
	(void) GetTransactionSnapshot();
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database->datallowconn && !database_is_invalid_form(database))
			databases = lappend_oid(databases, database->oid);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	for (int i = scheduler->nqueues - 1; i >= 0; i--)
		if (!list_member_oid(databases, scheduler->queues[i].key.database))
			queue_remove(&scheduler->queues[i]);
	foreach(cell, databases)
		if (all || queue_find((QueueKey){lfirst_oid(cell), QUEUE_MANAGED}) == NULL)
			unknown = lappend_oid(unknown, lfirst_oid(cell));
	LWLockRelease(scheduler->lock);
	foreach(cell, unknown)
	{
		queue_request_survey(lfirst_oid(cell), GetCurrentTimestamp());
		queue_announce((QueueKey){lfirst_oid(cell), QUEUE_RECOVERY}, GetCurrentTimestamp());
	}
	CommitTransactionCommand();
}

/* Frees the slots of workers whose process never came, as when fork failed. */
static void
reap_unstarted_workers(void)
{
	for (int i = 0; i < max_worker_processes; i++)
	{
		WorkerSlot *slot = &scheduler->workers[i];
		pid_t pid;

		if (slot->state == WORKER_STARTING && slot->pid == 0 &&
			(handles[i] == NULL || GetBackgroundWorkerPid(handles[i], &pid) == BGWH_STOPPED))
			slot->state = WORKER_NONE;
	}
}

static bool
start_worker(QueueKey key)
{
	BackgroundWorker worker = describe_worker(
		key.queue == QUEUE_RECOVERY ? SETTLER_NAME : "repl job worker", "repl_worker_main");
	int number = 0;

	while (number < max_worker_processes && scheduler->workers[number].state != WORKER_NONE)
		number++;
	if (number == max_worker_processes)
		return false;
	if (handles[number])
		pfree(handles[number]);
	handles[number] = NULL;
	worker.bgw_main_arg = Int32GetDatum(number);
	worker.bgw_notify_pid = MyProcPid;
	if (!RegisterDynamicBackgroundWorker(&worker, &handles[number]))
		return false;
	scheduler->workers[number] = (WorkerSlot){.state = WORKER_STARTING, .key = key};
	return true;
}

/* The earliest queue that has no worker coming, of all or of those with room for one. */
static Queue *
earliest_unserved(bool with_room)
{
	bool room[] = {[QUEUE_MANAGED] = has_room_for(QUEUE_MANAGED, NULL),
				   [QUEUE_CONTINUOUS] = has_room_for(QUEUE_CONTINUOUS, NULL),
				   [QUEUE_RECOVERY] = has_room_for(QUEUE_RECOVERY, NULL),
				   [ANY_ROLE] = has_room_for(ANY_ROLE, NULL)};
	Queue *earliest = NULL;

	for (int i = 0; i < scheduler->nqueues; i++)
	{
		Queue *queue = &scheduler->queues[i];

		if (queue->due < (earliest ? earliest->due : DT_NOEND) &&
			(!with_room || room[Min(queue->key.queue, ANY_ROLE)]) &&
			!database_is_closed(queue->key.database) && queue_free_worker(queue->key) == NULL)
			earliest = queue;
	}
	return earliest;
}

static void
wake_workers(void)
{
	for (int i = 0; i < max_worker_processes; i++)
		if (scheduler->workers[i].state != WORKER_NONE && scheduler->workers[i].latch)
			SetLatch(scheduler->workers[i].latch);
}

/* Starts what it can, and returns when to look again. */
static TimestampTz
serve_queues(TimestampTz now)
{
	TimestampTz again = DT_NOEND;
	Queue *queue;

	reap_unstarted_workers();
	scheduler->out_of_slots = false;
	while (!scheduler->out_of_slots && (queue = earliest_unserved(true)) != NULL)
	{
		if (queue->due > now + HEAD_START)
		{
			again = queue->due - HEAD_START;
			break;
		}
		scheduler->out_of_slots = !start_worker(queue->key);
		again = scheduler->out_of_slots ? now + SLOT_RETRY : DT_NOEND;
	}

	/* A worker that can make way for this one does so. */
	queue = job_queue_processes > 0 ? earliest_unserved(false) : NULL;
	if (queue && queue->due <= now + HEAD_START)
	{
		if (scheduler->waiting.due == DT_NOEND ||
			!queue_keys_equal(scheduler->waiting.key, queue->key))
			wake_workers();
		scheduler->waiting = *queue;
		return again;
	}
	scheduler->waiting.due = DT_NOEND;
	return queue ? Min(again, queue->due - HEAD_START) : again;
}

static void
detach_launcher(int code, Datum unused)
{
	LWLockReleaseAll();
	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	scheduler->launcher = NULL;
	LWLockRelease(scheduler->lock);
}

static void
launch_and_wait(void)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz again;
	bool survey;

	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	again = serve_queues(now);
	survey = scheduler->survey_databases_at <= now;
	if (survey)
		scheduler->survey_databases_at = DT_NOEND;
	again = Min(again, scheduler->survey_databases_at);
	LWLockRelease(scheduler->lock);

	if (survey)
		survey_databases(false);
	else
		wait_until(again);
}

void
repl_launcher_main(Datum unused)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	handles = MemoryContextAllocZero(TopMemoryContext, max_worker_processes * sizeof(void *));

	before_shmem_exit(detach_launcher, 0);
	LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
	scheduler->launcher = MyLatch;
	scheduler->survey_databases_at = DT_NOEND;
	scheduler->doubtful_until = GetCurrentTimestamp();
	LWLockRelease(scheduler->lock);
	survey_databases(true);
	for (;;)
	{
		MemoryContextSwitchTo(TopMemoryContext);
		launch_and_wait();
	}
}
