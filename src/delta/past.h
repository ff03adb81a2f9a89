/*
 * past.h
 *		What the planner's and the executor's halves of the past scan share.
 */
#ifndef REPL_DELTA_PAST_H
#define REPL_DELTA_PAST_H

#include "nodes/extensible.h"

/*
 * The elements of the plan's custom_private.  Its custom_exprs are its keys: equalities
 * between an expression on the row and one that is known before the scan.
 */
enum
{
	PAST_NAME,	   /* of the source that has the changes */
	PAST_COLUMNS,  /* the table's that the changes have */
	PAST_POSITIONS /* of each among the outputs of the plan below */
};

extern bool has_parameter(Node *node, void *unused);

extern const CustomScanMethods past_scan_methods;

#endif
