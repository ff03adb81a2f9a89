/*
 * codec.h
 *		Between a column's values and their fields, whatever the session's settings.
 */
#ifndef REPL_CODEC_H
#define REPL_CODEC_H

#include "access/tupdesc.h"
#include "fmgr.h"
#include "nodes/pg_list.h"

#include "change/change.h"
#include "change/layout.h"

/* Types whose send format we write ourselves, being most of all data. */
typedef enum CodecForm
{
	FORM_BYTE,
	FORM_INT16,
	FORM_INT32,
	FORM_INT64,
	FORM_UUID,
	FORM_STRING,
	FORM_SEND,
	FORM_TEXT
} CodecForm;

typedef struct Codec
{
	CodecForm form;
	Oid type; /* the base type: domains are not checked */
	int32 typmod;
	int16 typlen;
	bool typbyval;
	bool portable;	   /* equal values have equal fields at every site */
	int encoding;	   /* that it writes */
	int read_encoding; /* the database's, unless made by codec_init_foreign */
	Oid ioparam;
	FmgrInfo output;
	FmgrInfo input;
} Codec;

extern List *type_components(Oid type);
extern List *type_authors(Oid type);
extern bool type_is_trusted_by(Oid type, Oid role);
extern bool type_travels_in_binary(Oid type);
extern void codec_init(Codec *codec, Oid type, int32 typmod, bool binary, int encoding);
extern void codec_init_foreign(Codec *codec, const Layout *layout, int column);

/* Both may leave garbage in the current memory context. */
extern void codec_encode(Codec *codec, StringInfo out, Datum value, bool isnull);
extern Datum codec_decode(Codec *codec, Field field, bool *isnull);

/* For the first columns of a row, in binary wherever their types allow. */
extern Codec *codecs_create(TupleDesc desc, int width, int encoding);
extern void codecs_encode(Codec *codecs, int width, StringInfo out, const Datum *values,
						  const bool *nulls);

#endif
