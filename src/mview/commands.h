/*
 * commands.h
 *		Creating, changing and dropping views.
 */
#ifndef REPL_MVIEW_COMMANDS_H
#define REPL_MVIEW_COMMANDS_H

#include "mview/mview.h"

extern void mview_drop(Oid relid, bool preserve_table, bool cascade);
extern void mview_forget(Mview *mview);
extern void refuse_unsupported(bool given, const char *argument);

#endif
