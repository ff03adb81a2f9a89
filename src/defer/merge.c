/*
 * merge.c
 *		What one change does to its row: detecting conflicts, and having them resolved.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/names.h"
#include "defer/applier.h"
#include "log/buffer.h"

static bool
row_is_as_expected(const Replica *replica, const Row *row)
{
	const Change *change = &replica->change;

	if (change->kind == CHANGE_INSERT || !row->exists)
		return change->kind == CHANGE_INSERT && !row->exists;
	for (int i = 0; i < replica->layout->width; i++)
		if (!fields_equal(change->old_row[i], row->fields[i]) &&
			change->old_row[i].length != FIELD_ABSENT && row->fields[i].length != FIELD_ABSENT)
			return false;
	return true;
}

/*
 * A method that takes an edit's whole group must not put back what its user could not have written.
 */
static bool
may_set(const Replica *replica, int column, Field value)
{
	return replica->column_privileges == NULL || replica->change.kind != CHANGE_UPDATE ||
		   (replica->column_privileges[column] & ACL_UPDATE) ||
		   !fields_equal(value, replica->change.old_row[column]);
}

/* With the columns that the image knows; without one, the row is deleted. */
static void
set_row(const Applier *applier, const Replica *replica, Row *row, const Field *image)
{
	for (int i = 0; image && i < replica->layout->width; i++)
		if (!row->exists || (image[i].length != FIELD_ABSENT && may_set(replica, i, image[i])))
			row->fields[i] = image[i];
	row->exists = image != NULL;
	/*
	 * An edit's new row gets the defaults of the columns that it lacks, not a deleted one's values.
	 */
	if (image == NULL && replica->takes_edits)
		row->home = NULL;
	row->transaction = applier->culprit.transaction;
	row->record = applier->culprit.record;
}

static Conflict
conflict_of_change(const Applier *applier, const Replica *replica, const Row *row)
{
	const Change *change = &replica->change;
	Field *new_row = change->kind == CHANGE_DELETE ? NULL : change->new_row;

	if (change->kind == CHANGE_UPDATE)
	{
		new_row = memcpy(replica->new_row, new_row, replica->layout->width * sizeof(Field));
		complete_image(new_row, change->old_row, replica->layout->width);
	}
	return (Conflict){.replica = replica,
					  .kind = change->kind == CHANGE_INSERT ? CONFLICT_UNIQUE
							  : new_row && row->exists		? CONFLICT_UPDATE
															: CONFLICT_DELETE,
					  .xid = applier->culprit.transaction->key.xid,
					  .old_row = change->kind == CHANGE_INSERT ? NULL : change->old_row,
					  .new_row = new_row,
					  .current = row->exists ? row->fields : NULL};
}

static void
record_conflict(Applier *applier, const Conflict *conflict)
{
	if (applier->options.speculative)
		report_concurrent_update();
	conflict_write(&applier->conflicts, conflict);
}

static bool
group_is_touched(const Change *change, const ColumnGroup *group)
{
	for (int i = -1; (i = bms_next_member(group->columns, i)) >= 0;)
		if (change->new_row[i].length != FIELD_ABSENT)
			return true;
	return false;
}

/* Groups without a conflict come first, so that the record of the others shows them. */
static bool
merge_groups(Applier *applier, Conflict *conflict)
{
	const Replica *replica = conflict->replica;
	const Change *change = &replica->change;
	ListCell *cell;

	conflict->kept = copy_image(replica, conflict->current);
	for (int in_conflict = 0; in_conflict <= 1; in_conflict++)
		foreach(cell, replica->rules.groups)
		{
			const ColumnGroup *group = lfirst(cell);

			if (conflict->kept == NULL || !group_is_touched(change, group) ||
				images_agree(change->old_row, conflict->current, group->columns) == in_conflict)
				continue;
			if (!in_conflict)
				take_columns(conflict->kept, change->new_row, group->columns);
			else if (resolve_update(conflict, group))
				record_conflict(applier, conflict);
			else
				return false;
		}
	return true;
}

/* A row that gets another key is inserted beside the one that has this. */
static bool
merge_duplicate(Applier *applier, Conflict *conflict)
{
	const Replica *replica = conflict->replica;
	Rival rival = {&replica->key};

	if (!resolve_uniqueness(conflict, &rival))
		return false;
	record_conflict(applier, conflict);
	if (conflict->kept && !rival.changed)
	{
		applier->extra_rows =
			lappend(lappend(applier->extra_rows, unconstify(Replica *, replica)), conflict->kept);
		conflict->kept = copy_image(replica, conflict->current);
	}
	return true;
}

static void
merge_by_version(Applier *applier, const Replica *replica, Row *row, int64 stamp)
{
	TransactionKey key = applier->culprit.transaction->key;
	Version version = {stamp, replica->origin_slot, key.history, key.xid};
	Conflict conflict = conflict_of_change(applier, replica, row);
	/* An edit's site has no versions, but has seen the row's last change if it knew the row. */
	bool wins = !version_precedes(version, row->version) ||
				(replica->takes_edits && row_is_as_expected(replica, row));

	conflict.method = RESOLVE_LATEST_CHANGE;
	conflict.kept = unconstify(Field *, wins ? conflict.new_row : conflict.current);
	if (!wins || !row_is_as_expected(replica, row))
		record_conflict(applier, &conflict);
	if (!wins)
		return;
	if (conflict.new_row)
		replica_require_privilege(replica, row->exists ? CHANGE_UPDATE : CHANGE_INSERT);
	set_row(applier, replica, row, conflict.new_row);
	row->version = version;
}

/*
 * Plays the replica's "change", which is the applier's culprit, on a row.  If that meets a
 * conflict that nothing resolves, says so in the culprit and returns false.
 */
bool
merge_change(Applier *applier, Replica *replica, Row *row, int64 version)
{
	const Change *change = &replica->change;
	Conflict conflict;
	RecordMark recorded;
	bool resolved;

	if (row->hidden)
		report_forbidden_row(replica->member.relid, replica->receiver);
	if (replica->versions && version != 0)
	{
		merge_by_version(applier, replica, row, version);
		return true;
	}
	if (applier->options.forced || row_is_as_expected(replica, row))
	{
		set_row(applier, replica, row, change->kind == CHANGE_DELETE ? NULL : change->new_row);
		return true;
	}
	if (applier->options.speculative)
		report_concurrent_update();
	conflict = conflict_of_change(applier, replica, row);
	recorded = record_writer_mark(&applier->conflicts);
	if (conflict.kind == CONFLICT_UPDATE)
		resolved = merge_groups(applier, &conflict);
	else if (conflict.kind == CONFLICT_UNIQUE)
		resolved = merge_duplicate(applier, &conflict);
	else if ((resolved = resolve_deletion(&conflict)))
		record_conflict(applier, &conflict);
	if (resolved)
		set_row(applier, replica, row, conflict.kept);
	else if ((resolved = refer_to_master(applier, replica, row, version)))
		record_writer_rewind(&applier->conflicts, recorded);
	else
	{
		applier->culprit.conflict = conflict.kind;
		applier->culprit.replica = replica;
		applier->culprit.current = conflict.current;
		applier->culprit.expected = conflict.old_row;
	}
	return resolved;
}

/* The same for the change's new key, once the rest has been played on the row "from". */
bool
merge_move(Applier *applier, const Replica *replica, Row *from, Row *to)
{
	bool is_applied = from->exists && from->record == applier->culprit.record;

	/* If it has lost to a later change, the next edit of its new key would make a second row. */
	if (!is_applied && replica->versions == NULL)
		return true;
	if (to->hidden)
		report_forbidden_row(replica->member.relid, replica->receiver);
	if (!is_applied || to->exists)
	{
		applier->culprit.conflict = is_applied	   ? CONFLICT_UNIQUE
									: from->exists ? CONFLICT_UPDATE
												   : CONFLICT_DELETE;
		applier->culprit.replica = replica;
		applier->culprit.current = is_applied ? to->fields : from->exists ? from->fields : NULL;
		applier->culprit.expected = replica->change.old_row;
		return false;
	}
	set_row(applier, replica, to, from->fields);
	take_columns(to->fields, replica->change.new_row, key_columns(&replica->key));
	to->home = from->home;
	to->version = from->version;
	set_row(applier, replica, from, NULL);
	from->has_moved = true;
	return true;
}

static char *
differing_columns(const Culprit *culprit)
{
	const Layout *layout = culprit->replica->layout;
	List *names = NIL;

	for (int i = 0; i < layout->width; i++)
		if (!images_agree(culprit->expected, culprit->current, bms_make_singleton(i)))
			names = lappend(names, layout->columns[i].name);
	return quote_identifier_list(names);
}

ErrorData *
conflict_error(const Culprit *culprit)
{
	ErrorData *error = palloc0(sizeof(ErrorData));

	error->elevel = ERROR;
	error->sqlerrcode = culprit->conflict == CONFLICT_UNIQUE
							? ERRCODE_UNIQUE_VIOLATION
							: ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION;
	error->message = psprintf("unresolved %s conflict in table %s",
							  conflict_names[culprit->conflict], culprit->replica->label);
	error->detail = culprit->conflict == CONFLICT_UNIQUE ? "Another row has the same unique value."
					: culprit->current ? psprintf("The row is not as its origin had it in: %s.",
												  differing_columns(culprit))
									   : "The row is not there.";
	error->hint = "Mend the row or use repl.add_resolution(), then run repl.retry_error().";
	return error;
}

/* The deletion is this site's own change, just later than the row's last. */
static void
delete_everywhere(const Replica *replica, const Field *row)
{
	Change deletion = {CHANGE_DELETE, unconstify(Field *, row)};
	StringInfoData key;
	StringInfoData body;
	Log queue;

	replica_require_privilege(replica, CHANGE_DELETE);
	write_now(replica, row, NULL);
	if (replica->takes_edits)
		return;
	initStringInfo(&key);
	initStringInfo(&body);
	write_key(&key, row, &replica->key);
	write_number(&body, (uint64) version_of_own_change(replica->versions, bytes_written(&key),
													   replica->member.slot, 1)
							.stamp);
	write_change(&body, &deletion, replica->layout->width);
	if (log_by_id(replica->member.log, &queue))
		buffer_enqueue(&queue, heading_decode(replica->heading), buffer_stamp_after_all(),
					   bytes_written(&body));
}

static void
delete_earlier_row(Conflict *conflict, const Row *row)
{
	const Replica *replica = conflict->replica;
	StringInfoData key;
	bool wins;

	initStringInfo(&key);
	write_key(&key, conflict->current, &replica->key);
	wins = !version_precedes(row->version, version_latest(replica->versions, bytes_written(&key)));
	delete_everywhere(replica, wins ? conflict->current : conflict->new_row);
	conflict->method = RESOLVE_LATEST_CHANGE;
	conflict->kept = unconstify(Field *, wins ? conflict->new_row : conflict->current);
}

static Field *
original_image(const Replica *replica, const Row *row)
{
	Field *image = row->home ? make_image(replica->layout->width) : NULL;
	ByteReader in = row->home ? row->home->original : (ByteReader){0};

	if (image)
		read_image(&in, image, replica->layout->width);
	return image;
}

static void
merge_with_rival(Applier *applier, Conflict *conflict, Row *row, const RowKey *key)
{
	const Replica *replica = conflict->replica;
	Rival rival = {key};
	const Field *outcome;

	applier->culprit =
		(Culprit){row->transaction, row->record, CONFLICT_UNIQUE, replica, conflict->current};
	if (replica->versions && row->version.stamp != 0)
	{
		delete_earlier_row(conflict, row);
		row->exists = conflict->kept == row->fields;
		record_conflict(applier, conflict);
		return;
	}
	if (!resolve_uniqueness(conflict, &rival))
		ThrowErrorData(conflict_error(&applier->culprit));
	record_conflict(applier, conflict);
	outcome = rival.changed ? conflict->old_row : conflict->kept;
	write_now(replica, row->fields, outcome);
	if (rival.changed)
		write_now(replica, conflict->current, rival.kept);
	row->exists = outcome != NULL;
	row->fields = copy_image(replica, outcome);
}

/* Of the rows that are written, those that another has the same values as in this key. */
static List *
rows_with_rivals(const Replica *replica, const RowKey *key, Row **rows, int count)
{
	Access access = replica_access(replica, key, GetLatestSnapshot());
	List *found = NIL;

	for (int i = 0; i < count; i++)
		if (rows[i]->exists && find_rival(replica, access, rows[i]->fields, false))
			found = lappend(found, rows[i]);
	replica_release(access);
	return found;
}

/*
 * Conflicts in unique indexes other than the primary key show only when all rows are written,
 * since rows may swap their values.  Midway through a transaction, a deferrable one proves nothing.
 */
void
merge_written_rows(Applier *applier, Replica *replica, Row **rows, int count)
{
	ListCell *key;
	ListCell *cell;

	foreach(key, applier->ends_midway
					 ? list_difference_ptr(replica->unique_keys, replica->deferrable_keys)
					 : replica->unique_keys)
		foreach(cell, rows_with_rivals(replica, lfirst(key), rows, count))
		{
			Row *row = lfirst(cell);
			Access access = replica_access(replica, lfirst(key), GetLatestSnapshot());
			Conflict conflict = {.replica = replica,
								 .kind = CONFLICT_UNIQUE,
								 .xid = row->transaction->key.xid,
								 .old_row = original_image(replica, row),
								 .new_row = row->fields,
								 .current = find_rival(replica, access, row->fields, false)};

			replica_release(access);

			/* A row whose values were its own before is not the newcomer. */
			if (conflict.current &&
				!(conflict.old_row &&
				  images_agree(conflict.old_row, row->fields, key_columns(lfirst(key)))))
				merge_with_rival(applier, &conflict, row, lfirst(key));
		}
	applier->culprit = (Culprit){.conflict = CONFLICT_NONE};
}
