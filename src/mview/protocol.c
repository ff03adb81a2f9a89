/*
 * protocol.c
 *		The encoding of requests and answers.
 */
#include "postgres.h"

#include "mview/protocol.h"

static void
write_token(StringInfo out, const pg_uuid_t *token)
{
	write_byte(out, token != NULL);
	if (token)
		write_bytes(out, token, sizeof(pg_uuid_t));
}

static pg_uuid_t *
read_token(ByteReader *in)
{
	if (!read_byte(in))
		return NULL;
	return memcpy(palloc(sizeof(pg_uuid_t)), read_bytes(in, sizeof(pg_uuid_t)), sizeof(pg_uuid_t));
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
		write_token(out, request->token);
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
		request->token = read_token(in);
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

void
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
	write_token(out, answer->token);
}

Answer *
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
	answer->note = read_string(in, answer->layout->encoding);
	if (answer->note[0] == '\0')
		answer->note = NULL;
	answer->token = read_token(in);
	if (answer->layout->encoding != GetDatabaseEncoding() ||
		(answer->sliced ? answer->key.count : answer->slice.count) > 0)
		report_damaged_data("The master's answer does not fit the request.");
	return answer;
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
