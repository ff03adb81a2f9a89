/*
 * sideways.c
 *		Has a query run its opaque operators for one key at a time.
 *
 * The planner computes all of a grouped subquery in order to join a few rows to
 * it.  But it does push a lateral or correlated condition all the way down.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "base/compat.h"
#include "delta/task.h"

static bool
is_opaque(const Tree *tree, const RangeTblEntry *entry)
{
	const Op *op = entry_op(tree, entry);

	return op && op->opaque;
}

static bool
uses_only(Node *operand, const Bitmapset *entries)
{
	List *vars = pull_vars_of_level(operand, 0);
	ListCell *cell;

	foreach(cell, vars)
		if (!bms_is_member(lfirst_node(Var, cell)->varno, entries))
			return false;
	return vars != NIL;
}

static bool
is_inner_operand(Node *operand, void *entries)
{
	return uses_only(operand, entries);
}

/* The equalities between a range table entry and the known ones. */
static List *
ties_to(const List *conditions, int index, const Bitmapset *known)
{
	List *ties = NIL;
	ListCell *cell;

	foreach(cell, conditions)
	{
		Node *inner;
		Node *outer;
		bool is_equality;

		if (split_comparison(lfirst(cell), is_inner_operand, bms_make_singleton(index), &inner,
							 &outer, &is_equality) &&
			is_equality && uses_only(outer, known))
			ties = lappend(ties, lfirst(cell));
	}
	return ties;
}

static bool
make_lateral(const Tree *tree, Query *query, int index, const List *ties)
{
	RangeTblEntry *entry = rt_fetch(index, query->rtable);
	Query *lateral;

	if (ties == NIL || !is_opaque(tree, entry))
		return false;
	lateral = query_of_entry(copyObject(entry));
	query_add_condition(lateral, push_down_except(ties, index));
	query_fence(lateral);
	*entry = *subquery_entry(lateral);
	entry->lateral = true;
	return true;
}

/* Given rows are the fewest; an ordinary input may be restricted from above. */
static int
starting_entry(const Tree *tree, const Query *query)
{
	int start = 1;

	for (int index = list_length(query->rtable); index > 0; index--)
	{
		const RangeTblEntry *entry = rt_fetch(index, query->rtable);

		if (entry_op(tree, entry) == NULL)
			return index;
		if (!is_opaque(tree, entry))
			start = index;
	}
	return start;
}

/* For a query whose FROM list is its range table. */
static bool
pass_through_join(const Tree *tree, Query *query)
{
	List *conditions = conjuncts_of(query->jointree->quals);
	Bitmapset *known = bms_make_singleton(starting_entry(tree, query));
	bool any = false;

	for (int index = 1; index <= list_length(query->rtable); index++)
	{
		List *ties = bms_is_member(index, known) ? NIL : ties_to(conditions, index, known);

		if (ties == NIL)
			continue;
		any |= make_lateral(tree, query, index, ties);
		known = bms_add_member(known, index);
		index = 0;
	}
	return any;
}

/* EXISTS (SELECT FROM the sublink's query WHERE test) */
static Node *
exists_where(const SubLink *sublink, Node *test, bool fenced)
{
	Query *query = copyObjectImpl(sublink->subselect);

	query_add_condition(
		query, replace_sublink_parameters(push_down_except(test, 0), query_outputs(query)));
	if (fenced)
		query_fence(query);
	return make_exists(query, false);
}

/* x NOT IN s: s is empty, or x is not null and neither it nor a null is in s. */
static Node *
not_in_by_key(const SubLink *sublink, bool fenced)
{
	const OpExpr *test = (OpExpr *) sublink->testexpr;
	Node *equal = exists_where(sublink, sublink->testexpr, fenced);
	Node *null = exists_where(sublink, make_null_test(lsecond(test->args), IS_NULL), true);
	Expr *known =
		make_orclause(list_make2(make_null_test(linitial(test->args), IS_NOT_NULL),
								 make_notclause((Expr *) exists_where(sublink, NULL, true))));

	return (Node *) make_andclause(
		list_make3(make_notclause((Expr *) equal), make_notclause((Expr *) null), known));
}

static bool
is_any_operand(Node *operand, void *unused)
{
	return true;
}

/* For one of the conditions of a WHERE clause.  Returns NULL to leave it. */
static Node *
pass_into_sublink(const Tree *tree, Node *condition)
{
	bool negated = is_notclause(condition);
	SubLink *sublink = negated ? (SubLink *) get_notclausearg(condition) : (SubLink *) condition;
	Query *query = IsA(sublink, SubLink) ? (Query *) sublink->subselect : NULL;
	bool opaque =
		query && list_length(query->rtable) == 1 && is_opaque(tree, linitial(query->rtable));
	Node *unused;
	bool is_equality;

	if (query == NULL || query->limitOffset)
		return NULL;
	if (sublink->subLinkType == EXISTS_SUBLINK && opaque)
	{
		query_fence(query);
		return condition;
	}

	/* An uncorrelated query has become a plain SELECT from its operator. */
	if (sublink->subLinkType != ANY_SUBLINK || refers_outside((Node *) query) ||
		checkExprHasSubLink(sublink->testexpr))
		return NULL;
	if (!negated)
		return opaque ? exists_where(sublink, sublink->testexpr, true) : NULL;
	return split_comparison(sublink->testexpr, is_any_operand, NULL, &unused, &unused, &is_equality)
			   ? not_in_by_key(sublink, opaque)
			   : NULL;
}

static bool
pass_into_sublinks(const Tree *tree, Query *query)
{
	List *conditions = conjuncts_of(query->jointree->quals);
	bool any = false;
	ListCell *cell;

	foreach(cell, conditions)
	{
		Node *replacement = pass_into_sublink(tree, lfirst(cell));

		any |= replacement != NULL;
		lfirst(cell) = replacement ? replacement : lfirst(cell);
	}
	query->jointree->quals = NULL;
	query_add_condition(query, conditions);
	return any;
}

/* Changes one level of a query in place.  Returns whether there was anything to do. */
bool
pass_keys_sideways(const Tree *tree, Query *query)
{
	const List *from = query->jointree->fromlist;
	const JoinExpr *join = from ? linitial(from) : NULL;
	bool any = query->hasSubLinks && pass_into_sublinks(tree, query);

	if (list_length(from) > 1 && list_length(from) == list_length(query->rtable))
		any |= pass_through_join(tree, query);
	else if (join && IsA(join, JoinExpr) && join->jointype == JOIN_LEFT &&
			 list_length(query->rtable) == 3 && !refers_outside((Node *) query))
		any |= make_lateral(tree, query, 2,
							ties_to(conjuncts_of(join->quals), 2, bms_make_singleton(1)));
	return any;
}
