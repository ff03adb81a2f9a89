/*
 * record.c
 *		Writing and reading streams of records.
 */
#include "postgres.h"

#include "change/record.h"

ByteReader
heading_encode(Heading heading)
{
	const Layout *layout =
		heading.layout ? heading.layout : layout_create(0, GetDatabaseEncoding());
	StringInfoData out;

	initStringInfo(&out);
	write_byte(&out, heading.kind);
	layout_write(&out, layout);
	write_string(&out, heading.group, layout->encoding);
	write_number(&out, heading.number);
	write_number(&out, heading.alterations);
	write_uuid(&out, heading.view);
	write_string(&out, heading.object, layout->encoding);
	write_string(&out, heading.caller, layout->encoding);
	for (int i = 0; i < list_length(heading.settings); i++)
		write_string(&out, list_nth(heading.settings, i), layout->encoding);
	return bytes_written(&out);
}

Heading *
heading_decode(ByteReader bytes)
{
	Heading *heading = palloc0(sizeof(Heading));

	heading->bytes = bytes;
	heading->kind = read_byte(&bytes);
	if (heading->kind != RECORD_ROW && heading->kind != RECORD_CALL &&
		heading->kind != RECORD_PROCEDURE && heading->kind != RECORD_DDL &&
		heading->kind != RECORD_MARKER)
		report_damaged_data("A record is of an unknown kind.");
	heading->layout = layout_read(&bytes);
	heading->group = read_string(&bytes, heading->layout->encoding);
	heading->number = read_number_up_to(&bytes, PG_INT32_MAX);
	heading->alterations = read_number_up_to(&bytes, PG_INT32_MAX / 4);
	heading->view = read_uuid(&bytes);
	heading->object = read_string(&bytes, heading->layout->encoding);
	heading->caller = read_string(&bytes, heading->layout->encoding);
	while (bytes_left(&bytes))
		heading->settings =
			lappend(heading->settings, read_string(&bytes, heading->layout->encoding));
	return heading;
}

static void
add_heading(HeadingList *list, ByteReader heading)
{
	if (list->count == list->capacity)
	{
		Size size = sizeof(ByteReader) * (list->capacity = Max(8, 2 * list->capacity));

		list->items = list->items ? repalloc(list->items, size) : palloc(size);
	}
	list->items[list->count++] = heading;
}

void
record_writer_init(RecordWriter *writer)
{
	*writer = (RecordWriter){.context = CurrentMemoryContext};
	initStringInfo(&writer->out);
}

RecordMark
record_writer_mark(const RecordWriter *writer)
{
	return (RecordMark){writer->out.len, writer->headings.count};
}

/* Takes back what was written since the mark. */
void
record_writer_rewind(RecordWriter *writer, RecordMark mark)
{
	while (writer->headings.count > mark.headings)
		pfree(unconstify(char *, writer->headings.items[--writer->headings.count].at));
	writer->out.len = mark.length;
	writer->latest = 0;
}

/* Starts another stream. */
void
record_writer_reset(RecordWriter *writer)
{
	record_writer_rewind(writer, (RecordMark){0});
}

static void
write_heading(RecordWriter *writer, ByteReader heading)
{
	HeadingList *known = &writer->headings;
	MemoryContext caller;
	char *copy;

	for (int tried = 0; tried < known->count; tried++)
	{
		if (bytes_equal(known->items[writer->latest], heading))
		{
			write_number(&writer->out, writer->latest + 1);
			return;
		}
		if (++writer->latest == known->count)
			writer->latest = 0;
	}
	caller = MemoryContextSwitchTo(writer->context);
	copy = memcpy(palloc(bytes_length(heading)), heading.at, bytes_length(heading));
	add_heading(known, byte_reader(copy, bytes_length(heading)));
	MemoryContextSwitchTo(caller);
	writer->latest = known->count - 1;
	write_number(&writer->out, known->count);
	write_counted(&writer->out, heading);
}

/* "heading" may be NULL. */
void
record_write(RecordWriter *writer, const ByteReader *heading, uint64 stamp, ByteReader body)
{
	if (heading)
		write_heading(writer, *heading);
	else
		write_number(&writer->out, 0);
	write_number(&writer->out, stamp);
	write_counted(&writer->out, body);
}

/* False at the end. */
bool
record_read_raw(RecordReader *reader, RawRecord *record)
{
	if (!bytes_left(&reader->in))
		return false;
	record->number = read_number_up_to(&reader->in, reader->headings.count + 1);
	if (record->number > reader->headings.count)
		add_heading(&reader->headings, read_counted(&reader->in));
	if (record->number > 0)
		record->heading = reader->headings.items[record->number - 1];
	record->stamp = read_number(&reader->in);
	record->body = read_counted(&reader->in);
	return true;
}

/* Headings are decoded in the current memory context, as they come. */
bool
record_read(RecordReader *reader, Record *record)
{
	RawRecord raw;

	if (!record_read_raw(reader, &raw))
		return false;
	if (raw.number > list_length(reader->parsed))
		reader->parsed = lappend(reader->parsed, heading_decode(raw.heading));
	*record = (Record){raw.number > 0 ? list_nth(reader->parsed, raw.number - 1) : NULL, raw.body};
	return true;
}
