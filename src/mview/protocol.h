/*
 * protocol.h
 *		What a view asks of its master, and what comes back.
 *
 * For each request the master sends an answer, any number of batches of rows,
 * and an end.  A batch is a run of changes, each preceded by how many equal rows
 * it stands for.  A local master calls the sink directly.
 */
#ifndef REPL_MVIEW_PROTOCOL_H
#define REPL_MVIEW_PROTOCOL_H

#include "change/change.h"
#include "change/layout.h"
#include "change/tally.h"
#include "log/reader.h"

#define BATCH_BYTES (32 * 1024)

typedef enum Wish
{
	WISH_DESCRIPTION, /* the answer alone */
	WISH_PREPARATION, /* the same, but creating missing logs and failing unless fast is possible */
	WISH_COMPLETE,
	WISH_FORCE,
	WISH_FAST
} Wish;

typedef struct Request
{
	Wish wish;
	const char *query; /* these three only over a link */
	const char *time_zone;
	const char *date_style;
	bool follow; /* become or stay a reader, if possible */
	ReaderName reader;
	int64 rows;				/* that the view has */
	int64 complete_time;	/* in microseconds, of its last complete refresh; 0 if unknown */
	const pg_uuid_t *token; /* the view's position, if any */

	/* For a refresh at commit, which is local. */
	const Reader *known_reader; /* as last resumed from the token */
	int32 parts_applied;		/* of our log rows, beyond what the position says */
	bool prefers_fast;			/* whatever it costs */
	bool keeps_position;		/* unless it is complete */
} Request;

static inline bool
request_is_local(const Request *request)
{
	return request->query == NULL;
}

typedef struct Answer
{
	Layout *layout;
	RowKey key;
	bool key_unknown; /* the master could not look into the query */

	/*
	 * Rows that are not whole come as changes or, if "sliced", as the slices to
	 * be replaced, each a deletion with only these fields, and then their rows.
	 */
	bool sliced;
	RowKey slice;
	bool slice_is_one_row;

	bool can_be_fast;
	bool fast;		  /* the rows come from the log */
	bool whole;		  /* they are inserts that make up all of the view */
	const char *note; /* why not fast, or in a description how; may be NULL */
	pg_uuid_t *token; /* the position after these rows, if any */
} Answer;

typedef struct Sink
{
	void (*answer)(struct Sink *sink, const Answer *answer);
	void (*batch)(struct Sink *sink, ByteReader batch);
	void (*end)(struct Sink *sink);
	bool allows_parallel_mode; /* while it takes batches; known after the answer */
} Sink;

/* Collects changes into batches. */
typedef struct Batcher
{
	Sink *sink;
	StringInfoData batch;
} Batcher;

/* The first byte of each COPY message from repl.serve(). */
#define MESSAGE_ANSWER 'A'
#define MESSAGE_BATCH 'B'
#define MESSAGE_END 'E'

extern void requests_write(StringInfo out, const List *requests);
extern List *requests_read(ByteReader *in, int *encoding);
extern void answer_write(StringInfo out, const Answer *answer);
extern Answer *answer_read(ByteReader *in);

extern Batcher batcher_create(Sink *sink);
extern StringInfo batcher_next(Batcher *batcher, int64 count);
extern void batcher_add_row(Batcher *batcher, ByteReader image, int64 count);
extern void batcher_add_tally(Batcher *batcher, Tally *tally);
extern void batcher_flush(Batcher *batcher);

#endif
