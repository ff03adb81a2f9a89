/*
 * edit.h
 *		The changes that users make to an updatable view, as its link's queue has them.
 */
#ifndef REPL_LOG_EDIT_H
#define REPL_LOG_EDIT_H

#include "log/member.h"
#include "datatype/timestamp.h"
#include "utils/rel.h"

/*
 * How a view's columns stand to its master's.  The lists have an element for each of its query's.
 */
typedef struct EditForm
{
	Heading heading; /* without a layout */
	List *table_columns;
	List *master_columns; /* "" for one that the master computes */
	Bitmapset *key;		  /* places in those */
	bool has_more;		  /* the master has other columns */
} EditForm;

/* Not 0 while another site's edits are applied: when they were made. */
extern TimestampTz edit_time;

extern EditForm *edit_form(const Member *member);
extern Heading edit_heading(const EditForm *form, const Layout *table);
extern bool edits_are_recorded(Relation rel);
extern bool member_has_branches(const Member *member);

#endif
