/*
 * stash.c
 *		The pieces of a large transaction, in a temporary file until ours ends.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/buffile.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "defer/stash.h"

struct Stash
{
	MemoryContextCallback forgetting;
	MemoryContext context;
	SubTransactionId maker; /* whose end closes the file */
	BufFile *file;
	int64 pieces;
	StringInfoData piece; /* the latest that was read */
};

static Stash *present;

static void
forget(void *unused)
{
	present = NULL;
}

/* NULL if this subtransaction and its parents have none. */
Stash *
stash_present(void)
{
	return present;
}

Stash *
stash_add(ByteReader stream)
{
	ResourceOwner owner = CurrentResourceOwner;
	int length = bytes_length(stream);

	if (present == NULL)
	{
		MemoryContext context =
			AllocSetContextCreate(CurTransactionContext, "repl stash", ALLOCSET_SMALL_SIZES);
		MemoryContext caller = MemoryContextSwitchTo(context);
		Stash *stash = palloc(sizeof(Stash));

		CurrentResourceOwner = CurTransactionResourceOwner;
		*stash = (Stash){{forget}, context, GetCurrentSubTransactionId(), BufFileCreateTemp(false)};
		CurrentResourceOwner = owner;
		initStringInfo(&stash->piece);
		MemoryContextRegisterResetCallback(context, &stash->forgetting);
		MemoryContextSwitchTo(caller);
		present = stash;
	}
	if (present->maker != GetCurrentSubTransactionId())
		report_damaged_data("The pieces of a transaction come in different subtransactions.");
	BufFileWrite(present->file, &length, sizeof(length));
	BufFileWrite(present->file, unconstify(char *, stream.at), length);
	present->pieces++;
	return present;
}

static void
read_exactly(Stash *stash, void *data, int length)
{
	if (BufFileRead(stash->file, data, length) != (size_t) length)
		ereport(ERROR, errcode(ERRCODE_IO_ERROR), errmsg("could not read a temporary file"));
}

/* The PieceSource. */
void
stash_read(void *source, PieceVisitor visit, void *argument)
{
	Stash *stash = source;

	if (BufFileSeek(stash->file, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode(ERRCODE_IO_ERROR), errmsg("could not rewind a temporary file"));
	for (int64 i = 0; i < stash->pieces; i++)
	{
		int length;

		read_exactly(stash, &length, sizeof(length));
		read_exactly(stash, reserve_bytes(&stash->piece, length), length);
		visit(byte_reader(stash->piece.data, length), i + 1 == stash->pieces, argument);
	}
}

void
stash_drop(void)
{
	if (present == NULL)
		return;
	BufFileClose(present->file);
	MemoryContextDelete(present->context);
}

/* For insertions and deletions that say how rows are to be. */
void
stash_apply_forced(void)
{
	Applier *applier;

	if (present == NULL)
		return;
	applier = applier_create((ApplyOptions){.origin = "", .forced = true});
	applier_run_pieces(applier, (TransactionKey){0}, stash_read, present);
	applier_finish(applier);
	stash_drop();
}
