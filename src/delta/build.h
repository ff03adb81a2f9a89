/*
 * build.h
 *		Putting queries together.
 *
 * Our queries read *sources*: range table entries of kind RTE_NAMEDTUPLESTORE,
 * named by a Reading and a number.  Before planning, expand.c replaces those
 * that stand for operators.
 */
#ifndef REPL_DELTA_BUILD_H
#define REPL_DELTA_BUILD_H

#include "delta/tree.h"

typedef enum Reading
{
	READ_INHERITED = 'o', /* an operator, read as the one around it is */
	READ_NOW = 'n',
	READ_BEFORE = 'b', /* as at the last refresh */
	READ_MOMENT = 'm', /* either, as each run of the plan says */
	READ_KEPT = 'k',   /* the rows of a separable operator that are in both */
	READ_ROWS = 'r'	   /* no operator, but the rows given to the plan under this number */
} Reading;

extern char *source_name(Reading reading, int number);
extern RangeTblEntry *source_entry(Reading reading, int number, TupleDesc desc, int width);
extern RangeTblEntry *op_entry(const Op *op, Reading reading);
extern RangeTblEntry *subquery_entry(Query *subquery);
extern RangeTblEntry *table_entry(Oid relid);
extern Op *entry_op(const Tree *tree, const RangeTblEntry *entry);

static inline Reading
name_reading(const char *name)
{
	return name[0];
}

static inline int
name_number(const char *name)
{
	return (int) strtol(name + 1, NULL, 10);
}

extern Query *query_create(void);
extern List *query_add_input(Query *query, RangeTblEntry *entry);
extern List *entry_columns(const RangeTblEntry *entry, int index);
extern TargetEntry *query_add_output(Query *query, void *expression);
extern void query_add_outputs(Query *query, const List *expressions);
extern void query_add_condition(Query *query, void *condition);
extern Query *query_of_entry(RangeTblEntry *entry);
extern Query *sortable_query_of_entry(RangeTblEntry *entry);
extern List *query_outputs(const Query *query);
extern TupleDesc weighted_desc(const List *values, bool add_weight);
extern void query_fence(Query *query);
extern SortGroupClause *default_sort_clause(Query *query, TargetEntry *output);

extern List *conjuncts_of(Node *condition);
extern Node *make_exists(Query *subquery, bool negated);
extern Node *make_equality(Node *left, Node *right);
extern Node *make_null_test(Node *value, NullTestType test);
extern Aggref *make_aggregate(Oid function, Oid type, Node *argument, Expr *filter);
extern Node *null_like(const Node *value);
extern Node *replace_sublink_parameters(Node *node, List *columns);
extern bool refers_outside(Node *node);
extern Node *entry_alone(RangeTblEntry *entry);
extern void *push_down_except(const void *expression, int varno);
extern bool split_comparison(Node *condition, bool (*is_inner)(Node *, void *), void *argument,
							 Node **inner, Node **outer, bool *is_equality);

#endif
