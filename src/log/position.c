/*
 * position.c
 *		How far a reader has read: which transactions had ended by then.
 *
 * A reader holds only a random token; the position itself stays here, written
 * after everything that it sees.  A server that has lost any of those commits,
 * by failover, recovery or restore, has therefore lost the position too.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/timestamp.h"

#include "base/keyed.h"
#include "log/buffer.h"
#include "log/position.h"

int
compare_xids(const void *a, const void *b)
{
	uint64 left = *(const uint64 *) a;
	uint64 right = *(const uint64 *) b;

	return (left > right) - (left < right);
}

static uint64
widen_xid(TransactionId xid, FullTransactionId next)
{
	return U64FromFullTransactionId(next) - (uint32) (XidFromFullTransactionId(next) - xid);
}

Position
position_of_snapshot(Snapshot snapshot)
{
	FullTransactionId next = ReadNextFullTransactionId();
	Position position = {.next_xid = widen_xid(snapshot->xmax, next),
						 .running = palloc((snapshot->xcnt + 1) * sizeof(uint64)),
						 .own_xid = U64FromFullTransactionId(GetTopFullTransactionIdIfAny()),
						 .own_parts = buffer_parts_written()};

	for (uint32 i = 0; i < snapshot->xcnt; i++)
		position.running[position.nrunning++] = widen_xid(snapshot->xip[i], next);

	/* A snapshot does not list the transaction that took it. */
	if (position.own_xid != 0 && position.own_xid < position.next_xid)
		position.running[position.nrunning++] = position.own_xid;
	qsort(position.running, position.nrunning, sizeof(uint64), compare_xids);
	return position;
}

/*
 * One that has seen all other transactions.  Of our own log rows it has seen so many,
 * or as many as "earlier" has, if that is given and was issued in this transaction.
 */
Position *
position_of_committer(const Position *earlier, int32 own_parts)
{
	Position *position = palloc(sizeof(Position));

	*position = (Position){ALL_COMMITTED, &position->own_xid, 1,
						   U64FromFullTransactionId(GetTopFullTransactionIdIfAny()), own_parts};
	if (earlier && earlier->own_xid == position->own_xid)
		position->own_parts = Max(own_parts, earlier->own_parts);
	return position;
}

Position *
position_from_row(CatalogRow columns)
{
	Position *position = palloc0(sizeof(Position));
	ArrayType *running = DatumGetArrayTypeP(columns[1].value);

	position->next_xid = DatumGetUInt64(columns[0].value);
	position->running = (uint64 *) ARR_DATA_PTR(running);
	position->nrunning = ArrayGetNItems(ARR_NDIM(running), ARR_DIMS(running));
	position->own_xid = DatumGetUInt64(columns[2].value);
	position->own_parts = DatumGetInt32(columns[3].value);
	return position->next_xid == ALL_COMMITTED ? position_of_committer(position, 0) : position;
}

/* The columns start with a history. */
Position *
position_in_history_from_row(CatalogRow columns)
{
	Position *position = position_from_row(&columns[1]);

	position->history = DatumGetInt64(columns[0].value);
	return position;
}

bool
position_sees(const Position *position, uint64 xid, int32 part)
{
	if (xid == position->own_xid)
		return part < position->own_parts;
	return xid < position->next_xid &&
		   !bsearch(&xid, position->running, position->nrunning, sizeof(uint64), compare_xids);
}

/* Whether the snapshot sees all that the position does. */
bool
snapshot_reaches(Snapshot snapshot, const Position *position)
{
	Position reached = position_of_snapshot(snapshot);

	if (reached.next_xid < position->next_xid ||
		(position->own_xid >= reached.next_xid && position->own_xid != reached.own_xid))
		return false;
	for (int i = 0; i < reached.nrunning; i++)
		if (reached.running[i] != reached.own_xid &&
			position_sees(position, reached.running[i], -1))
			return false;
	return true;
}

Datum
position_running_array(const Position *position)
{
	return PointerGetDatum(construct_array((Datum *) position->running, position->nrunning, XID8OID,
										   sizeof(uint64), true, TYPALIGN_DOUBLE));
}

/*
 * The caller has flushed the buffer, and the snapshot sees what that wrote.  It is NULL
 * for a reader that is served at each commit.  The memo, if any, is the reader's own.
 *
 * A reader that commits with us can have its position moved, keeping its token.
 */
pg_uuid_t
position_issue(int32 reader, Snapshot snapshot, const bytea *memo, const pg_uuid_t *to_move)
{
	static const KeyedColumns columns = {
		"position_data_pkey", {"next_xid", "running", "own_xid", "own_parts", "memo", "issued"}};
	Position position = snapshot ? position_of_snapshot(snapshot)
								 : *position_of_committer(NULL, buffer_parts_written());
	NullableDatum values[] = {
		{UInt64GetDatum(position.next_xid)},   {position_running_array(&position)},
		{UInt64GetDatum(position.own_xid)},	   {Int32GetDatum(position.own_parts)},
		{PointerGetDatum(memo), memo == NULL}, {TimestampTzGetDatum(GetCurrentTimestamp())}};

	if (to_move)
	{
		keyed_store(&columns, &(Datum){PointerGetDatum(to_move)}, values);
		return *to_move;
	}
	return *DatumGetUUIDP(
		catalog_row(
			"INSERT INTO repl.position_data (reader, next_xid, running, own_xid, own_parts, memo)"
			" VALUES ($1, $2, $3, $4, $5, $6) RETURNING token",
			"idddid", reader, XID8OID, values[0].value, XID8ARRAYOID, values[1].value, XID8OID,
			values[2].value, position.own_parts, BYTEAOID, values[4].value)[0]
			.value);
}
