/*
 * transaction.c
 *		Keeps each link's remote transaction and savepoints in step with ours.
 *
 * Settings are SET LOCAL and nothing is prepared by name, so that a pooler may
 * give each transaction another server connection.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/identity.h"
#include "link/link.h"

/* How long an abort waits for the peer before it drops the connection. */
#define CLEANUP_MILLISECONDS 1000

typedef struct Epilogue
{
	int level;
	char sql[FLEXIBLE_ARRAY_MEMBER];
} Epilogue;

static const char *
isolation_level(const Link *link)
{
	const char *standby = PQparameterStatus(link->conn, "in_hot_standby");

	if (IsolationIsSerializable() && !(standby && strcmp(standby, "on") == 0))
		return "SERIALIZABLE";
	return IsolationUsesXactSnapshot() || link->borrowed ? "REPEATABLE READ" : "READ COMMITTED";
}

/* Sends "prologue", what brings the remote side to our nesting level and settings, and "greeting".
 */
static bool
try_catch_up(Link *link, const char *prologue, const char *greeting)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, prologue);
	if (link->depth == 0)
	{
		appendStringInfo(&sql,
						 "START TRANSACTION ISOLATION LEVEL %s %s;"
						 " SET LOCAL intervalstyle = postgres; SET LOCAL extra_float_digits = 3;"
						 " SET LOCAL array_nulls = on;",
						 isolation_level(link),
						 XactReadOnly && !RecoveryInProgress() ? "READ ONLY" : "");
		link->depth = 1;
		link->executed = false;
		link->date_style = NULL;
		link->first_level = GetCurrentTransactionNestLevel();
	}
	while (link->depth < GetCurrentTransactionNestLevel())
		appendStringInfo(&sql, "SAVEPOINT repl_%d;", ++link->depth);
	if (link->date_style != iso_date_style() || link->time_zone != session_timezone)
		appendStringInfo(&sql, "SET LOCAL datestyle = %s; SET LOCAL timezone = %s;",
						 iso_date_style(),
						 quote_literal_cstr(pg_get_timezone_name(session_timezone)));
	link->date_style = iso_date_style();
	link->time_zone = session_timezone;
	if (greeting)
		appendStringInfoString(&sql, greeting);
	if (sql.len == 0)
		return true;

	/* If we are interrupted here, nobody knows which savepoints exist. */
	link->lost = true;
	if (!link_try_send(link, sql.data) || !link_try_drain(link))
		return false;
	link->lost = false;
	return true;
}

static void
catch_up(Link *link, const char *prologue, const char *greeting)
{
	if (!try_catch_up(link, prologue, greeting))
		link_report_failure(link);
	link_check_result(link);
}

/* Gives up a remote transaction that has done nothing. */
static void
reset_link(Link *link)
{
	link_disconnect(link);
	link->depth = 0;
	link->lost = false;
}

void
link_check_global_name(Link *link)
{
	PGresult *result = link_run(link, "SELECT repl.site_name()");
	char *site = pstrdup(PQntuples(result) == 1 ? PQgetvalue(result, 0, 0) : "");

	if (strcmp(site, NameStr(link->name)) == 0)
		return;
	reset_link(link);
	ereport(ERROR, errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("link \"%s\" leads to site \"%s\"", NameStr(link->name), site),
			errhint("Name the link as the site is named, or turn repl.global_names off."));
}

/* A kept connection may have died while idle, so it gets one try before a new one. */
static void
begin_transaction(Link *link, const char *greeting)
{
	if (link->outdated)
		link_disconnect(link);
	link_poll_cancel(link);
	if (link->conn)
	{
		link_start_deadline(link, link->timeout);
		if (!link_try_drain(link) || !try_catch_up(link, "", greeting))
			reset_link(link);
	}
	if (link->conn == NULL)
	{
		link_connect(link, 0);
		link_start_deadline(link, link->timeout);
		catch_up(link, "", greeting);
	}
	link->deadline = NO_DEADLINE;
	link_check_result(link);
}

static void
report_lost(const Link *link)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("the remote transaction on link \"%s\" was lost", NameStr(link->name)),
			errhint("Roll this transaction back and run it again."));
}

/*
 * Returns the current role's connection, inside a remote transaction that ends
 * as ours does.  "greeting", if given, is a trivial query that travels with the
 * commands that this takes; its result is left in link->result.
 */
Link *
link_open(const char *name, const char *greeting)
{
	Link *link = link_get(name);

	if (link->lost)
		report_lost(link);
	if (link->depth == 0)
	{
		begin_transaction(link, link_global_names ? NULL : greeting);
		if (!link_global_names)
			return link;
		link_check_global_name(link);
	}
	else if (link->busy)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("link \"%s\" is busy with another statement", name),
				errhint("Use a second link for what must run during a refresh or a remote query."));
	catch_up(link, "", greeting);
	return link;
}

/*
 * Until link_return_snapshot, all statements see one snapshot.  This replaces a
 * READ COMMITTED remote transaction, which must not have written anything.
 */
void
link_borrow_snapshot(Link *link)
{
	link->borrowed = true;
	link->depth = 0;
	catch_up(link, "COMMIT;", NULL);
}

void
link_return_snapshot(Link *link)
{
	(void) link_run(link, "COMMIT");
	link->borrowed = false;
	link->depth = 0;
}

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
	if (!link_try_send(link, sql.data))
		link_disconnect(link);
}

static void
commit_remote(Link *link)
{
	if (link->lost || PQtransactionStatus(link->conn) != PQTRANS_INTRANS)
		report_lost(link);
	if (!link_try_send(link, "COMMIT") || !link_try_drain(link))
	{
		link_disconnect(link);
		ereport(
			ERROR, errcode(ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN),
			errmsg("lost the connection of link \"%s\" while committing", NameStr(link->name)),
			errdetail("The local transaction is rolled back; the remote one may have committed."));
	}
	link->depth = 0;
	link_check_result(link);
}

/* Stops what the remote side is doing and runs "sql", or else drops the connection. */
static void
roll_back(Link *link, const char *sql)
{
	if (link->conn == NULL)
		return;
	link_start_deadline(link, CLEANUP_MILLISECONDS);
	if (in_error_recursion_trouble() || (link->busy && !link_cancel(link)) || link->lost ||
		!link_try_drain(link) || !link_try_send(link, sql) || !link_try_drain(link) ||
		PQresultStatus(link->result) != PGRES_COMMAND_OK)
		link_disconnect(link);
	link->deadline = NO_DEADLINE;
}

static void
abort_remote(Link *link)
{
	if (link->depth > 0)
		roll_back(link, "ROLLBACK");
	link->depth = 0;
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

	/* Find out about a lost link before any other commits. */
	if (event == XACT_EVENT_PRE_COMMIT)
		foreach(cell, all_links)
			if (((Link *) lfirst(cell))->lost)
				report_lost(lfirst(cell));

	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (event == XACT_EVENT_PRE_COMMIT && link->depth > 0)
			commit_remote(link);
		else if (event == XACT_EVENT_PRE_PREPARE && link->depth > 0)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot prepare a transaction that has used link \"%s\"",
						   NameStr(link->name)),
					errhint("Use the link in a transaction of its own."));
		else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT ||
				 event == XACT_EVENT_PREPARE)
			end_transaction(link, event == XACT_EVENT_COMMIT);
	}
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
		roll_back(link, sql);
		link->date_style = NULL;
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
