/*
 * progress.c
 *		Which transactions of one queue a destination has.
 *
 * A push sends what its snapshot, the window, sees, in the order of keys, and may stop at
 * any of them.  A later window sees all that an earlier one did, so a step replaces those
 * whose bounds it has passed.
 */
#include "postgres.h"

#include "change/layout.h"
#include "defer/progress.h"

#define MAX_RUNNING_TRANSACTIONS (1 << 20)

static int
transaction_key_compare(TransactionKey a, TransactionKey b)
{
	if (a.history != b.history)
		return a.history < b.history ? -1 : 1;
	return a.lsn != b.lsn ? compare_xids(&a.lsn, &b.lsn) : compare_xids(&a.xid, &b.xid);
}

void
transaction_key_write(StringInfo out, TransactionKey key)
{
	write_number(out, (uint64) key.history);
	write_number(out, key.lsn);
	write_number(out, key.xid);
}

TransactionKey
transaction_key_read(ByteReader *in)
{
	TransactionKey key;

	key.history = (int64) read_number(in);
	key.lsn = read_number(in);
	key.xid = read_number(in);
	return key;
}

/* Only what is committed counts, so the reader's own transaction is left out. */
void
position_write(StringInfo out, const Position *position)
{
	write_number(out, (uint64) position->history);
	write_number(out, position->next_xid);
	write_number(out, position->nrunning);
	for (int i = 0; i < position->nrunning; i++)
		write_number(out, position->running[i]);
}

Position
position_read(ByteReader *in)
{
	Position position = {0};

	position.history = (int64) read_number(in);
	position.next_xid = read_number(in);
	position.nrunning = read_number_up_to(in, Min(bytes_length(*in), MAX_RUNNING_TRANSACTIONS));
	position.running = palloc(position.nrunning * sizeof(uint64));
	for (int i = 0; i < position.nrunning; i++)
		position.running[i] = read_number(in);
	return position;
}

bool
progress_has(const FeedProgress *progress, TransactionKey key)
{
	ListCell *cell;

	foreach(cell, progress->steps)
	{
		const Step *step = lfirst(cell);

		if (transaction_key_compare(key, step->bound) <= 0 &&
			(key.history < step->bound.history || position_sees(&step->snapshot, key.xid, 0)))
			return true;
	}
	return false;
}

/* For each transaction that is taken; progress_step follows for the last. */
void
progress_count(FeedProgress *progress, TransactionKey key, bool only_marker)
{
	Reach *reach = &progress->reach;
	uint64 hash = (key.lsn ^ (key.xid << 32)) * UINT64CONST(0x9E3779B97F4A7C15) + key.xid;

	progress->count++;
	progress->checksum += hash;
	if (only_marker)
		return;
	reach->checksum += hash;
	if (key.history > reach->last.history || key.xid > reach->highest_xid)
		reach->highest_xid = key.xid;
	if (transaction_key_compare(key, reach->last) > 0)
		reach->last = key;
}

/* The list is new, so that copies of the progress stay as they were. */
void
progress_step(FeedProgress *progress, const Position *window, TransactionKey bound)
{
	Step *step = palloc(sizeof(Step));
	List *steps = NIL;
	ListCell *cell;

	*step = (Step){*window, bound};
	if (bound.history != window->history)
		step->snapshot = (Position){.next_xid = PG_UINT64_MAX, .history = bound.history};
	foreach(cell, progress->steps)
		if (transaction_key_compare(((Step *) lfirst(cell))->bound, bound) > 0)
			steps = lappend(steps, lfirst(cell));
	progress->steps = lappend(steps, step);
}

/*
 * All that the window sees before "next" is taken.  This adds no transaction, but another site's
 * marker may need the later snapshot, and "next" may be waiting for that site.
 */
void
progress_stop_before(FeedProgress *progress, const Position *window, TransactionKey next)
{
	TransactionKey highest = progress->steps ? ((Step *) linitial(progress->steps))->bound : next;

	next.xid--;
	if (progress->steps)
		progress_step(progress, window,
					  transaction_key_compare(highest, next) < 0 ? highest : next);
}

/*
 * All that the window sees is taken.  The bound stays that of a real transaction: a server
 * that has lost commits may use their IDs again, but not LSNs before one that it still has.
 */
void
progress_complete(FeedProgress *progress, const Position *window)
{
	TransactionKey bound = {window->history};

	if (progress->steps &&
		transaction_key_compare(((Step *) linitial(progress->steps))->bound, bound) > 0)
		bound = ((Step *) linitial(progress->steps))->bound;
	progress_step(progress, window, bound);
	progress->reach.settled_history = window->history;
	progress->reach.settled_xid = window->nrunning > 0 ? window->running[0] : window->next_xid;
}

static void
reach_write(StringInfo out, const Reach *reach)
{
	write_number(out, (uint64) reach->era);
	transaction_key_write(out, reach->last);
	write_number(out, reach->highest_xid);
	write_number(out, reach->checksum);
	write_number(out, (uint64) reach->settled_history);
	write_number(out, reach->settled_xid);
}

static Reach
reach_read(ByteReader *in)
{
	Reach reach;

	reach.era = (int64) read_number(in);
	reach.last = transaction_key_read(in);
	reach.highest_xid = read_number(in);
	reach.checksum = read_number(in);
	reach.settled_history = (int64) read_number(in);
	reach.settled_xid = read_number(in);
	return reach;
}

ByteReader
progress_encode(const FeedProgress *progress)
{
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	write_format(&out, PG_SQL_ASCII);
	write_number(&out, progress->count);
	write_number(&out, progress->checksum);
	reach_write(&out, &progress->reach);
	foreach(cell, progress->steps)
	{
		position_write(&out, &((Step *) lfirst(cell))->snapshot);
		transaction_key_write(&out, ((Step *) lfirst(cell))->bound);
	}
	return bytes_written(&out);
}

FeedProgress
progress_decode(ByteReader in)
{
	FeedProgress progress = {0};

	(void) read_format(&in);
	progress.count = read_number(&in);
	progress.checksum = read_number(&in);
	progress.reach = reach_read(&in);
	while (bytes_left(&in))
	{
		Step *step = palloc(sizeof(Step));

		step->snapshot = position_read(&in);
		step->bound = transaction_key_read(&in);
		progress.steps = lappend(progress.steps, step);
	}
	return progress;
}

/* For a site that has this progress in the queue of "site". */
ByteReader
marker_encode(const char *site, const FeedProgress *progress, const List *synchronous)
{
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	write_string(&out, site, GetDatabaseEncoding());
	reach_write(&out, &progress->reach);
	position_write(&out,
				   progress->steps ? &((Step *) llast(progress->steps))->snapshot : &(Position){0});
	foreach(cell, synchronous)
		write_string(&out, lfirst(cell), GetDatabaseEncoding());
	return bytes_written(&out);
}

/* What a marker for this one transaction is made from. */
FeedProgress
progress_of_transaction(const FeedProgress *progress, TransactionKey key)
{
	FeedProgress one = {.reach = progress->reach};

	one.reach.last = key;
	one.reach.highest_xid = key.xid;
	progress_step(&one, &(Position){.history = key.history}, key);
	return one;
}

Marker
marker_decode(ByteReader in, int encoding)
{
	Marker marker;

	marker.site = read_string(&in, encoding);
	marker.reach = reach_read(&in);
	marker.snapshot = position_read(&in);
	marker.synchronous = NIL;
	while (bytes_left(&in))
		marker.synchronous = lappend(marker.synchronous, read_string(&in, encoding));
	return marker;
}

/* Whether the step sees each transaction that the marker's site may have had. */
static bool
step_covers(const Step *step, const Marker *marker)
{
	const Reach *reach = &marker->reach;

	if (step->bound.history != reach->last.history)
		return step->bound.history > reach->last.history;
	if (transaction_key_compare(step->bound, reach->last) < 0 ||
		step->snapshot.next_xid <= reach->highest_xid)
		return false;
	for (int i = 0; i < step->snapshot.nrunning; i++)
		if (step->snapshot.running[i] <= reach->highest_xid &&
			(step->snapshot.running[i] == reach->highest_xid ||
			 marker->snapshot.history != reach->last.history ||
			 position_sees(&marker->snapshot, step->snapshot.running[i], 0)))
			return false;
	return true;
}

/*
 * "progress" is ours in the queue of the marker's site.  Everything that a marker asks for
 * was committed before it was written, so markers cannot wait for each other in a circle.
 */
bool
marker_is_satisfied(const Marker *marker, const FeedProgress *progress)
{
	ListCell *cell;

	if (marker->reach.era != progress->reach.era)
		return marker->reach.era < progress->reach.era;
	foreach(cell, progress->steps)
		if (step_covers(lfirst(cell), marker))
			return true;
	return marker->reach.last.history == 0;
}
