/*
 * decompose.h
 *		What the files that make a tree need of each other.
 */
#ifndef REPL_DELTA_DECOMPOSE_H
#define REPL_DELTA_DECOMPOSE_H

#include "delta/build.h"

/* An operator, and for each of its columns the Var by which some query knows it. */
typedef struct FromItem
{
	Op *op;
	List *columns;
} FromItem;

/* obstacles.c */
extern const char *clause_obstacle(const Query *query);
extern const char *sublink_obstacle(const SubLink *sublink);

/* simplify.c */
extern void simplify_query(Tree *tree, Query *query);

/* tree.c */
extern void tree_obstruct(Tree *tree, const char *obstacle);
extern Op *tree_add(Tree *tree, Op op);
extern Op *op_of_query(Tree *tree, Query *query);
extern Op *op_of_entry(Tree *tree, RangeTblEntry *entry);
extern Op *union_all_op(Tree *tree, const List *inputs);

/* joins.c */
extern FromItem *item_of_op(Op *op);
extern List *distinct_columns(void *expression);
extern void refer_to_items(void *expression, const List *items);
extern void gather_items(Tree *tree, Query *query, Node *from, List **items, List **conditions);
extern Op *select_op(Tree *tree, const List *items, const List *conditions, const List *outputs);
extern Op *from_clause_op(Tree *tree, Query *query, const List *outputs);

/* lowering.c */

/* Replaces expressions by the columns of a lower operator, adding those that are new. */
typedef struct Lowering
{
	List *columns;
	NodeTag call; /* the kind of call that is lowered, besides plain columns */
	int depth;
} Lowering;

extern Var *column_for(List **columns, Node *value);
extern Node *lower_expression(Node *node, Lowering *lowering);
extern List *lower_arguments(List *arguments, Expr *filter, List **columns);
extern Expr *lower_filter(Expr *filter, List **columns);
extern Query *query_above(const Query *query, Op *op, List *outputs);

/* groups.c */
extern Op *grouped_op(Tree *tree, Query *query, const List *inputs, int nkeys);
extern Op *distinct_op(Tree *tree, Op *input);
extern Query *lower_grouping(Tree *tree, Query *query);

/* windows.c */
extern Query *lower_windows(Tree *tree, Query *query);
extern Op *distinct_on_op(Tree *tree, Query *query);

/* influence.c */
extern List *find_influences(Tree *tree, Query *query);

/* unique.c */
extern void find_unique_columns(Op *op);
extern void find_root_keys(Tree *tree);

/* ties.c */
extern bool aggregate_follows_order(const Aggref *aggregate);
extern bool window_call_follows_order(const WindowFunc *call, const List *windows);
extern void break_ties(Tree *tree);

#endif
