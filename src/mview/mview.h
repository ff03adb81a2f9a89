/*
 * mview.h
 *		A materialized view's entry in our catalog.
 */
#ifndef REPL_MVIEW_H
#define REPL_MVIEW_H

#include "datatype/timestamp.h"
#include "fmgr.h"
#include "nodes/parsenodes.h"
#include "storage/lockdefs.h"
#include "utils/uuid.h"

#include "base/identity.h"

typedef enum Method
{
	METHOD_FAST,
	METHOD_COMPLETE,
	METHOD_FORCE,
	METHOD_NEVER
} Method;

extern const char *const method_names[];

/* See repl.mview_data.  One that is only being described has no ID. */
typedef struct Mview
{
	int32 id;
	Oid relid;
	Oid owner;
	const char *label; /* for messages */
	Method method;
	bool prebuilt;
	bool on_commit;
	bool updatable;
	const char *query;
	const char *link;
	const char *remote_query;
	List *binding;
	const char *search_path;
	const char *time_zone;
	const char *date_style;
	List *query_columns;
	List *table_columns;
	const char *key_index;
	pg_uuid_t *position;
	const char *reads_as;
	bool populated;
	TimestampTz last_refresh;
	int64 row_count;
	double complete_seconds; /* 0 if unknown */
	bool restored;			 /* from a dump, since its last refresh */
	bool has_parts;			 /* see parts.c */
	List *proxies;			 /* that the new query uses */
	Query *new_query;		 /* a local query that is not stored yet */
} Mview;

/* OIDs; mview_lock refuses them. */
extern List *mviews_being_refreshed;

extern Mview *mview_find(Oid relid);
extern Mview *mview_lookup(Oid relid);
extern void mviews_lock_together(const List *relids);
extern Mview *mview_lock(Oid relid, LOCKMODE lockmode);
extern List *mviews_without_table(void);
extern void mview_insert(Mview *mview, int32 part_of);
extern void mview_save(const Mview *mview);
extern void mview_delete(const Mview *mview);
extern char *mview_reader_name(const Mview *mview);
extern bool mview_follows_log(const Mview *mview);
extern bool mview_is_logged(const Mview *mview);
extern SavedIdentity mview_assume_owner(const Mview *mview);

#endif
