/*
 * scales.c
 *		repl.scale_counts(), which counts numbers by their digits after the point.
 *
 * A sum shows as many as the term that has most, so it must lose some when that goes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/numeric.h"

#include "delta/totals.h"

PG_FUNCTION_INFO_V1(repl_count_scale);
PG_FUNCTION_INFO_V1(repl_add_scale_counts);

static int
scales_length(ArrayType *counts)
{
	if (ARR_NDIM(counts) > 1 || ARR_HASNULL(counts))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("counts of scales must have one dimension and no nulls"));
	return ARR_NDIM(counts) ? ARR_DIMS(counts)[0] : 0;
}

static int64 *
scales_data(ArrayType *counts)
{
	return (int64 *) ARR_DATA_PTR(counts);
}

/* A copy with at least this many counts. */
static ArrayType *
scales_widen(ArrayType *counts, int length)
{
	int old_length = scales_length(counts);
	Datum *values = palloc0(Max(length, old_length) * sizeof(Datum));

	memcpy(values, scales_data(counts), old_length * sizeof(int64));
	return construct_array(values, Max(length, old_length), INT8OID, sizeof(int64), true,
						   TYPALIGN_DOUBLE);
}

ArrayType *
scales_add(ArrayType *counts, ArrayType *more, int64 weight)
{
	ArrayType *sum = scales_widen(counts, scales_length(more));

	for (int i = 0; i < scales_length(more); i++)
		scales_data(sum)[i] += weight * scales_data(more)[i];
	return sum;
}

int
scales_greatest(ArrayType *counts)
{
	int scale = scales_length(counts) - 1;

	while (scale > 0 && scales_data(counts)[scale] <= 0)
		scale--;
	return Max(scale, 0);
}

Datum
repl_count_scale(PG_FUNCTION_ARGS)
{
	ArrayType *counts = PG_GETARG_ARRAYTYPE_P(0);
	Numeric number = PG_GETARG_NUMERIC(1);
	int scale;

	if (numeric_is_nan(number) || numeric_is_inf(number))
		PG_RETURN_ARRAYTYPE_P(counts);
	scale = DatumGetInt32(DirectFunctionCall1(numeric_scale, NumericGetDatum(number)));
	if (scale >= scales_length(counts) || !AggCheckCallContext(fcinfo, NULL))
		counts = scales_widen(counts, scale + 1);
	scales_data(counts)[scale]++;
	PG_RETURN_ARRAYTYPE_P(counts);
}

Datum
repl_add_scale_counts(PG_FUNCTION_ARGS)
{
	PG_RETURN_ARRAYTYPE_P(scales_add(PG_GETARG_ARRAYTYPE_P(0), PG_GETARG_ARRAYTYPE_P(1), 1));
}
