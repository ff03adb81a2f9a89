/*
 * change.h
 *		The change record, the same in a log and on the wire.
 *
 *		change:	kind byte, old image unless an insert, new image unless a delete
 *		image:	a field for each column of the layout
 *		field:	number 0 (absent), 1 (NULL), or 2 + length followed by the value
 *
 * A column absent from an update's new image did not change.
 */
#ifndef REPL_CHANGE_H
#define REPL_CHANGE_H

#include "change/bytes.h"

#define FIELD_ABSENT (-2)
#define FIELD_NULL (-1)

/* An encoded value.  It points into a buffer that someone else owns. */
typedef struct Field
{
	const char *data;
	int32 length; /* or one of the above */
} Field;

typedef enum ChangeKind
{
	CHANGE_INSERT = 'I',
	CHANGE_UPDATE = 'U',
	CHANGE_DELETE = 'D'
} ChangeKind;

typedef struct Change
{
	ChangeKind kind;
	Field *old_row;
	Field *new_row;
} Change;

/* Which columns identify a row; none if only the whole row does. */
typedef struct RowKey
{
	int count;
	int columns[INDEX_MAX_KEYS];
} RowKey;

/* Where a column stands in the key, or -1. */
static inline int
row_key_position(const RowKey *key, int column)
{
	for (int i = 0; i < key->count; i++)
		if (key->columns[i] == column)
			return i;
	return -1;
}

static const Field absent_field = {NULL, FIELD_ABSENT};

static inline void
write_field_length(StringInfo out, int32 length)
{
	write_number(out, (uint64) (length - FIELD_ABSENT));
}

static inline void
write_field(StringInfo out, Field field)
{
	write_field_length(out, field.length);
	if (field.length > 0)
		write_bytes(out, field.data, field.length);
}

static inline Field
read_field(ByteReader *in)
{
	uint64 tag = read_number(in);

	if (tag < -FIELD_ABSENT)
		return (Field){NULL, (int32) tag + FIELD_ABSENT};
	return (Field){read_bytes(in, tag + FIELD_ABSENT), (int32) tag + FIELD_ABSENT};
}

static inline bool
fields_equal(Field a, Field b)
{
	return a.length == b.length && (a.length <= 0 || memcmp(a.data, b.data, a.length) == 0);
}

static inline void
write_image(StringInfo out, const Field *row, int width)
{
	for (int i = 0; i < width; i++)
		write_field(out, row[i]);
}

static inline void
read_image(ByteReader *in, Field *row, int width)
{
	for (int i = 0; i < width; i++)
		row[i] = read_field(in);
}

/* Takes the absent fields from another image. */
static inline void
complete_image(Field *row, const Field *from, int width)
{
	for (int i = 0; i < width; i++)
		if (row[i].length == FIELD_ABSENT)
			row[i] = from[i];
}

static inline void
write_key(StringInfo out, const Field *row, const RowKey *key)
{
	for (int i = 0; i < key->count; i++)
		write_field(out, row[key->columns[i]]);
}

/* Whether it is an update of the key, which only an updatable view's edit can be. */
static inline bool
change_moves_row(const Change *change, const RowKey *key)
{
	for (int i = 0; change->kind == CHANGE_UPDATE && i < key->count; i++)
		if (change->new_row[key->columns[i]].length != FIELD_ABSENT)
			return true;
	return false;
}

static inline Field *
make_image(int width)
{
	Field *row = palloc(width * sizeof(Field));

	for (int i = 0; i < width; i++)
		row[i] = absent_field;
	return row;
}

static inline Change
make_change(int width)
{
	return (Change){CHANGE_INSERT, make_image(width), make_image(width)};
}

static inline ChangeKind
read_change_kind(ByteReader *in)
{
	uint8 kind = read_byte(in);

	if (kind != CHANGE_INSERT && kind != CHANGE_UPDATE && kind != CHANGE_DELETE)
		report_damaged_data("A change is of an unknown kind.");
	return kind;
}

static inline void
read_change(ByteReader *in, Change *change, int width)
{
	change->kind = read_change_kind(in);
	if (change->kind != CHANGE_INSERT)
		read_image(in, change->old_row, width);
	if (change->kind != CHANGE_DELETE)
		read_image(in, change->new_row, width);
}

static inline void
write_change(StringInfo out, const Change *change, int width)
{
	write_byte(out, change->kind);
	if (change->kind != CHANGE_INSERT)
		write_image(out, change->old_row, width);
	if (change->kind != CHANGE_DELETE)
		write_image(out, change->new_row, width);
}

#endif
