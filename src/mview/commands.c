/*
 * commands.c
 *		Creating, changing and dropping views.
 */
#include "postgres.h"

#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/hint.h"
#include "base/names.h"
#include "mview/commands.h"
#include "mview/commit.h"
#include "mview/definition.h"
#include "mview/fetch.h"
#include "mview/guard.h"
#include "mview/parts.h"
#include "mview/refresh.h"
#include "mview/scheduled.h"
#include "mview/table.h"
#include "mview/updatable.h"

PG_FUNCTION_INFO_V1(repl_create_mview);
PG_FUNCTION_INFO_V1(repl_alter_mview);
PG_FUNCTION_INFO_V1(repl_drop_mview);

typedef enum Build
{
	BUILD_IMMEDIATE,
	BUILD_DEFERRED,
	BUILD_PREBUILT
} Build;

static const char *const build_names[] = {"immediate", "deferred", "prebuilt", NULL};

enum
{
	CREATE_NAME,
	CREATE_QUERY,
	CREATE_METHOD,
	CREATE_ON_COMMIT,
	CREATE_BUILD,
	CREATE_SCHEDULE,
	CREATE_UPDATABLE,
	CREATE_REWRITE,
	CREATE_NEXT_DATE,
	CREATE_TABLESPACE,
	CREATE_STORAGE
};

enum
{
	ALTER_NAME,
	ALTER_METHOD,
	ALTER_ON_COMMIT,
	ALTER_SCHEDULE,
	ALTER_REWRITE,
	ALTER_QUERY,
	ALTER_CONSIDER_FRESH
};

void
refuse_unsupported(bool given, const char *argument)
{
	if (given)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("argument \"%s\" is not supported in this release", argument),
				errhint("Leave it out."));
}

static bool
flag_is_set(FunctionCallInfo fcinfo, int number)
{
	return !PG_ARGISNULL(number) && PG_GETARG_BOOL(number);
}

static bool
text_is_set(FunctionCallInfo fcinfo, int number)
{
	return !PG_ARGISNULL(number) && optional_text_argument(fcinfo, number)[0] != '\0';
}

/* For method fast, this creates missing logs or fails. */
Answer *
mview_prepare(Mview *mview)
{
	return mview_describe(mview, mview->method == METHOD_FAST && !mview->on_commit
									 ? WISH_PREPARATION
									 : WISH_DESCRIPTION);
}

static Oid
find_prebuilt_table(RangeVar *name)
{
	Oid relid = RangeVarGetRelidExtended(name, ShareRowExclusiveLock, 0,
										 RangeVarCallbackOwnsRelation, NULL);
	char kind = get_rel_relkind(relid);

	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		get_rel_namespace(relid) == get_namespace_oid(REPL_SCHEMA, false))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s cannot hold a materialized view", relation_sql_name(relid)),
				errhint("Name an ordinary or partitioned table."));
	refuse_children(relid);
	if (mview_find(relid))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("%s is a materialized view already", relation_sql_name(relid)),
				errhint("Change it with repl.alter_mview()."));
	if (triggers_ids_on(&member_triggers, relid) != NIL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s cannot hold a materialized view, since it is in a master group",
					   relation_sql_name(relid)),
				errhint("Take it out with repl.remove_table() first."));
	return relid;
}

/* Fails early, before the master is asked anything. */
void
mview_name(Mview *mview, RangeVar *name)
{
	Oid schema;

	if (mview->prebuilt)
		mview->relid = find_prebuilt_table(name);
	schema = mview->prebuilt ? get_rel_namespace(mview->relid)
							 : RangeVarGetAndCheckCreationNamespace(name, NoLock, NULL);
	mview->owner = mview->prebuilt ? relation_owner(mview->relid) : GetUserId();
	mview->label = quote_qualified_identifier(get_namespace_name(schema), name->relname);
	if (isAnyTempNamespace(schema))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("materialized view \"%s\" cannot be temporary", name->relname),
				errhint("Put it in another schema."));
	if (!mview->prebuilt && OidIsValid(get_relname_relid(name->relname, schema)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("relation %s already exists", mview->label),
				errhint("Choose another name, or make the table a view with build => 'prebuilt'."));
}

static void
store_query(Mview *mview, const Answer *description)
{
	mview->table_columns = mview->query_columns;
	if (mview->prebuilt)
		(void) table_mismatched_columns(mview, description->layout);
	definition_store(mview);
	mview_save(mview);

	/* This fails if the view now depends on itself. */
	(void) mviews_in_dependency_order(list_make1_oid(mview->relid), true);
}

/* Makes all of a new view but its rows, index and schedule. */
void
mview_establish(Mview *mview, RangeVar *name, const Answer *description, const char *tablespace,
				const char *storage)
{
	List *columns = mview_column_definitions(mview, description);

	mview->query_columns = layout_names(description->layout);
	if (!mview->prebuilt)
		mview->relid = table_create(name, columns, tablespace, storage,
									description->key.count > 0 || description->slice_is_one_row);
	mview_insert(mview, 0);
	store_query(mview, description);
	triggers_install(&guard_triggers, mview->id, mview->relid);
	if (mview->updatable)
		updatable_enroll(mview, description);
}

Datum
repl_create_mview(PG_FUNCTION_ARGS)
{
	RangeVar *name = parse_relation_name(text_argument(fcinfo, CREATE_NAME, "name"));
	Build build = parse_keyword(text_argument(fcinfo, CREATE_BUILD, "build"), build_names, "build");
	Mview mview = {.method = parse_keyword(text_argument(fcinfo, CREATE_METHOD, "method"),
										   method_names, "method"),
				   .prebuilt = build == BUILD_PREBUILT,
				   .on_commit = flag_is_set(fcinfo, CREATE_ON_COMMIT),
				   .updatable = flag_is_set(fcinfo, CREATE_UPDATABLE)};
	Answer *description;

	PreventCommandIfReadOnly("repl.create_mview()");
	refuse_unsupported(flag_is_set(fcinfo, CREATE_REWRITE), "rewrite");
	if (mview.prebuilt &&
		(text_is_set(fcinfo, CREATE_TABLESPACE) || text_is_set(fcinfo, CREATE_STORAGE)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a prebuilt table keeps its tablespace and storage parameters"),
				errhint("Change them with ALTER TABLE."));

	mview_name(&mview, name);
	definition_set(&mview, text_argument(fcinfo, CREATE_QUERY, "query"));
	commit_view_check(&mview, optional_text_argument(fcinfo, CREATE_SCHEDULE));
	updatable_check(&mview);
	description = mview_prepare(&mview);
	mview_establish(&mview, name, description, optional_text_argument(fcinfo, CREATE_TABLESPACE),
					optional_text_argument(fcinfo, CREATE_STORAGE));
	mview_set_schedule(
		&mview, optional_text_argument(fcinfo, CREATE_SCHEDULE),
		PG_ARGISNULL(CREATE_NEXT_DATE) ? NULL : &(TimestampTz){PG_GETARG_INT64(CREATE_NEXT_DATE)});
	if (mview.on_commit)
		commit_view_subscribe(&mview, true);
	if (build == BUILD_IMMEDIATE)
		refresh_new_views(list_make1(&mview));
	else if (build == BUILD_DEFERRED || mview.updatable)
	{
		index_ensure(&mview, description);
		mview_save(&mview);
	}
	PG_RETURN_OID(mview.relid);
}

/* The query is read with the privileges of the view's owner, who need not be the caller. */
static void
replace_query(Mview *mview, const char *query)
{
	SavedIdentity saved = identity_assume(mview->owner);
	Mview before = *mview;
	List *old_columns = mview->table_columns;
	const EditForm *old_form = mview->updatable ? edit_form(updatable_member(mview)) : NULL;
	Answer *description;
	List *columns;

	definition_set(mview, query);
	commit_view_check(mview, NULL);
	updatable_check(mview);
	if (!before.link != !mview->link || (before.link && strcmp(before.link, mview->link) != 0))
	{
		if (mview->updatable)
			updatable_move(&before, mview);
		mview_leave_for_good(&before);
		mview->reads_as = NULL;
	}
	mview->position = NULL;
	/* Before we lock a table there, to create its log. */
	updatables_push(list_make1(mview));
	description = mview_prepare(mview);
	columns = mview_column_definitions(mview, description);
	mview->table_columns = mview->query_columns = layout_names(description->layout);
	index_drop_if_stale(mview, description);
	if (!mview->prebuilt)
		table_reshape(mview, old_columns, columns);
	store_query(mview, description);
	if (old_form)
		updatable_change_columns(mview, old_form, description);
	identity_restore(saved);
}

static char *
schedule_after(FunctionCallInfo fcinfo, const Mview *mview)
{
	CatalogRow row = catalog_row(
		"SELECT j.schedule FROM repl.mview_data m JOIN repl.job_data j USING (job) WHERE m.id = $1",
		"i", mview->id);

	return !PG_ARGISNULL(ALTER_SCHEDULE) ? optional_text_argument(fcinfo, ALTER_SCHEDULE)
		   : row						 ? row_text(row, 0)
										 : NULL;
}

/* Returns whether the view needs a new position for it. */
static bool
switch_on_commit(Mview *mview, bool was_on_commit, bool has_new_query)
{
	if (was_on_commit != mview->on_commit)
	{
		mview_leave_master(mview);
		mview_save(mview);
	}
	if (mview->on_commit && (has_new_query || !was_on_commit))
		commit_view_subscribe(mview, true);
	else if (was_on_commit && !mview->on_commit)
		commit_view_unsubscribe(mview);
	return was_on_commit != mview->on_commit && mview->populated && mview_follows_log(mview);
}

Datum
repl_alter_mview(PG_FUNCTION_ARGS)
{
	char *method = optional_text_argument(fcinfo, ALTER_METHOD);
	char *query = optional_text_argument(fcinfo, ALTER_QUERY);
	Mview *mview;
	bool followed;
	bool was_on_commit;

	PreventCommandIfReadOnly("repl.alter_mview()");
	refuse_unsupported(flag_is_set(fcinfo, ALTER_REWRITE), "rewrite");
	refuse_unsupported(flag_is_set(fcinfo, ALTER_CONSIDER_FRESH), "consider_fresh");

	mview = mview_lookup(linitial_oid(relations_named(fcinfo, 0, "name", false)));
	commit_view_lock_masters(mview);
	mview = mview_lock(mview->relid, query ? AccessExclusiveLock : RowExclusiveLock);
	was_on_commit = mview->on_commit;
	followed = mview->position != NULL;
	if (method)
		mview->method = parse_keyword(method, method_names, "method");
	if (!PG_ARGISNULL(ALTER_ON_COMMIT))
		mview->on_commit = PG_GETARG_BOOL(ALTER_ON_COMMIT);
	commit_view_check(mview, schedule_after(fcinfo, mview));
	if (method && mview->method == METHOD_FAST && query == NULL)
		updatables_push(list_make1(mview));
	else if (query == NULL)
		updatable_check(mview);
	if (!mview_follows_log(mview))
		mview_leave_master(mview);
	if (query)
		replace_query(mview, query);
	else if (method && mview->method == METHOD_FAST)
		(void) mview_prepare(mview);
	if (!mview->has_parts || !mview_follows_log(mview))
		parts_drop(mview);
	mview_save(mview);
	if (!PG_ARGISNULL(ALTER_SCHEDULE))
		mview_set_schedule(mview, optional_text_argument(fcinfo, ALTER_SCHEDULE), NULL);

	/* Without a position, a view that must be fast could not be refreshed. */
	if (switch_on_commit(mview, was_on_commit, query != NULL) || query ||
		(method && mview->method == METHOD_FAST && mview->populated && !followed))
		refresh_completely(mview);
	PG_RETURN_VOID();
}

/* Removes all of a view but its table and triggers. */
void
mview_forget(Mview *mview)
{
	if (mview->updatable)
	{
		updatable_deliver_last(mview);
		updatable_forget(mview);
	}
	mview_leave_for_good(mview);
	commit_view_unsubscribe(mview);
	mview_set_schedule(mview, NULL, NULL);
	mview_delete(mview);
	definition_drop(mview);
	if (mview->has_parts)
		parts_drop(mview);
}

void
mview_drop(Oid relid, bool preserve_table, bool cascade)
{
	Mview *mview = mview_lock(relid, AccessExclusiveLock);

	mview_forget(mview);
	if (preserve_table || mview->prebuilt)
	{
		triggers_remove(&guard_triggers, mview->id, relid);
		index_drop_row_hash(mview);
	}
	else
	{
		ErrorHint hint;

		hint_begin(
			&hint, ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
			"Drop those first, or use DROP TABLE ... CASCADE. A view repl.query_N is the stored_query of a materialized view in repl.mviews.");
		run_command("DROP TABLE %s %s", mview->label, cascade ? "CASCADE" : "");
		hint_end(&hint);
	}
}

Datum
repl_drop_mview(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("repl.drop_mview()");
	mview_drop(linitial_oid(relations_named(fcinfo, 0, "name", false)),
			   DatumGetBool(required_argument(fcinfo, 1, "preserve_table")), false);
	PG_RETURN_VOID();
}
