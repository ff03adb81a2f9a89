/*
 * shelf.c
 *		Where one operator's groups are kept: in repl.total_data, by a hash of their columns.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "delta/totals.h"

/* The table's columns, from 0; all but the last are indexed. */
enum
{
	TOTAL_READER,
	TOTAL_OP,
	TOTAL_HASH,
	TOTAL_IMAGE,
	TOTAL_WIDTH
};

void
shelves_clear(int32 reader)
{
	catalog_query("DELETE FROM repl.total_data WHERE reader = $1", "i", reader);
}

/* A shelf does not see its own changes.  Without a snapshot, it sees all before them. */
Shelf
shelf_open(int32 reader, const Op *op, Snapshot snapshot)
{
	Shelf shelf = {
		.totals = op->totals, .reader = reader, .op = op->id, .context = CurrentMemoryContext};

	shelf.rel = table_open(catalog_relation("total_data"), RowExclusiveLock);
	shelf.index = index_open(catalog_relation("total_data_key"), RowExclusiveLock);
	shelf.snapshot = RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	return shelf;
}

static void
end_scan(Shelf *shelf)
{
	if (shelf->scan)
		systable_endscan_ordered(shelf->scan);
	shelf->scan = NULL;
}

static void
begin_scan(Shelf *shelf, int nkeys)
{
	ScanKeyData keys[TOTAL_IMAGE];
	MemoryContext caller = MemoryContextSwitchTo(shelf->context);

	ScanKeyInit(&keys[0], TOTAL_READER + 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(shelf->reader));
	ScanKeyInit(&keys[1], TOTAL_OP + 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(shelf->op));
	ScanKeyInit(&keys[2], TOTAL_HASH + 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(shelf->hash));
	end_scan(shelf);
	shelf->scan =
		systable_beginscan_ordered(shelf->rel, shelf->index, shelf->snapshot, nkeys, keys);
	MemoryContextSwitchTo(caller);
}

/* Reads the groups one by one, or those with the hash that shelf_find looks for. */
bool
shelf_next(Shelf *shelf, GroupParts *group)
{
	MemoryContext caller;
	HeapTuple tuple;
	ByteReader in;
	bytea *image;
	bool isnull;

	if (shelf->scan == NULL)
		begin_scan(shelf, TOTAL_HASH);
	caller = MemoryContextSwitchTo(shelf->context);
	tuple = systable_getnext_ordered(shelf->scan, ForwardScanDirection);
	MemoryContextSwitchTo(caller);
	if (tuple == NULL)
		return false;
	shelf->found = tuple->t_self;
	image = DatumGetByteaPP(
		heap_getattr(tuple, TOTAL_IMAGE + 1, RelationGetDescr(shelf->rel), &isnull));
	in = byte_reader(VARDATA_ANY(image), VARSIZE_ANY_EXHDR(image));
	*group = group_create(shelf->totals, NULL, NULL);
	for (int i = 0; i < shelf->totals->width; i++)
		group->values[i] =
			codec_decode(&shelf->totals->codecs[i], read_field(&in), &group->nulls[i]);
	return true;
}

static int64
group_hash(const Totals *totals, const GroupParts *group)
{
	uint64 hash = 0;

	for (int i = 0; i < totals->ngroups; i++)
		hash = hash_combine64(hash, group->nulls[i]
										? 0
										: DatumGetUInt64(FunctionCall2Coll(
											  &totals->group_types[i]->hash_extended_proc_finfo,
											  TupleDescAttr(totals->desc, i)->attcollation,
											  group->values[i], UInt64GetDatum(0))));
	return (int64) hash;
}

bool
groups_are_same(const Totals *totals, const GroupParts *group, const Datum *values,
				const bool *nulls)
{
	for (int i = 0; i < totals->ngroups; i++)
		if (group->nulls[i] != nulls[i] ||
			(!nulls[i] &&
			 !DatumGetBool(FunctionCall2Coll(&totals->group_types[i]->eq_opr_finfo,
											 TupleDescAttr(totals->desc, i)->attcollation,
											 group->values[i], values[i]))))
			return false;
	return true;
}

/* Replaces the group by the kept one that has the same columns, if there is one. */
bool
shelf_find(Shelf *shelf, GroupParts *group)
{
	GroupParts kept;

	shelf->hash = group_hash(shelf->totals, group);
	for (begin_scan(shelf, TOTAL_IMAGE); shelf_next(shelf, &kept);)
		if (groups_are_same(shelf->totals, group, kept.values, kept.nulls))
		{
			*group = kept;
			return true;
		}
	ItemPointerSetInvalid(&shelf->found);
	return false;
}

static HeapTuple
form_tuple(Shelf *shelf, const GroupParts *group)
{
	Datum values[TOTAL_WIDTH] = {Int32GetDatum(shelf->reader), Int32GetDatum(shelf->op),
								 Int64GetDatum(group_hash(shelf->totals, group))};
	bool nulls[TOTAL_WIDTH] = {0};
	StringInfoData image;

	if (shelf->indexes == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(shelf->context);

		shelf->indexes = CatalogOpenIndexes(shelf->rel);
		MemoryContextSwitchTo(caller);
	}
	initStringInfo(&image);
	image.len = VARHDRSZ;
	codecs_encode(shelf->totals->codecs, shelf->totals->width, &image, group->values, group->nulls);
	SET_VARSIZE(image.data, image.len);
	values[TOTAL_IMAGE] = PointerGetDatum(image.data);
	return heap_form_tuple(RelationGetDescr(shelf->rel), values, nulls);
}

/* For a group that is not kept yet. */
void
shelf_add(Shelf *shelf, const GroupParts *group)
{
	HeapTuple tuple = form_tuple(shelf, group);

	CatalogTupleInsertWithInfo(shelf->rel, tuple, shelf->indexes);
}

/* Replaces what shelf_find found, or did not.  A group of no rows is not kept. */
void
shelf_put(Shelf *shelf, const GroupParts *group)
{
	bool found = ItemPointerIsValid(&shelf->found);
	HeapTuple tuple;

	if (group_rows(shelf->totals, group) == 0)
	{
		if (found)
			CatalogTupleDelete(shelf->rel, &shelf->found);
	}
	else if (found)
	{
		tuple = form_tuple(shelf, group);
		CatalogTupleUpdateWithInfo(shelf->rel, &shelf->found, tuple, shelf->indexes);
	}
	else
		shelf_add(shelf, group);
}

void
shelf_close(Shelf *shelf)
{
	end_scan(shelf);
	if (shelf->indexes)
		CatalogCloseIndexes(shelf->indexes);
	UnregisterSnapshot(shelf->snapshot);
	index_close(shelf->index, NoLock);
	table_close(shelf->rel, NoLock);
	CommandCounterIncrement();
}
