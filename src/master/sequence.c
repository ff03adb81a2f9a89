/*
 * sequence.c
 *		Giving each master its own values of the sequences that a group's columns draw from.
 */
#include "postgres.h"

#include "catalog/pg_sequence.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "master/group.h"

/* The rows have the sequence, the column, whether that is an integer, and another group that uses
 * it. */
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
query_number(const char *sql)
{
	int64 number;

	SPI_connect();
	if (SPI_execute(sql, false, 1) != SPI_OK_SELECT || SPI_processed != 1)
		elog(ERROR, "could not run \"%s\"", sql);
	number =
		DatumGetInt64(SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &(bool){0}));
	SPI_finish();
	return number;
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

/* It goes on past the column's values, and from "floor" if that is given. */
static void
align(const Member *member, CatalogRow use, const int64 *floor)
{
	Oid sequence = DatumGetObjectId(use[0].value);
	char *name = relation_sql_name(sequence);
	Form_pg_sequence form = sequence_form(use);
	int direction = form->seqincrement > 0 ? 1 : -1;
	int64 next;

	if (!use[3].isnull)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("sequence %s serves master group \"%s\" already", name, row_text(use, 3)),
				errhint("Put the tables that share it in one group."));

	/* This also stops others from drawing. */
	run_command("ALTER SEQUENCE %s INCREMENT %d START %lld", name, direction * MAX_MASTERS,
				(long long) own_value(form->seqstart, direction, member->slot));
	next = query_number(psprintf(
		"SELECT %s(last_value OPERATOR(pg_catalog.+) CASE WHEN is_called THEN %d ELSE 0 END, %s, %s)::pg_catalog.int8 FROM %s",
		direction > 0 ? "greatest" : "least", direction,
		floor ? psprintf("%lld", (long long) *floor) : "NULL",
		DatumGetBool(use[2].value)
			? psprintf(
				  "(SELECT pg_catalog.%s(%s)::pg_catalog.int8 OPERATOR(pg_catalog.+) %d FROM %s)",
				  direction > 0 ? "max" : "min", quote_identifier(row_text(use, 1)), direction,
				  relation_sql_name(member->relid))
			: "NULL",
		name));
	run_command("ALTER SEQUENCE %s RESTART %lld", name,
				(long long) own_value(next, direction, member->slot));
}

/* With "only_new", those that have been aligned before are left alone. */
void
sequences_align(const Member *member, bool only_new)
{
	ListCell *cell;

	foreach(cell, sequences_of(member))
		if (!only_new || llabs(sequence_form(lfirst(cell))->seqincrement) != MAX_MASTERS)
			align(member, lfirst(cell), NULL);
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
		floors = list_concat(
			floors, list_make3(psprintf("%d", member->number), row_text(lfirst(cell), 1),
							   psprintf("%lld", (long long) query_number(psprintf(
													"SELECT last_value FROM %s",
													relation_sql_name(DatumGetObjectId(
														((CatalogRow) lfirst(cell))[0].value)))))));
	return floors;
}
