/*
 * watch.c
 *		Telling the continuous worker which of its jobs have work.
 *
 * Local views wait on their latch.  For remote ones, each connection is left
 * with a call of repl.wait_for_changes(), which the master answers at once when a
 * writer commits.  So one process watches any number of views.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "defer/push.h"
#include "job/queue.h"
#include "job/run.h"
#include "link/definition.h"
#include "link/link.h"
#include "log/wakeup.h"
#include "mview/parts.h"
#include "mview/scheduled.h"
#include "mview/updatable.h"

#define POLL_SQL "SELECT repl.wait_for_changes('{%s}', 1000)"

/* For a view that reads no log, and for changes of a query's meaning that no log shows. */
#define UNWATCHED_PERIOD_MILLISECONDS 1000
#define WATCHED_PERIOD_MILLISECONDS 60000

/* Lets the commits of a busy database gather between two looks. */
#define REST_MICROSECONDS 1000

typedef struct RemoteView
{
	int64 *job;
	Link *link;
	char *token;
} RemoteView;

typedef struct Watch
{
	const List *jobs;
	List *ready;
	List *remote; /* RemoteView */
	List *links;
	long sleep; /* milliseconds */
} Watch;

/* NULL unless it is open: connecting, and failing to, is the refresh's business. */
static Link *
open_link_of(const char *name, Oid owner)
{
	ForeignServer *server = link_find(name);
	Link *link = server ? link_known(server->serverid, owner) : NULL;

	return link && link->conn && !link->outdated ? link : NULL;
}

/* Returns whether the view needs a refresh now. */
static bool
watch_view(Watch *watch, int64 *job, const Mview *mview)
{
	bool is_contested = false;
	RemoteView *remote;
	ListCell *cell;

	foreach(cell, mview->has_parts ? parts_of(mview) : NIL)
		if (watch_view(watch, job, lfirst(cell)))
			return true;
	if (mview->updatable)
		watch->sleep = Min(watch->sleep, wakeup_arm());
	if (!mview->populated || (mview->updatable && updatable_has_work(mview, &is_contested)) ||
		TimestampDifferenceExceeds(mview->last_refresh, GetCurrentTimestamp(),
								   mview->position && !is_contested
									   ? WATCHED_PERIOD_MILLISECONDS
									   : UNWATCHED_PERIOD_MILLISECONDS))
		return true;
	if (mview->position == NULL)
		return false;
	if (mview->link == NULL)
	{
		watch->sleep = Min(watch->sleep, wakeup_arm());
		return position_is_behind(mview->position, mview->owner);
	}
	remote = palloc(sizeof(RemoteView));
	*remote = (RemoteView){
		job, open_link_of(mview->link, mview->owner),
		DatumGetCString(DirectFunctionCall1(uuid_out, UUIDPGetDatum(mview->position)))};
	if (remote->link == NULL)
		return true;
	watch->remote = lappend(watch->remote, remote);
	watch->links = list_append_unique_ptr(watch->links, remote->link);
	return false;
}

/* A job that failed is tried again whatever its views say. */
static void
watch_jobs(void *argument)
{
	Watch *watch = argument;
	ListCell *job;
	ListCell *cell;

	foreach(job, watch->jobs)
	{
		Job *entry = job_find(*(int64 *) lfirst(job), false);
		bool ready = entry && (entry->failures > 0 || push_job_is_ready(entry->id, &watch->sleep));

		foreach(cell, ready ? NIL : mviews_of_job(*(int64 *) lfirst(job)))
		{
			Mview *mview = mview_find(lfirst_oid(cell));

			ready = ready || (mview && mview->label && watch_view(watch, lfirst(job), mview));
		}
		if (ready)
			watch->ready = lappend(watch->ready, lfirst(job));
	}
}

/* With no answer, all of the link's views are ready, so that a refresh reports the trouble. */
static void
note_ready(Watch *watch, const Link *link, const PGresult *answer)
{
	ListCell *cell;

	foreach(cell, watch->remote)
	{
		RemoteView *remote = lfirst(cell);
		bool behind = answer == NULL;

		for (int i = 0; !behind && i < PQntuples(answer); i++)
			behind = strcmp(PQgetvalue(answer, i, 0), remote->token) == 0;
		if (behind && remote->link == link)
			watch->ready = list_append_unique_ptr(watch->ready, remote->job);
	}
}

static void
start_poll(Watch *watch, Link *link)
{
	StringInfoData tokens;
	ListCell *cell;

	initStringInfo(&tokens);
	foreach(cell, watch->remote)
	{
		RemoteView *remote = lfirst(cell);

		/* A refresh is about to need the connection. */
		if (remote->link == link && list_member_ptr(watch->ready, remote->job))
			return;
		if (remote->link == link)
			appendStringInfo(&tokens, ",%s", remote->token);
	}
	if (!link_poll_start(link, psprintf(POLL_SQL, tokens.data + 1)))
		note_ready(watch, link, NULL);
}

static void
collect_answers(Watch *watch)
{
	ListCell *cell;

	foreach(cell, watch->links)
	{
		Link *link = lfirst(cell);

		if (link->polling && link_poll_has_ended(link))
			note_ready(watch, link,
					   link->conn && PQresultStatus(link->result) == PGRES_TUPLES_OK ? link->result
																					 : NULL);
	}
}

static void
sleep_on_latch_and_links(const Watch *watch)
{
	WaitEventSet *events = create_wait_event_set(list_length(watch->links) + 2);
	WaitEvent event;
	ListCell *cell;

	AddWaitEventToSet(events, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(events, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	foreach(cell, watch->links)
		if (((Link *) lfirst(cell))->polling)
			AddWaitEventToSet(events, WL_SOCKET_READABLE, PQsocket(((Link *) lfirst(cell))->conn),
							  NULL, NULL);
	(void) WaitEventSetWait(events, watch->sleep, &event, 1, PG_WAIT_EXTENSION);
	FreeWaitEventSet(events);
	ResetLatch(MyLatch);
	check_for_reload();
}

/* The JobWatcher. */
List *
watch_continuous_jobs(const List *jobs, TimestampTz until)
{
	static int idle_looks;
	Watch watch = {.jobs = jobs,
				   .sleep = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), until)};
	ListCell *cell;

	if (idle_looks > 1)
		pg_usleep(REST_MICROSECONDS);
	if (attempt(watch_jobs, &watch))
	{
		wait_until(until);
		return list_copy(jobs);
	}
	collect_answers(&watch);
	foreach(cell, watch.links)
		if (!((Link *) lfirst(cell))->polling)
			start_poll(&watch, lfirst(cell));
	if (watch.ready == NIL)
	{
		sleep_on_latch_and_links(&watch);
		collect_answers(&watch);
	}
	idle_looks = watch.ready ? 0 : Min(idle_looks + 1, 2);
	return watch.ready;
}
