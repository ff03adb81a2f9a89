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

/* Those of the view's columns that COPY takes by default, as it would the table's. */
static List *
stored_columns(Relation view, const Query *query)
{
	const RangeTblEntry *table = llast(query->rtable);
	List *names = NIL;
	ListCell *cell;

	foreach(cell, query->targetList)
		if (!get_attgenerated(table->relid,
							  ((Var *) lfirst_node(TargetEntry, cell)->expr)->varattno))
			names = lappend(names, makeString(pstrdup(NameStr(
									   *attnumAttName(view, foreach_current_index(cell) + 1)))));
	return names;
}

/* Names the table and its columns in the view's place.  Both need the privilege. */
static void
copy_into_target(CopyStmt *copy, Relation view, const Query *query)
{
	Oid table = llast_node(RangeTblEntry, query->rtable)->relid;
	List *attnums = CopyGetAttnums(RelationGetDescr(view), view, copy->attlist);
	ListCell *cell;

	if (pg_class_aclcheck(RelationGetRelid(view), GetUserId(), ACL_INSERT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_VIEW, RelationGetRelationName(view));
	copy->relation =
		makeRangeVar(get_namespace_name(get_rel_namespace(table)), get_rel_name(table), -1);
	copy->attlist = NIL;
	foreach(cell, attnums)
	{
		const Var *var =
			(Var *) list_nth_node(TargetEntry, query->targetList, lfirst_int(cell) - 1)->expr;

		copy->attlist =
			lappend(copy->attlist, makeString(get_attname(table, var->varattno, false)));
	}
}

static void
see_through_view(CopyStmt *copy, Oid relid)
{
	Relation view = table_open(relid, AccessShareLock);
	const Query *query = get_view_query(view);

	if (is_plain_projection(query))
	{
		copy->attlist = copy->attlist ? copy->attlist : stored_columns(view, query);
		if (copy->is_from)
			copy_into_target(copy, view, query);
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
	if (!is_remote)
		see_through_view(copy, relid);
	if (!copy->is_from)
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
