/*
 * editable.h
 *		The master's side of an updatable view's refresh.
 */
#ifndef REPL_MVIEW_EDITABLE_H
#define REPL_MVIEW_EDITABLE_H

#include "nodes/parsenodes.h"

#include "log/member.h"
#include "log/reader.h"
#include "mview/protocol.h"

#define NEVER_OBSTACLE "it is never to be refreshed. Give it another method."

/* Where the edits of a query's rows would go. */
typedef struct Editable
{
	const char *obstacle; /* with its cure; NULL if the rest holds */
	Member *member;
	List *columns; /* for each of the query's, the table's; "" if that is generated */
	bool has_more; /* than those */
	RowKey key;
} Editable;

/* editable.c */
extern Editable editable_of(const Query *analyzed);
extern void report_not_updatable(const char *view, const char *obstacle) __attribute__((noreturn));
extern void editable_describe(const Editable *editable, const Request *request, Answer *answer);
extern bool editable_can_look_up(const Editable *editable, const Layout *layout);
extern void editable_send_rows(const Request *request, const Answer *answer, Batcher *batcher);

/* sites.c */
extern void site_note_sync(const Request *request, const Member *member, const Reader *reader);

#endif
