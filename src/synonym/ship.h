/*
 * ship.h
 *		Turning query trees into SQL for the remote side, where that cannot change their result.
 */
#ifndef REPL_SYNONYM_SHIP_H
#define REPL_SYNONYM_SHIP_H

#include "lib/stringinfo.h"
#include "nodes/parsenodes.h"

#include "synonym/target.h"

/* A statement on its way. */
typedef struct Shipment
{
	Ordering ordering; /* the least of its tables' */
	Bitmapset *relids; /* of a planner's relation, or NULL for a whole query */
	bool refused;	   /* some part cannot be sent */
	bool is_guarded;   /* we are inside a CASE or COALESCE */
	bool reads_view;
	List *values;	   /* the expressions that are computed here: $1 and so on */
	List *casts;	   /* what follows each one's literal */
	List *polymorphic; /* the names of functions and operators that are to be qualified */
	List *aliases;	   /* and names that would be taken for those */
	List *tables;	   /* RemoteTable, in the order of their aliases */
} Shipment;

/* SQL with gaps: a String for text, and an Integer for the value with that index. */
typedef List SqlTemplate;

/* safety.c */
extern bool type_is_portable(Oid type);
extern bool operation_is_safe(Node *node, Shipment *shipment);
extern void ship_sort_clauses(const List *clauses, List *targets, Shipment *shipment);

/* expressions.c */
extern Node *ship_expression(Node *node, void *argument);
extern Node *ship_assigned_value(Node *expression, Shipment *shipment);
extern Node *ship_sole_value(Node *expression, Shipment *shipment);
extern bool needs_no_row(Node *expression, const Shipment *shipment);

/* statements.c */
extern Query *ship_query(Query *query, Shipment *shipment);
extern void ship_table(RangeTblEntry *entry, Shipment *shipment);
extern List *ship_outputs(List *targets, Shipment *shipment);

/* sql.c */
extern char *shipped_alias(int number);
extern SqlTemplate *shipment_sql(Query *query, Shipment *shipment);
extern char *sql_with_values(const SqlTemplate *sql, char *const *literals);
extern void append_literal(StringInfo out, Oid type, Datum value, bool isnull);
extern char *type_cast_sql(Oid type);

#endif
