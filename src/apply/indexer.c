/*
 * indexer.c
 *		Makes the index entries for one leaf's new rows.
 *
 * Unique and exclusion indexes take any row at first, so that rows can swap
 * values; those that met a conflict are checked again at the end.
 *
 * A B-tree whose entries come in no order gets them sorted, at the end, so that
 * each of its pages is visited once.  Other indexes are left to the executor.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "utils/datum.h"

#include "apply/indexer.h"
#include "apply/locator.h"
#include "base/compat.h"

/* How many entries go in directly, while we see whether they ascend. */
#define SAMPLED_ENTRIES 1000
#define LEAST_SORT_KILOBYTES 256

typedef struct Btree
{
	Relation index;
	IndexInfo *info;
	ExprState *predicate;
	bool on_key;
	int sampled;
	int descents;
	NullableDatum previous; /* the first column of the last entry sampled */
	Tuplesortstate *sort;
} Btree;

struct Indexer
{
	ResultRelInfo *leaf;
	EState *estate;
	Checks *checks;
	List *btrees;
	int sort_kilobytes;
	int64 updates;
};

Indexer *
indexer_begin(ResultRelInfo *leaf, EState *estate, Checks *checks, const Bitmapset *key,
			  int kilobytes)
{
	Indexer *indexer = palloc(sizeof(Indexer));

	ExecOpenIndices(leaf, false);
	*indexer = (Indexer){.leaf = leaf,
						 .estate = estate,
						 .checks = checks,
						 .sort_kilobytes = kilobytes / Max(leaf->ri_NumIndices, 1)};
	for (int i = 0; i < leaf->ri_NumIndices; i++)
	{
		Relation index = leaf->ri_IndexRelationDescs[i];
		IndexInfo *info = leaf->ri_IndexRelationInfo[i];
		Btree *btree;

		if (index->rd_rel->relam != BTREE_AM_OID || info->ii_ExclusionOps ||
			!info->ii_ReadyForInserts)
			continue;
		btree = palloc(sizeof(Btree));
		*btree = (Btree){.index = index,
						 .info = info,
						 .predicate = ExecPrepareQual(info->ii_Predicate, estate),
						 .on_key = info->ii_Predicate == NIL &&
								   bms_equal(key, index_leading_columns(index, INDEX_MAX_KEYS)),
						 .previous.isnull = true};
		indexer->btrees = lappend(indexer->btrees, btree);
		info->ii_ReadyForInserts = false; /* for the executor */
	}
	return indexer;
}

static void
check_later(const Indexer *indexer, Oid index, ItemPointer tid)
{
	Oid relid = RelationGetRelid(indexer->leaf->ri_RelationDesc);

	checks_add(indexer->checks, (Check){CHECK_INDEX, index, relid, relid, *tid});
}

static void
sample_order(const Indexer *indexer, Btree *btree, Datum value, bool isnull)
{
	int16 length;
	bool by_value;
	MemoryContext caller;

	if (!isnull && !btree->previous.isnull)
		btree->descents += DatumGetInt32(FunctionCall2Coll(
							   index_getprocinfo(btree->index, 1, BTORDER_PROC),
							   btree->index->rd_indcollation[0], btree->previous.value, value)) > 0;
	length = TupleDescAttr(RelationGetDescr(btree->index), 0)->attlen;
	by_value = TupleDescAttr(RelationGetDescr(btree->index), 0)->attbyval;
	if (!btree->previous.isnull && !by_value)
		pfree(DatumGetPointer(btree->previous.value));

	caller = MemoryContextSwitchTo(indexer->estate->es_query_cxt);
	btree->previous =
		(NullableDatum){isnull ? (Datum) 0 : datumCopy(value, by_value, length), isnull};
	if (++btree->sampled == SAMPLED_ENTRIES && btree->descents > SAMPLED_ENTRIES / 10)
		btree->sort =
			tuplesort_begin_index_btree(indexer->leaf->ri_RelationDesc, btree->index, false, false,
										indexer->sort_kilobytes, NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(caller);
}

/*
 * Calling an entry "unchanged" makes the index look for dead versions before it
 * splits a page, which is in vain once most of those that it finds are our own.
 */
static bool
updates_are_sparse(const Indexer *indexer)
{
	return (double) indexer->updates <
		   SAMPLED_ENTRIES + indexer->leaf->ri_RelationDesc->rd_rel->reltuples / 100;
}

/* Updates come in the key's order, and cannot break its uniqueness. */
static void
add_to_btree(Indexer *indexer, Btree *btree, TupleTableSlot *row, bool updated)
{
	bool same_key = updated && btree->on_key;
	bool needs_check = btree->info->ii_Unique && !same_key;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	FormIndexDatum(btree->info, row, indexer->estate, values, nulls);
	if (btree->sort && !same_key)
	{
		tuplesort_putindextuplevalues(btree->sort, btree->index, &row->tts_tid, values, nulls);
		return;
	}
	if (!index_insert(btree->index, values, nulls, &row->tts_tid, indexer->leaf->ri_RelationDesc,
					  needs_check ? UNIQUE_CHECK_PARTIAL : UNIQUE_CHECK_NO,
					  updated && updates_are_sparse(indexer), btree->info) &&
		needs_check)
		check_later(indexer, RelationGetRelid(btree->index), &row->tts_tid);
	if (btree->sampled < SAMPLED_ENTRIES && !same_key &&
		indexer->sort_kilobytes >= LEAST_SORT_KILOBYTES)
		sample_order(indexer, btree, values[0], nulls[0]);
}

void
indexer_add(Indexer *indexer, TupleTableSlot *row, IndexedRow how)
{
	ExprContext *context = GetPerTupleExprContext(indexer->estate);
	bool updated = how != ROW_INSERTED;
	ListCell *cell;

	context->ecxt_scantuple = row;
	foreach(cell, how == ROW_UPDATED_IN_PAGE ? NIL : indexer->btrees)
		if (ExecQual(((Btree *) lfirst(cell))->predicate, context))
			add_to_btree(indexer, lfirst(cell), row, updated);
	indexer->updates += updated;

	if (list_length(indexer->btrees) < indexer->leaf->ri_NumIndices)
		foreach(cell, ExecInsertIndexTuples(indexer->leaf, row, indexer->estate, updated, true,
											NULL, NIL, how == ROW_UPDATED_IN_PAGE))
			check_later(indexer, lfirst_oid(cell), &row->tts_tid);
}

/* All old rows are gone by now, so a conflict is final. */
static void
insert_sorted(const Indexer *indexer, const Btree *btree)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(indexer->estate));
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
	IndexTuple entry;

	tuplesort_performsort(btree->sort);
	while ((entry = tuplesort_getindextuple(btree->sort, true)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		index_deform_tuple(entry, RelationGetDescr(btree->index), values, nulls);
		(void) index_insert(btree->index, values, nulls, &entry->t_tid,
							indexer->leaf->ri_RelationDesc,
							btree->info->ii_Unique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
							indexer->updates > 0 && updates_are_sparse(indexer), btree->info);
		ResetPerTupleExprContext(indexer->estate);
	}
	MemoryContextSwitchTo(caller);
	tuplesort_end(btree->sort);
}

/* ExecCloseResultRelations closes the indexes. */
void
indexer_end(Indexer *indexer)
{
	ListCell *cell;

	foreach(cell, indexer->btrees)
		if (((Btree *) lfirst(cell))->sort)
			insert_sorted(indexer, lfirst(cell));
}
