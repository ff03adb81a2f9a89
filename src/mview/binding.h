/*
 * binding.h
 *		The values that a template has given to the parameters of a view's query.
 *
 * A binding is a list of strings: the template's name, the search path of its queries, all its
 * parameters as JSON, and for each of $1, $2, ... either "=" and the value's text or, for NULL,
 * nothing.
 */
#ifndef REPL_MVIEW_BINDING_H
#define REPL_MVIEW_BINDING_H

#include "nodes/parsenodes.h"

enum
{
	BINDING_TEMPLATE,
	BINDING_SEARCH_PATH,
	BINDING_PARAMS,
	BINDING_VALUES
};

/* A query whose :names have become $1, $2, ... */
typedef struct NumberedQuery
{
	char *sql;
	List *parameters; /* their names */
} NumberedQuery;

static inline int
binding_count(const List *binding)
{
	return Max(list_length(binding) - BINDING_VALUES, 0);
}

extern NumberedQuery number_parameters(const char *written);
extern List *binding_create(const char *template, const char *search_path, const char *params,
							const List *names);
extern List *binding_for(const List *binding, const NumberedQuery *query);

/* "binding" may be NIL.  "more" has a Const for each parameter past its own. */
extern Query *analyze_bound(RawStmt *statement, const char *sql, const List *binding,
							const List *more);

#endif
