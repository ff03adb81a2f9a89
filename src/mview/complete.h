/*
 * complete.h
 *		Running a view's query.
 */
#ifndef REPL_MVIEW_COMPLETE_H
#define REPL_MVIEW_COMPLETE_H

#include "nodes/parsenodes.h"

#include "delta/run.h"
#include "mview/protocol.h"

extern Layout *query_layout(const Query *query, int encoding);
extern void query_check(Query *rewritten);
extern void query_send_rows(Query *rewritten, Run *run, const Layout *layout, Batcher *batcher);

#endif
