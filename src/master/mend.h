/*
 * mend.h
 *		Making a group's tables at one site equal to another's.
 */
#ifndef REPL_MASTER_MEND_H
#define REPL_MASTER_MEND_H

#include "master/group.h"

typedef enum Mending
{
	MEND_HERE,
	MEND_THERE,
	FILL_THERE /* only rows that it lacks; any other difference is an error */
} Mending;

extern int64 mend_tables(const List *members, const char *link, Mending mending, Snapshot snapshot);

#endif
