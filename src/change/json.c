/*
 * json.c
 *		Encoded rows as jsonb, for people to read.
 *
 * A value that this database cannot read, which may be why its transaction was parked, is
 * shown as its bytes.  So is one that several roles' code would have to read.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"

#include "base/identity.h"
#include "base/subtransaction.h"
#include "change/codec.h"
#include "change/json.h"

typedef struct JsonColumn
{
	const char *name;
	bool readable;
	bool may_fail;
	List *authors; /* of its type; no more than one */
	Codec codec;
	FmgrInfo to_jsonb;

	/* The conversion at hand. */
	Field field;
	Datum result;
} JsonColumn;

struct JsonForm
{
	int width;
	JsonColumn columns[FLEXIBLE_ARRAY_MEMBER];
};

JsonForm *
json_form(const Layout *layout, const List *names)
{
	JsonForm *form = palloc0(offsetof(JsonForm, columns) + layout->width * sizeof(JsonColumn));

	for (; form->width < layout->width; form->width++)
	{
		JsonColumn *column = &form->columns[form->width];
		Oid type = layout_find_type(&layout->columns[form->width]);

		column->name = names ? list_nth(names, form->width) : layout->columns[form->width].name;
		column->authors = OidIsValid(type) ? type_authors(type) : NIL;
		column->readable = OidIsValid(type) && list_length(column->authors) <= 1;
		if (!column->readable)
			continue;
		column->may_fail = type >= FirstGenbkiObjectId ||
						   layout->encoding != GetDatabaseEncoding() ||
						   !layout->columns[form->width].binary;
		codec_init_foreign(&column->codec, layout, form->width);
		fmgr_info(F_TO_JSONB, &column->to_jsonb);
		fmgr_info_set_expr(
			(Node *) makeFuncExpr(F_TO_JSONB, JSONBOID,
								  list_make1(makeNullConst(column->codec.type, -1, InvalidOid)),
								  InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
			&column->to_jsonb);
	}
	return form;
}

static void
convert(JsonColumn *column)
{
	column->result =
		FunctionCall1(&column->to_jsonb, codec_decode(&column->codec, column->field, &(bool){0}));
}

/* A cast to json, or a domain's check, is its author's code. */
static void
convert_as_author(void *argument)
{
	JsonColumn *column = argument;
	SavedIdentity saved =
		identity_assume(column->authors ? linitial_oid(column->authors) : GetUserId());

	settings_pin_search_path();
	convert(column);
	identity_restore(saved);
}

static JsonbValue
json_string(const char *string)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {(int) strlen(string), unconstify(char *, string)}};
}

static JsonbValue
json_value(JsonColumn *column, Field field)
{
	JsonbValue value = {.type = jbvNull};

	if (field.length == FIELD_NULL)
		return value;
	column->field = field;
	if (!column->readable || (column->may_fail && try_step(convert_as_author, column)))
		return json_string(TextDatumGetCString(DirectFunctionCall2(
			binary_encode, PointerGetDatum(bytes_to_bytea(byte_reader(field.data, field.length))),
			CStringGetTextDatum("escape"))));
	if (!column->may_fail)
		convert(column);
	JsonbToJsonbValue(DatumGetJsonbP(column->result), &value);
	return value;
}

static NullableDatum
build(JsonForm *form, const Field *image, const RowKey *key, bool object)
{
	JsonbParseState *state = NULL;

	if (image == NULL || (key && key->count == 0))
		return (NullableDatum){.isnull = true};
	(void) pushJsonbValue(&state, object ? WJB_BEGIN_OBJECT : WJB_BEGIN_ARRAY, NULL);
	for (int i = 0; i < form->width; i++)
	{
		JsonbValue value = json_string(form->columns[i].name);

		if (image[i].length == FIELD_ABSENT || (key && row_key_position(key, i) < 0))
			continue;
		if (object)
			(void) pushJsonbValue(&state, WJB_KEY, &value);
		value = json_value(&form->columns[i], image[i]);
		(void) pushJsonbValue(&state, object ? WJB_VALUE : WJB_ELEM, &value);
	}
	return (NullableDatum){JsonbPGetDatum(
		JsonbValueToJsonb(pushJsonbValue(&state, object ? WJB_END_OBJECT : WJB_END_ARRAY, NULL)))};
}

NullableDatum
json_object_of(JsonForm *form, const Field *image)
{
	return build(form, image, NULL, true);
}

NullableDatum
json_key_of(JsonForm *form, const Field *image, const RowKey *key)
{
	return build(form, image, key, true);
}

NullableDatum
json_array_of(JsonForm *form, const Field *image)
{
	return build(form, image, NULL, false);
}
