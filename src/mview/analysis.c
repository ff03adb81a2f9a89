/*
 * analysis.c
 *		How a query can be refreshed, remembered with its plans until the catalogs change.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/cache.h"
#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "change/codec.h"
#include "log/definition.h"
#include "mview/analysis.h"
#include "mview/complete.h"

#define MAX_KEPT_ANALYSES 256

typedef struct KeptAnalysis
{
	Analysis analysis;
	Query *analyzed;
	List *locked;
} KeptAnalysis;

static Cache analyses = {.capacity = MAX_KEPT_ANALYSES};

static Layout *
wanted_layout(Oid table, const Bitmapset *wanted)
{
	Relation rel = table_open(table, NoLock);
	Layout *layout = layout_create(bms_num_members(wanted), GetDatabaseEncoding());

	for (int attnum = -1; (attnum = bms_next_member(wanted, attnum)) >= 0;)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(rel), attnum - 1);

		layout_add(layout, pstrdup(NameStr(attribute->attname)), attnum, attribute->atttypid,
				   attribute->atttypmod);
	}
	table_close(rel, NoLock);
	return layout;
}

static bool
log_is_usable(Oid table, Log *log)
{
	return log_find(table, log) && triggers_intact(&capture_triggers, log->id, table);
}

/* Returns the table if it only lacks a working log, else InvalidOid. */
static Oid
add_need(Analysis *analysis, Oid table, Bitmapset *wanted, Bitmapset *pinned, bool create_log)
{
	LogNeed *need = palloc(sizeof(LogNeed));
	const char *obstacle = log_table_obstacle(table);

	*need = (LogNeed){.wanted = wanted, .pinned = pinned};
	if (obstacle)
	{
		analysis->obstacle = obstacle;
		return InvalidOid;
	}
	if (create_log && object_ownercheck(RelationRelationId, table, GetUserId()) &&
		!log_is_usable(table, &need->log))
		log_ensure(table);
	if (!log_is_usable(table, &need->log))
		return table;
	analysis->needs = lappend(analysis->needs, need);
	analysis->layouts = lappend(analysis->layouts, wanted_layout(table, wanted));
	return InvalidOid;
}

static void
report_missing_logs(Analysis *analysis, const List *tables)
{
	const char *name = relation_sql_name(linitial_oid(tables));
	StringInfoData cure;
	ListCell *cell;
	Log log;

	analysis->obstacle =
		log_find(linitial_oid(tables), &log)
			? psprintf("the capture trigger of table %s is missing or disabled", name)
			: psprintf("table %s has no log", name);
	initStringInfo(&cure);
	appendStringInfoString(&cure, "At the master, the table's owner can run:");
	analysis->lacks_logs = analysis->lacks_only_triggers = true;
	foreach(cell, tables)
		analysis->lacks_only_triggers &= log_find(lfirst_oid(cell), &log);
	foreach(cell, tables)
		appendStringInfo(&cure, " SELECT repl.create_log(%s);",
						 quote_literal_cstr(relation_sql_name(lfirst_oid(cell))));
	analysis->cure = cure.data;
}

static void
find_needs(Analysis *analysis, bool create_logs)
{
	const Shape *shape = analysis->shape;
	List *missing = NIL;
	ListCell *cell;

	if (shape)
		missing = list_make1_oid(
			add_need(analysis, shape->table, shape->wanted, shape->pinned, create_logs));

	/* An operator needs the old values of all that it reads. */
	foreach(cell, shape ? NIL : analysis->tree->tables)
	{
		const Op *table = lfirst(cell);

		missing = lappend_oid(
			missing, add_need(analysis, table->relid, table->columns, table->columns, create_logs));
	}
	missing = list_difference_oid(missing, list_make1_oid(InvalidOid));
	if (missing && analysis->obstacle == NULL)
		report_missing_logs(analysis, missing);
}

/* Returns whether the result holds for any session of this role. */
static bool
analyze(Analysis *analysis, const Query *analyzed, bool create_logs)
{
	Query *query = copyObjectImpl(analyzed);
	Shape *shape;

	AcquireRewriteLocks(query, true, false);
	analysis->query = linitial_node(Query, QueryRewrite(query));
	query_check(analysis->query);
	shape = shape_of_query(analysis->query);
	if (shape)
	{
		analysis->shape = shape;
		analysis->key = shape->key;
		analysis->obstacle = shape->obstacle;
		analysis->depends_on_session = shape->depends_on_session;
	}
	else
	{
		Tree *tree = tree_of_query(analysis->query);

		analysis->tree = tree->obstacle ? NULL : tree;
		analysis->key = tree->key;
		analysis->obstacle = tree->obstacle;
		analysis->lacks_only_tables = tree->lacks_only_tables;
		analysis->depends_on_session = tree->depends_on_session;
	}
	analysis->cure = "Use method 'force' or 'complete'.";
	if (analysis->obstacle)
		analysis->obstacle = psprintf("the query has %s", analysis->obstacle);
	else
		find_needs(analysis, create_logs);
	analysis->signature = analysis->obstacle ? "" : analysis_signature(analysis);
	return analysis->obstacle == NULL && !analysis->depends_on_session;
}

/* A stored query is left out, since it is compared instead. */
static List *
relations_read(Query *query)
{
	Oid own_schema = get_namespace_oid(REPL_SCHEMA, false);
	List *relations = NIL;
	List *named;
	List *others;
	bool has_policies;
	ListCell *cell;

	extract_query_dependencies((Node *) query, &named, &others, &has_policies);
	foreach(cell, named)
		if (get_rel_namespace(lfirst_oid(cell)) != own_schema)
			relations = list_concat_unique_oid(relations, partition_tree(lfirst_oid(cell), NoLock));
	return relations;
}

/* Those that hold the definitions of the columns' composite types. */
static List *
add_row_types(List *relations, const List *layouts)
{
	ListCell *cell;
	ListCell *type;

	foreach(cell, layouts)
		for (int i = 0; i < ((Layout *) lfirst(cell))->width; i++)
			foreach(type,
					type_components(layout_column_type(&((Layout *) lfirst(cell))->columns[i])))
				if (OidIsValid(get_typ_typrelid(lfirst_oid(type))))
					relations =
						list_append_unique_oid(relations, get_typ_typrelid(lfirst_oid(type)));
	return relations;
}

/*
 * Locks the tables, and fails unless the role may run the query.  "view" names whose
 * query it is.  The result lasts at least until the transaction ends.
 */
const Analysis *
analysis_of(Query *analyzed, const char *view, AnalysisMode mode)
{
	CacheEntry *entry = mode == ANALYZE_IF_NEEDED ? cache_find(&analyses, view, GetUserId()) : NULL;
	MemoryContext caller;
	KeptAnalysis *kept;
	ListCell *cell;

	foreach(cell, entry ? ((KeptAnalysis *) entry->value)->locked : NIL)
		LockRelationOid(lfirst_oid(cell), AccessShareLock);
	if (entry && entry->valid && equal(((KeptAnalysis *) entry->value)->analyzed, analyzed))
		return entry->value;

	entry = cache_begin(view, GetUserId());
	caller = MemoryContextSwitchTo(entry->context);
	entry->value = kept = palloc0(sizeof(KeptAnalysis));
	kept->analyzed = copyObject(analyzed);
	entry->valid = analyze(&kept->analysis, analyzed, mode == ANALYZE_AND_LOG);
	entry->relations = relations_read(kept->analysis.query);
	kept->locked = list_copy(entry->relations);
	entry->relations = add_row_types(entry->relations, kept->analysis.layouts);
	MemoryContextSwitchTo(caller);
	cache_keep(&analyses, entry);
	return &kept->analysis;
}
