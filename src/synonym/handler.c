/*
 * handler.c
 *		What the server calls for synonyms.
 */
#include "postgres.h"

#include "synonym/synonym.h"
#include "synonym/wrapper.h"

PG_FUNCTION_INFO_V1(repl_wrapper_handler);

Datum
repl_wrapper_handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = makeNode(FdwRoutine);

	path_callbacks(routine);
	plan_callbacks(routine);
	scan_callbacks(routine);
	modify_callbacks(routine);
	routine->AnalyzeForeignTable = analyze_synonym;
	routine->ImportForeignSchema = import_schema;
	PG_RETURN_POINTER(routine);
}

void
synonyms_install(void)
{
	whole_statements_install();
	inserters_install();
	copy_hook_install();
}
