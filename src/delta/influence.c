/*
 * influence.c
 *		Finds which rows a change under a subquery in an expression can affect.
 *
 * A correlated subquery is split into a *core*, which needs nothing from outside
 * and becomes an operator, and the rest.  Only rows that the rest's conditions
 * tie to a changed row of the core can be affected.  Leaving a condition out
 * merely finds more rows, so we keep to comparisons, which can be joined on.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "base/compat.h"
#include "delta/decompose.h"
#include "delta/stability.h"

typedef struct Finder
{
	Tree *tree;
	List *influences;
	List *filters; /* the conditions of the operator's own WHERE clause */
	int depth;	   /* of the query at hand below the operator's */

	/*
	 * That of the query around the one at hand, if any; its core's columns come last in the source.
	 */
	const Influence *outer;
	int outer_width;
} Finder;

static void follow_correlated(Finder *finder, Query *query);

static Influence *
add_influence(Finder *finder, Op *source)
{
	Influence *influence = palloc0(sizeof(Influence));

	influence->source = source;
	finder->influences = lappend(finder->influences, influence);
	return influence;
}

/* "key" is in terms of the source, and "operand" of the operator's input. */
static void
add_comparison(Influence *influence, const OpExpr *original, bool key_is_first, Node *key,
			   Node *operand)
{
	OpExpr *comparison = copyObjectImpl(original);
	Var *column = makeVar(2, (AttrNumber) (list_length(influence->keys) + 1), exprType(key),
						  exprTypmod(key), exprCollation(key), 0);

	comparison->args = key_is_first ? list_make2(column, operand) : list_make2(operand, column);
	influence->keys = lappend(influence->keys, key);
	influence->conditions = lappend(influence->conditions, comparison);
}

static bool
uses_only_level(Node *operand, int level, int depth)
{
	List *vars = pull_vars_of_level(operand, level);

	for (int other = 0; vars && other <= depth; other++)
		if (other != level && contain_vars_of_level(operand, other))
			return false;
	return vars != NIL;
}

static bool
is_own_operand(Node *operand, void *unused)
{
	return contain_vars_of_level(operand, 0) && !refers_outside(operand);
}

static void
add_correlations(Finder *finder, Influence *influence, const List *conditions, bool equalities)
{
	ListCell *cell;

	influence->by_equality = equalities;
	foreach(cell, conditions)
	{
		Node *inner;
		Node *outer;
		bool is_equality;

		if (!split_comparison(lfirst(cell), is_own_operand, NULL, &inner, &outer, &is_equality) ||
			is_equality != equalities || !uses_only_level(outer, finder->depth, finder->depth) ||
			needs_guard(outer, NULL))
			continue;
		outer = copyObject(outer);
		IncrementVarSublevelsUp(outer, -finder->depth, 0);
		add_comparison(influence, lfirst(cell), inner == linitial(lfirst_node(OpExpr, cell)->args),
					   copyObject(inner), outer);
	}
}

static bool
has_sublink_parameter(Node *node, void *unused)
{
	if (node && IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_SUBLINK;
	return expression_tree_walker(node, has_sublink_parameter, unused);
}

/*
 * Where a null result counts as false, IN depends on equal values alone.
 * Elsewhere a null on either side goes with every value on the other.
 */
static void
add_membership(Finder *finder, Influence *influence, const SubLink *sublink)
{
	bool is_filter = list_member_ptr(finder->filters, sublink);
	List *columns = item_of_op(influence->source)->columns;
	ListCell *cell;

	foreach(cell, conjuncts_of(sublink->testexpr))
	{
		Node *inner;
		Node *outer;
		bool is_equality;

		if (!split_comparison(lfirst(cell), has_sublink_parameter, NULL, &inner, &outer,
							  &is_equality) ||
			!is_equality || needs_guard(outer, NULL))
			continue;
		add_comparison(influence, lfirst(cell), false, replace_sublink_parameters(inner, columns),
					   copyObject(outer));
		influence->by_equality = true;
		if (is_filter)
			continue;
		influence->null_is_any_key = true;
		add_influence(finder, influence->source)->conditions =
			list_make1(make_null_test(copyObject(outer), IS_NULL));
		return;
	}
}

static bool
follow_sublinks(Node *node, Finder *finder)
{
	SubLink *sublink = (SubLink *) node;

	if (node == NULL || !IsA(node, SubLink))
		return expression_tree_walker(node, follow_sublinks, finder);

	/* An operator has no order to give to an array. */
	if (refers_outside(sublink->subselect) || sublink->subLinkType == ARRAY_SUBLINK)
		follow_correlated(finder, (Query *) sublink->subselect);
	else
	{
		Influence *influence =
			add_influence(finder, op_of_query(finder->tree, (Query *) sublink->subselect));

		sublink->subselect = (Node *) query_of_entry(op_entry(influence->source, READ_INHERITED));
		if (finder->depth == 0 && sublink->subLinkType == ANY_SUBLINK)
			add_membership(finder, influence, sublink);
	}
	return follow_sublinks(sublink->testexpr, finder);
}

static bool
has_correlated_outer_join(Node *node, void *unused)
{
	if (node && IsA(node, JoinExpr) && ((JoinExpr *) node)->jointype != JOIN_INNER)
		return refers_outside(node);
	return expression_tree_walker(node, has_correlated_outer_join, unused);
}

static bool
has_core(const Query *query)
{
	ListCell *cell;

	foreach(cell, query->rtable)
		if (refers_outside(entry_alone(lfirst(cell))))
			return false;
	return query->setOperations == NULL &&
		   !has_correlated_outer_join((Node *) query->jointree, NULL);
}

static Node *
refer_to_join(Node *node, const Finder *finder)
{
	Var *var = (Var *) node;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, refer_to_join, unconstify(Finder *, finder));
	if (var->varlevelsup == 0)
		return (Node *) makeVar(2, var->varattno, var->vartype, var->vartypmod, var->varcollid, 0);
	return (Node *) makeVar(
		1, (AttrNumber) (finder->outer->source->width - finder->outer_width + var->varattno),
		var->vartype, var->vartypmod, var->varcollid, 0);
}

/* A subquery that is tied only to the one around it reaches the rows that that one reaches. */
static void
tie_through_outer(Finder *finder, Influence *influence, const List *conditions)
{
	FromItem *outer = item_of_op(finder->outer->source);
	FromItem own = {influence->source,
					entry_columns(op_entry(influence->source, READ_INHERITED), 2)};
	List *ties = NIL;
	ListCell *cell;

	foreach(cell, conditions)
	{
		Node *inner;
		Node *operand;
		bool is_equality;

		if (split_comparison(lfirst(cell), is_own_operand, NULL, &inner, &operand, &is_equality) &&
			is_equality && uses_only_level(operand, 1, finder->depth) &&
			!needs_guard(lfirst(cell), NULL) && !contain_aggs_of_level(lfirst(cell), 1))
			ties = lappend(ties, refer_to_join(lfirst(cell), finder));
	}
	if (ties == NIL)
		return;
	*influence = *finder->outer;
	influence->source = select_op(finder->tree, list_make2(outer, &own), ties,
								  list_concat_copy(outer->columns, own.columns));
}

/* Leaves the query reading its core. */
static Influence *
split_off_core(Finder *finder, Query *query)
{
	List *items = NIL;
	List *conditions = NIL;
	List *own = NIL;
	List *correlated = NIL;
	FromItem core;
	Influence *influence;
	ListCell *cell;

	gather_items(finder->tree, query, (Node *) query->jointree, &items, &conditions);
	foreach(cell, conditions)
	{
		if (refers_outside(lfirst(cell)))
			correlated = lappend(correlated, lfirst(cell));
		else
			own = lappend(own, lfirst(cell));
	}
	query->rtable = NIL;
	query->jointree = makeFromExpr(NIL, NULL);
	query_add_condition(query, correlated);
	core.columns = distinct_columns(query);
	core.op = select_op(finder->tree, items, own, core.columns);
	refer_to_items(query, list_make1(&core));
	(void) query_add_input(query, op_entry(core.op, READ_INHERITED));

	influence = add_influence(finder, core.op);
	add_correlations(finder, influence, conjuncts_of(query->jointree->quals), true);
	if (influence->keys == NIL && finder->outer && finder->outer->keys)
		tie_through_outer(finder, influence, conjuncts_of(query->jointree->quals));
	if (influence->keys == NIL)
		add_correlations(finder, influence, conjuncts_of(query->jointree->quals), false);
	return influence;
}

/* Without a core, any change to what the query reads may affect any row. */
static void
follow_entries(Finder *finder, Query *query)
{
	ListCell *cell;

	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->subquery && refers_outside((Node *) entry->subquery))
			follow_correlated(finder, entry->subquery);
		else if (entry->subquery || entry_op(finder->tree, entry))
			(void) add_influence(finder, op_of_entry(finder->tree, entry));
	}
}

static void
follow_correlated(Finder *finder, Query *query)
{
	Finder inside = *finder;

	check_stack_depth();
	inside.depth++;
	if (has_core(query))
	{
		inside.outer = split_off_core(&inside, query);
		inside.outer_width = entry_op(finder->tree, linitial(query->rtable))->width;
	}
	else
	{
		inside.outer = NULL;
		follow_entries(&inside, query);
	}
	(void) query_tree_walker(query, follow_sublinks, &inside, QTW_IGNORE_RANGE_TABLE);
	finder->influences = inside.influences;
}

/* For the query of an OP_SUBLINKS, whose subqueries come to read operators. */
List *
find_influences(Tree *tree, Query *query)
{
	Finder finder = {.tree = tree, .filters = conjuncts_of(query->jointree->quals)};

	(void) query_tree_walker(query, follow_sublinks, &finder, QTW_IGNORE_RANGE_TABLE);
	if (list_length(query->rtable) > 1 && rt_fetch(2, query->rtable)->subquery)
		follow_correlated(&finder, rt_fetch(2, query->rtable)->subquery);
	return finder.influences;
}
