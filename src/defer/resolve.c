/*
 * resolve.c
 *		The methods that resolve update and delete conflicts.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/site.h"
#include "defer/conflict.h"

typedef enum Verdict
{
	VERDICT_NONE,
	VERDICT_TIE,
	VERDICT_NEW,
	VERDICT_CURRENT,
	VERDICT_MADE /* the method has set the outcome */
} Verdict;

Field *
copy_image(const Replica *replica, const Field *image)
{
	Size size = replica->layout->width * sizeof(Field);

	return image ? memcpy(palloc(size), image, size) : NULL;
}

/* In those of the columns that both know. */
bool
images_agree(const Field *a, const Field *b, const Bitmapset *columns)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		if (a[i].length != FIELD_ABSENT && b[i].length != FIELD_ABSENT && !fields_equal(a[i], b[i]))
			return false;
	return true;
}

static Datum
number_in(Codec *codec, const Arithmetic *arithmetic, Field field)
{
	if (field.length >= 0)
		return codec_decode(codec, field, &(bool){0});
	return DirectFunctionCall1(arithmetic->from_numeric, NumericGetDatum(int64_to_numeric(0)));
}

static Field
combine(const Conflict *conflict, int column, bool additive)
{
	Codec *codec = &conflict->replica->codecs[column];
	const Arithmetic *arithmetic = arithmetic_of(codec->type);
	Datum current = number_in(codec, arithmetic, conflict->current[column]);
	Datum new = number_in(codec, arithmetic, conflict->new_row[column]);
	Datum result;

	if (additive)
		result = DirectFunctionCall2(
			arithmetic->plus, current,
			DirectFunctionCall2(arithmetic->minus, new,
								number_in(codec, arithmetic, conflict->old_row[column])));
	else
		result = DirectFunctionCall1(
			arithmetic->from_numeric,
			DirectFunctionCall2(
				numeric_div,
				DirectFunctionCall2(numeric_add,
									DirectFunctionCall1(arithmetic->to_numeric, current),
									DirectFunctionCall1(arithmetic->to_numeric, new)),
				NumericGetDatum(int64_to_numeric(2))));

	/* As the column will store it. */
	if (codec->typmod >= 0)
		result = DirectFunctionCall2(numeric, result, Int32GetDatum(codec->typmod));
	return replica_encode(conflict->replica, column, result, false);
}

static Verdict
combine_numbers(Conflict *conflict, const Bitmapset *columns, bool additive)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		if (!fields_equal(conflict->old_row[i], conflict->new_row[i]) &&
			(arithmetic_of(conflict->replica->codecs[i].type) == NULL ||
			 (!additive && (conflict->current[i].length < 0 || conflict->new_row[i].length < 0))))
			return VERDICT_NONE;
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		if (!fields_equal(conflict->old_row[i], conflict->new_row[i]))
			conflict->kept[i] = combine(conflict, i, additive);
	return VERDICT_MADE;
}

static Verdict
verdict_of(int new_against_current)
{
	return new_against_current == 0	 ? VERDICT_TIE
		   : new_against_current > 0 ? VERDICT_NEW
									 : VERDICT_CURRENT;
}

static Verdict
compare_values(const Conflict *conflict, int column, bool greater_wins)
{
	const Replica *replica = conflict->replica;
	Codec *codec = &replica->codecs[column];
	FmgrInfo *compare = &lookup_type_cache(codec->type, TYPECACHE_CMP_PROC_FINFO)->cmp_proc_finfo;
	Oid collation;
	int order;

	if (conflict->new_row[column].length < 0 || conflict->current[column].length < 0 ||
		!OidIsValid(compare->fn_oid))
		return VERDICT_NONE;
	get_atttypetypmodcoll(replica->member.relid, (AttrNumber) replica->layout->columns[column].id,
						  &(Oid){0}, &(int32){0}, &collation);
	order = DatumGetInt32(FunctionCall2Coll(
		compare, collation, codec_decode(codec, conflict->new_row[column], &(bool){0}),
		codec_decode(codec, conflict->current[column], &(bool){0})));
	return verdict_of(greater_wins ? order : (order < 0) - (order > 0));
}

static const char *
value_text(const Replica *replica, int column, Field field)
{
	Codec *codec = &replica->codecs[column];
	Oid output;
	char *string;

	if (field.length < 0)
		return NULL;
	if (codec->type == BOOLOID)
		return DatumGetBool(codec_decode(codec, field, &(bool){0})) ? "true" : "false";
	getTypeOutputInfo(codec->type, &output, &(bool){0});
	settings_pin_text_formats();
	string = OidOutputFunctionCall(output, codec_decode(codec, field, &(bool){0}));
	if (codec->type == BPCHAROID)
		string[bpchartruelen(string, (int) strlen(string))] = '\0';
	return string;
}

static JsonbValue *
rank_of(const Rule *rule, const char *value)
{
	JsonbValue *rank = value ? getKeyJsonValueFromContainer(&rule->priorities->root, value,
															(int) strlen(value), NULL)
							 : NULL;

	return rank && rank->type == jbvNumeric ? rank : NULL;
}

static Verdict
compare_ranks(const Conflict *conflict, const Rule *rule)
{
	const Replica *replica = conflict->replica;
	int column = rule->by_column;
	JsonbValue *new =
		rank_of(rule, column < 0 ? replica->origin
								 : value_text(replica, column, conflict->new_row[column]));
	JsonbValue *current = rank_of(
		rule, column < 0 ? site_name() : value_text(replica, column, conflict->current[column]));

	if (new == NULL || current == NULL)
		return VERDICT_NONE;
	return verdict_of(DatumGetInt32(DirectFunctionCall2(
		numeric_cmp, NumericGetDatum(new->val.numeric), NumericGetDatum(current->val.numeric))));
}

/* An order of the values that is the same at every site. */
static Verdict
break_tie(const Conflict *conflict, const Bitmapset *columns)
{
	const Layout *layout = conflict->replica->layout;
	Field new;
	Field current;
	int first = -1;
	int order;

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		if (!fields_equal(conflict->new_row[i], conflict->current[i]) &&
			(first < 0 || strcmp(layout->columns[i].name, layout->columns[first].name) < 0))
			first = i;
	if (first < 0)
		return VERDICT_CURRENT;
	new = conflict->new_row[first];
	current = conflict->current[first];
	order = new.length > 0 && current.length > 0
				? memcmp(new.data, current.data, Min(new.length, current.length))
				: 0;
	return verdict_of(order != 0 ? order : new.length - current.length);
}

/* What an image does not know is taken from the current row. */
static NullableDatum
row_value(const Conflict *conflict, TupleDesc desc, const Field *image)
{
	const Replica *replica = conflict->replica;
	Datum *values = palloc0(desc->natts * sizeof(Datum));
	bool *nulls = memset(palloc(desc->natts), true, desc->natts);

	if (image == NULL)
		return (NullableDatum){.isnull = true};
	for (int i = 0; i < replica->layout->width; i++)
	{
		Field field =
			image[i].length == FIELD_ABSENT && conflict->current ? conflict->current[i] : image[i];
		int index = replica->layout->columns[i].id - 1;

		if (field.length != FIELD_ABSENT)
			values[index] = codec_decode(&replica->codecs[i], field, &nulls[index]);
	}
	return (NullableDatum){HeapTupleGetDatum(heap_form_tuple(desc, values, nulls))};
}

static Field *
image_of_value(const Replica *replica, Datum row)
{
	Field *image = make_image(replica->layout->width);

	for (int i = 0; i < replica->layout->width; i++)
	{
		bool isnull;
		Datum value = GetAttributeByNum(DatumGetHeapTupleHeader(row),
										(AttrNumber) replica->layout->columns[i].id, &isnull);

		image[i] = replica_encode(replica, i, value, isnull);
	}
	return image;
}

/* Returns whether the function has resolved it, and then sets "kept" to the row that it gave. */
bool
resolve_by_function(Conflict *conflict, Rule *rule)
{
	const Replica *replica = conflict->replica;
	SavedIdentity saved = identity_assume(replica->owner);
	TupleDesc desc = lookup_rowtype_tupdesc_copy(get_rel_type_id(replica->member.relid), -1);
	LOCAL_FCINFO(call, 3);
	NullableDatum resolved = {.isnull = true};
	NullableDatum keep;
	Datum result = (Datum) 0;

	settings_pin_saved(rule->search_path, rule->time_zone);
	if (!OidIsValid(rule->resolver.fn_oid))
		fmgr_info_cxt(resolver_lookup(rule->function, replica->member.relid), &rule->resolver,
					  GetMemoryChunkContext(rule));
	InitFunctionCallInfoData(*call, &rule->resolver, 3, InvalidOid, NULL, NULL);
	call->args[0] = row_value(conflict, desc, conflict->old_row);
	call->args[1] = row_value(conflict, desc, conflict->new_row);
	call->args[2] = row_value(conflict, desc, conflict->current);
	call->isnull = rule->resolver.fn_strict &&
				   (call->args[0].isnull || call->args[1].isnull || call->args[2].isnull);
	if (!call->isnull)
		result = FunctionCallInvoke(call);
	if (!call->isnull)
		resolved.value = GetAttributeByNum(DatumGetHeapTupleHeader(result), 1, &resolved.isnull);
	if (!resolved.isnull && DatumGetBool(resolved.value))
	{
		keep.value = GetAttributeByNum(DatumGetHeapTupleHeader(result), 2, &keep.isnull);
		conflict->kept = keep.isnull ? NULL : image_of_value(replica, keep.value);
		conflict->method = RESOLVE_FUNCTION;
	}
	identity_restore(saved);
	return !resolved.isnull && DatumGetBool(resolved.value);
}

/* Those of them that "from" knows. */
void
take_columns(Field *to, const Field *from, const Bitmapset *columns)
{
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		if (from[i].length != FIELD_ABSENT)
			to[i] = from[i];
}

static Verdict
ask_function(Conflict *conflict, const ColumnGroup *group, Rule *rule)
{
	Field *merged = conflict->kept;

	if (!resolve_by_function(conflict, rule))
		return VERDICT_NONE;
	if (conflict->kept)
	{
		take_columns(merged, conflict->kept, group->columns);
		conflict->kept = merged;
	}
	return VERDICT_MADE;
}

static Verdict
ask_rule(Conflict *conflict, const ColumnGroup *group, Rule *rule)
{
	SavedIdentity saved;
	Verdict verdict;

	if (rule->method == RESOLVE_ADDITIVE || rule->method == RESOLVE_AVERAGE)
		return combine_numbers(conflict, group->columns, rule->method == RESOLVE_ADDITIVE);
	if (rule->method == RESOLVE_OVERWRITE || rule->method == RESOLVE_DISCARD)
		return rule->method == RESOLVE_OVERWRITE ? VERDICT_NEW : VERDICT_CURRENT;
	if (rule->method == RESOLVE_FUNCTION)
		return ask_function(conflict, group, rule);
	saved = replica_assume_owner(conflict->replica);
	if (rule->priorities)
		verdict = compare_ranks(conflict, rule);
	else
		verdict = compare_values(conflict, rule->by_column,
								 rule->method == RESOLVE_MAXIMUM ||
									 rule->method == RESOLVE_LATEST_TIMESTAMP);
	identity_restore(saved);
	return verdict;
}

/* Returns whether it could.  It sets the group's columns in "kept", or makes that NULL. */
bool
resolve_update(Conflict *conflict, const ColumnGroup *group)
{
	Verdict verdict = VERDICT_NONE;
	ListCell *cell;

	foreach(cell, group->rules)
	{
		Verdict own = ask_rule(conflict, group, lfirst(cell));

		if (own > verdict)
			conflict->method = ((Rule *) lfirst(cell))->method;
		verdict = Max(verdict, own);
		if (verdict > VERDICT_TIE)
			break;
	}
	if (verdict == VERDICT_TIE)
		verdict = break_tie(conflict, group->columns);
	if (verdict == VERDICT_NEW)
		take_columns(conflict->kept, conflict->new_row, group->columns);
	return verdict != VERDICT_NONE;
}

bool
resolve_deletion(Conflict *conflict)
{
	const Replica *replica = conflict->replica;
	ListCell *cell;

	foreach(cell, replica->rules.deletion)
	{
		if (!resolve_by_function(conflict, lfirst(cell)))
			continue;
		if (conflict->kept)
			take_columns(conflict->kept, conflict->old_row, key_columns(&replica->key));
		return true;
	}
	return false;
}
