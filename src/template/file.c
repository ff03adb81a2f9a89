/*
 * file.c
 *		A template's instance as an SQL script, for a site that has no connection.
 *
 * The script puts numbered pieces into a temporary table and has them loaded.  The first describes
 * the instance; the rest are the messages of a complete refresh.  Each ends with the CRC of all so
 * far. A reader holds each view's position until its site comes back with it.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/base64.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "port/pg_crc32c.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/result.h"
#include "base/site.h"
#include "link/definition.h"
#include "mview/commands.h"
#include "mview/fetch.h"
#include "mview/refresh.h"
#include "mview/source.h"
#include "template/template.h"

#define PIECES_TABLE "pg_temp.repl_template"

enum
{
	EXPORT_TEMPLATE,
	EXPORT_SITE,
	EXPORT_PARAMS,
	EXPORT_LINK,
	EXPORT_LINK_USER,
	EXPORT_ENCODING
};

PG_FUNCTION_INFO_V1(repl_export_template);
PG_FUNCTION_INFO_V1(repl_load_template);

typedef struct Pieces
{
	FunctionCallInfo fcinfo;
	MemoryContext context; /* of the piece at hand */
	int32 count;
	pg_crc32c crc;
} Pieces;

static Pieces
start_pieces(FunctionCallInfo fcinfo)
{
	Pieces pieces = {
		fcinfo, AllocSetContextCreate(CurrentMemoryContext, "repl piece", ALLOCSET_DEFAULT_SIZES)};

	INIT_CRC32C(pieces.crc);
	return pieces;
}

/* Returns the bytes that are to follow it. */
static uint32
count_piece(Pieces *pieces, ByteReader piece)
{
	pg_crc32c sum;

	pieces->count++;
	COMP_CRC32C(pieces->crc, piece.at, bytes_length(piece));
	sum = pieces->crc;
	FIN_CRC32C(sum);
	return pg_hton32(sum);
}

static void
write_line(FunctionCallInfo fcinfo, const char *line)
{
	return_row(fcinfo, (NullableDatum[]){text_or_null(line)});
}

static void
write_piece(ByteReader piece, void *argument)
{
	Pieces *pieces = argument;
	MemoryContext caller = MemoryContextSwitchTo(pieces->context);
	uint32 sum = count_piece(pieces, piece);
	StringInfoData bytes;
	char *text;
	int room;

	initStringInfo(&bytes);
	write_bytes(&bytes, piece.at, bytes_length(piece));
	write_bytes(&bytes, &sum, sizeof(sum));
	room = pg_b64_enc_len(bytes.len);
	text = palloc(room);
	room = pg_b64_encode((void *) bytes.data, bytes.len, text, room);
	write_line(pieces->fcinfo, psprintf("INSERT INTO " PIECES_TABLE
										" VALUES (%d, pg_catalog.decode('%.*s', 'base64'));",
										pieces->count, room, text));
	MemoryContextSwitchTo(caller);
	MemoryContextReset(pieces->context);
}

static int
encoding_argument(FunctionCallInfo fcinfo)
{
	char *name = optional_text_argument(fcinfo, EXPORT_ENCODING);
	int encoding = name ? pg_valid_server_encoding(name) : GetDatabaseEncoding();

	if (encoding < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" is not a database encoding", name),
				errhint("Give what SHOW server_encoding says at the site."));
	return encoding;
}

static List *
requests_for(const Instance *instance, const char *site)
{
	char *file = row_text(catalog_row("SELECT gen_random_uuid()::text", ""), 0);
	List *requests = NIL;
	ListCell *cell;

	foreach(cell, instance->views)
	{
		InstanceView *view = lfirst(cell);
		Request *request = palloc(sizeof(Request));

		*request = mview_request(&view->mview, WISH_COMPLETE, mview_follows_log(&view->mview));
		request->reader = (ReaderName){
			psprintf(FILE_READER_PREFIX "%s-%d", file, list_length(requests) + 1), site,
			quote_qualified_identifier(view->name->schemaname, view->name->relname)};
		request->is_sync = request->follow;
		requests = lappend(requests, request);
	}
	return requests;
}

/* The views' settings are ours, since the rows were computed under them. */
static void
write_instance(FunctionCallInfo fcinfo, const char *description, const char *link)
{
	Instance instance = instance_read(description, link);
	const Mview *first = &((InstanceView *) linitial(instance.views))->mview;
	List *requests = requests_for(
		&instance, parse_global_name(text_argument(fcinfo, EXPORT_SITE, "site"), "site"));
	int encoding = encoding_argument(fcinfo);
	List *sources = serve_prepare(requests, encoding);
	Pieces pieces = start_pieces(fcinfo);
	StringInfoData header;
	ListCell *cell;

	foreach(cell, GetUserId() == GetSessionUserId() ? NIL : sources)
		if (source_depends_on_session(lfirst(cell)))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(
					"cannot export for another role, since a row security policy depends on the session"),
				errhint("Connect as the link's user, or use SET SESSION AUTHORIZATION."));
	initStringInfo(&header);
	write_format(&header, encoding);
	write_string(&header, description, encoding);
	write_string(&header, first->time_zone, encoding);
	write_string(&header, first->date_style, encoding);
	write_piece(bytes_written(&header), &pieces);
	serve_send(requests, sources, message_sink(write_piece, &pieces));
}

Datum
repl_export_template(PG_FUNCTION_ARGS)
{
	Template template = template_argument(fcinfo, EXPORT_TEMPLATE, "template");
	Oid role = PG_ARGISNULL(EXPORT_LINK_USER) ? GetUserId() : PG_GETARG_OID(EXPORT_LINK_USER);
	char *link = PG_ARGISNULL(EXPORT_LINK)
					 ? site_name()
					 : parse_global_name(text_argument(fcinfo, EXPORT_LINK, "link"), "link");
	char *description;
	SavedIdentity saved;

	PreventCommandIfReadOnly("repl.export_template()");
	check_can_set_role(GetUserId(), role);
	description = instance_write(
		&template,
		permitted_values(&template, values_argument(fcinfo, EXPORT_PARAMS, "params", &template),
						 role));
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	write_line(fcinfo, "CREATE TABLE " PIECES_TABLE " (number int PRIMARY KEY, piece bytea);");
	saved = identity_assume(role);
	write_instance(fcinfo, description, link);
	identity_restore(saved);
	write_line(fcinfo, psprintf("SELECT repl.load_template(%s, '" PIECES_TABLE "');",
								quote_literal_cstr(quote_identifier(link))));
	write_line(fcinfo, "DROP TABLE " PIECES_TABLE ";");
	return (Datum) 0;
}

/* Empty if the table lacks it. */
static ByteReader
fetch_piece(const Pieces *pieces)
{
	FunctionCallInfo fcinfo = pieces->fcinfo;
	ByteReader piece = {0};

	MemoryContextReset(pieces->context);
	SPI_connect();
	if (SPI_execute(
			psprintf(
				"SELECT piece::pg_catalog.bytea FROM %s WHERE number OPERATOR(pg_catalog.=) %d AND piece IS NOT NULL",
				relation_sql_name(DatumGetObjectId(required_argument(fcinfo, 1, "pieces"))),
				pieces->count + 1),
			true, 1) == SPI_OK_SELECT &&
		SPI_processed == 1)
	{
		MemoryContextSwitchTo(pieces->context);
		piece = bytea_reader(PointerGetDatum(DatumGetByteaPCopy(
			SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &(bool){0}))));
	}
	SPI_finish();
	return piece;
}

static ByteReader
read_piece(void *argument)
{
	Pieces *pieces = argument;
	ByteReader piece = fetch_piece(pieces);
	int32 number = pieces->count + 1;
	uint32 sum;

	if (bytes_length(piece) > (int) sizeof(sum))
	{
		piece.end -= sizeof(sum);
		sum = count_piece(pieces, piece);
		if (memcmp(piece.end, &sum, sizeof(sum)) == 0)
			return piece;
	}
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("piece %d of the template's file is missing or damaged", number),
			errhint("Copy the file again, or export it again."));
}

Datum
repl_load_template(PG_FUNCTION_ARGS)
{
	char *link = link_lookup(link_name_argument(fcinfo, "link"))->servername;
	Pieces pieces = start_pieces(fcinfo);
	MessageSource messages = {read_piece, &pieces};
	ByteReader header = read_piece(&pieces);
	int encoding = read_format(&header);
	Instance instance = instance_read(read_string(&header, encoding), link);
	char *time_zone = read_string(&header, encoding);
	char *date_style = read_string(&header, encoding);
	ListCell *cell;

	PreventCommandIfReadOnly("repl.load_template()");
	if (encoding != GetDatabaseEncoding())
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the template's file is for a database in %s", pg_encoding_to_char(encoding)),
			errhint("Export it with encoding => '%s'.", GetDatabaseEncodingName()));
	foreach(cell, instance.views)
	{
		InstanceView *view = lfirst(cell);
		const Answer *answer = receive_answer(&messages);

		view->mview.time_zone = time_zone;
		view->mview.date_style = date_style;
		instance_name_view(view);
		mview_establish(&view->mview, view->name, answer, NULL, NULL);
		refresh_from_recording(&view->mview, answer, &messages);
	}
	instance_complete(&instance, fcinfo);
	return (Datum) 0;
}
