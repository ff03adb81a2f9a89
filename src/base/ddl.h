/*
 * ddl.h
 *		What a DDL statement did, in the terms that logs and views care about.
 */
#ifndef REPL_DDL_H
#define REPL_DDL_H

#include "commands/event_trigger.h"

#include "base/triggers.h"

typedef enum DdlKind
{
	DDL_PARTITION_ADDED,
	DDL_PARTITION_DETACHED,
	DDL_CHILD_ADDED,	  /* by inheritance */
	DDL_COLUMN_REWRITTEN, /* its values changed without a trigger firing */
	DDL_COLUMN_ADDED,
	DDL_COLUMN_RENAMED,
	DDL_COLUMN_DROPPED,
	DDL_DEFAULT_CHANGED,
	DDL_KEY_ADDED,
	DDL_PERSISTENCE_CHANGED,
	DDL_TRIGGER_WEAKENED, /* disabled, renamed or replaced */
	DDL_TRIGGER_RESTORED, /* created or enabled */
	DDL_TRIGGER_DROPPED,
	DDL_TABLE_ALTERED, /* or another relation, in any way; besides the events above */
	DDL_TABLE_DROPPED,
	DDL_TYPE_CHANGED, /* stored values now read differently */
	DDL_NAME_CHANGED, /* of a schema or type */
	DDL_SERVER_RENAMED,
	DDL_SERVER_DROPPING,
	DDL_SERVER_DROPPED
} DdlKind;

typedef struct DdlEvent
{
	DdlKind kind;
	Oid object; /* the table or type */
	Oid partition;
	const char *name; /* of the column, server or trigger; NULL for all triggers */
	const char *new_name;
	bool cascade;
} DdlEvent;

extern List *ddl_events(EventTriggerData *trigger);
extern List *ddl_affected_ids(const DdlEvent *event, const TriggerFamily *family);
extern bool ddl_has_locked(Oid root);
extern void ddl_maintain_triggers(const DdlEvent *event, const TriggerFamily *family, int32 id);
extern bool ddl_may_concern(const List *events, const TriggerFamily *family, const char *catalog);

#endif
