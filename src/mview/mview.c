/*
 * mview.c
 *		A materialized view's entry in our catalog.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/hint.h"
#include "base/keyed.h"
#include "base/names.h"
#include "base/site.h"
#include "base/triggers.h"
#include "mview/commit.h"
#include "mview/mview.h"

static const KeyedColumns mview_columns = {
	"mview_data_mview_key", {"id",		  "mview",		   "method",		"prebuilt",
							 "query",	  "link",		   "remote_query",	"search_path",
							 "time_zone", "query_columns", "table_columns", "key_index",
							 "position",  "reads_as",	   "last_refresh",	"date_style",
							 "row_count", "history",	   "on_commit",		"complete_seconds",
							 "has_parts", "updatable",	   "binding"}};

const char *const method_names[] = {"fast", "complete", "force", "never", NULL};
List *mviews_being_refreshed = NIL;

static Mview *
mview_from_row(CatalogRow row)
{
	Mview *mview = palloc(sizeof(Mview));

	*mview = (Mview){.id = DatumGetInt32(row[0].value),
					 .relid = DatumGetObjectId(row[1].value),
					 .method = parse_keyword(row_text(row, 2), method_names, "method"),
					 .prebuilt = DatumGetBool(row[3].value),
					 .on_commit = DatumGetBool(row[18].value),
					 .complete_seconds = DatumGetFloat8(row[19].value),
					 .has_parts = DatumGetBool(row[20].value),
					 .updatable = DatumGetBool(row[21].value),
					 .binding = row_text_list(row, 22),
					 .query = row_text(row, 4),
					 .link = row_text(row, 5),
					 .remote_query = row_text(row, 6),
					 .search_path = row_text(row, 7),
					 .time_zone = row_text(row, 8),
					 .query_columns = row_text_list(row, 9),
					 .table_columns = row_text_list(row, 10),
					 .key_index = row_text(row, 11),
					 .position = row[12].isnull ? NULL : DatumGetUUIDP(row[12].value),
					 .reads_as = row[13].isnull ? NULL : NameStr(*DatumGetName(row[13].value)),
					 .populated = !row[14].isnull,
					 .last_refresh = DatumGetInt64(row[14].value),
					 .date_style = row_text(row, 15),
					 .row_count = DatumGetInt64(row[16].value),
					 .restored = !row[17].isnull && DatumGetInt64(row[17].value) != site_history()};
	if (get_rel_name(mview->relid))
	{
		mview->owner = relation_owner(mview->relid);
		mview->label = relation_sql_name(mview->relid);
	}
	return mview;
}

/* NULL if the table is no view of ours. */
Mview *
mview_find(Oid relid)
{
	CatalogRow row = keyed_fetch(&mview_columns, &(Datum){ObjectIdGetDatum(relid)});

	return row ? mview_from_row(row) : NULL;
}

static void
report_not_a_view(Oid relid)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("%s is not a materialized view of repl", relation_sql_name(relid)),
			errhint("See repl.mviews for those that are."));
}

/* The caller must own it. */
Mview *
mview_lookup(Oid relid)
{
	Mview *mview = mview_find(relid);

	if (mview == NULL)
		report_not_a_view(relid);
	require_relation_owner(relid);
	return mview;
}

/* This keeps other refreshes and changes out, but neither readers nor vacuum. */
static LOCKTAG
refresh_lock(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relation("mview_data"), relid, 0);
	return tag;
}

static bool
take_refresh_lock(Oid relid, bool wait)
{
	LOCKTAG tag = refresh_lock(relid);

	return LockAcquire(&tag, ExclusiveLock, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

static void
release_refresh_locks(const List *relids)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		LOCKTAG tag = refresh_lock(lfirst_oid(cell));

		(void) LockRelease(&tag, ExclusiveLock, false);
	}
}

/* Takes all their tables' locks and refresh locks, or none.  Returns a view that is busy. */
static Oid
try_lock_all(const List *relids, bool wait_for_tables)
{
	List *tables = NIL;
	List *refreshes = NIL;
	ListCell *cell;

	foreach(cell, relids)
	{
		if (wait_for_tables)
			LockRelationOid(lfirst_oid(cell), RowExclusiveLock);
		else if (!ConditionalLockRelationOid(lfirst_oid(cell), RowExclusiveLock))
			break;
		tables = lappend_oid(tables, lfirst_oid(cell));
	}
	foreach(cell, tables)
	{
		if (!take_refresh_lock(lfirst_oid(cell), false))
			break;
		refreshes = lappend_oid(refreshes, lfirst_oid(cell));
	}
	if (list_length(refreshes) == list_length(relids))
		return InvalidOid;
	release_refresh_locks(refreshes);
	foreach(cell, tables)
		UnlockRelationOid(lfirst_oid(cell), RowExclusiveLock);
	return list_nth_oid(relids, list_length(refreshes));
}

/*
 * Locks views for refreshing, until we commit.  We hold no refresh lock while we wait for
 * anything, and nothing while we wait for one, since its holder may need that to commit.
 */
void
mviews_lock_together(const List *relids)
{
	Oid busy = try_lock_all(relids, true);

	while (OidIsValid(busy))
	{
		Oid awaited = busy;

		CHECK_FOR_INTERRUPTS();
		(void) take_refresh_lock(awaited, true);
		busy = try_lock_all(relids, false);
		release_refresh_locks(list_make1_oid(awaited));
		if (OidIsValid(busy))
			busy = try_lock_all(relids, true);
	}
	AcceptInvalidationMessages();
}

/*
 * Looks it up, so locked.  A snapshot from before the latest refresh gets a serialization failure.
 */
Mview *
mview_lock(Oid relid, LOCKMODE lockmode)
{
	char *name = relation_sql_name(relid);
	ErrorHint hint;
	Mview *latest;
	List *rows;

	require_relation_owner(relid);
	if (list_member_oid(mviews_being_refreshed, relid))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("materialized view %s is being refreshed by this statement", name),
				errhint("Do not refresh or change a view from its own triggers or query."));

	/* Before the table, on which the holder may yet need a stronger lock. */
	(void) take_refresh_lock(relid, true);
	AcceptInvalidationMessages();
	LockRelationOid(relid, lockmode);
	if (get_rel_name(relid) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("materialized view %s was dropped", name));

	/* Any commit may have refreshed an ON COMMIT view, so its rows are checked instead. */
	latest = mview_find(relid);
	if (latest == NULL)
		report_not_a_view(relid);
	if (!IsolationUsesXactSnapshot() || latest->on_commit)
		return latest;
	hint_begin(
		&hint, ERRCODE_T_R_SERIALIZATION_FAILURE,
		psprintf("Another transaction has refreshed or changed %s; run this one again.", name));
	rows = catalog_query_at(GetTransactionSnapshot(),
							"SELECT FROM repl.mview_data WHERE mview = $1 FOR UPDATE", "o", relid);
	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("materialized view %s is newer than this transaction's snapshot", name));
	hint_end(&hint);
	return latest;
}

/* The entries whose tables have been dropped. */
List *
mviews_without_table(void)
{
	List *mviews = NIL;
	ListCell *cell;

	foreach(
		cell,
		first_column_oids(catalog_query(
			"SELECT mview FROM repl.mview_data m WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = m.mview)",
			"")))
	{
		Mview *mview = mview_find(lfirst_oid(cell));

		if (mview)
			mviews = lappend(mviews, mview);
	}
	return mviews;
}

/* Gives the view its ID.  "part_of" is another's, or 0. */
void
mview_insert(Mview *mview, int32 part_of)
{
	CatalogRow row =
		catalog_row("INSERT INTO repl.mview_data (mview, method, prebuilt, part_of, updatable)"
					" VALUES ($1, $2, $3, nullif($4, 0), $5) RETURNING id",
					"otbib", mview->relid, method_names[mview->method], mview->prebuilt, part_of,
					mview->updatable);

	mview->id = DatumGetInt32(row[0].value);
}

void
mview_save(const Mview *mview)
{
	catalog_query(
		"UPDATE repl.mview_data SET method = $2, query = $3, link = $4, remote_query = $5,"
		" search_path = $6, time_zone = $7, query_columns = $8, table_columns = $9,"
		" key_index = $10, position = $11, reads_as = $12, date_style = $13, on_commit = $14,"
		" has_parts = $15, binding = nullif($16, '{}') WHERE id = $1",
		"ittttttTTtuttbbT", mview->id, method_names[mview->method], mview->query, mview->link,
		mview->remote_query, mview->search_path, mview->time_zone, mview->query_columns,
		mview->table_columns, mview->key_index, mview->position, mview->reads_as, mview->date_style,
		mview->on_commit, mview->has_parts, mview->binding);
	commit_view_changed(mview);
}

void
mview_delete(const Mview *mview)
{
	catalog_query("WITH history AS (DELETE FROM repl.refresh_data WHERE mview = $1)"
				  " DELETE FROM repl.mview_data WHERE id = $1",
				  "i", mview->id);
}

/* A copy of this database is another reader. */
char *
mview_reader_name(const Mview *mview)
{
	return psprintf("%s-%d", site_incarnation(), mview->id);
}

/* Other views neither cost the master's writers anything nor hold its log. */
bool
mview_follows_log(const Mview *mview)
{
	return mview->method == METHOD_FAST || mview->method == METHOD_FORCE;
}

/* Whether all of its table survives a crash. */
bool
mview_is_logged(const Mview *mview)
{
	ListCell *cell;

	foreach(cell, partition_tree(mview->relid, NoLock))
		if (get_rel_persistence(lfirst_oid(cell)) != RELPERSISTENCE_PERMANENT)
			return false;
	return true;
}

/* For all code of the user's: the query, index expressions, constraints, triggers. */
SavedIdentity
mview_assume_owner(const Mview *mview)
{
	SavedIdentity saved = identity_assume(mview->owner);

	settings_pin_saved(mview->search_path, mview->time_zone);
	setting_pin("datestyle", mview->date_style);
	if (!row_security)
		setting_pin("row_security", "on");
	settings_pin_text_formats();
	return saved;
}
