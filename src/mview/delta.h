/*
 * delta.h
 *		From a table's net changes to those of a view on it.
 */
#ifndef REPL_MVIEW_DELTA_H
#define REPL_MVIEW_DELTA_H

#include "log/window.h"
#include "mview/protocol.h"
#include "mview/shape.h"

extern void delta_send(const Shape *shape, const LogWindow *window, const Layout *output,
					   Batcher *batcher);

#endif
