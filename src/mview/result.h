/*
 * result.h
 *		Between a tree and the logs on one side, and the view on the other.
 */
#ifndef REPL_MVIEW_RESULT_H
#define REPL_MVIEW_RESULT_H

#include "delta/run.h"
#include "log/window.h"
#include "mview/protocol.h"

extern void result_load(Run *run, const Op *table, const LogWindow *window);
extern void result_send(const Run *run, Rows *changes, const Layout *layout, Batcher *batcher);

#endif
