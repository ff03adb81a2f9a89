/*
 * queue.h
 *		What the launcher, the workers and committing backends share.
 *
 * A queue is the jobs of one database that the same workers can run.  Shared
 * memory holds only when each queue is next due, which may be too early but is
 * never too late; the jobs themselves are in the database.
 */
#ifndef REPL_JOB_QUEUE_H
#define REPL_JOB_QUEUE_H

#include "access/xact.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"

#include "base/shmem.h"

/* Besides one for each role with jobs of its own.  Their workers are superusers. */
#define QUEUE_MANAGED ((Oid) 0)
#define QUEUE_CONTINUOUS ((Oid) 1)
#define QUEUE_RECOVERY ((Oid) 2) /* has no jobs; see settler.c */

#define SETTLER_NAME "repl recovery worker"

#define MAX_QUEUES 8192
#define MAX_CLOSED_DATABASES 32

typedef struct QueueKey
{
	Oid database;
	Oid queue;
} QueueKey;

typedef struct Queue
{
	QueueKey key;
	TimestampTz due;
	uint64 version; /* rises whenever "due" is set */
	int64 casualty; /* a job whose worker ended in the middle of it, or 0 */
	bool survey;	/* of a managed queue: the database's other queues are unknown */
} Queue;

typedef enum WorkerState
{
	WORKER_NONE,
	WORKER_STARTING,
	WORKER_IDLE,
	WORKER_BUSY
} WorkerState;

typedef struct WorkerSlot
{
	WorkerState state;
	QueueKey key;
	pid_t pid; /* 0 until the process has attached */
	Latch *latch;
	int64 job;
	bool evicted; /* by a command on its database */
} WorkerSlot;

typedef struct Scheduler
{
	LWLock *lock; /* for all of this */
	Latch *launcher;
	TimestampTz survey_databases_at;
	TimestampTz doubtful_until; /* see recovery_visit */
	bool out_of_slots;
	Queue waiting; /* the most overdue of those that got no worker, if due != DT_NOEND */
	Oid closed[MAX_CLOSED_DATABASES];
	int nqueues;
	Queue queues[MAX_QUEUES]; /* sorted by key */
	WorkerSlot workers[FLEXIBLE_ARRAY_MEMBER];
} Scheduler;

extern Scheduler *scheduler; /* NULL without preloading */
extern const SharedArea scheduler_area;
extern int job_queue_processes;

static inline bool
queue_keys_equal(QueueKey a, QueueKey b)
{
	return a.database == b.database && a.queue == b.queue;
}

static inline bool
queue_is_of_role(Oid queue)
{
	return queue > QUEUE_RECOVERY;
}

/* The caller holds the lock. */
extern Queue *queue_find(QueueKey key);
extern void queue_remove(Queue *queue);
extern WorkerSlot *queue_free_worker(QueueKey key);
extern bool has_room_for(Oid queue, const WorkerSlot *leaving);
extern bool database_is_closed(Oid database);
extern void wake_launcher(void);

extern void queue_announce(QueueKey key, TimestampTz due);
extern void queue_request_survey(Oid database, TimestampTz due);
extern void request_survey_of_databases(TimestampTz due);
extern void queue_announce_at_end(Oid queue, TimestampTz due);
extern void queues_at_xact(XactEvent event);
extern void check_for_reload(void);
extern void wait_until(TimestampTz time);

/* launcher.c */
extern BackgroundWorker describe_worker(const char *name, const char *function);
extern void launcher_register(void);

/* settler.c */
extern TimestampTz (*settler_extra_work)(void);

extern void settler_request(TimestampTz due);
extern TimestampTz settler_work(void);

/* utility.c */
extern void utility_hook_install(void);

#endif
