/*
 * shortcut.c
 *		Recording a row as it changes, instead of after its statement.
 *
 * For an AFTER trigger the server queues each row in memory, and fetches it again
 * when the statement ends.  That costs more than recording it.  So, for a bulk
 * statement, we give the capture trigger a WHEN condition that records the row
 * and says no.  A condition in the catalog would be parsed anew by each statement,
 * and could be called by anyone.
 *
 * Writes that we do not see starting reach the trigger itself: COPY, rows routed
 * to a partition, a subscription's, and the statement that loads this library.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "executor/executor.h"
#include "utils/rel.h"

#include "base/catalog.h"
#include "log/capture.h"
#include "log/definition.h"
#include "log/member.h"

#define MANY_ROWS 10

typedef struct Condition
{
	ExprState state;
	Relation rel;
	const Trigger *trigger;
} Condition;

static ExecutorStart_hook_type next_hook;

/* The executor puts OLD in the inner slot and NEW in the outer. */
static Datum
record_and_decline(ExprState *state, ExprContext *context, bool *isnull)
{
	const Condition *condition = (Condition *) state;

	capture_row(condition->rel, condition->trigger, context->ecxt_innertuple,
				context->ecxt_outertuple, true);
	*isnull = false;
	return BoolGetDatum(false);
}

static bool
is_capture_trigger(const Trigger *trigger)
{
	return TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_AFTER(trigger->tgtype) &&
		   trigger->tgqual == NULL &&
		   (triggers_id_from_name(&capture_triggers, trigger->tgname) != 0 ||
			triggers_id_from_name(&member_triggers, trigger->tgname) != 0) &&
		   (capture_is_known(trigger->tgoid) ||
			trigger->tgfoid == catalog_function(capture_triggers.function));
}

/* The triggers here are the statement's own copy. */
static void
add_conditions(ResultRelInfo *target, EState *estate)
{
	for (int i = 0; i < target->ri_TrigDesc->numtriggers; i++)
	{
		Trigger *trigger = &target->ri_TrigDesc->triggers[i];
		Condition *condition;

		if (!is_capture_trigger(trigger))
			continue;
		condition = MemoryContextAlloc(estate->es_query_cxt, sizeof(Condition));
		*condition = (Condition){
			{.type = T_ExprState, .flags = EEO_FLAG_IS_QUAL, .evalfunc = record_and_decline},
			target->ri_RelationDesc,
			trigger};
		trigger->tgqual = "";
		target->ri_TrigWhenExprs[i] = &condition->state;
	}
}

/* A few queued rows cost nothing, and small transactions measure faster without the shortcut. */
static bool
may_write_many_rows(const PlannedStmt *statement)
{
	const Plan *top = statement->planTree;

	return statement->hasModifyingCTE ||
		   (IsA(top, ModifyTable) && outerPlan(top)->plan_rows >= MANY_ROWS);
}

static void
start_executor(QueryDesc *query, int flags)
{
	ListCell *cell;

	(next_hook ? next_hook : standard_ExecutorStart)(query, flags);
	if (!may_write_many_rows(query->plannedstmt))
		return;
	foreach(cell, query->estate->es_opened_result_relations)
	{
		ResultRelInfo *target = lfirst(cell);

		if (target->ri_TrigDesc && target->ri_RelationDesc->rd_rel->relkind == RELKIND_RELATION)
			add_conditions(target, query->estate);
	}
}

void
capture_shortcut_install(void)
{
	next_hook = ExecutorStart_hook;
	ExecutorStart_hook = start_executor;
}
