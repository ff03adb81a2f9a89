/*
 * windows.c
 *		Makes operators of window functions and DISTINCT ON.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"

#include "base/compat.h"
#include "delta/decompose.h"

/* Makes the clauses refer to a query that shows the input's columns in order. */
static List *
lower_clauses(const List *clauses, List *target_list, List **columns)
{
	List *lowered = copyObjectImpl(clauses);
	ListCell *cell;

	foreach(cell, lowered)
		lfirst_node(SortGroupClause, cell)->tleSortGroupRef =
			column_for(columns, get_sortgroupclause_expr(lfirst(cell), target_list))->varattno;
	return lowered;
}

static bool
find_window_calls(Node *node, List **calls)
{
	if (node && IsA(node, WindowFunc))
		*calls = list_append_unique(*calls, node);
	return expression_tree_walker(node, find_window_calls, calls);
}

static List *
windows_in_use(const Query *query, const List *calls)
{
	List *windows = NIL;
	ListCell *cell;
	ListCell *call;

	foreach(cell, query->windowClause)
		foreach(call, calls)
			if (lfirst_node(WindowFunc, call)->winref == lfirst_node(WindowClause, cell)->winref)
				windows = list_append_unique_ptr(windows, lfirst(cell));
	return copyObject(windows);
}

/* The planner wants them numbered from 1 without gaps. */
static Index
window_number(const List *windows, Index reference)
{
	int position = 0;

	while (list_nth_node(WindowClause, windows, position)->winref != reference)
		position++;
	return position + 1;
}

/* The expressions by which all the windows are partitioned. */
static List *
common_partition(Tree *tree, const List *windows, List *target_list)
{
	List *common = NIL;
	ListCell *cell;

	foreach(cell, windows)
	{
		List *own =
			get_sortgrouplist_exprs(lfirst_node(WindowClause, cell)->partitionClause, target_list);

		if (own == NIL)
			tree_obstruct(tree, "a window function without PARTITION BY");
		common = foreach_current_index(cell) == 0 ? list_concat_unique(NIL, own)
												  : list_intersection(common, own);
	}
	return common;
}

/* Returns what is left of the query. */
Query *
lower_windows(Tree *tree, Query *query)
{
	Lowering lowering = {.call = T_WindowFunc};
	List *calls = NIL;
	List *lowered_calls;
	List *windows;
	int nkeys;
	Query *windowed;
	ListCell *cell;

	(void) find_window_calls((Node *) query->targetList, &calls);
	if (calls == NIL)
		return query;
	windows = windows_in_use(query, calls);
	lowering.columns = common_partition(tree, windows, query->targetList);
	nkeys = list_length(lowering.columns);
	foreach(cell, windows)
	{
		WindowClause *window = lfirst(cell);

		window->name = window->refname = NULL;
		window->partitionClause =
			lower_clauses(window->partitionClause, query->targetList, &lowering.columns);
		window->orderClause =
			lower_clauses(window->orderClause, query->targetList, &lowering.columns);
	}
	lowered_calls = copyObject(calls);
	foreach(cell, lowered_calls)
	{
		WindowFunc *call = lfirst(cell);

		call->winref = window_number(windows, call->winref);
		call->args = lower_arguments(call->args, call->aggfilter, &lowering.columns);
		call->aggfilter = lower_filter(call->aggfilter, &lowering.columns);
	}
	foreach(cell, windows)
		lfirst_node(WindowClause, cell)->winref = foreach_current_index(cell) + 1;

	/* A first pass finds the other columns that must pass through. */
	(void) lower_expression((Node *) query->targetList, &lowering);
	lowering.columns = list_difference(lowering.columns, calls);
	windowed = sortable_query_of_entry(
		op_entry(from_clause_op(tree, query, lowering.columns), READ_INHERITED));
	windowed->hasWindowFuncs = true;
	windowed->windowClause = windows;
	query_add_outputs(windowed, lowered_calls);
	lowering.columns = list_concat(lowering.columns, calls);
	return query_above(
		query,
		grouped_op(tree, windowed, list_make1(entry_op(tree, linitial(windowed->rtable))), nkeys),
		(List *) lower_expression((Node *) query->targetList, &lowering));
}

Op *
distinct_on_op(Tree *tree, Query *query)
{
	List *columns = NIL;
	List *distinct = lower_clauses(query->distinctClause, query->targetList, &columns);
	int nkeys = list_length(columns);
	List *order = lower_clauses(query->sortClause, query->targetList, &columns);
	List *outputs = lower_arguments(query_outputs(query), NULL, &columns);
	Op *input = from_clause_op(tree, query, columns);
	Query *first = sortable_query_of_entry(op_entry(input, READ_INHERITED));

	first->hasDistinctOn = true;
	first->distinctClause = distinct;
	first->sortClause = order;
	return select_op(tree,
					 list_make1(item_of_op(grouped_op(tree, first, list_make1(input), nkeys))), NIL,
					 outputs);
}
