/*
 * target.c
 *		A table that encoded rows are compared with or written to.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tupconvert.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "apply/target.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/triggers.h"

static void
map_columns(Target *target, const Layout *layout, const List *column_names)
{
	Bitmapset *taken = NULL;

	target->width = layout->width;
	target->attnums = palloc(layout->width * sizeof(AttrNumber));
	target->codecs = palloc(layout->width * sizeof(Codec));
	for (int i = 0; i < layout->width; i++)
	{
		const char *name = list_nth(column_names, i);
		AttrNumber attnum = get_attnum(RelationGetRelid(target->root), name);
		Form_pg_attribute attribute;

		if (attnum <= 0 || bms_is_member(attnum, taken))
			elog(ERROR, "cannot store a field in column \"%s\"", name);
		taken = bms_add_member(taken, attnum);
		attribute = TupleDescAttr(RelationGetDescr(target->root), attnum - 1);
		target->attnums[i] = attnum;
		codec_init(&target->codecs[i], attribute->atttypid, attribute->atttypmod,
				   layout->columns[i].binary, GetDatabaseEncoding());
	}
}

static void
open_leaves(Target *target, LOCKMODE lockmode)
{
	List *members = partition_tree(RelationGetRelid(target->root), lockmode);
	TupleDesc root_desc = RelationGetDescr(target->root);
	ListCell *cell;

	list_sort(members, list_oid_cmp);
	target->leaves = palloc(list_length(members) * sizeof(Leaf));
	foreach(cell, members)
	{
		char kind = get_rel_relkind(lfirst_oid(cell));
		Leaf *leaf = &target->leaves[target->nleaves];

		if (kind == RELKIND_PARTITIONED_TABLE)
			continue;
		if (kind != RELKIND_RELATION)
			ereport(
				ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot store replicated rows in %s", relation_sql_name(lfirst_oid(cell))),
				errhint("Make all partitions ordinary tables."));
		leaf->rel = table_open(lfirst_oid(cell), NoLock);
		leaf->from_root =
			build_attrmap_by_name_if_req(root_desc, RelationGetDescr(leaf->rel), false);
		leaf->to_root = build_attrmap_by_name_if_req(RelationGetDescr(leaf->rel), root_desc, false);
		leaf->found = table_slot_create(leaf->rel, NULL);
		target->nleaves++;
	}
}

/* "column_names" has a distinct column, of the right type, for each of the layout's. */
Target *
target_open(Oid relid, LOCKMODE lockmode, const Layout *layout, const List *column_names,
			const RowKey *key, Snapshot snapshot)
{
	Target *target = palloc0(sizeof(Target));

	target->snapshot = RegisterSnapshot(snapshot);
	target->root = table_open(relid, lockmode);
	target->key = *key;
	target->root_row = MakeSingleTupleTableSlot(RelationGetDescr(target->root), &TTSOpsVirtual);
	map_columns(target, layout, column_names);
	open_leaves(target, lockmode);
	return target;
}

void
target_close(Target *target)
{
	for (int i = 0; i < target->nleaves; i++)
	{
		ExecDropSingleTupleTableSlot(target->leaves[i].found);
		table_close(target->leaves[i].rel, NoLock);
	}
	ExecDropSingleTupleTableSlot(target->root_row);
	table_close(target->root, NoLock);
	UnregisterSnapshot(target->snapshot);
}

static int
compare_to_leaf(const void *relid, const void *leaf)
{
	Oid wanted = *(const Oid *) relid;
	Oid actual = RelationGetRelid(((const Leaf *) leaf)->rel);

	return (wanted > actual) - (wanted < actual);
}

int
target_leaf_number(const Target *target, Oid relid)
{
	Leaf *leaf = bsearch(&relid, target->leaves, target->nleaves, sizeof(Leaf), compare_to_leaf);

	if (leaf == NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("partition %s was attached during a refresh", relation_sql_name(relid)),
				errhint("Refresh again."));
	return (int) (leaf - target->leaves);
}

/* The field that goes to a column of the root, or -1. */
int
target_field_number(const Target *target, AttrNumber attnum)
{
	for (int i = 0; i < target->width; i++)
		if (target->attnums[i] == attnum)
			return i;
	return -1;
}

/* The leaf's columns that identify a row. */
Bitmapset *
target_identity_columns(const Target *target, const Leaf *leaf)
{
	Bitmapset *columns = NULL;

	for (int i = 0; i < target_identity_width(target); i++)
	{
		AttrNumber attnum = target->attnums[target_identity_field(target, i)];

		columns =
			bms_add_member(columns, leaf->to_root ? leaf->to_root->attnums[attnum - 1] : attnum);
	}
	return columns;
}

/* The leaf's "found" row with the root's columns, all extracted. */
TupleTableSlot *
target_found_row(Target *target, const Leaf *leaf)
{
	if (leaf->to_root)
		return execute_attr_map_slot(leaf->to_root, leaf->found, target->root_row);
	slot_getallattrs(leaf->found);
	return leaf->found;
}

void
target_encode(Target *target, StringInfo out, TupleTableSlot *root_row)
{
	for (int i = 0; i < target->width; i++)
		codec_encode(&target->codecs[i], out, root_row->tts_values[target->attnums[i] - 1],
					 root_row->tts_isnull[target->attnums[i] - 1]);
}

/* Stores an image in a virtual slot.  Absent fields and other columns become null. */
void
target_decode(Target *target, const Field *image, TupleTableSlot *root_row)
{
	ExecClearTuple(root_row);
	memset(root_row->tts_isnull, true, root_row->tts_tupleDescriptor->natts);
	for (int i = 0; i < target->width; i++)
	{
		int index = target->attnums[i] - 1;

		if (image[i].length != FIELD_ABSENT)
			root_row->tts_values[index] =
				codec_decode(&target->codecs[i], image[i], &root_row->tts_isnull[index]);
	}
	ExecStoreVirtualTuple(root_row);
}

/* Stops counting at "limit". */
int64
target_count_rows(Target *target, int64 limit)
{
	int64 count = 0;

	for (int i = 0; i < target->nleaves; i++)
	{
		Leaf *leaf = &target->leaves[i];
		TableScanDesc scan =
			table_beginscan_strat(leaf->rel, target->snapshot, 0, NULL, true, false);

		while (count < limit && table_scan_getnextslot(scan, ForwardScanDirection, leaf->found))
			count++;
		ExecClearTuple(leaf->found);
		table_endscan(scan);
	}
	return count;
}
