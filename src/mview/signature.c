/*
 * signature.c
 *		A digest of everything that decides what a shape makes of a row.
 *
 * A position is only good for the signature that it was issued under.  Renaming
 * a table or a column does not change it, nor does pg_upgrade.
 */
#include "postgres.h"

#include "access/transam.h"
#include "common/hashfn.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

#include "base/identity.h"
#include "change/codec.h"
#include "mview/shape.h"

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

static bool
describe_function(Oid function, void *out)
{
	if (function >= FirstNormalObjectId)
		appendStringInfoString(out, TextDatumGetCString(DirectFunctionCall1(
										pg_get_functiondef, ObjectIdGetDatum(function))));
	return false;
}

/* Describes the types and functions used, and turns columns into parameters, which have no names.
 */
static Node *
describe_parts(Node *node, void *out)
{
	Param *parameter;

	if (node == NULL)
		return NULL;
	(void) check_functions_in_node(node, describe_function, out);
	if (!IsA(node, Var))
		return expression_tree_mutator(node, describe_parts, out);
	describe_type(out, exprType(node));
	parameter = makeNode(Param);
	parameter->paramkind = PARAM_EXTERN;
	parameter->paramid = ((Var *) node)->varattno;
	parameter->paramtype = exprType(node);
	parameter->paramtypmod = exprTypmod(node);
	parameter->paramcollid = exprCollation(node);
	return (Node *) parameter;
}

static void
describe_expressions(StringInfo out, List *expressions)
{
	Node *nameless = describe_parts((Node *) expressions, out);

	appendStringInfo(out, " (%s)", nameless ? deparse_expression(nameless, NIL, false, true) : "");
}

char *
shape_signature(const Shape *shape, int32 log)
{
	int level = NewGUCNestLevel();
	StringInfoData out;

	settings_pin_search_path();
	setting_pin("quote_all_identifiers", "off");
	initStringInfo(&out);
	appendStringInfo(&out, "%d", log);
	for (int i = 0; i < shape->key.count; i++)
		appendStringInfo(&out, ",%d", shape->key.columns[i]);
	describe_expressions(&out, shape->conditions);
	describe_expressions(&out, shape->outputs);
	AtEOXact_GUC(false, level);
	return psprintf("%016llx", (unsigned long long) hash_bytes_extended((unsigned char *) out.data,
																		out.len, 0));
}
