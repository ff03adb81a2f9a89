/*
 * scheduled.h
 *		Refreshes that jobs run.
 */
#ifndef REPL_MVIEW_SCHEDULED_H
#define REPL_MVIEW_SCHEDULED_H

#include "datatype/timestamp.h"

#include "job/job.h"
#include "mview/mview.h"

/* scheduled.c */
extern void mview_set_schedule(const Mview *mview, const char *schedule,
							   const TimestampTz *next_date);
extern List *mviews_of_job(int64 job);
extern void follow_owner_of_group(const char *name, int64 job);
extern Oid follow_owner_of_job(const Job *job);

/* watch.c */
extern List *watch_continuous_jobs(const List *jobs, TimestampTz until);

#endif
