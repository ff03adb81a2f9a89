/*
 * settler.c
 *		The worker that settles a database's in-doubt transactions.
 *
 * With the launcher it serves QUEUE_RECOVERY.  Without, backends start one themselves.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/lock.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "job/queue.h"
#include "job/run.h"
#include "link/recovery.h"

/* One partner, or whoever holds a lock, must not keep the others in doubt. */
#define STEP_MILLISECONDS 30000

/* Advisory locks outlast an error and go with the process.  SQL and jobs use other spaces. */
#define SETTLER_LOCK_SPACE 29790

PGDLLEXPORT void repl_settler_main(Datum database);

/* Run in a transaction after each round; returns when it is next due. */
TimestampTz (*settler_extra_work)(void) = NULL;

typedef struct Round
{
	bool has_extension;
	List *partners;
	TimestampTz due;
} Round;

/* Whatever the database's settings are. */
static void
begin_step(void)
{
	XactReadOnly = false;
	XactIsoLevel = XACT_READ_COMMITTED;
	(void) set_config_option("lock_timeout", "1s", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL,
							 true, 0, false);
	PushActiveSnapshot(GetTransactionSnapshot());
}

static void
list_partners(void *argument)
{
	Round *round = argument;

	begin_step();
	round->has_extension = OidIsValid(catalog_find_relation("partner_data"));
	if (round->has_extension)
		round->partners = recovery_partners();
	PopActiveSnapshot();
}

/* When a commit last lost a link, or the server last started. */
static TimestampTz
doubtful_until(void)
{
	TimestampTz time = DT_NOEND;

	if (scheduler)
	{
		LWLockAcquire(scheduler->lock, LW_SHARED);
		time = scheduler->doubtful_until;
		LWLockRelease(scheduler->lock);
	}
	return time;
}

/* The first partner, or the extra work after the last. */
static void
take_step(void *argument)
{
	Round *round = argument;
	TimestampTz due;

	begin_step();
	enable_timeout_after(STATEMENT_TIMEOUT, STEP_MILLISECONDS);
	due = round->partners ? recovery_visit(linitial(round->partners), doubtful_until())
						  : settler_extra_work();
	disable_timeout(STATEMENT_TIMEOUT, false);
	round->due = Min(round->due, due);
	PopActiveSnapshot();
}

/* Does one round, and returns when the next is due. */
TimestampTz
settler_work(void)
{
	Round round = {.due = DT_NOEND};
	bool failed = attempt(list_partners, &round) != NULL;

	for (; round.partners; round.partners = list_delete_first(round.partners))
		failed |= attempt(take_step, &round) != NULL;
	if (round.has_extension && settler_extra_work)
		failed |= attempt(take_step, &round) != NULL;
	return failed ? Min(round.due, GetCurrentTimestamp() + RECOVERY_PERIOD) : round.due;
}

/* One of two locks of the session's: on being the next to work, and on working. */
static LOCKTAG
settler_lock(bool working)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, working, SETTLER_LOCK_SPACE);
	return tag;
}

/* Leaves if another is waiting for its turn, or when nothing is due soon. */
void
repl_settler_main(Datum database)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "repl recovery", ALLOCSET_DEFAULT_SIZES);
	TimestampTz due = GetCurrentTimestamp();
	LOCKTAG next;
	LOCKTAG working;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database), InvalidOid, 0);
	next = settler_lock(false);
	working = settler_lock(true);
	while (due <= GetCurrentTimestamp() + RECOVERY_PERIOD &&
		   LockAcquire(&next, ExclusiveLock, true, true) != LOCKACQUIRE_NOT_AVAIL)
	{
		while (GetCurrentTimestamp() < due)
			wait_until(due);
		(void) LockAcquire(&working, ExclusiveLock, true, false);
		(void) LockRelease(&next, ExclusiveLock, true);
		MemoryContextSwitchTo(context);
		MemoryContextReset(context);
		due = settler_work();
		(void) LockRelease(&working, ExclusiveLock, true);
	}
}

/* See request_recovery. */
void
settler_request(TimestampTz due)
{
	BackgroundWorker worker;

	if (scheduler && due <= GetCurrentTimestamp())
	{
		LWLockAcquire(scheduler->lock, LW_EXCLUSIVE);
		scheduler->doubtful_until = Max(scheduler->doubtful_until, due);
		LWLockRelease(scheduler->lock);
	}
	if (scheduler && due != DT_NOEND)
		queue_announce((QueueKey){MyDatabaseId, QUEUE_RECOVERY}, due);
	if (scheduler || RecoveryInProgress() ||
		(due == DT_NOEND &&
		 (IsInParallelMode() || !catalog_row("SELECT FROM repl.partner_data LIMIT 1", ""))))
		return;
	worker = describe_worker(SETTLER_NAME, "repl_settler_main");
	worker.bgw_main_arg = ObjectIdGetDatum(MyDatabaseId);
	(void) RegisterDynamicBackgroundWorker(&worker, NULL);
}
