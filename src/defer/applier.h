/*
 * applier.h
 *		Applying another site's transactions within one of ours.
 */
#ifndef REPL_DEFER_APPLIER_H
#define REPL_DEFER_APPLIER_H

#include "defer/conflict.h"
#include "defer/protocol.h"
#include "log/version.h"

typedef struct ApplyOptions
{
	const char *origin;
	bool may_park;		/* a transaction of rows alone, for an unresolved conflict */
	bool stop_on_error; /* after parking one */
	bool lock_rows;		/* before reading them, for when others are writing too */
	bool speculative;	/* any conflict is a serialization failure */
	bool hopeful; /* a new key is taken to be free; if it is not, that is a serialization failure */
	bool forced;  /* there are no conflicts: each change says what is to be */
	bool retrying;		  /* from the error queue; markers have been heeded before */
	bool ignores_markers; /* of a transaction whose old rows will show what it lacks */
} ApplyOptions;

/* Where a transaction failed, as far as is known. */
typedef struct Culprit
{
	const Transaction *transaction;
	const Record *record;
	ConflictKind conflict;
	const Replica *replica; /* these two for the row that it met */
	const Field *current;
	const Field *expected;
	ByteReader original; /* in place of "current" */
} Culprit;

/* A row of a batch. */
typedef struct Row
{
	ByteReader key;
	Field *fields; /* as the transactions so far have left it */
	bool exists;
	Version version;
	const Transaction *transaction; /* these two changed it last; NULL if none has */
	const Record *record;

	bool only_inserted; /* by its one change */
	struct Row *home;	/* whose stored row it is: itself, one that an edit has moved, or none */

	bool existed;
	bool is_in_move; /* as its old or new key */
	bool has_moved;
	bool hidden; /* from the receiver, by row security */
	RowAddress address;
	ByteReader original;
	Version original_version;
} Row;

typedef struct Applier
{
	ApplyOptions options;
	MemoryContext context;
	MemoryContext batch_context;
	uint64 binder;
	uint64 invalidations; /* that the backend had had when that was drawn */
	List *replicas;
	Culprit culprit; /* kept up to date, for after an error */
	List *authors;	 /* that have been passed on; see referral.c */
	bool has_called;
	bool has_passed_on; /* edits, whose transaction must stay one of its own */

	/* The batch at hand. */
	bool ends_midway; /* of a transaction */
	bool has_edits;	  /* and nothing else */
	StringInfoData events;
	StringInfoData undo;
	List *extra_rows; /* pairs of a Replica and an image, that resolutions insert */
	List *referrals;  /* pairs of a Replica and a bytea: edits for an updatable view's own master */
	RecordWriter conflicts;

	/* Results. */
	int64 parked;
	const Transaction *stopped_at; /* with stop_on_error, the one that was parked */
	const char *waiting_for;
} Applier;

/* Calls the visitor with each piece of one transaction. */
typedef void (*PieceVisitor)(ByteReader stream, bool last, void *argument);
typedef void (*PieceSource)(void *source, PieceVisitor visit, void *argument);

/* applier.c */
extern Applier *applier_create(ApplyOptions options);
extern void applier_take_over(Applier *applier, const Applier *before);
extern int applier_run(Applier *applier, Transaction *transactions, int count);
extern void applier_run_pieces(Applier *applier, TransactionKey key, PieceSource read,
							   void *source);
extern void applier_finish(Applier *applier);

/* batch.c */
extern void batch_add(Applier *applier, const Transaction *transaction, const Record *record);
extern void batch_flush(Applier *applier, bool ends_midway);

/* merge.c */
extern bool merge_change(Applier *applier, Replica *replica, Row *row, int64 version);
extern bool merge_move(Applier *applier, const Replica *replica, Row *from, Row *to);
extern void merge_written_rows(Applier *applier, Replica *replica, Row **rows, int count);
extern ErrorData *conflict_error(const Culprit *culprit);

/* referral.c */
extern bool refer_to_master(Applier *applier, const Replica *replica, const Row *row, int64 time);
extern void pass_on_authors(Applier *applier, const Replica *replica,
							const Transaction *transaction, const Heading *heading);
extern void referrals_enqueue(const List *referrals);

/* errors.c */
extern void park(const char *origin, const Transaction *transaction, const Culprit *culprit,
				 const ErrorData *error);
extern void park_pieces(const char *origin, TransactionKey key, PieceSource read, void *source,
						const Culprit *culprit, const ErrorData *error);
extern bool error_is_contention(const ErrorData *error);
extern bool error_is_of_transaction(const ErrorData *error);

#endif
