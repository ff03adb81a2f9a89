/*
 * past_plan.c
 *		Has the planner put a past scan on top of each way of reading a marked table.
 *
 * So a query of the past gets the indexes and statistics of the present.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "delta/past.h"
#include "delta/stability.h"
#include "delta/task.h"

static get_relation_info_hook_type next_relation_info_hook;
static set_rel_pathlist_hook_type next_pathlist_hook;

/* For a copy of the table's query. */
void
mark_for_past_scan(Query *query, const Op *table, char *name, int64 changes)
{
	RangeTblEntry *entry = linitial(query->rtable);

	/* Without a condition it could become a member of a UNION ALL, which sets its columns. */
	query_add_condition(query, makeBoolConst(true, false));

	/* A table's entry has no other use for these fields, and they survive copying. */
	entry->enrname = name;
	entry->enrtuples = (double) changes;
	for (int attnum = -1; (attnum = bms_next_member(table->columns, attnum)) >= 0;)
		entry->joinleftcols = lappend_int(entry->joinleftcols, attnum);
}

static bool
is_marked(const RangeTblEntry *entry)
{
	return entry->rtekind == RTE_RELATION && entry->enrname != NULL;
}

/* A partition's entry is a copy of its parent's. */
static bool
is_partition(const PlannerInfo *root, const RelOptInfo *rel)
{
	return rel->reloptkind == RELOPT_OTHER_MEMBER_REL &&
		   OidIsValid(root->append_rel_array[rel->relid]->parent_reloid);
}

static bool
is_primary_key(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));

	return tuple && ((Form_pg_index) GETSTRUCT(tuple))->indisprimary;
}

/* A constraint may be newer than the last refresh.  A new primary key leaves a gap in the log. */
static void
adjust_relation(PlannerInfo *root, Oid relid, bool inherited, RelOptInfo *rel)
{
	ListCell *cell;

	if (next_relation_info_hook)
		next_relation_info_hook(root, relid, inherited, rel);
	if (!is_marked(planner_rt_fetch(rel->relid, root)))
		return;
	foreach(cell, rel->indexlist)
	{
		IndexOptInfo *index = lfirst(cell);

		index->unique = index->unique && is_primary_key(index->indexoid);
	}
#if PG_VERSION_NUM >= 170000
	rel->notnullattnums = NULL;
#endif

	/* Rows are known by all the logged columns, whichever the query needs. */
	foreach(cell, is_partition(root, rel) ? NIL : planner_rt_fetch(rel->relid, root)->joinleftcols)
	{
		AttrNumber attnum = (AttrNumber) lfirst_int(cell);
		Var *column = makeVar((int) rel->relid, attnum, InvalidOid, -1, InvalidOid, 0);

		get_atttypetypmodcoll(relid, attnum, &column->vartype, &column->vartypmod,
							  &column->varcollid);
		rel->reltarget->exprs = lappend(rel->reltarget->exprs, column);
		rel->attr_needed[attnum - rel->min_attr] = bms_copy(rel->relids);
	}
}

/* Whether a planned expression needs more than the row at hand. */
bool
has_parameter(Node *node, void *unused)
{
	return node && (IsA(node, Param) || IsA(node, SubPlan) || IsA(node, AlternativeSubPlan) ||
					expression_tree_walker(node, has_parameter, unused));
}

/* A condition that can fail must not meet a new row together with old values from elsewhere. */
static void
remove_risky_conditions(Plan *plan)
{
	ListCell *cell;

	if (plan == NULL)
		return;
	foreach(cell, plan->qual)
		if (has_parameter(lfirst(cell), NULL) && contain_leaked_vars(lfirst(cell)))
			plan->qual = foreach_delete_current(plan->qual, cell);
	remove_risky_conditions(plan->lefttree);
	foreach(cell, IsA(plan, Append)		   ? ((Append *) plan)->appendplans
				  : IsA(plan, MergeAppend) ? ((MergeAppend *) plan)->mergeplans
										   : NIL)
		remove_risky_conditions(lfirst(cell));
}

static int
output_position(const Plan *plan, AttrNumber attnum)
{
	ListCell *cell;

	foreach(cell, plan->targetlist)
	{
		const Var *var = (Var *) lfirst_node(TargetEntry, cell)->expr;

		if (IsA(var, Var) && var->varattno == attnum)
			return foreach_current_index(cell);
	}
	elog(ERROR, "column %d is missing below a past scan", attnum);
}

/* The condition as a key, with the row's side first; or NULL. */
static OpExpr *
as_key(PlannerInfo *root, const RelOptInfo *rel, OpExpr *condition)
{
	if (!is_opclause(condition) || list_length(condition->args) != 2 ||
		!op_hashjoinable(condition->opno, exprType(linitial(condition->args))) ||
		!OidIsValid(get_commutator(condition->opno)) || contain_subplans((Node *) condition) ||
		needs_guard((Node *) condition, NULL))
		return NULL;
	condition = copyObject(condition);
	if (!bms_equal(pull_varnos(root, linitial(condition->args)), rel->relids))
		CommuteOpExpr(condition);
	if (!bms_equal(pull_varnos(root, linitial(condition->args)), rel->relids) ||
		has_parameter(linitial(condition->args), NULL) ||
		bms_overlap(pull_varnos(root, lsecond(condition->args)), rel->relids))
		return NULL;
	return condition;
}

static List *
keys_among(PlannerInfo *root, const RelOptInfo *rel, List *clauses)
{
	List *keys = NIL;
	ListCell *cell;

	foreach(cell, extract_actual_clauses(clauses, false))
	{
		OpExpr *key = as_key(root, rel, lfirst(cell));

		if (key)
			keys = lappend(keys, key);
	}
	return keys;
}

static Plan *
make_past_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *outputs, List *clauses,
			   List *below)
{
	const RangeTblEntry *entry = planner_rt_fetch(rel->relid, root);
	CustomScan *scan = makeNode(CustomScan);
	List *positions = NIL;
	ListCell *cell;

	scan->scan.plan.targetlist = outputs;
	scan->scan.plan.qual = extract_actual_clauses(clauses, false);
	scan->scan.scanrelid = rel->relid;
	scan->custom_plans = below;
	scan->methods = &past_scan_methods;
	remove_risky_conditions(linitial(below));
	foreach(cell, entry->joinleftcols)
		positions =
			lappend_int(positions, output_position(linitial(below), (AttrNumber) lfirst_int(cell)));
	scan->custom_private = list_make3(makeString(entry->enrname), entry->joinleftcols, positions);
	scan->custom_exprs = keys_among(root, rel, clauses);
	return &scan->scan.plan;
}

static const CustomPathMethods past_path_methods = {"repl past", make_past_scan};

static Path *
past_path(PlannerInfo *root, const RangeTblEntry *entry, Path *present)
{
	CustomPath *path = makeNode(CustomPath);
	List *clauses = list_concat_copy(present->parent->baserestrictinfo,
									 present->param_info ? present->param_info->ppi_clauses : NIL);

	path->path = *present;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->path.parallel_safe = false;
	path->path.pathkeys = NIL;
	path->path.total_cost += cpu_tuple_cost * present->rows;
	if (keys_among(root, present->parent, clauses) == NIL)
		path->path.total_cost += cpu_tuple_cost * entry->enrtuples;
	path->custom_paths = list_make1(present);
	path->methods = &past_path_methods;
	return &path->path;
}

static void
replace_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
	List *present;
	ListCell *cell;

	if (next_pathlist_hook)
		next_pathlist_hook(root, rel, index, entry);
	if (!is_marked(entry) || is_partition(root, rel) || IS_DUMMY_REL(rel))
		return;
	present = rel->pathlist;
	rel->pathlist = rel->partial_pathlist = NIL;
	foreach(cell, present)
		add_path(rel, past_path(root, entry, lfirst(cell)));

	/* Or the planner would make new paths from those of the partitions. */
	rel->nparts = 0;
}

void
past_scan_install(void)
{
	next_relation_info_hook = get_relation_info_hook;
	get_relation_info_hook = adjust_relation;
	next_pathlist_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = replace_paths;
	RegisterCustomScanMethods(&past_scan_methods);
}
