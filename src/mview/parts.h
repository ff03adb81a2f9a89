/*
 * parts.h
 *		Views whose query reads synonyms.
 */
#ifndef REPL_MVIEW_PARTS_H
#define REPL_MVIEW_PARTS_H

#include "mview/mview.h"
#include "mview/protocol.h"

extern void place_remote_tables(Mview *mview);
extern Answer *parts_describe(Mview *mview, Wish wish);
extern List *parts_of(const Mview *mview);
extern List *parts_prepare(const Mview *mview);
extern Query *query_over_parts(const Mview *mview, const List *parts);
extern void parts_drop(const Mview *mview);

#endif
