/*
 * version.h
 *		The versions of rows, for tables in which the latest change wins.
 */
#ifndef REPL_LOG_VERSION_H
#define REPL_LOG_VERSION_H

#include "access/genam.h"
#include "storage/lockdefs.h"

#include "change/bytes.h"

typedef struct Version
{
	int64 stamp;   /* microseconds, or just past the version before; 0 for none */
	int32 slot;	   /* of the site that made it */
	int64 history; /* these two name that site's transaction */
	uint64 xid;
} Version;

typedef struct Versions Versions;

static inline bool
version_precedes(Version a, Version b)
{
	return a.stamp != b.stamp ? a.stamp < b.stamp : a.slot < b.slot;
}

/* A key is the fields of the primary key. */
extern Versions *versions_open(int32 member);
extern Version version_latest(Versions *versions, ByteReader key);
extern bool version_is_later_than(const Versions *versions, Snapshot snapshot);
extern void version_add(Versions *versions, ByteReader key, Version version);
extern Version version_of_own_change(Versions *versions, ByteReader key, int32 slot,
									 int64 earliest);
extern void version_lock_absent(const Versions *versions, ByteReader key, LOCKMODE mode);
extern void versions_close(Versions *versions);
extern void versions_purge(int32 log);

#endif
