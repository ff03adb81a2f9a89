/*
 * whole.c
 *		Sending a statement whole, if all its tables are on one link.
 *
 * Its plan is a single ForeignScan, made without planning the statement here.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planmain.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "base/names.h"
#include "synonym/synonym.h"
#include "synonym/wrapper.h"

/* What a target list can number. */
#define MAX_VALUES PG_INT16_MAX

typedef struct WholeStatement
{
	RemoteStatement statement;
	Oid server;
	List *values;
	bool depends_on_role;
	List *queries; /* at all levels */
} WholeStatement;

typedef struct Survey
{
	WholeStatement whole;
	Ordering ordering;
	Oid present_role; /* who all tables are read as, if the plan is run now */
	bool has_locks;
	bool skips_locked;
	bool aggregates;
} Survey;

static planner_hook_type next_hook;

static bool
add_table(Survey *survey, const Query *query, RangeTblEntry *entry)
{
	Oid role = range_table_role(query, entry);
	Oid present_role = OidIsValid(role) ? role : GetUserId();
	const RemoteTable *table;

	if (!is_remote_synonym(entry->relid) || (entry->inh && has_subclass(entry->relid)) ||
		has_virtual_columns(entry->relid))
		return false;
	table = remote_table(entry->relid);
	if (!OidIsValid(survey->whole.server))
	{
		survey->whole.server = table->server;
		survey->whole.statement.role = role;
		survey->present_role = present_role;
	}
	survey->ordering = Min(survey->ordering, table->ordering);
	survey->whole.depends_on_role |= role != survey->whole.statement.role;
	return table->server == survey->whole.server && present_role == survey->present_role;
}

/* Whether writing the table involves anything of ours. */
static bool
has_local_effects(const Query *query)
{
	const RangeTblEntry *entry = rt_fetch(query->resultRelation, query->rtable);
	Relation rel;
	bool found;

	if (entry->relkind != RELKIND_FOREIGN_TABLE || query->withCheckOptions != NIL ||
		query->commandType == CMD_MERGE)
		return true;
	rel = table_open(entry->relid, NoLock);
	found = rel->trigdesc != NULL ||
			(rel->rd_rel->relispartition && query->commandType != CMD_DELETE) ||
			(rel->rd_att->constr && rel->rd_att->constr->has_generated_stored);
	table_close(rel, NoLock);
	return found;
}

/* Views that have been expanded, and ON CONFLICT's "excluded", are listed without being read. */
static bool
needs_this_site(Node *node, void *argument)
{
	Survey *survey = argument;
	Query *query = (Query *) node;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, needs_this_site, survey);
	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION && entry->relkind != RELKIND_VIEW &&
			entry->relkind != RELKIND_COMPOSITE_TYPE &&
			(entry->relkind != RELKIND_FOREIGN_TABLE || !add_table(survey, query, entry)))
			return true;
	}
	if (query->querySource != QSRC_ORIGINAL ||
		(query->resultRelation > 0 && has_local_effects(query)))
		return true;
	survey->whole.queries = lappend(survey->whole.queries, query);
	survey->has_locks |= query->rowMarks != NIL;
	foreach(cell, query->rowMarks)
		survey->skips_locked |= lfirst_node(RowMarkClause, cell)->waitPolicy == LockWaitSkip;
	survey->aggregates |= query->hasAggs;
	return query_tree_walker(query, needs_this_site, survey, QTW_IGNORE_JOINALIASES);
}

/* The remote side makes no parallel plan for a cursor, and aggregates gain most by one. */
static Delivery
choose_delivery(const Query *query, const Survey *survey)
{
	if (query->commandType != CMD_SELECT)
		return query->returningList ? DELIVER_AT_ONCE : DELIVER_NOTHING;
	if (query->hasModifyingCTE)
		return DELIVER_AT_ONCE;
	if (survey->has_locks)
		return survey->skips_locked ? DELIVER_SPARINGLY : DELIVER_LOCKED;
	return query->hasAggs || query->groupClause || (survey->aggregates && query->limitCount)
			   ? DELIVER_AT_ONCE
			   : DELIVER_BY_CURSOR;
}

static List *
outputs_of(const Query *query)
{
	return query->commandType == CMD_SELECT ? query->targetList : query->returningList;
}

/* NULL if it cannot be sent. */
static Query *
survey_and_ship(Query *query, Survey *survey, Shipment *shipment)
{
	Query *shipped;

	*survey = (Survey){.ordering = ORDERING_ALL};
	if (needs_this_site((Node *) query, survey) || !OidIsValid(survey->whole.server))
		return NULL;
	*shipment = (Shipment){survey->ordering};
	shipped = ship_query(query, shipment);
	return shipment->refused ? NULL : shipped;
}

/*
 * A rewritten SELECT as the current role could run it on a link, which goes into *server.  NULL if
 * it cannot be sent, or needs values from here.
 */
char *
remote_query_sql(Query *query, Oid *server)
{
	Survey survey;
	Shipment shipment;
	Query *shipped = survey_and_ship(query, &survey, &shipment);
	const SqlTemplate *sql = shipped ? shipment_sql(shipped, &shipment) : NULL;
	char **literals;
	ListCell *cell;

	if (sql == NULL || shipment.refused || survey.present_role != GetUserId())
		return NULL;
	literals = palloc((list_length(shipment.values) + 1) * sizeof(char *));
	foreach(cell, shipment.values)
	{
		const Const *value = lfirst(cell);
		StringInfo literal = makeStringInfo();

		if (!IsA(value, Const))
			return NULL;
		append_literal(literal, value->consttype, value->constvalue, value->constisnull);
		literals[foreach_current_index(cell)] = literal->data;
	}
	*server = survey.whole.server;
	return sql_with_values(sql, literals);
}

static bool
ship_whole(Query *query, WholeStatement *whole)
{
	Survey survey;
	Shipment shipment;
	Query *shipped = survey_and_ship(query, &survey, &shipment);
	ListCell *cell;

	if (shipped == NULL)
		return false;

	/* The deparser ignores the target list of a set operation, so no cast can be added there. */
	foreach(cell, ship_outputs(outputs_of(shipped), &shipment))
		shipment.refused |=
			shipped->setOperations && !IsA(lfirst_node(TargetEntry, cell)->expr, Var);
	*whole = survey.whole;
	whole->statement.sql = shipment_sql(shipped, &shipment);
	whole->statement.columns = describe_columns(outputs_of(query), true);
	whole->statement.writes = query->hasModifyingCTE || query->commandType != CMD_SELECT;
	whole->statement.hides_writes = query->hasModifyingCTE;
	whole->statement.delivery = choose_delivery(query, &survey);
	whole->statement.gives_count = query->commandType != CMD_SELECT;
	whole->statement.reads_view = shipment.reads_view;
	whole->values = shipment.values;
	return !shipment.refused && list_length(whole->values) <= MAX_VALUES;
}

/*
 * Plans SELECT <values>.  The statement's tables and views are in its range table without being
 * read, so that their privileges are checked and changes to them noticed.
 */
static PlannedStmt *
plan_values(const WholeStatement *whole, const char *text, ParamListInfo parameters)
{
	Query *select = makeNode(Query);
	RangeTblEntry *unused = makeNode(RangeTblEntry);
	ListCell *query;
	ListCell *cell;

	unused->rtekind = RTE_RESULT;
	unused->eref = makeAlias("remote", NIL);
	select->commandType = CMD_SELECT;
	select->rtable = list_make1(unused);
	select->jointree = makeFromExpr(NIL, NULL);
	foreach(query, whole->queries)
		foreach(cell, lfirst_node(Query, query)->rtable)
			if (OidIsValid(lfirst_node(RangeTblEntry, cell)->relid))
				add_unread_table(select, lfirst(query), lfirst(cell));
	foreach(cell, whole->values)
		select->targetList =
			lappend(select->targetList,
					makeTargetEntry(lfirst(cell), (AttrNumber) (foreach_current_index(cell) + 1),
									NULL, false));
	return standard_planner(select, text, 0, parameters);
}

/* EXPLAIN takes the outputs' names from the statement's first range table entry. */
static Plan *
make_scan(const Query *query, const WholeStatement *whole, PlannedStmt *planned)
{
	RangeTblEntry *names = linitial(planned->rtable);
	ForeignScan *scan =
		make_foreignscan(NIL, NIL, 0, get_tlist_exprs(planned->planTree->targetlist, false),
						 remote_statement_list(&whole->statement), NIL, NIL, NULL);
	ListCell *cell;

	names->eref = makeAlias("remote", NIL);
	foreach(cell, outputs_of(query))
	{
		TargetEntry *output = flatCopyTargetEntry(lfirst(cell));
		TargetEntry *column = flatCopyTargetEntry(output);

		if (output->resjunk)
			continue;
		column->expr = (Expr *) makeVarFromTargetEntry(1, output);
		output->expr = (Expr *) makeVarFromTargetEntry(INDEX_VAR, output);
		scan->fdw_scan_tlist = lappend(scan->fdw_scan_tlist, column);
		scan->scan.plan.targetlist = lappend(scan->scan.plan.targetlist, output);
		names->eref->colnames = lappend(names->eref->colnames,
										makeString(output->resname ? output->resname : "?column?"));
	}
	scan->fs_server = whole->server;
	scan->scan.plan.plan_rows = 1;
	return (Plan *) scan;
}

/* The planner would look for the unique index here. */
static void
refuse_upsert(const Query *query)
{
	Oid relid = query->onConflict && query->onConflict->arbiterElems
					? rt_fetch(query->resultRelation, query->rtable)->relid
					: InvalidOid;

	if (OidIsValid(relid) && is_remote_synonym(relid))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("ON CONFLICT with a target on synonym %s needs a statement that is sent whole",
				   relation_sql_name(relid)),
			errdetail("This one uses a table or function that is not on the link, or the synonym "
					  "is a partition or has a trigger."),
			errhint("Give the rows as VALUES, or leave out the target of DO NOTHING."));
}

static PlannedStmt *
plan_statement(Query *query, const char *text, int options, ParamListInfo parameters)
{
	WholeStatement whole;
	PlannedStmt *planned;

	if ((options & CURSOR_OPT_SCROLL) || !ship_whole(query, &whole))
	{
		refuse_upsert(query);
		return (next_hook ? next_hook : standard_planner)(query, text, options, parameters);
	}
	planned = plan_values(&whole, text, parameters);
	planned->planTree = make_scan(query, &whole, planned);
	planned->commandType = query->commandType;
	planned->queryId = query->queryId;
	planned->hasReturning = query->returningList != NIL;
	planned->hasModifyingCTE = query->hasModifyingCTE;
	planned->canSetTag = query->canSetTag;
	planned->dependsOnRole |= whole.depends_on_role;
	planned->stmt_location = query->stmt_location;
	planned->stmt_len = query->stmt_len;
	return planned;
}

void
whole_statements_install(void)
{
	next_hook = planner_hook;
	planner_hook = plan_statement;
}
