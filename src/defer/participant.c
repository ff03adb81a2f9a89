/*
 * participant.c
 *		Applying a transaction that its origin is committing with ours.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"

#include "base/subtransaction.h"
#include "defer/inbound.h"
#include "defer/participant.h"
#include "defer/receive.h"
#include "log/queue_rows.h"

/* How often we start again for writers that commit as we go. */
#define MAX_ATTEMPTS 100

typedef struct Attempt
{
	ApplyOptions options;
	Transaction *transaction;
	Stash *stash;
	const char *waiting_for;
} Attempt;

/* The same at every site; the lower, the more senior. */
static uint32
seniority(const char *site)
{
	return bytes_hash(byte_reader(site, strlen(site)));
}

/* Shows the seniority of whom we work for, until our transaction ends. */
static void
announce_seniority(uint32 rank)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relation("master_data"), rank, 0);
	(void) LockAcquire(&tag, ShareLock, false, false);
}

/* For whoever locks a group's tables at several sites: synchronous writers are to give way. */
void
announce_highest_seniority(void)
{
	announce_seniority(0);
}

void
report_not_preparable(void)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot prepare a transaction that has written to a group of synchronous masters"),
		errhint("Write at one of them, in a transaction that begins there."));
}

/* Whether the applier of a senior site's transaction waits for us, directly or not. */
bool
keeps_senior_site_waiting(const char *own_site)
{
	return catalog_row("WITH RECURSIVE waiting (pid) AS ("
					   "  SELECT pid FROM pg_locks WHERE locktype = 'object' AND database = $1"
					   "    AND classid = 'repl.master_data'::regclass AND objid < $2 AND pid <> $3"
					   "  UNION SELECT unnest(pg_blocking_pids(pid)) FROM waiting)"
					   " SELECT FROM waiting WHERE pid = $3",
					   "ooi", MyDatabaseId, seniority(own_site), MyProcPid) != NULL;
}

static void
apply(void *argument)
{
	Attempt *attempt = argument;
	Applier *applier = applier_create(attempt->options);

	if (attempt->stash)
		applier_run_pieces(applier, attempt->transaction->key, stash_read, attempt->stash);
	else
		(void) applier_run(applier, attempt->transaction, 1);
	attempt->waiting_for = applier->waiting_for;
	applier_finish(applier);
	check_deferred_constraints();
}

/*
 * The first attempt expects no trouble.  What it meets may be a transaction that has committed
 * elsewhere and is only prepared here, so the second waits for those, and locks.  From the third on
 * a conflict is real, and is resolved, unless we lack an asynchronous master's changes.
 */
static void
apply_until_done(const ChunkHeader *header, Attempt *attempt)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "repl attempt", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	for (int number = 1;; number++)
	{
		ErrorData *error;

		attempt->options = (ApplyOptions){.origin = header->origin,
										  .hopeful = number == 1,
										  .lock_rows = number > 1,
										  .speculative = number <= 2,
										  .ignores_markers = number <= 2};
		error = try_step(apply, attempt);
		if (error == NULL)
			break;
		if (error->hint && strstr(error->hint, "retry_error"))
			error->hint =
				"Nothing is queued. Push from the other masters, see repl.compare(), or use repl.add_resolution().";
		if (number == MAX_ATTEMPTS || (error->sqlerrcode != ERRCODE_T_R_SERIALIZATION_FAILURE &&
									   (number > 2 || !error_is_of_transaction(error))))
			ReThrowError(error);
		MemoryContextReset(context);
		inbound_await_prepared(header);
	}
	MemoryContextSwitchTo(caller);
}

/* With a stash, that has the transaction's records.  Returns whether it may have met a conflict. */
bool
synchronous_apply(const ChunkHeader *header, Transaction *transaction, Stash *stash)
{
	Attempt attempt = {.transaction = transaction, .stash = stash};
	Inbound *inbound = palloc(header->nfeeds * sizeof(Inbound));

	for (int i = 0; i < header->nfeeds; i++)
	{
		if (!header->feeds[i].of_group)
			report_damaged_data("A synchronous transaction is of no group.");
		inbound[i] = inbound_of_feed(&header->feeds[i], header->origin, false);
	}
	if (queue_writers_synchronous() != NIL)
		report_not_preparable();
	announce_seniority(seniority(header->origin));
	apply_until_done(header, &attempt);
	if (attempt.waiting_for)
		ereport(
			ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("the transaction builds on changes of site \"%s\" that have not arrived here",
				   attempt.waiting_for),
			errhint("Push from that site, then run the transaction again."));
	for (int i = 0; i < header->nfeeds; i++)
	{
		inbound[i].progress = progress_of_transaction(&inbound[i].progress, transaction->key);
		inbound_enqueue_marker(&inbound[i]);
	}
	receive_before_commit();
	return !attempt.options.speculative;
}
