/*
 * member.h
 *		The tables whose changes are recorded in a queue: a master group's, and updatable views.
 */
#ifndef REPL_LOG_MEMBER_H
#define REPL_LOG_MEMBER_H

#include "base/triggers.h"
#include "change/record.h"
#include "log/storage.h"

/*
 * An alteration is a column's name before and after, one of them empty if it was added or
 * dropped, and the text of the value that existing rows got, after a "=" unless that is NULL.
 */
#define ALTERATION_WIDTH 3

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
	const char *search_path;
	const char *time_zone;
	List *alterations; /* by replicated DDL; see ALTERATION_WIDTH */

	/* An updatable view has this ID, its entry's as its number, and "" as its group. */
	const pg_uuid_t *view;
} Member;

extern const TriggerFamily member_triggers;

extern Member *member_by_id(int32 id);
extern Member *member_by_number(const char *group, int32 number);
extern Member *member_of_table(Oid relid);
extern Member *member_to_edit(Oid relid);
extern Member *member_of_heading(const Heading *heading);
extern Member *member_of_view(const pg_uuid_t *view);
extern Member *member_lookup(Oid relid);
extern Heading member_heading(const Member *member, Layout *layout);
extern Layout *table_layout(Oid relid, RowKey *key);
extern bool is_muted(const char *group);
extern void run_muted(const char *group, void (*step)(void *), void *argument);
extern void refuse_if_suspended(bool suspended, const char *group);
extern bool error_is_of_suspension(const ErrorData *error);

#endif
