/*
 * changes.c
 *		Each operator's changes, from those of the operators below it.
 *
 * As far as possible a query reads everything as it was, or everything as it is.
 * A mix could put together rows that never met, and fail on them.
 */
#include "postgres.h"

#include "delta/task.h"

/*
 * A join's changes are a sum with a term for each changed input, the *driver*.
 * A term leaves out the changed rows of earlier drivers, which have had their
 * turn.  The separable ones come first, since only they can be read that way;
 * among the others, the earlier are read as they are and the later as they were.
 */
static Reading
reading_beside(const Op *join, int driver, int other)
{
	bool driver_is_separable = ((Op *) list_nth(join->inputs, driver))->separable;

	if (((Op *) list_nth(join->inputs, other))->separable)
		return driver_is_separable && other > driver ? READ_MOMENT : READ_KEPT;
	if (driver_is_separable)
		return READ_MOMENT;
	return other < driver ? READ_NOW : READ_BEFORE;
}

static bool
depends_on_moment(const Run *run, const Op *join, int driver)
{
	for (int i = 0; i < list_length(join->inputs); i++)
		if (i != driver && changes_of(run, list_nth(join->inputs, i)) &&
			reading_beside(join, driver, i) == READ_MOMENT)
			return true;
	return false;
}

static Query *
build_join_term(const Run *run, const Task *task)
{
	const Op *join = task->op;
	int driver = (int) task->detail;
	Query *query = copyObject(join->query);
	Node *weight = llast(entry_columns(rows_entry(task, 0), driver + 1));
	ListCell *cell;

	foreach(cell, query->rtable)
	{
		int i = foreach_current_index(cell);

		lfirst(cell) = i == driver
						   ? rows_entry(task, 0)
						   : op_entry(list_nth(join->inputs, i), reading_beside(join, driver, i));
	}
	(void) query_add_output(query, weight);
	if (depends_on_moment(run, join, driver))
		query_add_condition(query, weight_suits_moment(weight));
	return query;
}

static void
find_join_changes(Run *run, Op *join, Rows *into)
{
	for (int i = 0; i < list_length(join->inputs); i++)
	{
		Rows *driver = changes_of(run, list_nth(join->inputs, i));
		Task task = {join, build_join_term, .detail = i, .rows = list_make1(driver),
					 .weighted = true};
		bool twice = driver && depends_on_moment(run, join, i);

		if (twice && driver->any_went)
			(void) task_run(run, &task, MOMENT_BEFORE, into);
		if (twice ? driver->any_came : driver != NULL)
			(void) task_run(run, &task, MOMENT_NOW, into);
	}
}

void
append_input_changes(Run *run, const Op *op, Rows *into)
{
	ListCell *cell;

	foreach(cell, op->inputs)
	{
		Rows *rows = changes_of(run, lfirst(cell));
		int64 weight;

		if (rows == NULL)
			continue;
		for (rows_rewind(rows); (weight = rows_next(rows)) != 0;)
			rows_add(into, rows->slot->tts_values, rows->slot->tts_isnull, weight);
	}
}

/* The touched groups are computed as they were and as they are; the view has the former. */
static void
find_group_changes(Run *run, Op *op, Rows *into)
{
	bool sliced = op == run->tree->sliced;
	Rows *keys = touched_keys(run, op);

	if (sliced)
		run->touched = keys;
	run_for_keys(run, op, op->query, keys, !sliced, into);
}

static bool
needs_netting(const Run *run, const Op *op)
{
	const Op *sliced = run->tree->sliced;

	/* What is read as READ_KEPT must lack just these rows, even those that came back. */
	if (op->separable || op == run->tree->root || (sliced && op->id >= sliced->id))
		return false;
	return op->kind != OP_SELECT || list_length(op->inputs) > 1;
}

static Rows *
find_changes(Run *run, Op *op)
{
	Rows *rows;

	if (op->kind == OP_TABLE)
		return changes_of(run, op);
	if (op->kind == OP_OUTER_JOIN)
		return changes_of(run, op->equivalent);
	if (!bms_overlap(op->below, run->changed))
		return NULL;
	rows = run_rows(run, op->desc);
	if (needs_netting(run, op))
		rows_begin_netting(rows);
	if (op->kind == OP_SELECT)
		find_join_changes(run, op, rows);
	else if (op->kind == OP_SUBLINKS)
		find_sublink_changes(run, op, rows);
	else if (op->kind == OP_UNION_ALL)
		append_input_changes(run, op, rows);
	else if (run->progress[op->id].groups != TOTALS_NOT_KEPT)
		find_total_changes(run, op, rows);
	else if (changes_of(run, linitial(op->inputs)) || changes_of(run, llast(op->inputs)))
		find_group_changes(run, op, rows);
	if (rows->netting)
		rows_end_netting(rows);
	return rows;
}

/*
 * Returns the root's changes, which are not netted, or NULL if there are none.  They
 * mean nothing unless the outcome is still RUN_GOING.
 */
Rows *
run_changes(Run *run)
{
	const Op *root = run->tree->root;
	MemoryContext caller = MemoryContextSwitchTo(run->context);

	for (int id = 0; id <= root->id && run->outcome == RUN_GOING; id++)
	{
		Rows *rows =
			op_is_used(run->tree, id) ? find_changes(run, list_nth(run->tree->ops, id)) : NULL;

		run->progress[id].changes = rows && rows->count > 0 ? rows : NULL;
		if (run->progress[id].changes)
			run->changed = bms_add_member(run->changed, id);
	}
	MemoryContextSwitchTo(caller);
	return changes_of(run, root);
}
