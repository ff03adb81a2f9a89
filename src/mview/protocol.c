/*
 * protocol.c
 *		The encoding of requests and answers.
 */
#include "postgres.h"

#include "mview/protocol.h"

/* The first byte of each message. */
#define MESSAGE_ANSWER 'A'
#define MESSAGE_BATCH 'B'
#define MESSAGE_END 'E'

typedef struct MessageSink
{
	Sink sink;
	MessageVisitor visit;
	void *argument;
	StringInfoData message;
} MessageSink;

static const char *
read_optional_string(ByteReader *in, int encoding)
{
	const char *string = read_string(in, encoding);

	return string[0] ? string : NULL;
}

/* The master answers in the encoding that the requests are written in. */
void
requests_write(StringInfo out, const List *requests)
{
	int encoding = GetDatabaseEncoding();
	ListCell *cell;

	write_format(out, encoding);
	foreach(cell, requests)
	{
		const Request *request = lfirst(cell);

		write_number(out, request->wish);
		write_string(out, request->query, encoding);
		write_string(out, request->time_zone, encoding);
		write_string(out, request->date_style, encoding);
		write_byte(out, request->follow);
		write_string(out, request->reader.name, encoding);
		write_string(out, request->reader.site, encoding);
		write_string(out, request->reader.label, encoding);
		write_number(out, request->rows);
		write_number(out, request->complete_time);
		write_uuid(out, request->token);
		write_number(out, list_length(request->binding));
		for (int i = 0; i < list_length(request->binding); i++)
			write_string(out, list_nth(request->binding, i), encoding);
		write_byte(out, request->is_sync);
		write_byte(out, request->updatable);
		write_uuid(out, request->view);
		write_counted(out, request->keys);
		write_byte(out, request->wants_all);
	}
}

List *
requests_read(ByteReader *in, int *encoding)
{
	List *requests = NIL;

	*encoding = read_format(in);
	while (bytes_left(in))
	{
		Request *request = palloc0(sizeof(Request));

		request->wish = read_number_up_to(in, WISH_FAST);
		request->query = read_string(in, *encoding);
		request->time_zone = read_string(in, *encoding);
		request->date_style = read_string(in, *encoding);
		request->follow = read_byte(in) != 0;
		request->reader.name = read_string(in, *encoding);
		request->reader.site = read_string(in, *encoding);
		request->reader.label = read_string(in, *encoding);
		request->rows = (int64) read_number(in);
		request->complete_time = (int64) (read_number(in) & PG_INT64_MAX);
		request->token = read_uuid(in);
		for (int left = read_number_up_to(in, bytes_length(*in)); left > 0; left--)
			request->binding = lappend(request->binding, read_string(in, *encoding));
		request->is_sync = read_byte(in) != 0;
		request->updatable = read_byte(in) != 0;
		request->view = read_uuid(in);
		request->keys = read_counted(in);
		request->wants_all = read_byte(in) != 0;
		requests = lappend(requests, request);
	}
	return requests;
}

static void
write_row_key(StringInfo out, const RowKey *key)
{
	write_number(out, key->count);
	for (int i = 0; i < key->count; i++)
		write_number(out, key->columns[i]);
}

static RowKey
read_row_key(ByteReader *in, int width)
{
	int count = read_number_up_to(in, INDEX_MAX_KEYS);
	RowKey key = {0};

	for (; key.count < count; key.count++)
	{
		key.columns[key.count] = read_number_up_to(in, width - 1);
		if (row_key_position(&key, key.columns[key.count]) >= 0)
			report_damaged_data("The master's answer does not fit the request.");
	}
	return key;
}

static void
answer_write(StringInfo out, const Answer *answer)
{
	layout_write(out, answer->layout);
	write_row_key(out, &answer->key);
	write_byte(out, answer->sliced);
	write_row_key(out, &answer->slice);
	write_byte(out, answer->slice_is_one_row);
	write_byte(out, answer->can_be_fast);
	write_byte(out, answer->fast);
	write_byte(out, answer->whole);
	write_string(out, answer->note, answer->layout->encoding);
	write_uuid(out, answer->token);
	write_string(out, answer->not_updatable, answer->layout->encoding);
	write_string(out, answer->master, answer->layout->encoding);
	write_number(out, answer->refusals.count);
	write_number(out, answer->refusals.last_id);
	write_string(out, answer->refusals.last_error, answer->layout->encoding);
	write_string(out, answer->refusals.by_views, answer->layout->encoding);
}

static Answer *
answer_read(ByteReader *in)
{
	Answer *answer = palloc0(sizeof(Answer));

	answer->layout = layout_read(in);
	answer->key = read_row_key(in, answer->layout->width);
	answer->sliced = read_byte(in) != 0;
	answer->slice = read_row_key(in, answer->layout->width);
	answer->slice_is_one_row = read_byte(in) != 0;
	answer->can_be_fast = read_byte(in) != 0;
	answer->fast = read_byte(in) != 0;
	answer->whole = read_byte(in) != 0;
	answer->note = read_optional_string(in, answer->layout->encoding);
	answer->token = read_uuid(in);
	answer->not_updatable = read_optional_string(in, answer->layout->encoding);
	answer->master = read_optional_string(in, answer->layout->encoding);
	answer->refusals.count = (int64) read_number(in);
	answer->refusals.last_id = (int64) read_number(in);
	answer->refusals.last_error = read_optional_string(in, answer->layout->encoding);
	answer->refusals.by_views = read_optional_string(in, answer->layout->encoding);
	if (answer->layout->encoding != GetDatabaseEncoding() ||
		(answer->sliced ? answer->key.count : answer->slice.count) > 0)
		report_damaged_data("The master's answer does not fit the request.");
	return answer;
}

static StringInfo
start_message(Sink *sink, char kind)
{
	StringInfo message = &((MessageSink *) sink)->message;

	message->len = 0;
	write_byte(message, kind);
	return message;
}

static void
end_message(Sink *sink)
{
	MessageSink *messages = (MessageSink *) sink;

	messages->visit(bytes_written(&messages->message), messages->argument);
}

static void
send_answer(Sink *sink, const Answer *answer)
{
	answer_write(start_message(sink, MESSAGE_ANSWER), answer);
	end_message(sink);
}

static void
send_batch(Sink *sink, ByteReader batch)
{
	write_bytes(start_message(sink, MESSAGE_BATCH), batch.at, bytes_length(batch));
	end_message(sink);
}

static void
send_end(Sink *sink)
{
	(void) start_message(sink, MESSAGE_END);
	end_message(sink);
}

/* For another site. */
Sink *
message_sink(MessageVisitor visit, void *argument)
{
	MessageSink *messages = palloc(sizeof(MessageSink));

	*messages = (MessageSink){{send_answer, send_batch, send_end, true}, visit, argument};
	initStringInfo(&messages->message);
	return &messages->sink;
}

Answer *
receive_answer(const MessageSource *source)
{
	ByteReader message = source->next(source->argument);

	if (read_byte(&message) != MESSAGE_ANSWER)
		report_damaged_data("The master sent rows without describing them.");
	return answer_read(&message);
}

/* Gives the sink the answer, and all that follows it. */
void
receive_rows(const MessageSource *source, const Answer *answer, Sink *sink)
{
	ByteReader message;
	uint8 kind;

	sink->answer(sink, answer);
	for (message = source->next(source->argument); (kind = read_byte(&message)) == MESSAGE_BATCH;
		 message = source->next(source->argument))
		sink->batch(sink, message);
	if (kind != MESSAGE_END)
		report_damaged_data("The master sent a message of an unknown kind.");
	sink->end(sink);
}

Batcher
batcher_create(Sink *sink)
{
	Batcher batcher = {.sink = sink};

	initStringInfo(&batcher.batch);
	return batcher;
}

/* The caller appends one change to the result. */
StringInfo
batcher_next(Batcher *batcher, int64 count)
{
	if (batcher->batch.len >= BATCH_BYTES)
		batcher_flush(batcher);
	write_number(&batcher->batch, count);
	return &batcher->batch;
}

/* An insertion or, with a negative count, a deletion. */
void
batcher_add_row(Batcher *batcher, ByteReader image, int64 count)
{
	StringInfo out = batcher_next(batcher, count > 0 ? count : -count);

	write_byte(out, count > 0 ? CHANGE_INSERT : CHANGE_DELETE);
	write_bytes(out, image.at, (int) (image.end - image.at));
}

/* Ends the tally, whose rows are images. */
void
batcher_add_tally(Batcher *batcher, Tally *tally)
{
	ByteReader image;
	int64 count;

	while ((count = tally_next(tally, &image)) != 0)
		batcher_add_row(batcher, image, count);
	tally_end(tally);
}

void
batcher_flush(Batcher *batcher)
{
	if (batcher->batch.len > 0)
		batcher->sink->batch(batcher->sink, byte_reader(batcher->batch.data, batcher->batch.len));
	batcher->batch.len = 0;
}
