/*
 * copy.c
 *		The forms of COPY that the server has only for tables.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "commands/comment.h"
#include "commands/copy.h"
#include "nodes/makefuncs.h"
#include "parser/parsetree.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "synonym/synonym.h"
#include "synonym/target.h"

static ProcessUtility_hook_type next_hook;

static bool
is_local_synonym(Oid relid)
{
	const char *comment =
		get_rel_relkind(relid) == RELKIND_VIEW ? GetComment(relid, RelationRelationId, 0) : NULL;

	return comment && strncmp(comment, SYNONYM_COMMENT, strlen(SYNONYM_COMMENT)) == 0;
}

static void
copy_from_query(CopyStmt *copy)
{
	SelectStmt *select = makeNode(SelectStmt);
	ListCell *cell;

	foreach(cell, copy->attlist ? copy->attlist : list_make1(makeNode(A_Star)))
	{
		ColumnRef *column = makeNode(ColumnRef);
		ResTarget *target = makeNode(ResTarget);

		column->fields = list_make1(lfirst(cell));
		column->location = target->location = -1;
		target->val = (Node *) column;
		select->targetList = lappend(select->targetList, target);
	}
	select->fromClause = list_make1(copy->relation);
	copy->query = (Node *) select;
	copy->relation = NULL;
	copy->attlist = NIL;
}

static bool
is_plain_projection(const Query *query)
{
	ListCell *cell;

	foreach(cell, query->targetList)
		if (!IsA(lfirst_node(TargetEntry, cell)->expr, Var))
			return false;
	return view_query_is_auto_updatable(unconstify(Query *, query), true) == NULL;
}

/* The table's names for those columns of the view; for NIL, all that can be written. */
static List *
target_columns(Relation view, const Query *query, Oid table, List *names)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, CopyGetAttnums(RelationGetDescr(view), view, names))
	{
		const Var *var =
			(Var *) list_nth_node(TargetEntry, query->targetList, lfirst_int(cell) - 1)->expr;

		if (names || !get_attgenerated(table, var->varattno))
			columns = lappend(columns, makeString(get_attname(table, var->varattno, false)));
	}
	return columns;
}

/* Names the table in the view's place, with the view's columns.  Both need the privilege. */
static void
copy_into_target(CopyStmt *copy, Oid relid)
{
	Relation view = table_open(relid, RowExclusiveLock);
	const Query *query = get_view_query(view);
	const RangeTblEntry *table = llast(query->rtable);

	if (pg_class_aclcheck(relid, GetUserId(), ACL_INSERT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_VIEW, RelationGetRelationName(view));
	if (is_plain_projection(query))
	{
		copy->attlist = target_columns(view, query, table->relid, copy->attlist);
		copy->relation = makeRangeVar(get_namespace_name(get_rel_namespace(table->relid)),
									  get_rel_name(table->relid), -1);
	}
	table_close(view, NoLock);
}

/* The wrapper could not tell such a field from NULL. */
static void
refuse_default_option(const CopyStmt *copy)
{
	ListCell *cell;

	foreach(cell, copy->options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "default") == 0)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("COPY into synonym \"%s\" cannot take option DEFAULT",
						   copy->relation->relname),
					errhint("Leave the column out of the column list."));
}

static PlannedStmt *
redirect_copy(PlannedStmt *planned)
{
	CopyStmt *copy = (CopyStmt *) planned->utilityStmt;
	Oid relid = copy->relation ? RangeVarGetRelid(copy->relation, NoLock, true) : InvalidOid;
	bool is_remote = is_remote_synonym(relid);

	if (is_remote && copy->is_from)
		refuse_default_option(copy);
	if (is_remote ? copy->is_from : !is_local_synonym(relid))
		return planned;
	planned = copyObject(planned);
	copy = (CopyStmt *) planned->utilityStmt;
	if (copy->is_from)
		copy_into_target(copy, relid);
	else
		copy_from_query(copy);
	return planned;
}

static void
process_utility(PlannedStmt *planned, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo parameters,
				QueryEnvironment *environment, DestReceiver *receiver, QueryCompletion *completion)
{
	if (IsA(planned->utilityStmt, CopyStmt))
		planned = redirect_copy(planned);
	(next_hook ? next_hook : standard_ProcessUtility)(
		planned, text, read_only_tree, context, parameters, environment, receiver, completion);
}

void
copy_hook_install(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
