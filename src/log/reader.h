/*
 * reader.h
 *		Those for whom logs keep changes.
 */
#ifndef REPL_LOG_READER_H
#define REPL_LOG_READER_H

#include "log/position.h"
#include "log/storage.h"

/* Of a reader that holds a position for a file, until a view comes back with that. */
#define FILE_READER_PREFIX "file-"

typedef struct ReaderName
{
	const char *name; /* unique among all sites */
	const char *site; /* these two are for people; NULL for this site */
	const char *label;
	bool at_commit; /* each writer gives it its own changes, and it holds no log */
} ReaderName;

/* What a reader needs of one log; see LogDemand. */
typedef struct LogNeed
{
	Log log;
	Bitmapset *wanted;
	Bitmapset *pinned;
} LogNeed;

typedef struct Reader
{
	int32 id;			/* 0 until registered */
	Position *position; /* where it can carry on, if anywhere */
	const char *why_not;
	const char *signature;
	int64 number;	   /* of the position, among the reader's */
	const bytea *memo; /* that was stored with it, or NULL */
	bool just_registered;
	int32 predecessor;
} Reader;

extern Reader reader_resume(const ReaderName *name, const char *signature, const pg_uuid_t *token);
extern void reader_register(Reader *reader, const ReaderName *name, const char *signature,
							const List *needs, const pg_uuid_t *token);
extern void signal_writers_now(const Log *log);
extern void wait_for_writers(Oid master);
extern bool reader_claim_latest(const Reader *reader);
extern void reader_confirm(const char *name, const pg_uuid_t *token);
extern bool reader_drop(const char *name);
extern bool reader_try_drop(const char *name, int32 id);
extern void readers_drop_of_log(int32 log);
extern List *log_oldest_position(int32 log);
extern List *log_positions(int32 log, int32 reader, Snapshot snapshot);

#endif
