/*
 * progress.h
 *		Which transactions of one queue a destination has.
 */
#ifndef REPL_DEFER_PROGRESS_H
#define REPL_DEFER_PROGRESS_H

#include "access/xlogdefs.h"

#include "change/bytes.h"
#include "log/position.h"

/* Sorts a site's transactions so that each follows those that it depends on. */
typedef struct TransactionKey
{
	int64 history;
	XLogRecPtr lsn;
	uint64 xid;
} TransactionKey;

/* The transactions up to a key that had committed by a snapshot of that key's history. */
typedef struct Step
{
	Position snapshot;
	TransactionKey bound;
} Step;

/* What someone has applied, in terms that hold for each destination of the same origin. */
typedef struct Reach
{
	int64 era;			 /* rises when the origin starts its queue afresh */
	TransactionKey last; /* of the transactions that are more than a marker */
	uint64 highest_xid;	 /* of those in last's history */
	uint64 checksum;	 /* of all those */
	int64 settled_history;
	uint64 settled_xid; /* no earlier transaction is left */
} Reach;

/* Says that what follows in a queue may depend on what its site had from another. */
typedef struct Marker
{
	const char *site;
	Reach reach;
	Position snapshot;
	List *synchronous; /* if the site was then: the names of all that were */
} Marker;

typedef struct FeedProgress
{
	uint64 count;
	uint64 checksum; /* of those transactions' keys */
	Reach reach;
	List *steps; /* Step, by falling bound; it has their union */
} FeedProgress;

extern void transaction_key_write(StringInfo out, TransactionKey key);
extern TransactionKey transaction_key_read(ByteReader *in);
extern void position_write(StringInfo out, const Position *position);
extern Position position_read(ByteReader *in);

extern bool progress_has(const FeedProgress *progress, TransactionKey key);
extern void progress_count(FeedProgress *progress, TransactionKey key, bool only_marker);
extern void progress_step(FeedProgress *progress, const Position *window, TransactionKey bound);
extern void progress_stop_before(FeedProgress *progress, const Position *window,
								 TransactionKey next);
extern void progress_complete(FeedProgress *progress, const Position *window);
extern ByteReader progress_encode(const FeedProgress *progress);
extern FeedProgress progress_decode(ByteReader in);

extern ByteReader marker_encode(const char *site, const FeedProgress *progress,
								const List *synchronous);
extern FeedProgress progress_of_transaction(const FeedProgress *progress, TransactionKey key);
extern Marker marker_decode(ByteReader in, int encoding);
extern bool marker_is_satisfied(const Marker *marker, const FeedProgress *progress);

static inline bool
progress_equal(const FeedProgress *a, const FeedProgress *b)
{
	return a->count == b->count && a->checksum == b->checksum;
}

#endif
