/*
 * inbound.h
 *		How far this site has got in other sites' queues.
 */
#ifndef REPL_DEFER_INBOUND_H
#define REPL_DEFER_INBOUND_H

#include "defer/protocol.h"

typedef struct Inbound
{
	const char *channel;
	const char *origin;		 /* empty for calls, whose channel is unique */
	const char *incarnation; /* that pushed last, or NULL */
	FeedProgress progress;
	uint64 halted; /* a run of which nothing more is to be taken */
} Inbound;

extern void inbound_lock(const char *channel, const char *origin);
extern bool inbound_find(const char *channel, const char *origin, Inbound *inbound);
extern Inbound inbound_of_feed(const ChunkFeed *feed, const char *origin, bool lock);
extern void inbound_await_prepared(const ChunkHeader *header);
extern void inbound_authorize(const ChunkFeed *feed);
extern void inbound_store(const Inbound *inbound);
extern void inbound_announce(const char *origin, bool present);
extern bool inbound_is_present(const char *origin);
extern const char *inbound_awaited_site(const Record *record);
extern void inbound_note_marker(const Record *record, const char *origin);
extern void inbound_purge_versions(const Inbound *inbound);
extern void inbound_enqueue_marker(const Inbound *inbound);
extern void check_deferred_constraints(void);

#endif
