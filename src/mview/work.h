/*
 * work.h
 *		Working out what the master is to send, under the active snapshot.
 */
#ifndef REPL_MVIEW_WORK_H
#define REPL_MVIEW_WORK_H

#include "delta/run.h"
#include "log/window.h"
#include "mview/analysis.h"
#include "mview/protocol.h"

typedef struct Work
{
	const Analysis *analysis;
	LogWindow *windows;	 /* one for each table */
	int64 changes;		 /* in them */
	bool all_is_touched; /* so the caller must work out all rows */
	const char *note;	 /* why, unless that is plain */
	bool whole;			 /* what is sent is all of the view */
	bool runs_query;

	/* For a tree. */
	Run *run;
	Rows *root_changes;
	const bytea *memo; /* for the new position */
	bool has_new_totals;
} Work;

extern const char *work_out_changes(Work *work, const Reader *reader, const Request *request);
extern void work_out_all(Work *work, int32 reader, bool view_follows);
extern void work_send(Work *work, const Layout *layout, Batcher *batcher);

/* strategy.c */
extern char *describe_strategy(const Analysis *analysis);

#endif
