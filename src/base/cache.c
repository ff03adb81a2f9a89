/*
 * cache.c
 *		What a backend remembers until some relations, or functions or roles, change.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/cache.h"

static List *caches;
static uint64 invalidations;

/* With InvalidOid, all entries. */
static void
invalidate_relation(Datum unused, Oid relid)
{
	ListCell *cache;
	ListCell *cell;

	invalidations++;
	foreach(cache, caches)
		foreach(cell, ((Cache *) lfirst(cache))->entries)
		{
			CacheEntry *entry = lfirst(cell);

			if (entry->valid && (!OidIsValid(relid) || list_member_oid(entry->relations, relid)))
				entry->valid = false;
		}
}

static void
invalidate_all(Datum unused, int catalog, uint32 hash)
{
	invalidate_relation(unused, InvalidOid);
}

static void
register_callbacks(void)
{
	static const int catalogs[] = {PROCOID,		   OPEROID, AMOPOPID,	  ENUMOID,
								   AUTHMEMROLEMEM, AUTHOID, NAMESPACEOID, DATABASEOID};
	static bool registered;

	if (registered)
		return;
	CacheRegisterRelcacheCallback(invalidate_relation, 0);
	for (int i = 0; i < (int) lengthof(catalogs); i++)
		CacheRegisterSyscacheCallback(catalogs[i], invalidate_all, 0);
	registered = true;
}

static bool
entry_is(const CacheEntry *entry, const char *name, Oid oid)
{
	return entry->oid == oid && strcmp(entry->name, name) == 0;
}

/* NULL unless there is a valid one. */
CacheEntry *
cache_find(const Cache *cache, const char *name, Oid oid)
{
	ListCell *cell;

	foreach(cell, cache->entries)
		if (((CacheEntry *) lfirst(cell))->valid && entry_is(lfirst(cell), name, oid))
			return lfirst(cell);
	return NULL;
}

CacheEntry *
cache_begin(const char *name, Oid oid)
{
	MemoryContext context = AllocSetContextCreate(TopTransactionContext, "repl cache entry",
												  ALLOCSET_START_SMALL_SIZES);
	CacheEntry *entry = MemoryContextAlloc(context, sizeof(CacheEntry));

	register_callbacks();
	*entry = (CacheEntry){context, MemoryContextStrdup(context, name), oid,
						  .invalidations = invalidations};
	return entry;
}

/* One that is not valid, or during whose making anything changed, lasts for the transaction. */
void
cache_keep(Cache *cache, CacheEntry *entry)
{
	MemoryContext caller = MemoryContextSwitchTo(CacheMemoryContext);
	ListCell *cell;

	caches = list_append_unique_ptr(caches, cache);
	foreach(cell, cache->entries)
	{
		CacheEntry *old = lfirst(cell);

		if (old->valid && !entry_is(old, entry->name, entry->oid) &&
			list_length(cache->entries) < cache->capacity)
			continue;
		old->valid = false;
		MemoryContextSetParent(old->context, TopTransactionContext);
		cache->entries = foreach_delete_current(cache->entries, cell);
	}
	entry->valid &= entry->invalidations == invalidations;
	if (entry->valid)
	{
		cache->entries = lappend(cache->entries, entry);
		MemoryContextSetParent(entry->context, CacheMemoryContext);
	}
	MemoryContextSwitchTo(caller);
}
