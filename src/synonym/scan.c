/*
 * scan.c
 *		Running a ForeignScan: a table's, a join's, a grouping's or a whole statement's.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "synonym/wrapper.h"

typedef struct RemoteScan
{
	ForeignScanState *node;
	RemoteStatement statement;
	Link *link;
	List *values; /* ExprState */
	RemoteRows *rows;
	char *sql;		 /* as it was last sent */
	bool is_current; /* the rows are those for the present values */
	bool keeps_rows;
	dlist_node in_list;
	MemoryContextCallback callback;
} RemoteScan;

static dlist_head all_scans = DLIST_STATIC_INIT(all_scans);

List *
remote_statement_list(const RemoteStatement *statement)
{
	return list_make5(statement->sql, statement->columns, statement->attnums,
					  list_make5_int(statement->delivery, statement->gives_count,
									 statement->reads_view, statement->writes,
									 statement->hides_writes),
					  list_make1_oid(statement->role));
}

static RemoteStatement
remote_statement_from(const List *list)
{
	return (RemoteStatement){linitial(list),
							 lsecond(list),
							 lthird(list),
							 linitial_int(lfourth(list)),
							 lsecond_int(lfourth(list)),
							 lthird_int(lfourth(list)),
							 lfourth_int(lfourth(list)),
							 llast_int(lfourth(list)),
							 linitial_oid(llast(list))};
}

static bool
locks_rows(Delivery delivery)
{
	return delivery == DELIVER_LOCKED || delivery == DELIVER_SPARINGLY;
}

static char *
present_sql(const RemoteScan *scan)
{
	char **literals = palloc((list_length(scan->values) + 1) * sizeof(char *));
	ListCell *cell;

	foreach(cell, scan->values)
	{
		ExprState *expression = lfirst(cell);
		StringInfoData literal;
		bool isnull;
		Datum value = ExecEvalExpr(expression, scan->node->ss.ps.ps_ExprContext, &isnull);

		initStringInfo(&literal);
		append_literal(&literal, getBaseType(exprType((Node *) expression->expr)), value, isnull);
		literals[foreach_current_index(cell)] = literal.data;
	}
	return sql_with_values(scan->statement.sql, literals);
}

/* What is read a second time is kept for a third.  An "early" start only takes the snapshot. */
static void
start(RemoteScan *scan, bool early)
{
	EState *estate = scan->node->ss.ps.state;
	MemoryContext caller =
		MemoryContextSwitchTo(scan->node->ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
	char *sql = present_sql(scan);
	bool is_repeated = scan->sql && strcmp(sql, scan->sql) == 0;
	Delivery delivery = scan->statement.delivery;
	uint64 count = 0;

	scan->is_current = true;
	if (delivery == DELIVER_NOTHING)
	{
		scans_start_before_write(estate, scan->link);
		count = remote_command(scan->link, sql);
	}
	else if (is_repeated && remote_rows_rewind(scan->rows))
		count = 0;
	else if (delivery == DELIVER_AT_ONCE && !early)
		count = remote_rows_get_at_once(scan->rows, sql);
	else
		remote_rows_open(scan->rows, sql,
						 (scan->keeps_rows || is_repeated ? ROWS_KEEP : 0) |
							 (locks_rows(delivery) ? 0 : ROWS_READ_AHEAD) |
							 (delivery == DELIVER_SPARINGLY ? ROWS_FEW : 0) |
							 (early ? ROWS_LATER : 0));
	if (scan->statement.hides_writes)
		link_note_write(scan->link);
	if (scan->statement.gives_count)
		estate->es_processed += count;
	if (scan->sql)
		pfree(scan->sql);
	scan->sql = MemoryContextStrdup(estate->es_query_cxt, sql);
	MemoryContextSwitchTo(caller);
}

/* The statement's own initial plans can run at any time, unless one may be what is writing. */
static bool
is_always_available(int parameter, const EState *estate)
{
	ListCell *cell;

	if (estate->es_plannedstmt->hasModifyingCTE && estate->es_param_exec_vals[parameter].execPlan)
		return false;
	foreach(cell, estate->es_plannedstmt->planTree->initPlan)
		if (list_member_int(lfirst_node(SubPlan, cell)->setParam, parameter))
			return true;
	return false;
}

/* Without an EState, initial plans count as not ready. */
static bool
awaits_parameter(Node *node, void *estate)
{
	if (node == NULL)
		return false;
	if (!IsA(node, Param) || ((Param *) node)->paramkind != PARAM_EXEC)
		return expression_tree_walker(node, awaits_parameter, estate);
	return estate == NULL || !is_always_available(((Param *) node)->paramid, estate);
}

static Node *
scan_values(const RemoteScan *scan)
{
	return (Node *) ((ForeignScan *) scan->node->ss.ps.plan)->fdw_exprs;
}

/* A statement does not see its own writes, so its scans take their snapshots before the first. */
void
scans_start_before_write(const EState *estate, const Link *link)
{
	dlist_iter each;

	dlist_foreach(each, &all_scans)
	{
		RemoteScan *scan = dlist_container(RemoteScan, in_list, each.cur);

		if (scan->node->ss.ps.state != estate || scan->link->server != link->server || scan->sql ||
			scan->is_current || scan->statement.writes ||
			awaits_parameter(scan_values(scan), scan->node->ss.ps.state))
			continue;
		scan->keeps_rows = true;
		start(scan, true);
	}
}

static void
forget_scan(void *scan)
{
	dlist_delete(&((RemoteScan *) scan)->in_list);
}

/* A cursor has the snapshot and the savepoint of its declaration. */
static bool
is_declaring_cursor(const EState *estate)
{
	return ActivePortal && ActivePortal->status == PORTAL_DEFINED && ActivePortal->name[0] &&
		   list_member_ptr(ActivePortal->stmts, estate->es_plannedstmt);
}

static LinkPurpose
purpose_of(const RemoteStatement *statement)
{
	return statement->writes || statement->reads_view || locks_rows(statement->delivery)
			   ? FOR_USER
			   : FOR_READING;
}

static void
begin_scan(ForeignScanState *node, int flags)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	RemoteScan *scan;

	if (flags & EXEC_FLAG_EXPLAIN_ONLY)
		return;
	scan = node->fdw_state = palloc0(sizeof(RemoteScan));
	scan->node = node;
	scan->statement = remote_statement_from(plan->fdw_private);
	scan->link = link_get_as(plan->fs_server,
							 OidIsValid(scan->statement.role) ? scan->statement.role : GetUserId());
	scan->values = ExecInitExprList(plan->fdw_exprs, (PlanState *) node);
	scan->rows =
		remote_rows_create(scan->link, purpose_of(&scan->statement), scan->statement.columns);
	scan->keeps_rows = (flags & EXEC_FLAG_REWIND) != 0;
	scan->callback = (MemoryContextCallback){forget_scan, scan};
	dlist_push_tail(&all_scans, &scan->in_list);
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &scan->callback);
	if (is_declaring_cursor(node->ss.ps.state) && !scan->statement.writes &&
		!awaits_parameter(scan_values(scan), NULL))
		start(scan, true);
}

/* System columns are read from a tuple's header. */
static void
store_system_columns(const RemoteScan *scan, const TupleTableSlot *row, TupleTableSlot *slot)
{
	HeapTuple tuple =
		heap_form_tuple(slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);
	ListCell *cell;

	clear_transaction_fields(tuple->t_data);
	foreach(cell, scan->statement.attnums)
	{
		Datum value = row->tts_values[foreach_current_index(cell)];

		if (row->tts_isnull[foreach_current_index(cell)])
			continue;
		if (lfirst_int(cell) == SelfItemPointerAttributeNumber)
			tuple->t_self = *(ItemPointer) DatumGetPointer(value);
		else if (lfirst_int(cell) == MinTransactionIdAttributeNumber)
			HeapTupleHeaderSetXmin(tuple->t_data, DatumGetTransactionId(value));
		else if (lfirst_int(cell) == TABLE_OID_ATTNUM)
			HeapTupleHeaderSetCmin(tuple->t_data, DatumGetObjectId(value));
	}
	(void) ExecStoreHeapTuple(tuple, slot, false);
}

static TupleTableSlot *
next_row(ForeignScanState *node)
{
	RemoteScan *scan = node->fdw_state;
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);
	int width = slot->tts_tupleDescriptor->natts;
	const TupleTableSlot *row;
	ListCell *cell;

	if (!scan->is_current)
		start(scan, false);
	row = remote_rows_next(scan->rows);
	if (row == NULL)
		return slot;
	if (node->ss.ss_currentRelation == NULL)
	{
		memcpy(slot->tts_values, row->tts_values, width * sizeof(Datum));
		memcpy(slot->tts_isnull, row->tts_isnull, width * sizeof(bool));
		return ExecStoreVirtualTuple(slot);
	}
	memset(slot->tts_isnull, true, width * sizeof(bool));
	foreach(cell, scan->statement.attnums)
		if (lfirst_int(cell) > 0)
		{
			slot->tts_values[lfirst_int(cell) - 1] = row->tts_values[foreach_current_index(cell)];
			slot->tts_isnull[lfirst_int(cell) - 1] = row->tts_isnull[foreach_current_index(cell)];
		}
	if (!((ForeignScan *) node->ss.ps.plan)->fsSystemCol)
		return ExecStoreVirtualTuple(slot);
	store_system_columns(scan, row, slot);
	return slot;
}

static void
rescan(ForeignScanState *node)
{
	((RemoteScan *) node->fdw_state)->is_current = false;
}

static void
end_scan(ForeignScanState *node)
{
	if (node->fdw_state)
		remote_rows_close(((RemoteScan *) node->fdw_state)->rows);
}

void
explain_remote(struct ExplainState *explain, Oid server, const char *sql)
{
	ExplainPropertyText("Link", GetForeignServer(server)->servername, explain);
	ExplainPropertyText("Remote SQL", sql, explain);
}

static void
explain_scan(ForeignScanState *node, struct ExplainState *explain)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;

	explain_remote(explain, plan->fs_server,
				   sql_with_values(remote_statement_from(plan->fdw_private).sql, NULL));
}

void
scan_callbacks(FdwRoutine *routine)
{
	routine->BeginForeignScan = routine->BeginDirectModify = begin_scan;
	routine->IterateForeignScan = routine->IterateDirectModify = next_row;
	routine->EndForeignScan = routine->EndDirectModify = end_scan;
	routine->ExplainForeignScan = routine->ExplainDirectModify = explain_scan;
	routine->ReScanForeignScan = rescan;
}
