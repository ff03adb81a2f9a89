/*
 * protocol.h
 *		What a push gives to repl.receive(), and what it gets back.
 *
 * A chunk is a ChunkHeader and a stream of records.  Each transaction ends with a record that
 * has no heading: its key, and for each share the feed's number and whether it is a marker.
 */
#ifndef REPL_DEFER_PROTOCOL_H
#define REPL_DEFER_PROTOCOL_H

#include "defer/backlog.h"

#define RECEIVE_SQL "CALL repl.receive($1)"

/* A chunk ends with the first transaction that passes this; a piece with the first record. */
#define CHUNK_BYTES (8 * 1024 * 1024)
#define PIECE_BYTES (4 * 1024 * 1024)

/* The chunk's first byte, so that they can be set last. */
#define CHUNK_LAST 0x01		/* of the push; it is committed durably */
#define CHUNK_COMPLETE 0x02 /* the window has nothing more */
#define CHUNK_STOP_ON_ERROR 0x04
#define CHUNK_EARLY 0x08	   /* the one before it may still be under way on another connection */
#define CHUNK_PIECE 0x10	   /* of a transaction that goes on, in the same transaction block */
#define CHUNK_FORCED 0x20	   /* rows to store whatever is there, outside any feed */
#define CHUNK_SYNCHRONOUS 0x40 /* one transaction that its origin is committing with ours */

typedef struct ChunkFeed
{
	const char *channel;
	bool of_group;
	List *incarnations;
	FeedProgress base; /* only its count and checksum, before the chunk */
} ChunkFeed;

typedef struct ChunkHeader
{
	uint8 flags;
	uint64 run; /* the same for the chunks that follow each other */
	int grace;	/* milliseconds to wait at a marker for its site to start pushing */
	const char *origin;
	Position window;
	int nfeeds;
	ChunkFeed *feeds;
} ChunkHeader;

typedef enum Outcome
{
	OUTCOME_DONE,
	OUTCOME_ELSEWHERE, /* the destination is not where the chunk starts, or has halted the run */
	OUTCOME_WAITING,
	OUTCOME_STOPPED /* by an error */
} Outcome;

typedef struct Reply
{
	Outcome outcome;
	int64 applied;
	int64 parked;
	const char *waiting_for;
	FeedProgress *progress; /* for each feed */
} Reply;

/* A transaction at its destination, or one piece of it. */
typedef struct Transaction
{
	TransactionKey key;
	Record *records;
	int count;
	int64 earlier; /* records in the pieces before, markers not counted */
	int markers;   /* they come first */
	bool has_calls;
	bool in_pieces;
	bool is_last_piece;
	bool continues;
	ByteReader shares;
} Transaction;

extern void chunk_header_write(StringInfo out, const ChunkHeader *header);
extern ChunkHeader chunk_header_read(ByteReader *in);
extern void transaction_end_write(StringInfo out, const QueuedTransaction *transaction);
extern Transaction *transactions_read(ByteReader stream, int *count);
extern bool transaction_next_share(ByteReader *shares, int nfeeds, Share *share);
extern void reply_write(StringInfo out, const Reply *reply, int nfeeds);
extern Reply reply_read(ByteReader in, int nfeeds);

#endif
