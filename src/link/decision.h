/*
 * decision.h
 *		What a coordinator keeps, so that prepared transactions can be settled after any crash.
 *
 * A gid is "repl:<incarnation>:<partner's time>:<random>:<site>".
 */
#ifndef REPL_LINK_DECISION_H
#define REPL_LINK_DECISION_H

#include "link/link.h"

#define GID_PREFIX "repl:"

/* How long a partner's row is used for new transactions. */
#define PARTNER_TERM USECS_PER_MINUTE

extern List *decision_record(const List *links);
extern bool decision_is_pending(const char *gid);
extern char *gid_prefix(TimestampTz partner_since);
extern char *link_address(const Link *link);

#endif
