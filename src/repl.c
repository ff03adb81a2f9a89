/*
 * repl.c
 *		Module start-up, and the order in which the parts hear of commits and DDL.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/guc.h"

#include "base/ddl.h"
#include "link/link.h"
#include "log/buffer.h"
#include "log/capture.h"
#include "log/definition.h"
#include "log/purge.h"
#include "mview/guard.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

PG_FUNCTION_INFO_V1(repl_follow_ddl);

/* Remote commits come last, since they cannot be undone if another step fails. */
static void
at_xact(XactEvent event, void *unused)
{
	buffer_at_xact(event);
	purge_at_xact(event);
	links_at_xact(event);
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
	logs_follow_ddl(events);
	mviews_follow_ddl(events);
	PG_RETURN_VOID();
}

void
_PG_init(void)
{
	DefineCustomBoolVariable("repl.global_names",
							 "Requires a link to be named as the site that it reaches.", NULL,
							 &link_global_names, false, PGC_USERSET, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("repl");
	capture_shortcut_install();
	RegisterXactCallback(at_xact, NULL);
	RegisterSubXactCallback(at_subxact, NULL);
}
