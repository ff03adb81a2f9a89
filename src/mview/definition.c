/*
 * definition.c
 *		A view's query: reading it, storing it and getting it back.
 *
 * A remote query is kept as text, for the master to analyze.  A local one is
 * kept as a real view, so that the server follows renames and dumps it:
 *
 *		SELECT * FROM (query) q WHERE repl.stored_query()
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "commands/view.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "pgtime.h"
#include "utils/builtins.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "link/reference.h"
#include "mview/binding.h"
#include "mview/definition.h"
#include "mview/parts.h"
#include "mview/table.h"
#include "synonym/synonym.h"

static bool
writes_in_with(const SelectStmt *select)
{
	ListCell *cell;

	foreach(cell, select->withClause ? select->withClause->ctes : NIL)
		if (!IsA(lfirst_node(CommonTableExpr, cell)->ctequery, SelectStmt))
			return true;
	return false;
}

static RawStmt *
only_select(const List *statements)
{
	RawStmt *raw = list_length(statements) == 1 ? linitial(statements) : NULL;
	SelectStmt *select = raw && IsA(raw->stmt, SelectStmt) ? (SelectStmt *) raw->stmt : NULL;

	if (select == NULL || select->intoClause || select->lockingClause || writes_in_with(select))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("a materialized view's query must be a single SELECT"),
			errhint("Give one query, without INTO, a locking clause or a WITH query that writes."));
	return raw;
}

/* As a subquery, it can neither write nor have INTO, and its literals get a type. */
static Query *
analyze_as_subquery(Node *select, const char *sql, bool stored, const List *binding,
					const List *more)
{
	ErrorContextCallback callback = {error_context_stack, point_into_sql, unconstify(char *, sql)};
	ColumnRef star = {.type = T_ColumnRef, .fields = list_make1(makeNode(A_Star)), .location = -1};
	ResTarget all = {.type = T_ResTarget, .val = (Node *) &star, .location = -1};
	RangeSubselect from = {
		.type = T_RangeSubselect, .subquery = select, .alias = makeAlias("q", NIL)};
	SelectStmt wrapper = {
		.type = T_SelectStmt, .targetList = list_make1(&all), .fromClause = list_make1(&from)};
	RawStmt raw = {.type = T_RawStmt, .stmt = (Node *) &wrapper};
	Query *query;

	if (stored)
		wrapper.whereClause =
			(Node *) makeFuncCall(list_make2(makeString(REPL_SCHEMA), makeString("stored_query")),
								  NIL, COERCE_EXPLICIT_CALL, -1);
	error_context_stack = &callback;
	query = analyze_bound(&raw, sql, binding, more);
	error_context_stack = callback.previous;
	return query;
}

/* For a query that has come over a link; see analyze_bound. */
Query *
analyze_query(const char *sql, const List *binding, const List *more)
{
	return analyze_as_subquery(only_select(raw_parser(sql, RAW_PARSE_DEFAULT))->stmt, sql, false,
							   binding, more);
}

/* The one link that all the tables are on, or NULL. */
static const char *
common_link(const List *tables)
{
	const char *link = tables ? ((TableReference *) linitial(tables))->link : NULL;
	ListCell *cell;

	foreach(cell, link ? tables : NIL)
		if (((TableReference *) lfirst(cell))->link == NULL ||
			strcmp(((TableReference *) lfirst(cell))->link, link) != 0)
			return NULL;
	return link;
}

/* Gives the view a new query, in memory, under the current settings.  It names no link. */
void
definition_set_remote(Mview *mview, const char *link, const char *sql, List *binding)
{
	mview->query = mview->remote_query = sql;
	mview->link = link;
	mview->binding = binding;
	mview->new_query = NULL;
	mview->has_parts = false;
	mview->query_columns = NIL;
	mview->search_path = pstrdup(namespace_search_path);
	mview->time_zone = pstrdup(pg_get_timezone_name(session_timezone));
	mview->date_style = iso_date_style();
}

/*
 * The same for any query as users write it, under the current role.  A template's view keeps its
 * parameters.
 */
void
definition_set(Mview *mview, const char *written)
{
	NumberedQuery numbered =
		mview->binding ? number_parameters(written) : (NumberedQuery){pstrdup(written)};
	const char *sql = numbered.sql;
	LinkedSql parsed = parse_linked_sql(sql);
	const char *link = common_link(parsed.tables);
	RawStmt *raw = only_select(parsed.statements);
	const char *start = parsed.text + raw->stmt_location;

	definition_set_remote(mview, link, written,
						  link && mview->binding ? binding_for(mview->binding, &numbered) : NIL);
	if (mview->link)
	{
		mview->remote_query = raw->stmt_len > 0 ? pnstrdup(start, raw->stmt_len) : start;
		return;
	}
	mview->remote_query = NULL;
	mview->proxies = proxies_create(parsed.tables, false);
	mview->new_query = analyze_as_subquery(raw->stmt, sql, true, NIL, NIL);
	place_remote_tables(mview);
}

static char *
stored_query_name(const Mview *mview)
{
	return psprintf("query_%d", mview->id);
}

/* InvalidOid if there is none. */
Oid
definition_stored_query(const Mview *mview)
{
	return catalog_find_relation(stored_query_name(mview));
}

void
definition_drop(const Mview *mview)
{
	if (OidIsValid(definition_stored_query(mview)))
		catalog_command("DROP VIEW repl.%s", stored_query_name(mview));
}

/* With security_invoker, the privileges that count are those of whoever owns the table then. */
static void
store_local_query(const Mview *mview)
{
	CreateStmt *create = makeNode(CreateStmt);
	SavedIdentity saved;
	Oid view;

	if (isQueryUsingTempRelation(mview->new_query))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("materialized view %s cannot read a temporary table", mview->label),
				errhint("Use a permanent table."));
	create->relation = makeRangeVar(REPL_SCHEMA, stored_query_name(mview), -1);
	create->tableElts = query_column_definitions(mview->new_query);
	create->options = list_make1(makeDefElem("security_invoker", (Node *) makeString("true"), -1));

	saved = identity_assume(catalog_owner());
	view = DefineRelation(create, RELKIND_VIEW, InvalidOid, NULL, NULL).objectId;
	CommandCounterIncrement();
	StoreViewQuery(view, mview->new_query, false);
	CommandCounterIncrement();
	identity_restore(saved);
}

void
definition_store(Mview *mview)
{
	definition_drop(mview);
	if (mview->new_query)
		store_local_query(mview);
	proxies_release(mview->proxies);
	mview->new_query = NULL;
	mview->proxies = NIL;
}

/* NULL if it was dropped, or is the empty view that pg_dump can put in its place for a while. */
static Query *
stored_query(const Mview *mview)
{
	Oid relid = definition_stored_query(mview);
	Relation view = OidIsValid(relid) ? try_table_open(relid, AccessShareLock) : NULL;
	Query *query = view ? copyObject(get_view_query(view)) : NULL;

	if (view)
		table_close(view, NoLock);
	return query && query->jointree->quals ? query : NULL;
}

/* DROP ... CASCADE of something that a local query used takes the query too. */
bool
definition_is_lost(const Mview *mview)
{
	return mview->link == NULL && stored_query(mview) == NULL;
}

/* A copy, not rewritten. */
Query *
definition_local_query(const Mview *mview)
{
	Query *query = mview->new_query ? copyObject(mview->new_query) : stored_query(mview);

	if (query == NULL && OidIsValid(definition_stored_query(mview)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("materialized view %s is not restored completely", mview->label),
				errhint("Restore the dump's post-data section."));
	if (query == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the query of materialized view %s was dropped with something that it used",
					   mview->label),
				errhint("Give it again with repl.alter_mview(..., query => ...)."));
	query->jointree->quals = NULL;
	return query;
}

/* Naming the columns keeps those that the master gains out of a SELECT *. */
char *
definition_remote_query(const Mview *mview)
{
	return psprintf("SELECT %s FROM (%s\n) q",
					mview->query_columns ? quote_identifier_list(mview->query_columns) : "*",
					mview->remote_query);
}

/*
 * The OIDs of what a stored local query reads, also through views, and their partitions and
 * parents.
 */
List *
definition_relations_read(const Mview *mview)
{
	if (mview->link)
		return NIL;
	return first_column_oids(
		catalog_query("WITH RECURSIVE used (relid) AS ("
					  "  SELECT $1"
					  "  UNION"
					  "  SELECT d.refobjid FROM used"
					  "  JOIN pg_class c ON c.oid = relid AND c.relkind = 'v'"
					  "  JOIN pg_rewrite r ON r.ev_class = relid AND r.ev_type = '1'"
					  "  JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid"
					  "   AND d.refclassid = c.tableoid)"
					  " SELECT DISTINCT family.relid FROM used, LATERAL ("
					  "  SELECT used.relid UNION SELECT pg_partition_ancestors(used.relid)"
					  "  UNION SELECT (pg_partition_tree(used.relid)).relid) family (relid)",
					  "o", definition_stored_query(mview)));
}

/* The materialized views among those. */
List *
definition_mviews_read(const Mview *mview)
{
	List *relations = definition_relations_read(mview);

	return relations ? first_column_oids(catalog_query(
						   "SELECT mview FROM repl.mview_data WHERE mview = ANY ($1::regclass[])",
						   "O", relations))
					 : NIL;
}
