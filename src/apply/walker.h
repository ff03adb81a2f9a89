/*
 * walker.h
 *		Finding ascending keys that lie close together by stepping along their B-tree.
 */
#ifndef REPL_APPLY_WALKER_H
#define REPL_APPLY_WALKER_H

#include "access/genam.h"
#include "executor/tuptable.h"

typedef struct Walker Walker;

/* NULL unless the index can be walked; "descending" is a scan of it for one key column. */
extern Walker *walker_begin(IndexScanDesc descending);

/* If it returns false, the caller searches from the root and then calls walker_observe. */
extern bool walker_seek(Walker *walker, Datum key);
extern void walker_observe(Walker *walker);
extern bool walker_next(Walker *walker, TupleTableSlot *row);
extern void walker_end(Walker *walker);

#endif
