/*
 * refresh.c
 *		repl.refresh(): bringing views up to date together, and recording it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/hint.h"
#include "base/keyed.h"
#include "base/names.h"
#include "base/result.h"
#include "base/site.h"
#include "mview/commit.h"
#include "mview/fetch.h"
#include "mview/guard.h"
#include "mview/parts.h"
#include "mview/progress.h"
#include "mview/refresh.h"
#include "mview/source.h"
#include "mview/table.h"
#include "mview/updatable.h"

/* How many of a view's refreshes repl.refresh_history keeps. */
#define HISTORY_LENGTH 100

/* In place of a Method: the view's own. */
#define METHOD_DEFAULT (-1)

PG_FUNCTION_INFO_V1(repl_refresh);
PG_FUNCTION_INFO_V1(repl_refresh_dependent);

typedef struct Refresh
{
	Fetch fetch;
	Receiver receiver;
	const char *reason; /* why we asked for a complete refresh that the user did not */
	List *parts;		/* Refresh */
	TimestampTz started;
	Datum duration;
} Refresh;

/* Returns whether there was need. */
static bool
mend_triggers(const Mview *mview, const TriggerFamily *family, int32 id)
{
	if (triggers_intact(family, id, mview->relid))
		return false;
	if (mview->restored && MyBackendType == B_BG_WORKER)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("materialized view %s is not restored completely", mview->label),
				errhint("Restore the dump's post-data section, or refresh the view by hand."));
	triggers_install(family, id, mview->relid);
	return true;
}

/* Why the view's rows may not be those that its position stands for, or NULL. */
static const char *
reason_to_distrust(const Mview *mview)
{
	if (mview->updatable)
		(void) mend_triggers(mview, &member_triggers, updatable_member(mview)->id);
	if (mend_triggers(mview, &guard_triggers, mview->id) && mview->populated)
		return "the view was not protected against writes";
	if (!mview->populated)
		return "this is the view's first refresh";
	if (!mview_is_logged(mview))
		return "the view is unlogged, and so can lose rows unnoticed";
	if (!mview_follows_log(mview))
		return "a view whose method is complete does not read the log";
	if (mview->reads_as && !mview->position)
		return "the view's table, its partitions or its triggers were altered";
	if (mview->restored && mview->position && !mview->updatable &&
		table_count_rows(mview) != mview->row_count)
		return "not all of the view's rows were restored";
	return NULL;
}

static Refresh *
plan_refresh(Mview *mview, int method, Reload reload)
{
	static const Wish wishes[] = {
		[METHOD_FAST] = WISH_FAST, [METHOD_COMPLETE] = WISH_COMPLETE, [METHOD_FORCE] = WISH_FORCE};
	Refresh *refresh = palloc0(sizeof(Refresh));
	const char *distrust = reason_to_distrust(mview);
	Wish wish = wishes[method != METHOD_DEFAULT ? method : mview->method];
	ListCell *cell;

	refresh->fetch = (Fetch){mview, mview_request(mview, wish, mview_follows_log(mview)),
							 &refresh->receiver.sink};
	if (distrust && wish == WISH_FAST && (mview->populated || method == METHOD_FAST))
		report_not_fast(&refresh->fetch.request, distrust,
						mview_follows_log(mview) ? "Refresh it with method => 'complete'."
												 : "Change its method with repl.alter_mview().");
	if (distrust && wish != WISH_COMPLETE)
	{
		refresh->fetch.request.wish = WISH_COMPLETE;
		refresh->reason = distrust;
	}
	refresh->fetch.request.is_sync = mview->updatable || mview->binding;
	receiver_init(&refresh->receiver, mview, reload);
	if (mview->has_parts && mview_follows_log(mview))
		refresh->fetch.parts = parts_prepare(mview);
	foreach(cell, refresh->fetch.parts)
	{
		Mview *part = lfirst(cell);

		part->method = mview->method;
		refresh->parts =
			lappend(refresh->parts,
					plan_refresh(part, method, reload == RELOAD_NEW_TABLE ? reload : RELOAD_NONE));
	}
	return refresh;
}

/* The view's own refresh or that of a part; NULL if all were fast. */
static const Refresh *
complete_refresh_in(const Refresh *refresh)
{
	ListCell *cell;

	foreach(cell, refresh->receiver.answer.fast ? refresh->parts : NIL)
		if (complete_refresh_in(lfirst(cell)))
			return lfirst(cell);
	return refresh->receiver.answer.fast ? NULL : refresh;
}

static const char *
method_used(const Refresh *refresh)
{
	return method_names[complete_refresh_in(refresh) ? METHOD_COMPLETE : METHOD_FAST];
}

/* A view's time runs from the end of the one before it. */
static void
share_out_time(const List *refreshes, TimestampTz started)
{
	ListCell *cell;
	ListCell *other;

	foreach(cell, refreshes)
	{
		Refresh *refresh = lfirst(cell);
		TimestampTz finished = refresh->receiver.finished;

		refresh->started = started;
		foreach(other, refreshes)
			if (((Refresh *) lfirst(other))->receiver.finished < finished)
				refresh->started =
					Max(refresh->started, ((Refresh *) lfirst(other))->receiver.finished);
		refresh->duration = DirectFunctionCall2(timestamp_mi, TimestampTzGetDatum(finished),
												TimestampTzGetDatum(refresh->started));
	}
}

static void
add_to_history(const Refresh *refresh, int64 number)
{
	static const KeyedColumns columns = {
		"refresh_data_pkey",
		{"started", "duration", "method", "inserted", "updated", "deleted", "reason"}};
	WriteCounts counts = refresh->receiver.counts;
	Datum key[] = {Int32GetDatum(refresh->fetch.mview->id),
				   Int32GetDatum((int32) (number % HISTORY_LENGTH))};
	NullableDatum values[] = {{TimestampTzGetDatum(refresh->started)},
							  {refresh->duration},
							  {CStringGetTextDatum(method_used(refresh))},
							  {Int64GetDatum(counts.inserted)},
							  {Int64GetDatum(counts.updated)},
							  {Int64GetDatum(counts.deleted)},
							  {refresh->reason ? CStringGetTextDatum(refresh->reason) : (Datum) 0,
							   refresh->reason == NULL}};

	keyed_store(&columns, key, values);
}

static void
record_refresh(const Refresh *refresh)
{
	const Mview *mview = refresh->fetch.mview;
	double complete_seconds =
		refresh->receiver.answer.fast
			? mview->complete_seconds
			: (double) (refresh->receiver.finished - refresh->started) / USECS_PER_SEC;
	CatalogRow row = catalog_row(
		"UPDATE repl.mview_data SET position = $2, reads_as = $3, key_index = $4, row_count = $5,"
		" history = $6, last_refresh = $7, last_method = $8, complete_seconds = $9,"
		" refreshes = refreshes + 1 WHERE id = $1 RETURNING refreshes",
		"iuttllztd", mview->id, mview->position, mview->reads_as, mview->key_index,
		mview->row_count, site_history(), refresh->started, method_used(refresh), FLOAT8OID,
		Float8GetDatum(complete_seconds));

	if (row)
		add_to_history(refresh, DatumGetInt64(row[0].value));
	if (mview->on_commit && mview->restored)
		catalog_query("UPDATE repl.commit_data SET history = $2 WHERE mview = $1", "ol",
					  mview->relid, site_history());
	if (mview->on_commit)
		commit_view_changed(mview);
}

static void
check_foreign_keys(const Refresh *refresh)
{
	SavedIdentity saved = mview_assume_owner(refresh->fetch.mview);
	ErrorHint hint;

	progress_report(refresh->fetch.mview->relid, PHASE_CHECKING);
	hint_begin(&hint, ERRCODE_FOREIGN_KEY_VIOLATION,
			   "Refresh views that foreign keys join as one list.");
	checks_run(refresh->receiver.foreign_keys);
	hint_end(&hint);
	identity_restore(saved);
}

/*
 * A view can lack the row that a fast refresh computes for the past, if a function has
 * changed unnoticed.  All views go again, so that they still show one instant.
 */
static void
fetch_until_sound(const List *refreshes, const List *fetches)
{
	bool missed = false;
	ListCell *cell;

	foreach(cell, refreshes)
		((Refresh *) lfirst(cell))->receiver.may_miss_rows =
			((Refresh *) lfirst(cell))->fetch.request.wish == WISH_FORCE;
	fetch_all(fetches);
	foreach(cell, refreshes)
		missed |= ((Refresh *) lfirst(cell))->receiver.missed_a_row;
	foreach(cell, missed ? refreshes : NIL)
	{
		Refresh *refresh = lfirst(cell);
		Request before = refresh->fetch.request;

		refresh->fetch.request = mview_request(refresh->fetch.mview, WISH_COMPLETE, before.follow);
		refresh->fetch.request.view = before.view;
		refresh->receiver.reload = RELOAD_NONE;
		refresh->receiver.diff = NULL;
		refresh->receiver.counts = (WriteCounts){0};
		refresh->reason = refresh->receiver.missed_a_row
							  ? "a row that had changed was missing from the view"
							  : "a row was missing from another view of the list";
	}
	if (missed)
		fetch_all(fetches);
}

static void
fetch_and_check(const List *refreshes)
{
	List *outer = mviews_being_refreshed;
	List *relids = list_copy(outer);
	List *fetches = NIL;
	ListCell *cell;

	foreach(cell, refreshes)
	{
		fetches = lappend(fetches, &((Refresh *) lfirst(cell))->fetch);
		relids = lappend_oid(relids, ((Refresh *) lfirst(cell))->fetch.mview->relid);
	}
	mviews_being_refreshed = relids;
	PG_TRY();
	{
		fetch_until_sound(refreshes, fetches);
		foreach(cell, refreshes)
			if (checks_are_due(((Refresh *) lfirst(cell))->receiver.foreign_keys))
				check_foreign_keys(lfirst(cell));
	}
	PG_FINALLY();
	{
		mviews_being_refreshed = outer;
		progress_end();
	}
	PG_END_TRY();
}

/*
 * A new table has no edits, and our transaction may hold locks at the master that a push would
 * need.
 */
static void
push_edits(const List *refreshes)
{
	List *mviews = NIL;
	ListCell *cell;

	foreach(cell, refreshes)
		if (((Refresh *) lfirst(cell))->receiver.reload != RELOAD_NEW_TABLE)
			mviews = lappend(mviews, ((Refresh *) lfirst(cell))->fetch.mview);
	updatables_push(mviews);
	foreach(cell, refreshes)
	{
		Refresh *refresh = lfirst(cell);

		if (refresh->fetch.mview->updatable)
			refresh->receiver.reconciler =
				reconciler_create(refresh->fetch.mview, &refresh->fetch.request);
	}
}

static void
record_edits(Refresh *refresh)
{
	const char *news =
		reconciler_finish(refresh->receiver.reconciler, &refresh->receiver.answer.refusals);

	if (news)
		refresh->reason = refresh->reason ? psprintf("%s; %s", refresh->reason, news) : news;
}

/* The views are locked and in dependency order. */
static void
run_refreshes(const List *asked)
{
	TimestampTz started = GetCurrentTimestamp();
	List *refreshes = NIL;
	ListCell *cell;

	foreach(cell, asked)
		refreshes =
			lappend(list_concat(refreshes, ((Refresh *) lfirst(cell))->parts), lfirst(cell));
	push_edits(refreshes);
	fetch_and_check(refreshes);
	share_out_time(refreshes, started);
	if (list_length(asked) < list_length(refreshes))
		share_out_time(asked, started);
	foreach(cell, refreshes)
	{
		Refresh *refresh = lfirst(cell);
		const Refresh *complete = complete_refresh_in(refresh);

		if (refresh->reason == NULL)
			refresh->reason =
				complete && complete != refresh ? complete->reason : refresh->receiver.answer.note;
		if (refresh->receiver.reconciler)
			record_edits(refresh);
		if (!fetch_kept_position(&refresh->fetch))
			record_refresh(refresh);
	}
}

/* For a view that the caller has locked, whatever its method. */
void
refresh_completely(Mview *mview)
{
	run_refreshes(list_make1(plan_refresh(mview, METHOD_COMPLETE, RELOAD_NONE)));
}

/* For views whose tables this subtransaction has made; they see one instant. */
void
refresh_new_views(const List *mviews)
{
	List *refreshes = NIL;
	ListCell *cell;

	foreach(cell, mviews)
		refreshes =
			lappend(refreshes, plan_refresh(lfirst(cell), METHOD_COMPLETE, RELOAD_NEW_TABLE));
	run_refreshes(refreshes);
}

/* The same for one view, from an answer that its master has given before. */
void
refresh_from_recording(Mview *mview, const Answer *answer, const MessageSource *messages)
{
	Refresh *refresh = plan_refresh(mview, METHOD_COMPLETE, RELOAD_NEW_TABLE);

	refresh->fetch.answer = answer;
	refresh->fetch.messages = messages;
	run_refreshes(list_make1(refresh));
}

/*
 * For a view that the caller has locked.  A caller that knows the view to be sound gives its
 * request and query.
 */
void
refresh_at_commit(Mview *mview, const Request *request, Query *query, int32 parts_applied)
{
	Refresh *refresh =
		request ? palloc0(sizeof(Refresh)) : plan_refresh(mview, METHOD_FORCE, RELOAD_NONE);

	if (request)
	{
		refresh->fetch = (Fetch){mview, *request, &refresh->receiver.sink, query};
		receiver_init(&refresh->receiver, mview, RELOAD_NONE);
	}
	refresh->fetch.request.parts_applied = parts_applied;
	refresh->receiver.is_committing = true;
	run_refreshes(list_make1(refresh));
	CommandCounterIncrement();
}

/* A word for all views, or a letter each; those without a letter get their own method. */
static int *
parse_methods(const char *text, int count)
{
	int word = text ? find_keyword(text, method_names) : METHOD_DEFAULT;
	int *methods = palloc(count * sizeof(int));
	int letters = 0;

	for (int i = 0; i < count; i++)
		methods[i] = word;
	if (text == NULL || (word >= 0 && word != METHOD_NEVER))
		return methods;
	for (const char *at = text; *at; at++)
	{
		char letter = (char) pg_ascii_toupper(*at);

		if (scanner_isspace(letter) || letter == ',')
			continue;
		if (!strchr("FC?", letter) || letters == count)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				strspn(text, "FfCc? ,") == strlen(text)
					? errmsg("refresh method \"%s\" has more letters than there are views", text)
					: errmsg("unrecognized refresh method \"%s\"", text),
				errhint(
					"Use fast, complete or force, or one of the letters F, C and ? for each view."));
		methods[letters++] = letter == 'F'	 ? METHOD_FAST
							 : letter == 'C' ? METHOD_COMPLETE
											 : METHOD_FORCE;
	}
	return methods;
}

/* Locking in a fixed order keeps two lists from deadlocking. */
static List *
lock_all(const List *relids)
{
	List *sorted = list_copy(relids);
	List *mviews = NIL;
	ListCell *cell;

	list_sort(sorted, list_oid_cmp);
	foreach(cell, sorted)
		require_relation_owner(lfirst_oid(cell));
	commit_views_lock_with(sorted);
	foreach(cell, sorted)
		mviews = lappend(mviews, mview_lock(lfirst_oid(cell), RowExclusiveLock));
	return mviews;
}

static Mview *
member_mview(const List *mviews, Oid relid)
{
	ListCell *cell;

	foreach(cell, mviews)
		if (((Mview *) lfirst(cell))->relid == relid)
			return lfirst(cell);
	pg_unreachable();
}

/* "methods" is for the views as named; the others that a nested refresh takes in get their own. */
static List *
plan_all(const List *named, const int *methods, bool nested, Reload reload)
{
	List *ordered = mviews_in_dependency_order(named, nested);
	List *mviews = lock_all(ordered);
	List *refreshes = NIL;
	ListCell *cell;

	foreach(cell, ordered)
	{
		Mview *mview = member_mview(mviews, lfirst_oid(cell));
		int place = 0;

		while (place < list_length(named) && list_nth_oid(named, place) != mview->relid)
			place++;
		if (mview->method != METHOD_NEVER)
			refreshes = lappend(
				refreshes,
				plan_refresh(mview, place < list_length(named) ? methods[place] : METHOD_DEFAULT,
							 reload));
		else if (place < list_length(named))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("materialized view %s is never to be refreshed", mview->label),
					errhint("Change its method with repl.alter_mview()."));
	}
	return refreshes;
}

static void
return_result(FunctionCallInfo fcinfo, const Refresh *refresh)
{
	WriteCounts counts = refresh->receiver.counts;

	return_row(fcinfo, (NullableDatum[]){{ObjectIdGetDatum(refresh->fetch.mview->relid)},
										 text_or_null(method_used(refresh)),
										 {Int64GetDatum(counts.inserted)},
										 {Int64GetDatum(counts.updated)},
										 {Int64GetDatum(counts.deleted)},
										 {refresh->duration},
										 text_or_null(refresh->reason),
										 {Int64GetDatum(refresh->receiver.answer.refusals.count)}});
}

/* "fcinfo", if given, is of a function that returns the results.  Returns how many rows changed. */
int64
refresh_views(FunctionCallInfo fcinfo, const List *relids, const char *method, bool atomic,
			  bool nested)
{
	List *refreshes;
	int64 changed = 0;
	ListCell *cell;

	PreventCommandIfReadOnly("a refresh");
	if (fcinfo)
		InitMaterializedSRF(fcinfo, 0);
	refreshes = plan_all(relids, parse_methods(method, list_length(relids)), nested,
						 atomic ? RELOAD_NONE : RELOAD_TRUNCATE);
	run_refreshes(refreshes);
	foreach(cell, refreshes)
	{
		const WriteCounts *counts = &((Refresh *) lfirst(cell))->receiver.counts;

		changed += counts->inserted + counts->updated + counts->deleted;
		if (fcinfo)
			return_result(fcinfo, lfirst(cell));
	}
	return changed;
}

static bool
flag_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	return DatumGetBool(required_argument(fcinfo, number, name));
}

Datum
repl_refresh(PG_FUNCTION_ARGS)
{
	refresh_views(fcinfo,
				  PG_ARGISNULL(0) ? mviews_that_may_be_stale()
								  : relations_named(fcinfo, 0, "mviews", true),
				  optional_text_argument(fcinfo, 1), flag_argument(fcinfo, 2, "atomic"),
				  flag_argument(fcinfo, 3, "nested"));
	return (Datum) 0;
}

Datum
repl_refresh_dependent(PG_FUNCTION_ARGS)
{
	refresh_views(fcinfo,
				  mviews_built_on(relations_named(fcinfo, 0, "tables", true),
								  flag_argument(fcinfo, 3, "nested")),
				  optional_text_argument(fcinfo, 1), flag_argument(fcinfo, 2, "atomic"), false);
	return (Datum) 0;
}
