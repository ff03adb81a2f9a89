/*
 * obstacles.c
 *		What in a query's clauses keeps its changes from being followed.
 *
 * Each function returns words to follow "the query has", or NULL.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"

#include "delta/decompose.h"

#define RELIES_ON_ORDER "a part that relies on a subquery's ORDER BY instead of its own"

const char *
entry_obstacle(const RangeTblEntry *entry)
{
	if (entry->tablesample)
		return "TABLESAMPLE";
	if (entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_PARTITIONED_TABLE)
		return entry->inh ? NULL : "ONLY on a partitioned table";
	if (entry->rtekind == RTE_RELATION && entry->inh &&
		find_inheritance_children(entry->relid, NoLock) != NIL)
		return "a table with inheritance children";
	if (checkExprHasSubLink(
			(Node *) list_make3(entry->functions, entry->values_lists, entry->tablefunc)))
		return "a subquery inside VALUES or a function in FROM";
	return NULL;
}

static bool
has_call_that_follows_order(Node *node, const Query *query)
{
	if (node && IsA(node, Aggref))
		return aggregate_follows_order((Aggref *) node);
	if (node && IsA(node, WindowFunc) &&
		window_call_follows_order((WindowFunc *) node, query->windowClause) &&
		list_nth_node(WindowClause, query->windowClause, (int) ((WindowFunc *) node)->winref - 1)
				->orderClause == NIL)
		return true;
	return expression_tree_walker(node, has_call_that_follows_order, unconstify(Query *, query));
}

static bool
reads_sorted_subquery(const Query *query)
{
	ListCell *cell;

	check_stack_depth();
	foreach(cell, query->rtable)
	{
		const Query *subquery = lfirst_node(RangeTblEntry, cell)->subquery;

		if (subquery &&
			(subquery->sortClause || (!subquery->hasAggs && reads_sorted_subquery(subquery))))
			return true;
	}
	return false;
}

static bool
follows_order(const Query *query)
{
	return (query->hasDistinctOn &&
			list_length(query->sortClause) <= list_length(query->distinctClause)) ||
		   has_call_that_follows_order((Node *) list_make2(query->targetList, query->havingQual),
									   query);
}

const char *
clause_obstacle(const Query *query)
{
	ListCell *cell;

	if (query->limitCount || query->limitOffset)
		return "LIMIT or OFFSET";
	if (query->rowMarks)
		return "a locking clause";
	if (checkExprHasSubLink((Node *) query->windowClause))
		return "a subquery in a window frame";
	foreach(cell, query->targetList)
		if (lfirst_node(TargetEntry, cell)->resjunk && expression_returns_set(lfirst(cell)))
			return "a set-returning function outside its select list";
	if (query->hasDistinctOn && query->hasTargetSRFs)
		return "DISTINCT ON beside a set-returning function";
	if (follows_order(query) && reads_sorted_subquery(query))
		return RELIES_ON_ORDER;
	return NULL;
}

const char *
sublink_obstacle(const SubLink *sublink)
{
	const Query *query = (Query *) sublink->subselect;

	return sublink->subLinkType == ARRAY_SUBLINK && query->sortClause == NIL &&
				   reads_sorted_subquery(query)
			   ? RELIES_ON_ORDER
			   : NULL;
}
