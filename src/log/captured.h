/*
 * captured.h
 *		What capture.c shares with enqueue.c.
 */
#ifndef REPL_LOG_CAPTURED_H
#define REPL_LOG_CAPTURED_H

#include "utils/relcache.h"

#include "change/codec.h"
#include "log/buffer.h"
#include "log/member.h"

typedef struct CapturedColumn
{
	int index; /* in the slots of the table or partition that fires */
	bool pinned;
	bool changed;  /* in the update at hand */
	int group;	   /* of a member: equal within a column group */
	bool computed; /* of an updatable view: by its master */
	Codec codec;
} CapturedColumn;

/* What one trigger records. */
typedef struct Capture
{
	Oid trigger;
	bool valid;
	uint64 only_generation; /* if not 0, valid in that transaction alone */
	bool has_row_types;		/* whose changes we are not told about by name */
	MemoryContext context;
	Oid relid;
	Oid root; /* the table whose partition that may be */
	Log log;
	bool recording;
	List *commit_views;
	int64 history;
	int width;
	int columns_read;
	CapturedColumn *columns;
	StringInfoData layout;
	LogStream *stream;
	uint64 stream_generation;

	/* For a member; else member.id is 0.  Of its pointers only "group" lasts. */
	Member member;
	RowKey key;
	bool suspended;
	bool needs_whole_rows;
	bool only_versions; /* its group has no other master */
	bool is_view;
} Capture;

static inline void
write_column(StringInfo out, CapturedColumn *column, const TupleTableSlot *slot, bool present)
{
	if (present)
		codec_encode(&column->codec, out, slot->tts_values[column->index],
					 slot->tts_isnull[column->index]);
	else
		write_field_length(out, FIELD_ABSENT);
}

/* capture.c */
extern LogStream *capture_stream(Capture *capture);
extern uint64 old_row_stamp(TupleTableSlot *slot);
extern uint64 new_row_stamp(TupleTableSlot *slot, bool just_now);

/* enqueue.c */
extern LogDemand enqueue_find_demand(Capture *capture, int32 member_id);
extern void enqueue_describe(Capture *capture, Layout *layout);
extern void enqueue_change(Capture *capture, TupleTableSlot *old, TupleTableSlot *new,
						   bool key_changed, bool just_now);
extern void enqueue_all_as_deleted(Capture *capture, Relation rel);

#endif
