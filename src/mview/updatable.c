/*
 * updatable.c
 *		An updatable view's entry in our catalog.
 *
 * It is a member of the queue that holds its link's deferred calls, so a transaction's edits and
 * calls arrive together.  It also reads that queue itself, to learn which rows it has edited.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/inval.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "defer/restart.h"
#include "defer/rule.h"
#include "log/purge.h"
#include "mview/editable.h"
#include "mview/updatable.h"

/* Refuses what does not go with being updatable, as far as is known here. */
void
updatable_check(const Mview *mview)
{
	SavedIdentity saved;

	if (!mview->updatable)
		return;
	if (mview->link == NULL)
		report_not_updatable(mview->label,
							 "its query is not on one link. Write each table as table@link.");
	if (mview->method == METHOD_NEVER)
		report_not_updatable(mview->label, NEVER_OBSTACLE);
	saved = identity_assume(mview->owner);
	destination_check_access(mview->link);
	identity_restore(saved);
}

static void
require_description(const Answer *answer)
{
	if (answer->master == NULL || answer->key.count == 0)
		report_damaged_data("The master does not say where edits are to go.");
}

static void __attribute__((noreturn)) report_half_restored(void)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("an updatable view is not restored completely"),
			errhint("Restore the rest of the dump."));
}

Member *
updatable_member(const Mview *mview)
{
	Member *member = member_to_edit(mview->relid);

	if (member == NULL || member->view == NULL)
		report_half_restored();
	return member;
}

/* For a view that is stored. */
void
updatable_enroll(const Mview *mview, const Answer *description)
{
	Log queue = edit_feed(mview->link)->log;

	require_description(description);
	catalog_query(
		"WITH u AS (INSERT INTO repl.updatable_data"
		"  (log, mview, history, next_xid, running, own_xid, own_parts, id, master, key_fields)"
		"  SELECT log, $2, history, next_xid, running, own_xid, own_parts, gen_random_uuid(), $3::jsonb, $4"
		"  FROM repl.feed_data WHERE log = $1)"
		" INSERT INTO repl.member_data (log, number, tbl, active, search_path, time_zone, shape)"
		" VALUES ($1, $2, $5, true, $6, $7, '')",
		"iitIott", queue.id, mview->id, description->master, key_columns(&description->key),
		mview->relid, mview->search_path, mview->time_zone);
	triggers_install(&member_triggers, updatable_member(mview)->id, mview->relid);
}

Updatable *
updatable_of(const Mview *mview)
{
	CatalogRow row =
		catalog_row("SELECT log, id, coalesce(contested, ''), refused, last_refusal,"
					" history, " POSITION_COLUMNS " FROM repl.updatable_data p WHERE mview = $1",
					"i", mview->id);
	Updatable *updatable = palloc0(sizeof(Updatable));

	if (row)
		*updatable = (Updatable){member_of_view(DatumGetUUIDP(row[1].value)),
								 feed_find(DatumGetInt32(row[0].value), NULL),
								 *position_in_history_from_row(&row[5]),
								 bytea_reader(row[2].value),
								 {DatumGetInt64(row[3].value), DatumGetInt64(row[4].value)}};
	if (updatable->member == NULL || updatable->feed == NULL)
		report_half_restored();
	return updatable;
}

/* Edits from now on name the master's table and columns as the answer does. */
void
updatable_follow_master(const Mview *mview, const Answer *answer)
{
	CatalogRow changed;
	Log queue;

	require_description(answer);
	changed =
		catalog_row("UPDATE repl.updatable_data SET master = $2::jsonb, key_fields = $3"
					" WHERE mview = $1 AND (master, key_fields) <> ($2::jsonb, $3) RETURNING log",
					"itI", mview->id, answer->master, key_columns(&answer->key));
	if (changed && log_by_id(DatumGetInt32(changed[0].value), &queue))
		CacheInvalidateRelcacheByRelid(log_signal_relation(&queue));
}

void
updatable_save(const Updatable *updatable)
{
	const Position *settled = &updatable->settled;
	const Log *queue = &updatable->feed->log;

	catalog_query(
		"WITH m AS (UPDATE repl.member_data SET log = $2 WHERE id = $3 AND log <> $2)"
		" UPDATE repl.updatable_data SET log = $2, history = $4, next_xid = $5, running = $6,"
		" contested = nullif($7, ''), refused = $8, last_refusal = $9, last_error = $10, refusals = $11::jsonb WHERE mview = $1",
		"iiilddBlltt", updatable->member->number, queue->id, updatable->member->id,
		settled->history, XID8OID, UInt64GetDatum(settled->next_xid), XID8ARRAYOID,
		position_running_array(settled), bytes_to_bytea(updatable->contested),
		updatable->refusals.count, updatable->refusals.last_id, updatable->refusals.last_error,
		updatable->refusals.by_views);
	purge_if_worthwhile(queue);
}

/* Its queued edits stay.  The table may be gone. */
void
updatable_forget(const Mview *mview)
{
	CatalogRow row = catalog_row(
		"WITH u AS (DELETE FROM repl.updatable_data WHERE mview = $1 RETURNING log)"
		" DELETE FROM repl.member_data WHERE log = (TABLE u) AND number = $1 RETURNING id",
		"i", mview->id);

	if (row && mview->label)
		triggers_remove(&member_triggers, DatumGetInt32(row[0].value), mview->relid);
}
