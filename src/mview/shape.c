/*
 * shape.c
 *		Reduces a query, through its views and subqueries, to a filter and a
 *		projection of one table, if that is all it is.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "base/compat.h"
#include "delta/stability.h"
#include "delta/tree.h"
#include "mview/shape.h"

static bool
selects_from_one(const Query *query)
{
	const List *from = query->jointree->fromlist;

	return list_length(from) == 1 && IsA(linitial(from), RangeTblRef) && !query->setOperations &&
		   !query->cteList && !query->hasAggs && !query->groupClause && !query->groupingSets &&
		   !query->havingQual && !query->hasWindowFuncs && !query->distinctClause &&
		   !query->limitCount && !query->limitOffset && !query->hasSubLinks &&
		   !query->hasTargetSRFs && !query->rowMarks;
}

/* "inputs" has the expression for each column of a subquery; for the table it is NULL. */
static Node *
substitute(Node *node, void *inputs)
{
	Var *var = (Var *) node;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, substitute, inputs);
	if (inputs && var->varattno > 0)
		return copyObject(list_nth(inputs, var->varattno - 1));
	return (Node *) makeVar(1, var->varattno, var->vartype, var->vartypmod, var->varcollid, 0);
}

/* Returns whether the query is of that kind. */
static bool
flatten(const Query *query, Shape *shape)
{
	RangeTblEntry *entry;
	List *inputs;
	ListCell *cell;

	check_stack_depth();
	if (!selects_from_one(query))
		return false;
	entry = rt_fetch(linitial_node(RangeTblRef, query->jointree->fromlist)->rtindex, query->rtable);
	if (entry->rtekind == RTE_SUBQUERY ? !flatten(entry->subquery, shape)
									   : entry->rtekind != RTE_RELATION || entry_obstacle(entry))
		return false;
	if (entry->rtekind == RTE_RELATION)
	{
		shape->table = entry->relid;
		shape->conditions = fold_policies((List *) substitute((Node *) entry->securityQuals, NULL),
										  &shape->depends_on_session);
	}

	inputs = shape->outputs;
	shape->outputs = NIL;
	if (query->jointree->quals)
		shape->conditions = lappend(shape->conditions, substitute(query->jointree->quals, inputs));
	foreach(cell, query->targetList)
		if (!lfirst_node(TargetEntry, cell)->resjunk)
			shape->outputs = lappend(
				shape->outputs, substitute((Node *) lfirst_node(TargetEntry, cell)->expr, inputs));
	return true;
}

static bool
uses_special_column(Node *node, void *whole_row)
{
	if (node && IsA(node, Var))
		return *(bool *) whole_row ? ((Var *) node)->varattno == 0 : ((Var *) node)->varattno < 0;
	return expression_tree_walker(node, uses_special_column, whole_row);
}

static const char *
expression_obstacle(Shape *shape)
{
	Node *both = (Node *) list_make2(shape->conditions, shape->outputs);
	const char *name;
	Node *mutable;
	Relation rel;

	if (uses_special_column(both, &(bool){false}))
		return "a system column";
	rel = table_open(shape->table, NoLock);
	both = (Node *) expression_planner((Expr *) expand_generated_columns_in_expr(both, rel, 1));
	table_close(rel, NoLock);
	shape->conditions = linitial((List *) both);
	shape->outputs = lsecond((List *) both);
	mutable = find_unstable(both, &name);
	if (mutable == NULL)
		return NULL;
	return psprintf(
		"%s, which is not immutable",
		deparse_expression(mutable, deparse_context_for(get_rel_name(shape->table), shape->table),
						   false, false));
}

static int
output_of_column(const Shape *shape, AttrNumber attnum)
{
	ListCell *cell;

	foreach(cell, shape->outputs)
		if (IsA(lfirst(cell), Var) && lfirst_node(Var, cell)->varattno == attnum)
			return foreach_current_index(cell);
	return -1;
}

static RowKey
find_key(const Shape *shape)
{
	RowKey key = {0};
	ListCell *cell;

	foreach(cell, primary_key_columns(shape->table))
	{
		key.columns[key.count] = output_of_column(shape, (AttrNumber) lfirst_int(cell));
		if (key.columns[key.count++] < 0)
			return (RowKey){0};
	}
	return key;
}

/* The numbers of the columns that an expression, or a list of them, reads. */
Bitmapset *
expression_columns(void *expression)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, pull_var_clause(expression, 0))
		columns = bms_add_member(columns, lfirst_node(Var, cell)->varattno);
	return columns;
}

/*
 * With a key, an update need only bring the columns that it changed, and those
 * without which we could not find the row, filter it or compute an output.
 */
static void
find_needs(Shape *shape)
{
	ListCell *cell;

	shape->pinned = expression_columns(shape->conditions);
	foreach(cell, shape->outputs)
	{
		Bitmapset *columns = expression_columns(lfirst(cell));

		shape->wanted = bms_add_members(shape->wanted, columns);
		if (shape->key.count == 0 || bms_num_members(columns) > 1)
			shape->pinned = bms_add_members(shape->pinned, columns);
	}
	for (int i = 0; i < shape->key.count; i++)
		shape->pinned = bms_add_members(
			shape->pinned, expression_columns(list_nth(shape->outputs, shape->key.columns[i])));
	shape->wanted = bms_add_members(shape->wanted, shape->pinned);
}

/* NULL for a query of another kind. */
Shape *
shape_of_query(Query *rewritten)
{
	Shape *shape = palloc0(sizeof(Shape));

	if (!flatten(rewritten, shape) ||
		uses_special_column((Node *) list_make2(shape->conditions, shape->outputs), &(bool){true}))
		return NULL;
	shape->obstacle = expression_obstacle(shape);
	shape->key = find_key(shape);
	if (shape->obstacle == NULL)
		find_needs(shape);
	return shape;
}
