/*
 * refresh.h
 *		Refreshing views together.
 */
#ifndef REPL_MVIEW_REFRESH_H
#define REPL_MVIEW_REFRESH_H

#include "mview/receive.h"

/* refresh.c */
extern int64 refresh_views(FunctionCallInfo fcinfo, const List *relids, const char *method,
						   bool atomic, bool nested);
extern void refresh_completely(Mview *mview);
extern void refresh_new_views(const List *mviews);
extern void refresh_from_recording(Mview *mview, const Answer *answer,
								   const MessageSource *messages);
extern void refresh_at_commit(Mview *mview, const Request *request, Query *query,
							  int32 parts_applied);

/* order.c */
extern List *mviews_in_dependency_order(const List *relids, bool nested);
extern List *mviews_built_on(const List *tables, bool nested);
extern List *mviews_that_may_be_stale(void);

#endif
