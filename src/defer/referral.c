/*
 * referral.c
 *		Conflicts that an updatable view leaves to its own master.
 *
 * The edit is queued as it came, and the view's row stays until a refresh brings the outcome.
 */
#include "postgres.h"

#include "access/xact.h"

#include "defer/applier.h"
#include "log/buffer.h"
#include "log/edit.h"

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
			if (!log_by_id(replica->member.log, &queue))
				elog(ERROR, "queue %d does not exist", replica->member.log);
			described = replica;
		}
		buffer_enqueue(&queue, &heading, 2 * (uint64) GetCurrentCommandId(true),
					   bytea_reader(PointerGetDatum(list_nth(referrals, i + 1))));
	}
}
