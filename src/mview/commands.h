/*
 * commands.h
 *		Creating, changing and dropping views.
 */
#ifndef REPL_MVIEW_COMMANDS_H
#define REPL_MVIEW_COMMANDS_H

#include "mview/mview.h"

#include "nodes/primnodes.h"
#include "mview/protocol.h"

/* Creating a view takes these, in order, with its definition set in between. */
extern void mview_name(Mview *mview, RangeVar *name);
extern Answer *mview_prepare(Mview *mview);
extern void mview_establish(Mview *mview, RangeVar *name, const Answer *description,
							const char *tablespace, const char *storage);

extern void mview_drop(Oid relid, bool preserve_table, bool cascade);
extern void mview_forget(Mview *mview);
extern void refuse_unsupported(bool given, const char *argument);

#endif
