/*
 * errors.c
 *		The error queue: parking transactions, and retrying and deleting them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "pgtime.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/subtransaction.h"
#include "defer/applier.h"
#include "defer/inbound.h"

#define MAX_CONTENDED_RETRIES 10

PG_FUNCTION_INFO_V1(repl_retry_error);
PG_FUNCTION_INFO_V1(repl_delete_error);

typedef struct Parking
{
	int64 id;
	int32 pieces;
	int64 calls;
	Bitmapset *members;
	bool has_calls;
} Parking;

typedef struct Parked
{
	int64 id;
	const char *origin;
	TransactionKey key;
	Oid receiver;
	const char *search_path;
	MemoryContext piece_context;
	Applier *applier;
} Parked;

bool
error_is_contention(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE ||
		   error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED ||
		   error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE;
}

/* False for trouble that any transaction could meet, which parking would not get round. */
bool
error_is_of_transaction(const ErrorData *error)
{
	int code = error->sqlerrcode;

	return !error_is_contention(error) && code != ERRCODE_DISK_FULL &&
		   code != ERRCODE_OUT_OF_MEMORY && code != ERRCODE_IO_ERROR &&
		   code != ERRCODE_READ_ONLY_SQL_TRANSACTION && code != ERRCODE_INDEX_CORRUPTED;
}

static bytea *
stream_of(const Record *records, int count)
{
	RecordWriter writer;

	record_writer_init(&writer);
	for (int i = 0; i < count; i++)
		record_write(&writer, &records[i].heading->bytes, 0, records[i].body);
	return bytes_to_bytea(bytes_written(&writer.out));
}

/* As the record of an insertion. */
static bytea *
current_row_of(const Culprit *culprit)
{
	RecordWriter writer;
	StringInfoData body;

	if (culprit->current == NULL && !bytes_left(&culprit->original))
		return NULL;
	initStringInfo(&body);
	write_number(&body, 0);
	write_byte(&body, CHANGE_INSERT);
	if (culprit->current)
		write_image(&body, culprit->current, culprit->replica->layout->width);
	else
		write_bytes(&body, culprit->original.at, bytes_length(culprit->original));
	record_writer_init(&writer);
	record_write(&writer, &culprit->replica->heading, 0, bytes_written(&body));
	return bytes_to_bytea(bytes_written(&writer.out));
}

static void
record_failure(int64 id, const Culprit *culprit, const ErrorData *error)
{
	const Transaction *transaction = culprit->transaction;
	ConflictKind conflict =
		error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION &&
				(culprit->record == NULL || culprit->record->heading->kind == RECORD_ROW)
			? CONFLICT_UNIQUE
			: culprit->conflict;

	catalog_query(
		"UPDATE repl.error_data SET attempts = attempts + 1, sqlstate = $2, error = $3, detail = $4,"
		" conflict = $5, call_number = nullif($6, 0), culprit = $7, current_row = $8 WHERE id = $1",
		"lttttlBB", id, unpack_sql_state(error->sqlerrcode), error->message, error->detail,
		conflict_names[conflict],
		(int64) (culprit->record ? transaction->earlier + (culprit->record - transaction->records) -
									   transaction->markers + 1
								 : 0),
		culprit->record ? stream_of(culprit->record, 1) : NULL, current_row_of(culprit));
}

static void
note_heading(Parking *parking, const Heading *heading)
{
	Member *member = heading->kind == RECORD_ROW ? member_of_heading(heading) : NULL;

	if (heading->view)
		catalog_query("INSERT INTO repl.error_view_data VALUES ($1, $2) ON CONFLICT DO NOTHING",
					  "ul", heading->view, parking->id);
	if (member)
		parking->members = bms_add_member(parking->members, member->id);
	parking->has_calls |= member == NULL && heading->kind != RECORD_MARKER;
}

static void
store_piece(ByteReader stream, bool last, void *argument)
{
	Parking *parking = argument;
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "repl parking", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	RecordReader reader = {stream};
	Record record;
	ListCell *cell;

	catalog_query("INSERT INTO repl.error_piece_data VALUES ($1, $2, $3, $4)", "lilB", parking->id,
				  parking->pieces++, parking->calls, log_compress(bytes_to_bytea(stream)));
	while (record_read(&reader, &record))
		parking->calls += record.heading && record.heading->kind != RECORD_MARKER;
	MemoryContextSwitchTo(caller);
	foreach(cell, reader.parsed)
		note_heading(parking, lfirst(cell));
	MemoryContextDelete(context);
}

void
park_pieces(const char *origin, TransactionKey key, PieceSource read, void *source,
			const Culprit *culprit, const ErrorData *error)
{
	Parking parking = {
		DatumGetInt64(catalog_row("INSERT INTO repl.error_data"
								  " (origin, history, xid, receiver, search_path)"
								  " VALUES ($1, $2, $3, $4, $5) RETURNING id",
								  "tldot", origin, key.history, XID8OID, UInt64GetDatum(key.xid),
								  GetUserId(), pstrdup(namespace_search_path))[0]
						  .value)};

	/* First, since reading the pieces again takes the culprit's away. */
	record_failure(parking.id, culprit, error);
	read(source, store_piece, &parking);
	catalog_query(
		"UPDATE repl.error_data SET calls = $2, members = $3, has_calls = $4 WHERE id = $1", "llIb",
		parking.id, parking.calls, parking.members, parking.has_calls);
}

static void
read_whole(void *source, PieceVisitor visit, void *argument)
{
	const Transaction *transaction = source;

	visit(bytea_reader(PointerGetDatum(stream_of(transaction->records, transaction->count))), true,
		  argument);
}

void
park(const char *origin, const Transaction *transaction, const Culprit *culprit,
	 const ErrorData *error)
{
	Culprit only = {transaction, &transaction->records[transaction->markers], CONFLICT_NONE};

	if (culprit->record == NULL && transaction->count - transaction->markers == 1)
		culprit = &only;
	park_pieces(origin, transaction->key, read_whole, unconstify(Transaction *, transaction),
				culprit, error);
}

static void
read_parked(void *source, PieceVisitor visit, void *argument)
{
	const Parked *parked = source;

	for (int32 number = 0;; number++)
	{
		MemoryContext caller;
		ByteReader stream = {0};
		CatalogRow row;

		MemoryContextReset(parked->piece_context);
		caller = MemoryContextSwitchTo(parked->piece_context);
		row = catalog_row(
			"SELECT data, NOT EXISTS (SELECT FROM repl.error_piece_data WHERE error = $1 AND number > $2)"
			" FROM repl.error_piece_data WHERE error = $1 AND number = $2",
			"li", parked->id, number);
		if (row)
			stream = bytea_reader(row[0].value);
		MemoryContextSwitchTo(caller);
		if (row == NULL)
			return;
		visit(stream, DatumGetBool(row[1].value), argument);
	}
}

static void
delete_error(int64 id)
{
	catalog_query("WITH p AS (DELETE FROM repl.error_piece_data WHERE error = $1),"
				  " v AS (DELETE FROM repl.error_view_data WHERE error = $1)"
				  " DELETE FROM repl.error_data WHERE id = $1",
				  "l", id);
}

/* Rolling this back leaves the caller's constraints as deferred as they were. */
static void
try_deferred_constraints(void *unused)
{
	check_deferred_constraints();
	ereport(ERROR, errcode(ERRCODE_TRANSACTION_ROLLBACK), errmsg_internal("constraints hold"));
}

static void
apply_parked(void *argument)
{
	Parked *parked = argument;
	bool as_another = parked->receiver != GetUserId();
	SavedIdentity saved = as_another ? identity_assume(parked->receiver) : (SavedIdentity){0};
	int level = NewGUCNestLevel();
	ErrorData *error;

	if (GetUserNameFromId(parked->receiver, true) == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("the role that was to run its calls has been dropped"),
			errhint(
				"See repl.deferred_error_calls, make the calls yourself, and use repl.delete_error()."));
	settings_pin_saved(parked->search_path, pg_get_timezone_name(session_timezone));
	applier_run_pieces(parked->applier, parked->key, read_parked, parked);
	applier_finish(parked->applier);
	AtEOXact_GUC(false, level);
	if (as_another)
		identity_restore(saved);
	error = parked->applier->has_called ? try_step(try_deferred_constraints, NULL) : NULL;
	if (error && error->sqlerrcode != ERRCODE_TRANSACTION_ROLLBACK)
		ReThrowError(error);
	delete_error(parked->id);
}

/* Returns whether it was applied. */
static bool
retry(int64 id)
{
	CatalogRow row = catalog_row("SELECT origin, history, xid, receiver, search_path, has_calls"
								 " FROM repl.error_data WHERE id = $1 FOR UPDATE",
								 "l", id);
	ErrorData *error;
	Parked parked;
	int attempts = 0;

	if (row == NULL)
		return false;
	parked = (Parked){
		id,
		row_text(row, 0),
		{.history = DatumGetInt64(row[1].value), .xid = DatumGetUInt64(row[2].value)},
		DatumGetObjectId(row[3].value),
		row_text(row, 4),
		AllocSetContextCreate(CurrentMemoryContext, "repl parked piece", ALLOCSET_DEFAULT_SIZES)};
	if (GetUserNameFromId(parked.receiver, true) == NULL && !DatumGetBool(row[5].value))
		parked.receiver = GetUserId();
	do
	{
		parked.applier = applier_create(
			(ApplyOptions){.origin = parked.origin, .lock_rows = true, .retrying = true});
		error = try_step(apply_parked, &parked);
	} while (error && error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE &&
			 ++attempts < MAX_CONTENDED_RETRIES);
	if (error == NULL)
		return true;
	if (!error_is_of_transaction(error))
		ReThrowError(error);
	record_failure(id, &parked.applier->culprit, error);
	report_as_warning(error, psprintf("parked transaction %lld has failed again", (long long) id),
					  NULL);
	return false;
}

/* Rows with the ID that the argument gives or, if it is null, with all that are the caller's. */
static List *
errors_argument(FunctionCallInfo fcinfo, const char *command)
{
	List *rows;

	PreventCommandIfReadOnly(command);
	rows = catalog_query(
		"SELECT id, may FROM repl.error_data e, LATERAL (SELECT"
		"  (NOT has_calls OR pg_has_role($3, receiver, 'USAGE')) AND NOT EXISTS"
		"  (SELECT FROM repl.member_data m JOIN pg_class c ON c.oid = m.tbl"
		"   WHERE m.id = ANY (members) AND NOT pg_has_role($3, c.relowner, 'USAGE'))) p (may)"
		" WHERE id BETWEEN $1 AND $2 AND (may OR $1 = $2) ORDER BY id",
		"llo", PG_ARGISNULL(0) ? (int64) 0 : PG_GETARG_INT64(0),
		PG_ARGISNULL(0) ? PG_INT64_MAX : PG_GETARG_INT64(0), GetUserId());
	if (!PG_ARGISNULL(0) && rows == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("parked transaction %lld does not exist", (long long) PG_GETARG_INT64(0)),
				errhint("See repl.deferred_errors."));
	if (!PG_ARGISNULL(0) && !DatumGetBool(((CatalogRow) linitial(rows))[1].value))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for parked transaction %lld", (long long) PG_GETARG_INT64(0)),
			errhint("You must own its tables and, for calls, be a member of its receiver."));
	return rows;
}

Datum
repl_retry_error(PG_FUNCTION_ARGS)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "repl retry", ALLOCSET_DEFAULT_SIZES);
	int64 applied = 0;
	ListCell *cell;

	foreach(cell, errors_argument(fcinfo, "repl.retry_error()"))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		applied += retry(DatumGetInt64(((CatalogRow) lfirst(cell))[0].value));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	PG_RETURN_INT64(applied);
}

Datum
repl_delete_error(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	foreach(cell, errors_argument(fcinfo, "repl.delete_error()"))
		delete_error(DatumGetInt64(((CatalogRow) lfirst(cell))[0].value));
	PG_RETURN_VOID();
}
