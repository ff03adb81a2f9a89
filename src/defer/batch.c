/*
 * batch.c
 *		Applying the row changes of many transactions, with one read and one write a row.
 *
 * The rows concerned are fetched in the order of their keys.  The transactions are then played
 * on these copies, one by one, so that each meets the conflicts that it would alone, and one
 * that cannot be applied is taken back at no cost to the others.  What is left is written.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "defer/applier.h"
#include "log/edit.h"

/* Rows are visited in another order than they lie in memory, so we ask for them this far ahead. */
#define LOOK_AHEAD 4

typedef struct Event
{
	const Transaction *transaction;
	const Record *record;
	Replica *replica;
	Row *row;
	Row *moved;		 /* where it goes, if the change gives it another key */
	ByteReader body; /* in the replica's terms */
} Event;

typedef struct RowEntry
{
	Row *row;
	uint32 hash;
	char status;
} RowEntry;

#define SH_PREFIX rows
#define SH_ELEMENT_TYPE RowEntry
#define SH_KEY_TYPE Row *
#define SH_KEY row
#define SH_HASH_KEY(table, row) bytes_hash((row)->key)
#define SH_EQUAL(table, a, b) bytes_equal((a)->key, (b)->key)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) (entry)->hash
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct SortedRow
{
	uint64 prefix; /* of the key */
	Row *row;
} SortedRow;

static inline int
compare_rows(const SortedRow *a, const SortedRow *b)
{
	if (a->prefix != b->prefix)
		return a->prefix < b->prefix ? -1 : 1;
	return memcmp(a->row->key.at, b->row->key.at,
				  Min(bytes_length(a->row->key), bytes_length(b->row->key)));
}

#define ST_SORT sort_rows
#define ST_ELEMENT_TYPE SortedRow
#define ST_COMPARE(a, b) compare_rows(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Until the rows are fetched, any other length asks for a column. */
static const Field wanted_field = {NULL, FIELD_NULL};

/* Reads it into the replica's "change", and returns the row's version. */
static int64
read_event(Replica *replica, ByteReader body)
{
	int64 version = (int64) (read_number(&body) & PG_INT64_MAX);

	read_change(&body, &replica->change, replica->layout->width);
	return version;
}

static Row *
add_row(Replica *replica, ByteReader key)
{
	int width = replica->layout->width;
	Row *row = palloc(sizeof(Row) + width * sizeof(Field) + bytes_length(key));
	Field *fields = (Field *) (row + 1);
	SortedRow sorted = {0, row};

	*row = (Row){
		.key = byte_reader(memcpy(fields + width, key.at, bytes_length(key)), bytes_length(key)),
		.fields = fields};
	for (int i = 0; i < width; i++)
		fields[i] = absent_field;
	memcpy(&sorted.prefix, key.at, Min(bytes_length(key), (int) sizeof(uint64)));
	sorted.prefix = pg_ntoh64(sorted.prefix);
	write_bytes(&replica->row_order, &sorted, sizeof(sorted));
	return row;
}

/* The image's or, where that lacks a field, the other's.  Valid until the next call. */
static ByteReader
key_of_image(Applier *applier, const Replica *replica, const Field *image, const Field *other)
{
	StringInfo key = &applier->undo;

	key->len = 0;
	for (int i = 0; i < replica->key.count; i++)
	{
		int column = replica->key.columns[i];
		Field field = image[column].length == FIELD_ABSENT ? other[column] : image[column];

		if (field.length < 0)
			report_damaged_data("A change has no key.");
		write_field(key, field);
	}
	return bytes_written(key);
}

static Row *
row_of_image(Applier *applier, Replica *replica, const Field *image, const Field *other)
{
	RowEntry *entry;
	Row sought = {key_of_image(applier, replica, image, other)};
	bool found;

	if (replica->rows == NULL)
	{
		replica->rows = rows_create(CurrentMemoryContext, 16, NULL);
		initStringInfo(&replica->row_order);
	}
	entry = rows_insert(replica->rows, &sought, &found);
	if (!found)
		entry->row = add_row(replica, sought.key);
	entry->row->only_inserted = !found && replica->change.kind == CHANGE_INSERT;
	return entry->row;
}

/* For the replica's "change". */
static void
find_rows(Applier *applier, Event *event)
{
	Replica *replica = event->replica;
	const Change *change = &replica->change;
	const Field *image = change->kind == CHANGE_INSERT ? change->new_row : change->old_row;
	bool moves = change_moves_row(change, &replica->key);

	if (moves && !replica->takes_edits)
		report_damaged_data("A change has no fixed key.");
	event->row = row_of_image(applier, replica, image, image);
	event->moved = moves ? row_of_image(applier, replica, change->new_row, image) : NULL;
	if (moves)
		replica->has_moves = event->row->is_in_move = event->moved->is_in_move = true;
	for (int i = 0; i < replica->layout->width; i++)
	{
		if (change->kind != CHANGE_UPDATE || replica->rules.has_function || moves ||
			change->old_row[i].length != FIELD_ABSENT || change->new_row[i].length != FIELD_ABSENT)
			event->row->fields[i] = wanted_field;
		if (moves)
			event->moved->fields[i] = wanted_field;
	}
}

/* NULL if the batch has not touched it. */
static const Row *
known_row(Applier *applier, const Replica *replica, const Field *image, const Field *other)
{
	const RowEntry *entry =
		replica->rows
			? rows_lookup(replica->rows, &(Row){key_of_image(applier, replica, image, other)})
			: NULL;

	return entry ? entry->row : NULL;
}

/*
 * Whether the replica's "change" cannot join the batch.  Edits are recorded and other changes are
 * not.  Policies must see each state of a row, and the tables in the order of their changes.  And a
 * batch is recorded in no order, so a key that is freed or taken by a move can have no other
 * change.
 */
static bool
needs_new_batch(Applier *applier, const Replica *replica)
{
	const Change *change = &replica->change;
	const Field *image = change->kind == CHANGE_INSERT ? change->new_row : change->old_row;
	const Replica *last = applier->events.len > 0
							  ? ((Event *) (applier->events.data + applier->events.len))[-1].replica
							  : replica;
	bool moves = change_moves_row(change, &replica->key);
	const Row *row;

	if (last != replica &&
		(last->takes_edits != replica->takes_edits || last->has_policies || replica->has_policies))
		return true;
	if (!replica->has_policies && !replica->has_moves && !moves)
		return false;
	row = known_row(applier, replica, image, image);
	return row ? replica->has_policies || moves || row->is_in_move
			   : moves && known_row(applier, replica, change->new_row, image);
}

/* Reads the event's change into its replica's. */
static void
translate_event(Applier *applier, Event *event)
{
	MemoryContext caller = MemoryContextSwitchTo(applier->batch_context);

	applier->culprit = (Culprit){event->transaction, event->record, CONFLICT_NONE};
	event->body = replica_translate(event->record->heading, event->record->body);
	(void) read_event(event->replica, event->body);
	MemoryContextSwitchTo(caller);
}

void
batch_add(Applier *applier, const Transaction *transaction, const Record *record)
{
	Event event = {transaction, record};
	MemoryContext caller;
	Replica *replica;

	applier->culprit = (Culprit){transaction, record, CONFLICT_NONE};
	replica = event.replica = replica_of(record->heading, applier->options.origin,
										 &applier->replicas, applier->binder, applier->context);
	if (replica == NULL)
		return;
	translate_event(applier, &event);
	if (needs_new_batch(applier, replica))
	{
		/* Only a batch's own part of a transaction could be taken back. */
		applier->options.may_park = false;
		batch_flush(applier, true);
		translate_event(applier, &event);
	}
	caller = MemoryContextSwitchTo(applier->batch_context);
	applier->has_edits = replica->takes_edits;
	applier->has_passed_on |= replica->passes_them_on;
	if (replica->member.view && replica->takes_edits)
		pass_on_authors(applier, replica, transaction, record->heading);
	replica_require_privilege(replica, replica->change.kind);
	if (applier->options.forced && event.replica->rows == NULL)
		require_relation_owner(replica->member.relid);
	find_rows(applier, &event);
	write_bytes(&applier->events, &event, sizeof(event));
	MemoryContextSwitchTo(caller);
}

static int
count_rows(const Replica *replica)
{
	return replica->rows ? replica->row_order.len / (int) sizeof(SortedRow) : 0;
}

static inline void
prefetch_row(const Row *row)
{
	for (int line = 0; line < 4; line++)
		__builtin_prefetch((const char *) row + line * 64);
}

/* For going through them in order. */
static Row *
nth_row(const Replica *replica, int number)
{
	const SortedRow *rows = (SortedRow *) replica->row_order.data;

	if (number + LOOK_AHEAD < count_rows(replica))
		prefetch_row(rows[number + LOOK_AHEAD].row);
	return rows[number].row;
}

static bool
locks_rows(const Applier *applier, const Replica *replica)
{
	return applier->options.lock_rows || replica->member.versioned;
}

/* Not with other unique keys, whose passing duplicates would look like those of the primary key. */
static bool
hopes_for_free_keys(const Applier *applier, const Replica *replica)
{
	return applier->options.hopeful && !locks_rows(applier, replica) && replica->unique_keys == NIL;
}

static void
read_key(const Replica *replica, const Row *row, Field *image)
{
	ByteReader key = row->key;

	for (int i = 0; i < replica->key.count; i++)
		image[replica->key.columns[i]] = read_field(&key);
}

static void
take_found_row(Replica *replica, Row *row, const TupleTableSlot *found, StringInfo encoded)
{
	ByteReader in;

	encoded->len = 0;
	for (int i = 0; i < replica->layout->width; i++)
	{
		int index = replica->layout->columns[i].id - 1;

		if (row->fields[i].length == FIELD_ABSENT)
			write_field(encoded, absent_field);
		else
			codec_encode(&replica->codecs[i], encoded, found->tts_values[index],
						 found->tts_isnull[index]);
	}
	in = row->original =
		byte_reader(memcpy(palloc(encoded->len), encoded->data, encoded->len), encoded->len);
	read_image(&in, row->fields, replica->layout->width);
}

static void
fetch_rows(const Applier *applier, Replica *replica, Snapshot snapshot)
{
	Access access = replica_access(replica, &replica->key, snapshot);
	Field *sought = make_image(replica->layout->width);
	bool lock = locks_rows(applier, replica);
	StringInfoData encoded;

	initStringInfo(&encoded);
	sort_rows((SortedRow *) replica->row_order.data, count_rows(replica));
	replica->versions = replica->member.versioned ? versions_open(replica->member.id) : NULL;
	for (int i = 0; i < count_rows(replica); i++)
	{
		Row *row = nth_row(replica, i);
		TupleTableSlot *found;

		if (row->only_inserted && hopes_for_free_keys(applier, replica))
			continue;
		read_key(replica, row, sought);
		found = writer_find(access.writer, sought, lock, &row->address);
		row->exists = row->existed = found != NULL;
		row->home = found ? row : NULL;
		row->hidden = found && access.policies && !policies_show(access.policies, found);
		if (found)
			take_found_row(replica, row, found, &encoded);
		for (int k = 0; found && lock && k < replica->key.count; k++)
			if (!fields_equal(sought[replica->key.columns[k]],
							  row->fields[replica->key.columns[k]]))
				report_concurrent_update();
		if (replica->versions)
			row->version = row->original_version = version_latest(replica->versions, row->key);

		/* It came, or came back, after our snapshot. */
		if (!found && row->version.stamp != 0 && version_is_later_than(replica->versions, snapshot))
			report_concurrent_update();
	}
	replica_release(access);
}

static void
remember_row(Applier *applier, const Event *event, const Row *row)
{
	if (row == NULL)
		return;
	write_bytes(&applier->undo, row->fields, event->replica->layout->width * sizeof(Field));
	write_bytes(&applier->undo, row, sizeof(Row));
}

static void
restore_row(StringInfo undo, const Event *event, Row *row)
{
	int size = event->replica->layout->width * (int) sizeof(Field);

	if (row == NULL)
		return;
	undo->len -= (int) sizeof(Row) + size;
	memcpy(row->fields, undo->data + undo->len, size);
	memcpy(row, undo->data + undo->len + size, sizeof(Row));
}

/* Takes back the events up to and with the last. */
static void
take_back(Applier *applier, const Event *first, const Event *last)
{
	for (int64 i = last - first; i >= 0; i--)
	{
		restore_row(&applier->undo, &first[i], first[i].moved);
		restore_row(&applier->undo, &first[i], first[i].row);
	}
}

/* Returns the next transaction's first event. */
static const Event *
play_transaction(Applier *applier, const Event *first, const Event *end)
{
	const Transaction *transaction = first->transaction;
	bool may_park = applier->options.may_park && !transaction->has_calls && !transaction->in_pieces;
	RecordMark conflicts = record_writer_mark(&applier->conflicts);
	int extra_rows = list_length(applier->extra_rows);
	int referrals = list_length(applier->referrals);
	bool parked = false;
	const Event *event;

	applier->undo.len = 0;
	for (event = first; event < end && event->transaction == transaction; event++)
	{
		if (end - event > 4 * LOOK_AHEAD)
		{
			prefetch_row(event[4 * LOOK_AHEAD].row);
			__builtin_prefetch(event[2 * LOOK_AHEAD].row->original.at);
			__builtin_prefetch(event[2 * LOOK_AHEAD].row->original.at + 64);
			__builtin_prefetch(event[2 * LOOK_AHEAD].body.at);
		}
		if (parked)
			continue;
		CHECK_FOR_INTERRUPTS();
		applier->culprit = (Culprit){transaction, event->record, CONFLICT_NONE};
		if (may_park)
		{
			remember_row(applier, event, event->row);
			remember_row(applier, event, event->moved);
		}
		if (merge_change(applier, event->replica, event->row,
						 read_event(event->replica, event->body)) &&
			(event->moved == NULL || merge_move(applier, event->replica, event->row, event->moved)))
			continue;
		if (!may_park)
			ThrowErrorData(conflict_error(&applier->culprit));
		park(applier->options.origin, transaction, &applier->culprit,
			 conflict_error(&applier->culprit));
		take_back(applier, first, event);
		record_writer_rewind(&applier->conflicts, conflicts);
		applier->extra_rows = list_truncate(applier->extra_rows, extra_rows);
		applier->referrals = list_truncate(applier->referrals, referrals);
		applier->parked++;
		parked = true;
	}
	if (parked && applier->options.stop_on_error)
		applier->stopped_at = transaction;
	return event;
}

/* Leaves out what is still as it was fetched. */
static const Field *
changed_fields(const Replica *replica, const Row *row)
{
	for (int i = 0; i < replica->layout->width; i++)
	{
		uintptr_t data = (uintptr_t) row->fields[i].data;

		replica->new_row[i] =
			data >= (uintptr_t) row->home->original.at && data < (uintptr_t) row->home->original.end
				? absent_field
				: row->fields[i];
	}
	return replica->new_row;
}

/* Nothing has kept a local writer from a row that was not there. */
static void
write_version(const Replica *replica, const Row *row)
{
	if (!row->existed && !row->exists)
		version_lock_absent(replica->versions, row->key, ShareLock);
	if (!row->existed &&
		version_precedes(row->original_version, version_latest(replica->versions, row->key)))
		report_concurrent_update();
	if (version_precedes(row->original_version, row->version))
		version_add(replica->versions, row->key, row->version);
}

static void
write_row(const Replica *replica, Writer *writer, const Row *row)
{
	if (row->existed && !row->has_moved && !(row->exists && row->home))
		writer_replace(writer, &row->address, NULL);
	if (row->exists && row->home)
		writer_replace(writer, &row->home->address, changed_fields(replica, row));
	else if (row->exists)
		writer_apply(writer, &(Change){CHANGE_INSERT, NULL, row->fields}, 1);
}

static void
write_rows(Applier *applier, Replica *replica, Snapshot snapshot)
{
	Access access = replica_access(replica, &replica->key,
								   locks_rows(applier, replica) ? GetLatestSnapshot() : snapshot);
	Row **written = palloc(count_rows(replica) * sizeof(Row *));
	int count = 0;

	for (int i = 0; i < count_rows(replica); i++)
	{
		Row *row = nth_row(replica, i);

		for (int column = 0; i + 1 < count_rows(replica) && column < replica->layout->width;
			 column++)
			__builtin_prefetch(
				((SortedRow *) replica->row_order.data)[i + 1].row->fields[column].data);
		if (row->transaction == NULL)
			continue;
		written[count++] = row;
		applier->culprit = (Culprit){row->transaction, row->record, CONFLICT_NONE, replica,
									 .original = row->original};
		write_row(replica, access.writer, row);
	}
	applier->culprit = (Culprit){.conflict = CONFLICT_NONE};
	replica_release(access);
	for (int i = 0; replica->versions && !replica->takes_edits && i < count; i++)
		write_version(replica, written[i]);
	if (!checks_are_due(replica->index_checks))
		return;
	if (hopes_for_free_keys(applier, replica))
		report_concurrent_update();
	if (!applier->options.forced)
		merge_written_rows(applier, replica, written, count);
}

static void
flush_events(void *argument)
{
	Applier *applier = argument;
	const Event *event = (Event *) applier->events.data;
	const Event *end = event + applier->events.len / sizeof(Event);
	Snapshot snapshot;
	ListCell *cell;

	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	snapshot = RegisterSnapshot(GetActiveSnapshot());
	applier->culprit = (Culprit){.conflict = CONFLICT_NONE};
	foreach(cell, applier->replicas)
		if (count_rows(lfirst(cell)) > 0)
			fetch_rows(applier, lfirst(cell), snapshot);
	while (event < end && applier->stopped_at == NULL)
		event = play_transaction(applier, event, end);
	referrals_enqueue(applier->referrals);
	foreach(cell, applier->replicas)
	{
		Replica *replica = lfirst(cell);

		if (count_rows(replica) == 0)
			continue;
		write_rows(applier, replica, snapshot);
		if (replica->versions)
			versions_close(replica->versions);
		replica->rows = NULL;
		replica->has_moves = false;
	}
	for (int i = 0; i < list_length(applier->extra_rows); i += 2)
		write_now(list_nth(applier->extra_rows, i), NULL, list_nth(applier->extra_rows, i + 1));
	conflicts_store(&applier->conflicts, applier->options.origin);
	UnregisterSnapshot(snapshot);
	PopActiveSnapshot();
}

static void
flush_edits(Applier *applier)
{
	const Event *last = (Event *) (applier->events.data + applier->events.len) - 1;

	edit_time = Min(read_event(last->replica, last->body), GetCurrentTimestamp());
	PG_TRY();
	{
		flush_events(applier);
	}
	PG_FINALLY();
	{
		edit_time = 0;
	}
	PG_END_TRY();
}

void
batch_flush(Applier *applier, bool ends_midway)
{
	MemoryContext caller;

	if (applier->events.len == 0)
		return;
	applier->ends_midway = ends_midway;
	caller = MemoryContextSwitchTo(applier->batch_context);
	if (applier->has_edits)
		flush_edits(applier);
	else
		run_muted("", flush_events, applier);
	MemoryContextSwitchTo(caller);
	applier->culprit = (Culprit){.conflict = CONFLICT_NONE};
	applier->events.len = 0;
	applier->extra_rows = applier->referrals = NIL;
	record_writer_reset(&applier->conflicts);
	MemoryContextReset(applier->batch_context);
}
