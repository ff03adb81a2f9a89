/*
 * compare.h
 *		The rows that repl.compare() returns, and those of a view.
 */
#ifndef REPL_MVIEW_COMPARE_H
#define REPL_MVIEW_COMPARE_H

#include "fmgr.h"

#include "change/change.h"
#include "change/layout.h"

typedef struct DifferenceList DifferenceList;

/* After InitMaterializedSRF.  "names" may be NIL for the layout's own. */
extern DifferenceList *difference_list(FunctionCallInfo fcinfo, const Layout *layout,
									   const List *names, const RowKey *key);
extern void return_difference(const Field *here, const Field *there, void *argument);
extern void mview_compare(FunctionCallInfo fcinfo, Oid relid);

#endif
