/*
 * policy.h
 *		Holding rows to the row security policies that SQL would apply for a role.
 */
#ifndef REPL_DEFER_POLICY_H
#define REPL_DEFER_POLICY_H

#include "executor/tuptable.h"

#include "change/change.h"

typedef struct Policies Policies;

/* Their subqueries see the database as it is now.  "key_column" is any of the table's key. */
extern Policies *policies_begin(Oid relid, const char *key_column, Oid role);
extern bool policies_show(Policies *policies, TupleTableSlot *row);

/* A RowInspector. */
extern void policies_enforce(ChangeKind kind, bool is_new, TupleTableSlot *row, void *argument);
extern void policies_end(Policies *policies);

extern void report_forbidden_row(Oid relid, Oid role) __attribute__((noreturn));

#endif
