/*
 * wakeup.h
 *		Learning at once that a log has changes.
 */
#ifndef REPL_LOG_WAKEUP_H
#define REPL_LOG_WAKEUP_H

#include "utils/uuid.h"

#include "base/shmem.h"

extern const SharedArea wakeup_area;

extern long wakeup_arm(void);
extern void wakeup_send(void);
extern bool position_is_behind(const pg_uuid_t *token, Oid owner);

#endif
