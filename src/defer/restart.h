/*
 * restart.h
 *		Pushing a link's own queue afresh: to another site, or to one that is out of step.
 */
#ifndef REPL_DEFER_RESTART_H
#define REPL_DEFER_RESTART_H

#include "defer/feed.h"

/* The feed of the link's deferred calls, which is to carry edits too. */
extern Feed *edit_feed(const char *link);

/* Around a push of a feed that carries edits.  The caller flushes WAL after the first. */
extern void feed_begin_attempt(Feed *feed, const char *site);
extern void feed_end_attempt(const Feed *feed);

extern void feed_restart(Feed *feed, bool discard);

#endif
