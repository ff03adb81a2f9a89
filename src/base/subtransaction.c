/*
 * subtransaction.c
 *		Trying something that may fail without ending the transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/resowner.h"

#include "base/subtransaction.h"

/* Runs a step in the caller's memory context.  If it fails, rolls it back and returns its error. */
ErrorData *
catch_step(void (*step)(void *), void *argument)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(caller);
	PG_TRY();
	{
		step(argument);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;
	return error;
}

/* The same, but a cancellation is raised again. */
ErrorData *
try_step(void (*step)(void *), void *argument)
{
	ErrorData *error = catch_step(step, argument);

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

/* Without a hint of ours, the error's own stays. */
void
report_as_warning(const ErrorData *error, const char *message, const char *hint)
{
	hint = hint ? hint : error->hint;
	ereport(WARNING, errcode(error->sqlerrcode), errmsg("%s", message),
			errdetail_internal("%s", error->message), hint ? errhint("%s", hint) : 0);
}
