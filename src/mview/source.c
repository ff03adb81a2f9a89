/*
 * source.c
 *		The master's side of a refresh: choosing the method, and sending the rows.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "optimizer/plancat.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "log/buffer.h"
#include "log/definition.h"
#include "mview/complete.h"
#include "mview/delta.h"
#include "mview/source.h"

/*
 * What each method spends, beyond writing the rows that differ, relative to
 * scanning a row of the master; and a backlog too small to reckon about.  For a
 * view of a whole table they break even between about 0.6 changes a row, if few
 * rows are hot, and 2, if all differ.  The survey cannot tell which.
 */
#define COST_OF_LOGGED_CHANGE 5.2
#define COST_OF_COMPARED_ROW 3.0
#define SMALL_BACKLOG 10000

#define COMPLETE_HINT "Refresh it once with method => 'complete', or use method 'force'."

struct Source
{
	const Request *request;
	Query *analyzed;
	Query *query; /* rewritten */
	Layout *layout;
	Shape *shape;
	const char *obstacle; /* of the shape or of the log; NULL if it can be fast */
	const char *cure;
	const char *signature;
	Log log;
	Reader reader;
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
find_obstacle(Source *source)
{
	Oid table = source->shape->table;
	char *name;

	source->cure = "Use method 'force' or 'complete'.";
	source->obstacle =
		source->shape->obstacle ? source->shape->obstacle : log_table_obstacle(table);
	if (source->obstacle)
		return;
	if (source->request->wish == WISH_PREPARATION &&
		object_ownercheck(RelationRelationId, table, GetUserId()) &&
		!(log_find(table, &source->log) &&
		  triggers_intact(&capture_triggers, source->log.id, table)))
		log_ensure(table);

	name = relation_sql_name(table);
	source->cure = psprintf("At the master, the table's owner can run: SELECT repl.create_log(%s);",
							quote_literal_cstr(name));
	if (!log_find(table, &source->log))
		source->obstacle = psprintf("table %s has no log", name);
	else if (!triggers_intact(&capture_triggers, source->log.id, table))
		source->obstacle = psprintf("the capture trigger of table %s is missing or disabled", name);
	else if (has_uncaptured_changes(table))
	{
		source->obstacle = psprintf("a running statement is changing table %s", name);
		source->cure = "Refresh after the statement.";
	}
}

static void
analyze(Source *source)
{
	Query *query = copyObject(source->analyzed);

	AcquireRewriteLocks(query, true, false);
	source->query = linitial_node(Query, QueryRewrite(query));
	query_check(source->query);
	source->shape = shape_of_query(source->query);
	find_obstacle(source);
	source->signature = source->obstacle ? "" : shape_signature(source->shape, source->log.id);
}

static void
find_reader(Source *source)
{
	const Request *request = source->request;
	const char *signature = source->signature;
	LogNeed need = {source->log, source->shape->wanted, source->shape->pinned};

	source->reader = reader_resume(&request->reader, signature, request->token);
	if (source->reader.id == 0 && (source->reader.position || request->wish != WISH_FAST))
		reader_register(&source->reader, &request->reader, signature, list_make1(&need),
						request->token);
	if (source->reader.position == NULL && request->wish == WISH_FAST)
		report_not_fast(request, source->reader.why_not, COMPLETE_HINT);
}

/* "query" is analyzed but not rewritten.  May wait for the master's writers. */
Source *
source_prepare(Query *query, const Request *request, int encoding)
{
	Source *source = palloc0(sizeof(Source));

	source->request = request;
	source->analyzed = query;
	analyze(source);
	source->layout = query_layout(source->query, encoding);
	if (source->obstacle && (request->wish == WISH_FAST || request->wish == WISH_PREPARATION))
		report_not_fast(request, source->obstacle, source->cure);
	if (source->obstacle == NULL && request->follow && request->wish >= WISH_COMPLETE)
		find_reader(source);
	return source;
}

/* Whether the request's position is good for the query as it now reads. */
bool
source_can_resume(Query *query, const Request *request)
{
	Source source = {.request = request, .analyzed = query};

	analyze(&source);
	return reader_resume(&request->reader, source.signature, request->token).position != NULL;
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
	return source->reader.id == 0 || (!source->reader.just_registered &&
									  snapshot_reaches(snapshot, source->reader.position) &&
									  !table_is_newer(source->shape->table, snapshot));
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

static double
estimate_table_rows(Oid table)
{
	double total = 0;
	ListCell *cell;

	foreach(cell, partition_tree(table, NoLock))
	{
		Relation rel = table_open(lfirst_oid(cell), AccessShareLock);
		BlockNumber pages;
		double rows = 0;
		double all_visible;

		if (rel->rd_rel->relkind == RELKIND_RELATION)
			estimate_rel_size(rel, NULL, &pages, &rows, &all_visible);
		total += rows;
		table_close(rel, NoLock);
	}
	return total;
}

static bool
complete_is_cheaper(const Source *source, const LogWindow *window)
{
	return window->changes > SMALL_BACKLOG && !window->only_inserts &&
		   COST_OF_LOGGED_CHANGE * (double) window->changes >
			   estimate_table_rows(source->shape->table) +
				   COST_OF_COMPARED_ROW * (double) source->request->rows;
}

/* Surveys the window.  Returns why a refresh that could be fast will not, or NULL. */
static const char *
reason_for_complete(const Source *source, LogWindow *window)
{
	const char *table;

	if (source->obstacle)
		return source->obstacle;
	if (source->reader.position == NULL)
		return source->reader.id ? source->reader.why_not : "the view does not read the log";

	table = relation_sql_name(source->shape->table);
	*window = (LogWindow){.log = source->log,
						  .from = source->reader.position,
						  .snapshot = GetActiveSnapshot(),
						  .layout = delta_input_layout(source->shape)};
	window_survey(window);
	if (window->gap)
		return psprintf("the log of table %s is incomplete: %s", table, window->gap);
	if (source->request->wish == WISH_FORCE && complete_is_cheaper(source, window))
		return psprintf("so much of table %s has changed that a complete refresh is cheaper",
						table);
	return NULL;
}

static const char *
describe_strategy(const Source *source)
{
	if (source->obstacle)
		return psprintf("%s. %s", source->obstacle, source->cure);
	return psprintf("rows come from the log of table %s and are found by %s",
					relation_sql_name(source->shape->table),
					source->shape->key.count > 0
						? "its primary key"
						: "their values, since the query does not show a primary key");
}

static void
choose_method(const Source *source, LogWindow *window, Answer *answer)
{
	Wish wish = source->request->wish;

	if (wish < WISH_COMPLETE)
	{
		answer->note = describe_strategy(source);
		return;
	}
	answer->note = wish == WISH_COMPLETE ? NULL : reason_for_complete(source, window);
	if (answer->note && wish == WISH_FAST)
		report_not_fast(source->request, answer->note, COMPLETE_HINT);
	answer->fast = wish != WISH_COMPLETE && answer->note == NULL;
	answer->whole = !answer->fast || window->truncated;
}

/*
 * We may have waited since the query was analyzed.  If it now means something
 * else, its rows must not get a position under the old signature.
 */
static void
analyze_again(Source *source)
{
	const char *signature = source->signature;

	AcceptInvalidationMessages();
	analyze(source);
	if (strcmp(signature, source->signature) != 0)
		source->reader.id = 0;
}

/*
 * The transaction's own changes count up to this moment, whatever the snapshot's
 * age.  Returns whether it issued a new position.
 */
bool
source_send(Source *source, Snapshot snapshot, Sink *sink)
{
	Answer answer = {.layout = source->layout};
	Batcher batcher = batcher_create(sink);
	LogWindow window = {0};
	bool moves = false;

	buffer_flush();
	CommandCounterIncrement();
	PushCopiedSnapshot(snapshot);
	UpdateActiveSnapshotCommandId();

	choose_method(source, &window, &answer);
	if (source->reader.id != 0 && !answer.fast)
		analyze_again(source);
	answer.key = source->shape->key;
	answer.can_be_fast = source->obstacle == NULL;
	if (source->reader.id != 0)
	{
		moves = !answer.fast || window.changes > 0 || source->reader.just_registered;
		answer.token = palloc(sizeof(pg_uuid_t));
		*answer.token =
			moves ? position_issue(source->reader.id, snapshot) : *source->request->token;
	}
	sink->answer(sink, &answer);
	if (answer.fast && window.changes > 0)
		delta_send(source->shape, &window, source->layout, &batcher);
	else if (answer.whole)
		query_send_rows(source->query, source->layout, &batcher);
	batcher_flush(&batcher);
	sink->end(sink);
	PopActiveSnapshot();
	return moves;
}
