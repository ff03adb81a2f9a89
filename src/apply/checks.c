/*
 * checks.c
 *		Constraints that a batch of changes may break on its way, checked at its end.
 *
 * This is what the server's deferred triggers do.  They cannot be used in a
 * restricted operation, and their queue does not spill to disk.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tupconvert.h"
#include "miscadmin.h"
#include "storage/buffile.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"

#include "apply/checks.h"
#include "base/compat.h"

struct Checks
{
	MemoryContext context;
	BufFile *file; /* stays in memory while it fits a block */
	int64 count;
};

/* What all checks of one index or trigger on one leaf share. */
typedef struct Checker
{
	Oid key[2]; /* object and leaf */
	Relation table;
	Relation leaf;
	TupleTableSlot *row;
	AttrMap *to_table;
	TupleTableSlot *table_row;
	Relation index;
	IndexInfo *info;
	Trigger *trigger;
} Checker;

Checks *
checks_create(void)
{
	Checks *checks = palloc0(sizeof(Checks));

	checks->context = CurrentMemoryContext;
	return checks;
}

bool
checks_are_due(const Checks *checks)
{
	return checks->count > 0;
}

void
checks_add(Checks *checks, Check check)
{
	MemoryContext caller = MemoryContextSwitchTo(checks->context);

	if (checks->file == NULL)
		checks->file = BufFileCreateTemp(false);
	BufFileWrite(checks->file, &check, sizeof(check));
	checks->count++;
	MemoryContextSwitchTo(caller);
}

static void
prepare_checker(Checker *checker, const Check *check, EState *estate)
{
	TriggerDesc *triggers;

	checker->table = table_open(check->table, NoLock);
	checker->leaf = table_open(check->leaf, NoLock);
	checker->row = table_slot_create(checker->leaf, &estate->es_tupleTable);

	/* A referencing row must stay in its buffer, and a missing value would get it a map even so. */
	checker->to_table = check->table == check->leaf
							? NULL
							: build_attrmap_by_name_if_req(RelationGetDescr(checker->leaf),
														   RelationGetDescr(checker->table), false);
	checker->table_row =
		ExecInitExtraTupleSlot(estate, RelationGetDescr(checker->table), &TTSOpsVirtual);
	checker->index = NULL;
	checker->trigger = NULL;
	if (check->kind == CHECK_INDEX)
	{
		checker->index = index_open(check->object, RowExclusiveLock);
		checker->info = BuildIndexInfo(checker->index);
	}
	triggers = CopyTriggerDesc(checker->table->trigdesc);
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
		if (triggers->triggers[i].tgoid == check->object)
			checker->trigger = &triggers->triggers[i];
}

/* A later batch may have replaced the row, and then perhaps kept its index entries. */
static bool
fetch_live_version(const Checker *checker, ItemPointerData tid)
{
	IndexFetchTableData *fetch = table_index_fetch_begin(checker->leaf);
	bool live =
		table_index_fetch_tuple(fetch, &tid, SnapshotSelf, checker->row, &(bool){false}, NULL);

	table_index_fetch_end(fetch);
	return live;
}

static void
check_index(const Checker *checker, ItemPointer tid, EState *estate)
{
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	if (!fetch_live_version(checker, *tid))
		return;
	GetPerTupleExprContext(estate)->ecxt_scantuple = checker->row;
	FormIndexDatum(checker->info, checker->row, estate, values, nulls);
	if (checker->info->ii_ExclusionOps)
		check_exclusion_constraint(checker->leaf, checker->index, checker->info, tid, values, nulls,
								   estate, false);
	else
		(void) index_insert(checker->index, values, nulls, tid, checker->leaf,
							UNIQUE_CHECK_EXISTING, false, checker->info);
}

/* A foreign key's actions are the master's to take; here it is only checked. */
static void
check_foreign_key(const Checker *checker, bool referenced)
{
	LOCAL_FCINFO(fcinfo, 0);
	TriggerData call = {.type = T_TriggerData,
						.tg_event = TRIGGER_EVENT_ROW | TRIGGER_EVENT_AFTER |
									(referenced ? TRIGGER_EVENT_DELETE : TRIGGER_EVENT_INSERT),
						.tg_relation = checker->table,
						.tg_trigger = checker->trigger,
						.tg_trigslot = checker->row};

	if (checker->to_table)
		call.tg_trigslot =
			execute_attr_map_slot(checker->to_table, checker->row, checker->table_row);
	InitFunctionCallInfoData(*fcinfo, NULL, 0, InvalidOid, (Node *) &call, NULL);
	(void) (referenced ? RI_FKey_noaction_del(fcinfo) : RI_FKey_check_ins(fcinfo));
}

static void
run_check(HTAB *checkers, Check *check, EState *estate)
{
	bool found;
	Checker *checker =
		hash_search(checkers, (Oid[]){check->object, check->leaf}, HASH_ENTER, &found);

	MemoryContextSwitchTo(estate->es_query_cxt);
	if (!found)
		prepare_checker(checker, check, estate);
	ResetPerTupleExprContext(estate);
	MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	if (!table_tuple_fetch_row_version(checker->leaf, &check->tid, SnapshotAny, checker->row))
		elog(ERROR, "could not fetch a row to check");
	if (check->kind == CHECK_INDEX)
		check_index(checker, &check->tid, estate);
	else if (checker->trigger)
		check_foreign_key(checker, check->kind == CHECK_REFERENCED);
}

static void
close_checkers(HTAB *checkers)
{
	HASH_SEQ_STATUS scan;
	Checker *checker;

	hash_seq_init(&scan, checkers);
	while ((checker = hash_seq_search(&scan)) != NULL)
	{
		if (checker->index)
		{
			index_insert_cleanup(checker->index, checker->info);
			index_close(checker->index, NoLock);
		}
		table_close(checker->leaf, NoLock);
		table_close(checker->table, NoLock);
	}
}

/* Raises the first violation.  The rows must be of the current transaction's writing. */
void
checks_run(Checks *checks)
{
	MemoryContext caller = CurrentMemoryContext;
	HASHCTL control = {.keysize = sizeof(Oid[2]), .entrysize = sizeof(Checker), .hcxt = caller};
	EState *estate;
	HTAB *checkers;

	if (checks->file == NULL)
		return;
	estate = CreateExecutorState();
	checkers = hash_create("repl checkers", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	if (BufFileSeek(checks->file, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not rewind a temporary file"));
	for (; checks->count > 0; checks->count--)
	{
		Check check;

		CHECK_FOR_INTERRUPTS();
		if (BufFileRead(checks->file, &check, sizeof(check)) != sizeof(check))
			ereport(ERROR, errcode_for_file_access(), errmsg("could not read a temporary file"));
		run_check(checkers, &check, estate);
	}
	MemoryContextSwitchTo(caller);
	ExecResetTupleTable(estate->es_tupleTable, false);
	close_checkers(checkers);
	FreeExecutorState(estate);
	BufFileClose(checks->file);
	checks->file = NULL;
}
