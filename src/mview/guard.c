/*
 * guard.c
 *		Refusing writes to a view that are not recorded for its master, and following DDL on it.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/ddl.h"
#include "base/names.h"
#include "link/definition.h"
#include "log/buffer.h"
#include "log/definition.h"
#include "log/edit.h"
#include "mview/commands.h"
#include "mview/commit.h"
#include "mview/guard.h"
#include "mview/updatable.h"

#define ALL_WRITES "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE"

PG_FUNCTION_INFO_V1(repl_refuse_write);

/* The row trigger is for writes that come through a parent table, or from a subscription. */
const TriggerFamily guard_triggers = {.prefix = "repl_mview_",
									  .function = "refuse_write",
									  .row_timing = "BEFORE",
									  .root_statement = ALL_WRITES,
									  .partition_statement = ALL_WRITES};

static int32 being_truncated = 0;

void
guard_run_truncate(int32 mview, const char *sql)
{
	being_truncated = mview;
	PG_TRY();
	{
		run_command("%s", sql);
	}
	PG_FINALLY();
	{
		being_truncated = 0;
	}
	PG_END_TRY();
}

/*
 * A parallel pg_restore may create the parent's triggers before it has loaded the
 * partitions, but creates a partition's own only afterwards.  A view that lacks a
 * trigger refreshes completely in any case.
 */
static bool
is_being_restored(FunctionCallInfo fcinfo, int32 id)
{
	Relation rel = ((TriggerData *) fcinfo->context)->tg_relation;
	Oid root = RelationGetRelid(rel);
	ListCell *cell;

	/* The answer holds for the statement, which can only go on if it is yes. */
	if (fcinfo->flinfo->fn_extra)
		return true;
	foreach(cell, rel->rd_rel->relispartition ? get_partition_ancestors(root) : NIL)
		if (list_member_int(triggers_ids_on(&guard_triggers, lfirst_oid(cell)), id))
			root = lfirst_oid(cell);
	if (get_rel_relkind(root) == RELKIND_PARTITIONED_TABLE &&
		!triggers_intact(&guard_triggers, id, root))
		fcinfo->flinfo->fn_extra = fcinfo->flinfo;
	return fcinfo->flinfo->fn_extra != NULL;
}

/* The server makes it a deletion and an insertion, having fired us for the update first. */
static void
refuse_lossy_move(const TriggerData *trigger)
{
	static ItemPointerData updated;
	static Oid updated_in;
	static CommandId command;
	static uint64 transaction;
	Oid relid = RelationGetRelid(trigger->tg_relation);
	ListCell *cell;

	if (TRIGGER_FIRED_BY_DELETE(trigger->tg_event) && updated_in == relid &&
		transaction == buffer_generation && command == GetActiveSnapshot()->curcid &&
		ItemPointerEquals(&updated, &trigger->tg_trigslot->tts_tid))
		foreach(cell, triggers_ids_on(&member_triggers, relid))
		{
			const Member *member = member_by_id(lfirst_int(cell));

			if (member && member->view && edit_form(member)->has_more)
				ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot move a row of materialized view %s to another partition",
							   relation_sql_name(member->relid)),
						errdetail("It would lose the columns that only its master has."),
						errhint("Change its key at the master, or delete it and insert another."));
		}
	if (!TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		return;
	updated = trigger->tg_trigslot->tts_tid;
	updated_in = relid;
	command = GetActiveSnapshot()->curcid;
	transaction = buffer_generation;
}

static Datum
allow_edit(const TriggerData *trigger)
{
	if (TRIGGER_FIRED_FOR_ROW(trigger->tg_event) && trigger->tg_relation->rd_rel->relispartition &&
		ActiveSnapshotSet())
		refuse_lossy_move(trigger);
	if (TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot truncate materialized view %s",
					   relation_sql_name(RelationGetRelid(trigger->tg_relation))),
				errhint("To remove its rows at the master too, use DELETE."));
	return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newtuple
																	  : trigger->tg_trigtuple);
}

Datum
repl_refuse_write(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	int32 id;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("repl.refuse_write() must be fired by a trigger"));
	id = triggers_id_from_name(&guard_triggers, trigger->tg_trigger->tgname);
	if (edits_are_recorded(trigger->tg_relation))
		return allow_edit(trigger);
	if (TRIGGER_FIRED_BY_INSERT(trigger->tg_event) && is_being_restored(fcinfo, id))
		return PointerGetDatum(trigger->tg_trigtuple);
	if (!TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event) || id == 0 || id != being_truncated)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot change materialized view %s",
					   relation_sql_name(RelationGetRelid(trigger->tg_relation))),
				errhint("Change its master, then call repl.refresh()."));
	return PointerGetDatum(NULL);
}

/* A child's rows would show in the view without being its query's. */
void
refuse_children(Oid relid)
{
	if (get_rel_relkind(relid) == RELKIND_RELATION &&
		find_inheritance_children(relid, NoLock) != NIL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("materialized view %s cannot have inheritance children",
					   relation_sql_name(relid)),
				errhint("Use a partitioned table with build => 'prebuilt'."));
}

/* Without its position, the view's next refresh is complete. */
static void
forget_position(int32 id, const char *column)
{
	catalog_query("UPDATE repl.mview_data SET position = NULL"
				  " WHERE id = $1 AND ($2 IS NULL OR $2 = ANY (table_columns))",
				  "it", id, column);
}

static void
follow_table_event(const DdlEvent *event, int32 id)
{
	CatalogRow row = catalog_row("SELECT mview FROM repl.mview_data WHERE id = $1", "i", id);

	if (row == NULL || !ddl_has_locked(DatumGetObjectId(row[0].value)))
		return;
	switch (event->kind)
	{
		case DDL_COLUMN_RENAMED:
			catalog_query(
				"UPDATE repl.mview_data SET table_columns = array_replace(table_columns, $2, $3)"
				" WHERE id = $1",
				"itt", id, event->name, event->new_name);
			break;
		case DDL_CHILD_ADDED:
			refuse_children(event->object);
			break;
		case DDL_COLUMN_REWRITTEN:
		case DDL_COLUMN_DROPPED:
			forget_position(id, event->name);
			break;
		case DDL_PARTITION_ADDED:
			if (!partition_tree_is_empty(event->partition))
				forget_position(id, NULL);
			break;
		case DDL_PARTITION_DETACHED:
		case DDL_PERSISTENCE_CHANGED:
		case DDL_TRIGGER_WEAKENED:
		case DDL_TRIGGER_DROPPED:
			forget_position(id, NULL);
			break;
		default:
			break;
	}
	ddl_maintain_triggers(event, &guard_triggers, id);
}

/* Before the link goes, while its views can still tell their master. */
static void
drop_views_of_link(const DdlEvent *event)
{
	ForeignServer *server = link_find(event->name);
	ListCell *cell;

	if (server == NULL ||
		!object_ownercheck(ForeignServerRelationId, server->serverid, GetUserId()))
		return;
	foreach(
		cell,
		catalog_query(
			"SELECT mview FROM repl.mview_data m WHERE link = $1 OR EXISTS ("
			"  SELECT FROM pg_rewrite r JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid"
			"  JOIN pg_class c ON c.tableoid = d.refclassid AND c.oid = d.refobjid"
			"  JOIN pg_foreign_table ON ftrelid = c.oid AND ftserver = $2"
			"  WHERE r.ev_class = to_regclass('repl.query_' || m.id) AND c.relnamespace = 'repl'::regnamespace)"
			" ORDER BY id",
			"to", event->name, server->serverid))
	{
		Mview *mview = mview_find(DatumGetObjectId(((CatalogRow) lfirst(cell))[0].value));
		SavedIdentity saved;

		if (mview == NULL || mview->label == NULL)
			continue;
		if (!event->cascade)
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop link \"%s\" because materialized view %s uses it",
						   event->name, mview->label),
					errhint("Drop the view first, or pass cascade => true."));
		ereport(NOTICE, errmsg("drop cascades to materialized view %s", mview->label));
		saved = identity_assume(mview->owner);
		mview_drop(mview->relid, false, true);
		identity_restore(saved);
	}
}

/* A master's child has rows that no log tells of. */
static void
recheck_commit_views(const DdlEvent *event)
{
	ListCell *log;
	ListCell *cell;

	foreach(log, ddl_affected_ids(event, &capture_triggers))
		foreach(cell, log_demand(lfirst_int(log)).commit_views)
			commit_view_recheck(lfirst_oid(cell));
}

void
mviews_follow_ddl(const List *events)
{
	ListCell *cell;
	ListCell *id;

	/* Forgetting one view drops objects, which brings us here again for the others. */
	if (ddl_may_concern(events, &guard_triggers, "mview_data"))
		foreach(cell, mviews_without_table())
			if (mview_find(((Mview *) lfirst(cell))->relid))
				mview_forget(lfirst(cell));
	foreach(cell, events)
	{
		DdlEvent *event = lfirst(cell);

		if (event->kind == DDL_SERVER_DROPPING)
			drop_views_of_link(event);
		else if (event->kind == DDL_SERVER_DROPPED)
			refuse_loss_of_link(event->name);
		else if (event->kind == DDL_SERVER_RENAMED && link_find(event->new_name))
			catalog_query("UPDATE repl.mview_data SET link = $2 WHERE link = $1", "tt", event->name,
						  event->new_name);
		else if (event->kind == DDL_CHILD_ADDED)
			recheck_commit_views(event);
		foreach(id, ddl_affected_ids(event, &guard_triggers))
			follow_table_event(event, lfirst_int(id));
	}
}
