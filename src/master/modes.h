/*
 * modes.h
 *		Suspending a group, and which of its masters are synchronous.
 */
#ifndef REPL_MASTER_MODES_H
#define REPL_MASTER_MODES_H

#include "master/group.h"

extern void suspend_and_drain(const MasterGroup *group);
extern void group_resume(const MasterGroup *group);
extern void make_synchronous(const MasterGroup *group, const char *site);
extern bool quieten_for_copy(const MasterGroup *group, const char *site, bool synchronous);

#endif
