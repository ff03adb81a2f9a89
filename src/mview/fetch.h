/*
 * fetch.h
 *		Putting views' requests to their masters.
 */
#ifndef REPL_MVIEW_FETCH_H
#define REPL_MVIEW_FETCH_H

#include "link/link.h"
#include "mview/mview.h"
#include "mview/protocol.h"

typedef struct Fetch
{
	Mview *mview;
	Request request;
	Sink *sink;	  /* called as the view's owner; it keeps mview->position up to date */
	Query *query; /* a local view's, if it is at hand */
	List *parts;  /* that stand for its branches, and are fetched with it */

	/* If an answer is at hand, as from a file, and its rows are to come. */
	const Answer *answer;
	const MessageSource *messages;
} Fetch;

/* fetch.c */
extern Request mview_request(const Mview *mview, Wish wish, bool follow);
extern bool fetch_kept_position(const Fetch *fetch);
extern void fetch_all(const List *fetches);
extern Answer *fetch_description(Mview *mview, Query *query, Wish wish);
extern Answer *mview_describe(Mview *mview, Wish wish);
extern void mview_leave_master(Mview *mview);
extern void mview_leave_for_good(Mview *mview);

/* What fetch.c needs of remote.c and plain.c. */
typedef struct RemoteMaster
{
	Link *link;
	const char *obstacle; /* why repl.serve() cannot be used, or NULL */
	const char *cure;
	bool borrowed_snapshot;
} RemoteMaster;

extern RemoteMaster remote_start(const char *link, const List *requests);
extern void remote_receive(const RemoteMaster *master, const Request *request, Sink *sink);
extern void remote_finish(const RemoteMaster *master);
extern void remote_confirm(Link *link, const List *mviews);
extern void remote_leave(const Mview *mview);
extern void plain_receive(const RemoteMaster *master, const Request *request, Sink *sink);

#endif
