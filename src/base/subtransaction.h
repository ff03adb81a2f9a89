/*
 * subtransaction.h
 *		Trying something that may fail without ending the transaction.
 */
#ifndef REPL_SUBTRANSACTION_H
#define REPL_SUBTRANSACTION_H

extern ErrorData *catch_step(void (*step)(void *), void *argument);
extern ErrorData *try_step(void (*step)(void *), void *argument);
extern void report_as_warning(const ErrorData *error, const char *message, const char *hint);

#endif
