/*
 * definition.h
 *		A view's query: reading it, storing it and getting it back.
 */
#ifndef REPL_MVIEW_DEFINITION_H
#define REPL_MVIEW_DEFINITION_H

#include "mview/mview.h"

extern void definition_set(Mview *mview, const char *written);
extern void definition_set_remote(Mview *mview, const char *link, const char *sql, List *binding);
extern void definition_store(Mview *mview);
extern Oid definition_stored_query(const Mview *mview);
extern void definition_drop(const Mview *mview);
extern bool definition_is_lost(const Mview *mview);
extern Query *definition_local_query(const Mview *mview);
extern char *definition_remote_query(const Mview *mview);
extern List *definition_relations_read(const Mview *mview);
extern List *definition_mviews_read(const Mview *mview);
extern Query *analyze_query(const char *sql, const List *binding, const List *more);

#endif
