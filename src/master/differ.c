/*
 * differ.c
 *		Narrowing down the ranges in which two sites' tables differ, and pairing their rows.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "base/compat.h"
#include "base/names.h"
#include "change/sorter.h"
#include "link/link.h"
#include "master/ranges.h"

#define WIDEST_SPLIT 8

/* Past this many bits, ranges hold one key, or keys whose hashes collide. */
#define ENOUGH_BITS 48

typedef struct Pairing
{
	const RangeSet *ranges;
	Sorter *sorter;
	Field *rows[2]; /* here and there */
	RowPairVisitor visit;
	void *argument;
} Pairing;

static Link *
ask(const char *name, Oid relid, const RangeSet *ranges, int split)
{
	bytea *request = ranges_request(ranges, split);
	Link *link = link_open(name, NULL);

	link_send(link, "SELECT repl.scan_ranges($1, $2)",
			  &(LinkParameters){2, (Oid[]){TEXTOID, BYTEAOID},
								(const char *[]){relation_sql_name(relid), VARDATA(request)},
								(int[]){0, (int) (VARSIZE(request) - VARHDRSZ)}, (int[]){0, 1},
								true});
	(void) PQsetSingleRowMode(link->conn);
	return link;
}

/* Valid until the next; false after the last. */
static bool
next_batch(Link *link, ByteReader *batch)
{
	PGresult *result = link_receive(link);

	if (PQntuples(result) != 1 || PQnfields(result) != 1)
	{
		(void) link_finish(link);
		return false;
	}
	*batch = byte_reader(PQgetvalue(result, 0, 0), PQgetlength(result, 0, 0));
	return true;
}

/*
 * Keeps the parts of the ranges that differ.  Returns about how many rows in those are the same
 * at both sites, and says whether the other has any there.
 */
static uint64
narrow(Oid relid, RangeSet *ranges, int split, const char *name, Snapshot snapshot, bool *any_there)
{
	Link *link = ask(name, relid, ranges, split);
	RangeSum *here = ranges_sum(relid, ranges, split, snapshot);
	uint64 *prefixes = palloc((ranges->count << split) * sizeof(uint64));
	ByteReader in = {0};
	uint64 shared = 0;
	int count = 0;

	(void) next_batch(link, &in);
	*any_there = false;
	for (int i = 0; i < ranges->count << split; i++)
	{
		RangeSum there = {read_number(&in)};

		there.checksum = there.rows > 0 ? read_number(&in) : 0;
		if (there.rows == here[i].rows && there.checksum == here[i].checksum)
			continue;
		prefixes[count++] = (ranges->prefixes[i >> split] << split) | (i & ((1 << split) - 1));
		*any_there |= there.rows > 0;
		shared += Min(there.rows, here[i].rows) - (there.rows == here[i].rows);
	}
	(void) link_finish(link);
	pfree(here);
	ranges->bits += split;
	ranges->count = count;
	ranges->prefixes = prefixes;
	return shared;
}

static void
sort_image(Pairing *pairing, ByteReader image, bool there)
{
	StringInfo item = sorter_start_item(pairing->sorter);
	ByteReader in = image;

	read_image(&in, pairing->rows[0], pairing->ranges->layout->width);
	write_key(item, pairing->rows[0], &pairing->ranges->key);
	write_byte(item, there);
	write_bytes(item, image.at, bytes_length(image));
	sorter_add(pairing->sorter);
}

static void
sort_own_image(ByteReader image, void *pairing)
{
	sort_image(pairing, image, false);
}

static void
pass_own_image(ByteReader image, void *argument)
{
	Pairing *pairing = argument;

	read_image(&image, pairing->rows[0], pairing->ranges->layout->width);
	pairing->visit(pairing->rows[0], NULL, pairing->argument);
}

static void
visit_pairs(Pairing *pairing)
{
	StringInfoData images[2];
	ByteReader item;

	initStringInfo(&images[0]);
	initStringInfo(&images[1]);
	while (sorter_next_key(pairing->sorter, &item))
	{
		images[0].len = images[1].len = 0;
		while (sorter_next_payload(pairing->sorter, &item))
		{
			int side = read_byte(&item);

			write_bytes(&images[side], item.at, bytes_length(item));
		}
		if (bytes_equal(bytes_written(&images[0]), bytes_written(&images[1])))
			continue;
		for (int side = 0; side < 2; side++)
		{
			item = bytes_written(&images[side]);
			if (bytes_left(&item))
				read_image(&item, pairing->rows[side], pairing->ranges->layout->width);
		}
		pairing->visit(images[0].len > 0 ? pairing->rows[0] : NULL,
					   images[1].len > 0 ? pairing->rows[1] : NULL, pairing->argument);
	}
}

/* "ranges" is the whole table, and gives the rows' layout.  The visitor may use the link. */
void
visit_differences(Oid relid, RangeSet ranges, const char *link, Snapshot snapshot,
				  RowPairVisitor visit, void *argument)
{
	Pairing pairing = {&ranges,
					   NULL,
					   {make_image(ranges.layout->width), make_image(ranges.layout->width)},
					   visit,
					   argument};
	bool any_there;
	ByteReader batch;
	Link *open;

	for (int split = WIDEST_SPLIT; split > 0;)
	{
		uint64 shared = narrow(relid, &ranges, split, link, snapshot, &any_there);

		if (ranges.count == 0)
			return;
		if (shared * 4 <= (uint64) ranges.count || ranges.bits >= ENOUGH_BITS)
			break;
		split = Min(Min(WIDEST_SPLIT, pg_leftmost_one_pos32(MAX_RANGES / ranges.count)),
					pg_leftmost_one_pos64(shared / ranges.count + 1) + 3);
	}
	if (!any_there)
	{
		ranges_read(relid, &ranges, snapshot, pass_own_image, &pairing);
		return;
	}
	pairing.sorter = sorter_create(ranges.key.count, maintenance_work_mem);
	open = ask(link, relid, &ranges, 0);
	ranges_read(relid, &ranges, snapshot, sort_own_image, &pairing);
	while (next_batch(open, &batch))
		while (bytes_left(&batch))
			sort_image(&pairing, read_counted(&batch), true);
	visit_pairs(&pairing);
	sorter_end(pairing.sorter);
}
