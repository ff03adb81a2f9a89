/*
 * group.h
 *		Refresh groups: named lists of views, with a schedule.
 */
#ifndef REPL_MVIEW_GROUP_H
#define REPL_MVIEW_GROUP_H

#include "nodes/pg_list.h"

/* For the current role.  "schedule" may be NULL. */
extern void refresh_group_create(const char *name, const List *relids, const char *schedule);

#endif
