/*
 * identity.c
 *		Running as another role, with settings of our choosing.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/xml.h"

#include "base/compat.h"
#include "base/identity.h"

PG_FUNCTION_INFO_V1(repl_may_monitor);

/* Code run from here on can neither change role nor leave session state behind. */
SavedIdentity
identity_assume(Oid role)
{
	SavedIdentity saved;

	GetUserIdAndSecContext(&saved.role, &saved.security_context);
	SetUserIdAndSecContext(role, saved.security_context | SECURITY_RESTRICTED_OPERATION);
	saved.guc_level = NewGUCNestLevel();
	return saved;
}

void
identity_restore(SavedIdentity saved)
{
	AtEOXact_GUC(false, saved.guc_level);
	SetUserIdAndSecContext(saved.role, saved.security_context);
}

/* Holds until the innermost GUC nest level ends. */
void
setting_pin(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}

void
settings_pin_search_path(void)
{
	setting_pin("search_path", "pg_catalog, pg_temp");
}

/* Those of a definition.  Unless listed, the caller's temporary schema would come first. */
void
settings_pin_saved(const char *search_path, const char *time_zone)
{
	setting_pin("search_path", psprintf("%s%spg_temp", search_path, search_path[0] ? ", " : ""));
	setting_pin("timezone", time_zone);
}

/* Makes values' text forms exact, and readable under any settings.  The defaults mostly are. */
void
settings_pin_text_formats(void)
{
	if (DateStyle != USE_ISO_DATES)
		setting_pin("datestyle", "ISO");
	if (IntervalStyle != INTSTYLE_POSTGRES)
		setting_pin("intervalstyle", "postgres");
	if (extra_float_digits <= 0)
		setting_pin("extra_float_digits", "3");
	if (bytea_output != BYTEA_OUTPUT_HEX)
		setting_pin("bytea_output", "hex");
	if (!Array_nulls)
		setting_pin("array_nulls", "on");
	if (quote_all_identifiers)
		setting_pin("quote_all_identifiers", "off");
	if (xmlbinary != XMLBINARY_BASE64)
		setting_pin("xmlbinary", "base64");
}

/* A DateStyle that writes ISO dates and reads ambiguous ones as the session does; a literal. */
const char *
iso_date_style(void)
{
	return DateOrder == DATEORDER_DMY	? "ISO, DMY"
		   : DateOrder == DATEORDER_YMD ? "ISO, YMD"
										: "ISO, MDY";
}

Oid
relation_owner(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

/* Whether monitoring shows the current role an object with this owner. */
bool
may_monitor(Oid owner)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) || has_privs_of_role(GetUserId(), owner);
}

Datum
repl_may_monitor(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(may_monitor(PG_GETARG_OID(0)));
}

void
require_relation_owner(Oid relid)
{
	if (!has_privs_of_role(GetUserId(), relation_owner(relid)))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(relid)),
					   get_rel_name(relid));
}
