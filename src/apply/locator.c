/*
 * locator.c
 *		Finding a target's rows through an index: by key, or else by the hash of a row.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/tupconvert.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "apply/locator.h"
#include "apply/walker.h"
#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"

/* Set up when a leaf is first searched, and then reused. */
typedef struct LeafSearch
{
	Relation index;
	IndexInfo *info;
	IndexScanDesc scan;
	Walker *walker; /* NULL if it cannot be */
	bool walking;
	int nkeys;
	ScanKey keys;
	TupleTableSlot *sought; /* if the leaf's columns are not the root's */
} LeafSearch;

struct Locator
{
	Target *target;
	bool by_key;	  /* else by hash */
	bool by_equality; /* instead of the same bytes */
	bool skips_deleted;
	EState *estate;
	LeafSearch *searches;
	TupleTableSlot *sought;
	int leaf;		 /* being searched, or where the last row was found */
	int leaves_left; /* not counting it */
};

/* The table's columns among the first "count" key columns of an index; 0 for an expression. */
Bitmapset *
index_leading_columns(Relation index, int count)
{
	Bitmapset *leading = NULL;

	for (int i = 0; i < count && i < index->rd_index->indnkeyatts; i++)
		leading = bms_add_member(leading, index->rd_index->indkey.values[i]);
	return leading;
}

static bool
hashes_only_columns(Relation index, const Bitmapset *columns)
{
	List *expressions = RelationGetIndexExpressions(index);
	FuncExpr *hash = expressions ? linitial(expressions) : NULL;
	ListCell *cell;

	if (index->rd_index->indnatts != 1 || hash == NULL || !IsA(hash, FuncExpr) ||
		hash->funcid != catalog_function("row_hash"))
		return false;
	foreach(cell, hash->args)
		if (!IsA(lfirst(cell), Var) || !bms_is_member(lfirst_node(Var, cell)->varattno, columns))
			return false;
	return true;
}

/* An index that finds rows by these key columns, or by a hash of some of these columns. */
Oid
find_locator_index(Relation rel, const Bitmapset *columns, bool by_key)
{
	ListCell *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		bool suitable =
			index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
			RelationGetIndexPredicate(index) == NIL &&
			(by_key ? bms_equal(index_leading_columns(index, bms_num_members(columns)), columns)
					: hashes_only_columns(index, columns));

		index_close(index, AccessShareLock);
		if (suitable)
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

Locator *
locator_begin(Target *target, EState *estate)
{
	Locator *locator = palloc0(sizeof(Locator));

	locator->target = target;
	locator->by_key = target->key.count > 0;
	locator->skips_deleted = !locator->by_key;
	locator->estate = estate;
	locator->searches = palloc0(target->nleaves * sizeof(LeafSearch));
	return locator;
}

/* For all the rows that are equal in these fields, which may be null. */
Locator *
locator_begin_slices(Target *target, EState *estate, const RowKey *slice)
{
	Target *sliced = memcpy(palloc(sizeof(Target)), target, sizeof(Target));
	Locator *locator = locator_begin(sliced, estate);

	sliced->key = *slice;
	locator->by_key = locator->skips_deleted = false;
	return locator;
}

static Relation
open_leaf_index(const Locator *locator, const Leaf *leaf)
{
	Oid index = find_locator_index(leaf->rel, target_identity_columns(locator->target, leaf),
								   locator->by_key);

	if (!OidIsValid(index))
		elog(ERROR, "%s has no index to find rows by",
			 relation_sql_name(RelationGetRelid(leaf->rel)));
	return index_open(index, AccessShareLock);
}

static void
prepare_search(Locator *locator, const Leaf *leaf, LeafSearch *search)
{
	MemoryContext caller = MemoryContextSwitchTo(locator->estate->es_query_cxt);
	Relation index = open_leaf_index(locator, leaf);

	search->index = index;
	search->info = BuildIndexInfo(index);
	search->nkeys = locator->by_key ? locator->target->key.count : 1;

	/* The rest of a longer index is not ours to compute. */
	search->info->ii_NumIndexAttrs = search->nkeys;
	if (locator->by_key)
		search->info->ii_Expressions = NIL;
	search->keys = palloc(search->nkeys * sizeof(ScanKeyData));
	for (int i = 0; i < search->nkeys; i++)
	{
		Oid equality = get_opfamily_member(index->rd_opfamily[i], index->rd_opcintype[i],
										   index->rd_opcintype[i], BTEqualStrategyNumber);

		ScanKeyEntryInitialize(&search->keys[i], 0, (AttrNumber) (i + 1), BTEqualStrategyNumber,
							   InvalidOid, index->rd_indcollation[i], get_opcode(equality),
							   (Datum) 0);
	}
	search->scan =
		index_beginscan(leaf->rel, index, locator->target->snapshot, NULL, search->nkeys, 0);
	search->walker = locator->by_key && search->nkeys == 1 ? walker_begin(search->scan) : NULL;
	if (leaf->from_root)
		search->sought =
			ExecInitExtraTupleSlot(locator->estate, RelationGetDescr(leaf->rel), &TTSOpsVirtual);
	MemoryContextSwitchTo(caller);
}

static void
start_leaf(Locator *locator)
{
	const Leaf *leaf = &locator->target->leaves[locator->leaf];
	LeafSearch *search = &locator->searches[locator->leaf];
	TupleTableSlot *sought = locator->sought;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
	MemoryContext caller;

	if (search->scan == NULL)
		prepare_search(locator, leaf, search);
	if (leaf->from_root)
		sought = execute_attr_map_slot(leaf->from_root, sought, search->sought);
	GetPerTupleExprContext(locator->estate)->ecxt_scantuple = sought;
	FormIndexDatum(search->info, sought, locator->estate, values, nulls);
	for (int i = 0; i < search->nkeys; i++)
	{
		if (nulls[i])
			report_damaged_data("A key is null.");
		search->keys[i].sk_argument = values[i];
	}
	search->walking = search->walker && walker_seek(search->walker, values[0]);
	if (search->walking)
		return;
	caller = MemoryContextSwitchTo(locator->estate->es_query_cxt);
	index_rescan(search->scan, search->keys, search->nkeys, NULL, 0);
	MemoryContextSwitchTo(caller);
}

/*
 * Starts looking for rows like "root_row": first in the given leaf, or with -1 in the last.
 * Values have to be the same or, "by_equality", only equal, as 1.0 and 1.00 are.
 */
void
locator_search(Locator *locator, TupleTableSlot *root_row, int likely_leaf, bool by_equality)
{
	locator->by_equality = by_equality;
	locator->sought = root_row;
	locator->leaves_left = locator->target->nleaves - 1;
	if (likely_leaf >= 0)
		locator->leaf = likely_leaf;
	if (locator->leaves_left >= 0)
		start_leaf(locator);
}

/* For a search whose likely leaf is the only possible one. */
void
locator_stay_in_leaf(Locator *locator)
{
	locator->leaves_left = 0;
}

/* One value can be stored in several ways, but has one encoding. */
static bool
values_are_same(Codec *codec, Datum a, Datum b)
{
	StringInfoData both;
	int half;

	if (datum_image_eq(a, b, codec->typbyval, codec->typlen))
		return true;
	initStringInfo(&both);
	codec_encode(codec, &both, a, false);
	half = both.len;
	codec_encode(codec, &both, b, false);
	return both.len == 2 * half && memcmp(both.data, both.data + half, half) == 0;
}

static bool
values_are_equal(Form_pg_attribute column, Datum a, Datum b)
{
	FmgrInfo *equals = &lookup_type_cache(column->atttypid, TYPECACHE_EQ_OPR_FINFO)->eq_opr_finfo;

	return OidIsValid(equals->fn_oid) &&
		   DatumGetBool(FunctionCall2Coll(equals, C_COLLATION_OID, a, b));
}

/* In the key, or without one in all fields.  The index may take other values for equal. */
static bool
rows_match(const Locator *locator, const TupleTableSlot *a, const TupleTableSlot *b)
{
	Target *target = locator->target;

	for (int i = 0; i < target_identity_width(target); i++)
	{
		int field = target_identity_field(target, i);
		int index = target->attnums[field] - 1;

		if (a->tts_isnull[index] != b->tts_isnull[index] ||
			(!a->tts_isnull[index] &&
			 !values_are_same(&target->codecs[field], a->tts_values[index], b->tts_values[index]) &&
			 !(locator->by_equality &&
			   values_are_equal(TupleDescAttr(a->tts_tupleDescriptor, index), a->tts_values[index],
								b->tts_values[index]))))
			return false;
	}
	return true;
}

/* An index scan allocates what it keeps when it first needs it. */
static bool
fetch_next(Locator *locator)
{
	const LeafSearch *search = &locator->searches[locator->leaf];
	TupleTableSlot *row = locator->target->leaves[locator->leaf].found;
	MemoryContext caller;
	bool found;

	if (search->walking)
		return walker_next(search->walker, row);
	caller = MemoryContextSwitchTo(locator->estate->es_query_cxt);
	found = index_getnext_slot(search->scan, ForwardScanDirection, row);
	MemoryContextSwitchTo(caller);
	if (found && search->walker)
		walker_observe(search->walker);
	return found;
}

/* Returns the number of the leaf whose "found" slot holds the next match, or -1. */
int
locator_next(Locator *locator)
{
	Target *target = locator->target;

	while (locator->leaves_left >= 0)
	{
		const Leaf *leaf = &target->leaves[locator->leaf];

		CHECK_FOR_INTERRUPTS();
		if (!fetch_next(locator))
		{
			locator->leaf = (locator->leaf + 1) % target->nleaves;
			if (--locator->leaves_left >= 0)
				start_leaf(locator);
		}
		else if (rows_match(locator, locator->sought, target_found_row(target, leaf)) &&
				 (!locator->skips_deleted ||
				  table_tuple_satisfies_snapshot(leaf->rel, leaf->found, SnapshotSelf)))
			return locator->leaf;
	}
	return -1;
}

void
locator_end(Locator *locator)
{
	for (int i = 0; i < locator->target->nleaves; i++)
	{
		if (locator->searches[i].scan == NULL)
			continue;
		if (locator->searches[i].walker)
			walker_end(locator->searches[i].walker);
		index_endscan(locator->searches[i].scan);
		index_close(locator->searches[i].index, NoLock);
	}
}
