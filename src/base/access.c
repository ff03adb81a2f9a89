/*
 * access.c
 *		Access levels, which are plain grants on the routines in repl.access_levels.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/catalog.h"
#include "base/names.h"

PG_FUNCTION_INFO_V1(repl_grant_access);
PG_FUNCTION_INFO_V1(repl_revoke_access);

typedef enum AccessLevel
{
	ACCESS_PEER,
	ACCESS_USER,
	ACCESS_ADMIN
} AccessLevel;

static const char *const level_names[] = {"peer", "user", "admin", NULL};

static const char *
role_argument(FunctionCallInfo fcinfo)
{
	Oid role = DatumGetObjectId(required_argument(fcinfo, 0, "role"));

	if (GetUserNameFromId(role, true) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("role with OID %u does not exist", role),
				errhint("Give the name of a role."));
	return quote_identifier(GetUserNameFromId(role, false));
}

/* The routines of this level and of those that it includes. */
static char *
routines_of(AccessLevel level)
{
	List *levels = NIL;

	for (int i = 0; i <= (int) level; i++)
		levels = lappend(levels, unconstify(char *, level_names[i]));
	return row_text(catalog_row("SELECT string_agg(routine, ', ') FROM repl.access_levels"
								" WHERE level = ANY ($1)",
								"T", levels),
					0);
}

static void
revoke_access(const char *role)
{
	catalog_command("REVOKE EXECUTE ON ROUTINE %s FROM %s", routines_of(ACCESS_ADMIN), role);
	catalog_command("REVOKE USAGE ON FOREIGN DATA WRAPPER repl FROM %s", role);
}

Datum
repl_grant_access(PG_FUNCTION_ARGS)
{
	const char *role = role_argument(fcinfo);
	AccessLevel level =
		parse_keyword(text_argument(fcinfo, 1, "level"), level_names, "access level");

	revoke_access(role);
	catalog_command("GRANT EXECUTE ON ROUTINE %s TO %s", routines_of(level), role);
	if (level >= ACCESS_USER)
		catalog_command("GRANT USAGE ON FOREIGN DATA WRAPPER repl TO %s", role);
	PG_RETURN_VOID();
}

Datum
repl_revoke_access(PG_FUNCTION_ARGS)
{
	revoke_access(role_argument(fcinfo));
	PG_RETURN_VOID();
}
