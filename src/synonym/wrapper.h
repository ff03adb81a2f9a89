/*
 * wrapper.h
 *		The parts of the foreign-data wrapper.
 */
#ifndef REPL_SYNONYM_WRAPPER_H
#define REPL_SYNONYM_WRAPPER_H

#include "foreign/fdwapi.h"

#include "synonym/rows.h"
#include "synonym/ship.h"

typedef enum Delivery
{
	DELIVER_BY_CURSOR,
	DELIVER_LOCKED,	   /* the same, but no further ahead than needed */
	DELIVER_SPARINGLY, /* the same, starting with one row, since others skip what we lock */
	DELIVER_AT_ONCE,
	DELIVER_NOTHING
} Delivery;

/* A ForeignScan's fdw_private.  Its fdw_exprs are the statement's values. */
typedef struct RemoteStatement
{
	SqlTemplate *sql;
	List *columns; /* see describe_columns */
	List *attnums; /* of each column in the scanned table; NIL if there is no such table */
	Delivery delivery;
	bool gives_count; /* its count is that of our statement */
	bool reads_view;  /* which may do anything */
	bool writes;
	bool hides_writes; /* in a WITH query, so that its count does not tell */
	Oid role;		   /* InvalidOid for the current one */
} RemoteStatement;

/* A row's remote table travels in this system column, beside its ctid. */
#define TABLE_OID_ATTNUM MinCommandIdAttributeNumber

/* scan.c */
extern List *remote_statement_list(const RemoteStatement *statement);
extern void scans_start_before_write(const EState *estate, const Link *link);
extern void explain_remote(struct ExplainState *explain, Oid server, const char *sql);
extern void scan_callbacks(FdwRoutine *routine);

/* paths.c and plans.c */
typedef struct RemoteRelation
{
	RemoteTable *table; /* if it is one */
	Ordering ordering;
	Bitmapset *relids;
	List *conditions;	  /* that are sent: bare expressions */
	bool is_complete;	  /* there are no others */
	bool is_also_written; /* by the statement, other than through this scan */
	Cost work;			  /* of the remote side */
	List *outputs;		  /* of a grouping: TargetEntry */
} RemoteRelation;

extern bool can_ship_restriction(PlannerInfo *root, RestrictInfo *restriction, RelOptInfo *rel);
extern void ship_order_and_limit(PlannerInfo *root, Query *query, Shipment *shipment);
extern void path_callbacks(FdwRoutine *routine);
extern void plan_callbacks(FdwRoutine *routine);

/* whole.c */
extern void whole_statements_install(void);

/* modify.c, insert.c and update.c */
typedef struct Inserter Inserter;
typedef struct Updater Updater;

/* What a statement keeps for a synonym that it writes. */
typedef struct Modification
{
	ResultRelInfo *target;
	EState *estate;
	RemoteTable *table;
	Link *link;
	bool has_begun;
	char *returning;	/* the columns' names, if the stored row is needed */
	List *returned;		/* the same, as describe_columns has them */
	Inserter *inserter; /* both, if an UPDATE moves rows here */
	Updater *updater;
} Modification;

/* What the planner tells of a statement's columns. */
typedef struct Assignments
{
	List *defaulted;	  /* the attnums that are left to the remote default */
	List *values_columns; /* for each attnum, its column of an INSERT's VALUES, or 0 */
	OverridingKind overriding;
	bool may_read_target; /* through a volatile function, which sees the rows so far */
} Assignments;

extern char *describe_stored_row(Relation rel, List **columns);
extern void store_returned_row(const TupleTableSlot *from, int skipped, TupleTableSlot *to);
extern void modify_callbacks(FdwRoutine *routine);

extern Inserter *inserter_create(Modification *modification, ModifyTableState *node,
								 const Assignments *assignments);
extern TupleTableSlot *inserter_add(Inserter *inserter, TupleTableSlot *row);
extern void inserter_finish(Inserter *inserter);
extern void inserters_install(void);

extern void add_row_identity(PlannerInfo *root, Index index, RangeTblEntry *entry, Relation rel);
extern Updater *updater_create(Modification *modification, ModifyTableState *node,
							   const Assignments *assignments);
extern TupleTableSlot *updater_write(Updater *updater, bool deleting, TupleTableSlot *row,
									 TupleTableSlot *plan_row);

/* analyze.c */
extern bool analyze_synonym(Relation rel, AcquireSampleRowsFunc *acquire, BlockNumber *pages);

#endif
