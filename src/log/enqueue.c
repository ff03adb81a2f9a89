/*
 * enqueue.c
 *		Recording the changes of a member in its queue.
 *
 * A destination detects conflicts by the old row, so all of it is recorded, but for a value
 * in TOAST storage whose column group is untouched.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/tableam.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "log/captured.h"
#include "log/edit.h"
#include "log/version.h"

/* The columns that its query fills. */
static void
demand_view_columns(LogDemand *demand, const Member *member)
{
	const EditForm *form = edit_form(member);
	ListCell *cell;

	foreach(cell, form->table_columns)
	{
		AttrNumber attnum = get_attnum(member->relid, lfirst(cell));

		if (attnum <= 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("materialized view %s has no column \"%s\"",
						   relation_sql_name(member->relid), (char *) lfirst(cell)),
					errhint("Add it again, or take it out of the query with repl.alter_mview()."));
		demand->wanted = bms_add_member(demand->wanted, attnum);
		if (bms_is_member(foreach_current_index(cell), form->key))
			demand->pinned = bms_add_member(demand->pinned, attnum);
	}
}

/* Returns its key. */
static RowKey
demand_table_columns(LogDemand *demand, const Member *member)
{
	RowKey key;
	Layout *layout = table_layout(member->relid, &key);

	for (int i = 0; i < layout->width; i++)
		demand->wanted = bms_add_member(demand->wanted, layout->columns[i].id);
	for (int i = 0; i < key.count; i++)
		demand->pinned = bms_add_member(demand->pinned, layout->columns[key.columns[i]].id);
	return key;
}

/* Returns the queue's demand, and gives the capture its member. */
LogDemand
enqueue_find_demand(Capture *capture, int32 member_id)
{
	Member *member = member_by_id(member_id);
	LogDemand demand = {0};

	if (member == NULL || !member->active || !table_is_within(capture->relid, member->relid))
		return demand;

	/* The log comes second: a suspension may be ending with a change of mode. */
	demand = queue_demand(member->log);
	if (!log_by_id(member->log, &capture->log))
		return (LogDemand){0};
	if (member->view && demand.readers == NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("materialized view %s has no queue for its edits",
					   relation_sql_name(member->relid)),
				errhint("Restore the rest of the dump."));
	if (member->view)
		demand_view_columns(&demand, member);
	else
		capture->key = demand_table_columns(&demand, member);
	capture->is_view = member->view != NULL;
	capture->only_versions =
		demand.readers == NIL && member->versioned && member_has_branches(member);
	if (capture->only_versions)
		demand.readers = list_make1_int(0);
	capture->root = member->relid;
	capture->suspended = demand.suspended;
	capture->member = *member;
	capture->member.group = MemoryContextStrdup(capture->context, member->group);
	return demand;
}

/* For a capture that has got its columns. */
void
enqueue_describe(Capture *capture, Layout *layout)
{
	const Member *member = &capture->member;
	Heading described =
		member->view ? edit_heading(edit_form(member), layout) : member_heading(member, layout);
	ByteReader heading = heading_encode(described);
	ListCell *cell;
	ListCell *name;

	write_bytes(&capture->layout, heading.at, bytes_length(heading));
	for (int i = 0; i < layout->width; i++)
		capture->columns[i].computed = described.layout->columns[i].name[0] == '\0';
	/* A view's master may have other column groups by the time that it gets the edit. */
	capture->needs_whole_rows = member->versioned || member->view;
	foreach(cell, catalog_query("SELECT conflict = 'update', columns FROM repl.resolution_data"
								" WHERE log = $1 AND member = $2",
								"ii", member->log, member->number))
	{
		CatalogRow row = lfirst(cell);

		capture->needs_whole_rows |= !DatumGetBool(row[0].value);
		foreach(name, row_text_list(row, 1))
			if (layout_position(layout, lfirst(name)) >= 0)
				capture->columns[layout_position(layout, lfirst(name))].group =
					foreach_current_index(cell) + 1;
	}
}

static bool
old_value_is_needed(const Capture *capture, const CapturedColumn *column, const TupleTableSlot *old)
{
	if (column->codec.typlen != -1 || old->tts_isnull[column->index] ||
		!VARATT_IS_EXTERNAL(DatumGetPointer(old->tts_values[column->index])) || column->pinned ||
		capture->needs_whole_rows)
		return true;
	for (int i = 0; i < capture->width; i++)
		if (capture->columns[i].changed && capture->columns[i].group == column->group)
			return true;
	return false;
}

static TimestampTz
time_of_change(void)
{
	return edit_time != 0 ? edit_time : GetCurrentTimestamp();
}

static int64
draw_version(Capture *capture, const TupleTableSlot *row, bool inserted)
{
	Versions *versions = versions_open(capture->member.id);
	StringInfoData key;
	Version version;

	initStringInfo(&key);
	for (int i = 0; i < capture->key.count; i++)
		write_column(&key, &capture->columns[capture->key.columns[i]], row, true);
	if (inserted)
		version_lock_absent(versions, bytes_written(&key), RowExclusiveLock);
	version = version_of_own_change(versions, bytes_written(&key), capture->member.slot,
									time_of_change());
	versions_close(versions);
	pfree(key.data);
	return version.stamp;
}

static void
write_record(Capture *capture, const TupleTableSlot *old, const TupleTableSlot *new, uint64 stamp)
{
	ChangeKind kind = old == NULL ? CHANGE_INSERT : new == NULL ? CHANGE_DELETE : CHANGE_UPDATE;
	int64 version = capture->member.versioned ? draw_version(capture, old ? old : new, old == NULL)
					: capture->is_view		  ? time_of_change()
											  : 0;
	StringInfo out;

	if (capture->only_versions)
		return;
	out = buffer_start_record(capture_stream(capture), kind);
	write_number(out, stamp);
	write_number(out, version);
	write_byte(out, kind);
	for (int i = 0; old && i < capture->width; i++)
		write_column(out, &capture->columns[i], old,
					 !capture->columns[i].computed &&
						 (new == NULL || old_value_is_needed(capture, &capture->columns[i], old)));
	for (int i = 0; new != NULL &&i < capture->width; i++)
		write_column(out, &capture->columns[i], new,
					 !capture->columns[i].computed && (old == NULL || capture->columns[i].changed));
	buffer_end_record();
}

/* The master would not take such a value, and the next refresh would remove it. */
static void
refuse_computed_values(const Capture *capture, const TupleTableSlot *new, bool inserted)
{
	for (int i = 0; i < capture->width; i++)
	{
		const CapturedColumn *column = &capture->columns[i];

		if (column->computed && (inserted ? !new->tts_isnull[column->index] : column->changed))
			ereport(
				ERROR, errcode(ERRCODE_GENERATED_ALWAYS),
				errmsg("cannot set column \"%s\" of materialized view %s",
					   get_attname(capture->relid, (AttrNumber) (column->index + 1), false),
					   relation_sql_name(capture->root)),
				errhint(
					"Its master generates it. Leave it out; the next refresh brings its value."));
	}
}

/* The rows are extracted, and an update's changed columns marked. */
void
enqueue_change(Capture *capture, TupleTableSlot *old, TupleTableSlot *new, bool key_changed,
			   bool just_now)
{
	/* A view's row must stay the same row at its master, which may have more columns. */
	bool is_split = key_changed && !capture->is_view;

	if (new != NULL && capture->is_view)
		refuse_computed_values(capture, new, old == NULL);
	if (old)
		write_record(capture, old, is_split ? NULL : new, old_row_stamp(old));
	if (old == NULL || is_split)
		write_record(capture, NULL, new, new_row_stamp(new, just_now));
}

/* For a table or partition that is about to be truncated. */
void
enqueue_all_as_deleted(Capture *capture, Relation rel)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl truncated row", ALLOCSET_DEFAULT_SIZES);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(rel, NULL);
	uint64 stamp = buffer_stamp_after_all();

	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(row);
		write_record(capture, row, NULL, stamp);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(row_context);
}
