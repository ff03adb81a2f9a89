/*
 * edited.c
 *		What a queue tells of an updatable view's edits.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "log/buffer.h"
#include "log/edit.h"
#include "log/queue_rows.h"
#include "mview/edited.h"

/* What a key takes besides two copies of its bytes. */
#define KEY_OVERHEAD 96

typedef struct RecordScan
{
	void (*visit)(Heading *heading, ByteReader body, void *argument);
	void *argument;
	MemoryContext context;
	MemoryContext row_context;
	List *headings; /* all so far */
} RecordScan;

typedef struct KeyScan
{
	EditedKeys keys;
	const Member *member;
	MemoryContext context;
	const EditForm *form; /* once it is needed */
	StringInfoData key;
} KeyScan;

/* What a KeyScan makes of a heading. */
typedef struct KeyPlaces
{
	RowKey key; /* without columns if the records are of no use */
	Change change;
} KeyPlaces;

static Heading *
find_heading(RecordScan *scan, ByteReader bytes)
{
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, scan->headings)
		if (bytes_equal(((Heading *) lfirst(cell))->bytes, bytes))
			return lfirst(cell);
	caller = MemoryContextSwitchTo(scan->context);
	scan->headings = lappend(scan->headings,
							 heading_decode(bytea_reader(PointerGetDatum(bytes_to_bytea(bytes)))));
	MemoryContextSwitchTo(caller);
	return llast(scan->headings);
}

static bool
visit_row(const LogRow *row, void *argument)
{
	RecordScan *scan = argument;
	MemoryContext caller = MemoryContextSwitchTo(scan->row_context);
	RecordReader reader = {bytea_reader(row->data)};
	List *headings = NIL;
	RawRecord record;

	(void) queue_row_header(&reader.in);
	while (record_read_raw(&reader, &record) && record.number > 0)
	{
		if (record.number > list_length(headings))
			headings = lappend(headings, find_heading(scan, record.heading));
		if (*record.heading.at != RECORD_MARKER)
			scan->visit(list_nth(headings, record.number - 1), record.body, scan->argument);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scan->row_context);
	return true;
}

/* In no particular order. */
static void
scan_records(const Log *queue, const Position *position, Snapshot snapshot, RecordScan scan)
{
	scan.context = CurrentMemoryContext;
	scan.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl queue row", ALLOCSET_DEFAULT_SIZES);
	log_scan(queue, list_make1(unconstify(Position *, position)), snapshot, visit_row, &scan);
	MemoryContextDelete(scan.row_context);
}

/* False unless the heading has the present table's key, in fields like the view's present ones. */
static bool
find_key(const KeyScan *scan, const Heading *heading, RowKey *key)
{
	const EditForm *form = scan->form;
	const Layout *layout = heading->layout;

	if (strcmp(heading->object, form->heading.object) != 0 ||
		layout->encoding != GetDatabaseEncoding())
		return false;
	for (int field = -1; (field = bms_next_member(form->key, field)) >= 0; key->count++)
	{
		int place = layout_position(layout, list_nth(form->master_columns, field));
		Oid type =
			get_atttype(scan->member->relid,
						get_attnum(scan->member->relid, list_nth(form->table_columns, field)));

		if (place < 0 || !OidIsValid(type) ||
			layout_find_type(&layout->columns[place]) != getBaseType(type))
			return false;
		key->columns[key->count] = place;
	}
	return true;
}

static KeyPlaces *
bind_heading(KeyScan *scan, const Heading *heading)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	KeyPlaces *places = palloc0(sizeof(KeyPlaces));

	if (tokens_equal(heading->view, scan->member->view))
	{
		scan->form = scan->form ? scan->form : edit_form(scan->member);
		places->change = make_change(heading->layout->width);
		if (!find_key(scan, heading, &places->key))
		{
			places->key.count = 0;
			scan->keys.some_unknown = true;
		}
	}
	MemoryContextSwitchTo(caller);
	return places;
}

static void
note_key(Heading *heading, ByteReader body, void *argument)
{
	KeyScan *scan = argument;
	KeyPlaces *places = heading->binding =
		heading->binding ? heading->binding : bind_heading(scan, heading);
	Change *change = &places->change;

	if (places->key.count == 0 || scan->keys.too_many)
		return;
	(void) read_number(&body);
	read_change(&body, change, heading->layout->width);
	scan->key.len = 0;
	write_key(&scan->key, change->kind == CHANGE_INSERT ? change->new_row : change->old_row,
			  &places->key);
	edited_keys_add(&scan->keys, bytes_written(&scan->key));
	if (!change_moves_row(change, &places->key))
		return;
	complete_image(change->new_row, change->old_row, heading->layout->width);
	scan->key.len = 0;
	write_key(&scan->key, change->new_row, &places->key);
	edited_keys_add(&scan->keys, bytes_written(&scan->key));
}

EditedKeys
edited_keys(const Updatable *updatable, const Position *position, Snapshot snapshot)
{
	KeyScan scan = {{tally_create(PG_INT32_MAX)}, updatable->member, CurrentMemoryContext};

	initStringInfo(&scan.keys.all);
	initStringInfo(&scan.key);
	scan_records(&updatable->feed->log, position, snapshot, (RecordScan){note_key, &scan});
	return scan.keys;
}

bool
edited_keys_have(const EditedKeys *keys, ByteReader key)
{
	return keys->bytes > 0 && tally_find(keys->set, key, &(int){0}) != 0;
}

void
edited_keys_add(EditedKeys *keys, ByteReader key)
{
	if (keys->too_many || edited_keys_have(keys, key))
		return;
	tally_add(keys->set, key, 1);
	write_bytes(&keys->all, key.at, bytes_length(key));
	keys->bytes += 2 * bytes_length(key) + KEY_OVERHEAD;
	keys->too_many =
		keys->bytes / 1024 > maintenance_work_mem / 2 || keys->all.len > (int) (MaxAllocSize / 16);
}

typedef struct UnpushedScan
{
	Unpushed found;
	const pg_uuid_t *view;
} UnpushedScan;

static void
note_unpushed(Heading *heading, ByteReader body, void *argument)
{
	UnpushedScan *scan = argument;

	if (heading->view == NULL)
		scan->found.calls = true;
	else if (tokens_equal(heading->view, scan->view))
		scan->found.of_view = true;
	else
		scan->found.of_other_views = true;
}

Unpushed
unpushed_in(const Feed *feed, const pg_uuid_t *view)
{
	UnpushedScan scan = {.view = view};

	buffer_flush();
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	scan_records(&feed->log, &feed->position, GetActiveSnapshot(),
				 (RecordScan){note_unpushed, &scan});
	PopActiveSnapshot();
	return scan.found;
}
