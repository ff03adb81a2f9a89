/*
 * stability.c
 *		Whether an expression gives the same result at every refresh, and for every row.
 *
 * Many built-in functions are merely stable because of the time zone or of how
 * values are written as text.  A refresh pins those settings, so they will do.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "change/codec.h"
#include "delta/stability.h"

static const char *const pinned_functions[] = {"anytextcat",
											   "array_to_json",
											   "array_to_string",
											   "concat",
											   "concat_ws",
											   "date",
											   "date_part",
											   "date_trunc",
											   "extract",
											   "format",
											   "generate_series",
											   "in_range",
											   "make_timestamptz",
											   "row_to_json",
											   "textanycat",
											   "time",
											   "timestamp",
											   "timestamptz",
											   "to_json",
											   "to_jsonb",
											   NULL};

static const char *const pinned_prefixes[] = {
	"date_",	 "interval_pl_", "json_agg",		 "json_build_", "json_object_agg",
	"jsonb_agg", "jsonb_build_", "jsonb_object_agg", "timestamp_",	"timestamptz_",
	NULL};

typedef struct Search
{
	bool expanded; /* user functions have their default arguments, or are inlined */
	Node *node;
	Oid function;
} Search;

/* Such values are written by the locale or the catalog, or take the present offset. */
static bool
has_unpinned_type(const List *values)
{
	ListCell *cell;
	ListCell *part;

	foreach(cell, values)
	{
		Node *value = lfirst(cell);
		Oid type =
			exprType(IsA(value, TargetEntry) ? (Node *) ((TargetEntry *) value)->expr : value);

		foreach(part, type_components(type))
			if (lfirst_oid(part) == MONEYOID || lfirst_oid(part) == TIMETZOID ||
				(lfirst_oid(part) != UNKNOWNOID && !type_travels_in_binary(lfirst_oid(part))))
				return true;
	}
	return false;
}

/* Without the TM prefix, dates are not written by the locale. */
static bool
is_plain_date_format(const List *arguments, Oid date_type)
{
	Const *format = llast(arguments);
	char category = TypeCategory(date_type);
	char *pattern;

	if (!IsA(format, Const) || format->constisnull ||
		(category != TYPCATEGORY_DATETIME && category != TYPCATEGORY_TIMESPAN))
		return false;
	pattern = TextDatumGetCString(format->constvalue);
	return !strstr(pattern, "TM") && !strstr(pattern, "tm");
}

static bool
is_pinned(Node *node, Oid function)
{
	const char *name = get_func_name(function);
	List *arguments = IsA(node, FuncExpr)	  ? ((FuncExpr *) node)->args
					  : IsA(node, OpExpr)	  ? ((OpExpr *) node)->args
					  : IsA(node, Aggref)	  ? ((Aggref *) node)->args
					  : IsA(node, WindowFunc) ? ((WindowFunc *) node)->args
											  : NIL;
	bool listed = find_keyword(name, pinned_functions) >= 0;

	if (function >= FirstGenbkiObjectId)
		return false;

	/* Reading text is another matter: it may say "today". */
	if (IsA(node, CoerceViaIO))
		return (TypeCategory(exprType(node)) == TYPCATEGORY_STRING ||
				type_is_enum(exprType(node))) &&
			   !has_unpinned_type(list_make1(((CoerceViaIO *) node)->arg));
	for (int i = 0; pinned_prefixes[i]; i++)
		listed |= strncmp(name, pinned_prefixes[i], strlen(pinned_prefixes[i])) == 0;
	if (strcmp(name, "to_char") == 0)
		listed = is_plain_date_format(arguments, exprType(linitial(arguments)));
	if (strcmp(name, "to_date") == 0 || strcmp(name, "to_timestamp") == 0)
		listed = is_plain_date_format(arguments, exprType(node));
	return listed && !has_unpinned_type(arguments);
}

/* The functions that an aggregate calls; NIL for any other function. */
List *
aggregate_functions(Oid function)
{
	HeapTuple tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(function));
	Form_pg_aggregate form = tuple ? (Form_pg_aggregate) GETSTRUCT(tuple) : NULL;

	if (form == NULL)
		return NIL;
	return list_difference_oid(
		list_concat(list_make3_oid(form->aggtransfn, form->aggfinalfn, form->aggcombinefn),
					list_make3_oid(form->aggmtransfn, form->aggminvtransfn, form->aggmfinalfn)),
		list_make1_oid(InvalidOid));
}

static bool
is_unstable_function(Oid function, void *argument)
{
	Search *search = argument;
	ListCell *cell;

	/* CREATE AGGREGATE calls every aggregate immutable. */
	foreach(cell, function >= FirstNormalObjectId ? aggregate_functions(function) : NIL)
		if (is_unstable_function(lfirst_oid(cell), search))
			return true;
	search->function = function;
	return func_volatile(function) != PROVOLATILE_IMMUTABLE && !is_pinned(search->node, function);
}

static bool
is_unstable_by_kind(Node *node)
{
#if PG_VERSION_NUM >= 170000
	if (IsA(node, JsonExpr))
		return contain_mutable_functions(node);
#endif
	return IsA(node, SQLValueFunction) || IsA(node, NextValueExpr);
}

static bool
search_node(Node *node, Search *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, search_node, search, 0);
	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid >= FirstNormalObjectId &&
		!search->expanded)
	{
		bool found;

		search->expanded = true;
		found = search_node((Node *) expression_planner(copyObjectImpl(node)), search);
		search->expanded = false;
		return found;
	}
	if (expression_tree_walker(node, search_node, search))
		return true;
	search->node = node;
	search->function = InvalidOid;
	return is_unstable_by_kind(node) || check_functions_in_node(node, is_unstable_function, search);
}

/* Finds an innermost such part of a query or expression, and what to call it; or returns NULL. */
Node *
find_unstable(Node *node, const char **name)
{
	Search search = {0};

	if (!search_node(node, &search))
		return NULL;
	*name = IsA(search.node, CoerceViaIO)
				? psprintf("a cast from %s to %s",
						   format_type_be(exprType((Node *) ((CoerceViaIO *) search.node)->arg)),
						   format_type_be(exprType(search.node)))
			: OidIsValid(search.function) ? psprintf("%s()", get_func_name(search.function))
			: IsA(search.node, SQLValueFunction)
				? deparse_expression(search.node, NIL, false, false)
				: "a JSON path";
	return search.node;
}

static bool
is_partial_function(Oid function, void *unused)
{
	static const char *const partial[] = {"div",  "ln",		 "log",		  "log10",		  "mod",
										  "sqrt", "to_date", "to_number", "to_timestamp", NULL};

	return function >= FirstNormalObjectId || find_keyword(get_func_name(function), partial) >= 0;
}

/*
 * Whether an expression is of a kind that people guard with a condition: a division, a
 * cast or a function of their own.  We do not compute those ahead of their turn.
 */
bool
needs_guard(Node *node, void *unused)
{
	const OpExpr *operator=(OpExpr *) node;

	if (node == NULL)
		return false;
	if (IsA(node, OpExpr) && !IsA(llast(operator->args), Const) &&
		strpbrk(get_opname(operator->opno), "/%"))
		return true;
	if (IsA(node, CoerceViaIO)
			? TypeCategory(exprType(node)) != TYPCATEGORY_STRING
			: IsA(node, FuncExpr) && ((FuncExpr *) node)->funcformat == COERCE_EXPLICIT_CAST &&
				  exprType(linitial(((FuncExpr *) node)->args)) == JSONBOID)
		return true;
	return check_functions_in_node(node, is_partial_function, NULL) ||
		   expression_tree_walker(node, needs_guard, unused);
}

static bool
is_about_role(const Node *node)
{
	const SQLValueFunction *value = (const SQLValueFunction *) node;

	if (IsA(node, SQLValueFunction))
		return value->op == SVFOP_CURRENT_USER || value->op == SVFOP_CURRENT_ROLE ||
			   value->op == SVFOP_USER;
	return IsA(node, FuncExpr) && ((const FuncExpr *) node)->funcid < FirstGenbkiObjectId &&
		   strcmp(get_func_name(((const FuncExpr *) node)->funcid), "pg_has_role") == 0;
}

static Node *
without_role(Node *node, void *unused)
{
	if (node && IsA(node, Query))
		return (Node *) query_tree_mutator((Query *) node, without_role, unused, 0);
	node = expression_tree_mutator(node, without_role, unused);
	if (node && is_about_role(node) &&
		(!IsA(node, FuncExpr) ||
		 !find_unstable((Node *) ((FuncExpr *) node)->args, &(const char *){NULL})))
		return (Node *) makeNullConst(exprType(node), exprTypmod(node), exprCollation(node));
	return node;
}

/* In place; the planner's folding stops at a subquery. */
static bool
fold_subqueries(Node *node, PlannerInfo *root)
{
	Query *query = (Query *) node;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, fold_subqueries, root);
	query->jointree = (FromExpr *) estimate_expression_value(root, (Node *) query->jointree);
	query->targetList = (List *) estimate_expression_value(root, (Node *) query->targetList);
	return query_tree_walker(query, fold_subqueries, root, 0);
}

/*
 * A policy's stable parts become constants.  These enter the signature, so that a change
 * of their values is noticed.  Those about the current role do not depend on the session.
 */
List *
fold_policies(List *policies, bool *depends_on_session)
{
	PlannerInfo *root = makeNode(PlannerInfo);
	Node *folded;

	root->glob = makeNode(PlannerGlobal);
	*depends_on_session |=
		find_unstable(without_role((Node *) policies, NULL), &(const char *){NULL}) != NULL;
	folded = estimate_expression_value(root, copyObjectImpl(policies));
	(void) fold_subqueries(folded, root);
	return (List *) folded;
}
