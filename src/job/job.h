/*
 * job.h
 *		A job's entry in our catalog, and what its runs do to it.
 */
#ifndef REPL_JOB_H
#define REPL_JOB_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

typedef enum JobKind
{
	JOB_USER = 'u',		 /* any SQL, in a session of its owner's */
	JOB_MANAGED = 'm',	 /* a call of ours, as a superuser; outages never break it */
	JOB_CONTINUOUS = 'c' /* the same, run whenever job_watcher says so */
} JobKind;

typedef struct Job
{
	int64 id;
	const char *name;
	Oid owner;
	JobKind kind;
	const char *what;
	const char *schedule; /* NULL to run once */
	const char *search_path;
	const char *time_zone;
	TimestampTz next_date;
	TimestampTz planned;
	TimestampTz anchor;
	bool broken;
	int32 failures;
	int32 strikes;
	int64 runs;
	Oid queue;
} Job;

/*
 * Given the IDs of continuous jobs, as a list of int64 *, returns those that have
 * work.  If none has, it waits up to the time given or until the latch is set.
 * It starts and ends outside a transaction.
 */
typedef List *(*JobWatcher)(const List *jobs, TimestampTz until);
extern JobWatcher job_watcher;

/* Brings a managed job's owner up to date, and returns it. */
typedef Oid (*JobOwnerFinder)(const Job *job);
extern JobOwnerFinder job_owner_finder;

/* job.c */
extern Job *job_find(int64 id, bool for_update);
extern void job_insert(Job *job);
extern void job_update(const Job *job);
extern void job_delete(int64 id);
extern bool job_lock(int64 id, bool for_session, bool wait);
extern void job_unlock(int64 id);
extern void jobs_hold_for_restore(void);
extern bool jobs_are_held(void);

/* outcome.c */
extern void job_record_run(const Job *started, TimestampTz start, const ErrorData *error);
extern void job_break(int64 id, int code, const char *reason);

/* commands.c */
extern int64 job_set_managed(int64 id, Oid owner, const char *name, const char *function,
							 const char *schedule, const TimestampTz *next_date);

/* script.c */
extern List *script_parse(const char *sql);
extern void script_run(const Job *job);
extern void session_reset(void);

#endif
