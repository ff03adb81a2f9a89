/*
 * snapshots.c
 *		Letting queries see one instant of each link, in a READ COMMITTED transaction.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "base/compat.h"
#include "synonym/synonym.h"
#include "synonym/target.h"

typedef struct Readings
{
	List *links;
	List *repeated; /* those that are read more than once */
} Readings;

static void
add_reading(Readings *readings, Oid synonym, Oid role)
{
	Link *link =
		link_get_as(GetForeignServerIdByRelId(synonym), OidIsValid(role) ? role : GetUserId());

	if (list_member_ptr(readings->links, link))
		readings->repeated = lappend(readings->repeated, link);
	readings->links = list_append_unique_ptr(readings->links, link);
}

static bool
find_readings(Node *node, void *readings)
{
	Query *query = (Query *) node;
	ListCell *cell;
	ListCell *member;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, find_readings, readings);
	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind != RTE_RELATION)
			continue;
		foreach(member, entry->inh ? find_all_inheritors(entry->relid, AccessShareLock, NULL)
								   : list_make1_oid(entry->relid))
			if (is_remote_synonym(lfirst_oid(member)))
				add_reading(readings, lfirst_oid(member), range_table_role(query, entry));
	}
	return query_tree_walker(query, find_readings, readings, 0);
}

/* For rewritten queries that the current role is to run.  Returns what to give back afterwards. */
List *
borrow_snapshots(const List *queries)
{
	Readings readings = {0};
	List *borrowed = NIL;
	ListCell *cell;

	if (!IsolationUsesXactSnapshot())
		(void) find_readings((Node *) queries, &readings);
	foreach(cell, readings.links)
	{
		Link *link = lfirst(cell);

		if (!link->borrowed && link_borrow_snapshot(link, list_member_ptr(readings.repeated, link)))
			borrowed = lappend(borrowed, link);
	}
	return borrowed;
}

void
return_snapshots(const List *links)
{
	ListCell *cell;

	foreach(cell, links)
		link_return_snapshot(lfirst(cell));
}
