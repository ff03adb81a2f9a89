/*
 * expressions.c
 *		Copying an expression for the remote side.
 *
 * What that could understand otherwise becomes a parameter that is computed here, if it needs no
 * remote row.  If it does, the shipment is refused.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "synonym/ship.h"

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

/* Any remote overload for the arguments' very types would be preferred to these. */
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
	const char *name;

	if (!OidIsValid(function) || !takes_pseudo_type(function))
		return;
	name = OidIsValid(operator) ? get_opname(operator) : quote_identifier(get_func_name(function));
	if (string_position(shipment->polymorphic, name) < 0)
		shipment->polymorphic = lappend(shipment->polymorphic, pstrdup(name));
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
	if (!operation_is_safe(node, shipment))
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
