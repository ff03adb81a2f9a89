/*
 * sorter.c
 *		Brings together items with the same key, by sorting them as bytea.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "change/sorter.h"

struct Sorter
{
	MemoryContext context;
	Tuplesortstate *sort;
	int key_width;
	bool sorted;
	StringInfoData buffer; /* the item being written, later the current key */
	bytea *item;		   /* the last one read */
	bool item_returned;
};

Sorter *
sorter_create(int key_width, int kilobytes)
{
	Sorter *sorter = palloc0(sizeof(Sorter));
	Oid less = lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr;

	sorter->context = CurrentMemoryContext;
	sorter->sort = tuplesort_begin_datum(BYTEAOID, less, InvalidOid, false, Max(kilobytes, 64),
										 NULL, TUPLESORT_NONE);
	sorter->key_width = key_width;
	sorter->item_returned = true;
	initStringInfo(&sorter->buffer);
	return sorter;
}

StringInfo
sorter_start_item(Sorter *sorter)
{
	sorter->buffer.len = VARHDRSZ;
	return &sorter->buffer;
}

void
sorter_add(Sorter *sorter)
{
	SET_VARSIZE(sorter->buffer.data, sorter->buffer.len);
	tuplesort_putdatum(sorter->sort, PointerGetDatum(sorter->buffer.data), false);
}

/* Makes "item" the first that has not been returned. */
static bool
look_ahead(Sorter *sorter)
{
	if (sorter->item_returned)
	{
		MemoryContext caller = MemoryContextSwitchTo(sorter->context);

		CHECK_FOR_INTERRUPTS();
		if (sorter->item)
			pfree(sorter->item);
		sorter->item = tuplesort_copy_next(sorter->sort);
		sorter->item_returned = false;
		MemoryContextSwitchTo(caller);
	}
	return sorter->item != NULL;
}

bool
sorter_next_key(Sorter *sorter, ByteReader *key)
{
	ByteReader in;

	if (!sorter->sorted)
		tuplesort_performsort(sorter->sort);
	sorter->sorted = true;
	if (!look_ahead(sorter))
		return false;

	in = byte_reader(VARDATA(sorter->item), VARSIZE(sorter->item) - VARHDRSZ);
	for (int i = 0; i < sorter->key_width; i++)
		(void) read_field(&in);
	sorter->buffer.len = 0;
	write_bytes(&sorter->buffer, VARDATA(sorter->item), (int) (in.at - VARDATA(sorter->item)));
	*key = byte_reader(sorter->buffer.data, sorter->buffer.len);
	return true;
}

bool
sorter_next_payload(Sorter *sorter, ByteReader *payload)
{
	int key_length = sorter->buffer.len;
	int length;

	if (!look_ahead(sorter))
		return false;

	/* Fields state their length, so no key is the start of another. */
	length = (int) (VARSIZE(sorter->item) - VARHDRSZ);
	if (length < key_length || memcmp(VARDATA(sorter->item), sorter->buffer.data, key_length) != 0)
		return false;
	*payload = byte_reader(VARDATA(sorter->item) + key_length, length - key_length);
	sorter->item_returned = true;
	return true;
}

void
sorter_end(Sorter *sorter)
{
	tuplesort_end(sorter->sort);
	if (sorter->item)
		pfree(sorter->item);
	pfree(sorter->buffer.data);
	pfree(sorter);
}
