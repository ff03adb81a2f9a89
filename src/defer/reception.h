/*
 * reception.h
 *		A chunk of a push, while it is being applied.
 */
#ifndef REPL_DEFER_RECEPTION_H
#define REPL_DEFER_RECEPTION_H

#include "defer/inbound.h"
#include "defer/stash.h"

typedef struct Reception
{
	ChunkHeader header; /* its bases move as ranges are committed */
	Transaction *transactions;
	int count;
	Stash *stash; /* then there is one transaction, of which this has the pieces */
	bool may_commit;
	bool commit_follows; /* with no more writes before it */
	Reply reply;
	NameData awaited;

	/* Choosing ranges. */
	int next;
	int limit;
	int guilty_before; /* one before this is known to fail, if that is past "next" */
	int suspect;
	int last_parked;
	bool lock_rows;
	TimestampTz contended_since;

	/* The attempt at hand. */
	Inbound *inbound;
	Applier *applier;
	const Applier *predecessor; /* the last, if it passed edits on and is still in memory */
	int range;
	int taken;
	const ErrorData *error;
} Reception;

extern void prepare_attempts(Reception *reception);
extern void attempt_range(Reception *reception);
extern bool attempt_early(Reception *reception);
extern void halt_run(Reception *reception);
extern void pause_for(int milliseconds);

#endif
