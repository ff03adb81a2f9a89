/*
 * applier.c
 *		Applying another site's transactions within one of ours.
 *
 * Row changes gather in a batch until a call has to see them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/sinval.h"
#include "utils/memutils.h"

#include "defer/applier.h"
#include "defer/call.h"
#include "defer/inbound.h"
#include "log/queue_rows.h"

typedef struct PieceRun
{
	Applier *applier;
	TransactionKey key;
	MemoryContext context;
	int64 earlier;
} PieceRun;

/* What headings are bound to may have changed. */
static void
rebind(Applier *applier)
{
	static uint64 binders;

	applier->binder = ++binders;
	applier->replicas = NIL;
	applier->invalidations = SharedInvalidMessageCounter;
}

/* It lives in the current memory context. */
Applier *
applier_create(ApplyOptions options)
{
	Applier *applier = palloc0(sizeof(Applier));

	if (!options.retrying && !options.forced)
		queue_writers_stay_asynchronous();
	applier->options = options;
	applier->context = CurrentMemoryContext;
	applier->batch_context =
		GenerationContextCreate(CurrentMemoryContext, "repl batch", 0, 8 * 1024, 1024 * 1024);
	applier->culprit.conflict = CONFLICT_NONE;
	initStringInfo(&applier->events);
	initStringInfo(&applier->undo);
	record_writer_init(&applier->conflicts);
	rebind(applier);
	return applier;
}

/*
 * Spares opening the tables of one that has finished in an earlier transaction, if nothing has
 * changed.
 */
void
applier_take_over(Applier *applier, const Applier *before)
{
	ListCell *cell;

	foreach(cell, before->replicas)
		LockRelationOid(((Replica *) lfirst(cell))->member.relid, RowExclusiveLock);
	if (before->invalidations != SharedInvalidMessageCounter)
		return;
	applier->binder = before->binder;
	applier->replicas = before->replicas;
	applier->invalidations = before->invalidations;
}

/* Checks the constraints on all rows so far. */
void
applier_finish(Applier *applier)
{
	ListCell *cell;

	applier->culprit = (Culprit){.conflict = CONFLICT_NONE};
	foreach(cell, applier->replicas)
		replica_check(lfirst(cell));
}

static void
run_call(Applier *applier, const Transaction *transaction, const Record *record)
{
	bool is_ddl = record->heading->kind == RECORD_DDL;
	MemoryContext caller;

	if (is_ddl)
		applier_finish(applier);
	applier->culprit = (Culprit){transaction, record, CONFLICT_NONE};
	applier->has_called = true;
	caller = MemoryContextSwitchTo(applier->batch_context);
	invoke_record(record, applier->binder, applier->context);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(applier->batch_context);
	if (is_ddl)
		rebind(applier);
}

static bool
must_wait(Applier *applier, const Transaction *transaction)
{
	bool ignored =
		applier->options.retrying || (applier->options.ignores_markers && !transaction->has_calls);
	int markers = ignored ? 0 : transaction->markers;

	for (int i = 0; i < markers && !applier->waiting_for; i++)
		applier->waiting_for = inbound_awaited_site(&transaction->records[i]);
	return applier->waiting_for != NULL;
}

/* Returns how many were applied or parked.  Their constraints are left to applier_finish. */
int
applier_run(Applier *applier, Transaction *transactions, int count)
{
	int taken = 0;

	for (; taken < count && !applier->stopped_at && (taken == 0 || !applier->has_passed_on) &&
		   !must_wait(applier, &transactions[taken]);
		 taken++)
	{
		const Transaction *transaction = &transactions[taken];

		for (int i = transaction->markers; i < transaction->count && !applier->stopped_at; i++)
		{
			const Record *record = &transaction->records[i];

			CHECK_FOR_INTERRUPTS();
			if (record->heading->kind == RECORD_ROW)
			{
				batch_add(applier, transaction, record);
				continue;
			}
			batch_flush(applier, true);
			if (!applier->stopped_at)
				run_call(applier, transaction, record);
		}
	}
	batch_flush(applier, count > 0 && transactions[count - 1].in_pieces &&
							 !transactions[count - 1].is_last_piece);
	if (applier->stopped_at == NULL)
		return taken;
	applier->waiting_for = NULL;
	return (int) (applier->stopped_at - transactions) + 1;
}

static void
run_piece(ByteReader stream, bool last, void *argument)
{
	PieceRun *run = argument;
	MemoryContext caller;
	Transaction *piece;
	int count;

	if (run->applier->waiting_for)
		return;
	run->applier->culprit = (Culprit){.conflict = CONFLICT_NONE};
	MemoryContextReset(run->context);
	caller = MemoryContextSwitchTo(run->context);
	piece = transactions_read(stream, &count);
	if (count > 1)
		report_damaged_data("A piece holds several transactions.");
	if (count == 1)
	{
		piece->key = run->key;
		piece->earlier = run->earlier;
		piece->in_pieces = true;
		piece->is_last_piece = last;
		run->earlier += piece->count - piece->markers;
		(void) applier_run(run->applier, piece, 1);
	}
	MemoryContextSwitchTo(caller);
}

/* After an error, the source's latest piece must still be there for the culprit's sake. */
void
applier_run_pieces(Applier *applier, TransactionKey key, PieceSource read, void *source)
{
	read(
		source, run_piece,
		&(PieceRun){applier, key,
					AllocSetContextCreate(applier->context, "repl piece", ALLOCSET_DEFAULT_SIZES)});
}
