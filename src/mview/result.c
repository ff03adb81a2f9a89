/*
 * result.c
 *		Gives a run its tables' changes, and sends those of its root as net changes.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "change/codec.h"
#include "change/sorter.h"
#include "mview/result.h"

typedef struct Loader
{
	Rows *rows;
	Codec *codecs;
	MemoryContext row_context;
} Loader;

typedef struct Sender
{
	const Tree *tree;
	int width;
	Codec *codecs;
	Batcher *batcher;
	MemoryContext row_context;
	StringInfoData image;
} Sender;

static void
load_change(const Change *change, int64 count, void *argument)
{
	Loader *loader = argument;
	Rows *rows = loader->rows;
	MemoryContext caller = MemoryContextSwitchTo(loader->row_context);
	bool came = change->kind == CHANGE_INSERT;

	for (int i = 0; i < rows->width; i++)
		rows->values[i] = codec_decode(
			&loader->codecs[i], (came ? change->new_row : change->old_row)[i], &rows->nulls[i]);
	rows_add(rows, rows->values, rows->nulls, came ? count : -count);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(loader->row_context);
}

/* For a surveyed window. */
void
result_load(Run *run, const Op *table, const LogWindow *window)
{
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	Loader loader = {run_table_changes(run, table),
					 codecs_create(table->desc, table->width, GetDatabaseEncoding()),
					 AllocSetContextCreate(run->context, "repl row", ALLOCSET_DEFAULT_SIZES)};

	window_net_changes(window, &(RowKey){0}, maintenance_work_mem, load_change, &loader);
	MemoryContextSwitchTo(caller);
}

static ByteReader
encode_row(Sender *sender, const Rows *rows)
{
	MemoryContext caller = MemoryContextSwitchTo(sender->row_context);

	sender->image.len = 0;
	codecs_encode(sender->codecs, sender->width, &sender->image, rows->slot->tts_values,
				  rows->slot->tts_isnull);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(sender->row_context);
	return bytes_written(&sender->image);
}

/* Each as the deletion of a row that has only the slice's fields. */
static void
send_touched_slices(Sender *sender, Rows *keys)
{
	const RowKey *slice = &sender->tree->slice;
	MemoryContext caller = MemoryContextSwitchTo(sender->row_context);

	for (rows_rewind(keys); rows_next(keys) != 0; MemoryContextReset(sender->row_context))
	{
		StringInfo out = batcher_next(sender->batcher, 1);

		write_byte(out, CHANGE_DELETE);
		for (int i = 0; i < sender->width; i++)
		{
			int key = row_key_position(slice, i);

			if (key < 0)
				write_field_length(out, FIELD_ABSENT);
			else
				codec_encode(&sender->codecs[i], out, keys->slot->tts_values[key],
							 keys->slot->tts_isnull[key]);
		}
	}
	MemoryContextSwitchTo(caller);
}

static void
send_sliced_rows(Sender *sender, Rows *rows)
{
	for (rows_rewind(rows); rows_next(rows) != 0;)
		batcher_add_row(sender->batcher, encode_row(sender, rows), 1);
}

static void
send_keyless(Sender *sender, Rows *rows)
{
	Tally *tally = tally_create(maintenance_work_mem / 2);
	int64 weight;

	for (rows_rewind(rows); (weight = rows_next(rows)) != 0;)
		tally_add(tally, encode_row(sender, rows), weight);
	batcher_add_tally(sender->batcher, tally);
}

/* Sums the weights of one key's equal rows, which come together; keeps the two that are left. */
static void
net_key(Sorter *sorter, StringInfo went, StringInfo came, StringInfo row)
{
	ByteReader payload;
	int64 total = 0;

	went->len = came->len = row->len = 0;
	for (bool more = true; more;)
	{
		int64 weight = 0;

		more = sorter_next_payload(sorter, &payload);
		if (more)
			memcpy(&weight, payload.end -= sizeof(weight), sizeof(weight));
		if (!more || !bytes_equal(payload, bytes_written(row)))
		{
			if (total != 0)
				write_bytes(total > 0 ? came : went, row->data, row->len);
			total = row->len = 0;
			if (more)
				write_bytes(row, payload.at, (int) (payload.end - payload.at));
		}
		total += weight;
	}
}

static void
read_only_image(const StringInfoData *image, Field *row, int width)
{
	ByteReader in = bytes_written(image);

	read_image(&in, row, width);
	if (bytes_left(&in))
		elog(ERROR, "two rows of a materialized view have one key");
}

/* An update brings the key and what has changed. */
static void
send_key(Sender *sender, Change *change, const StringInfoData *went, const StringInfoData *came)
{
	change->kind = went->len == 0 ? CHANGE_INSERT : came->len == 0 ? CHANGE_DELETE : CHANGE_UPDATE;
	if (came->len > 0)
		read_only_image(came, change->new_row, sender->width);
	if (went->len > 0)
		read_only_image(went, change->old_row, sender->width);
	for (int i = 0; went->len > 0 && i < sender->width; i++)
	{
		if (came->len > 0 && fields_equal(change->old_row[i], change->new_row[i]))
			change->new_row[i] = absent_field;
		if (row_key_position(&sender->tree->key, i) < 0)
			change->old_row[i] = absent_field;
	}
	write_change(batcher_next(sender->batcher, 1), change, sender->width);
}

static void
send_keyed(Sender *sender, Rows *rows)
{
	Sorter *sorter = sorter_create(sender->tree->key.count, maintenance_work_mem / 2);
	Change change = make_change(sender->width);
	StringInfoData went;
	StringInfoData came;
	ByteReader key;
	int64 weight;

	for (rows_rewind(rows); (weight = rows_next(rows)) != 0;)
	{
		ByteReader image = encode_row(sender, rows);
		StringInfo item = sorter_start_item(sorter);

		read_image(&image, change.new_row, sender->width);
		write_key(item, change.new_row, &sender->tree->key);
		write_bytes(item, sender->image.data, sender->image.len);
		write_bytes(item, &weight, sizeof(weight));
		sorter_add(sorter);
	}
	initStringInfo(&went);
	initStringInfo(&came);
	while (sorter_next_key(sorter, &key))
	{
		net_key(sorter, &went, &came, &sender->image);
		if (went.len > 0 || came.len > 0)
			send_key(sender, &change, &went, &came);
	}
	sorter_end(sorter);
}

/* "changes" is what run_changes returned. */
void
result_send(const Run *run, Rows *changes, const Layout *layout, Batcher *batcher)
{
	const Tree *tree = run->tree;
	MemoryContext caller = MemoryContextSwitchTo(run->context);
	Sender sender = {tree, layout->width,
					 codecs_create(tree->root->desc, layout->width, layout->encoding), batcher,
					 AllocSetContextCreate(run->context, "repl row", ALLOCSET_DEFAULT_SIZES)};

	initStringInfo(&sender.image);
	if (run->touched && tree->slice.count > 0)
		send_touched_slices(&sender, run->touched);
	if (changes && tree->sliced)
		send_sliced_rows(&sender, changes);
	else if (changes && tree->key.count > 0)
		send_keyed(&sender, changes);
	else if (changes)
		send_keyless(&sender, changes);
	MemoryContextSwitchTo(caller);
}
