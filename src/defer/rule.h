/*
 * rule.h
 *		A table's conflict resolutions, as the catalog has them.
 */
#ifndef REPL_DEFER_RULE_H
#define REPL_DEFER_RULE_H

#include "fmgr.h"
#include "utils/jsonb.h"

#include "log/member.h"

typedef enum ConflictKind
{
	CONFLICT_UPDATE,
	CONFLICT_UNIQUE,
	CONFLICT_DELETE,
	CONFLICT_NONE
} ConflictKind;

typedef enum ResolutionMethod
{
	RESOLVE_ADDITIVE,
	RESOLVE_AVERAGE,
	RESOLVE_MAXIMUM,
	RESOLVE_MINIMUM,
	RESOLVE_LATEST_TIMESTAMP,
	RESOLVE_EARLIEST_TIMESTAMP,
	RESOLVE_PRIORITY_GROUP,
	RESOLVE_SITE_PRIORITY,
	RESOLVE_OVERWRITE,
	RESOLVE_DISCARD,
	RESOLVE_APPEND_SITE_NAME,
	RESOLVE_APPEND_SEQUENCE,
	RESOLVE_FUNCTION,
	RESOLVE_LATEST_CHANGE
} ResolutionMethod;

/* In the order of those, and ending with NULL. */
extern const char *const conflict_names[];
extern const char *const resolution_names[];

/* Columns are numbered as in the table's layout. */
typedef struct Rule
{
	ResolutionMethod method;
	ConflictKind conflict;
	Bitmapset *columns;
	int by_column; /* or -1 */
	const char *function;
	Jsonb *priorities;
	const char *search_path;
	const char *time_zone;
	FmgrInfo resolver; /* once it has been called */
} Rule;

typedef struct ColumnGroup
{
	Bitmapset *columns;
	List *rules;
} ColumnGroup;

typedef struct Rules
{
	List *groups; /* ColumnGroup; together they have all columns but the key */
	List *unique;
	List *deletion;
	bool has_function;
	bool needs_master; /* of an updatable view: some cannot be inherited, and end their lists */
} Rules;

/* The numeric types for which "additive" and "average" are defined. */
typedef struct Arithmetic
{
	Oid type;
	PGFunction plus;
	PGFunction minus;
	PGFunction to_numeric;
	PGFunction from_numeric;
} Arithmetic;

extern Rules rules_load(const Member *member, const Layout *layout, const RowKey *key);
extern Bitmapset *key_columns(const RowKey *key);
extern const Arithmetic *arithmetic_of(Oid type);
extern Oid resolver_lookup(const char *name, Oid relid);

#endif
