/*
 * ranges.c
 *		Summing and reading ranges of a table's rows, for this site or, as repl.scan_ranges(),
 *		for another.
 *
 * Ranges are of the keys' hashes, since the order of the keys may differ between sites.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "apply/target.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/result.h"
#include "log/member.h"
#include "log/position.h"
#include "master/ranges.h"

#define BATCH_BYTES (256 * 1024)
#define MAX_BITS 60

PG_FUNCTION_INFO_V1(repl_scan_ranges);

/* "place" is that of the row's range in the set. */
typedef void (*RangeRowVisitor)(int place, uint64 hash, ByteReader image, void *argument);

/* One range, of all rows. */
RangeSet
ranges_of_table(Oid relid)
{
	RangeSet ranges = {.count = 1, .prefixes = palloc0(sizeof(uint64))};

	ranges.layout = table_layout(relid, &ranges.key);
	for (int i = 0; i < ranges.layout->width; i++)
	{
		Codec codec;

		codec_init_foreign(&codec, ranges.layout, i);
		ranges.layout->columns[i].binary = codec.portable;
	}
	return ranges;
}

static uint64
hash_of(const StringInfoData *bytes)
{
	return hash_bytes_extended((const unsigned char *) bytes->data, bytes->len, 0);
}

static uint64
first_bits(uint64 hash, int bits)
{
	return bits == 0 ? 0 : hash >> (64 - bits);
}

static Target *
open_for_reading(Oid relid, const RangeSet *ranges, Snapshot snapshot)
{
	Layout *own = table_layout(relid, &(RowKey){0});
	Target *target;

	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK ||
		check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to read all rows of table %s", relation_sql_name(relid)),
				errhint("This takes SELECT on it, and no row security in the way."));
	for (int i = 0; i < Max(own->width, ranges->layout->width); i++)
	{
		int place = own->width == ranges->layout->width
						? layout_position(own, ranges->layout->columns[i].name)
						: -1;

		if (place < 0 ||
			strcmp(own->columns[place].type_name, ranges->layout->columns[i].type_name) != 0)
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("table %s has other columns than at the calling site",
						   relation_sql_name(relid)),
					errhint("Push any replicated DDL first."));
	}
	target = target_open(relid, AccessShareLock, ranges->layout, layout_names(ranges->layout),
						 &ranges->key, snapshot);
	for (int i = 0; i < target->width; i++)
		target->codecs[i].encoding = ranges->layout->encoding;
	return target;
}

static void
visit_if_in_range(Target *target, TupleTableSlot *row, const RangeSet *ranges, StringInfo bytes,
				  RangeRowVisitor visit, void *argument)
{
	uint64 hash;
	uint64 prefix;
	uint64 *found;

	bytes->len = 0;
	for (int i = 0; i < ranges->key.count; i++)
	{
		int column = ranges->key.columns[i];

		codec_encode(&target->codecs[column], bytes, row->tts_values[target->attnums[column] - 1],
					 row->tts_isnull[target->attnums[column] - 1]);
	}
	hash = hash_of(bytes);
	prefix = first_bits(hash, ranges->bits);
	found = bsearch(&prefix, ranges->prefixes, ranges->count, sizeof(uint64), compare_xids);
	if (found == NULL)
		return;
	bytes->len = 0;
	target_encode(target, bytes, row);
	visit((int) (found - ranges->prefixes), hash, bytes_written(bytes), argument);
}

static void
scan(Oid relid, const RangeSet *ranges, Snapshot snapshot, RangeRowVisitor visit, void *argument)
{
	Target *target = open_for_reading(relid, ranges, snapshot);
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl range row", ALLOCSET_DEFAULT_SIZES);
	StringInfoData bytes;

	initStringInfo(&bytes);
	for (Leaf *leaf = target->leaves; leaf < target->leaves + target->nleaves; leaf++)
	{
		TableScanDesc rows =
			table_beginscan_strat(leaf->rel, target->snapshot, 0, NULL, true, false);

		while (table_scan_getnextslot(rows, ForwardScanDirection, leaf->found))
		{
			MemoryContext caller = MemoryContextSwitchTo(row_context);

			CHECK_FOR_INTERRUPTS();
			visit_if_in_range(target, target_found_row(target, leaf), ranges, &bytes, visit,
							  argument);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(row_context);
		}
		table_endscan(rows);
	}
	MemoryContextDelete(row_context);
	target_close(target);
}

typedef struct Summing
{
	int bits;
	int split;
	RangeSum *sums;
} Summing;

static void
add_to_sum(int place, uint64 hash, ByteReader image, void *argument)
{
	const Summing *summing = argument;
	RangeSum *sum = &summing->sums[((uint64) place << summing->split) +
								   first_bits(hash << summing->bits, summing->split)];

	sum->rows++;
	sum->checksum +=
		hash_bytes_extended((const unsigned char *) image.at, bytes_length(image), hash);
}

/* Each range is split by so many more bits. */
RangeSum *
ranges_sum(Oid relid, const RangeSet *ranges, int split, Snapshot snapshot)
{
	Summing summing = {ranges->bits, split, palloc0((ranges->count << split) * sizeof(RangeSum))};

	scan(relid, ranges, snapshot, add_to_sum, &summing);
	return summing.sums;
}

typedef struct Reading
{
	ImageVisitor visit;
	void *argument;
} Reading;

static void
pass_image(int place, uint64 hash, ByteReader image, void *reading)
{
	((Reading *) reading)->visit(image, ((Reading *) reading)->argument);
}

/* The visitor's garbage is cleared away. */
void
ranges_read(Oid relid, const RangeSet *ranges, Snapshot snapshot, ImageVisitor visit,
			void *argument)
{
	scan(relid, ranges, snapshot, pass_image, &(Reading){visit, argument});
}

/* For the sums or, with a split of 0, for the rows. */
bytea *
ranges_request(const RangeSet *ranges, int split)
{
	StringInfoData out;

	initStringInfo(&out);
	layout_write(&out, ranges->layout);
	write_number(&out, ranges->key.count);
	for (int i = 0; i < ranges->key.count; i++)
		write_number(&out, ranges->key.columns[i]);
	write_number(&out, ranges->bits);
	write_number(&out, split);
	write_number(&out, ranges->count);
	for (int i = 0; i < ranges->count; i++)
		write_number(&out, ranges->prefixes[i] - (i > 0 ? ranges->prefixes[i - 1] : 0));
	return bytes_to_bytea(bytes_written(&out));
}

static RangeSet
read_request(ByteReader in, int *split)
{
	RangeSet ranges = {layout_read(&in)};

	ranges.key.count = read_number_up_to(&in, INDEX_MAX_KEYS);
	for (int i = 0; i < ranges.key.count; i++)
		ranges.key.columns[i] = read_number_up_to(&in, ranges.layout->width - 1);
	ranges.bits = read_number_up_to(&in, MAX_BITS);
	*split = read_number_up_to(&in, pg_leftmost_one_pos32(MAX_RANGES));
	ranges.count = read_number_up_to(&in, MAX_RANGES >> *split);
	ranges.prefixes = palloc(ranges.count * sizeof(uint64));
	for (int i = 0; i < ranges.count; i++)
		ranges.prefixes[i] = read_number(&in) + (i > 0 ? ranges.prefixes[i - 1] : 0);
	return ranges;
}

typedef struct Answering
{
	FunctionCallInfo fcinfo;
	StringInfoData batch;
} Answering;

static void
return_batch(Answering *answering)
{
	return_row(answering->fcinfo,
			   &(NullableDatum){PointerGetDatum(bytes_to_bytea(bytes_written(&answering->batch)))});
	answering->batch.len = 0;
}

static void
add_to_batch(ByteReader image, void *argument)
{
	Answering *answering = argument;

	if (answering->batch.len >= BATCH_BYTES)
		return_batch(answering);
	write_counted(&answering->batch, image);
}

/* Returns batches of images, or one batch of sums; one of no rows has no checksum. */
Datum
repl_scan_ranges(PG_FUNCTION_ARGS)
{
	Oid relid =
		RangeVarGetRelid(parse_relation_name(text_argument(fcinfo, 0, "tbl")), NoLock, false);
	int split;
	RangeSet ranges = read_request(bytea_reader(required_argument(fcinfo, 1, "request")), &split);
	Answering answering = {fcinfo};
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	RangeSum *sums;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	initStringInfo(&answering.batch);
	sums = split > 0 ? ranges_sum(relid, &ranges, split, snapshot) : NULL;
	if (sums == NULL)
		ranges_read(relid, &ranges, snapshot, add_to_batch, &answering);
	for (int i = 0; sums && i < ranges.count << split; i++)
	{
		write_number(&answering.batch, sums[i].rows);
		if (sums[i].rows > 0)
			write_number(&answering.batch, sums[i].checksum);
	}
	return_batch(&answering);
	UnregisterSnapshot(snapshot);
	return (Datum) 0;
}
