/*
 * groups.c
 *		Makes operators of GROUP BY and DISTINCT.
 *
 * Each gets an input that computes its keys and arguments, so that its own
 * query holds only columns and calls.  What uses the calls goes above it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_agg.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "delta/decompose.h"

#define MAX_GROUPING_SETS 64

/* The query's inputs have the keys first, and so has the query. */
Op *
grouped_op(Tree *tree, Query *query, const List *inputs, int nkeys)
{
	for (int i = 0; i < nkeys; i++)
	{
		Oid collation =
			exprCollation((Node *) list_nth_node(TargetEntry, query->targetList, i)->expr);

		if (OidIsValid(collation) && !get_collation_isdeterministic(collation))
			tree_obstruct(tree, "groups under a nondeterministic collation");
	}
	return tree_add(tree, (Op){.kind = OP_GROUPED,
							   .query = query,
							   .inputs = list_copy(inputs),
							   .nkeys = Min(nkeys, INDEX_MAX_KEYS)});
}

/* SELECT the input's first "ngroups" columns, calls FROM input GROUP BY those */
static Op *
aggregate_op(Tree *tree, Op *input, int nkeys, int ngroups, const List *calls)
{
	Query *query = query_create();
	List *columns = query_add_input(query, op_entry(input, READ_INHERITED));

	for (int i = 0; i < ngroups; i++)
		query->groupClause =
			lappend(query->groupClause,
					default_sort_clause(query, query_add_output(query, list_nth(columns, i))));
	query_add_outputs(query, calls);
	query->hasAggs = calls != NIL || ngroups == 0;
	return grouped_op(tree, query, list_make1(input), nkeys);
}

Op *
distinct_op(Tree *tree, Op *input)
{
	return aggregate_op(tree, input, input->width, input->width, NIL);
}

/* For a column that the keys determine, but that cannot be grouped by. */
static Aggref *
any_value_of(Node *column)
{
	Aggref *call = make_aggregate(catalog_function("any_value"), exprType(column), column, NULL);

	call->aggcollid = call->inputcollid = exprCollation(column);
	return call;
}

static Node *
grouping_value(const GroupingFunc *grouping, const List *set)
{
	int32 bits = 0;
	ListCell *cell;

	foreach(cell, grouping->refs)
		bits = (bits << 1) | !list_member_int(set, lfirst_int(cell));
	return (Node *) makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(bits), false,
							  true);
}

typedef struct Grouping
{
	Query *query;
	List *wanted; /* the keys, then the other columns and calls that the rest of the query uses */
	int nkeys;
	FromItem *input;
	List *inputs; /* the expressions behind its columns */
	List *calls;  /* for each of "wanted", its aggregate over the input, or NULL */
} Grouping;

/* They are computed once for a group, from its keys, even if it has no rows. */
static void
lower_direct_arguments(Tree *tree, Grouping *grouping, Aggref *call)
{
	Node *arguments = (Node *) call->aggdirectargs;

	if (!contain_var_clause(arguments) && !checkExprHasSubLink(arguments))
		return;
	if (grouping->query->groupingSets || grouping->nkeys == 0)
		tree_obstruct(tree, "a column or subquery before WITHIN GROUP, without a plain GROUP BY");
	call->aggdirectargs = lower_arguments(call->aggdirectargs, NULL, &grouping->inputs);
}

static void
lower_calls(Tree *tree, Grouping *grouping)
{
	ListCell *cell;

	grouping->inputs = list_truncate(list_copy(grouping->wanted), grouping->nkeys);
	foreach(cell, grouping->wanted)
	{
		Node *value = lfirst(cell);
		Aggref *call = IsA(value, Aggref) ? copyObject((Aggref *) value) : NULL;

		if (call)
		{
			call->args = lower_arguments(call->args, call->aggfilter, &grouping->inputs);
			lower_direct_arguments(tree, grouping, call);
			call->aggfilter = lower_filter(call->aggfilter, &grouping->inputs);
		}
		else if (!IsA(value, GroupingFunc))
		{
			Var *column = column_for(&grouping->inputs, value);

			if (foreach_current_index(cell) >= grouping->nkeys &&
				!OidIsValid(lookup_type_cache(column->vartype, TYPECACHE_LT_OPR)->lt_opr))
				call = any_value_of((Node *) column);
		}
		grouping->calls = lappend(grouping->calls, call);
	}
}

/* The input's columns that a set groups by: its keys, then those that they determine. */
static List *
grouped_columns(Grouping *grouping, const List *set, int *nkeys)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, set)
	{
		TargetEntry *key = get_sortgroupref_tle(lfirst_int(cell), grouping->query->targetList);

		columns = list_append_unique(columns, column_for(&grouping->inputs, (Node *) key->expr));
	}
	*nkeys = list_length(columns);
	for (int i = grouping->nkeys; i < list_length(grouping->wanted); i++)
		if (IsA(list_nth(grouping->wanted, i), Var) && list_nth(grouping->calls, i) == NULL)
			columns =
				lappend(columns, column_for(&grouping->inputs, list_nth(grouping->wanted, i)));
	return columns;
}

static Node *
lower_columns(Node *node, List **columns)
{
	if (node && IsA(node, Var))
		return (Node *) column_for(columns, node);
	return expression_tree_mutator(node, lower_columns, columns);
}

/* Gives the wanted values for one grouping set, a list of references to the target list. */
static Op *
grouping_set_op(Tree *tree, Grouping *grouping, const List *set)
{
	int nkeys;
	List *groups = grouped_columns(grouping, set, &nkeys);
	List *columns = list_copy(groups);
	List *results = list_copy(groups);
	List *outputs = NIL;
	List *calls;
	Op *op;

	for (int i = 0; i < list_length(grouping->wanted); i++)
	{
		Node *value = list_nth(grouping->wanted, i);
		Node *call = list_nth(grouping->calls, i);

		if (IsA(value, GroupingFunc))
			value = grouping_value((GroupingFunc *) value, set);
		else if (call || list_member(groups, column_for(&grouping->inputs, value)))
			value = (Node *) column_for(
				&results, call ? call : (Node *) column_for(&grouping->inputs, value));
		else
			value = null_like(value);
		outputs = lappend(outputs, value);
	}
	calls = (List *) lower_columns((Node *) list_copy_tail(results, list_length(groups)), &columns);
	op = aggregate_op(tree, select_op(tree, list_make1(grouping->input), NIL, columns), nkeys,
					  list_length(groups), calls);
	return select_op(tree, list_make1(item_of_op(op)), NIL, outputs);
}

static List *
grouping_sets(Tree *tree, const Query *query)
{
	List *set = NIL;
	List *sets;
	ListCell *cell;

	foreach(cell, query->groupClause)
		set = lappend_int(set, (int) lfirst_node(SortGroupClause, cell)->tleSortGroupRef);
	sets = expand_grouping_sets(query->groupingSets, query->groupDistinct, MAX_GROUPING_SETS);
	if (query->groupingSets && sets == NIL)
		tree_obstruct(tree, psprintf("more than %d grouping sets", MAX_GROUPING_SETS));
	return sets ? sets : list_make1(set);
}

/* Returns what is left of the query. */
Query *
lower_grouping(Tree *tree, Query *query)
{
	Lowering lowering = {.call = T_Aggref};
	Grouping grouping = {.query = query};
	List *outputs;
	Node *having;
	List *parts = NIL;
	Query *above;
	ListCell *cell;

	foreach(cell, query->groupClause)
		(void) column_for(&lowering.columns,
						  get_sortgroupclause_expr(lfirst(cell), query->targetList));
	grouping.nkeys = list_length(lowering.columns);
	if (query->groupingSets && grouping.nkeys < list_length(query->groupClause))
		tree_obstruct(tree, "grouping sets that name one expression by two positions");
	outputs = (List *) lower_expression((Node *) query->targetList, &lowering);
	having = lower_expression(query->havingQual, &lowering);
	grouping.wanted = lowering.columns;
	lower_calls(tree, &grouping);
	grouping.input = item_of_op(from_clause_op(tree, query, grouping.inputs));
	foreach(cell, grouping_sets(tree, query))
		parts = lappend(parts, grouping_set_op(tree, &grouping, lfirst(cell)));

	above = query_above(query, union_all_op(tree, parts), outputs);
	above->hasWindowFuncs = query->hasWindowFuncs;
	above->windowClause = query->windowClause;
	query_add_condition(above, having);
	return above;
}
