/*
 * locator.h
 *		Finding a target's rows through an index: by key, or else by the hash of a row.
 */
#ifndef REPL_APPLY_LOCATOR_H
#define REPL_APPLY_LOCATOR_H

#include "nodes/execnodes.h"

#include "apply/target.h"

typedef struct Locator Locator;

extern Bitmapset *index_leading_columns(Relation index, int count);
extern Oid find_locator_index(Relation rel, const Bitmapset *columns, bool by_key);
extern Locator *locator_begin(Target *target, EState *estate);
extern Locator *locator_begin_slices(Target *target, EState *estate, const RowKey *slice);
extern void locator_search(Locator *locator, TupleTableSlot *root_row, int likely_leaf,
						   bool by_equality);
extern void locator_stay_in_leaf(Locator *locator);
extern int locator_next(Locator *locator);
extern void locator_end(Locator *locator);

#endif
