/*
 * table.c
 *		Creating a view's table, and keeping its columns those of the query.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/scansup.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "apply/target.h"
#include "base/catalog.h"
#include "base/hint.h"
#include "base/names.h"
#include "base/triggers.h"
#include "link/reference.h"
#include "mview/guard.h"
#include "mview/table.h"

/* Rows with a key are updated; with room on their page, that needs no index entries. */
#define KEYED_FILLFACTOR 90

/* A list of ColumnDef. */
List *
query_column_definitions(const Query *query)
{
	List *columns = NIL;
	ListCell *cell;

	foreach(cell, query->targetList)
	{
		TargetEntry *entry = lfirst(cell);
		Node *value = (Node *) entry->expr;

		columns = lappend(columns, makeColumnDef(entry->resname, exprType(value), exprTypmod(value),
												 exprCollation(value)));
	}
	return columns;
}

void
report_duplicate_column(const char *view, const char *column)
{
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
			errmsg("the query of materialized view %s has two columns named \"%s\"", view, column),
			errhint("Give one of them another name with AS."));
}

/* For a view whose query is new.  Domains and collations do not cross a link. */
List *
mview_column_definitions(const Mview *mview, const Answer *description)
{
	const Layout *layout = description->layout;
	List *names = layout_names(layout);
	List *columns = mview->link ? NIL : query_column_definitions(mview->new_query);

	if (layout->width <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("the query of materialized view %s has no columns", mview->label));
	for (int i = 0; i < layout->width; i++)
	{
		const LayoutColumn *column = &layout->columns[i];

		if (string_position(names, column->name) != i)
			report_duplicate_column(mview->label, column->name);
		if (get_typtype(layout_column_type(column)) == TYPTYPE_PSEUDO)
			ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
					errmsg("column \"%s\" of materialized view %s has pseudo-type %s", column->name,
						   mview->label, column->type_name),
					errhint("Cast it to a named type, or to text."));
		if (mview->link)
			columns = lappend(columns, makeColumnDef(column->name, layout_column_type(column),
													 column->typmod, InvalidOid));
	}

	/* This spares the primary key a scan. */
	Assert(columns != NIL);
	for (int i = 0; i < description->key.count; i++)
		list_nth_node(ColumnDef, columns, description->key.columns[i])->is_not_null = true;
	return columns;
}

/* Of what the parser makes of the text, only the options are used. */
static List *
parse_storage(const char *storage)
{
	ErrorData *error;
	List *statements;
	CreateStmt *create;

	while (scanner_isspace(*storage))
		storage++;
	if (*storage == '\0')
		return NIL;
	statements = try_raw_parser(
		psprintf(*storage == '(' ? "CREATE TABLE t () WITH %s\n" : "CREATE TABLE t () WITH (%s\n)",
				 storage),
		&error);
	create = list_length(statements) == 1 ? (CreateStmt *) linitial_node(RawStmt, statements)->stmt
										  : NULL;
	if (create == NULL || !IsA(create, CreateStmt) || create->tablespacename ||
		create->oncommit != ONCOMMIT_NOOP)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("invalid storage parameters \"%s\"", storage),
				errhint("Write them as in CREATE TABLE ... WITH, for example 'fillfactor = 70'."));
	return create->options;
}

static bool
sets_fillfactor(const List *options)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, "fillfactor") == 0)
			return true;
	return false;
}

Oid
table_create(RangeVar *name, List *columns, const char *tablespace, const char *storage, bool keyed)
{
	CreateStmt *create = makeNode(CreateStmt);
	Oid schema = RangeVarGetCreationNamespace(name);
	ErrorHint hint;

	create->relation = makeRangeVar(get_namespace_name(schema), name->relname, -1);
	create->tableElts = columns;
	create->options = storage ? parse_storage(storage) : NIL;
	if (keyed && !sets_fillfactor(create->options))
		create->options = lappend(
			create->options, makeDefElem("fillfactor", (Node *) makeInteger(KEYED_FILLFACTOR), -1));
	if (tablespace && tablespace[0])
		create->tablespacename = parse_global_name(tablespace, "tablespace");
	hint_begin(&hint, ERRCODE_DUPLICATE_COLUMN, "Give the query's column another name with AS.");
	run_utility((Node *) create, "CREATE TABLE");
	hint_end(&hint);
	return get_relname_relid(name->relname, schema);
}

static char *
type_sql(Oid type, int32 typmod)
{
	return format_type_extended(type, typmod,
								FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
}

static void
add_column(const Mview *mview, const ColumnDef *column)
{
	run_command("ALTER TABLE %s ADD COLUMN %s %s %s%s", mview->label,
				quote_identifier(column->colname),
				type_sql(column->typeName->typeOid, column->typeName->typemod),
				OidIsValid(column->collOid) ? "COLLATE " : "",
				OidIsValid(column->collOid) ? generate_collation_name(column->collOid) : "");
}

static void
drop_column(const Mview *mview, const char *name)
{
	if (get_attnum(mview->relid, name) != InvalidAttrNumber)
		run_command("ALTER TABLE %s DROP COLUMN %s", mview->label, quote_identifier(name));
}

/* Whether nothing but its values would be lost with the column. */
static bool
column_is_bare(Oid relid, AttrNumber attnum)
{
	return catalog_row(
			   "SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum = $2"
			   " AND NOT attnotnull AND attacl IS NULL AND col_description($1, $2) IS NULL"
			   " AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass"
			   "                 AND refobjid = $1 AND refobjsubid = $2)",
			   "oi", relid, attnum) != NULL;
}

/*
 * Gives the table the columns of a new query; table_retype sees to their types.
 * A column can only be moved by adding it again, so one that has dependents
 * stays out of order.
 */
void
table_reshape(const Mview *mview, const List *old_names, const List *columns)
{
	AttrNumber previous = InvalidAttrNumber;
	ListCell *cell;

	foreach(cell, old_names)
		if (string_position(mview->query_columns, lfirst(cell)) < 0)
			drop_column(mview, lfirst(cell));
	foreach(cell, columns)
	{
		ColumnDef *column = lfirst(cell);
		AttrNumber attnum = get_attnum(mview->relid, column->colname);

		if (attnum <= 0 || (attnum < previous && column_is_bare(mview->relid, attnum)))
		{
			drop_column(mview, column->colname);
			add_column(mview, column);
			attnum = get_attnum(mview->relid, column->colname);
		}
		else if (attnum < previous)
			ereport(NOTICE,
					errmsg("column \"%s\" of %s stays before columns that it follows in the query",
						   column->colname, mview->label),
					errdetail("An index, constraint, grant, comment or view depends on it."));
		previous = Max(previous, attnum);
	}
}

/* Whether the table's column holds each value of the layout's unchanged. */
static bool
column_fits(const Mview *mview, const char *name, const LayoutColumn *column)
{
	AttrNumber attnum = get_attnum(mview->relid, name);
	Oid wanted = layout_column_type(column);
	Oid type;
	int32 typmod;
	Oid collation;

	if (attnum <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("materialized view %s has no column \"%s\"", mview->label, name),
				errhint("Add it with type %s, or take it out of the query.",
						type_sql(wanted, column->typmod)));
	get_atttypetypmodcoll(mview->relid, attnum, &type, &typmod, &collation);
	if (getBaseTypeAndTypmod(type, &typmod) == getBaseType(wanted) &&
		(typmod == column->typmod || typmod < 0))
		return true;
	if (mview->prebuilt)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of %s has type %s, but its query gives %s", name,
					   mview->label, format_type_with_typemod(type, typmod),
					   format_type_with_typemod(wanted, column->typmod)),
				errhint("Alter the column, or cast it in the query."));
	return false;
}

/* The numbers of the layout's columns that the table must be retyped for. */
List *
table_mismatched_columns(const Mview *mview, const Layout *layout)
{
	List *mismatched = NIL;

	if (layout->width != list_length(mview->table_columns))
		report_damaged_data("The master's answer has other columns than the view.");
	for (int i = 0; i < layout->width; i++)
		if (!column_fits(mview, list_nth(mview->table_columns, i), &layout->columns[i]))
			mismatched = lappend_int(mismatched, i);
	return mismatched;
}

void
table_retype(const Mview *mview, const Layout *layout, const List *columns)
{
	ListCell *cell;

	foreach(cell, columns)
	{
		const LayoutColumn *column = &layout->columns[lfirst_int(cell)];
		const char *name = quote_identifier(list_nth(mview->table_columns, lfirst_int(cell)));
		char *type = type_sql(layout_column_type(column), column->typmod);
		ErrorHint hint;

		ereport(NOTICE,
				errmsg("column %s of %s takes its query's type, %s", name, mview->label, type));
		hint_begin(
			&hint, ANY_ERROR,
			psprintf(
				"The query now gives column %s the type %s. Drop what depends on the column, or cast it to the old type with repl.alter_mview(..., query => ...).",
				name, type));
		run_command("ALTER TABLE %s ALTER COLUMN %s TYPE %s USING %s::pg_catalog.text::%s",
					mview->label, name, type, name, type);
		hint_end(&hint);
	}
}

int64
table_count_rows(const Mview *mview)
{
	Target *target = target_open(mview->relid, AccessShareLock, &(Layout){0}, NIL, &(RowKey){0},
								 GetLatestSnapshot());
	int64 rows = target_count_rows(target, PG_INT64_MAX);

	target_close(target);
	return rows;
}

/* Sets how many rows went.  False if another table's foreign key prevents it. */
bool
table_truncate(const Mview *mview, int64 *rows)
{
	bool partitioned = get_rel_relkind(mview->relid) == RELKIND_PARTITIONED_TABLE;
	int level;

	if (heap_truncate_find_FKs(partition_tree(mview->relid, AccessShareLock)) != NIL)
		return false;
	LockRelationOid(mview->relid, AccessExclusiveLock);
	*rows = table_count_rows(mview);
	level = NewGUCNestLevel();
	setting_pin("session_replication_role", "replica");
	guard_run_truncate(mview->id,
					   psprintf("TRUNCATE %s %s", partitioned ? "" : "ONLY", mview->label));
	AtEOXact_GUC(false, level);
	return true;
}
