/*
 * source.c
 *		The master's side of a refresh: its reader, its snapshot, and the answer.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/triggers.h"
#include "log/buffer.h"
#include "log/purge.h"
#include "mview/complete.h"
#include "mview/editable.h"
#include "mview/source.h"
#include "mview/work.h"

#define COMPLETE_HINT "Refresh it once with method => 'complete', or use method 'force'."

#define MOVES_BETWEEN_CONFIRMATIONS 64

struct Source
{
	const Request *request;
	Query *analyzed;
	const Analysis *analysis;
	Layout *layout;
	const char *obstacle; /* of the analysis or of this moment; NULL if it can be fast */
	const char *cure;
	Reader reader;
	Editable editable; /* if the request is updatable or for a description */
};

void
report_not_fast(const Request *request, const char *reason, const char *hint)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("materialized view %s cannot be refreshed fast: %s", request->reader.label, reason),
		errhint("%s", hint));
}

/*
 * A statement's rows are visible before they are captured.  The table is open
 * until then, unless a foreign key's action changed it, after which only triggers run.
 */
static bool
has_uncaptured_changes(Oid table)
{
	bool in_trigger = DatumGetInt32(OidFunctionCall0(F_PG_TRIGGER_DEPTH)) > 0;
	bool found = false;
	ListCell *cell;

	foreach(cell, partition_tree(table, NoLock))
	{
		Relation rel = table_open(lfirst_oid(cell), AccessShareLock);

		found |= (in_trigger || rel->rd_refcnt > 1) && AfterTriggerPendingOnRel(lfirst_oid(cell));
		table_close(rel, NoLock);
	}
	return found;
}

static void
analyze(Source *source, AnalysisMode mode)
{
	ListCell *cell;

	source->analysis = analysis_of(source->analyzed, source->request->reader.name, mode);
	source->obstacle = source->analysis->obstacle;
	source->cure = source->analysis->cure;
	foreach(cell, source->obstacle ? NIL : source->analysis->needs)
	{
		Oid table = ((LogNeed *) lfirst(cell))->log.master;

		if (!has_uncaptured_changes(table))
			continue;
		source->obstacle =
			psprintf("a running statement is changing table %s", relation_sql_name(table));
		source->cure = "Refresh after the statement.";
	}
}

/* The positions of a reader that is served at each commit are of no use to another. */
static const char *
reader_signature(const Source *source)
{
	const char *signature = source->obstacle ? "" : source->analysis->signature;

	return source->request->reader.at_commit ? psprintf("%s at commit", signature) : signature;
}

static void
find_reader(Source *source)
{
	const Request *request = source->request;
	const char *signature = reader_signature(source);
	const Reader *known = request->known_reader;

	source->reader = known && known->id != 0 && strcmp(known->signature, signature) == 0
						 ? *known
						 : reader_resume(&request->reader, signature, request->token);
	if (source->reader.id == 0 && (source->reader.position || request->wish != WISH_FAST))
		reader_register(&source->reader, &request->reader, signature, source->analysis->needs,
						request->token);
	if (source->reader.position == NULL && request->wish == WISH_FAST)
		report_not_fast(request, source->reader.why_not, COMPLETE_HINT);
	if (source->reader.position && request->reader.at_commit)
		source->reader.position =
			position_of_committer(source->reader.position, request->parts_applied);
}

/* "query" is analyzed but not rewritten.  May wait for the master's writers. */
Source *
source_prepare(Query *query, const Request *request, int encoding)
{
	Source *source = palloc0(sizeof(Source));

	source->request = request;
	source->analyzed = query;
	analyze(source, request->wish == WISH_PREPARATION ? ANALYZE_AND_LOG : ANALYZE_IF_NEEDED);
	source->layout = query_layout(source->analysis->query, encoding);
	if (request->updatable || (request->wish == WISH_DESCRIPTION && !request_is_local(request)))
		source->editable = editable_of(query);
	if (request->updatable && source->editable.obstacle)
		report_not_updatable(request->reader.label, source->editable.obstacle);
	if (source->obstacle && (request->wish == WISH_FAST || request->wish == WISH_PREPARATION))
		report_not_fast(request, source->obstacle, source->cure);
	if (source->obstacle == NULL && request->follow && request->wish >= WISH_COMPLETE)
		find_reader(source);
	return source;
}

/* The rewritten query; NULL if it can be refreshed fast. */
Query *
source_query_unless_fast(const Source *source)
{
	return source->analysis->obstacle ? source->analysis->query : NULL;
}

bool
source_depends_on_session(const Source *source)
{
	return source->analysis->depends_on_session;
}

/* Where the request's position lets it carry on with the query as it now reads. */
Reader
source_resume(Query *query, const Request *request)
{
	Source source = {.request = request, .analyzed = query};

	analyze(&source, ANALYZE_IF_NEEDED);
	return reader_resume(&request->reader, reader_signature(&source), request->token);
}

/* A table that was truncated or rewritten since looks empty to an old snapshot. */
static bool
table_is_newer(Oid table, Snapshot snapshot)
{
	ListCell *cell;

	foreach(cell, partition_tree(table, NoLock))
	{
		HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(lfirst_oid(cell)));
		TransactionId xmin = tuple ? HeapTupleHeaderGetXmin(tuple->t_data) : FrozenTransactionId;

		if (!TransactionIdIsCurrentTransactionId(xmin) && XidInMVCCSnapshot(xmin, snapshot))
			return true;
	}
	return false;
}

static bool
snapshot_will_do(const Source *source, Snapshot snapshot)
{
	ListCell *cell;

	/* An updatable view must get the outcome of what it has just pushed. */
	if (source->request->reader.at_commit || source->request->updatable)
		return false;
	if (source->reader.id == 0)
		return true;
	foreach(cell, source->analysis->needs)
		if (table_is_newer(((LogNeed *) lfirst(cell))->log.master, snapshot))
			return false;
	return !source->reader.just_registered && snapshot_reaches(snapshot, source->reader.position);
}

/*
 * The transaction's snapshot, unless a reader could lose changes by it.  The
 * caller unregisters the result.
 */
Snapshot
sources_snapshot(const List *sources)
{
	ListCell *cell;

	if (IsolationUsesXactSnapshot())
		foreach(cell, sources)
			if (!snapshot_will_do(lfirst(cell), GetTransactionSnapshot()))
				return RegisterSnapshot(GetLatestSnapshot());
	return RegisterSnapshot(GetTransactionSnapshot());
}

static bool
needs_all_rows(const Source *source)
{
	const Request *request = source->request;

	return request->updatable && (request->wants_all || source->analysis->key.count == 0 ||
								  (bytes_left(&request->keys) &&
								   !editable_can_look_up(&source->editable, source->layout)));
}

/* Returns why a refresh that could be fast will not, or NULL. */
static const char *
try_fast(const Source *source, Work *work)
{
	const Reader *reader = &source->reader;

	if (source->obstacle)
		return source->obstacle;
	if (reader->position == NULL)
		return reader->id ? reader->why_not : "the view does not read the log";
	if (!needs_all_rows(source))
		return work_out_changes(work, reader, source->request);
	work->all_is_touched = true;
	work->note =
		"the view's edited rows cannot be fetched one by one, so every row counts as touched";
	return source->request->wish == WISH_FORCE ? work->note : NULL;
}

/*
 * We may have waited since the query was analyzed.  If it now means something
 * else, its rows must not get a position under the old signature.
 */
static void
analyze_again(Source *source)
{
	const char *signature = reader_signature(source);

	AcceptInvalidationMessages();
	analyze(source, ANALYZE_AGAIN);
	if (strcmp(signature, reader_signature(source)) != 0)
		source->reader.id = 0;
}

static void
choose_method(Source *source, Work *work, Answer *answer)
{
	const Request *request = source->request;

	if (request->wish < WISH_COMPLETE)
	{
		answer->note = source->obstacle ? psprintf("%s. %s", source->obstacle, source->cure)
										: describe_strategy(source->analysis);
		return;
	}
	answer->note = request->wish == WISH_COMPLETE ? NULL : try_fast(source, work);
	if (answer->note && request->wish == WISH_FAST)
		report_not_fast(request, answer->note, COMPLETE_HINT);
	answer->fast = request->wish != WISH_COMPLETE && answer->note == NULL;
	if (!answer->fast && source->reader.id != 0)
		analyze_again(source);
	work->analysis = source->analysis;
	if (!answer->fast || work->all_is_touched)
		work_out_all(work, source->reader.id, request->token != NULL);
	if (answer->fast)
		answer->note = work->note;
	answer->whole = work->whole;
}

static void
describe_rows(const Source *source, Answer *answer)
{
	const Tree *tree = source->analysis->tree;

	answer->key = source->analysis->key;
	answer->can_be_fast = source->obstacle == NULL;
	answer->sliced = tree && tree->sliced;
	answer->slice_is_one_row = answer->sliced && tree->slice_is_one_row;
	if (answer->sliced)
		answer->slice = tree->slice;
	answer->not_updatable = source->editable.obstacle;
	if (source->request->updatable)
		editable_describe(&source->editable, source->request, answer);
}

/*
 * A local view commits with its position, which can therefore move in place and need no
 * confirmation.  Now and then it gets a new one anyway, in case a confirmation was skipped.
 */
static pg_uuid_t
move_reader(const Source *source, const Work *work, bool fast, Snapshot snapshot)
{
	static unsigned moves;
	const Request *request = source->request;
	bool in_place = request_is_local(request) && fast && !source->reader.just_registered &&
					!request->keeps_position && ++moves % MOVES_BETWEEN_CONFIRMATIONS != 0;

	for (int i = 0; in_place && i < list_length(source->analysis->needs); i++)
		if (work->windows[i].changes > 0)
			purge_if_worthwhile(&work->windows[i].log);
	return position_issue(source->reader.id, request->reader.at_commit ? NULL : snapshot,
						  work->memo, in_place ? request->token : NULL);
}

/*
 * The transaction's own changes count up to this moment, whatever the snapshot's
 * age.  Returns whether the reader has moved.
 */
bool
source_send(Source *source, Snapshot snapshot, Sink *sink)
{
	const Request *request = source->request;
	Answer answer = {.layout = source->layout};
	Batcher batcher = batcher_create(sink);
	Work work = {.analysis = source->analysis};
	bool moves = false;

	buffer_flush();
	CommandCounterIncrement();
	PushCopiedSnapshot(snapshot);
	UpdateActiveSnapshotCommandId();

	choose_method(source, &work, &answer);
	describe_rows(source, &answer);
	if (source->reader.id != 0)
	{
		moves = !answer.fast || source->reader.just_registered || work.has_new_totals ||
				work.all_is_touched || (work.changes > 0 && !request->keeps_position);
		answer.token = palloc(sizeof(pg_uuid_t));
		*answer.token = moves ? move_reader(source, &work, answer.fast, snapshot) : *request->token;
	}
	if (request->is_sync)
		site_note_sync(request, request->updatable ? source->editable.member : NULL,
					   &source->reader);
	sink->answer(sink, &answer);
	if (request->wish >= WISH_COMPLETE)
		work_send(&work, source->layout, &batcher);
	if (request->updatable && answer.fast && !answer.whole && bytes_left(&request->keys))
		editable_send_rows(request, &answer, &batcher);
	batcher_flush(&batcher);
	sink->end(sink);
	PopActiveSnapshot();
	return moves;
}
