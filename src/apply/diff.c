/*
 * diff.c
 *		How a target differs from a stream of the rows that it should hold.
 *
 * The target is read in step with the stream.  Both tend to be in the same
 * order, so most rows meet their equal at once, or soon after in a hash table of
 * waiting rows.  Those that never do, or that overflow the table, are sorted by
 * key.  Comparing encodings needs no index and no equality operator.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "apply/diff.h"
#include "apply/locator.h"
#include "base/compat.h"
#include "change/sorter.h"

/* With more than one the target catches up after rows that the stream lacks. */
#define READS_PER_MISS 2

/* In a sorted item after the key, so that a key's wanted rows come first. */
typedef enum Side
{
	THERE,
	HERE
} Side;

typedef struct WaitingRow
{
	struct WaitingRow *next; /* with the same image and side */
	RowAddress address;
} WaitingRow;

typedef struct Waiting
{
	ByteReader image;
	WaitingRow *rows; /* the image is stored after the first */
	uint32 hash;
	char status;
	uint8 side;
} Waiting;

#define SH_PREFIX waiting
#define SH_ELEMENT_TYPE Waiting
#define SH_KEY_TYPE ByteReader
#define SH_KEY image
#define SH_HASH_KEY(table, key) bytes_hash(key)
#define SH_EQUAL(table, a, b) bytes_equal(a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Diff
{
	Target *target;
	MemoryContext context;
	MemoryContext row_context;
	Field *fields;
	bool portable;
	StringInfoData localized;

	/* If only some slices of the target are compared. */
	EState *estate;
	Locator *locator;
	TupleTableSlot *slice;

	int leaf;
	TableScanDesc scan;
	StringInfoData scanned; /* the image of the target's latest row */
	RowAddress scanned_address;
	int64 rows_scanned;

	MemoryContext waiting_context;
	Size waiting_limit;
	waiting_hash *waiting;
	int64 waiting_images[2]; /* by side */
	Sorter *leftovers;
};

static void
start_waiting_table(Diff *diff)
{
	MemoryContextReset(diff->waiting_context);
	diff->waiting = waiting_create(diff->waiting_context, 64, NULL);
	diff->waiting_images[HERE] = diff->waiting_images[THERE] = 0;
}

Diff *
diff_begin(Target *target, int kilobytes)
{
	Diff *diff = palloc0(sizeof(Diff));

	diff->target = target;
	diff->context = CurrentMemoryContext;
	diff->row_context =
		AllocSetContextCreate(diff->context, "repl diff row", ALLOCSET_DEFAULT_SIZES);
	diff->fields = make_image(target->width);
	diff->portable = true;
	for (int i = 0; i < target->width; i++)
		diff->portable &= target->codecs[i].portable;
	initStringInfo(&diff->localized);
	diff->leaf = -1;
	initStringInfo(&diff->scanned);
	diff->waiting_context =
		AllocSetContextCreate(diff->context, "repl diff", ALLOCSET_DEFAULT_MINSIZE,
							  ALLOCSET_DEFAULT_INITSIZE, (Size) 256 * 1024);
	diff->waiting_limit = (Size) kilobytes * 1024 / 2;
	start_waiting_table(diff);
	diff->leftovers = sorter_create(target_identity_width(target), kilobytes / 2);
	return diff;
}

/* Compares only the rows that diff_add_slice names. */
void
diff_limit_to_slices(Diff *diff, const RowKey *slice)
{
	diff->estate = CreateExecutorState();
	diff->locator = locator_begin_slices(diff->target, diff->estate, slice);
	diff->slice =
		ExecInitExtraTupleSlot(diff->estate, RelationGetDescr(diff->target->root), &TTSOpsVirtual);
	diff->leaf = diff->target->nleaves - 1;
}

static bool
scan_next_row(Diff *diff)
{
	Target *target = diff->target;

	while (diff->scan == NULL || !table_scan_getnextslot(diff->scan, ForwardScanDirection,
														 target->leaves[diff->leaf].found))
	{
		MemoryContext caller;

		if (diff->scan)
			table_endscan(diff->scan);
		diff->scan = NULL;
		if (diff->leaf + 1 == target->nleaves)
			return false;
		caller = MemoryContextSwitchTo(diff->context);
		diff->scan = table_beginscan_strat(target->leaves[++diff->leaf].rel, target->snapshot, 0,
										   NULL, true, false);
		MemoryContextSwitchTo(caller);
	}
	return true;
}

/* Encodes the leaf's "found" row in diff->scanned. */
static ByteReader
take_found_row(Diff *diff, int number)
{
	Leaf *leaf = &diff->target->leaves[number];
	MemoryContext caller = MemoryContextSwitchTo(diff->row_context);

	diff->scanned_address = (RowAddress){number, leaf->found->tts_tid};
	diff->rows_scanned++;
	diff->scanned.len = 0;
	target_encode(diff->target, &diff->scanned, target_found_row(diff->target, leaf));
	MemoryContextSwitchTo(caller);
	MemoryContextReset(diff->row_context);
	return bytes_written(&diff->scanned);
}

static bool
read_here(Diff *diff, ByteReader *image)
{
	if (!scan_next_row(diff))
		return false;
	*image = take_found_row(diff, diff->leaf);
	return true;
}

/* Without a key, the image is the item's key. */
static void
add_leftover(Diff *diff, ByteReader image, Side side, const RowAddress *address)
{
	StringInfo item = sorter_start_item(diff->leftovers);
	bool keyed = diff->target->key.count > 0;
	ByteReader in = image;

	if (keyed)
	{
		read_image(&in, diff->fields, diff->target->width);
		write_key(item, diff->fields, &diff->target->key);
		write_byte(item, side);
	}
	write_bytes(item, image.at, (int) (image.end - image.at));
	if (!keyed)
		write_byte(item, side);
	if (side == HERE)
		write_bytes(item, address, sizeof(RowAddress));
	sorter_add(diff->leftovers);
}

static void
give_up_waiting(Diff *diff)
{
	waiting_iterator iterator;
	Waiting *entry;

	waiting_start_iterate(diff->waiting, &iterator);
	while ((entry = waiting_iterate(diff->waiting, &iterator)) != NULL)
		for (WaitingRow *row = entry->rows; row; row = row->next)
		{
			CHECK_FOR_INTERRUPTS();
			add_leftover(diff, entry->image, entry->side, &row->address);
		}
	start_waiting_table(diff);
}

/* Removes a waiting row of this image and side, if there is one. */
static bool
take_waiting(Diff *diff, ByteReader image, Side side)
{
	Waiting *entry = diff->waiting_images[side] > 0 ? waiting_lookup(diff->waiting, image) : NULL;
	WaitingRow *row;

	if (entry == NULL || entry->side != side)
		return false;
	row = entry->rows->next ? entry->rows->next : entry->rows;
	if (row == entry->rows)
	{
		waiting_delete_item(diff->waiting, entry);
		diff->waiting_images[side]--;
	}
	else
		entry->rows->next = row->next;
	pfree(row);
	return true;
}

/* No row of the other side with this image is waiting. */
static void
start_waiting(Diff *diff, ByteReader image, Side side)
{
	size_t length = image.end - image.at;
	bool found;
	Waiting *entry = waiting_insert(diff->waiting, image, &found);
	WaitingRow *row =
		MemoryContextAlloc(diff->waiting_context, sizeof(WaitingRow) + (found ? 0 : length));

	row->address = diff->scanned_address;
	row->next = found ? entry->rows->next : NULL;
	if (found)
		entry->rows->next = row;
	else
	{
		entry->image = byte_reader(memcpy(row + 1, image.at, length), length);
		entry->rows = row;
		entry->side = side;
		diff->waiting_images[side]++;
	}
	if (MemoryContextMemAllocated(diff->waiting_context, false) > diff->waiting_limit)
		give_up_waiting(diff);
}

static void
place_here_row(Diff *diff, ByteReader image)
{
	if (!take_waiting(diff, image, THERE))
		start_waiting(diff, image, HERE);
}

/* Takes in the target's rows that have the image's values; once for each slice. */
void
diff_add_slice(Diff *diff, const Field *image)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(diff->estate));
	int leaf;

	target_decode(diff->target, image, diff->slice);
	locator_search(diff->locator, diff->slice, -1, true);
	while ((leaf = locator_next(diff->locator)) >= 0)
		place_here_row(diff, take_found_row(diff, leaf));
	MemoryContextSwitchTo(caller);
	ResetPerTupleExprContext(diff->estate);
}

/* Encodes the image's values as this database would. */
static ByteReader
localize(Diff *diff, ByteReader image)
{
	MemoryContext caller = MemoryContextSwitchTo(diff->row_context);

	diff->localized.len = 0;
	for (int i = 0; i < diff->target->width; i++)
	{
		Codec *codec = &diff->target->codecs[i];
		Field field = read_field(&image);
		bool isnull;

		if (codec->portable || field.length < 0)
			write_field(&diff->localized, field);
		else
			codec_encode(codec, &diff->localized, codec_decode(codec, field, &isnull), false);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(diff->row_context);
	return bytes_written(&diff->localized);
}

/* Takes the next row of the stream, as a checked image. */
void
diff_add(Diff *diff, ByteReader image)
{
	ByteReader here;

	if (!diff->portable)
		image = localize(diff, image);
	if (take_waiting(diff, image, HERE))
		return;
	for (int i = 0; i < READS_PER_MISS && read_here(diff, &here); i++)
	{
		if (bytes_equal(here, image))
			return;
		place_here_row(diff, here);
	}
	start_waiting(diff, image, THERE);
}

/*
 * Settles the leftovers of one key.  Its first wanted row is held, with its
 * number of copies, for the target's rows to be matched against.
 */
static void
settle_key(Diff *diff, ByteReader key, Field *held_fields, DifferenceVisitor visit, void *argument)
{
	int width = diff->target->width;
	StringInfo held = &diff->scanned;
	ByteReader payload;
	int64 copies = 0;

	while (sorter_next_payload(diff->leftovers, &payload))
	{
		Side side = read_byte(&payload);
		ByteReader image = diff->target->key.count > 0 ? payload : key;
		ByteReader in;
		RowAddress address;
		bool same;

		if (side == HERE)
			memcpy(&address, payload.end - sizeof(address), sizeof(address));
		if (side == HERE && diff->target->key.count > 0)
			image.end -= sizeof(address);
		in = image;
		read_image(&in, diff->fields, width);
		if (side == THERE && copies == 0)
		{
			held->len = 0;
			write_bytes(held, image.at, (int) (image.end - image.at));
			in = bytes_written(held);
			read_image(&in, held_fields, width);
		}
		same = bytes_equal(image, bytes_written(held));

		if (side == THERE && same)
			copies++;
		else if (side == THERE)
			visit(NULL, NULL, diff->fields, argument);
		else if (copies == 0)
			visit(&address, diff->fields, NULL, argument);
		else
		{
			copies--;
			if (!same)
				visit(&address, diff->fields, held_fields, argument);
		}
	}
	for (; copies > 0; copies--)
		visit(NULL, NULL, held_fields, argument);
}

/* Returns how many of the target's rows it compared.  The visitor may change it. */
int64
diff_end(Diff *diff, DifferenceVisitor visit, void *argument)
{
	Field *held_fields = make_image(diff->target->width);
	ByteReader bytes;

	while (read_here(diff, &bytes))
		place_here_row(diff, bytes);
	if (diff->locator)
	{
		locator_end(diff->locator);
		ExecResetTupleTable(diff->estate->es_tupleTable, false);
		FreeExecutorState(diff->estate);
	}
	give_up_waiting(diff);
	MemoryContextDelete(diff->waiting_context);
	while (sorter_next_key(diff->leftovers, &bytes))
		settle_key(diff, bytes, held_fields, visit, argument);
	sorter_end(diff->leftovers);
	return diff->rows_scanned;
}
