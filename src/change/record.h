/*
 * record.h
 *		The records of deferred transactions, the same in a queue, on the wire and when parked.
 *
 *		record:		heading's number, the heading if it is new, stamp, length, body
 *		heading:	length, kind, layout, group, table's number and alterations, view, object,
 *					caller, settings
 *
 * Headings are numbered from 1 as a stream introduces them.  A record without one is its
 * reader's own business.
 */
#ifndef REPL_RECORD_H
#define REPL_RECORD_H

#include "change/change.h"
#include "change/layout.h"

typedef enum RecordKind
{
	RECORD_ROW = 'r',		/* the row's version or 0, and a change */
	RECORD_CALL = 'c',		/* an image of the arguments */
	RECORD_PROCEDURE = 'p', /* the same, for a group's procedure */
	RECORD_DDL = 'd',		/* the same, of the statements */
	RECORD_MARKER = 'm'		/* what the origin had of another site; see progress.c, referral.c */
} RecordKind;

typedef struct Heading
{
	RecordKind kind;
	const char *group; /* empty for a call */
	int32 number;
	int32 alterations;	   /* that the table had had */
	const pg_uuid_t *view; /* if the rows are an updatable view's edits; see edit.c */
	const char *object;
	const char *caller; /* of a call */
	List *settings;		/* that it was made under; see call_settings */
	Layout *layout;
	ByteReader bytes;

	/* What its user has made of it, and for whom. */
	void *binding;
	uint64 binder;
} Heading;

typedef struct RawRecord
{
	int number; /* of the heading; 0 for none */
	ByteReader heading;
	uint64 stamp;
	ByteReader body;
} RawRecord;

typedef struct Record
{
	Heading *heading; /* NULL for none */
	ByteReader body;
} Record;

typedef struct HeadingList
{
	int count;
	int capacity;
	ByteReader *items;
} HeadingList;

typedef struct RecordWriter
{
	MemoryContext context;
	StringInfoData out;
	HeadingList headings;
	int latest;
} RecordWriter;

typedef struct RecordMark
{
	int length;
	int headings;
} RecordMark;

/* Zeroed, but for "in". */
typedef struct RecordReader
{
	ByteReader in;
	HeadingList headings;
	List *parsed;
} RecordReader;

extern ByteReader heading_encode(Heading heading);
extern Heading *heading_decode(ByteReader bytes);

extern void record_writer_init(RecordWriter *writer);
extern RecordMark record_writer_mark(const RecordWriter *writer);
extern void record_writer_rewind(RecordWriter *writer, RecordMark mark);
extern void record_writer_reset(RecordWriter *writer);
extern void record_write(RecordWriter *writer, const ByteReader *heading, uint64 stamp,
						 ByteReader body);

extern bool record_read_raw(RecordReader *reader, RawRecord *record);
extern bool record_read(RecordReader *reader, Record *record);

#endif
