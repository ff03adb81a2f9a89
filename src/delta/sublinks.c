/*
 * sublinks.c
 *		The changes of an operator that has subqueries in its expressions.
 *
 * The input rows that an influence touches are run through the operator as they
 * were and as they are.  For all others the subqueries give what they gave, so
 * only the input's own changes count.
 */
#include "postgres.h"

#include "delta/task.h"

/* A task's rows are the input's changes, then each influence's keys if it has any. */
#define FIRST_KEYS 1

static Query *
build_influence_keys(const Run *run, const Task *task)
{
	const Influence *influence = task->subject;
	Query *query = query_create();
	ListCell *cell;

	(void) query_add_input(query, rows_entry(task, 0));
	foreach(cell, influence->keys)
		query->distinctClause =
			lappend(query->distinctClause,
					default_sort_clause(query, query_add_output(query, lfirst(cell))));
	return query;
}

/* Whether an influence touches the row of a query that has the input as its first entry. */
static Node *
is_touched(const Task *task, int number, bool negated)
{
	const Influence *influence = list_nth(task->op->influences, number);
	Query *keys = query_create();

	if (influence->keys)
		(void) query_add_input(keys, rows_entry(task, FIRST_KEYS + number));
	query_add_condition(keys, push_down_except(influence->conditions, 2));
	return make_exists(keys, negated);
}

/* The operator's query over those of "input" that none of the first influences touches. */
static Query *
over_untouched(const Task *task, Query *input, int influences)
{
	Query *query = copyObject(task->op->query);

	for (int i = 0; i < influences; i++)
		if (list_nth(task->rows, FIRST_KEYS + i))
			query_add_condition(input, is_touched(task, i, true));

	/* Or the subqueries could be run for rows that are then left out. */
	query_fence(input);
	linitial(query->rtable) = subquery_entry(input);
	return query;
}

static Query *
build_touched_term(const Run *run, const Task *task)
{
	int number = (int) task->detail;
	const Influence *influence = list_nth(task->op->influences, number);
	Query *input = query_of_entry(op_entry(linitial(task->op->inputs), READ_MOMENT));

	if (influence->keys && influence->by_equality)
		(void) query_add_input(input, rows_entry(task, FIRST_KEYS + number));
	query_add_condition(input, influence->keys && !influence->by_equality
								   ? is_touched(task, number, false)
								   : (Node *) influence->conditions);
	return over_untouched(task, input, number);
}

static Query *
build_input_term(const Run *run, const Task *task)
{
	Query *query = over_untouched(task, query_of_entry(rows_entry(task, 0)),
								  list_length(task->op->influences));

	(void) query_add_output(query, llast(entry_columns(linitial(query->rtable), 1)));
	return query;
}

static bool
has_null(Rows *keys)
{
	for (rows_rewind(keys); rows_next(keys) != 0;)
		if (memchr(keys->slot->tts_isnull, true, keys->width))
			return true;
	return false;
}

/* Adds each influence's keys, or NULL, to the list.  Returns false if any row may be touched. */
static bool
find_keys(Run *run, Op *op, List **rows)
{
	ListCell *cell;

	foreach(cell, op->influences)
	{
		const Influence *influence = lfirst(cell);
		Rows *keys = changes_of(run, influence->source);

		if (keys && influence->keys)
			keys = task_run(run,
							&(Task){op, build_influence_keys, influence, .rows = list_make1(keys)},
							MOMENT_NOW, NULL);
		if (keys &&
			(influence->conditions == NIL || (influence->null_is_any_key && has_null(keys))))
			return false;
		*rows = lappend(*rows, keys);
	}
	return true;
}

void
find_sublink_changes(Run *run, Op *op, Rows *into)
{
	List *rows = list_make1(changes_of(run, linitial(op->inputs)));

	if (!find_keys(run, op, &rows))
	{
		task_run_twice(run, &(Task){op, build_subject, op->query}, into);
		return;
	}
	for (int i = 0; i < list_length(op->influences); i++)
		if (list_nth(rows, FIRST_KEYS + i))
			task_run_twice(run, &(Task){op, build_touched_term, .detail = i, .rows = rows}, into);
	if (linitial(rows))
		(void) task_run(run, &(Task){op, build_input_term, .rows = rows, .weighted = true},
						MOMENT_NOW, into);
}
