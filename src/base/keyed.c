/*
 * keyed.c
 *		One row of our catalog by its key, without SQL.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "executor/spi.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/keyed.h"

/* The found row, or nulls with the key. */
typedef struct Found
{
	Relation rel;
	HeapTuple tuple;
	Datum *values;
	bool *nulls;
} Found;

static Found
find_row(const char *index_name, const Datum *key, LOCKMODE lockmode)
{
	Oid index_id = catalog_relation(index_name);
	Found found = {table_open(IndexGetRelation(index_id, false), lockmode)};
	Relation index = index_open(index_id, AccessShareLock);
	TupleDesc desc = RelationGetDescr(found.rel);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	ScanKeyData keys[INDEX_MAX_KEYS];
	SysScanDesc scan;

	found.values = palloc(desc->natts * sizeof(Datum));
	found.nulls = memset(palloc(desc->natts), true, desc->natts);
	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
	{
		AttrNumber attnum = index->rd_index->indkey.values[i];
		Oid type = index->rd_opcintype[i];

		ScanKeyInit(&keys[i], attnum, BTEqualStrategyNumber,
					get_opcode(get_opfamily_member(index->rd_opfamily[i], type, type,
												   BTEqualStrategyNumber)),
					key[i]);
		keys[i].sk_collation = index->rd_indcollation[i];
		found.values[attnum - 1] = key[i];
		found.nulls[attnum - 1] = false;
	}
	scan =
		systable_beginscan(found.rel, index_id, true, snapshot, index->rd_index->indnkeyatts, keys);
	found.tuple = heap_copytuple(systable_getnext(scan));

	/* Our snapshot may be the only one, and it alone keeps those values from being vacuumed. */
	if (found.tuple && HeapTupleHasExternal(found.tuple))
		found.tuple = toast_flatten_tuple(found.tuple, desc);
	if (found.tuple)
		heap_deform_tuple(found.tuple, desc, found.values, found.nulls);
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	index_close(index, AccessShareLock);
	return found;
}

static int
column_index(const Found *found, const char *name)
{
	int attnum = SPI_fnumber(RelationGetDescr(found->rel), name);

	if (attnum <= 0)
		elog(ERROR, "\"%s\" has no column \"%s\"", RelationGetRelationName(found->rel), name);
	return attnum - 1;
}

CatalogRow
keyed_fetch(const KeyedColumns *columns, const Datum *key)
{
	Found found;
	CatalogRow row;

	CommandCounterIncrement();
	found = find_row(columns->index, key, AccessShareLock);
	row = found.tuple ? palloc(lengthof(columns->names) * sizeof(NullableDatum)) : NULL;
	for (int i = 0; row && columns->names[i]; i++)
	{
		int index = column_index(&found, columns->names[i]);

		row[i] = (NullableDatum){found.values[index], found.nulls[index]};
	}
	table_close(found.rel, NoLock);
	return row;
}

void
keyed_store(const KeyedColumns *columns, const Datum *key, const NullableDatum *values)
{
	Found found;
	HeapTuple tuple;

	CommandCounterIncrement();
	found = find_row(columns->index, key, RowExclusiveLock);
	for (int i = 0; columns->names[i]; i++)
	{
		int index = column_index(&found, columns->names[i]);

		found.values[index] = values[i].value;
		found.nulls[index] = values[i].isnull;
	}
	tuple = heap_form_tuple(RelationGetDescr(found.rel), found.values, found.nulls);
	if (found.tuple)
		CatalogTupleUpdate(found.rel, &found.tuple->t_self, tuple);
	else
		CatalogTupleInsert(found.rel, tuple);
	table_close(found.rel, NoLock);
	CommandCounterIncrement();
}
