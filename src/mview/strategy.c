/*
 * strategy.c
 *		Telling people how a fast refresh would go.
 */
#include "postgres.h"

#include "base/names.h"
#include "mview/work.h"

static const char *
describe_op(const Op *op)
{
	if (op->kind == OP_SELECT && list_length(op->inputs) > 1)
		return "changed rows are joined to the other tables";
	if (op->kind == OP_SUBLINKS)
		return "rows whose subqueries or outer joins are touched are recomputed";
	if (op->kind != OP_GROUPED)
		return NULL;
	if (op->totals)
		return "groups move by arithmetic";
	if (op->nkeys == 0)
		return "any change recomputes an aggregate or window over all rows";
	return op->query->hasWindowFuncs ? "touched window partitions are recomputed"
									 : "touched groups are recomputed";
}

static void
describe_tree(StringInfo out, const Tree *tree)
{
	List *steps = NIL;
	List *indexes = tree_missing_indexes(tree);
	ListCell *cell;

	appendStringInfoString(out, list_length(tree->tables) > 1 ? "changes come from the logs of "
															  : "changes come from the log of ");
	foreach(cell, tree->tables)
		appendStringInfo(out, "%s%s", foreach_current_index(cell) > 0 ? ", " : "",
						 relation_sql_name(((Op *) lfirst(cell))->relid));
	foreach(cell, tree->ops)
	{
		const char *step = describe_op(lfirst(cell));

		if (step == NULL || list_member_ptr(steps, step))
			continue;
		steps = lappend(steps, unconstify(char *, step));
		appendStringInfo(out, "; %s", step);
	}
	if (indexes)
		appendStringInfoString(out, ". These indexes at the master would help:");
	foreach(cell, indexes)
		appendStringInfo(out, " %s", (char *) lfirst(cell));
}

/* For an analysis without an obstacle. */
char *
describe_strategy(const Analysis *analysis)
{
	StringInfoData out;

	initStringInfo(&out);
	if (analysis->tree)
		describe_tree(&out, analysis->tree);
	else
		appendStringInfo(&out, "rows come from the log of table %s and are found by %s",
						 relation_sql_name(analysis->shape->table),
						 analysis->key.count > 0
							 ? "its primary key"
							 : "their values, since the query does not show a primary key");
	return out.data;
}
