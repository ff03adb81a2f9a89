/*
 * analysis.h
 *		How a query can be refreshed, as the current role would run it.
 */
#ifndef REPL_MVIEW_ANALYSIS_H
#define REPL_MVIEW_ANALYSIS_H

#include "change/layout.h"
#include "delta/tree.h"
#include "log/reader.h"
#include "mview/shape.h"

typedef struct Analysis
{
	Query *query;		  /* rewritten */
	const char *obstacle; /* of the query or of a log; NULL if it can be fast */
	const char *cure;
	bool lacks_logs;		  /* that work, and nothing else */
	bool lacks_only_tables;	  /* the query reads none, and has no other obstacle */
	bool lacks_only_triggers; /* the logs are there */
	bool depends_on_session;  /* through a policy */
	Shape *shape;			  /* one table, whose log alone gives the rows */
	Tree *tree;				  /* anything else, unless the query has an obstacle */
	RowKey key;

	/* Unless there is an obstacle; one element for each table. */
	List *needs;   /* LogNeed */
	List *layouts; /* of the wanted columns */
	const char *signature;
} Analysis;

typedef enum AnalysisMode
{
	ANALYZE_IF_NEEDED,
	ANALYZE_AGAIN,
	ANALYZE_AND_LOG /* creating the missing logs of tables that the role owns */
} AnalysisMode;

extern const Analysis *analysis_of(Query *analyzed, const char *view, AnalysisMode mode);

/* signature.c */
extern char *analysis_signature(const Analysis *analysis);

#endif
