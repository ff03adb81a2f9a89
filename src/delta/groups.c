/*
 * groups.c
 *		Makes operators of GROUP BY, windows and DISTINCT.
 *
 * Each gets an input that computes its keys and arguments, so that its own
 * query holds only columns and calls.  What uses the calls goes above it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_agg.h"
#include "parser/parse_clause.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "delta/decompose.h"

#define MAX_GROUPING_SETS 64

/* Replaces expressions by the columns of a lower operator, adding those that are new. */
typedef struct Lowering
{
	List *columns;
	NodeTag call; /* the kind of call that is lowered, besides plain columns */
	int depth;
} Lowering;

static Var *
column_for(List **columns, Node *value)
{
	int position = 0;

	while (position < list_length(*columns) && !equal(list_nth(*columns, position), value))
		position++;
	if (position == list_length(*columns))
		*columns = lappend(*columns, value);
	return makeVar(1, (AttrNumber) (position + 1), exprType(value), exprTypmod(value),
				   exprCollation(value), 0);
}

static bool
belongs_below(const Node *node, const Lowering *lowering)
{
	if (IsA(node, Var))
		return (int) ((const Var *) node)->varlevelsup == lowering->depth;
	if (IsA(node, Aggref))
		return (int) ((const Aggref *) node)->agglevelsup == lowering->depth;
	if (IsA(node, GroupingFunc))
		return (int) ((const GroupingFunc *) node)->agglevelsup == lowering->depth;
	return lowering->depth == 0 && (nodeTag(node) == lowering->call ||
									(!IsA(node, Const) && list_member(lowering->columns, node)));
}

static Node *
lower(Node *node, Lowering *lowering)
{
	Var *column;

	if (node && IsA(node, Query))
	{
		lowering->depth++;
		node = (Node *) query_tree_mutator((Query *) node, lower, lowering, 0);
		lowering->depth--;
		return node;
	}
	if (node && IsA(node, TargetEntry) && lowering->depth == 0 &&
		((TargetEntry *) node)->ressortgroupref != 0 &&
		list_member(lowering->columns, ((TargetEntry *) node)->expr))
	{
		/* Under grouping sets, even a constant key can turn null. */
		TargetEntry *key = flatCopyTargetEntry((TargetEntry *) node);

		key->expr = (Expr *) column_for(&lowering->columns, (Node *) key->expr);
		return (Node *) key;
	}
	if (node == NULL || !belongs_below(node, lowering))
		return expression_tree_mutator(node, lower, lowering);
	node = copyObject(node);
	IncrementVarSublevelsUp(node, -lowering->depth, 0);
	column = column_for(&lowering->columns, node);
	column->varlevelsup = lowering->depth;
	return (Node *) column;
}

/* CASE WHEN filter THEN value END */
static Node *
only_if(Expr *filter, Node *value)
{
	CaseExpr *choice = makeNode(CaseExpr);
	CaseWhen *when = makeNode(CaseWhen);

	when->expr = copyObject(filter);
	when->result = (Expr *) value;
	choice->casetype = exprType(value);
	choice->casecollid = exprCollation(value);
	choice->args = list_make1(when);
	choice->defresult = (Expr *) null_like(value);
	return (Node *) choice;
}

/* In place.  A call does not compute its arguments for rows that fail its filter. */
static List *
lower_arguments(List *arguments, Expr *filter, List **columns)
{
	ListCell *cell;

	foreach(cell, arguments)
	{
		TargetEntry *target = IsA(lfirst(cell), TargetEntry) ? lfirst(cell) : NULL;
		Node *value = target ? (Node *) target->expr : lfirst(cell);

		if (IsA(value, Const))
			continue;
		value = (Node *) column_for(columns,
									filter && !IsA(value, Var) ? only_if(filter, value) : value);
		if (target)
			target->expr = (Expr *) value;
		else
			lfirst(cell) = value;
	}
	return arguments;
}

static Expr *
lower_filter(Expr *filter, List **columns)
{
	return filter ? (Expr *) column_for(columns, (Node *) filter) : NULL;
}

/* The rest of the query, over an operator that has done the clauses so far. */
static Query *
query_above(const Query *query, Op *op, List *outputs)
{
	Query *above = query_create();

	(void) query_add_input(above, op_entry(op, READ_INHERITED));
	above->targetList = outputs;
	above->sortClause = query->sortClause;
	above->distinctClause = query->distinctClause;
	above->hasDistinctOn = query->hasDistinctOn;
	return above;
}

/* The query's inputs have the keys first, and so has the query. */
Op *
grouped_op(Tree *tree, Query *query, const List *inputs, int nkeys)
{
	for (int i = 0; i < nkeys; i++)
	{
		Oid collation =
			exprCollation((Node *) list_nth_node(TargetEntry, query->targetList, i)->expr);

		if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
			tree_obstruct(tree, "groups under a nondeterministic collation");
	}
	return tree_add(tree, (Op){.kind = OP_GROUPED,
							   .query = query,
							   .inputs = list_copy(inputs),
							   .nkeys = Min(nkeys, INDEX_MAX_KEYS)});
}

/* SELECT the input's first "ngroups" columns, calls FROM input GROUP BY those */
static Op *
aggregate_op(Tree *tree, Op *input, int nkeys, int ngroups, const List *calls)
{
	Query *query = query_create();
	List *columns = query_add_input(query, op_entry(input, READ_INHERITED));

	for (int i = 0; i < ngroups; i++)
		query->groupClause =
			lappend(query->groupClause,
					default_sort_clause(query, query_add_output(query, list_nth(columns, i))));
	query_add_outputs(query, calls);
	query->hasAggs = calls != NIL || ngroups == 0;
	return grouped_op(tree, query, list_make1(input), nkeys);
}

Op *
distinct_op(Tree *tree, Op *input)
{
	return aggregate_op(tree, input, input->width, input->width, NIL);
}

/* For a column that the keys determine, but that cannot be grouped by. */
static Aggref *
any_value_of(Node *column)
{
	Aggref *call = make_aggregate(catalog_function("any_value"), exprType(column), column, NULL);

	call->aggcollid = call->inputcollid = exprCollation(column);
	return call;
}

static Node *
grouping_value(const GroupingFunc *grouping, const List *set)
{
	int32 bits = 0;
	ListCell *cell;

	foreach(cell, grouping->refs)
		bits = (bits << 1) | !list_member_int(set, lfirst_int(cell));
	return (Node *) makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(bits), false,
							  true);
}

typedef struct Grouping
{
	Query *query;
	List *wanted; /* the keys, then the other columns and calls that the rest of the query uses */
	int nkeys;
	FromItem *input;
	List *inputs; /* the expressions behind its columns */
	List *calls;  /* for each of "wanted", its aggregate over the input, or NULL */
} Grouping;

/* They are computed once for a group, from its keys, even if it has no rows. */
static void
lower_direct_arguments(Tree *tree, Grouping *grouping, Aggref *call)
{
	Node *arguments = (Node *) call->aggdirectargs;

	if (!contain_var_clause(arguments) && !checkExprHasSubLink(arguments))
		return;
	if (grouping->query->groupingSets || grouping->nkeys == 0)
		tree_obstruct(tree, "a column or subquery before WITHIN GROUP, without a plain GROUP BY");
	call->aggdirectargs = lower_arguments(call->aggdirectargs, NULL, &grouping->inputs);
}

static void
lower_calls(Tree *tree, Grouping *grouping)
{
	ListCell *cell;

	grouping->inputs = list_truncate(list_copy(grouping->wanted), grouping->nkeys);
	foreach(cell, grouping->wanted)
	{
		Node *value = lfirst(cell);
		Aggref *call = IsA(value, Aggref) ? copyObject((Aggref *) value) : NULL;

		if (call)
		{
			call->args = lower_arguments(call->args, call->aggfilter, &grouping->inputs);
			lower_direct_arguments(tree, grouping, call);
			call->aggfilter = lower_filter(call->aggfilter, &grouping->inputs);
		}
		else if (!IsA(value, GroupingFunc))
		{
			Var *column = column_for(&grouping->inputs, value);

			if (foreach_current_index(cell) >= grouping->nkeys &&
				!OidIsValid(lookup_type_cache(column->vartype, TYPECACHE_LT_OPR)->lt_opr))
				call = any_value_of((Node *) column);
		}
		grouping->calls = lappend(grouping->calls, call);
	}
}

/* The input's columns that a set groups by: its keys, then those that they determine. */
static List *
grouped_columns(Grouping *grouping, const List *set, int *nkeys)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, set)
	{
		TargetEntry *key = get_sortgroupref_tle(lfirst_int(cell), grouping->query->targetList);

		columns = list_append_unique(columns, column_for(&grouping->inputs, (Node *) key->expr));
	}
	*nkeys = list_length(columns);
	for (int i = grouping->nkeys; i < list_length(grouping->wanted); i++)
		if (IsA(list_nth(grouping->wanted, i), Var) && list_nth(grouping->calls, i) == NULL)
			columns =
				lappend(columns, column_for(&grouping->inputs, list_nth(grouping->wanted, i)));
	return columns;
}

static Node *
lower_columns(Node *node, List **columns)
{
	if (node && IsA(node, Var))
		return (Node *) column_for(columns, node);
	return expression_tree_mutator(node, lower_columns, columns);
}

/* Gives the wanted values for one grouping set, a list of references to the target list. */
static Op *
grouping_set_op(Tree *tree, Grouping *grouping, const List *set)
{
	int nkeys;
	List *groups = grouped_columns(grouping, set, &nkeys);
	List *columns = list_copy(groups);
	List *results = list_copy(groups);
	List *outputs = NIL;
	List *calls;
	Op *op;

	for (int i = 0; i < list_length(grouping->wanted); i++)
	{
		Node *value = list_nth(grouping->wanted, i);
		Node *call = list_nth(grouping->calls, i);

		if (IsA(value, GroupingFunc))
			value = grouping_value((GroupingFunc *) value, set);
		else if (call || list_member(groups, column_for(&grouping->inputs, value)))
			value = (Node *) column_for(
				&results, call ? call : (Node *) column_for(&grouping->inputs, value));
		else
			value = null_like(value);
		outputs = lappend(outputs, value);
	}
	calls = (List *) lower_columns((Node *) list_copy_tail(results, list_length(groups)), &columns);
	op = aggregate_op(tree, select_op(tree, list_make1(grouping->input), NIL, columns), nkeys,
					  list_length(groups), calls);
	return select_op(tree, list_make1(item_of_op(op)), NIL, outputs);
}

static List *
grouping_sets(Tree *tree, const Query *query)
{
	List *set = NIL;
	List *sets;
	ListCell *cell;

	foreach(cell, query->groupClause)
		set = lappend_int(set, (int) lfirst_node(SortGroupClause, cell)->tleSortGroupRef);
	sets = expand_grouping_sets(query->groupingSets, query->groupDistinct, MAX_GROUPING_SETS);
	if (query->groupingSets && sets == NIL)
		tree_obstruct(tree, psprintf("more than %d grouping sets", MAX_GROUPING_SETS));
	return sets ? sets : list_make1(set);
}

/* Returns what is left of the query. */
Query *
lower_grouping(Tree *tree, Query *query)
{
	Lowering lowering = {.call = T_Aggref};
	Grouping grouping = {.query = query};
	List *outputs;
	Node *having;
	List *parts = NIL;
	Query *above;
	ListCell *cell;

	foreach(cell, query->groupClause)
		(void) column_for(&lowering.columns,
						  get_sortgroupclause_expr(lfirst(cell), query->targetList));
	grouping.nkeys = list_length(lowering.columns);
	if (query->groupingSets && grouping.nkeys < list_length(query->groupClause))
		tree_obstruct(tree, "grouping sets that name one expression by two positions");
	outputs = (List *) lower((Node *) query->targetList, &lowering);
	having = lower(query->havingQual, &lowering);
	grouping.wanted = lowering.columns;
	lower_calls(tree, &grouping);
	grouping.input = item_of_op(from_clause_op(tree, query, grouping.inputs));
	foreach(cell, grouping_sets(tree, query))
		parts = lappend(parts, grouping_set_op(tree, &grouping, lfirst(cell)));

	above = query_above(query, union_all_op(tree, parts), outputs);
	above->hasWindowFuncs = query->hasWindowFuncs;
	above->windowClause = query->windowClause;
	query_add_condition(above, having);
	return above;
}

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
	(void) lower((Node *) query->targetList, &lowering);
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
		(List *) lower((Node *) query->targetList, &lowering));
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
