/*
 * bytes.c
 *		The primitives of bytes.h that are not inline.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "base/compat.h"
#include "change/bytes.h"

void
report_damaged_data(const char *what)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED), errmsg("replication data is damaged"),
			errdetail_internal("%s", what),
			errhint("If it came from a log, a complete refresh does without it."));
}

/* NULL is written as the empty string. */
void
write_string(StringInfo out, const char *string, int encoding)
{
	if (string)
	{
		string = pg_server_to_any(string, (int) strlen(string), encoding);
		write_bytes(out, string, (int) strlen(string));
	}
	write_byte(out, '\0');
}

/* Returns a copy in the database's encoding. */
char *
read_string(ByteReader *in, int encoding)
{
	size_t length = strnlen(in->at, in->end - in->at);

	return pstrdup(pg_any_to_server(read_bytes(in, length + 1), (int) length, encoding));
}

/* Detoasts in the current memory context. */
ByteReader
bytea_reader(Datum datum)
{
	bytea *data = DatumGetByteaPP(datum);

	return byte_reader(VARDATA_ANY(data), VARSIZE_ANY_EXHDR(data));
}

bytea *
bytes_to_bytea(ByteReader bytes)
{
	return (bytea *) cstring_to_text_with_len(bytes.at, bytes_length(bytes));
}

void
write_uuid(StringInfo out, const pg_uuid_t *uuid)
{
	write_byte(out, uuid != NULL);
	if (uuid)
		write_bytes(out, uuid, sizeof(pg_uuid_t));
}

pg_uuid_t *
read_uuid(ByteReader *in)
{
	if (!read_byte(in))
		return NULL;
	return memcpy(palloc(sizeof(pg_uuid_t)), read_bytes(in, sizeof(pg_uuid_t)), sizeof(pg_uuid_t));
}
