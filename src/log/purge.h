/*
 * purge.h
 *		Removing from logs what every reader has confirmed.
 */
#ifndef REPL_LOG_PURGE_H
#define REPL_LOG_PURGE_H

#include "access/xact.h"

extern void purge_at_commit(int32 log, bool thorough);
extern void purge_at_xact(XactEvent event);

#endif
