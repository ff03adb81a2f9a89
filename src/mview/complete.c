/*
 * complete.c
 *		Running a view's query.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "change/codec.h"
#include "mview/complete.h"

typedef struct RowEncoder
{
	DestReceiver receiver;
	const Layout *layout;
	Batcher *batcher;
	Codec *codecs;
	MemoryContext row_context;
} RowEncoder;

Layout *
query_layout(const Query *query, int encoding)
{
	Layout *layout = layout_create(list_length(query->targetList), encoding);
	ListCell *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);

		if (!entry->resjunk)
			layout_add(layout, entry->resname ? entry->resname : "?column?", entry->resno,
					   exprType((Node *) entry->expr), exprTypmod((Node *) entry->expr));
	}
	return layout;
}

/* Under the active snapshot. */
static void
execute(Query *rewritten, int plan_options, DestReceiver *receiver)
{
	PlannedStmt *plan = pg_plan_query(copyObject(rewritten), QUERY_LABEL, plan_options, NULL);
	QueryDesc *query = CreateQueryDesc(plan, QUERY_LABEL, GetActiveSnapshot(), InvalidSnapshot,
									   receiver, NULL, NULL, 0);

	ExecutorStart(query, receiver == None_Receiver ? EXEC_FLAG_EXPLAIN_ONLY : 0);
	if (receiver != None_Receiver)
	{
		ExecutorRun(query, ForwardScanDirection, 0);
		ExecutorFinish(query);
	}
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

/* Fails unless the current role may run the query. */
void
query_check(Query *rewritten)
{
	execute(rewritten, 0, None_Receiver);
}

static void
start_rows(DestReceiver *receiver, int operation, TupleDesc desc)
{
	RowEncoder *encoder = (RowEncoder *) receiver;
	const Layout *layout = encoder->layout;

	encoder->codecs = codecs_create(desc, layout->width, layout->encoding);
	encoder->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl row", ALLOCSET_DEFAULT_SIZES);
}

static bool
encode_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	RowEncoder *encoder = (RowEncoder *) receiver;
	MemoryContext caller = MemoryContextSwitchTo(encoder->row_context);
	StringInfo out = batcher_next(encoder->batcher, 1);

	slot_getallattrs(slot);
	write_byte(out, CHANGE_INSERT);
	codecs_encode(encoder->codecs, encoder->layout->width, out, slot->tts_values, slot->tts_isnull);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(encoder->row_context);
	return true;
}

static void
end_rows(DestReceiver *receiver)
{
}

/* Sends all the query's rows, as inserts; those of its tree if there is a run. */
void
query_send_rows(Query *rewritten, Run *run, const Layout *layout, Batcher *batcher)
{
	RowEncoder encoder = {.receiver = {encode_row, start_rows, end_rows, end_rows, DestNone},
						  .layout = layout,
						  .batcher = batcher};
	int plan_options = batcher->sink->allows_parallel_mode ? CURSOR_OPT_PARALLEL_OK : 0;

	if (run)
		run_whole_query(run, plan_options, &encoder.receiver);
	else
		execute(rewritten, plan_options, &encoder.receiver);
}
