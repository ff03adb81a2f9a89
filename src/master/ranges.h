/*
 * ranges.h
 *		Finding the rows in which a table differs from its copy at another site.
 */
#ifndef REPL_MASTER_RANGES_H
#define REPL_MASTER_RANGES_H

#include "utils/snapshot.h"

#include "change/change.h"
#include "change/layout.h"

/* No scan makes more sums than this. */
#define MAX_RANGES (1 << 20)

/* A range is the rows whose keys' hashes start with the same bits. */
typedef struct RangeSet
{
	Layout *layout; /* in which equal rows have equal images at every site */
	RowKey key;
	int bits;
	int count;
	uint64 *prefixes; /* sorted */
} RangeSet;

typedef struct RangeSum
{
	uint64 rows;
	uint64 checksum;
} RangeSum;

typedef void (*ImageVisitor)(ByteReader image, void *argument);

/* Either is NULL if the row is not there. */
typedef void (*RowPairVisitor)(const Field *here, const Field *there, void *argument);

/* ranges.c */
extern RangeSet ranges_of_table(Oid relid);
extern bytea *ranges_request(const RangeSet *ranges, int split);
extern RangeSum *ranges_sum(Oid relid, const RangeSet *ranges, int split, Snapshot snapshot);
extern void ranges_read(Oid relid, const RangeSet *ranges, Snapshot snapshot, ImageVisitor visit,
						void *argument);

/* differ.c */
extern void visit_differences(Oid relid, RangeSet ranges, const char *link, Snapshot snapshot,
							  RowPairVisitor visit, void *argument);

#endif
