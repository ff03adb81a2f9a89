/*
 * receive.c
 *		The sink that brings a view's table up to date.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/triggers.h"
#include "log/member.h"
#include "mview/guard.h"
#include "mview/progress.h"
#include "mview/receive.h"
#include "mview/table.h"

static bool
has_users_trigger(Oid relid)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, partition_tree(relid, NoLock))
	{
		Relation rel = table_open(lfirst_oid(cell), NoLock);

		for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
		{
			Trigger *trigger = &rel->trigdesc->triggers[i];

			found |= trigger->tgenabled != TRIGGER_FIRES_ON_ORIGIN &&
					 trigger->tgenabled != TRIGGER_DISABLED &&
					 trigger->tgfoid != catalog_function("refuse_write") &&
					 trigger->tgfoid != catalog_function("capture");
		}
		table_close(rel, NoLock);
	}
	return found;
}

static void
rebuild_indexes(Oid relid)
{
	ReindexParams parameters = {0};
	ListCell *cell;

	foreach(cell, partition_tree(relid, NoLock))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_RELATION)
			(void) reindex_relation(NULL, lfirst_oid(cell), REINDEX_REL_CHECK_CONSTRAINTS,
									&parameters);
}

/* Readies the table for all the query's rows.  Returns whether it is newly empty. */
static bool
prepare_for_whole(Receiver *receiver, const List *mismatched)
{
	Mview *mview = receiver->mview;
	bool emptied = receiver->reload == RELOAD_NEW_TABLE;

	if (!receiver->answer.key_unknown)
		index_drop_if_stale(mview, &receiver->answer);
	if (!mview->updatable &&
		(mismatched || (receiver->reload == RELOAD_TRUNCATE && !receiver->answer.fast)))
		emptied = table_truncate(mview, &receiver->counts.deleted);
	table_retype(mview, receiver->answer.layout, mismatched);
	return emptied;
}

static void
take_answer(Sink *sink, const Answer *answer)
{
	Receiver *receiver = (Receiver *) sink;
	Mview *mview = receiver->mview;
	List *mismatched = table_mismatched_columns(mview, answer->layout);
	WriteOptions options = {.triggers_may_query = has_users_trigger(mview->relid),
							/* Otherwise the columns have the types of the query's own. */
							.check_domains = mview->prebuilt || mview->link,
							.missed_a_row =
								receiver->may_miss_rows ? &receiver->missed_a_row : NULL,
							.skipped_triggers = {&guard_triggers, &member_triggers},
							.foreign_keys = receiver->foreign_keys};
	MemoryContext caller;
	RowKey key;

	receiver->answer = *answer;
	if (answer->whole)
		options.load = prepare_for_whole(receiver, mismatched) && !options.triggers_may_query;
	else if (mismatched || !answer->fast || !answer->can_be_fast || !mview->position)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the master's changes do not fit materialized view %s", mview->label),
				errhint("Refresh with method => 'complete'."));
	else
		index_ensure(mview, answer);

	receiver->loading = options.load;
	if (receiver->reconciler)
		reconciler_prepare(receiver->reconciler, answer, &options);
	CommandCounterIncrement();

	/* Other writers have refreshed such a view without leaving a trace in our catalog. */
	if (mview->on_commit && !receiver->is_committing && IsolationUsesXactSnapshot())
		options.crosscheck = GetTransactionSnapshot();
	key = table_key(mview, answer);
	receiver->context =
		AllocSetContextCreate(CurrentMemoryContext, "repl refresh", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(receiver->context);
	receiver->target = target_open(mview->relid, RowExclusiveLock, answer->layout,
								   mview->table_columns, &key, GetLatestSnapshot());
	receiver->change = make_change(answer->layout->width);
	if (answer->whole ? !receiver->loading && target_count_rows(receiver->target, 1) > 0
					  : answer->slice.count > 0)
		receiver->diff = diff_begin(receiver->target, maintenance_work_mem / 2);
	if (receiver->diff && !answer->whole)
		diff_limit_to_slices(receiver->diff, &answer->slice);
	receiver->writer = writer_begin(receiver->target, options);
	if (receiver->reconciler)
		reconciler_begin(receiver->reconciler, receiver->target, receiver->writer);
	progress_report(mview->relid, receiver->diff ? PHASE_COMPARING : PHASE_APPLYING);
	sink->allows_parallel_mode =
		answer->whole && (receiver->diff || writer_can_insert_in_parallel_mode(receiver->writer));
	MemoryContextSwitchTo(caller);
}

static int64
read_count(ByteReader *batch)
{
	uint64 count = read_number(batch);

	if (count == 0 || count > PG_INT64_MAX)
		report_damaged_data("A change stands for no rows.");
	return (int64) count;
}

/* For a batch of an answer that is whole or sliced.  Returns its number of rows. */
int64
diff_add_batch(Diff *diff, ByteReader batch, Change *scratch, const Answer *answer)
{
	int64 rows = 0;

	while (bytes_left(&batch))
	{
		int64 count = read_count(&batch);
		ChangeKind kind = read_change_kind(&batch);
		const char *image = batch.at;

		if (kind != CHANGE_INSERT && (answer->whole || kind != CHANGE_DELETE))
			report_damaged_data("The rows of a query include a change.");
		read_image(&batch, scratch->new_row, answer->layout->width);
		if (kind == CHANGE_DELETE)
			diff_add_slice(diff, scratch->new_row);
		for (; kind == CHANGE_INSERT && count > 0; count--, rows++)
		{
			CHECK_FOR_INTERRUPTS();
			diff_add(diff, (ByteReader){image, batch.at});
		}
	}
	return rows;
}

static void
take_batch(Sink *sink, ByteReader batch)
{
	Receiver *receiver = (Receiver *) sink;
	int width = receiver->target->width;
	int64 rows = 0;

	if (receiver->diff)
	{
		progress_add_rows(
			diff_add_batch(receiver->diff, batch, &receiver->change, &receiver->answer));
		return;
	}
	if (receiver->reconciler && !receiver->answer.whole && !bytes_left(&batch))
		reconciler_end_of_changes(receiver->reconciler);
	while (bytes_left(&batch))
	{
		int64 count = read_count(&batch);

		read_change(&batch, &receiver->change, width);
		if (receiver->answer.whole && receiver->change.kind != CHANGE_INSERT)
			report_damaged_data("The rows of a query include a change.");
		if (receiver->reconciler && !receiver->loading)
			reconciler_change(receiver->reconciler, &receiver->change);
		else
			writer_apply(receiver->writer, &receiver->change, count);
		rows += count;
	}
	progress_add_rows(rows);
}

static void
write_difference(const RowAddress *address, const Field *here, const Field *there, void *writer)
{
	if (address)
		writer_replace(writer, address, there);
	else
		writer_apply(writer, &(Change){CHANGE_INSERT, NULL, unconstify(Field *, there)}, 1);
}

static void
take_end(Sink *sink)
{
	Receiver *receiver = (Receiver *) sink;
	int64 truncated = receiver->counts.deleted;
	int64 compared = 0;

	progress_report(receiver->mview->relid, PHASE_APPLYING);
	if (receiver->diff)
		compared = receiver->reconciler
					   ? diff_end(receiver->diff, reconciler_difference, receiver->reconciler)
					   : diff_end(receiver->diff, write_difference, receiver->writer);
	if (receiver->reconciler)
		reconciler_end(receiver->reconciler);
	if (receiver->answer.whole)
		receiver->mview->row_count = compared;
	progress_report(receiver->mview->relid, PHASE_INDEXING);
	receiver->counts = writer_end(receiver->writer);
	receiver->mview->row_count += receiver->counts.inserted - receiver->counts.deleted;
	receiver->counts.deleted += truncated;
	target_close(receiver->target);
	MemoryContextDelete(receiver->context);
	if (receiver->loading)
		rebuild_indexes(receiver->mview->relid);
	if (receiver->answer.whole)
		index_ensure(receiver->mview, &receiver->answer);
	receiver->mview->position = receiver->answer.token;
	receiver->finished = GetCurrentTimestamp();
}

void
receiver_init(Receiver *receiver, Mview *mview, Reload reload)
{
	*receiver = (Receiver){.sink = {take_answer, take_batch, take_end},
						   .mview = mview,
						   .reload = reload,
						   .foreign_keys = checks_create()};
}
