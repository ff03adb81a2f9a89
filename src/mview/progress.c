/*
 * progress.c
 *		Showing other sessions how far a refresh has come.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/identity.h"
#include "mview/progress.h"

PG_FUNCTION_INFO_V1(repl_running_refreshes);

/* One for each backend. */
typedef struct Progress
{
	slock_t lock;
	Oid mview; /* InvalidOid if it is not refreshing */
	Oid database;
	Oid owner;
	int pid;
	Phase phase;
	int64 rows;
	TimestampTz started;
} Progress;

static const char *const phase_names[] = {"asking the master", "comparing", "applying", "indexing",
										  "checking"};

static Progress *all_progress;

static Size
progress_size(void)
{
	return mul_size(MaxBackends, sizeof(Progress));
}

static void
initialize_progress(void)
{
	for (int i = 0; i < MaxBackends; i++)
		SpinLockInit(&all_progress[i].lock);
}

const SharedArea progress_area = {"repl progress", progress_size, (void **) &all_progress,
								  initialize_progress};

static void
end_at_exit(int code, Datum unused)
{
	progress_end();
}

/* The count of rows starts anew with each view. */
void
progress_report(Oid mview, Phase phase)
{
	static bool cleans_up;
	Progress *own = all_progress ? &all_progress[own_backend_number()] : NULL;
	Oid owner = relation_owner(mview);
	TimestampTz now = GetCurrentTimestamp();

	if (own == NULL)
		return;
	if (!cleans_up)
		on_shmem_exit(end_at_exit, 0);
	cleans_up = true;
	SpinLockAcquire(&own->lock);
	if (own->mview != mview)
	{
		own->rows = 0;
		own->started = now;
	}
	own->mview = mview;
	own->database = MyDatabaseId;
	own->owner = owner;
	own->pid = MyProcPid;
	own->phase = phase;
	SpinLockRelease(&own->lock);
}

void
progress_add_rows(int64 rows)
{
	Progress *own = all_progress ? &all_progress[own_backend_number()] : NULL;

	if (own == NULL)
		return;
	SpinLockAcquire(&own->lock);
	own->rows += rows;
	SpinLockRelease(&own->lock);
}

void
progress_end(void)
{
	if (all_progress)
		all_progress[own_backend_number()].mview = InvalidOid;
}

Datum
repl_running_refreshes(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; all_progress && i < MaxBackends; i++)
	{
		Progress copy;

		SpinLockAcquire(&all_progress[i].lock);
		copy = all_progress[i];
		SpinLockRelease(&all_progress[i].lock);
		if (OidIsValid(copy.mview) && copy.database == MyDatabaseId && may_monitor(copy.owner))
			tuplestore_putvalues(set->setResult, set->setDesc,
								 (Datum[]){Int32GetDatum(copy.pid), ObjectIdGetDatum(copy.mview),
										   CStringGetTextDatum(phase_names[copy.phase]),
										   Int64GetDatum(copy.rows),
										   TimestampTzGetDatum(copy.started)},
								 (bool[5]){false});
	}
	return (Datum) 0;
}
