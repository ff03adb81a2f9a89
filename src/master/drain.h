/*
 * drain.h
 *		Having a group's masters push what they have.
 */
#ifndef REPL_MASTER_DRAIN_H
#define REPL_MASTER_DRAIN_H

#include "master/group.h"

/* Which failures of a push are no error. */
typedef enum Tolerance
{
	TOLERATE_NONE,
	TOLERATE_OUT_OF_STEP, /* and any of the masters that were not asked for */
	TOLERATE_ALL
} Tolerance;

/* Both return whether all that one master, or with NULL each, had when it began has arrived. */
extern bool drain_to(const MasterGroup *group, const char *destination, const char *site,
					 Tolerance tolerance);
extern bool drain(const MasterGroup *group, const char *site, Tolerance tolerance);

#endif
