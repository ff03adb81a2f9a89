/*
 * arithmetic.c
 *		Which parts an aggregate needs, how they add up, and what it makes of them.
 *
 * The results are the server's own to the last digit.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/syscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "delta/build.h"
#include "delta/totals.h"

#define NO_PART (-1)

/* With this many more digits, rounding a root twice gives what rounding it once would. */
#define GUARD_DIGITS 40

typedef struct Part
{
	Oid type;
	Oid collation;
	FmgrInfo beats; /* for an extreme: whether the first value is beyond the second */
} Part;

/* In the order of their names. */
typedef enum Formula
{
	FORMULA_SUM,
	FORMULA_AVG,
	FORMULA_VAR_POP,
	FORMULA_STDDEV_POP,
	FORMULA_VAR_SAMP,
	FORMULA_STDDEV_SAMP,
	FORMULA_VARIANCE,
	FORMULA_STDDEV,
	FORMULA_PART /* a count or an extreme, as it is */
} Formula;

static const char *const formula_names[] = {
	"sum", "avg", "var_pop", "stddev_pop", "var_samp", "stddev_samp", "variance", "stddev", NULL};

/* Its fields are column numbers of a group. */
typedef struct Finisher
{
	Formula formula;
	int value; /* or the sum */
	int count;
	int squares;
	int scales;
} Finisher;

static int
add_part(Totals *totals, Aggref *call, Oid beats)
{
	TargetEntry *same = tlist_member((Expr *) call, totals->query->targetList);
	Part *part;

	if (same)
		return same->resno - 1;
	part = palloc0(sizeof(Part));
	part->type = call->aggtype;
	part->collation = call->inputcollid;
	if (OidIsValid(beats))
		fmgr_info(get_opcode(beats), &part->beats);
	totals->has_extremes |= OidIsValid(beats);
	totals->parts = lappend(totals->parts, part);
	return query_add_output(totals->query, call)->resno - 1;
}

static int
add_sum(Totals *totals, Node *value, Expr *filter)
{
	Oid type = exprType(value);
	Oid function = type == INT2OID	 ? F_SUM_INT2
				   : type == INT4OID ? F_SUM_INT4
				   : type == INT8OID ? F_SUM_INT8
									 : F_SUM_NUMERIC;

	return add_part(totals, make_aggregate(function, get_func_rettype(function), value, filter),
					InvalidOid);
}

static Node *
square_of(Node *value)
{
	Node *number = coerce_to_common_type(NULL, value, NUMERICOID, "a square");

	return (Node *) makeFuncExpr(F_NUMERIC_MUL, NUMERICOID, list_make2(number, number), InvalidOid,
								 InvalidOid, COERCE_EXPLICIT_CALL);
}

static Oid
extreme_operator(Oid aggregate)
{
	HeapTuple tuple = SearchSysCacheCopy1(AGGFNOID, ObjectIdGetDatum(aggregate));

	return tuple ? ((Form_pg_aggregate) GETSTRUCT(tuple))->aggsortop : InvalidOid;
}

/* Returns false for an aggregate that has to be recomputed. */
static bool
plan_finisher(Totals *totals, Aggref *call, Finisher *finisher)
{
	Oid beats = extreme_operator(call->aggfnoid);
	int formula = find_keyword(get_func_name(call->aggfnoid), formula_names);
	Node *value = call->args ? (Node *) linitial_node(TargetEntry, call->args)->expr : NULL;
	Oid type = exprType(value);

	*finisher = (Finisher){FORMULA_PART, NO_PART, NO_PART, NO_PART, NO_PART};
	if (call->aggfnoid >= FirstGenbkiObjectId || call->aggdistinct)
		return false;
	if (call->aggfnoid == F_COUNT_ || call->aggfnoid == F_COUNT_ANY || OidIsValid(beats))
	{
		finisher->value = add_part(totals, call, beats);
		return true;
	}
	if (formula < 0 ||
		(type != INT2OID && type != INT4OID && type != INT8OID && type != NUMERICOID))
		return false;
	finisher->formula = formula;
	finisher->value = add_sum(totals, value, call->aggfilter);
	finisher->count =
		add_part(totals, make_aggregate(F_COUNT_ANY, INT8OID, value, call->aggfilter), InvalidOid);
	if (formula > FORMULA_AVG)
		finisher->squares = add_sum(totals, square_of(value), call->aggfilter);
	if (type == NUMERICOID && exprTypmod(value) < 0)
		finisher->scales = add_part(
			totals,
			make_aggregate(catalog_function("scale_counts"), INT8ARRAYOID, value, call->aggfilter),
			InvalidOid);
	return true;
}

static bool
has_one_form(const Node *column)
{
	TypeCacheEntry *type = lookup_type_cache(exprType(column), TYPECACHE_BTREE_OPFAMILY);
	Oid test = get_opfamily_proc(type->btree_opf, type->btree_opintype, type->btree_opintype,
								 BTEQUALIMAGE_PROC);

	if (type->btree_opintype == NUMERICOID || type->btree_opintype == BPCHAROID)
		return exprTypmod(column) >= 0 && (!OidIsValid(exprCollation(column)) ||
										   get_collation_isdeterministic(exprCollation(column)));
	return OidIsValid(test) &&
		   DatumGetBool(OidFunctionCall1Coll(test, exprCollation(column),
											 ObjectIdGetDatum(type->btree_opintype)));
}

/*
 * Equal values can look different, as 1.0 and 1.00 do, and a group must show the form of
 * one of its rows.  The sum of a hash of their text tells whether they all have its own.
 */
static void
add_form_parts(Totals *totals)
{
	totals->forms = palloc(totals->ngroups * sizeof(int));
	for (int i = 0; i < totals->ngroups; i++)
	{
		CoerceViaIO *as_text = makeNode(CoerceViaIO);

		as_text->arg = list_nth_node(TargetEntry, totals->query->targetList, i)->expr;
		as_text->resulttype = TEXTOID;
		as_text->resultcollid = C_COLLATION_OID;
		totals->forms[i] =
			has_one_form((Node *) as_text->arg)
				? NO_PART
				: add_sum(totals,
						  (Node *) makeFuncExpr(F_HASHTEXT, INT4OID, list_make1(as_text),
												InvalidOid, C_COLLATION_OID, COERCE_EXPLICIT_CALL),
						  NULL);
	}
}

static bool
all_rows_have_its_form(const Totals *totals, const GroupParts *group, int column)
{
	Oid output;
	bool varlena;
	Datum hash;

	if (totals->forms[column] == NO_PART || group->nulls[column])
		return true;
	getTypeOutputInfo(totals->codecs[column].type, &output, &varlena);
	hash = DirectFunctionCall1Coll(
		hashtext, C_COLLATION_OID,
		CStringGetTextDatum(OidOutputFunctionCall(output, group->values[column])));
	return DatumGetInt64(group->values[totals->forms[column]]) ==
		   group_rows(totals, group) * DatumGetInt32(hash);
}

/* Groups are sorted to be merged, hashed to be found, and encoded to be kept. */
static bool
prepare_columns(Totals *totals)
{
	totals->width = list_length(totals->query->targetList);
	totals->desc = weighted_desc(query_outputs(totals->query), true);
	totals->group_types = palloc(totals->ngroups * sizeof(TypeCacheEntry *));
	for (int i = 0; i < totals->width; i++)
	{
		Oid type = TupleDescAttr(totals->desc, i)->atttypid;
		ListCell *cell;

		foreach(cell, type_components(type))
			if (get_typtype(lfirst_oid(cell)) == TYPTYPE_PSEUDO)
				return false;
		if (i >= totals->ngroups)
			continue;
		totals->group_types[i] = lookup_type_cache(type, TYPECACHE_LT_OPR | TYPECACHE_EQ_OPR_FINFO |
															 TYPECACHE_HASH_EXTENDED_PROC_FINFO);
		if (!OidIsValid(totals->group_types[i]->lt_opr) ||
			!OidIsValid(totals->group_types[i]->hash_extended_proc))
			return false;
	}
	totals->codecs = codecs_create(totals->desc, totals->width, GetDatabaseEncoding());
	return totals->width < MaxHeapAttributeNumber;
}

/* NULL unless all its aggregates can move by arithmetic. */
Totals *
totals_of_op(const Op *op)
{
	Totals *totals;
	ListCell *cell;

	if (op->kind != OP_GROUPED || !op->has_unique ||
		!(op->query->hasAggs || op->query->groupClause))
		return NULL;
	totals = palloc0(sizeof(Totals));
	totals->ngroups = list_length(op->query->groupClause);
	totals->query = copyObject(op->query);
	totals->query->targetList = list_truncate(totals->query->targetList, totals->ngroups);
	totals->query->hasAggs = true;
	(void) add_part(totals, make_aggregate(F_COUNT_, INT8OID, NULL, NULL), InvalidOid);
	for_each_from(cell, op->query->targetList, totals->ngroups)
	{
		totals->finishers = lappend(totals->finishers, palloc(sizeof(Finisher)));
		if (!plan_finisher(totals, castNode(Aggref, lfirst_node(TargetEntry, cell)->expr),
						   llast(totals->finishers)))
			return NULL;
	}
	add_form_parts(totals);
	return prepare_columns(totals) ? totals : NULL;
}

static Datum
copy_column(const Totals *totals, int column, Datum value)
{
	return datumCopy(value, totals->codecs[column].typbyval, totals->codecs[column].typlen);
}

/* A group of no rows, with a copy of these columns if any are given. */
GroupParts
group_create(const Totals *totals, const Datum *values, const bool *nulls)
{
	GroupParts group = {palloc0(totals->width * sizeof(Datum)),
						palloc(totals->width * sizeof(bool)),
						palloc(totals->width * sizeof(NullableDatum))};

	for (int i = 0; i < totals->width; i++)
	{
		bool given = values && i < totals->ngroups && !nulls[i];

		group.nulls[i] = !given;
		group.values[i] = given ? copy_column(totals, i, values[i]) : (Datum) 0;
		group.lost_extremes[i].isnull = true;
	}
	return group;
}

int64
group_rows(const Totals *totals, const GroupParts *group)
{
	return DatumGetInt64(group->values[totals->ngroups]);
}

static bool
is_finite(Datum number)
{
	return !numeric_is_nan(DatumGetNumeric(number)) && !numeric_is_inf(DatumGetNumeric(number));
}

static Datum
numeric_of(int64 number)
{
	return NumericGetDatum(int64_to_numeric(number));
}

static bool
beats(Part *part, Datum value, Datum other)
{
	return DatumGetBool(FunctionCall2Coll(&part->beats, part->collation, value, other));
}

static Datum
add_weighted(const Part *part, Datum sum, bool is_first, Datum value, int64 weight)
{
	if (part->type == INT8ARRAYOID)
		return PointerGetDatum(
			scales_add(is_first ? construct_empty_array(INT8OID) : DatumGetArrayTypeP(sum),
					   DatumGetArrayTypeP(value), weight));
	if (part->type == INT8OID)
		return DirectFunctionCall2(int8pl, is_first ? Int64GetDatum(0) : sum,
								   DirectFunctionCall2(int8mul, value, Int64GetDatum(weight)));
	value = DirectFunctionCall2(numeric_mul, value, numeric_of(weight));
	return is_first ? value : DirectFunctionCall2(numeric_add, sum, value);
}

/* Takes in "weight" times the rows that have these parts. */
void
group_add(const Totals *totals, GroupParts *group, const Datum *values, const bool *nulls,
		  int64 weight)
{
	group->lost_rows |= weight < 0;
	for (int i = totals->ngroups; i < totals->width; i++)
	{
		Part *part = list_nth(totals->parts, i - totals->ngroups);
		Datum *own = weight > 0 ? &group->values[i] : &group->lost_extremes[i].value;
		bool *own_is_null = weight > 0 ? &group->nulls[i] : &group->lost_extremes[i].isnull;

		if (nulls[i])
			continue;
		if (!OidIsValid(part->beats.fn_oid))
		{
			group->lost_infinity |= weight < 0 && part->type == NUMERICOID && !is_finite(values[i]);
			group->values[i] =
				add_weighted(part, group->values[i], group->nulls[i], values[i], weight);
			group->nulls[i] = false;
		}
		else if (*own_is_null || beats(part, values[i], *own))
		{
			*own = copy_column(totals, i, values[i]);
			*own_is_null = false;
		}
	}
}

/* False if it has lost a value that arithmetic cannot take back. */
bool
group_is_known(const Totals *totals, const GroupParts *group)
{
	for (int i = totals->ngroups; i < totals->width; i++)
		if (!group->lost_extremes[i].isnull &&
			(group->nulls[i] || !beats(list_nth(totals->parts, i - totals->ngroups),
									   group->values[i], group->lost_extremes[i].value)))
			return false;
	for (int i = 0; group->lost_rows && i < totals->ngroups; i++)
		if (!all_rows_have_its_form(totals, group, i))
			return false;
	return !group->lost_infinity;
}

static Datum
with_scale(Datum number, int scale)
{
	return DirectFunctionCall2(numeric_round, number, Int32GetDatum(scale));
}

static Datum
root_of(Datum variance)
{
	int scale = DatumGetInt32(DirectFunctionCall1(numeric_scale, variance));

	return with_scale(DirectFunctionCall1(numeric_sqrt, with_scale(variance, scale + GUARD_DIGITS)),
					  scale);
}

static Datum
finish_spread(Formula formula, int64 count, Datum sum, Datum squares)
{
	bool of_population = formula <= FORMULA_STDDEV_POP;
	bool is_deviation = (formula - FORMULA_VAR_POP) % 2 == 1;
	Datum spread = DirectFunctionCall2(numeric_sub,
									   DirectFunctionCall2(numeric_mul, numeric_of(count), squares),
									   DirectFunctionCall2(numeric_mul, sum, sum));

	if (!is_finite(spread))
		return spread;
	if (DatumGetBool(DirectFunctionCall2(numeric_le, spread, numeric_of(0))))
		return numeric_of(0);
	spread =
		DirectFunctionCall2(numeric_div, spread,
							DirectFunctionCall2(numeric_mul, numeric_of(count),
												numeric_of(of_population ? count : count - 1)));
	return is_deviation ? root_of(spread) : spread;
}

static Datum
finish(const Totals *totals, const Finisher *finisher, const GroupParts *group, bool *isnull)
{
	const Part *part = list_nth(totals->parts, finisher->value - totals->ngroups);
	Datum value = group->values[finisher->value];
	int scale = -1;
	int64 count;

	/* A count that was never added to is null with the value 0. */
	*isnull = group->nulls[finisher->value] && OidIsValid(part->beats.fn_oid);
	if (finisher->formula == FORMULA_PART)
		return value;
	count = DatumGetInt64(group->values[finisher->count]);
	*isnull = count < (finisher->formula >= FORMULA_VAR_SAMP ? 2 : 1);
	if (*isnull)
		return (Datum) 0;
	if (finisher->scales != NO_PART)
	{
		scale = scales_greatest(DatumGetArrayTypeP(group->values[finisher->scales]));
		value = with_scale(value, scale);
	}
	if (finisher->formula == FORMULA_SUM)
		return value;
	if (part->type == INT8OID)
		value = numeric_of(DatumGetInt64(value));
	if (finisher->formula == FORMULA_AVG)
		return DirectFunctionCall2(numeric_div, value, numeric_of(count));
	return finish_spread(finisher->formula, count, value,
						 scale < 0 ? group->values[finisher->squares]
								   : with_scale(group->values[finisher->squares], 2 * scale));
}

/* Gives the operator's row for the group. */
void
group_finish(const Totals *totals, const GroupParts *group, Datum *values, bool *nulls)
{
	memcpy(values, group->values, totals->ngroups * sizeof(Datum));
	memcpy(nulls, group->nulls, totals->ngroups * sizeof(bool));
	for (int i = 0; i < list_length(totals->finishers); i++)
		values[totals->ngroups + i] =
			finish(totals, list_nth(totals->finishers, i), group, &nulls[totals->ngroups + i]);
}
