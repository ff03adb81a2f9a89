/*
 * sequence.c
 *		Giving each master its own values of the sequences that a group's columns draw from.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "catalog/pg_sequence.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "master/group.h"

static object_access_hook_type next_hook;
static bool setval_was_called;
static bool aligning;

/*
 * The rows have the sequence, the column, whether that is an integer, and another group that uses
 * it.
 */
static List *
sequences_of(const Member *member)
{
	return catalog_query(
		"SELECT u.sequence, u.name, u.is_integer,"
		" (SELECT min(g.name) FROM repl.member_data m JOIN repl.master_group_data g USING (log)"
		"  JOIN repl.sequence_use_data o ON o.tbl = m.tbl"
		"  WHERE o.sequence = u.sequence AND m.active AND m.log <> $2)"
		" FROM repl.sequence_use_data u WHERE u.tbl = $1",
		"oi", member->relid, member->log);
}

static int64
query_number(Oid role, const char *sql)
{
	SavedIdentity saved = identity_assume(role);
	int64 number;

	settings_pin_search_path();
	SPI_connect();
	if (SPI_execute(sql, false, 1) != SPI_OK_SELECT || SPI_processed != 1)
		elog(ERROR, "could not run \"%s\"", sql);
	number =
		DatumGetInt64(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &(bool){0}));
	SPI_finish();
	identity_restore(saved);
	return number;
}

/* With a direction, the next in it that the sequence has not given. */
static int64
last_value(CatalogRow use, int direction)
{
	Oid sequence = DatumGetObjectId(use[0].value);

	return query_number(relation_owner(sequence),
						psprintf("SELECT last_value + is_called::int * %d FROM %s", direction,
								 relation_sql_name(sequence)));
}

/* Our own statements are no news. */
static void
alter_sequence(const char *name, const char *clauses)
{
	aligning = true;
	PG_TRY();
	{
		run_command("ALTER SEQUENCE %s %s", name, clauses);
	}
	PG_FINALLY();
	{
		aligning = false;
	}
	PG_END_TRY();
}

/* The first from "value" on, in that direction, that is this site's. */
static int64
own_value(int64 value, int direction, int32 slot)
{
	int64 distance = direction * (direction * (slot + 1) - value % MAX_MASTERS);

	if (pg_add_s64_overflow(
			value, direction * ((distance % MAX_MASTERS + MAX_MASTERS) % MAX_MASTERS), &value))
		ereport(ERROR, errcode(ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED),
				errmsg("a sequence has no values left for this site"));
	return value;
}

static Form_pg_sequence
sequence_form(CatalogRow use)
{
	return (Form_pg_sequence) GETSTRUCT(SearchSysCacheCopy1(SEQRELID, use[0].value));
}

/*
 * Its owner, or whoever may alter it, gives a sequence to a group; after that, anyone has it
 * realigned.
 */
static SavedIdentity
assume_aligner(Oid sequence, Form_pg_sequence form)
{
	if (llabs(form->seqincrement) != MAX_MASTERS)
		require_relation_owner(sequence);
	return identity_assume(relation_owner(sequence));
}

/* It goes on past the column's values, and from "floor" if that is given. */
static void
align(const Member *member, CatalogRow use, const int64 *floor)
{
	Oid sequence = DatumGetObjectId(use[0].value);
	char *name = relation_sql_name(sequence);
	Form_pg_sequence form = sequence_form(use);
	int direction = form->seqincrement > 0 ? 1 : -1;
	SavedIdentity saved;
	int64 next;

	if (!use[3].isnull)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("sequence %s serves master group \"%s\" already", name, row_text(use, 3)),
				errhint("Put the tables that share it in one group."));
	if (form->seqcycle)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("sequence %s would cycle into other masters' values", name),
				errhint("Make it NO CYCLE."));

	/* This also stops others from drawing. */
	saved = assume_aligner(sequence, form);
	alter_sequence(name, psprintf("INCREMENT %d START %lld", direction * MAX_MASTERS,
								  (long long) own_value(form->seqstart, direction, member->slot)));
	next = last_value(use, direction);
	if (floor)
		next = direction > 0 ? Max(next, *floor) : Min(next, *floor);
	if (DatumGetBool(use[2].value))
		next = query_number(relation_owner(member->relid),
							psprintf("SELECT %s(%s)::int8 + %d, %lld) FROM %s",
									 direction > 0 ? "greatest(max" : "least(min",
									 quote_identifier(row_text(use, 1)), direction,
									 (long long) next, relation_sql_name(member->relid)));
	next = own_value(next, direction, member->slot);
	if (next > form->seqmax || next < form->seqmin)
		ereport(ERROR, errcode(ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED),
				errmsg("sequence %s has no values left for this site", name),
				errhint("Give it, and its column, a larger type."));
	alter_sequence(name, psprintf("RESTART %lld", (long long) next));
	identity_restore(saved);
}

static bool
is_aligned(const Member *member, CatalogRow use)
{
	Form_pg_sequence form = sequence_form(use);
	int64 value = last_value(use, 0);

	return llabs(form->seqincrement) == MAX_MASTERS && !form->seqcycle &&
		   value == own_value(value, form->seqincrement > 0 ? 1 : -1, member->slot);
}

static bool
is_locked_by_us(Oid sequence)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, sequence);
	return LockHeldByMe(&tag, RowExclusiveLock, false) ||
		   LockHeldByMe(&tag, ShareRowExclusiveLock, false);
}

/* With "only_astray", those that give this site's values already are left alone. */
void
sequences_align(const Member *member, bool only_astray)
{
	ListCell *cell;

	foreach(cell, aligning ? NIL : sequences_of(member))
		if (!only_astray || !is_aligned(member, lfirst(cell)))
			align(member, lfirst(cell), NULL);
}

/*
 * Those that this transaction has locked, as setval() and ALTER SEQUENCE do.  Others' are not to
 * wait for us.
 */
void
sequences_realign(void)
{
	Oid catalog = catalog_find_relation("member_data");
	ListCell *cell;

	if (aligning || IsBinaryUpgrade || !OidIsValid(catalog) ||
		!ConditionalLockRelationOid(catalog, AccessShareLock))
		return;
	foreach(
		cell,
		catalog_query(
			"SELECT u.sequence, u.name, u.is_integer, NULL::text, m.id"
			" FROM repl.member_data m JOIN repl.master_group_data g USING (log)"
			" JOIN repl.sequence_use_data u ON u.tbl = m.tbl WHERE m.active AND g.incarnation = repl.incarnation()",
			""))
	{
		CatalogRow use = lfirst(cell);
		Member *member = is_locked_by_us(DatumGetObjectId(use[0].value))
							 ? member_by_id(DatumGetInt32(use[4].value))
							 : NULL;

		if (member && !is_aligned(member, use))
			align(member, use, NULL);
	}
}

static void
notice_setval(ObjectAccessType access, Oid class, Oid object, int part, void *argument)
{
	if (next_hook)
		next_hook(access, class, object, part, argument);
	setval_was_called |= access == OAT_FUNCTION_EXECUTE && (object == F_SETVAL_REGCLASS_INT8 ||
															object == F_SETVAL_REGCLASS_INT8_BOOL);
}

void
sequences_watch_setval(void)
{
	next_hook = object_access_hook;
	object_access_hook = notice_setval;
}

/* An abort does not undo setval(); repl.health then tells. */
void
sequences_at_xact(XactEvent event)
{
	bool due = setval_was_called && !XactReadOnly;

	setval_was_called = false;
	if (!due || (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE))
		return;
	PushActiveSnapshot(GetTransactionSnapshot());
	sequences_realign();
	PopActiveSnapshot();
}

void
sequence_align_past(const Member *member, const char *column, int64 floor)
{
	ListCell *cell;

	foreach(cell, sequences_of(member))
		if (strcmp(row_text(lfirst(cell), 1), column) == 0)
			align(member, lfirst(cell), &floor);
}

/* For each column that has one: the table's number, the column, and where its sequence is. */
List *
sequence_floors(const Member *member)
{
	List *floors = NIL;
	ListCell *cell;

	foreach(cell, sequences_of(member))
		floors = list_concat(floors,
							 list_make3(psprintf("%d", member->number), row_text(lfirst(cell), 1),
										psprintf("%lld", (long long) last_value(lfirst(cell), 0))));
	return floors;
}
