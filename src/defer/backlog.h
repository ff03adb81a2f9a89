/*
 * backlog.h
 *		The committed transactions that some feeds have yet to deliver, in order.
 */
#ifndef REPL_DEFER_BACKLOG_H
#define REPL_DEFER_BACKLOG_H

#include "datatype/timestamp.h"

#include "change/record.h"
#include "defer/feed.h"

/* What a transaction has in one feed. */
typedef struct Share
{
	int feed; /* its place in the list */
	bool only_marker;
} Share;

typedef struct QueuedTransaction
{
	TransactionKey key;
	int64 changes; /* 0 for a mere marker, and for what was delivered synchronously */
	int64 bytes;
	int nshares;
	Share *shares;
} QueuedTransaction;

typedef struct BacklogSize
{
	int64 transactions;
	int64 bytes;
	TimestampTz oldest;
} BacklogSize;

typedef struct Backlog Backlog;

typedef void (*QueuedRecordVisitor)(ByteReader heading, ByteReader body, void *argument);

extern Position backlog_window(Snapshot snapshot);
extern Backlog *backlog_open(const List *feeds, Snapshot snapshot);
extern int64 backlog_length(const Backlog *backlog);
extern const QueuedTransaction *backlog_next(Backlog *backlog);
extern TimestampTz backlog_time(Backlog *backlog);
extern void backlog_read(Backlog *backlog, QueuedRecordVisitor visit, void *argument);
extern void backlog_close(Backlog *backlog);

extern BacklogSize backlog_size(const List *feeds, Snapshot snapshot);
extern bool backlog_exists(const Feed *feed, Snapshot snapshot);
extern bool backlog_has_delivered(const Feed *feed);
extern bool backlog_accounts_for(const Feed *feed, const FeedProgress *claimed, Snapshot snapshot);
extern void backlog_narrow(Feed *feed, Snapshot snapshot);
extern void backlog_skip(Feed *feed, Snapshot snapshot);

#endif
