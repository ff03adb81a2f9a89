/*
 * receive.h
 *		The sink that brings a view's table up to date.
 */
#ifndef REPL_MVIEW_RECEIVE_H
#define REPL_MVIEW_RECEIVE_H

#include "datatype/timestamp.h"

#include "apply/diff.h"
#include "apply/writer.h"
#include "mview/mview.h"
#include "mview/protocol.h"
#include "mview/reconcile.h"

/* What becomes of the table's rows when all of the query's arrive. */
typedef enum Reload
{
	RELOAD_NONE,	 /* only those that differ are written */
	RELOAD_TRUNCATE, /* they are removed first */
	RELOAD_NEW_TABLE /* there are none: this subtransaction made the table */
} Reload;

typedef struct Receiver
{
	Sink sink;
	Mview *mview;
	Reload reload;
	bool is_committing;
	Reconciler *reconciler; /* for an updatable view */
	bool may_miss_rows;		/* the caller then refreshes completely */

	/* The outcome. */
	Answer answer;
	WriteCounts counts;
	bool missed_a_row;
	Checks *foreign_keys; /* still to be run */
	TimestampTz finished;

	/* Between the answer and the end. */
	MemoryContext context;
	bool loading;
	Target *target;
	Writer *writer;
	Diff *diff;
	Change change;
} Receiver;

extern void receiver_init(Receiver *receiver, Mview *mview, Reload reload);
extern int64 diff_add_batch(Diff *diff, ByteReader batch, Change *scratch, const Answer *answer);

#endif
