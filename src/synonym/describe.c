/*
 * describe.c
 *		Defining foreign tables after the remote catalog.  This works from version 10 on.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/hint.h"
#include "base/identity.h"
#include "base/names.h"
#include "change/layout.h"
#include "link/options.h"
#include "synonym/synonym.h"
#include "synonym/target.h"

/* A row for each column, or one with no column; the type and the filter are filled in. */
#define TABLES_SQL                                                                                   \
	"SELECT n.nspname, c.relname, c.relkind IN ('v', 'f'), " LOCALE_SQL ","                          \
	" (SELECT pg_catalog.sum(GREATEST(p.reltuples, pg_catalog.pg_relation_size(p.oid) / 200))::int8" \
	"  FROM pg_catalog.pg_class p WHERE p.oid = ANY (c.oid || ARRAY("                                \
	"      SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = c.oid))),"                  \
	" a.attname, a.attnotnull,"                                                                      \
	" EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indkey[0] = a.attnum"       \
	"         AND indisvalid AND indpred IS NULL),"                                                  \
	" kn.nspname, k.collname, t.*"                                                                   \
	" FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"           \
	" LEFT JOIN pg_catalog.pg_attribute a"                                                           \
	"      ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped"                            \
	" LEFT JOIN pg_catalog.pg_collation k ON k.oid = a.attcollation AND k.collname <> 'default'"     \
	" LEFT JOIN pg_catalog.pg_namespace kn ON kn.oid = k.collnamespace"                              \
	" LEFT JOIN %s t ON true"                                                                        \
	" WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND %s ORDER BY c.relname, a.attnum"

enum
{
	FIELD_SCHEMA,
	FIELD_TABLE,
	FIELD_IS_VIEW,
	FIELD_LOCALE,
	FIELD_ROWS,
	FIELD_COLUMN,
	FIELD_NOT_NULL,
	FIELD_INDEXED,
	FIELD_COLLATION_SCHEMA,
	FIELD_COLLATION,
	FIELD_TYPE
};

/* No caller reads further, whatever the remote side sends. */
#define MAX_TEXT_FIELDS 16

typedef struct ColumnShape
{
	const char *name;
	const char *type;
	Oid collation; /* a named one */
	bool not_null;
	bool indexed;
} ColumnShape;

typedef struct TableShape
{
	const char *name;
	List *options; /* DefElem */
	List *columns; /* ColumnShape */
} TableShape;

/* Rows of strings, or NULLs.  The query has two parameters, or as many as are not NULL. */
List *
remote_text_rows(Link *link, const char *sql, const char *first, const char *second)
{
	List *rows = NIL;
	const PGresult *result;

	link_enter(link, FOR_READING);
	link_send(link, sql, &(LinkParameters){second ? 2 : 1, NULL, (const char *[]){first, second}});
	result = link_finish(link);
	for (int row = 0; row < PQntuples(result); row++)
	{
		char **fields = palloc0(Max(PQnfields(result), MAX_TEXT_FIELDS) * sizeof(char *));

		for (int i = 0; i < PQnfields(result); i++)
			if (!PQgetisnull(result, row, i))
				fields[i] = pstrdup(PQgetvalue(result, row, i));
		rows = lappend(rows, fields);
	}
	return rows;
}

/* A FROM item that gives the schema, name and typmod of a type or, for a domain, its base type. */
char *
remote_base_type_sql(const char *type, const char *typmod)
{
	return psprintf(
		"LATERAL (WITH RECURSIVE d (oid, typmod) AS (SELECT %s, %s UNION ALL"
		" SELECT typbasetype, typtypmod FROM d JOIN pg_catalog.pg_type t USING (oid) WHERE typtype = 'd')"
		" SELECT nspname, typname, typmod FROM d JOIN pg_catalog.pg_type t USING (oid)"
		" JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace WHERE typtype <> 'd')",
		type, typmod);
}

/* From those three fields. */
char *
local_type_sql(const char *column, char *const *fields)
{
	LayoutColumn described = {unconstify(char *, column), 0, fields[0], fields[1]};
	ErrorHint hint;
	Oid type;

	if (fields[0] == NULL || fields[1] == NULL || fields[2] == NULL)
		report_damaged_data("The remote side does not know its own types.");
	hint_begin(&hint, ERRCODE_UNDEFINED_OBJECT, "Create the type here too, under the same name.");
	type = layout_column_type(&described);
	hint_end(&hint);
	return format_type_extended(type, pg_strtoint32(fields[2]),
								FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
}

static bool
is_true(const char *field)
{
	return field && field[0] == 't';
}

static TableShape *
start_table(char *const *fields)
{
	TableShape *table = palloc0(sizeof(TableShape));

	if (!fields[FIELD_SCHEMA] || !fields[FIELD_TABLE] || !fields[FIELD_LOCALE])
		report_damaged_data("The remote side does not know its own tables.");
	table->name = fields[FIELD_TABLE];
	table->options = option_append(NIL, "locale", fields[FIELD_LOCALE]);
	table->options = option_append(table->options, "schema_name", fields[FIELD_SCHEMA]);
	table->options = option_append(table->options, "table_name", table->name);
	if (is_true(fields[FIELD_IS_VIEW]))
		table->options = option_append(table->options, "is_view", "true");
	else if (fields[FIELD_ROWS])
		table->options = option_append(table->options, "rows", fields[FIELD_ROWS]);
	return table;
}

/* If we lack a column's collation, the table's text is ordered here. */
static void
add_column(TableShape *table, char *const *fields)
{
	ColumnShape *column = palloc(sizeof(ColumnShape));

	*column = (ColumnShape){fields[FIELD_COLUMN],
							local_type_sql(fields[FIELD_COLUMN], &fields[FIELD_TYPE]), InvalidOid,
							is_true(fields[FIELD_NOT_NULL]), is_true(fields[FIELD_INDEXED])};
	table->columns = lappend(table->columns, column);
	if (fields[FIELD_COLLATION] == NULL || fields[FIELD_COLLATION_SCHEMA] == NULL)
		return;
	column->collation = get_collation_oid(
		list_make2(makeString(fields[FIELD_COLLATION_SCHEMA]), makeString(fields[FIELD_COLLATION])),
		true);
	if (!OidIsValid(column->collation) && option_value(table->options, "locale"))
		table->options = list_delete_first(table->options);
}

static List *
describe_tables(Link *link, const char *filter, const char *first, const char *second)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell,
			remote_text_rows(
				link,
				psprintf(TABLES_SQL, remote_base_type_sql("a.atttypid", "a.atttypmod"), filter),
				first, second))
	{
		char **fields = lfirst(cell);

		if (tables == NIL || fields[FIELD_TABLE] == NULL ||
			strcmp(((TableShape *) llast(tables))->name, fields[FIELD_TABLE]) != 0)
			tables = lappend(tables, start_table(fields));
		if (fields[FIELD_COLUMN])
			add_column(llast(tables), fields);
	}
	return tables;
}

char *
range_var_sql(const RangeVar *name)
{
	return quote_qualified_identifier(name->schemaname, name->relname);
}

/* NULL if there is none. */
static TableShape *
describe_table(Link *link, const char *name)
{
	List *tables = describe_tables(link, "c.oid = pg_catalog.to_regclass($1)", name, NULL);

	return tables ? linitial(tables) : NULL;
}

void
report_no_target(const Link *link, const RangeVar *target)
{
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		link ? errmsg("table, view or routine \"%s\" does not exist on link \"%s\"",
					  range_var_sql(target), NameStr(link->name))
			 : errmsg("\"%s\" does not exist", range_var_sql(target)),
		errhint("Write [schema.]object@link; without a schema, the link user's search path counts."
				" Read a sequence with repl.query()."));
}

static char *
type_and_collation(const ColumnShape *column)
{
	return OidIsValid(column->collation)
			   ? psprintf("%s COLLATE %s", column->type,
						  DatumGetCString(DirectFunctionCall1(regcollationout,
															  ObjectIdGetDatum(column->collation))))
			   : pstrdup(column->type);
}

static char *
default_sql(const ColumnShape *column)
{
	return psprintf("DEFAULT repl.remote_default(NULL::%s)", column->type);
}

static char *
column_definition(const ColumnShape *column)
{
	return psprintf("%s %s %s %s %s %s", quote_identifier(column->name), column->type,
					column->indexed ? "OPTIONS (indexed 'true')" : "",
					type_and_collation(column) + strlen(column->type), default_sql(column),
					column->not_null ? "NOT NULL" : "");
}

static char *
options_sql(const List *options)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach(cell, options)
		appendStringInfo(&sql, "%s%s %s", sql.len > 0 ? ", " : "",
						 quote_identifier(lfirst_node(DefElem, cell)->defname),
						 quote_literal_cstr(strVal(lfirst_node(DefElem, cell)->arg)));
	return sql.data;
}

/* The command means the same under any search path. */
static char *
create_command(const Link *link, const TableShape *table, const char *name)
{
	int level = NewGUCNestLevel();
	StringInfoData sql;
	ListCell *cell;

	settings_pin_search_path();
	initStringInfo(&sql);
	appendStringInfo(&sql, "CREATE FOREIGN TABLE %s (", name);
	foreach(cell, table->columns)
		appendStringInfo(&sql, "%s%s", foreach_current_index(cell) > 0 ? ", " : "",
						 column_definition(lfirst(cell)));
	appendStringInfo(&sql, ") SERVER %s OPTIONS (%s)", quote_identifier(NameStr(link->name)),
					 options_sql(table->options));
	AtEOXact_GUC(false, level);
	return sql.data;
}

/* NULL if the target is no table or view.  "name" is quoted. */
char *
foreign_table_command(Link *link, const RangeVar *target, const char *name)
{
	const TableShape *table = describe_table(link, range_var_sql(target));

	return table ? create_command(link, table, name) : NULL;
}

List *
import_schema(ImportForeignSchemaStmt *statement, Oid server)
{
	static const char *const filters[] = {
		[FDW_IMPORT_SCHEMA_ALL] =
			"n.nspname = $1 AND NOT c.relispartition AND c.relname <> ALL ($2)",
		[FDW_IMPORT_SCHEMA_LIMIT_TO] = "n.nspname = $1 AND c.relname = ANY ($2)",
		[FDW_IMPORT_SCHEMA_EXCEPT] =
			"n.nspname = $1 AND NOT c.relispartition AND c.relname <> ALL ($2)"};
	Link *link = link_get_as(server, GetUserId());
	List *names = NIL;
	List *commands = NIL;
	ListCell *cell;

	if (statement->options)
		ereport(
			ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
			errmsg("IMPORT FOREIGN SCHEMA takes no options for link \"%s\"", NameStr(link->name)));
	if (remote_text_rows(link, "SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1",
						 statement->remote_schema, NULL) == NIL)
		ereport(ERROR, errcode(ERRCODE_FDW_SCHEMA_NOT_FOUND),
				errmsg("schema \"%s\" does not exist on link \"%s\"", statement->remote_schema,
					   NameStr(link->name)));
	foreach(cell, statement->table_list)
		names = lappend(names, lfirst_node(RangeVar, cell)->relname);
	foreach(cell, describe_tables(link, filters[statement->list_type], statement->remote_schema,
								  row_text(catalog_row("SELECT $1::text", "T", names), 0)))
		commands = lappend(commands,
						   create_command(link, lfirst(cell),
										  quote_identifier(((TableShape *) lfirst(cell))->name)));
	return commands;
}

static bool
has_type_of(Oid relid, const ColumnShape *column)
{
	Oid type;
	int32 typmod;
	Oid collation;

	get_atttypetypmodcoll(relid, get_attnum(relid, column->name), &type, &typmod, &collation);
	return strcmp(format_type_extended(type, typmod,
									   FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY),
				  column->type) == 0 &&
		   collation ==
			   (OidIsValid(column->collation) ? column->collation : get_typcollation(type));
}

/* A partition keeps the NOT NULL that its parent requires. */
static void
refresh_column(Oid relid, const ColumnShape *column)
{
	char *table = relation_sql_name(relid);
	char *alter =
		psprintf("ALTER FOREIGN TABLE %s ALTER %s", table, quote_identifier(column->name));
	AttrNumber attnum = get_attnum(relid, column->name);

	if (attnum == InvalidAttrNumber)
	{
		run_command("ALTER FOREIGN TABLE %s ADD %s", table, column_definition(column));
		return;
	}
	if (!has_type_of(relid, column))
		run_command("%s DROP DEFAULT; %s TYPE %s; %s SET %s", alter, alter,
					type_and_collation(column), alter, default_sql(column));
	if (column->not_null || !get_rel_relispartition(relid))
		run_command("%s %s NOT NULL", alter, column->not_null ? "SET" : "DROP");
	if (GetForeignColumnOptions(relid, attnum) != NIL)
		run_command("%s OPTIONS (DROP indexed)", alter);
	if (column->indexed)
		run_command("%s OPTIONS (indexed 'true')", alter);
}

void
refresh_foreign_table(Oid relid)
{
	const RemoteTable *remote = remote_table(relid);
	Link *link = link_get_as(remote->server, GetUserId());
	const TableShape *table = describe_table(link, remote_table_name(remote));
	char *name = relation_sql_name(relid);
	List *columns = NIL;
	ErrorHint hint;
	ListCell *cell;

	if (table == NULL)
		report_no_target(link, &(RangeVar){.schemaname = pstrdup(remote->schema),
										   .relname = pstrdup(remote->name)});
	hint_begin(
		&hint, ANY_ERROR,
		"As for a local table, first detach it if it is a partition, and drop the views that use the "
		"column. A view repl.query_N is the stored_query of a materialized view in repl.mviews; "
		"give that its query again, with table@link.");
	foreach(cell, table->columns)
	{
		refresh_column(relid, lfirst(cell));
		columns = lappend(columns, pstrdup(((ColumnShape *) lfirst(cell))->name));
	}
	foreach(cell, catalog_query("SELECT attname::text FROM pg_attribute WHERE attrelid = $1"
								" AND attnum > 0 AND NOT attisdropped AND attname <> ALL ($2)",
								"oT", relid, columns))
		run_command("ALTER FOREIGN TABLE %s DROP %s", name,
					quote_identifier(row_text(lfirst(cell), 0)));
	hint_end(&hint);
	foreach(cell, GetForeignTable(relid)->options)
		run_command("ALTER FOREIGN TABLE %s OPTIONS (DROP %s)", name,
					quote_identifier(lfirst_node(DefElem, cell)->defname));
	run_command("ALTER FOREIGN TABLE %s OPTIONS (%s)", name, options_sql(table->options));
}
