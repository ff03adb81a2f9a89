/*
 * broadcast.h
 *		Applying a transaction at its group's synchronous masters, as it commits.
 *
 * It is queued as any other, and says which masters have had it.  Their feeds later carry it
 * without its changes, so that markers, checksums and purging need know nothing of modes.
 */
#ifndef REPL_DEFER_BROADCAST_H
#define REPL_DEFER_BROADCAST_H

#include "access/xact.h"

extern void broadcast_at_xact(XactEvent event);

#endif
