/*
 * mend.c
 *		Making a group's tables at one site equal to another's.
 *
 * The differences become one forced transaction, so that constraints are checked at its end.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "base/names.h"
#include "defer/stash.h"
#include "link/link.h"
#include "master/mend.h"
#include "master/ranges.h"

typedef struct Mender
{
	Mending mending;
	const char *link;
	RecordWriter piece;
	StringInfoData body;
	int64 rows;

	/* The table at hand. */
	const Member *member;
	ByteReader heading;
	int width;
} Mender;

static void
start_piece(Mender *mender)
{
	record_writer_reset(&mender->piece);
	if (mender->mending != MEND_HERE)
		chunk_header_write(&mender->piece.out, &(ChunkHeader){.flags = CHUNK_PIECE});
}

static void
end_piece(Mender *mender, bool last)
{
	StringInfo piece = &mender->piece.out;
	Link *link;

	if (mender->mending == MEND_HERE)
	{
		(void) stash_add(bytes_written(piece));
		if (last)
			stash_apply_forced();
		return;
	}
	if (last)
		piece->data[0] = CHUNK_FORCED;
	link = link_open(mender->link, NULL);
	link_send(link, RECEIVE_SQL,
			  &(LinkParameters){1, (Oid[]){BYTEAOID}, (const char *[]){piece->data}, &piece->len,
								(int[]){1}});
	(void) link_finish(link);
}

static void
mend_row(const Field *here, const Field *there, void *argument)
{
	Mender *mender = argument;
	const Field *right = mender->mending == MEND_HERE ? there : here;
	const Field *wrong = mender->mending == MEND_HERE ? here : there;
	Field *row = unconstify(Field *, right ? right : wrong);

	if (row == NULL)
		return;
	if (mender->mending == FILL_THERE && wrong)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table %s has rows at site \"%s\" that differ from this site's",
				   relation_sql_name(mender->member->relid), mender->link),
			errhint(
				"See repl.compare(). Remove them there, or give them up with copy_rows => false and repl.resync()."));
	if (mender->piece.out.len >= PIECE_BYTES)
	{
		end_piece(mender, false);
		start_piece(mender);
	}
	mender->body.len = 0;
	write_number(&mender->body, 0);
	write_change(&mender->body, &(Change){right ? CHANGE_INSERT : CHANGE_DELETE, row, row},
				 mender->width);
	record_write(&mender->piece, &mender->heading, 0, bytes_written(&mender->body));
	mender->rows++;
}

/*
 * Our rows are read under the snapshot; the caller keeps the other site's still.  Returns how many
 * differed.
 */
int64
mend_tables(const List *members, const char *link, Mending mending, Snapshot snapshot)
{
	Mender mender = {mending, link};
	ListCell *cell;

	record_writer_init(&mender.piece);
	initStringInfo(&mender.body);
	start_piece(&mender);
	foreach(cell, members)
	{
		const Member *member = mender.member = lfirst(cell);
		RangeSet ranges = ranges_of_table(member->relid);

		mender.width = ranges.layout->width;
		mender.heading = heading_encode(member_heading(member, ranges.layout));
		visit_differences(member->relid, ranges, link, snapshot, mend_row, &mender);
	}
	if (mender.rows > 0)
		end_piece(&mender, true);
	return mender.rows;
}
