/*
 * guard.h
 *		Keeping a view's rows as its last refresh left them, or knowing that they are not.
 */
#ifndef REPL_MVIEW_GUARD_H
#define REPL_MVIEW_GUARD_H

#include "base/triggers.h"

extern const TriggerFamily guard_triggers;

extern void guard_run_truncate(int32 mview, const char *sql);
extern void refuse_children(Oid relid);
extern void mviews_follow_ddl(const List *events);

#endif
