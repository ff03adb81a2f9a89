/*
 * build.c
 *		Putting queries together.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_clause.h"
#include "parser/parse_oper.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "delta/build.h"

char *
source_name(Reading reading, int number)
{
	return psprintf("%c%d", reading, number);
}

static RangeTblEntry *
make_entry(RTEKind kind, int width)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);

	entry->rtekind = kind;
	entry->eref = makeAlias("s", NIL);
	entry->inFromCl = true;
	for (int i = 0; i < width; i++)
		entry->eref->colnames = lappend(entry->eref->colnames, makeString("c"));
	return entry;
}

RangeTblEntry *
source_entry(Reading reading, int number, TupleDesc desc, int width)
{
	RangeTblEntry *entry = make_entry(RTE_NAMEDTUPLESTORE, width);

	entry->enrname = source_name(reading, number);
	for (int i = 0; i < width; i++)
	{
		entry->coltypes = lappend_oid(entry->coltypes, TupleDescAttr(desc, i)->atttypid);
		entry->coltypmods = lappend_int(entry->coltypmods, TupleDescAttr(desc, i)->atttypmod);
		entry->colcollations =
			lappend_oid(entry->colcollations, TupleDescAttr(desc, i)->attcollation);
	}
	return entry;
}

RangeTblEntry *
op_entry(const Op *op, Reading reading)
{
	return source_entry(reading, op->id, op->desc, op->width);
}

RangeTblEntry *
subquery_entry(Query *subquery)
{
	RangeTblEntry *entry = make_entry(RTE_SUBQUERY, list_length(query_outputs(subquery)));

	entry->subquery = subquery;
	return entry;
}

/* The caller holds a lock on the table. */
RangeTblEntry *
table_entry(Oid relid)
{
	RangeTblEntry *entry = make_entry(RTE_RELATION, 0);

	entry->relid = relid;
	entry->relkind = get_rel_relkind(relid);
	entry->rellockmode = AccessShareLock;
	entry->inh = entry->relkind == RELKIND_PARTITIONED_TABLE;
	return entry;
}

/* NULL if the entry stands for none. */
Op *
entry_op(const Tree *tree, const RangeTblEntry *entry)
{
	if (entry->rtekind != RTE_NAMEDTUPLESTORE || name_reading(entry->enrname) == READ_ROWS)
		return NULL;
	return list_nth(tree->ops, name_number(entry->enrname));
}

Query *
query_create(void)
{
	Query *query = makeNode(Query);

	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->jointree = makeFromExpr(NIL, NULL);
	return query;
}

/* A Var for each column of an entry that is not a table. */
List *
entry_columns(const RangeTblEntry *entry, int index)
{
	List *columns = NIL;
	ListCell *cell;

	if (entry->rtekind == RTE_FUNCTION)
		expandRTE(unconstify(RangeTblEntry *, entry), index, 0, VAR_RETURNING_DEFAULT, -1, true,
				  NULL, &columns);
	foreach(cell, entry->subquery ? entry->subquery->targetList : NIL)
		if (!lfirst_node(TargetEntry, cell)->resjunk)
			columns = lappend(columns, makeVarFromTargetEntry(index, lfirst(cell)));
	for (int i = 0; i < list_length(entry->coltypes); i++)
		columns =
			lappend(columns, makeVar(index, (AttrNumber) (i + 1), list_nth_oid(entry->coltypes, i),
									 list_nth_int(entry->coltypmods, i),
									 list_nth_oid(entry->colcollations, i), 0));
	return columns;
}

/* Adds to the FROM list, and returns the entry's columns. */
List *
query_add_input(Query *query, RangeTblEntry *entry)
{
	RangeTblRef *reference = makeNode(RangeTblRef);

	query->rtable = lappend(query->rtable, entry);
	reference->rtindex = list_length(query->rtable);
	query->jointree->fromlist = lappend(query->jointree->fromlist, reference);
	return entry_columns(entry, reference->rtindex);
}

/* Takes a copy. */
TargetEntry *
query_add_output(Query *query, void *expression)
{
	TargetEntry *output = makeTargetEntry(
		copyObjectImpl(expression), (AttrNumber) (list_length(query->targetList) + 1), "c", false);

	query->targetList = lappend(query->targetList, output);
	query->hasSubLinks |= checkExprHasSubLink(expression);
	query->hasTargetSRFs |= expression_returns_set(expression);
	return output;
}

void
query_add_outputs(Query *query, const List *expressions)
{
	ListCell *cell;

	foreach(cell, expressions)
		(void) query_add_output(query, lfirst(cell));
}

/* Takes a copy; NULL is no condition. */
void
query_add_condition(Query *query, void *condition)
{
	List *all =
		list_concat(conjuncts_of(query->jointree->quals), conjuncts_of(copyObjectImpl(condition)));

	query->jointree->quals = all ? (Node *) make_ands_explicit(all) : NULL;
	query->hasSubLinks |= checkExprHasSubLink(condition);
}

/* SELECT * FROM entry */
Query *
query_of_entry(RangeTblEntry *entry)
{
	Query *query = query_create();

	query_add_outputs(query, query_add_input(query, entry));
	return query;
}

/* The same, for clauses that refer to its columns by their numbers. */
Query *
sortable_query_of_entry(RangeTblEntry *entry)
{
	Query *query = query_of_entry(entry);
	ListCell *cell;

	foreach(cell, query->targetList)
		lfirst_node(TargetEntry, cell)->ressortgroupref = lfirst_node(TargetEntry, cell)->resno;
	return query;
}

List *
query_outputs(const Query *query)
{
	return get_tlist_exprs(query->targetList, false);
}

/* For Rows of these values, the last of which is the weight unless that is to be added. */
TupleDesc
weighted_desc(const List *values, bool add_weight)
{
	List *columns = list_copy(values);

	return ExecTypeFromExprList(
		add_weight ? lappend(columns, makeNullConst(INT8OID, -1, InvalidOid)) : columns);
}

/* OFFSET 0 has the planner run the query by itself, as it is written. */
void
query_fence(Query *query)
{
	query->limitOffset =
		(Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(0), false, true);
	query->limitOption = LIMIT_OPTION_COUNT;
}

/* For grouping or sorting by one of the query's outputs. */
SortGroupClause *
default_sort_clause(Query *query, TargetEntry *output)
{
	SortGroupClause *clause = makeSortGroupClauseForSetOp(exprType((Node *) output->expr), false);

	clause->tleSortGroupRef = assignSortGroupRef(output, query->targetList);
	return clause;
}

/* Of a condition or a list of them. */
List *
conjuncts_of(Node *condition)
{
	List *conjuncts = NIL;
	ListCell *cell;

	if (condition == NULL)
		return NIL;
	if (!is_andclause(condition) && !IsA(condition, List))
		return list_make1(condition);
	foreach(cell, IsA(condition, List) ? (List *) condition : ((BoolExpr *) condition)->args)
		conjuncts = list_concat(conjuncts, conjuncts_of(lfirst(cell)));
	return conjuncts;
}

Node *
make_exists(Query *subquery, bool negated)
{
	SubLink *exists = makeNode(SubLink);

	exists->subLinkType = EXISTS_SUBLINK;
	exists->subselect = (Node *) subquery;
	exists->location = -1;
	return negated ? (Node *) make_notclause((Expr *) exists) : (Node *) exists;
}

/* By the operator that groups their type. */
Node *
make_equality(Node *left, Node *right)
{
	Oid equals;

	get_sort_group_operators(exprType(left), false, true, false, NULL, &equals, NULL, NULL);
	return (Node *) make_opclause(equals, BOOLOID, false, (Expr *) left, (Expr *) right, InvalidOid,
								  exprCollation(left));
}

Node *
make_null_test(Node *value, NullTestType test)
{
	NullTest *node = makeNode(NullTest);

	node->arg = (Expr *) value;
	node->nulltesttype = test;
	node->location = -1;
	return (Node *) node;
}

/* Without an argument, as count(*). */
Aggref *
make_aggregate(Oid function, Oid type, Node *argument, Expr *filter)
{
	Aggref *call = makeNode(Aggref);

	call->aggfnoid = function;
	call->aggtype = type;
	call->aggstar = argument == NULL;
	call->aggargtypes = argument ? list_make1_oid(exprType(argument)) : NIL;
	call->args = argument ? list_make1(makeTargetEntry((Expr *) argument, 1, NULL, false)) : NIL;
	call->aggfilter = filter;
	call->aggkind = AGGKIND_NORMAL;
	call->aggno = call->aggtransno = call->location = -1;
	return call;
}

Node *
null_like(const Node *value)
{
	return (Node *) makeNullConst(exprType(value), exprTypmod(value), exprCollation(value));
}

/* A copy of a sublink's test, with the subquery's outputs replaced by these columns. */
Node *
replace_sublink_parameters(Node *node, List *columns)
{
	if (node && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_SUBLINK)
		return copyObjectImpl(list_nth(columns, ((Param *) node)->paramid - 1));
	return expression_tree_mutator(node, replace_sublink_parameters, columns);
}

static bool
find_outer_reference(Node *node, int *depth)
{
	bool found;

	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return (int) ((Var *) node)->varlevelsup > *depth;
	if (!IsA(node, Query))
		return expression_tree_walker(node, find_outer_reference, depth);
	++*depth;
	found = query_tree_walker((Query *) node, find_outer_reference, depth, 0);
	--*depth;
	return found;
}

/* Whether a query, or an expression in one, uses a column of a query around that. */
bool
refers_outside(Node *node)
{
	int depth = node && IsA(node, Query) ? -1 : 0;

	return find_outer_reference(node, &depth);
}

/* A query that holds nothing but the entry, for looking into its expressions. */
Node *
entry_alone(RangeTblEntry *entry)
{
	Query *alone = query_create();

	alone->rtable = list_make1(entry);
	return (Node *) alone;
}

/* A copy of the expression for a subquery that has range table entry "varno" as its first. */
void *
push_down_except(const void *expression, int varno)
{
	Node *copy = copyObjectImpl(expression);
	List *vars = pull_vars_of_level(copy, 0);
	ListCell *cell;

	IncrementVarSublevelsUp(copy, 1, 0);
	foreach(cell, vars)
	{
		Var *var = lfirst(cell);

		if (var->varno != varno)
			continue;
		var->varno = 1;
		var->varlevelsup--;
	}
	return copy;
}

/*
 * Whether the condition compares an operand that "is_inner" accepts with another,
 * in the order by which the first one's type is grouped.
 */
bool
split_comparison(Node *condition, bool (*is_inner)(Node *, void *), void *argument, Node **inner,
				 Node **outer, bool *is_equality)
{
	OpExpr *comparison = (OpExpr *) condition;
	int side;
	int strategy;

	if (!is_opclause(condition) || list_length(comparison->args) != 2 ||
		checkExprHasSubLink(condition) ||
		(OidIsValid(comparison->inputcollid) &&
		 !get_collation_isdeterministic(comparison->inputcollid)))
		return false;
	side = is_inner(linitial(comparison->args), argument) ? 0 : 1;
	*inner = list_nth(comparison->args, side);
	*outer = list_nth(comparison->args, !side);
	if (!is_inner(*inner, argument) || (OidIsValid(exprCollation(*inner)) &&
										!get_collation_isdeterministic(exprCollation(*inner))))
		return false;
	strategy = get_op_opfamily_strategy(
		comparison->opno, lookup_type_cache(exprType(*inner), TYPECACHE_BTREE_OPFAMILY)->btree_opf);
	*is_equality = strategy == BTEqualStrategyNumber;

	/* Two timestamps can both equal one timestamptz. */
	return *is_equality
			   ? exprType(*inner) == exprType(*outer) ||
					 op_hashjoinable(comparison->opno, exprType(linitial(comparison->args)))
			   : strategy != InvalidStrategy;
}
