/*
 * cache.h
 *		What a backend remembers until some relations, or functions or roles, change.
 *
 * An entry's memory lasts at least until the end of the transaction that last found it.
 */
#ifndef REPL_CACHE_H
#define REPL_CACHE_H

#include "nodes/pg_list.h"

typedef struct CacheEntry
{
	MemoryContext context;
	const char *name;
	Oid oid;
	void *value;
	List *relations;
	bool valid;
	uint64 invalidations; /* before it was begun */
} CacheEntry;

typedef struct Cache
{
	int capacity;
	List *entries;
} Cache;

extern CacheEntry *cache_find(const Cache *cache, const char *name, Oid oid);

/* Fill in the value, the relations and whether it is valid, in its context; then keep it. */
extern CacheEntry *cache_begin(const char *name, Oid oid);
extern void cache_keep(Cache *cache, CacheEntry *entry);

#endif
