/*
 * insert.c
 *		Inserting rows through a synonym.
 *
 * Unless something here must see each row stored, they go in batches, and one is filled while the
 * other side works on the last.  Where the types allow, a batch is a binary array for each column.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/ilist.h"
#include "libpq/pqformat.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "change/codec.h"
#include "synonym/wrapper.h"

/* The remote side parses a VALUES list into many times its size. */
#define ARRAY_BATCH_BYTES (128 * 1024)
#define VALUES_BATCH_BYTES (64 * 1024)

/* An array starts with its dimensions, flags, element type, length and lower bound. */
#define ARRAY_HEADER_FIELDS 5

typedef struct Column
{
	AttrNumber attnum;
	Oid type;
	Codec codec;
	StringInfoData array;
	bool is_defaulted;
	int values_column;
} Column;

struct Inserter
{
	Modification *modification;
	int width;
	Column *columns;
	const ValuesScanState *values; /* the source, if its rows can say DEFAULT */
	bool in_arrays;
	bool in_batches;
	bool sets_count;
	RemoteRows *returned;

	StringInfoData sql; /* for arrays all of it, else up to the rows so far */
	int head_length;
	const char *tail;
	StringInfoData field;
	int rows;
	int bytes;

	ResultBox *answer;
	int rows_sent; /* of the batch that has not been answered */
	dlist_node in_list;
	MemoryContextCallback callback;
};

static dlist_head all_inserters = DLIST_STATIC_INIT(all_inserters);
static ExecutorRun_hook_type next_hook;

/* A trigger may give a value to a column that the statement has left out. */
static void
choose_columns(Inserter *inserter, const Assignments *assignments)
{
	const ResultRelInfo *target = inserter->modification->target;
	TupleDesc desc = RelationGetDescr(target->ri_RelationDesc);

	inserter->columns = palloc0(desc->natts * sizeof(Column));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		bool is_defaulted = list_member_int(assignments->defaulted, i + 1);
		Column *column = &inserter->columns[inserter->width];

		if (attribute->attisdropped || attribute->attgenerated ||
			(is_defaulted && target->ri_TrigDesc == NULL))
			continue;
		*column = (Column){attribute->attnum, getBaseType(attribute->atttypid),
						   .is_defaulted = is_defaulted};
		if (assignments->values_columns)
			column->values_column = list_nth_int(assignments->values_columns, i);
		inserter->in_arrays &= column->type < FirstGenbkiObjectId &&
							   OidIsValid(get_array_type(column->type)) &&
							   type_travels_in_binary(column->type);
		inserter->width++;
	}
}

static void
write_head(Inserter *inserter, OverridingKind overriding)
{
	Relation rel = inserter->modification->target->ri_RelationDesc;
	StringInfo sql = &inserter->sql;

	appendStringInfo(sql, "INSERT INTO %s", remote_table_name(inserter->modification->table));
	for (int i = 0; i < inserter->width; i++)
		appendStringInfo(
			sql, "%s%s%s", i > 0 ? ", " : " (",
			quote_identifier(NameStr(*attnumAttName(rel, inserter->columns[i].attnum))),
			i + 1 < inserter->width ? "" : ")");
	if (overriding != OVERRIDING_NOT_SET)
		appendStringInfo(sql, " OVERRIDING %s VALUE",
						 overriding == OVERRIDING_USER_VALUE ? "USER" : "SYSTEM");
	appendStringInfoString(sql,
						   inserter->in_arrays || inserter->width == 0 ? " SELECT " : " VALUES ");
	for (int i = 0; inserter->in_arrays && i < inserter->width; i++)
	{
		Column *column = &inserter->columns[i];

		appendStringInfo(sql, "%spg_catalog.unnest($%d)", i > 0 ? ", " : "", i + 1);
		codec_init(&column->codec, column->type, -1, true, GetDatabaseEncoding());
		initStringInfo(&column->array);
	}
	inserter->head_length = sql->len;
}

static void
forget_inserter(void *inserter)
{
	dlist_delete(&((Inserter *) inserter)->in_list);
}

Inserter *
inserter_create(Modification *modification, ModifyTableState *node, const Assignments *assignments)
{
	const ModifyTable *plan = (ModifyTable *) node->ps.plan;
	const ResultRelInfo *root = modification->target->ri_RootResultRelInfo;
	Inserter *inserter = palloc0(sizeof(Inserter));
	const PlanState *source = outerPlanState(node);

	while (source && IsA(source, ResultState))
		source = outerPlanState(source);
	inserter->modification = modification;
	if (source && IsA(source, ValuesScanState) && assignments->values_columns)
		inserter->values = (ValuesScanState *) source;
	inserter->in_batches = (plan == NULL || plan->canSetTag) && modification->returning == NULL &&
						   !assignments->may_read_target &&
						   modification->target->ri_TrigDesc == NULL &&
						   (root == NULL || root->ri_TrigDesc == NULL);
	inserter->in_arrays = inserter->in_batches && inserter->values == NULL;
	inserter->sets_count = plan && plan->operation == CMD_INSERT;
	choose_columns(inserter, assignments);
	inserter->in_arrays &= inserter->width > 0;
	initStringInfo(&inserter->sql);
	initStringInfo(&inserter->field);
	write_head(inserter, assignments->overriding);
	inserter->tail =
		psprintf("%s%s%s",
				 plan && plan->onConflictAction != ONCONFLICT_NONE ? " ON CONFLICT DO NOTHING" : "",
				 modification->returning ? " RETURNING " : "",
				 modification->returning ? modification->returning : "");
	if (modification->returning)
		inserter->returned =
			remote_rows_create(modification->link, FOR_USER, modification->returned);
	inserter->answer = result_box_create(modification->link);
	inserter->callback = (MemoryContextCallback){forget_inserter, inserter};
	dlist_push_tail(&all_inserters, &inserter->in_list);
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &inserter->callback);
	return inserter;
}

static bool
is_defaulted(const Inserter *inserter, const Column *column)
{
	const ValuesScanState *values = inserter->values;

	return column->is_defaulted || (values && column->values_column > 0 &&
									is_remote_default(list_nth(values->exprlists[values->curr_idx],
															   column->values_column - 1)));
}

static void
add_to_values(Inserter *inserter, const TupleTableSlot *row)
{
	StringInfo sql = &inserter->sql;

	appendStringInfoString(sql, inserter->rows > 0 ? ", (" : "(");
	for (int i = 0; i < inserter->width; i++)
	{
		const Column *column = &inserter->columns[i];
		bool isnull = row->tts_isnull[column->attnum - 1];

		if (i > 0)
			appendStringInfoString(sql, ", ");
		if (isnull && is_defaulted(inserter, column))
			appendStringInfoString(sql, "DEFAULT");
		else
			append_literal(sql, column->type, row->tts_values[column->attnum - 1], isnull);
	}
	appendStringInfoString(sql, ")");
	inserter->bytes = sql->len;
}

static void
add_to_arrays(Inserter *inserter, const TupleTableSlot *row)
{
	for (int i = 0; i < inserter->width; i++)
	{
		Column *column = &inserter->columns[i];
		ByteReader encoded;
		Field field;

		if (inserter->rows == 0)
			column->array.len = ARRAY_HEADER_FIELDS * sizeof(int32);
		inserter->field.len = 0;
		codec_encode(&column->codec, &inserter->field, row->tts_values[column->attnum - 1],
					 row->tts_isnull[column->attnum - 1]);
		encoded = bytes_written(&inserter->field);
		field = read_field(&encoded);
		write_bytes(&column->array, &(uint32){pg_hton32(field.length)}, sizeof(uint32));
		if (field.length > 0)
			write_bytes(&column->array, field.data, field.length);
		inserter->bytes += (int) sizeof(uint32) + field.length + 1;
	}
}

static void
send_arrays(Inserter *inserter)
{
	int width = inserter->width;
	LinkParameters arrays = {width, palloc(width * sizeof(Oid)), palloc(width * sizeof(char *)),
							 palloc(width * sizeof(int)), palloc(width * sizeof(int))};

	for (int i = 0; i < width; i++)
	{
		const Column *column = &inserter->columns[i];
		uint32 header[ARRAY_HEADER_FIELDS] = {pg_hton32(1), pg_hton32(1), pg_hton32(column->type),
											  pg_hton32(inserter->rows), pg_hton32(1)};

		memcpy(column->array.data, header, sizeof(header));
		arrays.types[i] = get_array_type(column->type);
		arrays.values[i] = column->array.data;
		arrays.lengths[i] = column->array.len;
		arrays.formats[i] = 1;
	}
	link_enter(inserter->modification->link, FOR_USER);
	link_send(inserter->modification->link, inserter->sql.data, &arrays);
}

/* We have counted every row as stored, but ON CONFLICT or a remote trigger may skip some. */
static void
await_answer(Inserter *inserter)
{
	Link *link = inserter->modification->link;
	uint64 stored;

	if (inserter->rows_sent == 0)
		return;
	if (inserter->answer->result == NULL)
		link_settle(link);
	if (inserter->answer->result == NULL)
		ereport(ERROR, errcode(ERRCODE_IN_FAILED_SQL_TRANSACTION),
				errmsg("the remote statement on link \"%s\" has failed", NameStr(link->name)));
	stored = remote_count(link, inserter->answer->result);
	if (inserter->sets_count)
		inserter->modification->estate->es_processed -= inserter->rows_sent - stored;
	PQclear(inserter->answer->result);
	inserter->answer->result = NULL;
	inserter->rows_sent = 0;
}

static void
start_batch(Inserter *inserter)
{
	inserter->sql.len = inserter->head_length;
	inserter->rows = inserter->bytes = 0;
}

static void
end_statement(Inserter *inserter)
{
	if (inserter->width == 0)
		appendStringInfo(&inserter->sql, "FROM pg_catalog.generate_series(1, %d)", inserter->rows);
	appendStringInfoString(&inserter->sql, inserter->tail);
}

static void
send_batch(Inserter *inserter)
{
	Link *link = inserter->modification->link;

	await_answer(inserter);
	end_statement(inserter);
	if (inserter->in_arrays)
		send_arrays(inserter);
	else
		link_submit(link, FOR_USER, inserter->sql.data);
	link_post(link, &inserter->answer->result);
	inserter->rows_sent = inserter->rows;
	start_batch(inserter);
}

static TupleTableSlot *
send_row(Inserter *inserter, TupleTableSlot *row)
{
	const TupleTableSlot *stored = NULL;
	uint64 count;

	end_statement(inserter);
	count = inserter->returned ? remote_rows_get_at_once(inserter->returned, inserter->sql.data)
							   : remote_command(inserter->modification->link, inserter->sql.data);
	start_batch(inserter);
	if (inserter->returned)
		stored = remote_rows_next(inserter->returned);
	if (stored)
		store_returned_row(stored, 0, row);
	return count > 0 ? row : NULL;
}

/* Returns the row as it was stored, or NULL if it is known not to be. */
TupleTableSlot *
inserter_add(Inserter *inserter, TupleTableSlot *row)
{
	slot_getallattrs(row);
	if (inserter->in_arrays)
		add_to_arrays(inserter, row);
	else if (inserter->width > 0)
		add_to_values(inserter, row);
	else
		inserter->bytes++;
	inserter->rows++;
	if (!inserter->in_batches)
		return send_row(inserter, row);
	if (inserter->bytes >= (inserter->in_arrays ? ARRAY_BATCH_BYTES : VALUES_BATCH_BYTES))
		send_batch(inserter);
	return row;
}

void
inserter_finish(Inserter *inserter)
{
	if (inserter->rows > 0)
		send_batch(inserter);
	await_answer(inserter);
}

/* The server takes a statement's count before it ends the wrapper's work. */
static void
run_executor(EXECUTOR_RUN_PARAMETERS)
{
	dlist_iter each;

	(next_hook ? next_hook : standard_ExecutorRun)(EXECUTOR_RUN_ARGUMENTS);
	dlist_foreach(each, &all_inserters)
	{
		Inserter *inserter = dlist_container(Inserter, in_list, each.cur);

		if (inserter->modification->estate == query->estate)
			inserter_finish(inserter);
	}
}

void
inserters_install(void)
{
	next_hook = ExecutorRun_hook;
	ExecutorRun_hook = run_executor;
}
