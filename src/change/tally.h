/*
 * tally.h
 *		Nets out changes to rows that have no key, by counting equal rows.
 *
 * A row is any bytes.  Rows are counted in a hash table and, past the memory
 * budget, by sorting.
 */
#ifndef REPL_TALLY_H
#define REPL_TALLY_H

#include "change/bytes.h"

typedef struct Tally Tally;

extern Tally *tally_create(int kilobytes);

/* A negative count takes rows away. */
extern void tally_add(Tally *tally, ByteReader row, int64 count);

/* Reads the next row whose count is not zero, and returns that; 0 at the end. */
extern int64 tally_next(Tally *tally, ByteReader *row);

/* For a tally within its budget.  Distinct rows are numbered from 0 as they come. */
extern int64 tally_find(const Tally *tally, ByteReader row, int *number);

extern void tally_end(Tally *tally);

#endif
