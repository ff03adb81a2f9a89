/*
 * reconcile.h
 *		Bringing an updatable view up to date around the edits that its master has not had.
 */
#ifndef REPL_MVIEW_RECONCILE_H
#define REPL_MVIEW_RECONCILE_H

#include "apply/writer.h"
#include "mview/mview.h"
#include "mview/protocol.h"

typedef struct Reconciler Reconciler;

/* After the push.  Adds to the request what the view needs beyond the log. */
extern Reconciler *reconciler_create(const Mview *mview, Request *request);

/* For each answer, in this order; the first before the target's snapshot is taken. */
extern void reconciler_prepare(Reconciler *reconciler, const Answer *answer, WriteOptions *options);
extern void reconciler_begin(Reconciler *reconciler, Target *target, Writer *writer);
extern void reconciler_change(Reconciler *reconciler, const Change *change);
extern void reconciler_end_of_changes(Reconciler *reconciler);
extern void reconciler_difference(const RowAddress *address, const Field *here, const Field *there,
								  void *argument);
extern void reconciler_end(Reconciler *reconciler);

/*
 * Records the outcome.  Returns what to tell of transactions that have newly been refused, or NULL.
 */
extern const char *reconciler_finish(Reconciler *reconciler, const Refusals *refusals);

#endif
