/*
 * stake.c
 *		What this site would lose if a remote transaction committed and ours did not.
 *
 * A transaction ID or a WAL record does not tell: nextval() and pruning leave those too.  The
 * statistics system knows which tables the transaction has written, less what it rolled back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/pgstat_internal.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "link/stake.h"

typedef struct Exemption
{
	TransactionId xid; /* of its subtransaction */
	int64 rows;
} Exemption;

static List *exemptions;

/* For the current subtransaction and its committed children. */
static const PgStat_TableXactStatus *
written_tables(void)
{
	return pgstat_get_xact_stack_level(GetCurrentTransactionNestLevel())->first;
}

static int64
catalog_rows_written(void)
{
	int64 rows = 0;

	for (const PgStat_TableXactStatus *table = written_tables(); table; table = table->next)
		if (IsCatalogRelationOid(table_status_relid(table->parent)))
			rows += table->tuples_inserted + table->tuples_updated + table->tuples_deleted;
	return rows;
}

int64
stake_begin_exemption(void)
{
	return catalog_rows_written();
}

void
stake_end_exemption(int64 begun)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Exemption *latest = exemptions ? llast(exemptions) : NULL;

	if (latest == NULL || latest->xid != GetCurrentTransactionIdIfAny())
	{
		latest = palloc0(sizeof(Exemption));
		latest->xid = GetCurrentTransactionIdIfAny();
		exemptions = lappend(exemptions, latest);
	}
	latest->rows += catalog_rows_written() - begun;
	MemoryContextSwitchTo(caller);
}

void
stake_at_end_of_transaction(void)
{
	exemptions = NIL;
}

static bool
has_run_ddl(void)
{
	int64 rows = catalog_rows_written();
	ListCell *cell;

	foreach(cell, exemptions)
		if (TransactionIdIsCurrentTransactionId(((Exemption *) lfirst(cell))->xid))
			rows -= ((Exemption *) lfirst(cell))->rows;
	return rows > 0;
}

static Stake
stake_in_table(Oid relid)
{
	if (IsCatalogRelationOid(relid) || get_rel_relkind(relid) == '\0' ||
		get_rel_relkind(relid) == RELKIND_TOASTVALUE ||
		get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		return STAKE_NONE;
	return relid == catalog_relation("job_data") || relid == catalog_relation("job_run_data")
			   ? STAKE_RECORDS
			   : STAKE_DATA;
}

/* At commit.  A serializable transaction can still fail, so a remote one had better wait. */
Stake
local_stake(void)
{
	Stake stake = STAKE_NONE;

	if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return STAKE_NONE;
	if (pgstat_track_counts ? has_run_ddl() : XactLastRecEnd != InvalidXLogRecPtr)
		return STAKE_DATA;
	for (const PgStat_TableXactStatus *table = written_tables(); table && stake != STAKE_DATA;
		 table = table->next)
	{
		Stake in_table = stake_in_table(table_status_relid(table->parent));

		stake = Max(stake, in_table);
	}
	return stake == STAKE_NONE && IsolationIsSerializable() ? STAKE_RECORDS : stake;
}
