/*
 * attempt.c
 *		Applying the next range of a chunk's transactions.
 *
 * A range of the chunk's transactions is applied in a subtransaction, and committed with the
 * progress that it makes.  After an error the range shrinks towards the guilty transaction,
 * which is parked.  After contention it shrinks too, and its locks are given up in between.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "base/subtransaction.h"
#include "defer/receive.h"
#include "defer/reception.h"

/* How long a range of several transactions waits for a lock. */
#define BRIEF_WAIT_MILLISECONDS 50

#define LEAST_RANGE 16

/* The latest run that had to lock rows; its other chunks would too. */
static uint64 contended_run;

void
pause_for(int milliseconds)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, milliseconds,
					 PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

/* Reads where we are.  OUTCOME_WAITING means behind the chunk. */
static Outcome
locate(Reception *reception, bool lock)
{
	const ChunkHeader *header = &reception->header;
	Outcome outcome = OUTCOME_DONE;

	for (int i = 0; i < header->nfeeds; i++)
	{
		const FeedProgress *base = &header->feeds[i].base;
		Inbound *inbound = &reception->inbound[i];

		*inbound = inbound_of_feed(&header->feeds[i], header->origin, lock);
		if (inbound->halted == header->run)
			outcome = OUTCOME_ELSEWHERE;
		else if (!progress_equal(&inbound->progress, base) && outcome != OUTCOME_ELSEWHERE)
			outcome = inbound->progress.count < base->count ? OUTCOME_WAITING : OUTCOME_ELSEWHERE;
	}
	return outcome;
}

static bool
completes_push(const Reception *reception)
{
	return reception->next + reception->taken == reception->count &&
		   (reception->header.flags & CHUNK_COMPLETE);
}

static void
advance_feed(const Reception *reception, int feed, Inbound *inbound)
{
	const ChunkHeader *header = &reception->header;
	Reach before = inbound->progress.reach;
	const Reach *after = &inbound->progress.reach;
	const Transaction *last = NULL;
	bool has_news = false;

	for (int i = 0; i < reception->taken; i++)
	{
		const Transaction *transaction = &reception->transactions[reception->next + i];
		ByteReader shares = transaction->shares;
		Share share;

		while (transaction_next_share(&shares, header->nfeeds, &share))
			if (share.feed == feed)
			{
				progress_count(&inbound->progress, transaction->key, share.only_marker);
				has_news |= !share.only_marker;
				last = transaction;
			}
	}
	if (last)
		progress_step(&inbound->progress, &header->window, last->key);
	if (completes_push(reception))
		progress_complete(&inbound->progress, &header->window);
	else if (reception->applier->waiting_for)
		progress_stop_before(&inbound->progress, &header->window,
							 reception->transactions[reception->next + reception->taken].key);
	inbound_store(inbound);
	has_news |= after->last.history != 0 && after->settled_xid > after->highest_xid &&
				(before.settled_history < after->last.history ||
				 (before.settled_history == after->last.history &&
				  before.settled_xid <= after->highest_xid));
	if (has_news && header->feeds[feed].of_group)
		inbound_enqueue_marker(inbound);
}

static bool
is_pushed_group(const ChunkHeader *header, const char *group)
{
	for (int i = 0; i < header->nfeeds; i++)
		if (header->feeds[i].of_group && strcmp(header->feeds[i].channel, group) == 0)
			return true;
	return false;
}

/* Records that the range's first "taken" transactions are applied or parked. */
static void
advance(Reception *reception)
{
	for (int i = 0; i < reception->header.nfeeds; i++)
		advance_feed(reception, i, &reception->inbound[i]);
	for (int i = 0; i < reception->taken; i++)
	{
		const Transaction *transaction = &reception->transactions[reception->next + i];

		for (int marker = 0; marker < transaction->markers; marker++)
			if (is_pushed_group(&reception->header, transaction->records[marker].heading->group))
				inbound_note_marker(&transaction->records[marker], reception->header.origin);
	}
	for (int i = 0; i < reception->header.nfeeds; i++)
		if (reception->header.feeds[i].of_group && completes_push(reception))
			inbound_purge_versions(&reception->inbound[i]);
}

/* Waiting less than the deadlock timeout makes us, not a local transaction, give way. */
static void
apply_range(Reception *reception)
{
	Applier *applier = reception->applier;
	int patience = Max(DeadlockTimeout / 2, 1);
	int level = NewGUCNestLevel();

	setting_pin(
		"lock_timeout",
		psprintf("%d", reception->range > 1 ? Min(patience, BRIEF_WAIT_MILLISECONDS) : patience));
	if (reception->predecessor)
		applier_take_over(applier, reception->predecessor);
	if (reception->stash)
	{
		applier_run_pieces(applier, reception->transactions->key, stash_read, reception->stash);
		reception->taken = applier->waiting_for == NULL;
	}
	else
		reception->taken =
			applier_run(applier, &reception->transactions[reception->next], reception->range);
	applier_finish(applier);
	check_deferred_constraints();
	AtEOXact_GUC(false, level);
}

static void
finish_range(Reception *reception)
{
	advance(reception);
	if (reception->commit_follows)
		receive_before_commit();
}

static void
apply_and_advance(void *reception)
{
	apply_range(reception);
	finish_range(reception);
}

static bool
someone_waits_for_us(void)
{
	TransactionId xid = GetCurrentTransactionIdIfAny();
	LOCKTAG tag;

	SET_LOCKTAG_TRANSACTION(tag, xid);
	return TransactionIdIsValid(xid) && LockHasWaiters(&tag, ExclusiveLock, false);
}

/*
 * Until the chunks before ours are in, or the run has stopped, or seems to have.  With "patience",
 * we hold locks, and fail past those milliseconds: only a wait for our rows can be seen.
 */
static void
await_turn(Reception *reception, int patience)
{
	MemoryContext look =
		AllocSetContextCreate(CurrentMemoryContext, "repl turn", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(look);
	TimestampTz start = GetCurrentTimestamp();

	while (locate(reception, false) == OUTCOME_WAITING &&
		   !TimestampDifferenceExceeds(start, GetCurrentTimestamp(), push_lock_timeout))
	{
		if (patience > 0 && (someone_waits_for_us() ||
							 TimestampDifferenceExceeds(start, GetCurrentTimestamp(), patience)))
			report_concurrent_update();
		pause_for(1);
		MemoryContextReset(look);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Applies the chunk beside those before it.  All its rows are locked, so if one of those chunks
 * needs any, it waits for us and we give way; if it has changed any, we see its change.
 */
static void
apply_early(void *argument)
{
	Reception *reception = argument;
	TimestampTz start = GetCurrentTimestamp();

	apply_range(reception);
	await_turn(reception, BRIEF_WAIT_MILLISECONDS + (int) Min(2 * TimestampDifferenceMilliseconds(
																	  start, GetCurrentTimestamp()),
															  push_lock_timeout / 2));
	if (reception->taken < reception->count || locate(reception, true) != OUTCOME_DONE)
		report_concurrent_update();
	finish_range(reception);
}

static void
park_and_advance(void *argument)
{
	Reception *reception = argument;
	const Transaction *transaction = &reception->transactions[reception->next];
	const Culprit *culprit = &reception->applier->culprit;

	if (reception->stash)
		park_pieces(reception->header.origin, transaction->key, stash_read, reception->stash,
					culprit, reception->error);
	else
		park(reception->header.origin, transaction, culprit, reception->error);
	reception->taken = 1;
	reception->applier->parked = 1;
	reception->applier->waiting_for = NULL;
	reception->applier->stopped_at =
		reception->header.flags & CHUNK_STOP_ON_ERROR ? transaction : NULL;
	advance(reception);
}

static void
count_success(Reception *reception)
{
	const Applier *applier = reception->applier;

	for (int i = 0; i < reception->taken; i++)
	{
		const Transaction *transaction = &reception->transactions[reception->next++];

		reception->reply.applied += reception->stash || transaction->count > transaction->markers;
	}
	reception->reply.applied -= applier->parked;
	reception->reply.parked += applier->parked;
	for (int i = 0; i < reception->header.nfeeds; i++)
		reception->header.feeds[i].base = reception->inbound[i].progress;
	if (reception->range == reception->limit)
		reception->limit = Min(2 * reception->limit, reception->count);
	reception->contended_since = 0;
	if (applier->stopped_at)
		reception->reply.outcome = OUTCOME_STOPPED;
	else if (applier->waiting_for)
	{
		reception->reply.outcome = OUTCOME_WAITING;
		namestrcpy(&reception->awaited, applier->waiting_for);
		reception->reply.waiting_for = NameStr(reception->awaited);
	}
}

static int
choose_range(const Reception *reception)
{
	int next = reception->next;

	if (reception->suspect >= next)
		return Min(Max(reception->suspect - next, 1), reception->limit);
	if (reception->guilty_before > next)
		return Min((reception->guilty_before - next + 1) / 2, reception->limit);
	return Min(reception->count - next, reception->limit);
}

static void
handle_contention(Reception *reception, ErrorData *error)
{
	TimestampTz now = GetCurrentTimestamp();

	if (reception->contended_since == 0)
		reception->contended_since = now;
	if (TimestampDifferenceExceeds(reception->contended_since, now, push_lock_timeout))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("a pushed transaction has waited too long for a lock"),
				errdetail_internal("%s", error->message),
				errhint("Push again when the transaction that holds it has ended."));
	if (reception->lock_rows || error->sqlerrcode != ERRCODE_T_R_SERIALIZATION_FAILURE)
		reception->limit = Max(reception->range / 4, 1);
	if (reception->lock_rows && reception->range == 1)
		pause_for(1);
	reception->lock_rows = true;
	contended_run = reception->header.run;
}

/* Returns whether the range's one transaction is to be parked. */
static bool
handle_error(Reception *reception, ErrorData *error)
{
	const Transaction *culprit = reception->applier->culprit.transaction;

	if (error_is_contention(error))
		handle_contention(reception, error);
	else if (!error_is_of_transaction(error) || reception->range == 0 ||
			 (reception->applier->has_edits && error_is_of_suspension(error)))
		ReThrowError(error);
	else if (reception->range > 1)
	{
		reception->guilty_before = reception->next + reception->range;
		reception->suspect = culprit ? (int) (culprit - reception->transactions) : -1;
	}
	else if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION && !reception->lock_rows)
		reception->lock_rows = true; /* its rival may have committed only just now */
	else
	{
		reception->limit = Max(reception->next - reception->last_parked, LEAST_RANGE);
		reception->last_parked = reception->next;
		reception->guilty_before = 0;
		return true;
	}
	return false;
}

static void
prepare_attempt(Reception *reception, bool early)
{
	reception->range = early ? reception->count : choose_range(reception);
	reception->applier = applier_create(
		(ApplyOptions){.origin = reception->header.origin,
					   .may_park = !early,
					   .hopeful = true,
					   .stop_on_error = (reception->header.flags & CHUNK_STOP_ON_ERROR) != 0,
					   .lock_rows = reception->lock_rows || early,
					   .speculative = early});
}

void
attempt_range(Reception *reception)
{
	ErrorData *error;

	reception->reply.outcome = locate(reception, true);
	if (reception->reply.outcome == OUTCOME_WAITING)
		reception->reply.outcome = OUTCOME_ELSEWHERE;
	if (reception->reply.outcome != OUTCOME_DONE)
		return;
	prepare_attempt(reception, false);
	reception->error = error = try_step(apply_and_advance, reception);
	reception->predecessor =
		error == NULL && reception->applier->has_passed_on ? reception->applier : NULL;
	if (error && !handle_error(reception, error))
		return;
	if (error)
	{
		(void) locate(reception, false);
		park_and_advance(reception);
	}
	count_success(reception);
}

bool
attempt_early(Reception *reception)
{
	bool has_calls = false;

	for (int i = 0; i < reception->count; i++)
		has_calls |= reception->transactions[i].has_calls;
	prepare_attempt(reception, true);
	if (!has_calls && locate(reception, false) == OUTCOME_WAITING &&
		try_step(apply_early, reception) == NULL)
	{
		count_success(reception);
		return true;
	}
	await_turn(reception, 0);
	return false;
}

/* Takes nothing more of this run. */
void
halt_run(Reception *reception)
{
	(void) locate(reception, true);
	for (int i = 0; i < reception->header.nfeeds; i++)
	{
		reception->inbound[i].halted = reception->header.run;
		inbound_store(&reception->inbound[i]);
	}
}

void
prepare_attempts(Reception *reception)
{
	const ChunkHeader *header = &reception->header;

	reception->limit = reception->count;
	reception->suspect = -1;
	reception->lock_rows = header->run == contended_run;
	reception->inbound = palloc(header->nfeeds * sizeof(Inbound));
	reception->reply.progress = palloc(header->nfeeds * sizeof(FeedProgress));
}
