/*
 * stash.h
 *		The pieces of a large transaction, in a temporary file until ours ends.
 */
#ifndef REPL_DEFER_STASH_H
#define REPL_DEFER_STASH_H

#include "defer/applier.h"

typedef struct Stash Stash;

extern Stash *stash_present(void);
extern Stash *stash_add(ByteReader stream);
extern void stash_read(void *source, PieceVisitor visit, void *argument);
extern void stash_apply_forced(void);
extern void stash_drop(void);

#endif
