/*
 * layout.c
 *		The description of columns that precedes encoded rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "change/codec.h"
#include "change/layout.h"

Layout *
layout_create(int capacity, int encoding)
{
	Layout *layout = palloc0(sizeof(Layout));

	layout->encoding = encoding;
	layout->columns = palloc0(capacity * sizeof(LayoutColumn));
	return layout;
}

void
layout_add(Layout *layout, const char *name, int id, Oid type, int32 typmod)
{
	LayoutColumn *column = &layout->columns[layout->width++];
	HeapTuple tuple;
	Form_pg_type form;

	type = getBaseTypeAndTypmod(type, &typmod);
	tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	form = (Form_pg_type) GETSTRUCT(tuple);
	column->name = pstrdup(name);
	column->id = id;
	column->type_schema = form->typnamespace == PG_CATALOG_NAMESPACE
							  ? pstrdup("")
							  : get_namespace_name(form->typnamespace);
	column->type_name = pstrdup(NameStr(form->typname));
	column->typmod = typmod;
	column->binary = type_travels_in_binary(type);
	ReleaseSysCache(tuple);
}

/* Starts whatever another server or a later release may read. */
void
write_format(StringInfo out, int encoding)
{
	write_byte(out, FORMAT_VERSION);
	write_byte(out, encoding);
}

/* Returns the encoding. */
int
read_format(ByteReader *in)
{
	int version = read_byte(in);
	int encoding;

	if (version != FORMAT_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("replication data has format %d, but this release reads format %d", version,
					   FORMAT_VERSION),
				errhint("Install the same release of repl at both sites."));
	encoding = read_byte(in);
	if (!PG_VALID_BE_ENCODING(encoding))
		report_damaged_data("Its encoding is unknown.");
	return encoding;
}

void
layout_write(StringInfo out, const Layout *layout)
{
	write_format(out, layout->encoding);
	write_number(out, layout->width);
	for (int i = 0; i < layout->width; i++)
	{
		const LayoutColumn *column = &layout->columns[i];

		write_string(out, column->name, layout->encoding);
		write_number(out, column->id);
		write_string(out, column->type_schema, layout->encoding);
		write_string(out, column->type_name, layout->encoding);
		write_number(out, (uint32) column->typmod + 1);
		write_byte(out, column->binary);
	}
}

static char *
read_name(ByteReader *in, int encoding)
{
	char *name = read_string(in, encoding);

	name[pg_mbcliplen(name, (int) strlen(name), NAMEDATALEN - 1)] = '\0';
	return name;
}

Layout *
layout_read(ByteReader *in)
{
	int encoding = read_format(in);
	int width = read_number_up_to(in, MaxTupleAttributeNumber);
	Layout *layout = layout_create(width, encoding);

	for (; layout->width < width; layout->width++)
	{
		LayoutColumn *column = &layout->columns[layout->width];

		column->name = read_name(in, encoding);
		column->id = read_number_up_to(in, MaxTupleAttributeNumber);
		column->type_schema = read_name(in, encoding);
		column->type_name = read_name(in, encoding);
		column->typmod = read_number_up_to(in, PG_INT32_MAX) - 1;
		column->binary = read_byte(in) != 0;
	}
	return layout;
}

/* The type of that name in the same schema here or, failing that, on the search path. */
Oid
layout_find_type(const LayoutColumn *column)
{
	const char *schema = column->type_schema[0] ? column->type_schema : "pg_catalog";
	Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(column->type_name),
							   ObjectIdGetDatum(get_namespace_oid(schema, true)));

	return OidIsValid(type) ? type : TypenameGetTypid(column->type_name);
}

/* The same, but it is an error if there is none. */
Oid
layout_column_type(const LayoutColumn *column)
{
	const char *schema = column->type_schema[0] ? column->type_schema : "pg_catalog";
	Oid type = layout_find_type(column);

	if (!OidIsValid(type))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("type %s of column \"%s\" does not exist in this database",
					   quote_qualified_identifier(schema, column->type_name), column->name),
				errhint("Create the type%s here too, or cast the column to text in the query.",
						column->type_name[0] == '_' ? " that it is an array of" : ""));
	return type;
}

List *
layout_names(const Layout *layout)
{
	List *names = NIL;

	for (int i = 0; i < layout->width; i++)
		names = lappend(names, layout->columns[i].name);
	return names;
}

/* -1 if it has no such column. */
int
layout_position(const Layout *layout, const char *name)
{
	for (int i = 0; i < layout->width; i++)
		if (strcmp(layout->columns[i].name, name) == 0)
			return i;
	return -1;
}
