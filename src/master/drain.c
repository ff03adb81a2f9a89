/*
 * drain.c
 *		Having a group's masters push what they have.
 *
 * Their transactions may wait for each other's, so the masters take turns.  One destination is
 * finished before the next, or each round would add as many markers as it passes.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/subtransaction.h"
#include "master/drain.h"
#include "master/steps.h"

typedef struct Route
{
	const MasterGroup *group;
	const char *from;
	const char *to;
	const char *outcome; /* of STEP_PUSH */
} Route;

static void
push_along(void *argument)
{
	Route *route = argument;

	route->outcome = step_at(route->group, route->from, STEP_PUSH, list_make1(pstrdup(route->to)));
}

/* Returns whether it worked. */
static bool
try_route(Route *route, bool asked_for, Tolerance tolerance)
{
	ErrorData *error = NULL;

	if (tolerance == TOLERATE_NONE)
		push_along(route);
	else
		error = try_step(push_along, route);
	if (error && asked_for && tolerance == TOLERATE_OUT_OF_STEP &&
		error->sqlerrcode != ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
		ReThrowError(error);
	return error == NULL;
}

bool
drain_to(const MasterGroup *group, const char *destination, const char *site, Tolerance tolerance)
{
	List *sources = all_masters(group);
	MemoryContext round =
		AllocSetContextCreate(CurrentMemoryContext, "repl drain", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(round);
	uint32 arrived = 0; /* a bit for each source */
	uint32 failed = 0;
	uint32 wanted = 0;

	for (int i = 0; i < list_length(sources); i++)
		if (strcmp(list_nth(sources, i), destination) != 0 &&
			(site == NULL || strcmp(list_nth(sources, i), site) == 0))
			wanted |= 1U << i;
	for (int idle_rounds = 0; (wanted & ~arrived & ~failed) != 0 && idle_rounds < 2; idle_rounds++)
	{
		for (int i = 0; i < list_length(sources); i++)
		{
			Route route = {group, list_nth(sources, i), destination};

			if (strcmp(route.from, destination) == 0 || (failed & 1U << i))
				continue;
			if (!try_route(&route, (wanted & 1U << i) != 0, tolerance))
				failed |= 1U << i;
			else if (route.outcome[0] == '\0')
				arrived |= 1U << i;
			else if (strcmp(route.outcome, PUSH_MOVED) == 0)
				idle_rounds = -1;
		}
		MemoryContextReset(round);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(round);
	return (wanted & ~arrived) == 0;
}

bool
drain(const MasterGroup *group, const char *site, Tolerance tolerance)
{
	bool arrived = true;
	ListCell *cell;

	foreach(cell, all_masters(group))
		arrived &= drain_to(group, lfirst(cell), site, tolerance);
	return arrived;
}
