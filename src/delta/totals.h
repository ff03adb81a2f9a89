/*
 * totals.h
 *		Aggregates that move by arithmetic.
 *
 * For each group we keep its *parts*: counts, exact sums and extremes, from which
 * the aggregates follow.  They are only a cache, which belongs to a reader and
 * is good for its latest position.
 */
#ifndef REPL_DELTA_TOTALS_H
#define REPL_DELTA_TOTALS_H

#include "access/genam.h"
#include "catalog/indexing.h"
#include "utils/array.h"
#include "utils/typcache.h"

#include "change/codec.h"
#include "delta/tree.h"

typedef struct Totals
{
	int ngroups;	/* the columns that come before the parts */
	int width;		/* with the parts, of which the first is count(*) */
	Query *query;	/* gives these from the operator's input */
	TupleDesc desc; /* and a weight */
	Codec *codecs;
	TypeCacheEntry **group_types;
	List *parts;
	int *forms; /* for each of those columns, the part that tells how its values look */
	bool has_extremes;
	List *finishers; /* one for each aggregate of the operator */
} Totals;

/* One group's columns and parts. */
typedef struct GroupParts
{
	Datum *values;
	bool *nulls;

	/* Of the rows taken away from it. */
	NullableDatum *lost_extremes;
	bool lost_infinity;
	bool lost_rows;
} GroupParts;

/* arithmetic.c */
extern Totals *totals_of_op(const Op *op);
extern GroupParts group_create(const Totals *totals, const Datum *values, const bool *nulls);
extern int64 group_rows(const Totals *totals, const GroupParts *group);
extern void group_add(const Totals *totals, GroupParts *group, const Datum *values,
					  const bool *nulls, int64 weight);
extern bool group_is_known(const Totals *totals, const GroupParts *group);
extern void group_finish(const Totals *totals, const GroupParts *group, Datum *values, bool *nulls);

/* scales.c */
extern ArrayType *scales_add(ArrayType *counts, ArrayType *more, int64 weight);
extern int scales_greatest(ArrayType *counts);

/* shelf.c */
typedef struct Shelf
{
	const Totals *totals;
	int32 reader;
	int32 op;
	MemoryContext context;
	Relation rel;
	Relation index;
	CatalogIndexState indexes;
	Snapshot snapshot;
	SysScanDesc scan;
	ItemPointerData found; /* by the latest search */
	int64 hash;
} Shelf;

extern Shelf shelf_open(int32 reader, const Op *op, Snapshot snapshot);
extern bool groups_are_same(const Totals *totals, const GroupParts *group, const Datum *values,
							const bool *nulls);
extern bool shelf_find(Shelf *shelf, GroupParts *group);
extern void shelf_put(Shelf *shelf, const GroupParts *group);
extern void shelf_add(Shelf *shelf, const GroupParts *group);
extern bool shelf_next(Shelf *shelf, GroupParts *group);
extern void shelf_close(Shelf *shelf);
extern void shelves_clear(int32 reader);

#endif
