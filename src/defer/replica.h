/*
 * replica.h
 *		A member, as other sites' changes are applied to it.
 */
#ifndef REPL_DEFER_REPLICA_H
#define REPL_DEFER_REPLICA_H

#include "nodes/parsenodes.h"

#include "apply/writer.h"
#include "base/identity.h"
#include "change/record.h"
#include "defer/policy.h"
#include "defer/rule.h"

typedef struct Replica
{
	Member member;
	Oid owner;
	const char *label;
	Oid receiver;
	AclMode allowed; /* to it */
	Layout *layout;
	RowKey key;
	Codec *codecs;
	ByteReader heading; /* of its own layout */
	Rules rules;
	List *unique_keys;	   /* RowKey, of the other unique indexes on plain columns */
	List *deferrable_keys; /* those of them that a transaction may break on its way */
	Checks *index_checks;
	Checks *foreign_keys;
	const char *origin; /* of the changes */
	int32 origin_slot;

	/* The edits of an updatable view are recorded as if they had been made here. */
	bool takes_edits;
	bool passes_them_on;
	bool has_policies;			/* for the receiver */
	AclMode *column_privileges; /* of the receiver, if it lacks any; else NULL */

	/* The batch at hand; see batch.c. */
	struct rows_hash *rows;
	StringInfoData row_order;
	bool has_moves;
	Change change;
	Field *new_row;
	struct Versions *versions;
} Replica;

/* A table that is open for writing, as its owner. */
typedef struct Access
{
	SavedIdentity saved;
	Target *target;
	Writer *writer;
	Policies *policies; /* or NULL */
} Access;

extern Replica *replica_open(const Member *member, const char *origin, bool takes_edits);
extern SavedIdentity replica_assume_owner(const Replica *replica);
extern Replica *replica_of(Heading *heading, const char *origin, List **open, uint64 binder,
						   MemoryContext context);
extern ByteReader replica_translate(const Heading *heading, ByteReader body);
extern void replica_require_privilege(const Replica *replica, ChangeKind kind);
extern Access replica_access(const Replica *replica, const RowKey *key, Snapshot snapshot);
extern void replica_release(Access access);
extern Field replica_encode(const Replica *replica, int column, Datum value, bool isnull);
extern void replica_check(Replica *replica);

#endif
