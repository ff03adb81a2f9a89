/*
 * expressions.c
 *		Which expressions mean the same at the remote side, and how they get there.
 *
 * ship_expression copies a tree.  What the remote side could understand otherwise becomes a
 * parameter that is computed here, if it needs no remote row.  If it does, the shipment is refused.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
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
static bool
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
uses_row(Node *node, void *argument)
{
	const Shipment *shipment = argument;

	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_Var:
			return shipment->relids == NULL ||
				   bms_is_member(((Var *) node)->varno, shipment->relids);
		case T_Param:
			return ((Param *) node)->paramkind != PARAM_EXTERN &&
				   ((Param *) node)->paramkind != PARAM_EXEC;
		case T_Aggref:
		case T_AlternativeSubPlan:
		case T_CaseTestExpr:
		case T_CurrentOfExpr:
		case T_GroupingFunc:
		case T_PlaceHolderVar:
		case T_SetToDefault:
		case T_SubLink:
		case T_SubPlan:
		case T_WindowFunc:
			return true;
		default:
			return expression_tree_walker(node, uses_row, argument);
	}
}

/* Whether it has one value for a whole remote statement. */
bool
needs_no_row(Node *expression, const Shipment *shipment)
{
	return !uses_row(expression, unconstify(Shipment *, shipment)) &&
		   !expression_returns_set(expression) && !contain_volatile_functions(expression);
}

static Node *
add_value(Node *expression, const char *cast, Shipment *shipment)
{
	Param *param = makeNode(Param);

	shipment->values = lappend(shipment->values, expression);
	shipment->casts = lappend(shipment->casts, pstrdup(cast));
	param->paramkind = PARAM_EXTERN;
	param->paramid = list_length(shipment->values);
	param->paramtype = exprType(expression);
	param->paramtypmod = -1;
	param->location = -1;
	return (Node *) param;
}

static Node *
refuse(Node *node, Shipment *shipment)
{
	shipment->refused = true;
	return node;
}

/* A literal has its type's collation, unless we say otherwise. */
static Node *
ship_value(Node *expression, Shipment *shipment)
{
	Oid type = getBaseType(exprType(expression));
	Oid collation = exprCollation(expression);

	if (type == UNKNOWNOID && IsA(expression, Const))
		return expression;
	if (!type_is_portable(type))
		return refuse(expression, shipment);
	if (IsA(expression, Const) && exprType(expression) == type && collation == C_COLLATION_OID)
		return expression;
	if (OidIsValid(collation) && collation != get_typcollation(type))
		return refuse(expression, shipment);
	if (IsA(expression, Const) && exprType(expression) == type)
		return expression;
	return add_value(expression, type_cast_sql(type), shipment);
}

/* Where the context gives a literal its type, it can be of any. */
Node *
ship_assigned_value(Node *expression, Shipment *shipment)
{
	if (is_remote_default(expression))
	{
		SetToDefault *marker = makeNode(SetToDefault);

		marker->typeId = exprType(expression);
		return (Node *) marker;
	}
	if (!type_is_portable(exprType(expression)) && needs_no_row(expression, shipment))
		return add_value(expression, "", shipment);
	return ship_expression(expression, shipment);
}

/* For the one row of an INSERT, where a volatile function is called once, wherever that is. */
Node *
ship_sole_value(Node *expression, Shipment *shipment)
{
	if (!contain_volatile_functions(expression) || uses_row(expression, shipment) ||
		expression_returns_set(expression))
		return ship_assigned_value(expression, shipment);
	return add_value(expression, "", shipment);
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

/* The labels of an enum are the same at both sides, but perhaps not their order. */
static bool
compares_enums(Oid operator, const List * arguments)
{
	Oid function = get_opcode(operator);

	return (function == F_ENUM_EQ || function == F_ENUM_NE) &&
		   (IsA(linitial(arguments), Var) || IsA(lsecond(arguments), Var));
}

static List *
ship_enum_operands(const List *operands, Shipment *shipment)
{
	return list_make2(ship_assigned_value(linitial(operands), shipment),
					  ship_assigned_value(lsecond(operands), shipment));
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

/* A planner's tables are numbered anew. */
static Node *
ship_column(const Var *original, Shipment *shipment)
{
	Var *var = copyObject(unconstify(Var *, original));

	if (shipment->relids)
	{
		var->varnosyn = var->varno = bms_member_index(shipment->relids, var->varno) + 1;
		var->varattnosyn = var->varattno;
	}
	shipment->refused |= var->varattno <= 0;
	return (Node *) var;
}

/* What holds expressions without being one. */
static bool
is_clause(const Node *node)
{
	return IsA(node, List) || IsA(node, TargetEntry) || IsA(node, CaseWhen) ||
		   IsA(node, FromExpr) || IsA(node, JoinExpr) || IsA(node, RangeTblRef) ||
		   IsA(node, SetOperationStmt) || IsA(node, SortGroupClause) || IsA(node, IntList);
}

static Node *
ship_structure(Node *node, Shipment *shipment)
{
	if (IsA(node, Query))
		return (Node *) ship_query((Query *) node, shipment);
	if (IsA(node, CommonTableExpr))
		shipment->refused |= ((CommonTableExpr *) node)->search_clause != NULL ||
							 ((CommonTableExpr *) node)->cycle_clause != NULL;
	else if (IsA(node, RangeTblFunction))
		shipment->refused |= !IsA(((RangeTblFunction *) node)->funcexpr, FuncExpr) ||
							 !((FuncExpr *) ((RangeTblFunction *) node)->funcexpr)->funcretset;
	else if (!is_clause(node))
		return NULL;
	return expression_tree_mutator(node, ship_expression, shipment);
}

/*
 * The deparser leaves out an implicit cast where the parser would add it again, but the planner
 * puts such casts in other places too.  As a call, a length check stays one and does not truncate.
 */
static void
show_implicit_cast(Node *node)
{
	if (IsA(strip_implicit_coercions(node), CaseTestExpr))
		return;
	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcformat == COERCE_IMPLICIT_CAST)
		((FuncExpr *) node)->funcformat = COERCE_EXPLICIT_CALL;
	else if (IsA(node, RelabelType))
		((RelabelType *) node)->relabelformat = COERCE_EXPLICIT_CAST;
	else if (IsA(node, CoerceViaIO))
		((CoerceViaIO *) node)->coerceformat = COERCE_EXPLICIT_CAST;
	else if (IsA(node, ArrayCoerceExpr))
		((ArrayCoerceExpr *) node)->coerceformat = COERCE_EXPLICIT_CAST;
}

static bool
takes_pseudo_type(Oid function)
{
	Oid *types;
	int count;

	(void) get_func_signature(function, &types, &count);
	for (int i = 0; i < count; i++)
		if (get_typtype(types[i]) == TYPTYPE_PSEUDO)
			return true;
	return false;
}

/* Any remote function or operator with the very types of the arguments would be preferred to these.
 */
static void
note_polymorphic_name(const Node *node, Shipment *shipment)
{
	Oid operator= IsA(node, OpExpr) ? ((OpExpr *) node)->opno
	: IsA(node, ScalarArrayOpExpr)	? ((ScalarArrayOpExpr *) node)->opno
									: InvalidOid;
	Oid function = OidIsValid(operator)	   ? get_opcode(operator)
				   : IsA(node, FuncExpr)   ? ((FuncExpr *) node)->funcid
				   : IsA(node, Aggref)	   ? ((Aggref *) node)->aggfnoid
				   : IsA(node, WindowFunc) ? ((WindowFunc *) node)->winfnoid
										   : InvalidOid;

	if (OidIsValid(function) && takes_pseudo_type(function))
		shipment->polymorphic =
			lappend(shipment->polymorphic,
					OidIsValid(operator) ? get_opname(operator)
										 : pstrdup(quote_identifier(get_func_name(function))));
}

/* For a node whose own work the remote side is to do. */
static Node *
ship_operation(Node *node, Shipment *shipment)
{
	bool was_guarded = shipment->is_guarded;

	if (IsA(node, OpExpr) && compares_enums(((OpExpr *) node)->opno, ((OpExpr *) node)->args))
	{
		OpExpr *copy = copyObject((OpExpr *) node);

		copy->args = ship_enum_operands(copy->args, shipment);
		return (Node *) copy;
	}
	if (IsA(node, ScalarArrayOpExpr) &&
		compares_enums(((ScalarArrayOpExpr *) node)->opno, ((ScalarArrayOpExpr *) node)->args))
	{
		ScalarArrayOpExpr *copy = copyObject((ScalarArrayOpExpr *) node);

		copy->args = ship_enum_operands(copy->args, shipment);
		return (Node *) copy;
	}
	if (!node_is_safe(node, shipment) || check_functions_in_node(node, function_stays_here, NULL) ||
		!collation_is_safe(node, shipment))
		return refuse(node, shipment);
	shipment->is_guarded |= IsA(node, CaseExpr) || IsA(node, CoalesceExpr);
	node = expression_tree_mutator(node, ship_expression, shipment);
	shipment->is_guarded = was_guarded;
	note_polymorphic_name(node, shipment);
	if (shipment->relids)
		show_implicit_cast(node);
	return node;
}

static bool
has_no_operands(const Node *node)
{
	return IsA(node, Const) || IsA(node, Param) || IsA(node, Var) || IsA(node, SQLValueFunction) ||
		   (IsA(node, FuncExpr) && ((FuncExpr *) node)->args == NIL);
}

/* What we compute, we compute first.  So it must not be what a CASE keeps from failing. */
static Node *
ship_without_row(Node *node, Shipment *shipment)
{
	int values = list_length(shipment->values);
	Node *shipped;

	if (has_no_operands(node))
		return ship_value(node, shipment);
	shipped = ship_operation(node, shipment);
	if (!shipment->refused || shipment->is_guarded)
		return shipped;
	shipment->refused = false;
	shipment->values = list_truncate(shipment->values, values);
	shipment->casts = list_truncate(shipment->casts, values);
	return ship_value(node, shipment);
}

/* A tree mutator.  Its result is of no use if the shipment is refused. */
Node *
ship_expression(Node *node, void *argument)
{
	Shipment *shipment = argument;
	Node *structure;

	if (node == NULL || shipment->refused)
		return node;
	structure = ship_structure(node, shipment);
	if (structure)
		return structure;
	if (IsA(node, NamedArgExpr))
		return refuse(node, shipment);
	if (needs_no_row(node, shipment))
		return ship_without_row(node, shipment);
	return IsA(node, Var) ? ship_column((Var *) node, shipment) : ship_operation(node, shipment);
}
