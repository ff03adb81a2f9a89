/*
 * result.c
 *		Returning the rows of a set-returning function.
 */
#include "postgres.h"

#include "base/result.h"

void
return_row(FunctionCallInfo fcinfo, const NullableDatum *columns)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	Datum values[FUNC_MAX_ARGS];
	bool nulls[FUNC_MAX_ARGS];

	for (int i = 0; i < set->setDesc->natts; i++)
	{
		values[i] = columns[i].value;
		nulls[i] = columns[i].isnull;
	}
	tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
}
