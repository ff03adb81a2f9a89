/*
 * objects.c
 *		repl.add_object() and repl.replicate_ddl().
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/subtransaction.h"
#include "defer/call.h"
#include "link/reference.h"
#include "master/blueprint.h"
#include "master/steps.h"

PG_FUNCTION_INFO_V1(repl_add_object);
PG_FUNCTION_INFO_V1(repl_replicate_ddl);

/* What may follow COMMENT ON, which finds an object as SQL does. */
static const char *const object_words[] = {"",		   "ROUTINE", "VIEW",	 "INDEX",
										   "SEQUENCE", "TYPE",	  "TRIGGER", "FOREIGN TABLE"};

typedef struct Lookup
{
	char *sql;
	ObjectAddress address;
} Lookup;

static void
look_up(void *argument)
{
	Lookup *lookup = argument;
	List *statements = raw_parser(lookup->sql, RAW_PARSE_DEFAULT);
	CommentStmt *comment = (CommentStmt *) linitial_node(RawStmt, statements)->stmt;
	Relation rel;

	if (list_length(statements) != 1)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("this is not one name"));
	lookup->address =
		get_object_address(comment->objtype, comment->object, &rel, AccessShareLock, false);
	check_object_ownership(GetUserId(), comment->objtype, lookup->address, comment->object, rel);
	if (rel)
		relation_close(rel, NoLock);
}

/* A trigger of one of the group's tables can go without the table. */
static List *
objects_named(const MasterGroup *group, const char *text)
{
	List *found = NIL;
	List *parts;

	for (int i = 0; i < (int) lengthof(object_words); i++)
	{
		Lookup lookup = {psprintf("COMMENT ON %s %s\nIS NULL", object_words[i], text)};
		ErrorData *error = try_step(look_up, &lookup);

		if (error && error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE)
			ReThrowError(error);
		if (error == NULL)
			found = list_concat(
				found,
				catalog_query(
					"SELECT kind, name FROM repl.blueprint_data WHERE class = $1 AND oid = $2"
					" AND kind IN ('function', 'view', 'index', 'sequence', 'type', 'trigger', 'synonym')",
					"oo", lookup.address.classId, lookup.address.objectId));
	}
	if (found == NIL && SplitIdentifierString(pstrdup(text), '.', &parts) &&
		list_length(parts) == 1)
		found = catalog_query("SELECT b.kind, b.name FROM repl.blueprint_data b"
							  " JOIN pg_trigger t ON (t.tableoid, t.oid) = (b.class, b.oid)"
							  " JOIN repl.member_data m ON m.tbl = t.tgrelid"
							  " WHERE m.log = $1 AND m.active AND t.tgname = $2",
							  "it", group->queue.id, linitial(parts));
	return found;
}

/* The caller publishes the definition. */
static void
ship_object(const MasterGroup *group, const char *kind, const char *name, bool replace)
{
	List *blueprint;
	ListCell *cell;

	catalog_query("INSERT INTO repl.object_data VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", "itt",
				  group->queue.id, kind, name);
	blueprint = blueprint_of_objects(group->queue.id, kind, name);

	/* Nothing exists under no kind. */
	if (replace)
		lfirst(list_nth_cell(blueprint, list_length(blueprint) - 3)) = "";
	foreach(cell, group->others)
	{
		(void) require_reachable(group, lfirst(cell));
		(void) step_at(group, lfirst(cell), STEP_CREATE, blueprint);
	}
}

/* To the masters that lack it, unless it is built in. */
void
ship_function(const MasterGroup *group, Oid function)
{
	CatalogRow row = catalog_row(
		"SELECT name FROM repl.blueprint_data WHERE kind = 'function' AND oid = $1", "o", function);

	if (row)
		ship_object(group, "function", row_text(row, 0), false);
}

Datum
repl_add_object(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	char *text = text_argument(fcinfo, 1, "object");
	List *found = objects_named(group, text);
	char *kind;
	char *name;
	ListCell *cell;

	if (list_length(found) != 1)
		ereport(
			ERROR, errcode(found ? ERRCODE_AMBIGUOUS_ALIAS : ERRCODE_UNDEFINED_OBJECT),
			errmsg(
				"\"%s\" does not name one view, function, trigger, index, sequence, type or synonym",
				text),
			errhint(
				"Write it as in COMMENT ON, as in 'FUNCTION f(int)' or 'TRIGGER audit ON stock'. For a table, use repl.add_table()."));
	kind = row_text(linitial(found), 0);
	name = row_text(linitial(found), 1);
	foreach(
		cell,
		catalog_query(
			"SELECT t.tgfoid FROM repl.blueprint_data b JOIN pg_trigger t ON (t.tableoid, t.oid) = (b.class, b.oid)"
			" WHERE b.kind = $1 AND b.name = $2",
			"tt", kind, name))
		ship_function(group, DatumGetObjectId(((CatalogRow) lfirst(cell))[0].value));
	ship_object(group, kind, name,
				strcmp(kind, "function") == 0 || strcmp(kind, "view") == 0 ||
					strcmp(kind, "trigger") == 0);
	publish_definition(group->name, true);
	PG_RETURN_VOID();
}

static List *
check_statements(const char *sql)
{
	List *statements = parse_script(sql, "to replicate");
	ListCell *cell;

	foreach(cell, statements)
	{
		Node *statement = lfirst_node(RawStmt, cell)->stmt;

		if (IsA(statement, TransactionStmt) || IsA(statement, CopyStmt) ||
			IsA(statement, VariableSetStmt))
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot replicate COPY, SET or transaction commands"),
				errhint(
					"The statements run in your transaction, with the settings that you have made before."));
	}
	return statements;
}

static List *
tables_written_by(const Query *query)
{
	List *relids = query->resultRelation > 0
					   ? list_make1_oid(rt_fetch(query->resultRelation, query->rtable)->relid)
					   : NIL;
	ListCell *cell;

	foreach(cell, query->cteList)
		relids = list_concat(relids, tables_written_by(castNode(
										 Query, lfirst_node(CommonTableExpr, cell)->ctequery)));
	return relids;
}

static List *
tables_written(RawStmt *raw, const char *sql)
{
	Node *statement = raw->stmt;
	List *relids = NIL;
	ListCell *cell;

	if (IsA(statement, TruncateStmt))
		foreach(cell, ((TruncateStmt *) statement)->relations)
			relids = lappend_oid(relids, RangeVarGetRelid(lfirst(cell), NoLock, false));
	else if (IsA(statement, InsertStmt) || IsA(statement, UpdateStmt) ||
			 IsA(statement, DeleteStmt) || IsA(statement, MergeStmt) || IsA(statement, SelectStmt))
		foreach(cell, pg_analyze_and_rewrite_fixedparams(raw, sql, NULL, 0, NULL))
			relids = list_concat(relids, tables_written_by(lfirst(cell)));
	return relids;
}

/* Then its rows are replicated, so that all masters get the same, and conflicts are seen. */
static bool
writes_to_group(const MasterGroup *group, RawStmt *raw, const char *sql)
{
	List *relids = tables_written(raw, sql);
	int in_group = 0;
	ListCell *table;
	ListCell *cell;

	foreach(cell, relids ? group_members(group) : NIL)
		foreach(table, relids)
			in_group += table_is_within(lfirst_oid(table), ((Member *) lfirst(cell))->relid);
	if (in_group > 0 && in_group < list_length(relids))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot replicate a statement that writes both inside and outside master group \"%s\"",
				group->name),
			errhint("Split it in two."));
	return in_group > 0;
}

static void
replicate_statement(const MasterGroup *group, const char *sql)
{
	if (group->others)
		enqueue_call(&group->queue, (Heading){.kind = RECORD_DDL, .group = group->name},
					 &(CallArguments){1, &(Oid){TEXTOID}, &(Datum){CStringGetTextDatum(sql)},
									  &(bool){false}});
	run_replicated_ddl(group->name, sql);
}

/* The other masters could take it later, but must be known to follow. */
Datum
repl_replicate_ddl(PG_FUNCTION_ARGS)
{
	MasterGroup *group = group_to_define(group_argument(fcinfo, "grp"));
	char *sql = text_argument(fcinfo, 1, "sql");
	List *statements = check_statements(sql);
	ListCell *cell;

	foreach(cell, group->others)
		(void) require_reachable(group, lfirst(cell));
	foreach(cell, statements)
	{
		RawStmt *raw = lfirst(cell);
		const char *start = sql + raw->stmt_location;
		const char *text = raw->stmt_len > 0 ? pnstrdup(start, raw->stmt_len) : start;

		if (writes_to_group(group, raw, sql))
			run_command("%s", text);
		else
			replicate_statement(group, text);
	}
	PG_RETURN_VOID();
}
