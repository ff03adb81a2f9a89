/*
 * expression.c
 *		Schedules that are an expression, in PostgreSQL's terms or Oracle's.
 *
 * The server parses and evaluates it.  Before analysis, each operator and call
 * is swapped for a parameter, so that the parameter hook gets to see its
 * operands' types and can give it Oracle's meaning where it has one.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_func.h"
#include "parser/parse_oper.h"
#include "parser/parser.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "base/names.h"
#include "job/schedule.h"
#include "link/reference.h"

typedef struct Translation
{
	const char *schedule;
	TimestampTz now;
	List *hidden; /* the A_Expr or FuncCall for each parameter number */
	bool oracle;  /* SYSDATE has been seen */
} Translation;

static const char *const clock_functions[] = {"now", "clock_timestamp", "statement_timestamp",
											  "transaction_timestamp", NULL};
static const char *const arithmetic[] = {"+", "-", "*", "/", NULL};

static Node *
convert(Node *value, Oid type)
{
	Node *converted = coerce_to_target_type(NULL, value, exprType(value), type, -1,
											COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);

	if (converted == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("a schedule has %s where it needs %s", format_type_be(exprType(value)),
					   format_type_be(type)));
	return converted;
}

static Node *
time_constant(Oid type, Timestamp time)
{
	return (Node *) makeConst(type, -1, InvalidOid, sizeof(Timestamp), TimestampGetDatum(time),
							  false, FLOAT8PASSBYVAL);
}

static Node *
current_time_as(const Translation *translation, Oid type)
{
	return convert(time_constant(TIMESTAMPTZOID, translation->now), type);
}

/* CURRENT_DATE and the like. */
static Node *
replace_clock_keywords(Node *node, void *translation)
{
	if (node && IsA(node, SQLValueFunction) && TypeCategory(exprType(node)) == TYPCATEGORY_DATETIME)
		return current_time_as(translation, exprType(node));
	return expression_tree_mutator(node, replace_clock_keywords, translation);
}

static Datum
evaluate(ParseState *parser, Node *value, Oid type)
{
	Const *result;

	value = replace_clock_keywords(convert(value, type), parser->p_ref_hook_state);
	assign_expr_collations(parser, value);
	result = (Const *) evaluate_expr(expression_planner((Expr *) value), type, -1, InvalidOid);
	if (result->constisnull)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("a schedule gives a null value"));
	return result->constvalue;
}

static char
category(const Node *value)
{
	return TypeCategory(exprType(value));
}

static bool
is_date(const Node *value)
{
	Oid type = exprType(value);

	return type == DATEOID || type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

static Node *
operate(ParseState *parser, const char *name, Node *left, Node *right)
{
	return (Node *) make_op(parser, list_make2(makeString("pg_catalog"), makeString(pstrdup(name))),
							left, right, NULL, -1);
}

static Node *
call(Oid function, Oid type, List *arguments)
{
	return (Node *) makeFuncExpr(function, type, arguments, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

static Node *
seconds_in_day(void)
{
	return (Node *) makeConst(NUMERICOID, -1, InvalidOid, -1,
							  NumericGetDatum(int64_to_numeric(SECS_PER_DAY)), false, false);
}

/* On the wall clock, and in whole seconds as Oracle's dates are. */
static Node *
add_days(ParseState *parser, const char *sign, Node *date, Node *count)
{
	Node *seconds =
		call(F_ROUND_NUMERIC, NUMERICOID,
			 list_make1(operate(parser, "*", convert(count, NUMERICOID), seconds_in_day())));
	Interval *second = palloc0(sizeof(Interval));

	second->time = USECS_PER_SEC;
	return operate(parser, sign, convert(date, TIMESTAMPOID),
				   operate(parser, "*", convert(seconds, FLOAT8OID),
						   (Node *) makeConst(INTERVALOID, -1, InvalidOid, sizeof(Interval),
											  IntervalPGetDatum(second), false, false)));
}

static Node *
days_between(ParseState *parser, Node *later, Node *earlier)
{
	Node *interval =
		operate(parser, "-", convert(later, TIMESTAMPOID), convert(earlier, TIMESTAMPOID));
	Node *epoch =
		(Node *) makeConst(TEXTOID, -1, InvalidOid, -1, CStringGetTextDatum("epoch"), false, false);

	return operate(parser, "/",
				   call(F_EXTRACT_TEXT_INTERVAL, NUMERICOID, list_make2(epoch, interval)),
				   seconds_in_day());
}

/* Oracle takes TO_CHAR's result for a number where one is needed. */
static Node *
number_if_text(Node *value, const Node *other, bool in_arithmetic)
{
	if (category(value) == TYPCATEGORY_STRING &&
		(in_arithmetic || category(other) == TYPCATEGORY_NUMERIC))
		return convert(value, NUMERICOID);
	return value;
}

static Node *
translate_operator(ParseState *parser, const A_Expr *operation)
{
	const char *name = strVal(linitial(operation->name));
	bool adds = strcmp(name, "+") == 0;
	bool subtracts = strcmp(name, "-") == 0;
	Node *left = transformExpr(parser, operation->lexpr, parser->p_expr_kind);
	Node *right = transformExpr(parser, operation->rexpr, parser->p_expr_kind);

	if (strcmp(name, "||") != 0)
	{
		left = number_if_text(left, right, find_keyword(name, arithmetic) >= 0);
		right = number_if_text(right, left, find_keyword(name, arithmetic) >= 0);
	}
	if ((adds || subtracts) && is_date(left) && category(right) == TYPCATEGORY_NUMERIC)
		return add_days(parser, name, left, right);
	if (adds && is_date(right) && category(left) == TYPCATEGORY_NUMERIC)
		return add_days(parser, name, right, left);
	if (subtracts && is_date(left) && is_date(right) &&
		((Translation *) parser->p_ref_hook_state)->oracle)
		return days_between(parser, left, right);
	if (strcmp(name, "/") == 0 && category(left) == TYPCATEGORY_NUMERIC &&
		category(right) == TYPCATEGORY_NUMERIC)
		return operate(parser, name, convert(left, NUMERICOID), convert(right, NUMERICOID));
	return (Node *) make_op(parser, operation->name, left, right, NULL, operation->location);
}

/* One of Oracle's functions of a date, evaluated now; NULL if it is none. */
static Node *
apply_date_function(ParseState *parser, const char *name, Node *first, Node *second)
{
	bool rounds = strcmp(name, "round") == 0;
	Timestamp date;

	if (!(is_date(first) && (rounds || strcmp(name, "trunc") == 0)) &&
		strcmp(name, second ? "next_day" : "last_day") != 0 &&
		!(second && strcmp(name, "add_months") == 0))
		return NULL;
	date = DatumGetTimestamp(evaluate(parser, first, TIMESTAMPOID));
	if (strcmp(name, "last_day") == 0)
		date = oracle_last_day(date);
	else if (strcmp(name, "next_day") == 0)
		date = oracle_next_day(date, TextDatumGetCString(evaluate(parser, second, TEXTOID)));
	else if (strcmp(name, "add_months") == 0)
		date = oracle_add_months(
			date,
			DatumGetInt32(evaluate(
				parser, call(F_TRUNC_NUMERIC, NUMERICOID, list_make1(convert(second, NUMERICOID))),
				INT4OID)));
	else
		date = oracle_truncate(
			date, second ? TextDatumGetCString(evaluate(parser, second, TEXTOID)) : "DD", rounds);
	if (!IS_VALID_TIMESTAMP(date))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	return time_constant(TIMESTAMPOID, date);
}

/* NULL if the call means what it does in PostgreSQL. */
static Node *
translate_known_function(ParseState *parser, const char *name, List *arguments)
{
	int count = list_length(arguments);

	if (count == 0)
		return find_keyword(name, clock_functions) >= 0
				   ? current_time_as(parser->p_ref_hook_state, TIMESTAMPTZOID)
				   : NULL;
	if (count == 1 && strcmp(name, "to_number") == 0)
		return convert(linitial(arguments), NUMERICOID);
	if (count == 2 && strcmp(name, "to_date") == 0)
		return convert(call(F_TO_TIMESTAMP_TEXT_TEXT, TIMESTAMPTZOID,
							list_make2(convert(linitial(arguments), TEXTOID),
									   convert(lsecond(arguments), TEXTOID))),
					   TIMESTAMPOID);
	return count > 2 ? NULL
					 : apply_date_function(parser, name, linitial(arguments),
										   count == 2 ? lsecond(arguments) : NULL);
}

static Node *
translate_call(ParseState *parser, FuncCall *function)
{
	List *arguments = NIL;
	Node *known = NULL;
	ListCell *cell;

	foreach(cell, function->args)
	{
		if (IsA(lfirst(cell), NamedArgExpr))
			return transformExpr(parser, (Node *) function, parser->p_expr_kind);
		arguments = lappend(arguments, transformExpr(parser, lfirst(cell), parser->p_expr_kind));
	}
	if (list_length(function->funcname) == 1 ||
		strcmp(strVal(linitial(function->funcname)), "pg_catalog") == 0)
		known = translate_known_function(parser, strVal(llast(function->funcname)), arguments);
	return known ? known
				 : ParseFuncOrColumn(parser, function->funcname, arguments, NULL, function, false,
									 function->location);
}

static Node *
translate_parameter(ParseState *parser, ParamRef *parameter)
{
	Translation *translation = parser->p_ref_hook_state;
	Node *hidden;

	/* Ours have numbers that cannot be written. */
	if (parameter->number >= 0)
		return NULL;
	hidden = list_nth(translation->hidden, -parameter->number - 1);
	return IsA(hidden, A_Expr) ? translate_operator(parser, (A_Expr *) hidden)
							   : translate_call(parser, (FuncCall *) hidden);
}

static Node *
translate_column(ParseState *parser, ColumnRef *column)
{
	Translation *translation = parser->p_ref_hook_state;
	const char *name = list_length(column->fields) == 1 && IsA(linitial(column->fields), String)
						   ? strVal(linitial(column->fields))
						   : "";

	if (strcmp(name, "systimestamp") == 0)
		return current_time_as(translation, TIMESTAMPTZOID);
	if (strcmp(name, "sysdate") != 0)
		report_bad_schedule(translation->schedule,
							psprintf("As an expression, it has the unknown name \"%s\".",
									 NameListToString(column->fields)));
	translation->oracle = true;
	return convert(
		time_constant(TIMESTAMPTZOID,
					  translation->now -
						  (translation->now % USECS_PER_SEC + USECS_PER_SEC) % USECS_PER_SEC),
		TIMESTAMPOID);
}

/* The same for BETWEEN, IN and a simple CASE, which the server expands itself. */
static Node *
number_if_compared_to(Node *value, const Node *literal)
{
	TypeCast *cast;

	if (!IsA(literal, A_Const) || ((A_Const *) literal)->isnull ||
		!(IsA(&((A_Const *) literal)->val, Integer) || IsA(&((A_Const *) literal)->val, Float)))
		return value;
	cast = makeNode(TypeCast);
	cast->arg = value;
	cast->typeName = makeTypeNameFromOid(NUMERICOID, -1);
	cast->location = -1;
	return (Node *) cast;
}

/* A raw tree has no mutator, so the node itself becomes the parameter. */
static bool
hide_operations(Node *node, void *argument)
{
	Translation *translation = argument;
	A_Expr *operation = (A_Expr *) node;
	Size size;

	if (node == NULL)
		return false;
	if (IsA(node, SubLink))
		return true;
	if (raw_expression_tree_walker(node, hide_operations, translation))
		return true;
	if (IsA(node, A_Expr) && operation->rexpr && IsA(operation->rexpr, List))
		operation->lexpr =
			number_if_compared_to(operation->lexpr, linitial((List *) operation->rexpr));
	if (IsA(node, CaseExpr) && ((CaseExpr *) node)->arg)
		((CaseExpr *) node)->arg = (Expr *) number_if_compared_to(
			(Node *) ((CaseExpr *) node)->arg,
			(Node *) linitial_node(CaseWhen, ((CaseExpr *) node)->args)->expr);
	if (IsA(node, FuncCall) && !((FuncCall *) node)->agg_within_group)
		size = sizeof(FuncCall);
	else if (IsA(node, A_Expr) && operation->kind == AEXPR_OP && operation->lexpr &&
			 list_length(operation->name) == 1)
		size = sizeof(A_Expr);
	else
		return false;
	translation->hidden = lappend(translation->hidden, memcpy(palloc(size), node, size));
	StaticAssertStmt(sizeof(ParamRef) <= sizeof(A_Expr),
					 "a parameter must fit in an operator's place");
	*(ParamRef *) node =
		(ParamRef){.type = T_ParamRef, .number = -list_length(translation->hidden), .location = -1};
	return false;
}

/* Our parentheses leave a comment or a semicolon nothing to escape to. */
static Node *
parse_expression(const char *schedule)
{
	ErrorData *error;
	List *statements = try_raw_parser(psprintf("VALUES (%s\n)", schedule), &error);
	SelectStmt *values = list_length(statements) == 1
							 ? (SelectStmt *) linitial_node(RawStmt, statements)->stmt
							 : NULL;

	if (values == NULL || list_length(values->valuesLists) != 1 ||
		list_length(linitial(values->valuesLists)) != 1 || values->sortClause ||
		values->limitCount || values->limitOffset)
		report_bad_schedule(schedule,
							error ? psprintf("As an expression, it has a %s.", error->message)
								  : "It is more than one expression.");
	return linitial((List *) linitial(values->valuesLists));
}

/* The expression's value when the clock says "after".  Runs as the current role. */
TimestampTz
expression_next(const char *schedule, TimestampTz after)
{
	Translation translation = {.schedule = schedule, .now = after};
	ParseState *parser = make_parsestate(NULL);
	Node *expression = parse_expression(schedule);

	if (hide_operations(expression, &translation))
		report_bad_schedule(schedule, "It has a subquery, which must go into a function.");
	parser->p_pre_columnref_hook = translate_column;
	parser->p_paramref_hook = translate_parameter;
	parser->p_ref_hook_state = &translation;
	expression = transformExpr(parser, expression, EXPR_KIND_EXECUTE_PARAMETER);
	if (!is_date(expression) && exprType(expression) != UNKNOWNOID)
		report_bad_schedule(
			schedule, psprintf("It gives %s, not a time.", format_type_be(exprType(expression))));
	return DatumGetTimestampTz(evaluate(parser, expression, TIMESTAMPTZOID));
}
