/*
 * triggers.h
 *		The triggers that we keep on a user's table and all its partitions.
 *
 * An object with ID N has a row trigger named <prefix>N, which the server
 * clones to partitions, and a statement trigger <prefix>N_stmt, which we do.
 * Both fire whatever the replication role.
 */
#ifndef REPL_TRIGGERS_H
#define REPL_TRIGGERS_H

#include "nodes/pg_list.h"
#include "storage/lockdefs.h"

typedef struct TriggerFamily
{
	const char *prefix;
	const char *function;
	const char *row_timing;
	const char *root_statement; /* timing and events */
	const char *partition_statement;
} TriggerFamily;

extern void triggers_install(const TriggerFamily *family, int32 id, Oid root);
extern void triggers_extend(const TriggerFamily *family, int32 id, Oid partition);
extern void triggers_promote(const TriggerFamily *family, int32 id, Oid relid);
extern void triggers_remove(const TriggerFamily *family, int32 id, Oid relid);
extern bool triggers_intact(const TriggerFamily *family, int32 id, Oid root);
extern List *triggers_ids_on(const TriggerFamily *family, Oid relid);
extern int32 triggers_id_from_name(const TriggerFamily *family, const char *name);

extern List *partition_tree(Oid relid, LOCKMODE lockmode);
extern bool table_is_within(Oid relid, Oid root);
extern bool partition_tree_is_empty(Oid relid);

#endif
