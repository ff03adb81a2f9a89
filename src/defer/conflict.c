/*
 * conflict.c
 *		The record of resolved conflicts.
 *
 * A batch's are stored together, as records whose bodies hold the kind, the method, the
 * origin's transaction, the key's columns, and the old, new, current and kept rows.  A row
 * is a byte that says whether there is one, and an image without the fields that it shares
 * with the last row before it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/result.h"
#include "defer/conflict.h"
#include "defer/display.h"

enum
{
	OLD_ROW,
	NEW_ROW,
	CURRENT_ROW,
	KEPT_ROW,
	ROWS
};

PG_FUNCTION_INFO_V1(repl_describe_conflicts);
PG_FUNCTION_INFO_V1(repl_purge_conflicts);

void
conflict_write(RecordWriter *out, const Conflict *conflict)
{
	const Replica *replica = conflict->replica;
	const Field *rows[ROWS] = {conflict->old_row, conflict->new_row, conflict->current,
							   conflict->kept};
	const Field *before = NULL;
	StringInfoData body;

	initStringInfo(&body);
	write_number(&body, conflict->kind);
	write_number(&body, conflict->method);
	write_number(&body, conflict->xid);
	write_number(&body, replica->key.count);
	for (int i = 0; i < replica->key.count; i++)
		write_number(&body, replica->key.columns[i]);
	for (int row = 0; row < ROWS; row++)
	{
		write_byte(&body, rows[row] != NULL);
		for (int i = 0; rows[row] && i < replica->layout->width; i++)
			write_field(&body, before && fields_equal(before[i], rows[row][i]) ? absent_field
																			   : rows[row][i]);
		before = rows[row] ? rows[row] : before;
	}
	record_write(out, &replica->heading, 0, bytes_written(&body));
	pfree(body.data);
}

void
conflicts_store(RecordWriter *conflicts, const char *origin)
{
	if (conflicts->out.len > 0)
		catalog_query("INSERT INTO repl.conflict_data VALUES (clock_timestamp(), $1, $2, $3)",
					  "toB", origin, GetUserId(),
					  log_compress(bytes_to_bytea(bytes_written(&conflicts->out))));
}

static void
read_rows(ByteReader *in, int width, Field **rows)
{
	const Field *before = NULL;

	for (int row = 0; row < ROWS; row++)
	{
		rows[row] = read_byte(in) ? make_image(width) : NULL;
		if (rows[row] == NULL)
			continue;
		read_image(in, rows[row], width);
		if (before)
			complete_image(rows[row], before, width);
		before = rows[row];
	}
}

static bool
current_row_was_kept(Field *const *rows, int width)
{
	if (rows[KEPT_ROW] == NULL || rows[CURRENT_ROW] == NULL)
		return rows[KEPT_ROW] == rows[CURRENT_ROW];
	return images_agree(rows[KEPT_ROW], rows[CURRENT_ROW], bms_add_range(NULL, 0, width - 1));
}

static void
describe_conflict(FunctionCallInfo fcinfo, const Record *record, const Display *display)
{
	int width = record->heading->layout->width;
	ByteReader in = record->body;
	ConflictKind kind = read_number_up_to(&in, CONFLICT_DELETE);
	ResolutionMethod method = read_number_up_to(&in, RESOLVE_LATEST_CHANGE);
	uint64 xid = read_number(&in);
	RowKey key = {read_number_up_to(&in, INDEX_MAX_KEYS)};
	Field *rows[ROWS];
	const Field *keyed;

	for (int i = 0; i < key.count; i++)
		key.columns[i] = read_number_up_to(&in, width - 1);
	read_rows(&in, width, rows);
	keyed = rows[NEW_ROW] ? rows[NEW_ROW] : rows[OLD_ROW];
	return_row(
		fcinfo,
		(NullableDatum[]){
			{UInt64GetDatum(xid)},
			{ObjectIdGetDatum(display->relid), !OidIsValid(display->relid)},
			text_or_null(conflict_names[kind]),
			text_or_null(resolution_names[method]),
			display->form ? json_key_of(display->form, keyed, &key) : NO_VALUE,
			display_row(display, rows[OLD_ROW]),
			display_row(display, rows[NEW_ROW]),
			display_row(display, rows[CURRENT_ROW]),
			display_row(display, rows[KEPT_ROW]),
			display_row(display, rows[current_row_was_kept(rows, width) ? NEW_ROW : CURRENT_ROW])});
}

/* Those of the tables that the caller may monitor, or with the second argument all. */
Datum
repl_describe_conflicts(PG_FUNCTION_ARGS)
{
	RecordReader reader = {bytea_reader(PG_GETARG_DATUM(0))};
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl conflict", ALLOCSET_DEFAULT_SIZES);
	Record record;

	InitMaterializedSRF(fcinfo, 0);
	while (record_read(&reader, &record) && record.heading)
	{
		const Display *display = display_of(record.heading, false);
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		if (PG_GETARG_BOOL(1) || display->may_monitor)
			describe_conflict(fcinfo, &record, display);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	return (Datum) 0;
}

/* Those that the caller has received, or from a master of a group of its own. */
Datum
repl_purge_conflicts(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("repl.purge_conflicts()");
	catalog_query("DELETE FROM repl.conflict_data WHERE resolved < $1"
				  " AND (pg_has_role($2, receiver, 'USAGE') OR origin IN"
				  "      (SELECT site FROM repl.master_data JOIN repl.master_group_data USING (log)"
				  "       GROUP BY site HAVING bool_and(pg_has_role($2, owner, 'USAGE'))))",
				  "zo", DatumGetTimestampTz(required_argument(fcinfo, 0, "before")), GetUserId());
	PG_RETURN_VOID();
}
