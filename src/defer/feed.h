/*
 * feed.h
 *		A destination as the reader of one queue: a master group's, or that of its own calls.
 *
 * Unlike a view's position, a feed is dumped, and its destination has the last word on it.
 */
#ifndef REPL_DEFER_FEED_H
#define REPL_DEFER_FEED_H

#include "defer/progress.h"
#include "log/storage.h"

typedef struct Feed
{
	Log log;
	const char *destination; /* a link */
	const char *channel;	 /* the group's name, or a random one for calls */
	bool of_group;
	/* If it carries edits: where it has been pushed to, or "" for nowhere.  Else NULL. */
	const char *site;
	uint16 slot_bit;	   /* the destination's, in a group */
	List *incarnations;	   /* of this site, that have pushed it; the last one may */
	FeedProgress progress; /* as the destination has confirmed it */
	Position position;	   /* sees nothing that the destination lacks */
} Feed;

extern void destination_check_access(const char *destination);
extern void destination_withhold(const char *destination);
extern bool destination_is_withheld(const char *destination);
extern void refuse_if_withheld(const char *destination);
extern void destination_lock(const char *destination);
extern bool destination_try_lock(const char *destination);
extern List *synchronous_feeds(const char *destination);
extern List *feeds_of_destination(const char *destination, Snapshot snapshot);
extern Feed *feed_find(int32 log, const char *destination);
extern Feed *feed_new(int32 log, const char *destination, const char *channel);
extern void feed_store(const Feed *feed);
extern void feed_drop(int32 log, const char *destination);
extern bool feed_is_claimed(const Feed *feed);
extern Log call_queue(const char *destination);
extern void destination_forget(const char *destination);
extern void destinations_follow_ddl(const List *events);

#endif
