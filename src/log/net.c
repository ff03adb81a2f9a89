/*
 * net.c
 *		Collapses a window's records to one change for each row.
 *
 * The records of a key come in no useful order, and there may be millions.  So
 * we keep the earliest old image and, for each column, the latest new value.
 */
#include "postgres.h"

#include "change/sorter.h"
#include "change/tally.h"
#include "log/window.h"

/* When something happened to a key. */
typedef struct Moment
{
	LogOrder order;
	uint64 stamp;
	uint32 number;
	ChangeKind kind;
} Moment;

typedef struct LatestValue
{
	Moment moment;
	int32 length; /* as in Field */
	StringInfoData bytes;
} LatestValue;

typedef struct Netting
{
	int width;
	const RowKey *key;
	Sorter *sorter; /* with a key */
	Tally *tally;	/* without */
	StringInfoData image;
	NetVisitor visit;
	void *argument;

	/* What is known of the key at hand. */
	Moment first;
	Moment last;
	StringInfoData first_old_row;
	LatestValue *latest;
	Change change;
} Netting;

static inline bool
moment_precedes(const Moment *a, const Moment *b)
{
	if (a->order.xid != b->order.xid)
		return a->order.lsn < b->order.lsn;
	if (a->stamp != b->stamp)
		return a->stamp < b->stamp;
	return a->order.part != b->order.part ? a->order.part < b->order.part : a->number < b->number;
}

static void
pass_insert(LogRecord *record, void *argument)
{
	Netting *netting = argument;

	if (record->change.kind != CHANGE_INSERT)
		report_damaged_data("A log row of inserts holds another change.");
	netting->visit(&record->change, 1, netting->argument);
}

static void
tally_row(Netting *netting, const Field *row, int64 count)
{
	netting->image.len = 0;
	write_image(&netting->image, row, netting->width);
	tally_add(netting->tally, bytes_written(&netting->image), count);
}

static void
tally_record(LogRecord *record, void *argument)
{
	Netting *netting = argument;
	Change *change = &record->change;

	/* An update leaves unchanged pinned columns to its old image. */
	if (change->kind == CHANGE_UPDATE)
		complete_image(change->new_row, change->old_row, netting->width);
	if (change->kind != CHANGE_INSERT)
		tally_row(netting, change->old_row, -1);
	if (change->kind != CHANGE_DELETE)
		tally_row(netting, change->new_row, 1);
}

static void
net_without_key(Netting *netting, const LogWindow *window, int kilobytes)
{
	Field *row = make_image(netting->width);
	ByteReader image;
	int64 count;

	netting->tally = tally_create(kilobytes);
	initStringInfo(&netting->image);
	window_read(window, tally_record, netting);
	while ((count = tally_next(netting->tally, &image)) != 0)
	{
		read_image(&image, row, netting->width);
		netting->visit(&(Change){count > 0 ? CHANGE_INSERT : CHANGE_DELETE, row, row},
					   count > 0 ? count : -count, netting->argument);
	}
	tally_end(netting->tally);
}

static void
add_event(Netting *netting, const LogRecord *record, ChangeKind kind)
{
	Change change = {kind, record->change.old_row, record->change.new_row};
	StringInfo item = sorter_start_item(netting->sorter);

	write_key(item, kind == CHANGE_INSERT ? change.new_row : change.old_row, netting->key);
	write_bytes(item, &record->order, sizeof(LogOrder));
	write_number(item, kind == CHANGE_INSERT ? record->new_stamp : record->old_stamp);
	write_number(item, record->number);
	write_change(item, &change, netting->width);
	sorter_add(netting->sorter);
}

static bool
key_changes(const Change *change, const RowKey *key)
{
	for (int i = 0; i < key->count; i++)
		if (!fields_equal(change->old_row[key->columns[i]], change->new_row[key->columns[i]]))
			return true;
	return false;
}

static void
sort_record(LogRecord *record, void *argument)
{
	Netting *netting = argument;
	Change *change = &record->change;

	if (change->kind == CHANGE_UPDATE)
		complete_image(change->new_row, change->old_row, netting->width);
	if (change->kind == CHANGE_UPDATE && key_changes(change, netting->key))
	{
		add_event(netting, record, CHANGE_DELETE);
		add_event(netting, record, CHANGE_INSERT);
	}
	else
		add_event(netting, record, change->kind);
}

static void
absorb_new_row(Netting *netting, const Moment *moment, const Field *row)
{
	for (int i = 0; i < netting->width; i++)
	{
		LatestValue *latest = &netting->latest[i];

		if (row[i].length == FIELD_ABSENT ||
			(latest->length != FIELD_ABSENT && moment_precedes(moment, &latest->moment)))
			continue;
		latest->moment = *moment;
		latest->length = row[i].length;
		latest->bytes.len = 0;
		if (row[i].length > 0)
			write_bytes(&latest->bytes, row[i].data, row[i].length);
	}
}

static void
absorb_event(Netting *netting, ByteReader *event, bool is_only_one_yet)
{
	Change *change = &netting->change;
	Moment moment;

	memcpy(&moment.order, read_bytes(event, sizeof(LogOrder)), sizeof(LogOrder));
	moment.stamp = read_number(event);
	moment.number = (uint32) read_number(event);
	read_change(event, change, netting->width);
	moment.kind = change->kind;

	if (is_only_one_yet || moment_precedes(&moment, &netting->first))
	{
		netting->first = moment;
		netting->first_old_row.len = 0;
		if (moment.kind != CHANGE_INSERT)
			write_image(&netting->first_old_row, change->old_row, netting->width);
	}
	if (is_only_one_yet || moment_precedes(&netting->last, &moment))
		netting->last = moment;
	if (moment.kind != CHANGE_DELETE)
		absorb_new_row(netting, &moment, change->new_row);
}

static void
emit_key(Netting *netting)
{
	bool existed = netting->first.kind != CHANGE_INSERT;
	bool exists = netting->last.kind != CHANGE_DELETE;
	ByteReader old_row = byte_reader(netting->first_old_row.data, netting->first_old_row.len);
	Change *change = &netting->change;

	if (existed)
		read_image(&old_row, change->old_row, netting->width);
	for (int i = 0; i < netting->width; i++)
	{
		change->new_row[i] = (Field){netting->latest[i].bytes.data, netting->latest[i].length};
		netting->latest[i].length = FIELD_ABSENT;
	}
	change->kind = !existed ? CHANGE_INSERT : exists ? CHANGE_UPDATE : CHANGE_DELETE;
	if (existed || exists)
		netting->visit(change, 1, netting->argument);
}

static void
emit_keys(Netting *netting)
{
	ByteReader key;
	ByteReader event;

	netting->change = make_change(netting->width);
	initStringInfo(&netting->first_old_row);
	netting->latest = palloc(netting->width * sizeof(LatestValue));
	for (int i = 0; i < netting->width; i++)
	{
		netting->latest[i].length = FIELD_ABSENT;
		initStringInfo(&netting->latest[i].bytes);
	}
	while (sorter_next_key(netting->sorter, &key))
	{
		for (bool first = true; sorter_next_payload(netting->sorter, &event); first = false)
			absorb_event(netting, &event, first);
		emit_key(netting);
	}
}

/*
 * Visits the net changes of a surveyed window.  The key's columns must be pinned;
 * without a key all must be, and the changes are inserts and deletes.  An old
 * image has the pinned columns.  A new one has those and whatever changed, and
 * everything if a pinned column changed.
 */
void
window_net_changes(const LogWindow *window, const RowKey *key, int kilobytes, NetVisitor visit,
				   void *argument)
{
	Netting netting = {
		.width = window->layout->width, .key = key, .visit = visit, .argument = argument};

	if (window->only_inserts)
		window_read(window, pass_insert, &netting);
	else if (key->count == 0)
		net_without_key(&netting, window, kilobytes);
	else
	{
		netting.sorter = sorter_create(key->count, kilobytes);
		window_read(window, sort_record, &netting);
		emit_keys(&netting);
		sorter_end(netting.sorter);
	}
}
