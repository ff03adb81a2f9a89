/*
 * binding.h
 *		The values that a template has given to the parameters of a view's query.
 *
 * A binding is a list of strings: the template's name, the search path of its queries, and for
 * each of $1, $2, ... either "=" and the value's text or, for NULL, nothing.
 */
#ifndef REPL_MVIEW_BINDING_H
#define REPL_MVIEW_BINDING_H

#include "nodes/parsenodes.h"

enum
{
	BINDING_TEMPLATE,
	BINDING_SEARCH_PATH,
	BINDING_VALUES
};

static inline int
binding_count(const List *binding)
{
	return Max(list_length(binding) - BINDING_VALUES, 0);
}

/* "binding" may be NIL.  "more" has a Const for each parameter past its own. */
extern Query *analyze_bound(RawStmt *statement, const char *sql, const List *binding,
							const List *more);

#endif
