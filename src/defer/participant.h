/*
 * participant.h
 *		Applying a transaction that its origin is committing with ours.
 */
#ifndef REPL_DEFER_PARTICIPANT_H
#define REPL_DEFER_PARTICIPANT_H

#include "defer/stash.h"

extern void announce_highest_seniority(void);
extern void report_not_preparable(void) __attribute__((noreturn));
extern bool synchronous_apply(const ChunkHeader *header, Transaction *transaction, Stash *stash);
extern bool keeps_senior_site_waiting(const char *own_site);

#endif
