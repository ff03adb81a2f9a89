/*
 * compare.c
 *		repl.compare(): the rows in which a view differs from its query.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "mview/commands.h"
#include "mview/fetch.h"
#include "mview/receive.h"
#include "mview/table.h"

PG_FUNCTION_INFO_V1(repl_compare);

/* Some of an image's fields, as a record. */
typedef struct Projection
{
	TupleDesc desc;
	int *fields;
} Projection;

typedef struct Comparison
{
	Sink sink;
	Mview *mview;
	ReturnSetInfo *set;
	Answer answer;
	Target *target;
	Diff *diff;
	Change scratch;
	Projection row;
	Projection key;
	FmgrInfo to_jsonb;
	MemoryContext row_context;
} Comparison;

/* With no "fields", all of them. */
static Projection
make_projection(const Target *target, const int *fields, int count)
{
	Projection projection = {CreateTemplateTupleDesc(count), palloc(count * sizeof(int))};

	for (int i = 0; i < count; i++)
	{
		projection.fields[i] = fields ? fields[i] : i;
		TupleDescCopyEntry(projection.desc, (AttrNumber) (i + 1), RelationGetDescr(target->root),
						   target->attnums[projection.fields[i]]);
	}
	projection.desc = BlessTupleDesc(projection.desc);
	return projection;
}

static Datum
image_to_jsonb(Comparison *comparison, const Projection *projection, const Field *image,
			   bool *isnull)
{
	int width = projection->desc->natts;
	Datum *values = palloc(width * sizeof(Datum));
	bool *nulls = palloc(width * sizeof(bool));

	*isnull = image == NULL || width == 0;
	if (*isnull)
		return (Datum) 0;
	for (int i = 0; i < width; i++)
		values[i] = codec_decode(&comparison->target->codecs[projection->fields[i]],
								 image[projection->fields[i]], &nulls[i]);
	return FunctionCall1(&comparison->to_jsonb,
						 HeapTupleGetDatum(heap_form_tuple(projection->desc, values, nulls)));
}

static void
return_difference(const RowAddress *address, const Field *here, const Field *there, void *argument)
{
	Comparison *comparison = argument;
	MemoryContext caller = MemoryContextSwitchTo(comparison->row_context);
	bool nulls[4] = {false};
	Datum values[] = {CStringGetTextDatum(here == NULL	  ? "missing"
										  : there == NULL ? "extra"
														  : "changed"),
					  image_to_jsonb(comparison, &comparison->key, here ? here : there, &nulls[1]),
					  image_to_jsonb(comparison, &comparison->row, here, &nulls[2]),
					  image_to_jsonb(comparison, &comparison->row, there, &nulls[3])};

	tuplestore_putvalues(comparison->set->setResult, comparison->set->setDesc, values, nulls);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(comparison->row_context);
}

static void
take_answer(Sink *sink, const Answer *answer)
{
	Comparison *comparison = (Comparison *) sink;
	Mview *mview = comparison->mview;
	RowKey key;

	if (table_mismatched_columns(mview, answer->layout) != NIL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the columns of materialized view %s have other types than its query",
					   mview->label),
				errhint("Refresh it."));
	comparison->answer = *answer;
	key = table_key(mview, answer);
	comparison->target = target_open(mview->relid, AccessShareLock, answer->layout,
									 mview->table_columns, &key, GetActiveSnapshot());
	comparison->diff = diff_begin(comparison->target, maintenance_work_mem);
	comparison->scratch = make_change(answer->layout->width);
	comparison->row = make_projection(comparison->target, NULL, answer->layout->width);
	comparison->key = make_projection(comparison->target, key.columns, key.count);
}

static void
take_batch(Sink *sink, ByteReader batch)
{
	Comparison *comparison = (Comparison *) sink;

	(void) diff_add_batch(comparison->diff, batch, &comparison->scratch, &comparison->answer);
}

static void
take_end(Sink *sink)
{
	Comparison *comparison = (Comparison *) sink;

	diff_end(comparison->diff, return_difference, comparison);
	target_close(comparison->target);
}

Datum
repl_compare(PG_FUNCTION_ARGS)
{
	Comparison comparison = {
		.sink = {take_answer, take_batch, take_end, true},
		.mview = mview_lookup(DatumGetObjectId(required_argument(fcinfo, 0, "tbl"))),
		.set = (ReturnSetInfo *) fcinfo->resultinfo};
	Fetch fetch = {comparison.mview, mview_request(comparison.mview, WISH_COMPLETE, false),
				   &comparison.sink};

	refuse_unsupported(!PG_ARGISNULL(1), "link");
	LockRelationOid(comparison.mview->relid, AccessShareLock);
	InitMaterializedSRF(fcinfo, 0);
	fmgr_info(F_TO_JSONB, &comparison.to_jsonb);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSONB, JSONBOID,
											 list_make1(makeNullConst(RECORDOID, -1, InvalidOid)),
											 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
					   &comparison.to_jsonb);
	comparison.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl compare", ALLOCSET_DEFAULT_SIZES);
	PushActiveSnapshot(GetTransactionSnapshot());
	fetch_all(list_make1(&fetch));
	PopActiveSnapshot();
	return (Datum) 0;
}
