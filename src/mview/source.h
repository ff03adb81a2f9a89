/*
 * source.h
 *		The master's side of a refresh, for local and remote views alike.
 *
 * Prepare a source for each request, take one snapshot for all, then send each.
 * The caller runs as the role whose privileges are to count.
 */
#ifndef REPL_MVIEW_SOURCE_H
#define REPL_MVIEW_SOURCE_H

#include "nodes/parsenodes.h"

#include "mview/protocol.h"

typedef struct Source Source;

extern Source *source_prepare(Query *query, const Request *request, int encoding);
extern Query *source_query_unless_fast(const Source *source);
extern bool source_depends_on_session(const Source *source);
extern Reader source_resume(Query *query, const Request *request);
extern Snapshot sources_snapshot(const List *sources);
extern bool source_send(Source *source, Snapshot snapshot, Sink *sink);
extern void report_not_fast(const Request *request, const char *reason, const char *hint)
	__attribute__((noreturn));

/* serve.c */
extern List *serve_prepare(const List *requests, int encoding);
extern void serve_send(const List *requests, const List *sources, Sink *sink);

#endif
