/*
 * referral.c
 *		What an updatable view that takes edits tells its own master, besides its changes.
 *
 * A conflict that it cannot resolve is *referred*: the edit is queued as it came, and the view's
 * row stays until a refresh brings the outcome.
 */
#include "postgres.h"

#include "access/xact.h"

#include "defer/applier.h"
#include "log/buffer.h"
#include "log/edit.h"

/* A view of a lower tier, as named in one queue. */
typedef struct Author
{
	int32 log;
	pg_uuid_t view;
} Author;

static Log
queue_of(const Replica *replica)
{
	Log queue;

	if (!log_by_id(replica->member.log, &queue))
		elog(ERROR, "queue %d does not exist", replica->member.log);
	return queue;
}

static void
pass_on_author(Applier *applier, const Replica *replica, const pg_uuid_t *view)
{
	Author author = {replica->member.log, *view};
	MemoryContext caller;
	ListCell *cell;
	Log queue;

	foreach(cell, applier->authors)
		if (memcmp(lfirst(cell), &author, sizeof(Author)) == 0)
			return;
	queue = queue_of(replica);
	buffer_enqueue(&queue, &(Heading){.kind = RECORD_MARKER, .view = view}, 0, byte_reader("", 0));
	caller = MemoryContextSwitchTo(applier->context);
	applier->authors =
		lappend(applier->authors, memcpy(palloc(sizeof(Author)), &author, sizeof(Author)));
	MemoryContextSwitchTo(caller);
}

/* A marker names each view that the edit has come through, so that all learn of a refusal above. */
void
pass_on_authors(Applier *applier, const Replica *replica, const Transaction *transaction,
				const Heading *heading)
{
	pass_on_author(applier, replica, heading->view);
	for (int i = 0; i < transaction->markers; i++)
		if (transaction->records[i].heading->view)
			pass_on_author(applier, replica, transaction->records[i].heading->view);
}

/*
 * For the replica's "change", which has met a conflict that is not resolved here.  Returns whether
 * the master is to have it: it may have a row that has left the view, or a method that cannot be
 * inherited.  It knows nothing of our row security, though.
 */
bool
refer_to_master(Applier *applier, const Replica *replica, const Row *row, int64 time)
{
	StringInfoData body;

	if (replica->member.view == NULL || replica->has_policies ||
		(row->exists && !replica->rules.needs_master))
		return false;
	initStringInfo(&body);
	write_number(&body, (uint64) time);
	write_change(&body, &replica->change, replica->layout->width);
	applier->referrals = lappend(lappend(applier->referrals, unconstify(Replica *, replica)),
								 bytes_to_bytea(bytes_written(&body)));
	return true;
}

/* They come before what the batch is about to write. */
void
referrals_enqueue(const List *referrals)
{
	const Replica *described = NULL;
	Heading heading;
	Log queue;

	for (int i = 0; i < list_length(referrals); i += 2)
	{
		const Replica *replica = list_nth(referrals, i);

		if (replica != described)
		{
			heading = edit_heading(edit_form(&replica->member), replica->layout);
			queue = queue_of(replica);
			described = replica;
		}
		buffer_enqueue(&queue, &heading, 2 * (uint64) GetCurrentCommandId(true),
					   bytea_reader(PointerGetDatum(list_nth(referrals, i + 1))));
	}
}
