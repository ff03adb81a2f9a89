/*
 * receive.h
 *		The destination's end of a push.
 */
#ifndef REPL_DEFER_RECEIVE_H
#define REPL_DEFER_RECEIVE_H

/* In milliseconds. */
extern int push_lock_timeout;

/* Does ahead of our commit what could make it fail. */
extern void (*receive_before_commit)(void);

#endif
