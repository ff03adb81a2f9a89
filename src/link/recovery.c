/*
 * recovery.c
 *		Settling the transactions that two-phase commit has left prepared.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/ddl.h"
#include "base/identity.h"
#include "base/names.h"
#include "base/site.h"
#include "base/subtransaction.h"
#include "link/decision.h"
#include "link/definition.h"
#include "link/recovery.h"

/* After its term, a partner is watched for as long as a PREPARE may be under way. */
#define PARTNER_LIFE (3 * PARTNER_TERM)

/* How long rows are kept for a link that is gone or leads elsewhere, and how often looked at. */
#define ORPHAN_LIFE (30 * USECS_PER_DAY)
#define ORPHAN_PERIOD USECS_PER_MINUTE

#define RETRY_DELAY USECS_PER_SEC

PG_FUNCTION_INFO_V1(repl_resolve_in_doubt);

void (*request_recovery)(TimestampTz due) = NULL;

typedef struct Visit
{
	const Partner *partner;
	Link *link;
	List *prefixes; /* of the gids that are ours to roll back */
	List *prepared; /* the gids that still are */
	bool unsettled; /* some of ours are among them, or on their way */
} Visit;

/* Forgets what belongs to the database that this one is a copy of. */
List *
recovery_partners(void)
{
	List *partners = NIL;
	ListCell *cell;

	foreach(
		cell,
		catalog_query(
			"WITH p AS (DELETE FROM repl.partner_data WHERE incarnation <> $1 OR since < $2"
			"           AND (link, role) NOT IN (SELECT srvname, r.oid FROM pg_foreign_server, pg_roles r)),"
			"     d AS (DELETE FROM repl.decision_data WHERE incarnation <> $1 OR since < $2"
			"           AND (link, role) NOT IN (SELECT srvname, r.oid FROM pg_foreign_server, pg_roles r))"
			" SELECT link, role FROM repl.partner_data WHERE incarnation = $1"
			" UNION SELECT link, role FROM repl.decision_data WHERE incarnation = $1 AND link <> ''",
			"tz", site_incarnation(), GetCurrentTimestamp() - ORPHAN_LIFE))
	{
		CatalogRow row = lfirst(cell);
		Partner *partner = palloc(sizeof(Partner));

		*partner = (Partner){row_text(row, 0), DatumGetObjectId(row[1].value)};
		partners = lappend(partners, partner);
	}
	return partners;
}

static PGresult *
ask(Link *link, const char *sql)
{
	link_start_deadline(link, link->timeout);
	return link_run(link, sql);
}

static bool
is_ours(const Visit *visit, const char *gid)
{
	ListCell *cell;

	foreach(cell, visit->prefixes)
		if (strncmp(gid, lfirst(cell), strlen(lfirst(cell))) == 0)
			return true;
	return false;
}

/*
 * One that has only just been prepared is not rolled back, in case a copy of this database that
 * is less than a partner's term old has made it.
 */
static void
settle(Visit *visit, char *gid, bool is_recent)
{
	bool pending = decision_is_pending(gid);
	CatalogRow committed =
		catalog_row("SELECT link = $2 AND role = $3 FROM repl.decision_data WHERE gid = $1", "tto",
					gid, visit->partner->link, visit->partner->role);

	if (!is_ours(visit, gid) && !(committed && DatumGetBool(committed[0].value)))
		visit->prepared = lappend(visit->prepared, gid);
	else if (pending || (!committed && is_recent))
	{
		visit->prepared = lappend(visit->prepared, gid);
		visit->unsettled = true;
	}
	else
	{
		const char *sql =
			psprintf("%s PREPARED %s", committed ? "COMMIT" : "ROLLBACK", quote_literal_cstr(gid));

		/* Its own backend may have ended it since we listed it. */
		link_start_deadline(visit->link, visit->link->timeout);
		if (!link_try_send(visit->link, sql) || !link_try_drain(visit->link))
			link_report_failure(visit->link);
		if (link_result_code(visit->link->result) == ERRCODE_UNDEFINED_OBJECT)
			return;
		if (PQresultStatus(visit->link->result) != PGRES_COMMAND_OK)
		{
			catalog_query("UPDATE repl.decision_data SET error = $2 WHERE gid = $1", "tt", gid,
						  pchomp(PQresultErrorMessage(visit->link->result)));
			visit->prepared = lappend(visit->prepared, gid);
			visit->unsettled = true;
			return;
		}
		ereport(LOG, errmsg("settled an in-doubt transaction on link \"%s\": %s",
							visit->partner->link, sql));
		catalog_query("DELETE FROM repl.decision_data WHERE gid = $1", "t", gid);
	}
}

static void
settle_all(Visit *visit)
{
	char *pattern = psprintf(GID_PREFIX "%s:%%", site_incarnation());
	PGresult *result = ask(
		visit->link,
		psprintf("SET LOCAL search_path = pg_catalog, pg_temp;"
				 " SELECT FROM pg_stat_activity WHERE state = 'active' AND pid <> pg_backend_pid()"
				 " AND datname = current_database() AND query LIKE '%%PREPARE TRANSACTION %%%s'",
				 pattern));
	List *gids = NIL;
	List *recent = NIL;
	ListCell *cell;

	visit->unsettled = PQntuples(result) > 0;
	result = ask(
		visit->link,
		psprintf("SET LOCAL search_path = pg_catalog, pg_temp;"
				 " SELECT gid, prepared BETWEEN now() - interval '1 s' AND clock_timestamp()"
				 " FROM pg_prepared_xacts WHERE database = current_database() AND gid LIKE '%s'",
				 pattern));
	for (int i = 0; PQnfields(result) == 2 && i < PQntuples(result); i++)
	{
		gids = lappend(gids, pstrdup(PQgetvalue(result, i, 0)));
		recent = lappend_int(recent, PQgetvalue(result, i, 1)[0] == 't');
	}
	foreach(cell, gids)
		settle(visit, lfirst(cell), list_nth_int(recent, foreach_current_index(cell)));
}

/* A decision that was made before we looked, and is not prepared there, has been carried out. */
static void
visit_partner(void *argument)
{
	Visit *visit = argument;
	const Partner *partner = visit->partner;
	SavedIdentity saved = identity_assume(partner->role);
	TimestampTz start = GetCurrentTimestamp();
	Snapshot before = RegisterSnapshot(GetLatestSnapshot());
	const char *standby;

	visit->link = link_get_lane(partner->link, 1);
	link_disconnect(visit->link);
	link_connect(visit->link, 0);
	identity_restore(saved);
	standby = PQparameterStatus(visit->link->conn, "in_hot_standby");
	if (standby && strcmp(standby, "on") == 0)
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("link \"%s\" leads to a standby", partner->link));
	settle_all(visit);
	catalog_query_at(before,
					 "DELETE FROM repl.decision_data WHERE link = $1 AND role = $2"
					 " AND (address = $3 OR since < $4) AND gid <> ALL ($5)",
					 "totzT", partner->link, partner->role, link_address(visit->link),
					 start - ORPHAN_LIFE, visit->prepared);

	/* Those made for another address are kept, in case it is another database. */
	catalog_query_at(before,
					 "UPDATE repl.decision_data SET error = NULL WHERE link = $1 AND role = $2"
					 " AND error IS NOT NULL AND gid <> ALL ($3)",
					 "toT", partner->link, partner->role, visit->prepared);
	if (!visit->unsettled)
		catalog_query("DELETE FROM repl.partner_data WHERE link = $1 AND role = $2"
					  " AND (address = $3 AND since < $4 OR since < $5)",
					  "totzz", partner->link, partner->role, link_address(visit->link),
					  start - PARTNER_LIFE, start - ORPHAN_LIFE);
	UnregisterSnapshot(before);
}

/*
 * Settles what it can, and returns when to come again.  Decisions after "doubtful_until" have been
 * confirmed to their backends, so they are not shown as in doubt if the partner is away.
 */
TimestampTz
recovery_visit(const Partner *partner, TimestampTz doubtful_until)
{
	Visit visit = {partner};
	TimestampTz latest = DT_NOBEGIN;
	ErrorData *error;
	ListCell *cell;

	if (link_find(partner->link) == NULL || GetUserNameFromId(partner->role, true) == NULL)
		return GetCurrentTimestamp() + ORPHAN_PERIOD;
	foreach(cell, catalog_query("SELECT since FROM repl.partner_data WHERE link = $1 AND role = $2",
								"to", partner->link, partner->role))
	{
		TimestampTz since = DatumGetTimestampTz(((CatalogRow) lfirst(cell))[0].value);

		visit.prefixes = lappend(visit.prefixes, gid_prefix(since));
		latest = Max(latest, since);
	}
	error = try_step(visit_partner, &visit);
	if (visit.link)
		link_disconnect(visit.link);
	if (error)
		catalog_query(
			"UPDATE repl.decision_data SET error = $3"
			" WHERE link = $1 AND role = $2 AND error IS DISTINCT FROM $3 AND since <= $4",
			"totz", partner->link, partner->role, error->message, doubtful_until);
	if (latest > GetCurrentTimestamp() - PARTNER_LIFE)
		return GetCurrentTimestamp() + (error || visit.unsettled ? RETRY_DELAY : RECOVERY_PERIOD);
	return GetCurrentTimestamp() + (error || visit.unsettled ? RECOVERY_PERIOD : ORPHAN_PERIOD);
}

void
recovery_follow_ddl(const List *events)
{
	ListCell *cell;

	foreach(cell, events)
	{
		const DdlEvent *event = lfirst(cell);

		if (event->kind == DDL_SERVER_RENAMED)
			catalog_query("WITH p AS (UPDATE repl.partner_data SET link = $2 WHERE link = $1)"
						  " UPDATE repl.decision_data SET link = $2 WHERE link = $1",
						  "tt", event->name, event->new_name);
	}
}

/* The server ends a prepared transaction at once, and with it our transaction's statistics. */
static void
finish_prepared(const char *gid, bool commit)
{
	SavedIdentity saved;

	if (IsTransactionBlock() || IsSubTransaction() ||
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("repl.resolve_in_doubt() cannot be rolled back, and so cannot run in a "
					   "transaction block"),
				errhint("Call it in a statement of its own."));
	saved = identity_assume(catalog_owner());
	FinishPreparedTransaction(gid, commit);
	identity_restore(saved);
}

Datum
repl_resolve_in_doubt(PG_FUNCTION_ARGS)
{
	char *gid = text_argument(fcinfo, 0, "gid");
	bool commit = DatumGetBool(required_argument(fcinfo, 1, "commit"));

	PreventCommandIfReadOnly("repl.resolve_in_doubt()");
	if (!commit && catalog_row("SELECT FROM repl.decision_data WHERE gid = $1", "t", gid))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("transaction \"%s\" has committed at this site", gid),
				errhint("It can only be committed at the other."));
	if (catalog_row("SELECT FROM repl.prepared_data WHERE gid = $1", "t", gid))
		finish_prepared(gid, commit);
	/* The row stays for a while, or a site that did come back would be told to roll back. */
	else if (!catalog_row("UPDATE repl.decision_data SET link = '', error = NULL WHERE gid = $1"
						  " AND link <> '' RETURNING 1",
						  "t", gid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("transaction \"%s\" is not in doubt in this database", gid),
				errhint("See repl.in_doubt_transactions."));
	PG_RETURN_VOID();
}
