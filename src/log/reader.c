/*
 * reader.c
 *		Registering readers, and moving and dropping them.
 *
 * A reader holds a shared lock on its name while it reads, and whoever removes
 * its positions takes the lock exclusively.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/identity.h"
#include "base/keyed.h"
#include "base/names.h"
#include "base/site.h"
#include "base/triggers.h"
#include "log/purge.h"
#include "log/reader.h"

PG_FUNCTION_INFO_V1(repl_confirm);
PG_FUNCTION_INFO_V1(repl_drop_log_reader);
PG_FUNCTION_INFO_V1(repl_pending_changes);

/* Returns whether it got the lock. */
static bool
lock_name(const char *name, LOCKMODE mode, bool wait)
{
	return lock_name_in("reader_data", name, mode, wait);
}

/*
 * Finds where the holder of "token" can carry on with a query of this signature.
 * The result has a position but no ID if the token was issued to another name or
 * role, as when the view's database is a copy.
 */
Reader
reader_resume(const ReaderName *name, const char *signature, const pg_uuid_t *token)
{
	static const KeyedColumns position_columns = {
		"position_data_pkey",
		{"reader", "number", "memo", "next_xid", "running", "own_xid", "own_parts"}};
	static const KeyedColumns reader_columns = {"reader_data_pkey", {"name", "owner", "signature"}};
	Reader reader = {.why_not = "the view has no position in the log yet", .signature = signature};
	CatalogRow position;
	CatalogRow row;
	bool is_own;

	(void) lock_name(name->name, AccessShareLock, true);
	if (token == NULL)
		return reader;
	position = keyed_fetch(&position_columns, &(Datum){PointerGetDatum(token)});
	row = position ? keyed_fetch(&reader_columns, &position[0].value) : NULL;
	if (row == NULL)
	{
		reader.why_not = "the master does not know the view's position: the log or its reader was "
						 "dropped, or a database was restored or lost commits";
		return reader;
	}
	is_own = strcmp(row_text(row, 0), name->name) == 0;
	if (is_own || strncmp(row_text(row, 0), FILE_READER_PREFIX, strlen(FILE_READER_PREFIX)) == 0)
		reader.predecessor = DatumGetInt32(position[0].value);
	if (strcmp(row_text(row, 2), signature) != 0)
	{
		reader.why_not = "a table, column, key, policy or function that the query uses has changed";
		return reader;
	}
	reader.number = DatumGetInt64(position[1].value);
	reader.memo = position[2].isnull ? NULL : DatumGetByteaPP(position[2].value);
	reader.position = position_from_row(&position[3]);
	if (is_own && DatumGetObjectId(row[1].value) == GetUserId())
		reader.id = reader.predecessor;
	return reader;
}

/*
 * Whether no later position has been issued to the reader.  None will be to
 * another site that claims to be it, until our transaction ends.
 */
bool
reader_claim_latest(const Reader *reader)
{
	LockDatabaseObject(catalog_relation("position_data"), reader->id, 0, ExclusiveLock);
	return catalog_row("SELECT FROM repl.position_data WHERE reader = $1 AND number > $2 LIMIT 1",
					   "il", reader->id, reader->number) == NULL;
}

/* Unlike an ordinary invalidation, this one does not wait for our commit. */
void
signal_writers_now(const Log *log)
{
	SharedInvalidationMessage message = {.rc = {.id = SHAREDINVALRELCACHE_ID,
												.dbId = MyDatabaseId,
												.relId = log_signal_relation(log)}};

	SendSharedInvalidMessages(&message, 1);
	AcceptInvalidationMessages();

	/* If we abort, this makes our own backend forget the demand again. */
	CacheInvalidateRelcacheByRelid(log_signal_relation(log));
}

static bool
is_vacuum(VirtualTransactionId holder)
{
	PGPROC *proc = virtual_xact_proc(holder);

	return proc && (proc->statusFlags & (PROC_IS_AUTOVACUUM | PROC_IN_VACUUM)) != 0;
}

/*
 * Waits for the transactions, prepared ones too, that are writing now.  It hinders only their DDL.
 */
void
wait_for_writers(Oid master)
{
	ListCell *cell;

	foreach(cell, partition_tree(master, AccessShareLock))
	{
		VirtualTransactionId *holder;
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, lfirst_oid(cell));
		for (holder = GetLockConflicts(&tag, ShareLock, NULL); VirtualTransactionIdIsValid(*holder);
			 holder++)
			if (!is_vacuum(*holder))
				(void) VirtualXactLock(*holder, true);
	}
}

/*
 * Afterwards every transaction that a new snapshot does not see records what the
 * reader needs: a writer learns of the demand when it locks the table, and we
 * wait for those that had the lock already.
 */
void
reader_register(Reader *reader, const ReaderName *name, const char *signature, const List *needs,
				const pg_uuid_t *token)
{
	ListCell *cell;

	reader->id = DatumGetInt32(
		catalog_row("INSERT INTO repl.reader_data (name, owner, site, label, signature, replaces)"
					" VALUES ($1, $2, $3, $4, $5, nullif($6, 0)) RETURNING id",
					"tottti", name->name, GetUserId(), name->site ? name->site : site_name(),
					name->label, signature, reader->predecessor)[0]
			.value);
	reader->just_registered = true;
	foreach(cell, needs)
	{
		LogNeed *need = lfirst(cell);

		catalog_query("INSERT INTO repl.reader_log_data VALUES ($1, $2, $3, $4, $5)", "iiIIb",
					  reader->id, need->log.id, need->wanted, need->pinned, name->at_commit);
		signal_writers_now(&need->log);
	}

	/* From here on we hold the logs, but another's position may have gone until now. */
	if (reader->position)
	{
		Reader again = reader_resume(name, signature, token);

		reader->position = again.position;
		reader->why_not = again.why_not;
	}

	/* Those writers may be waiting for us, and have recorded all columns meanwhile. */
	foreach(cell, name->at_commit ? NIL : needs)
		wait_for_writers(((LogNeed *) lfirst(cell))->log.master);
}

static void
drop_reader(int32 id, bool purge)
{
	ListCell *cell;

	foreach(cell, catalog_query("WITH r AS (DELETE FROM repl.reader_data WHERE id = $1),"
								" p AS (DELETE FROM repl.position_data WHERE reader = $1),"
								" t AS (DELETE FROM repl.total_data WHERE reader = $1)"
								" DELETE FROM repl.reader_log_data WHERE reader = $1 RETURNING log",
								"i", id))
	{
		Log log;

		if (!log_by_id(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value), &log))
			continue;
		CacheInvalidateRelcacheByRelid(log_signal_relation(&log));
		if (purge)
			purge_at_commit(log.id, true);
	}
}

/* "readers" has a row with an ID for each. */
static void
drop_readers(const List *readers)
{
	ListCell *cell;

	foreach(cell, readers)
		drop_reader(DatumGetInt32(((CatalogRow) lfirst(cell))[0].value), true);
}

/* False if it is reading just now.  The caller purges. */
bool
reader_try_drop(const char *name, int32 id)
{
	if (!lock_name(name, AccessExclusiveLock, false))
		return false;
	drop_reader(id, false);
	return true;
}

/*
 * The current role's reader has durably stored "token", and will not come back
 * with an earlier one; with NULL it will not come back at all.  If the reader is
 * reading again already, its next confirmation does for this one.
 */
void
reader_confirm(const char *name, const pg_uuid_t *token)
{
	ListCell *cell;

	if (!lock_name(name, AccessExclusiveLock, false))
		return;
	if (token == NULL)
	{
		drop_readers(catalog_query(
			"WITH b AS (DELETE FROM repl.branch_data WHERE reader = $1 AND owner = $2)"
			" SELECT id FROM repl.reader_data WHERE name = $1 AND owner = $2",
			"to", name, GetUserId()));
		return;
	}
	foreach(
		cell,
		catalog_query(
			"WITH confirmed AS ("
			"  SELECT r.id, r.replaces, p.number"
			"  FROM repl.position_data p JOIN repl.reader_data r ON r.id = p.reader"
			"  WHERE p.token = $3 AND r.name = $1 AND r.owner = $2),"
			" earlier AS ("
			"  DELETE FROM repl.position_data"
			"  WHERE reader = (SELECT id FROM confirmed)"
			"    AND number < (SELECT number FROM confirmed))"
			" SELECT r.id, true FROM confirmed c, repl.reader_data r"
			" WHERE r.name = $1 AND r.id < c.id AND r.owner = $2"
			" UNION SELECT r.id, true FROM confirmed c JOIN repl.reader_data r ON r.id = c.replaces"
			" UNION ALL"
			" SELECT log, false FROM repl.reader_log_data"
			" WHERE reader = (SELECT id FROM confirmed)",
			"tou", name, GetUserId(), token))
	{
		CatalogRow row = lfirst(cell);

		if (DatumGetBool(row[1].value))
			drop_readers(list_make1(row));
		else
			purge_at_commit(DatumGetInt32(row[0].value), false);
	}
}

/* Whoever owns it.  Returns whether there was such a reader. */
bool
reader_drop(const char *name)
{
	List *readers;

	(void) lock_name(name, AccessExclusiveLock, true);
	readers = catalog_query("SELECT id FROM repl.reader_data WHERE name = $1", "t", name);
	drop_readers(readers);
	return readers != NIL;
}

/* The caller's lock on the master keeps them from reading. */
void
readers_drop_of_log(int32 log)
{
	drop_readers(catalog_query("SELECT reader FROM repl.reader_log_data WHERE log = $1", "i", log));
}

/*
 * The positions with which one reader of a log, or with 0 any, may come back.
 * One that the snapshot does not see yet needs everything.
 */
List *
log_positions(int32 log, int32 reader, Snapshot snapshot)
{
	List *unplaced = reader ? NIL : log_demand(log).readers;
	List *positions = NIL;
	ListCell *cell;

	foreach(cell,
			catalog_query_at(snapshot,
							 "SELECT p.reader, " POSITION_COLUMNS " FROM repl.reader_log_data n"
							 " JOIN repl.position_data p USING (reader)"
							 " WHERE n.log = $1 AND $2 IN (0, n.reader)",
							 "ii", log, reader))
	{
		CatalogRow row = lfirst(cell);

		unplaced = list_delete_int(unplaced, DatumGetInt32(row[0].value));
		positions = lappend(positions, position_from_row(&row[1]));
	}
	return unplaced ? list_make1(palloc0(sizeof(Position))) : positions;
}

/* As a list; the one of those that was issued first, if any. */
List *
log_oldest_position(int32 log)
{
	CatalogRow row = catalog_row(
		"SELECT " POSITION_COLUMNS " FROM repl.position_data p"
		" WHERE (SELECT true FROM repl.reader_log_data WHERE log = $1 AND reader = p.reader)"
		" ORDER BY number LIMIT 1",
		"i", log);

	return row ? list_make1(position_from_row(row)) : NIL;
}

Datum
repl_confirm(PG_FUNCTION_ARGS)
{
	ArrayIterator names = array_create_iterator(PG_GETARG_ARRAYTYPE_P(0), 0, NULL);
	ArrayIterator tokens = array_create_iterator(PG_GETARG_ARRAYTYPE_P(1), 0, NULL);
	NullableDatum name;
	NullableDatum token;

	while (array_iterate(names, &name.value, &name.isnull) &&
		   array_iterate(tokens, &token.value, &token.isnull))
		if (!name.isnull)
			reader_confirm(TextDatumGetCString(name.value),
						   token.isnull ? NULL : DatumGetUUIDP(token.value));
	PG_RETURN_VOID();
}

Datum
repl_drop_log_reader(PG_FUNCTION_ARGS)
{
	char *name = text_argument(fcinfo, 0, "reader");
	ListCell *cell;

	foreach(cell, catalog_query("SELECT l.master FROM repl.reader_data r"
								" JOIN repl.reader_log_data n ON n.reader = r.id"
								" JOIN repl.log_data l ON l.id = n.log WHERE r.name = $1",
								"t", name))
		require_relation_owner(DatumGetObjectId(((CatalogRow) lfirst(cell))[0].value));
	if (catalog_row("SELECT FROM repl.reader_data r JOIN repl.reader_log_data n ON n.reader = r.id"
					" WHERE r.name = $1 AND n.at_commit",
					"t", name))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("log reader \"%s\" is a view that is refreshed on commit", name),
			errhint(
				"It holds no changes back. Drop the view, or pass on_commit => false to repl.alter_mview()."));
	if (!reader_drop(name))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("log reader \"%s\" does not exist", name),
				errhint("See column \"reader\" of repl.log_readers."));
	PG_RETURN_VOID();
}

static bool
count_changes(const LogRow *row, void *total)
{
	*(int64 *) total += row->changes;
	return true;
}

/* Null for one who may not monitor the log: a count tells of rows that a policy may hide. */
Datum
repl_pending_changes(PG_FUNCTION_ARGS)
{
	int32 reader = PG_ARGISNULL(1) ? 0 : PG_GETARG_INT32(1);
	Snapshot snapshot = GetActiveSnapshot();
	List *positions;
	int64 total = 0;
	Log log;

	if (PG_ARGISNULL(0) || !log_by_id(PG_GETARG_INT32(0), &log) ||
		!may_monitor(relation_owner(log.master)))
		PG_RETURN_NULL();
	positions = log_positions(log.id, reader, snapshot);
	log_scan(&log, positions, snapshot, count_changes, &total);
	PG_RETURN_INT64(total);
}
