/*
 * restart.h
 *		Pushing a link's own queue afresh: to another site, or to one that is out of step.
 */
#ifndef REPL_DEFER_RESTART_H
#define REPL_DEFER_RESTART_H

#include "defer/feed.h"

/* Around a push of a feed "of_views".  The caller flushes WAL after the first. */
extern void feed_begin_attempt(Feed *feed, const char *site);
extern void feed_end_attempt(const Feed *feed);

extern void feed_restart(Feed *feed, bool discard);

#endif
