/*
 * shape.c
 *		Reduces a query, through its views and subqueries, to a filter and a
 *		projection of one table; or finds what stands in the way.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "mview/shape.h"

static const char *
clause_obstacle(const Query *query)
{
	const List *from = query->jointree->fromlist;

	if (query->setOperations)
		return "UNION, INTERSECT or EXCEPT";
	if (query->cteList)
		return "a WITH clause";
	if (query->hasAggs || query->groupClause || query->groupingSets || query->havingQual)
		return "aggregates or GROUP BY";
	if (query->hasWindowFuncs)
		return "a window function";
	if (query->distinctClause)
		return "DISTINCT";
	if (query->limitCount || query->limitOffset)
		return "LIMIT or OFFSET";
	if (query->hasSubLinks)
		return "a subquery in an expression or a policy";
	if (query->hasTargetSRFs)
		return "a set-returning function";
	if (query->rowMarks)
		return "a locking clause";
	if (from == NIL)
		return "no table";
	if (list_length(from) > 1 || !IsA(linitial(from), RangeTblRef))
		return "a join";
	return NULL;
}

static const char *
table_obstacle(const RangeTblEntry *entry)
{
	if (entry->rtekind != RTE_RELATION)
		return "a function or VALUES in its FROM clause";
	if (entry->tablesample)
		return "TABLESAMPLE";
	if (entry->relkind == RELKIND_PARTITIONED_TABLE)
		return entry->inh ? NULL : "ONLY on a partitioned table";
	if (entry->inh && find_inheritance_children(entry->relid, NoLock) != NIL)
		return "a table with inheritance children";
	return NULL;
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

/*
 * A policy's stable parts, such as current_user, become constants.  These enter
 * the signature, so that a change of their values is noticed.
 */
static List *
fold_policies(List *policies)
{
	PlannerInfo *root = makeNode(PlannerInfo);

	root->glob = makeNode(PlannerGlobal);
	return (List *) estimate_expression_value(root, substitute((Node *) policies, NULL));
}

/* Returns what in the query is an obstacle, or NULL. */
static const char *
flatten(const Query *query, Shape *shape)
{
	const char *obstacle = clause_obstacle(query);
	RangeTblEntry *entry;
	List *inputs;
	ListCell *cell;

	check_stack_depth();
	if (obstacle)
		return obstacle;
	entry = rt_fetch(linitial_node(RangeTblRef, query->jointree->fromlist)->rtindex, query->rtable);
	obstacle =
		entry->rtekind == RTE_SUBQUERY ? flatten(entry->subquery, shape) : table_obstacle(entry);
	if (obstacle)
		return obstacle;
	if (entry->rtekind == RTE_RELATION)
	{
		shape->table = entry->relid;
		shape->conditions = fold_policies(entry->securityQuals);
	}

	inputs = shape->outputs;
	shape->outputs = NIL;
	if (query->jointree->quals)
		shape->conditions = lappend(shape->conditions, substitute(query->jointree->quals, inputs));
	foreach(cell, query->targetList)
		if (!lfirst_node(TargetEntry, cell)->resjunk)
			shape->outputs = lappend(
				shape->outputs, substitute((Node *) lfirst_node(TargetEntry, cell)->expr, inputs));
	return NULL;
}

static bool
uses_special_column(Node *node, void *unused)
{
	if (node && IsA(node, Var))
		return ((Var *) node)->varattno <= 0;
	return expression_tree_walker(node, uses_special_column, unused);
}

/* Finds an innermost expression that is not immutable. */
static bool
find_mutable(Node *node, void *found)
{
	if (node == NULL || !contain_mutable_functions(node))
		return false;
	if (!expression_tree_walker(node, find_mutable, found))
		*(Node **) found = node;
	return true;
}

static const char *
expression_obstacle(Shape *shape)
{
	Node *both = (Node *) list_make2(shape->conditions, shape->outputs);
	Node *mutable = NULL;
	Relation rel;

	if (uses_special_column(both, NULL))
		return "a system column or a whole row";
	rel = table_open(shape->table, NoLock);
	both = (Node *) expression_planner((Expr *) expand_generated_columns_in_expr(both, rel, 1));
	table_close(rel, NoLock);
	shape->conditions = linitial((List *) both);
	shape->outputs = lsecond((List *) both);
	if (!find_mutable(both, &mutable))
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

/* A deferrable key does not count, since it lets two rows share a value for a while. */
static RowKey
find_key(const Shape *shape)
{
	RowKey key = {0};
	Oid constraint;
	HeapTuple tuple;
	Form_pg_index index;
	bool usable;

	if (get_primary_key_attnos(shape->table, false, &constraint) == NULL)
		return key;
	tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(get_constraint_index(constraint)));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for the index of constraint %u", constraint);
	index = (Form_pg_index) GETSTRUCT(tuple);
	usable = index->indisvalid && !index->indisexclusion;
	for (int i = 0; i < index->indnkeyatts; i++)
	{
		key.columns[i] = output_of_column(shape, index->indkey.values[i]);
		usable &= key.columns[i] >= 0;
	}
	key.count = usable ? index->indnkeyatts : 0;
	ReleaseSysCache(tuple);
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

Shape *
shape_of_query(Query *rewritten)
{
	Shape *shape = palloc0(sizeof(Shape));
	const char *obstacle = flatten(rewritten, shape);

	if (obstacle)
		shape->table = InvalidOid;
	else
	{
		obstacle = expression_obstacle(shape);
		shape->key = find_key(shape);
	}
	if (obstacle)
		shape->obstacle = psprintf("the query has %s", obstacle);
	else
		find_needs(shape);
	return shape;
}
