/*
 * shape.h
 *		What a query is, as far as refreshing it from a log goes.
 */
#ifndef REPL_MVIEW_SHAPE_H
#define REPL_MVIEW_SHAPE_H

#include "nodes/parsenodes.h"

#include "change/change.h"

/* The expressions' variables are the table's columns, as range table entry 1. */
typedef struct Shape
{
	const char *obstacle; /* to a fast refresh, or NULL */
	Oid table;			  /* the only one that is read, else InvalidOid */
	List *conditions;	  /* those that guard privacy first */
	List *outputs;
	RowKey key; /* the outputs that are the table's primary key */

	/* Unless there is an obstacle; see LogDemand. */
	Bitmapset *wanted;
	Bitmapset *pinned;
} Shape;

extern Shape *shape_of_query(Query *rewritten);
extern Bitmapset *expression_columns(void *expression);

/* signature.c */
extern char *shape_signature(const Shape *shape, int32 log);

#endif
