/*
 * update.c
 *		Updating and deleting through a synonym, a row at a time.
 *
 * The scan has locked the row.  In a table it is found again by its ctid and, since the table may
 * have partitions, its tableoid; in a view, by its values.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "optimizer/appendinfo.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "synonym/wrapper.h"

#define TABLE_OID_JUNK "repl_tableoid"

/* The ctid and tableoid, or two hashes of a view's row. */
typedef struct RowIdentity
{
	uint64 parts[2];
} RowIdentity;

struct Updater
{
	Modification *modification;
	AttrNumber ctid_junk;
	AttrNumber table_junk;
	AttrNumber row_junk;
	Bitmapset *assigned;
	const List *defaulted;
	TupleTableSlot *old;
	bool returns_identity;
	RemoteRows *returned;
	HTAB *written; /* RowIdentity: rows that a join must not make us write again */
};

void
add_row_identity(PlannerInfo *root, Index index, RangeTblEntry *entry, Relation rel)
{
	if (remote_table(RelationGetRelid(rel))->is_view)
		add_row_identity_var(root,
							 makeVar((int) index, InvalidAttrNumber, RECORDOID, -1, InvalidOid, 0),
							 index, "wholerow");
	else
	{
		add_row_identity_var(
			root, makeVar((int) index, SelfItemPointerAttributeNumber, TIDOID, -1, InvalidOid, 0),
			index, "ctid");
		add_row_identity_var(root,
							 makeVar((int) index, TABLE_OID_ATTNUM, CIDOID, -1, InvalidOid, 0),
							 index, TABLE_OID_JUNK);
	}
}

static TargetEntry *
system_column(Oid type, int position)
{
	return makeTargetEntry((Expr *) makeNullConst(type, -1, InvalidOid), (AttrNumber) position,
						   NULL, false);
}

Updater *
updater_create(Modification *modification, ModifyTableState *node, const Assignments *assignments)
{
	Updater *updater = palloc0(sizeof(Updater));
	List *junk = outerPlanState(node)->plan->targetlist;
	List *columns = modification->returned;

	updater->modification = modification;
	updater->ctid_junk = ExecFindJunkAttributeInTlist(junk, "ctid");
	updater->table_junk = ExecFindJunkAttributeInTlist(junk, TABLE_OID_JUNK);
	updater->row_junk = ExecFindJunkAttributeInTlist(junk, "wholerow");
	updater->assigned = ExecGetUpdatedCols(modification->target, node->ps.state);
	updater->defaulted = assignments->defaulted;
	updater->old = MakeSingleTupleTableSlot(
		CreateTupleDescCopy(RelationGetDescr(modification->target->ri_RelationDesc)),
		&TTSOpsVirtual);
	updater->returns_identity = node->operation == CMD_UPDATE && !modification->table->is_view;
	if (updater->returns_identity)
		columns =
			list_concat(list_make2(system_column(TIDOID, 1), system_column(OIDOID, 2)), columns);
	if (columns)
		updater->returned = remote_rows_create(modification->link, FOR_USER, columns);
	updater->written = hash_create("repl written rows", 64,
								   &(HASHCTL){.keysize = sizeof(RowIdentity),
											  .entrysize = sizeof(RowIdentity),
											  .hcxt = CurrentMemoryContext},
								   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return updater;
}

static Datum
junk_value(TupleTableSlot *plan_row, AttrNumber attnum)
{
	bool isnull;
	Datum value = ExecGetJunkAttribute(plan_row, attnum, &isnull);

	if (isnull)
		elog(ERROR, "a remote row has no identity");
	return value;
}

static RowIdentity
table_row_identity(Datum ctid, Oid table)
{
	ItemPointer tid = (ItemPointer) DatumGetPointer(ctid);

	return (RowIdentity){{((uint64) table << 32) | ItemPointerGetBlockNumberNoCheck(tid),
						  ItemPointerGetOffsetNumberNoCheck(tid)}};
}

static RowIdentity
match_by_address(const Updater *updater, TupleTableSlot *plan_row, StringInfo where)
{
	Datum ctid = junk_value(plan_row, updater->ctid_junk);
	Oid table = DatumGetCommandId(junk_value(plan_row, updater->table_junk));

	appendStringInfo(where, "tableoid = '%u' AND ctid = ", table);
	append_literal(where, TIDOID, ctid, false);
	return table_row_identity(ctid, table);
}

/* Where a type has no equality that we know of, its text is compared. */
static RowIdentity
match_by_values(const Updater *updater, StringInfo where)
{
	TupleDesc desc = updater->old->tts_tupleDescriptor;

	appendStringInfoString(where, "true");
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		Oid type;
		bool has_equality;

		if (column->attisdropped || is_virtual_column(column))
			continue;
		type = getBaseType(column->atttypid);
		appendStringInfo(where, " AND %s", quote_identifier(NameStr(column->attname)));
		if (updater->old->tts_isnull[i])
		{
			appendStringInfoString(where, " IS NOT DISTINCT FROM NULL");
			continue;
		}
		has_equality = type < FirstGenbkiObjectId &&
					   OidIsValid(lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr);
		appendStringInfoString(where, has_equality ? " = " : "::text = ");
		append_literal(where, type, updater->old->tts_values[i], false);
		if (has_equality)
			appendStringInfoString(where, type_cast_sql(type));
	}
	return (RowIdentity){{hash_bytes_extended((unsigned char *) where->data, where->len, 0),
						  hash_bytes_extended((unsigned char *) where->data, where->len, 1)}};
}

/* A trigger may have changed more than the statement assigns. */
static bool
is_changed(const Updater *updater, const TupleTableSlot *row, Form_pg_attribute column)
{
	const TupleTableSlot *old = updater->old;
	int i = column->attnum - 1;

	if (bms_is_member(column->attnum - FirstLowInvalidHeapAttributeNumber, updater->assigned))
		return true;
	return row->tts_isnull[i] != old->tts_isnull[i] ||
		   (!row->tts_isnull[i] && !datum_image_eq(row->tts_values[i], old->tts_values[i],
												   column->attbyval, column->attlen));
}

static void
append_assignments(const Updater *updater, TupleTableSlot *row, StringInfo sql)
{
	const char *separator = " SET ";

	slot_getallattrs(row);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(row->tts_tupleDescriptor, i);

		if (column->attisdropped || is_virtual_column(column) || !is_changed(updater, row, column))
			continue;
		appendStringInfo(sql, "%s%s = ", separator, quote_identifier(NameStr(column->attname)));
		if (column->attgenerated ||
			(row->tts_isnull[i] && list_member_int(updater->defaulted, i + 1)))
			appendStringInfoString(sql, "DEFAULT");
		else
			append_literal(sql, getBaseType(column->atttypid), row->tts_values[i],
						   row->tts_isnull[i]);
		separator = ", ";
	}
}

static uint64
run_returning(Updater *updater, StringInfo sql, TupleTableSlot *row)
{
	const char *columns = updater->modification->returning;
	const TupleTableSlot *stored;
	uint64 count;

	appendStringInfo(sql, " RETURNING %s%s%s", updater->returns_identity ? "ctid, tableoid" : "",
					 updater->returns_identity && columns ? ", " : "", columns ? columns : "");
	count = remote_rows_get_at_once(updater->returned, sql->data);
	stored = remote_rows_next(updater->returned);
	if (stored && updater->returns_identity && !stored->tts_isnull[0])
	{
		RowIdentity new =
			table_row_identity(stored->tts_values[0], DatumGetObjectId(stored->tts_values[1]));

		(void) hash_search(updater->written, &new, HASH_ENTER, NULL);
	}
	if (stored && columns)
		store_returned_row(stored, updater->returns_identity ? 2 : 0, row);
	return count;
}

/* Returns the row as it was stored or deleted, or NULL if this statement had written it already. */
TupleTableSlot *
updater_write(Updater *updater, bool deleting, TupleTableSlot *row, TupleTableSlot *plan_row)
{
	const RemoteTable *table = updater->modification->table;
	StringInfoData where;
	StringInfoData sql;
	RowIdentity identity;
	bool is_written;
	uint64 count;

	if (table->is_view || !deleting)
		ExecStoreHeapTupleDatum(junk_value(plan_row, updater->row_junk), updater->old);
	initStringInfo(&where);
	identity = table->is_view ? match_by_values(updater, &where)
							  : match_by_address(updater, plan_row, &where);
	(void) hash_search(updater->written, &identity, table->is_view ? HASH_ENTER : HASH_FIND,
					   &is_written);
	if (is_written)
		return NULL;
	initStringInfo(&sql);
	appendStringInfo(&sql, "%s %s", deleting ? "DELETE FROM" : "UPDATE", remote_table_name(table));
	if (!deleting)
		append_assignments(updater, row, &sql);
	appendStringInfo(&sql, " WHERE %s", where.data);
	count = updater->returned ? run_returning(updater, &sql, row)
							  : remote_command(updater->modification->link, sql.data);
	if (count > 1)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("cannot tell equal rows of remote view %s apart", remote_table_name(table)),
				errhint("Include a key in the view, or write a statement that can be sent whole."));

	/* If it is still there, a remote trigger has declined to write it. */
	if (count == 0 && table->is_view &&
		remote_command(
			updater->modification->link,
			psprintf("SELECT FROM %s WHERE %s LIMIT 1", remote_table_name(table), where.data)) == 0)
		ereport(
			ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg("cannot find a row of remote view %s again by its values",
				   remote_table_name(table)),
			errdetail("A column is volatile, or depends on rows that this statement has written."),
			errhint("Write a statement that can be sent whole."));
	return count > 0 ? row : NULL;
}
