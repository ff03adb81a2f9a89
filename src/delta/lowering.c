/*
 * lowering.c
 *		Moves a query's keys, arguments and calls into operators below it.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"

#include "delta/decompose.h"

/* The column of the lower operator that has this value, which is added if it is new. */
Var *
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

Node *
lower_expression(Node *node, Lowering *lowering)
{
	Var *column;

	if (node && IsA(node, Query))
	{
		lowering->depth++;
		node = (Node *) query_tree_mutator((Query *) node, lower_expression, lowering, 0);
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
		return expression_tree_mutator(node, lower_expression, lowering);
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
List *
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

Expr *
lower_filter(Expr *filter, List **columns)
{
	return filter ? (Expr *) column_for(columns, (Node *) filter) : NULL;
}

/* The rest of the query, over an operator that has done the clauses so far. */
Query *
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
