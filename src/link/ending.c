/*
 * ending.c
 *		What becomes of the remote transactions as ours and its subtransactions end.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "link/link.h"
#include "link/recovery.h"
#include "link/stake.h"

/* How long an abort waits for the peer before it drops the connection. */
#define CLEANUP_MILLISECONDS 1000

typedef struct Epilogue
{
	int level;
	char sql[FLEXIBLE_ARRAY_MEMBER];
} Epilogue;

/*
 * Sends "sql" once the current (sub)transaction is committed, without waiting
 * for it.  It may be lost, so it must be something that can be repeated later.
 */
void
link_after_commit(Link *link, const char *sql)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	size_t size = strlen(sql) + 1;
	Epilogue *epilogue = palloc(offsetof(Epilogue, sql) + size);

	epilogue->level = GetCurrentTransactionNestLevel();
	memcpy(epilogue->sql, sql, size);
	link->epilogue = lappend(link->epilogue, epilogue);
	MemoryContextSwitchTo(caller);
}

static void
send_epilogue(Link *link)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach(cell, link->epilogue)
		appendStringInfo(&sql, "%s;", ((Epilogue *) lfirst(cell))->sql);
	link_start_deadline(link, CLEANUP_MILLISECONDS);
	if (!link_try_drain(link) || !link_try_send(link, sql.data))
		link_disconnect(link);
}

/* Stops what the remote side is doing. */
static bool
try_interrupt(Link *link)
{
	link_start_deadline(link, CLEANUP_MILLISECONDS);
	link->posted = false;
	link->closings = NIL;
	link->rollbacks++;
	return link->conn && !in_error_recursion_trouble() && (!link->busy || link_cancel(link)) &&
		   !link->lost && link_try_drain(link);
}

/* After try_interrupt: runs "sql", or else drops the connection. */
static void
roll_back(Link *link, bool interrupted, const char *sql)
{
	if (!interrupted || !link_try_send(link, sql) || !link_try_drain(link) ||
		PQresultStatus(link->result) != PGRES_COMMAND_OK)
		link_disconnect(link);
	link->deadline = NO_DEADLINE;
}

static void
abort_remote(Link *link)
{
	if (link->depth > 0)
	{
		bool interrupted = try_interrupt(link);
		bool prepared =
			interrupted && link->gid && PQresultStatus(link->result) == PGRES_COMMAND_OK;

		if (!prepared)
			roll_back(link, interrupted, "ROLLBACK");
		else if (!link_try_send_decision(link, "ROLLBACK") || !link_try_finish_decision(link))
			link_disconnect(link);
		link->deadline = NO_DEADLINE;
		if (link->gid && link->conn == NULL)
			request_recovery(GetCurrentTimestamp());
	}
	link->depth = 0;
	link->gid = NULL;
	link->lost = false;
	link->borrowed = false;
}

/* An interrupted attempt to connect leaves a connection that has passed no check. */
static void
drop_unfinished_connection(Link *link)
{
	if (link->conn && PQstatus(link->conn) != CONNECTION_OK)
		link_disconnect(link);
}

static void
end_transaction(Link *link, bool committed)
{
	drop_unfinished_connection(link);
	abort_remote(link);
	link->closings = NIL;
	if (committed && link->epilogue && link->conn)
		send_epilogue(link);
	link->epilogue = NIL;
	if (link->outdated)
		link_disconnect(link);
}

void
links_at_xact(XactEvent event)
{
	ListCell *cell;

	if (event == XACT_EVENT_PRE_COMMIT)
		links_before_commit();
	else if (event == XACT_EVENT_PRE_PREPARE)
		links_before_prepare();
	else if (event == XACT_EVENT_COMMIT)
		links_after_commit();
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT && event != XACT_EVENT_PREPARE)
		return;
	foreach(cell, all_links)
		end_transaction(lfirst(cell), event == XACT_EVENT_COMMIT);
	stake_at_end_of_transaction();
}

static void
end_subtransaction(Link *link, int level, bool committed)
{
	char sql[128];
	ListCell *cell;

	foreach(cell, link->epilogue)
	{
		Epilogue *epilogue = lfirst(cell);

		if (epilogue->level < level)
			continue;
		if (committed)
			epilogue->level = level - 1;
		else
			link->epilogue = foreach_delete_current(link->epilogue, cell);
	}

	drop_unfinished_connection(link);
	if (link->depth == 0)
		link->borrowed = false;
	if (link->depth < level)
		return;
	if (!committed && (link->borrowed || link->first_level >= level))
	{
		abort_remote(link);
		return;
	}
	snprintf(sql, sizeof(sql), "ROLLBACK TO repl_%d; RELEASE repl_%d", level, level);
	if (!committed)
	{
		roll_back(link, try_interrupt(link), sql);
		link->date_style = NULL;
		link->lock_timeout = -1;
	}
	link->depth = level - 1;
	link->first_level = Min(link->first_level, link->depth);
}

void
links_at_subxact(SubXactEvent event)
{
	int level = GetCurrentTransactionNestLevel();
	ListCell *cell;

	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (event == SUBXACT_EVENT_PRE_COMMIT_SUB && link->depth >= level && !link->lost)
			(void) link_run(link, psprintf("RELEASE repl_%d", level));
		else if (event == SUBXACT_EVENT_COMMIT_SUB || event == SUBXACT_EVENT_ABORT_SUB)
			end_subtransaction(link, level, event == SUBXACT_EVENT_COMMIT_SUB);
	}
}
