/*
 * catalog.c
 *		SQL on the extension's own objects, with kept plans.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "tcop/utility.h"
#include "utils/catcache.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/catalog.h"
#include "base/identity.h"
#include "base/names.h"

#define MAX_ARGUMENTS 16

typedef struct Arguments
{
	int count;
	Oid types[MAX_ARGUMENTS];
	Datum values[MAX_ARGUMENTS];
	char nulls[MAX_ARGUMENTS];
} Arguments;

typedef struct KeptPlan
{
	const char *sql;
	SPIPlanPtr plan;
} KeptPlan;

static HTAB *kept_plans;

static Datum
text_array(const List *strings)
{
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach(cell, strings)
		accumArrayResult(array, CStringGetTextDatum(lfirst(cell)), false, TEXTOID,
						 CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

static Datum
int_array(const Bitmapset *members)
{
	ArrayBuildState *array = initArrayResult(INT4OID, CurrentMemoryContext, false);
	int member = -1;

	while ((member = bms_next_member(members, member)) >= 0)
		accumArrayResult(array, Int32GetDatum(member), false, INT4OID, CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

static Datum
oid_array(const List *oids)
{
	ArrayBuildState *array = initArrayResult(OIDOID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach(cell, oids)
		accumArrayResult(array, ObjectIdGetDatum(lfirst_oid(cell)), false, OIDOID,
						 CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

static void
add_argument(Arguments *arguments, Oid type, Datum value)
{
	bool isnull = value == (Datum) 0 && !get_typbyval(type);

	arguments->types[arguments->count] = type;
	arguments->values[arguments->count] = value;
	arguments->nulls[arguments->count++] = isnull ? 'n' : ' ';
}

static void
collect_arguments(Arguments *arguments, const char *types, va_list list)
{
	Assert(strlen(types) <= MAX_ARGUMENTS);
	arguments->count = 0;
	for (; *types; types++)
	{
		const char *string;
		Oid type;

		switch (*types)
		{
			case 'b':
				add_argument(arguments, BOOLOID, BoolGetDatum(va_arg(list, int)));
				break;
			case 'i':
				add_argument(arguments, INT4OID, Int32GetDatum(va_arg(list, int32)));
				break;
			case 'l':
				add_argument(arguments, INT8OID, Int64GetDatum(va_arg(list, int64)));
				break;
			case 'o':
				add_argument(arguments, OIDOID, ObjectIdGetDatum(va_arg(list, Oid)));
				break;
			case 't':
				string = va_arg(list, const char *);
				add_argument(arguments, TEXTOID, string ? CStringGetTextDatum(string) : (Datum) 0);
				break;
			case 'T':
				add_argument(arguments, TEXTARRAYOID, text_array(va_arg(list, List *)));
				break;
			case 'I':
				add_argument(arguments, INT4ARRAYOID, int_array(va_arg(list, Bitmapset *)));
				break;
			case 'O':
				add_argument(arguments, OIDARRAYOID, oid_array(va_arg(list, List *)));
				break;
			case 'B':
				add_argument(arguments, BYTEAOID, PointerGetDatum(va_arg(list, void *)));
				break;
			case 'u':
				add_argument(arguments, UUIDOID, PointerGetDatum(va_arg(list, void *)));
				break;
			case 'z':
				add_argument(arguments, TIMESTAMPTZOID, Int64GetDatum(va_arg(list, int64)));
				break;
			case 'd':
				type = va_arg(list, Oid);
				add_argument(arguments, type, va_arg(list, Datum));
				break;
			default:
				elog(ERROR, "unknown argument type \"%c\"", *types);
		}
	}
}

static SPIPlanPtr
kept_plan(const char *sql, Arguments *arguments)
{
	KeptPlan *kept;
	SPIPlanPtr plan;

	if (kept_plans == NULL)
	{
		HASHCTL control = {.keysize = sizeof(char *), .entrysize = sizeof(KeptPlan)};

		kept_plans = hash_create("repl plans", 64, &control, HASH_ELEM | HASH_BLOBS);
	}
	kept = hash_search(kept_plans, &sql, HASH_FIND, NULL);
	if (kept)
		return kept->plan;

	plan = SPI_prepare_cursor(sql, arguments->count, arguments->types, CURSOR_OPT_GENERIC_PLAN);
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", sql);
	kept = hash_search(kept_plans, &sql, HASH_ENTER, NULL);
	kept->plan = plan;
	return plan;
}

/* Copies SPI's result into the current memory context. */
static List *
copy_result(void)
{
	List *rows = NIL;

	for (uint64 i = 0; SPI_tuptable && i < SPI_processed; i++)
	{
		TupleDesc desc = SPI_tuptable->tupdesc;
		CatalogRow row = palloc0(desc->natts * sizeof(NullableDatum));

		for (int column = 0; column < desc->natts; column++)
		{
			Form_pg_attribute attribute = TupleDescAttr(desc, column);
			Datum value =
				SPI_getbinval(SPI_tuptable->vals[i], desc, column + 1, &row[column].isnull);

			if (!row[column].isnull)
				row[column].value = datumCopy(value, attribute->attbyval, attribute->attlen);
		}
		rows = lappend(rows, row);
	}
	return rows;
}

static SavedIdentity
assume_catalog_owner(void)
{
	SavedIdentity saved = identity_assume(catalog_owner());

	settings_pin_search_path();
	return saved;
}

static List *
run_kept(Snapshot snapshot, const char *sql, const char *types, va_list list)
{
	MemoryContext caller = CurrentMemoryContext;
	SavedIdentity saved = assume_catalog_owner();
	Arguments arguments;
	SPIPlanPtr plan;
	List *rows;

	/* A plan is kept as the tables grow, so it must not count on their being small. */
	setting_pin("enable_seqscan", "off");
	setting_pin("enable_bitmapscan", "off");
	setting_pin("jit", "off");
	SPI_connect();
	collect_arguments(&arguments, types, list);
	PushActiveSnapshot(snapshot ? snapshot : GetLatestSnapshot());
	plan = kept_plan(sql, &arguments);
	if (SPI_execute_snapshot(plan, arguments.values, arguments.nulls, GetActiveSnapshot(),
							 InvalidSnapshot, false, true, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	rows = copy_result();
	SPI_finish();
	identity_restore(saved);
	return rows;
}

List *
catalog_query(const char *sql, const char *types, ...)
{
	va_list list;
	List *rows;

	va_start(list, types);
	rows = run_kept(NULL, sql, types, list);
	va_end(list);
	return rows;
}

CatalogRow
catalog_row(const char *sql, const char *types, ...)
{
	va_list list;
	List *rows;

	va_start(list, types);
	rows = run_kept(NULL, sql, types, list);
	va_end(list);
	return rows ? linitial(rows) : NULL;
}

List *
catalog_query_at(Snapshot snapshot, const char *sql, const char *types, ...)
{
	va_list list;
	List *rows;

	va_start(list, types);
	rows = run_kept(snapshot, sql, types, list);
	va_end(list);
	return rows;
}

static void pg_attribute_printf(1, 0) run_formatted(const char *format, va_list list)
{
	StringInfoData sql;

	SPI_connect();
	initStringInfo(&sql);
	for (;;)
	{
		va_list copy;
		int needed;

		va_copy(copy, list);
		needed = appendStringInfoVA(&sql, format, copy);
		va_end(copy);
		if (needed == 0)
			break;
		enlargeStringInfo(&sql, needed);
	}
	if (SPI_execute(sql.data, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql.data);
	SPI_finish();
}

void
run_command(const char *format, ...)
{
	va_list list;

	va_start(list, format);
	run_formatted(format, list);
	va_end(list);
}

void
catalog_command(const char *format, ...)
{
	SavedIdentity saved = assume_catalog_owner();
	va_list list;

	va_start(list, format);
	run_formatted(format, list);
	va_end(list);
	identity_restore(saved);
}

void
run_utility(Node *statement, const char *sql)
{
	PlannedStmt *planned = makeNode(PlannedStmt);

	planned->commandType = CMD_UTILITY;
	planned->utilityStmt = statement;
	planned->stmt_location = -1;
	ProcessUtility(planned, sql, false, PROCESS_UTILITY_QUERY, NULL, NULL, None_Receiver, NULL);
	CommandCounterIncrement();
}

void
insert_irrevocably(Relation rel, Datum *values, bool *nulls)
{
	heap_insert(rel, heap_form_tuple(RelationGetDescr(rel), values, nulls),
				GetCurrentCommandId(true), HEAP_INSERT_FROZEN | HEAP_INSERT_NO_LOGICAL, NULL);
}

char *
row_text(CatalogRow row, int column)
{
	return row[column].isnull ? NULL : TextDatumGetCString(row[column].value);
}

List *
first_column_oids(const List *rows)
{
	List *oids = NIL;
	ListCell *cell;

	foreach(cell, rows)
		oids = lappend_oid(oids, DatumGetObjectId(((CatalogRow) lfirst(cell))[0].value));
	return oids;
}

List *
row_text_list(CatalogRow row, int column)
{
	List *strings = NIL;
	Datum *elements;
	int count;

	if (row[column].isnull)
		return NIL;
	deconstruct_array(DatumGetArrayTypeP(row[column].value), TEXTOID, -1, false, TYPALIGN_INT,
					  &elements, NULL, &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings, TextDatumGetCString(elements[i]));
	return strings;
}

Bitmapset *
int_array_members(Datum datum)
{
	ArrayType *array = DatumGetArrayTypeP(datum);
	int count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	Bitmapset *members = NULL;

	for (int i = 0; i < count; i++)
		members = bms_add_member(members, ((int32 *) ARR_DATA_PTR(array))[i]);
	return members;
}

/* InvalidOid if there is no such relation in our schema. */
Oid
catalog_find_relation(const char *name)
{
	return get_relname_relid(name, get_namespace_oid(REPL_SCHEMA, true));
}

Oid
catalog_relation(const char *name)
{
	Oid relid = catalog_find_relation(name);

	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation \"%s.%s\" does not exist", REPL_SCHEMA, name));
	return relid;
}

/* For functions that are not overloaded. */
Oid
catalog_function(const char *name)
{
	CatCList *candidates = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	Oid schema = get_namespace_oid(REPL_SCHEMA, true);
	Oid function = InvalidOid;

	for (int i = 0; i < candidates->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&candidates->members[i]->tuple);

		if (form->pronamespace == schema)
			function = form->oid;
	}
	ReleaseSysCacheList(candidates);
	return function;
}

Oid
catalog_owner(void)
{
	return relation_owner(catalog_relation("history_data"));
}

/* Undoes what ALTER DEFAULT PRIVILEGES gave away on a new relation of ours. */
void
catalog_revoke_all(Oid relid)
{
	ListCell *cell;

	foreach(cell, catalog_query("SELECT DISTINCT coalesce(nullif(a.grantee, 0)::regrole::text,"
								"                         'PUBLIC')"
								" FROM pg_class c, aclexplode(c.relacl) a"
								" WHERE c.oid = $1 AND a.grantee <> c.relowner",
								"o", relid))
		catalog_command("REVOKE ALL ON %s FROM %s", relation_sql_name(relid),
						row_text(lfirst(cell), 0));
}

/*
 * Locks a name among those of a table of ours, until the transaction ends.  Returns whether it
 * could.
 */
bool
lock_name_in(const char *table, const char *name, LOCKMODE mode, bool wait)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) name, (int) strlen(name), 0);
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, catalog_relation(table), (uint32) hash,
					   (uint16) (hash >> 32));
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}
