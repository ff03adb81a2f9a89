/*
 * purge.h
 *		Removing from logs what every reader has confirmed.
 */
#ifndef REPL_LOG_PURGE_H
#define REPL_LOG_PURGE_H

#include "access/xact.h"

#include "log/storage.h"

/* purge.c */
extern BlockNumber segment_pages(Oid segment, bool with_toast);
extern void purge_if_too_large(int32 log);
extern void purge_if_worthwhile(const Log *log);
extern void purge_at_commit(int32 log, bool thorough);
extern void purge_at_xact(XactEvent event);

/* overdue.c */
extern int max_log_kilobytes;
extern bool drop_overdue_readers(const Log *log);

#endif
