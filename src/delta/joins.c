/*
 * joins.c
 *		Makes operators of a query's FROM and WHERE clauses.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"

#include "base/compat.h"
#include "delta/decompose.h"

static FromItem *
make_item(Op *op, List *columns)
{
	FromItem *item = palloc(sizeof(FromItem));

	*item = (FromItem){op, columns};
	return item;
}

/* As the only range table entry. */
FromItem *
item_of_op(Op *op)
{
	return make_item(op, entry_columns(op_entry(op, READ_INHERITED), 1));
}

static int
column_position(const List *columns, const Var *var)
{
	ListCell *cell;

	foreach(cell, columns)
		if (IsA(lfirst(cell), Var) && lfirst_node(Var, cell)->varno == var->varno &&
			lfirst_node(Var, cell)->varattno == var->varattno)
			return foreach_current_index(cell);
	return -1;
}

/* A Var for each column of its own query that an expression uses, also in subqueries. */
List *
distinct_columns(void *expression)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, pull_vars_of_level(expression, 0))
	{
		Var *var = lfirst(cell);

		if (column_position(columns, var) < 0)
			columns = lappend(columns, makeVar(var->varno, var->varattno, var->vartype,
											   var->vartypmod, var->varcollid, 0));
	}
	return columns;
}

/* Changes the expression in place, for a query whose range table is the items. */
void
refer_to_items(void *expression, const List *items)
{
	ListCell *cell;

	foreach(cell, pull_vars_of_level(expression, 0))
	{
		Var *var = lfirst(cell);
		int item = 0;
		int column;

		while ((column = column_position(((FromItem *) list_nth(items, item))->columns, var)) < 0)
			item++;
		var->varno = var->varnosyn = item + 1;
		var->varattno = var->varattnosyn = (AttrNumber) (column + 1);
		set_nulling_join(var, 0);
	}
}

static Op
op_over_items(OpKind kind, const List *items, const List *conditions, const List *outputs)
{
	Op op = {.kind = kind, .query = query_create()};
	ListCell *cell;

	query_add_condition(op.query, unconstify(List *, conditions));
	query_add_outputs(op.query, outputs);
	refer_to_items(op.query, items);
	foreach(cell, items)
	{
		op.inputs = lappend(op.inputs, ((FromItem *) lfirst(cell))->op);
		(void) query_add_input(op.query, op_entry(llast(op.inputs), READ_INHERITED));
	}
	return op;
}

static Op *
plain_select_op(Tree *tree, const List *items, const List *conditions, const List *outputs)
{
	Op op = op_over_items(OP_SELECT, items, conditions, outputs);

	if (list_length(items) == 1 && conditions == NIL &&
		equal(query_outputs(op.query), entry_columns(linitial(op.query->rtable), 1)))
		return linitial(op.inputs);
	return tree_add(tree, op);
}

/* The changes of such a join come with rows that never were, until they are netted. */
static bool
joins_inseparables(const List *items)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, items)
		count += !((FromItem *) lfirst(cell))->op->separable;
	return count > 1;
}

/* SELECT outputs FROM items WHERE conditions */
Op *
select_op(Tree *tree, const List *items, const List *conditions, const List *outputs)
{
	List *plain = NIL;
	List *with_sublinks = NIL;
	bool has_sublinks =
		checkExprHasSubLink((Node *) list_make2((List *) conditions, (List *) outputs));
	List *columns;
	List *joined;
	ListCell *cell;
	Op op;

	if (!has_sublinks && !joins_inseparables(items))
		return plain_select_op(tree, items, conditions, outputs);
	foreach(cell, conditions)
	{
		if (checkExprHasSubLink(lfirst(cell)))
			with_sublinks = lappend(with_sublinks, lfirst(cell));
		else
			plain = lappend(plain, lfirst(cell));
	}
	columns = distinct_columns(list_make2(with_sublinks, (List *) outputs));
	joined = list_make1(make_item(plain_select_op(tree, items, plain, columns), columns));
	if (!has_sublinks)
		return plain_select_op(tree, joined, NIL, outputs);
	op = op_over_items(OP_SUBLINKS, joined, with_sublinks, outputs);
	op.influences = find_influences(tree, op.query);
	return tree_add(tree, op);
}

/* Those that the query uses anywhere. */
static List *
used_columns(Query *query, const List *items)
{
	List *used = distinct_columns(query);
	List *columns = NIL;
	ListCell *cell;
	ListCell *column;

	foreach(cell, items)
		foreach(column, ((FromItem *) lfirst(cell))->columns)
			if (IsA(lfirst(column), Var) && column_position(used, lfirst(column)) >= 0)
				columns = lappend(columns, lfirst(column));
	return columns;
}

static FromItem *
one_item(Tree *tree, Query *query, Node *from)
{
	List *items = NIL;
	List *conditions = NIL;
	List *columns;

	gather_items(tree, query, from, &items, &conditions);
	if (list_length(items) == 1 && conditions == NIL)
		return linitial(items);
	columns = used_columns(query, items);
	return make_item(select_op(tree, items, conditions, columns), columns);
}

/* The rows of one side of a join, range table entry "side", that meet none of the other. */
static Op *
unmatched_op(Tree *tree, const Op *join, int side)
{
	int other = 3 - side;
	Op *input = list_nth(join->inputs, side - 1);
	Query *partners = query_create();
	List *outputs = query_outputs(join->query);
	ListCell *cell;

	(void) query_add_input(partners, op_entry(list_nth(join->inputs, other - 1), READ_INHERITED));
	query_add_condition(partners, push_down_except(join->query->jointree->quals, other));
	foreach(cell, outputs)
		if (lfirst_node(Var, cell)->varno == other)
			lfirst(cell) = null_like(lfirst(cell));
	return select_op(
		tree, list_make1(make_item(input, entry_columns(op_entry(input, READ_INHERITED), side))),
		list_make1(make_exists(partners, true)), outputs);
}

/* Turns the query's inner join of two into an outer one. */
static void
make_join_outer(Query *query, JoinType type)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	JoinExpr *join = makeNode(JoinExpr);
	ListCell *cell;

	entry->rtekind = RTE_JOIN;
	entry->jointype = join->jointype = type;
	entry->eref = makeAlias("j", NIL);
	query->rtable = lappend(query->rtable, entry);
	join->larg = linitial(query->jointree->fromlist);
	join->rarg = lsecond(query->jointree->fromlist);
	join->quals = query->jointree->quals;
	join->rtindex = list_length(query->rtable);
	query->jointree = makeFromExpr(list_make1(join), NULL);
	foreach(cell, query_outputs(query))
		if (type == JOIN_FULL || lfirst_node(Var, cell)->varno == 2)
			set_nulling_join(lfirst(cell), join->rtindex);
}

static bool
is_lateral(const Query *query, const Node *from)
{
	return IsA(from, RangeTblRef) &&
		   distinct_columns(
			   entry_alone(rt_fetch(((const RangeTblRef *) from)->rtindex, query->rtable))) != NIL;
}

static bool
has_all(const List *columns, const List *wanted)
{
	ListCell *cell;

	foreach(cell, wanted)
		if (column_position(columns, lfirst(cell)) < 0)
			return false;
	return true;
}

/* Joins a lateral entry to the item that it uses; "left_join", if given, says how. */
static FromItem *
lateral_item(Tree *tree, Query *query, FromItem *input, int index, const JoinExpr *left_join)
{
	RangeTblEntry *entry = copyObject(rt_fetch(index, query->rtable));
	List *items = list_make2(input, make_item(NULL, entry_columns(entry, index)));
	List *columns = used_columns(query, items);
	Op op = {.kind = OP_SUBLINKS, .query = query_create(), .inputs = list_make1(input->op)};

	if (!has_all(input->columns, distinct_columns(entry_alone(entry))) ||
		(left_join && checkExprHasSubLink(left_join->quals)))
	{
		ListCell *cell;

		tree_obstruct(tree, "LATERAL across an outer join, or with a subquery in its ON clause");
		foreach(cell, columns)
			(void) query_add_output(op.query, null_like(lfirst(cell)));
		return make_item(tree_add(tree, (Op){.kind = OP_CONSTANT, .query = op.query}), columns);
	}
	(void) query_add_input(op.query, op_entry(input->op, READ_INHERITED));
	(void) query_add_input(op.query, entry);
	query_add_outputs(op.query, columns);
	query_add_condition(op.query, left_join ? left_join->quals : NULL);
	refer_to_items(op.query, items);
	if (left_join)
		make_join_outer(op.query, JOIN_LEFT);
	op.influences = find_influences(tree, op.query);
	return make_item(tree_add(tree, op), columns);
}

/* Takes from the lists the items that an entry uses, joined on the conditions among them. */
static FromItem *
take_items_used(Tree *tree, Query *query, RangeTblEntry *entry, List **items, List **conditions)
{
	List *used = distinct_columns(entry_alone(entry));
	List *taken = NIL;
	List *among = NIL;
	List *columns;
	ListCell *cell;
	ListCell *column;

	foreach(cell, *items)
		foreach(column, used)
			if (column_position(((FromItem *) lfirst(cell))->columns, lfirst(column)) >= 0)
				taken = list_append_unique_ptr(taken, lfirst(cell));
	columns = used_columns(query, taken);
	foreach(cell, *conditions)
		if (has_all(columns, distinct_columns(lfirst(cell))) && !refers_outside(lfirst(cell)))
			among = lappend(among, lfirst(cell));
	*items = list_difference_ptr(*items, taken);
	*conditions = list_difference_ptr(*conditions, among);
	return make_item(select_op(tree, taken, among, columns), columns);
}

/* An outer join is the inner join and the rows that it leaves out. */
static FromItem *
outer_join_item(Tree *tree, Query *query, const JoinExpr *join)
{
	bool swap = join->jointype == JOIN_RIGHT;
	List *sides = list_make1(one_item(tree, query, swap ? join->rarg : join->larg));
	List *conditions = conjuncts_of(join->quals);
	List *columns;
	List *parts;
	Op op;

	if (join->jointype == JOIN_LEFT && is_lateral(query, join->rarg))
		return lateral_item(tree, query, linitial(sides), ((RangeTblRef *) join->rarg)->rtindex,
							join);
	sides = lappend(sides, one_item(tree, query, swap ? join->larg : join->rarg));
	columns = used_columns(query, sides);
	op = op_over_items(OP_OUTER_JOIN, sides, conditions, columns);
	parts = list_make1(select_op(tree, sides, conditions, columns));
	parts = lappend(parts, unmatched_op(tree, &op, 1));
	if (join->jointype == JOIN_FULL)
		parts = lappend(parts, unmatched_op(tree, &op, 2));
	op.equivalent = union_all_op(tree, parts);

	/* So that the join itself reads its subqueries as those parts do. */
	op.influences = find_influences(tree, op.query);
	op.opaque = join->jointype == JOIN_FULL;
	make_join_outer(op.query, swap ? JOIN_LEFT : join->jointype);
	return make_item(tree_add(tree, op), columns);
}

/* Adds what a part of the query's join tree joins, and on which conditions. */
void
gather_items(Tree *tree, Query *query, Node *from, List **items, List **conditions)
{
	JoinExpr *join = (JoinExpr *) from;
	ListCell *cell;

	check_stack_depth();
	if (is_lateral(query, from))
	{
		int index = ((RangeTblRef *) from)->rtindex;
		FromItem *input =
			take_items_used(tree, query, rt_fetch(index, query->rtable), items, conditions);

		*items = lappend(*items, lateral_item(tree, query, input, index, NULL));
	}
	else if (IsA(from, RangeTblRef))
	{
		int index = ((RangeTblRef *) from)->rtindex;
		RangeTblEntry *entry = rt_fetch(index, query->rtable);
		Op *op = op_of_entry(tree, entry);

		*items = lappend(*items, make_item(op, entry_columns(entry, index)));
	}
	else if (IsA(from, FromExpr))
	{
		*conditions = list_concat(*conditions, conjuncts_of(((FromExpr *) from)->quals));
		foreach(cell, ((FromExpr *) from)->fromlist)
			gather_items(tree, query, lfirst(cell), items, conditions);
	}
	else if (join->jointype == JOIN_INNER)
		gather_items(tree, query,
					 (Node *) makeFromExpr(list_make2(join->larg, join->rarg), join->quals), items,
					 conditions);
	else
		*items = lappend(*items, outer_join_item(tree, query, join));
}

/* The outputs are expressions of the query's. */
Op *
from_clause_op(Tree *tree, Query *query, const List *outputs)
{
	List *items = NIL;
	List *conditions = NIL;

	gather_items(tree, query, (Node *) query->jointree, &items, &conditions);
	return select_op(tree, items, conditions, outputs);
}
