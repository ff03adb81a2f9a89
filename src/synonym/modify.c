/*
 * modify.c
 *		The wrapper's callbacks for writing, in a statement that is not sent whole.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_proc.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/appendinfo.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "change/codec.h"
#include "synonym/wrapper.h"

static bool
is_users_volatile_function(Oid function, void *unused)
{
	return function >= FirstNormalObjectId && func_volatile(function) == PROVOLATILE_VOLATILE;
}

static bool
may_run_queries(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, may_run_queries, NULL, 0);
	return check_functions_in_node(node, is_users_volatile_function, NULL) ||
		   expression_tree_walker(node, may_run_queries, NULL);
}

/* The defaults of a partition that is written through its parent are the parent's. */
static List *
plan_modification(PlannerInfo *root, ModifyTable *plan, Index index, int position)
{
	Assignments assignments = {.overriding = root->parse->override};
	List *targets = plan->operation == CMD_INSERT ? root->processed_tlist : NIL;
	List *attnums = NIL;
	ListCell *cell;

	if (plan->operation == CMD_UPDATE)
		get_translated_update_targetlist(root, index, &targets, &attnums);
	foreach(cell, targets)
	{
		const TargetEntry *target = lfirst(cell);
		const Var *var = (Var *) target->expr;

		if (target->resjunk)
			continue;
		if (is_remote_default((Node *) target->expr))
			assignments.defaulted = lappend_int(
				assignments.defaulted, plan->operation == CMD_UPDATE
										   ? list_nth_int(attnums, foreach_current_index(cell))
										   : target->resno);
		assignments.values_columns =
			lappend_int(assignments.values_columns,
						IsA(var, Var) && planner_rt_fetch(var->varno, root)->rtekind == RTE_VALUES
							? var->varattno
							: 0);
	}
	return list_make4(assignments.defaulted, assignments.values_columns,
					  makeInteger(assignments.overriding),
					  makeBoolean(may_run_queries((Node *) root->parse, NULL)));
}

static bool
needs_stored_row(const ResultRelInfo *target, const ModifyTable *plan)
{
	const TriggerDesc *triggers = target->ri_TrigDesc;

	return (plan && (plan->returningLists || plan->withCheckOptionLists)) ||
		   (triggers && (triggers->trig_insert_after_row || triggers->trig_update_after_row ||
						 triggers->trig_delete_after_row));
}

/* The list that selects a whole row.  Sets *columns as describe_columns would. */
char *
describe_stored_row(Relation rel, List **columns)
{
	TupleDesc desc = RelationGetDescr(rel);
	StringInfoData names;
	List *targets = NIL;

	initStringInfo(&names);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (column->attisdropped || is_virtual_column(column))
			continue;
		appendStringInfo(&names, "%s%s%s", targets ? ", " : "",
						 quote_identifier(NameStr(column->attname)),
						 type_travels_in_binary(getBaseType(column->atttypid)) ? "" : "::text");
		targets =
			lappend(targets, makeTargetEntry((Expr *) makeVar(1, column->attnum, column->atttypid,
															  column->atttypmod, InvalidOid, 0),
											 0, NameStr(column->attname), false));
	}
	*columns = describe_columns(targets, false);
	return names.data;
}

static Modification *
modification_for(ModifyTableState *node, ResultRelInfo *target)
{
	Modification *modification = target->ri_FdwState;

	if (modification)
		return modification;
	modification = target->ri_FdwState = palloc0(sizeof(Modification));
	modification->target = target;
	modification->estate = node->ps.state;
	modification->table = remote_table(RelationGetRelid(target->ri_RelationDesc));
	modification->link =
		link_get_as(modification->table->server, result_relation_role(target, node->ps.state));
	if (needs_stored_row(target, (ModifyTable *) node->ps.plan) &&
		RelationGetNumberOfAttributes(target->ri_RelationDesc) > 0)
		modification->returning =
			describe_stored_row(target->ri_RelationDesc, &modification->returned);
	return modification;
}

/* Copies a row that was RETURNED, after "skipped" other columns. */
void
store_returned_row(const TupleTableSlot *from, int skipped, TupleTableSlot *to)
{
	TupleDesc desc = to->tts_tupleDescriptor;

	(void) ExecClearTuple(to);
	for (int i = 0; i < desc->natts; i++)
	{
		to->tts_isnull[i] = true;
		if (TupleDescAttr(desc, i)->attisdropped || is_virtual_column(TupleDescAttr(desc, i)))
			continue;
		to->tts_values[i] = from->tts_values[skipped];
		to->tts_isnull[i] = from->tts_isnull[skipped++];
	}
	ExecMaterializeSlot(ExecStoreVirtualTuple(to));
}

static void
begin_modification(ModifyTableState *node, ResultRelInfo *target, List *private, int position,
				   int flags)
{
	Assignments assignments = {linitial(private), lsecond(private), intVal(lthird(private)),
							   boolVal(lfourth(private))};
	Modification *modification;

	if (flags & EXEC_FLAG_EXPLAIN_ONLY)
		return;
	modification = modification_for(node, target);
	if (node->operation == CMD_INSERT)
		modification->inserter = inserter_create(modification, node, &assignments);
	else
		modification->updater = updater_create(modification, node, &assignments);
}

/* For COPY, which like a local one takes given identities, and for rows routed to a partition. */
static void
begin_copy_or_routing(ModifyTableState *node, ResultRelInfo *target)
{
	Modification *modification = modification_for(node, target);
	TupleDesc desc = RelationGetDescr(target->ri_RelationDesc);
	Assignments assignments = {.overriding = OVERRIDING_SYSTEM_VALUE};

	for (AttrNumber attnum = 1; target->ri_RootResultRelInfo == NULL && attnum <= desc->natts;
		 attnum++)
		if (!bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber,
						   ExecGetInsertedCols(target, node->ps.state)) &&
			TupleDescAttr(desc, attnum - 1)->atthasdef &&
			is_remote_default(build_column_default(target->ri_RelationDesc, attnum)))
			assignments.defaulted = lappend_int(assignments.defaulted, attnum);
	modification->inserter = inserter_create(modification, node, &assignments);
}

/* The server trusts a foreign partition's rows to belong there.  Returns the context to restore. */
static MemoryContext
begin_row(Modification *modification, TupleTableSlot *new_row, bool is_routed)
{
	ResultRelInfo *target = modification->target;

	if (new_row && target->ri_RelationDesc->rd_rel->relispartition &&
		(!is_routed || target->ri_TrigDesc))
		(void) ExecPartitionCheck(target, new_row, modification->estate, true);
	if (!modification->has_begun)
		scans_start_before_write(modification->estate, modification->link);
	modification->has_begun = true;
	return MemoryContextSwitchTo(GetPerTupleMemoryContext(modification->estate));
}

static TupleTableSlot *
insert_row(EState *estate, ResultRelInfo *target, TupleTableSlot *row, TupleTableSlot *plan_row)
{
	Modification *modification = target->ri_FdwState;
	MemoryContext caller = begin_row(modification, row, target->ri_RootResultRelInfo != NULL);

	row = inserter_add(modification->inserter, row);
	MemoryContextSwitchTo(caller);
	return row;
}

static TupleTableSlot *
update_row(EState *estate, ResultRelInfo *target, TupleTableSlot *row, TupleTableSlot *plan_row)
{
	Modification *modification = target->ri_FdwState;
	MemoryContext caller = begin_row(modification, row, false);

	row = updater_write(modification->updater, false, row, plan_row);
	MemoryContextSwitchTo(caller);
	return row;
}

static TupleTableSlot *
delete_row(EState *estate, ResultRelInfo *target, TupleTableSlot *row, TupleTableSlot *plan_row)
{
	Modification *modification = target->ri_FdwState;
	MemoryContext caller = begin_row(modification, NULL, false);

	row = updater_write(modification->updater, true, row, plan_row);
	MemoryContextSwitchTo(caller);
	return row;
}

static void
end_modification(EState *estate, ResultRelInfo *target)
{
	const Modification *modification = target->ri_FdwState;

	if (modification && modification->inserter)
		inserter_finish(modification->inserter);
}

static void
explain_modification(ModifyTableState *node, ResultRelInfo *target, List *private, int position,
					 struct ExplainState *explain)
{
	const RemoteTable *table = remote_table(RelationGetRelid(target->ri_RelationDesc));

	explain_remote(explain, table->server,
				   psprintf(node->operation == CMD_INSERT	? "INSERT INTO %s ..."
							: node->operation == CMD_UPDATE ? "UPDATE %s SET ... (for each row)"
															: "DELETE FROM %s ... (for each row)",
							remote_table_name(table)));
}

/* They are on one link. */
static void
truncate_tables(List *rels, DropBehavior behavior, bool restart_sequences)
{
	StringInfoData sql;
	ListCell *cell;
	Link *link;

	initStringInfo(&sql);
	foreach(cell, rels)
		appendStringInfo(
			&sql, "%s %s", sql.len > 0 ? "," : "TRUNCATE",
			remote_table_name(remote_table(RelationGetRelid((Relation) lfirst(cell)))));
	appendStringInfo(&sql, "%s%s", restart_sequences ? " RESTART IDENTITY" : "",
					 behavior == DROP_CASCADE ? " CASCADE" : "");
	link = link_get_as(GetForeignServerIdByRelId(RelationGetRelid((Relation) linitial(rels))),
					   GetUserId());
	(void) remote_command(link, sql.data);
	link_note_write(link);
}

void
modify_callbacks(FdwRoutine *routine)
{
	routine->AddForeignUpdateTargets = add_row_identity;
	routine->PlanForeignModify = plan_modification;
	routine->BeginForeignModify = begin_modification;
	routine->BeginForeignInsert = begin_copy_or_routing;
	routine->ExecForeignInsert = insert_row;
	routine->ExecForeignUpdate = update_row;
	routine->ExecForeignDelete = delete_row;
	routine->EndForeignModify = routine->EndForeignInsert = end_modification;
	routine->ExplainForeignModify = explain_modification;
	routine->ExecForeignTruncate = truncate_tables;
}
