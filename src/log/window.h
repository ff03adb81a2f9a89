/*
 * window.h
 *		The changes in a log that a snapshot sees and a position does not.
 */
#ifndef REPL_LOG_WINDOW_H
#define REPL_LOG_WINDOW_H

#include "change/change.h"
#include "change/layout.h"
#include "log/position.h"
#include "log/storage.h"

typedef struct LogWindow
{
	Log log;
	Position *from;
	Snapshot snapshot;
	const Layout *layout; /* the columns to read, known by their IDs */

	/* Set by window_survey. */
	int64 changes;
	bool only_inserts;
	bool truncated; /* then only what came after counts */
	LogOrder truncation;
	const char *gap; /* why the changes are not the whole story, or NULL */
	LogOrder last_gap;
} LogWindow;

/* A change as it was captured; see capture.c for the stamps. */
typedef struct LogRecord
{
	LogOrder order;
	uint32 number; /* within its log row */
	uint64 old_stamp;
	uint64 new_stamp;
	Change change;
} LogRecord;

typedef void (*RecordVisitor)(LogRecord *record, void *argument);

/* "count" equal rows changed in this way; more than one only without a key. */
typedef void (*NetVisitor)(const Change *change, int64 count, void *argument);

extern void window_survey(LogWindow *window);
extern void window_read(const LogWindow *window, RecordVisitor visit, void *argument);

/* net.c */
extern void window_net_changes(const LogWindow *window, const RowKey *key, int kilobytes,
							   NetVisitor visit, void *argument);

#endif
