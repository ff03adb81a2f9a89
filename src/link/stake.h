/*
 * stake.h
 *		What this site would lose if a remote transaction committed and ours did not.
 */
#ifndef REPL_LINK_STAKE_H
#define REPL_LINK_STAKE_H

typedef enum Stake
{
	STAKE_NONE,
	STAKE_RECORDS, /* only our own, such as a job's */
	STAKE_DATA
} Stake;

extern Stake local_stake(void);

/* What is written to the system catalogs between these two is not at stake. */
extern int64 stake_begin_exemption(void);
extern void stake_end_exemption(int64 begun);
extern void stake_at_end_of_transaction(void);

#endif
