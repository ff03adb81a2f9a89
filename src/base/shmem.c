/*
 * shmem.c
 *		Shared memory, which exists only if the library is preloaded.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/memutils.h"

#include "base/shmem.h"

static List *areas;
static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static void
request_areas(void)
{
	ListCell *cell;

	if (next_request_hook)
		next_request_hook();
	foreach(cell, areas)
	{
		RequestAddinShmemSpace(((SharedArea *) lfirst(cell))->size());
		RequestNamedLWLockTranche(((SharedArea *) lfirst(cell))->name, 1);
	}
}

static void
attach_areas(void)
{
	ListCell *cell;

	if (next_startup_hook)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	foreach(cell, areas)
	{
		SharedArea *area = lfirst(cell);
		bool found;

		*area->address = ShmemInitStruct(area->name, area->size(), &found);
		if (found)
			continue;
		memset(*area->address, 0, area->size());
		if (area->initialize)
			area->initialize();
	}
	LWLockRelease(AddinShmemInitLock);
}

/* While the library is being preloaded. */
void
shared_area_register(const SharedArea *area)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (areas == NIL)
	{
		next_request_hook = shmem_request_hook;
		shmem_request_hook = request_areas;
		next_startup_hook = shmem_startup_hook;
		shmem_startup_hook = attach_areas;
	}
	areas = lappend(areas, unconstify(SharedArea *, area));
	MemoryContextSwitchTo(caller);
}

LWLock *
shared_area_lock(const SharedArea *area)
{
	return &GetNamedLWLockTranche(area->name)->lock;
}

/* Below MaxBackends. */
int
own_backend_number(void)
{
	return (int) (MyProc - ProcGlobal->allProcs);
}
