/*
 * broadcast.c
 *		Sending a committing transaction's queued changes to the synchronous masters.
 *
 * They apply it in the link's remote transaction, which then commits with ours in two phases.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "storage/latch.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/hint.h"
#include "base/site.h"
#include "defer/broadcast.h"
#include "defer/inbound.h"
#include "defer/participant.h"
#include "defer/sender.h"
#include "link/definition.h"
#include "link/link.h"
#include "link/recovery.h"
#include "log/queue_rows.h"

/* How long we wait for a master before we look for a collision, at first and at most. */
#define FIRST_LOOK_MILLISECONDS 5
#define LAST_LOOK_MILLISECONDS 200

/* What goes to one master. */
typedef struct Delivery
{
	Link *link;
	const List *feeds;
	ChunkHeader header;
	RecordWriter chunk;
} Delivery;

static void
start_chunk(Delivery *delivery)
{
	record_writer_reset(&delivery->chunk);
	chunk_header_write(&delivery->chunk.out, &delivery->header);
}

static void
send_chunk(Delivery *delivery, uint8 flags)
{
	StringInfo chunk = &delivery->chunk.out;

	chunk->data[0] = (char) flags;
	link_send(delivery->link, RECEIVE_SQL,
			  &(LinkParameters){1, (Oid[]){BYTEAOID}, (const char *[]){chunk->data}, &chunk->len,
								(int[]){1}, true});
	link_post(delivery->link, NULL);
	start_chunk(delivery);
}

static void
add_record(ByteReader heading, ByteReader body, void *argument)
{
	Delivery *delivery = argument;

	if (delivery->chunk.out.len >= CHUNK_BYTES)
		send_chunk(delivery, CHUNK_PIECE);
	record_write(&delivery->chunk, &heading, 0, body);
}

/* They say what we have had from the asynchronous masters, which our changes may build on. */
static void
add_markers(Delivery *delivery, const Feed *feed)
{
	ListCell *cell;

	foreach(cell,
			catalog_query("SELECT site FROM repl.master_data WHERE log = $1 AND NOT synchronous",
						  "i", feed->log.id))
	{
		Inbound inbound;

		if (inbound_find(feed->channel, row_text(lfirst(cell), 0), &inbound))
			add_record(heading_encode((Heading){.kind = RECORD_MARKER, .group = feed->channel}),
					   marker_encode(inbound.origin, &inbound.progress, NIL), delivery);
	}
}

/* Returns without waiting for the answer.  Like a push, it connects as the link's owner. */
static Delivery *
deliver(const char *site, const List *feeds, const char *origin)
{
	const ForeignServer *server = link_lookup(site);
	Delivery *delivery = palloc(sizeof(Delivery));
	Backlog *backlog = backlog_open(feeds, SnapshotSelf);
	const QueuedTransaction *transaction = backlog_next(backlog);
	StringInfo end = makeStringInfo();
	ListCell *cell;

	if (transaction == NULL)
		elog(ERROR, "the committing transaction is not in its queue");
	feeds_require_claimed(feeds);
	*delivery = (Delivery){link_get_as(server->serverid, server->owner),
						   feeds,
						   {.origin = origin,
							.nfeeds = list_length(feeds),
							.feeds = palloc(list_length(feeds) * sizeof(ChunkFeed))}};
	foreach(cell, feeds)
	{
		const Feed *feed = lfirst(cell);

		delivery->header.feeds[foreach_current_index(cell)] =
			(ChunkFeed){feed->channel, true, feed->incarnations};
	}
	link_enter(delivery->link, FOR_USER);
	link_note_write(delivery->link);
	record_writer_init(&delivery->chunk);
	start_chunk(delivery);
	foreach(cell, feeds)
		add_markers(delivery, lfirst(cell));
	backlog_read(backlog, add_record, delivery);
	transaction_end_write(end, transaction);
	record_write(&delivery->chunk, NULL, 0, bytes_written(end));
	send_chunk(delivery, CHUNK_SYNCHRONOUS);
	backlog_close(backlog);
	pfree(delivery->chunk.out.data);
	return delivery;
}

/* A conflict there is no true one if it comes of changes that we have yet to push. */
static void
require_nothing_queued(const Delivery *delivery)
{
	if (backlog_size(delivery->feeds, NULL).transactions > 0)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the transaction builds on changes that have not arrived at site \"%s\"",
					   NameStr(delivery->link->name)),
				errhint("They are pushed within seconds; then run the transaction again."));
}

/* Two sites that write one row each wait for the other, which no server sees.  One gives way. */
static void
await_answer(const Delivery *delivery)
{
	Link *link = delivery->link;

	for (int patience = FIRST_LOOK_MILLISECONDS; !link_ends_within(link, patience);
		 patience = Min(2 * patience, LAST_LOOK_MILLISECONDS))
		if (keeps_senior_site_waiting(delivery->header.origin))
			ereport(
				ERROR, errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
				errmsg("deadlock with a transaction at another synchronous master"),
				errdetail("It needs a lock that this one holds, which is waiting for site \"%s\".",
						  NameStr(link->name)),
				errhint("Run the transaction again."));
	link_settle(link);
	if (PQntuples(link->result) == 1 && PQgetlength(link->result, 0, 0) > 0)
		require_nothing_queued(delivery);
}

/* The destination's feeds of those queues that it must have our rows of. */
static List *
feeds_due(const char *site, const List *queues)
{
	List *due = NIL;
	ListCell *feed;
	ListCell *queue;

	foreach(feed, feeds_of_destination(site, NULL))
		foreach(queue, queues)
			if (((Log *) lfirst(queue))->id == ((Feed *) lfirst(feed))->log.id &&
				(((Log *) lfirst(queue))->synchronous & ((Feed *) lfirst(feed))->slot_bit) != 0)
				due = lappend(due, lfirst(feed));
	return due;
}

static void
broadcast(const List *queues)
{
	char *origin = site_name();
	Bitmapset *logs = NULL;
	List *deliveries = NIL;
	ErrorHint hint;
	ListCell *cell;

	foreach(cell, queues)
		logs = bms_add_member(logs, ((Log *) lfirst(cell))->id);
	hint_begin(&hint, ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION,
			   "That site is a synchronous master. Bring it back, or make it asynchronous with "
			   "repl.alter_master().");
	foreach(cell,
			catalog_query("SELECT DISTINCT destination FROM repl.feed_data WHERE log = ANY ($1)",
						  "I", logs))
	{
		char *site = row_text(lfirst(cell), 0);
		List *feeds = feeds_due(site, queues);

		if (feeds)
			deliveries = lappend(deliveries, deliver(site, feeds, origin));
	}
	foreach(cell, deliveries)
		await_answer(lfirst(cell));
	hint_end(&hint);
}

/* The recovery worker pushes the synchronous masters' feeds. */
static void
request_push(void)
{
	static TimestampTz requested;
	TimestampTz now = GetCurrentTimestamp();

	if (now < requested + RECOVERY_PERIOD / 3)
		return;
	requested = now;
	request_recovery(now + RECOVERY_PERIOD);
}

/* After the queues have got their closing rows. */
void
broadcast_at_xact(XactEvent event)
{
	List *queues = event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE
					   ? queue_writers_synchronous()
					   : NIL;
	ListCell *cell;

	if (queues)
		request_push();
	foreach(cell, queues)
		if (((Log *) lfirst(cell))->synchronous == 0)
			queues = foreach_delete_current(queues, cell);
	if (queues == NIL)
		return;
	if (event == XACT_EVENT_PRE_PREPARE)
		report_not_preparable();

	/* The transaction may have become read-only after its writes. */
	XactReadOnly = false;
	PushActiveSnapshot(GetLatestSnapshot());
	broadcast(queues);
	PopActiveSnapshot();
}
