/*
 * sites.c
 *		The master's list of the sites that have views of it.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "base/keyed.h"
#include "base/names.h"
#include "base/result.h"
#include "log/edit.h"
#include "log/purge.h"
#include "log/version.h"
#include "mview/binding.h"
#include "mview/editable.h"

/* What a sync reads of the row versions, on average, to purge them. */
#define VERSION_PAGES_A_SYNC 8

PG_FUNCTION_INFO_V1(repl_drop_site);

/* Its writers keep row versions for its branches, if for no other master. */
static void
follow_versioned_member(const Member *member)
{
	Log queue;

	if (!member_has_branches(member) && log_by_id(member->log, &queue))
		CacheInvalidateRelcacheByRelid(log_signal_relation(&queue));
	else if (pg_prng_double(&pg_global_prng_state) *
				 segment_pages(catalog_relation("version_data"), false) <
			 VERSION_PAGES_A_SYNC)
		versions_purge(member->log);
}

/* "member", if given, takes the view's edits.  This waits for no other session of the same view. */
void
site_note_sync(const Request *request, const Member *member, const Reader *reader)
{
	static const KeyedColumns columns = {"branch_data_pkey",
										 {"site", "member", "template", "last_sync"}};

	if (!lock_name_in("branch_data", request->reader.name, ExclusiveLock, false))
		return;
	if (member && member->versioned)
		follow_versioned_member(member);
	if (reader->just_registered)
		catalog_query(
			"DELETE FROM repl.branch_data WHERE reader = (SELECT name FROM repl.reader_data WHERE id = $1) AND reader <> $2",
			"it", reader->predecessor, request->reader.name);
	keyed_store(
		&columns,
		(Datum[]){CStringGetTextDatum(request->reader.name), ObjectIdGetDatum(GetUserId())},
		(NullableDatum[]){
			{CStringGetTextDatum(request->reader.site)},
			{Int32GetDatum(member ? member->id : 0)},
			text_or_null(request->binding ? list_nth(request->binding, BINDING_TEMPLATE) : NULL),
			{TimestampTzGetDatum(GetCurrentTimestamp())}});
}

Datum
repl_drop_site(PG_FUNCTION_ARGS)
{
	char *site = parse_global_name(text_argument(fcinfo, 0, "site"), "site");
	List *readers;
	ListCell *cell;

	PreventCommandIfReadOnly("repl.drop_site()");
	foreach(
		cell,
		first_column_oids(catalog_query(
			"SELECT l.master FROM repl.reader_data r JOIN repl.reader_log_data n ON n.reader = r.id"
			" JOIN repl.log_data l ON l.id = n.log WHERE r.site = $1"
			" UNION SELECT m.tbl FROM repl.branch_data b JOIN repl.member_data m ON m.id = b.member"
			" WHERE b.site = $1 AND m.active",
			"t", site)))
		require_relation_owner(lfirst_oid(cell));
	readers = catalog_query(
		"WITH b AS (DELETE FROM repl.branch_data WHERE site = $1 RETURNING reader) TABLE b"
		" UNION SELECT name FROM repl.reader_data WHERE site = $1 AND NOT starts_with(name, repl.incarnation())",
		"t", site);
	if (readers == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("site \"%s\" has no view of this one", site), errhint("See repl.sites."));
	foreach(cell, readers)
		(void) reader_drop(row_text(lfirst(cell), 0));
	PG_RETURN_VOID();
}
