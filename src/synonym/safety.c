/*
 * safety.c
 *		Which types and operations mean the same at the remote side.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "change/codec.h"
#include "synonym/ship.h"

static bool
is_built_in(Oid object)
{
	return object < FirstGenbkiObjectId;
}

/* The text of money and XML depends on settings, and that of reg* on the database. */
bool
type_is_portable(Oid type)
{
	Oid element;

	if (type == INT4OID || type == INT8OID || type == TEXTOID || type == BOOLOID)
		return true;
	element = OidIsValid(get_element_type(type)) ? get_element_type(type) : type;
	return is_built_in(type) && element != MONEYOID && element != XMLOID &&
		   get_typtype(element) != TYPTYPE_PSEUDO && type_travels_in_binary(type);
}

static bool
is_date_or_time(Oid type)
{
	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID || type == INTERVALOID;
}

/* These are stable only because of the time zone, which the remote transaction shares. */
static bool
depends_on_time_zone_only(Oid function)
{
	Oid *types;
	int count;
	Oid result = get_func_signature(function, &types, &count);

	if (function == F_DATE_TRUNC_TEXT_TIMESTAMPTZ || function == F_EXTRACT_TEXT_TIMESTAMPTZ ||
		function == F_DATE_PART_TEXT_TIMESTAMPTZ)
		return true;
	return (count == 2 || (count == 1 && result != INTERVALOID)) && is_date_or_time(types[0]) &&
		   is_date_or_time(types[count - 1]) && (result == BOOLOID || is_date_or_time(result));
}

static bool
function_stays_here(Oid function, void *unused)
{
	if (function == F_GEN_RANDOM_UUID)
		return false;
	return !is_built_in(function) || (func_volatile(function) != PROVOLATILE_IMMUTABLE &&
									  (func_volatile(function) != PROVOLATILE_STABLE ||
									   !depends_on_time_zone_only(function)));
}

static bool
function_minds_locale(Oid function, void *unused)
{
	switch (function)
	{
		case F_BPCHAREQ:
		case F_BPCHARLIKE:
		case F_BPCHARNE:
		case F_BPCHARNLIKE:
		case F_COUNT_ANY:
		case F_NAMEEQ:
		case F_NAMEEQTEXT:
		case F_STARTS_WITH:
		case F_TEXTCAT:
		case F_TEXTEQ:
		case F_TEXTEQNAME:
		case F_TEXTLIKE:
		case F_TEXTNE:
		case F_TEXTNLIKE:
		case F_TEXT_BPCHAR:
		case F_VARCHAR_VARCHAR_INT4_BOOL:
		case F_BPCHAR_BPCHAR_INT4_BOOL:
			return false;
		default:
			return true;
	}
}

static bool
orders_alike(Oid collation, const Shipment *shipment)
{
	return !OidIsValid(collation) ||
		   shipment->ordering >=
			   (collation == DEFAULT_COLLATION_OID ? ORDERING_ALL : ORDERING_NAMED);
}

typedef struct Collations
{
	Oid wanted;
	bool has_wanted;
	bool has_other; /* but the default */
} Collations;

static bool
note_collation(Node *operand, void *argument)
{
	Collations *collations = argument;
	Oid collation;

	if (operand == NULL || IsA(operand, SortGroupClause))
		return false;
	if (IsA(operand, List) || IsA(operand, TargetEntry))
		return expression_tree_walker(operand, note_collation, collations);
	collation = exprCollation(operand);
	collations->has_wanted |= collation == collations->wanted;
	collations->has_other |= OidIsValid(collation) && collation != DEFAULT_COLLATION_OID &&
							 collation != collations->wanted;
	return false;
}

/* The remote side derives it anew, and whatever gave it here may have been folded away. */
static bool
operands_give(Oid collation, Node *node)
{
	Collations collations = {collation};

	if (!OidIsValid(collation))
		return true;
	(void) expression_tree_walker(node, note_collation, &collations);
	return collation == DEFAULT_COLLATION_OID ? !collations.has_other : collations.has_wanted;
}

static List *
case_results(const CaseExpr *expression)
{
	List *results = list_make1(expression->defresult);
	ListCell *cell;

	foreach(cell, expression->args)
		results = lappend(results, lfirst_node(CaseWhen, cell)->result);
	return results;
}

static bool
collation_is_safe(Node *node, const Shipment *shipment)
{
	Oid collation = exprInputCollation(node);

	if (IsA(node, CaseExpr))
		return operands_give(exprCollation(node), (Node *) case_results((CaseExpr *) node));
	if (IsA(node, CoalesceExpr) || IsA(node, ArrayExpr))
		return operands_give(exprCollation(node), node);
	return operands_give(collation, node) &&
		   (orders_alike(collation, shipment) ||
			(!IsA(node, MinMaxExpr) && get_collation_isdeterministic(collation) &&
			 !check_functions_in_node(node, function_minds_locale, NULL)));
}

static bool
all_are_portable(const List *expressions)
{
	ListCell *cell;

	foreach(cell, expressions)
	{
		Node *expression = lfirst(cell);

		if (IsA(expression, TargetEntry))
			expression = (Node *) ((TargetEntry *) expression)->expr;
		if (!type_is_portable(exprType(expression)))
			return false;
	}
	return true;
}

void
ship_sort_clauses(const List *clauses, List *targets, Shipment *shipment)
{
	ListCell *cell;

	foreach(cell, clauses)
	{
		SortGroupClause *clause = lfirst(cell);
		Node *key = get_sortgroupclause_expr(clause, targets);

		shipment->refused |= !is_built_in(clause->sortop) || !type_is_portable(exprType(key)) ||
							 !orders_alike(exprCollation(key), shipment);
	}
}

/* The deparser knows "CASE x WHEN y" only in the shape that the parser gives it. */
static bool
case_can_be_written(const CaseExpr *expression)
{
	ListCell *cell;

	foreach(cell, expression->arg ? expression->args : NIL)
	{
		const OpExpr *test = (OpExpr *) lfirst_node(CaseWhen, cell)->expr;

		if (!IsA(test, OpExpr) || list_length(test->args) != 2 ||
			!IsA(strip_implicit_coercions(linitial(test->args)), CaseTestExpr))
			return false;
	}
	return true;
}

static bool
row_comparison_is_safe(const RowCompareExpr *comparison, const Shipment *shipment)
{
	ListCell *cell;

	foreach(cell, comparison->inputcollids)
		if (!orders_alike(lfirst_oid(cell), shipment) ||
			!operands_give(
				lfirst_oid(cell),
				(Node *) list_make2(list_nth(comparison->largs, foreach_current_index(cell)),
									list_nth(comparison->rargs, foreach_current_index(cell)))))
			return false;
	return all_are_portable(comparison->largs) && all_are_portable(comparison->rargs);
}

/* The planner turns COLLATE into a relabelling, which the deparser would not show. */
static bool
relabelling_is_safe(const RelabelType *relabel)
{
	Oid before = exprCollation((Node *) relabel->arg);

	return type_is_portable(relabel->resulttype) &&
		   type_is_portable(getBaseType(exprType((Node *) relabel->arg))) &&
		   (!OidIsValid(relabel->resultcollid) || relabel->resultcollid == before);
}

/* Though its output function is called immutable. */
static bool
text_follows_settings(Oid type)
{
	return type == BYTEAOID || type == FLOAT4OID || type == FLOAT8OID ||
		   TypeCategory(type) == TYPCATEGORY_GEOMETRIC;
}

/* Apart from its functions, its collation and its operands. */
static bool
node_is_safe(Node *node, Shipment *shipment)
{
	switch (nodeTag(node))
	{
		case T_BooleanTest:
		case T_BoolExpr:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
		case T_GroupingFunc:
		case T_SetToDefault:
		case T_SubLink:
			return true;
		case T_Param:
			return ((Param *) node)->paramkind == PARAM_SUBLINK;
		case T_NullTest:
			return !((NullTest *) node)->argisrow;
		case T_CaseExpr:
			return case_can_be_written((CaseExpr *) node);
		case T_CollateExpr:
			return ((CollateExpr *) node)->collOid == C_COLLATION_OID;
		case T_RelabelType:
			return relabelling_is_safe((RelabelType *) node);
		case T_RowCompareExpr:
			return row_comparison_is_safe((RowCompareExpr *) node, shipment);
		case T_SubscriptingRef:
			return ((SubscriptingRef *) node)->refassgnexpr == NULL &&
				   type_is_portable(((SubscriptingRef *) node)->refcontainertype);
		case T_DistinctExpr:
		case T_NullIfExpr:
		case T_OpExpr:
			return is_built_in(((OpExpr *) node)->opno) &&
				   all_are_portable(((OpExpr *) node)->args);
		case T_ScalarArrayOpExpr:
			return is_built_in(((ScalarArrayOpExpr *) node)->opno) &&
				   all_are_portable(((ScalarArrayOpExpr *) node)->args);
		case T_FuncExpr:
			return type_is_portable(exprType(node)) && all_are_portable(((FuncExpr *) node)->args);
		case T_WindowFunc:
			return all_are_portable(((WindowFunc *) node)->args);
		case T_Aggref:
			ship_sort_clauses(((Aggref *) node)->aggorder, ((Aggref *) node)->args, shipment);
			return ((Aggref *) node)->aggsplit == AGGSPLIT_SIMPLE &&
				   (((Aggref *) node)->aggfnoid == F_COUNT_ANY ||
					all_are_portable(((Aggref *) node)->args));
		case T_CoerceViaIO:
			return type_is_portable(exprType(node)) &&
				   !text_follows_settings(exprType((Node *) ((CoerceViaIO *) node)->arg));
		case T_ArrayCoerceExpr:
			return type_is_portable(exprType(node)) &&
				   (shipment->relids == NULL || exprTypmod(node) < 0);
		case T_ArrayExpr:
		case T_MinMaxExpr:
			return type_is_portable(exprType(node));
		default:
			return false;
	}
}

/* Apart from its operands. */
bool
operation_is_safe(Node *node, Shipment *shipment)
{
	return node_is_safe(node, shipment) &&
		   !check_functions_in_node(node, function_stays_here, NULL) &&
		   collation_is_safe(node, shipment);
}
