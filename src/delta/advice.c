/*
 * advice.c
 *		The indexes that a tree's tables lack for finding the rows that a change touches.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/names.h"
#include "delta/build.h"
#include "delta/totals.h"

static bool
has_index_on_any(const Op *table, const List *attnums)
{
	Relation rel = table_open(table->relid, NoLock);
	bool found = false;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		found |= index->rd_index->indisvalid && RelationGetIndexPredicate(index) == NIL &&
				 list_member_int(attnums, index->rd_index->indkey.values[0]);
		index_close(index, AccessShareLock);
	}
	table_close(rel, NoLock);
	return found;
}

static void
advise_table(List **commands, const Op *table, const List *columns)
{
	List *attnums = NIL;
	List *names = NIL;
	char *command;
	ListCell *cell;

	foreach(cell, columns)
		attnums = list_append_unique_int(
			attnums,
			castNode(Var, list_nth(query_outputs(table->query), lfirst_int(cell)))->varattno);
	foreach(cell, attnums)
		names = lappend(names, get_attname(table->relid, (AttrNumber) lfirst_int(cell), false));
	command = psprintf("CREATE INDEX ON %s (%s);", relation_sql_name(table->relid),
					   quote_identifier_list(names));
	if (!has_index_on_any(table, attnums) && string_position(*commands, command) < 0)
		*commands = lappend(*commands, command);
}

/* The columns, from 0, of range table entry "index" that some of the values are. */
static List *
columns_among(const List *values, int index)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, values)
	{
		Var *var = (Var *) strip_implicit_coercions(lfirst(cell));

		if (IsA(var, Var) && var->varno == index)
			columns = lappend_int(columns, var->varattno - 1);
	}
	return columns;
}

/* Rows of the operator are looked up by these columns. */
static void
advise_lookup(List **commands, const Op *op, const List *columns)
{
	List *values = NIL;
	ListCell *cell;

	if (columns == NIL)
		return;
	if (op->kind == OP_TABLE)
	{
		advise_table(commands, op, columns);
		return;
	}
	foreach(cell, columns)
		if (op->kind != OP_GROUPED || lfirst_int(cell) < op->nkeys)
			values = lappend(values, list_nth(query_outputs(op->query), lfirst_int(cell)));
	foreach(cell, op->inputs)
		advise_lookup(commands, lfirst(cell),
					  op->query->setOperations
						  ? columns
						  : columns_among(values, foreach_current_index(cell) + 1));
}

/* Each pair of joined inputs is a lookup in both directions. */
static void
advise_join(List **commands, const Op *op)
{
	for (int index = 1; index <= list_length(op->inputs); index++)
		for (int other = 1; other <= list_length(op->inputs); other++)
		{
			List *columns = NIL;
			ListCell *cell;

			foreach(cell, other != index ? conjuncts_of(op->query->jointree->quals) : NIL)
				if (is_opclause(lfirst(cell)) &&
					op_mergejoinable(lfirst_node(OpExpr, cell)->opno,
									 exprType(linitial(lfirst_node(OpExpr, cell)->args))) &&
					columns_among(lfirst_node(OpExpr, cell)->args, other))
					columns =
						list_concat(columns, columns_among(lfirst_node(OpExpr, cell)->args, index));
			advise_lookup(commands, list_nth(op->inputs, index - 1), columns);
		}
}

static void
advise_influence(List **commands, const Op *op, const Influence *influence)
{
	List *operands = NIL;
	ListCell *cell;

	foreach(cell, influence->by_equality ? influence->conditions : NIL)
		operands = list_concat(operands, lfirst_node(OpExpr, cell)->args);
	advise_lookup(commands, linitial(op->inputs), columns_among(operands, 1));
	advise_lookup(commands, influence->source, columns_among(influence->keys, 1));
}

static void
advise_groups(List **commands, const Op *op)
{
	List *keys = NIL;
	ListCell *cell;

	for (int i = 0; i < op->nkeys; i++)
		keys = lappend_int(keys, i);
	foreach(cell, op->inputs)
		advise_lookup(commands, lfirst(cell), keys);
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
			advise_groups(&commands, op);
		foreach(influence, op->influences)
			advise_influence(&commands, op, lfirst(influence));
	}
	return commands;
}
