/*
 * blueprint.h
 *		The statements that create tables and other objects at another master.
 *
 * A blueprint lists, for each object, its kind, its name and its statement.
 */
#ifndef REPL_MASTER_BLUEPRINT_H
#define REPL_MASTER_BLUEPRINT_H

#include "nodes/pg_list.h"

extern List *blueprint_before_rows(const List *relids);
extern List *blueprint_after_rows(const List *relids, int32 log);
extern List *blueprint_of_objects(int32 log, const char *kind, const char *name);
extern void blueprint_build(const List *blueprint);

#endif
