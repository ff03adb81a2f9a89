/*
 * ties.c
 *		Makes operators give the same rows whatever order their input comes in.
 *
 * To take a row out of a view, we must be able to compute it again, to the last
 * bit of a float sum and the choice among equal rows.  So wherever SQL leaves the
 * order open, we sort by the rows' bytes.  A sliced operator needs none of this.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_clause.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "delta/decompose.h"

static const char *const orderless[] = {"bit_and",	 "bit_or",
										"bit_xor",	 "bool_and",
										"bool_or",	 "count",
										"cume_dist", "dense_rank",
										"every",	 "max",
										"min",		 "percent_rank",
										"range_agg", "range_intersect_agg",
										"rank",		 "regr_count",
										NULL};

static const char *const orderless_if_exact[] = {
	"avg", "stddev", "stddev_pop", "stddev_samp", "sum", "var_pop", "var_samp", "variance", NULL};

static bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

static bool
is_builtin_among(Oid function, const char *const *names)
{
	return function < FirstGenbkiObjectId && find_keyword(get_func_name(function), names) >= 0;
}

static bool
ignores_order(Oid function, Oid type)
{
	return is_builtin_among(function, orderless) ||
		   (is_builtin_among(function, orderless_if_exact) && !is_float(type));
}

/* Whether its input's order shows in more than rounding. */
bool
aggregate_follows_order(const Aggref *aggregate)
{
	return aggregate->aggkind == AGGKIND_NORMAL && aggregate->aggorder == NIL &&
		   aggregate->aggdistinct == NIL && !is_float(aggregate->aggtype) &&
		   !ignores_order(aggregate->aggfnoid, aggregate->aggtype);
}

static Oid
record_operator(char *name)
{
	return OpernameGetOprid(list_make2(makeString("pg_catalog"), makeString(name)), RECORDOID,
							RECORDOID);
}

/* Adds a hidden target, and returns a clause that sorts by all the values. */
static SortGroupClause *
sort_by_values(Tree *tree, List **targets, List *values)
{
	TargetEntry *target =
		makeTargetEntry(NULL, (AttrNumber) (list_length(*targets) + 1), NULL, true);
	SortGroupClause *clause = makeNode(SortGroupClause);

	if (list_length(values) == 1 && is_float(exprType(linitial(values))))
	{
		target->expr = copyObjectImpl(linitial(values));
		clause = makeSortGroupClauseForSetOp(exprType(linitial(values)), false);
	}
	else
	{
		RowExpr *row = makeNode(RowExpr);

		row->args = copyObject(values);
		row->row_typeid = RECORDOID;
		row->location = -1;
		for (int i = 0; i < list_length(values); i++)
			row->colnames = lappend(row->colnames, makeString(psprintf("f%d", i)));
		target->expr = (Expr *) row;
		clause->eqop = record_operator("*=");
		clause->sortop = record_operator("*<");
	}
	*targets = lappend(*targets, target);
	clause->tleSortGroupRef = assignSortGroupRef(target, *targets);
	tree->breaks_ties = true;
	return clause;
}

/* They decide nothing, and one of type unknown cannot be compared. */
static List *
without_constants(List *values)
{
	ListCell *cell;

	foreach(cell, values)
		if (IsA(lfirst(cell), Const))
			values = foreach_delete_current(values, cell);
	return values;
}

static void
order_aggregate(Tree *tree, Aggref *call)
{
	List *arguments = without_constants(get_tlist_exprs(call->args, false));

	if (call->aggkind == AGGKIND_NORMAL && call->aggdistinct == NIL && arguments &&
		!ignores_order(call->aggfnoid, call->aggtype) &&
		call->aggfnoid != catalog_function("any_value"))
		call->aggorder = lappend(call->aggorder, sort_by_values(tree, &call->args, arguments));
}

bool
window_call_follows_order(const WindowFunc *call, const List *windows)
{
	const WindowClause *window = list_nth(windows, (int) call->winref - 1);

	return !ignores_order(call->winfnoid, call->wintype) ||
		   (call->winagg && (window->frameOptions & FRAMEOPTION_ROWS));
}

/*
 * Sorting by more would change which rows are peers.  So the window moves to a query of
 * its own, whose input is sorted so already that the planner leaves it alone.
 */
static void
order_window(Tree *tree, Query *query, const WindowClause *window)
{
	Query *sorted = sortable_query_of_entry(linitial(query->rtable));
	Query *windowed;
	ListCell *cell;

	sorted->sortClause = list_concat_copy(window->partitionClause, window->orderClause);
	sorted->sortClause = lappend(copyObject(sorted->sortClause),
								 sort_by_values(tree, &sorted->targetList, query_outputs(sorted)));
	windowed = sortable_query_of_entry(subquery_entry(sorted));
	windowed->hasWindowFuncs = true;
	windowed->windowClause = copyObject(query->windowClause);
	foreach(cell, query->targetList)
	{
		TargetEntry *output = lfirst(cell);

		if (IsA(output->expr, WindowFunc) &&
			((WindowFunc *) output->expr)->winref == window->winref)
			output->expr =
				(Expr *) makeVarFromTargetEntry(1, query_add_output(windowed, output->expr));
	}
	linitial(query->rtable) = subquery_entry(windowed);
}

/* For the query of an operator, whose outputs are its input's columns and then calls. */
static void
order_windows(Tree *tree, Query *query)
{
	ListCell *cell;

	foreach(cell, query->targetList)
	{
		const WindowFunc *call = (WindowFunc *) lfirst_node(TargetEntry, cell)->expr;

		if (IsA(call, WindowFunc) && window_call_follows_order(call, query->windowClause))
			order_window(tree, query, list_nth(query->windowClause, (int) call->winref - 1));
	}
}

static void
order_rows(Tree *tree, Query *query)
{
	/* DISTINCT ON sorts by its expressions first, whatever ORDER BY says of them. */
	if (list_length(query->sortClause) < list_length(query->distinctClause))
		query->sortClause = copyObject(query->distinctClause);
	query->sortClause =
		lappend(query->sortClause,
				sort_by_values(tree, &query->targetList, without_constants(query_outputs(query))));
}

static void
order_array(Tree *tree, Query *query)
{
	if (query->setOperations && query->sortClause == NIL)
		tree_obstruct(tree, "ARRAY() of a set operation without ORDER BY");
	else if (query->distinctClause && !query->hasDistinctOn)
		query->sortClause = copyObject(query->distinctClause);
	else if (!query->setOperations && !query->hasDistinctOn)
		order_rows(tree, query);
}

/* Otherwise its order follows from the row around it, as that of unnest() does. */
static bool
reads_table(Node *node, Tree *tree)
{
	const Op *op = node && IsA(node, RangeTblEntry) ? entry_op(tree, (RangeTblEntry *) node) : NULL;
	ListCell *cell;

	foreach(cell, op ? tree->tables : NIL)
		if (op == lfirst(cell) || bms_is_member(((Op *) lfirst(cell))->id, op->below))
			return true;
	if (node && IsA(node, Query))
		return range_table_walker(((Query *) node)->rtable, reads_table, tree,
								  QTW_EXAMINE_RTES_BEFORE);
	return false;
}

typedef struct Visit
{
	Tree *tree;
	const List *windows;
	bool is_unordered;
} Visit;

static bool
visit_node(Node *node, Visit *visit)
{
	if (node && IsA(node, Query))
	{
		Query *query = (Query *) node;
		Visit inside = {visit->tree, query->windowClause, reads_table(node, visit->tree)};

		(void) query_tree_walker(query, visit_node, &inside, 0);
		if (query->hasDistinctOn && inside.is_unordered)
			order_rows(visit->tree, query);
		return false;
	}
	if (node == NULL)
		return false;
	(void) expression_tree_walker(node, visit_node, visit);
	if (IsA(node, Aggref) && visit->is_unordered)
		order_aggregate(visit->tree, (Aggref *) node);
	else if (IsA(node, SubLink) && ((SubLink *) node)->subLinkType == ARRAY_SUBLINK &&
			 reads_table(((SubLink *) node)->subselect, visit->tree))
		order_array(visit->tree, (Query *) ((SubLink *) node)->subselect);
	else if (IsA(node, WindowFunc) && visit->is_unordered &&
			 window_call_follows_order((WindowFunc *) node, visit->windows))
		tree_obstruct(visit->tree, psprintf("the window function %s() in a correlated subquery",
											get_func_name(((WindowFunc *) node)->winfnoid)));
	return false;
}

void
break_ties(Tree *tree)
{
	ListCell *cell;

	foreach(cell, tree->ops)
	{
		Op *op = lfirst(cell);

		if (op != tree->sliced && op->query->hasWindowFuncs)
			order_windows(tree, op->query);
		else if (op != tree->sliced)
			(void) visit_node((Node *) op->query, &(Visit){tree, NIL});
	}
}
