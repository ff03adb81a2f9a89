/*
 * definition.h
 *		A link is a foreign server of the wrapper "repl".
 */
#ifndef REPL_LINK_DEFINITION_H
#define REPL_LINK_DEFINITION_H

#include "fmgr.h"
#include "foreign/foreign.h"

extern bool server_is_link(Oid server);
extern ForeignServer *link_find(const char *name);
extern ForeignServer *link_lookup(const char *name);
extern List *link_credentials(Oid server, Oid role);
extern bool link_is_fixed_for(Oid server, Oid role);
extern char *link_name_argument(FunctionCallInfo fcinfo, const char *argument);

#endif
