/*
 * stability.h
 *		Whether an expression gives the same result at every refresh.
 */
#ifndef REPL_DELTA_STABILITY_H
#define REPL_DELTA_STABILITY_H

#include "nodes/pg_list.h"

extern Node *find_unstable(Node *node, const char **name);
extern List *fold_policies(List *policies, bool *depends_on_session);

#endif
