/*
 * protocol.c
 *		The encoding of chunks and replies.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "defer/protocol.h"

#define MAX_FEEDS 10000
#define MAX_GRACE_MILLISECONDS 1000

void
chunk_header_write(StringInfo out, const ChunkHeader *header)
{
	int encoding = GetDatabaseEncoding();
	ListCell *cell;

	write_byte(out, header->flags);
	write_format(out, encoding);
	write_number(out, header->run);
	write_number(out, header->grace);
	write_string(out, header->origin, encoding);
	position_write(out, &header->window);
	write_number(out, header->nfeeds);
	for (int i = 0; i < header->nfeeds; i++)
	{
		const ChunkFeed *feed = &header->feeds[i];

		write_string(out, feed->channel, encoding);
		write_byte(out, feed->of_group);
		write_number(out, list_length(feed->incarnations));
		foreach(cell, feed->incarnations)
			write_string(out, lfirst(cell), encoding);
		write_number(out, feed->base.count);
		write_number(out, feed->base.checksum);
	}
}

ChunkHeader
chunk_header_read(ByteReader *in)
{
	ChunkHeader header = {.flags = read_byte(in)};
	int encoding = read_format(in);

	header.run = read_number(in);
	header.grace = read_number_up_to(in, MAX_GRACE_MILLISECONDS);
	header.origin = read_string(in, encoding);
	header.window = position_read(in);
	header.nfeeds = read_number_up_to(in, MAX_FEEDS);
	header.feeds = palloc0(header.nfeeds * sizeof(ChunkFeed));
	for (int i = 0; i < header.nfeeds; i++)
	{
		ChunkFeed *feed = &header.feeds[i];

		feed->channel = read_string(in, encoding);
		feed->of_group = read_byte(in) != 0;
		for (int left = read_number_up_to(in, MAX_FEEDS); left > 0; left--)
			feed->incarnations = lappend(feed->incarnations, read_string(in, encoding));
		if (feed->incarnations == NIL)
			report_damaged_data("A push does not say who makes it.");
		feed->base.count = read_number(in);
		feed->base.checksum = read_number(in);
	}
	return header;
}

void
transaction_end_write(StringInfo out, const QueuedTransaction *transaction)
{
	transaction_key_write(out, transaction->key);
	for (int i = 0; i < transaction->nshares; i++)
	{
		write_number(out, transaction->shares[i].feed);
		write_byte(out, transaction->shares[i].only_marker);
	}
}

bool
transaction_next_share(ByteReader *shares, int nfeeds, Share *share)
{
	if (!bytes_left(shares))
		return false;
	share->feed = read_number_up_to(shares, nfeeds - 1);
	share->only_marker = read_byte(shares) != 0;
	return true;
}

static void
add_record(Transaction *transaction, const Record *record)
{
	RecordKind kind = record->heading->kind;

	if (kind == RECORD_MARKER && transaction->markers++ != transaction->count)
		report_damaged_data("A marker follows a change.");
	transaction->has_calls |= kind != RECORD_MARKER && kind != RECORD_ROW;
	transaction->count++;
}

/* If the stream does not end a transaction, the last one "continues". */
Transaction *
transactions_read(ByteReader stream, int *count)
{
	RecordReader reader = {stream};
	Transaction open = {0};
	StringInfoData transactions;
	StringInfoData records;
	Transaction *all;
	Record *next;
	Record record;

	initStringInfo(&transactions);
	initStringInfo(&records);
	while (record_read(&reader, &record))
	{
		CHECK_FOR_INTERRUPTS();
		if (record.heading)
		{
			add_record(&open, &record);
			write_bytes(&records, &record, sizeof(record));
			continue;
		}
		open.key = transaction_key_read(&record.body);
		open.shares = record.body;
		write_bytes(&transactions, &open, sizeof(open));
		open = (Transaction){0};
	}
	open.continues = true;
	if (open.count > 0)
		write_bytes(&transactions, &open, sizeof(open));

	all = (Transaction *) transactions.data;
	next = (Record *) records.data;
	*count = transactions.len / (int) sizeof(Transaction);
	for (int i = 0; i < *count; next += all[i++].count)
		all[i].records = next;
	return all;
}

void
reply_write(StringInfo out, const Reply *reply, int nfeeds)
{
	write_format(out, GetDatabaseEncoding());
	write_number(out, reply->outcome);
	write_number(out, (uint64) reply->applied);
	write_number(out, (uint64) reply->parked);
	write_string(out, reply->waiting_for, GetDatabaseEncoding());
	for (int i = 0; i < nfeeds; i++)
		write_counted(out, progress_encode(&reply->progress[i]));
}

Reply
reply_read(ByteReader in, int nfeeds)
{
	int encoding = read_format(&in);
	Reply reply = {.progress = palloc(nfeeds * sizeof(FeedProgress))};

	reply.outcome = read_number_up_to(&in, OUTCOME_STOPPED);
	reply.applied = read_number_up_to(&in, PG_INT32_MAX);
	reply.parked = read_number_up_to(&in, PG_INT32_MAX);
	reply.waiting_for = read_string(&in, encoding);
	for (int i = 0; i < nfeeds; i++)
		reply.progress[i] = progress_decode(read_counted(&in));
	return reply;
}
