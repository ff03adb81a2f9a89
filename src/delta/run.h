/*
 * run.h
 *		Working out, from the changes to a tree's tables, those to its result.
 *
 * Everything runs under the active snapshot, which sees the tables as they are
 * after the changes.
 */
#ifndef REPL_DELTA_RUN_H
#define REPL_DELTA_RUN_H

#include "datatype/timestamp.h"
#include "tcop/dest.h"
#include "utils/snapshot.h"

#include "delta/rows.h"
#include "delta/tree.h"

#define QUERY_LABEL "query of a materialized view"

/* In place of a number of groups. */
#define TOTALS_NOT_KEPT (-1)

/* What a run knows of one operator. */
typedef struct Progress
{
	Rows *changes; /* NULL if there are none */
	struct Past *past;
	int64 groups; /* whose totals are kept */
	Rows *totals_now;
	Rows *totals_before;
} Progress;

typedef enum Outcome
{
	RUN_GOING,
	RUN_TOO_DEAR, /* running the query costs less */
	RUN_TOO_LARGE /* a table's changes had to be in memory, and did not fit */
} Outcome;

typedef struct Run
{
	Tree *tree;
	MemoryContext context;
	int32 reader;		/* who owns the totals; 0 if none are kept */
	Progress *progress; /* by the operators' IDs */
	Bitmapset *changed;
	Rows *touched; /* the keys of tree->sliced, whose rows are the root's changes */
	Snapshot totals_before;

	/* In the planner's units. */
	bool (*may_give_up)(const void *argument); /* asked once it matters; NULL for no */
	const void *argument;
	double cost_of_comparing; /* the view with all the query's rows */
	double cost_of_complete;  /* 0 while we would not give up */
	double time_of_complete;  /* in microseconds, should the estimates be wrong; or 0 */
	TimestampTz started;
	bool is_finishing; /* with the sliced operator */
	double spent;
	Outcome outcome;

	uint32 variant; /* a hash of what plans depend on besides their task */
	List *all_rows;
} Run;

/* run.c */
extern Run *run_begin(Tree *tree, int32 reader, const bytea *memo);
extern Rows *run_table_changes(Run *run, const Op *table);
extern bool run_can_afford(Run *run, double cost);
extern bool run_has_time(Run *run);
extern bool run_spend(Run *run, double cost);
extern bytea *run_memo(const Run *run);
extern void run_end(Run *run);

/* changes.c */
extern Rows *run_changes(Run *run);

/* totals.c */
extern void run_build_totals(Run *run);

/* task.c */
extern void run_whole_query(Run *run, int plan_options, DestReceiver *receiver);

/* past_plan.c */
extern void past_scan_install(void);

#endif
