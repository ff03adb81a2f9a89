/*
 * delta.c
 *		From a table's net changes to those of a view on it.
 *
 * Expressions see net rows only, so a value that came and went between two
 * refreshes cannot make them fail.  A column that the view takes as it is passes
 * through without being decoded.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "change/codec.h"
#include "change/tally.h"
#include "mview/delta.h"

typedef struct Output
{
	List *inputs;		   /* the fields that it reads */
	ExprState *expression; /* NULL if it is that one field */
	Codec codec;
	bool in_key;
} Output;

typedef struct Delta
{
	const Layout *input;
	Codec *input_codecs;
	bool *decoded; /* which fields of the image at hand are in the slot */
	TupleTableSlot *slot;
	ExprContext *context;
	ExprState *filter;
	List *filter_inputs;

	int width;
	Output *outputs;
	bool keyed;
	Batcher *batcher;
	Tally *tally; /* if different rows of the table can become equal ones of the view */
	StringInfoData image;
} Delta;

static List *
input_fields(const Shape *shape, void *expression)
{
	Bitmapset *columns = expression_columns(expression);
	List *fields = NIL;
	int attnum = -1;

	while ((attnum = bms_next_member(columns, attnum)) >= 0)
		fields = lappend_int(fields, bms_member_index(shape->wanted, attnum));
	return fields;
}

static void
prepare_inputs(Delta *delta, const Shape *shape)
{
	Relation rel = table_open(shape->table, NoLock);
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(rel));

	table_close(rel, NoLock);
	delta->slot = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(desc, &TTSOpsVirtual));
	delta->context = CreateStandaloneExprContext();
	delta->context->ecxt_scantuple = delta->slot;
	delta->decoded = palloc(delta->input->width);
	delta->input_codecs = palloc(delta->input->width * sizeof(Codec));
	for (int i = 0; i < delta->input->width; i++)
	{
		const LayoutColumn *column = &delta->input->columns[i];

		codec_init(&delta->input_codecs[i], TupleDescAttr(desc, column->id - 1)->atttypid,
				   column->typmod, column->binary, delta->input->encoding);
	}
	delta->filter = ExecInitQual(shape->conditions, NULL);
	delta->filter_inputs = input_fields(shape, shape->conditions);
}

/* Returns whether the outputs show every column that is read. */
static bool
prepare_outputs(Delta *delta, const Shape *shape, const Layout *layout)
{
	Bitmapset *shown = NULL;

	delta->outputs = palloc0(delta->width * sizeof(Output));
	for (int i = 0; i < delta->width; i++)
	{
		Node *expression = list_nth(shape->outputs, i);
		Output *output = &delta->outputs[i];

		output->inputs = input_fields(shape, expression);
		if (IsA(expression, Var))
			shown = bms_add_member(shown, ((Var *) expression)->varattno);
		if (IsA(expression, Var) && layout->encoding == delta->input->encoding)
			continue;
		output->expression = ExecInitExpr((Expr *) expression, NULL);
		codec_init(&output->codec, exprType(expression), exprTypmod(expression),
				   layout->columns[i].binary, layout->encoding);
	}
	for (int i = 0; i < shape->key.count; i++)
		delta->outputs[shape->key.columns[i]].in_key = true;
	return bms_equal(shown, shape->wanted);
}

static void
start_image(Delta *delta)
{
	memset(delta->decoded, false, delta->input->width);
}

static void
decode_inputs(Delta *delta, const Field *image, const List *inputs)
{
	ListCell *cell;

	foreach(cell, inputs)
	{
		int field = lfirst_int(cell);
		int index = delta->input->columns[field].id - 1;

		if (!delta->decoded[field])
			delta->slot->tts_values[index] = codec_decode(&delta->input_codecs[field], image[field],
														  &delta->slot->tts_isnull[index]);
		delta->decoded[field] = true;
	}
}

static bool
passes_filter(Delta *delta, const Field *image)
{
	if (delta->filter == NULL)
		return true;
	start_image(delta);
	decode_inputs(delta, image, delta->filter_inputs);
	return ExecQual(delta->filter, delta->context);
}

/* Several inputs are all pinned, so the first tells whether all are there. */
static inline void
write_output(Delta *delta, StringInfo out, Output *output, const Field *image)
{
	Datum value;
	bool isnull;

	if (output->inputs &&
		(output->expression == NULL || image[linitial_int(output->inputs)].length == FIELD_ABSENT))
	{
		write_field(out, image[linitial_int(output->inputs)]);
		return;
	}
	decode_inputs(delta, image, output->inputs);
	value = ExecEvalExpr(output->expression, delta->context, &isnull);
	codec_encode(&output->codec, out, value, isnull);
}

static void
write_outputs(Delta *delta, StringInfo out, const Field *image, bool key, bool others)
{
	start_image(delta);
	for (int i = 0; i < delta->width; i++)
	{
		if (delta->outputs[i].in_key ? key : others)
			write_output(delta, out, &delta->outputs[i], image);
		else
			write_field_length(out, FIELD_ABSENT);
	}
}

static void
tally_outputs(Delta *delta, const Field *image, int64 count)
{
	delta->image.len = 0;
	write_outputs(delta, &delta->image, image, true, true);
	tally_add(delta->tally, bytes_written(&delta->image), count);
}

static void
convert_change(const Change *change, int64 count, void *argument)
{
	Delta *delta = argument;
	MemoryContext caller = MemoryContextSwitchTo(delta->context->ecxt_per_tuple_memory);
	bool was_in = change->kind != CHANGE_INSERT && passes_filter(delta, change->old_row);
	bool is_in = change->kind != CHANGE_DELETE && passes_filter(delta, change->new_row);

	if ((was_in || is_in) && delta->tally)
		tally_outputs(delta, is_in ? change->new_row : change->old_row, is_in ? count : -count);
	else if (was_in || is_in)
	{
		StringInfo out = batcher_next(delta->batcher, count);

		write_byte(out, !was_in ? CHANGE_INSERT : is_in ? CHANGE_UPDATE : CHANGE_DELETE);
		if (was_in)
			write_outputs(delta, out, change->old_row, true, !delta->keyed);
		if (is_in)
			write_outputs(delta, out, change->new_row, !was_in, true);
	}
	MemoryContextSwitchTo(caller);
	ResetExprContext(delta->context);
}

/*
 * Sends the changes that a surveyed window means for the view.  The sorts take
 * half of maintenance_work_mem, since a local view's sink needs some too.
 */
void
delta_send(const Shape *shape, const LogWindow *window, const Layout *output, Batcher *batcher)
{
	Delta delta = {.input = window->layout,
				   .width = output->width,
				   .keyed = shape->key.count > 0,
				   .batcher = batcher};
	RowKey input_key = {.count = shape->key.count};
	int kilobytes = maintenance_work_mem / 2;

	prepare_inputs(&delta, shape);
	if (!prepare_outputs(&delta, shape, output) && !delta.keyed && !window->only_inserts)
	{
		kilobytes /= 2;
		delta.tally = tally_create(kilobytes);
		initStringInfo(&delta.image);
	}
	for (int i = 0; i < input_key.count; i++)
		input_key.columns[i] = linitial_int(delta.outputs[shape->key.columns[i]].inputs);
	window_net_changes(window, &input_key, kilobytes, convert_change, &delta);
	if (delta.tally)
		batcher_add_tally(batcher, delta.tally);
	FreeExprContext(delta.context, true);
	ExecDropSingleTupleTableSlot(delta.slot);
}
