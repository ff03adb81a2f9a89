/*
 * paths.c
 *		The ways in which the planner may read synonyms, for a statement that is not sent whole.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_inherits.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "utils/selfuncs.h"

#include "base/compat.h"
#include "change/codec.h"
#include "synonym/wrapper.h"

/* A round trip is worth about a thousand rows. */
#define ROUND_TRIP_COST 30.0
#define ROW_TRANSFER_COST 0.03

/* For want of statistics. */
#define UNKNOWN_TABLE_ROWS 1000.0
#define UNKNOWN_KEY_ROWS 10.0

static bool
can_ship(Node *expression, const RemoteRelation *relation)
{
	Shipment trial = {relation->ordering, relation->relids};

	(void) ship_expression(expression, &trial);
	return !trial.refused;
}

static bool
uses_initial_plan(Node *node, void *root)
{
	ListCell *cell;

	if (node == NULL)
		return false;
	if (!IsA(node, Param) || ((Param *) node)->paramkind != PARAM_EXEC)
		return expression_tree_walker(node, uses_initial_plan, root);
	for (const PlannerInfo *level = root; level; level = level->parent_root)
		foreach(cell, level->init_plans)
			if (list_member_int(lfirst_node(SubPlan, cell)->setParam, ((Param *) node)->paramid))
				return true;
	return false;
}

/*
 * The remote side could run a user's condition before that of a barrier or policy.  And a scan of
 * what the statement writes must be able to start before that.
 */
bool
can_ship_restriction(PlannerInfo *root, RestrictInfo *restriction, RelOptInfo *rel)
{
	const RemoteRelation *relation = rel->fdw_private;

	return restriction_is_securely_promotable(restriction, rel) &&
		   !(relation->is_also_written && uses_initial_plan((Node *) restriction->clause, root)) &&
		   can_ship((Node *) restriction->clause, relation);
}

/* Adds those that can be sent to the relation's conditions.  Returns them. */
static List *
add_conditions(PlannerInfo *root, RelOptInfo *rel, const List *restrictions)
{
	RemoteRelation *relation = rel->fdw_private;
	List *sent = NIL;
	ListCell *cell;

	foreach(cell, restrictions)
	{
		RestrictInfo *restriction = lfirst(cell);

		if (can_ship_restriction(root, restriction, rel))
		{
			relation->conditions = lappend(relation->conditions, restriction->clause);
			sent = lappend(sent, restriction);
		}
		else
			relation->is_complete = false;
	}
	return sent;
}

static bool
writes_table(const Query *query, const RemoteTable *table)
{
	Oid written = query->resultRelation > 0 ? rt_fetch(query->resultRelation, query->rtable)->relid
											: InvalidOid;

	if (is_remote_synonym(written))
		return remote_tables_equal(table, remote_table(written));
	return OidIsValid(written) && has_subclass(written) && has_superclass(table->relid);
}

/*
 * A query that is planned is a copy of its WITH query, so a target is one of the writers that we
 * count.
 */
static bool
is_also_written(const PlannerInfo *root, const RelOptInfo *rel, const RemoteTable *table)
{
	const PlannerInfo *top = root;
	int writers;
	ListCell *cell;

	while (top->parent_root)
		top = top->parent_root;
	writers = writes_table(top->parse, table);
	foreach(cell, top->parse->cteList)
		writers += writes_table((Query *) lfirst_node(CommonTableExpr, cell)->ctequery, table);
	return writers > (int) bms_is_member((int) rel->relid, root->all_result_relids);
}

static void
estimate_table(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	RemoteRelation *relation = rel->fdw_private = palloc0(sizeof(RemoteRelation));

	relation->table = remote_table(relid);
	relation->ordering = relation->table->ordering;
	relation->relids = rel->relids;
	relation->is_also_written = is_also_written(root, rel, relation->table);
	relation->is_complete = true;
	if (rel->tuples >= 0)
		relation->table->rows = -1;
	else
	{
		if (relation->table->rows <= 0)
			relation->table->rows = UNKNOWN_TABLE_ROWS;
		rel->tuples = relation->table->rows;
	}
	set_baserel_size_estimates(root, rel);
}

/* Whether it compares a column that the remote side can search by. */
static bool
can_use_index(const RestrictInfo *restriction, const RelOptInfo *rel, Oid relid)
{
	const Node *clause = (Node *) restriction->clause;
	ListCell *cell;

	foreach(cell, IsA(clause, OpExpr)			   ? ((OpExpr *) clause)->args
				  : IsA(clause, ScalarArrayOpExpr) ? ((ScalarArrayOpExpr *) clause)->args
												   : NIL)
	{
		const Var *var = (Var *) strip_implicit_coercions(lfirst(cell));

		if (IsA(var, Var) && var->varno == (int) rel->relid &&
			column_is_indexed(relid, var->varattno))
			return true;
	}
	return false;
}

static bool
is_that_column(PlannerInfo *root, RelOptInfo *rel, EquivalenceClass *class,
			   EquivalenceMember *member, void *attnum)
{
	const Var *var = (Var *) strip_implicit_coercions((Node *) member->em_expr);

	return IsA(var, Var) && var->varno == (int) rel->relid &&
		   var->varattno == *(AttrNumber *) attnum;
}

/* The join clauses that the remote side could search by. */
static List *
searchable_clauses(PlannerInfo *root, RelOptInfo *rel, const RemoteRelation *relation)
{
	List *candidates = list_copy(rel->joininfo);
	List *clauses = NIL;
	ListCell *cell;

	for (AttrNumber attnum = 1; rel->has_eclass_joins && attnum <= rel->max_attr; attnum++)
		if (column_is_indexed(relation->table->relid, attnum))
			candidates = list_concat(
				candidates, generate_implied_equalities_for_column(
								root, rel, is_that_column, &attnum, rel->lateral_referencers));
	foreach(cell, candidates)
	{
		RestrictInfo *restriction = lfirst(cell);

		if (join_clause_is_movable_to(restriction, rel) &&
			can_use_index(restriction, rel, relation->table->relid) &&
			can_ship_restriction(root, restriction, rel))
			clauses = lappend(clauses, restriction);
	}
	return clauses;
}

/*
 * A repeated remote scan would see the statement's own writes.  The scan of the rows to be
 * written may, since update.c knows a row that it has written by its ctid.
 */
static bool
may_repeat_scan(const PlannerInfo *root, const RelOptInfo *rel, const RemoteRelation *relation)
{
	if (bms_is_member((int) rel->relid, root->all_result_relids))
		return !relation->is_also_written && !relation->table->is_view &&
			   (int) rel->relid == root->parse->resultRelation;
	return !relation->is_also_written;
}

static void
add_scan_path(PlannerInfo *root, RelOptInfo *rel, double rows, double sent, Cost work, Relids outer)
{
	add_path(rel, (Path *) create_foreignscan_path(
					  root, rel, NULL, rows, 0, ROUND_TRIP_COST,
					  ROUND_TRIP_COST + work +
						  sent * (ROW_TRANSFER_COST + rel->baserestrictcost.per_tuple),
					  NIL, outer, NULL, NIL, NIL));
}

static void
add_search_paths(PlannerInfo *root, RelOptInfo *rel, const RemoteRelation *relation)
{
	ListCell *cell;

	foreach(cell, searchable_clauses(root, rel, relation))
	{
		Relids outer = bms_del_member(
			bms_union(lfirst_node(RestrictInfo, cell)->clause_relids, rel->lateral_relids),
			(int) rel->relid);
		double rows;

		if (bms_is_empty(outer))
			continue;
		rows = get_baserel_parampathinfo(root, rel, outer)->ppi_rows;
		if (relation->table->rows >= 0)
			rows = Min(rows, UNKNOWN_KEY_ROWS);
		add_scan_path(root, rel, rows, rows, rows * cpu_tuple_cost, outer);
	}
}

static void
add_table_paths(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	RemoteRelation *relation = rel->fdw_private;
	List *sent = add_conditions(root, rel, rel->baserestrictinfo);
	double rows = clamp_row_est(
		rel->tuples * clauselist_selectivity(root, sent, (int) rel->relid, JOIN_INNER, NULL));
	ListCell *cell;

	relation->work = rel->tuples * cpu_tuple_cost;
	foreach(cell, sent)
		if (can_use_index(lfirst(cell), rel, relid))
			relation->work = rows * cpu_tuple_cost;
	add_scan_path(root, rel, rel->rows, rows, relation->work, rel->lateral_relids);
	if (may_repeat_scan(root, rel, relation))
		add_search_paths(root, rel, relation);
}

static bool
are_user_columns(const List *expressions)
{
	ListCell *cell;

	foreach(cell, expressions)
		if (!IsA(lfirst(cell), Var) || lfirst_node(Var, cell)->varattno <= 0)
			return false;
	return true;
}

static bool
can_be_input(const RelOptInfo *rel)
{
	return rel->fdw_private && ((RemoteRelation *) rel->fdw_private)->is_complete &&
		   bms_is_empty(rel->lateral_relids) && are_user_columns(rel->reltarget->exprs);
}

/* Not where rows are locked, since a recheck would need the join's inputs. */
static void
add_join_path(PlannerInfo *root, RelOptInfo *rel, RelOptInfo *outer, RelOptInfo *inner,
			  JoinType type, JoinPathExtraData *extra)
{
	const RemoteRelation *left = outer->fdw_private;
	const RemoteRelation *right = inner->fdw_private;
	RemoteRelation *relation;

	if (rel->fdw_private || root->qual_security_level > 0 || type != JOIN_INNER ||
		extra->sjinfo->jointype != JOIN_INNER || root->rowMarks != NIL || !can_be_input(outer) ||
		!can_be_input(inner) || !bms_is_empty(rel->lateral_relids) ||
		!are_user_columns(rel->reltarget->exprs) ||
		(root->parse->commandType != CMD_SELECT && root->parse->commandType != CMD_INSERT))
		return;
	relation = rel->fdw_private = palloc0(sizeof(RemoteRelation));
	relation->ordering = Min(left->ordering, right->ordering);
	relation->relids = bms_union(left->relids, right->relids);
	relation->is_also_written = left->is_also_written || right->is_also_written;
	relation->conditions = list_concat_copy(left->conditions, right->conditions);
	relation->is_complete = true;
	relation->work = left->work + right->work + rel->rows * cpu_operator_cost;
	(void) add_conditions(root, rel, extra->restrictlist);
	if (relation->is_complete)
		add_path(rel, (Path *) create_foreign_join_path(
						  root, rel, NULL, rel->rows, 0, ROUND_TRIP_COST,
						  ROUND_TRIP_COST + relation->work + rel->rows * ROW_TRANSFER_COST, NIL,
						  NULL, NULL, NIL, NIL));
}

/* The keys and aggregates, from which the rest is computed here.  NIL if they cannot be sent. */
static List *
grouping_outputs(const PlannerInfo *root, const PathTarget *target, const RemoteRelation *relation)
{
	Shipment shipment = {relation->ordering, relation->relids};
	List *outputs = NIL;
	List *rest = list_make1(root->parse->havingQual);
	ListCell *cell;

	foreach(cell, root->parse->groupClause)
	{
		TargetEntry *key =
			flatCopyTargetEntry(get_sortgroupclause_tle(lfirst(cell), root->processed_tlist));

		if (needs_no_row((Node *) key->expr, &shipment) ||
			!type_travels_in_binary(exprType((Node *) key->expr)))
			return NIL;
		key->resno = (AttrNumber) (list_length(outputs) + 1);
		key->resjunk = false;
		outputs = lappend(outputs, key);
	}
	foreach(cell, target->exprs)
		if (tlist_member(lfirst(cell), outputs) == NULL)
			rest = lappend(rest, lfirst(cell));
	foreach(cell, pull_var_clause((Node *) rest, PVC_INCLUDE_AGGREGATES | PVC_INCLUDE_PLACEHOLDERS))
		if (IsA(lfirst(cell), Aggref))
			outputs = add_to_flat_tlist(outputs, list_make1(lfirst(cell)));
		else if (tlist_member(lfirst(cell), outputs) == NULL)
			return NIL;
	return can_ship((Node *) outputs, relation) ? outputs : NIL;
}

static void
add_grouping_path(PlannerInfo *root, RelOptInfo *input, RelOptInfo *rel)
{
	RemoteRelation *relation;
	double groups = 1;
	Cost cost;

	if (rel->reloptkind != RELOPT_UPPER_REL || rel->fdw_private || root->parse->groupingSets ||
		input->fdw_private == NULL || !((RemoteRelation *) input->fdw_private)->is_complete ||
		!bms_is_empty(input->lateral_relids) || root->hasPseudoConstantQuals)
		return;
	relation = memcpy(palloc(sizeof(RemoteRelation)), input->fdw_private, sizeof(RemoteRelation));
	relation->table = NULL;
	relation->outputs = grouping_outputs(root, rel->reltarget, relation);
	if (relation->outputs == NIL)
		return;
	rel->fdw_private = relation;
	if (root->parse->groupClause)
		groups = estimate_num_groups(
			root, get_sortgrouplist_exprs(root->parse->groupClause, root->processed_tlist),
			input->rows, NULL, NULL);
	cost = ROUND_TRIP_COST + relation->work + input->rows * cpu_operator_cost;
	add_path(rel, (Path *) create_foreign_upper_path(root, rel, rel->reltarget, groups, 0, cost,
													 cost + groups * ROW_TRANSFER_COST, NIL, NULL,
													 NIL, NIL));
}

/* The one synonym of a query that only filters, sorts and limits it; else NULL. */
static RelOptInfo *
sole_limited_table(PlannerInfo *root)
{
	const Query *query = root->parse;
	RelOptInfo *table;
	int index;

	if (query->commandType != CMD_SELECT || query->limitCount == NULL || query->hasAggs ||
		query->groupClause || query->groupingSets || root->hasHavingQual || query->distinctClause ||
		query->hasWindowFuncs || query->hasTargetSRFs || query->setOperations ||
		root->hasPseudoConstantQuals || !bms_get_singleton_member(root->all_baserels, &index))
		return NULL;
	table = root->simple_rel_array[index];
	return table->rtekind == RTE_RELATION && table->fdw_private && !IS_DUMMY_REL(table) &&
				   ((RemoteRelation *) table->fdw_private)->is_complete
			   ? table
			   : NULL;
}

/* With ORDER BY and LIMIT, so that the remote side reads, and locks, no more than is wanted. */
static void
add_limited_path(PlannerInfo *root, RelOptInfo *rel, const FinalPathExtraData *extra)
{
	RelOptInfo *table = sole_limited_table(root);
	const RemoteRelation *relation = table ? table->fdw_private : NULL;
	Shipment trial;
	double rows;

	if (relation == NULL)
		return;
	trial = (Shipment){relation->ordering, relation->relids};
	ship_order_and_limit(root, makeNode(Query), &trial);
	rows = extra->count_est > 0 ? Min(table->rows, (double) extra->count_est) : table->rows;
	if (!trial.refused)
		add_path(rel, (Path *) create_foreign_upper_path(
						  root, table, root->upper_targets[UPPERREL_FINAL], rows, 0,
						  ROUND_TRIP_COST / 2, ROUND_TRIP_COST / 2 + rows * ROW_TRANSFER_COST,
						  root->sort_pathkeys, NULL, NIL, list_make1(makeBoolean(true))));
}

static void
add_upper_path(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input, RelOptInfo *rel,
			   void *extra)
{
	if (stage == UPPERREL_GROUP_AGG)
		add_grouping_path(root, input, rel);
	else if (stage == UPPERREL_FINAL)
		add_limited_path(root, rel, extra);
}

void
path_callbacks(FdwRoutine *routine)
{
	routine->GetForeignRelSize = estimate_table;
	routine->GetForeignPaths = add_table_paths;
	routine->GetForeignJoinPaths = add_join_path;
	routine->GetForeignUpperPaths = add_upper_path;
}
