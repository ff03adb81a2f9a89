/*
 * definition.h
 *		Creating and dropping logs, and keeping them true through DDL.
 */
#ifndef REPL_LOG_DEFINITION_H
#define REPL_LOG_DEFINITION_H

#include "base/triggers.h"
#include "log/storage.h"

extern const TriggerFamily capture_triggers;

extern bool log_find(Oid master, Log *log);
extern Log log_lookup(Oid master);
extern char *log_table_obstacle(Oid master);
extern int32 log_create(Oid master);
extern void log_ensure(Oid master);
extern void log_remove(int32 id);

/* ddl.c */
extern void logs_follow_ddl(const List *events);

#endif
