/*
 * commit.h
 *		Views that each writer brings up to date as it commits.
 */
#ifndef REPL_MVIEW_COMMIT_H
#define REPL_MVIEW_COMMIT_H

#include "access/xact.h"

#include "mview/mview.h"

/* commit.c */
extern void commit_views_at_xact(XactEvent event);
extern void commit_views_lock_with(const List *relids);
extern void commit_view_recheck(Oid relid);
extern void commit_view_changed(const Mview *mview);

/* subscribe.c */
extern bool any_commit_views(void);
extern void commit_view_check(const Mview *mview, const char *schedule);
extern List *commit_view_masters(const Mview *mview);
extern void commit_view_lock_masters(const Mview *mview);
extern void commit_view_subscribe(Mview *mview, bool mend);
extern bool commit_view_is_welcome(const Mview *mview, const List *masters);
extern bool commit_view_is_subscribed(Mview *mview, const List *masters);
extern void commit_view_unsubscribe(const Mview *mview);

#endif
