/*
 * unique.c
 *		Finds the columns that tell an operator's rows apart, and from them how a
 *		view's rows are best addressed.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "delta/decompose.h"

typedef struct InputColumn
{
	int input; /* both from 0 */
	int column;
} InputColumn;

/* NIL for a deferrable key too, since it lets two rows share a value for a while. */
List *
primary_key_columns(Oid relid)
{
	List *columns = NIL;
	Oid constraint;
	HeapTuple tuple;
	Form_pg_index index;

	if (get_primary_key_attnos(relid, false, &constraint) == NULL)
		return NIL;
	tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(get_constraint_index(constraint)));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for the index of constraint %u", constraint);
	index = (Form_pg_index) GETSTRUCT(tuple);
	for (int i = 0; index->indisvalid && !index->indisexclusion && i < index->indnkeyatts; i++)
		columns = lappend_int(columns, index->indkey.values[i]);
	ReleaseSysCache(tuple);
	return columns;
}

static void
find_table_key(Op *op)
{
	ListCell *cell;

	foreach(cell, primary_key_columns(op->relid))
	{
		int column = bms_member_index(op->columns, lfirst_int(cell));

		op->has_unique = op->unique_is_never_null = column >= 0;
		if (column < 0)
			return;
		op->unique = bms_add_member(op->unique, column);
	}
}

static bool
is_column(Node *node, void *argument)
{
	const InputColumn *wanted = argument;
	Var *var = (Var *) (IsA(node, RelabelType) ? (Node *) ((RelabelType *) node)->arg : node);

	return IsA(var, Var) && var->varno == wanted->input + 1 &&
		   var->varattno == wanted->column + 1 &&
		   (!IsA(node, RelabelType) || (var->vartype == VARCHAROID && exprType(node) == TEXTOID) ||
			getBaseType(var->vartype) == exprType(node));
}

/* The number of the output that is this column, or -1. */
static int
output_showing(const Op *op, InputColumn column)
{
	ListCell *cell;

	foreach(cell, query_outputs(op->query))
		if (IsA(lfirst(cell), Var) && is_column(lfirst(cell), &column))
			return foreach_current_index(cell);
	return -1;
}

static bool
is_fixed_by(const List *conditions, InputColumn column, const Bitmapset *known)
{
	ListCell *cell;
	ListCell *var;

	foreach(cell, conditions)
	{
		Node *inner;
		Node *outer;
		bool fixed;

		if (!split_comparison(lfirst(cell), is_column, &column, &inner, &outer, &fixed))
			continue;
		foreach(var, pull_vars_of_level(outer, 0))
			fixed &= bms_is_member(lfirst_node(Var, var)->varno - 1, known);
		if (fixed)
			return true;
	}
	return false;
}

/* Whether one row of each of these inputs goes with at most one row of every other. */
static bool
determine_all(const Op *op, const List *conditions, const Bitmapset *inputs)
{
	Bitmapset *known = bms_copy(inputs);

	for (int i = 0; i < list_length(op->inputs); i++)
	{
		const Op *input = list_nth(op->inputs, i);
		bool fixed = input->has_unique && !bms_is_member(i, known);

		for (int column = -1; fixed && (column = bms_next_member(input->unique, column)) >= 0;)
			fixed = is_fixed_by(conditions, (InputColumn){i, column}, known);
		if (!fixed)
			continue;
		known = bms_add_member(known, i);
		i = -1;
	}
	return bms_num_members(known) == list_length(op->inputs);
}

/* Adds the outputs that show the input's unique columns; false unless all are shown. */
static bool
show_unique(const Op *op, int number, Bitmapset **outputs)
{
	const Op *input = list_nth(op->inputs, number);

	for (int column = -1; (column = bms_next_member(input->unique, column)) >= 0;)
	{
		int output = output_showing(op, (InputColumn){number, column});

		if (output < 0)
			return false;
		*outputs = bms_add_member(*outputs, output);
	}
	return input->has_unique;
}

static void
find_join_key(Op *op, const List *conditions, int candidates)
{
	Bitmapset *inputs = NULL;

	for (int i = 0; i < candidates; i++)
		if (show_unique(op, i, &(Bitmapset *){NULL}))
			inputs = bms_add_member(inputs, i);
	op->has_unique = !op->query->hasTargetSRFs && determine_all(op, conditions, inputs);
	op->unique_is_never_null = true;
	for (int i = candidates - 1; op->has_unique && i >= 0; i--)
	{
		Bitmapset *fewer = bms_del_member(bms_copy(inputs), i);

		if (determine_all(op, conditions, fewer))
			inputs = fewer;
		else if (show_unique(op, i, &op->unique))
			op->unique_is_never_null &= ((Op *) list_nth(op->inputs, i))->unique_is_never_null;
	}
}

/* For an operator whose inputs have had their turn. */
void
find_unique_columns(Op *op)
{
	const Query *query = op->query;

	if (op->kind == OP_TABLE)
		find_table_key(op);
	else if (op->kind == OP_SELECT || (op->kind == OP_SUBLINKS && list_length(query->rtable) == 1))
		find_join_key(op, conjuncts_of(query->jointree->quals), list_length(op->inputs));
	else if (op->kind == OP_OUTER_JOIN)
	{
		const JoinExpr *join = linitial(query->jointree->fromlist);

		/* A left row is in the result whether or not it meets the conditions. */
		if (join->jointype == JOIN_LEFT && show_unique(op, 0, &op->unique))
			op->has_unique = determine_all(op, conjuncts_of(join->quals), bms_make_singleton(0));
		op->unique_is_never_null = ((Op *) linitial(op->inputs))->unique_is_never_null;
	}
	else if (op->kind == OP_GROUPED && !query->hasWindowFuncs && op->nkeys < INDEX_MAX_KEYS &&
			 !(query->setOperations && castNode(SetOperationStmt, query->setOperations)->all))
	{
		op->has_unique = true;
		op->unique = bms_add_range(NULL, 0, op->nkeys - 1);
	}
}

/* Finds the grouped operator that the root only filters and projects, with all keys shown. */
static Op *
find_sliced(Op *op, RowKey *slice, bool *is_one_row)
{
	Op *sliced;

	if (op->kind == OP_GROUPED)
	{
		for (slice->count = 0; slice->count < op->nkeys; slice->count++)
			slice->columns[slice->count] = slice->count;
		*is_one_row = op->has_unique;
		return op;
	}
	if (op->kind != OP_SELECT || list_length(op->inputs) != 1)
		return NULL;
	sliced = find_sliced(linitial(op->inputs), slice, is_one_row);
	*is_one_row &= !op->query->hasTargetSRFs;
	for (int i = 0; sliced && i < slice->count; i++)
	{
		slice->columns[i] = output_showing(op, (InputColumn){0, slice->columns[i]});
		if (slice->columns[i] < 0)
			return NULL;
	}
	return sliced;
}

void
find_root_keys(Tree *tree)
{
	const Op *root = tree->root;

	tree->sliced = find_sliced(tree->root, &tree->slice, &tree->slice_is_one_row);
	if (tree->sliced)
		return;
	tree->slice.count = 0;
	if (root->has_unique && root->unique_is_never_null &&
		bms_num_members(root->unique) <= INDEX_MAX_KEYS)
		for (int column = -1; (column = bms_next_member(root->unique, column)) >= 0;)
			tree->key.columns[tree->key.count++] = column;
}
