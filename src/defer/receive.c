/*
 * receive.c
 *		repl.receive(), which applies a chunk of a push and says how far it got.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/names.h"
#include "defer/participant.h"
#include "defer/receive.h"
#include "defer/reception.h"

/* The gap between two chunks of a push, which is still under way. */
#define GAP_MILLISECONDS 20
#define LONGEST_STAY_MILLISECONDS 2000

#define KEPT_ATTEMPTS_BYTES (2 * 1024 * 1024)

PG_FUNCTION_INFO_V1(repl_receive);

int push_lock_timeout = 30000;
void (*receive_before_commit)(void);

/*
 * Ends the active snapshot.  The sender may purge on our word, but has it only once the push has
 * ended.
 */
static void
commit(const Reception *reception, bool durably)
{
	PopActiveSnapshot();
	if (durably)
		ForceSyncCommit();
	else
		(void) set_config_option("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_LOCAL, true, 0, false);
	if (reception->may_commit)
		SPI_commit();
}

/*
 * Waits at the next transaction's markers for as long as their site is pushing too.  Two sites that
 * have taken turns at the same rows may alternate thousands of times.  Returns whether to go on.
 */
static bool
linger(const Reception *reception)
{
	const Transaction *next = &reception->transactions[reception->next];
	TimestampTz start = GetCurrentTimestamp();
	TimestampTz until = TimestampTzPlusMilliseconds(start, reception->header.grace);

	for (int i = 0; i < next->markers;)
	{
		const char *site;

		MemoryContextReset(CurrentMemoryContext);
		site = inbound_awaited_site(&next->records[i]);
		if (site == NULL)
		{
			i++;
			continue;
		}
		if (inbound_is_present(site))
			until =
				Max(until, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), GAP_MILLISECONDS));
		if (GetCurrentTimestamp() >=
			Min(until, TimestampTzPlusMilliseconds(start, LONGEST_STAY_MILLISECONDS)))
			return false;
		pause_for(1);
	}
	return true;
}

static void
receive_chunk(Reception *reception, StringInfo answer)
{
	MemoryContext attempt =
		AllocSetContextCreate(CurrentMemoryContext, "repl attempt", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(attempt);
	bool finished;

	PushActiveSnapshot(GetTransactionSnapshot());
	finished = (reception->header.flags & CHUNK_EARLY) && attempt_early(reception);
	while (!finished)
	{
		MemoryContextSwitchTo(attempt);
		if (reception->predecessor == NULL ||
			MemoryContextMemAllocated(attempt, true) > KEPT_ATTEMPTS_BYTES)
		{
			reception->predecessor = NULL;
			MemoryContextReset(attempt);
		}
		attempt_range(reception);
		finished =
			reception->next == reception->count || (reception->reply.outcome != OUTCOME_DONE &&
													reception->reply.outcome != OUTCOME_WAITING);
		if (!finished && reception->may_commit)
		{
			commit(reception, false);
			PushActiveSnapshot(GetTransactionSnapshot());
			MemoryContextSwitchTo(attempt);
		}
		if (reception->reply.outcome == OUTCOME_WAITING)
		{
			reception->predecessor = NULL;
			finished = !reception->may_commit || !linger(reception);
		}
	}
	if (reception->reply.outcome != OUTCOME_DONE)
		halt_run(reception);
	for (int i = 0; i < reception->header.nfeeds; i++)
		reception->reply.progress[i] = reception->inbound[i].progress;
	reply_write(answer, &reception->reply, reception->header.nfeeds);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(attempt);
	commit(reception,
		   reception->reply.outcome != OUTCOME_DONE || (reception->header.flags & CHUNK_LAST));
}

static void
receive(ByteReader in, bool may_commit, StringInfo answer)
{
	Reception *reception = palloc0(sizeof(Reception));
	ChunkHeader *header = &reception->header;

	*header = chunk_header_read(&in);
	if (may_commit && (header->flags & CHUNK_PIECE))
		report_damaged_data("A piece of a transaction comes outside a transaction block.");
	if (stash_present() || (header->flags & (CHUNK_PIECE | CHUNK_FORCED)))
		reception->stash = stash_add(in);
	if (header->flags & CHUNK_FORCED)
		stash_apply_forced();
	if (header->flags & (CHUNK_PIECE | CHUNK_FORCED))
		return;

	reception->transactions = transactions_read(in, &reception->count);
	if (header->nfeeds == 0 ||
		(reception->stash && (reception->count != 1 || (header->flags & CHUNK_EARLY))) ||
		(reception->count > 0 && reception->transactions[reception->count - 1].continues))
		report_damaged_data("A chunk does not hold whole transactions of some queue.");
	for (int i = 0; i < header->nfeeds; i++)
		inbound_authorize(&header->feeds[i]);
	if (header->flags & CHUNK_SYNCHRONOUS)
	{
		if (may_commit || reception->count != 1)
			report_damaged_data("A synchronous transaction is not one within a transaction block.");
		if (synchronous_apply(header, reception->transactions, reception->stash))
			write_byte(answer, true);
		stash_drop();
		return;
	}
	inbound_await_prepared(header);
	reception->may_commit = may_commit;
	reception->commit_follows = may_commit || (reception->stash && !IsSubTransaction());
	prepare_attempts(reception);
	inbound_announce(header->origin, true);
	receive_chunk(reception, answer);
	inbound_announce(header->origin, false);
	stash_drop();
	XactReadOnly |= reception->commit_follows && !may_commit;
}

Datum
repl_receive(PG_FUNCTION_ARGS)
{
	ByteReader chunk = bytea_reader(required_argument(fcinfo, 0, "data"));
	bool may_commit = fcinfo->context && IsA(fcinfo->context, CallContext) &&
					  !castNode(CallContext, fcinfo->context)->atomic && !stash_present();
	StringInfoData answer;
	TupleDesc desc;
	Datum value;

	PreventCommandIfReadOnly("a push");
	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	initStringInfo(&answer);
	SPI_connect_ext(may_commit ? SPI_OPT_NONATOMIC : 0);
	receive(chunk, may_commit, &answer);
	SPI_finish();
	value = PointerGetDatum(bytes_to_bytea(bytes_written(&answer)));
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), &value, &(bool){false}));
}
