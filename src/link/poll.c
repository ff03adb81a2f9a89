/*
 * poll.c
 *		A long-running query that an idle connection is left with.
 *
 * It belongs to no transaction of ours, and is cancelled when one needs the
 * connection.  Failure closes the connection and raises no error.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "link/link.h"

/* False if the connection is lost. */
bool
link_poll_start(Link *link, const char *sql)
{
	link_start_deadline(link, link->timeout);
	if (link->conn && (!link_try_drain(link) || !link_try_send(link, sql)))
		link_disconnect(link);
	link->polling = link->conn != NULL;
	return link->polling;
}

/* Without waiting.  If so, link->result has the answer, unless the connection is lost. */
bool
link_poll_has_ended(Link *link)
{
	bool alive = PQconsumeInput(link->conn);

	if (alive && PQisBusy(link->conn) &&
		(link->deadline == NO_DEADLINE || GetCurrentTimestamp() < link->deadline + USECS_PER_SEC))
		return false;
	alive = alive && !PQisBusy(link->conn);
	link_start_deadline(link, link->timeout);
	if (!alive || !link_try_drain(link))
		link_disconnect(link);
	link->polling = false;
	return true;
}

/* The caller drains what is left. */
void
link_poll_cancel(Link *link)
{
	if (link->polling && !link_poll_has_ended(link))
	{
		link_start_deadline(link, link->timeout > 0 ? link->timeout : PG_INT32_MAX);
		if (!link_cancel(link))
			link_disconnect(link);
	}
	link->polling = false;
}
