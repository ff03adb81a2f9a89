/*
 * queue_rows.h
 *		A transaction's rows in the logs that are queues of deferred transactions.
 *
 * Such a log has no master.  A row's data is a QueueRowHeader and a stream of records.
 */
#ifndef REPL_LOG_QUEUE_ROWS_H
#define REPL_LOG_QUEUE_ROWS_H

#include "datatype/timestamp.h"

#include "change/record.h"
#include "log/storage.h"

/* Written as a byte and a number. */
typedef struct QueueRowHeader
{
	bool unordered; /* the records so far are not in the order of their stamps */
	TimestampTz time;
} QueueRowHeader;

/* What a transaction has for one queue. */
typedef struct QueueWriter QueueWriter;

extern QueueWriter *queue_writer(const Log *log, int64 history);
extern void queue_writers_begin(void);
extern void queue_writer_add(QueueWriter *writer, ByteReader heading, ByteReader stamped_body,
							 int32 *parts);
extern void queue_writers_finish(bool committing, int32 *parts);
extern void queue_writers_stay_asynchronous(void);
extern List *queue_writers_synchronous(void);
extern void queue_writers_forget(void);
extern QueueRowHeader queue_row_header(ByteReader *in);

#endif
