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

typedef struct WireSink
{
	Sink sink;
	StringInfoData message;
} WireSink;

static StringInfo
start_message(Sink *sink, char kind)
{
	StringInfo message = &((WireSink *) sink)->message;

	pq_beginmessage_reuse(message, COPY_DATA);
	write_byte(message, kind);
	return message;
}

static void
send_answer(Sink *sink, const Answer *answer)
{
	StringInfo message = start_message(sink, MESSAGE_ANSWER);

	answer_write(message, answer);
	pq_endmessage_reuse(message);
}

static void
send_batch(Sink *sink, ByteReader batch)
{
	StringInfo message = start_message(sink, MESSAGE_BATCH);

	write_bytes(message, batch.at, (int) (batch.end - batch.at));
	pq_endmessage_reuse(message);
}

static void
send_end(Sink *sink)
{
	pq_endmessage_reuse(start_message(sink, MESSAGE_END));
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

static void
send_all(const List *requests, const List *sources)
{
	WireSink wire = {.sink = {send_answer, send_batch, send_end, true}};
	Snapshot snapshot = sources_snapshot(sources);

	initStringInfo(&wire.message);
	start_copy();
	for (int i = 0; i < list_length(sources); i++)
	{
		int level = pin_settings(list_nth(requests, i));

		/* Flushing the new position flushes every commit that it has seen. */
		if (source_send(list_nth(sources, i), snapshot, &wire.sink))
			ForceSyncCommit();
		AtEOXact_GUC(false, level);
	}
	pq_putemptymessage(COPY_DONE);
	UnregisterSnapshot(snapshot);
}

Datum
repl_serve(PG_FUNCTION_ARGS)
{
	bytea *data = DatumGetByteaPP(required_argument(fcinfo, 0, "request"));
	ByteReader in = byte_reader(VARDATA_ANY(data), VARSIZE_ANY_EXHDR(data));
	int encoding;
	List *requests = requests_read(&in, &encoding);
	List *sources = NIL;
	ListCell *cell;

	if (whereToSendOutput != DestRemote)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("repl.serve() can only be called over a connection"));

	/* A procedure called outside a transaction block starts without a snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach(cell, requests)
	{
		Request *request = lfirst(cell);
		int level = pin_settings(request);

		sources =
			lappend(sources, source_prepare(analyze_query(request->query), request, encoding));
		AtEOXact_GUC(false, level);
	}
	send_all(requests, sources);
	PopActiveSnapshot();
	PG_RETURN_VOID();
}
