/*
 * store.h
 *		Inserting, updating and deleting the rows of one leaf, as the executor would.
 */
#ifndef REPL_APPLY_STORE_H
#define REPL_APPLY_STORE_H

#include "nodes/execnodes.h"

#include "apply/checks.h"
#include "apply/target.h"
#include "base/triggers.h"

/* No more inserts than this are held back, in all leaves together. */
#define MAX_BATCH_ROWS 1000

/* Sees a row, with the root's columns, before it is replaced or, if it "is_new", stored. */
typedef void (*RowInspector)(ChangeKind kind, bool is_new, TupleTableSlot *row, void *argument);

typedef struct WriteOptions
{
	bool load;				 /* the caller has emptied the table, and rebuilds its indexes */
	bool triggers_may_query; /* the table, whose indexes must then keep up */
	bool check_domains;
	bool absent_is_default; /* in an inserted row */
	Oid author;				/* if valid, what current_user stands for in those defaults */
	bool keys_may_change;
	bool *missed_a_row; /* if given, set instead of failing */
	bool *contested;	/* if given, set instead of waiting for a row, which is then left alone */
	const TriggerFamily *skipped_triggers[2];
	RowInspector inspect; /* may be NULL */
	void *inspector_argument;
	Snapshot crosscheck;  /* if given, it must see each row that is replaced */
	Checks *index_checks; /* if given, likewise those of indexes */
	Checks *foreign_keys; /* receives the checks that the caller is to run */
} WriteOptions;

/* What the stores of one target share. */
typedef struct StoreContext
{
	Target *target;
	WriteOptions options;
	EState *estate;
	EPQState epq;
	Checks *index_checks;
	ChangeKind kind; /* at hand; an update may move its row to another leaf */
} StoreContext;

typedef struct Store Store;

extern void report_concurrent_update(void) __attribute__((noreturn));
extern Store *store_open(StoreContext *context, Leaf *leaf);
extern bool store_runs_user_code(const Store *store);
extern bool store_accepts(Store *store, TupleTableSlot *root_row);
extern bool store_insert(Store *store, TupleTableSlot *root_row);
extern bool store_update(Store *store, TupleTableSlot *root_row);
extern bool store_delete(Store *store);
extern bool store_has_batch(const Store *store);
extern void store_flush(Store *store);
extern void store_close(Store *store);

#endif
