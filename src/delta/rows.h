/*
 * rows.h
 *		Rows with weights, in memory or a temporary file.
 *
 * A weight says how many such rows came or, if negative, went.
 */
#ifndef REPL_DELTA_ROWS_H
#define REPL_DELTA_ROWS_H

#include "executor/tuptable.h"
#include "utils/tuplestore.h"

#include "change/tally.h"

typedef struct Rows
{
	TupleDesc desc; /* the last column is the weight */
	int width;
	int64 count;
	bool any_came;
	bool any_went;
	Tuplestorestate *store;
	TupleTableSlot *slot;
	Tally *netting;

	/* Room for the caller to put a row together. */
	Datum *values;
	bool *nulls;
} Rows;

extern Rows *rows_create(TupleDesc desc);
extern void rows_add(Rows *rows, const Datum *values, const bool *nulls, int64 weight);

/* Between these two calls, added rows that have the same bytes are summed up. */
extern void rows_begin_netting(Rows *rows);
extern void rows_end_netting(Rows *rows);

extern void rows_rewind(Rows *rows);

/* Extracts the next row in rows->slot and returns its weight; 0 at the end. */
extern int64 rows_next(Rows *rows);
extern void rows_end(Rows *rows);

#endif
