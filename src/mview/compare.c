/*
 * compare.c
 *		The rows in which a view differs from its query.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/result.h"
#include "change/json.h"
#include "mview/compare.h"
#include "mview/fetch.h"
#include "mview/receive.h"
#include "mview/table.h"

struct DifferenceList
{
	FunctionCallInfo fcinfo;
	JsonForm *form;
	RowKey key;
	MemoryContext row_context;
};

typedef struct Comparison
{
	Sink sink;
	Mview *mview;
	FunctionCallInfo fcinfo;
	Answer answer;
	Target *target;
	Diff *diff;
	Change scratch;
	DifferenceList *list;
} Comparison;

DifferenceList *
difference_list(FunctionCallInfo fcinfo, const Layout *layout, const List *names, const RowKey *key)
{
	DifferenceList *list = palloc(sizeof(DifferenceList));

	*list = (DifferenceList){
		fcinfo, json_form(layout, names), *key,
		AllocSetContextCreate(CurrentMemoryContext, "repl compare", ALLOCSET_DEFAULT_SIZES)};
	return list;
}

void
return_difference(const Field *here, const Field *there, void *argument)
{
	const DifferenceList *list = argument;
	MemoryContext caller = MemoryContextSwitchTo(list->row_context);

	return_row(list->fcinfo,
			   (NullableDatum[]){text_or_null(here == NULL	  ? "missing"
											  : there == NULL ? "extra"
															  : "changed"),
								 json_key_of(list->form, here ? here : there, &list->key),
								 json_object_of(list->form, here),
								 json_object_of(list->form, there)});
	MemoryContextSwitchTo(caller);
	MemoryContextReset(list->row_context);
}

static void
pass_difference(const RowAddress *address, const Field *here, const Field *there, void *list)
{
	return_difference(here, there, list);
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
	comparison->list =
		difference_list(comparison->fcinfo, answer->layout, mview->table_columns, &key);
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

	diff_end(comparison->diff, pass_difference, comparison->list);
	target_close(comparison->target);
}

void
mview_compare(FunctionCallInfo fcinfo, Oid relid)
{
	Comparison comparison = {
		{take_answer, take_batch, take_end, true}, mview_lookup(relid), fcinfo};
	Fetch fetch = {comparison.mview, mview_request(comparison.mview, WISH_COMPLETE, false),
				   &comparison.sink};

	LockRelationOid(relid, AccessShareLock);
	PushActiveSnapshot(GetTransactionSnapshot());
	fetch_all(list_make1(&fetch));
	PopActiveSnapshot();
}
