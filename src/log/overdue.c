/*
 * overdue.c
 *		Dropping readers whose backlog has grown too large to be worth keeping.
 *
 * Writers do this as the log grows, just before they commit, so it takes a
 * bounded time and waits for nothing.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "base/triggers.h"
#include "log/purge.h"
#include "log/reader.h"

#define SAMPLED_LOG_ROWS 200

/* What a log row takes besides its data. */
#define LOG_ROW_OVERHEAD 64

int max_log_kilobytes = 1024 * 1024;

typedef struct Sample
{
	int rows;
	double changes;
	double bytes;
	BlockNumber first_block;
} Sample;

static bool
sample_row(const LogRow *row, void *argument)
{
	Sample *sample = argument;

	sample->changes += row->changes;
	sample->bytes += (double) toast_datum_size(row->data) + LOG_ROW_OVERHEAD;
	sample->first_block = Min(sample->first_block, ItemPointerGetBlockNumber(&row->tid));
	return ++sample->rows < SAMPLED_LOG_ROWS;
}

/* Rows are appended, so the backlog is about all that follows its first row. */
static bool
is_overdue(const Log *log, int32 reader, double master_rows)
{
	List *positions = log_positions(log->id, reader, GetActiveSnapshot());
	double bytes = 0;
	double changes = 0;

	for (int i = 0; i < LOG_SEGMENTS; i++)
	{
		Sample sample = {.first_block = MaxBlockNumber};
		bool whole =
			segment_scan(log->segments[i], positions, GetActiveSnapshot(), sample_row, &sample);
		double unread = sample.bytes;

		if (!whole)
			unread = (double) segment_pages(log->segments[i], true) * BLCKSZ *
					 (1 - (double) sample.first_block / segment_pages(log->segments[i], false));
		bytes += unread;
		changes += sample.rows > 0 ? sample.changes * unread / sample.bytes : 0;
	}
	return bytes > 1024.0 * max_log_kilobytes && changes > master_rows;
}

/* Returns whether it dropped any.  The segments are locked, and a snapshot is active. */
bool
drop_overdue_readers(const Log *log)
{
	double pages =
		(double) segment_pages(log->segments[0], true) + segment_pages(log->segments[1], true);
	bool dropped = false;
	ListCell *cell;

	if (max_log_kilobytes < 0 || !OidIsValid(log->master) ||
		pages * BLCKSZ <= 1024.0 * max_log_kilobytes)
		return false;

	/* From statistics, since dead rows are no reason to keep changes. */
	foreach(cell,
			catalog_query("SELECT r.id, r.name, r.label, r.site,"
						  " (SELECT sum(greatest(reltuples, pg_stat_get_live_tuples(oid)))::float8"
						  "  FROM pg_class WHERE oid = ANY ($2) AND relkind = 'r')"
						  " FROM repl.reader_log_data n JOIN repl.reader_data r ON r.id = n.reader"
						  " WHERE n.log = $1 AND NOT n.at_commit",
						  "iO", log->id, partition_tree(log->master, NoLock)))
	{
		CatalogRow row = lfirst(cell);

		if (!is_overdue(log, DatumGetInt32(row[0].value),
						row[4].isnull ? 0 : DatumGetFloat8(row[4].value)) ||
			!reader_try_drop(row_text(row, 1), DatumGetInt32(row[0].value)))
			continue;
		ereport(
			LOG,
			errmsg("the log of table %s no longer keeps changes for view %s at site %s",
				   relation_sql_name(log->master), row_text(row, 2), row_text(row, 3)),
			errdetail("Its backlog exceeded repl.max_log_size; its next refresh will be complete."),
			errhidestmt(true));
		dropped = true;
	}
	return dropped;
}
