/*
 * names.h
 *		Names, lists and keywords as users give them in arguments.
 */
#ifndef REPL_NAMES_H
#define REPL_NAMES_H

#include "fmgr.h"
#include "nodes/primnodes.h"

extern char *optional_text_argument(FunctionCallInfo fcinfo, int number);
extern char *text_argument(FunctionCallInfo fcinfo, int number, const char *name);
extern Datum required_argument(FunctionCallInfo fcinfo, int number, const char *name);

extern char *parse_global_name(const char *text, const char *what);
extern List *split_list(const char *text);
extern RangeVar *parse_relation_name(const char *text);
extern List *relations_named(FunctionCallInfo fcinfo, int number, const char *argument, bool list);
extern int find_keyword(const char *text, const char *const *keywords);
extern int parse_keyword(const char *text, const char *const *keywords, const char *what);

extern char *relation_sql_name(Oid relid);
extern char *quote_identifier_list(const List *names);
extern int string_position(const List *strings, const char *string);

#endif
