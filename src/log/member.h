/*
 * member.h
 *		The tables of master groups, whose changes are recorded in their group's queue.
 */
#ifndef REPL_LOG_MEMBER_H
#define REPL_LOG_MEMBER_H

#include "base/triggers.h"
#include "change/change.h"
#include "change/layout.h"
#include "log/storage.h"

typedef struct Member
{
	int32 id;	  /* at this site */
	int32 number; /* within the group, at every site */
	int32 log;
	const char *group;
	Oid relid;		/* InvalidOid if it has been dropped */
	bool active;	/* else it has been removed, but changes may still come */
	int32 slot;		/* this site's, within the group */
	bool versioned; /* the latest change wins */
	List *renames;	/* pairs of column names; the second is empty if it was dropped */
} Member;

extern const TriggerFamily member_triggers;

/* While set, changes of members are not queued. */
extern bool members_are_muted;

extern Member *member_by_id(int32 id);
extern Member *member_by_number(const char *group, int32 number);
extern Member *member_of_table(Oid relid);
extern Member *member_lookup(Oid relid);
extern Layout *table_layout(Oid relid, RowKey *key);
extern void run_muted(void (*step)(void *), void *argument);
extern void refuse_if_suspended(bool suspended, const char *group);

#endif
