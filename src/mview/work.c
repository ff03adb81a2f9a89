/*
 * work.c
 *		Working out what the master is to send, and whether all rows would be cheaper.
 */
#include "postgres.h"

#include "access/table.h"
#include "optimizer/plancat.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "base/triggers.h"
#include "mview/complete.h"
#include "mview/delta.h"
#include "mview/result.h"
#include "mview/work.h"

/*
 * For one table: what each method spends, beyond writing the rows that differ, relative to
 * scanning a row of the master; and a backlog too small to reckon about.  For a
 * view of a whole table they break even between about 0.6 changes a row, if few
 * rows are hot, and 2, if all differ.  The survey cannot tell which.
 */
#define COST_OF_LOGGED_CHANGE 5.2
#define COST_OF_COMPARED_ROW 3.0
#define COST_OF_ASKED_KEY 10.0 /* of an updatable view */
#define SMALL_BACKLOG 10000

/* For a tree: the same in the planner's units, and tables too small to reckon about. */
#define PLANNER_COST_OF_LOADING 0.08
#define PLANNER_COST_OF_CHANGE 0.3 /* all the way, at the least */
#define PLANNER_COST_OF_COMPARING 0.04
#define SMALL_TABLES 20000

static double
estimate_table_rows(const Analysis *analysis)
{
	double total = 0;
	ListCell *need;
	ListCell *cell;

	foreach(need, analysis->needs)
		foreach(cell, partition_tree(((LogNeed *) lfirst(need))->log.master, NoLock))
		{
			Relation rel = table_open(lfirst_oid(cell), NoLock);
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
takes_the_cheaper(const Request *request)
{
	return request->wish == WISH_FORCE && !request->prefers_fast;
}

/* Returns why the logs do not tell all, or NULL. */
static const char *
survey(Work *work, Position *position)
{
	const Analysis *analysis = work->analysis;

	work->windows = palloc(list_length(analysis->needs) * sizeof(LogWindow));
	for (int i = 0; i < list_length(analysis->needs); i++)
	{
		LogWindow *window = &work->windows[i];

		*window = (LogWindow){.log = ((LogNeed *) list_nth(analysis->needs, i))->log,
							  .from = position,
							  .snapshot = GetActiveSnapshot(),
							  .layout = list_nth(analysis->layouts, i)};
		window_survey(window);
		work->changes += window->changes;
		if (window->gap)
			return psprintf("the log of table %s is incomplete: %s",
							relation_sql_name(window->log.master), window->gap);
	}
	return NULL;
}

static const char *
cheaper_complete(const Work *work)
{
	int most = 0;

	for (int i = 0; i < list_length(work->analysis->needs); i++)
		if (work->windows[i].changes > work->windows[most].changes)
			most = i;
	return psprintf(work->analysis->shape
						? "so much of table %s has changed that a complete refresh is cheaper"
						: "the changes to table %s reach so far that a complete refresh is cheaper",
					relation_sql_name(work->windows[most].log.master));
}

static int64
count_keys(ByteReader keys, const RowKey *key)
{
	int64 fields = 0;

	for (; bytes_left(&keys); fields++)
		(void) read_field(&keys);
	return fields / Max(key->count, 1);
}

static const char *
work_out_shape(Work *work, const Request *request)
{
	const LogWindow *window = &work->windows[0];
	int64 changes = window->only_inserts ? 0 : window->changes;
	int64 keys = count_keys(request->keys, &work->analysis->key);

	work->whole = window->truncated;
	if (takes_the_cheaper(request) && changes + keys > SMALL_BACKLOG &&
		COST_OF_LOGGED_CHANGE * (double) changes + COST_OF_ASKED_KEY * (double) keys >
			estimate_table_rows(work->analysis) + COST_OF_COMPARED_ROW * (double) request->rows)
		return cheaper_complete(work);
	return NULL;
}

static bool
tables_are_large(const void *analysis)
{
	return estimate_table_rows(analysis) >= SMALL_TABLES;
}

/* Returns the run that has built them. */
static Run *
build_totals(Work *work, int32 reader)
{
	Run *run = run_begin(work->analysis->tree, reader, NULL);

	run_build_totals(run);
	work->memo = run_memo(run);
	work->has_new_totals = true;
	return run;
}

static void
run_tree(Work *work, const Reader *reader, const Request *request)
{
	Tree *tree = work->analysis->tree;
	Run *run;

	/* The totals go with the reader's latest position, which is not always the view's. */
	if (tree->has_totals && !reader->just_registered &&
		(request_is_local(request) || reader_claim_latest(reader)))
		work->memo = reader->memo;
	run = work->run = run_begin(tree, reader->id, work->memo);
	run->may_give_up = takes_the_cheaper(request) ? tables_are_large : NULL;
	run->time_of_complete = run->may_give_up ? (double) request->complete_time : 0;
	run->argument = work->analysis;
	run->cost_of_comparing = PLANNER_COST_OF_COMPARING * (double) request->rows;
	if (!run_can_afford(run, PLANNER_COST_OF_CHANGE * (double) work->changes))
		return;
	(void) run_spend(run, PLANNER_COST_OF_LOADING * (double) work->changes);
	for (int i = 0; i < list_length(tree->tables); i++)
		if (work->windows[i].changes > 0)
			result_load(run, list_nth(tree->tables, i), &work->windows[i]);
	work->root_changes = run_changes(run);
}

static const char *
work_out_tree(Work *work, const Reader *reader, const Request *request)
{
	const Tree *tree = work->analysis->tree;

	/* The rows that a truncation took are not in the log. */
	for (int i = 0; i < list_length(tree->tables); i++)
		work->all_is_touched |= work->windows[i].truncated;
	if (work->all_is_touched || work->changes == 0)
		return NULL;
	run_tree(work, reader, request);
	if (work->run->outcome == RUN_TOO_DEAR)
		return cheaper_complete(work);
	if (work->run->outcome == RUN_TOO_LARGE)
	{
		work->all_is_touched = true;
		work->note =
			"a table's changes exceed maintenance_work_mem, so every row counts as touched";
		return takes_the_cheaper(request) ? work->note : NULL;
	}
	work->whole = work->run->touched && tree->slice.count == 0;
	if (work->memo)
		work->memo = run_memo(work->run);
	else if (tree->has_totals)
		run_end(build_totals(work, reader->id));
	return NULL;
}

/* Returns why all rows have to be sent instead, or NULL. */
const char *
work_out_changes(Work *work, const Reader *reader, const Request *request)
{
	const char *reason = survey(work, reader->position);

	if (reason)
		return reason;
	return work->analysis->shape ? work_out_shape(work, request)
								 : work_out_tree(work, reader, request);
}

/*
 * The tree gives the rows if it has computed its groups anyway, or if fast refreshes
 * rely on its choices among ties.  "reader" may be 0.
 */
void
work_out_all(Work *work, int32 reader, bool view_follows)
{
	Tree *tree = work->analysis->tree;

	if (work->run)
		run_end(work->run);
	work->run = NULL;
	work->whole = work->runs_query = true;
	if (tree && tree->has_totals && reader != 0)
		work->run = build_totals(work, reader);
	else if (tree && tree->breaks_ties && (reader != 0 || view_follows))
		work->run = run_begin(tree, 0, NULL);
}

void
work_send(Work *work, const Layout *layout, Batcher *batcher)
{
	if (work->runs_query)
		query_send_rows(work->analysis->query, work->run, layout, batcher);
	else if (work->run)
		result_send(work->run, work->root_changes, layout, batcher);
	else if (work->changes > 0)
		delta_send(work->analysis->shape, &work->windows[0], layout, batcher);
	if (work->run)
		run_end(work->run);
}
