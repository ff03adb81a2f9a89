/*
 * unique.c
 *		The methods that resolve uniqueness conflicts.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "defer/conflict.h"

/*
 * A row with the same values as this one in the key that the table was accessed by.  Unless
 * "any" will do, it has another primary key.  NULL if there is none.
 */
Field *
find_rival(const Replica *replica, Access access, const Field *row, bool any)
{
	Field *sought = make_image(replica->layout->width);
	TupleTableSlot *found;
	RowAddress address;

	for (int i = 0; i < access.target->key.count; i++)
	{
		int column = access.target->key.columns[i];

		if (row[column].length < 0)
			return NULL;
		sought[column] = row[column];
	}
	for (found = writer_find(access.writer, sought, false, &address); found;
		 found = writer_find_next(access.writer, false, &address))
	{
		StringInfoData image;
		ByteReader in;

		initStringInfo(&image);
		target_encode(access.target, &image, found);
		in = bytes_written(&image);
		read_image(&in, sought, replica->layout->width);
		if (any || !images_agree(sought, row, key_columns(&replica->key)))
			return sought;
	}
	pfree(sought);
	return NULL;
}

/* Outside a batch.  Either row may be NULL; of the old one only the key counts. */
void
write_now(const Replica *replica, const Field *old_row, const Field *new_row)
{
	Change change = {old_row == NULL   ? CHANGE_INSERT
					 : new_row == NULL ? CHANGE_DELETE
									   : CHANGE_UPDATE,
					 unconstify(Field *, old_row), unconstify(Field *, new_row)};
	Access access = replica_access(replica, &replica->key, GetLatestSnapshot());

	if (old_row || new_row)
		writer_apply(access.writer, &change, 1);
	replica_release(access);
}

/* Cuts the value so that it fits its column with the suffix. */
static Field
append_to(const Replica *replica, int column, Field value, const char *suffix)
{
	Codec *codec = &replica->codecs[column];
	char *string = pnstrdup(value.data, value.length);
	int length = (int) strlen(string);
	int room = codec->typmod - VARHDRSZ - pg_mbstrlen(suffix);

	if (codec->type == BPCHAROID)
		length = bpchartruelen(string, length);
	if (codec->typmod >= 0)
		length = pg_mbcharcliplen(string, length, Max(room, 0));
	string = psprintf("%.*s%s", length, string, suffix);
	return replica_encode(replica, column,
						  codec_decode(codec, (Field){string, (int32) strlen(string)}, &(bool){0}),
						  false);
}

static bool
append_suffix(Conflict *conflict, const Rule *rule, const RowKey *key)
{
	const Replica *replica = conflict->replica;
	Field *row = copy_image(replica, conflict->new_row);
	Field value = row[rule->by_column];
	bool taken = true;
	Access access;

	if (value.length < 0)
		return false;
	access = replica_access(replica, key, GetLatestSnapshot());
	for (int number = 1; taken && (number == 1 || rule->method == RESOLVE_APPEND_SEQUENCE);
		 number++)
	{
		CHECK_FOR_INTERRUPTS();
		row[rule->by_column] =
			append_to(replica, rule->by_column, value,
					  rule->method == RESOLVE_APPEND_SEQUENCE
						  ? psprintf("%d", number)
						  : pnstrdup(replica->origin, strcspn(replica->origin, ".")));
		taken = find_rival(replica, access, row, true) != NULL;
	}
	replica_release(access);
	conflict->kept = row;
	return !taken;
}

static bool
ask_function(Conflict *conflict, Rule *rule, Rival *rival)
{
	if (!resolve_by_function(conflict, rule))
		return false;
	if (conflict->kept &&
		images_agree(conflict->kept, conflict->current, key_columns(&conflict->replica->key)))
		*rival = (Rival){rival->key, conflict->kept, true};
	return true;
}

/*
 * The conflict's current row is the rival.  Returns whether it is resolved.  Then, if the rival
 * is "changed", that stands in for the incoming change; else "kept" is the incoming row.
 */
bool
resolve_uniqueness(Conflict *conflict, Rival *rival)
{
	ListCell *cell;

	foreach(cell, conflict->replica->rules.unique)
	{
		Rule *rule = lfirst(cell);

		if (!bms_equal(rule->columns, key_columns(rival->key)))
			continue;
		conflict->method = rule->method;
		if (rule->method == RESOLVE_DISCARD)
		{
			conflict->kept = copy_image(conflict->replica, conflict->current);
			*rival = (Rival){rival->key, conflict->kept, true};
			return true;
		}
		if (rule->method == RESOLVE_FUNCTION ? ask_function(conflict, rule, rival)
											 : append_suffix(conflict, rule, rival->key))
			return true;
	}
	return false;
}
