/*
 * remote.c
 *		The view's end of repl.serve() and repl.confirm().
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "base/subtransaction.h"
#include "mview/fetch.h"
#include "mview/source.h"

/* Works on any server from version 10, and names nothing that the link user could redefine. */
#define PROBE                                                                                      \
	"SELECT (SELECT pg_catalog.has_function_privilege(p.oid, 'EXECUTE') FROM pg_catalog.pg_proc p" \
	"        WHERE p.proname OPERATOR(pg_catalog.=) 'serve' AND p.pronamespace"                    \
	"              OPERATOR(pg_catalog.=) pg_catalog.to_regnamespace('repl') LIMIT 1),"            \
	" pg_catalog.pg_is_in_recovery()"

enum
{
	PROBE_MAY_SERVE,
	PROBE_IS_STANDBY,
	PROBE_WIDTH
};

static bool
probe_says(const PGresult *result, int column)
{
	return PQgetvalue(result, 0, column)[0] == 't';
}

static RemoteMaster
probe_master(const char *name)
{
	RemoteMaster master = {.link = link_open(name, PROBE)};
	PGresult *result = master.link->result;

	if (PQntuples(result) != 1 || PQnfields(result) != PROBE_WIDTH)
		report_damaged_data("The master does not say what it can do.");
	if (PQgetisnull(result, 0, PROBE_MAY_SERVE))
	{
		master.obstacle = "the master does not have the repl extension";
		master.cure = "Run CREATE EXTENSION repl at the master.";
	}
	else if (probe_says(result, PROBE_IS_STANDBY))
	{
		master.obstacle = "the master is a standby";
		master.cure = "Point the link at the primary.";
	}
	else if (!probe_says(result, PROBE_MAY_SERVE))
	{
		master.obstacle = "the link's user has no access to repl at the master";
		master.cure = psprintf("At the master, run: SELECT repl.grant_access(%s, 'peer');",
							   quote_literal_cstr(quote_identifier(PQuser(master.link->conn))));
	}
	return master;
}

/* Without repl.serve(), each view is a statement, and these must share a snapshot. */
static void
start_plain(RemoteMaster *master, const List *requests)
{
	ListCell *cell;

	foreach(cell, requests)
	{
		const Request *request = lfirst(cell);

		if (request->wish == WISH_FAST || request->wish == WISH_PREPARATION)
			report_not_fast(request, master->obstacle, master->cure);
		if (request->updatable || request->binding)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("materialized view %s needs repl at its master, but %s",
						   request->reader.label, master->obstacle),
					errhint("%s", master->cure));
	}
	master->borrowed_snapshot = list_length(requests) > 1 && !IsolationUsesXactSnapshot() &&
								link_borrow_snapshot(master->link, true);
}

static void
start_serving(Link *link, const List *requests)
{
	StringInfoData data;

	initStringInfo(&data);
	requests_write(&data, requests);
	link_send(link, "CALL repl.serve($1)",
			  &(LinkParameters){1, (Oid[]){BYTEAOID}, (const char *[]){data.data}, &data.len,
								(int[]){1}});
	if (PQresultStatus(link_receive(link)) != PGRES_COPY_OUT)
		report_damaged_data("The master does not answer the request.");
}

/* Sends the requests.  The caller receives each in turn, then finishes. */
RemoteMaster
remote_start(const char *link, const List *requests)
{
	RemoteMaster master = probe_master(link);

	if (master.obstacle)
		start_plain(&master, requests);
	else
		start_serving(master.link, requests);
	return master;
}

static ByteReader
next_message(void *link)
{
	char *data;
	int length = link_copy_data(link, &data);

	if (length < 0)
	{
		(void) link_finish(link);
		report_damaged_data("The master's answer ends too early.");
	}
	return byte_reader(data, length);
}

void
remote_receive(const RemoteMaster *master, const Request *request, Sink *sink)
{
	MessageSource source = {next_message, master->link};

	if (master->obstacle)
		plain_receive(master, request, sink);
	else
		receive_rows(&source, receive_answer(&source), sink);
}

void
remote_finish(const RemoteMaster *master)
{
	if (master->borrowed_snapshot)
		link_return_snapshot(master->link);
	else if (master->obstacle == NULL)
		(void) link_finish(master->link);
}

/* The master may purge on our word, so our commit is flushed before we give it. */
void
remote_confirm(Link *link, const List *mviews)
{
	StringInfoData names;
	StringInfoData tokens;
	ListCell *cell;

	initStringInfo(&names);
	initStringInfo(&tokens);
	foreach(cell, mviews)
	{
		const Mview *mview = lfirst(cell);

		appendStringInfo(&names, ",%s", mview_reader_name(mview));
		appendStringInfo(&tokens, ",%s",
						 mview->position ? DatumGetCString(DirectFunctionCall1(
											   uuid_out, UUIDPGetDatum(mview->position)))
										 : "NULL");
	}
	ForceSyncCommit();
	link_after_commit(
		link, psprintf("SET LOCAL synchronous_commit = off; SELECT repl.confirm('{%s}', '{%s}')",
					   names.data + 1, tokens.data + 1));
}

static void
leave_as_reader(void *argument)
{
	const Mview *mview = argument;
	SavedIdentity saved = identity_assume(get_role_oid(mview->reads_as, false));
	RemoteMaster master = probe_master(mview->link);
	Mview without_position = *mview;

	without_position.position = NULL;
	if (master.obstacle == NULL)
		remote_confirm(master.link, list_make1(&without_position));
	identity_restore(saved);
}

/* A master that cannot be reached does not keep a view from being dropped. */
void
remote_leave(const Mview *mview)
{
	ErrorData *error = try_step(leave_as_reader, unconstify(Mview *, mview));

	if (error)
		report_as_warning(
			error,
			psprintf("the master on link \"%s\" still keeps changes for this view", mview->link),
			psprintf("At the master, run: SELECT repl.drop_log_reader('%s');",
					 mview_reader_name(mview)));
}
