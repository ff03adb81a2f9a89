/*
 * steps.h
 *		What the site that administers a group asks of each master, itself included.
 *
 * Another master takes its steps within the link's transaction, as the link's user.
 */
#ifndef REPL_MASTER_STEPS_H
#define REPL_MASTER_STEPS_H

#include "master/group.h"

/* Arguments and results are text; see steps.c for each one's. */
typedef enum StepKind
{
	STEP_IDENTIFY,
	STEP_DEFINE,
	STEP_LIST_MISSING,
	STEP_CREATE,
	STEP_ALIGN,
	STEP_PROCEDURE,
	STEP_HOLD,
	STEP_LOCK,
	STEP_RESTART,
	STEP_EXPECT,
	STEP_VERSIONS,
	STEP_SUSPEND,
	STEP_PUSH,
	STEP_STATE,
	STEP_CAN_PREPARE,
	STEP_HAS_DELIVERED,
	STEP_DROP
} StepKind;

#define PUSH_MOVED "moved"

extern char *step_at(const MasterGroup *group, const char *site, StepKind kind, List *arguments);
extern List *all_masters(const MasterGroup *group);
extern bool require_reachable(const MasterGroup *group, const char *site);
extern void publish_definition(const char *name, bool to_all);
extern char *text_of_bytes(ByteReader bytes);

#endif
