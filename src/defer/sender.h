/*
 * sender.h
 *		Delivering a destination's backlog.
 */
#ifndef REPL_DEFER_SENDER_H
#define REPL_DEFER_SENDER_H

#include "nodes/pg_list.h"

#define MAX_PARALLELISM 16

typedef struct Push
{
	const char *destination;
	int64 max_transactions;
	bool stop_on_error;
	int parallelism;
	int grace;			   /* see ChunkHeader */
	int patience;		   /* see pipeline_open */
	bool only_synchronous; /* feeds */

	/* Kept up to date, so that they hold after an error too. */
	bool answered;
	bool moved; /* if only past a marker */
	int64 applied;
	int64 parked;
	const char *waiting_for;
} Push;

extern void feeds_require_claimed(const List *feeds);
extern void send_backlog(Push *push);

#endif
