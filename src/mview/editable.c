/*
 * editable.c
 *		The master's side of an updatable view's refresh.
 *
 * The log tells what has changed here, but not what the view's own edits have done to its rows.  So
 * the view names the keys that it has edited, and gets their rows as they are, whatever became of
 * the edits.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/names.h"
#include "change/codec.h"
#include "defer/rule.h"
#include "log/edit.h"
#include "mview/binding.h"
#include "mview/complete.h"
#include "mview/definition.h"
#include "mview/editable.h"

#define SHAPE_CURE "Select columns of one table; its WHERE clause may have subqueries."

static const char *
clause_in_the_way(const Query *query)
{
	const List *from = query->jointree->fromlist;

	if (query->setOperations)
		return "a set operation";
	if (query->hasAggs || query->groupClause || query->groupingSets || query->havingQual)
		return "groups";
	if (query->distinctClause)
		return "DISTINCT";
	if (query->limitCount || query->limitOffset)
		return "LIMIT or OFFSET";
	if (query->hasWindowFuncs || query->hasTargetSRFs)
		return "a window or set-returning function";
	if (from == NIL)
		return "no table";
	return list_length(from) > 1 || !IsA(linitial(from), RangeTblRef) ? "a join" : NULL;
}

/*
 * Follows columns of the query, by number, down to those of its table.  Returns that, or sets what
 * is in the way.
 */
static Oid
trace_columns(const Query *query, List *numbers, const char **obstacle)
{
	const RangeTblEntry *entry;
	ListCell *cell;

	check_stack_depth();
	if ((*obstacle = clause_in_the_way(query)) != NULL)
		return InvalidOid;
	foreach(cell, numbers)
	{
		const TargetEntry *column =
			get_tle_by_resno(query->targetList, (AttrNumber) lfirst_int(cell));

		if (!IsA(column->expr, Var) || ((Var *) column->expr)->varattno <= 0)
		{
			*obstacle = psprintf("an expression for column \"%s\"", column->resname);
			return InvalidOid;
		}
		lfirst_int(cell) = ((Var *) column->expr)->varattno;
	}
	entry = rt_fetch(linitial_node(RangeTblRef, query->jointree->fromlist)->rtindex, query->rtable);
	if (entry->rtekind == RTE_SUBQUERY)
		return trace_columns(entry->subquery, numbers, obstacle);
	if (entry->rtekind != RTE_RELATION || entry->tablesample)
		*obstacle = "something other than a table in FROM";
	return entry->relid;
}

/* Those that edits can set: all that the member replicates, but what its own master generates. */
static Layout *
writable_columns(Oid relid, const EditForm *form, RowKey *key)
{
	Layout *layout = table_layout(relid, key);

	for (int i = 0; form && i < layout->width; i++)
	{
		int place = string_position(form->table_columns, layout->columns[i].name);

		if (place >= 0 && ((char *) list_nth(form->master_columns, place))[0] == '\0')
			layout->columns[i].name = "";
	}
	return layout;
}

static const char *
map_columns(Editable *editable, const List *attnums)
{
	Oid relid = editable->member->relid;
	const EditForm *form = editable->member->view ? edit_form(editable->member) : NULL;
	RowKey key;
	Layout *layout = writable_columns(relid, form, &key);
	ListCell *cell;

	foreach(cell, attnums)
	{
		char *name = get_attname(relid, (AttrNumber) lfirst_int(cell), false);

		if (string_position(editable->columns, name) >= 0)
			return psprintf("the query shows column \"%s\" twice. Select it once.", name);
		editable->columns =
			lappend(editable->columns, layout_position(layout, name) >= 0 ? name : "");
	}
	editable->has_more = form && form->has_more;
	for (int i = 0; i < layout->width; i++)
		editable->has_more |= layout->columns[i].name[0] &&
							  string_position(editable->columns, layout->columns[i].name) < 0;
	for (; editable->key.count < key.count; editable->key.count++)
	{
		const char *name = layout->columns[key.columns[editable->key.count]].name;

		if ((editable->key.columns[editable->key.count] =
				 string_position(editable->columns, name)) < 0)
			return psprintf("the query lacks column \"%s\" of the primary key. Select it too.",
							name);
	}
	return NULL;
}

Editable
editable_of(const Query *analyzed)
{
	Editable editable = {0};
	List *attnums = NIL;
	const char *clause;
	Oid relid;

	for (int i = 1; i <= list_length(analyzed->targetList); i++)
		attnums = lappend_int(attnums, i);
	relid = trace_columns(analyzed, attnums, &clause);
	if (clause)
		editable.obstacle = psprintf("the query has %s. " SHAPE_CURE, clause);
	else if ((editable.member = member_to_edit(relid)) == NULL)
		editable.obstacle = psprintf(
			"%s is neither in a master group nor an updatable view. At the master, use repl.create_master_group() or repl.add_table().",
			relation_sql_name(relid));
	else
		editable.obstacle = map_columns(&editable, attnums);
	return editable;
}

/* The obstacle's last sentence is its cure. */
void
report_not_updatable(const char *view, const char *obstacle)
{
	const char *cure = obstacle;

	while (strstr(cure, ". "))
		cure = strstr(cure, ". ") + 2;
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("materialized view %s cannot be updatable: %.*s", view,
				   (int) (cure - obstacle) - 2, obstacle),
			errhint("%s", cure));
}

/*
 * Those parked here and, if the member is a view, those that its master has told of.  An error's
 * text can show values, so it is for whoever has pushed them.
 */
static Refusals
find_refusals(const Member *member, const pg_uuid_t *view)
{
	CatalogRow row = catalog_row(
		"SELECT sum(count)::bigint, max(last_id), (array_agg(last_error ORDER BY last_id DESC))[1], jsonb_agg(r)::text"
		" FROM (SELECT views, count(*), max(id) AS last_id, (array_agg(message ORDER BY id DESC))[1] AS last_error"
		"       FROM (SELECT id, ARRAY(SELECT view FROM repl.error_view_data WHERE error = e.id ORDER BY 1) AS views,"
		"                    CASE WHEN pg_has_role($2, receiver, 'USAGE') THEN e.error END AS message"
		"             FROM repl.error_view_data v JOIN repl.error_data e ON e.id = v.error WHERE view = $1) own"
		"       GROUP BY views"
		"       UNION ALL"
		"       SELECT ARRAY(SELECT unnest(views) EXCEPT SELECT id FROM repl.updatable_data), count, last_id, above.last_error"
		"       FROM repl.updatable_data u,"
		"            jsonb_to_recordset(refusals) above (views uuid[], count bigint, last_id bigint, last_error text)"
		"       WHERE u.id = $3 AND $1 = ANY (views)) r",
		"uou", view, GetUserId(), member->view);

	return (Refusals){DatumGetInt64(row[0].value), DatumGetInt64(row[1].value), row_text(row, 2),
					  row_text(row, 3)};
}

/* For a query without an obstacle. */
void
editable_describe(const Editable *editable, const Request *request, Answer *answer)
{
	const Member *member = editable->member;

	if (answer->key.count == 0)
		answer->key = editable->key;
	answer->master = row_text(
		catalog_row(
			"SELECT jsonb_build_object('tbl', $1, 'grp', (SELECT id FROM repl.master_group_data WHERE log = $2),"
			" 'number', $3, 'alterations', $4, 'names', array_replace($5, '', NULL), 'has_more', $6, 'rules',"
			" (SELECT jsonb_agg(r ORDER BY id) FROM"
			"  (SELECT id, method, conflict, columns, by_column, function, priorities"
			"   FROM repl.rule_data WHERE log = $2 AND member = $3) r))::text",
			"tiiiTb", relation_sql_name(member->relid), member->log, member->number,
			list_length(member->alterations) / ALTERATION_WIDTH, editable->columns,
			editable->has_more),
		0);
	if (request->view)
		answer->refusals = find_refusals(member, request->view);
}

/* Keys are looked up from arrays. */
bool
editable_can_look_up(const Editable *editable, const Layout *layout)
{
	for (int i = 0; i < editable->key.count; i++)
		if (!OidIsValid(
				get_array_type(layout_column_type(&layout->columns[editable->key.columns[i]]))))
			return false;
	return true;
}

/* A Const for each of the key's columns: the array of its values. */
static List *
key_arrays(ByteReader keys, const Layout *layout, const Bitmapset *columns)
{
	int count = bms_num_members(columns);
	ArrayBuildState *arrays[INDEX_MAX_KEYS];
	Codec codecs[INDEX_MAX_KEYS];
	List *constants = NIL;

	for (int i = 0, column = -1; i < count; i++)
	{
		column = bms_next_member(columns, column);
		codec_init_foreign(&codecs[i], layout, column);
		arrays[i] = initArrayResult(codecs[i].type, CurrentMemoryContext, false);
	}
	while (bytes_left(&keys))
		for (int i = 0; i < count; i++)
		{
			Field field = read_field(&keys);

			CHECK_FOR_INTERRUPTS();
			if (field.length < 0)
				report_damaged_data("A key is null.");
			accumArrayResult(arrays[i], codec_decode(&codecs[i], field, &(bool){0}), false,
							 codecs[i].type, CurrentMemoryContext);
		}
	for (int i = 0; i < count; i++)
		constants =
			lappend(constants,
					makeConst(get_array_type(codecs[i].type), -1, get_typcollation(codecs[i].type),
							  -1, makeArrayResult(arrays[i], CurrentMemoryContext), false, false));
	return constants;
}

/* After the changes: those of the query's rows that have the request's keys. */
void
editable_send_rows(const Request *request, const Answer *answer, Batcher *batcher)
{
	Bitmapset *columns = key_columns(&answer->key);
	List *names = NIL;
	StringInfoData values;
	Query *query;

	initStringInfo(&values);
	for (int column = -1; (column = bms_next_member(columns, column)) >= 0;)
	{
		names = lappend(names, answer->layout->columns[column].name);
		appendStringInfo(&values, ", pg_catalog.unnest($%d)",
						 binding_count(request->binding) + list_length(names));
	}
	/* ANY gives the rows in an order that the view's site finds them in quickly. */
	query =
		analyze_query(psprintf("SELECT * FROM (%s\n) q WHERE (%s) %s", request->query,
							   quote_identifier_list(names),
							   list_length(names) == 1
								   ? psprintf("= ANY ($%d)", binding_count(request->binding) + 1)
								   : psprintf("IN (SELECT %s)", values.data + 1)),
					  request->binding, key_arrays(request->keys, answer->layout, columns));
	batcher_flush(batcher);
	batcher->sink->batch(batcher->sink, byte_reader("", 0));
	query_send_rows(linitial_node(Query, QueryRewrite(query)), NULL, answer->layout, batcher);
}
