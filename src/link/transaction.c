/*
 * transaction.c
 *		Starts each link's remote transaction, with our savepoints and settings.
 *
 * Settings are SET LOCAL and nothing is prepared by name, so that a pooler may
 * give each transaction another server connection.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/pg_prng.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/identity.h"
#include "link/link.h"
#include "link/recovery.h"

/* A connection that has worked so lately is not tried out before a statement. */
#define FRESH_MILLISECONDS 1000

int distributed_lock_timeout = 20000;

static const char *
isolation_level(const Link *link)
{
	const char *standby = PQparameterStatus(link->conn, "in_hot_standby");

	if (IsolationIsSerializable() && !(standby && strcmp(standby, "on") == 0))
		return "SERIALIZABLE";
	return IsolationUsesXactSnapshot() || link->borrowed ? "REPEATABLE READ" : "READ COMMITTED";
}

/* Outside a transaction, the remote side has told us some of its own settings. */
static void
append_setting(StringInfo sql, const Link *link, bool is_idle, const char *name, const char *value)
{
	const char *present = is_idle ? PQparameterStatus(link->conn, name) : NULL;

	if (present == NULL || strcmp(present, value) != 0)
		appendStringInfo(sql, "SET LOCAL %s = %s;", name, quote_literal_cstr(value));
}

/* Two sides of a deadlock should not both give up, so the limit varies. */
static void
append_lock_timeout(StringInfo sql, Link *link, bool for_user)
{
	int limit = for_user && !link->has_own_lock_timeout ? distributed_lock_timeout : 0;
	bool is_ours = for_user && LockTimeout > 0 && (limit == 0 || LockTimeout < limit);

	if (is_ours)
		limit = LockTimeout;
	if (limit == link->lock_timeout)
		return;
	link->lock_timeout = limit;
	if (!is_ours)
		limit += (int) pg_prng_uint64_range(&pg_global_prng_state, 0, limit / 10);
	if (limit == 0)
		appendStringInfoString(sql, "SET LOCAL lock_timeout TO DEFAULT;");
	else
		appendStringInfo(sql, "SET LOCAL lock_timeout = %d;", limit);
}

/* Appends what brings the remote side to our nesting level and settings, and takes it as done. */
static void
append_catch_up(StringInfo sql, Link *link, LinkPurpose purpose)
{
	bool is_idle = link->depth == 0;
	ListCell *cell;

	if (link->depth == 0)
	{
		appendStringInfo(sql,
						 "START TRANSACTION ISOLATION LEVEL %s %s;"
						 " SET LOCAL extra_float_digits = 3; SET LOCAL array_nulls = on;",
						 isolation_level(link),
						 XactReadOnly && !RecoveryInProgress() ? "READ ONLY" : "");
		append_setting(sql, link, is_idle, "IntervalStyle", "postgres");
		link->depth = 1;
		link->use = (LinkUse){0};
		link->closings = NIL;
		link->rollbacks++;
		link->date_style = NULL;
		link->lock_timeout = 0;
		link->first_level = GetCurrentTransactionNestLevel();
	}
	foreach(cell, link->closings)
		appendStringInfoString(sql, lfirst(cell));
	list_free_deep(link->closings);
	link->closings = NIL;
	while (link->depth < GetCurrentTransactionNestLevel())
		appendStringInfo(sql, "SAVEPOINT repl_%d;", ++link->depth);
	if (link->date_style != iso_date_style() || link->time_zone != session_timezone)
	{
		append_setting(sql, link, is_idle, "DateStyle", iso_date_style());
		append_setting(sql, link, is_idle, "TimeZone", pg_get_timezone_name(session_timezone));
	}
	link->date_style = iso_date_style();
	link->time_zone = session_timezone;
	append_lock_timeout(sql, link, purpose != FOR_US && !link->borrowed);
	link->use.by_user |= purpose == FOR_USER;
	link->use.by_us |= purpose == FOR_US;
}

/* Catches up, and sends "greeting". */
static bool
try_catch_up(Link *link, LinkPurpose purpose, const char *greeting)
{
	StringInfoData sql;
	bool done = true;

	initStringInfo(&sql);
	append_catch_up(&sql, link, purpose);
	if (greeting)
		appendStringInfoString(&sql, greeting);
	if (sql.len > 0)
	{
		/* If we are interrupted here, nobody knows which savepoints exist. */
		link->lost = true;
		done = link_try_send(link, sql.data) && link_try_drain(link);
		link->lost = !done;
	}
	pfree(sql.data);
	return done;
}

static void
catch_up(Link *link, LinkPurpose purpose, const char *greeting)
{
	if (!try_catch_up(link, purpose, greeting))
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
begin_transaction(Link *link, LinkPurpose purpose, const char *greeting)
{
	if (link->outdated)
		link_disconnect(link);
	link_poll_cancel(link);
	if (link->conn)
	{
		link_start_deadline(link, link->timeout);
		if (!link_try_drain(link) || !try_catch_up(link, purpose, greeting))
			reset_link(link);
	}
	if (link->conn == NULL)
	{
		link_connect(link, 0);
		request_recovery(DT_NOEND);
		link_start_deadline(link, link->timeout);
		catch_up(link, purpose, greeting);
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

/* For a link that has been used, and is not busy. */
void
link_require_transaction(const Link *link)
{
	if (link->lost || PQtransactionStatus(link->conn) != PQTRANS_INTRANS)
		report_lost(link);
}

static void
require_free(Link *link)
{
	if (link->lost)
		report_lost(link);
	link_settle(link);
	if (link->depth > 0 && link->busy)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("link \"%s\" is busy with another statement", NameStr(link->name)),
				errhint("Use a second link for what must run during a refresh or a remote query."));
}

static void
open_transaction(Link *link, LinkPurpose purpose, const char *greeting)
{
	require_free(link);
	if (link->depth == 0)
	{
		begin_transaction(link, purpose, link_global_names ? NULL : greeting);
		if (!link_global_names)
			return;
		link_check_global_name(link);
	}
	catch_up(link, purpose, greeting);
}

/*
 * Returns the current role's connection, inside a remote transaction that ends as ours does, for
 * work of our own.  "greeting", if given, is a trivial query that travels with the commands that
 * this takes; its result is left in link->result.
 */
Link *
link_open(const char *name, const char *greeting)
{
	Link *link = link_get(name);

	open_transaction(link, FOR_US, greeting);
	return link;
}

/* The same for any connection and purpose. */
void
link_enter(Link *link, LinkPurpose purpose)
{
	open_transaction(link, purpose, NULL);
}

/* Whether the first of our commands, which come before "sql", has been answered. */
static bool
try_submit(Link *link, LinkPurpose purpose, const char *sql)
{
	StringInfoData all;
	PGresult *first = NULL;
	bool is_first = link->depth == 0;
	bool sent;

	initStringInfo(&all);
	append_catch_up(&all, link, purpose);
	appendStringInfoString(&all, sql);
	sent = link_try_send(link, all.data);
	pfree(all.data);
	if (!sent || !is_first)
		return sent;
	if (!link_try_next_result(link, &first))
		return false;
	return PQresultStatus(first) != PGRES_FATAL_ERROR || link_try_drain(link);
}

/* Whether it has just worked, and has answered what it was left with. */
static bool
is_fresh(Link *link, TimestampTz now)
{
	if (link->conn == NULL || link->outdated || link->polling ||
		TimestampDifferenceExceeds(link->idle_since, now, FRESH_MILLISECONDS))
		return false;
	link_start_deadline(link, link->timeout);
	if (!link_try_drain(link))
		link_disconnect(link);
	link->deadline = NO_DEADLINE;
	return link->conn != NULL;
}

/* link_enter and link_send in one round trip.  The last result is that of "sql". */
void
link_submit(Link *link, LinkPurpose purpose, const char *sql)
{
	require_free(link);
	if (link->depth == 0 && !link_global_names && is_fresh(link, GetCurrentTimestamp()))
	{
		TimestampTz start = GetCurrentTimestamp();

		if (try_submit(link, purpose, sql))
			return;

		/* An end that comes at once is that of a connection which had died already. */
		if (TimestampDifferenceExceeds(start, GetCurrentTimestamp(), FRESH_MILLISECONDS / 10))
			link_report_failure(link);
		reset_link(link);
	}
	if (link->depth == 0)
		link_enter(link, purpose);
	if (!try_submit(link, purpose, sql))
		link_report_failure(link);
}

/* A transaction ID tells whoever reaches us over a link that we have written. */
void
link_note_write(Link *link)
{
	link->use.wrote = true;
	if (!RecoveryInProgress() && !IsInParallelMode())
		(void) GetTopTransactionId();
}

/* With the next statement, if there is one. */
void
link_close_cursor(Link *link, const char *name)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	link->closings = lappend(link->closings, psprintf("CLOSE %s;", name));
	MemoryContextSwitchTo(caller);
}

static bool
can_end_early(Link *link)
{
	const LinkUse *use = &link->use;

	return !use->executed && !use->wrote && use->cursors == 0 &&
		   !(use->by_user && links_that_wrote(list_make1(link), &(bool){false}));
}

/*
 * Until link_return_snapshot, all statements see one snapshot.  This replaces a READ COMMITTED
 * remote transaction.  If that is still needed, it fails or, unless "required", returns false.
 */
bool
link_borrow_snapshot(Link *link, bool required)
{
	require_free(link);
	if (link->depth > 0 && !can_end_early(link))
	{
		if (required)
			ereport(
				ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("cannot refresh at one instant after writing over link \"%s\"",
					   NameStr(link->name)),
				errdetail("The refresh reads the link several times, and so needs a snapshot of "
						  "its own."),
				errhint("Commit first, or use a REPEATABLE READ transaction."));
		return false;
	}
	if (link->depth > 0)
		(void) link_run(link, link->use.by_user ? COMMIT_READER : "COMMIT");
	link->depth = 0;
	link->borrowed = true;
	open_transaction(link, FOR_US, NULL);
	return true;
}

void
link_return_snapshot(Link *link)
{
	(void) link_run(link, "COMMIT");
	link->borrowed = false;
	link->depth = 0;
}
