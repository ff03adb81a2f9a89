/*
 * touched.c
 *		Finding a grouped operator's touched keys, and running a query for those alone.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "delta/stability.h"
#include "delta/task.h"

/* Which keys are null in some rows of a set, and which in all. */
typedef struct NullKeys
{
	uint32 some;
	uint32 all;
} NullKeys;

StaticAssertDecl(INDEX_MAX_KEYS <= 32, "keys must fit a mask");

static Query *
build_distinct_keys(const Run *run, const Task *task)
{
	Query *query = query_create();
	List *columns = query_add_input(query, rows_entry(task, 0));

	for (int i = 0; i < task->op->nkeys; i++)
		query->distinctClause =
			lappend(query->distinctClause,
					default_sort_clause(query, query_add_output(query, list_nth(columns, i))));
	return query;
}

/* Without keys, that is one row of no columns. */
Rows *
touched_keys(Run *run, Op *op)
{
	Rows *changes = changes_of(run, linitial(op->inputs));
	Rows *keys;

	if (op->nkeys == 0)
	{
		keys = run_rows(run, op->key_desc);
		rows_add(keys, keys->values, keys->nulls, 1);
		return keys;
	}
	if (list_length(op->inputs) > 1)
	{
		changes = run_rows(run, ((Op *) linitial(op->inputs))->desc);
		append_input_changes(run, op, changes);
	}
	return task_run(run, &(Task){op, build_distinct_keys, .rows = list_make1(changes)}, MOMENT_NOW,
					NULL);
}

static Node *
row_hash_of(List *values)
{
	return (Node *) makeFuncExpr(catalog_function("row_hash"), INT8OID, values, InvalidOid,
								 InvalidOid, COERCE_EXPLICIT_CALL);
}

/* IS NOT DISTINCT FROM can neither use an index nor be hashed, so it is the last resort. */
static void
match_keys(Query *query, const List *columns, const List *keys, int nkeys, NullKeys nulls)
{
	List *hashed_columns = NIL;
	List *hashed_keys = NIL;

	for (int i = 0; i < nkeys; i++)
	{
		Node *condition = make_equality(list_nth(columns, i), list_nth(keys, i));

		if (nulls.all & (1U << i))
			condition = make_null_test(list_nth(columns, i), IS_NULL);
		else if (nulls.some & (1U << i))
		{
			NodeSetTag(condition, T_DistinctExpr);
			condition = (Node *) make_notclause((Expr *) condition);
			hashed_columns = lappend(hashed_columns, list_nth(columns, i));
			hashed_keys = lappend(hashed_keys, list_nth(keys, i));
		}
		query_add_condition(query, condition);
	}
	if (hashed_keys)
		query_add_condition(query,
							make_equality(row_hash_of(hashed_columns), row_hash_of(hashed_keys)));
}

/* Whether the column might fail on rows that a join or subquery is there to remove. */
static bool
is_guarded(const Op *op, int column)
{
	Node *value = list_nth(query_outputs(op->query), column);
	ListCell *cell;

	if (needs_guard(value, NULL) && (op->kind != OP_SELECT || bms_num_members(op->below) > 1))
		return true;
	foreach(cell, op->query->setOperations ? op->inputs : NIL)
		if (is_guarded(lfirst(cell), column))
			return true;
	if (op->kind == OP_GROUPED && column >= op->nkeys)
		return false;
	foreach(cell, op->inputs && !op->query->setOperations ? pull_vars_of_level(value, 0) : NIL)
		if (lfirst_node(Var, cell)->varno <= list_length(op->inputs) &&
			is_guarded(list_nth(op->inputs, lfirst_node(Var, cell)->varno - 1),
					   lfirst_node(Var, cell)->varattno - 1))
			return true;
	return false;
}

static Query *
query_of_input(const Op *input, int nkeys, Reading reading)
{
	Query *query = query_of_entry(op_entry(input, reading));

	for (int i = 0; i < nkeys; i++)
		if (is_guarded(input, i))
		{
			query_fence(query);
			return query_of_entry(subquery_entry(query));
		}
	return query;
}

static Query *
build_for_keys(const Run *run, const Task *task)
{
	Query *query = copyObjectImpl(task->subject);
	NullKeys nulls = {(uint32) (task->detail >> 32), (uint32) task->detail};
	bool only_now = task->op == run->tree->sliced || task->subject != task->op->query;

	for (int i = 0; i < list_length(task->op->inputs); i++)
	{
		Query *restricted = query_of_input(list_nth(task->op->inputs, i), task->op->nkeys,
										   only_now ? READ_NOW : READ_MOMENT);
		RangeTblEntry *entry = list_nth(query->rtable, i);

		/* ties.c may have put sorts in between. */
		while (entry->subquery)
			entry = linitial(entry->subquery->rtable);
		if (task->op->nkeys > 0)
			match_keys(restricted, query_outputs(restricted),
					   query_add_input(restricted, rows_entry(task, 0)), task->op->nkeys, nulls);
		*entry = *subquery_entry(restricted);
	}
	return query;
}

static Task
task_for_keys(Op *op, const Query *query, Rows *keys, NullKeys nulls)
{
	return (Task){op, build_for_keys, query, (uint64) nulls.some << 32 | nulls.all,
				  list_make1(keys)};
}

/* Adds the rows of the operator's query, or of another over its input, for these distinct keys. */
void
run_for_keys(Run *run, Op *op, const Query *query, Rows *keys, bool before, Rows *into)
{
	Rows *sets[2] = {run_rows(run, op->key_desc), run_rows(run, op->key_desc)};
	NullKeys nulls[2] = {{0, 0}, {0, PG_UINT32_MAX}};

	run->is_finishing = op == run->tree->sliced;

	/* Null keys are set apart, so that the others can be found through an index. */
	for (rows_rewind(keys); rows_next(keys) != 0;)
	{
		uint32 mask = 0;

		for (int i = 0; i < op->nkeys; i++)
			mask |= (uint32) keys->slot->tts_isnull[i] << i;
		rows_add(sets[mask != 0], keys->slot->tts_values, keys->slot->tts_isnull, 1);
		nulls[mask != 0].some |= mask;
		nulls[mask != 0].all &= mask;
	}
	for (int i = 0; i < 2; i++)
	{
		Task task = task_for_keys(op, query, sets[i], nulls[i]);

		if (sets[i]->count > 0 && before)
			task_run_twice(run, &task, into);
		else if (sets[i]->count > 0)
			(void) task_run(run, &task, MOMENT_NOW, into);
	}
}

double
cost_for_one_key(Run *run, Op *op)
{
	Task task = task_for_keys(op, op->query, run_rows(run, op->key_desc), (NullKeys){0, 0});

	return task_cost(run, &task);
}
