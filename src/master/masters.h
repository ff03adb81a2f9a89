/*
 * masters.h
 *		What the commands on masters share with those on a group's contents.
 */
#ifndef REPL_MASTER_MASTERS_H
#define REPL_MASTER_MASTERS_H

#include "master/group.h"

extern char *site_argument(FunctionCallInfo fcinfo);
extern List *missing_tables(const MasterGroup *group, const char *site, const List *relids);
extern List *create_missing_tables(const MasterGroup *group, const char *site, const List *relids);
extern void complete_tables(const MasterGroup *group, const char *site, const List *members,
							const List *created);

#endif
