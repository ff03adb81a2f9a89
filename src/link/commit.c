/*
 * commit.c
 *		Committing the remote transactions with ours, in two phases if several sites have written.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "link/decision.h"
#include "link/recovery.h"
#include "link/stake.h"

#define PROBE                                                                                      \
	"SELECT pg_catalog.txid_current_if_assigned() IS NOT NULL,"                                    \
	" pg_catalog.current_setting('max_prepared_transactions') OPERATOR(pg_catalog.<>) '0'"

/* Our own commit is past cancelling by then, so this wait needs a limit. */
#define COMMIT_PREPARED_MILLISECONDS 10000

/* The links with a remote transaction.  Finds out about a lost one before any other commits. */
static List *
open_links(void)
{
	List *links = NIL;
	ListCell *cell;

	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (link->depth == 0 && !link->lost)
			continue;
		link_settle(link);
		link_require_transaction(link);
		links = lappend(links, link);
	}
	return links;
}

static List *
used_by_user(const List *links)
{
	List *used = NIL;
	ListCell *cell;

	foreach(cell, links)
		if (((Link *) lfirst(cell))->use.by_user)
			used = lappend(used, lfirst(cell));
	return used;
}

/* Asks them.  Adds to *unable those of the writers that cannot prepare. */
List *
links_that_wrote(const List *links, List **unable)
{
	List *writers = NIL;
	ListCell *cell;

	foreach(cell, links)
		link_send(lfirst(cell), PROBE, NULL);
	foreach(cell, links)
	{
		Link *link = lfirst(cell);
		const PGresult *result = link_finish(link);
		bool answered = PQntuples(result) == 1 && PQnfields(result) == 2;

		if (answered && !link->use.wrote && PQgetvalue(result, 0, 0)[0] == 'f')
			continue;
		writers = lappend(writers, link);
		if (answered && PQgetvalue(result, 0, 1)[0] == 'f')
			*unable = lappend(*unable, link);
	}
	return writers;
}

/* If we have used the link ourselves, its transaction ID may be of our making. */
static bool
has_users_writes(const Link *writer)
{
	return writer->use.wrote || !writer->use.by_us;
}

static bool
all_have_written(const List *links)
{
	ListCell *cell;

	foreach(cell, links)
		if (!((Link *) lfirst(cell))->use.wrote)
			return false;
	return true;
}

/*
 * Returns the links that have written or, if that makes no difference, may have.  Sets *preparing
 * to those that must prepare.  Where only our own records are at stake, they do if they all can.
 */
static List *
find_writers(List *links, List **preparing)
{
	Stake stake = links ? local_stake() : STAKE_NONE;
	int sites = stake == STAKE_DATA;
	List *unable = NIL;
	ListCell *cell;

	if (list_length(links) + (stake != STAKE_NONE) <= 1)
		return links;
	if (stake == STAKE_RECORDS || !all_have_written(links))
		links = links_that_wrote(links, &unable);
	if (list_length(links) + (stake != STAKE_NONE) <= 1)
		return links;
	foreach(cell, links)
		sites += has_users_writes(lfirst(cell));
	if (sites <= 1 && (unable != NIL || RecoveryInProgress()))
		return links;
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("a standby cannot commit writes over both link \"%s\" and link \"%s\"",
					   NameStr(((Link *) linitial(links))->name),
					   NameStr(((Link *) lsecond(links))->name)),
				errhint("Run this transaction at the primary."));
	foreach(cell, links)
		if (has_users_writes(lfirst(cell)) || !list_member_ptr(unable, lfirst(cell)))
			*preparing = lappend(*preparing, lfirst(cell));
	return links;
}

static void
report_unable(const Link *link)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg(
			"link \"%s\" cannot commit in two phases, since max_prepared_transactions is 0 there",
			NameStr(link->name)),
		errdetail("The transaction has written at several sites, and is rolled back at all."),
		errhint("At that site, set max_prepared_transactions to max_connections, and restart."));
}

/* Only the role that prepares can commit, and repl.exec() may have set another. */
static void
prepare(const List *links)
{
	List *gids = decision_record(links);
	ListCell *cell;

	foreach(cell, links)
	{
		Link *link = lfirst(cell);

		link->gid = list_nth(gids, foreach_current_index(cell));
		link_send(link,
				  psprintf("%sPREPARE TRANSACTION %s",
						   link->use.executed ? "SET CONSTRAINTS ALL IMMEDIATE; RESET ROLE; " : "",
						   quote_literal_cstr(link->gid)),
				  NULL);
	}
	foreach(cell, links)
	{
		Link *link = lfirst(cell);
		const char *function;

		if (!link_try_drain(link))
			link_report_failure(link);
		function = PQresultErrorField(link->result, PG_DIAG_SOURCE_FUNCTION);
		if (function && strcmp(function, "MarkAsPreparing") == 0 &&
			link_result_code(link->result) == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
			report_unable(link);
		link_check_result(link);
	}
}

static void
note_ended(Link *link)
{
	link->depth = 0;
	link->idle_since = GetCurrentTimestamp();
}

static void
commit_in_one_phase(const List *links)
{
	ListCell *cell;

	foreach(cell, links)
	{
		Link *link = lfirst(cell);

		if (!link_try_send(link, "COMMIT") || !link_try_drain(link))
		{
			link_disconnect(link);
			ereport(
				ERROR, errcode(ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN),
				errmsg("lost the connection of link \"%s\" while committing", NameStr(link->name)),
				errdetail(
					"The local transaction is rolled back; the remote one may have committed."));
		}
		note_ended(link);
		link_check_result(link);
	}
}

/* What cannot be undone comes last. */
void
links_before_commit(void)
{
	List *links = open_links();
	List *preparing = NIL;
	List *writers = find_writers(used_by_user(links), &preparing);

	if (preparing)
		prepare(preparing);
	commit_in_one_phase(list_difference_ptr(links, writers));
	commit_in_one_phase(list_difference_ptr(writers, preparing));
}

/* Nobody would tell a link of the outcome, so it must have nothing to commit. */
void
links_before_prepare(void)
{
	List *links = open_links();
	List *unable = NIL;
	List *writers = links_that_wrote(links, &unable);
	ListCell *cell;

	foreach(cell, links)
	{
		Link *link = lfirst(cell);

		if (link->use.by_us || list_member_ptr(writers, link))
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"cannot prepare a transaction that has written or refreshed over link \"%s\"",
					NameStr(link->name)),
				errhint("Use the link in a transaction of its own."));
	}
	commit_in_one_phase(links);
}

/* The second phase.  Raises no error. */
void
links_after_commit(void)
{
	ListCell *cell;

	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (link->gid == NULL)
			continue;
		link_start_deadline(link, link->timeout > 0 ? link->timeout : COMMIT_PREPARED_MILLISECONDS);
		if (!link_try_send(link, psprintf("COMMIT PREPARED %s", quote_literal_cstr(link->gid))))
			link_disconnect(link);
	}
	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (link->gid == NULL)
			continue;
		if (link->conn && PQconsumeInput(link->conn) && !PQisBusy(link->conn))
			link_start_deadline(link, COMMIT_PREPARED_MILLISECONDS);
		if (link->conn == NULL || !link_try_drain(link) ||
			PQresultStatus(link->result) != PGRES_COMMAND_OK)
		{
			link_disconnect(link);
			request_recovery(GetCurrentTimestamp());
			ereport(WARNING, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("the transaction is committed, but link \"%s\" has not confirmed that",
						   NameStr(link->name)),
					errhint("It commits there as soon as it can be reached; see "
							"repl.in_doubt_transactions."));
		}
		link->deadline = NO_DEADLINE;
		note_ended(link);
	}
}
