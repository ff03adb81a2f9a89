/*
 * serve.c
 *		repl.serve(), which answers the requests of another site's views.
 *
 * It sends COPY messages from within a CALL, so that the other site applies one
 * batch while we make the next, and nothing is stored in between.
 */
#include "postgres.h"

#include "access/xact.h"
#include "libpq/pqformat.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "mview/definition.h"
#include "mview/source.h"

#define COPY_OUT_RESPONSE 'H'
#define COPY_DATA 'd'
#define COPY_DONE 'c'

PG_FUNCTION_INFO_V1(repl_serve);

static void
send_message(ByteReader message, void *buffer)
{
	pq_beginmessage_reuse(buffer, COPY_DATA);
	write_bytes(buffer, message.at, bytes_length(message));
	pq_endmessage_reuse(buffer);
}

static void
start_copy(void)
{
	StringInfoData message;

	pq_beginmessage(&message, COPY_OUT_RESPONSE);
	pq_sendbyte(&message, 1); /* binary */
	pq_sendint16(&message, 0);
	pq_endmessage(&message);
}

static int
pin_settings(const Request *request)
{
	int level = NewGUCNestLevel();

	setting_pin("datestyle", request->date_style);
	settings_pin_text_formats();
	setting_pin("timezone", request->time_zone);
	return level;
}

/* Returns a Source for each of another site's requests. */
List *
serve_prepare(const List *requests, int encoding)
{
	List *sources = NIL;
	ListCell *cell;

	foreach(cell, requests)
	{
		Request *request = lfirst(cell);
		int level = pin_settings(request);

		sources =
			lappend(sources, source_prepare(analyze_query(request->query, request->binding, NIL),
											request, encoding));
		AtEOXact_GUC(false, level);
	}
	return sources;
}

/* Answers them, at one instant. */
void
serve_send(const List *requests, const List *sources, Sink *sink)
{
	Snapshot snapshot = sources_snapshot(sources);

	for (int i = 0; i < list_length(sources); i++)
	{
		int level = pin_settings(list_nth(requests, i));

		/* Flushing the new position flushes every commit that it has seen. */
		if (source_send(list_nth(sources, i), snapshot, sink))
			ForceSyncCommit();
		AtEOXact_GUC(false, level);
	}
	UnregisterSnapshot(snapshot);
}

Datum
repl_serve(PG_FUNCTION_ARGS)
{
	bytea *data = DatumGetByteaPP(required_argument(fcinfo, 0, "request"));
	ByteReader in = byte_reader(VARDATA_ANY(data), VARSIZE_ANY_EXHDR(data));
	int encoding;
	List *requests = requests_read(&in, &encoding);
	List *sources;

	if (whereToSendOutput != DestRemote)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("repl.serve() can only be called over a connection"));

	/* A procedure called outside a transaction block starts without a snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	sources = serve_prepare(requests, encoding);
	start_copy();
	serve_send(requests, sources, message_sink(send_message, makeStringInfo()));
	pq_putemptymessage(COPY_DONE);
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
