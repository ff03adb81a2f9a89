/*
 * writer.c
 *		Turns changes into rows, and finds the leaf and row that each concerns.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "executor/execPartition.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "apply/locator.h"
#include "apply/writer.h"
#include "base/compat.h"
#include "base/names.h"

#define MAX_BATCH_BYTES (64 * 1024)

typedef struct DomainColumn
{
	int index;
	Oid type;
	void *cache;
} DomainColumn;

struct Writer
{
	StoreContext context;
	Target *target;
	EState *estate;
	Store **stores; /* for each leaf, once used */
	Locator *locator;
	Locator *dirty_locator; /* also finds rows that others are inserting; NULL if not wanted */
	SnapshotData dirty;
	TupleTableSlot *sought; /* both with the root's columns */
	TupleTableSlot *row;
	ExprState **defaults; /* for columns that no field goes to; NULL if none has one */
	Bitmapset *defaults_known;

	List *domains; /* DomainColumn, those to be checked */

	/* For a partitioned target. */
	ModifyTableState *modify;
	PartitionTupleRouting *routing;
	bool key_tells_partition;

	/* Since inserts were last flushed and AFTER triggers fired. */
	int batch_rows;
	int64 batch_bytes;
	List *batch_stores;

	WriteCounts counts;
};

static Node *
name_author(Node *node, void *author)
{
	SQLValueFunctionOp op =
		node && IsA(node, SQLValueFunction) ? ((SQLValueFunction *) node)->op : SVFOP_CURRENT_DATE;

	if (op != SVFOP_CURRENT_USER && op != SVFOP_CURRENT_ROLE && op != SVFOP_USER)
		return expression_tree_mutator(node, name_author, author);
	return (Node *) makeConst(
		NAMEOID, -1, C_COLLATION_OID, NAMEDATALEN,
		DirectFunctionCall1(namein, CStringGetDatum(GetUserNameFromId(*(Oid *) author, false))),
		false, false);
}

static void
prepare_default(Writer *writer, AttrNumber attnum)
{
	Relation root = writer->target->root;
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	Node *expression = build_column_default(root, attnum);

	if (OidIsValid(writer->context.options.author))
		expression = name_author(expression, &writer->context.options.author);
	if (expression && writer->defaults == NULL)
		writer->defaults = palloc0(RelationGetNumberOfAttributes(root) * sizeof(ExprState *));
	if (expression)
		writer->defaults[attnum - 1] = ExecPrepareExpr((Expr *) expression, writer->estate);
	writer->defaults_known = bms_add_member(writer->defaults_known, attnum);
	MemoryContextSwitchTo(caller);
}

static void
prepare_defaults(Writer *writer)
{
	Relation root = writer->target->root;

	for (AttrNumber attnum = 1; attnum <= RelationGetNumberOfAttributes(root); attnum++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(root), attnum - 1);

		if (!attribute->attisdropped && !attribute->attgenerated &&
			target_field_number(writer->target, attnum) < 0)
			prepare_default(writer, attnum);
	}
}

static void
prepare_domains(Writer *writer)
{
	const Target *target = writer->target;

	for (int i = 0; i < target->width; i++)
	{
		DomainColumn column = {target->attnums[i] - 1};

		column.type = TupleDescAttr(RelationGetDescr(target->root), column.index)->atttypid;
		if (column.type != target->codecs[i].type)
			writer->domains =
				lappend(writer->domains, memcpy(palloc(sizeof(column)), &column, sizeof(column)));
	}
}

static void
check_domains(const Writer *writer)
{
	ListCell *cell;

	foreach(cell, writer->domains)
	{
		DomainColumn *column = lfirst(cell);

		domain_check(writer->row->tts_values[column->index], writer->row->tts_isnull[column->index],
					 column->type, &column->cache, writer->estate->es_query_cxt);
	}
}

static void
prepare_routing(Writer *writer)
{
	Target *target = writer->target;
	Bitmapset *primary_key =
		RelationGetIndexAttrBitmap(target->root, INDEX_ATTR_BITMAP_PRIMARY_KEY);

	writer->modify = makeNode(ModifyTableState);
	writer->modify->ps.state = writer->estate;
	writer->modify->operation = CMD_INSERT;
	writer->modify->resultRelInfo = makeNode(ResultRelInfo);
	writer->modify->rootResultRelInfo = writer->modify->resultRelInfo;
	InitResultRelInfo(writer->modify->resultRelInfo, target->root, 1, NULL, 0);
	writer->routing = ExecSetupPartitionTupleRouting(writer->estate, target->root);

	/* A primary key includes all that the table is partitioned by. */
	writer->key_tells_partition = !bms_is_empty(primary_key);
	for (int i = 0; i < target->key.count; i++)
		primary_key = bms_del_member(primary_key, target->attnums[target->key.columns[i]] -
													  FirstLowInvalidHeapAttributeNumber);
	writer->key_tells_partition &= bms_is_empty(primary_key);
}

static void
prepare_executor(Writer *writer)
{
	EState *estate = writer->estate;
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(writer->target->root);
	entry->relkind = writer->target->root->rd_rel->relkind;
	entry->rellockmode = RowExclusiveLock;

	/* As in logical replication, UPDATE OF any column fires. */
	init_single_range_table(
		estate, entry,
		bms_add_range(NULL, 1 - FirstLowInvalidHeapAttributeNumber,
					  MaxHeapAttributeNumber - FirstLowInvalidHeapAttributeNumber));
	estate->es_snapshot = writer->target->snapshot;
	estate->es_output_cid = GetCurrentCommandId(true);
	EvalPlanQualInit(&writer->context.epq, estate, NULL, NIL, -1, NIL);
	AfterTriggerBeginQuery();
}

static void
prepare_dirty_locator(Writer *writer)
{
	Target *target = memcpy(palloc(sizeof(Target)), writer->target, sizeof(Target));

	InitDirtySnapshot(writer->dirty);
	target->snapshot = &writer->dirty;
	if (target->nleaves > 0 &&
		OidIsValid(find_locator_index(target->leaves->rel,
									  target_identity_columns(target, target->leaves), true)))
		writer->dirty_locator = locator_begin(target, writer->estate);
}

Writer *
writer_begin(Target *target, WriteOptions options)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Writer *writer = palloc0(sizeof(Writer));

	writer->target = target;
	writer->estate = estate;
	writer->context = (StoreContext){.target = target,
									 .options = options,
									 .estate = estate,
									 .index_checks = options.index_checks ? options.index_checks
																		  : checks_create()};
	prepare_executor(writer);
	writer->stores = palloc0(target->nleaves * sizeof(Store *));
	writer->locator = locator_begin(target, estate);
	writer->sought = ExecInitExtraTupleSlot(estate, RelationGetDescr(target->root), &TTSOpsVirtual);
	writer->row = ExecInitExtraTupleSlot(estate, RelationGetDescr(target->root), &TTSOpsVirtual);
	prepare_defaults(writer);
	if (options.contested)
		prepare_dirty_locator(writer);
	if (options.check_domains)
		prepare_domains(writer);
	if (target->root->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		prepare_routing(writer);
	MemoryContextSwitchTo(caller);
	return writer;
}

static Store *
store_of(Writer *writer, int leaf)
{
	if (writer->stores[leaf] == NULL)
		writer->stores[leaf] = store_open(&writer->context, &writer->target->leaves[leaf]);
	return writer->stores[leaf];
}

/* As for CREATE TABLE AS, the leader of a parallel query may do plain inserts. */
bool
writer_can_insert_in_parallel_mode(Writer *writer)
{
	(void) GetCurrentTransactionId();
	for (int i = 0; i < writer->target->width; i++)
		if (!writer->target->codecs[i].portable)
			return false;
	return writer->routing == NULL && writer->defaults == NULL && writer->domains == NIL &&
		   !store_runs_user_code(store_of(writer, 0));
}

static int
route(Writer *writer, TupleTableSlot *root_row)
{
	ResultRelInfo *partition;

	if (writer->routing == NULL)
		return 0;
	partition = ExecFindPartition(writer->modify, writer->modify->resultRelInfo, writer->routing,
								  root_row, writer->estate);
	return target_leaf_number(writer->target, RelationGetRelid(partition->ri_RelationDesc));
}

/* Firing as we go keeps the queue of AFTER triggers short. */
static void
end_batch(Writer *writer)
{
	ListCell *cell;

	foreach(cell, writer->batch_stores)
		store_flush(lfirst(cell));
	list_free(writer->batch_stores);
	writer->batch_stores = NIL;
	writer->batch_rows = 0;
	writer->batch_bytes = 0;
	AfterTriggerEndQuery(writer->estate);
}

static void
count_in_batch(Writer *writer)
{
	CHECK_FOR_INTERRUPTS();
	if (++writer->batch_rows < MAX_BATCH_ROWS && writer->batch_bytes < MAX_BATCH_BYTES)
		return;
	end_batch(writer);
	AfterTriggerBeginQuery();
}

/* Inserts writer->row. */
static bool
insert_row(Writer *writer)
{
	Store *store = store_of(writer, route(writer, writer->row));

	if (!store_has_batch(store))
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

		writer->batch_stores = lappend(writer->batch_stores, store);
		MemoryContextSwitchTo(caller);
	}
	return store_insert(store, writer->row);
}

/* Whether another transaction has inserted writer->row's key, or is doing so. */
static bool
key_is_contested(Writer *writer)
{
	locator_search(writer->dirty_locator, writer->row,
				   writer->key_tells_partition ? route(writer, writer->row) : -1, false);
	if (writer->key_tells_partition)
		locator_stay_in_leaf(writer->dirty_locator);
	return *writer->context.options.contested = locator_next(writer->dirty_locator) >= 0;
}

static void
insert_image(Writer *writer, const Field *image)
{
	TupleTableSlot *row = writer->row;
	Bitmapset *given = NULL; /* of the columns with a default */

	for (int i = 0; i < writer->target->width; i++)
	{
		AttrNumber attnum = writer->target->attnums[i];

		if (image[i].length == FIELD_ABSENT && !writer->context.options.absent_is_default)
			report_damaged_data("A new row lacks a column.");
		if (image[i].length == FIELD_ABSENT && !bms_is_member(attnum, writer->defaults_known))
			prepare_default(writer, attnum);
		if (image[i].length != FIELD_ABSENT && writer->defaults && writer->defaults[attnum - 1])
			given = bms_add_member(given, attnum);
		writer->batch_bytes += Max(image[i].length, 0);
	}
	target_decode(writer->target, image, row);
	if (writer->dirty_locator && key_is_contested(writer))
		return;
	writer->context.kind = CHANGE_INSERT;
	for (int i = 0; writer->defaults && i < row->tts_tupleDescriptor->natts; i++)
		if (writer->defaults[i] && !bms_is_member(i + 1, given))
			row->tts_values[i] = ExecEvalExpr(
				writer->defaults[i], GetPerTupleExprContext(writer->estate), &row->tts_isnull[i]);
	check_domains(writer);
	writer->counts.inserted += insert_row(writer);
}

/* Makes writer->row the old row with the image's fields; false if that is no change. */
static bool
overlay_image(Writer *writer, const TupleTableSlot *old, const Field *image)
{
	Target *target = writer->target;
	TupleTableSlot *row = ExecClearTuple(writer->row);
	bool changed = false;

	memcpy(row->tts_values, old->tts_values, row->tts_tupleDescriptor->natts * sizeof(Datum));
	memcpy(row->tts_isnull, old->tts_isnull, row->tts_tupleDescriptor->natts * sizeof(bool));
	for (int i = 0; i < target->width; i++)
	{
		Codec *codec = &target->codecs[i];
		int index = target->attnums[i] - 1;
		Datum value;
		bool isnull;

		if (image[i].length == FIELD_ABSENT)
			continue;
		value = codec_decode(codec, image[i], &isnull);
		if (isnull == old->tts_isnull[index] &&
			(isnull ||
			 datum_image_eq(value, old->tts_values[index], codec->typbyval, codec->typlen)))
			continue;
		row->tts_values[index] = value;
		row->tts_isnull[index] = isnull;
		changed = true;
	}
	ExecStoreVirtualTuple(row);
	if (changed)
		check_domains(writer);
	return changed;
}

/* Locks the leaf's "found" row, unless another transaction has changed it or is doing so. */
static bool
row_is_contested(const Writer *writer, const Leaf *leaf, LockTupleMode mode)
{
	ItemPointerData tid = leaf->found->tts_tid;

	if (writer->context.options.contested == NULL)
		return false;
	return *writer->context.options.contested =
			   table_tuple_lock(leaf->rel, &tid, writer->target->snapshot, leaf->found,
								GetCurrentCommandId(true), mode, LockWaitSkip, 0,
								&(TM_FailureData){0}) != TM_Ok;
}

/* Updates the leaf's "found" row, or without an image deletes it. */
static void
replace_found_row(Writer *writer, int leaf, const Field *image)
{
	Store *store = store_of(writer, leaf);
	const Leaf *found = &writer->target->leaves[leaf];
	const WriteOptions *options = &writer->context.options;
	Snapshot crosscheck = options->crosscheck;

	if (crosscheck && !table_tuple_satisfies_snapshot(found->rel, found->found, crosscheck))
		report_concurrent_update();
	writer->context.kind = image ? CHANGE_UPDATE : CHANGE_DELETE;
	if (options->inspect)
		options->inspect(writer->context.kind, false, target_found_row(writer->target, found),
						 options->inspector_argument);
	if ((image && !overlay_image(writer, target_found_row(writer->target, found), image)) ||
		row_is_contested(writer, found, image ? LockTupleNoKeyExclusive : LockTupleExclusive))
		return;
	if (image == NULL)
		writer->counts.deleted += store_delete(store);
	else if (writer->routing == NULL || store_accepts(store, writer->row))
		writer->counts.updated += store_update(store, writer->row);
	else
	{
		writer->batch_bytes += (int64) heap_compute_data_size(
			writer->row->tts_tupleDescriptor, writer->row->tts_values, writer->row->tts_isnull);
		writer->counts.updated += store_delete(store) && insert_row(writer);
	}
}

static void
replace_matching_rows(Writer *writer, const Change *change, int64 count)
{
	target_decode(writer->target, change->old_row, writer->sought);

	/* Deleting duplicates outlasts the per-row memory. */
	if (count > 1)
		ExecMaterializeSlot(writer->sought);
	locator_search(writer->locator, writer->sought,
				   writer->key_tells_partition ? route(writer, writer->sought) : -1, false);
	for (; count > 0; count--)
	{
		int leaf = locator_next(writer->locator);

		/* A group of equal values may have shown any of them. */
		if (leaf < 0 && writer->target->key.count == 0)
		{
			locator_search(writer->locator, writer->sought, -1, true);
			leaf = locator_next(writer->locator);
		}
		if (leaf < 0 && writer->context.options.missed_a_row)
		{
			*writer->context.options.missed_a_row = true;
			return;
		}
		if (leaf < 0)
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
					errmsg("a row that its master changed is missing from %s",
						   relation_sql_name(RelationGetRelid(writer->target->root))),
					errdetail("A trigger may have discarded or altered it."),
					errhint("Refresh with method => 'complete'."));
		replace_found_row(writer, leaf, change->kind == CHANGE_UPDATE ? change->new_row : NULL);
		count_in_batch(writer);
		ResetPerTupleExprContext(writer->estate);
	}
}

/* Applies a change to "count" equal rows. */
void
writer_apply(Writer *writer, const Change *change, int64 count)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));

	if (change->kind != CHANGE_INSERT)
		replace_matching_rows(writer, change, count);
	for (; change->kind == CHANGE_INSERT && count > 0; count--)
	{
		insert_image(writer, change->new_row);
		count_in_batch(writer);
		ResetPerTupleExprContext(writer->estate);
	}
	MemoryContextSwitchTo(caller);
}

/* Locks the leaf's "found" row, and makes that its latest version. */
static void
lock_found_row(const Writer *writer, const Leaf *leaf)
{
	ItemPointerData tid = leaf->found->tts_tid;

	if (table_tuple_lock(leaf->rel, &tid, writer->target->snapshot, leaf->found,
						 GetCurrentCommandId(true), LockTupleNoKeyExclusive, LockWaitBlock,
						 TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &(TM_FailureData){0}) != TM_Ok)
		report_concurrent_update();
}

/*
 * The row with an image's key, with the root's columns and until the next call; or NULL.
 * A locked one may be later than the target's snapshot, and then have another key.
 */
TupleTableSlot *
writer_find(Writer *writer, const Field *key_image, bool lock, RowAddress *address)
{
	MemoryContext caller;

	ResetPerTupleExprContext(writer->estate);
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	target_decode(writer->target, key_image, writer->sought);
	locator_search(writer->locator, writer->sought,
				   writer->key_tells_partition ? route(writer, writer->sought) : -1, false);
	if (writer->key_tells_partition)
		locator_stay_in_leaf(writer->locator);
	MemoryContextSwitchTo(caller);
	return writer_find_next(writer, lock, address);
}

/* For a key that is not unique yet. */
TupleTableSlot *
writer_find_next(Writer *writer, bool lock, RowAddress *address)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	Leaf *leaf;

	address->leaf = locator_next(writer->locator);
	MemoryContextSwitchTo(caller);
	if (address->leaf < 0)
		return NULL;
	leaf = &writer->target->leaves[address->leaf];
	if (lock)
		lock_found_row(writer, leaf);
	address->tid = leaf->found->tts_tid;
	return target_found_row(writer->target, leaf);
}

/* Updates the row at an address, or without a new row deletes it. */
void
writer_replace(Writer *writer, const RowAddress *address, const Field *new_row)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	Leaf *leaf = &writer->target->leaves[address->leaf];
	ItemPointerData tid = address->tid;

	if (!table_tuple_fetch_row_version(leaf->rel, &tid, writer->target->snapshot, leaf->found))
		elog(ERROR, "could not fetch a row to replace");
	replace_found_row(writer, address->leaf, new_row);
	count_in_batch(writer);
	ResetPerTupleExprContext(writer->estate);
	MemoryContextSwitchTo(caller);
}

/* Checks unique and exclusion constraints; foreign keys are left to the caller. */
WriteCounts
writer_end(Writer *writer)
{
	EState *estate = writer->estate;
	WriteCounts counts = writer->counts;

	end_batch(writer);
	locator_end(writer->locator);
	if (writer->dirty_locator)
		locator_end(writer->dirty_locator);
	for (int i = 0; i < writer->target->nleaves; i++)
		if (writer->stores[i])
			store_close(writer->stores[i]);
	if (writer->context.options.index_checks == NULL)
		checks_run(writer->context.index_checks);
	EvalPlanQualEnd(&writer->context.epq);
	ExecResetTupleTable(estate->es_tupleTable, false);
	if (writer->routing)
		ExecCleanupTupleRouting(writer->modify, writer->routing);
	ExecCloseResultRelations(estate);
	ExecCloseRangeTableRelations(estate);
	FreeExecutorState(estate);
	CommandCounterIncrement();
	return counts;
}
