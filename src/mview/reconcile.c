/*
 * reconcile.c
 *		Bringing an updatable view up to date around the edits that its master has not had.
 *
 * An edited row is no longer what the master's changes start from, so it is *asked* for by key.
 * One with an edit that is yet to be pushed is *held*: left alone, until the next refresh asks for
 * it.  So is one that is *contested* by a writer who has not committed, so that nobody waits.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "defer/rule.h"
#include "log/buffer.h"
#include "mview/edited.h"
#include "mview/reconcile.h"

struct Reconciler
{
	const Mview *mview;
	Updatable *updatable; /* its feed is as it was before the master was asked */
	EditedKeys asked;	  /* those that have not come yet */
	StringInfoData contested;
	StringInfoData key;

	/* The answer at hand. */
	bool whole;
	bool past_changes;
	RowKey key_fields; /* ascending */
	EditedKeys held;
	Target *target;
	Writer *writer;
	MemoryContext row_context;
	bool is_contested;
};

static void
ask_for_contested(Reconciler *reconciler)
{
	ByteReader stored = reconciler->updatable->contested;

	while (bytes_left(&stored))
		edited_keys_add(&reconciler->asked, read_counted(&stored));
}

Reconciler *
reconciler_create(const Mview *mview, Request *request)
{
	Reconciler *reconciler = palloc0(sizeof(Reconciler));
	Updatable *updatable = updatable_of(mview);

	reconciler->mview = mview;
	reconciler->updatable = updatable;
	initStringInfo(&reconciler->contested);
	initStringInfo(&reconciler->key);
	request->view = updatable->member->view;
	if (request->wish == WISH_COMPLETE)
		return reconciler;
	PushActiveSnapshot(GetLatestSnapshot());
	reconciler->asked = edited_keys(updatable, &updatable->settled, GetActiveSnapshot());
	PopActiveSnapshot();
	ask_for_contested(reconciler);
	request->wants_all = reconciler->asked.too_many || reconciler->asked.some_unknown;
	if (!request->wants_all)
		request->keys = bytes_written(&reconciler->asked.all);
	return reconciler;
}

void
reconciler_prepare(Reconciler *reconciler, const Answer *answer, WriteOptions *options)
{
	Bitmapset *fields = key_columns(&answer->key);

	updatable_follow_master(reconciler->mview, answer);
	reconciler->whole = answer->whole;
	reconciler->past_changes = false;
	reconciler->contested.len = 0;
	reconciler->key_fields.count = 0;
	for (int field = -1; (field = bms_next_member(fields, field)) >= 0;)
		reconciler->key_fields.columns[reconciler->key_fields.count++] = field;
	if (!options->load)
		options->contested = &reconciler->is_contested;
	buffer_flush();
}

void
reconciler_begin(Reconciler *reconciler, Target *target, Writer *writer)
{
	reconciler->target = target;
	reconciler->writer = writer;
	reconciler->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl key", ALLOCSET_SMALL_SIZES);
	reconciler->held = edited_keys(reconciler->updatable, &reconciler->updatable->feed->position,
								   target->snapshot);
	if (reconciler->held.too_many)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("materialized view %s has too many edits that are not pushed yet",
					   reconciler->mview->label),
				errhint("Commit them and refresh again, or raise maintenance_work_mem."));
}

/* As the queue would have it. */
static ByteReader
key_of(Reconciler *reconciler, const Field *image)
{
	MemoryContext caller = MemoryContextSwitchTo(reconciler->row_context);

	reconciler->key.len = 0;
	for (int i = 0; i < reconciler->key_fields.count; i++)
	{
		int field = reconciler->key_fields.columns[i];
		Codec *codec = &reconciler->target->codecs[field];

		if (image[field].length < 0)
			report_damaged_data("A key is null.");
		if (codec->portable)
			write_field(&reconciler->key, image[field]);
		else
			codec_encode(codec, &reconciler->key, codec_decode(codec, image[field], &(bool){0}),
						 false);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(reconciler->row_context);
	return bytes_written(&reconciler->key);
}

/* Updates the row at the address or, without one, inserts it; without an image, deletes it. */
static void
write_row(Reconciler *reconciler, ByteReader key, const RowAddress *address, const Field *image)
{
	reconciler->is_contested = false;
	if (address)
		writer_replace(reconciler->writer, address, image);
	else if (image)
		writer_apply(reconciler->writer, &(Change){CHANGE_INSERT, NULL, unconstify(Field *, image)},
					 1);
	if (reconciler->is_contested)
		write_counted(&reconciler->contested, key);
}

/* For an asked row; "image" is NULL if the master has none. */
static void
settle_row(Reconciler *reconciler, ByteReader key, const Field *sought, const Field *image)
{
	RowAddress address;

	if (!edited_keys_have(&reconciler->held, key))
		write_row(reconciler, key,
				  writer_find(reconciler->writer, sought, false, &address) ? &address : NULL,
				  image);
}

void
reconciler_change(Reconciler *reconciler, const Change *change)
{
	const Field *keyed = change->kind == CHANGE_INSERT ? change->new_row : change->old_row;
	ByteReader key = key_of(reconciler, keyed);
	bool is_asked = !reconciler->whole && edited_keys_have(&reconciler->asked, key);
	RowAddress address;

	CHECK_FOR_INTERRUPTS();
	/* A row whose key is only equal to an asked one, as 2.0 is to 2.00, is the log's business. */
	if (reconciler->past_changes && is_asked)
	{
		tally_add(reconciler->asked.set, key, -1);
		settle_row(reconciler, key, keyed, keyed);
	}
	else if (reconciler->past_changes || is_asked || edited_keys_have(&reconciler->held, key))
		return;
	else if (change->kind == CHANGE_INSERT)
		write_row(reconciler, key, NULL, keyed);
	else if (writer_find(reconciler->writer, keyed, false, &address))
		write_row(reconciler, key, &address,
				  change->kind == CHANGE_UPDATE ? change->new_row : NULL);
	else
		write_counted(&reconciler->contested, key);
}

void
reconciler_end_of_changes(Reconciler *reconciler)
{
	reconciler->past_changes = true;
}

/* A DifferenceVisitor. */
void
reconciler_difference(const RowAddress *address, const Field *here, const Field *there,
					  void *argument)
{
	Reconciler *reconciler = argument;
	ByteReader key = key_of(reconciler, there ? there : here);

	if (!edited_keys_have(&reconciler->held, key))
		write_row(reconciler, key, address, there);
}

/* Deletes the asked rows that have not come. */
void
reconciler_end(Reconciler *reconciler)
{
	Field *sought = make_image(reconciler->target->width);
	ByteReader key;

	if (reconciler->whole || reconciler->asked.bytes == 0)
		return;
	if (!reconciler->past_changes)
		report_damaged_data("The master has left out rows that were asked for.");
	while (tally_next(reconciler->asked.set, &key) != 0)
	{
		ByteReader fields = key;

		for (int i = 0; i < reconciler->key_fields.count; i++)
			sought[reconciler->key_fields.columns[i]] = read_field(&fields);
		settle_row(reconciler, key, sought, NULL);
	}
}

const char *
reconciler_finish(Reconciler *reconciler, const Refusals *refusals)
{
	Updatable *updatable = reconciler->updatable;
	bool has_news = refusals->last_id > updatable->refusals.last_id ||
					refusals->count > updatable->refusals.count;

	updatable->settled = updatable->feed->position;
	updatable->contested = bytes_written(&reconciler->contested);
	updatable->refusals = *refusals;
	updatable_save(updatable);
	if (!has_news)
		return NULL;
	return psprintf("the master has refused a transaction, which is parked in its error queue%s%s",
					refusals->last_error ? ": " : "",
					refusals->last_error ? refusals->last_error : "");
}
