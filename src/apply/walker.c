/*
 * walker.c
 *		Finding ascending keys that lie close together by stepping along their B-tree.
 *
 * A search from the root costs as much as some twenty steps.  So the walk starts once many
 * searches in a row have ended on one leaf, and stops when a key is far off.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "apply/walker.h"
#include "base/compat.h"

#define SEARCHES_ON_ONE_LEAF 24
#define MOST_STEPS 100

struct Walker
{
	IndexScanDesc descending;
	BlockNumber leaf; /* of its last search */
	int searches;	  /* in a row that have ended there */

	IndexScanDesc scan;
	ScanKeyData from;
	FmgrInfo *compare;
	bool walking;
	bool at_entry; /* else past the last */
	bool fetched;  /* the present entry's row has been */
	Datum key;	   /* the latest sought, while walking; our own copy */
	int16 key_length;
	bool key_by_value;
};

Walker *
walker_begin(IndexScanDesc descending)
{
	Relation index = descending->indexRelation;
	Oid type = index->rd_opcintype[0];
	Walker *walker;

	/* Some operator classes store another type than they compare. */
	if ((index->rd_indoption[0] & INDOPTION_DESC) || type == NAMEOID)
		return NULL;
	walker = palloc0(sizeof(Walker));
	walker->descending = descending;
	walker->compare = index_getprocinfo(index, 1, BTORDER_PROC);
	walker->key_length = TupleDescAttr(RelationGetDescr(index), 0)->attlen;
	walker->key_by_value = TupleDescAttr(RelationGetDescr(index), 0)->attbyval;
	return walker;
}

void
walker_observe(Walker *walker)
{
	BlockNumber leaf = ((BTScanOpaque) walker->descending->opaque)->currPos.currPage;

	walker->searches =
		leaf == walker->leaf && leaf != InvalidBlockNumber ? walker->searches + 1 : 0;
	walker->leaf = leaf;
}

static int
compare_to_key(const Walker *walker, Datum value)
{
	return DatumGetInt32(FunctionCall2Coll(walker->compare,
										   walker->descending->indexRelation->rd_indcollation[0],
										   value, walker->key));
}

/* Positive past the last entry; the scan's condition leaves nulls out. */
static int
compare_entry(const Walker *walker)
{
	if (!walker->at_entry)
		return 1;
	return compare_to_key(
		walker, index_getattr(walker->scan->xs_itup, 1, walker->scan->xs_itupdesc, &(bool){0}));
}

static void
step(Walker *walker)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(walker));

	walker->at_entry = index_getnext_tid(walker->scan, ForwardScanDirection) != NULL;
	walker->fetched = false;
	MemoryContextSwitchTo(caller);
}

static Datum
copy_key(Walker *walker, Datum key)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(walker));
	Datum copy = datumCopy(key, walker->key_by_value, walker->key_length);

	MemoryContextSwitchTo(caller);
	return copy;
}

static void
free_key(const Walker *walker, Datum key)
{
	if (!walker->key_by_value && key != (Datum) 0)
		pfree(DatumGetPointer(key));
}

static void
start_walking(Walker *walker)
{
	IndexScanDesc other = walker->descending;
	Relation index = other->indexRelation;
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(walker));

	if (walker->scan == NULL)
	{
		Oid type = index->rd_opcintype[0];

		walker->scan = index_beginscan(other->heapRelation, index, other->xs_snapshot, NULL, 1, 0);
		walker->scan->xs_want_itup = true;
		ScanKeyEntryInitialize(&walker->from, 0, 1, BTGreaterEqualStrategyNumber, InvalidOid,
							   index->rd_indcollation[0],
							   get_opcode(get_opfamily_member(index->rd_opfamily[0], type, type,
															  BTGreaterEqualStrategyNumber)),
							   (Datum) 0);
	}
	free_key(walker, walker->from.sk_argument);
	walker->from.sk_argument = copy_key(walker, walker->key);
	index_rescan(walker->scan, &walker->from, 1, NULL, 0);
	MemoryContextSwitchTo(caller);
	walker->walking = true;
	step(walker);
}

bool
walker_seek(Walker *walker, Datum key)
{
	int steps = 0;

	if (walker->walking && compare_to_key(walker, key) <= 0)
		walker->walking = false;
	if (!walker->walking && walker->searches < SEARCHES_ON_ONE_LEAF)
		return false;
	walker->searches = 0;
	free_key(walker, walker->key);
	walker->key = copy_key(walker, key);
	if (!walker->walking)
		start_walking(walker);
	while (walker->walking && compare_entry(walker) < 0)
	{
		step(walker);
		walker->walking = ++steps < MOST_STEPS;
	}
	return walker->walking;
}

/* The next visible row with the key that was sought. */
bool
walker_next(Walker *walker, TupleTableSlot *row)
{
	for (;;)
	{
		if (walker->fetched)
			step(walker);
		if (compare_entry(walker) != 0)
			return false;
		walker->fetched = true;
		if (index_fetch_heap(walker->scan, row))
			return true;
	}
}

void
walker_end(Walker *walker)
{
	if (walker->scan)
		index_endscan(walker->scan);
}
