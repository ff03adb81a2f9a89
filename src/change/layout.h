/*
 * layout.h
 *		The description of columns that precedes encoded rows.
 */
#ifndef REPL_LAYOUT_H
#define REPL_LAYOUT_H

#include "nodes/pg_list.h"

#include "change/bytes.h"

#define FORMAT_VERSION 1

typedef struct LayoutColumn
{
	char *name;
	int id;			   /* follows a column through renames; means nothing in another history */
	char *type_schema; /* empty for pg_catalog */
	char *type_name;   /* never a domain */
	int32 typmod;
	bool binary; /* the type's send format, else its text */
} LayoutColumn;

typedef struct Layout
{
	int encoding; /* of all text in the layout and the rows */
	int width;
	LayoutColumn *columns;
} Layout;

extern Layout *layout_create(int capacity, int encoding);
extern void layout_add(Layout *layout, const char *name, int id, Oid type, int32 typmod);
extern void layout_write(StringInfo out, const Layout *layout);
extern Layout *layout_read(ByteReader *in);
extern Oid layout_find_type(const LayoutColumn *column);
extern Oid layout_column_type(const LayoutColumn *column);
extern int layout_position(const Layout *layout, const char *name);
extern List *layout_names(const Layout *layout);
extern void write_format(StringInfo out, int encoding);
extern int read_format(ByteReader *in);

#endif
