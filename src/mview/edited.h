/*
 * edited.h
 *		What a queue tells of an updatable view's edits.
 */
#ifndef REPL_MVIEW_EDITED_H
#define REPL_MVIEW_EDITED_H

#include "change/tally.h"
#include "mview/updatable.h"

/* A key is its fields, in the order of the query's columns. */
typedef struct EditedKeys
{
	Tally *set; /* each counts 1 */
	StringInfoData all;
	int64 bytes;
	bool too_many;	   /* for maintenance_work_mem; the rest are left out */
	bool some_unknown; /* edits from before a change of the master's table or key */
} EditedKeys;

/* The transactions that the snapshot sees and the position does not; our own is among them. */
extern EditedKeys edited_keys(const Updatable *updatable, const Position *position,
							  Snapshot snapshot);
extern void edited_keys_add(EditedKeys *keys, ByteReader key);
extern bool edited_keys_have(const EditedKeys *keys, ByteReader key);

/* What a feed has yet to deliver, or will have if we commit. */
typedef struct Unpushed
{
	bool of_view; /* that was asked about, if any */
	bool of_other_views;
	bool calls;
} Unpushed;

extern Unpushed unpushed_in(const Feed *feed, const pg_uuid_t *view);

#endif
