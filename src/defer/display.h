/*
 * display.h
 *		Showing records to those who may see them.
 */
#ifndef REPL_DEFER_DISPLAY_H
#define REPL_DEFER_DISPLAY_H

#include "change/json.h"
#include "change/record.h"

typedef struct Display
{
	Oid relid; /* of a row, if its table is here */
	const char *object;
	bool may_monitor;
	JsonForm *form; /* NULL if the current role may not read the values */
} Display;

extern const Display *display_of(Heading *heading, bool own_calls);
extern NullableDatum display_row(const Display *display, const Field *image);

#endif
