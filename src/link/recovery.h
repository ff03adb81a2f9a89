/*
 * recovery.h
 *		Settling the transactions that two-phase commit has left prepared.
 */
#ifndef REPL_LINK_RECOVERY_H
#define REPL_LINK_RECOVERY_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* How often a partner is visited while transactions may be prepared there. */
#define RECOVERY_PERIOD (3 * USECS_PER_SEC)

typedef struct Partner
{
	char *link;
	Oid role;
} Partner;

/*
 * Has a worker visit this database's partners by then; the present time says that a link was lost.
 * DT_NOEND, which a new connection gives, only starts one where nothing else would.  Otherwise it
 * raises no error.
 */
extern void (*request_recovery)(TimestampTz due);

extern List *recovery_partners(void);
extern TimestampTz recovery_visit(const Partner *partner, TimestampTz doubtful_until);
extern void recovery_follow_ddl(const List *events);

#endif
