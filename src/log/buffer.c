/*
 * buffer.c
 *		A transaction's change records on their way to the logs.
 *
 * Records collect in one buffer, and become log rows at commit or when enough
 * have gathered.  A flush inside a subtransaction writes its parents' records
 * too, but keeps them: if it aborts, those log rows vanish and the records count
 * as unwritten again.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "base/site.h"
#include "change/layout.h"
#include "log/buffer.h"
#include "log/queue_rows.h"
#include "log/wakeup.h"

#define FLUSH_THRESHOLD (128 * 1024)

struct LogStream
{
	Log log;
	int64 history;
	QueueWriter *queue; /* if the log is a queue; the layout is then a heading */
	uint64 last_flush;
	List *commit_views;
	bool has_news; /* for them */
	int layout_length;
	char layout[FLEXIBLE_ARRAY_MEMBER];
};

/* Precedes each record in the buffer, unaligned. */
typedef struct RecordHeader
{
	LogStream *stream;
	int32 length;
	ChangeKind kind;
} RecordHeader;

/* The buffer's state when a subtransaction first used it. */
typedef struct Savepoint
{
	int level;
	int length;
	int flushed;
	struct Savepoint *outer;
} Savepoint;

uint64 buffer_generation = 1;

static StringInfoData records;
static StringInfoData log_row;
static int flushed; /* how much of "records" is in the logs */
static Savepoint *savepoint;
static List *streams;
static int32 parts_written;
static RecordHeader open_header;
static int open_offset;

/* Both buffers outlive transactions, unless a wide row has blown them up. */
static void
allocate_buffer(StringInfo buffer)
{
	MemoryContext caller;

	if (buffer->data)
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	initStringInfo(buffer);
	MemoryContextSwitchTo(caller);
}

static void
reset_buffer(StringInfo buffer)
{
	buffer->len = 0;
	if (buffer->maxlen <= 4 * FLUSH_THRESHOLD)
		return;
	pfree(buffer->data);
	*buffer = (StringInfoData){0};
}

static LogStream *
find_stream(const Log *log, const StringInfoData *layout)
{
	LogStream *stream;
	ListCell *cell;

	foreach(cell, streams)
	{
		stream = lfirst(cell);
		if (stream->log.segments[0] == log->segments[0] && stream->layout_length == layout->len &&
			memcmp(stream->layout, layout->data, layout->len) == 0)
			return stream;
	}
	stream = palloc0(offsetof(LogStream, layout) + layout->len);
	stream->layout_length = layout->len;
	memcpy(stream->layout, layout->data, layout->len);
	streams = lappend(streams, stream);
	return stream;
}

LogStream *
buffer_stream(const Log *log, int64 history, const StringInfoData *layout, const List *commit_views)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	LogStream *stream = find_stream(log, layout);

	stream->log = *log;
	stream->history = history;
	stream->queue = OidIsValid(log->master) ? NULL : queue_writer(log, history);
	stream->commit_views = list_concat_unique_oid(stream->commit_views, commit_views);
	MemoryContextSwitchTo(caller);
	return stream;
}

/* The ON COMMIT views whose masters this transaction has changed since they were last taken. */
List *
buffer_commit_views(bool take)
{
	List *views = NIL;
	ListCell *cell;

	foreach(cell, streams)
	{
		LogStream *stream = lfirst(cell);

		if (stream->has_news)
			views = list_concat_unique_oid(views, stream->commit_views);
		stream->has_news &= !take;
	}
	return views;
}

static void
note_savepoint(void)
{
	int level = GetCurrentTransactionNestLevel();
	Savepoint *inner;

	if (level == (savepoint ? savepoint->level : 1))
		return;
	inner = MemoryContextAlloc(TopTransactionContext, sizeof(Savepoint));
	*inner = (Savepoint){level, records.len, flushed, savepoint};
	savepoint = inner;
}

/* Forgets the written records that no abort can bring back. */
static void
discard_flushed(void)
{
	int kept = savepoint ? savepoint->length : 0;

	if (flushed <= kept)
		return;
	memmove(records.data + kept, records.data + flushed, records.len - flushed);
	records.len -= flushed - kept;
	flushed = kept;
}

/* The caller appends the record's stamps and change, then calls buffer_end_record. */
StringInfo
buffer_start_record(LogStream *stream, ChangeKind kind)
{
	allocate_buffer(&records);
	note_savepoint();
	if (records.len - flushed >= FLUSH_THRESHOLD)
		buffer_flush();
	stream->has_news = true;
	open_header = (RecordHeader){stream, 0, kind};
	open_offset = records.len;
	(void) reserve_bytes(&records, sizeof(RecordHeader));
	records.len += sizeof(RecordHeader);
	return &records;
}

void
buffer_end_record(void)
{
	open_header.length = records.len - open_offset - (int) sizeof(RecordHeader);
	memcpy(records.data + open_offset, &open_header, sizeof(RecordHeader));
}

static RecordHeader
header_at(int offset)
{
	RecordHeader header;

	memcpy(&header, records.data + offset, sizeof(header));
	return header;
}

static int
next_offset(int offset)
{
	return offset + (int) sizeof(RecordHeader) + header_at(offset).length;
}

static void
start_log_row(void)
{
	allocate_buffer(&log_row);
	log_row.len = VARHDRSZ;
}

static void
write_log_row(const Log *log, int64 history, LogRowKind kind, int32 changes)
{
	SET_VARSIZE(log_row.data, log_row.len);
	log_append(log, &(LogRow){.order.part = parts_written++,
							  .kind = kind,
							  .changes = changes,
							  .data = PointerGetDatum(log_row.data),
							  .history = history});
}

/* Writes one log row of the stream's records from "offset" on; returns where it stopped. */
static int
write_records(const LogStream *stream, int offset)
{
	LogRowKind kind = LOG_INSERTS;
	int32 changes = 0;

	start_log_row();
	write_bytes(&log_row, stream->layout, stream->layout_length);
	for (; offset < records.len; offset = next_offset(offset))
	{
		RecordHeader header = header_at(offset);

		if (header.stream != stream)
			continue;

		/* A layout that takes up much of a page is worth repeating less often. */
		if (changes > 0 &&
			log_row.len + header.length > Max(LOG_ROW_CAPACITY, 4 * stream->layout_length))
			break;
		write_bytes(&log_row, records.data + offset + sizeof(RecordHeader), header.length);
		changes++;
		if (header.kind != CHANGE_INSERT)
			kind = LOG_CHANGES;
	}
	write_log_row(&stream->log, stream->history, kind, changes);
	return offset;
}

static void
flush_records(bool committing)
{
	static uint64 flushes;

	note_savepoint();
	flushes++;
	queue_writers_begin();
	for (int first = flushed; first < records.len; first = next_offset(first))
	{
		RecordHeader header = header_at(first);
		LogStream *stream = header.stream;

		if (stream->queue)
			queue_writer_add(
				stream->queue, byte_reader(stream->layout, stream->layout_length),
				byte_reader(records.data + first + sizeof(RecordHeader), header.length),
				&parts_written);
		else if (stream->last_flush != flushes)
			for (int offset = first; offset < records.len;)
				offset = write_records(stream, offset);
		stream->last_flush = flushes;
	}
	queue_writers_finish(committing, &parts_written);
	flushed = records.len;
	discard_flushed();
}

void
buffer_flush(void)
{
	if (flushed < records.len)
		flush_records(false);
}

/* A stamp past those of all changes so far, and before those of the next command. */
uint64
buffer_stamp_after_all(void)
{
	return 2 * (uint64) GetCurrentCommandId(true) + 2;
}

/* For a record that no trigger makes. */
void
buffer_enqueue(const Log *queue, const Heading *heading, uint64 stamp, ByteReader body)
{
	ByteReader bytes = heading_encode(*heading);
	StringInfoData layout = {unconstify(char *, bytes.at), bytes_length(bytes)};
	StringInfo out =
		buffer_start_record(buffer_stream(queue, site_history(), &layout, NIL), CHANGE_INSERT);

	write_number(out, stamp);
	write_bytes(out, body.at, bytes_length(body));
	buffer_end_record();
}

/* False if this transaction has had nothing for the log. */
bool
buffer_has_used(const Log *log)
{
	ListCell *cell;

	foreach(cell, streams)
		if (((LogStream *) lfirst(cell))->log.id == log->id)
			return true;
	return false;
}

/* Whether this transaction has changes for the log that are not in it yet. */
bool
buffer_has_records(const Log *log)
{
	for (int offset = flushed; offset < records.len; offset = next_offset(offset))
		if (header_at(offset).stream->log.id == log->id)
			return true;
	return false;
}

/* Log rows that this transaction writes later have a part number of at least this. */
int32
buffer_parts_written(void)
{
	return parts_written;
}

/* The caller's lock keeps the master's other writers out. */
static void
write_marker(const Log *log, LogRowKind kind, AttrNumber column, const char *reason)
{
	LogDemand demand = log_demand(log->id);

	if (!demand_exists(&demand))
		return;
	buffer_stream(log, site_history(), makeStringInfo(), demand.commit_views)->has_news = true;
	buffer_flush();
	start_log_row();
	write_format(&log_row, GetDatabaseEncoding());
	write_number(&log_row, column);
	write_string(&log_row, reason, GetDatabaseEncoding());
	write_log_row(log, site_history(), kind, 1);
}

void
log_mark_truncation(const Log *log)
{
	write_marker(log, LOG_TRUNCATE, InvalidAttrNumber, NULL);
}

/* Says that a column, or with InvalidAttrNumber any, may have changed unrecorded. */
void
log_mark_gap(const Log *log, AttrNumber column, const char *reason)
{
	write_marker(log, LOG_GAP, column, reason);
}

void
buffer_at_xact(XactEvent event)
{
	if ((event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) && streams != NIL)
		flush_records(true);
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE || event == XACT_EVENT_ABORT)
	{
		if (event == XACT_EVENT_COMMIT && parts_written > 0)
			wakeup_send();
		reset_buffer(&records);
		reset_buffer(&log_row);
		flushed = 0;
		savepoint = NULL;
		streams = NIL;
		queue_writers_forget();
		parts_written = 0;
		buffer_generation++;
	}
}

void
buffer_at_subxact(SubXactEvent event)
{
	Savepoint *ended = savepoint;

	if (ended == NULL || ended->level != GetCurrentTransactionNestLevel() ||
		(event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB))
		return;
	if (event == SUBXACT_EVENT_ABORT_SUB)
	{
		records.len = ended->length;
		flushed = ended->flushed;
	}
	else if (--ended->level > (ended->outer ? ended->outer->level : 1))
		return; /* it now stands for the parent, which had none */
	savepoint = ended->outer;
	pfree(ended);
	discard_flushed();
}
