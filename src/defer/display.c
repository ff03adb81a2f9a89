/*
 * display.c
 *		The functions behind the views of queued and parked transactions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/identity.h"
#include "base/names.h"
#include "base/result.h"
#include "base/site.h"
#include "defer/backlog.h"
#include "defer/display.h"
#include "link/definition.h"
#include "log/member.h"

/* Of a record: its number, operation, object, old row, new row and arguments. */
#define DESCRIPTION_WIDTH 6

PG_FUNCTION_INFO_V1(repl_describe_records);
PG_FUNCTION_INFO_V1(repl_queue_size);
PG_FUNCTION_INFO_V1(repl_queued_transactions);
PG_FUNCTION_INFO_V1(repl_queued_calls);
PG_FUNCTION_INFO_V1(repl_incarnation);

typedef struct Listing
{
	FunctionCallInfo fcinfo;
	MemoryContext context;
	bool own_link;
	List *headings;
	NullableDatum columns[2 + DESCRIPTION_WIDTH];
	int64 number;
} Listing;

static bool
may_read_rows(Oid relid)
{
	if (!OidIsValid(relid))
		return superuser();
	return pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK &&
		   check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED;
}

/* Made in the current memory context, when first needed. */
const Display *
display_of(Heading *heading, bool own_calls)
{
	Display *display = heading->binding;
	Member *member;

	if (display)
		return display;
	display = heading->binding = palloc0(sizeof(Display));
	member = heading->view ? member_of_view(heading->view) : NULL;
	if (member == NULL && heading->kind == RECORD_ROW)
		member = member_of_heading(heading);
	display->object = heading->kind == RECORD_DDL ? heading->group : heading->object;
	if (member && get_rel_name(member->relid))
	{
		display->relid = member->relid;
		display->object =
			DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(member->relid)));
	}
	/* The edits of a view that is gone are their link's business. */
	if (heading->kind == RECORD_ROW && (member || heading->view == NULL)
			? may_read_rows(display->relid)
			: own_calls)
		display->form = json_form(heading->layout, NIL);
	display->may_monitor = display->form || (OidIsValid(display->relid) &&
											 may_monitor(relation_owner(display->relid)));
	return display;
}

NullableDatum
display_row(const Display *display, const Field *image)
{
	return display->form ? json_object_of(display->form, image) : NO_VALUE;
}

static void
describe(const Heading *heading, const Display *display, ByteReader body, int64 number,
		 NullableDatum *columns)
{
	int width = heading->layout->width;
	Change change = make_change(width);
	bool is_row = heading->kind == RECORD_ROW;

	if (is_row)
	{
		(void) read_number(&body);
		read_change(&body, &change, width);
		complete_image(change.new_row, change.old_row, width);
	}
	else
		read_image(&body, change.new_row, width);
	columns[0] = (NullableDatum){Int64GetDatum(number)};
	columns[1] = text_or_null(heading->kind == RECORD_DDL	 ? "ddl"
							  : !is_row						 ? "call"
							  : change.kind == CHANGE_INSERT ? "insert"
							  : change.kind == CHANGE_UPDATE ? "update"
															 : "delete");
	columns[2] = text_or_null(display->object);
	columns[3] =
		display_row(display, is_row && change.kind != CHANGE_INSERT ? change.old_row : NULL);
	columns[4] =
		display_row(display, is_row && change.kind != CHANGE_DELETE ? change.new_row : NULL);
	columns[5] = !is_row && display->form ? json_array_of(display->form, change.new_row) : NO_VALUE;
}

/* The second argument says whether to show the arguments of calls. */
Datum
repl_describe_records(PG_FUNCTION_ARGS)
{
	RecordReader reader = {bytea_reader(PG_GETARG_DATUM(0))};
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "repl record", ALLOCSET_DEFAULT_SIZES);
	NullableDatum columns[DESCRIPTION_WIDTH];
	int64 number = 0;
	Record record;

	InitMaterializedSRF(fcinfo, 0);
	while (record_read(&reader, &record))
	{
		const Display *display;
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		if (record.heading == NULL || record.heading->kind == RECORD_MARKER)
			continue;
		display = display_of(record.heading, PG_GETARG_BOOL(1));
		caller = MemoryContextSwitchTo(row_context);
		describe(record.heading, display, record.body, ++number, columns);
		return_row(fcinfo, columns);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	return (Datum) 0;
}

/* None unless repl.destinations shows it to the caller. */
static List *
monitored_feeds(FunctionCallInfo fcinfo)
{
	char *destination = text_argument(fcinfo, 0, "destination");

	InitMaterializedSRF(fcinfo, 0);
	if (!catalog_row(
			"SELECT FROM repl.watcher_data WHERE link = $1 AND (pg_has_role($2, role, 'USAGE')"
			" OR has_server_privilege($2, server, 'USAGE')"
			" OR pg_has_role($2, 'pg_monitor', 'USAGE'))",
			"to", destination, GetUserId()))
		return NIL;
	return feeds_of_destination(destination, GetActiveSnapshot());
}

Datum
repl_queue_size(PG_FUNCTION_ARGS)
{
	BacklogSize size = backlog_size(monitored_feeds(fcinfo), GetActiveSnapshot());

	return_row(fcinfo,
			   (NullableDatum[]){{Int64GetDatum(size.transactions)},
								 {Int64GetDatum(size.bytes)},
								 {TimestampTzGetDatum(size.oldest), size.transactions == 0}});
	return (Datum) 0;
}

Datum
repl_queued_transactions(PG_FUNCTION_ARGS)
{
	Backlog *backlog = backlog_open(monitored_feeds(fcinfo), GetActiveSnapshot());
	const QueuedTransaction *transaction;
	int64 order = 0;

	while ((transaction = backlog_next(backlog)) != NULL)
		if (transaction->changes > 0)
			return_row(fcinfo, (NullableDatum[]){{UInt64GetDatum(transaction->key.xid)},
												 {Int64GetDatum(++order)},
												 {TimestampTzGetDatum(backlog_time(backlog))},
												 {Int64GetDatum(transaction->changes)}});
	backlog_close(backlog);
	return (Datum) 0;
}

static Heading *
listed_heading(Listing *listing, ByteReader bytes)
{
	MemoryContext caller;
	Heading *heading;
	ListCell *cell;
	Oid role;

	foreach(cell, listing->headings)
		if (bytes_equal(((Heading *) lfirst(cell))->bytes, bytes))
			return lfirst(cell);
	caller = MemoryContextSwitchTo(listing->context);
	heading = heading_decode(bytea_reader(PointerGetDatum(bytes_to_bytea(bytes))));
	role = get_role_oid(heading->caller, true);
	(void) display_of(heading, listing->own_link ||
								   (OidIsValid(role) && has_privs_of_role(GetUserId(), role)));
	listing->headings = lappend(listing->headings, heading);
	MemoryContextSwitchTo(caller);
	return heading;
}

static void
list_record(ByteReader bytes, ByteReader body, void *argument)
{
	Listing *listing = argument;
	Heading *heading = listed_heading(listing, bytes);

	if (heading->kind == RECORD_MARKER)
		return;
	describe(heading, heading->binding, body, ++listing->number, &listing->columns[2]);
	return_row(listing->fcinfo, listing->columns);
}

Datum
repl_queued_calls(PG_FUNCTION_ARGS)
{
	Backlog *backlog = backlog_open(monitored_feeds(fcinfo), GetActiveSnapshot());
	ForeignServer *link = link_find(text_argument(fcinfo, 0, "destination"));
	Listing listing = {fcinfo, CurrentMemoryContext,
					   link && has_privs_of_role(GetUserId(), link->owner)};
	const QueuedTransaction *transaction;
	int64 order = 0;

	while ((transaction = backlog_next(backlog)) != NULL)
	{
		order += transaction->changes > 0;
		listing.columns[0].value = UInt64GetDatum(transaction->key.xid);
		listing.columns[1].value = Int64GetDatum(order);
		listing.number = 0;
		backlog_read(backlog, list_record, &listing);
	}
	backlog_close(backlog);
	return (Datum) 0;
}

Datum
repl_incarnation(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(site_incarnation()));
}
