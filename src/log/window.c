/*
 * window.c
 *		Reading the changes in a log that a snapshot sees and a position does not.
 */
#include "postgres.h"

#include "fmgr.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "log/buffer.h"
#include "log/window.h"

typedef struct WindowReader
{
	const LogWindow *window;
	RecordVisitor visit;
	void *argument;
	LogRecord record;

	/* The latest log row's layout, and where each of its columns goes, or -1. */
	MemoryContext layout_context;
	StringInfoData layout;
	int width;
	int *places;
} WindowReader;

static int
column_place(const Layout *layout, int id)
{
	for (int i = 0; i < layout->width; i++)
		if (layout->columns[i].id == id)
			return i;
	return -1;
}

static void
survey_gap(LogWindow *window, const LogRow *row)
{
	ByteReader in = bytea_reader(row->data);
	int encoding = read_format(&in);
	int column = read_number_up_to(&in, MaxTupleAttributeNumber);

	if ((column != 0 && column_place(window->layout, column) < 0) ||
		(window->gap && log_order_precedes(&row->order, &window->last_gap)))
		return;
	window->gap = read_string(&in, encoding);
	window->last_gap = row->order;
}

static bool
survey_row(const LogRow *row, void *argument)
{
	LogWindow *window = argument;

	window->changes += Max(row->changes, 1);
	if (row->kind == LOG_CHANGES)
		window->only_inserts = false;
	else if (row->kind == LOG_GAP)
		survey_gap(window, row);
	else if (row->kind == LOG_TRUNCATE)
	{
		if (!window->truncated || log_order_precedes(&window->truncation, &row->order))
			window->truncation = row->order;
		window->truncated = true;
	}
	else if (row->kind != LOG_INSERTS)
		report_damaged_data("A log row is of an unknown kind.");
	return true;
}

void
window_survey(LogWindow *window)
{
	window->only_inserts = true;
	if (window->from->next_xid == ALL_COMMITTED && !buffer_has_used(&window->log))
		return;
	log_scan(&window->log, list_make1(window->from), window->snapshot, survey_row, window);
	if (window->gap == NULL)
		return;

	/* DDL is visible to snapshots a moment before it is announced to the caches. */
	if (!TransactionIdIsCurrentTransactionId(window->last_gap.xid))
		XactLockTableWait(window->last_gap.xid, NULL, NULL, XLTW_None);
	AcceptInvalidationMessages();
	if (window->truncated && log_order_precedes(&window->last_gap, &window->truncation))
		window->gap = NULL;
}

static void
read_layout(WindowReader *reader, ByteReader *in)
{
	const Layout *wanted = reader->window->layout;
	const char *start = in->at;
	Bitmapset *found = NULL;
	MemoryContext caller;
	Layout *layout;

	if (reader->layout.len > 0 && in->end - start >= reader->layout.len &&
		memcmp(start, reader->layout.data, reader->layout.len) == 0)
	{
		in->at += reader->layout.len;
		return;
	}
	MemoryContextReset(reader->layout_context);
	caller = MemoryContextSwitchTo(reader->layout_context);
	layout = layout_read(in);
	reader->width = layout->width;
	reader->places = palloc(layout->width * sizeof(int));
	for (int i = 0; i < layout->width; i++)
	{
		int place = column_place(wanted, layout->columns[i].id);

		reader->places[i] = place;
		if (place >= 0 && wanted->columns[place].binary == layout->columns[i].binary)
			found = bms_add_member(found, place);
	}
	if (bms_num_members(found) != wanted->width || layout->encoding != wanted->encoding)
		report_damaged_data("A log row lacks a column that its reader needs.");
	MemoryContextSwitchTo(caller);
	reader->layout.len = 0;
	write_bytes(&reader->layout, start, (int) (in->at - start));
}

/* Returns whether any of the window's columns is present. */
static bool
read_wanted_fields(const WindowReader *reader, ByteReader *in, Field *row)
{
	bool any = false;

	for (int i = 0; i < reader->width; i++)
	{
		Field field = read_field(in);

		if (reader->places[i] >= 0)
		{
			row[reader->places[i]] = field;
			any |= field.length != FIELD_ABSENT;
		}
	}
	return any;
}

static void
read_records(WindowReader *reader, ByteReader *in)
{
	LogRecord *record = &reader->record;
	Change *change = &record->change;

	for (record->number = 0; bytes_left(in); record->number++)
	{
		bool relevant = true;

		record->old_stamp = read_number(in);
		record->new_stamp = read_number(in);
		change->kind = read_change_kind(in);
		if (change->kind != CHANGE_INSERT)
			(void) read_wanted_fields(reader, in, change->old_row);
		if (change->kind != CHANGE_DELETE)
			relevant = read_wanted_fields(reader, in, change->new_row);
		if (relevant || change->kind != CHANGE_UPDATE)
			reader->visit(record, reader->argument);
	}
}

static bool
read_row(const LogRow *row, void *argument)
{
	WindowReader *reader = argument;
	const LogWindow *window = reader->window;
	bytea *data;
	ByteReader in;

	if ((row->kind != LOG_CHANGES && row->kind != LOG_INSERTS) ||
		(window->truncated && log_order_precedes(&row->order, &window->truncation)))
		return true;
	data = DatumGetByteaPP(row->data);
	in = bytea_reader(PointerGetDatum(data));
	read_layout(reader, &in);
	reader->record.order = row->order;
	read_records(reader, &in);
	if (PointerGetDatum(data) != row->data)
		pfree(data);
	return true;
}

/*
 * Visits a surveyed window's records in no particular order, with images of the
 * window's layout, which the visitor may scribble on.
 */
void
window_read(const LogWindow *window, RecordVisitor visit, void *argument)
{
	WindowReader reader = {.window = window, .visit = visit, .argument = argument};

	reader.record.change = make_change(window->layout->width);
	reader.layout_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl log layout", ALLOCSET_SMALL_SIZES);
	initStringInfo(&reader.layout);
	log_scan(&window->log, list_make1(window->from), window->snapshot, read_row, &reader);
	MemoryContextDelete(reader.layout_context);
}
