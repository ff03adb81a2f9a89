/*
 * call.h
 *		Deferred calls and statements: queuing them, and running them at the destination.
 */
#ifndef REPL_DEFER_CALL_H
#define REPL_DEFER_CALL_H

#include "change/record.h"
#include "log/storage.h"

typedef struct CallArguments
{
	int count;
	Oid *types;
	Datum *values;
	bool *nulls;
} CallArguments;

/* Set while statements run that every master of this group will run. */
extern const char *group_replicating_ddl;

/* call.c */
extern char *effective_search_path(void);
extern void call_pin_settings(const Heading *heading);
extern void enqueue_call(const Log *queue, Heading heading, const CallArguments *arguments);

/* invoke.c */
extern void invoke_record(const Record *record, uint64 binder, MemoryContext context);
extern void run_replicated_ddl(const char *group, const char *sql);

#endif
