/*
 * diff.h
 *		How a target differs from a stream of the rows that it should hold.
 */
#ifndef REPL_APPLY_DIFF_H
#define REPL_APPLY_DIFF_H

#include "apply/target.h"

typedef struct Diff Diff;

/*
 * "here", at "address", is NULL for a missing row and "there" for an extra one.
 * Both are given for rows with the same key.
 */
typedef void (*DifferenceVisitor)(const RowAddress *address, const Field *here, const Field *there,
								  void *argument);

extern Diff *diff_begin(Target *target, int kilobytes);
extern void diff_limit_to_slices(Diff *diff, const RowKey *slice);
extern void diff_add_slice(Diff *diff, const Field *image);
extern void diff_add(Diff *diff, ByteReader image);
extern int64 diff_end(Diff *diff, DifferenceVisitor visit, void *argument);

#endif
