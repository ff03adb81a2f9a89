/*
 * past.h
 *		What the planner's and the executor's halves of the past scan share.
 */
#ifndef REPL_DELTA_PAST_H
#define REPL_DELTA_PAST_H

#include "nodes/extensible.h"

/* The elements of the plan's custom_private; custom_exprs has a value for each key. */
enum
{
	PAST_NAME,		  /* of the source that has the changes */
	PAST_COLUMNS,	  /* the table's that the changes have */
	PAST_POSITIONS,	  /* of each among the outputs of the plan below */
	PAST_KEY_COLUMNS, /* those of the changes that conditions equate with a value */
	PAST_KEY_OPERATORS,
	PAST_KEY_COLLATIONS
};

extern const CustomScanMethods past_scan_methods;

#endif
