/*
 * codec.c
 *		Between a column's values and their fields, whatever the session's settings.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"
#include "utils/uuid.h"

#include "base/compat.h"
#include "base/identity.h"
#include "change/codec.h"

static Form_pg_type
type_form(Oid type)
{
	HeapTuple tuple = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	return (Form_pg_type) GETSTRUCT(tuple);
}

static List *
add_components(List *types, Oid type)
{
	TupleDesc desc;

	check_stack_depth();
	if (list_member_oid(types, type))
		return types;
	types = lappend_oid(types, type);
	switch (get_typtype(type))
	{
		case TYPTYPE_DOMAIN:
			return add_components(types, type_form(type)->typbasetype);
		case TYPTYPE_RANGE:
			return add_components(types, get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return add_components(types, get_multirange_range(type));
		case TYPTYPE_COMPOSITE:
			desc = lookup_rowtype_tupdesc_copy(type, -1);
			for (int i = 0; i < desc->natts; i++)
				if (!TupleDescAttr(desc, i)->attisdropped)
					types = add_components(types, TupleDescAttr(desc, i)->atttypid);
			return types;
		default:
			type = get_element_type(type);
			return OidIsValid(type) ? add_components(types, type) : types;
	}
}

/* A type, and all those that its values are built from. */
List *
type_components(Oid type)
{
	return add_components(NIL, type);
}

/* The roles, superusers aside, whose code may run when a value of it is read or cast. */
List *
type_authors(Oid type)
{
	List *roles = NIL;
	ListCell *cell;

	foreach(cell, type_components(type))
	{
		Oid owner = type_form(lfirst_oid(cell))->typowner;

		if (!superuser_arg(owner))
			roles = list_append_unique_oid(roles, owner);
	}
	return roles;
}

/* Whether all those could act as the role anyway. */
bool
type_is_trusted_by(Oid type, Oid role)
{
	ListCell *cell;

	foreach(cell, type_authors(type))
		if (!has_privs_of_role(lfirst_oid(cell), role))
			return false;
	return true;
}

static bool
has_portable_binary_form(Oid type)
{
	Form_pg_type form = type_form(type);

	/* The reg* types send OIDs, and the vector types cannot receive an empty value. */
	return OidIsValid(form->typsend) && OidIsValid(form->typreceive) &&
		   !(type < FirstGenbkiObjectId && strncmp(NameStr(form->typname), "reg", 3) == 0) &&
		   type != INT2VECTOROID && type != OIDVECTOROID;
}

bool
type_travels_in_binary(Oid type)
{
	ListCell *cell;

	foreach(cell, type_components(type))
		if (!has_portable_binary_form(lfirst_oid(cell)))
			return false;
	return true;
}

static CodecForm
binary_form(Oid type)
{
	switch (type)
	{
		case BOOLOID:
			return FORM_BYTE;
		case INT2OID:
			return FORM_INT16;
		case INT4OID:
		case FLOAT4OID:
		case DATEOID:
			return FORM_INT32;
		case INT8OID:
		case FLOAT8OID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return FORM_INT64;
		case UUIDOID:
			return FORM_UUID;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return FORM_STRING;
		default:
			return FORM_SEND;
	}
}

void
codec_init(Codec *codec, Oid type, int32 typmod, bool binary, int encoding)
{
	Oid input;
	Oid output;
	bool varlena;

	codec->type = getBaseTypeAndTypmod(type, &typmod);
	codec->typmod = typmod;
	codec->encoding = encoding;
	codec->read_encoding = GetDatabaseEncoding();
	codec->form = binary ? binary_form(codec->type) : FORM_TEXT;

	/* An array or a row carries its parts' OIDs, which receivers ignore unless built in. */
	codec->portable = binary && (codec->type < FirstGenbkiObjectId ||
								 list_length(type_components(codec->type)) == 1);
	get_typlenbyval(codec->type, &codec->typlen, &codec->typbyval);
	if (binary)
	{
		getTypeBinaryInputInfo(codec->type, &input, &codec->ioparam);
		getTypeBinaryOutputInfo(codec->type, &output, &varlena);
	}
	else
	{
		getTypeInputInfo(codec->type, &input, &codec->ioparam);
		getTypeOutputInfo(codec->type, &output, &varlena);
	}
	fmgr_info(input, &codec->input);
	fmgr_info(output, &codec->output);
}

/* For reading a column as another site, or an earlier definition, has it. */
void
codec_init_foreign(Codec *codec, const Layout *layout, int column)
{
	Oid type = layout_column_type(&layout->columns[column]);

	if (get_typtype(type) == TYPTYPE_PSEUDO && type != UNKNOWNOID)
		report_damaged_data("A column has a pseudo-type.");
	codec_init(codec, type, -1, layout->columns[column].binary, GetDatabaseEncoding());
	codec->read_encoding = layout->encoding;
}

Codec *
codecs_create(TupleDesc desc, int width, int encoding)
{
	Codec *codecs = palloc(width * sizeof(Codec));

	for (int i = 0; i < width; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		codec_init(&codecs[i], column->atttypid, column->atttypmod,
				   type_travels_in_binary(getBaseType(column->atttypid)), encoding);
	}
	return codecs;
}

static void
switch_client_encoding(int encoding)
{
	if (SetClientEncoding(encoding) < 0 &&
		(PrepareClientEncoding(encoding) < 0 || SetClientEncoding(encoding) < 0))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("conversion between %s and %s is not supported",
					   pg_encoding_to_char(encoding), GetDatabaseEncodingName()));
}

static Datum
send_or_receive(Codec *codec, Datum value, StringInfo received)
{
	if (received)
		return ReceiveFunctionCall(&codec->input, received, codec->ioparam, codec->typmod);
	return PointerGetDatum(SendFunctionCall(&codec->output, value));
}

/* Send and receive functions take the client's encoding for that of the bytes. */
static Datum
send_or_receive_in(int encoding, Codec *codec, Datum value, StringInfo received)
{
	int client_encoding = pg_get_client_encoding();
	Datum result;

	if (client_encoding == encoding)
		return send_or_receive(codec, value, received);
	switch_client_encoding(encoding);
	PG_TRY();
	{
		result = send_or_receive(codec, value, received);
	}
	PG_FINALLY();
	{
		(void) SetClientEncoding(client_encoding);
	}
	PG_END_TRY();
	return result;
}

/* We write names qualified, but a master without the extension may not. */
static int
pin_text_settings(bool reading)
{
	int level = NewGUCNestLevel();

	if (reading && namespace_search_path[0])
		setting_pin("search_path", psprintf("pg_catalog, %s", namespace_search_path));
	else
		settings_pin_search_path();
	settings_pin_text_formats();
	setting_pin("timezone", "UTC0");
	setting_pin("lc_monetary", "C");
	return level;
}

static inline void
write_value(StringInfo out, const void *data, int length)
{
	write_field_length(out, length);
	write_bytes(out, data, length);
}

static void
write_text(const Codec *codec, StringInfo out, const char *data, int length)
{
	if (codec->encoding != GetDatabaseEncoding())
	{
		const char *converted = pg_server_to_any(data, length, codec->encoding);

		if (converted != data)
			length = (int) strlen(converted);
		data = converted;
	}
	write_value(out, data, length);
}

static void
encode_by_function(Codec *codec, StringInfo out, Datum value)
{
	if (codec->form == FORM_SEND)
	{
		bytea *sent =
			(bytea *) DatumGetPointer(send_or_receive_in(codec->encoding, codec, value, NULL));

		write_value(out, VARDATA(sent), (int) (VARSIZE(sent) - VARHDRSZ));
		pfree(sent);
	}
	else
	{
		int level = pin_text_settings(false);
		char *string = OutputFunctionCall(&codec->output, value);

		AtEOXact_GUC(false, level);
		write_text(codec, out, string, (int) strlen(string));
	}
}

void
codec_encode(Codec *codec, StringInfo out, Datum value, bool isnull)
{
	if (isnull)
		write_field_length(out, FIELD_NULL);
	else if (codec->form == FORM_INT32)
		write_value(out, &(uint32){pg_hton32(DatumGetUInt32(value))}, sizeof(uint32));
	else if (codec->form == FORM_INT64)
		write_value(out, &(uint64){pg_hton64(DatumGetUInt64(value))}, sizeof(uint64));
	else if (codec->form == FORM_STRING)
	{
		text *string = DatumGetTextPP(value);

		write_text(codec, out, VARDATA_ANY(string), (int) VARSIZE_ANY_EXHDR(string));
	}
	else if (codec->form == FORM_INT16)
		write_value(out, &(uint16){pg_hton16(DatumGetUInt16(value))}, sizeof(uint16));
	else if (codec->form == FORM_BYTE)
		write_value(out, &(uint8){DatumGetBool(value)}, sizeof(uint8));
	else if (codec->form == FORM_UUID)
		write_value(out, DatumGetPointer(value), UUID_LEN);
	else
		encode_by_function(codec, out, value);
}

void
codecs_encode(Codec *codecs, int width, StringInfo out, const Datum *values, const bool *nulls)
{
	for (int i = 0; i < width; i++)
		codec_encode(&codecs[i], out, values[i], nulls[i]);
}

/* Such text is valid in every server encoding, and has a character for each byte. */
static bool
is_plain_ascii(const char *data, int length)
{
	const uint64 ones = UINT64CONST(0x0101010101010101);
	uint64 high_bits = 0;
	int i = 0;

	/* Subtracting one sets the high bit of a zero byte. */
	for (; i + (int) sizeof(uint64) <= length; i += sizeof(uint64))
	{
		uint64 word;

		memcpy(&word, data + i, sizeof(word));
		high_bits |= word | (word - ones);
	}
	for (; i < length; i++)
		high_bits |= (uint8) (data[i] | (data[i] - 1));
	return (high_bits & (ones << 7)) == 0;
}

static bool
string_needs_no_check(const Codec *codec, Field field)
{
	int limit = codec->typmod - VARHDRSZ;

	if (limit >= 0 && (codec->type == BPCHAROID ? field.length != limit : field.length > limit))
		return false;
	return is_plain_ascii(field.data, field.length);
}

static Datum
decode_by_function(Codec *codec, Field field)
{
	StringInfoData copy = {palloc(field.length + 1), field.length, field.length + 1, 0};
	Datum value;

	memcpy(copy.data, field.data, field.length);
	copy.data[field.length] = '\0';
	if (codec->form == FORM_TEXT)
	{
		int level = pin_text_settings(true);

		value = InputFunctionCall(&codec->input,
								  pg_any_to_server(copy.data, copy.len, codec->read_encoding),
								  codec->ioparam, codec->typmod);
		AtEOXact_GUC(false, level);
		return value;
	}
	value = send_or_receive_in(codec->read_encoding, codec, (Datum) 0, &copy);
	if (copy.cursor != copy.len)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("incorrect binary data format for type %s", format_type_be(codec->type)));
	return value;
}

static Datum
decode_value(Codec *codec, Field field)
{
	uint32 narrow;
	uint64 wide;

	if (codec->type == INT4OID && codec->form == FORM_INT32 && field.length == sizeof(narrow))
	{
		memcpy(&narrow, field.data, sizeof(narrow));
		return Int32GetDatum((int32) pg_ntoh32(narrow));
	}
	if (codec->form == FORM_INT64 && codec->typmod < 0 && field.length == sizeof(wide))
	{
		memcpy(&wide, field.data, sizeof(wide));
		wide = pg_ntoh64(wide);
		if (codec->type == INT8OID || codec->type == FLOAT8OID || IS_VALID_TIMESTAMP((int64) wide))
			return Int64GetDatum((int64) wide);
	}
	if (codec->form == FORM_STRING && string_needs_no_check(codec, field))
		return PointerGetDatum(cstring_to_text_with_len(field.data, field.length));
	return decode_by_function(codec, field);
}

Datum
codec_decode(Codec *codec, Field field, bool *isnull)
{
	Datum value = (Datum) 0;

	if (unlikely(field.length == FIELD_ABSENT))
		report_damaged_data("A column is missing.");
	*isnull = field.length == FIELD_NULL;
	if (!*isnull)
		value = decode_value(codec, field);
	return value;
}
