/*
 * commit.c
 *		Refreshing ON COMMIT views with a transaction's own changes, as it commits.
 *
 * A committer holds a view's lock until its changes are visible.  So the next one
 * finds the view equal to its query under the latest snapshot, but for its own
 * changes, whatever its isolation level.  The view's position need not move.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/cache.h"
#include "base/catalog.h"
#include "base/triggers.h"
#include "log/buffer.h"
#include "log/definition.h"
#include "mview/commit.h"
#include "mview/definition.h"
#include "mview/fetch.h"
#include "mview/guard.h"
#include "mview/refresh.h"
#include "mview/source.h"

#define MAX_KEPT_VIEWS 256

/* Recording a refresh costs more than making it, so it is done this often at most. */
#define MILLISECONDS_BETWEEN_RECORDS 1000

/* Views' triggers may write to masters, and so call for another round. */
#define MAX_ROUNDS 100

/* What a backend remembers of a view. */
typedef struct CommitView
{
	Mview *mview; /* NULL if there is nothing to refresh */
	List *masters;
	List *dependents; /* the ON COMMIT views that read it */

	/* Unless each refresh has to look at the catalog. */
	Query *query;
	Request request;
	Reader reader;
} CommitView;

static Cache views = {.capacity = MAX_KEPT_VIEWS};
static List *to_recheck;

/* At commit, if its query has come to mean something else. */
void
commit_view_recheck(Oid relid)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	to_recheck = list_append_unique_oid(to_recheck, relid);
	MemoryContextSwitchTo(caller);
}

/* For a change to its entry in our catalog. */
void
commit_view_changed(const Mview *mview)
{
	Oid stored_query = definition_stored_query(mview);

	if (OidIsValid(stored_query))
		CacheInvalidateRelcacheByRelid(stored_query);
}

static void
prepare_quiet_refresh(CommitView *view)
{
	const Mview *mview = view->mview;
	SavedIdentity saved;

	if (mview->position == NULL || !triggers_intact(&guard_triggers, mview->id, mview->relid) ||
		!mview_is_logged(mview))
		return;
	saved = mview_assume_owner(mview);
	view->query = definition_local_query(mview);
	view->request = mview_request(mview, WISH_FORCE, true);
	view->reader = source_resume(view->query, &view->request);
	identity_restore(saved);
	view->request.known_reader = &view->reader;
	view->request.prefers_fast = mview->method == METHOD_FAST;
}

static CacheEntry *
find_view(Oid relid)
{
	CacheEntry *entry = cache_find(&views, "", relid);
	MemoryContext caller;
	CommitView *view;
	Mview *mview;
	Log log;

	if (entry)
		return entry;
	entry = cache_begin("", relid);
	caller = MemoryContextSwitchTo(entry->context);
	entry->value = view = palloc0(sizeof(CommitView));
	mview = mview_find(relid);
	if (mview && mview->label && mview->on_commit && !definition_is_lost(mview))
	{
		view->mview = mview;
		view->masters = commit_view_masters(mview);
		entry->relations =
			lappend_oid(partition_tree(relid, NoLock), definition_stored_query(mview));
		entry->valid = true;
	}
	if (view->mview && log_find(relid, &log))
	{
		view->dependents = log_demand(log.id).commit_views;
		entry->relations = lappend_oid(entry->relations, log_signal_relation(&log));
	}
	MemoryContextSwitchTo(caller);
	cache_keep(&views, entry);
	return entry;
}

static CommitView *
view_of(Oid relid)
{
	return find_view(relid)->value;
}

/* Puts the view before those that read it, and them on the list too. */
static List *
add_in_order(List *ordered, Oid relid, List **seen)
{
	ListCell *cell;

	check_stack_depth();
	if (list_member_oid(*seen, relid))
		return ordered;
	*seen = lappend_oid(*seen, relid);
	foreach(cell, view_of(relid)->dependents)
		ordered = add_in_order(ordered, lfirst_oid(cell), seen);
	return lcons_oid(relid, ordered);
}

/*
 * Whoever has a master locked against readers may be about to commit too, so we
 * wait for those before we hold any view.
 */
static List *
lock_views(const List *pending)
{
	List *ordered = NIL;
	List *seen = NIL;
	ListCell *cell;
	ListCell *master;

	foreach(cell, pending)
		ordered = add_in_order(ordered, lfirst_oid(cell), &seen);
	foreach(cell, ordered)
		foreach(master, list_difference_oid(view_of(lfirst_oid(cell))->masters, ordered))
		{
			LockRelationOid(lfirst_oid(master), AccessShareLock);
			(void) partition_tree(lfirst_oid(master), AccessShareLock);
		}
	list_sort(seen, list_oid_cmp);
	mviews_lock_together(seen);
	return ordered;
}

/* Subscribing again would wait for writers that may be waiting for us. */
static void
fall_behind(Mview *mview, const char *reason)
{
	if (mview->position == NULL)
		return;
	ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("materialized view %s is no longer refreshed on commit, since %s", mview->label,
				   reason),
			errhint("Its owner can run: SELECT repl.refresh(%s, 'complete');",
					quote_literal_cstr(mview->label)));
	mview->position = NULL;
	mview_save(mview);
}

/* The view has had so many of our log rows in an earlier round. */
static void
refresh_view(Oid relid, int32 parts_applied)
{
	CacheEntry *entry = find_view(relid);
	CommitView *view = entry->value;
	Request request;
	Mview mview;

	if (view->mview == NULL || !view->mview->populated)
		return;
	mview = *view->mview;
	if (!commit_view_is_welcome(&mview, view->masters))
	{
		fall_behind(&mview, "its owner has lost the TRIGGER privilege on a master");
		return;
	}
	if (view->query == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(entry->context);

		prepare_quiet_refresh(view);
		MemoryContextSwitchTo(caller);
	}
	request = view->request;
	request.keeps_position = !TimestampDifferenceExceeds(mview.last_refresh, GetCurrentTimestamp(),
														 MILLISECONDS_BETWEEN_RECORDS);
	entry->valid &= view->reader.id != 0;
	if (view->reader.id == 0 && !commit_view_is_subscribed(&mview, view->masters))
	{
		fall_behind(&mview, "other row security policies apply to its owner now");
		return;
	}
	refresh_at_commit(&mview, view->reader.id != 0 ? &request : NULL, view->query, parts_applied);
}

static bool
position_is_good(const Mview *mview)
{
	Request request = mview_request(mview, WISH_DESCRIPTION, false);
	SavedIdentity saved = mview_assume_owner(mview);
	Reader reader = source_resume(definition_local_query(mview), &request);
	const Mview *now;

	identity_restore(saved);
	if (reader.id != 0 || mview->position == NULL)
		return reader.id != 0;

	/* We hold no lock, so a committer may just have given it another. */
	now = mview_find(mview->relid);
	return now == NULL || (now->position && !tokens_equal(now->position, mview->position));
}

/* Returns whether it needs a refresh, having had its masters' writers told of its new needs. */
static bool
recheck(Oid relid)
{
	Mview *mview = view_of(relid)->mview ? mview_find(relid) : NULL;

	if (mview == NULL || !mview->populated || position_is_good(mview))
		return false;
	commit_view_lock_masters(mview);
	commit_view_subscribe(mview, false);
	commit_view_changed(mview);
	CommandCounterIncrement();
	return true;
}

/* The ON COMMIT views among these, and those that share a master with them. */
static List *
views_beside(const List *relids)
{
	return first_column_oids(catalog_query(
		"SELECT DISTINCT other.mview FROM repl.commit_data own"
		" JOIN repl.commit_data other USING (log) WHERE own.mview = ANY ($1::regclass[])",
		"O", relids));
}

/*
 * For a refresh by hand, which holds its views until commit.  So it takes at once all
 * that it is likely to need then: those on the same masters, and on what it has changed.
 */
void
commit_views_lock_with(const List *relids)
{
	List *needed = any_commit_views() ? views_beside(relids) : NIL;
	ListCell *cell;

	if (needed == NIL)
		return;
	foreach(cell, relids)
		if (list_member_oid(needed, lfirst_oid(cell)))
			(void) recheck(lfirst_oid(cell));
	(void) lock_views(list_concat_unique_oid(views_beside(relids), buffer_commit_views(false)));
}

static void
refresh_pending(List *pending)
{
	List *refreshed = NIL;
	List *parts = NIL; /* that each of those has had */
	ListCell *cell;

	for (int round = 0; pending; round++)
	{
		if (round == MAX_ROUNDS)
			ereport(ERROR, errcode(ERRCODE_STATEMENT_TOO_COMPLEX),
					errmsg("refreshing materialized view %s on commit does not come to an end",
						   get_rel_name(linitial_oid(pending))),
					errhint("Keep its triggers from changing the tables that it reads."));
		foreach(cell, lock_views(pending))
		{
			Oid relid = lfirst_oid(cell);
			int32 applied = 0;

			if (!list_member_oid(pending, relid))
				continue;
			for (int i = 0; i < list_length(refreshed); i++)
				if (list_nth_oid(refreshed, i) == relid)
					applied = list_nth_int(parts, i);
			buffer_flush();
			refreshed = lappend_oid(refreshed, relid);
			parts = lappend_int(parts, buffer_parts_written());
			refresh_view(relid, applied);
			pending = list_delete_oid(pending, relid);
			pending = list_concat_unique_oid(pending, buffer_commit_views(true));
		}
	}
}

void
commit_views_at_xact(XactEvent event)
{
	List *rechecked = to_recheck;
	List *pending;
	ListCell *cell;

	to_recheck = NIL;
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		return;
	pending = buffer_commit_views(true);
	if ((pending == NIL && rechecked == NIL) || !OidIsValid(catalog_find_relation("commit_data")))
		return;

	/* A transaction may turn read-only after it has written. */
	XactReadOnly = false;
	PushActiveSnapshot(GetTransactionSnapshot());
	CommandCounterIncrement();
	foreach(cell, rechecked)
		if (recheck(lfirst_oid(cell)))
			pending = list_append_unique_oid(pending, lfirst_oid(cell));
	buffer_flush();
	refresh_pending(pending);
	PopActiveSnapshot();
}
