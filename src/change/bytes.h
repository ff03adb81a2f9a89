/*
 * bytes.h
 *		Writing, and checked reading, of the primitives that our formats are made of.
 *
 * A number is written seven bits a byte, lowest first; the top bit says that
 * more follow.  A string ends with a zero byte.
 */
#ifndef REPL_BYTES_H
#define REPL_BYTES_H

#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/uuid.h"

#define MAX_NUMBER_BYTES 10

typedef struct ByteReader
{
	const char *at;
	const char *end;
} ByteReader;

extern void report_damaged_data(const char *what) __attribute__((noreturn));
extern void write_string(StringInfo out, const char *string, int encoding);
extern char *read_string(ByteReader *in, int encoding);
/* NULL stands for none. */
extern void write_uuid(StringInfo out, const pg_uuid_t *uuid);
extern pg_uuid_t *read_uuid(ByteReader *in);
extern ByteReader bytea_reader(Datum datum);
extern bytea *bytes_to_bytea(ByteReader bytes);

/* Unlike the server's own, these writers do not keep "out" zero-terminated. */
static inline char *
reserve_bytes(StringInfo out, int count)
{
	if (unlikely(out->maxlen - out->len <= count))
		enlargeStringInfo(out, count);
	return out->data + out->len;
}

static inline void
write_bytes(StringInfo out, const void *data, int count)
{
	memcpy(reserve_bytes(out, count), data, count);
	out->len += count;
}

static inline void
write_byte(StringInfo out, int byte)
{
	*reserve_bytes(out, 1) = (char) byte;
	out->len++;
}

static inline void
write_number(StringInfo out, uint64 number)
{
	char *at = reserve_bytes(out, MAX_NUMBER_BYTES);

	for (; number >= 0x80; number >>= 7)
		*at++ = (char) (number | 0x80);
	*at++ = (char) number;
	out->len = (int) (at - out->data);
}

static inline ByteReader
byte_reader(const char *data, size_t length)
{
	return (ByteReader){data, data + length};
}

static inline bool
bytes_left(const ByteReader *in)
{
	return in->at < in->end;
}

static inline int
bytes_length(ByteReader bytes)
{
	return (int) (bytes.end - bytes.at);
}

static inline bool
bytes_equal(ByteReader a, ByteReader b)
{
	return a.end - a.at == b.end - b.at && memcmp(a.at, b.at, a.end - a.at) == 0;
}

static inline uint32
bytes_hash(ByteReader bytes)
{
	return hash_bytes((const unsigned char *) bytes.at, (int) (bytes.end - bytes.at));
}

static inline ByteReader
bytes_written(const StringInfoData *out)
{
	return byte_reader(out->data, out->len);
}

static inline const char *
read_bytes(ByteReader *in, uint64 count)
{
	const char *data = in->at;

	if (unlikely(count > (uint64) (in->end - data)))
		report_damaged_data("It ends too early.");
	in->at += count;
	return data;
}

static inline uint8
read_byte(ByteReader *in)
{
	return (uint8) *read_bytes(in, 1);
}

static inline uint64
read_number(ByteReader *in)
{
	uint64 number = 0;

	for (int shift = 0; shift < 64; shift += 7)
	{
		uint8 byte = read_byte(in);

		number |= (uint64) (byte & 0x7F) << shift;
		if (likely(byte < 0x80))
			return number;
	}
	report_damaged_data("A number is too long.");
}

static inline int
read_number_up_to(ByteReader *in, int maximum)
{
	uint64 number = read_number(in);

	if (maximum < 0 || number > (uint64) maximum)
		report_damaged_data("A number is out of range.");
	return (int) number;
}

/* Bytes that follow their number. */
static inline void
write_counted(StringInfo out, ByteReader bytes)
{
	write_number(out, bytes_length(bytes));
	write_bytes(out, bytes.at, bytes_length(bytes));
}

static inline ByteReader
read_counted(ByteReader *in)
{
	uint64 length = read_number(in);

	return byte_reader(read_bytes(in, length), length);
}

#endif
