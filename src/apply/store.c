/*
 * store.c
 *		Inserting, updating and deleting the rows of one leaf, as the executor would.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "storage/smgr.h"
#include "utils/fmgroids.h"

#include "apply/indexer.h"
#include "apply/store.h"
#include "base/catalog.h"
#include "base/compat.h"

struct Store
{
	StoreContext *context;
	Leaf *leaf;
	ResultRelInfo *info;
	TriggerDesc *triggers; /* those that fire; never NULL */
	List *foreign_keys;	   /* ForeignKey */
	TupleTableSlot *row;   /* for updates */
	Indexer *indexer;	   /* NULL in a load */
	BulkInsertState bulk;
	int insert_options;
	int batched;
	int slots;
	TupleTableSlot **batch;
};

/* A trigger of a foreign key, on the leaf or the root. */
typedef struct ForeignKey
{
	Trigger *trigger;
	Relation table;
	bool referenced;
} ForeignKey;

/* A key that points at a partitioned table is checked there, not at each leaf. */
static void
find_foreign_keys(Store *store, Relation table)
{
	TriggerDesc *triggers = CopyTriggerDesc(table->trigdesc);

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];
		int side = RI_FKey_trigger_type(trigger->tgfoid);
		ForeignKey *key;

		if (side == RI_TRIGGER_NONE || trigger->tgenabled == TRIGGER_DISABLED ||
			(side == RI_TRIGGER_FK && table != store->leaf->rel) ||
			(side == RI_TRIGGER_PK && table != store->context->target->root && trigger->tgisclone))
			continue;
		key = palloc(sizeof(ForeignKey));
		*key = (ForeignKey){trigger, table, side == RI_TRIGGER_PK};
		store->foreign_keys = lappend(store->foreign_keys, key);
	}
}

static bool
trigger_fires(const Store *store, const Trigger *trigger)
{
	const WriteOptions *options = &store->context->options;

	for (int i = 0; i < (int) lengthof(options->skipped_triggers); i++)
	{
		const TriggerFamily *skipped = options->skipped_triggers[i];

		if (skipped && triggers_id_from_name(skipped, trigger->tgname) != 0 &&
			trigger->tgfoid == catalog_function(skipped->function))
			return false;
	}
	return (trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
			trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA) &&
		   TRIGGER_FOR_ROW(trigger->tgtype) && trigger->tgfoid != F_UNIQUE_KEY_RECHECK &&
		   RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_NONE;
}

/*
 * Leaves the executor those that fire on a replica.  Setting
 * session_replication_role instead would discard every cached plan.
 */
static void
select_triggers(Store *store)
{
	TriggerDesc *all = store->info->ri_TrigDesc;
	TriggerDesc *firing = palloc0(sizeof(TriggerDesc));

	for (int i = 0; all && i < all->numtriggers; i++)
	{
		Trigger *trigger = &all->triggers[i];
		bool before = TRIGGER_FOR_BEFORE(trigger->tgtype);

		if (!trigger_fires(store, trigger))
			continue;
		firing->trig_insert_before_row |= before && TRIGGER_FOR_INSERT(trigger->tgtype);
		firing->trig_update_before_row |= before && TRIGGER_FOR_UPDATE(trigger->tgtype);
		firing->trig_delete_before_row |= before && TRIGGER_FOR_DELETE(trigger->tgtype);
		firing->trig_insert_after_row |= !before && TRIGGER_FOR_INSERT(trigger->tgtype);
		firing->trig_update_after_row |= !before && TRIGGER_FOR_UPDATE(trigger->tgtype);
		firing->trig_delete_after_row |= !before && TRIGGER_FOR_DELETE(trigger->tgtype);
		trigger->tgenabled = TRIGGER_FIRES_ALWAYS;

		/* At commit it would run as the caller, not the owner. */
		trigger->tgdeferrable = trigger->tginitdeferred = false;

		/* Left to the executor, a function's cache would land in our per-row memory. */
		fmgr_info(trigger->tgfoid, &store->info->ri_TrigFunctions[firing->numtriggers]);
		firing->triggers = all->triggers;
		firing->triggers[firing->numtriggers++] = *trigger;
	}
	store->triggers = firing;
	store->info->ri_TrigDesc = firing;
}

static Indexer *
begin_indexer(const Store *store)
{
	StoreContext *context = store->context;
	const Target *target = context->target;
	TupleConstr *constraints = RelationGetDescr(store->leaf->rel)->constr;
	bool updates_keep_key = target->key.count > 0 && !context->options.keys_may_change &&
							!store->triggers->trig_update_before_row &&
							!(constraints && constraints->has_generated_stored);

	return indexer_begin(
		store->info, context->estate, context->index_checks,
		updates_keep_key ? target_identity_columns(target, store->leaf) : NULL,
		context->options.triggers_may_query ? 0 : maintenance_work_mem / 4 / target->nleaves);
}

Store *
store_open(StoreContext *context, Leaf *leaf)
{
	EState *estate = context->estate;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Store *store = palloc0(sizeof(Store));

	store->context = context;
	store->leaf = leaf;
	store->info = makeNode(ResultRelInfo);
	InitResultRelInfo(store->info, leaf->rel, 1, NULL, 0);
	estate->es_opened_result_relations = lappend(estate->es_opened_result_relations, store->info);
	select_triggers(store);
	find_foreign_keys(store, leaf->rel);
	if (leaf->rel != context->target->root)
		find_foreign_keys(store, context->target->root);
	store->row = table_slot_create(leaf->rel, &estate->es_tupleTable);
	store->batch = palloc(MAX_BATCH_ROWS * sizeof(TupleTableSlot *));

	/* Frozen rows spare a snapshot from before the load the sight of an empty table. */
	if (context->options.load)
		store->insert_options = TABLE_INSERT_SKIP_FSM | TABLE_INSERT_FROZEN;
	else
		store->indexer = begin_indexer(store);
	MemoryContextSwitchTo(caller);
	return store;
}

bool
store_runs_user_code(const Store *store)
{
	TupleConstr *constraints = RelationGetDescr(store->leaf->rel)->constr;

	return store->triggers->numtriggers > 0 || store->info->ri_NumIndices > 0 ||
		   (constraints && (constraints->num_check > 0 || constraints->num_defval > 0));
}

static void
copy_to_leaf(const Store *store, TupleTableSlot *root_row, TupleTableSlot *row)
{
	int width = row->tts_tupleDescriptor->natts;

	if (store->leaf->from_root)
		(void) execute_attr_map_slot(store->leaf->from_root, root_row, row);
	else
	{
		ExecClearTuple(row);
		memcpy(row->tts_values, root_row->tts_values, width * sizeof(Datum));
		memcpy(row->tts_isnull, root_row->tts_isnull, width * sizeof(bool));
		ExecStoreVirtualTuple(row);
	}
	row->tts_tableOid = RelationGetRelid(store->leaf->rel);
}

/* Whether the row belongs in this partition. */
bool
store_accepts(Store *store, TupleTableSlot *root_row)
{
	copy_to_leaf(store, root_row, store->row);
	return ExecPartitionCheck(store->info, store->row, store->context->estate, false);
}

static void
inspect_new_row(const Store *store, TupleTableSlot *row)
{
	const StoreContext *context = store->context;

	if (store->leaf->to_root)
		row = execute_attr_map_slot(store->leaf->to_root, row, context->target->root_row);
	context->options.inspect(context->kind, true, row, context->options.inspector_argument);
}

static void
complete_and_check(const Store *store, TupleTableSlot *row, bool partition_is_right)
{
	TupleConstr *constraints = RelationGetDescr(store->leaf->rel)->constr;
	EState *estate = store->context->estate;

	if (constraints && constraints->has_generated_stored)
		ExecComputeStoredGenerated(store->info, estate, row, CMD_INSERT);
	if (store->context->options.inspect)
		inspect_new_row(store, row);
	if (constraints)
		ExecConstraints(store->info, row, estate);
	if (store->leaf->rel->rd_rel->relispartition && !partition_is_right)
		(void) ExecPartitionCheck(store->info, row, estate, true);
}

static void
check_later(const Store *store, const ForeignKey *key, const TupleTableSlot *row)
{
	checks_add(store->context->options.foreign_keys,
			   (Check){key->referenced ? CHECK_REFERENCED : CHECK_REFERENCING, key->trigger->tgoid,
					   RelationGetRelid(key->table), RelationGetRelid(store->leaf->rel),
					   row->tts_tid});
}

static void
check_foreign_keys_later(const Store *store, int event, const TupleTableSlot *row)
{
	ListCell *cell;

	foreach(cell, store->foreign_keys)
		if (((ForeignKey *) lfirst(cell))->trigger->tgtype & event)
			check_later(store, lfirst(cell), row);
}

static void
check_changed_foreign_keys_later(const Store *store, TupleTableSlot *root_row)
{
	TupleTableSlot *old = store->leaf->found;
	ListCell *cell;

	foreach(cell, store->foreign_keys)
	{
		ForeignKey *key = lfirst(cell);
		bool on_leaf = key->table == store->leaf->rel;

		if (!TRIGGER_FOR_UPDATE(key->trigger->tgtype))
			continue;
		if (!key->referenced &&
			RI_FKey_fk_upd_check_required(key->trigger, key->table, old, store->row))
			check_later(store, key, store->row);
		if (key->referenced &&
			RI_FKey_pk_upd_check_required(
				key->trigger, key->table,
				on_leaf ? old : target_found_row(store->context->target, store->leaf),
				on_leaf ? store->row : root_row))
			check_later(store, key, old);
	}
}

/* Holds the row back until store_flush.  False if a trigger discarded it. */
bool
store_insert(Store *store, TupleTableSlot *root_row)
{
	EState *estate = store->context->estate;
	bool has_trigger = store->triggers->trig_insert_before_row;
	TupleTableSlot *row;

	if (store->batched == store->slots)
	{
		MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);

		store->batch[store->slots++] = table_slot_create(store->leaf->rel, NULL);
		MemoryContextSwitchTo(caller);
	}
	row = store->batch[store->batched];
	copy_to_leaf(store, root_row, row);
	if (has_trigger && !ExecBRInsertTriggers(estate, store->info, row))
		return false;
	complete_and_check(store, row,
					   store->leaf->rel != store->context->target->root && !has_trigger);
	ExecMaterializeSlot(row);
	store->batched++;

	/* The trigger may look at the table when the next row comes. */
	if (has_trigger)
		store_flush(store);
	return true;
}

bool
store_has_batch(const Store *store)
{
	return store->batched > 0;
}

static void
drop_batch_slots(Store *store)
{
	while (store->slots > 0)
		ExecDropSingleTupleTableSlot(store->batch[--store->slots]);
}

/* A load goes through a ring of buffers once it is too large to keep in the cache. */
static void
consider_buffer_ring(Store *store)
{
	BlockNumber filling = RelationGetTargetBlock(store->leaf->rel);
	MemoryContext caller;

	if (store->bulk || !store->context->options.load || store->context->target->nleaves > 1 ||
		filling == InvalidBlockNumber || filling < (BlockNumber) NBuffers / 4)
		return;
	caller = MemoryContextSwitchTo(store->context->estate->es_query_cxt);
	store->bulk = GetBulkInsertState();
	MemoryContextSwitchTo(caller);
}

void
store_flush(Store *store)
{
	if (store->batched == 0)
		return;
	consider_buffer_ring(store);
	table_multi_insert(store->leaf->rel, store->batch, store->batched, GetCurrentCommandId(true),
					   store->insert_options, store->bulk);
	for (int i = 0; i < store->batched; i++)
	{
		TupleTableSlot *row = store->batch[i];

		if (store->indexer)
			indexer_add(store->indexer, row, ROW_INSERTED);
		if (store->triggers->trig_insert_after_row)
			ExecARInsertTriggers(store->context->estate, store->info, row, NIL, NULL);
		check_foreign_keys_later(store, TRIGGER_TYPE_INSERT, row);
		ExecClearTuple(row);
	}
	store->batched = 0;

	/* Or each of a thousand partitions could come to keep a full batch of them. */
	if (store->context->target->nleaves > 1)
		drop_batch_slots(store);
}

void
report_concurrent_update(void)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not serialize access due to concurrent update"),
			errhint("Run the transaction again."));
}

static void
require_success(TM_Result result)
{
	if (result == TM_SelfModified)
		ereport(
			ERROR, errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
			errmsg("a trigger has changed a row that was to be replicated"),
			errhint("Let REPLICA and ALWAYS triggers change only their own row, or other tables."));
	if (result != TM_Ok)
		report_concurrent_update();
}

/* Replaces the leaf's "found" row.  False if a trigger prevented it. */
bool
store_update(Store *store, TupleTableSlot *root_row)
{
	StoreContext *context = store->context;
	ItemPointerData tid = store->leaf->found->tts_tid;
	TU_UpdateIndexes update_indexes;
	TM_FailureData failure;
	LockTupleMode lock_mode;

	copy_to_leaf(store, root_row, store->row);
	if (store->triggers->trig_update_before_row &&
		!ExecBRUpdateTriggers(context->estate, &context->epq, store->info, &tid, NULL, store->row,
							  NULL, NULL, false))
		return false;
	complete_and_check(store, store->row, false);
	require_success(table_tuple_update(
		store->leaf->rel, &tid, store->row, GetCurrentCommandId(true), context->target->snapshot,
		InvalidSnapshot, true, &failure, &lock_mode, &update_indexes));
	if (update_indexes != TU_None)
		indexer_add(store->indexer, store->row,
					only_summarizing(update_indexes) ? ROW_UPDATED_IN_PAGE : ROW_UPDATED);
	if (store->triggers->trig_update_after_row)
		ExecARUpdateTriggers(context->estate, store->info, NULL, NULL, &tid, NULL, store->row, NIL,
							 NULL, false);
	check_changed_foreign_keys_later(store, root_row);
	return true;
}

/* Deletes the leaf's "found" row.  False if a trigger prevented it. */
bool
store_delete(Store *store)
{
	StoreContext *context = store->context;
	ItemPointerData tid = store->leaf->found->tts_tid;

	if (store->triggers->trig_delete_before_row &&
		!ExecBRDeleteTriggers(context->estate, &context->epq, store->info, &tid, NULL, NULL, NULL,
							  NULL, false))
		return false;
	require_success(table_tuple_delete(store->leaf->rel, &tid, GetCurrentCommandId(true),
									   context->target->snapshot, InvalidSnapshot, true,
									   &(TM_FailureData){0}, false));
	if (store->triggers->trig_delete_after_row)
		ExecARDeleteTriggers(context->estate, store->info, &tid, NULL, NULL, false);
	check_foreign_keys_later(store, TRIGGER_TYPE_DELETE, store->leaf->found);
	return true;
}

/* Completes the indexes. */
void
store_close(Store *store)
{
	drop_batch_slots(store);
	if (store->indexer)
		indexer_end(store->indexer);
	if (store->bulk)
		FreeBulkInsertState(store->bulk);
	table_finish_bulk_insert(store->leaf->rel, store->insert_options);
}
