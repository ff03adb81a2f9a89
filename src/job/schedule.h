/*
 * schedule.h
 *		When a job runs next.  All of this works in the session's time zone.
 */
#ifndef REPL_JOB_SCHEDULE_H
#define REPL_JOB_SCHEDULE_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* A set bit for each minute, hour, day of the month, month and day of the week. */
typedef struct Cron
{
	uint64 fields[5];
	bool any_day; /* one of the two day fields starts with "*", so both must match */
} Cron;

/* schedule.c */
extern bool schedule_is_continuous(const char *schedule);
extern TimestampTz schedule_next(const char *schedule, TimestampTz anchor, TimestampTz planned,
								 TimestampTz now);
extern TimestampTz schedule_check(const char *schedule, TimestampTz after);
extern void report_bad_schedule(const char *schedule, const char *detail) __attribute__((noreturn));

/* cron.c */
extern bool cron_parse(const char *schedule, Cron *cron);
extern TimestampTz cron_next(const Cron *cron, TimestampTz after);

/* expression.c */
extern TimestampTz expression_next(const char *schedule, TimestampTz after);

/* oracle_date.c */
extern Timestamp oracle_truncate(Timestamp date, const char *unit, bool round);
extern Timestamp oracle_next_day(Timestamp date, const char *weekday);
extern Timestamp oracle_last_day(Timestamp date);
extern Timestamp oracle_add_months(Timestamp date, int32 count);

#endif
