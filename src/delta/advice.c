/*
 * advice.c
 *		The indexes that a tree's tables lack for finding the rows that a change touches.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "base/compat.h"
#include "base/names.h"
#include "delta/build.h"
#include "delta/totals.h"

static bool
index_starts_with(Relation index, Node *value)
{
	if (!index->rd_index->indisvalid || RelationGetIndexPredicate(index) != NIL)
		return false;
	if (index->rd_index->indkey.values[0] == 0)
		return equal(linitial(RelationGetIndexExpressions(index)),
					 expression_planner((Expr *) value));
	return IsA(value, Var) && ((Var *) value)->varattno == index->rd_index->indkey.values[0];
}

static bool
has_index_on_any(const Op *table, const List *values)
{
	Relation rel = table_open(table->relid, NoLock);
	bool found = false;
	ListCell *cell;
	ListCell *value;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		foreach(value, values)
			found |= index_starts_with(index, lfirst(value));
		index_close(index, AccessShareLock);
	}
	table_close(rel, NoLock);
	return found;
}

static void
advise_table(List **commands, const Op *table, const List *values)
{
	List *context = deparse_context_for(get_rel_name(table->relid), table->relid);
	StringInfoData columns;
	char *command;
	ListCell *cell;

	initStringInfo(&columns);
	foreach(cell, list_concat_unique(NIL, values))
		if (!contain_mutable_functions(lfirst(cell)))
			appendStringInfo(&columns, IsA(lfirst(cell), Var) ? "%s%s" : "%s(%s)",
							 columns.len ? ", " : "",
							 deparse_expression(lfirst(cell), context, false, false));
	command = psprintf("CREATE INDEX ON %s (%s);", relation_sql_name(table->relid), columns.data);
	if (columns.len > 0 && !has_index_on_any(table, values) &&
		string_position(*commands, command) < 0)
		*commands = lappend(*commands, command);
}

/* Those of the values that use range table entry "index" and no other. */
static List *
values_of_entry(const List *values, int index)
{
	List *own = NIL;
	ListCell *cell;
	ListCell *var;

	foreach(cell, values)
	{
		List *vars = pull_vars_of_level(lfirst(cell), 0);
		bool is_own = vars != NIL && !checkExprHasSubLink(lfirst(cell));

		foreach(var, vars)
			is_own &= lfirst_node(Var, var)->varno == index;
		if (is_own)
			own = lappend(own, strip_implicit_coercions(lfirst(cell)));
	}
	return own;
}

static List *
values_of_first_columns(const List *values, int count)
{
	List *kept = list_copy(values);
	ListCell *cell;
	ListCell *var;

	foreach(cell, values)
		foreach(var, pull_vars_of_level(lfirst(cell), 0))
			if (lfirst_node(Var, var)->varattno > count)
				kept = list_delete_ptr(kept, lfirst(cell));
	return kept;
}

static Node *
replace_by_outputs(Node *node, List *outputs)
{
	if (node && IsA(node, Var))
		return copyObjectImpl(list_nth(outputs, ((Var *) node)->varattno - 1));
	return expression_tree_mutator(node, replace_by_outputs, outputs);
}

/* Rows of the operator are looked up by these expressions on its columns. */
static void
advise_lookup(List **commands, const Op *op, List *keys)
{
	List *values;
	ListCell *cell;

	if (op->kind == OP_GROUPED)
		keys = values_of_first_columns(keys, op->nkeys);
	if (keys == NIL)
		return;
	values = (List *) replace_by_outputs((Node *) keys, query_outputs(op->query));
	if (op->kind == OP_TABLE)
		advise_table(commands, op, values);
	foreach(cell, op->inputs)
		advise_lookup(commands, lfirst(cell),
					  op->query->setOperations
						  ? keys
						  : values_of_entry(values, foreach_current_index(cell) + 1));
}

/* Each pair of joined inputs is a lookup in both directions. */
static void
advise_join(List **commands, const Op *op)
{
	for (int index = 1; index <= list_length(op->inputs); index++)
		for (int other = 1; other <= list_length(op->inputs); other++)
		{
			List *keys = NIL;
			ListCell *cell;

			foreach(cell, other != index ? conjuncts_of(op->query->jointree->quals) : NIL)
			{
				const OpExpr *condition = lfirst(cell);

				if (is_opclause(condition) &&
					op_mergejoinable(condition->opno, exprType(linitial(condition->args))) &&
					values_of_entry(condition->args, other))
					keys = list_concat(keys, values_of_entry(condition->args, index));
			}
			advise_lookup(commands, list_nth(op->inputs, index - 1), keys);
		}
}

static void
advise_influence(List **commands, const Op *op, const Influence *influence)
{
	List *operands = NIL;
	ListCell *cell;

	if (!influence->by_equality)
		return;
	foreach(cell, influence->conditions)
		operands = list_concat(operands, lfirst_node(OpExpr, cell)->args);
	advise_lookup(commands, linitial(op->inputs), values_of_entry(operands, 1));
	advise_lookup(commands, influence->source, values_of_entry(influence->keys, 1));
}

/* A list of commands. */
List *
tree_missing_indexes(const Tree *tree)
{
	List *commands = NIL;
	ListCell *cell;
	ListCell *influence;

	foreach(cell, tree->ops)
	{
		const Op *op = lfirst(cell);

		if (op->kind == OP_SELECT)
			advise_join(&commands, op);
		else if (op->kind == OP_GROUPED && (op->totals == NULL || op->totals->has_extremes))
			advise_lookup(&commands, op,
						  list_truncate(entry_columns(op_entry(op, READ_NOW), 1), op->nkeys));
		foreach(influence, op->kind == OP_SUBLINKS ? op->influences : NIL)
			advise_influence(&commands, op, lfirst(influence));
	}
	return commands;
}
