/*
 * group.h
 *		A master group, as this site's catalog has it.
 */
#ifndef REPL_MASTER_GROUP_H
#define REPL_MASTER_GROUP_H

#include "access/xact.h"
#include "fmgr.h"

#include "log/member.h"

/* Also the step of the groups' sequences. */
#define MAX_MASTERS 16

typedef struct MasterGroup
{
	Log queue;
	const char *name;
	const char *id;
	Oid owner;
	const char *site; /* this one */
	int32 slot;
	const char *definition_site;
	bool claimed;
	List *others; /* the other masters' names */
} MasterGroup;

/* group.c */
extern MasterGroup *group_find(const char *name);
extern MasterGroup *group_lookup(const char *name);
extern MasterGroup *group_to_administer(const char *name);
extern MasterGroup *group_to_define(const char *name);
extern char *group_argument(FunctionCallInfo fcinfo, const char *argument);
extern MasterGroup *group_establish(const char *name, const char *id, int32 slot,
									const char *definition_site);
extern void group_drop(const MasterGroup *group);
extern void group_forget_master(const MasterGroup *group, const char *site);
extern List *group_members(const MasterGroup *group);
extern void group_wait_for_writers(const MasterGroup *group);
extern void group_require_unchanged(const MasterGroup *group);
extern void group_require_pushable(const MasterGroup *group);
extern void group_require_master(const MasterGroup *group, const char *site);

/* definition.c */
extern char *definition_write(const MasterGroup *group);
extern void definition_install(const char *name, const char *definition, bool verify);

/* table.c */
extern Member *table_enroll(const MasterGroup *group, Oid relid, int32 number);
extern void table_release(const Member *member);
extern char *table_shape(Oid relid);

/* sequence.c */
extern void sequences_align(const Member *member, bool only_astray);
extern void sequences_realign(void);
extern void sequences_watch_setval(void);
extern void sequences_at_xact(XactEvent event);
extern List *sequence_floors(const Member *member);
extern void sequence_align_past(const Member *member, const char *column, int64 floor);

/* guard.c */
extern bool allow_local_ddl;
extern void master_groups_follow_ddl(const List *events);

/* objects.c */
extern void ship_function(const MasterGroup *group, Oid function);

/* procedure.c */
extern char *procedure_definition(const char *signature);
extern void procedure_install(const MasterGroup *group, const char *signature,
							  const char *definition, const char *search_path);
extern void procedures_release(const MasterGroup *group, const char *signature);

#endif
