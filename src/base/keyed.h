/*
 * keyed.h
 *		One row of our catalog by its key, without SQL.
 *
 * This is for what every refresh does, where starting the executor would be most of the time.
 * Like catalog_query, it sees everything committed so far.
 */
#ifndef REPL_KEYED_H
#define REPL_KEYED_H

#include "base/catalog.h"

/* Some columns of the table that a unique index is on. */
typedef struct KeyedColumns
{
	const char *index;
	const char *names[24]; /* ends with NULL */
} KeyedColumns;

/* "key" has a value for each column of the index.  NULL if there is no such row. */
extern CatalogRow keyed_fetch(const KeyedColumns *columns, const Datum *key);

/*
 * Sets the columns of that row or, if there is none, inserts one that has no others.  The
 * caller keeps other writers from the row.  No trigger fires and no constraint is checked.
 */
extern void keyed_store(const KeyedColumns *columns, const Datum *key, const NullableDatum *values);

#endif
