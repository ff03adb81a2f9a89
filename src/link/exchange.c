/*
 * exchange.c
 *		Sending statements over a link and waiting for what comes back.
 *
 * The link_try_* functions report failure by their result, so that they can be
 * used while a transaction ends.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "link/link.h"

void
link_start_deadline(Link *link, int milliseconds)
{
	link->deadline = milliseconds > 0
						 ? TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds)
						 : NO_DEADLINE;
}

/* A set that is kept spares the usual wait five system calls. */
static int
wait_once(Link *link, int events, long timeout)
{
	WaitEvent event = {0};

	if (link->waits == NULL || (events & WL_SOCKET_WRITEABLE))
		return WaitLatchOrSocket(MyLatch, events, PQsocket(link->conn), timeout, PG_WAIT_EXTENSION);
	(void) WaitEventSetWait(link->waits, timeout, &event, 1, PG_WAIT_EXTENSION);
	return (int) event.events;
}

/* Waits until the socket is ready; false if the deadline came first. */
bool
link_wait(Link *link, int socket_events)
{
	for (;;)
	{
		int events = socket_events | WL_LATCH_SET | WL_EXIT_ON_PM_DEATH;
		long timeout = -1;

		if (PQsocket(link->conn) < 0)
			return false;
		if (link->deadline != NO_DEADLINE)
		{
			timeout = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), link->deadline);
			if (timeout <= 0)
				return false;
			events |= WL_TIMEOUT;
		}
		events = wait_once(link, events, timeout);
		if (events & WL_LATCH_SET)
			ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (events & socket_events)
			return true;
	}
}

static bool
await_input(Link *link)
{
	return link_wait(link, WL_SOCKET_READABLE) && PQconsumeInput(link->conn);
}

bool
link_try_flush(Link *link)
{
	int pending;

	link->busy = true;
	while ((pending = PQflush(link->conn)) > 0)
		if (!link_wait(link, WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE) ||
			!PQconsumeInput(link->conn))
			return false;
	return pending == 0;
}

/* Closes a connection that has failed or stayed silent, and says so. */
void
link_report_failure(Link *link)
{
	char *reason = link->conn ? pchomp(PQerrorMessage(link->conn)) : "";

	link_disconnect(link);
	ereport(
		ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
		errmsg("lost the connection of link \"%s\"", NameStr(link->name)),
		errdetail_internal("%s", reason[0] ? reason : "The remote server did not answer in time."),
		errhint("The next transaction that uses the link connects again."));
}

static char *
result_field(const PGresult *result, int field)
{
	const char *value = PQresultErrorField(result, field);

	return value ? pstrdup(value) : NULL;
}

bool
result_is_of_write(PGresult *result)
{
	static const char *const verbs[] = {"INSERT ", "UPDATE ", "DELETE ", "MERGE "};

	for (int i = 0; i < (int) lengthof(verbs); i++)
		if (strncmp(PQcmdStatus(result), verbs[i], strlen(verbs[i])) == 0)
			return true;
	return false;
}

int
link_result_code(const PGresult *result)
{
	const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return state && strlen(state) == 5
			   ? MAKE_SQLSTATE(state[0], state[1], state[2], state[3], state[4])
			   : ERRCODE_CONNECTION_EXCEPTION;
}

/* Repeats a remote message here, with its SQLSTATE. */
static void
report_remote(int level, const Link *link, const PGresult *result)
{
	char *message = result_field(result, PG_DIAG_MESSAGE_PRIMARY);
	char *detail = result_field(result, PG_DIAG_MESSAGE_DETAIL);
	char *hint = result_field(result, PG_DIAG_MESSAGE_HINT);
	char *context = result_field(result, PG_DIAG_CONTEXT);
	const char *function = PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION);

	if (link_result_code(result) == ERRCODE_LOCK_NOT_AVAILABLE && link->depth > 0 &&
		link->lock_timeout == distributed_lock_timeout && function &&
		strcmp(function, "ProcessInterrupts") == 0)
		hint =
			"This may be a deadlock across sites. Run the transaction again, or raise repl.distributed_lock_timeout.";
	ereport(level, errcode(link_result_code(result)),
			errmsg("link \"%s\": %s", NameStr(link->name),
				   message ? message : pchomp(PQresultErrorMessage(result))),
			detail ? errdetail_internal("%s", detail) : 0, hint ? errhint("%s", hint) : 0,
			context ? errcontext("%s", context) : 0);
}

/* libpq's notice receiver, which must return. */
void
link_forward_notice(void *link, const PGresult *notice)
{
	const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
	int level = DEBUG1;

	/* Exchanges with a deadline are our own, and may meet a dead connection's last words. */
	if (((Link *) link)->deadline != NO_DEADLINE)
		return;
	if (severity && strcmp(severity, "WARNING") == 0)
		level = WARNING;
	else if (severity && (strcmp(severity, "NOTICE") == 0 || strcmp(severity, "INFO") == 0))
		level = NOTICE;
	HOLD_INTERRUPTS();
	report_remote(level, link, notice);
	RESUME_INTERRUPTS();
}

/* Sets *result to the next one, or to NULL after the last. */
bool
link_try_next_result(Link *link, PGresult **result)
{
	while (PQisBusy(link->conn))
		if (!await_input(link))
			return false;
	*result = PQgetResult(link->conn);
	if (*result == NULL)
		link->busy = false;
	else
	{
		PQclear(link->result);
		link->result = *result;
	}
	return true;
}

/* The length of the next COPY message; -1 after the last, -2 on failure. */
static int
try_copy_data(Link *link)
{
	for (;;)
	{
		int length;

		PQfreemem(link->copy_data);
		link->copy_data = NULL;
		length = PQgetCopyData(link->conn, &link->copy_data, true);
		if (length != 0)
			return length;
		if (!await_input(link))
			return -2;
	}
}

bool
link_try_send(Link *link, const char *sql)
{
	return PQsendQuery(link->conn, sql) && link_try_flush(link);
}

/* Discards what is outstanding, but for the last result. */
bool
link_try_drain(Link *link)
{
	while (link->busy)
	{
		PGresult *result;
		ExecStatusType status;

		if (!link_try_next_result(link, &result))
			return false;
		status = PQresultStatus(result);
		if (status == PGRES_COPY_IN || status == PGRES_COPY_BOTH)
			return false;
		if (status == PGRES_COPY_OUT)
			while (try_copy_data(link) >= 0)
				continue;
		if (link->deadline != NO_DEADLINE && GetCurrentTimestamp() > link->deadline)
			return false;
	}
	return PQstatus(link->conn) == CONNECTION_OK;
}

/* Raises the latest result, which is an error. */
void
link_report_result(Link *link)
{
	if (PQresultErrorField(link->result, PG_DIAG_SQLSTATE) == NULL)
		link_report_failure(link);
	report_remote(ERROR, link, link->result);
}

/* Raises the latest result, if it is an error. */
void
link_check_result(Link *link)
{
	if (link->result == NULL || PQresultStatus(link->result) != PGRES_FATAL_ERROR)
		return;
	if (!link_try_drain(link))
		link_report_failure(link);
	link_report_result(link);
}

/* Without parameters, "sql" may be several statements. */
void
link_send(Link *link, const char *sql, const LinkParameters *parameters)
{
	bool sent;

	link_settle(link);
	if (parameters)
		sent = PQsendQueryParams(link->conn, sql, parameters->count, parameters->types,
								 parameters->values, parameters->lengths, parameters->formats,
								 parameters->binary_results) &&
			   link_try_flush(link);
	else
		sent = link_try_send(link, sql);
	if (!sent)
		link_report_failure(link);
}

/*
 * Leaves what was just sent to run.  Whoever needs the connection next puts its last result
 * into "mailbox", whose owner frees that, and takes the mailbox away before it goes itself.
 */
void
link_post(Link *link, PGresult **mailbox)
{
	link->posted = true;
	link->mailbox = mailbox;
}

/* Whether link_settle would not have to wait by then. */
bool
link_ends_within(Link *link, int milliseconds)
{
	TimestampTz end = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), milliseconds);
	bool readable = true;

	while (readable && PQconsumeInput(link->conn) && PQisBusy(link->conn))
	{
		link->deadline = end;
		readable = link_wait(link, WL_SOCKET_READABLE);
		link->deadline = NO_DEADLINE;
	}
	return readable;
}

/* Waits for a posted statement, if there is one. */
void
link_settle(Link *link)
{
	if (!link->posted)
		return;
	if (!link_try_drain(link))
		link_report_failure(link);
	link->posted = false;
	link_check_result(link);
	if (link->mailbox)
	{
		*link->mailbox = link->result;
		link->result = NULL;
	}
	link->mailbox = NULL;
}

/* The next result, valid until another arrives; NULL after the last. */
PGresult *
link_receive(Link *link)
{
	PGresult *result;

	if (!link_try_next_result(link, &result))
		link_report_failure(link);
	if (result)
		link_check_result(link);
	return result;
}

/* Waits for all results and returns the last. */
PGresult *
link_finish(Link *link)
{
	if (!link_try_drain(link))
		link_report_failure(link);
	link_check_result(link);
	return link->result;
}

PGresult *
link_run(Link *link, const char *sql)
{
	link_send(link, sql, NULL);
	return link_finish(link);
}

/* The columns that a query would return. */
PGresult *
link_describe(Link *link, const char *sql)
{
	if (!PQsendPrepare(link->conn, "", sql, 0, NULL) || !link_try_flush(link))
		link_report_failure(link);
	(void) link_finish(link);
	if (!PQsendDescribePrepared(link->conn, "") || !link_try_flush(link))
		link_report_failure(link);
	return link_finish(link);
}

/* The length of the next COPY message, valid until the next call; -1 after the last. */
int
link_copy_data(Link *link, char **data)
{
	int length;

	CHECK_FOR_INTERRUPTS();
	length = try_copy_data(link);
	if (length < -1)
		link_report_failure(link);
	*data = link->copy_data;
	return length;
}
