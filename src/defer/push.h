/*
 * push.h
 *		Pushing on demand, on a schedule and continuously.
 */
#ifndef REPL_DEFER_PUSH_H
#define REPL_DEFER_PUSH_H

#include "defer/sender.h"

extern Push push_whole_backlog(const char *destination);
extern bool push_job_is_ready(int64 job, long *sleep);

#endif
