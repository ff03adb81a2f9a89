/*
 * stability.h
 *		Whether an expression gives the same result at every refresh, and for every row.
 */
#ifndef REPL_DELTA_STABILITY_H
#define REPL_DELTA_STABILITY_H

#include "nodes/pg_list.h"

extern Node *find_unstable(Node *node, const char **name);
extern List *aggregate_functions(Oid function);
extern bool needs_guard(Node *node, void *unused);
extern List *fold_policies(List *policies, bool *depends_on_session);

#endif
