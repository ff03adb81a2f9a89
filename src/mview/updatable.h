/*
 * updatable.h
 *		An updatable view's place in its link's queue, and getting its edits to the master.
 */
#ifndef REPL_MVIEW_UPDATABLE_H
#define REPL_MVIEW_UPDATABLE_H

#include "defer/feed.h"
#include "log/edit.h"
#include "mview/mview.h"
#include "mview/protocol.h"

/* See repl.updatable_data. */
typedef struct Updatable
{
	Member *member;
	Feed *feed;
	Position settled; /* sees only edits whose outcome the view has got */
	ByteReader contested;
	Refusals refusals;
} Updatable;

/* updatable.c */
extern void updatable_check(const Mview *mview);
extern void updatable_enroll(const Mview *mview, const Answer *description);
extern Member *updatable_member(const Mview *mview);
extern Updatable *updatable_of(const Mview *mview);
extern void updatable_follow_master(const Mview *mview, const Answer *answer);
extern void updatable_save(const Updatable *updatable);
extern void updatable_forget(const Mview *mview);

/* upstream.c */
extern void updatables_push(const List *mviews);
extern bool updatable_has_work(const Mview *mview, bool *is_contested);
extern void updatable_move(const Mview *before, const Mview *mview);
extern void updatable_change_columns(const Mview *mview, const EditForm *before,
									 const Answer *description);
extern void updatable_deliver_last(const Mview *mview);
extern void refuse_loss_of_link(const char *link);

#endif
