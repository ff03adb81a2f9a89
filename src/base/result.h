/*
 * result.h
 *		Returning the rows of a set-returning function.
 */
#ifndef REPL_BASE_RESULT_H
#define REPL_BASE_RESULT_H

#include "funcapi.h"
#include "utils/builtins.h"

#define NO_VALUE ((NullableDatum){.isnull = true})

/* Null for NULL or an empty string. */
static inline NullableDatum
text_or_null(const char *string)
{
	return string && string[0] ? (NullableDatum){CStringGetTextDatum(string)} : NO_VALUE;
}

/* After InitMaterializedSRF. */
extern void return_row(FunctionCallInfo fcinfo, const NullableDatum *columns);

#endif
