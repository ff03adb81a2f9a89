/*
 * shape.h
 *		A query of one table, whose log alone gives the changed rows.
 */
#ifndef REPL_MVIEW_SHAPE_H
#define REPL_MVIEW_SHAPE_H

#include "nodes/parsenodes.h"

#include "change/change.h"

/* The expressions' variables are the table's columns, as range table entry 1. */
typedef struct Shape
{
	const char *obstacle;	 /* what the query has that cannot be followed, or NULL */
	bool depends_on_session; /* through a policy */
	Oid table;
	List *conditions; /* those that guard privacy first */
	List *outputs;
	RowKey key; /* the outputs that are the table's primary key */

	/* Unless there is an obstacle; see LogDemand. */
	Bitmapset *wanted;
	Bitmapset *pinned;
} Shape;

extern Shape *shape_of_query(Query *rewritten);
extern Bitmapset *expression_columns(void *expression);

#endif
