/*
 * capture.h
 *		Recording a table's changes.
 */
#ifndef REPL_LOG_CAPTURE_H
#define REPL_LOG_CAPTURE_H

#include "executor/tuptable.h"
#include "utils/relcache.h"
#include "utils/reltrigger.h"

/* capture.c */
extern bool capture_is_known(Oid trigger);
extern void capture_row(Relation rel, const Trigger *trigger, TupleTableSlot *old,
						TupleTableSlot *new, bool just_now);

/* shortcut.c */
extern void capture_shortcut_install(void);

#endif
