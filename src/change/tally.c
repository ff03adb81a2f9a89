/*
 * tally.c
 *		Nets out changes to rows that have no key, by counting equal rows.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "change/sorter.h"
#include "change/tally.h"

/* A row's share of the hash table, which may be half empty, and of its allocator. */
#define ROW_OVERHEAD 96

typedef struct Counted
{
	struct Counted *next; /* in the order of arrival */
	int64 count;
	int number;
	int length;
	char row[FLEXIBLE_ARRAY_MEMBER];
} Counted;

typedef struct Slot
{
	ByteReader row;
	uint32 hash;
	char status;
} Slot;

#define SH_PREFIX counted
#define SH_ELEMENT_TYPE Slot
#define SH_KEY_TYPE ByteReader
#define SH_KEY row
#define SH_HASH_KEY(table, key) bytes_hash(key)
#define SH_EQUAL(table, a, b) bytes_equal(a, b)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Tally
{
	MemoryContext context;
	MemoryContext table_context;
	int kilobytes; /* for the table, and again for the sorter */
	counted_hash *table;
	Counted *first;
	Counted **end;
	int64 bytes;
	Sorter *overflow;
};

static void
start_table(Tally *tally)
{
	MemoryContextReset(tally->table_context);
	tally->table = counted_create(tally->table_context, 16, NULL);
	tally->first = NULL;
	tally->end = &tally->first;
	tally->bytes = 0;
}

Tally *
tally_create(int kilobytes)
{
	Tally *tally = palloc0(sizeof(Tally));

	tally->context = CurrentMemoryContext;
	tally->table_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl tally", ALLOCSET_DEFAULT_SIZES);
	tally->kilobytes = kilobytes / 2;
	start_table(tally);
	return tally;
}

static void
overflow(Tally *tally)
{
	MemoryContext caller = MemoryContextSwitchTo(tally->context);

	if (tally->overflow == NULL)
		tally->overflow = sorter_create(1, tally->kilobytes);
	for (Counted *counted = tally->first; counted; counted = counted->next)
	{
		StringInfo item = sorter_start_item(tally->overflow);

		CHECK_FOR_INTERRUPTS();
		if (counted->count == 0)
			continue;
		write_field(item, (Field){counted->row, counted->length});
		write_bytes(item, &counted->count, sizeof(int64));
		sorter_add(tally->overflow);
	}
	start_table(tally);
	MemoryContextSwitchTo(caller);
}

static inline Counted *
counted_in(const Slot *slot)
{
	return (Counted *) (unconstify(char *, slot->row.at) - offsetof(Counted, row));
}

void
tally_add(Tally *tally, ByteReader row, int64 count)
{
	int length = (int) (row.end - row.at);
	bool found;
	Slot *slot = counted_insert(tally->table, row, &found);
	Counted *counted;

	if (found)
	{
		counted_in(slot)->count += count;
		return;
	}
	counted = MemoryContextAlloc(tally->table_context, offsetof(Counted, row) + length);
	*counted = (Counted){NULL, count, (int) tally->table->members - 1, length};
	slot->row = byte_reader(memcpy(counted->row, row.at, length), length);
	*tally->end = counted;
	tally->end = &counted->next;
	tally->bytes += length + ROW_OVERHEAD;
	if (tally->bytes / 1024 > tally->kilobytes)
		overflow(tally);
}

static int64
next_sorted(Sorter *sorter, ByteReader *row)
{
	ByteReader key;
	ByteReader payload;

	while (sorter_next_key(sorter, &key))
	{
		Field field = read_field(&key);
		int64 total = 0;

		while (sorter_next_payload(sorter, &payload))
		{
			int64 count;

			memcpy(&count, payload.at, sizeof(count));
			total += count;
		}
		*row = byte_reader(field.data, field.length);
		if (total != 0)
			return total;
	}
	return 0;
}

int64
tally_next(Tally *tally, ByteReader *row)
{
	if (tally->overflow && tally->first)
		overflow(tally);
	if (tally->overflow)
		return next_sorted(tally->overflow, row);
	while (tally->first)
	{
		Counted *counted = tally->first;

		CHECK_FOR_INTERRUPTS();
		tally->first = counted->next;
		*row = byte_reader(counted->row, counted->length);
		if (counted->count != 0)
			return counted->count;
	}
	return 0;
}

int64
tally_find(const Tally *tally, ByteReader row, int *number)
{
	Slot *slot = counted_lookup(tally->table, row);

	Assert(tally->overflow == NULL);
	if (slot == NULL)
		return 0;
	*number = counted_in(slot)->number;
	return counted_in(slot)->count;
}

void
tally_end(Tally *tally)
{
	if (tally->overflow)
		sorter_end(tally->overflow);
	MemoryContextDelete(tally->table_context);
}
