/*
 * resolution.c
 *		repl.add_resolution() and repl.drop_resolution().
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "pgtime.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"
#include "utils/varlena.h"

#include "base/catalog.h"
#include "base/names.h"
#include "defer/replica.h"
#include "master/steps.h"

enum
{
	ARGUMENT_TABLE,
	ARGUMENT_METHOD,
	ARGUMENT_COLUMNS,
	ARGUMENT_BY_COLUMN,
	ARGUMENT_CONFLICT,
	ARGUMENT_FUNCTION,
	ARGUMENT_PRIORITIES
};

PG_FUNCTION_INFO_V1(repl_add_resolution);
PG_FUNCTION_INFO_V1(repl_drop_resolution);

static void __attribute__((noreturn))
refuse(const Rule *rule, const char *problem, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("method \"%s\" %s", resolution_names[rule->method], problem),
			errhint("%s", hint));
}

/* Empty for a null or blank argument. */
static Bitmapset *
columns_argument(FunctionCallInfo fcinfo, int number, const Replica *table)
{
	char *text = optional_text_argument(fcinfo, number);
	Bitmapset *columns = NULL;
	List *names = NIL;
	ListCell *cell;

	/* Oracle's way to say all the rest. */
	if (text && find_keyword(text, (const char *const[]){"*", NULL}) < 0 &&
		!SplitIdentifierString(pstrdup(text), ',', &names))
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid list of columns \"%s\"", text),
				errhint("Write them as in SQL, separated by commas."));
	foreach(cell, names)
	{
		if (layout_position(table->layout, lfirst(cell)) < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("table %s has no replicated column \"%s\"", table->label,
						   (char *) lfirst(cell)),
					errhint("Check its spelling; generated columns are each site's own."));
		columns = bms_add_member(columns, layout_position(table->layout, lfirst(cell)));
	}
	return columns;
}

static void
check_conflict_kind(const Rule *rule)
{
	bool appends =
		rule->method == RESOLVE_APPEND_SITE_NAME || rule->method == RESOLVE_APPEND_SEQUENCE;

	if (rule->method == RESOLVE_FUNCTION || rule->method == RESOLVE_LATEST_CHANGE)
		return;
	if (rule->conflict == CONFLICT_DELETE ||
		(rule->conflict == CONFLICT_UNIQUE ? !appends && rule->method != RESOLVE_DISCARD : appends))
		refuse(rule, psprintf("does not resolve %s conflicts", conflict_names[rule->conflict]),
			   appends ? "Pass conflict => 'unique'."
					   : "Methods \"function\" and \"latest_change\" resolve any kind.");
}

/* The columns that the rule is about. */
static Bitmapset *
scope_of(const Rule *rule, const Replica *table)
{
	Bitmapset *key = key_columns(&table->key);
	ListCell *cell;

	if (rule->conflict == CONFLICT_UNIQUE)
	{
		if (rule->columns == NULL || bms_equal(rule->columns, key))
			return key;
		foreach(cell, table->unique_keys)
			if (bms_equal(rule->columns, key_columns(lfirst(cell))))
				return rule->columns;
		refuse(rule, "needs the columns of a unique index",
			   "The index must be on plain columns, and on all rows.");
	}
	if (rule->columns && rule->conflict == CONFLICT_DELETE)
		refuse(rule, "takes no columns for delete conflicts", "They concern the whole row.");
	if (bms_overlap(rule->columns, key))
		refuse(rule, "cannot have a key column in its group",
			   "A change of the key is a deletion and an insertion.");
	for_each_from(cell, table->rules.groups, 1)
	{
		const Bitmapset *other = ((ColumnGroup *) lfirst(cell))->columns;

		if (bms_overlap(other, rule->columns) && !bms_equal(other, rule->columns))
			refuse(rule, "has a column group that overlaps another", "See repl.resolutions.");
	}
	return rule->columns ? rule->columns : ((ColumnGroup *) linitial(table->rules.groups))->columns;
}

/* The rest of the columns may not lose the one that decides for them. */
static void
check_rest_keeps_its_column(const Rule *rule, const Replica *table)
{
	ListCell *cell;

	foreach(cell, ((ColumnGroup *) linitial(table->rules.groups))->rules)
		if (rule->conflict == CONFLICT_UPDATE && ((Rule *) lfirst(cell))->by_column >= 0 &&
			bms_is_member(((Rule *) lfirst(cell))->by_column, rule->columns))
			refuse(rule, "has a column that decides for the rest of the table",
				   "Drop that resolution first.");
}

static bool
may_decide(const Rule *rule, Oid type)
{
	switch (rule->method)
	{
		case RESOLVE_LATEST_TIMESTAMP:
		case RESOLVE_EARLIEST_TIMESTAMP:
			return type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID;
		case RESOLVE_APPEND_SITE_NAME:
		case RESOLVE_APPEND_SEQUENCE:
			return TypeCategory(type) == TYPCATEGORY_STRING && get_typlen(type) == -1;
		case RESOLVE_MAXIMUM:
		case RESOLVE_MINIMUM:
			return OidIsValid(lookup_type_cache(type, TYPECACHE_CMP_PROC)->cmp_proc);
		default:
			return true;
	}
}

static void
choose_by_column(Rule *rule, const Replica *table, const Bitmapset *scope, Bitmapset *given)
{
	bool takes_one = (rule->method >= RESOLVE_MAXIMUM && rule->method <= RESOLVE_SITE_PRIORITY) ||
					 rule->method == RESOLVE_APPEND_SITE_NAME ||
					 rule->method == RESOLVE_APPEND_SEQUENCE;
	Bitmapset *able = NULL;

	if (!takes_one || (given == NULL && rule->method == RESOLVE_SITE_PRIORITY))
		return;
	for (int i = -1; (i = bms_next_member(scope, i)) >= 0;)
		if (may_decide(rule, table->codecs[i].type))
			able = bms_add_member(able, i);
	if (!bms_get_singleton_member(given	 ? given
								  : able ? able
										 : scope,
								  &rule->by_column) ||
		!bms_is_member(rule->by_column, scope))
		refuse(rule, "needs one of its columns to decide by",
			   "Pass it as by_column, and list it in columns.");
	if (!bms_is_member(rule->by_column, able))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("method \"%s\" cannot work with a column of type %s",
					   resolution_names[rule->method],
					   format_type_be(table->codecs[rule->by_column].type)),
				errhint("Choose another by_column, or another method."));
}

static void
check_numeric(const Rule *rule, const Replica *table, const Bitmapset *scope)
{
	for (int i = -1; (i = bms_next_member(scope, i)) >= 0;)
		if (arithmetic_of(table->codecs[i].type) == NULL)
			ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
					errmsg("method \"%s\" needs numeric columns, and \"%s\" is not one",
						   resolution_names[rule->method], table->layout->columns[i].name),
					errhint("List only numeric ones in columns."));
}

/* Qualified, and at all masters.  It may be given with its argument types. */
static char *
function_argument(FunctionCallInfo fcinfo, const MasterGroup *group, const Rule *rule,
				  const Replica *table)
{
	char *name = optional_text_argument(fcinfo, ARGUMENT_FUNCTION);
	Oid function;

	if ((name != NULL) != (rule->method == RESOLVE_FUNCTION))
		refuse(rule, name ? "takes no function" : "needs a function",
			   "Method \"function\" takes its name.");
	if (name == NULL)
		return NULL;
	function = resolver_lookup(name[0] == '"' ? name : pnstrdup(name, strcspn(name, "(")),
							   table->member.relid);
	ship_function(group, function);
	return quote_qualified_identifier(get_namespace_name(get_func_namespace(function)),
									  get_func_name(function));
}

static Datum
priorities_argument(FunctionCallInfo fcinfo, const Rule *rule)
{
	bool takes_them =
		rule->method == RESOLVE_PRIORITY_GROUP || rule->method == RESOLVE_SITE_PRIORITY;
	Datum priorities =
		PG_ARGISNULL(ARGUMENT_PRIORITIES) ? (Datum) 0 : PG_GETARG_DATUM(ARGUMENT_PRIORITIES);

	if (takes_them ? !catalog_row("SELECT WHERE jsonb_typeof($1) = 'object' AND $1 <> '{}'"
								  " AND NOT $1 @? 'strict $.* ? (@.type() != \"number\")'",
								  "d", JSONBOID, priorities)
				   : priorities != (Datum) 0)
		refuse(rule, takes_them ? "needs priorities" : "takes no priorities",
			   "They are an object that gives each value a number; the higher wins.");
	return priorities;
}

static List *
column_names(const Replica *table, const Bitmapset *columns)
{
	List *names = NIL;

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		names = lappend(names, table->layout->columns[i].name);
	return names;
}

Datum
repl_add_resolution(PG_FUNCTION_ARGS)
{
	Oid relid = DatumGetObjectId(required_argument(fcinfo, ARGUMENT_TABLE, "tbl"));
	MasterGroup *group = group_to_define(member_lookup(relid)->group);
	Replica *table = replica_open(member_lookup(relid), "", false);
	Rule rule = {.method = parse_keyword(text_argument(fcinfo, ARGUMENT_METHOD, "method"),
										 resolution_names, "method"),
				 .conflict = parse_keyword(text_argument(fcinfo, ARGUMENT_CONFLICT, "conflict"),
										   conflict_names, "conflict"),
				 .columns = columns_argument(fcinfo, ARGUMENT_COLUMNS, table),
				 .by_column = -1};
	bool whole_table = rule.method == RESOLVE_LATEST_CHANGE;
	Bitmapset *scope;
	CatalogRow row;

	require_relation_owner(relid);
	check_conflict_kind(&rule);
	if (whole_table && rule.columns)
		refuse(&rule, "takes no columns", "It is for the whole table.");
	if ((whole_table || table->member.versioned) &&
		catalog_row("SELECT FROM repl.resolution_data WHERE log = $1 AND member = $2", "ii",
					group->queue.id, table->member.number))
		refuse(&(Rule){RESOLVE_LATEST_CHANGE}, "must be a table's only one",
			   "Use repl.drop_resolution() first.");
	scope = scope_of(&rule, table);
	check_rest_keeps_its_column(&rule, table);
	choose_by_column(&rule, table, scope, columns_argument(fcinfo, ARGUMENT_BY_COLUMN, table));
	if (rule.method == RESOLVE_ADDITIVE || rule.method == RESOLVE_AVERAGE)
		check_numeric(&rule, table, scope);
	row = catalog_row(
		"INSERT INTO repl.resolution_data SELECT $1, setval('repl.resolution_seq',"
		"  greatest(nextval('repl.resolution_seq'), (SELECT max(id) + 1 FROM repl.resolution_data))),"
		" $2, $3, $4, nullif($5, '{}'), $6, $7, $8, $9, $10 RETURNING id",
		"iittTttdtt", group->queue.id, table->member.number, resolution_names[rule.method],
		conflict_names[rule.conflict], column_names(table, rule.columns),
		rule.by_column < 0 ? NULL : table->layout->columns[rule.by_column].name,
		function_argument(fcinfo, group, &rule, table), JSONBOID,
		priorities_argument(fcinfo, &rule), pstrdup(namespace_search_path),
		pg_get_timezone_name(session_timezone));
	publish_definition(group->name, true);
	PG_RETURN_DATUM(row[0].value);
}

/* Groups of different definition sites may use the same ID. */
Datum
repl_drop_resolution(PG_FUNCTION_ARGS)
{
	int64 id = DatumGetInt64(required_argument(fcinfo, 0, "id"));
	CatalogRow row = catalog_row("SELECT g.name FROM repl.resolution_data r"
								 " JOIN repl.master_group_data g USING (log) WHERE r.id = $1"
								 " ORDER BY g.definition_site <> repl.site_name() LIMIT 1",
								 "l", id);
	MasterGroup *group;

	if (row == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("resolution %lld does not exist", (long long) id),
				errhint("See repl.resolutions."));
	group = group_to_define(row_text(row, 0));
	catalog_query("DELETE FROM repl.resolution_data WHERE log = $1 AND id = $2", "il",
				  group->queue.id, id);
	publish_definition(group->name, true);
	PG_RETURN_VOID();
}
