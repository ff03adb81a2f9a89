/*
 * target.h
 *		A table that encoded rows are compared with or written to.
 */
#ifndef REPL_APPLY_TARGET_H
#define REPL_APPLY_TARGET_H

#include "access/attmap.h"
#include "executor/tuptable.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

#include "change/codec.h"
#include "change/layout.h"

/* The table itself, or one of its partitions that hold rows. */
typedef struct Leaf
{
	Relation rel;
	AttrMap *from_root; /* both NULL if the columns are numbered alike */
	AttrMap *to_root;
	TupleTableSlot *found; /* the row last read */
} Leaf;

typedef struct RowAddress
{
	int32 leaf;
	ItemPointerData tid;
} RowAddress;

typedef struct Target
{
	Relation root;
	int width;			 /* of the rows' images */
	AttrNumber *attnums; /* where in the root each field goes */
	Codec *codecs;
	RowKey key;
	int nleaves;
	Leaf *leaves;			  /* by OID */
	Snapshot snapshot;		  /* the rows as they were before any of our writes */
	TupleTableSlot *root_row; /* for target_found_row */
} Target;

/* The fields that identify a row are the key's or, without a key, all. */
static inline int
target_identity_width(const Target *target)
{
	return target->key.count > 0 ? target->key.count : target->width;
}

static inline int
target_identity_field(const Target *target, int number)
{
	return target->key.count > 0 ? target->key.columns[number] : number;
}

extern Target *target_open(Oid relid, LOCKMODE lockmode, const Layout *layout,
						   const List *column_names, const RowKey *key, Snapshot snapshot);
extern void target_close(Target *target);
extern int target_leaf_number(const Target *target, Oid relid);
extern int target_field_number(const Target *target, AttrNumber attnum);
extern Bitmapset *target_identity_columns(const Target *target, const Leaf *leaf);
extern TupleTableSlot *target_found_row(Target *target, const Leaf *leaf);
extern void target_encode(Target *target, StringInfo out, TupleTableSlot *root_row);
extern void target_decode(Target *target, const Field *image, TupleTableSlot *root_row);
extern int64 target_count_rows(Target *target, int64 limit);

#endif
