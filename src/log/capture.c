/*
 * capture.c
 *		The trigger that records a table's changes.
 *
 * A user's trigger can change a row again before we fire for the first change,
 * so each record has two stamps that give the true order within a transaction:
 * one for when the old row went, and one for when the new row came.  Records
 * with the same stamp happened in the order of firing.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/site.h"
#include "base/triggers.h"
#include "change/codec.h"
#include "change/layout.h"
#include "log/buffer.h"
#include "log/capture.h"
#include "log/captured.h"
#include "log/definition.h"

PG_FUNCTION_INFO_V1(repl_capture);

static HTAB *captures;
static Capture *latest; /* the one last looked up */
static uint64 invalidations;

static void
invalidate_captures(Datum unused, Oid relid)
{
	HASH_SEQ_STATUS scan;
	Capture *capture;

	invalidations++;
	hash_seq_init(&scan, captures);
	while ((capture = hash_seq_search(&scan)) != NULL)
		if (!OidIsValid(relid) || relid == capture->relid || capture->has_row_types ||
			relid == log_signal_relation(&capture->log))
			capture->valid = false;
}

/* Anyone can attach our function to a table, so the trigger's name proves nothing. */
static bool
find_log(Relation rel, const Trigger *trigger, Log *log)
{
	return log_by_id(triggers_id_from_name(&capture_triggers, trigger->tgname), log) &&
		   table_is_within(RelationGetRelid(rel), log->master);
}

static void
add_column(Capture *capture, Layout *layout, Relation rel, AttrNumber master_column, bool pinned)
{
	char *name = get_attname(capture->root, master_column, true);
	AttrNumber attnum = name ? get_attnum(capture->relid, name) : InvalidAttrNumber;
	CapturedColumn *column = &capture->columns[capture->width];
	Form_pg_attribute attribute;
	ListCell *cell;

	if (attnum <= 0)
		return; /* dropped since a reader asked for it */
	attribute = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	layout_add(layout, name, master_column, attribute->atttypid, attribute->atttypmod);
	column->index = attnum - 1;
	column->pinned = pinned;
	codec_init(&column->codec, attribute->atttypid, attribute->atttypmod,
			   layout->columns[capture->width++].binary, layout->encoding);
	capture->columns_read = Max(capture->columns_read, attnum);
	foreach(cell, type_components(attribute->atttypid))
		capture->has_row_types |= type_is_rowtype(lfirst_oid(cell));
}

static int
number_of_columns(Oid relid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	return tuple ? ((Form_pg_class) GETSTRUCT(tuple))->relnatts : 0;
}

/* A parallel pg_restore may load a partition after its parent has got the row trigger. */
static bool
lacks_statement_trigger(Relation rel, const Trigger *row_trigger)
{
	for (int i = 0; i < rel->trigdesc->numtriggers; i++)
		if (rel->trigdesc->triggers[i].tgfoid == row_trigger->tgfoid &&
			TRIGGER_FOR_TRUNCATE(rel->trigdesc->triggers[i].tgtype))
			return false;
	return true;
}

static void
build_capture(Capture *capture, Relation rel, const Trigger *trigger)
{
	MemoryContext context = capture->context;
	MemoryContext caller;
	int32 member = triggers_id_from_name(&member_triggers, trigger->tgname);
	LogDemand demand = {0};
	Layout *layout;
	int attnum = -1;

	if (context == NULL)
		context = AllocSetContextCreate(CacheMemoryContext, "repl capture", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(context);
	*capture =
		(Capture){.trigger = trigger->tgoid, .context = context, .relid = RelationGetRelid(rel)};
	if (member != 0)
		demand = enqueue_find_demand(capture, member);
	else if (find_log(rel, trigger, &capture->log))
	{
		demand = log_demand(capture->log.id);
		capture->root = capture->log.master;
	}
	if ((capture->is_view || (demand.restored && demand.readers == NIL)) &&
		lacks_statement_trigger(rel, trigger))
		demand = (LogDemand){0};

	/* Nobody will tell us if an uncommitted reader aborts. */
	capture->only_generation = demand.tentative ? buffer_generation : 0;
	capture->recording = demand_exists(&demand);
	capture->history = site_history();
	if (capture->recording)
		demand.wanted =
			bms_intersect(demand.wanted, bms_add_range(NULL, 1, number_of_columns(capture->root)));
	layout = layout_create(bms_num_members(demand.wanted), GetDatabaseEncoding());

	caller = MemoryContextSwitchTo(context);
	capture->commit_views = list_copy(demand.commit_views);
	capture->columns = palloc0(bms_num_members(demand.wanted) * sizeof(CapturedColumn));
	while ((attnum = bms_next_member(demand.wanted, attnum)) >= 0)
		add_column(capture, layout, rel, (AttrNumber) attnum, bms_is_member(attnum, demand.pinned));
	initStringInfo(&capture->layout);
	MemoryContextSwitchTo(caller);
	if (capture->member.id != 0)
		enqueue_describe(capture, layout);
	else
		layout_write(&capture->layout, layout);
}

/* Among them are those of dropped tables. */
static void
forget_invalid_captures(void)
{
	HASH_SEQ_STATUS scan;
	Capture *capture;

	hash_seq_init(&scan, captures);
	while ((capture = hash_seq_search(&scan)) != NULL)
	{
		if (capture->valid)
			continue;
		if (capture->context)
			MemoryContextDelete(capture->context);
		(void) hash_search(captures, &capture->trigger, HASH_REMOVE, NULL);
	}
}

static Capture *
capture_entry(Oid trigger)
{
	Capture *capture;

	if (captures == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Capture)};

		captures = hash_create("repl captures", 64, &control, HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(invalidate_captures, 0);
	}
	capture = hash_search(captures, &trigger, HASH_FIND, NULL);
	if (capture)
		return capture;
	latest = NULL;
	forget_invalid_captures();
	capture = hash_search(captures, &trigger, HASH_ENTER, NULL);
	*capture = (Capture){.trigger = trigger};
	return capture;
}

/* Whether this trigger has recorded for us since its table last changed. */
bool
capture_is_known(Oid trigger)
{
	Capture *capture = captures ? hash_search(captures, &trigger, HASH_FIND, NULL) : NULL;

	return capture && capture->valid;
}

static Capture *
get_capture(Relation rel, const Trigger *trigger)
{
	Capture *capture =
		latest && latest->trigger == trigger->tgoid ? latest : capture_entry(trigger->tgoid);

	latest = capture;
	if (!capture->valid ||
		(capture->only_generation && capture->only_generation != buffer_generation))
	{
		uint64 before = invalidations;

		/*
		 * What we build is good for this row in any case: a reader that came
		 * meanwhile waits for our transaction.
		 */
		build_capture(capture, rel, trigger);
		capture->valid = invalidations == before;
	}
	return capture;
}

/* Only a later command can touch the key of a row that this command removed. */
uint64
old_row_stamp(TupleTableSlot *slot)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(slot, false, NULL);

	return 2 * (uint64) HeapTupleHeaderGetCmax(tuple->t_data) + 1;
}

/*
 * A command can take a key that a later, nested one has freed, so its own number
 * will not do.  The row came just before the command that has superseded it or,
 * if none has, after everything so far.
 */
uint64
new_row_stamp(TupleTableSlot *slot, bool just_now)
{
	uint64 stamp = 2 * (uint64) GetCurrentCommandId(false) + 1;
	HeapTupleHeader header = just_now ? NULL : ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;
	Buffer buffer;

	if (just_now || (header->t_infomask & HEAP_XMAX_INVALID))
		return stamp;
	buffer = TTS_IS_BUFFERTUPLE(slot) ? ((BufferHeapTupleTableSlot *) slot)->buffer : InvalidBuffer;
	if (BufferIsValid(buffer))
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
	if (!HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask) &&
		TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetUpdateXid(header)))
		stamp = old_row_stamp(slot) - 1;
	if (BufferIsValid(buffer))
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	return stamp;
}

/* Compares stored bytes, so that an untouched TOAST value is never fetched. */
static bool
find_changes(Capture *capture, const TupleTableSlot *old, const TupleTableSlot *new,
			 bool *pinned_changed)
{
	bool any = false;

	for (int i = 0; i < capture->width; i++)
	{
		CapturedColumn *column = &capture->columns[i];
		int index = column->index;

		if (old->tts_isnull[index] || new->tts_isnull[index])
			column->changed = old->tts_isnull[index] != new->tts_isnull[index];
		else
			column->changed = !datumIsEqual(old->tts_values[index], new->tts_values[index],
											column->codec.typbyval, column->codec.typlen);
		any |= column->changed;
		*pinned_changed |= column->changed && column->pinned;
	}
	return any;
}

LogStream *
capture_stream(Capture *capture)
{
	if (capture->stream_generation != buffer_generation)
		capture->stream =
			buffer_stream(&capture->log, capture->history, &capture->layout, capture->commit_views);
	capture->stream_generation = buffer_generation;
	return capture->stream;
}

/* Raises an error if the table's group is suspended. */
static bool
is_to_record(const Capture *capture)
{
	if (capture->member.id != 0 && !capture->is_view && is_muted(capture->member.group))
		return false;
	if (capture->suspended)
		refuse_if_suspended(true, capture->member.group);
	return capture->recording;
}

static void
record_change(Capture *capture, TupleTableSlot *old, TupleTableSlot *new, bool just_now)
{
	ChangeKind kind = old == NULL ? CHANGE_INSERT : new == NULL ? CHANGE_DELETE : CHANGE_UPDATE;
	bool pinned_changed = false;
	StringInfo out;

	if (old)
		slot_getsomeattrs(old, capture->columns_read);
	if (new)
		slot_getsomeattrs(new, capture->columns_read);
	if (old && new && !find_changes(capture, old, new, &pinned_changed))
		return;
	if (capture->member.id != 0)
	{
		enqueue_change(capture, old, new, pinned_changed, just_now);
		return;
	}

	out = buffer_start_record(capture_stream(capture), kind);
	write_number(out, old ? old_row_stamp(old) : 0);
	write_number(out, new ? new_row_stamp(new, just_now) : 0);
	write_byte(out, kind);
	for (int i = 0; old && i < capture->width; i++)
		write_column(out, &capture->columns[i], old, capture->columns[i].pinned);
	for (int i = 0; new &&i < capture->width; i++)
	{
		CapturedColumn *column = &capture->columns[i];

		write_column(out, column, new,
					 old == NULL || column->changed || (pinned_changed && !column->pinned));
	}
	buffer_end_record();
}

/* Either row may be NULL.  Unless it is "just_now", both are as fetched from the table. */
void
capture_row(Relation rel, const Trigger *trigger, TupleTableSlot *old, TupleTableSlot *new,
			bool just_now)
{
	Capture *capture;

	/* Stamps come from heap tuples.  No log is read while it has other partitions. */
	if (rel->rd_tableam != GetHeapamTableAmRoutine())
		return;
	capture = get_capture(rel, trigger);
	if (is_to_record(capture))
		record_change(capture, old, new, just_now);
}

/*
 * Partitions fire before the truncation and the master after it, so that a
 * truncation of the whole supersedes the gaps of its parts.
 */
static void
record_truncation(const TriggerData *trigger)
{
	Log log;

	if (triggers_id_from_name(&member_triggers, trigger->tg_trigger->tgname) != 0)
	{
		Capture *capture = get_capture(trigger->tg_relation, trigger->tg_trigger);

		if (is_to_record(capture) && trigger->tg_relation->rd_rel->relkind == RELKIND_RELATION)
			enqueue_all_as_deleted(capture, trigger->tg_relation);
		return;
	}
	if (!find_log(trigger->tg_relation, trigger->tg_trigger, &log))
		return;
	if (RelationGetRelid(trigger->tg_relation) != log.master)
		log_mark_gap(&log, InvalidAttrNumber, "a partition was truncated");
	else if (partition_tree_is_empty(log.master))
		log_mark_truncation(&log);
	else
		log_mark_gap(&log, InvalidAttrNumber, "a trigger wrote to it during TRUNCATE");
}

Datum
repl_capture(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (CALLED_AS_TRIGGER(fcinfo) && TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event))
		record_truncation(trigger);
	else if (CALLED_AS_TRIGGER(fcinfo) && TRIGGER_FIRED_AFTER(trigger->tg_event) &&
			 TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
	{
		bool insert = TRIGGER_FIRED_BY_INSERT(trigger->tg_event);

		capture_row(trigger->tg_relation, trigger->tg_trigger, insert ? NULL : trigger->tg_trigslot,
					insert										 ? trigger->tg_trigslot
					: TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newslot
																 : NULL,
					false);
	}
	else
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("repl.capture() must be fired after a row change or by TRUNCATE"),
				errhint("Use repl.create_log()."));
	return PointerGetDatum(NULL);
}
