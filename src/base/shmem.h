/*
 * shmem.h
 *		Shared memory, which exists only if the library is preloaded.
 */
#ifndef REPL_SHMEM_H
#define REPL_SHMEM_H

#include "storage/lwlock.h"

typedef struct SharedArea
{
	const char *name;
	Size (*size)(void);
	void **address;			  /* stays NULL without preloading */
	void (*initialize)(void); /* for what zeroes will not do; may be NULL */
} SharedArea;

extern void shared_area_register(const SharedArea *area);
extern LWLock *shared_area_lock(const SharedArea *area);
extern int own_backend_number(void);

#endif
