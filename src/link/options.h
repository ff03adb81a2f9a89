/*
 * options.h
 *		The options of a link's foreign server and user mappings.
 */
#ifndef REPL_LINK_OPTIONS_H
#define REPL_LINK_OPTIONS_H

#include "nodes/pg_list.h"

#define PASSWORD_REQUIRED_OPTION "password_required"

extern bool option_is_credential(const char *keyword);
extern const char *option_value(const List *options, const char *keyword);
extern List *option_append(List *options, const char *keyword, const char *value);
extern void check_link_options(const List *options, Oid catalog);
extern void hide_statement_in_errors(ErrorContextCallback *callback);

#endif
