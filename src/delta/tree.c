/*
 * tree.c
 *		Takes a query apart, from its last clause to its first.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "parser/parsetree.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "delta/decompose.h"
#include "delta/totals.h"

/* Keeps the first obstacle; NULL is none. */
void
tree_obstruct(Tree *tree, const char *obstacle)
{
	if (tree->obstacle == NULL)
		tree->obstacle = obstacle;
}

static void
add_below(Op *op, const Op *lower)
{
	op->below = bms_add_member(bms_add_members(op->below, lower->below), lower->id);
	if (lower != op->equivalent)
		op->size = Min(op->size + lower->size, PG_INT32_MAX);
}

static void
derive_properties(Op *op)
{
	ListCell *cell;

	op->size = 1;
	op->separable = op->kind == OP_TABLE || op->kind == OP_CONSTANT || op->kind == OP_SELECT ||
					op->kind == OP_UNION_ALL;
	op->opaque |= op->kind == OP_GROUPED || op->kind == OP_UNION_ALL || op->barrier ||
				  op->query->hasTargetSRFs;
	foreach(cell, op->inputs)
	{
		Op *input = lfirst(cell);

		op->separable &= input->separable;
		op->opaque |= input->opaque;
		add_below(op, input);
	}
	foreach(cell, op->influences)
		add_below(op, ((Influence *) lfirst(cell))->source);
	if (op->equivalent)
		add_below(op, op->equivalent);
	find_unique_columns(op);
}

/* Completes an operator, unless the tree has an equal one, which it then returns. */
Op *
tree_add(Tree *tree, Op op)
{
	List *outputs = query_outputs(op.query);
	ListCell *cell;

	foreach(cell, tree->ops)
	{
		Op *other = lfirst(cell);

		if (other->kind == op.kind && other->barrier == op.barrier && equal(other->query, op.query))
			return other;
	}
	op.id = list_length(tree->ops);
	op.width = list_length(outputs);
	if (op.width >= MaxHeapAttributeNumber)
		tree_obstruct(tree, psprintf("%d columns in one place", op.width));
	op.desc = weighted_desc(outputs, true);
	op.key_desc = weighted_desc(list_truncate(outputs, op.nkeys), true);
	derive_properties(&op);
	if (Max(op.id, op.size) > MAX_QUERY_PARTS)
		tree_obstruct(tree, psprintf("more than %d parts", MAX_QUERY_PARTS));
	tree->ops = lappend(tree->ops, memcpy(palloc(sizeof(Op)), &op, sizeof(Op)));
	return llast(tree->ops);
}

/* The inputs have the same types. */
static Query *
set_operation_query(SetOperation kind, bool all, const List *inputs)
{
	Query *query = query_create();
	SetOperationStmt operation = {.type = T_SetOperationStmt, .op = kind, .all = all};
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, inputs)
		columns =
			list_concat(columns, query_add_input(query, op_entry(lfirst(cell), READ_INHERITED)));
	foreach(cell, list_truncate(columns, ((Op *) linitial(inputs))->width))
	{
		Var *column = lfirst(cell);

		operation.colTypes = lappend_oid(operation.colTypes, column->vartype);
		operation.colTypmods = lappend_int(operation.colTypmods, column->vartypmod);
		operation.colCollations = lappend_oid(operation.colCollations, column->varcollid);
		if (kind != SETOP_UNION)
			operation.groupClauses = lappend(operation.groupClauses,
											 makeSortGroupClauseForSetOp(column->vartype, false));
		(void) query_add_output(query, column);
	}
	query->setOperations = linitial(query->jointree->fromlist);
	for_each_from(cell, query->jointree->fromlist, 1)
	{
		operation.larg = query->setOperations;
		operation.rarg = lfirst(cell);
		query->setOperations = memcpy(palloc(sizeof(operation)), &operation, sizeof(operation));
	}
	query->jointree->fromlist = NIL;
	return query;
}

Op *
union_all_op(Tree *tree, const List *inputs)
{
	if (list_length(inputs) == 1)
		return linitial(inputs);
	return tree_add(tree, (Op){.kind = OP_UNION_ALL,
							   .query = set_operation_query(SETOP_UNION, true, inputs),
							   .inputs = list_copy(inputs)});
}

static Op *
coerced_op(Tree *tree, Op *input, const SetOperationStmt *operation)
{
	FromItem *item = item_of_op(input);
	List *outputs = NIL;

	for (int i = 0; i < input->width; i++)
	{
		Oid type = list_nth_oid(operation->colTypes, i);
		Node *value = coerce_to_common_type(NULL, list_nth(item->columns, i), type, "UNION");

		outputs =
			lappend(outputs, applyRelabelType(value, type, list_nth_int(operation->colTypmods, i),
											  list_nth_oid(operation->colCollations, i),
											  COERCE_IMPLICIT_CAST, -1, false));
	}
	return select_op(tree, list_make1(item), NIL, outputs);
}

static Op *
set_operation_op(Tree *tree, Query *query, Node *node)
{
	SetOperationStmt *operation = (SetOperationStmt *) node;
	List *inputs;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return op_of_entry(tree, rt_fetch(((RangeTblRef *) node)->rtindex, query->rtable));
	inputs =
		list_make1(coerced_op(tree, set_operation_op(tree, query, operation->larg), operation));
	inputs = lappend(inputs,
					 coerced_op(tree, set_operation_op(tree, query, operation->rarg), operation));
	if (operation->op != SETOP_UNION)
		return grouped_op(tree, set_operation_query(operation->op, operation->all, inputs), inputs,
						  list_length(operation->colTypes));
	return operation->all ? union_all_op(tree, inputs)
						  : distinct_op(tree, union_all_op(tree, inputs));
}

/* For a simplified query that refers to nothing outside.  Its ORDER BY means nothing. */
Op *
op_of_query(Tree *tree, Query *query)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (query->setOperations)
		return set_operation_op(tree, query, query->setOperations);
	if (query->hasAggs || query->groupClause || query->groupingSets || query->havingQual)
		query = lower_grouping(tree, query);
	if (query->hasWindowFuncs)
		query = lower_windows(tree, query);
	if (query->hasDistinctOn)
		return distinct_on_op(tree, query);
	if (query->distinctClause)
		return distinct_op(tree, from_clause_op(tree, query, query_outputs(query)));
	return from_clause_op(tree, query, query_outputs(query));
}

/* The entry comes to stand for the operator. */
Op *
op_of_entry(Tree *tree, RangeTblEntry *entry)
{
	Op *op = entry_op(tree, entry);

	entry->lateral = false;
	if (op == NULL)
		op = entry->subquery ? op_of_query(tree, entry->subquery)
							 : tree_add(tree, (Op){.kind = OP_CONSTANT,
												   .query = query_of_entry(copyObject(entry))});
	if (entry->security_barrier)
		op = tree_add(tree, (Op){.kind = OP_SELECT,
								 .query = query_of_entry(op_entry(op, READ_INHERITED)),
								 .inputs = list_make1(op),
								 .barrier = true});
	*entry = *op_entry(op, READ_INHERITED);
	return op;
}

/* As much of the user's ORDER BY as is on outputs.  We have wrapped the query in a SELECT. */
static List *
output_order(const Query *wrapper)
{
	const Query *query = llast_node(RangeTblEntry, wrapper->rtable)->subquery;
	List *order = NIL;
	ListCell *cell;
	ListCell *output;

	foreach(cell, query ? query->sortClause : NIL)
	{
		SortGroupClause *clause = copyObject(lfirst_node(SortGroupClause, cell));
		AttrNumber column = get_sortgroupclause_tle(clause, query->targetList)->resno;

		clause->tleSortGroupRef = 0;
		foreach(output, query_outputs(wrapper))
			if (IsA(lfirst(output), Var) && lfirst_node(Var, output)->varattno == column)
				clause->tleSortGroupRef = foreach_current_index(output) + 1;
		if (clause->tleSortGroupRef == 0)
			break;
		order = lappend(order, clause);
	}
	return order;
}

/* Everything is allocated in the current memory context, later plans too. */
Tree *
tree_of_query(const Query *rewritten)
{
	Tree *tree = palloc0(sizeof(Tree));
	Query *query = copyObjectImpl(rewritten);
	ListCell *cell;

	tree->context = CurrentMemoryContext;
	tree->order = output_order(query);
	simplify_query(tree, query);
	if (tree->obstacle)
		return tree;
	tree->root = op_of_query(tree, query);
	find_root_keys(tree);
	foreach(cell, tree->ops)
	{
		Op *op = lfirst(cell);

		op->totals = totals_of_op(op);
		tree->has_totals |= op->totals != NULL;
		tree->recomputes |=
			op->kind == OP_SUBLINKS ||
			(op->kind == OP_GROUPED && (op->totals == NULL || op->totals->has_extremes));
	}
	break_ties(tree);
	tree->plan_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl plans", ALLOCSET_START_SMALL_SIZES);
	return tree;
}
