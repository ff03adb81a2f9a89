/*
 * queue_rows.c
 *		A transaction's rows in the logs that are queues of deferred transactions.
 *
 * At commit each queue that it has used gets a closing row.  These share one LSN, so that
 * the transaction has the same place in every queue.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "log/queue_rows.h"

struct QueueWriter
{
	Log log;
	int64 history;
	RecordWriter row;
	int records; /* in the row */
	int changes; /* those that are no markers */
	bool has_parts;
	bool unordered;
	uint64 stamp;
	bool has_changes;
	bool is_closed;
};

static List *writers;
static bool is_applying;

/* Valid until the transaction ends. */
QueueWriter *
queue_writer(const Log *log, int64 history)
{
	MemoryContext caller;
	QueueWriter *writer;
	ListCell *cell;

	foreach(cell, writers)
	{
		writer = lfirst(cell);
		if (writer->log.id != log->id)
			continue;
		writer->log.synchronous = log->synchronous;
		return writer;
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	writer = palloc(sizeof(QueueWriter));
	*writer = (QueueWriter){.log = *log, .history = history};
	record_writer_init(&writer->row);
	writers = lappend(writers, writer);
	MemoryContextSwitchTo(caller);
	return writer;
}

/* The header's first byte is set last. */
static void
start_row(QueueWriter *writer)
{
	record_writer_reset(&writer->row);
	writer->row.out.len = VARHDRSZ + 1;
	write_number(&writer->row.out, (uint64) GetCurrentStatementStartTimestamp());
	writer->records = writer->changes = 0;
}

QueueRowHeader
queue_row_header(ByteReader *in)
{
	bool unordered = read_byte(in) != 0;

	return (QueueRowHeader){unordered, (TimestampTz) read_number(in)};
}

static uint16
synchronous_slots(const QueueWriter *writer)
{
	return writer->is_closed && writer->has_changes && !is_applying ? writer->log.synchronous : 0;
}

static void
write_row(QueueWriter *writer, LogRowKind kind, XLogRecPtr lsn, int32 *parts)
{
	StringInfo out = &writer->row.out;

	SET_VARSIZE(out->data, out->len);
	out->data[VARHDRSZ] = writer->unordered;
	writer->has_parts = true;
	writer->has_changes |= writer->changes > 0;
	writer->is_closed = kind != LOG_PART;
	log_append(&writer->log, &(LogRow){.order = {.lsn = lsn, .part = (*parts)++},
									   .kind = kind,
									   .changes = writer->changes,
									   .delivered = synchronous_slots(writer),
									   .data = PointerGetDatum(out->data),
									   .history = writer->history});
}

/* Starts a flush. */
void
queue_writers_begin(void)
{
	ListCell *cell;

	foreach(cell, writers)
		start_row(lfirst(cell));
}

/* "parts" counts the transaction's log rows. */
void
queue_writer_add(QueueWriter *writer, ByteReader heading, ByteReader stamped_body, int32 *parts)
{
	uint64 stamp = read_number(&stamped_body);
	int room = Max(LOG_ROW_CAPACITY, 4 * bytes_length(heading)) - 2 * MAX_NUMBER_BYTES;

	if (writer->records > 0 && writer->row.out.len + bytes_length(stamped_body) > room)
	{
		write_row(writer, LOG_PART, InvalidXLogRecPtr, parts);
		start_row(writer);
	}
	writer->unordered |= stamp < writer->stamp;
	writer->stamp = stamp;
	writer->records++;
	writer->changes += *heading.at != RECORD_MARKER;
	record_write(&writer->row, &heading, stamp, stamped_body);
}

void
queue_writers_finish(bool committing, int32 *parts)
{
	XLogRecPtr lsn = committing && writers ? GetXLogInsertRecPtr() : InvalidXLogRecPtr;
	ListCell *cell;

	foreach(cell, writers)
	{
		QueueWriter *writer = lfirst(cell);
		Log present;

		/* A master that has become asynchronous may lack what we have built on. */
		if (committing && writer->log.synchronous != 0 && log_by_id(writer->log.id, &present))
			writer->log.synchronous &= present.synchronous;
		if (writer->records > 0 && !committing)
			write_row(writer, LOG_PART, lsn, parts);
		else if (committing && (writer->records > 0 || writer->has_parts))
			write_row(writer, writer->has_parts ? LOG_LAST_PART : LOG_ONLY_PART, lsn, parts);
	}
}

/*
 * This transaction applies another site's.  What it queues besides, for a resolution or a call,
 * must not hold up that site's queue if a synchronous master cannot take it.
 */
void
queue_writers_stay_asynchronous(void)
{
	is_applying = true;
}

/* The queues with synchronous masters.  Once finished, they say which must have our rows. */
List *
queue_writers_synchronous(void)
{
	List *queues = NIL;
	ListCell *cell;

	foreach(cell, writers)
	{
		const QueueWriter *writer = lfirst(cell);
		Log *queue;

		if (writer->log.synchronous == 0)
			continue;
		queue = memcpy(palloc(sizeof(Log)), &writer->log, sizeof(Log));
		queue->synchronous = synchronous_slots(writer);
		queues = lappend(queues, queue);
	}
	return queues;
}

void
queue_writers_forget(void)
{
	writers = NIL;
	is_applying = false;
}
