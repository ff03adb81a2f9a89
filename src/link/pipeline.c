/*
 * pipeline.c
 *		Connections that belong to no transaction, and take statements without waiting.
 *
 * Each statement is its own remote transaction, unless it is sent after a BEGIN.  Whoever
 * opens a pipeline closes it, also after an error.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "link/link.h"

#define CANCEL_MILLISECONDS 1000

static bool
answers_in_time(Link *link, int milliseconds)
{
	bool answered;

	link_start_deadline(link, milliseconds);
	answered = link_try_send(link, "") && link_try_drain(link);
	link->deadline = NO_DEADLINE;
	return answered;
}

/*
 * One of the current role's lanes, numbered from 1.  With "patience" above 0, a peer that
 * takes more milliseconds to answer is an error.
 */
Link *
pipeline_open(const char *name, int lane, int patience)
{
	Link *link = link_get_lane(name, lane);

	if (link->conn &&
		(link->outdated || !answers_in_time(link, patience > 0 ? patience : link->timeout)))
		link_disconnect(link);
	if (link->conn == NULL)
	{
		link_connect(link, patience);
		if (link_global_names)
			link_check_global_name(link);
	}
	if (!PQenterPipelineMode(link->conn))
		link_report_failure(link);
	link->outstanding = 0;
	return link;
}

/* "argument", if given, is the statement's one parameter, a bytea. */
void
pipeline_send(Link *link, const char *sql, const char *argument, int length)
{
	if (!PQsendQueryParams(link->conn, sql, argument ? 1 : 0, NULL, &argument, &length, (int[]){1},
						   1) ||
		!PQpipelineSync(link->conn) || !link_try_flush(link))
		link_report_failure(link);
	link->outstanding++;
}

/* Whether the answer to the oldest statement has begun to arrive. */
bool
pipeline_has_answer(Link *link)
{
	if (link->outstanding > 0 && !PQconsumeInput(link->conn))
		link_report_failure(link);
	return link->outstanding > 0 && !PQisBusy(link->conn);
}

/* Waits until the oldest statement has ended.  Returns its one binary value, or NULL. */
bytea *
pipeline_answer(Link *link)
{
	bytea *value = NULL;

	for (;;)
	{
		PGresult *result;

		if (!link_try_next_result(link, &result) || PQstatus(link->conn) != CONNECTION_OK)
			link_report_failure(link);
		if (result == NULL)
			continue;
		if (PQresultStatus(result) == PGRES_PIPELINE_SYNC)
			break;
		if (PQresultStatus(result) == PGRES_FATAL_ERROR)
			link_report_result(link);
		if (PQntuples(result) == 1 && PQnfields(result) == 1)
			value = (bytea *) cstring_to_text_with_len(PQgetvalue(result, 0, 0),
													   PQgetlength(result, 0, 0));
	}
	link->outstanding--;
	return value;
}

/* With no statement outstanding.  Takes a round trip for each connection. */
char *
pipeline_site_name(Link *link)
{
	if (NameStr(link->site)[0] == '\0')
	{
		bytea *name;

		pipeline_send(link, "SELECT repl.site_name()", NULL, 0);
		name = pipeline_answer(link);
		namestrcpy(&link->site, name ? text_to_cstring(name) : "");
	}
	return pstrdup(NameStr(link->site));
}

/* Raises no error. */
void
pipeline_close(Link *link)
{
	if (link->conn == NULL)
		return;
	link->busy = link->outstanding > 0;
	if (link->busy)
	{
		link_start_deadline(link, CANCEL_MILLISECONDS);
		(void) link_cancel(link);
	}
	if (link->busy || link->lane > 1 || !PQexitPipelineMode(link->conn))
		link_disconnect(link);
}
