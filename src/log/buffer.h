/*
 * buffer.h
 *		A transaction's change records on their way to the logs.
 */
#ifndef REPL_LOG_BUFFER_H
#define REPL_LOG_BUFFER_H

#include "access/xact.h"

#include "change/record.h"
#include "log/storage.h"

/* A log and a layout; valid until the transaction ends. */
typedef struct LogStream LogStream;

/* Differs for each transaction of this backend. */
extern uint64 buffer_generation;

extern LogStream *buffer_stream(const Log *log, int64 history, const StringInfoData *layout,
								const List *commit_views);
extern StringInfo buffer_start_record(LogStream *stream, ChangeKind kind);
extern void buffer_end_record(void);
extern void buffer_enqueue(const Log *queue, const Heading *heading, uint64 stamp, ByteReader body);
extern uint64 buffer_stamp_after_all(void);
extern void buffer_flush(void);
extern bool buffer_has_used(const Log *log);
extern bool buffer_has_records(const Log *log);
extern List *buffer_commit_views(bool take);
extern int32 buffer_parts_written(void);
extern void buffer_at_xact(XactEvent event);
extern void buffer_at_subxact(SubXactEvent event);

extern void log_mark_truncation(const Log *log);
extern void log_mark_gap(const Log *log, AttrNumber column, const char *reason);

#endif
