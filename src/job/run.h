/*
 * run.h
 *		One run of a job in a worker.
 */
#ifndef REPL_JOB_RUN_H
#define REPL_JOB_RUN_H

#include "job/job.h"

extern ErrorData *attempt(void (*step)(void *), void *argument);
extern void job_run(const Job *job);

#endif
