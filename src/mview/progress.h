/*
 * progress.h
 *		Showing other sessions how far a refresh has come.
 */
#ifndef REPL_MVIEW_PROGRESS_H
#define REPL_MVIEW_PROGRESS_H

#include "base/shmem.h"

typedef enum Phase
{
	PHASE_ASKING,
	PHASE_COMPARING,
	PHASE_APPLYING,
	PHASE_INDEXING,
	PHASE_CHECKING
} Phase;

extern const SharedArea progress_area;

extern void progress_report(Oid mview, Phase phase);
extern void progress_add_rows(int64 rows);
extern void progress_end(void);

#endif
