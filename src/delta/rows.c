/*
 * rows.c
 *		Rows with weights, in memory or a temporary file.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"

#include "base/compat.h"
#include "delta/rows.h"

/* The parts of maintenance_work_mem that each set of rows, and its netting, may take. */
#define STORE_SHARE 16
#define NETTING_SHARE 4

Rows *
rows_create(TupleDesc desc)
{
	Rows *rows = palloc0(sizeof(Rows));

	rows->desc = desc;
	rows->width = desc->natts - 1;
	rows->store = tuplestore_begin_heap(false, false, maintenance_work_mem / STORE_SHARE);
	rows->slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	rows->values = palloc0(desc->natts * sizeof(Datum));
	rows->nulls = palloc0(desc->natts * sizeof(bool));
	return rows;
}

/* A value from a table may be compressed or kept apart, where the same from a log is not. */
static void
tally_row(Rows *rows, int64 weight)
{
	List *copies = NIL;
	MinimalTuple tuple;

	for (int i = 0; i < rows->width; i++)
	{
		struct varlena *value = (struct varlena *) DatumGetPointer(rows->values[i]);

		if (rows->nulls[i] || TupleDescAttr(rows->desc, i)->attlen != -1 ||
			!(VARATT_IS_EXTERNAL(value) || VARATT_IS_COMPRESSED(value)))
			continue;
		copies = lappend(copies, detoast_attr(value));
		rows->values[i] = PointerGetDatum(llast(copies));
	}
	tuple = heap_form_minimal_tuple(rows->desc, rows->values, rows->nulls, 0);
	tally_add(rows->netting, byte_reader((char *) tuple, tuple->t_len), weight);
	list_free_deep(copies);
	pfree(tuple);
}

void
rows_add(Rows *rows, const Datum *values, const bool *nulls, int64 weight)
{
	if (values != rows->values)
	{
		memcpy(rows->values, values, rows->width * sizeof(Datum));
		memcpy(rows->nulls, nulls, rows->width * sizeof(bool));
	}
	rows->values[rows->width] = Int64GetDatum(rows->netting ? 0 : weight);
	if (rows->netting)
	{
		tally_row(rows, weight);
		return;
	}
	tuplestore_putvalues(rows->store, rows->desc, rows->values, rows->nulls);
	rows->count++;
	rows->any_came |= weight > 0;
	rows->any_went |= weight < 0;
}

void
rows_begin_netting(Rows *rows)
{
	rows->netting = tally_create(maintenance_work_mem / NETTING_SHARE);
}

void
rows_end_netting(Rows *rows)
{
	Tally *tally = rows->netting;
	ByteReader bytes;
	int64 weight;

	rows->netting = NULL;
	while ((weight = tally_next(tally, &bytes)) != 0)
	{
		size_t length = bytes.end - bytes.at;

		ExecStoreMinimalTuple(memcpy(palloc(length), bytes.at, length), rows->slot, true);
		slot_getallattrs(rows->slot);
		rows_add(rows, rows->slot->tts_values, rows->slot->tts_isnull, weight);
	}
	ExecClearTuple(rows->slot);
	tally_end(tally);
}

void
rows_rewind(Rows *rows)
{
	tuplestore_select_read_pointer(rows->store, 0);
	tuplestore_rescan(rows->store);
}

int64
rows_next(Rows *rows)
{
	MemoryContext caller = MemoryContextSwitchTo(rows->slot->tts_mcxt);
	bool found = tuplestore_gettupleslot(rows->store, true, false, rows->slot);

	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	if (!found)
		return 0;
	slot_getallattrs(rows->slot);
	return DatumGetInt64(rows->slot->tts_values[rows->width]);
}

void
rows_end(Rows *rows)
{
	ExecDropSingleTupleTableSlot(rows->slot);
	tuplestore_end(rows->store);
}
