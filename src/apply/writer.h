/*
 * writer.h
 *		The one way in which replicated rows reach a table.
 *
 * Changes must be net: each refers to the table as it was before any of them.
 * The caller runs as the table's owner.  Meeting another writer is a serialization failure.
 */
#ifndef REPL_APPLY_WRITER_H
#define REPL_APPLY_WRITER_H

#include "apply/store.h"

typedef struct WriteCounts
{
	int64 inserted;
	int64 updated;
	int64 deleted;
} WriteCounts;

typedef struct Writer Writer;

extern Writer *writer_begin(Target *target, WriteOptions options);
extern bool writer_can_insert_in_parallel_mode(Writer *writer);
extern void writer_apply(Writer *writer, const Change *change, int64 count);
extern TupleTableSlot *writer_find(Writer *writer, const Field *key_image, bool lock,
								   RowAddress *address);
extern TupleTableSlot *writer_find_next(Writer *writer, bool lock, RowAddress *address);
extern void writer_replace(Writer *writer, const RowAddress *address, const Field *new_row);
extern WriteCounts writer_end(Writer *writer);

#endif
