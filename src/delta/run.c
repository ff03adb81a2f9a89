/*
 * run.c
 *		A run's beginning and end, and its budget.
 */
#include "postgres.h"

#include "access/table.h"
#include "common/hashfn.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "delta/task.h"

/*
 * What we spend before giving up is lost, so it is kept to a share of a complete refresh.
 * That may be larger once no surprise is left to come.
 */
#define SHARE_WHILE_UNSURE 0.2
#define SHARE_WHEN_SURE 0.6

/* Less than this is not worth planning the whole query for. */
#define LEAST_BUDGET 300.0

/* Nor does the clock count before this many microseconds, which a cold cache can take. */
#define LEAST_TIME 50000.0

/* Plans are dropped when a tree has gathered this many for each of its operators. */
#define MAX_PLANS_PER_OP 24

/* A table that has grown fourfold needs new plans, analyzed or not. */
static uint32
hash_table_sizes(const Tree *tree)
{
	uint32 hash = 0;
	ListCell *cell;
	ListCell *part;

	foreach(cell, tree->tables)
	{
		uint64 pages = 1;

		foreach(part, ((Op *) lfirst(cell))->partitions)
		{
			Relation rel = table_open(lfirst_oid(part), NoLock);

			if (RELKIND_HAS_STORAGE(rel->rd_rel->relkind))
				pages += RelationGetNumberOfBlocks(rel);
			table_close(rel, NoLock);
		}
		hash = hash_combine(hash, pg_leftmost_one_pos64(pages) / 2);
	}
	return hash;
}

static void
drop_plans(Tree *tree)
{
	MemoryContext fresh =
		AllocSetContextCreate(tree->context, "repl plans", ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;

	foreach(cell, tree->ops)
		((Op *) lfirst(cell))->plans = NIL;

	/* Another run may still be using them. */
	MemoryContextSetParent(tree->plan_context, TopTransactionContext);
	tree->plan_context = fresh;
	tree->plans = 0;
}

/* "memo" is from the run that left the reader's totals as they are, or NULL. */
Run *
run_begin(Tree *tree, int32 reader, const bytea *memo)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "repl run", ALLOCSET_DEFAULT_SIZES);
	Run *run = MemoryContextAllocZero(context, sizeof(Run));
	ByteReader in =
		memo ? byte_reader(VARDATA_ANY(memo), VARSIZE_ANY_EXHDR(memo)) : (ByteReader){0};

	if (tree->plans > MAX_PLANS_PER_OP * list_length(tree->ops))
		drop_plans(tree);
	run->tree = tree;
	run->context = context;
	run->reader = reader;
	run->started = GetCurrentTimestamp();
	run->progress = MemoryContextAllocZero(context, list_length(tree->ops) * sizeof(Progress));
	run->variant = hash_table_sizes(tree);
	for (int i = 0; i < list_length(tree->ops); i++)
		run->progress[i].groups =
			memo ? (int64) read_number(&in) + TOTALS_NOT_KEPT : TOTALS_NOT_KEPT;
	run->totals_before = RegisterSnapshot(GetLatestSnapshot());
	return run;
}

/* For the next run. */
bytea *
run_memo(const Run *run)
{
	StringInfoData out;

	initStringInfo(&out);
	out.len = VARHDRSZ;
	for (int i = 0; i < list_length(run->tree->ops); i++)
		write_number(&out, run->progress[i].groups - TOTALS_NOT_KEPT);
	SET_VARSIZE(out.data, out.len);
	return (bytea *) out.data;
}

/* They last as long as the run. */
Rows *
run_rows(Run *run, TupleDesc desc)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	Rows *rows = rows_create(desc);

	run->all_rows = lappend(run->all_rows, rows);
	MemoryContextSwitchTo(caller);
	return rows;
}

/* The caller fills them with net changes. */
Rows *
run_table_changes(Run *run, const Op *table)
{
	return run->progress[table->id].changes = run_rows(run, table->desc);
}

static bool
may_be_surprised(const Run *run)
{
	return run->tree->recomputes && !run->is_finishing;
}

/* If not, it has given up.  Only recomputation is ever estimated that badly. */
bool
run_has_time(Run *run)
{
	if (run->cost_of_complete > 0 && run->time_of_complete > 0 && may_be_surprised(run) &&
		run->outcome == RUN_GOING &&
		(double) (GetCurrentTimestamp() - run->started) >
			Max(SHARE_WHILE_UNSURE * run->time_of_complete, LEAST_TIME))
		run->outcome = RUN_TOO_DEAR;
	return run->outcome == RUN_GOING;
}

/* Whether the run can pay this much more.  If not, it has given up. */
bool
run_can_afford(Run *run, double cost)
{
	double share = may_be_surprised(run) ? SHARE_WHILE_UNSURE : SHARE_WHEN_SURE;

	cost += run->spent;
	if (run->may_give_up && cost > LEAST_BUDGET)
	{
		if (run->may_give_up(run->argument))
			run->cost_of_complete = whole_query_cost(run) + run->cost_of_comparing;
		run->may_give_up = NULL;
	}
	if (run->cost_of_complete > 0 && cost > Max(share * run->cost_of_complete, LEAST_BUDGET) &&
		run->outcome == RUN_GOING)
		run->outcome = RUN_TOO_DEAR;
	return run_has_time(run);
}

/* For work that is about to be done.  Returns whether to go on. */
bool
run_spend(Run *run, double cost)
{
	run->spent += cost;
	return run_can_afford(run, 0);
}

void
run_end(Run *run)
{
	ListCell *cell;

	foreach(cell, run->all_rows)
		rows_end(lfirst(cell));
	UnregisterSnapshot(run->totals_before);
	MemoryContextDelete(run->context);
}
