/*
 * site.c
 *		Who this database is.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "commands/dbcommands.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/names.h"
#include "base/site.h"

#define MAX_DATABASE_PREFIX 40

PG_FUNCTION_INFO_V1(repl_site_name);
PG_FUNCTION_INFO_V1(repl_set_site_name);

/* Two log rows' transaction IDs are comparable if this is the same for both. */
int64
site_history(void)
{
	static Oid cached_relid;
	static int64 cached_history;
	Oid relid = catalog_relation("history_data");
	Relation rel;
	TableScanDesc scan;
	TupleTableSlot *slot;
	bool isnull;

	if (relid == cached_relid)
		return cached_history;

	rel = table_open(relid, AccessShareLock);
	slot = table_slot_create(rel, NULL);
	scan = table_beginscan(rel, SnapshotSelf, 0, NULL);
	if (!table_scan_getnextslot(scan, ForwardScanDirection, slot))
		elog(ERROR, "repl.history_data is empty");
	cached_history = DatumGetInt64(slot_getattr(slot, 1, &isnull));
	cached_relid = relid;
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	table_close(rel, AccessShareLock);
	return cached_history;
}

/*
 * Differs in a restored dump and in a template copy, which may run beside the
 * original.  Promotion and pg_upgrade keep it.
 */
char *
site_incarnation(void)
{
	uint64 id = hash_bytes_uint32_extended(MyDatabaseId, site_history());

	return psprintf("%012llx", (unsigned long long) (id >> 16));
}

char *
site_name(void)
{
	CatalogRow named = catalog_row("SELECT name FROM repl.site_data", "");
	char *prefix;

	if (named)
		return row_text(named, 0);

	/* The default needs no quotes. */
	prefix = pnstrdup(get_database_name(MyDatabaseId), MAX_DATABASE_PREFIX);
	for (char *at = prefix; *at; at++)
	{
		*at = (char) pg_ascii_tolower(*at);
		if (!(*at >= 'a' && *at <= 'z') && !(*at >= '0' && *at <= '9' && at > prefix))
			*at = '_';
	}
	return psprintf("%s_%s", prefix, site_incarnation());
}

Datum
repl_site_name(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(site_name()));
}

Datum
repl_set_site_name(PG_FUNCTION_ARGS)
{
	char *name = parse_global_name(text_argument(fcinfo, 0, "name"), "site");
	CatalogRow group =
		catalog_row("SELECT g.name FROM repl.master_group_data g JOIN repl.master_data USING (log)"
					" GROUP BY 1 HAVING count(*) > 1",
					"");

	if (group && strcmp(name, site_name()) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot rename a site that other masters of group \"%s\" know",
					   row_text(group, 0)),
				errhint("Remove it from the group first."));
	catalog_query(
		"WITH m AS (UPDATE repl.master_data SET site = $1 WHERE site = $2),"
		" g AS (UPDATE repl.master_group_data SET definition_site = $1 WHERE definition_site = $2)"
		" INSERT INTO repl.site_data (name) VALUES ($1)"
		" ON CONFLICT (single) DO UPDATE SET name = $1",
		"tt", name, site_name());
	PG_RETURN_VOID();
}
