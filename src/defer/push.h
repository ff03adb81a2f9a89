/*
 * push.h
 *		Pushing on demand, on a schedule and continuously.
 */
#ifndef REPL_DEFER_PUSH_H
#define REPL_DEFER_PUSH_H

#include "defer/sender.h"

#include "datatype/timestamp.h"

extern bool push_is_enabled(const char *destination);
extern Push push_whole_backlog(const char *destination);
extern bool push_job_is_ready(int64 job, long *sleep);
extern TimestampTz push_to_synchronous_masters(void);

#endif
