/*
 * repl.c
 *		Module start-up, and the order in which the parts hear of commits and DDL.
 */
#include "postgres.h"

#include "defer/broadcast.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "base/ddl.h"
#include "defer/feed.h"
#include "defer/push.h"
#include "defer/receive.h"
#include "delta/run.h"
#include "job/job.h"
#include "job/queue.h"
#include "link/link.h"
#include "link/recovery.h"
#include "log/buffer.h"
#include "log/capture.h"
#include "log/definition.h"
#include "log/purge.h"
#include "log/wakeup.h"
#include "master/group.h"
#include "mview/commit.h"
#include "mview/guard.h"
#include "mview/progress.h"
#include "mview/scheduled.h"
#include "synonym/synonym.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

PG_FUNCTION_INFO_V1(repl_follow_ddl);

/* Remote commits come last, since they cannot be undone if another step fails. */
static void
at_xact(XactEvent event, void *unused)
{
	sequences_at_xact(event);
	commit_views_at_xact(event);
	buffer_at_xact(event);
	broadcast_at_xact(event);
	purge_at_xact(event);
	queues_at_xact(event);
	links_at_xact(event);
}

static void
refresh_commit_views(void)
{
	commit_views_at_xact(XACT_EVENT_PRE_COMMIT);
}

static void
at_subxact(SubXactEvent event, SubTransactionId own, SubTransactionId parent, void *unused)
{
	buffer_at_subxact(event);
	links_at_subxact(event);
}

Datum
repl_follow_ddl(PG_FUNCTION_ARGS)
{
	List *events;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("repl.follow_ddl() must be fired by an event trigger"));
	events = ddl_events((EventTriggerData *) fcinfo->context);
	recovery_follow_ddl(events);
	logs_follow_ddl(events);
	mviews_follow_ddl(events);
	destinations_follow_ddl(events);
	master_groups_follow_ddl(events);
	if (strcmp(((EventTriggerData *) fcinfo->context)->event, "sql_drop") == 0)
		proxies_drop_unused();
	PG_RETURN_VOID();
}

static void
start_shared_services(void)
{
	shared_area_register(&wakeup_area);
	shared_area_register(&scheduler_area);
	shared_area_register(&progress_area);
	job_watcher = watch_continuous_jobs;
	utility_hook_install();
	launcher_register();
}

void
_PG_init(void)
{
	DefineCustomBoolVariable("repl.global_names",
							 "Requires a link to be named as the site that it reaches.", NULL,
							 &link_global_names, false, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"repl.job_queue_processes", "Sets how many workers may run jobs; 0 pauses all jobs.", NULL,
		&job_queue_processes, job_queue_processes, 0, 1000, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("repl.max_log_size",
							"Sets the backlog past which a log may drop a reader; -1 for none.",
							NULL, &max_log_kilobytes, max_log_kilobytes, -1, PG_INT32_MAX,
							PGC_SIGHUP, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomIntVariable("repl.push_lock_timeout",
							"Sets how long a pushed transaction may be kept waiting for locks.",
							NULL, &push_lock_timeout, push_lock_timeout, 1, PG_INT32_MAX,
							PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomBoolVariable("repl.allow_local_ddl",
							 "Allows DDL that changes a replicated table at this site only.", NULL,
							 &allow_local_ddl, false, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("repl.distributed_lock_timeout",
							"Sets how long a remote statement may wait for a lock; 0 for no limit.",
							NULL, &distributed_lock_timeout, distributed_lock_timeout, 0,
							PG_INT32_MAX / 2, PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomBoolVariable(
		"repl.taken_for_reader",
		"Set by a site that reaches this one and commits it as having only read.", NULL,
		&taken_for_reader, false, PGC_USERSET,
		GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE, NULL, NULL, NULL);
	MarkGUCPrefixReserved("repl");
	request_recovery = settler_request;
	settler_extra_work = push_to_synchronous_masters;
	receive_before_commit = refresh_commit_views;
	job_owner_finder = follow_owner_of_job;
	capture_shortcut_install();
	synonyms_install();
	past_scan_install();
	sequences_watch_setval();
	RegisterXactCallback(at_xact, NULL);
	RegisterSubXactCallback(at_subxact, NULL);
	if (process_shared_preload_libraries_in_progress && !IsBinaryUpgrade)
		start_shared_services();
}
