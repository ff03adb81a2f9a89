/*
 * sender.c
 *		Delivering a destination's backlog.
 *
 * Chunks are sent without waiting for replies, starting from what the destination has
 * confirmed.  If it is elsewhere, because a confirmation was lost, it says where, and
 * another run starts from there.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/hint.h"
#include "base/identity.h"
#include "base/site.h"
#include "defer/protocol.h"
#include "defer/restart.h"
#include "defer/sender.h"
#include "link/definition.h"
#include "link/link.h"
#include "log/purge.h"

#define MAX_RUNS 10

typedef struct Sender
{
	Push *push;
	List *feeds;
	Snapshot snapshot;
	Link *lanes[MAX_PARALLELISM];
	MemoryContext context;
	bool was_waiting;

	/* The run at hand. */
	ChunkHeader header; /* its bases move as transactions are added */
	RecordWriter chunk;
	int chunk_transactions;
	bool in_block; /* a large transaction's pieces are being sent */
	int64 sent;	   /* statements, which take the lanes in turn */
	int64 answered;
	bool has_stopped;
	Reply reply; /* the one that stopped the run, or else the latest */
	StringInfoData end_record;
} Sender;

static Link *
lane_of(const Sender *sender, int64 statement)
{
	return sender->lanes[sender->in_block ? 0 : statement % sender->push->parallelism];
}

static void
take_answer(Sender *sender)
{
	MemoryContext caller = MemoryContextSwitchTo(sender->context);
	bytea *answer = pipeline_answer(lane_of(sender, sender->answered++));

	if (answer && VARSIZE(answer) > VARHDRSZ)
	{
		Reply reply = reply_read(bytea_reader(PointerGetDatum(answer)), sender->header.nfeeds);

		sender->push->applied += reply.applied;
		sender->push->parked += reply.parked;
		if (!sender->has_stopped)
			sender->reply = reply;
		sender->has_stopped |= reply.outcome != OUTCOME_DONE;
	}
	MemoryContextSwitchTo(caller);
}

static void
take_all_answers(Sender *sender)
{
	while (sender->answered < sender->sent)
		take_answer(sender);
}

static void
send_statement(Sender *sender, const char *sql, const StringInfoData *argument)
{
	/* A lane that has failed must not leave us waiting on one that waits for it. */
	while (sender->answered < sender->sent &&
		   (pipeline_has_answer(lane_of(sender, sender->answered)) ||
			(sender->push->parallelism > 1 &&
			 sender->sent - sender->answered >= sender->push->parallelism)))
		take_answer(sender);
	pipeline_send(lane_of(sender, sender->sent++), sql, argument ? argument->data : NULL,
				  argument ? argument->len : 0);
}

static void
start_chunk(Sender *sender)
{
	record_writer_reset(&sender->chunk);
	chunk_header_write(&sender->chunk.out, &sender->header);
	sender->chunk_transactions = 0;
}

static void
send_chunk(Sender *sender, uint8 flags)
{
	if (sender->push->parallelism > 1 && !sender->in_block && sender->answered < sender->sent)
		flags |= CHUNK_EARLY;
	sender->chunk.out.data[0] = (char) (sender->header.flags | flags);
	send_statement(sender, RECEIVE_SQL, &sender->chunk.out);
	start_chunk(sender);
}

static void
add_record(ByteReader heading, ByteReader body, void *argument)
{
	Sender *sender = argument;

	if (sender->in_block && sender->chunk.out.len >= PIECE_BYTES)
		send_chunk(sender, CHUNK_PIECE);
	record_write(&sender->chunk, &heading, 0, body);
}

static void
add_transaction(Sender *sender, Backlog *backlog, const QueuedTransaction *transaction)
{
	backlog_read(backlog, add_record, sender);
	sender->end_record.len = 0;
	transaction_end_write(&sender->end_record, transaction);
	record_write(&sender->chunk, NULL, 0, bytes_written(&sender->end_record));
	for (int i = 0; i < transaction->nshares; i++)
		progress_count(&sender->header.feeds[transaction->shares[i].feed].base, transaction->key,
					   false);
	sender->chunk_transactions++;
}

/* It goes alone, over one lane, and only to a destination that is known to want it. */
static void
send_large_transaction(Sender *sender, Backlog *backlog, const QueuedTransaction *transaction)
{
	send_chunk(sender, 0);
	take_all_answers(sender);
	if (sender->has_stopped)
		return;
	sender->in_block = true;
	send_statement(sender, "BEGIN ISOLATION LEVEL READ COMMITTED", NULL);
	add_transaction(sender, backlog, transaction);
	send_chunk(sender, 0);
	send_statement(sender, "COMMIT", NULL);
	take_all_answers(sender);
	sender->in_block = false;
}

static void
start_run(Sender *sender)
{
	ListCell *cell;

	sender->header.run = pg_prng_uint64(&pg_global_prng_state) | 1;
	foreach(cell, sender->feeds)
	{
		const Feed *feed = lfirst(cell);

		sender->header.feeds[foreach_current_index(cell)] =
			(ChunkFeed){feed->channel, feed->of_group, feed->incarnations, feed->progress};
	}
	sender->has_stopped = false;
	sender->reply.progress = NULL;
	start_chunk(sender);
}

/* Returns whether the destination now has all that the snapshot sees. */
static bool
run(Sender *sender)
{
	const Push *push = sender->push;
	int64 left = push->max_transactions - push->applied - push->parked;
	Backlog *backlog = backlog_open(sender->feeds, sender->snapshot);
	const QueuedTransaction *transaction = backlog_next(backlog);
	int64 share = push->parallelism > 1
					  ? (Min(backlog_length(backlog), left) - 1) / push->parallelism + 1
					  : PG_INT64_MAX;

	start_run(sender);
	for (; transaction && left > 0 && !sender->has_stopped; transaction = backlog_next(backlog))
	{
		if (transaction->bytes > PIECE_BYTES)
			send_large_transaction(sender, backlog, transaction);
		else
		{
			if (sender->chunk.out.len >= CHUNK_BYTES || sender->chunk_transactions >= share)
				send_chunk(sender, 0);
			add_transaction(sender, backlog, transaction);
		}

		/* One that was waiting may well be so still, and is not sent a backlog in vain. */
		if (sender->was_waiting)
		{
			send_chunk(sender, 0);
			take_all_answers(sender);
			sender->was_waiting = false;
		}
		left -= transaction->changes > 0;
	}
	backlog_close(backlog);
	if (!sender->has_stopped)
		send_chunk(sender, CHUNK_LAST | (transaction ? 0 : CHUNK_COMPLETE));
	take_all_answers(sender);
	if (sender->reply.progress == NULL)
		report_damaged_data("The destination does not answer the push.");
	return transaction == NULL && !sender->has_stopped;
}

static void
report_out_of_step(const Feed *feed, const FeedProgress *claimed)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("destination \"%s\" is out of step with this site", feed->destination),
		claimed->count < feed->progress.count
			? errdetail("It has lost transactions that it had confirmed.")
			: errdetail("It has transactions that this site has lost, or never made."),
		feed->of_group
			? errhint(
				  "At the master that has the right rows, run repl.resync() for group \"%s\" and the other site.",
				  feed->channel)
			: errhint(
				  "See repl.deferred_calls for what would be sent, then run repl.restart_push() for the link."));
}

/* The reply's progress has been committed durably. */
static void
take_progress(Sender *sender, bool complete)
{
	ListCell *cell;

	foreach(cell, sender->feeds)
	{
		Feed *feed = lfirst(cell);
		const FeedProgress *claimed = &sender->reply.progress[foreach_current_index(cell)];

		if (sender->reply.outcome == OUTCOME_ELSEWHERE &&
			!backlog_accounts_for(feed, claimed, sender->snapshot))
			report_out_of_step(feed, claimed);
		sender->push->moved |= !progress_equal(&feed->progress, claimed);
		feed->progress = *claimed;
		if (complete)
			feed->position = sender->header.window;
		else
			backlog_narrow(feed, sender->snapshot);
	}
}

/* Before anything is sent. */
static void
record_push(Sender *sender)
{
	ListCell *cell;

	foreach(cell, sender->feeds)
		if (((Feed *) lfirst(cell))->site)
			feed_begin_attempt(lfirst(cell), pipeline_site_name(sender->lanes[0]));
	/* Flushing a write of our own flushes every commit that the snapshot sees. */
	catalog_query(
		"INSERT INTO repl.destination_data (link, last_push) VALUES ($1, clock_timestamp())"
		" ON CONFLICT (link) DO UPDATE SET last_push = excluded.last_push,"
		" last_error = NULL, waiting_for = NULL",
		"t", sender->push->destination);
	XLogFlush(XactLastRecEnd);
}

static void
deliver(Sender *sender)
{
	Push *push = sender->push;

	for (int i = 0; i < push->parallelism; i++)
	{
		sender->lanes[i] = pipeline_open(push->destination, i + 1, i == 0 ? push->patience : 0);
		push->answered = true;
	}
	record_push(sender);
	for (int runs = 1;; runs++)
	{
		take_progress(sender, run(sender));
		if (sender->reply.outcome != OUTCOME_ELSEWHERE)
			break;
		if (runs == MAX_RUNS)
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("another push to \"%s\" is under way", push->destination),
					errhint("Push again."));
	}
	push->waiting_for = sender->reply.outcome == OUTCOME_WAITING ? sender->reply.waiting_for : NULL;
}

static void
deliver_as(Oid role, Sender *sender)
{
	SavedIdentity saved = identity_assume(role);
	ErrorHint hint;

	PG_TRY();
	{
		hint_begin(
			&hint, ERRCODE_INSUFFICIENT_PRIVILEGE,
			"The link's user needs level 'peer' there, and to be able to write to the groups' tables.");
		deliver(sender);
		hint_end(&hint);
	}
	PG_FINALLY();
	{
		for (int i = 0; i < MAX_PARALLELISM && sender->lanes[i]; i++)
			pipeline_close(sender->lanes[i]);
	}
	PG_END_TRY();
	identity_restore(saved);
}

void
feeds_require_claimed(const List *feeds)
{
	ListCell *cell;

	foreach(cell, feeds)
		if (!feed_is_claimed(lfirst(cell)))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("this database is a copy, and does not push to \"%s\"",
						   ((Feed *) lfirst(cell))->destination),
					errhint("If the original will not push again, run: SELECT repl.claim_site();"));
}

/* Holds the destination's lock until the transaction ends. */
void
send_backlog(Push *push)
{
	Oid owner = link_lookup(push->destination)->owner;
	Sender *sender = palloc0(sizeof(Sender));
	ListCell *cell;

	refuse_if_withheld(push->destination);
	destination_lock(push->destination);
	sender->push = push;
	sender->context = CurrentMemoryContext;
	sender->feeds = push->only_synchronous ? synchronous_feeds(push->destination)
										   : feeds_of_destination(push->destination, NULL);
	if (sender->feeds == NIL)
		return;
	feeds_require_claimed(sender->feeds);
	sender->snapshot = RegisterSnapshot(GetLatestSnapshot());
	sender->header = (ChunkHeader){.flags = push->stop_on_error ? CHUNK_STOP_ON_ERROR : 0,
								   .grace = push->grace,
								   .origin = site_name(),
								   .window = backlog_window(sender->snapshot),
								   .nfeeds = list_length(sender->feeds),
								   .feeds = palloc(list_length(sender->feeds) * sizeof(ChunkFeed))};
	record_writer_init(&sender->chunk);
	sender->was_waiting =
		catalog_row("SELECT FROM repl.destination_data WHERE link = $1 AND waiting_for IS NOT NULL",
					"t", push->destination) != NULL;
	initStringInfo(&sender->end_record);

	deliver_as(owner, sender);
	UnregisterSnapshot(sender->snapshot);
	pfree(sender->chunk.out.data);
	foreach(cell, sender->feeds)
	{
		feed_store(lfirst(cell));
		if (((Feed *) lfirst(cell))->site)
			feed_end_attempt(lfirst(cell));
		purge_if_worthwhile(&((Feed *) lfirst(cell))->log);
	}
	if (push->waiting_for)
		catalog_query("UPDATE repl.destination_data SET waiting_for = $2 WHERE link = $1", "tt",
					  push->destination, push->waiting_for);
}
