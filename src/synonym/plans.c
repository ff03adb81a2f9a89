/*
 * plans.c
 *		The remote statements for the paths that the planner has chosen.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/heap.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/plancat.h"
#include "optimizer/planmain.h"
#include "optimizer/prep.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "synonym/wrapper.h"

/* FROM the shipment's tables WHERE the conditions. */
static Query *
start_query(PlannerInfo *root, CmdType command, List *conditions, Shipment *shipment)
{
	Query *query = makeNode(Query);
	List *from = NIL;
	int index = -1;

	query->commandType = command;
	while ((index = bms_next_member(shipment->relids, index)) >= 0)
	{
		RangeTblEntry *entry = makeNode(RangeTblEntry);
		RangeTblRef *reference = makeNode(RangeTblRef);

		entry->rtekind = RTE_RELATION;
		entry->relid = planner_rt_fetch(index, root)->relid;
		entry->eref = planner_rt_fetch(index, root)->eref;
		ship_table(entry, shipment);
		query->rtable = lappend(query->rtable, entry);
		reference->rtindex = list_length(query->rtable);
		from = lappend(from, reference);
	}
	conditions = (List *) ship_expression((Node *) conditions, shipment);
	query->jointree =
		makeFromExpr(from, conditions ? (Node *) make_ands_explicit(conditions) : NULL);
	return query;
}

static void
add_column(Query *query, RemoteStatement *statement, AttrNumber attnum, Var *var, const char *name)
{
	query->targetList =
		lappend(query->targetList,
				makeTargetEntry((Expr *) var, (AttrNumber) (list_length(query->targetList) + 1),
								pstrdup(name), false));
	statement->attnums = lappend_int(statement->attnums, attnum);
}

static bool
is_among(AttrNumber attnum, const Bitmapset *attributes)
{
	return bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, attributes);
}

static void
add_system_column(Query *query, RemoteStatement *statement, AttrNumber attnum, AttrNumber remote)
{
	const FormData_pg_attribute *column = SystemAttributeDefinition(remote);

	add_column(query, statement, attnum, makeVar(1, remote, column->atttypid, -1, InvalidOid, 0),
			   NameStr(column->attname));
}

static void
select_columns(Query *query, RemoteStatement *statement, const RemoteTable *table,
			   const Bitmapset *needed)
{
	Relation rel = table_open(table->relid, NoLock);

	for (AttrNumber attnum = 1; attnum <= RelationGetNumberOfAttributes(rel); attnum++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), attnum - 1);

		if (!column->attisdropped && !is_virtual_column(column) &&
			(is_among(attnum, needed) || is_among(0, needed)))
			add_column(
				query, statement, attnum,
				makeVar(1, attnum, column->atttypid, column->atttypmod, column->attcollation, 0),
				NameStr(column->attname));
	}
	table_close(rel, NoLock);
	if (is_among(SelfItemPointerAttributeNumber, needed) && !table->is_view)
		add_system_column(query, statement, SelfItemPointerAttributeNumber,
						  SelfItemPointerAttributeNumber);
	if (is_among(MinTransactionIdAttributeNumber, needed) && !table->is_view)
		add_system_column(query, statement, MinTransactionIdAttributeNumber,
						  MinTransactionIdAttributeNumber);
	if (is_among(TABLE_OID_ATTNUM, needed) && !table->is_view)
		add_system_column(query, statement, TABLE_OID_ATTNUM, TableOidAttributeNumber);
}

/* Rows that are to be written are locked as they are read, which gives their latest version. */
static void
lock_rows(PlannerInfo *root, const RelOptInfo *rel, Query *query, RemoteStatement *statement)
{
	const PlanRowMark *mark = get_plan_rowmark(root->rowMarks, rel->relid);
	RowMarkClause *clause = makeNode(RowMarkClause);

	clause->rti = 1;
	if (bms_is_member((int) rel->relid, root->all_result_relids))
		clause->strength =
			root->parse->commandType == CMD_DELETE ? LCS_FORUPDATE : LCS_FORNOKEYUPDATE;
	else if (mark)
	{
		clause->strength = mark->strength;
		clause->waitPolicy = mark->waitPolicy;
	}
	if (clause->strength == LCS_NONE)
		return;
	query->rowMarks = list_make1(clause);
	query->hasForUpdate = true;
	statement->delivery = clause->waitPolicy == LockWaitSkip ? DELIVER_SPARINGLY : DELIVER_LOCKED;
}

/* Gives "query" those of the one that is being planned. */
void
ship_order_and_limit(PlannerInfo *root, Query *query, Shipment *shipment)
{
	const Query *original = root->parse;
	ListCell *cell;

	ship_sort_clauses(original->sortClause, root->processed_tlist, shipment);
	foreach(cell, original->sortClause)
	{
		TargetEntry *key =
			flatCopyTargetEntry(get_sortgroupclause_tle(lfirst(cell), root->processed_tlist));

		shipment->refused |= contain_volatile_functions((Node *) key->expr);
		key->expr = (Expr *) ship_expression((Node *) key->expr, shipment);
		key->resjunk = true;
		query->targetList = lappend(query->targetList, key);
	}
	query->sortClause = original->sortClause;
	query->limitOffset = ship_expression(original->limitOffset, shipment);
	query->limitCount = ship_expression(original->limitCount, shipment);
	query->limitOption = original->limitOption;
}

static List *
finish_statement(Query *query, RemoteStatement *statement, Shipment *shipment)
{
	if (query->commandType == CMD_SELECT)
		query->targetList = ship_outputs(query->targetList, shipment);
	statement->sql = shipment_sql(query, shipment);
	statement->reads_view = shipment->reads_view;
	if (shipment->refused)
		elog(ERROR, "could not write the remote statement");
	return remote_statement_list(statement);
}

static ForeignScan *
plan_table_scan(PlannerInfo *root, RelOptInfo *rel, List *targets, const List *restrictions,
				bool is_limited)
{
	const RemoteRelation *relation = rel->fdw_private;
	Shipment shipment = {relation->ordering, relation->relids};
	RemoteStatement statement = {.role = rel->userid};
	List *remote = NIL;
	List *local = NIL;
	Bitmapset *needed = NULL;
	List *private;
	Query *query;
	ListCell *cell;

	foreach(cell, restrictions)
	{
		RestrictInfo *restriction = lfirst(cell);
		List **side = can_ship_restriction(root, restriction, rel) ? &remote : &local;

		if (!restriction->pseudoconstant)
			*side = lappend(*side, restriction->clause);
	}
	pull_varattnos((Node *) list_make3(rel->reltarget->exprs, local, is_limited ? targets : NIL),
				   rel->relid, &needed);
	query = start_query(root, CMD_SELECT, remote, &shipment);
	select_columns(query, &statement, relation->table, needed);
	statement.columns = describe_columns(query->targetList, false);
	lock_rows(root, rel, query, &statement);
	if (is_limited)
		ship_order_and_limit(root, query, &shipment);
	private = finish_statement(query, &statement, &shipment);
	return make_foreignscan(targets, local, rel->relid, shipment.values, private, NIL, remote,
							NULL);
}

/* For a join, or a grouping. */
static ForeignScan *
plan_query(PlannerInfo *root, RelOptInfo *rel, List *targets)
{
	const RemoteRelation *relation = rel->fdw_private;
	Shipment shipment = {relation->ordering, relation->relids};
	RemoteStatement statement = {.role = rel->userid};
	Query *query = start_query(root, CMD_SELECT, relation->conditions, &shipment);
	List *outputs = relation->outputs;
	List *local = NIL;
	List *private;

	if (outputs)
	{
		query->groupClause = root->parse->groupClause;
		local = (List *) root->parse->havingQual;
		statement.delivery = DELIVER_AT_ONCE;
	}
	else
		outputs = add_to_flat_tlist(
			NIL, pull_var_clause((Node *) rel->reltarget->exprs, PVC_RECURSE_PLACEHOLDERS));
	statement.columns = describe_columns(outputs, false);
	query->targetList = (List *) ship_expression((Node *) outputs, &shipment);
	private = finish_statement(query, &statement, &shipment);
	return make_foreignscan(targets, local, 0, shipment.values, private, outputs, NIL, NULL);
}

static ForeignScan *
plan_scan(PlannerInfo *root, RelOptInfo *rel, Oid relid, ForeignPath *path, List *targets,
		  List *restrictions, Plan *outer)
{
	return IS_SIMPLE_REL(rel)
			   ? plan_table_scan(root, rel, targets, restrictions, path->fdw_private != NIL)
			   : plan_query(root, rel, targets);
}

/* The scan of this table, if nothing else decides which of its rows are written. */
static ForeignScan *
sole_scan(const ModifyTable *plan, Index index)
{
	Plan *input = outerPlan(plan);
	ListCell *cell;

	if (IsA(input, Result) && ((Result *) input)->resconstantqual == NULL && outerPlan(input) &&
		IsA(outerPlan(input), Append))
		input = outerPlan(input);
	foreach(cell, IsA(input, Append) ? ((Append *) input)->appendplans : list_make1(input))
	{
		ForeignScan *scan = lfirst(cell);

		if (IsA(scan, ForeignScan) && scan->scan.scanrelid == index && scan->scan.plan.qual == NIL)
			return scan;
	}
	return NULL;
}

/* Whether the row could then belong to another partition. */
static bool
sets_partition_key(Oid relid, const List *attnums)
{
	ListCell *ancestor;
	ListCell *cell;

	foreach(ancestor, get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL)
	{
		Relation parent = table_open(lfirst_oid(ancestor), AccessShareLock);
		Bitmapset *columns = NULL;
		bool in_key;

		foreach(cell, attnums)
			columns = bms_add_member(
				columns, get_attnum(lfirst_oid(ancestor),
									get_attname(relid, (AttrNumber) lfirst_int(cell), false)) -
							 FirstLowInvalidHeapAttributeNumber);
		in_key = has_partition_attrs(parent, columns, NULL);
		table_close(parent, NoLock);
		if (in_key)
			return true;
	}
	return false;
}

/* Rows that a trigger moves to a remote partition would be updated again there. */
static bool
may_move_rows(PlannerInfo *root, const ModifyTable *plan)
{
	ListCell *cell;

	foreach(cell, plan->operation == CMD_UPDATE ? plan->resultRelations : NIL)
		if (has_row_triggers(root, lfirst_int(cell), CMD_UPDATE))
			return true;
	return false;
}

/* One remote UPDATE or DELETE for a partition, or for a part of a larger statement. */
static bool
plan_direct_write(PlannerInfo *root, ModifyTable *plan, Index index, int position)
{
	ForeignScan *scan = sole_scan(plan, index);
	const RelOptInfo *rel;
	const RemoteRelation *relation;
	RemoteStatement statement = {
		.delivery = DELIVER_NOTHING, .gives_count = plan->canSetTag, .writes = true};
	Shipment shipment;
	List *targets = NIL;
	List *attnums = NIL;
	Query *query;
	ListCell *target;
	ListCell *attnum;

	if (scan == NULL || plan->returningLists != NIL || may_move_rows(root, plan) ||
		(plan->operation != CMD_UPDATE && plan->operation != CMD_DELETE))
		return false;
	rel = root->simple_rel_array[index];
	relation = rel->fdw_private;
	shipment = (Shipment){relation->ordering, relation->relids};
	query = start_query(root, plan->operation, scan->fdw_recheck_quals, &shipment);
	query->resultRelation = 1;
	linitial_node(RangeTblEntry, query->rtable)->inFromCl = false;
	if (plan->operation == CMD_UPDATE)
		get_translated_update_targetlist(root, index, &targets, &attnums);
	forboth(target, targets, attnum, attnums)
		query->targetList =
			lappend(query->targetList,
					makeTargetEntry((Expr *) ship_assigned_value(
										(Node *) lfirst_node(TargetEntry, target)->expr, &shipment),
									(AttrNumber) lfirst_int(attnum), NULL, false));
	if (shipment.refused || sets_partition_key(relation->table->relid, attnums))
		return false;
	statement.role = rel->userid;
	scan->operation = plan->operation;
	scan->resultRelation = index;
	scan->fdw_private = finish_statement(query, &statement, &shipment);
	scan->fdw_exprs = shipment.values;
	return true;
}

void
plan_callbacks(FdwRoutine *routine)
{
	routine->GetForeignPlan = plan_scan;
	routine->PlanDirectModify = plan_direct_write;
}
