/*
 * fetch.c
 *		Putting views' requests to their masters.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/site.h"
#include "mview/definition.h"
#include "mview/fetch.h"
#include "mview/parts.h"
#include "mview/progress.h"
#include "mview/source.h"
#include "synonym/synonym.h"

/* The stretch in which we work for one view. */
typedef struct Turn
{
	SavedIdentity identity;
	ErrorContextCallback callback;
} Turn;

typedef struct DescriptionSink
{
	Sink sink;
	Answer answer;
} DescriptionSink;

Request
mview_request(const Mview *mview, Wish wish, bool follow)
{
	return (Request){.wish = wish,
					 .query = mview->link ? definition_remote_query(mview) : NULL,
					 .time_zone = mview->time_zone,
					 .date_style = mview->date_style,
					 .follow = follow,
					 .reader = {mview_reader_name(mview), mview->link ? site_name() : NULL,
								mview->label, mview->on_commit},
					 .rows = Max(mview->row_count, 0),
					 .complete_time = (int64) (mview->complete_seconds * USECS_PER_SEC),
					 .token = mview->position,
					 .binding = mview->binding,
					 .updatable = mview->updatable};
}

static void
name_view(void *argument)
{
	const Mview *mview = argument;

	if (mview->link && mview->query_columns &&
		(geterrcode() == ERRCODE_UNDEFINED_COLUMN || geterrcode() == ERRCODE_UNDEFINED_TABLE))
		errhint("If the master's tables have changed, give the view its query again with "
				"repl.alter_mview(..., query => ...).");
	if (mview->id != 0)
		errcontext("materialized view %s", mview->label);
}

static void
begin_turn(Turn *turn, Mview *mview)
{
	if (list_member_oid(mviews_being_refreshed, mview->relid))
		progress_report(mview->relid, PHASE_ASKING);
	turn->identity = mview_assume_owner(mview);
	turn->callback = (ErrorContextCallback){error_context_stack, name_view, mview};
	error_context_stack = &turn->callback;
}

static void
end_turn(const Turn *turn)
{
	error_context_stack = turn->callback.previous;
	identity_restore(turn->identity);
}

/* Whether a refresh at commit has left nothing to record. */
bool
fetch_kept_position(const Fetch *fetch)
{
	return fetch->request.keeps_position &&
		   tokens_equal(fetch->mview->position, fetch->request.token);
}

/* Notes who holds the view's position.  Returns whether the master is to be told of it. */
static bool
needs_confirmation(const Fetch *fetch)
{
	Mview *mview = fetch->mview;
	bool was_reader = mview->reads_as != NULL;

	if (!fetch->request.follow || fetch_kept_position(fetch))
		return false;
	mview->reads_as = mview->position ? GetUserNameFromId(mview->owner, false) : NULL;
	return was_reader || mview->position;
}

static Query *
query_of(const Fetch *fetch)
{
	return fetch->query	  ? fetch->query
		   : fetch->parts ? query_over_parts(fetch->mview, fetch->parts)
						  : definition_local_query(fetch->mview);
}

/* A query that can be refreshed fast reads no link.  Each owner has its own connections. */
static List *
borrow_remote_snapshots(const List *fetches, const List *sources)
{
	List *borrowed = NIL;
	List *owners = NIL;
	ListCell *first;
	ListCell *fetch;
	ListCell *source;

	foreach(first, fetches)
	{
		const Fetch *leader = lfirst(first);
		List *queries = NIL;
		Turn turn;

		if (leader->request.wish < WISH_COMPLETE || list_member_oid(owners, leader->mview->owner) ||
			source_query_unless_fast(list_nth(sources, foreach_current_index(first))) == NULL)
			continue;
		owners = lappend_oid(owners, leader->mview->owner);
		forboth(fetch, fetches, source, sources)
			if (((Fetch *) lfirst(fetch))->mview->owner == leader->mview->owner)
				queries = lappend(queries, source_query_unless_fast(lfirst(source)));
		begin_turn(&turn, leader->mview);
		borrowed = list_concat(borrowed, borrow_snapshots(queries));
		end_turn(&turn);
	}
	return borrowed;
}

static void
fetch_local(const List *fetches)
{
	List *sources = NIL;
	List *borrowed;
	Snapshot snapshot;
	ListCell *cell;
	Turn turn;

	foreach(cell, fetches)
	{
		Fetch *fetch = lfirst(cell);

		begin_turn(&turn, fetch->mview);
		sources = lappend(sources,
						  source_prepare(query_of(fetch), &fetch->request, GetDatabaseEncoding()));
		end_turn(&turn);
	}
	borrowed = borrow_remote_snapshots(fetches, sources);
	snapshot = sources_snapshot(sources);
	foreach(cell, fetches)
	{
		Fetch *fetch = lfirst(cell);
		bool moved;

		begin_turn(&turn, fetch->mview);
		moved = source_send(list_nth(sources, foreach_current_index(cell)), snapshot, fetch->sink);
		if (needs_confirmation(fetch) &&
			!(moved && tokens_equal(fetch->mview->position, fetch->request.token)))
			reader_confirm(fetch->request.reader.name, fetch->mview->position);
		end_turn(&turn);
	}
	UnregisterSnapshot(snapshot);
	return_snapshots(borrowed);
}

/* The views have the same link and owner. */
static void
fetch_remote(const List *fetches)
{
	Mview *first = ((Fetch *) linitial(fetches))->mview;
	List *requests = NIL;
	List *to_confirm = NIL;
	RemoteMaster master;
	ListCell *cell;
	Turn turn;

	foreach(cell, fetches)
		requests = lappend(requests, &((Fetch *) lfirst(cell))->request);
	begin_turn(&turn, first);

	/* Until it answers, any of several views may be what the master complains of. */
	if (list_length(fetches) > 1)
		error_context_stack = turn.callback.previous;
	master = remote_start(first->link, requests);
	end_turn(&turn);
	foreach(cell, fetches)
	{
		Fetch *fetch = lfirst(cell);

		begin_turn(&turn, fetch->mview);
		remote_receive(&master, &fetch->request, fetch->sink);
		if (master.obstacle == NULL && needs_confirmation(fetch))
			to_confirm = lappend(to_confirm, fetch->mview);
		end_turn(&turn);
	}
	remote_finish(&master);
	if (to_confirm)
		remote_confirm(master.link, to_confirm);
}

static void
fetch_recorded(const Fetch *fetch)
{
	Turn turn;

	begin_turn(&turn, fetch->mview);
	receive_rows(fetch->messages, fetch->answer, fetch->sink);
	(void) needs_confirmation(fetch);
	end_turn(&turn);
}

static bool
share_connection(const Mview *a, const Mview *b)
{
	return b->link && a->owner == b->owner && strcmp(a->link, b->link) == 0;
}

/*
 * Views that share a connection see one instant of their master.  So do the
 * local ones, which come last and in the order given.
 */
void
fetch_all(const List *fetches)
{
	List *waiting = list_copy(fetches);
	List *local = NIL;

	while (waiting)
	{
		Fetch *first = linitial(waiting);
		List *group = NIL;
		ListCell *cell;

		if (first->answer || first->mview->link == NULL)
		{
			if (first->answer)
				fetch_recorded(first);
			else
				local = lappend(local, first);
			waiting = list_delete_first(waiting);
			continue;
		}
		foreach(cell, waiting)
			if (share_connection(first->mview, ((Fetch *) lfirst(cell))->mview))
			{
				group = lappend(group, lfirst(cell));
				waiting = foreach_delete_current(waiting, cell);
			}
		fetch_remote(group);
	}
	if (local)
		fetch_local(local);
}

static void
keep_answer(Sink *sink, const Answer *answer)
{
	((DescriptionSink *) sink)->answer = *answer;
}

static void
refuse_batch(Sink *sink, ByteReader batch)
{
	report_damaged_data("The master sent rows that were not asked for.");
}

static void
ignore_end(Sink *sink)
{
}

/* For WISH_DESCRIPTION and WISH_PREPARATION.  "query", if given, stands for a local view's. */
Answer *
fetch_description(Mview *mview, Query *query, Wish wish)
{
	DescriptionSink *description = palloc0(sizeof(DescriptionSink));
	Fetch fetch = {mview, mview_request(mview, wish, false), &description->sink, query};

	description->sink = (Sink){keep_answer, refuse_batch, ignore_end};
	fetch_all(list_make1(&fetch));
	return &description->answer;
}

Answer *
mview_describe(Mview *mview, Wish wish)
{
	return mview->has_parts ? parts_describe(mview, wish) : fetch_description(mview, NULL, wish);
}

/* Stops the master keeping changes for the view.  The caller saves the entry. */
void
mview_leave_master(Mview *mview)
{
	if (mview->reads_as && mview->link)
		remote_leave(mview);
	else if (mview->reads_as)
		(void) reader_drop(mview_reader_name(mview));
	mview->reads_as = NULL;
	mview->position = NULL;
}

/* The same for a view that will not come back, which the master may list though it is no reader. */
void
mview_leave_for_good(Mview *mview)
{
	if (mview->reads_as == NULL && mview->populated && (mview->updatable || mview->binding))
		mview->reads_as =
			GetUserNameFromId(OidIsValid(mview->owner) ? mview->owner : GetUserId(), false);
	mview_leave_master(mview);
}
