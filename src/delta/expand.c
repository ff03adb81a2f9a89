/*
 * expand.c
 *		Replaces the operators that a query reads by their own queries.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "nodes/value.h"

#include "delta/task.h"

/* Fetching a group's totals and finishing its aggregates, in the planner's units. */
#define COST_OF_KEPT_GROUP 0.3

/* How to read the operators at some place in a query. */
typedef struct Place
{
	Expansion *expansion;
	Reading reading;
	bool per_row; /* it is run for each row of a query around it */
} Place;

static void expand_level(Query *query, Place place);

static char *
need_source(Expansion *expansion, Reading reading, const Op *op)
{
	char *name = source_name(reading, op->id);

	expansion->sources = list_append_unique(expansion->sources, makeString(name));
	return name;
}

static void
expand_op(RangeTblEntry *entry, const Op *op, Place place)
{
	Expansion *expansion = place.expansion;
	const Run *run = expansion->run;
	int64 groups = run->progress[op->id].groups;
	Query *query;

	if (name_reading(entry->enrname) != READ_INHERITED)
		place.reading = name_reading(entry->enrname);
	if (!bms_is_member(op->id, run->changed))
		place.reading = READ_NOW;
	if (expansion->uses_totals && groups != TOTALS_NOT_KEPT &&
		!(expansion->sideways && place.per_row && op->nkeys > 0))
	{
		entry->enrname = need_source(expansion, place.reading, op);
		entry->enrtuples = (double) Max(groups, 1);
		expansion->cost += COST_OF_KEPT_GROUP * (double) groups;

		/* A set operation takes nothing but subqueries. */
		*entry = *subquery_entry(query_of_entry(copyObject(entry)));
		return;
	}
	query = copyObject(op->query);
	if (op->kind == OP_TABLE && place.reading != READ_NOW)
		mark_for_past_scan(query, op, need_source(expansion, place.reading, op),
						   changes_of(run, op)->count);
	expand_level(query, place);
	*entry = *subquery_entry(query);
	entry->security_barrier = op->barrier;
}

static bool
expand_sublinks(Node *node, Place *place)
{
	Place inside = *place;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, expand_sublinks, place);
	inside.per_row = refers_outside(node);
	expand_level((Query *) node, inside);
	return false;
}

static void
expand_level(Query *query, Place place)
{
	const Tree *tree = place.expansion->run->tree;
	ListCell *cell;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (place.expansion->sideways)
		place.expansion->went_sideways |= pass_keys_sideways(tree, query);
	foreach(cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);
		const Op *op = entry_op(tree, entry);

		if (op)
			expand_op(entry, op, place);
		else if (entry->subquery)
			expand_level(entry->subquery,
						 (Place){place.expansion, place.reading, place.per_row || entry->lateral});
	}
	if (query->hasSubLinks)
		(void) query_tree_walker(query, expand_sublinks, &place, QTW_IGNORE_RANGE_TABLE);
}

/* In place.  Operators whose entries do not say otherwise are read as of the plan's moment. */
void
expand_query(Expansion *expansion, Query *query)
{
	expand_level(query, (Place){expansion, READ_MOMENT, false});
}
