/*
 * conflict.h
 *		Resolving one conflict, and keeping the record of it.
 */
#ifndef REPL_DEFER_CONFLICT_H
#define REPL_DEFER_CONFLICT_H

#include "defer/replica.h"

/* An image is NULL for no row.  Fields that are absent are not known. */
typedef struct Conflict
{
	const Replica *replica;
	ConflictKind kind;
	uint64 xid; /* at the origin */
	const Field *old_row;
	const Field *new_row;
	const Field *current;

	/* The outcome. */
	ResolutionMethod method;
	Field *kept;
} Conflict;

/* A row that has the same values in a unique index as the incoming one, if any does. */
typedef struct Rival
{
	const RowKey *key;
	Field *kept; /* a change to that row */
	bool changed;
} Rival;

/* resolve.c */
extern Field *copy_image(const Replica *replica, const Field *image);
extern bool images_agree(const Field *a, const Field *b, const Bitmapset *columns);
extern void take_columns(Field *to, const Field *from, const Bitmapset *columns);
extern bool resolve_update(Conflict *conflict, const ColumnGroup *group);
extern bool resolve_deletion(Conflict *conflict);
extern bool resolve_by_function(Conflict *conflict, Rule *rule);

/* unique.c */
extern Field *find_rival(const Replica *replica, Access access, const Field *row, bool any);
extern bool resolve_uniqueness(Conflict *conflict, Rival *rival);
extern void write_now(const Replica *replica, const Field *old_row, const Field *new_row);

/* conflict.c */
extern void conflict_write(RecordWriter *out, const Conflict *conflict);
extern void conflicts_store(RecordWriter *conflicts, const char *origin);

#endif
