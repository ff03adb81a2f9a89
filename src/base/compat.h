/*
 * compat.h
 *		Lets callers use the newest server's signatures on PostgreSQL 15 to 18.
 */
#ifndef REPL_COMPAT_H
#define REPL_COMPAT_H

#include "access/attmap.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/pg_class.h"
#include "catalog/pg_foreign_server.h"
#include "commands/explain.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"
#include "parser/parse_relation.h"
#include "parser/parse_type.h"
#include "postmaster/bgworker.h"
#include "rewrite/rewriteHandler.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"
#include "tcop/pquery.h"
#include "utils/acl.h"
#include "utils/regproc.h"
#include "utils/tuplesort.h"

#if PG_VERSION_NUM < 150000
#error "repl needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#define only_summarizing(update_indexes) ((update_indexes) == TU_Summarizing)
#define table_status_relid(status) ((status)->id)
#else
typedef bool TU_UpdateIndexes;
#define TU_None false
#define only_summarizing(update_indexes) false
#define table_status_relid(status) ((status)->t_id)
#define object_ownercheck(class, object, role)                                                     \
	((class) == RelationRelationId ? pg_class_ownercheck(object, role)                             \
								   : pg_foreign_server_ownercheck(object, role))
#define ExecInsertIndexTuples(info, slot, estate, update, no_error, conflict, arbiters, summary)   \
	ExecInsertIndexTuples(info, slot, estate, update, no_error, conflict, arbiters)
#define EvalPlanQualInit(epq, estate, plan, marks, param, results)                                 \
	EvalPlanQualInit(epq, estate, plan, marks, param)
#define ExecuteTruncateGuts(rels, relids, logged, behavior, restart, as_owner)                     \
	ExecuteTruncateGuts(rels, relids, logged, behavior, restart)
#define build_attrmap_by_name_if_req(from, to, missing_ok) build_attrmap_by_name_if_req(from, to)
#define flatten_join_alias_vars(root, query, node) flatten_join_alias_vars(query, node)
#define check_can_set_role(member, role) check_is_member_of_role(member, role)
#define parseTypeString(string, type, typmod, escontext)                                           \
	parseTypeString(string, type, typmod, false)
#define stringToQualifiedNameList(string, escontext) stringToQualifiedNameList(string)
#endif

#if PG_VERSION_NUM >= 170000
#define create_wait_event_set(count) CreateWaitEventSet(NULL, count)
#define virtual_xact_proc(vxid) ProcNumberGetProc((vxid).procNumber)
#else
#define create_wait_event_set(count) CreateWaitEventSet(CurrentMemoryContext, count)
#define virtual_xact_proc(vxid) BackendIdGetProc((vxid).backendId)
#define reindex_relation(stmt, relid, flags, params) reindex_relation(relid, flags, params)
#define BGWORKER_BYPASS_ROLELOGINCHECK 0
#define LockHeldByMe(tag, mode, or_stronger) LockHeldByMe(tag, mode)
#define index_insert_cleanup(index, info) ((void) 0)
#endif

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define EXECUTOR_RUN_ARGUMENTS query, direction, count
#else
#define EXECUTOR_RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define EXECUTOR_RUN_ARGUMENTS query, direction, count, once
#if PG_VERSION_NUM >= 170000
#define PATH_END(restrictions, private) restrictions, private
#else
#define PATH_END(restrictions, private) private
#endif
#define create_foreignscan_path(root, rel, target, rows, disabled, startup, total, keys, outer,    \
								path, restrictions, private)                                       \
	create_foreignscan_path(root, rel, target, rows, startup, total, keys, outer, path,            \
							PATH_END(restrictions, private))
#define create_foreign_join_path(root, rel, target, rows, disabled, startup, total, keys, outer,   \
								 path, restrictions, private)                                      \
	create_foreign_join_path(root, rel, target, rows, startup, total, keys, outer, path,           \
							 PATH_END(restrictions, private))
#define create_foreign_upper_path(root, rel, target, rows, disabled, startup, total, keys, path,   \
								  restrictions, private)                                           \
	create_foreign_upper_path(root, rel, target, rows, startup, total, keys, path,                 \
							  PATH_END(restrictions, private))
#define ExecutorRun(query, direction, count) ExecutorRun(query, direction, count, true)
#define index_beginscan(heap, index, snapshot, instrument, nkeys, norderbys)                       \
	index_beginscan(heap, index, snapshot, nkeys, norderbys)
#define expand_generated_columns_in_expr(node, rel, rt_index) (node)
#define flatten_group_exprs(root, query, node) (node)
#define heap_form_minimal_tuple(desc, values, nulls, extra)                                        \
	heap_form_minimal_tuple(desc, values, nulls)
#define expandRTE(entry, index, levels, returning, location, dropped, names, columns)              \
	expandRTE(entry, index, levels, location, dropped, names, columns)
#endif

#if PG_VERSION_NUM < 160000
#define ExecBRUpdateTriggers(estate, epq, info, tid, fdw, slot, result, failure, merge)            \
	ExecBRUpdateTriggers(estate, epq, info, tid, fdw, slot, failure)
#define ExecBRDeleteTriggers(estate, epq, info, tid, fdw, slot, result, failure, merge)            \
	ExecBRDeleteTriggers(estate, epq, info, tid, fdw, slot)
#elif PG_VERSION_NUM < 180000
#define ExecBRUpdateTriggers(estate, epq, info, tid, fdw, slot, result, failure, merge)            \
	ExecBRUpdateTriggers(estate, epq, info, tid, fdw, slot, result, failure)
#define ExecBRDeleteTriggers(estate, epq, info, tid, fdw, slot, result, failure, merge)            \
	ExecBRDeleteTriggers(estate, epq, info, tid, fdw, slot, result, failure)
#endif

static inline void
portal_run(Portal portal, DestReceiver *receiver, QueryCompletion *completion)
{
#if PG_VERSION_NUM >= 180000
	(void) PortalRun(portal, FETCH_ALL, true, receiver, receiver, completion);
#else
	(void) PortalRun(portal, FETCH_ALL, true, true, receiver, receiver, completion);
#endif
}

static inline AclResult
foreign_server_aclcheck(Oid server, Oid role, AclMode mode)
{
#if PG_VERSION_NUM >= 160000
	return object_aclcheck(ForeignServerRelationId, server, role, mode);
#else
	return pg_foreign_server_aclcheck(server, role, mode);
#endif
}

/* The next by-reference datum of a sort, palloc'd; NULL at the end. */
static inline void *
tuplesort_copy_next(Tuplesortstate *sort)
{
	Datum value;
	bool isnull;

#if PG_VERSION_NUM >= 160000
	if (!tuplesort_getdatum(sort, true, true, &value, &isnull, NULL))
#else
	if (!tuplesort_getdatum(sort, true, &value, &isnull, NULL))
#endif
		return NULL;
	return DatumGetPointer(value);
}

/* Says which outer join, if not 0, can make the variable null. */
static inline void
set_nulling_join(Var *var, int join)
{
#if PG_VERSION_NUM >= 160000
	var->varnullingrels = join ? bms_make_singleton(join) : NULL;
#endif
}

/* For a table whose privileges were checked elsewhere. */
static inline void
require_no_privileges(Query *query, RangeTblEntry *entry)
{
#if PG_VERSION_NUM >= 160000
	(void) addRTEPermissionInfo(&query->rteperminfos, entry);
#endif
}

/* Whose privileges count for the table; InvalidOid for the current role's. */
static inline Oid
range_table_role(const Query *query, RangeTblEntry *entry)
{
#if PG_VERSION_NUM >= 160000
	return entry->perminfoindex ? getRTEPermissionInfo(query->rteperminfos, entry)->checkAsUser
								: InvalidOid;
#else
	return entry->checkAsUser;
#endif
}

/* The same for a table that is being written, but never InvalidOid. */
static inline Oid
result_relation_role(ResultRelInfo *target, EState *estate)
{
#if PG_VERSION_NUM >= 160000
	return ExecGetResultRelCheckAsUser(target, estate);
#else
	const ResultRelInfo *named =
		target->ri_RootResultRelInfo ? target->ri_RootResultRelInfo : target;
	Oid role = exec_rt_fetch(named->ri_RangeTableIndex, estate)->checkAsUser;

	return OidIsValid(role) ? role : GetUserId();
#endif
}

/* Lists another query's table or view in "query", with the privileges that it needs there. */
static inline void
add_unread_table(Query *query, const Query *from, RangeTblEntry *entry)
{
	RangeTblEntry *copy = memcpy(palloc(sizeof(RangeTblEntry)), entry, sizeof(RangeTblEntry));

	copy->rtekind = RTE_RELATION;
	copy->subquery = NULL;
	copy->inh = false;
#if PG_VERSION_NUM >= 160000
	if (entry->perminfoindex)
	{
		query->rteperminfos =
			lappend(query->rteperminfos, getRTEPermissionInfo(from->rteperminfos, entry));
		copy->perminfoindex = list_length(query->rteperminfos);
	}
#endif
	query->rtable = lappend(query->rtable, copy);
}

/* The planner computes them, so they are never read or stored. */
#define is_virtual_column(attribute) ((attribute)->attgenerated == 'v')

static inline bool
has_virtual_columns(Oid relid)
{
#if PG_VERSION_NUM >= 180000
	Relation rel = table_open(relid, NoLock);
	bool found = rel->rd_att->constr && rel->rd_att->constr->has_generated_virtual;

	table_close(rel, NoLock);
	return found;
#else
	return false;
#endif
}

/* 15.20 marks a formed tuple as a datum, whose header has other fields. */
static inline void
clear_transaction_fields(HeapTupleHeader header)
{
	memset(&header->t_choice, 0, sizeof(header->t_choice));
#ifdef HEAP_IS_DATUM
	if (HeapTupleHeaderIsDatum(header))
		HeapTupleHeaderClearDatum(header);
#endif
	ItemPointerSetInvalid(&header->t_ctid);
}

/* For a query that is losing its tables, and whose grouping expressions were flattened. */
static inline void
forget_tables_and_groups(Query *query)
{
#if PG_VERSION_NUM >= 160000
	query->rteperminfos = NIL;
#endif
#if PG_VERSION_NUM >= 180000
	query->hasGroupRTE = false;
#endif
}

/* Makes "entry" the whole range table, with these columns counting as updated. */
static inline void
init_single_range_table(EState *estate, RangeTblEntry *entry, Bitmapset *updated)
{
#if PG_VERSION_NUM >= 160000
	List *permissions = NIL;

	addRTEPermissionInfo(&permissions, entry)->updatedCols = updated;
#if PG_VERSION_NUM >= 180000
	ExecInitRangeTable(estate, list_make1(entry), permissions, bms_make_singleton(1));
#else
	ExecInitRangeTable(estate, list_make1(entry), permissions);
#endif
#else
	entry->updatedCols = updated;
	ExecInitRangeTable(estate, list_make1(entry));
#endif
}

#endif
