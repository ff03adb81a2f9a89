/*
 * job.c
 *		A job's entry in our catalog, and the lock that keeps its runs apart.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/timestamp.h"

#include "base/catalog.h"
#include "job/job.h"

#define JOB_LOCK_KIND 29797

#define SELECT_JOB                                                                                 \
	"SELECT name, owner, kind, what, schedule, search_path, time_zone, next_date, planned,"        \
	" anchor, broken, failures, strikes, runs, queue FROM repl.job_data WHERE job = $1"

/* NULL if there is none. */
Job *
job_find(int64 id, bool for_update)
{
	CatalogRow row = catalog_row(for_update ? SELECT_JOB " FOR UPDATE" : SELECT_JOB, "l", id);
	Job *job;

	if (row == NULL)
		return NULL;
	job = palloc(sizeof(Job));
	*job = (Job){.id = id,
				 .name = row_text(row, 0),
				 .owner = DatumGetObjectId(row[1].value),
				 .kind = DatumGetChar(row[2].value),
				 .what = row_text(row, 3),
				 .schedule = row_text(row, 4),
				 .search_path = row_text(row, 5),
				 .time_zone = row_text(row, 6),
				 .next_date = DatumGetTimestampTz(row[7].value),
				 .planned = DatumGetTimestampTz(row[8].value),
				 .anchor = DatumGetTimestampTz(row[9].value),
				 .broken = DatumGetBool(row[10].value),
				 .failures = DatumGetInt32(row[11].value),
				 .strikes = DatumGetInt32(row[12].value),
				 .runs = DatumGetInt64(row[13].value),
				 .queue = DatumGetObjectId(row[14].value)};
	return job;
}

/* With the ID that the caller has drawn. */
void
job_insert(Job *job)
{
	catalog_query("INSERT INTO repl.job_data (job, name, owner, kind, what, schedule, search_path,"
				  "  time_zone, next_date, planned, anchor)"
				  " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9, $9)",
				  "ltodttttz", job->id, job->name, job->owner, CHAROID,
				  CharGetDatum((char) job->kind), job->what, job->schedule, job->search_path,
				  job->time_zone, job->next_date);
}

void
job_update(const Job *job)
{
	catalog_query("UPDATE repl.job_data SET owner = $2, kind = $3, what = $4, schedule = $5,"
				  " search_path = $6, time_zone = $7, next_date = $8, planned = $9, anchor = $10,"
				  " broken = $11, failures = $12, strikes = $13 WHERE job = $1",
				  "lodttttzzzbii", job->id, job->owner, CHAROID, CharGetDatum((char) job->kind),
				  job->what, job->schedule, job->search_path, job->time_zone, job->next_date,
				  job->planned, job->anchor, job->broken, job->failures, job->strikes);
}

void
job_delete(int64 id)
{
	catalog_query("WITH history AS (DELETE FROM repl.job_run_data WHERE ring = $1)"
				  " DELETE FROM repl.job_data WHERE job = $1",
				  "l", id);
}

/*
 * An advisory lock, since a session keeps only those through an abort.  Its last
 * field is one that the SQL functions never use; repl.job_lock_data knows it.
 */
static LOCKTAG
job_tag(int64 id)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (id >> 32), (uint32) id, JOB_LOCK_KIND);
	return tag;
}

/* Returns whether it got the lock. */
bool
job_lock(int64 id, bool for_session, bool wait)
{
	LOCKTAG tag = job_tag(id);

	return LockAcquire(&tag, ExclusiveLock, for_session, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

/* For a session's lock. */
void
job_unlock(int64 id)
{
	LOCKTAG tag = job_tag(id);

	(void) LockRelease(&tag, ExclusiveLock, true);
}

/*
 * A session that loads jobs from a dump keeps all the database's jobs waiting for
 * as long as it lasts, since their tables may not be complete before.
 */
void
jobs_hold_for_restore(void)
{
	LOCKTAG tag = job_tag(0);

	(void) LockAcquire(&tag, RowExclusiveLock, true, false);
}

bool
jobs_are_held(void)
{
	LOCKTAG tag = job_tag(0);

	return LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL;
}
