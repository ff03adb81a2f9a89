/*
 * plain.c
 *		Getting a query's rows with binary COPY from a master that cannot run repl.serve().
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/builtins.h"

#include "mview/fetch.h"

/* The signature, the flags and the length of an extension that no server sends. */
#define COPY_HEADER_BYTES 19

static Layout *
describe(Link *link, const char *query)
{
	PGresult *result = link_describe(link, query);
	int width = PQnfields(result);
	Layout *remote = layout_create(width, GetDatabaseEncoding());
	Layout *local = layout_create(width, GetDatabaseEncoding());
	StringInfoData types;

	initStringInfo(&types);
	for (int i = 0; i < width; i++)
	{
		remote->columns[i].name = pstrdup(PQfname(result, i));
		remote->columns[i].typmod = PQfmod(result, i);
		appendStringInfo(&types, "%s%u", i > 0 ? "," : "", PQftype(result, i));
	}
	result = link_run(
		link,
		psprintf("SELECT n.nspname, t.typname"
				 " FROM pg_catalog.unnest('{%s}'::pg_catalog.oid[]) WITH ORDINALITY u (oid, i)"
				 " JOIN pg_catalog.pg_type t ON t.oid OPERATOR(pg_catalog.=) u.oid"
				 " JOIN pg_catalog.pg_namespace n ON n.oid OPERATOR(pg_catalog.=) t.typnamespace"
				 " ORDER BY u.i",
				 types.data));
	if (PQntuples(result) != width || PQnfields(result) != 2)
		report_damaged_data("The master does not know its own types.");
	for (int i = 0; i < width; i++)
	{
		LayoutColumn *column = &remote->columns[i];

		column->type_schema = PQgetvalue(result, i, 0);
		column->type_name = PQgetvalue(result, i, 1);
		layout_add(local, column->name, i + 1, layout_column_type(column), column->typmod);
	}
	return local;
}

static char *
copy_statement(const Layout *layout, const char *query)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "COPY (SELECT ");
	for (int i = 0; i < layout->width; i++)
		appendStringInfo(&sql, "%s%s%s", i > 0 ? ", " : "",
						 quote_identifier(layout->columns[i].name),
						 layout->columns[i].binary ? "" : "::pg_catalog.text");
	appendStringInfo(&sql, " FROM (%s) q) TO STDOUT (FORMAT binary)", query);
	return sql.data;
}

static void
convert_row(ByteReader *in, int width, Batcher *batcher)
{
	StringInfo out;
	uint16 count;

	memcpy(&count, read_bytes(in, sizeof(count)), sizeof(count));
	if (count == PG_UINT16_MAX)
		return; /* the trailer */
	if (pg_ntoh16(count) != width)
		report_damaged_data("A row has other columns than the query.");
	out = batcher_next(batcher, 1);
	write_byte(out, CHANGE_INSERT);
	for (int i = 0; i < width; i++)
	{
		uint32 length;

		memcpy(&length, read_bytes(in, sizeof(length)), sizeof(length));
		length = pg_ntoh32(length);
		if (length == PG_UINT32_MAX)
			write_field_length(out, FIELD_NULL);
		else
			write_field(out, (Field){read_bytes(in, length), (int32) length});
	}
}

/* The server sends a message for each row, with the header at the start of the first. */
static void
copy_rows(Link *link, const Layout *layout, const char *query, Sink *sink)
{
	Batcher batcher = batcher_create(sink);
	char *data;
	int length;

	link_send(link, copy_statement(layout, query), NULL);
	if (PQresultStatus(link_receive(link)) != PGRES_COPY_OUT)
		report_damaged_data("The master does not send rows.");
	for (int skipped = COPY_HEADER_BYTES; (length = link_copy_data(link, &data)) >= 0; skipped = 0)
	{
		ByteReader in = byte_reader(data, length);

		(void) read_bytes(&in, skipped);
		while (bytes_left(&in))
			convert_row(&in, layout->width, &batcher);
	}
	(void) link_finish(link);
	batcher_flush(&batcher);
}

void
plain_receive(const RemoteMaster *master, const Request *request, Sink *sink)
{
	Link *link = master->link;
	Answer answer = {.key_unknown = true, .whole = request->wish >= WISH_COMPLETE};

	if (request->wish != WISH_COMPLETE)
		answer.note =
			answer.whole ? master->obstacle : psprintf("%s. %s", master->obstacle, master->cure);

	answer.not_updatable = answer.note;
	/* This gives the remote side the view's settings. */
	link = link_open(NameStr(link->name), NULL);
	answer.layout = describe(link, request->query);
	sink->answer(sink, &answer);
	if (answer.whole)
		copy_rows(link, answer.layout, request->query, sink);
	sink->end(sink);
}
