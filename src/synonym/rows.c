/*
 * rows.c
 *		The rows of a remote statement, as values.
 *
 * They come in binary, and mostly through a cursor, so that others can use the link between two
 * batches.  Batches grow, and the next one is on its way while this one is read.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "base/compat.h"
#include "base/hint.h"
#include "change/codec.h"
#include "synonym/rows.h"

#define FIRST_BATCH_ROWS 100
#define BATCH_GROWTH 4

/*
 * Small batches stay in both sides' caches.  The longer we have to wait for one, the larger they
 * get.
 */
#define LEAST_BATCH_BYTES (256 * 1024)
#define MOST_BATCH_BYTES (4 * 1024 * 1024)
#define BYTES_A_MICROSECOND 64

#define REFRESH_HINT                                                                               \
	"If the remote table has changed, run repl.refresh_synonym(), or give a view over table@link its query again."

struct RemoteRows
{
	MemoryContext context;
	Link *link;
	LinkPurpose purpose;
	const List *columns;
	TupleDesc desc;
	Codec *codecs;
	TupleTableSlot *slot;
	Tuplestorestate *store; /* the rows so far, if they are kept */
	bool reading_store;

	char cursor[32];		/* empty if there is none */
	uint64 rollbacks;		/* the link's, when that was opened */
	SubTransactionId owner; /* in which we may read ahead, if any */
	ResultBox *batch;
	ResultBox *ahead;
	bool is_ahead; /* the next batch has been asked for */
	int asked;	   /* rows, last time; 0 once there are no more */
	int position;
	int64 waited; /* microseconds, for the last batch */
};

static void
release_box(void *argument)
{
	ResultBox *box = argument;

	PQclear(box->result);
	box->result = NULL;
	if (box->link->mailbox == &box->result)
		box->link->mailbox = NULL;
}

ResultBox *
result_box_create(Link *link)
{
	ResultBox *box = palloc(sizeof(ResultBox));

	*box = (ResultBox){NULL, link, {release_box, box}};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &box->callback);
	return box;
}

/* How many rows a statement has written or returned. */
uint64
remote_count(Link *link, PGresult *result)
{
	uint64 count = strtou64(PQcmdTuples(result), NULL, 10);

	if (count > 0 && result_is_of_write(result))
		link_note_write(link);
	return count;
}

static void
begin_hints(ErrorHint *hints)
{
	hint_begin(&hints[0], ERRCODE_UNDEFINED_COLUMN, REFRESH_HINT);
	hint_begin(&hints[1], ERRCODE_UNDEFINED_TABLE,
			   "If the remote table has been renamed, create the synonym again.");
}

/* For a statement that returns no rows. */
uint64
remote_command(Link *link, const char *sql)
{
	ErrorHint hints[2];
	uint64 count;

	begin_hints(hints);
	link_submit(link, FOR_USER, sql);
	count = remote_count(link, link_finish(link));
	hint_end(hints);
	return count;
}

/*
 * Only a table's column has a type that we can insist on in all its detail.  In a parser's target
 * list, a Var is one if it has an origin.
 */
List *
describe_columns(const List *targets, bool by_origin)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, targets)
	{
		const TargetEntry *target = lfirst(cell);
		const Node *value = (Node *) target->expr;
		bool is_stored = by_origin ? get_rel_relkind(target->resorigtbl) == RELKIND_FOREIGN_TABLE
								   : IsA(value, Var);
		TargetEntry *column;

		if (target->resjunk)
			continue;
		column = makeTargetEntry((Expr *) makeNullConst(exprType(value),
														is_stored ? exprTypmod(value) : -1,
														exprCollation(value)),
								 (AttrNumber) (list_length(columns) + 1), target->resname, false);
		column->resorigcol = (AttrNumber) is_stored;
		columns = lappend(columns, column);
	}
	return columns;
}

RemoteRows *
remote_rows_create(Link *link, LinkPurpose purpose, List *columns)
{
	RemoteRows *rows = palloc0(sizeof(RemoteRows));

	rows->context = CurrentMemoryContext;
	rows->link = link;
	rows->purpose = purpose;
	rows->columns = columns;
	rows->desc = ExecTypeFromTL(columns);
	rows->codecs = codecs_create(rows->desc, rows->desc->natts, GetDatabaseEncoding());
	rows->slot = MakeSingleTupleTableSlot(rows->desc, &TTSOpsMinimalTuple);
	rows->batch = result_box_create(link);
	rows->ahead = result_box_create(link);
	return rows;
}

static bool
is_string_type(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

/* Custom types have other OIDs there.  An array that is computed may be one of a domain. */
static bool
type_matches(const Codec *codec, bool is_stored, Oid type, int typmod)
{
	if (!is_stored && type >= FirstGenbkiObjectId && type_is_array(codec->type))
		return true;
	if (codec->form == FORM_TEXT)
		return type == TEXTOID;
	if (codec->typmod >= 0 && typmod != codec->typmod)
		return false;
	return codec->type < FirstGenbkiObjectId
			   ? type == codec->type || (is_string_type(type) && is_string_type(codec->type))
			   : type >= FirstGenbkiObjectId;
}

static void
check_columns(const RemoteRows *rows, const PGresult *result)
{
	if (PQnfields(result) != rows->desc->natts)
		report_damaged_data("The remote side returns other columns than were asked for.");
	for (int i = 0; i < rows->desc->natts; i++)
	{
		const Codec *codec = &rows->codecs[i];
		Oid type = PQftype(result, i);

		if (!type_matches(codec, list_nth_node(TargetEntry, rows->columns, i)->resorigcol != 0,
						  type, PQfmod(result, i)))
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("column \"%s\" has type %s here, but %s on link \"%s\"",
						   PQfname(result, i), format_type_with_typemod(codec->type, codec->typmod),
						   type < FirstGenbkiObjectId
							   ? format_type_extended(type, PQfmod(result, i),
													  FORMAT_TYPE_TYPEMOD_GIVEN |
														  FORMAT_TYPE_ALLOW_INVALID)
							   : "a custom type",
						   NameStr(rows->link->name)),
					errhint(REFRESH_HINT));
	}
}

static TupleTableSlot *
decode_row(RemoteRows *rows, const PGresult *result, int row)
{
	TupleTableSlot *slot = ExecClearTuple(rows->slot);

	for (int i = 0; i < rows->desc->natts; i++)
	{
		Field field = {PQgetvalue(result, row, i), PQgetlength(result, row, i)};

		if (field.length == 0 && PQgetisnull(result, row, i))
			field.length = FIELD_NULL;
		slot->tts_values[i] = codec_decode(&rows->codecs[i], field, &slot->tts_isnull[i]);
	}
	return ExecStoreVirtualTuple(slot);
}

static void
start_store(RemoteRows *rows)
{
	MemoryContext caller = MemoryContextSwitchTo(rows->context);

	rows->store = tuplestore_begin_heap(false, false, work_mem);
	MemoryContextSwitchTo(caller);
}

/* Asks for as many rows as fit a batch, going by those that we have. */
static void
ask_for_more(RemoteRows *rows)
{
	size_t last = PQntuples(rows->batch->result);
	size_t bytes =
		Min(Max(rows->waited * BYTES_A_MICROSECOND, LEAST_BATCH_BYTES), MOST_BATCH_BYTES);
	char sql[64];

	if (last > 0)
		rows->asked = (int) Min(last * BATCH_GROWTH,
								Max(last * bytes / PQresultMemorySize(rows->batch->result), 1));
	snprintf(sql, sizeof(sql), "FETCH %d FROM %s", rows->asked, rows->cursor);
	link_submit(rows->link, rows->purpose, sql);
	link_post(rows->link, &rows->ahead->result);
	rows->is_ahead = true;
}

static void
take_batch(RemoteRows *rows)
{
	ResultBox *read = rows->batch;
	TimestampTz start = GetCurrentTimestamp();

	release_box(read);
	if (rows->ahead->result == NULL)
		link_settle(rows->link);
	rows->waited = GetCurrentTimestamp() - start;
	if (rows->ahead->result == NULL)
		ereport(
			ERROR, errcode(ERRCODE_IN_FAILED_SQL_TRANSACTION),
			errmsg("the remote statement on link \"%s\" has failed", NameStr(rows->link->name)));
	rows->batch = rows->ahead;
	rows->ahead = read;
	rows->is_ahead = false;
	rows->position = 0;
	check_columns(rows, rows->batch->result);
	if (PQntuples(rows->batch->result) < rows->asked)
		rows->asked = 0;
}

void
remote_rows_open(RemoteRows *rows, const char *sql, int flags)
{
	static uint64 cursors;
	ErrorHint hints[2];
	char name[sizeof(rows->cursor)];
	char *declare;

	remote_rows_close(rows);
	if (flags & ROWS_KEEP)
		start_store(rows);
	snprintf(name, sizeof(name), "repl_" UINT64_FORMAT, ++cursors);
	declare = psprintf("DECLARE %s BINARY NO SCROLL CURSOR FOR %s", name, sql);
	rows->asked = flags & ROWS_FEW ? 1 : FIRST_BATCH_ROWS;
	rows->position = 0;
	rows->is_ahead = false;
	begin_hints(hints);
	link_submit(rows->link, rows->purpose,
				flags & ROWS_LATER ? declare
								   : psprintf("%s; FETCH %d FROM %s", declare, rows->asked, name));
	if (flags & ROWS_LATER)
		(void) link_finish(rows->link);
	else
	{
		link_post(rows->link, &rows->ahead->result);
		take_batch(rows);
	}
	hint_end(hints);
	memcpy(rows->cursor, name, sizeof(name));
	rows->rollbacks = rows->link->rollbacks;
	rows->owner = flags & ROWS_READ_AHEAD ? GetCurrentSubTransactionId() : InvalidSubTransactionId;
	rows->link->use.cursors++;
}

/* For what cannot be a cursor, or is planned better without.  Returns the statement's count. */
uint64
remote_rows_get_at_once(RemoteRows *rows, const char *sql)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl remote row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(row_context);
	ErrorHint hints[2];
	PGresult *result;
	uint64 count = 0;

	remote_rows_close(rows);
	start_store(rows);
	rows->reading_store = true;
	begin_hints(hints);
	link_enter(rows->link, rows->purpose);
	link_send(rows->link, sql, &(LinkParameters){.binary_results = true});
	(void) PQsetSingleRowMode(rows->link->conn);
	for (bool first = true; (result = link_receive(rows->link)) != NULL; first = false)
	{
		CHECK_FOR_INTERRUPTS();
		if (first)
			check_columns(rows, result);
		if (PQntuples(result) > 0)
			tuplestore_puttupleslot(rows->store, decode_row(rows, result, 0));
		else
			count = remote_count(rows->link, result);
		MemoryContextReset(row_context);
	}
	hint_end(hints);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(row_context);
	return count;
}

/* A failure of what is read ahead must fail the subtransaction that the scan belongs to. */
static bool
next_batch(RemoteRows *rows)
{
	bool is_first = rows->batch->result == NULL;

	if (rows->asked == 0)
		return false;
	if (!rows->is_ahead)
		ask_for_more(rows);
	take_batch(rows);
	if (rows->asked > 0 && !is_first && rows->owner == GetCurrentSubTransactionId())
		ask_for_more(rows);
	return PQntuples(rows->batch->result) > 0;
}

/* NULL after the last.  The values last until the next call, and as long as the current context. */
TupleTableSlot *
remote_rows_next(RemoteRows *rows)
{
	if (rows->reading_store)
	{
		if (tuplestore_gettupleslot(rows->store, true, false, rows->slot))
		{
			slot_getallattrs(rows->slot);
			return rows->slot;
		}
		rows->reading_store = false;
	}
	if (rows->cursor[0] == '\0' ||
		(rows->position >= PQntuples(rows->batch->result) && !next_batch(rows)))
		return NULL;
	(void) decode_row(rows, rows->batch->result, rows->position++);
	if (rows->store)
		tuplestore_puttupleslot(rows->store, rows->slot);
	return rows->slot;
}

/* False if the rows have not been kept. */
bool
remote_rows_rewind(RemoteRows *rows)
{
	if (rows->store)
		tuplestore_rescan(rows->store);
	return rows->reading_store = rows->store != NULL;
}

/* After a rollback the cursor may be gone; if not, it goes with the transaction. */
void
remote_rows_close(RemoteRows *rows)
{
	if (rows->cursor[0] && rows->rollbacks == rows->link->rollbacks && rows->link->depth > 0)
	{
		link_close_cursor(rows->link, rows->cursor);
		rows->link->use.cursors--;
	}
	(void) ExecClearTuple(rows->slot);
	if (rows->store)
		tuplestore_end(rows->store);
	release_box(rows->batch);
	release_box(rows->ahead);
	rows->store = NULL;
	rows->reading_store = false;
	rows->cursor[0] = '\0';
}
