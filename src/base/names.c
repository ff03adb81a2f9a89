/*
 * names.c
 *		Names, lists and keywords as users give them in arguments.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "base/compat.h"
#include "base/names.h"

char *
optional_text_argument(FunctionCallInfo fcinfo, int number)
{
	return PG_ARGISNULL(number) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(number));
}

Datum
required_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	if (PG_ARGISNULL(number))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null", name));
	return PG_GETARG_DATUM(number);
}

char *
text_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	return TextDatumGetCString(required_argument(fcinfo, number, name));
}

/* The name of a link or site: identifiers joined by dots. */
char *
parse_global_name(const char *text, const char *what)
{
	StringInfoData name;
	List *parts;
	ListCell *cell;

	initStringInfo(&name);
	if (SplitIdentifierString(pstrdup(text), '.', &parts))
		foreach(cell, parts)
			appendStringInfo(&name, "%s%s", foreach_current_index(cell) > 0 ? "." : "",
							 (char *) lfirst(cell));
	else
		resetStringInfo(&name);
	if (name.len == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid %s name", what),
				errhint("Write it as an SQL identifier, in double quotes if it holds blanks."));
	if (name.len >= NAMEDATALEN)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("%s name is longer than %d bytes", what, NAMEDATALEN - 1));
	return name.data;
}

/* "argument" is what the name is a part of. */
static RangeVar *
parse_name_within(const char *text, const char *argument)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(text), '.', &parts) || parts == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid name \"%s\"", argument),
				errhint("Write it as in SQL, in double quotes if it holds blanks, and separate "
						"the names of a list by commas."));
	return makeRangeVarFromNameList(stringToQualifiedNameList(text, NULL));
}

RangeVar *
parse_relation_name(const char *text)
{
	return parse_name_within(text, text);
}

/* The comma-separated parts of a list of names, still quoted. */
List *
split_list(const char *text)
{
	List *parts = NIL;
	const char *start = text;
	bool quoted = false;

	for (const char *at = text;; at++)
	{
		if (*at == '"')
			quoted = !quoted;
		if (*at == '\0' || (*at == ',' && !quoted))
		{
			parts = lappend(parts, pnstrdup(start, at - start));
			start = at + 1;
		}
		if (*at == '\0')
			return parts;
	}
}

/* The OIDs that an argument gives: as a regclass, a name, or a list of names. */
List *
relations_named(FunctionCallInfo fcinfo, int number, const char *argument, bool list)
{
	List *relids = NIL;
	ListCell *cell;
	char *text;

	if (get_fn_expr_argtype(fcinfo->flinfo, number) == REGCLASSOID)
		return list_make1_oid(DatumGetObjectId(required_argument(fcinfo, number, argument)));
	text = text_argument(fcinfo, number, argument);
	foreach(cell, list ? split_list(text) : list_make1(text))
		relids = lappend_oid(
			relids, RangeVarGetRelid(parse_name_within(lfirst(cell), text), NoLock, false));
	return relids;
}

/* Index in the NULL-terminated "keywords", whatever the case and blanks; or -1. */
int
find_keyword(const char *text, const char *const *keywords)
{
	size_t length;

	while (scanner_isspace(*text))
		text++;
	length = strlen(text);
	while (length > 0 && scanner_isspace(text[length - 1]))
		length--;
	for (int i = 0; keywords[i]; i++)
		if (strlen(keywords[i]) == length && pg_strncasecmp(text, keywords[i], length) == 0)
			return i;
	return -1;
}

int
parse_keyword(const char *text, const char *const *keywords, const char *what)
{
	int found = find_keyword(text, keywords);
	StringInfoData choices;

	if (found >= 0)
		return found;
	initStringInfo(&choices);
	for (int i = 0; keywords[i]; i++)
		appendStringInfo(&choices, "%s%s", i > 0 ? ", " : "", keywords[i]);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unrecognized %s \"%s\"", what, text), errhint("Use one of: %s.", choices.data));
}

/* Qualified and quoted. */
char *
relation_sql_name(Oid relid)
{
	char *name = get_rel_name(relid);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), name);
}

char *
quote_identifier_list(const List *names)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach(cell, names)
		appendStringInfo(&sql, "%s%s", sql.len > 0 ? ", " : "", quote_identifier(lfirst(cell)));
	return sql.data;
}

/* Index of "string" in a list of char *, or -1. */
int
string_position(const List *strings, const char *string)
{
	ListCell *cell;

	foreach(cell, strings)
		if (strcmp(lfirst(cell), string) == 0)
			return foreach_current_index(cell);
	return -1;
}
