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
#include "utils/fmgroids.h"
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

/* Window functions that count rows and ignore the frame. */
static const char *const positional[] = {"lag", "lead", "ntile", "row_number", NULL};

typedef struct TieBreaker
{
	Tree *tree;
	Query *query;
} TieBreaker;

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

static void
order_aggregate(Tree *tree, Aggref *call)
{
	List *arguments = get_tlist_exprs(call->args, false);

	if (call->aggkind == AGGKIND_NORMAL && call->aggdistinct == NIL && arguments &&
		!ignores_order(call->aggfnoid, call->aggtype) &&
		call->aggfnoid != catalog_function("any_value"))
		call->aggorder = lappend(call->aggorder, sort_by_values(tree, &call->args, arguments));
}

/* What the query's rows are made of before windows and DISTINCT see them. */
static List *
input_values(Query *query)
{
	if (query->hasAggs || query->groupClause)
		return get_sortgrouplist_exprs(query->groupClause, query->targetList);
	return distinct_columns(query->targetList);
}

/* The call gets a window of its own, in which no two rows are peers, if that means the same. */
static void
order_window(Tree *tree, Query *query, WindowFunc *call)
{
	const int whole = FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_END_UNBOUNDED_FOLLOWING;
	WindowClause *window = NULL;
	bool by_position = is_builtin_among(call->winfnoid, positional);
	Index last = 0;
	ListCell *cell;

	foreach(cell, query->windowClause)
	{
		if (lfirst_node(WindowClause, cell)->winref == call->winref)
			window = copyObject(lfirst_node(WindowClause, cell));
		last = Max(last, lfirst_node(WindowClause, cell)->winref);
	}
	Assert(window != NULL);
	if (ignores_order(call->winfnoid, call->wintype) &&
		!(call->winagg && (window->frameOptions & FRAMEOPTION_ROWS)))
		return;
	if (by_position ||
		(call->winfnoid == F_FIRST_VALUE && !(window->frameOptions & FRAMEOPTION_NONDEFAULT)))
		window->frameOptions = FRAMEOPTION_DEFAULTS;
	else if (window->orderClause == NIL && !(window->frameOptions & FRAMEOPTION_ROWS) &&
			 !(window->frameOptions & FRAMEOPTION_EXCLUSION))
		window->frameOptions =
			FRAMEOPTION_NONDEFAULT | FRAMEOPTION_ROWS | FRAMEOPTION_BETWEEN | whole;
	else if ((!(window->frameOptions & FRAMEOPTION_ROWS) &&
			  (window->frameOptions & whole) != whole) ||
			 (window->frameOptions & (FRAMEOPTION_EXCLUDE_GROUP | FRAMEOPTION_EXCLUDE_TIES)))
		tree_obstruct(tree, psprintf("%s() over a frame of peers, whose order is left open, in a "
									 "subquery or without its PARTITION BY columns in the result",
									 get_func_name(call->winfnoid)));
	if (!(window->frameOptions & (FRAMEOPTION_START_OFFSET | FRAMEOPTION_END_OFFSET)))
		window->startOffset = window->endOffset = NULL;
	window->orderClause =
		lappend(window->orderClause, sort_by_values(tree, &query->targetList, input_values(query)));
	window->name = window->refname = NULL;
	window->winref = call->winref = last + 1;
	query->windowClause = lappend(query->windowClause, window);
}

static void
order_rows(Tree *tree, Query *query)
{
	/* DISTINCT ON sorts by its expressions first, whatever ORDER BY says of them. */
	if (list_length(query->sortClause) < list_length(query->distinctClause))
		query->sortClause = copyObject(query->distinctClause);
	query->sortClause =
		lappend(query->sortClause, sort_by_values(tree, &query->targetList, query_outputs(query)));
}

static bool
visit(Node *node, TieBreaker *breaker)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		Query *query = (Query *) node;

		(void) query_tree_walker(query, visit, &(TieBreaker){breaker->tree, query}, 0);
		if (query->hasDistinctOn)
			order_rows(breaker->tree, query);
		return false;
	}
	(void) expression_tree_walker(node, visit, breaker);
	if (IsA(node, Aggref))
		order_aggregate(breaker->tree, (Aggref *) node);
	else if (IsA(node, WindowFunc))
		order_window(breaker->tree, breaker->query, (WindowFunc *) node);
	else if (IsA(node, SubLink) && ((SubLink *) node)->subLinkType == ARRAY_SUBLINK)
	{
		Query *subquery = (Query *) ((SubLink *) node)->subselect;

		if (subquery->setOperations && subquery->sortClause == NIL)
			tree_obstruct(breaker->tree, "ARRAY() of a set operation without ORDER BY");
		else if (subquery->distinctClause && !subquery->hasDistinctOn)
			subquery->sortClause = copyObject(subquery->distinctClause);
		else if (!subquery->setOperations && !subquery->hasDistinctOn)
			order_rows(breaker->tree, subquery);
	}
	return false;
}

void
break_ties(Tree *tree)
{
	ListCell *cell;

	foreach(cell, tree->ops)
		if (lfirst(cell) != tree->sliced)
			(void) visit((Node *) ((Op *) lfirst(cell))->query, &(TieBreaker){tree, NULL});
}
