/*
 * signature.c
 *		A digest of everything that decides what a query makes of its tables' rows.
 *
 * A position is only good for the signature that it was issued under.  Renaming
 * a table or a column does not change it, nor does pg_upgrade.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_agg.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "change/codec.h"
#include "delta/stability.h"
#include "delta/totals.h"
#include "mview/analysis.h"

static void
describe_type(StringInfo out, Oid type)
{
	ListCell *cell;

	foreach(cell, type_components(type))
	{
		TupleDesc desc;

		appendStringInfo(out, " %u", lfirst_oid(cell));
		if (get_typtype(lfirst_oid(cell)) != TYPTYPE_COMPOSITE)
			continue;
		desc = lookup_rowtype_tupdesc_copy(lfirst_oid(cell), -1);
		for (int i = 0; i < desc->natts; i++)
			appendStringInfo(out, ".%u", TupleDescAttr(desc, i)->atttypid);
	}
}

/* "path" has the functions that we are in the middle of. */
static void
describe_own_function(StringInfo out, Oid function, const List *path)
{
	List *parts;
	ListCell *cell;

	if (function < FirstNormalObjectId || list_member_oid(path, function) ||
		get_func_namespace(function) == get_namespace_oid(REPL_SCHEMA, false))
		return;
	path = lappend_oid(list_copy(path), function);
	parts = aggregate_functions(function);
	appendStringInfoString(
		out, parts
				 ? row_text(catalog_row("SELECT concat_ws(',', aggtransfn, aggfinalfn, aggmtransfn,"
										" aggminvtransfn, aggmfinalfn, agginitval, aggminitval)"
										" FROM pg_aggregate WHERE aggfnoid = $1",
										"o", function),
							0)
				 : TextDatumGetCString(
					   DirectFunctionCall1(pg_get_functiondef, ObjectIdGetDatum(function))));

	/* The server knows what a function calls only if its body is in standard SQL. */
	foreach(cell,
			first_column_oids(catalog_query(
				"SELECT refobjid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = $1"
				" AND refclassid = classid ORDER BY refobjid::regprocedure::text COLLATE \"C\"",
				"o", function)))
		describe_own_function(out, lfirst_oid(cell), path);
}

static bool
describe_function(Oid function, void *out)
{
	describe_own_function(out, function, NIL);
	return false;
}

static void describe_expressions(StringInfo out, void *expressions);
static void describe_query(StringInfo out, const Query *query);

static void
describe_clauses(StringInfo out, const List *clauses)
{
	ListCell *cell;

	appendStringInfoChar(out, '|');
	foreach(cell, clauses)
	{
		const SortGroupClause *clause = lfirst(cell);

		appendStringInfo(out, " %u%s%d", clause->tleSortGroupRef,
						 OidIsValid(clause->sortop) ? get_opname(clause->sortop) : "",
						 clause->nulls_first);
	}
}

static void
describe_targets(StringInfo out, const List *targets)
{
	ListCell *cell;

	foreach(cell, targets)
	{
		TargetEntry *target = lfirst(cell);

		appendStringInfo(out, " %u.%d", target->ressortgroupref, target->resjunk);
		describe_expressions(out, target->expr);
	}
}

static bool
describe_field_names(Node *node, void *out)
{
	ListCell *cell;

	if (node && IsA(node, RowExpr))
		foreach(cell, ((RowExpr *) node)->colnames)
			appendStringInfo(out, " %s", quote_identifier(strVal(lfirst(cell))));
	foreach(cell,
			node && (IsA(node, RowExpr) || IsA(node, Var)) ? type_components(exprType(node)) : NIL)
	{
		TupleDesc desc = get_typtype(lfirst_oid(cell)) == TYPTYPE_COMPOSITE
							 ? lookup_rowtype_tupdesc_copy(lfirst_oid(cell), -1)
							 : NULL;

		for (int i = 0; desc && i < desc->natts; i++)
			appendStringInfo(out, " %s",
							 quote_identifier(NameStr(TupleDescAttr(desc, i)->attname)));
	}
	return expression_tree_walker(node, describe_field_names, out);
}

static bool
is_about_json(Oid function, void *unused)
{
	return strstr(get_func_name(function), "json") != NULL;
}

/* Returns false unless the node is one that the server cannot print by itself. */
static bool
describe_call(StringInfo out, Node *node)
{
	const Aggref *aggregate = (Aggref *) node;
	const WindowFunc *window = (WindowFunc *) node;
	const SubLink *sublink = (SubLink *) node;

	switch (nodeTag(node))
	{
		case T_Aggref:
			appendStringInfo(out, " %s", format_procedure(aggregate->aggfnoid));
			describe_targets(out, aggregate->args);
			describe_expressions(out, aggregate->aggdirectargs);
			describe_expressions(out, aggregate->aggfilter);
			describe_clauses(out, aggregate->aggorder);
			describe_clauses(out, aggregate->aggdistinct);
			return true;
		case T_WindowFunc:
			appendStringInfo(out, " %s %u", format_procedure(window->winfnoid), window->winref);
			describe_expressions(out, window->args);
			describe_expressions(out, window->aggfilter);
			return true;
		case T_FieldSelect:
			appendStringInfo(out, " .%d", ((FieldSelect *) node)->fieldnum);
			describe_expressions(out, ((FieldSelect *) node)->arg);
			return true;
#if PG_VERSION_NUM >= 160000
		case T_JsonConstructorExpr:
			appendStringInfo(out, " json %d %d %d", ((JsonConstructorExpr *) node)->type,
							 ((JsonConstructorExpr *) node)->absent_on_null,
							 ((JsonConstructorExpr *) node)->unique);
			(void) describe_field_names(node, out);
			describe_expressions(out, ((JsonConstructorExpr *) node)->args);
			describe_expressions(out, ((JsonConstructorExpr *) node)->func);
			return true;
#endif
		case T_GroupingFunc:
			describe_expressions(out, ((GroupingFunc *) node)->args);
			return true;
		case T_SubLink:
			appendStringInfo(out, " %d", sublink->subLinkType);
			describe_expressions(out, sublink->testexpr);
			describe_query(out, (Query *) sublink->subselect);
			return true;
		default:
			return false;
	}
}

/*
 * Describes the types and functions used, and turns columns and calls into
 * parameters, which have no names.
 */
static Node *
describe_parts(Node *node, void *out)
{
	const Var *var = (Var *) node;
	Param *parameter;

	if (node == NULL)
		return NULL;
	(void) check_functions_in_node(node, describe_function, out);

	/* These show the names of a row's fields. */
	if (IsA(node, RowExpr) || check_functions_in_node(node, is_about_json, NULL))
		(void) describe_field_names(node, out);
	if (IsA(node, Var))
		appendStringInfo(out, " %u.%d", var->varlevelsup, var->varno);
	else if (IsA(node, Param))
		appendStringInfo(out, " $%d", ((Param *) node)->paramid);
	else if (!describe_call(out, node))
		return expression_tree_mutator(node, describe_parts, out);
	describe_type(out, exprType(node));
	parameter = makeNode(Param);
	parameter->paramkind = PARAM_EXTERN;
	parameter->paramid = IsA(node, Var) ? var->varattno : 0;
	parameter->paramtype = exprType(node);
	parameter->paramtypmod = exprTypmod(node);
	parameter->paramcollid = exprCollation(node);
	return (Node *) parameter;
}

static void
describe_expressions(StringInfo out, void *expressions)
{
	Node *nameless = describe_parts(expressions, out);

	appendStringInfo(out, " (%s)", nameless ? deparse_expression(nameless, NIL, false, true) : "");
}

/* For a join tree or a tree of set operations. */
static void
describe_structure(StringInfo out, Node *node)
{
	const JoinExpr *join = (JoinExpr *) node;
	const SetOperationStmt *operation = (SetOperationStmt *) node;
	ListCell *cell;

	if (IsA(node, RangeTblRef))
		appendStringInfo(out, " %d", ((RangeTblRef *) node)->rtindex);
	else if (IsA(node, FromExpr))
	{
		foreach(cell, ((FromExpr *) node)->fromlist)
			describe_structure(out, lfirst(cell));
		describe_expressions(out, ((FromExpr *) node)->quals);
	}
	else if (IsA(node, JoinExpr))
	{
		appendStringInfo(out, " join %d", join->jointype);
		describe_structure(out,
						   (Node *) makeFromExpr(list_make2(join->larg, join->rarg), join->quals));
	}
	else
	{
		appendStringInfo(out, " set %d %d", operation->op, operation->all);
		describe_structure(out, operation->larg);
		describe_structure(out, operation->rarg);
	}
}

static void
describe_entry(StringInfo out, const RangeTblEntry *entry)
{
	ListCell *cell;

	appendStringInfo(out, " %s", entry->enrname ? entry->enrname : "");
	if (entry->subquery)
		describe_query(out, entry->subquery);
	foreach(cell, entry->functions)
		describe_expressions(out, lfirst_node(RangeTblFunction, cell)->funcexpr);
	describe_expressions(out, entry->values_lists);
	describe_expressions(out, entry->tablefunc);
}

static void
describe_query(StringInfo out, const Query *query)
{
	ListCell *cell;

	appendStringInfo(out, " [%d", query->hasAggs);
	foreach(cell, query->rtable)
		if (lfirst_node(RangeTblEntry, cell)->rtekind != RTE_RESULT)
			describe_entry(out, lfirst(cell));
	describe_structure(out, query->setOperations ? query->setOperations : (Node *) query->jointree);
	describe_targets(out, query->targetList);
	describe_expressions(out, query->havingQual);
	describe_clauses(out, query->groupClause);
	describe_clauses(out, query->distinctClause);
	describe_clauses(out, query->sortClause);
	appendStringInfoString(
		out, nodeToString(expand_grouping_sets(query->groupingSets, query->groupDistinct, -1)));
	foreach(cell, query->windowClause)
	{
		const WindowClause *window = lfirst(cell);

		appendStringInfo(out, " %u %d", window->winref, window->frameOptions);
		describe_clauses(out, window->partitionClause);
		describe_clauses(out, window->orderClause);
		describe_expressions(out, window->startOffset);
		describe_expressions(out, window->endOffset);
	}
	appendStringInfoChar(out, ']');
}

char *
analysis_signature(const Analysis *analysis)
{
	int level = NewGUCNestLevel();
	StringInfoData out;
	ListCell *cell;

	settings_pin_search_path();
	settings_pin_text_formats();
	setting_pin("standard_conforming_strings", "on");
	initStringInfo(&out);
	foreach(cell, analysis->needs)
		appendStringInfo(&out, "%d;", ((LogNeed *) lfirst(cell))->log.id);
	for (int i = 0; i < analysis->key.count; i++)
		appendStringInfo(&out, ",%d", analysis->key.columns[i]);
	if (analysis->shape)
	{
		describe_expressions(&out, analysis->shape->conditions);
		describe_expressions(&out, analysis->shape->outputs);
	}
	foreach(cell, analysis->shape ? NIL : analysis->tree->ops)
	{
		const Op *op = lfirst(cell);

		describe_query(&out, op->query);
		if (op->totals)
			describe_targets(&out, op->totals->query->targetList);
	}
	AtEOXact_GUC(false, level);
	return psprintf("%016llx", (unsigned long long) hash_bytes_extended((unsigned char *) out.data,
																		out.len, 0));
}
