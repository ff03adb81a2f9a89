/*
 * target.h
 *		A remote synonym is a foreign table on a link.  Its options say what it stands for.
 */
#ifndef REPL_SYNONYM_TARGET_H
#define REPL_SYNONYM_TARGET_H

#include "nodes/primnodes.h"

/* For which collations the remote side compares text as we do. */
typedef enum Ordering
{
	ORDERING_NONE,
	ORDERING_NAMED,
	ORDERING_ALL
} Ordering;

typedef struct RemoteTable
{
	Oid relid;
	Oid server;
	const char *schema;
	const char *name;
	bool is_view;
	Ordering ordering;
	double rows; /* -1 if unknown */
} RemoteTable;

/* Of the database that runs it, as the option "locale" has it. */
#define LOCALE_SQL                                                                                 \
	"(SELECT pg_catalog.concat_ws(' ', pg_catalog.pg_encoding_to_char(encoding), datcollate,"      \
	"                             datctype, j ->> 'daticulocale', j ->> 'datlocale',"              \
	"                             j ->> 'daticurules', NULLIF(j ->> 'datlocprovider', 'c'))"       \
	" FROM pg_catalog.pg_database d, pg_catalog.to_jsonb(d) j"                                     \
	" WHERE datname = pg_catalog.current_database())"

extern bool is_remote_synonym(Oid relid);
extern RemoteTable *remote_table(Oid relid);
extern char *remote_table_name(const RemoteTable *table);
extern bool remote_tables_equal(const RemoteTable *a, const RemoteTable *b);
extern bool column_is_indexed(Oid relid, AttrNumber attnum);
extern bool is_remote_default(const Node *expression);

#endif
