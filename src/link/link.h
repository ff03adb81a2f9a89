/*
 * link.h
 *		A session's connection for one link and one local role.
 *
 * connection.c owns the connections, exchange.c talks over them, transaction.c
 * starts the remote transaction, and ending.c and commit.c end it.  Every wait can be
 * interrupted, and transaction abort cleans up after any error.
 */
#ifndef REPL_LINK_H
#define REPL_LINK_H

#include "access/xact.h"
#include "libpq-fe.h"
#include "nodes/pg_list.h"
#include "pgtime.h"

#define NO_DEADLINE 0

/* Fails if the remote side would commit writes that it has passed on. */
#define COMMIT_READER "SET LOCAL repl.taken_for_reader = on; COMMIT"

typedef enum LinkPurpose
{
	FOR_US,		/* refreshing or administering, which needs no two-phase commit */
	FOR_USER,	/* statements that may write, and so must commit with ours */
	FOR_READING /* tables or the catalog, without locking rows */
} LinkPurpose;

/* What a remote transaction has been used for. */
typedef struct LinkUse
{
	bool by_us;
	bool by_user;
	bool executed; /* repl.exec() has run */
	bool wrote;	   /* the user's statements are known to have */
	int cursors;   /* that are open */
} LinkUse;

typedef struct Link
{
	Oid server;
	Oid role;
	int lane;			/* 0 for the connection that follows our transactions; see pipeline.c */
	uint32 server_hash; /* as invalidations name those two */
	uint32 role_hash;
	NameData name;

	/* The connection. */
	int timeout;				/* ms for a trivial exchange; 0 for no limit */
	PGconn *conn;				/* NULL when closed */
	struct WaitEventSet *waits; /* for reading, once it is connected */
	TimestampTz idle_since;
	TimestampTz partner_since; /* see decision.c */
	bool has_own_lock_timeout; /* among its options */
	NameData site;			   /* that it leads to; empty until asked */
	bool outdated;			   /* to be closed once outside a transaction */

	/* The present exchange. */
	bool busy;		 /* results are outstanding */
	bool polling;	 /* they are those of link_poll_start */
	bool posted;	 /* or of link_post */
	int outstanding; /* statements of a pipeline */
	PGresult **mailbox;
	PGresult *result;	  /* the latest, owned here so that errors cannot leak it */
	char *copy_data;	  /* likewise */
	TimestampTz deadline; /* or NO_DEADLINE */

	/* The remote transaction. */
	int depth;				/* remote nesting: 0 idle, 1 in a transaction, more with savepoints */
	int first_level;		/* our outermost subtransaction with work in the remote one */
	const char *date_style; /* as it has them; NULL if unknown */
	const pg_tz *time_zone;
	int lock_timeout; /* ms; 0 for the remote side's own, -1 if unknown */
	LinkUse use;
	bool lost;		  /* it died under ours */
	bool borrowed;	  /* see link_borrow_snapshot */
	uint64 rollbacks; /* rises whenever remote cursors may have gone */
	List *closings;	  /* statements that go with the next */
	List *epilogue;	  /* see link_after_commit */
	char *gid;		  /* once it has been told to prepare */
} Link;

typedef struct LinkParameters
{
	int count;
	Oid *types;
	const char **values;
	int *lengths; /* both NULL if all values are text */
	int *formats;
	bool binary_results;
} LinkParameters;

/* connection.c */
extern bool link_global_names;
extern List *all_links;

extern Link *link_known(Oid server, Oid role);
extern Link *link_get(const char *name);
extern Link *link_get_as(Oid server, Oid role);
extern Link *link_get_lane(const char *name, int lane);
extern void link_require_password(Link *link);
extern void link_connect(Link *link, int patience);
extern void link_disconnect(Link *link);

/* exchange.c */
extern bool link_wait(Link *link, int socket_events);
extern void link_start_deadline(Link *link, int milliseconds);
extern void link_send(Link *link, const char *sql, const LinkParameters *parameters);
extern void link_post(Link *link, PGresult **mailbox);
extern bool link_ends_within(Link *link, int milliseconds);
extern void link_settle(Link *link);
extern PGresult *link_receive(Link *link);
extern PGresult *link_finish(Link *link);
extern PGresult *link_run(Link *link, const char *sql);
extern PGresult *link_describe(Link *link, const char *sql);
extern int link_copy_data(Link *link, char **data);
extern bool link_try_send(Link *link, const char *sql);
extern bool link_try_flush(Link *link);
extern bool link_try_next_result(Link *link, PGresult **result);
extern bool link_try_drain(Link *link);
extern bool result_is_of_write(PGresult *result);
extern int link_result_code(const PGresult *result);
extern void link_report_result(Link *link);
extern void link_check_result(Link *link);
extern void link_report_failure(Link *link) __attribute__((noreturn));
extern void link_forward_notice(void *link, const PGresult *notice);

/* cancel.c */
extern bool link_cancel(Link *link);

/* pipeline.c */
extern Link *pipeline_open(const char *name, int lane, int patience);
extern void pipeline_send(Link *link, const char *sql, const char *argument, int length);
extern bool pipeline_has_answer(Link *link);
extern bytea *pipeline_answer(Link *link);
extern char *pipeline_site_name(Link *link);
extern void pipeline_close(Link *link);

/* poll.c */
extern bool link_poll_start(Link *link, const char *sql);
extern bool link_poll_has_ended(Link *link);
extern void link_poll_cancel(Link *link);

/* transaction.c */
extern int distributed_lock_timeout;

extern Link *link_open(const char *name, const char *greeting);
extern void link_enter(Link *link, LinkPurpose purpose);
extern void link_submit(Link *link, LinkPurpose purpose, const char *sql);
extern void link_note_write(Link *link);
extern void link_close_cursor(Link *link, const char *name);
extern void link_check_global_name(Link *link);
extern bool link_borrow_snapshot(Link *link, bool required);
extern void link_return_snapshot(Link *link);
extern void link_require_transaction(const Link *link);

/* ending.c */
extern void link_after_commit(Link *link, const char *sql);
extern void links_at_xact(XactEvent event);
extern void links_at_subxact(SubXactEvent event);

/* commit.c */
extern bool taken_for_reader;

extern List *links_that_wrote(const List *links, bool *can_prepare);
extern void links_before_commit(void);
extern void links_before_prepare(void);
extern bool link_try_send_decision(Link *link, const char *verb);
extern bool link_try_finish_decision(Link *link);
extern void links_after_commit(void);

#endif
