/*
 * task.h
 *		The queries that a run makes, and what its files need of each other.
 */
#ifndef REPL_DELTA_TASK_H
#define REPL_DELTA_TASK_H

#include "utils/queryenvironment.h"

#include "delta/build.h"
#include "delta/run.h"

/* Also the weight of the rows that a query gives, unless it has its own. */
typedef enum Moment
{
	MOMENT_BEFORE = -1,
	MOMENT_NOW = 1
} Moment;

/*
 * The plan is kept.  So the query must follow from the task's fields, but for the
 * contents of its rows, and from which operators have changed.
 */
typedef struct Task
{
	Op *op;
	Query *(*build)(const Run *run, const struct Task *task);
	const void *subject;
	uint64 detail;
	List *rows;	   /* what READ_ROWS numbers; elements may be NULL */
	bool weighted; /* the query's last output is the weight */
	int plan_options;
} Task;

/* run.c */
extern Rows *run_rows(Run *run, TupleDesc desc);

static inline Rows *
changes_of(const Run *run, const Op *op)
{
	return run->progress[op->id].changes;
}

/* task.c */
extern RangeTblEntry *rows_entry(const Task *task, int number);
extern Node *weight_suits_moment(Node *weight);
extern Query *build_subject(const Run *run, const Task *task);
extern double task_cost(Run *run, const Task *task);
extern double task_estimate_rows(Run *run, const Task *task);
extern Rows *task_run(Run *run, const Task *task, Moment moment, Rows *into);
extern void task_run_twice(Run *run, const Task *task, Rows *into);
extern double whole_query_cost(Run *run);

/* expand.c */
typedef struct Expansion
{
	const Run *run;
	bool uses_totals;
	bool sideways; /* carry join keys into opaque operators */
	bool went_sideways;
	List *sources; /* the names of the pasts and totals that the plan will ask for */
	double cost;   /* of reading those totals */
} Expansion;

extern void expand_query(Expansion *expansion, Query *query);

/* sideways.c */
extern bool pass_keys_sideways(const Tree *tree, Query *query);

/* changes.c */
extern void append_input_changes(Run *run, const Op *op, Rows *into);

/* touched.c */
extern Rows *touched_keys(Run *run, Op *op);
extern void run_for_keys(Run *run, Op *op, const Query *query, Rows *keys, bool before, Rows *into);
extern double cost_for_one_key(Run *run, Op *op);

/* sublinks.c */
extern void find_sublink_changes(Run *run, Op *op, Rows *into);

/* past_plan.c and past_scan.c */
extern void mark_for_past_scan(Query *query, const Op *table, char *name, int64 changes);
extern void *past_for_scan(Run *run, const Op *table, Reading reading);

/* totals.c */
extern void find_total_changes(Run *run, Op *op, Rows *into);
extern Rows *totals_rows(Run *run, const Op *op, Moment moment);

#endif
