/*
 * upstream.c
 *		Getting an updatable view's edits to its master: before it is refreshed, moved or dropped.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/names.h"
#include "base/subtransaction.h"
#include "defer/backlog.h"
#include "defer/push.h"
#include "defer/restart.h"
#include "mview/edited.h"
#include "mview/updatable.h"

static bool
may_push(const Feed *feed)
{
	return feed_is_claimed(feed) && push_is_enabled(feed->destination);
}

static bool
has_backlog(const Feed *feed)
{
	bool exists;

	PushActiveSnapshot(GetLatestSnapshot());
	exists = backlog_exists(feed, GetActiveSnapshot());
	PopActiveSnapshot();
	return exists;
}

static void
report_unpushed(const char *link, const char *reason, const char *hint)
{
	ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("edits stay queued for link \"%s\", since %s", link, reason),
			errhint("%s", hint));
}

static void
push_feed(const Feed *feed)
{
	const char *link = feed->destination;
	const char *awaited = may_push(feed) ? push_whole_backlog(link).waiting_for : NULL;

	if (!feed_is_claimed(feed))
		report_unpushed(link, "this database is a copy",
						"If the original will not push again, run: SELECT repl.claim_site();");
	else if (!push_is_enabled(link))
		report_unpushed(link, "pushing to it is disabled",
						"Enable it with repl.set_push_enabled().");
	else if (awaited && has_backlog(feed_find(feed->log.id, link)))
		report_unpushed(link, psprintf("it waits for transactions of site \"%s\"", awaited),
						"Push from that site, then refresh again.");
}

static void
push_link(const char *link)
{
	ListCell *cell;

	foreach(cell, feeds_of_destination(link, NULL))
		if (((Feed *) lfirst(cell))->site && has_backlog(lfirst(cell)))
		{
			push_feed(lfirst(cell));
			return;
		}
}

/* Once for each link of those that are updatable.  Nothing is sent if nothing is queued. */
void
updatables_push(const List *mviews)
{
	List *links = NIL;
	ListCell *cell;

	foreach(cell, mviews)
	{
		const Mview *mview = lfirst(cell);

		updatable_check(mview);
		if (mview->updatable && string_position(links, mview->link) < 0)
			links = lappend(links, unconstify(char *, mview->link));
	}
	foreach(cell, links)
		push_link(lfirst(cell));
}

/* Whether a refresh would push edits, or fetch the outcome of some. */
bool
updatable_has_work(const Mview *mview, bool *is_contested)
{
	const Updatable *updatable = updatable_of(mview);
	Feed unsettled = {updatable->feed->log, .position = updatable->settled};

	*is_contested = bytes_left(&updatable->contested);
	return may_push(updatable->feed) && has_backlog(&unsettled);
}

static void
push_step(void *push)
{
	*(Push *) push = push_whole_backlog(((Push *) push)->destination);
}

/* Returns what is still queued, and sets *error if a push has failed. */
static Unpushed
try_to_deliver(const Mview *mview, ErrorData **error)
{
	Updatable *updatable = updatable_of(mview);
	const pg_uuid_t *view = updatable->member->view;
	Unpushed unpushed = unpushed_in(updatable->feed, view);
	Push push = {mview->link};

	*error = NULL;
	if (unpushed.of_view && may_push(updatable->feed))
	{
		*error = try_step(push_step, &push);
		unpushed = unpushed_in(updatable_of(mview)->feed, view);
	}
	if (push.parked > 0 || updatable->refusals.count > 0)
		ereport(
			WARNING,
			errmsg("link \"%s\" has refused transactions, which the view will no longer tell of",
				   mview->link),
			errhint("See repl.deferred_errors there."));
	return unpushed;
}

/*
 * For a view that has got another link, and whose writers are locked out.  If its edits cannot be
 * delivered, their queue goes with it, so that no transaction is split.
 */
void
updatable_move(const Mview *before, const Mview *mview)
{
	ErrorData *error;
	Unpushed unpushed = try_to_deliver(before, &error);
	Updatable *updatable = updatable_of(mview);
	int32 queue = updatable->feed->log.id;

	CacheInvalidateRelcacheByRelid(mview->relid);
	CacheInvalidateRelcacheByRelid(log_signal_relation(&updatable->feed->log));
	if (!unpushed.of_view)
	{
		updatable->feed = edit_feed(mview->link);
		updatable->settled = updatable->feed->position;
	}
	else if (unpushed.of_other_views || unpushed.calls ||
			 catalog_row("SELECT FROM repl.updatable_data WHERE log = $1 AND mview <> $2", "ii",
						 queue, mview->id))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("cannot move materialized view %s alone while edits are queued for link \"%s\"",
				   mview->label, before->link),
			error ? errdetail_internal("%s", error->message) : 0,
			errhint(
				"Commit and push them first, or move all of the link's views with repl.alter_link()."));
	else
	{
		destination_lock(before->link);
		catalog_query("UPDATE repl.feed_data SET destination = $2 WHERE log = $1", "it", queue,
					  mview->link);
	}
	updatable->refusals = (Refusals){0};
	updatable_save(updatable);
}

/*
 * For a new query.  A row that is held would have no value in a new column, and its next edit say
 * so.
 */
void
updatable_change_columns(const Mview *mview, const EditForm *before, const Answer *description)
{
	const Updatable *updatable = updatable_of(mview);
	const EditForm *form;

	updatable_follow_master(mview, description);
	form = edit_form(updatable->member);
	for (int i = 0; i < list_length(form->table_columns); i++)
	{
		int place = string_position(before->table_columns, list_nth(form->table_columns, i));

		if ((place < 0 || strcmp(list_nth(before->master_columns, place),
								 list_nth(form->master_columns, i)) != 0) &&
			unpushed_in(updatable->feed, updatable->member->view).of_view)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("cannot add a column to materialized view %s while its edits are queued",
						   mview->label),
					errhint("Commit and push them first."));
	}
}

/* For a view that is being dropped. */
void
updatable_deliver_last(const Mview *mview)
{
	ErrorData *error;

	if (try_to_deliver(mview, &error).of_view)
		ereport(WARNING, errcode(error ? error->sqlerrcode : ERRCODE_WARNING),
				errmsg("edits of the dropped view stay queued for link \"%s\"", mview->link),
				error ? errdetail_internal("%s", error->message) : 0,
				errhint("Send them with: SELECT repl.push(%s);",
						quote_literal_cstr(quote_identifier(mview->link))));
}

/* For a link that has just been dropped, in any way, and whose queues are to follow. */
void
refuse_loss_of_link(const char *link)
{
	CatalogRow view =
		catalog_row("SELECT mview FROM repl.mview_data WHERE link = $1 AND updatable", "t", link);
	ListCell *cell;

	if (view)
		ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop link \"%s\" because updatable view %s uses it", link,
					   relation_sql_name(DatumGetObjectId(view[0].value))),
				errhint("Drop the view first."));
	foreach(cell, feeds_of_destination(link, NULL))
		if (!((Feed *) lfirst(cell))->of_group && unpushed_in(lfirst(cell), NULL).of_other_views)
			ereport(
				ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				errmsg("cannot drop link \"%s\" because edits of updatable views are queued for it",
					   link),
				errhint(
					"Push them, or discard them with repl.restart_push(..., discard => true)."));
}
