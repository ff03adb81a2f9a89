/*
 * checks.h
 *		Constraints that a batch of changes may break on its way, checked at its end.
 */
#ifndef REPL_APPLY_CHECKS_H
#define REPL_APPLY_CHECKS_H

#include "storage/itemptr.h"

typedef enum CheckKind
{
	CHECK_INDEX,	   /* a new row against a unique or exclusion index */
	CHECK_REFERENCING, /* a new row against a foreign key's trigger */
	CHECK_REFERENCED   /* an old row likewise */
} CheckKind;

typedef struct Check
{
	CheckKind kind;
	Oid object; /* the index or trigger */
	Oid table;	/* that it is on */
	Oid leaf;	/* that holds the row */
	ItemPointerData tid;
} Check;

typedef struct Checks Checks;

extern Checks *checks_create(void);
extern void checks_add(Checks *checks, Check check);
extern bool checks_are_due(const Checks *checks);
extern void checks_run(Checks *checks);

#endif
