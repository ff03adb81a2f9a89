/*
 * wakeup.c
 *		Learning at once that a log has changes.
 *
 * A listener arms itself, looks at its logs, and sleeps.  A writer that has
 * committed disarms and wakes its database's listeners.  It takes no lock, and
 * while nobody is armed it only reads one word.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "log/position.h"
#include "log/storage.h"
#include "log/wakeup.h"

/* Without shared memory nobody wakes us; with it, we look again in case. */
#define POLL_MILLISECONDS 10
#define RECHECK_MILLISECONDS 1000

/* After a wake-up for another table, so that a busy database does not keep us spinning. */
#define REST_MICROSECONDS 1000

#define LONGEST_WAIT_MILLISECONDS 60000

PG_FUNCTION_INFO_V1(repl_wait_for_changes);

typedef struct Listeners
{
	pg_atomic_uint32 armed;
	pg_atomic_uint32 databases[FLEXIBLE_ARRAY_MEMBER]; /* for each backend; 0 unless armed */
} Listeners;

static Listeners *listeners;

static Size
listeners_size(void)
{
	return add_size(offsetof(Listeners, databases),
					mul_size(MaxBackends, sizeof(pg_atomic_uint32)));
}

static void
initialize_listeners(void)
{
	pg_atomic_init_u32(&listeners->armed, 0);
	for (int i = 0; i < MaxBackends; i++)
		pg_atomic_init_u32(&listeners->databases[i], InvalidOid);
}

const SharedArea wakeup_area = {"repl listeners", listeners_size, (void **) &listeners,
								initialize_listeners};

/*
 * The next commit to any log of this database sets our latch.  Returns how many
 * milliseconds the caller may sleep on it.  A listener that leaves stays armed,
 * which costs somebody one needless wake-up.
 */
long
wakeup_arm(void)
{
	if (listeners == NULL)
		return POLL_MILLISECONDS;
	pg_atomic_fetch_add_u32(&listeners->armed, 1);
	if (pg_atomic_exchange_u32(&listeners->databases[own_backend_number()], MyDatabaseId) !=
		InvalidOid)
		pg_atomic_fetch_sub_u32(&listeners->armed, 1);
	return RECHECK_MILLISECONDS;
}

/* Once our commit is visible. */
void
wakeup_send(void)
{
	pg_memory_barrier();
	for (int i = 0; listeners && i < MaxBackends && pg_atomic_read_u32(&listeners->armed) > 0; i++)
	{
		uint32 database = MyDatabaseId;

		if (pg_atomic_read_u32(&listeners->databases[i]) == database &&
			pg_atomic_compare_exchange_u32(&listeners->databases[i], &database, InvalidOid))
		{
			pg_atomic_fetch_sub_u32(&listeners->armed, 1);
			SetLatch(&ProcGlobal->allProcs[i].procLatch);
		}
	}
}

static bool
note_change(const LogRow *row, void *behind)
{
	*(bool *) behind = true;
	return false;
}

/* Also if it is unknown, or was not issued to "owner". */
bool
position_is_behind(const pg_uuid_t *token, Oid owner)
{
	List *rows = catalog_query("SELECT n.log, " POSITION_COLUMNS " FROM repl.position_data p"
							   " JOIN repl.reader_data r ON r.id = p.reader"
							   " JOIN repl.reader_log_data n ON n.reader = p.reader"
							   " WHERE p.token = $1 AND r.owner = $2",
							   "uo", token, owner);
	bool behind = rows == NIL;
	ListCell *cell;

	PushActiveSnapshot(GetLatestSnapshot());
	foreach(cell, rows)
	{
		CatalogRow row = lfirst(cell);
		Log log;

		if (log_by_id(DatumGetInt32(row[0].value), &log))
			log_scan(&log, list_make1(position_from_row(&row[1])), GetActiveSnapshot(), note_change,
					 &behind);
	}
	PopActiveSnapshot();
	return behind;
}

static bool
return_those_behind(ArrayType *positions, ReturnSetInfo *set)
{
	MemoryContext look =
		AllocSetContextCreate(CurrentMemoryContext, "repl look", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(look);
	ArrayIterator tokens = array_create_iterator(positions, 0, NULL);
	NullableDatum token;

	while (array_iterate(tokens, &token.value, &token.isnull))
		if (!token.isnull && position_is_behind(DatumGetUUIDP(token.value), GetUserId()))
			tuplestore_putvalues(set->setResult, set->setDesc, &token.value, &token.isnull);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(look);
	return tuplestore_tuple_count(set->setResult) > 0;
}

/* Returns the positions that are behind, as soon as any is; or none when the time is up. */
Datum
repl_wait_for_changes(PG_FUNCTION_ARGS)
{
	TimestampTz until = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(), (int64) Min(PG_GETARG_INT32(1), LONGEST_WAIT_MILLISECONDS));

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	for (int looks = 0;; looks++)
	{
		long sleep;
		long left;

		if (looks > 1)
			pg_usleep(REST_MICROSECONDS);
		sleep = wakeup_arm();
		left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), until);
		if (return_those_behind(PG_GETARG_ARRAYTYPE_P(0), (ReturnSetInfo *) fcinfo->resultinfo) ||
			left == 0)
			return (Datum) 0;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, Min(sleep, left),
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}
