/*
 * call.c
 *		repl.defer_call().
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/varlena.h"

#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "change/codec.h"
#include "defer/call.h"
#include "defer/feed.h"
#include "log/buffer.h"

#define FIRST_ARGUMENT 2

PG_FUNCTION_INFO_V1(repl_defer_call);

/* Those that decide what literals mean.  Only DDL has the last. */
static const char *const call_settings[] = {"timezone", "datestyle", "intervalstyle",
											"standard_conforming_strings", "search_path"};

/* Without "$user", which another site's link user would take for its own. */
char *
effective_search_path(void)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, fetch_search_path(false))
		if (!isAnyTempNamespace(lfirst_oid(cell)))
			names = lappend(names, get_namespace_name(lfirst_oid(cell)));
	return quote_identifier_list(names);
}

static List *
present_settings(bool with_search_path)
{
	List *values = NIL;

	for (int i = 0; i < (int) lengthof(call_settings) - 1; i++)
		values = lappend(values, pstrdup(GetConfigOption(call_settings[i], false, false)));
	return with_search_path ? lappend(values, effective_search_path()) : values;
}

void
call_pin_settings(const Heading *heading)
{
	for (int i = 0; i < Min(list_length(heading->settings), (int) lengthof(call_settings)); i++)
		if (strcmp(GetConfigOption(call_settings[i], false, false),
				   list_nth(heading->settings, i)) != 0)
			setting_pin(call_settings[i], list_nth(heading->settings, i));
}

/* "heading" lacks its layout, caller and settings. */
void
enqueue_call(const Log *queue, Heading heading, const CallArguments *arguments)
{
	StringInfoData body;

	heading.caller = GetUserNameFromId(GetUserId(), false);
	heading.settings = present_settings(heading.kind == RECORD_DDL);
	heading.layout = layout_create(arguments->count, GetDatabaseEncoding());
	initStringInfo(&body);
	for (int i = 0; i < arguments->count; i++)
	{
		Oid type = arguments->types[i];
		Codec codec;

		if (get_typtype(type) == TYPTYPE_PSEUDO && type != UNKNOWNOID)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot defer a call with an argument of type %s", format_type_be(type)),
					errhint("Cast argument %d to a named type.", i + 1));
		layout_add(heading.layout, psprintf("$%d", i + 1), 0, type, -1);
		codec_init(&codec, type, -1, heading.layout->columns[i].binary, GetDatabaseEncoding());
		codec_encode(&codec, &body, arguments->values[i], arguments->nulls[i]);
	}
	buffer_enqueue(queue, &heading, buffer_stamp_after_all(), bytes_written(&body));
}

static char *
function_argument(FunctionCallInfo fcinfo)
{
	char *text = text_argument(fcinfo, 1, "function");
	List *parts;

	if (!SplitIdentifierString(pstrdup(text), '.', &parts) || parts == NIL ||
		(strchr(text, '(') && !strchr(text, '"')) || list_length(parts) > 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid function name \"%s\"", text),
				errhint("Write it as in SQL, with or without its schema, and no parentheses."));
	return quote_qualified_identifier(list_length(parts) == 2 ? linitial(parts) : NULL,
									  llast(parts));
}

Datum
repl_defer_call(PG_FUNCTION_ARGS)
{
	Heading heading = {.kind = RECORD_CALL, .object = function_argument(fcinfo)};
	CallArguments arguments = {0};
	List *destinations = NIL;
	ListCell *cell;

	PreventCommandIfReadOnly("repl.defer_call()");
	if (PG_NARGS() > FIRST_ARGUMENT)
		arguments.count = extract_variadic_args(fcinfo, FIRST_ARGUMENT, false, &arguments.values,
												&arguments.types, &arguments.nulls);
	arguments.count = Max(arguments.count, 0);
	if (arguments.count > FUNC_MAX_ARGS)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_ARGUMENTS),
				errmsg("cannot defer a call with more than %d arguments", FUNC_MAX_ARGS),
				errhint("Pass an array without VARIADIC."));
	foreach(cell, split_list(text_argument(fcinfo, 0, "destinations")))
	{
		char *name = parse_global_name(lfirst(cell), "link");
		Log queue;

		if (string_position(destinations, name) >= 0)
			continue;
		destinations = lappend(destinations, name);
		destination_check_access(name);
		queue = call_queue(name);
		enqueue_call(&queue, heading, &arguments);
	}
	PG_RETURN_VOID();
}
