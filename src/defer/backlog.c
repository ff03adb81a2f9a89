/*
 * backlog.c
 *		The committed transactions that some feeds have yet to deliver, in order.
 *
 * The addresses of their closing rows are sorted, and the rows fetched again as they are
 * read, so memory does not grow with the backlog.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/site.h"
#include "change/sorter.h"
#include "defer/backlog.h"
#include "log/queue_rows.h"

/* One log row. */
typedef struct Part
{
	int32 number;
	int32 feed;
	int32 changes;
	int32 bytes;
	ItemPointerData tid;
	uint8 segment;
	bool has_earlier;
	bool is_delivered; /* synchronously, so that the destination is only to count it */
} Part;

/* Sorted by its bytes, of which the first eight should mostly decide. */
typedef struct Closing
{
	uint64 present_lsn; /* big-endian, as are the next three; 0 in an earlier history */
	uint64 history;
	uint64 lsn;
	uint64 xid;
	Part part;
} Closing;

struct Backlog
{
	const List *feeds;
	Snapshot snapshot;
	bool is_own; /* it is our transaction that is read */
	int64 history;
	MemoryContext context;
	MemoryContext scratch;
	Relation *segments; /* for each feed's, once used */
	TupleTableSlot **slots;
	Sorter *sorter;
	int64 length;
	int feed; /* being scanned */
	Closing ahead;
	bool has_ahead;
	QueuedTransaction transaction;
	StringInfoData parts; /* its Parts */
};

typedef bool (*ClosingVisitor)(const LogRow *row, TransactionKey key, void *argument);

typedef struct ClosingScan
{
	const Feed *feed;
	ClosingVisitor visit;
	void *argument;
} ClosingScan;

static bool
visit_if_due(const LogRow *row, void *argument)
{
	const ClosingScan *scan = argument;
	TransactionKey key = {row->history, row->order.lsn, row->xid};

	return row->kind == LOG_PART || progress_has(&scan->feed->progress, key) ||
		   scan->visit(row, key, scan->argument);
}

static void
scan_closing_rows(const Feed *feed, Snapshot snapshot, ClosingVisitor visit, void *argument)
{
	log_scan(&feed->log, list_make1(unconstify(Position *, &feed->position)), snapshot,
			 visit_if_due, &(ClosingScan){feed, visit, argument});
}

/* What a push under this snapshot can deliver. */
Position
backlog_window(Snapshot snapshot)
{
	Position window = position_of_snapshot(snapshot);

	window.own_xid = 0;
	window.history = site_history();
	return window;
}

static Part
part_of_row(const Backlog *backlog, const LogRow *row)
{
	const Feed *feed = list_nth(backlog->feeds, backlog->feed);

	return (Part){row->order.part,
				  backlog->feed,
				  row->changes,
				  (int32) toast_raw_datum_size(row->data),
				  row->tid,
				  row->segment == feed->log.segments[1],
				  row->kind == LOG_LAST_PART,
				  (row->delivered & feed->slot_bit) != 0 && !backlog->is_own};
}

static bool
sort_closing_row(const LogRow *row, TransactionKey key, void *argument)
{
	Backlog *backlog = argument;
	Closing closing = {key.history == backlog->history ? pg_hton64(key.lsn) : 0,
					   pg_hton64((uint64) key.history), pg_hton64(key.lsn), pg_hton64(key.xid),
					   part_of_row(backlog, row)};

	write_bytes(sorter_start_item(backlog->sorter), &closing, sizeof(closing));
	sorter_add(backlog->sorter);
	backlog->length++;
	return true;
}

static void
look_ahead(Backlog *backlog)
{
	ByteReader item;

	backlog->has_ahead = sorter_next_payload(backlog->sorter, &item);
	if (backlog->has_ahead)
		memcpy(&backlog->ahead, item.at, sizeof(Closing));
}

static bool
sort_own_closing_row(const LogRow *row, void *backlog)
{
	return row->kind == LOG_PART ||
		   sort_closing_row(row, (TransactionKey){row->history, row->order.lsn, row->xid}, backlog);
}

static void
scan_feed(Backlog *backlog, const Feed *feed)
{
	if (!backlog->is_own)
		scan_closing_rows(feed, backlog->snapshot, sort_closing_row, backlog);
	for (int i = 0; backlog->is_own && i < LOG_SEGMENTS; i++)
		segment_scan_transaction(feed->log.segments[i], backlog->history,
								 U64FromFullTransactionId(GetTopFullTransactionId()),
								 backlog->snapshot, sort_own_closing_row, backlog);
}

/* Under SnapshotSelf it holds our own transaction, which is committing, and no other. */
Backlog *
backlog_open(const List *feeds, Snapshot snapshot)
{
	Backlog *backlog = palloc(sizeof(Backlog));
	int count = list_length(feeds);

	*backlog = (Backlog){.feeds = feeds,
						 .snapshot = snapshot,
						 .is_own = snapshot == SnapshotSelf,
						 .history = site_history(),
						 .context = CurrentMemoryContext,
						 .scratch = AllocSetContextCreate(CurrentMemoryContext, "repl backlog",
														  ALLOCSET_DEFAULT_SIZES),
						 .segments = palloc0(count * LOG_SEGMENTS * sizeof(Relation)),
						 .slots = palloc0(count * LOG_SEGMENTS * sizeof(TupleTableSlot *)),
						 .sorter = sorter_create(0, maintenance_work_mem / 2),
						 .transaction.shares = palloc(count * sizeof(Share))};
	initStringInfo(&backlog->parts);
	for (; backlog->feed < count; backlog->feed++)
		scan_feed(backlog, list_nth(feeds, backlog->feed));
	if (sorter_next_key(backlog->sorter, &(ByteReader){0}))
		look_ahead(backlog);
	return backlog;
}

/* A transaction counts once for each of its feeds. */
int64
backlog_length(const Backlog *backlog)
{
	return backlog->length;
}

static void
add_part(Backlog *backlog, Part part)
{
	QueuedTransaction *transaction = &backlog->transaction;

	write_bytes(&backlog->parts, &part, sizeof(part));
	transaction->changes += part.changes;
	transaction->bytes += part.bytes;
	transaction->shares[transaction->nshares].only_marker &= part.changes == 0;
}

static bool
add_earlier_part(const LogRow *row, void *backlog)
{
	if (row->kind == LOG_PART)
		add_part(backlog, part_of_row(backlog, row));
	return true;
}

static void
add_share(Backlog *backlog, Part closing)
{
	QueuedTransaction *transaction = &backlog->transaction;
	const Feed *feed = list_nth(backlog->feeds, closing.feed);

	if (transaction->nshares == list_length(backlog->feeds))
		report_damaged_data("A transaction ends twice in one queue.");
	transaction->shares[transaction->nshares] = (Share){closing.feed, !closing.is_delivered};
	backlog->feed = closing.feed;
	for (int i = 0; closing.has_earlier && !closing.is_delivered && i < LOG_SEGMENTS; i++)
		segment_scan_transaction(feed->log.segments[i], transaction->key.history,
								 transaction->key.xid, backlog->snapshot, add_earlier_part,
								 backlog);
	if (!closing.is_delivered)
		add_part(backlog, closing);
	transaction->nshares++;
}

/* Valid until the next call; NULL at the end. */
const QueuedTransaction *
backlog_next(Backlog *backlog)
{
	QueuedTransaction *transaction = &backlog->transaction;
	Closing first = backlog->ahead;
	MemoryContext caller;

	if (!backlog->has_ahead)
		return NULL;
	MemoryContextReset(backlog->scratch);
	caller = MemoryContextSwitchTo(backlog->scratch);
	backlog->parts.len = 0;
	*transaction = (QueuedTransaction){
		.key = {(int64) pg_ntoh64(first.history), pg_ntoh64(first.lsn), pg_ntoh64(first.xid)},
		.shares = transaction->shares};
	do
	{
		add_share(backlog, backlog->ahead.part);
		look_ahead(backlog);
	} while (backlog->has_ahead && memcmp(&first, &backlog->ahead, offsetof(Closing, part)) == 0);
	MemoryContextSwitchTo(caller);
	return transaction;
}

static int
count_parts(const Backlog *backlog)
{
	return backlog->parts.len / (int) sizeof(Part);
}

/* Valid until the next one is fetched.  Leaves garbage in the current memory context. */
static ByteReader
fetch_part(Backlog *backlog, int number, QueueRowHeader *header)
{
	Part *part = (Part *) backlog->parts.data + number;
	int place = part->feed * LOG_SEGMENTS + part->segment;
	ByteReader data;

	if (backlog->segments[place] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(backlog->context);
		const Feed *feed = list_nth(backlog->feeds, part->feed);

		backlog->segments[place] = table_open(feed->log.segments[part->segment], AccessShareLock);
		backlog->slots[place] = table_slot_create(backlog->segments[place], NULL);
		MemoryContextSwitchTo(caller);
	}
	if (!table_tuple_fetch_row_version(backlog->segments[place], &part->tid, backlog->snapshot,
									   backlog->slots[place]))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the queue was purged while it was read"), errhint("Try again."));
	data = bytea_reader(log_row_in(backlog->slots[place]).data);
	*header = queue_row_header(&data);
	return data;
}

/* When the present transaction was queued. */
TimestampTz
backlog_time(Backlog *backlog)
{
	MemoryContext caller = MemoryContextSwitchTo(backlog->scratch);
	QueueRowHeader header;

	(void) fetch_part(backlog, count_parts(backlog) - 1, &header);
	MemoryContextSwitchTo(caller);
	return header.time;
}

static int
compare_parts(const void *a, const void *b)
{
	return ((const Part *) a)->number - ((const Part *) b)->number;
}

static void
sort_record(Sorter *sorter, const RawRecord *record, uint64 number)
{
	StringInfo item = sorter_start_item(sorter);

	write_bytes(item, (uint64[]){pg_hton64(record->stamp), pg_hton64(number)}, 2 * sizeof(uint64));
	write_counted(item, record->heading);
	write_counted(item, record->body);
	sorter_add(sorter);
}

static void
visit_sorted(Sorter *sorter, QueuedRecordVisitor visit, void *argument)
{
	ByteReader item;

	(void) sorter_next_key(sorter, &item);
	while (sorter_next_payload(sorter, &item))
	{
		ByteReader heading;

		(void) read_bytes(&item, 2 * sizeof(uint64));
		heading = read_counted(&item);
		visit(heading, read_counted(&item), argument);
	}
	sorter_end(sorter);
}

/*
 * Visits the present transaction's records in the order of their stamps, which is that of the
 * changes.  The visitor's garbage is cleared away.
 */
void
backlog_read(Backlog *backlog, QueuedRecordVisitor visit, void *argument)
{
	int count = count_parts(backlog);
	MemoryContext caller;
	Sorter *sorter = NULL;
	uint64 records = 0;
	QueueRowHeader header;
	ByteReader last;

	if (count == 0)
		return;
	caller = MemoryContextSwitchTo(backlog->scratch);
	qsort(backlog->parts.data, count, sizeof(Part), compare_parts);
	last = fetch_part(backlog, count - 1, &header);
	if (header.unordered || backlog->transaction.nshares > 1)
	{
		MemoryContextSwitchTo(backlog->context);
		sorter = sorter_create(0, maintenance_work_mem / 2);
		MemoryContextSwitchTo(backlog->scratch);
	}
	for (int i = 0; i < count; i++)
	{
		RecordReader reader = {count == 1 ? last : fetch_part(backlog, i, &header)};
		RawRecord record;

		CHECK_FOR_INTERRUPTS();
		while (record_read_raw(&reader, &record))
			if (record.number == 0)
				report_damaged_data("A queued record has no heading.");
			else if (sorter)
				sort_record(sorter, &record, records++);
			else
				visit(record.heading, record.body, argument);
		MemoryContextReset(backlog->scratch);
	}
	if (sorter)
		visit_sorted(sorter, visit, argument);
	MemoryContextSwitchTo(caller);
}

void
backlog_close(Backlog *backlog)
{
	for (int i = 0; i < list_length(backlog->feeds) * LOG_SEGMENTS; i++)
		if (backlog->segments[i])
		{
			ExecDropSingleTupleTableSlot(backlog->slots[i]);
			table_close(backlog->segments[i], AccessShareLock);
		}
	sorter_end(backlog->sorter);
	MemoryContextDelete(backlog->scratch);
}

/* Markers do not count.  Without a snapshot, as it is now. */
BacklogSize
backlog_size(const List *feeds, Snapshot snapshot)
{
	Snapshot used = RegisterSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	Backlog *backlog = backlog_open(feeds, used);
	const QueuedTransaction *transaction;
	BacklogSize size = {0};

	while ((transaction = backlog_next(backlog)) != NULL)
	{
		if (transaction->changes == 0)
			continue;
		if (size.transactions++ == 0)
			size.oldest = backlog_time(backlog);
		size.bytes += transaction->bytes;
	}
	backlog_close(backlog);
	UnregisterSnapshot(used);
	return size;
}

static bool
note_existence(const LogRow *row, TransactionKey key, void *exists)
{
	*(bool *) exists = true;
	return false;
}

bool
backlog_exists(const Feed *feed, Snapshot snapshot)
{
	bool exists = false;

	scan_closing_rows(feed, snapshot, note_existence, &exists);
	return exists;
}

static bool
note_delivered(const LogRow *row, TransactionKey key, void *found)
{
	*(bool *) found |= row->delivered != 0;
	return row->delivered == 0;
}

/* Whether it holds a transaction that some master took synchronously. */
bool
backlog_has_delivered(const Feed *feed)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool found = false;

	scan_closing_rows(feed, snapshot, note_delivered, &found);
	UnregisterSnapshot(snapshot);
	return found;
}

typedef struct Audit
{
	const FeedProgress *claimed;
	FeedProgress found;
} Audit;

static bool
count_if_claimed(const LogRow *row, TransactionKey key, void *argument)
{
	Audit *audit = argument;

	if (progress_has(audit->claimed, key))
		progress_count(&audit->found, key, false);
	return true;
}

/* Whether a destination with that progress has what it had confirmed, and only what we have. */
bool
backlog_accounts_for(const Feed *feed, const FeedProgress *claimed, Snapshot snapshot)
{
	Audit audit = {claimed, feed->progress};

	scan_closing_rows(feed, snapshot, count_if_claimed, &audit);
	return progress_equal(&audit.found, claimed);
}

static bool
note_earliest(const LogRow *row, TransactionKey key, void *argument)
{
	Position *position = argument;

	if (key.history < position->history)
		*position = (Position){.history = key.history, .next_xid = key.xid};
	else if (key.history == position->history)
		position->next_xid = Min(position->next_xid, key.xid);
	return true;
}

/* Moves the position up to the first transaction that the progress lacks. */
void
backlog_narrow(Feed *feed, Snapshot snapshot)
{
	Position position = backlog_window(snapshot);

	scan_closing_rows(feed, snapshot, note_earliest, &position);
	feed->position = position;
}

/* Moves the feed as a push of everything would. */
void
backlog_skip(Feed *feed, Snapshot snapshot)
{
	Backlog *backlog = backlog_open(list_make1(feed), snapshot);
	const QueuedTransaction *transaction;
	TransactionKey last = {0};

	feed->position = backlog_window(snapshot);
	while ((transaction = backlog_next(backlog)) != NULL)
	{
		last = transaction->key;
		progress_count(&feed->progress, last, transaction->shares[0].only_marker);
	}
	backlog_close(backlog);
	if (last.history != 0)
		progress_step(&feed->progress, &feed->position, last);
	progress_complete(&feed->progress, &feed->position);
}
