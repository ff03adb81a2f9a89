/*
 * commit.c
 *		Committing the remote transactions with ours, in two phases if several sites have written.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/hint.h"
#include "link/decision.h"
#include "link/recovery.h"
#include "link/stake.h"

#define PROBE                                                                                      \
	"SELECT pg_catalog.txid_current_if_assigned() IS NOT NULL,"                                    \
	" pg_catalog.current_setting('max_prepared_transactions') OPERATOR(pg_catalog.<>) '0'"

#define LOCKS_PROBE                                                                                            \
	"SELECT pg_catalog.bool_and((relkind = 'S' AND mode = 'RowExclusiveLock' OR relpersistence = 't'"          \
	"                            OR nspname IN ('pg_toast', '%s')) IS TRUE)"                                   \
	" FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_class c ON c.oid = l.relation"                        \
	" LEFT JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"                                           \
	" WHERE pid = pg_catalog.pg_backend_pid() AND locktype = 'relation' AND mode <> 'AccessShareLock'"         \
	" HAVING pg_catalog.bool_or(relkind <> 'S') OR NOT EXISTS (SELECT FROM pg_catalog.pg_stat_xact_sys_tables" \
	"  WHERE n_tup_ins + n_tup_upd + n_tup_del > 0)"

/* Our own commit is past cancelling by then, so this wait needs a limit. */
#define COMMIT_PREPARED_MILLISECONDS 10000

bool taken_for_reader = false;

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

/* Whether its locks show that a sequence, a temporary table or our own records took its ID. */
static bool
has_id_without_writes(Link *link)
{
	const PGresult *result;

	if (link->use.executed && link->use.by_us)
		return false;
	result = link_run(link, psprintf(LOCKS_PROBE, link->use.by_us ? "repl" : ""));
	return PQntuples(result) == 1 && PQgetvalue(result, 0, 0)[0] == 't';
}

/* Asks them.  Sets *can_prepare to whether all the writers can. */
List *
links_that_wrote(const List *links, bool *can_prepare)
{
	List *writers = NIL;
	ListCell *cell;

	*can_prepare = true;
	foreach(cell, links)
		link_send(lfirst(cell), PROBE, NULL);
	foreach(cell, links)
	{
		Link *link = lfirst(cell);
		const PGresult *result = link_finish(link);
		bool answered = PQntuples(result) == 1 && PQnfields(result) == 2;
		bool has_id = !answered || PQgetvalue(result, 0, 0)[0] == 't';
		bool is_able = !answered || PQgetvalue(result, 0, 1)[0] == 't';

		if (!link->use.wrote && (!has_id || has_id_without_writes(link)))
			continue;
		writers = lappend(writers, link);
		*can_prepare &= is_able;
	}
	return writers;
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
 * Leaves in *links those that have written or, if that makes no difference, may have.  Returns
 * whether they are to prepare.  Where only our own records are at stake, one does if it can.
 */
static bool
needs_two_phases(List **links)
{
	Stake stake = *links ? local_stake() : STAKE_NONE;
	bool can_prepare = true;

	if (list_length(*links) + (stake != STAKE_NONE) > 1 &&
		(stake == STAKE_RECORDS || !all_have_written(*links)))
		*links = links_that_wrote(*links, &can_prepare);
	if (list_length(*links) > 1 && RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("a standby cannot commit writes over both link \"%s\" and link \"%s\"",
					   NameStr(((Link *) linitial(*links))->name),
					   NameStr(((Link *) lsecond(*links))->name)),
				errhint("Run this transaction at the primary."));
	return list_length(*links) + (stake == STAKE_DATA || (stake == STAKE_RECORDS && can_prepare)) >
		   1;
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

/*
 * Only the role that prepares can commit, and remote code may have set another.  The BEGIN keeps a
 * pooler from giving our connection to someone who then waits for our locks.
 */
static void
prepare(const List *links)
{
	List *gids = decision_record(links);
	ListCell *cell;

	foreach(cell, links)
	{
		Link *link = lfirst(cell);

		link->gid = list_nth(gids, foreach_current_index(cell));
		link_send(
			link,
			psprintf("SET CONSTRAINTS ALL IMMEDIATE; RESET ROLE; PREPARE TRANSACTION %s; BEGIN",
					 quote_literal_cstr(link->gid)),
			NULL);
	}
	foreach(cell, links)
	{
		Link *link = lfirst(cell);
		const char *function;
		ErrorHint hint;

		if (!link_try_drain(link))
			link_report_failure(link);
		function = PQresultErrorField(link->result, PG_DIAG_SOURCE_FUNCTION);
		if (function && strcmp(function, "MarkAsPreparing") == 0 &&
			link_result_code(link->result) == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
			report_unable(link);
		hint_begin(&hint, ERRCODE_FEATURE_NOT_SUPPORTED,
				   "A transaction that writes at several sites must be prepared there. Commit that "
				   "site's work by itself.");
		link_check_result(link);
		hint_end(&hint);
	}
}

static void
note_ended(Link *link)
{
	link->depth = 0;
	link->idle_since = GetCurrentTimestamp();
}

/* The outcome of one that has only read makes no difference. */
static void
commit_without_waiting(Link *link)
{
	note_ended(link);
	if (!link_try_send(link, "COMMIT"))
		link_disconnect(link);
}

static void
commit_in_one_phase(const List *links, const char *sql)
{
	ListCell *cell;

	foreach(cell, links)
	{
		Link *link = lfirst(cell);

		if (!link->use.by_user && !link->use.by_us && !IsolationIsSerializable())
			commit_without_waiting(link);
		else if (!link_try_send(link, sql) || !link_try_drain(link))
		{
			link_disconnect(link);
			ereport(
				ERROR, errcode(ERRCODE_TRANSACTION_RESOLUTION_UNKNOWN),
				errmsg("lost the connection of link \"%s\" while committing", NameStr(link->name)),
				errdetail(
					"The local transaction is rolled back; the remote one may have committed."));
		}
		else
		{
			note_ended(link);
			link_check_result(link);
		}
	}
}

/* For when our own transaction's outcome is another's to decide. */
static void
refuse_writers(const List *links)
{
	const List *writers = links_that_wrote(used_by_user(links), &(bool){false});

	if (writers)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot prepare a transaction that has written over link \"%s\"",
					   NameStr(((Link *) linitial(writers))->name)),
				errhint("Use the link in a transaction of its own."));
}

/* What cannot be undone comes last.  A seeming reader may have passed writes on. */
void
links_before_commit(void)
{
	List *links = open_links();
	List *used = used_by_user(links);
	List *writers = used;
	bool two_phases;

	if (taken_for_reader)
		refuse_writers(links);
	two_phases = needs_two_phases(&writers);
	if (two_phases)
		prepare(writers);
	commit_in_one_phase(list_difference_ptr(used, writers), COMMIT_READER);
	commit_in_one_phase(list_difference_ptr(links, used), "COMMIT");
	if (!two_phases)
		commit_in_one_phase(writers, taken_for_reader ? COMMIT_READER : "COMMIT");
}

/* Nobody would tell a link of the outcome, so it must have nothing to commit. */
void
links_before_prepare(void)
{
	List *links = open_links();
	ListCell *cell;

	foreach(cell, links)
		if (((Link *) lfirst(cell))->use.by_us)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"cannot prepare a transaction that has refreshed or administered over link \"%s\"",
					NameStr(((Link *) lfirst(cell))->name)),
				errhint("Use the link in a transaction of its own."));
	refuse_writers(links);
	commit_in_one_phase(links, COMMIT_READER);
}

/* For a link that has prepared.  In a pipeline, no pooler can come between the two statements. */
bool
link_try_send_decision(Link *link, const char *verb)
{
	const char *statements[] = {"ROLLBACK",
								psprintf("%s PREPARED %s", verb, quote_literal_cstr(link->gid))};
	bool sent = PQenterPipelineMode(link->conn);

	for (int i = 0; sent && i < (int) lengthof(statements); i++)
		sent = PQsendQueryParams(link->conn, statements[i], 0, NULL, NULL, NULL, NULL, 0);
	return sent && PQpipelineSync(link->conn) && link_try_flush(link);
}

/* After a failure the caller drops the connection. */
bool
link_try_finish_decision(Link *link)
{
	PGresult *result = NULL;

	while (link_try_next_result(link, &result) && PQstatus(link->conn) == CONNECTION_OK &&
		   (result == NULL || PQresultStatus(result) == PGRES_COMMAND_OK))
		continue;
	link->busy = false;
	return result && PQresultStatus(result) == PGRES_PIPELINE_SYNC &&
		   PQexitPipelineMode(link->conn);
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
		if (!link_try_send_decision(link, "COMMIT"))
			link_disconnect(link);
	}
	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (link->gid == NULL)
			continue;
		if (link->conn && PQconsumeInput(link->conn) && !PQisBusy(link->conn))
			link_start_deadline(link, COMMIT_PREPARED_MILLISECONDS);
		if (link->conn == NULL || !link_try_finish_decision(link))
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
