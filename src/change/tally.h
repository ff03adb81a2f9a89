/*
 * tally.h
 *		Nets out changes to rows that have no key, by counting equal rows.
 */
#ifndef REPL_TALLY_H
#define REPL_TALLY_H

#include "change/sorter.h"

/* The sorter's key is the whole row.  A negative count takes rows away. */
static inline void
tally_add(Sorter *sorter, const Field *row, int width, int64 count)
{
	StringInfo item = sorter_start_item(sorter);

	write_image(item, row, width);
	write_bytes(item, &count, sizeof(count));
	sorter_add(sorter);
}

/* Reads the next row whose count is not zero, and returns that; 0 at the end. */
static inline int64
tally_next(Sorter *sorter, Field *row, int width)
{
	ByteReader key;
	ByteReader payload;

	while (sorter_next_key(sorter, &key))
	{
		int64 total = 0;

		while (sorter_next_payload(sorter, &payload))
		{
			int64 count;

			memcpy(&count, payload.at, sizeof(count));
			total += count;
		}
		if (total != 0)
		{
			read_image(&key, row, width);
			return total;
		}
	}
	return 0;
}

#endif
