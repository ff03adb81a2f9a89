/*
 * simplify.c
 *		Brings a rewritten query into the few forms that are taken apart.
 *
 * Afterwards it has no WITH queries, policies or join aliases, a subquery's
 * unused outputs are null, and its tables are operators.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/triggers.h"
#include "delta/decompose.h"
#include "delta/stability.h"

/* One mention of a table. */
typedef struct Occurrence
{
	RangeTblEntry *entry;
	List *vars;
} Occurrence;

typedef struct Simplifier
{
	Tree *tree;
	int parts;
	List *occurrences;
	List *wrapped; /* the entries that wrap_table made */
} Simplifier;

typedef struct Inlining
{
	Simplifier *simplifier;
	const CommonTableExpr *cte;
	int depth;
} Inlining;

static void simplify(Simplifier *simplifier, Query *query, const Bitmapset *used);

static bool
count_part(Simplifier *simplifier)
{
	CHECK_FOR_INTERRUPTS();
	if (++simplifier->parts > MAX_QUERY_PARTS)
		tree_obstruct(simplifier->tree, psprintf("more than %d parts", MAX_QUERY_PARTS));
	return simplifier->tree->obstacle == NULL;
}

static bool
inline_cte(Node *node, Inlining *inlining)
{
	RangeTblEntry *entry = (RangeTblEntry *) node;
	Alias *names;
	Query *copy;

	if (node && IsA(node, Query))
	{
		inlining->depth++;
		(void) query_tree_walker((Query *) node, inline_cte, inlining, QTW_EXAMINE_RTES_AFTER);
		inlining->depth--;
		return false;
	}
	if (node == NULL || !IsA(node, RangeTblEntry))
		return expression_tree_walker(node, inline_cte, inlining);
	if (entry->rtekind != RTE_CTE || (int) entry->ctelevelsup != inlining->depth ||
		strcmp(entry->ctename, inlining->cte->ctename) != 0 || !count_part(inlining->simplifier))
		return false;
	copy = copyObjectImpl(inlining->cte->ctequery);
	IncrementVarSublevelsUp((Node *) copy, inlining->depth, 1);
	names = entry->eref;
	*entry = *subquery_entry(copy);
	entry->eref = names;

	/* One that the planner would run by itself may be there to guard a later condition. */
	entry->security_barrier =
		inlining->cte->ctematerialized == CTEMaterializeAlways ||
		(inlining->cte->ctematerialized == CTEMaterializeDefault && inlining->cte->cterefcount > 1);
	return false;
}

/* A WITH query can use those before it.  Under RECURSIVE, the parser has sorted them so. */
static void
inline_ctes(Simplifier *simplifier, Query *query)
{
	List *ctes = query->cteList;

	query->cteList = NIL;
	query->hasRecursive = false;
	for (int i = list_length(ctes) - 1; i >= 0; i--)
	{
		if (list_nth_node(CommonTableExpr, ctes, i)->cterecursive)
			tree_obstruct(simplifier->tree, "a recursive WITH query");
		(void) inline_cte((Node *) query, &(Inlining){simplifier, list_nth(ctes, i), -1});
	}
}

static bool
find_references(Node *node, Bitmapset **indexes)
{
	if (node && IsA(node, RangeTblRef))
		*indexes = bms_add_member(*indexes, ((RangeTblRef *) node)->rtindex);
	return expression_tree_walker(node, find_references, indexes);
}

static void
flatten_aliases_in_entry(Query *query, RangeTblEntry *entry)
{
	entry->subquery = (Query *) flatten_join_alias_vars(NULL, query, (Node *) entry->subquery);
	entry->functions = (List *) flatten_join_alias_vars(NULL, query, (Node *) entry->functions);
	entry->values_lists =
		(List *) flatten_join_alias_vars(NULL, query, (Node *) entry->values_lists);
	entry->tablefunc =
		(TableFunc *) flatten_join_alias_vars(NULL, query, (Node *) entry->tablefunc);
}

/* Returns the range table entries that are left to be read. */
static Bitmapset *
flatten_aliases(Query *query)
{
	Node *parts = (Node *) list_make3(query->targetList, query->havingQual, query->jointree);
	Bitmapset *read = NULL;
	ListCell *cell;

	parts = flatten_group_exprs(NULL, query, parts);
	parts = flatten_join_alias_vars(NULL, query, parts);
	query->targetList = linitial((List *) parts);
	query->havingQual = lsecond((List *) parts);
	query->jointree = lthird((List *) parts);
	foreach(cell, query->rtable)
		if (lfirst_node(RangeTblEntry, cell)->lateral)
			flatten_aliases_in_entry(query, lfirst(cell));
	forget_tables_and_groups(query);

	(void) find_references((Node *) list_make2(query->jointree, query->setOperations), &read);
	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		entry->joinaliasvars = NIL;
		if (entry->rtekind != RTE_JOIN && !bms_is_member(foreach_current_index(cell) + 1, read))
			*entry = (RangeTblEntry){
				.type = T_RangeTblEntry, .rtekind = RTE_RESULT, .eref = makeAlias("s", NIL)};
	}
	return read;
}

static bool
is_union_all(const Node *node)
{
	const SetOperationStmt *operation = (const SetOperationStmt *) node;

	return IsA(node, RangeTblRef) ||
		   (operation->op == SETOP_UNION && operation->all && is_union_all(operation->larg) &&
			is_union_all(operation->rarg));
}

/* So that a change to a column that nothing uses is not even logged. */
static void
clear_unused_outputs(Query *query, const Bitmapset *used)
{
	ListCell *cell;

	foreach(cell, query->setOperations ? NIL : query->targetList)
	{
		TargetEntry *output = lfirst(cell);

		if (output->ressortgroupref == 0 && !bms_is_member(output->resno, used) &&
			!expression_returns_set((Node *) output->expr))
			output->expr = (Expr *) null_like((Node *) output->expr);
	}
}

static Bitmapset *
all_outputs(const Query *query)
{
	return bms_add_range(NULL, 0, list_length(query->targetList));
}

static bool
is_positive_constant(Node *count)
{
	const Const *value = (Const *) eval_const_expressions(NULL, count);

	return value && IsA(value, Const) && !value->constisnull &&
		   DatumGetInt64(value->constvalue) > 0;
}

static bool
simplify_sublinks(Node *node, Simplifier *simplifier)
{
	SubLink *sublink = (SubLink *) node;

	if (node && IsA(node, SubLink))
	{
		Query *subquery = (Query *) sublink->subselect;
		bool exists = sublink->subLinkType == EXISTS_SUBLINK;

		tree_obstruct(simplifier->tree, sublink_obstacle(sublink));
		if (exists && is_positive_constant(subquery->limitCount))
			subquery->limitCount = NULL;
		simplify(simplifier, subquery, exists ? NULL : all_outputs(subquery));
	}
	return expression_tree_walker(node, simplify_sublinks, simplifier);
}

/* Makes the table a subquery with its columns, if it has policies or virtual columns. */
static void
wrap_table(Simplifier *simplifier, RangeTblEntry *entry, int index)
{
	Relation rel = table_open(entry->relid, NoLock);
	Query *query = query_create();
	List *policies = entry->securityQuals;
	bool wrap = policies != NIL;

	(void) query_add_input(query, table_entry(entry->relid));
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);
		Node *value = (Node *) makeVar(1, column->attnum, column->atttypid, column->atttypmod,
									   column->attcollation, 0);

		value = expand_generated_columns_in_expr(value, rel, 1);
		wrap |= !IsA(value, Var);
		(void) query_add_output(query, column->attisdropped ? makeBoolConst(false, true) : value);
	}
	ChangeVarNodes((Node *) policies, index, 1, 0);
	query_add_condition(
		query,
		expand_generated_columns_in_expr(
			(Node *) fold_policies(policies, &simplifier->tree->depends_on_session), rel, 1));
	table_close(rel, NoLock);
	if (!wrap)
		return;
	simplifier->wrapped = lappend(simplifier->wrapped, linitial(query->rtable));
	*entry = *subquery_entry(query);
	entry->security_barrier = policies != NIL;
}

/*
 * Makes the entry a subquery with its columns and then all of them as one; returns that one's
 * number.
 */
static AttrNumber
add_whole_row(RangeTblEntry *entry, Oid type)
{
	RangeTblEntry *inner = memcpy(palloc(sizeof(RangeTblEntry)), entry, sizeof(RangeTblEntry));
	Query *query = query_create();
	RowExpr *row = makeNode(RowExpr);
	List *names;

	(void) query_add_input(query, inner);
	IncrementVarSublevelsUp_rtable(query->rtable, 1, 0);
	expandRTE(inner, 1, 0, VAR_RETURNING_DEFAULT, -1, true, &names, &row->args);
	row->row_typeid = type;
	row->colnames = type == RECORDOID ? names : NIL;
	row->location = -1;
	query_add_outputs(query, lappend(list_copy(row->args), row));
	*entry = *subquery_entry(query);
	entry->lateral = inner->lateral;
	inner->lateral = false;
	return (AttrNumber) list_length(query->targetList);
}

static void
simplify_entry(Simplifier *simplifier, RangeTblEntry *entry, int index, const List *level_vars,
			   const Bitmapset *set_outputs)
{
	Occurrence *occurrence = palloc0(sizeof(Occurrence));
	Bitmapset *used = bms_copy(set_outputs);
	AttrNumber whole_row = InvalidAttrNumber;
	ListCell *cell;

	tree_obstruct(simplifier->tree, entry_obstacle(entry));
	level_vars =
		list_difference_ptr(level_vars, pull_vars_of_level((Node *) entry->securityQuals, 0));
	if (entry->rtekind == RTE_RELATION && !list_member_ptr(simplifier->wrapped, entry))
		wrap_table(simplifier, entry, index);
	foreach(cell, level_vars)
	{
		Var *var = lfirst(cell);

		if (var->varno != index)
			continue;
		if (var->varattno == 0 && whole_row == InvalidAttrNumber)
			whole_row = add_whole_row(entry, var->vartype);
		if (var->varattno == 0)
			var->varattno = whole_row;
		if (var->varattno < 0)
			tree_obstruct(simplifier->tree, "a system column");
		else
			used = bms_add_member(used, var->varattno);
		occurrence->vars = lappend(occurrence->vars, var);
	}
	if (simplifier->tree->obstacle)
		return;
	occurrence->entry = entry;
	if (entry->rtekind == RTE_RELATION)
		simplifier->occurrences = lappend(simplifier->occurrences, occurrence);
	else if (entry->rtekind == RTE_SUBQUERY)
	{
		RangeTblEntry *plain;

		simplify(simplifier, entry->subquery, used);
		plain = subquery_entry(entry->subquery);
		plain->security_barrier = entry->security_barrier;
		plain->lateral = entry->lateral;
		*entry = *plain;
	}
}

/* "used" has the numbers of the outputs that matter. */
static void
simplify(Simplifier *simplifier, Query *query, const Bitmapset *used)
{
	Bitmapset *read;
	List *level_vars;
	int index = -1;

	check_stack_depth();
	inline_ctes(simplifier, query);
	tree_obstruct(simplifier->tree, clause_obstacle(query));
	if (!count_part(simplifier))
		return;
	read = flatten_aliases(query);
	clear_unused_outputs(query, used);
	(void) query_tree_walker(query, simplify_sublinks, simplifier, QTW_IGNORE_RANGE_TABLE);

	/* Simplifying a subquery copies the Vars by which it uses earlier entries. */
	for (int lateral = list_length(query->rtable); lateral > 0; lateral--)
		if (rt_fetch(lateral, query->rtable)->lateral)
		{
			simplify_entry(simplifier, rt_fetch(lateral, query->rtable), lateral,
						   pull_vars_of_level((Node *) query, 0), NULL);
			read = bms_del_member(read, lateral);
		}

	/* From here on nothing may copy these. */
	level_vars = query->setOperations ? NIL : pull_vars_of_level((Node *) query, 0);
	if (query->setOperations && (query->sortClause || !is_union_all(query->setOperations)))
		used = all_outputs(query);
	while ((index = bms_next_member(read, index)) >= 0)
		simplify_entry(simplifier, list_nth(query->rtable, index - 1), index, level_vars,
					   query->setOperations ? used : NULL);
}

static Op *
table_op(Tree *tree, Oid relid, const List *occurrences)
{
	Op op = {.kind = OP_TABLE,
			 .query = query_create(),
			 .relid = relid,
			 .partitions = partition_tree(relid, AccessShareLock)};
	Relation rel = table_open(relid, NoLock);
	int attnum = -1;
	ListCell *cell;
	ListCell *var;

	foreach(cell, occurrences)
		foreach(var, ((Occurrence *) lfirst(cell))->vars)
			op.columns = bms_add_member(op.columns, lfirst_node(Var, var)->varattno);
	(void) query_add_input(op.query, table_entry(relid));
	require_no_privileges(op.query, linitial(op.query->rtable));
	while ((attnum = bms_next_member(op.columns, attnum)) >= 0)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), attnum - 1);

		(void) query_add_output(op.query, makeVar(1, column->attnum, column->atttypid,
												  column->atttypmod, column->attcollation, 0));
	}
	table_close(rel, NoLock);
	return tree_add(tree, op);
}

static void
replace_tables(Tree *tree, List *occurrences)
{
	while (occurrences)
	{
		Oid relid = ((Occurrence *) linitial(occurrences))->entry->relid;
		List *of_table = NIL;
		ListCell *cell;
		ListCell *var;
		Op *op;

		foreach(cell, occurrences)
			if (((Occurrence *) lfirst(cell))->entry->relid == relid)
			{
				of_table = lappend(of_table, lfirst(cell));
				occurrences = foreach_delete_current(occurrences, cell);
			}
		op = table_op(tree, relid, of_table);
		tree->tables = lappend(tree->tables, op);
		foreach(cell, of_table)
		{
			*((Occurrence *) lfirst(cell))->entry = *op_entry(op, READ_INHERITED);
			foreach(var, ((Occurrence *) lfirst(cell))->vars)
				lfirst_node(Var, var)->varattno =
					(AttrNumber) (bms_member_index(op->columns, lfirst_node(Var, var)->varattno) +
								  1);
		}
	}
}

/* Changes the query in place, unless it finds an obstacle. */
void
simplify_query(Tree *tree, Query *query)
{
	Simplifier simplifier = {.tree = tree};
	const char *unstable;

	simplify(&simplifier, query, all_outputs(query));
	if (tree->obstacle == NULL && find_unstable((Node *) query, &unstable))
		tree_obstruct(tree, psprintf("%s, which is not immutable", unstable));
	tree->lacks_only_tables = tree->obstacle == NULL && simplifier.occurrences == NIL;
	if (simplifier.occurrences == NIL)
		tree_obstruct(tree, "no table");
	if (tree->obstacle == NULL)
		replace_tables(tree, simplifier.occurrences);
}
