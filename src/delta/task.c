/*
 * task.c
 *		Planning a run's queries, keeping the plans, and running them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "port/pg_bitutils.h"
#include "tcop/tcopprot.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/identity.h"
#include "delta/task.h"

/* Storing a row and reading it back, in the planner's units. */
#define COST_OF_ROW 0.04
#define ROWS_BETWEEN_CHECKS 1024

/* A plan this cheap is not worth trying a second for. */
#define NEGLIGIBLE_COST 50.0

typedef struct KeptPlan
{
	Task task; /* without its rows */
	uint32 variant;
	Bitmapset *changed;
	Bitmapset *with_totals;
	PlannedStmt *statement;
	TupleDesc desc;
	List *sources;
	double cost;
} KeptPlan;

typedef struct Collector
{
	DestReceiver receiver;
	Run *run;
	Rows *into;
	int64 weight;	 /* 0 if each row has its own */
	double received; /* beyond those that were paid for */
} Collector;

/* The planner is told how many rows there are. */
RangeTblEntry *
rows_entry(const Task *task, int number)
{
	const Rows *rows = list_nth(task->rows, number);
	RangeTblEntry *entry = source_entry(READ_ROWS, number, rows->desc, rows->desc->natts);

	entry->enrtuples = (double) Max(rows->count, 1);
	return entry;
}

/* True of the rows that came if the plan is run for now, else of those that went. */
Node *
weight_suits_moment(Node *weight)
{
	Param *now = makeNode(Param);
	Const *zero = makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(0), false, true);

	now->paramkind = PARAM_EXTERN;
	now->paramid = 1;
	now->paramtype = BOOLOID;
	now->paramtypmod = now->location = -1;
	return (Node *) makeFuncExpr(
		F_BOOLEQ, BOOLOID,
		list_make2(now, makeFuncExpr(F_INT8GT, BOOLOID, list_make2(weight, zero), InvalidOid,
									 InvalidOid, COERCE_EXPLICIT_CALL)),
		InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

/* For a task whose subject is its query. */
Query *
build_subject(const Run *run, const Task *task)
{
	return copyObjectImpl(task->subject);
}

/*
 * Rows that have just changed, and the indexes that lead to them, are likely to be
 * in memory.  What the planner concludes from a constraint need not hold of the past.
 */
static int
pin_planner_settings(const Task *task)
{
	int level = NewGUCNestLevel();

	if (task->rows)
	{
		setting_pin("random_page_cost", psprintf("%g", Min(random_page_cost, seq_page_cost / 2)));
		setting_pin("jit", "off");
	}
	setting_pin("from_collapse_limit", "11");
	setting_pin("join_collapse_limit", "11");
	setting_pin("constraint_exclusion", "off");
#if PG_VERSION_NUM >= 180000
	setting_pin("enable_self_join_elimination", "off");
#endif
	return level;
}

static KeptPlan
plan_query(Expansion *expansion, const Task *task, const Query *unexpanded)
{
	Query *query = copyObjectImpl(unexpanded);
	KeptPlan plan = {0};

	expand_query(expansion, query);
	if (expansion->sideways && !expansion->went_sideways)
		return plan;
	plan.statement = pg_plan_query(query, QUERY_LABEL, task->plan_options, NULL);
	plan.sources = expansion->sources;
	plan.cost = plan.statement->planTree->total_cost + expansion->cost;
	return plan;
}

/* Whether keys are better carried into subqueries depends on their indexes, so we try both. */
static KeptPlan
cheaper_plan(const Run *run, const Task *task, const Query *query, bool uses_totals)
{
	int level = pin_planner_settings(task);
	KeptPlan plain = plan_query(&(Expansion){.run = run, .uses_totals = uses_totals}, task, query);
	KeptPlan sideways = {0};

	if (task->rows && plain.cost > NEGLIGIBLE_COST)
		sideways = plan_query(
			&(Expansion){.run = run, .uses_totals = uses_totals, .sideways = true}, task, query);
	AtEOXact_GUC(false, level);
	return sideways.statement && sideways.cost < plain.cost ? sideways : plain;
}

/* One plan serves from 2 to 7 rows, another from 8 to 31, and so on. */
static uint32
task_variant(const Run *run, const Task *task)
{
	uint32 hash = run->variant;
	ListCell *cell;

	/* A past scan may have to go through its table's changes each time. */
	foreach(cell, run->tree->tables)
		if (changes_of(run, lfirst(cell)))
			hash = hash_combine(
				hash, pg_leftmost_one_pos64(changes_of(run, lfirst(cell))->count | 1) / 4);
	foreach(cell, task->rows)
	{
		const Rows *rows = lfirst(cell);

		hash = hash_combine(hash, rows ? (pg_leftmost_one_pos64(rows->count | 1) + 1) / 2 : 0);
	}
	return hash;
}

/* What a task's query may depend on; a hash will do for the rest. */
static KeptPlan
plan_key(const Run *run, const Task *task, bool uses_totals)
{
	KeptPlan key = {.task = *task,
					.variant = task_variant(run, task),
					.changed = bms_intersect(run->changed, task->op->below)};

	for (int id = 0; uses_totals && id <= task->op->id; id++)
		if (run->progress[id].groups != TOTALS_NOT_KEPT)
			key.with_totals = bms_add_member(key.with_totals, id);
	key.task.rows = NIL;
	for (int i = 0; i < list_length(task->rows); i++)
		key.task.rows = lappend_int(key.task.rows, list_nth(task->rows, i) != NULL);
	return key;
}

static bool
keys_match(const KeptPlan *a, const KeptPlan *b)
{
	return a->task.build == b->task.build && a->task.subject == b->task.subject &&
		   a->task.detail == b->task.detail && a->task.plan_options == b->task.plan_options &&
		   a->variant == b->variant && equal(a->task.rows, b->task.rows) &&
		   bms_equal(a->changed, b->changed) && bms_equal(a->with_totals, b->with_totals);
}

static KeptPlan *
get_plan(Run *run, const Task *task, bool uses_totals)
{
	KeptPlan key = plan_key(run, task, uses_totals);
	MemoryContext scratch;
	MemoryContext caller;
	KeptPlan *kept;
	KeptPlan plan;
	Query *query;
	ListCell *cell;

	foreach(cell, task->op->plans)
		if (keys_match(lfirst(cell), &key))
			return lfirst(cell);
	scratch = AllocSetContextCreate(CurrentMemoryContext, "repl planning", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	query = task->build(run, task);
	plan = cheaper_plan(run, task, query, uses_totals);

	MemoryContextSwitchTo(run->tree->plan_context);
	kept = palloc(sizeof(KeptPlan));
	*kept = (KeptPlan){*task,
					   key.variant,
					   bms_copy(key.changed),
					   bms_copy(key.with_totals),
					   copyObject(plan.statement),
					   weighted_desc(query_outputs(query), !task->weighted),
					   copyObject(plan.sources),
					   plan.cost};
	kept->task.rows = list_copy(key.task.rows);
	task->op->plans = lappend(task->op->plans, kept);
	run->tree->plans++;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return kept;
}

static void
provide(QueryEnvironment *environment, char *name, TupleDesc desc, void *data)
{
	EphemeralNamedRelation relation = palloc0(sizeof(EphemeralNamedRelationData));

	relation->md.name = name;
	relation->md.tupdesc = desc;
	relation->reldata = data;
	register_ENR(environment, relation);
}

static QueryEnvironment *
provide_sources(Run *run, const Task *task, const KeptPlan *plan, Moment moment)
{
	QueryEnvironment *environment = create_queryEnv();
	ListCell *cell;

	foreach(cell, task->rows)
		if (lfirst(cell))
			provide(environment, source_name(READ_ROWS, foreach_current_index(cell)),
					((Rows *) lfirst(cell))->desc, ((Rows *) lfirst(cell))->store);
	foreach(cell, plan->sources)
	{
		char *name = strVal(lfirst(cell));
		const Op *op = list_nth(run->tree->ops, name_number(name));
		Reading reading = name_reading(name);

		if (reading == READ_MOMENT)
			reading = moment == MOMENT_NOW ? READ_NOW : READ_BEFORE;
		provide(
			environment, name, op->desc,
			op->kind == OP_TABLE
				? past_for_scan(run, op, reading)
				: totals_rows(run, op, reading == READ_NOW ? MOMENT_NOW : MOMENT_BEFORE)->store);
	}
	return environment;
}

static void
execute(Run *run, const Task *task, const KeptPlan *plan, Moment moment, DestReceiver *receiver)
{
	QueryEnvironment *environment = provide_sources(run, task, plan, moment);
	ParamListInfo parameters = makeParamList(1);
	QueryDesc *query;

	if (run->outcome != RUN_GOING)
		return;
	parameters->params[0] =
		(ParamExternData){.value = BoolGetDatum(moment == MOMENT_NOW), .ptype = BOOLOID};
	query = CreateQueryDesc(plan->statement, QUERY_LABEL, GetActiveSnapshot(), InvalidSnapshot,
							receiver, parameters, environment, 0);
	ExecutorStart(query, EXEC_FLAG_SKIP_TRIGGERS);
	ExecutorRun(query, ForwardScanDirection, 0);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

static bool
collect_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Collector *collector = (Collector *) receiver;

	slot_getallattrs(slot);
	rows_add(collector->into, slot->tts_values, slot->tts_isnull,
			 collector->weight ? collector->weight
							   : DatumGetInt64(slot->tts_values[collector->into->width]));
	if (++collector->received < ROWS_BETWEEN_CHECKS)
		return run_has_time(collector->run);
	collector->received = 0;

	/*
	 * Reckoning a complete refresh takes planning, which must wait until the executor has stopped.
	 */
	collector->run->spent += ROWS_BETWEEN_CHECKS * COST_OF_ROW;
	return collector->run->cost_of_complete == 0 || run_can_afford(collector->run, 0);
}

double
task_cost(Run *run, const Task *task)
{
	return get_plan(run, task, true)->cost;
}

double
task_estimate_rows(Run *run, const Task *task)
{
	return get_plan(run, task, true)->statement->planTree->plan_rows;
}

static double
cost_with_rows(const KeptPlan *plan)
{
	return plan->cost + COST_OF_ROW * plan->statement->planTree->plan_rows;
}

static void
collect(Run *run, const Task *task, const KeptPlan *plan, Moment moment, Rows *into)
{
	Collector collector = {*None_Receiver, run, into, task->weighted ? 0 : moment,
						   -plan->statement->planTree->plan_rows};

	collector.receiver.receiveSlot = collect_row;

	/* After the last recomputation has begun, finishing beats starting over. */
	if (run->is_finishing)
	{
		run->may_give_up = NULL;
		run->cost_of_complete = 0;
	}
	if (run->outcome == RUN_GOING)
		execute(run, task, plan, moment, &collector.receiver);
}

/* Adds the query's rows to "into" or, if that is NULL, to new ones.  Returns them. */
Rows *
task_run(Run *run, const Task *task, Moment moment, Rows *into)
{
	KeptPlan *plan = get_plan(run, task, true);

	if (into == NULL)
		into = run_rows(run, plan->desc);
	(void) run_spend(run, cost_with_rows(plan));
	collect(run, task, plan, moment, into);
	return into;
}

/* For both moments. */
void
task_run_twice(Run *run, const Task *task, Rows *into)
{
	KeptPlan *plan = get_plan(run, task, true);

	(void) run_spend(run, 2 * cost_with_rows(plan));
	collect(run, task, plan, MOMENT_BEFORE, into);
	collect(run, task, plan, MOMENT_NOW, into);
}

static Query *
build_whole_query(const Run *run, const Task *task)
{
	Query *query = sortable_query_of_entry(op_entry(task->op, READ_NOW));

	query->sortClause = copyObject(run->tree->order);
	return query;
}

double
whole_query_cost(Run *run)
{
	Task task = {run->tree->root, build_whole_query, .plan_options = CURSOR_OPT_PARALLEL_OK};

	return get_plan(run, &task, false)->cost;
}

/* Gives the query's rows as a later run will expect them. */
void
run_whole_query(Run *run, int plan_options, DestReceiver *receiver)
{
	Task task = {run->tree->root, build_whole_query, .plan_options = plan_options};

	execute(run, &task, get_plan(run, &task, true), MOMENT_NOW, receiver);
}
