/*
 * protocol.h
 *		What a view asks of its master, and what comes back.
 *
 * For each request the master sends an answer, any number of batches of rows,
 * and an end.  A batch is a run of changes, each preceded by how many equal rows
 * it stands for.  A local master calls the sink directly.
 *
 * After an updatable view's changes come an empty batch, and the rows that it has asked for by key.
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
	List *binding;			/* of a template's view */
	bool is_sync;			/* to be shown in repl.sites */

	/* For an updatable view. */
	bool updatable;
	const pg_uuid_t *view; /* as its edits name it */
	ByteReader
		keys; /* whose rows are wanted anyway; the fields of each in the order of the columns */
	bool wants_all; /* in place of too many keys */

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

/* A view's transactions that are in the error queue of its master, or of a tier above. */
typedef struct Refusals
{
	int64 count;
	int64 last_id;
	const char *last_error; /* these two may be NULL */
	const char *by_views;	/* JSON: the same for each set of views whose edits they hold */
} Refusals;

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

	/* For an updatable view; the first also in a description. */
	const char *not_updatable; /* why, and the cure; or NULL */
	const char *master;		   /* see repl.updatable_data */
	Refusals refusals;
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

extern void requests_write(StringInfo out, const List *requests);
extern List *requests_read(ByteReader *in, int *encoding);

/* A message is valid until the next. */
typedef void (*MessageVisitor)(ByteReader message, void *argument);
typedef struct MessageSource
{
	ByteReader (*next)(void *argument);
	void *argument;
} MessageSource;

extern Sink *message_sink(MessageVisitor visit, void *argument);
extern Answer *receive_answer(const MessageSource *source);
extern void receive_rows(const MessageSource *source, const Answer *answer, Sink *sink);

extern Batcher batcher_create(Sink *sink);
extern StringInfo batcher_next(Batcher *batcher, int64 count);
extern void batcher_add_row(Batcher *batcher, ByteReader image, int64 count);
extern void batcher_add_tally(Batcher *batcher, Tally *tally);
extern void batcher_flush(Batcher *batcher);

#endif
