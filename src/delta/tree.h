/*
 * tree.h
 *		A query taken apart into operators, for each of which we know how a change
 *		to its inputs changes its rows.
 *
 * An operator is a query of its own, whose range table names other operators in
 * place of tables; see build.h.
 */
#ifndef REPL_DELTA_TREE_H
#define REPL_DELTA_TREE_H

#include "access/tupdesc.h"
#include "nodes/parsenodes.h"

#include "change/change.h"

/* Past this many subqueries or operators, a query is not taken apart. */
#define MAX_QUERY_PARTS 1000

typedef enum OpKind
{
	OP_TABLE,	 /* the columns of a table that any part of the query uses */
	OP_CONSTANT, /* VALUES or a function */
	OP_SELECT,	 /* an inner join, filter and projection */
	OP_SUBLINKS, /* a filter and projection of one input, with subqueries in them; or its join to a
					lateral entry */
	OP_OUTER_JOIN, /* left or full */
	OP_UNION_ALL,
	OP_GROUPED /* input rows with equal keys make their output rows together */
} OpKind;

/* How changes to what a subquery reads tell which rows it may treat differently. */
typedef struct Influence
{
	struct Op *source;
	List *keys;			  /* expressions over the source's rows */
	List *conditions;	  /* on a row (entry 1) and a changed key (2); NIL for any row */
	bool by_equality;	  /* so that a row meets one key at most */
	bool null_is_any_key; /* else a null key meets no row */
} Influence;

typedef struct Op
{
	OpKind kind;
	int id; /* greater than those of all operators below it */
	Query *query;
	int width;
	TupleDesc desc; /* its columns, then a weight */
	List *inputs;	/* the first entries of the range table */
	Bitmapset *below;
	int64 size;		/* how many operators running it takes, each as often as it is read */
	bool barrier;	/* no condition that could leak may enter it */
	bool separable; /* each row comes from certain rows of tables, whatever the others */
	bool opaque;	/* the planner does not carry a join's conditions into it */

	/* Columns that tell its rows apart, if "has_unique". */
	bool has_unique;
	bool unique_is_never_null;
	Bitmapset *unique;

	/* OP_TABLE */
	Oid relid;
	List *partitions; /* and the table itself */
	Bitmapset *columns;

	List *influences;	   /* OP_SUBLINKS */
	struct Op *equivalent; /* OP_OUTER_JOIN: the same rows, from simpler operators */

	/* OP_GROUPED: the keys are the first columns of each input and of the output. */
	int nkeys;
	TupleDesc key_desc;
	struct Totals *totals; /* if its aggregates can move by arithmetic */

	List *plans; /* see task.c */
} Op;

typedef struct Tree
{
	MemoryContext context;
	const char *obstacle;	 /* what the query has that cannot be followed, or NULL */
	bool lacks_only_tables;	 /* that is the obstacle */
	bool depends_on_session; /* through a policy */
	List *ops;
	List *tables; /* the OP_TABLE among them */
	Op *root;
	List *order; /* SortGroupClause, whose references are the root's columns from 1 */
	bool has_totals;
	bool recomputes;  /* so that a few changes can turn out to be much work */
	bool breaks_ties; /* so that the original query may give other rows */

	/*
	 * A refresh either says which rows came and went or, with "sliced", gives
	 * anew all those of that operator's touched keys.
	 */
	RowKey key; /* never null */
	Op *sliced;
	RowKey slice; /* the outputs that are its keys */
	bool slice_is_one_row;

	MemoryContext plan_context;
	int plans;
} Tree;

extern Tree *tree_of_query(const Query *rewritten);

/* Taking a query apart leaves some operators that nothing reads. */
static inline bool
op_is_used(const Tree *tree, int id)
{
	return id == tree->root->id || bms_is_member(id, tree->root->below);
}

/* obstacles.c */
extern const char *entry_obstacle(const RangeTblEntry *entry);

/* unique.c */
extern List *primary_key_columns(Oid relid);

/* advice.c */
extern List *tree_missing_indexes(const Tree *tree);

#endif
