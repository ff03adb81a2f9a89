/*
 * totals.c
 *		Building a grouped operator's totals, moving them, and reading its rows from them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "delta/task.h"
#include "delta/totals.h"

/* So many groups are always worth keeping, since their tables may yet grow. */
#define FEW_GROUPS 10000

/* More are not kept if one can be recomputed for this, in the planner's units. */
#define CHEAP_GROUP 25.0

/* Finding, changing and storing a group. */
#define COST_OF_MOVING_GROUP 1.5

/* The work on one operator's shelf. */
typedef struct Keeper
{
	Run *run;
	Op *op;
	Totals *totals;
	Shelf shelf;
	Rows *into;
	MemoryContext group_context;
	MemoryContext caller;
} Keeper;

static Keeper
keeper_begin(Run *run, const Op *op, Snapshot snapshot, Rows *into)
{
	Keeper keeper = {
		run,
		unconstify(Op *, op),
		op->totals,
		shelf_open(run->reader, op, snapshot),
		into,
		AllocSetContextCreate(CurrentMemoryContext, "repl group", ALLOCSET_DEFAULT_SIZES)};

	keeper.caller = MemoryContextSwitchTo(keeper.group_context);
	return keeper;
}

static void
keeper_end(Keeper *keeper)
{
	MemoryContextSwitchTo(keeper->caller);
	shelf_close(&keeper->shelf);
	MemoryContextDelete(keeper->group_context);
}

/* Without GROUP BY, there is a row even for no input. */
static void
add_group_row(const Keeper *keeper, const GroupParts *group, int64 weight)
{
	if (group_rows(keeper->totals, group) == 0 && keeper->totals->ngroups > 0)
		return;
	group_finish(keeper->totals, group, keeper->into->values, keeper->into->nulls);
	rows_add(keeper->into, keeper->into->values, keeper->into->nulls, weight);
}

static GroupParts
group_in_slot(const Rows *parts)
{
	return (GroupParts){parts->slot->tts_values, parts->slot->tts_isnull};
}

static Query *
build_all_parts(const Run *run, const Task *task)
{
	Query *query = copyObject(task->op->totals->query);

	linitial(query->rtable) = op_entry(linitial(task->op->inputs), READ_NOW);
	return query;
}

static void
build_totals(Run *run, Op *op)
{
	Task task = {op, build_all_parts, .plan_options = CURSOR_OPT_PARALLEL_OK};
	Progress *progress = &run->progress[op->id];
	Rows *parts;
	Keeper keeper;

	if (task_estimate_rows(run, &task) > FEW_GROUPS && cost_for_one_key(run, op) < CHEAP_GROUP)
		return;
	parts = task_run(run, &task, MOMENT_NOW, NULL);
	progress->groups = parts->count;
	progress->totals_now = run_rows(run, op->desc);
	keeper = keeper_begin(run, op, NULL, progress->totals_now);
	for (rows_rewind(parts); rows_next(parts) != 0; MemoryContextReset(keeper.group_context))
	{
		GroupParts group = group_in_slot(parts);

		shelf_add(&keeper.shelf, &group);
		add_group_row(&keeper, &group, 1);
	}
	keeper_end(&keeper);
}

/* For a run that has no memo and has not looked for changes. */
void
run_build_totals(Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	ListCell *cell;

	shelves_clear(run->reader);
	foreach(cell, run->tree->ops)
		if (((Op *) lfirst(cell))->totals && op_is_used(run->tree, foreach_current_index(cell)))
			build_totals(run, lfirst(cell));
	MemoryContextSwitchTo(caller);
}

/* All the operator's rows. */
Rows *
totals_rows(Run *run, const Op *op, Moment moment)
{
	Progress *progress = &run->progress[op->id];
	Rows **rows = moment == MOMENT_NOW ? &progress->totals_now : &progress->totals_before;
	Keeper keeper;
	GroupParts group;

	if (*rows)
		return *rows;
	*rows = run_rows(run, op->desc);
	keeper = keeper_begin(run, op, moment == MOMENT_NOW ? NULL : run->totals_before, *rows);
	for (; shelf_next(&keeper.shelf, &group); MemoryContextReset(keeper.group_context))
		add_group_row(&keeper, &group, 1);
	if ((*rows)->count == 0)
	{
		group = group_create(op->totals, NULL, NULL);
		add_group_row(&keeper, &group, 1);
	}
	keeper_end(&keeper);
	return *rows;
}

/* The parts of the input's changes for each group and weight, a group's rows being together. */
static Query *
build_changed_parts(const Run *run, const Task *task)
{
	Query *query = copyObject(task->op->totals->query);

	linitial(query->rtable) = rows_entry(task, 0);
	query->sortClause = copyObject(query->groupClause);
	query->groupClause =
		lappend(query->groupClause,
				default_sort_clause(
					query, query_add_output(query, llast(entry_columns(rows_entry(task, 0), 1)))));
	return query;
}

/*
 * Moves the group of the row that was just read from "parts", whose weight is given.
 * Returns that of the first row of the next group.
 */
static int64
move_group(Keeper *keeper, Rows *parts, int64 weight, Rows *unknown, Rows *touched)
{
	const Totals *totals = keeper->totals;
	const TupleTableSlot *slot = parts->slot;
	GroupParts group = group_create(totals, slot->tts_values, slot->tts_isnull);
	int64 *groups = &keeper->run->progress[keeper->op->id].groups;
	bool existed = shelf_find(&keeper->shelf, &group);

	if (keeper->op != keeper->run->tree->sliced)
		add_group_row(keeper, &group, -1);
	if (touched)
		rows_add(touched, group.values, group.nulls, 1);
	do
		group_add(totals, &group, slot->tts_values, slot->tts_isnull, weight);
	while ((weight = rows_next(parts)) != 0 &&
		   groups_are_same(totals, &group, slot->tts_values, slot->tts_isnull));

	if (group_rows(totals, &group) < 0)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a group has lost more rows than it had"),
				errhint("Refresh with method => 'complete'."));
	if (group_rows(totals, &group) == 0)
		group = group_create(totals, group.values, group.nulls);
	*groups = Max(*groups + (group_rows(totals, &group) > 0) - existed, 0);
	if (!group_is_known(totals, &group))
		rows_add(unknown, group.values, group.nulls, 1);
	else
	{
		shelf_put(&keeper->shelf, &group);
		add_group_row(keeper, &group, 1);
	}
	return weight;
}

static void
recompute_groups(Run *run, Op *op, Rows *keys, Rows *into)
{
	Rows *parts = run_rows(run, op->totals->desc);
	Keeper keeper;

	run_for_keys(run, op, op->totals->query, keys, false, parts);
	keeper = keeper_begin(run, op, NULL, into);
	for (rows_rewind(parts); rows_next(parts) != 0; MemoryContextReset(keeper.group_context))
	{
		GroupParts group = group_in_slot(parts);
		GroupParts kept = group;

		(void) shelf_find(&keeper.shelf, &kept);
		shelf_put(&keeper.shelf, &group);
		add_group_row(&keeper, &group, 1);
	}
	keeper_end(&keeper);
}

void
find_total_changes(Run *run, Op *op, Rows *into)
{
	Rows *changes = changes_of(run, linitial(op->inputs));
	Rows *touched = NULL;
	Rows *unknown;
	Rows *parts;
	Keeper keeper;

	if (changes == NULL)
		return;

	/* One key is two groups if a column that it determines has changed. */
	if (op == run->tree->sliced && op->totals->ngroups > op->nkeys)
		run->touched = touched_keys(run, op);
	else if (op == run->tree->sliced)
		run->touched = touched = run_rows(run, op->key_desc);
	parts = task_run(
		run, &(Task){op, build_changed_parts, .rows = list_make1(changes), .weighted = true},
		MOMENT_NOW, NULL);
	if (!run_spend(run, COST_OF_MOVING_GROUP * (double) Min(parts->count, changes->count / 2 + 1)))
		return;
	unknown = run_rows(run, op->key_desc);
	keeper = keeper_begin(run, op, NULL, into);
	rows_rewind(parts);
	for (int64 weight = rows_next(parts); weight != 0; MemoryContextReset(keeper.group_context))
		weight = move_group(&keeper, parts, weight, unknown, touched);
	keeper_end(&keeper);
	if (unknown->count > 0)
		recompute_groups(run, op, unknown, into);
}
