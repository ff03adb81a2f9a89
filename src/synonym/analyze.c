/*
 * analyze.c
 *		ANALYZE of a synonym.  The remote side draws the sample.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "synonym/wrapper.h"

/* Pages only weigh a partition's sample against the others'. */
#define ROWS_PER_PAGE 50

static Link *
owners_link(Relation rel)
{
	return link_get_as(GetForeignServerIdByRelId(RelationGetRelid(rel)), rel->rd_rel->relowner);
}

static double
count_rows(Relation rel)
{
	Link *link = owners_link(rel);
	const PGresult *result;

	link_submit(link, FOR_USER,
				psprintf("SELECT pg_catalog.count(*) FROM %s",
						 remote_table_name(remote_table(RelationGetRelid(rel)))));
	result = link_finish(link);
	return PQntuples(result) == 1 ? strtod(PQgetvalue(result, 0, 0), NULL) : 0;
}

static int
acquire_sample(Relation rel, int level, HeapTuple *sample, int wanted, double *live, double *dead)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl sample row", ALLOCSET_DEFAULT_SIZES);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsVirtual);
	List *columns;
	char *names = describe_stored_row(rel, &columns);
	RemoteRows *rows = remote_rows_create(owners_link(rel), FOR_USER, columns);
	int count = 0;

	*live = count_rows(rel);
	*dead = 0;
	remote_rows_open(rows,
					 psprintf("SELECT %s FROM %s WHERE pg_catalog.random() < %.10f"
							  " ORDER BY pg_catalog.random() LIMIT %d",
							  names, remote_table_name(remote_table(RelationGetRelid(rel))),
							  Min(2.0 * wanted / Max(*live, 1), 1), wanted),
					 ROWS_READ_AHEAD);
	while (count < wanted)
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		const TupleTableSlot *row = remote_rows_next(rows);

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(caller);
		if (row == NULL)
			break;
		store_returned_row(row, 0, slot);
		sample[count++] = ExecCopySlotHeapTuple(slot);
		MemoryContextReset(row_context);
	}
	remote_rows_close(rows);
	ExecDropSingleTupleTableSlot(slot);
	*live = Max(*live, count);
	ereport(level, errmsg("\"%s\": table contains %.0f rows, %d rows in sample",
						  RelationGetRelationName(rel), *live, count));
	return count;
}

bool
analyze_synonym(Relation rel, AcquireSampleRowsFunc *acquire, BlockNumber *pages)
{
	double estimate = count_rows(rel) / ROWS_PER_PAGE + 1;

	*acquire = acquire_sample;
	*pages = (BlockNumber) Min(estimate, PG_INT32_MAX);
	return true;
}
