/*
 * rule.c
 *		A table's conflict resolutions, as the catalog has them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "parser/parse_func.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "defer/rule.h"

const char *const conflict_names[] = {"update", "unique", "delete", NULL};
const char *const resolution_names[] = {
	"additive",			  "average",		 "maximum",		  "minimum",	   "latest_timestamp",
	"earliest_timestamp", "priority_group",	 "site_priority", "overwrite",	   "discard",
	"append_site_name",	  "append_sequence", "function",	  "latest_change", NULL};

static const Arithmetic arithmetics[] = {
	{INT4OID, int4pl, int4mi, int4_numeric, numeric_int4},
	{INT8OID, int8pl, int8mi, int8_numeric, numeric_int8},
	{NUMERICOID, numeric_add, numeric_sub, numeric_uplus, numeric_trim_scale},
	{INT2OID, int2pl, int2mi, int2_numeric, numeric_int2},
	{FLOAT8OID, float8pl, float8mi, float8_numeric, numeric_float8},
	{FLOAT4OID, float4pl, float4mi, float4_numeric, numeric_float4},
	{MONEYOID, cash_pl, cash_mi, cash_numeric, numeric_cash}};

/* NULL for another type. */
const Arithmetic *
arithmetic_of(Oid type)
{
	for (int i = 0; i < (int) lengthof(arithmetics); i++)
		if (arithmetics[i].type == type)
			return &arithmetics[i];
	return NULL;
}

Bitmapset *
key_columns(const RowKey *key)
{
	Bitmapset *columns = NULL;

	for (int i = 0; i < key->count; i++)
		columns = bms_add_member(columns, key->columns[i]);
	return columns;
}

/* The function of that name that can resolve the table's conflicts, and that its owner may call. */
Oid
resolver_lookup(const char *name, Oid relid)
{
	Oid row = get_rel_type_id(relid);
	Oid function =
		LookupFuncName(stringToQualifiedNameList(name, NULL), 3, (Oid[]){row, row, row}, true);
	TupleDesc result = NULL;

	if (OidIsValid(function) && !get_func_retset(function) && get_func_prokind(function) == 'f')
		(void) get_func_result_type(function, NULL, &result);
	if (result == NULL || result->natts != 2 || TupleDescAttr(result, 0)->atttypid != BOOLOID ||
		TupleDescAttr(result, 1)->atttypid != row)
		ereport(
			ERROR,
			errcode(OidIsValid(function) ? ERRCODE_INVALID_FUNCTION_DEFINITION
										 : ERRCODE_UNDEFINED_FUNCTION),
			errmsg("there is no function %s that can resolve conflicts of table %s", name,
				   relation_sql_name(relid)),
			errhint(
				"It takes the old, new and current rows, and has OUT parameters of type bool and of the table's."));
	if (!DatumGetBool(DirectFunctionCall3(
			has_function_privilege_id_id, ObjectIdGetDatum(relation_owner(relid)),
			ObjectIdGetDatum(function), CStringGetTextDatum("EXECUTE"))))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, name);
	return function;
}

/* Its columns may not be here yet, or any more. */
static Rule *
rule_from_row(CatalogRow row, const Layout *layout)
{
	Rule *rule = palloc(sizeof(Rule));
	ListCell *cell;

	*rule = (Rule){.method = parse_keyword(row_text(row, 0), resolution_names, "method"),
				   .conflict = parse_keyword(row_text(row, 1), conflict_names, "conflict"),
				   .by_column = row[3].isnull ? -1 : layout_position(layout, row_text(row, 3)),
				   .function = row_text(row, 4),
				   .priorities = row[5].isnull ? NULL : DatumGetJsonbP(row[5].value),
				   .search_path = row_text(row, 6),
				   .time_zone = row_text(row, 7)};
	foreach(cell, row_text_list(row, 2))
		if (layout_position(layout, lfirst(cell)) >= 0)
			rule->columns = bms_add_member(rule->columns, layout_position(layout, lfirst(cell)));
	return rule;
}

/* Whether it has all that its method needs.  An inherited one has come from another site. */
static bool
rule_is_complete(const Rule *rule, CatalogRow row)
{
	bool appends =
		rule->method == RESOLVE_APPEND_SITE_NAME || rule->method == RESOLVE_APPEND_SEQUENCE;
	bool ranks = rule->method == RESOLVE_PRIORITY_GROUP || rule->method == RESOLVE_SITE_PRIORITY;
	bool compares = rule->method >= RESOLVE_MAXIMUM && rule->method <= RESOLVE_EARLIEST_TIMESTAMP;

	if (rule->method == RESOLVE_FUNCTION)
		return true;
	if (rule->conflict == CONFLICT_UPDATE
			? appends
			: rule->conflict == CONFLICT_DELETE || !(appends || rule->method == RESOLVE_DISCARD))
		return false;
	return (rule->by_column >= 0 || (row[3].isnull && !appends && !compares)) &&
		   ranks == (rule->priorities && JB_ROOT_IS_OBJECT(rule->priorities));
}

/* The first group is that of all the rest. */
static ColumnGroup *
group_of(Rules *rules, const Rule *rule)
{
	ColumnGroup *rest = linitial(rules->groups);
	ColumnGroup *group = rule->columns ? NULL : rest;
	ListCell *cell;

	for_each_from(cell, rules->groups, 1)
		if (bms_overlap(((ColumnGroup *) lfirst(cell))->columns, rule->columns))
			group = lfirst(cell);
	if (group == NULL)
	{
		group = palloc0(sizeof(ColumnGroup));
		group->columns = rule->columns;
		rest->columns = bms_del_members(rest->columns, rule->columns);
		rules->groups = lappend(rules->groups, group);
	}
	return group;
}

Rules
rules_load(const Member *member, const Layout *layout, const RowKey *key)
{
	ColumnGroup *rest = palloc0(sizeof(ColumnGroup));
	Rules rules = {.groups = list_make1(rest)};
	List *ended = NIL;
	ListCell *cell;

	rest->columns = bms_del_members(bms_add_range(NULL, 0, layout->width - 1), key_columns(key));
	foreach(cell, catalog_query("SELECT method, conflict, columns, by_column, function, priorities,"
								" search_path, time_zone FROM repl.rule_data"
								" WHERE log = $1 AND member = $2 ORDER BY id",
								"ii", member->log, member->number))
	{
		CatalogRow row = lfirst(cell);
		Rule *rule = rule_from_row(row, layout);
		List **list = rule->conflict == CONFLICT_DELETE ? &rules.deletion : &rules.unique;

		if (!row[2].isnull && rule->columns == NULL)
			continue;
		if (rule->conflict == CONFLICT_UPDATE)
			list = &group_of(&rules, rule)->rules;
		else if (rule->conflict == CONFLICT_UNIQUE && rule->columns == NULL)
			rule->columns = key_columns(key);
		if (member->view &&
			(rule->method == RESOLVE_FUNCTION || rule->method == RESOLVE_LATEST_CHANGE))
			ended = lappend(ended, list);
		if (rule->method == RESOLVE_LATEST_CHANGE || list_member_ptr(ended, list) ||
			!rule_is_complete(rule, row))
			continue;
		rules.has_function |= rule->method == RESOLVE_FUNCTION;
		*list = lappend(*list, rule);
	}
	rules.needs_master = ended != NIL;
	return rules;
}
