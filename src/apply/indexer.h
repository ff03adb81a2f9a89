/*
 * indexer.h
 *		Makes the index entries for one leaf's new rows.
 */
#ifndef REPL_APPLY_INDEXER_H
#define REPL_APPLY_INDEXER_H

#include "nodes/execnodes.h"

#include "apply/checks.h"

typedef enum IndexedRow
{
	ROW_INSERTED,
	ROW_UPDATED,
	ROW_UPDATED_IN_PAGE /* only summarizing indexes need an entry */
} IndexedRow;

typedef struct Indexer Indexer;

/*
 * "key" has the columns that updates leave as they are.  With "kilobytes" above 0
 * entries may be held back, so nobody may search for new rows until indexer_end.
 */
extern Indexer *indexer_begin(ResultRelInfo *leaf, EState *estate, Checks *checks,
							  const Bitmapset *key, int kilobytes);
extern void indexer_add(Indexer *indexer, TupleTableSlot *row, IndexedRow how);
extern void indexer_end(Indexer *indexer);

#endif
