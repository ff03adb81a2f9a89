/*
 * past_scan.c
 *		Reads a table as it was: its rows now, less those that came, plus those that went.
 *
 * Rows that came are known by their encoding.  Those that went are hashed by what
 * the scan's conditions fix, so a nested loop stays cheap.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "change/codec.h"
#include "delta/past.h"
#include "delta/task.h"

/* What each changed row takes in memory, besides its bytes. */
#define ROW_OVERHEAD 128
#define NO_ROW (-1)

/* One table's changes, in the form that scans need. */
typedef struct Past
{
	TupleDesc desc;
	int width;
	Codec *codecs;
	Tally *came;
	int ncame;
	uint8 *hints; /* a bit for the hash of each such row's by-value columns */
	uint32 hint_mask;
	MinimalTuple *went;
	int nwent;
} Past;

typedef struct PastSource
{
	const Past *past; /* NULL to read the table as it is */
	bool with_those_that_went;
} PastSource;

/* The row's side of an equality, or the other. */
typedef struct Operand
{
	ExprState *value;
	FmgrInfo hash;
	Oid collation;
} Operand;

/* How many equal rows that came have been passed over, in which round of the scan. */
typedef struct Passed
{
	uint64 round;
	int64 count;
} Passed;

typedef struct PastScan
{
	CustomScanState base;
	PastSource source;
	const List *columns;
	const List *positions;
	Datum *values;
	bool *nulls;
	StringInfoData image;
	uint64 round;
	Passed *passed;

	List *row_keys; /* Operand */
	List *wanted_keys;
	ExprState *filter; /* the conditions on the row alone, which may guard those */
	int *buckets;	   /* chains of the rows that went */
	int *chain;
	uint32 mask;
	bool present_is_done;
	int next;
	int64 copies; /* of the row in "gone" that are still to be returned */
	TupleTableSlot *gone;
} PastScan;

static inline uint32
hint_of(const Past *past, const Datum *values, const bool *nulls)
{
	uint32 hash = 0;

	for (int i = 0; i < past->width; i++)
		if (past->codecs[i].typbyval && !nulls[i])
			hash = hash * 31 +
				   (uint32) (values[i] & (past->codecs[i].typlen < 4 ? 0xFF : PG_UINT32_MAX));
	return murmurhash32(hash) & past->hint_mask;
}

static void
add_row_that_came(Past *past, const TupleTableSlot *slot, int64 count, StringInfo image)
{
	uint32 hint = hint_of(past, slot->tts_values, slot->tts_isnull);

	past->hints[hint / 8] |= 1 << (hint % 8);
	past->ncame++;
	codecs_encode(past->codecs, past->width, image, slot->tts_values, slot->tts_isnull);
	tally_add(past->came, bytes_written(image), count);
}

/* NULL if the changes do not fit in maintenance_work_mem. */
static Past *
make_past(Rows *changes)
{
	int64 room = (int64) maintenance_work_mem * 1024 - changes->count * ROW_OVERHEAD;
	Past *past = palloc0(sizeof(Past));
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "repl row", ALLOCSET_SMALL_SIZES);
	StringInfoData image;
	int64 weight;

	if (room < 0 || changes->count > (int64) (MaxAllocSize / sizeof(Passed)))
		return NULL;
	initStringInfo(&image);
	past->desc = changes->desc;
	past->width = changes->width;
	past->codecs = codecs_create(changes->desc, changes->width, GetDatabaseEncoding());
	past->came = tally_create(PG_INT32_MAX);
	past->hint_mask = pg_nextpower2_32((uint32) changes->count * 16) - 1;
	past->hints = palloc0(past->hint_mask / 8 + 1);
	past->went = palloc(changes->count * sizeof(MinimalTuple));
	for (rows_rewind(changes); room >= 0 && (weight = rows_next(changes)) != 0;)
	{
		MemoryContext caller;

		if (weight < 0)
		{
			past->went[past->nwent] = ExecCopySlotMinimalTuple(changes->slot);
			room -= past->went[past->nwent++]->t_len;
			continue;
		}
		caller = MemoryContextSwitchTo(scratch);
		image.len = 0;
		add_row_that_came(past, changes->slot, weight, &image);
		room -= image.len;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	return room >= 0 ? past : NULL;
}

/* What a plan's past scan is to find under its name. */
void *
past_for_scan(Run *run, const Op *table, Reading reading)
{
	Progress *progress = &run->progress[table->id];
	PastSource *source = palloc0(sizeof(PastSource));

	if (reading == READ_NOW)
		return source;
	if (progress->past == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(run->context);

		progress->past = make_past(progress->changes);
		MemoryContextSwitchTo(caller);
	}
	if (progress->past == NULL)
		run->outcome = RUN_TOO_LARGE;
	*source = (PastSource){progress->past, reading == READ_BEFORE};
	return source;
}

static Operand *
make_operand(PastScan *scan, Expr *value, Oid hash, Oid collation)
{
	Operand *operand = palloc(sizeof(Operand));

	operand->value = ExecInitExpr(value, &scan->base.ss.ps);
	fmgr_info(hash, &operand->hash);
	operand->collation = collation;
	return operand;
}

static void
prepare_keys(PastScan *scan, const CustomScan *plan)
{
	List *filter = NIL;
	ListCell *cell;

	foreach(cell, plan->scan.plan.qual)
		if (!has_parameter(lfirst(cell), NULL))
			filter = lappend(filter, lfirst(cell));
	scan->filter = ExecInitQual(filter, &scan->base.ss.ps);
	foreach(cell, plan->custom_exprs)
	{
		const OpExpr *key = lfirst(cell);
		Oid left;
		Oid right;

		if (!get_op_hash_functions(key->opno, &left, &right))
			continue;
		scan->row_keys = lappend(scan->row_keys,
								 make_operand(scan, linitial(key->args), left, key->inputcollid));
		scan->wanted_keys = lappend(
			scan->wanted_keys, make_operand(scan, lsecond(key->args), right, key->inputcollid));
	}
}

static void
begin_scan(CustomScanState *node, EState *estate, int flags)
{
	PastScan *scan = (PastScan *) node;
	const CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	const Past *past;

	node->custom_ps = list_make1(ExecInitNode(linitial(plan->custom_plans), estate, flags));
	scan->source = *(PastSource *) get_ENR(estate->es_queryEnv,
										   strVal(list_nth(plan->custom_private, PAST_NAME)))
						->reldata;
	scan->columns = list_nth(plan->custom_private, PAST_COLUMNS);
	scan->positions = list_nth(plan->custom_private, PAST_POSITIONS);
	scan->values = palloc(list_length(scan->columns) * sizeof(Datum));
	scan->nulls = palloc(list_length(scan->columns) * sizeof(bool));
	scan->round = 1;
	(void) ExecStoreAllNullTuple(node->ss.ss_ScanTupleSlot);
	past = scan->source.past;
	if (past == NULL)
		return;
	initStringInfo(&scan->image);
	scan->passed = palloc0(past->ncame * sizeof(Passed));
	scan->gone = ExecInitExtraTupleSlot(estate, past->desc, &TTSOpsMinimalTuple);
	prepare_keys(scan, plan);
}

static TupleTableSlot *
store_row(PastScan *scan, const Datum *values, const bool *nulls)
{
	TupleTableSlot *row = ExecClearTuple(scan->base.ss.ss_ScanTupleSlot);

	for (int i = 0; i < list_length(scan->columns); i++)
	{
		row->tts_values[list_nth_int(scan->columns, i) - 1] = values[i];
		row->tts_isnull[list_nth_int(scan->columns, i) - 1] = nulls[i];
	}
	return ExecStoreVirtualTuple(row);
}

/* Of equal rows, the first ones count as those that came. */
static bool
row_came(PastScan *scan)
{
	const Past *past = scan->source.past;
	uint32 hint = hint_of(past, scan->values, scan->nulls);
	ExprContext *context = scan->base.ss.ps.ps_ExprContext;
	MemoryContext caller;
	int64 count;
	int number;

	if (!(past->hints[hint / 8] & (1 << (hint % 8))))
		return false;
	ResetExprContext(context);
	caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	scan->image.len = 0;
	codecs_encode(past->codecs, past->width, &scan->image, scan->values, scan->nulls);
	MemoryContextSwitchTo(caller);
	count = tally_find(past->came, bytes_written(&scan->image), &number);
	if (count == 0)
		return false;
	if (scan->passed[number].round != scan->round)
		scan->passed[number] = (Passed){scan->round, 0};
	return scan->passed[number].count++ < count;
}

static bool
next_present_row(PastScan *scan)
{
	do
	{
		TupleTableSlot *row = ExecProcNode(linitial(scan->base.custom_ps));

		if (TupIsNull(row))
			return false;
		slot_getallattrs(row);
		for (int i = 0; i < list_length(scan->positions); i++)
		{
			scan->values[i] = row->tts_values[list_nth_int(scan->positions, i)];
			scan->nulls[i] = row->tts_isnull[list_nth_int(scan->positions, i)];
		}
	} while (scan->source.past && row_came(scan));
	return true;
}

static void
fetch_gone(PastScan *scan, int number)
{
	slot_getallattrs(ExecStoreMinimalTuple(scan->source.past->went[number], scan->gone, false));
}

static uint32
bucket_of(PastScan *scan, const List *operands)
{
	ExprContext *context = scan->base.ss.ps.ps_ExprContext;
	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	uint32 hash = 0;
	ListCell *cell;

	foreach(cell, operands)
	{
		Operand *operand = lfirst(cell);
		bool isnull;
		Datum value = ExecEvalExpr(operand->value, context, &isnull);

		if (!isnull)
			hash = hash_combine(
				hash, DatumGetUInt32(FunctionCall1Coll(&operand->hash, operand->collation, value)));
	}
	MemoryContextSwitchTo(caller);
	ResetExprContext(context);
	return hash & scan->mask;
}

static void
hash_those_that_went(PastScan *scan)
{
	int count = scan->source.past->nwent;
	ExprContext *row_context = scan->base.ss.ps.ps_ExprContext;
	MemoryContext context = scan->base.ss.ps.state->es_query_cxt;

	scan->mask = scan->row_keys ? pg_nextpower2_32(2 * count + 1) - 1 : 0;
	scan->buckets = MemoryContextAlloc(context, (scan->mask + (Size) 1) * sizeof(int));
	scan->chain = MemoryContextAlloc(context, count * sizeof(int));
	memset(scan->buckets, NO_ROW, (scan->mask + (Size) 1) * sizeof(int));
	for (int i = 0; i < count; i++)
	{
		uint32 bucket;

		CHECK_FOR_INTERRUPTS();
		fetch_gone(scan, i);
		row_context->ecxt_scantuple =
			store_row(scan, scan->gone->tts_values, scan->gone->tts_isnull);
		if (!ExecQualAndReset(scan->filter, row_context))
			continue;
		bucket = bucket_of(scan, scan->row_keys);
		scan->chain[i] = scan->buckets[bucket];
		scan->buckets[bucket] = i;
	}
}

static TupleTableSlot *
next_row(ScanState *node)
{
	PastScan *scan = (PastScan *) node;

	if (!scan->present_is_done)
	{
		if (next_present_row(scan))
			return store_row(scan, scan->values, scan->nulls);
		scan->present_is_done = true;
		scan->next = NO_ROW;
		if (scan->source.with_those_that_went && scan->buckets == NULL)
			hash_those_that_went(scan);
		if (scan->source.with_those_that_went)
			scan->next = scan->buckets[bucket_of(scan, scan->wanted_keys)];
	}
	if (scan->copies == 0)
	{
		if (scan->next == NO_ROW)
			return ExecClearTuple(node->ss_ScanTupleSlot);
		fetch_gone(scan, scan->next);
		scan->copies = -DatumGetInt64(scan->gone->tts_values[scan->source.past->width]);
		scan->next = scan->chain[scan->next];
	}
	scan->copies--;
	return store_row(scan, scan->gone->tts_values, scan->gone->tts_isnull);
}

static TupleTableSlot *
exec_scan(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, NULL);
}

static void
rescan(CustomScanState *node)
{
	PastScan *scan = (PastScan *) node;
	PlanState *present = linitial(node->custom_ps);

	scan->round++;
	scan->present_is_done = false;
	scan->copies = 0;
	if (node->ss.ps.chgParam)
		UpdateChangedParamSet(present, node->ss.ps.chgParam);
	if (present->chgParam == NULL)
		ExecReScan(present);
}

static void
end_scan(CustomScanState *node)
{
	ExecEndNode(linitial(node->custom_ps));
}

static Node *
create_scan(CustomScan *plan)
{
	static const CustomExecMethods methods = {"repl past", begin_scan, exec_scan, end_scan, rescan};
	PastScan *scan = palloc0(sizeof(PastScan));

	NodeSetTag(scan, T_CustomScanState);
	scan->base.methods = &methods;
	return (Node *) scan;
}

const CustomScanMethods past_scan_methods = {"repl past", create_scan};
